"""Take one pytest call apart as it is written, with its quotes and variables."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step, mask_templates, unmask_templates, value_of
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line

_PYTEST = re.compile(r'(\S*/)?(-m)?py\.?test[-\d.]*')
#: The last character may be a closing quote, or the end of a masked `%(python)s`.
_PYTHON = re.compile(r'python[\d.]*.?$')
_HARMLESS_PYTHON_OPTIONS = frozenset(['-m', '-s', '-u', '-B'])
_HOME_FOLDER = re.compile(r'(^|[=:])~')


@dataclass
class Invocation:
    """The parts of a pytest call that our parameters can express."""

    env: dict[str, str] = field(default_factory=dict)
    #: The words in front of pytest, such as a launcher.
    prefix: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    #: The value of -n, if that is a number or `%(parallel)s`.
    workers: str | None = None
    last_failed: bool = False
    #: All further options, each with its value and its quotes.
    options: list[str] = field(default_factory=list)

    def add_option(self, words: list[str]) -> None:
        """Add an option that is written as one word, or as a name and a value."""
        options = parse_arguments([literal_value(word) or UNKNOWN for word in words]).options
        if len(options) != 1:  # a cluster such as -xvs
            self.options.append(' '.join(words))
            return
        name, value = options[0]
        if name == '--deselect' and value and value != UNKNOWN:
            self.deselected.append(value)
        elif name == '-n' and value and _is_worker_count(value):
            self.workers = value
        elif name == '--last-failed':
            self.last_failed = True
        else:
            self.options.append(' '.join(words))


def parse_invocation(step: Step, call: Call) -> Invocation:
    """Take the step of a call apart. Raises InputError if our parameters could not start pytest in the same way."""
    invocation = Invocation()
    words = list(step.words)
    while '+=' not in words[0]:
        assignment = literal_assignment(words[0])
        if assignment is None:
            break
        name, value = assignment
        invocation.env[name] = value
        words.pop(0)

    pytest_index = _index_of_pytest(words, step)
    program_index = pytest_index
    if call.as_module:
        program_index = _index_of_python(words[:pytest_index], step)
    if '/' in words[program_index]:
        raise InputError(f'{quote_step(step)} names a pytest or Python by its path')
    invocation.prefix = words[:program_index]

    for group in _grouped_arguments(words[pytest_index + 1 :]):
        word = group[0]
        if word.startswith('-'):
            invocation.add_option(group)
        elif target := literal_value(word):
            invocation.targets.append(target)
        else:
            raise InputError(f'in {quote_step(step)}, {one_line(word, 40)} is known only when the command runs')
    return invocation


def without_selection(step: Step) -> str:
    """A pytest call as it is written, less its paths and the options that choose tests, workers or coverage."""
    words = list(step.words)
    arguments_start = _index_of_pytest(words, step) + 1
    kept = words[:arguments_start]
    for group in _grouped_arguments(words[arguments_start:]):
        arguments = parse_arguments([literal_value(word) or word for word in group])
        is_selection = bool(arguments.filters or arguments.distribution) or arguments.continues_earlier_call
        if group[0].startswith('-') and not is_selection and not group[0].startswith('--cov'):
            kept += group
    return ' '.join(kept)


def literal_value(word: str) -> str | None:
    """A word's value, if that is the same wherever the command runs; else None."""
    value = value_of(word, {}, unset=UNKNOWN)
    if UNKNOWN in value or _HOME_FOLDER.search(word):
        return None
    return value


def literal_assignment(word: str) -> tuple[str, str] | None:
    """The name and the value of `NAME=value`; None if the word is no assignment, or its value is not literal."""
    if not ASSIGNMENT.match(word):
        return None
    text = literal_value(word)
    if text is None:
        return None
    name, _, value = text.partition('=')
    return name, value


def quote_step(step: Step) -> str:
    """A step as an error message quotes it."""
    return f'`{one_line(unmask_templates(step.text), 60)}`'


def _grouped_arguments(words: list[str]) -> Iterator[list[str]]:
    """Each path, and each option together with its value."""
    remaining = deque(words)
    while remaining:
        group = [remaining.popleft()]
        if group[0].startswith('-') and remaining and _takes_value(group[0], remaining[0]):
            group.append(remaining.popleft())
        yield group


def _index_of_pytest(words: list[str], step: Step) -> int:
    for index, word in enumerate(words):
        if _PYTEST.fullmatch(word):
            return index
    raise InputError(f'{quote_step(step)} names pytest through a variable')


def _index_of_python(words: list[str], step: Step) -> int:
    """The index of `python` among the words in front of `pytest`, in a step that has `python -m pytest`."""
    indices = [index for index, word in enumerate(words) if _PYTHON.search(word)]
    if not indices or not _HARMLESS_PYTHON_OPTIONS.issuperset(words[indices[-1] + 1 :]):
        raise InputError(f'{quote_step(step)} starts pytest in a way of its own')
    return indices[-1]


def _takes_value(option: str, following: str) -> bool:
    """Whether an option takes the following word: it is known to, or that word does not look like a test path."""
    words = [literal_value(option) or option, literal_value(following) or UNKNOWN]
    together = parse_arguments(words, is_target=_looks_like_test_path)
    alone = parse_arguments([option])
    return not together.targets and len(together.options) == len(alone.options)


def _looks_like_test_path(word: str) -> bool:
    return 'test' in word or '/' in word or '.py' in word


def _is_worker_count(value: str) -> bool:
    return value.isdecimal() or value == mask_templates('%(parallel)s')
