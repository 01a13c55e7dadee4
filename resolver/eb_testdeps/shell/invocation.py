"""One pytest call as it is written, taken apart for `translate`."""

from __future__ import annotations

import re
from collections import deque
from dataclasses import dataclass, field

from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step, value_of
from eb_testdeps.shell.templates import masked, unmasked
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line


@dataclass
class Invocation:
    """The parts of a call that our parameters can say. The options are as written, with their quotes."""

    env: dict[str, str] = field(default_factory=dict)
    #: The words in front of pytest, such as a launcher.
    prefix: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    workers: str | None = None
    last_failed: bool = False


def literal(word: str) -> str | None:
    """A word's value, if it is the same wherever the command runs."""
    value = value_of(word, {}, UNKNOWN)
    return None if UNKNOWN in value or re.search(r'(^|[=:])~', word) else value


def shown(step: Step) -> str:
    """A step as an error message quotes it."""
    return f'`{one_line(unmasked(step.text), 60)}`'


def invocation_of(step: Step, call: Call) -> Invocation:
    """Take a call apart. Raises InputError if our parameters could not start pytest in the same way."""
    found, words = Invocation(), list(step.words)
    while ASSIGNMENT.match(words[0]) and (assignment := literal(words[0])) and '+=' not in words[0]:
        name, _, value = assignment.partition('=')
        found.env[name] = value
        words.pop(0)
    pytest = next((i for i, word in enumerate(words) if re.fullmatch(r'(\S*/)?(-m)?py\.?test[-\d.]*', word)), None)
    if pytest is None:
        raise InputError(f'{shown(step)} names pytest through a variable')
    program = _python_before(words[:pytest], step) if call.as_module else pytest
    if '/' in words[program]:
        raise InputError(f'{shown(step)} names a pytest or Python by its path')
    found.prefix = words[:program]
    rest = deque(words[pytest + 1 :])
    while rest:
        word = rest.popleft()
        if word.startswith('-'):
            _add_option(found, word, rest.popleft() if rest and _takes(word, rest[0]) else None)
        elif target := literal(word):
            found.targets.append(target)
        else:
            raise InputError(f'in {shown(step)}, {one_line(word, 40)} is known only when the command runs')
    return found


def _python_before(words: list[str], step: Step) -> int:
    """The place of the Python in `python -m pytest`."""
    pythons = [index for index, word in enumerate(words) if re.search(r'python[\d.]*.?$', word)]
    if not pythons or set(words[pythons[-1] + 1 :]) - {'-m', '-s', '-u', '-B'}:
        raise InputError(f'{shown(step)} starts pytest in a way of its own')
    return pythons[-1]


def _takes(option: str, following: str) -> bool:
    """An option takes the next word if it is known to, or if that word does not look like a path of tests."""
    words = [literal(option) or option, literal(following) or UNKNOWN]
    pair = parse_arguments(words, is_target=lambda word: bool(re.search(r'test|/|\.py', word)))
    return not pair.targets and len(pair.options) == len(parse_arguments([option]).options)


def _add_option(found: Invocation, word: str, following: str | None) -> None:
    """`following` is the next word, if it is the option's value."""
    written = [word] if following is None else [word, following]
    options = parse_arguments([literal(part) or UNKNOWN for part in written]).options
    name, value = options[0] if len(options) == 1 else ('', None)
    if name == '--deselect' and value and value != UNKNOWN:
        found.deselected.append(value)
    elif name == '-n' and value and (value.isdecimal() or value == masked('%(parallel)s')):
        found.workers = value
    elif name == '--last-failed':
        found.last_failed = True
    else:
        found.options.append(' '.join(written))
