"""Follow a test command step by step: where it calls pytest, with which arguments, and what cannot be known."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Mapping, Sequence

from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.paths import ANY_FILE, Edits
from eb_testdeps.shell.programs import (
    CONDITIONS,
    EDITORS,
    FILE_MAKERS,
    PytestPosition,
    find_pytest,
    is_first_on_path,
    is_harmless,
)
from eb_testdeps.shell.state import ShellState
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step
from eb_testdeps.support.errors import InputError

_BLOCK_STARTS = frozenset(['if', 'for', 'while', 'until', 'case', 'select'])
_BLOCK_ENDS = frozenset(['fi', 'done', 'esac'])
_KEYWORDS = _BLOCK_STARTS | _BLOCK_ENDS | {'then', 'else', 'elif', 'do', '!', '{', '}'}
#: These commands are taken to succeed, so a step behind one of them and && is sure to run.
_NEVER_FAIL = frozenset([':', 'cd', 'echo', 'popd', 'pushd', 'set', 'true', 'ulimit', 'unset'])


def read_command(text: str, cwd: str, env: Mapping[str, str], edits: Edits | None = None, unset: str = '') -> Command:
    """Read a command that starts in the folder `cwd`, with the variables `env`, after `edits` to the files.

    `unset` is the value of a variable that is not in `env`: empty if `env` is a real environment, and `UNKNOWN` if
    only an easyconfig has been read.
    """
    try:
        steps = syntax.split(text)
        reader = _Reader(steps, ShellState(cwd, env, unset), edits or Edits())
        for index in range(len(steps)):
            reader.read_step(index)
    except InputError as error:
        return Command(text, calls=(), opaque=(str(error),))
    return Command(text, calls=tuple(reader.calls), steps=tuple(steps), opaque=tuple(reader.opaque))


@functools.lru_cache(maxsize=8)
def as_written(text: str) -> Command:
    """Read a command without knowing its folder or its variables."""
    return read_command(text, cwd='/', env={}, unset=UNKNOWN)


class _Reader:
    """Reads the steps of one command in order. A *chain* is a run of steps that are joined by &&, || or |."""

    def __init__(self, steps: Sequence[Step], state: ShellState, edits: Edits) -> None:
        self.calls: list[Call] = []
        self.opaque: list[str] = []
        self._steps = steps
        self._edits = edits
        #: The state of the outermost shell, and of each subshell that is open.
        self._states = [state]
        #: The reasons why the loaded modules alone do not tell what the calls from here on can import.
        self._doubts: list[str] = []
        self._chain = 0
        #: The current chain has a test such as `[ -d x ]`.
        self._chain_has_condition = False
        #: The outermost shell's state before the first program of the current chain that may fail.
        self._last_certain_state: ShellState | None = None
        #: The number of `if` statements and loops that are open.
        self._open_blocks = 0
        #: `set -a` is in force.
        self._exports_all = False

    def read_step(self, index: int) -> None:
        step = self._steps[index]
        state = self._state_for_step(index)
        self._read_operator(step.before)
        words = self._read_keywords(step, state)

        state_before = state.copy()
        self._read_simple_command(index, words, state)
        may_be_skipped = step.before == '||' or self._open_blocks > 0
        if may_be_skipped:
            state.forget_changes_since(state_before)

        for redirect in step.redirects:
            opens_for_writing = '>' in redirect.operator and not redirect.operator.endswith('&')
            if opens_for_writing and state.value_of(redirect.target) != os.devnull:
                self._edits = self._edits.adding(ANY_FILE, 'the command first writes a file')

    def _state_for_step(self, index: int) -> ShellState:
        """Leave and enter subshells up to a step, and return the state of the shell that runs it."""
        step = self._steps[index]
        del self._states[step.shared_depth + 1 :]
        while len(self._states) <= step.depth:
            self._states.append(self._states[-1].copy())
        this_and_next = self._steps[index : index + 2]
        if any(neighbour.before == '|' for neighbour in this_and_next):
            return self._states[-1].copy()  # each part of a pipe runs in a subshell of its own
        return self._states[-1]

    def _read_operator(self, operator: str) -> None:
        if operator in ('&&', '|'):
            return
        if operator != '||':
            self._chain += 1
            self._chain_has_condition = False
        if self._last_certain_state is not None:
            # In `nvidia-smi && export A=1; pytest`, pytest runs whether or not the export has.
            for state in self._states:
                state.forget_changes_since(self._last_certain_state)
            self._last_certain_state = None

    def _read_keywords(self, step: Step, state: ShellState) -> list[str]:
        """Open and close blocks for the keywords at the start of a step, and return the command behind them."""
        words = list(step.words)
        while words and words[0] in _KEYWORDS:
            keyword = words.pop(0)
            if keyword in _BLOCK_STARTS:
                self._open_blocks += 1
            elif keyword in _BLOCK_ENDS and self._open_blocks:
                self._open_blocks -= 1
            if keyword in ('for', 'select', 'case'):  # a variable follows these, and no command
                if words:
                    state.local[words[0]] = UNKNOWN
                return []
        return words

    def _read_simple_command(self, index: int, words: list[str], state: ShellState) -> None:
        assignments = []
        while words and ASSIGNMENT.match(words[0]):
            assignments.append(words.pop(0))
        if not words:
            for assignment in assignments:
                state.assign(assignment, export=self._exports_all)
            return
        if words[0] == 'export' or words[:2] == ['declare', '-x']:
            for word in words[1:]:
                self._read_export(word, state)
            return

        argv = []
        for word in words:
            argv += state.expand(word)
        if not argv:
            return
        if argv[0] not in _NEVER_FAIL and self._last_certain_state is None:
            self._last_certain_state = self._states[0].copy()
        position = find_pytest(argv)
        if position is None:
            self._read_other_program(argv, state)
            return
        pytest_state = state.copy()
        for assignment in assignments:
            pytest_state.assign(assignment, export=True)
        self.calls.append(self._pytest_call(index, argv, position, pytest_state))

    def _read_export(self, word: str, state: ShellState) -> None:
        """Carry out `export` for one of its arguments."""
        if ASSIGNMENT.match(word):
            state.assign(word, export=True)
            return
        for argument in state.expand(word):
            name, equals, value = argument.partition('=')
            if UNKNOWN in name:
                self._doubts.append('the command exports variables that it computes')
            elif equals:
                state.export(name, value)
            elif name in state.local:
                state.export(name, state.local[name])

    def _pytest_call(self, index: int, argv: list[str], position: PytestPosition, state: ShellState) -> Call:
        launcher = argv[: position.program]
        pytest_words = argv[position.program : position.first_argument]  # such as `python -m pytest`
        program = pytest_words[0]

        doubts = self._doubts + _apply_launcher(launcher, state)
        if '/' in program and not is_first_on_path(program, state.inherited):
            doubts.append(f'the command runs {program.replace(UNKNOWN, "...")}, which may belong to another Python')
        if {'-I', '-E', '-S'}.intersection(pytest_words):
            doubts.append('the command changes the import path (with an option of python)')
        if variables := state.changed_import_variables():
            doubts.append(f'the command changes the import path ({", ".join(variables)})')

        return Call(
            args=tuple(argv[position.first_argument :]),
            cwd=state.cwd,
            env=state.exported,
            edits=self._edits,
            launcher=tuple(launcher),
            as_module=len(pytest_words) > 1,
            chain=self._chain,
            fallback=self._steps[index].before == '||',
            conditional=self._open_blocks > 0 or self._chain_has_condition,
            doubts=tuple(doubts),
            step=index,
            limits=state.limits,
        )

    def _read_other_program(self, argv: list[str], state: ShellState) -> None:
        program = os.path.basename(argv[0])
        arguments = argv[1:]
        if program == 'cd':
            state.cd(_destination_of_cd(arguments, state))
        elif program == 'pushd':
            state.pushd(_destination_of_cd(arguments, state))
        elif program == 'popd':
            state.popd()
        elif program == 'set' and ('-a' in arguments or '+a' in arguments):
            self._exports_all = '-a' in arguments
        elif program == 'ulimit':
            state.limits += (shlex.join(argv),)
        elif program == 'unset':
            for name in _operands(arguments):
                state.exported[name] = None
        elif program in EDITORS:
            for path in _operands(arguments):
                self._edits = self._edits.adding(state.absolute_path(path), f'the command first runs {program}')
        elif program in FILE_MAKERS:
            self._edits = self._edits.adding(ANY_FILE, f'the command first runs {program}')
        elif not is_harmless(argv):
            self._read_unknown_program(program, arguments)
        elif program in CONDITIONS:
            self._chain_has_condition = True

    def _read_unknown_program(self, program: str, arguments: list[str]) -> None:
        label = _label(program, arguments)
        if 'install' in arguments or 'develop' in arguments:
            self._doubts.append(f'the command installs packages ({label})')
        else:
            self._doubts.append(f'the command first runs `{label}`, which may change what pytest finds')
            self.opaque.append(f'the command runs `{label}`')


def _operands(arguments: list[str]) -> list[str]:
    """The arguments that are not options."""
    return [argument for argument in arguments if not argument.startswith('-')]


def _label(program: str, arguments: list[str]) -> str:
    """The start of a step, as a message names it: `make check`, or `python -m pip`."""
    if arguments and arguments[0] in ('-m', '-c'):
        words = [program, *arguments[:2]]
    else:
        words = [program, *_operands(arguments)[:1]]
    text = ' '.join(words).replace(UNKNOWN, '...')
    first_line = text.partition('\n')[0]
    return first_line[:60]


def _destination_of_cd(arguments: list[str], state: ShellState) -> str:
    if operands := _operands(arguments):
        return state.absolute_path(operands[0])
    if '-' in arguments:
        return state.local.get('OLDPWD', UNKNOWN)
    return UNKNOWN


def _apply_launcher(launcher: list[str], state: ShellState) -> list[str]:
    """Change the variables as a launcher such as `env` does. Returns a doubt for each option that is not followed."""
    doubts = []
    for previous, word in zip(launcher, launcher[1:]):
        if previous in ('-u', '--unset') and 'env' in launcher:
            state.exported[word] = None
        elif ASSIGNMENT.match(word):
            name, _, value = word.partition('=')
            state.exported[name] = value
        elif previous == 'env' and word in ('-', '-i', '--ignore-environment', '-C', '--chdir'):
            doubts.append(f'the command runs pytest through env {word}')
    return doubts
