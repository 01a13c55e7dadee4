"""Follow a test command step by step: where it calls pytest, with what, and what we cannot know about it.

The folder and the variables of a shell, as a command changes them.
"""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.paths import ANY_FILE, Edits
from eb_testdeps.shell.programs import (
    CONDITIONS,
    EDITORS,
    FILE_MAKERS,
    PytestPlace,
    find_pytest,
    is_first_on_path,
    is_harmless,
)
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step
from eb_testdeps.support.errors import InputError

_IMPORT_PATH_VARIABLES = ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PYTHONHOME', 'PATH', 'PYTHONUSERBASE', 'PYTHONNOUSERSITE')


@dataclass
class ShellState:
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

    def copy(self) -> ShellState:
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

    def forget_changes_since(self, earlier: ShellState) -> None:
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


_BLOCK_STARTS = frozenset(['if', 'for', 'while', 'until', 'case', 'select'])
_BLOCK_ENDS = frozenset(['fi', 'done', 'esac'])
_KEYWORDS = _BLOCK_STARTS | _BLOCK_ENDS | {'then', 'else', 'elif', 'do', '!', '{', '}'}
#: After one of these, a step in the same chain is sure to run.
_NEVER_FAIL = frozenset([':', 'cd', 'echo', 'popd', 'pushd', 'set', 'true', 'ulimit', 'unset'])


def read_command(text: str, cwd: str, env: Mapping[str, str], edits: Edits | None = None, unset: str = '') -> Command:
    """Read a command that starts in that folder, with those variables, and after those edits of the files.

    `unset` is what a variable outside `env` holds: nothing on a live system, `UNKNOWN` on paper.
    """
    try:
        steps = syntax.split(text)
        reader = _Reader(steps, ShellState(cwd, env, unset), edits or Edits())
        for number in range(len(steps)):
            reader.read(number)
    except InputError as error:
        return Command(text, (), opaque=(str(error),))
    return Command(text, tuple(reader.calls), tuple(steps), tuple(reader.opaque))


@functools.lru_cache(maxsize=8)
def as_written(text: str) -> Command:
    """A command, read without knowing its folder or its variables."""
    return read_command(text, '/', {}, unset=UNKNOWN)


class _Reader:
    def __init__(self, steps: Sequence[Step], scope: ShellState, edits: Edits) -> None:
        self.calls: list[Call] = []
        self.opaque: list[str] = []
        self._steps = steps
        self._edits = edits
        #: One for each subshell that is open.
        self._scopes = [scope]
        #: Why the modules alone do not tell what the calls from here on can import.
        self._doubts: list[str] = []
        self._chain = 0
        self._open_blocks = 0
        #: The present chain has a test such as `[ -d x ]`.
        self._is_guarded = False
        #: `set -a` is in force.
        self._exports_all = False
        #: The outermost scope as it was before the first program of the present chain that may fail.
        self._before_chain: ShellState | None = None

    @property
    def _is_conditional(self) -> bool:
        return self._open_blocks > 0 or self._is_guarded

    def read(self, number: int) -> None:
        """Take in the next step."""
        step, scope = self._steps[number], self._scope_of(number)
        if step.before not in ('&&', '||', '|'):
            self._chain += 1
            self._is_guarded = False
        if step.before not in ('&&', '|') and self._before_chain:
            # In `nvidia-smi && export A=1; pytest`, pytest runs whether or not the export has.
            for open_scope in self._scopes:
                open_scope.forget_changes_since(self._before_chain)
            self._before_chain = None
        words = self._without_keywords(list(step.words), scope)
        earlier = scope.copy()
        self._follow(number, words, scope)
        if step.before == '||' or self._open_blocks:
            scope.forget_changes_since(earlier)
        for operator, target in step.redirects:
            if '>' in operator and not operator.endswith('&') and scope.value_of(target) != os.devnull:
                self._edits = self._edits.adding(ANY_FILE, 'the command first writes a file')

    def _follow(self, number: int, words: list[str], scope: ShellState) -> None:
        assignments = []
        while words and ASSIGNMENT.match(words[0]):
            assignments.append(words.pop(0))
        if not words:
            for word in assignments:
                scope.assign(word, export=self._exports_all)
        elif words[0] == 'export' or words[:2] == ['declare', '-x']:
            for word in words[1:]:
                self._export(word, scope)
        else:
            self._run(number, assignments, [part for word in words for part in scope.expand(word)], scope)

    def _scope_of(self, number: int) -> ShellState:
        """The scope in which a step runs. Each part of a pipe has one of its own."""
        depth = self._steps[number].depth
        del self._scopes[self._steps[number].shared_depth + 1 :]
        while len(self._scopes) <= depth:
            self._scopes.append(self._scopes[-1].copy())
        is_in_pipe = any(step.before == '|' for step in self._steps[number : number + 2])
        return self._scopes[-1].copy() if is_in_pipe else self._scopes[-1]

    def _without_keywords(self, words: list[str], scope: ShellState) -> list[str]:
        while words and words[0] in _KEYWORDS:
            keyword = words.pop(0)
            if keyword in _BLOCK_STARTS:
                self._open_blocks += 1
            elif keyword in _BLOCK_ENDS and self._open_blocks:
                self._open_blocks -= 1
            if keyword in ('for', 'select', 'case'):
                scope.local.update(dict.fromkeys(words[:1], UNKNOWN))
                return []
        return words

    def _export(self, word: str, scope: ShellState) -> None:
        if ASSIGNMENT.match(word):
            scope.assign(word, export=True)
            return
        for text in scope.expand(word):
            name, equals, value = text.partition('=')
            if UNKNOWN in name:
                self._doubts.append('the command exports variables that it computes')
            elif equals:
                scope.export(name, value)
            elif name in scope.local:
                scope.export(name, scope.local[name])

    def _run(self, number: int, assignments: list[str], argv: list[str], scope: ShellState) -> None:
        if argv and argv[0] not in _NEVER_FAIL and not self._before_chain:
            self._before_chain = self._scopes[0].copy()
        if place := find_pytest(argv):
            own = scope.copy()
            for word in assignments:
                own.assign(word, export=True)
            self.calls.append(self._pytest_call(number, argv, place, own))
        elif argv:
            self._other_program(argv, scope)

    def _pytest_call(self, number: int, argv: list[str], place: PytestPlace, scope: ShellState) -> Call:
        launcher, start = argv[: place.program], argv[place.program : place.first_argument]
        doubts = [*self._doubts, *_follow_launcher(launcher, scope)]
        if '/' in start[0] and not is_first_on_path(start[0], scope.inherited):
            doubts.append(f'the command runs {start[0].replace(UNKNOWN, "...")}, which may belong to another Python')
        if {'-I', '-E', '-S'} & set(start):
            doubts.append('the command changes the import path (with an option of python)')
        if changed := scope.changed_import_variables():
            doubts.append(f'the command changes the import path ({", ".join(changed)})')
        return Call(
            args=tuple(argv[place.first_argument :]),
            cwd=scope.cwd,
            env=scope.exported,
            edits=self._edits,
            launcher=tuple(launcher),
            as_module=len(start) > 1,
            chain=self._chain,
            fallback=self._steps[number].before == '||',
            conditional=self._is_conditional,
            doubts=tuple(doubts),
            step=number,
            limits=scope.limits,
        )

    def _other_program(self, argv: list[str], scope: ShellState) -> None:
        program, arguments = os.path.basename(argv[0]), argv[1:]
        operands = [argument for argument in arguments if not argument.startswith('-')]
        if program in ('cd', 'pushd'):
            if program == 'pushd':
                scope.folders += (scope.cwd,)
            scope.change_folder(_destination(arguments, operands, scope))
        elif program == 'popd':
            scope.cwd, scope.folders = (UNKNOWN, *scope.folders)[-1], scope.folders[:-1]
        elif program == 'set' and {'-a', '+a'} & set(arguments):
            self._exports_all = '-a' in arguments
        elif program == 'ulimit':
            scope.limits += (shlex.join(argv),)
        elif program == 'unset':
            scope.exported.update(dict.fromkeys(operands))
        elif program in EDITORS:
            for operand in operands:
                self._edits = self._edits.adding(scope.path(operand), f'the command first runs {program}')
        elif program in FILE_MAKERS:
            self._edits = self._edits.adding(ANY_FILE, f'the command first runs {program}')
        elif is_harmless(argv):
            self._is_guarded |= program in CONDITIONS
        else:
            named = arguments[:2] if arguments[:1] in (['-m'], ['-c']) else operands[:1]
            name = ' '.join([program, *named]).replace(UNKNOWN, '...').partition('\n')[0][:60]
            if 'install' in arguments or 'develop' in arguments:
                self._doubts.append(f'the command installs packages ({name})')
            else:
                self._doubts.append(f'the command first runs `{name}`, which may change what pytest finds')
                self.opaque.append(f'the command runs `{name}`')


def _destination(arguments: list[str], operands: list[str], scope: ShellState) -> str:
    """The folder after a `cd`."""
    if operands:
        return scope.path(operands[0])
    if not operands and '-' in arguments:
        return scope.local.get('OLDPWD', UNKNOWN)
    return UNKNOWN


def _follow_launcher(launcher: list[str], scope: ShellState) -> list[str]:
    """Change the variables as a launcher such as `env` does. Returns the doubts about what else it does."""
    doubts = []
    for previous, word in zip(launcher, launcher[1:]):
        if previous in ('-u', '--unset') and 'env' in launcher:
            scope.exported[word] = None
        elif ASSIGNMENT.match(word):
            name, _, value = word.partition('=')
            scope.exported[name] = value
        elif previous == 'env' and word in ('-', '-i', '--ignore-environment', '-C', '--chdir'):
            doubts.append(f'the command runs pytest through env {word}')
    return doubts
