"""What the programs in a test command are known to do, and which of them is pytest."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN

#: These programs change only the files that they name.
EDITORS = frozenset(['mkdir', 'rm', 'rmdir', 'sed', 'unlink'])
#: These programs can make a conftest, a module or a configuration file, and so change what any other file means.
FILE_MAKERS = frozenset(['cp', 'ln', 'mv', 'tee', 'touch'])
#: These programs are run for their exit status, so a step behind one of them and && is conditional.
CONDITIONS = frozenset(['[', '[[', 'test', 'which', 'grep', 'false'])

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
_KEYWORDS_BEFORE_A_COMMAND = frozenset('! { do elif else if then until while'.split())
_PYTEST = re.compile(r'py\.?test(-?3[.\d]*)?')
_PYTHON = re.compile(r'(python|pypy)[\d.]*')
#: Python's -m, perhaps behind other options of one letter.
_MODULE_OPTION = re.compile(r'-[bBdOqsuv]*m')
_MODULE_OPTION_WITH_PYTEST = re.compile(_MODULE_OPTION.pattern + 'pytest')


class PytestPosition(NamedTuple):
    """Where pytest stands among the words of a step."""

    #: The index of the program, which is pytest or a Python. The words in front of it are a launcher.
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
        return '-delete' not in arguments and '-exec' not in arguments  # options of find
    if program == 'env' and not arguments:
        return True
    return arguments in (['--version'], ['-V'], ['list'])


def find_pytest(argv: Sequence[str]) -> PytestPosition | None:
    """Where a step starts pytest, perhaps behind a launcher; None if it does not."""
    for index, word in enumerate(argv):
        if is_pytest(word):
            return PytestPosition(program=index, first_argument=index + 1)
        if list(argv[index : index + 2]) == ['-m', 'pytest']:  # coverage run -m pytest
            return PytestPosition(program=index, first_argument=index + 2)
        if _is_python(word):
            return _find_pytest_as_module(argv, python_index=index)
        if index == 0 and not _may_be_launcher(word):
            return None
    return None


def is_python_call(argv: Sequence[str]) -> bool:
    """Whether a step starts Python or pytest, perhaps behind keywords, variables and a launcher."""
    has_launcher = False
    for word in argv:
        if ASSIGNMENT.match(word):
            continue
        if is_pytest(word) or _is_python(word):
            return True
        if word in ('command', 'coverage'):
            return False
        if _may_be_launcher(word):
            has_launcher = True
        if not has_launcher and word not in _KEYWORDS_BEFORE_A_COMMAND:
            return False
    return False


def is_first_on_path(program: str, env: Mapping[str, str]) -> bool:
    """Whether a program named by its path is the one that its bare name would start."""
    folder, name = os.path.split(program)
    for path_entry in env.get('PATH', '').split(':'):
        if os.path.exists(os.path.join(path_entry, name)):
            return os.path.realpath(path_entry) == os.path.realpath(folder)
    return False


def _is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def _may_be_launcher(word: str) -> bool:
    return word == UNKNOWN or is_parallel_launcher(word) or os.path.basename(word) in _OTHER_LAUNCHERS


def _find_pytest_as_module(argv: Sequence[str], python_index: int) -> PytestPosition | None:
    """Find `-m pytest` among Python's arguments, also behind another module as in `python -m mpi4py -m pytest`."""
    for index in range(python_index + 1, len(argv)):
        previous = argv[index - 1]
        word = argv[index]
        follows_module_option = word == 'pytest' and _MODULE_OPTION.fullmatch(previous)
        if follows_module_option or _MODULE_OPTION_WITH_PYTEST.fullmatch(word):
            return PytestPosition(program=python_index, first_argument=index + 1)
        is_option_value = previous in ('-W', '-X', '-m') or word == 'run'  # python -m coverage run
        is_script = not word.startswith('-') and not is_option_value
        if word == '-c' or is_script:
            return None
    return None
