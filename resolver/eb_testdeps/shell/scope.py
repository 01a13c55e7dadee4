"""The folder and the variables of a shell, as a command changes them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from eb_testdeps.shell import syntax
from eb_testdeps.shell.syntax import UNKNOWN

_IMPORT_PATH_VARIABLES = ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PYTHONHOME', 'PATH', 'PYTHONUSERBASE', 'PYTHONNOUSERSITE')


@dataclass
class Scope:
    """What a subshell inherits, and forgets when it ends."""

    cwd: str
    #: The variables that the command starts with, and the value of any other.
    inherited: Mapping[str, str]
    unset: str
    #: The variables that programs will see changed; None for one that is unset.
    exported: dict[str, str | None] = field(default_factory=dict)
    local: dict[str, str] = field(default_factory=dict)
    #: The stack of `pushd`.
    folders: tuple[str, ...] = ()
    #: The `ulimit` commands so far.
    limits: tuple[str, ...] = ()

    def copy(self) -> Scope:
        """The scope of a subshell."""
        return replace(self, exported=dict(self.exported), local=dict(self.local))

    @property
    def variables(self) -> dict[str, str]:
        """All that a `$` can name."""
        exported = {name: value or '' for name, value in self.exported.items()}
        return {**self.inherited, **exported, **self.local, 'PWD': self.cwd}

    def expand(self, word: str) -> list[str]:
        """The arguments that a word becomes."""
        return syntax.expand(word, self.variables, self.unset)

    def value_of(self, word: str) -> str:
        """A word as one string."""
        return syntax.value_of(word, self.variables, self.unset)

    def path(self, text: str) -> str:
        """A path made absolute, or `UNKNOWN`."""
        if text.startswith((UNKNOWN, '~')):
            return UNKNOWN
        return os.path.normpath(os.path.join(self.cwd, text))

    def assign(self, word: str, export: bool) -> None:
        """Carry out `NAME=value` or `NAME+=value`. A variable that is exported stays so."""
        name, _, written = word.partition('=')
        value = self.value_of(written)
        if name.endswith('+'):
            name = name[:-1]
            value = self.variables.get(name, self.unset) + value
        if export or name in self.inherited or name in self.exported or name in _IMPORT_PATH_VARIABLES:
            self.export(name, value)
        else:
            self.local[name] = value

    def export(self, name: str, value: str) -> None:
        """Set a variable for the programs that follow."""
        self.local.pop(name, None)
        self.exported[name] = value

    def forget_changes_since(self, earlier: Scope) -> None:
        """Make unknown all that differs from an earlier copy, because the steps in between may not have run."""
        for name, value in self.exported.items():
            if name not in earlier.exported or value != earlier.exported[name]:
                self.exported[name] = UNKNOWN
        for name, value in self.local.items():
            if value != earlier.local.get(name):
                self.local[name] = UNKNOWN
        if self.cwd != earlier.cwd:
            self.cwd = UNKNOWN
        if self.limits != earlier.limits:
            self.limits = (UNKNOWN,)

    def change_folder(self, folder: str) -> None:
        """Carry out `cd`."""
        self.local['OLDPWD'], self.cwd = self.cwd, folder

    def changed_import_variables(self) -> list[str]:
        """The names of those that may make Python import other packages than the modules have."""
        return [name for name in _IMPORT_PATH_VARIABLES if name in self.exported and self._changes_imports(name)]

    def _changes_imports(self, name: str) -> bool:
        if name == 'PYTHONNOUSERSITE':
            return not self.exported[name]
        return self.exported[name] != self.inherited.get(name)
