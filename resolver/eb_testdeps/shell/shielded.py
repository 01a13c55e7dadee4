"""The Pythons of a command that PYTHONPATH does not reach, and the same command with a way into each."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from eb_testdeps.shell.programs import find_python, is_pytest
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import UNKNOWN, Step, value_of

#: Python's options without a value, and then perhaps -m or -c with theirs.
_OPTIONS = re.compile(r'(-[bBdEiIOPqsSuvx]*)([mc].*)?', re.S)


def with_ways_in(text: str, on_path: str, isolated: str) -> str:
    """The command with two scripts of ours put in, where it needs them.

    `on_path` goes in front of each Python or pytest, from the step on that drops PYTHONPATH. `isolated` goes behind
    the options of each `python -I`.
    """
    for position, words in reversed(list(_insertions(as_written(text).steps, on_path, isolated))):
        text = f'{text[:position]}{words}{text[position:]}'
    return text


def _insertions(steps: Sequence[Step], on_path: str, isolated: str) -> Iterator[tuple[int, str]]:
    is_dropped = False
    for step in steps:
        is_dropped = is_dropped or _drops_path(step.words)
        argv = [value_of(word, {}, UNKNOWN) for word in step.words]
        place = find_python(argv)
        if place is None:
            continue
        if is_dropped:
            yield step.positions[place], f'{shlex.quote(on_path)} '
        if not is_pytest(argv[place]):
            yield from _behind_isolating_options(step, place, shlex.quote(isolated))


def _drops_path(words: Sequence[str]) -> bool:
    if 'PYTHONPATH' in words and ('unset' in words or '-u' in words):
        return True
    return any(word.startswith('PYTHONPATH=') and word.count('PYTHONPATH') == 1 for word in words)


def _behind_isolating_options(step: Step, python: int, script: str) -> Iterator[tuple[int, str]]:
    letters = ''
    for place in range(python + 1, len(step.words)):
        word, position = step.words[place], step.positions[place]
        if word[:2] in ('-W', '-X') or step.words[place - 1] in ('-W', '-X'):
            continue
        options = _OPTIONS.fullmatch(word)
        letters += options[1] if options else ''
        if options and not options[2]:
            continue
        if 'I' in letters and options and options[1] != '-':  # as in -Im
            yield position + options.end(1), f' {script} -'
        elif 'I' in letters and not word.startswith('--'):
            yield position, f'{script} '
        return
