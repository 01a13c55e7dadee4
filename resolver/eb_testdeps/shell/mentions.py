"""What a shell string mentions anywhere, even in quotes, as in `bash -c 'X=1 mpirun pytest'`.

`reader` follows only what is sure to happen. These functions are for callers for whom it is safer to see too much.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from eb_testdeps.shell import syntax
from eb_testdeps.shell.programs import is_parallel_launcher, is_pytest, is_python_call
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN
from eb_testdeps.support.errors import InputError

#: Quotes within quotes are followed this far.
_MAX_DEPTH = 4
_EXTENDS_PYTHONPATH = re.compile(r'PYTHONPATH=\S*(:\$(PYTHONPATH\b|\{PYTHONPATH\})|\$(PYTHONPATH|\{PYTHONPATH\}):)')
_INSTALLS = re.compile(r'install|([^=]*/)?pip[\d.]*')
_MODULE_TOOL = re.compile(r'lmod|modulecmd.*')
_NAMES_TESTS = re.compile(r'(tests?|check)(?![a-z])', re.IGNORECASE)
_MAY_END_A_STEP = re.compile(r'[;&|()\'"`\n]')


def assigned_variables(text: str) -> set[str]:
    """The variables that a command sets or unsets. Of those that it sets, only names in capitals count."""
    names: set[str] = set()
    for words in _words_of_all_steps(text):
        names.update(_variables_set_by(words))
        names.update(filter(str.isidentifier, _variables_unset_by(words)))
    return names


def extends_import_path(text: str) -> bool:
    """Whether a command adds to PYTHONPATH in a way that leaves an empty entry if the variable was empty."""
    return bool(_EXTENDS_PYTHONPATH.search(text))


def identifiers_in(text: str) -> set[str]:
    """Everything in a command that could be the name of a variable, in the shell or in a line of Python."""
    return set(re.findall(r'\w+', text))


def words_in(text: str) -> set[str]:
    """All words of a command, without their quotes."""
    return {word for words in _words_of_all_steps(text) for word in words}


def operators_in(text: str) -> set[str]:
    """The operators between a command's steps; none if the command cannot be read."""
    try:
        return syntax.operators_in(text)
    except InputError:
        return set()


def has_parallel_launcher(text: str) -> bool:
    """Whether a command starts anything through `mpirun`, `srun` or the like. pytest's arguments do not count."""
    for words in _words_of_all_steps(text):
        for word in words:
            if is_pytest(word):
                break
            if is_parallel_launcher(word):
                return True
    return False


def has_pytest(text: str) -> bool:
    """Whether a command names pytest, for another purpose than to install it."""
    if 'test' not in text:  # this spares reading the thousands of other commands in a log
        return False
    return any(map(_names_pytest, _words_of_all_steps(text)))


def has_unittest(text: str) -> bool:
    """Whether a command names unittest."""
    return 'unittest' in text and 'unittest' in words_in(text)


def starts_python(text: str) -> bool:
    """Whether a command starts Python or pytest, for another purpose than to install something."""
    return any(is_python_call(words) and not _installs(words) for words in _words_of_all_steps(text))


def may_start_bazel(text: str, *, is_bazel_loaded: bool = False) -> bool:
    """Whether a command may start Bazel, which builds everything again once a variable that it passes on has changed.

    Where Bazel is loaded, any script may. A command that names pytest or unittest is taken to run those.
    """
    names_bazel = 'bazel' in text and any('bazel' in os.path.basename(word) for word in words_in(text))
    return (names_bazel or is_bazel_loaded) and not has_pytest(text) and not has_unittest(text)


def may_start_python_tests(text: str) -> bool:
    """Whether a command may lead to pytest or unittest. One that only builds, installs or loads modules does not."""
    for words in _words_of_all_steps(text):
        names = [os.path.basename(word) for word in words if not ASSIGNMENT.match(word)]
        if not names or _MODULE_TOOL.fullmatch(names[0]) or _installs(words):
            continue
        if any(_NAMES_TESTS.search(name) for name in names):
            return True
        is_script = any(name.endswith(('.py', '.sh')) for name in names)
        if (is_script or is_python_call(words)) and 'setup.py' not in names:
            return True
    return False


def _installs(words: list[str]) -> bool:
    """Whether `pip` or `install` is a step's program or subcommand, and not the value of an option."""
    for previous, word in zip(['', *words], words):
        if is_pytest(word):  # its arguments may be any words, as in `pytest tests/pip`
            return False
        is_option_value = previous.startswith('-') and previous != '-m'
        if not is_option_value and _INSTALLS.fullmatch(word):
            return True
    return False


def _names_pytest(words: list[str]) -> bool:
    return any(map(is_pytest, words)) and not _installs(words)


def _variables_set_by(words: list[str]) -> Iterator[str]:
    for word in words:
        for part in word.split(','):  # as in srun's --export=ALL,NAME=value
            assignment = ASSIGNMENT.match(part)
            if assignment and assignment[1].isupper():
                yield assignment[1]


def _variables_unset_by(words: list[str]) -> Iterator[str]:
    if 'unset' in words:
        yield from words[words.index('unset') + 1 :]
    if 'env' in words:
        for option, word in zip(words, words[1:]):
            if option == '-u':
                yield word


def _words_of_all_steps(text: str, depth: int = 0) -> Iterator[list[str]]:
    """The unquoted words of each step, and then of each step inside a word's quotes or substitutions."""
    words_by_step = []
    inner_texts: list[str] = []
    try:
        for step in syntax.split(text):
            words_by_step.append([syntax.value_of(word, {}, unset=UNKNOWN) for word in step.words])
            for word in step.words:
                inner_texts += syntax.inner_texts(word)
    except InputError:  # a here-document, or text that a log has cut short
        for rough_step in _MAY_END_A_STEP.split(text):
            yield rough_step.split()
        return
    yield from words_by_step
    if depth < _MAX_DEPTH:
        for inner_text in inner_texts:
            yield from _words_of_all_steps(inner_text, depth + 1)
