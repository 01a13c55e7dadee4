"""Read through a test command: where it calls pytest, with what, and what we cannot know about it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from eb_testdeps.errors import InputError
from eb_testdeps.shell import syntax
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN
from eb_testdeps.shell.view import EDIT, FILE_COMMANDS, Change, View, apply_file_command

#: Launchers that start processes elsewhere or several times, and need the scheduler's variables to do so.
PARALLEL_LAUNCHERS = frozenset(['aprun', 'flux', 'jsrun', 'mpiexec', 'mpiexec.hydra', 'mpirun', 'orterun', 'srun'])
_LAUNCHERS = PARALLEL_LAUNCHERS | set(
    'command coverage dbus-run-session env exec ionice nice nohup numactl setarch stdbuf taskset time timeout '
    'xvfb-run'.split()
)
#: Programs that neither install packages nor change what pytest collects.
_HARMLESS = frozenset(
    ': [ [[ cat chmod cut date df diff du echo egrep exit false find free grep head hostname kill ls lscpu nproc '
    'nvidia-smi printenv printf pwd rocm-smi set shopt sleep sort tail test tr trap true umask uname uniq '
    'wait wc which Xvfb'.split()
)
_IMPORT_PATH_VARIABLES = ('PYTHONPATH', 'EBPYTHONPREFIXES', 'PYTHONHOME', 'PATH', 'PYTHONUSERBASE', 'PYTHONNOUSERSITE')
_PYTEST = re.compile(r'py\.?test(-?3[.\d]*)?')
_PYTHON = re.compile(r'(python|pypy)[\d.]*')
_OTHER_FRAMEWORK = re.compile(r'-m ?(unittest|nose)|\bnose(tests|2)\b')
_BLOCK_STARTS = frozenset(['if', 'for', 'while', 'until', 'case', 'select'])
_BLOCK_ENDS = frozenset(['fi', 'done', 'esac'])
_BLOCK_WORDS = frozenset(['then', 'else', 'elif', 'do', '!', '{', '}'])


@dataclass(frozen=True)
class Call:
    """One pytest call. Its arguments, folder and variables may hold `UNKNOWN`."""

    args: tuple[str, ...]
    cwd: str
    #: The variables that the command has changed; None for one that it has unset.
    env: Mapping[str, str | None] = field(default_factory=dict)
    view: View = View()
    launcher: tuple[str, ...] = ()
    #: Called as `python -m pytest`, which puts the working directory on the import path.
    as_module: bool = False
    #: Calls that are joined by && or || share a number.
    chain: int = 0
    #: It stands right after ||, so it runs only if something failed.
    fallback: bool = False
    #: It stands in an `if` or a loop, or behind a test such as `[ -d x ] &&`.
    conditional: bool = False
    #: Why the modules alone do not tell what this call can import.
    doubts: tuple[str, ...] = ()
    #: Its place in `Command.steps`.
    step: int = 0
    #: The `ulimit` commands in front of it.
    limits: tuple[str, ...] = ()

    @property
    def parallel(self) -> bool:
        return any(os.path.basename(word) in PARALLEL_LAUNCHERS for word in self.launcher)


@dataclass(frozen=True)
class Command:
    text: str
    calls: tuple[Call, ...]
    steps: tuple[syntax.Step, ...] = ()
    #: Programs whose work we cannot see. Any of them may call pytest.
    opaque: tuple[str, ...] = ()

    @property
    def first_env(self) -> dict[str, str | None]:
        """The variables that it changes for its first pytest call, as far as their values are known."""
        changed = self.calls[0].env if self.calls else {}
        return {name: value for name, value in changed.items() if UNKNOWN not in (value or '')}

    @property
    def runs_other_framework(self) -> bool:
        """Whether it starts unittest or nose."""
        return any(_OTHER_FRAMEWORK.search(' '.join(step.words)) for step in self.steps)

    @property
    def tests_in_background(self) -> bool:
        """Whether a pytest call may still be running when the shell has ended."""
        later = self.steps[self.calls[0].step + 1 :] if self.calls else ()
        return bool(self.calls) and (self.text.rstrip().endswith('&') or any(step.before == '&' for step in later))


def read_command(text: str, cwd: str, env: Mapping[str, str], view: View | None = None, unset: str = '') -> Command:
    """`unset` is what a variable outside `env` holds: nothing on a live system, `UNKNOWN` on paper."""
    try:
        steps = syntax.split(text)
        reader = _Reader(_Scope(cwd, {}, {}), env, view or View(), unset)
        for number, step in enumerate(steps):
            reader.read(step, number, piped=number + 1 < len(steps) and steps[number + 1].before == '|')
    except InputError as error:
        return Command(text, (), opaque=(str(error),))
    return Command(text, tuple(reader.calls), tuple(steps), tuple(reader.opaque))


@dataclass
class _Scope:
    """What a subshell forgets when it ends."""

    cwd: str
    exported: dict[str, str | None]
    local: dict[str, str]
    folders: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()

    def copy(self) -> _Scope:
        return replace(self, exported=dict(self.exported), local=dict(self.local))


class _Reader:
    def __init__(self, scope: _Scope, env: Mapping[str, str], view: View, unset: str) -> None:
        self.calls: list[Call] = []
        self.opaque: list[str] = []
        self._scopes = [scope]
        self._env, self._view, self._unset = env, view, unset
        self._doubts: list[str] = []
        self._chain = self._blocks = 0
        self._guarded = self._exports_all = False

    def read(self, step: syntax.Step, number: int, piped: bool) -> None:
        del self._scopes[step.depth + 1 :]
        while len(self._scopes) <= step.depth:
            self._scopes.append(self._scopes[-1].copy())
        if step.before not in ('&&', '||', '|'):
            self._chain, self._guarded = self._chain + 1, False
        scope = self._scopes[-1].copy() if piped or step.before == '|' else self._scopes[-1]
        words = self._without_keywords(list(step.words), scope)
        prefixed = scope.copy()
        while words and ASSIGNMENT.match(words[0]):
            self._assign(words.pop(0), prefixed, export=any(not ASSIGNMENT.match(word) for word in words))
        if not words:
            scope.exported, scope.local = prefixed.exported, prefixed.local
        elif words[0] == 'export' or words[:2] == ['declare', '-x']:
            for word in words[1:]:
                self._export(word, scope)
        else:
            argv = [part for word in words for part in syntax.expand(word, self._variables(scope), self._unset)]
            call = self._pytest_call(argv, prefixed)
            if call:
                conditional = bool(self._blocks or self._guarded)
                self.calls.append(replace(call, fallback=step.before == '||', conditional=conditional, step=number))
            elif argv:
                self._other_program(argv, scope, sure=step.before != '||' and not self._blocks and not self._guarded)
        for operator, target in step.redirects:
            if '>' in operator and not operator.endswith('&'):
                path = self._path(syntax.expand(target, self._variables(scope), self._unset, fields=False)[0], scope)
                self._view = self._view.after(Change(EDIT, path, 'the command writes to it'))

    def _without_keywords(self, words: list[str], scope: _Scope) -> list[str]:
        while words and words[0] in _BLOCK_STARTS | _BLOCK_ENDS | _BLOCK_WORDS:
            keyword = words.pop(0)
            self._blocks = max(0, self._blocks + (keyword in _BLOCK_STARTS) - (keyword in _BLOCK_ENDS))
            if keyword in ('for', 'select', 'case'):
                scope.local.update(dict.fromkeys(words[:1], UNKNOWN))
                return []
        return words

    def _variables(self, scope: _Scope) -> dict[str, str]:
        exported = {name: value or '' for name, value in scope.exported.items()}
        return {**self._env, **exported, **scope.local, 'PWD': scope.cwd}

    def _assign(self, word: str, scope: _Scope, export: bool) -> None:
        name, _, value = word.partition('=')
        variables = self._variables(scope)
        value = syntax.expand(value, variables, self._unset, fields=False)[0]
        if name.endswith('+'):
            name = name[:-1]
            value = variables.get(name, self._unset) + value
        if export or self._exports_all or name in self._env or name in scope.exported or name in _IMPORT_PATH_VARIABLES:
            scope.local.pop(name, None)
            scope.exported[name] = value
        else:
            scope.local[name] = value

    def _export(self, word: str, scope: _Scope) -> None:
        if ASSIGNMENT.match(word):
            self._assign(word, scope, export=True)
            return
        for text in syntax.expand(word, self._variables(scope), self._unset):
            name, equals, value = text.partition('=')
            if UNKNOWN in name:
                self._doubts.append('the command exports variables that it computes')
            elif equals or name in scope.local:
                scope.exported[name] = value if equals else scope.local[name]
                scope.local.pop(name, None)

    @staticmethod
    def _path(text: str, scope: _Scope) -> str:
        return UNKNOWN if text.startswith((UNKNOWN, '~')) else os.path.normpath(os.path.join(scope.cwd, text))

    def _pytest_call(self, argv: list[str], scope: _Scope) -> Call | None:
        found = _find_pytest(argv)
        if found is None:
            return None
        start, first_argument = found
        launcher, doubts = argv[:start], list(self._doubts)
        for previous, word in zip(launcher, launcher[1:]):
            if previous in ('-u', '--unset') and 'env' in launcher:
                scope.exported[word] = None
            elif ASSIGNMENT.match(word):
                name, _, value = word.partition('=')
                scope.exported[name] = value
            elif previous == 'env' and word in ('-', '-i', '--ignore-environment', '-C', '--chdir'):
                doubts.append(f'the command runs pytest through env {word}')
        program = argv[start]
        if '/' in program and not _is_modules_program(program, self._env):
            doubts.append(f'the command runs {program.replace(UNKNOWN, "...")}, which may belong to another Python')
        if {'-I', '-E', '-S'} & set(argv[start:first_argument]):
            doubts.append('the command changes the import path (with an option of python)')
        changed = [name for name in _IMPORT_PATH_VARIABLES if self._changes_imports(name, scope)]
        if changed:
            doubts.append(f'the command changes the import path ({", ".join(changed)})')
        return Call(
            tuple(argv[first_argument:]),
            scope.cwd,
            dict(scope.exported),
            self._view,
            tuple(launcher),
            as_module=first_argument > start + 1 or program == '-m',
            chain=self._chain,
            doubts=tuple(doubts),
            limits=scope.limits,
        )

    def _changes_imports(self, name: str, scope: _Scope) -> bool:
        if name == 'PYTHONNOUSERSITE':
            return name in scope.exported and not scope.exported[name]
        return name in scope.exported and scope.exported[name] != self._env.get(name)

    def _other_program(self, argv: list[str], scope: _Scope, sure: bool) -> None:
        program, arguments = os.path.basename(argv[0]), argv[1:]
        operands = [argument for argument in arguments if not argument.startswith('-')]
        if program in ('cd', 'pushd'):
            previous = scope.cwd
            if operands:
                scope.cwd = self._path(operands[0], scope) if sure else UNKNOWN
            else:
                scope.cwd = scope.local.get('OLDPWD', UNKNOWN) if '-' in arguments else UNKNOWN
            scope.local['OLDPWD'] = previous
            scope.folders += (previous,) if program == 'pushd' else ()
        elif program == 'popd':
            scope.cwd, scope.folders = (UNKNOWN, *scope.folders)[-1], scope.folders[:-1]
        elif program == 'set' and {'-a', '+a'} & set(arguments):
            self._exports_all = '-a' in arguments
        elif program == 'ulimit':
            scope.limits += (shlex.join(argv),)
        elif program == 'unset':
            scope.exported.update(dict.fromkeys(operands))
        elif program in FILE_COMMANDS:
            # What is removed or copied may be a test file. A folder of unknown name, or sed's script, changes none.
            named = operands[1:] if program == 'sed' else [] if program in ('mkdir', 'tee', 'touch') else operands
            if any(UNKNOWN in self._path(operand, scope) for operand in named):
                self._doubts.append(f'the command runs {program} on files that it names only when it runs')
            else:
                self._view = apply_file_command(self._view, program, arguments, scope.cwd)
        elif program in _HARMLESS and not {'-delete', '-exec'} & set(arguments) or argv == ['env']:
            self._guarded |= program in ('[', '[[', 'test', 'which', 'grep', 'false')
        elif arguments not in (['--version'], ['-V'], ['list']):
            name = ' '.join([program, *operands[:1]]).replace(UNKNOWN, '...').partition('\n')[0][:60]
            if 'install' in arguments or 'develop' in arguments:
                self._doubts.append(f'the command installs packages ({name})')
            else:
                self._doubts.append(f'the command first runs `{name}`, which may change what pytest finds')
                self.opaque.append(f'the command runs `{name}`')


def _find_pytest(argv: list[str]) -> tuple[int, int] | None:
    """Where the program starts behind any launcher, and where pytest's arguments start."""
    launched = bool(argv) and (os.path.basename(argv[0]) in _LAUNCHERS or argv[0] == UNKNOWN)
    for start in range(len(argv) if launched else min(1, len(argv))):
        program = os.path.basename(argv[start])
        if _PYTEST.fullmatch(program):
            return start, start + 1
        if program == '-m' and argv[start + 1 : start + 2] == ['pytest']:  # coverage run -m pytest
            return start, start + 2
        if _PYTHON.fullmatch(program):
            for index in range(start + 1, len(argv)):
                word = argv[index]
                if re.fullmatch(r'-[bBdOqsuv]*mpytest', word):
                    return start, index + 1
                if word == 'pytest' and re.fullmatch(r'-[bBdOqsuv]*m', argv[index - 1]):
                    return start, index + 1
                is_value = argv[index - 1] in ('-W', '-X', '-m') or word == 'run'
                if word == '-c' or not word.startswith('-') and not is_value:
                    return None
    return None


def _is_modules_program(program: str, env: Mapping[str, str]) -> bool:
    """Whether a program named by its path is the one that its bare name would start."""
    name = os.path.basename(program)
    first = next((f for f in env.get('PATH', '').split(':') if os.path.exists(os.path.join(f, name))), None)
    return first is not None and os.path.realpath(first) == os.path.realpath(os.path.dirname(program))
