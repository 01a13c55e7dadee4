"""A shell-string `runtest` as our parameters, where they can say the same."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.invocation import Invocation, invocation_of, literal, shown
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import ASSIGNMENT, Step
from eb_testdeps.shell.templates import masked, unmasked
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined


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
