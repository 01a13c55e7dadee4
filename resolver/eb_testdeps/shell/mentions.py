"""What a shell string mentions anywhere, even in quotes, as in `bash -c 'X=1 mpirun pytest'`.

The reader follows only what is sure to happen. These questions are for where it is safer to see too much.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from eb_testdeps.shell import syntax
from eb_testdeps.shell.programs import is_parallel_launcher, is_pytest, is_python_call
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN
from eb_testdeps.support.errors import InputError

#: Quotes within quotes are followed this far.
_MAX_DEPTH = 4


def assigned_variables(text: str) -> set[str]:
    """The variables that it sets or unsets. Of those that it sets, only names in capitals count."""
    names: set[str] = set()
    for words in _all_steps(text):
        parts = (part for word in words for part in word.split(','))  # as in srun's --export=ALL,NAME=value
        names.update(match[1] for match in map(ASSIGNMENT.match, parts) if match and match[1].isupper())
        if 'unset' in words:
            names.update(word for word in words[words.index('unset') + 1 :] if word.isidentifier())
        if 'env' in words:
            names.update(word for option, word in zip(words, words[1:]) if option == '-u' and word.isidentifier())
    return names


def extends_import_path(text: str) -> bool:
    """Whether it adds to PYTHONPATH in a way that leaves an empty entry if that was empty."""
    return bool(re.search(r'PYTHONPATH=\S*(:\$(PYTHONPATH\b|\{PYTHONPATH\})|\$(PYTHONPATH|\{PYTHONPATH\}):)', text))


def identifiers_in(text: str) -> set[str]:
    """All that could be the name of a variable, be it in the shell or in a line of Python."""
    return set(re.findall(r'\w+', text))


def words_in(text: str) -> set[str]:
    """All its words, without their quotes."""
    return {word for words in _all_steps(text) for word in words}


def operators_in(text: str) -> set[str]:
    """The operators between its steps; none if it cannot be read."""
    try:
        return syntax.operators_in(text)
    except InputError:
        return set()


def has_parallel_launcher(text: str) -> bool:
    """Whether it starts anything through `mpirun`, `srun` or the like. pytest's own arguments do not count."""
    return any(is_parallel_launcher(word) for words in _all_steps(text) for word in _before_pytest(words))


def has_pytest(text: str) -> bool:
    """Whether it names pytest, for another purpose than to install it."""
    if 'test' not in text:  # which spares reading the thousands of other commands in a log
        return False
    return any(any(map(is_pytest, words)) and 'install' not in _before_pytest(words) for words in _all_steps(text))


def has_unittest(text: str) -> bool:
    """Whether it names unittest."""
    return 'unittest' in text and 'unittest' in words_in(text)


def starts_python(text: str) -> bool:
    """Whether it starts Python or pytest, for another purpose than to install something."""
    return any(is_python_call(words) and 'install' not in words for words in _all_steps(text))


def _before_pytest(words: list[str]) -> Iterator[str]:
    return itertools.takewhile(lambda word: not is_pytest(word), words)


def _all_steps(text: str, depth: int = 0) -> Iterator[list[str]]:
    """The words of each step, and of each step within a word."""
    try:
        written = [step.words for step in syntax.split(text)]
        steps = [[syntax.value_of(word, {}, UNKNOWN) for word in words] for words in written]
        inner = [part for words in written for word in words for part in syntax.inner_texts(word)]
    except InputError:  # a here-document, or text that a log has cut short
        yield from (line.split() for line in re.split(r'[;&|()\'"`\n]', text))
        return
    yield from steps
    for part in inner if depth < _MAX_DEPTH else ():
        yield from _all_steps(part, depth + 1)
