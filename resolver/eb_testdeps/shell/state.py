"""The working directory and the variables of a shell, as a command changes them."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from eb_testdeps.shell import syntax
from eb_testdeps.shell.syntax import UNKNOWN

#: These variables decide what Python imports. An assignment to one of them counts as an export.
_IMPORT_PATH_VARIABLES = ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PYTHONHOME', 'PATH', 'PYTHONUSERBASE', 'PYTHONNOUSERSITE')


@dataclass
class ShellState:
    """The state that a subshell inherits, and whose changes are lost when the subshell ends."""

    cwd: str
    #: The variables that the command starts with.
    inherited: Mapping[str, str]
    #: The value of a variable that is neither inherited nor set by the command.
    unset: str
    #: The variables that the command has changed for the programs that it starts; None for one that it has unset.
    exported: dict[str, str | None] = field(default_factory=dict)
    #: The variables that the command has set without exporting them.
    local: dict[str, str] = field(default_factory=dict)
    #: The stack of `pushd`.
    pushed_folders: tuple[str, ...] = ()
    #: The `ulimit` commands so far.
    limits: tuple[str, ...] = ()

    def copy(self) -> ShellState:
        return replace(self, exported=dict(self.exported), local=dict(self.local))

    @property
    def variables(self) -> dict[str, str]:
        """Every variable that a `$` can name."""
        exported = {name: value or '' for name, value in self.exported.items()}
        return {**self.inherited, **exported, **self.local, 'PWD': self.cwd}

    def expand(self, word: str) -> list[str]:
        """The arguments that a word becomes."""
        return syntax.expand(word, self.variables, self.unset)

    def value_of(self, word: str) -> str:
        """A word expanded to a single string."""
        return syntax.value_of(word, self.variables, self.unset)

    def absolute_path(self, path: str) -> str:
        """A path made absolute; `UNKNOWN` if its start is not known."""
        if path.startswith((UNKNOWN, '~')):
            return UNKNOWN
        return os.path.normpath(os.path.join(self.cwd, path))

    def assign(self, word: str, export: bool) -> None:
        """Carry out `NAME=value` or `NAME+=value`. A variable that is already exported stays so."""
        name, _, right_side = word.partition('=')
        value = self.value_of(right_side)
        if name.endswith('+'):
            name = name[:-1]
            value = self.variables.get(name, self.unset) + value
        is_exported = name in self.inherited or name in self.exported or name in _IMPORT_PATH_VARIABLES
        if export or is_exported:
            self.export(name, value)
        else:
            self.local[name] = value

    def export(self, name: str, value: str) -> None:
        self.local.pop(name, None)
        self.exported[name] = value

    def cd(self, folder: str) -> None:
        self.local['OLDPWD'] = self.cwd
        self.cwd = folder

    def pushd(self, folder: str) -> None:
        self.pushed_folders += (self.cwd,)
        self.cd(folder)

    def popd(self) -> None:
        if self.pushed_folders:
            self.cwd = self.pushed_folders[-1]
            self.pushed_folders = self.pushed_folders[:-1]
        else:
            self.cwd = UNKNOWN

    def forget_changes_since(self, earlier: ShellState) -> None:
        """Make everything that differs from an earlier copy `UNKNOWN`, as the steps in between may not have run."""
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

    def changed_import_variables(self) -> list[str]:
        """The changed variables that may make Python import other packages than the loaded modules have."""
        return [name for name in _IMPORT_PATH_VARIABLES if self._changes_imports(name)]

    def _changes_imports(self, name: str) -> bool:
        if name not in self.exported:
            return False
        if name == 'PYTHONNOUSERSITE':  # only clearing this one adds packages
            return not self.exported[name]
        return self.exported[name] != self.inherited.get(name)
