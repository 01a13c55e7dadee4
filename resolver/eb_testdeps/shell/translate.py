"""Translate a `runtest` shell string into our easyconfig parameters, where they can say the same."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, Command
from eb_testdeps.shell.invocation import Invocation, literal_assignment, parse_invocation, quote_step
from eb_testdeps.shell.reader import as_written
from eb_testdeps.shell.syntax import Step, mask_templates, unmask_templates
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined

#: The end of a test id that names a function, and not a class.
_TEST_FUNCTION = re.compile(r'::[a-z_]\w*(\[.*\])?$')


class _Setup(NamedTuple):
    """The steps in front of the first pytest call."""

    #: The plain exports, for `test_env`.
    exports: dict[str, str]
    #: All other steps, each with the operator behind it, for `pretestopts`.
    commands: list[str]


@dataclass
class _LaterCalls:
    """The pytest calls after the first one, sorted by the parameter that replaces them."""

    isolated_tests: list[str] = field(default_factory=list)
    retries: int = 0
    groups: dict[str, Any] = field(default_factory=dict)


def translate(runtest: str, pretestopts: str = '', testopts: str = '') -> dict[str, Any]:
    """The parameters that replace these three. Raises InputError, with the reason, if none can."""
    text = mask_templates(f'{runtest.replace("%%", "%")} {testopts}')
    command = as_written(text.replace(mask_templates('%(python)s'), 'python'))
    if not command.calls:
        message = 'no pytest call can be seen in it'
        if command.opaque:
            message += f' ({command.opaque[0]})'
        raise InputError(message)

    steps = syntax.split(text)  # unlike command.steps, these still have %(python)s
    calls = {call.step: call for call in command.calls}
    _require_plain_sequence(command, steps, calls)
    first_index = min(calls)
    first_call = parse_invocation(steps[first_index], calls[first_index])
    later_calls = _sort_later_calls(steps, calls, first_call)
    setup = _read_setup(steps, first_index, text, pretestopts)
    deselected = [test for test in first_call.deselected if test not in later_calls.isolated_tests]

    parameters = {
        'test_paths': first_call.targets,
        'pretestopts': _extend_pretestopts(pretestopts, setup.commands, first_call.prefix),
        'testopts': ' '.join(first_call.options),
        'test_env': {**setup.exports, **first_call.env},
        'test_workers': _test_workers(first_call),
        'deselected_tests': deselected,
        'isolated_tests': later_calls.isolated_tests,
        'test_retries': later_calls.retries,
        'test_groups': later_calls.groups,
    }
    if deselected and later_calls.groups:
        # deselected_tests would hold for the later calls too, so the first call becomes a group with options.
        options = shlex.join(f'--deselect={test}' for test in deselected)
        parameters['test_groups'] = {'call 1': {'paths': first_call.targets, 'opts': options}, **later_calls.groups}
        del parameters['test_paths']
        del parameters['deselected_tests']
    return {name: _restore_templates(value) for name, value in parameters.items() if value or name == 'test_paths'}


def _require_plain_sequence(command: Command, steps: Sequence[Step], calls: Mapping[int, Call]) -> None:
    """Raise InputError for a subshell, a pipe, a background job, and a redirected or conditional pytest call."""
    first_index = min(calls)
    for index, step in enumerate(steps):
        is_pytest = index in calls
        is_in_subshell = step.depth > 0 or step.before in ('|', '&') or command.ends_in_background
        if is_in_subshell or (is_pytest and step.redirects):
            raise InputError(f'{quote_step(step)} is in a subshell or a pipe, or its output is redirected')
        is_early_fallback = index <= first_index and step.before == '||'
        if is_early_fallback or (is_pytest and calls[index].conditional):
            raise InputError(f'{quote_step(step)} runs only under a condition')


def _sort_later_calls(steps: Sequence[Step], calls: Mapping[int, Call], first_call: Invocation) -> _LaterCalls:
    """Sort the calls after the first into retries, isolated tests and groups. Raises InputError for anything else."""
    if first_call.last_failed:
        raise InputError('its first call has --last-failed')
    first_index = min(calls)
    setup_words = {step.words for step in steps[:first_index]}
    later = _LaterCalls()
    is_fallback = False
    for index in range(first_index + 1, len(steps)):
        step = steps[index]
        if step.before == '||':
            is_fallback = True
        if index not in calls:
            repeats_setup_for_retry = is_fallback and index < max(calls) and step.words in setup_words
            if repeats_setup_for_retry:
                continue
            raise InputError(f'{quote_step(step)} comes after a pytest call')

        call = parse_invocation(step, calls[index])
        if is_fallback:
            if later.isolated_tests or later.groups or not _is_retry(call, first_call):
                raise InputError(f'{quote_step(step)} follows || but is no retry of the first call')
            later.retries += 1
        elif _has_other_options(call, first_call):
            raise InputError(f'{quote_step(step)} has other options than the first call')
        elif _is_isolated_test(call, first_call):
            later.isolated_tests += call.targets
        elif _would_inherit_as_group(call, first_call):
            raise InputError(f'{quote_step(step)} would take over the rules, paths or variables of the first call')
        else:
            later.groups[f'call {len(later.groups) + 2}'] = _as_group(call, first_call)
    return later


def _is_retry(call: Invocation, first_call: Invocation) -> bool:
    if call.last_failed and not call.targets:
        return True
    return replace(call, last_failed=False, workers=first_call.workers) == first_call


def _has_other_options(call: Invocation, first_call: Invocation) -> bool:
    if call.deselected or call.last_failed:
        return True
    return call.options != first_call.options or call.prefix != first_call.prefix


def _is_isolated_test(call: Invocation, first_call: Invocation) -> bool:
    """Whether a call runs a single test function, which the first call has deselected.

    Several tests in one process may build on one another, so they cannot each get a process of their own.
    """
    if len(call.targets) != 1 or not _TEST_FUNCTION.search(call.targets[0]):
        return False
    return call.env == first_call.env and call.targets[0] in first_call.deselected


def _would_inherit_as_group(call: Invocation, first_call: Invocation) -> bool:
    """Whether a call, as an entry of `test_groups`, would get paths, rules or variables that it does not have now."""
    if not call.targets:
        return True
    if first_call.deselected and not first_call.targets:
        return True
    return any(name not in call.env for name in first_call.env)


def _as_group(call: Invocation, first_call: Invocation) -> dict[str, Any]:
    group: dict[str, Any] = {'paths': call.targets}
    if call.env:
        group['env'] = call.env
    if call.workers != first_call.workers:
        group['workers'] = call.workers or 1
    return group


def _read_setup(steps: Sequence[Step], first_index: int, text: str, pretestopts: str) -> _Setup:
    """Sort the steps in front of the first call, which has the index `first_index`. `text` is the whole command."""
    setup = _Setup(exports={}, commands=[])
    setup_steps = steps[:first_index]
    has_only_exports = all(step.program == 'export' for step in setup_steps)
    for step, next_step in zip(setup_steps, steps[1:]):
        variables = _literal_exports(step)
        earlier_commands = ' '.join([pretestopts, *setup.commands])
        if has_only_exports and variables is not None and _fit_in_test_env(variables, earlier_commands, text):
            setup.exports.update(variables)
        else:
            operator = ' &&' if next_step.before == '&&' else ';'
            setup.commands.append(text[step.start : step.end].strip() + operator)
    return setup


def _literal_exports(step: Step) -> dict[str, str] | None:
    """The variables that an `export` sets; None unless each of its arguments assigns a literal value."""
    variables = {}
    for word in step.words[1:]:
        assignment = literal_assignment(word)
        if assignment is None:
            return None
        name, value = assignment
        variables[name] = value
    return variables


def _fit_in_test_env(variables: Mapping[str, str], earlier_commands: str, text: str) -> bool:
    """`test_env` is set before all commands, so it is no place for a variable that they read or set."""
    for name in variables:
        is_appended_to = name.endswith('+')
        if is_appended_to or name in earlier_commands or re.search(rf'\$\{{?{name}\b', text):
            return False
    return True


def _extend_pretestopts(pretestopts: str, commands: list[str], prefix: list[str]) -> str:
    """`pretestopts` with the commands before the first call, and the words right in front of pytest."""
    if not commands and not prefix:
        return pretestopts
    existing = pretestopts.strip()
    if commands and existing and not existing.endswith(('&&', ';')):
        raise InputError('pretestopts ends in a prefix for a command that is not pytest')
    return joined(' ', existing, *commands, *prefix) + ' '


def _test_workers(first_call: Invocation) -> int | str | None:
    if any(option.startswith(('-n', '--numproc')) for option in first_call.options):  # such as -n auto
        return None
    workers = first_call.workers or '1'
    if workers.isdecimal():
        return max(1, int(workers))
    return workers


def _restore_templates(value: Any) -> Any:
    """Unmask the templates in all strings of a parameter's value."""
    if isinstance(value, dict):
        return {unmask_templates(key): _restore_templates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_restore_templates(item) for item in value]
    if isinstance(value, str):
        return unmask_templates(value)
    return value
