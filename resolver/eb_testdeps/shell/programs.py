"""What the programs in a test command are known to do, and which of them is pytest."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN

#: Launchers that start processes elsewhere or several times, and need the scheduler's variables to do so.
#: Some have their MPI's name at the end, as mpirun.openmpi does.
_PARALLEL_LAUNCHER = re.compile(r'aprun|flux|jsrun|orterun|srun|mpi(run|exec)([.-]\w+)*')
_OTHER_LAUNCHERS = frozenset(
    'command coverage dbus-run-session env exec ionice nice nohup numactl setarch stdbuf taskset time timeout '
    'xvfb-run'.split()
)
_HARMLESS = frozenset(
    ': [ [[ cat chmod cut date df diff du echo egrep exit false find free grep head hostname kill ls lscpu nproc '
    'nvidia-smi printenv printf pwd rocm-smi set shopt sleep sort tail test tr trap true umask uname uniq '
    'wait wc which Xvfb'.split()
)
#: These change only the files that they name.
EDITORS = frozenset(['mkdir', 'rm', 'rmdir', 'sed', 'unlink'])
#: These can make a conftest, a module or a file of settings, and so change what any other file means.
FILE_MAKERS = frozenset(['cp', 'ln', 'mv', 'tee', 'touch'])
#: Programs that are run for their exit status, so that what follows && is conditional.
CONDITIONS = frozenset(['[', '[[', 'test', 'which', 'grep', 'false'])
_LEAD_A_COMMAND = frozenset('! { do elif else if then until while'.split())
_PYTEST = re.compile(r'py\.?test(-?3[.\d]*)?')
_PYTHON = re.compile(r'(python|pypy)[\d.]*')
#: Python's -m, perhaps behind other options of one letter.
_MODULE_OPTION = r'-[bBdOqsuv]*m'


class PytestPlace(NamedTuple):
    """Where pytest stands among the words of a step."""

    #: The program, which is pytest or a Python. In front of it is a launcher.
    program: int
    first_argument: int


def is_pytest(word: str) -> bool:
    """Whether a word is one of pytest's names, with or without a folder."""
    return bool(_PYTEST.fullmatch(os.path.basename(word)))


def is_parallel_launcher(word: str) -> bool:
    """Whether a word is `mpirun`, `srun` or the like."""
    return bool(_PARALLEL_LAUNCHER.fullmatch(os.path.basename(word)))


def is_harmless(argv: Sequence[str]) -> bool:
    """Whether a step neither installs packages nor changes what pytest collects."""
    program, *arguments = argv
    if os.path.basename(program) in _HARMLESS:
        return not {'-delete', '-exec'} & set(arguments)
    return arguments in (['--version'], ['-V'], ['list']) or list(argv) == ['env']


def find_pytest(argv: Sequence[str]) -> PytestPlace | None:
    """Where a step starts pytest, perhaps behind a launcher; None if it does not."""
    has_launcher = bool(argv) and _may_be_launcher(argv[0])
    for start, word in enumerate(argv if has_launcher else argv[:1]):
        if is_pytest(word):
            return PytestPlace(start, start + 1)
        if list(argv[start : start + 2]) == ['-m', 'pytest']:  # coverage run -m pytest
            return PytestPlace(start, start + 2)
        if _PYTHON.fullmatch(os.path.basename(word)):
            return _as_module(argv, start)
    return None


def is_python_call(argv: Sequence[str]) -> bool:
    """Whether a step starts Python or pytest, perhaps behind keywords, variables and a launcher."""
    has_launcher = False
    for word in argv:
        if ASSIGNMENT.match(word):
            continue
        if is_pytest(word) or _PYTHON.fullmatch(os.path.basename(word)):
            return True
        has_launcher = has_launcher or _may_be_launcher(word)
        if word in ('command', 'coverage') or not (has_launcher or word in _LEAD_A_COMMAND):
            return False
    return False


def _may_be_launcher(word: str) -> bool:
    return word == UNKNOWN or is_parallel_launcher(word) or os.path.basename(word) in _OTHER_LAUNCHERS


def _as_module(argv: Sequence[str], python: int) -> PytestPlace | None:
    for index in range(python + 1, len(argv)):
        previous, word = argv[index - 1 : index + 1]
        if re.fullmatch(f'{_MODULE_OPTION}pytest', word) or word == 'pytest' and re.fullmatch(_MODULE_OPTION, previous):
            return PytestPlace(python, index + 1)
        is_value = previous in ('-W', '-X', '-m') or word == 'run'
        if word == '-c' or not word.startswith('-') and not is_value:
            return None
    return None


def is_first_on_path(program: str, env: Mapping[str, str]) -> bool:
    """Whether a program named by its path is the one that its bare name would start."""
    folder, name = os.path.split(program)
    for candidate in env.get('PATH', '').split(':'):
        if os.path.exists(os.path.join(candidate, name)):
            return os.path.realpath(candidate) == os.path.realpath(folder)
    return False
