"""A shell-string `runtest` as our parameters, where they can say the same.

One pytest call as it is written, taken apart for `translate`.
"""

from __future__ import annotations

import re
import shlex
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step, masked, unmasked, value_of
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined, one_line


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


def translate(runtest: str, pretestopts: str = '', testopts: str = '') -> dict[str, Any]:
    """The parameters that replace these three. Raises InputError, with the reason, if there are none."""
    text = masked(f'{runtest.replace("%%", "%")} {testopts}')
    command = as_written(text.replace(masked('%(python)s'), 'python'))
    if not command.calls:
        why = f' ({command.opaque[0]})' if command.opaque else ''
        raise InputError(f'no pytest call can be seen in it{why}')
    steps, calls = syntax.split(text), {call.step: call for call in command.calls}
    first = min(calls)
    _refuse_branches(command, steps, calls)
    main = invocation_of(steps[first], calls[first])
    later = _later_calls(steps, calls, main)
    exports, commands = _setup(steps, first, text, pretestopts)
    if commands and pretestopts.strip() and not pretestopts.rstrip().endswith(('&&', ';')):
        raise InputError('pretestopts ends in a prefix for a command that is not pytest')
    if commands or main.prefix:
        pretestopts = joined(' ', pretestopts.strip(), *commands, *main.prefix) + ' '
    deselected = [test for test in main.deselected if test not in later['isolated_tests']]
    translated = {
        'test_paths': main.targets,
        'pretestopts': pretestopts,
        'testopts': ' '.join(main.options),
        'test_env': {**exports, **main.env},
        'test_workers': _workers(main),
        'deselected_tests': deselected,
        **later,
    }
    if deselected and later['test_groups']:  # deselected_tests would hold for the later calls too
        own = {'paths': main.targets, 'opts': shlex.join(f'--deselect={test}' for test in deselected)}
        translated['test_groups'] = {'call 1': own, **later['test_groups']}
        del translated['test_paths'], translated['deselected_tests']
    return {key: _with_templates(value) for key, value in translated.items() if value or key == 'test_paths'}


def _refuse_branches(command: Command, steps: Sequence[Step], calls: Mapping[int, Call]) -> None:
    for number, step in enumerate(steps):
        call = calls.get(number)
        if step.depth or step.before in ('|', '&') or command.ends_in_background or call and step.redirects:
            raise InputError(f'{shown(step)} is in a subshell or a pipe, or its output is redirected')
        if call and call.conditional or number <= min(calls) and step.before == '||':
            raise InputError(f'{shown(step)} runs only under a condition')


def _workers(main: Invocation) -> int | str | None:
    if any(option.startswith(('-n', '--numproc')) for option in main.options):  # such as -n auto
        return None
    workers = main.workers or '1'
    return max(1, int(workers)) if workers.isdecimal() else workers


def _with_templates(value: Any) -> Any:
    if isinstance(value, dict):
        return {unmasked(key): _with_templates(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_with_templates, value))
    return unmasked(value) if isinstance(value, str) else value


def _later_calls(steps: Sequence[Step], calls: Mapping[int, Call], main: Invocation) -> dict[str, Any]:
    """The calls after the first, as retries, isolated tests or groups."""
    if main.last_failed:
        raise InputError('its first call has --last-failed')
    first = min(calls)
    isolated: list[str] = []
    groups: dict[str, Any] = {}
    retries, is_retrying = 0, False
    for number, step in enumerate(steps[first + 1 :], first + 1):
        is_retrying |= step.before == '||'
        if number not in calls:
            repeats_setup = any(step.words == earlier.words for earlier in steps[:first])
            if is_retrying and number < max(calls) and repeats_setup:
                continue
            raise InputError(f'{shown(step)} comes after a pytest call')
        other = invocation_of(step, calls[number])
        if is_retrying:
            if isolated or groups or not _is_retry(other, main):
                raise InputError(f'{shown(step)} follows || but is no retry of the first call')
            retries += 1
        elif (other.options, other.prefix) != (main.options, main.prefix) or other.deselected or other.last_failed:
            raise InputError(f'{shown(step)} has other options than the first call')
        elif _runs_one_test(other) and other.env == main.env and other.targets[0] in main.deselected:
            isolated += other.targets
        elif not other.targets or (main.deselected and not main.targets) or main.env.keys() - other.env.keys():
            raise InputError(f'{shown(step)} would take over the rules, paths or variables of the first call')
        else:
            groups[f'call {len(groups) + 2}'] = _as_group(other, main)
    return {'isolated_tests': isolated, 'test_retries': retries, 'test_groups': groups}


def _runs_one_test(call: Invocation) -> bool:
    """Whether a call names a single test function. Several tests in one process may build on one another."""
    return len(call.targets) == 1 and bool(re.search(r'::[a-z_]\w*(\[.*\])?$', call.targets[0]))


def _is_retry(other: Invocation, main: Invocation) -> bool:
    return other.last_failed and not other.targets or replace(other, last_failed=False, workers=main.workers) == main


def _as_group(other: Invocation, main: Invocation) -> dict[str, Any]:
    group: dict[str, Any] = {'paths': other.targets}
    if other.env:
        group['env'] = other.env
    if other.workers != main.workers:
        group['workers'] = other.workers or 1
    return group


def _setup(steps: Sequence[Step], first: int, text: str, pretestopts: str) -> tuple[dict[str, str], list[str]]:
    """Of the steps before the first call: the plain exports, for `test_env`; and the rest, for `pretestopts`."""
    exports: dict[str, str] = {}
    commands: list[str] = []
    only_exports = all(step.program == 'export' for step in steps[:first])
    for step, following in zip(steps[:first], steps[1:]):
        values = [literal(word) if ASSIGNMENT.match(word) else None for word in step.words[1:]]
        pairs = dict(value.split('=', 1) for value in values if value)
        earlier = ' '.join([pretestopts, *commands])
        # `test_env` comes before all commands, so it is no place for a variable that they read or set.
        is_bound = any(name.endswith('+') or name in earlier or re.search(rf'\$\{{?{name}\b', text) for name in pairs)
        if only_exports and all(values) and not is_bound:
            exports.update(pairs)
        else:
            separator = ' &&' if following.before == '&&' else ';'
            commands.append(text[step.start : step.end].strip() + separator)
    return exports, commands
