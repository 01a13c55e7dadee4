"""A shell-string `runtest` as our parameters, where they can say the same."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Any

from eb_testdeps.errors import InputError
from eb_testdeps.parameters import read_settings
from eb_testdeps.settings import Settings
from eb_testdeps.shell import syntax
from eb_testdeps.shell.command import Call, read_command
from eb_testdeps.shell.pytest_args import parse_arguments
from eb_testdeps.shell.syntax import ASSIGNMENT, UNKNOWN, Step
from eb_testdeps.words import one_line

# The brackets of a template would look like a subshell, so they are swapped for these while the command is read.
_OPEN, _CLOSE = '\ue001', '\ue002'
_PYTHON = f'{_OPEN}python{_CLOSE}'


@dataclass
class _Invocation:
    """One pytest call in its parts. The options are as written, with their quotes."""

    env: dict[str, str] = field(default_factory=dict)
    prefix: list[str] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    deselected: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    workers: str | None = None
    last_failed: bool = False


def _literal(word: str) -> str | None:
    """A word's value, if it is the same wherever the command runs."""
    value = syntax.expand(word, {}, UNKNOWN, fields=False)[0]
    return None if UNKNOWN in value or re.search(r'(^|[=:])~', word) else value


def _shown(step: Step) -> str:
    return f'`{one_line(_restored(" ".join(step.words)), 60)}`'


def _restored(value: Any) -> Any:
    if isinstance(value, dict):
        return {_restored(key): _restored(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_restored, value))
    return value.replace(_OPEN, '%(').replace(_CLOSE, ')s') if isinstance(value, str) else value


def translate(runtest: str, pretestopts: str = '', testopts: str = '') -> dict[str, Any]:
    """The parameters that replace these three. Raises InputError, with the reason, if there are none."""
    text = re.sub(r'%\((\w+)\)s', rf'{_OPEN}\1{_CLOSE}', f'{runtest.replace("%%", "%")} {testopts}')
    command = read_command(text.replace(_PYTHON, 'python'), '/', {}, unset=UNKNOWN)
    if not command.calls:
        raise InputError(f'no pytest call can be seen in it{f" ({command.opaque[0]})" if command.opaque else ""}')
    steps, calls = syntax.split(text), {call.step: call for call in command.calls}
    first = min(calls)
    for number, step in enumerate(steps):
        if step.depth or step.before in ('|', '&') or text.rstrip().endswith('&') or number in calls and step.redirects:
            raise InputError(f'{_shown(step)} is in a subshell or a pipe, or its output is redirected')
        if number in calls and calls[number].conditional or number <= first and step.before == '||':
            raise InputError(f'{_shown(step)} runs only under a condition')
    setup, main = steps[:first], _invocation(steps[first], calls[first])
    parameters = _later_calls(steps, calls, main, setup)
    moved, kept = _setup(setup, steps[first:], text, pretestopts)
    prelude = ' '.join(filter(None, [pretestopts.strip(), *kept, *main.prefix]))
    if kept and pretestopts.strip() and not pretestopts.rstrip().endswith(('&&', ';')):
        raise InputError('pretestopts ends in a prefix for a command that is not pytest')
    workers = main.workers or '1'
    translated = {
        'test_paths': main.targets,
        'pretestopts': f'{prelude} ' if kept or main.prefix else pretestopts,
        'testopts': ' '.join(main.options),
        'test_env': {**moved, **main.env},
        'test_workers': None
        if any(o.startswith(('-n', '--numproc')) for o in main.options)
        else max(1, int(workers))
        if workers.isdigit()
        else workers,
        'deselected_tests': [test for test in main.deselected if test not in parameters['isolated_tests']],
        **parameters,
    }
    return dict(_restored({key: value for key, value in translated.items() if value or key == 'test_paths'}))


def _invocation(step: Step, call: Call) -> _Invocation:
    found, words = _Invocation(), list(step.words)
    while ASSIGNMENT.match(words[0]) and (value := _literal(words[0])) and '+=' not in words[0]:
        found.env[value.partition('=')[0]] = value.partition('=')[2]
        words.pop(0)
    start = next((i for i, word in enumerate(words) if re.fullmatch(r'(\S*/)?(-m)?py\.?test[-\d.]*', word)), None)
    if start is None:
        raise InputError(f'{_shown(step)} names pytest through a variable')
    found.prefix = words[:start]
    if call.as_module:
        python = max((i for i, word in enumerate(found.prefix) if re.search(r'python[\d.]*.?$', word)), default=None)
        if python is None or set(found.prefix[python + 1 :]) - {'-m', '-s', '-u', '-B'}:
            raise InputError(f'{_shown(step)} starts pytest in a way of its own')
        start_word, found.prefix = found.prefix[python], found.prefix[:python]
    else:
        start_word = words[start]
    if '/' in start_word:
        raise InputError(f'{_shown(step)} names a pytest or Python by its path')
    _arguments(words[start + 1 :], found, step)
    return found


def _arguments(words: list[str], found: _Invocation, step: Step) -> None:
    values = [_literal(word) or UNKNOWN for word in words]
    position = 0
    while position < len(words):
        word, value = words[position], values[position]
        name, equals, inline = value.partition('=')
        if re.fullmatch(r'-n\S+', value) and not equals:
            name, equals, inline = '-n', '=', value[2:]
        # An option takes the next word if it is known to, or if that word does not look like a path of tests.
        pair = parse_arguments(
            [word if value == UNKNOWN else value, *values[position + 1 : position + 2]],
            lambda w: bool(re.search(r'test|/|\.py', w)),
        )
        takes_next = (
            word.startswith('-')
            and not pair.targets
            and len(pair.options) == len(parse_arguments([word]).options)
            and position + 1 < len(words)
        )
        argument = inline if equals else values[position + 1] if takes_next else UNKNOWN
        if not word.startswith('-'):
            if value == UNKNOWN:
                raise InputError(f'in {_shown(step)}, {one_line(word, 40)} is known only when the command runs')
            found.targets.append(value)
        elif name == '--deselect' and argument != UNKNOWN:
            found.deselected.append(argument)
        elif name in ('-n', '--numprocesses') and re.fullmatch(rf'\d+|{_OPEN}parallel{_CLOSE}', argument):
            found.workers = argument
        elif value in ('--last-failed', '--lf'):
            found.last_failed = True
        else:
            found.options.append(' '.join(words[position : position + 1 + takes_next]))
        position += 1 + takes_next


def _later_calls(steps: list[Step], calls: dict[int, Call], main: _Invocation, setup: list[Step]) -> dict[str, Any]:
    isolated: list[str] = []
    groups: dict[str, Any] = {}
    retries, retrying = 0, False
    if main.last_failed:
        raise InputError('its first call has --last-failed')
    for number in range(min(calls) + 1, len(steps)):
        step = steps[number]
        retrying |= step.before == '||'
        if number not in calls:
            if retrying and number < max(calls) and any(step.words == earlier.words for earlier in setup):
                continue
            raise InputError(f'{_shown(step)} comes after a pytest call')
        other = _invocation(step, calls[number])
        if retrying:
            bare = other.last_failed and not other.targets
            if not bare and replace(other, last_failed=False) != main or isolated or groups:
                raise InputError(f'{_shown(step)} follows || but is no retry of the first call')
            retries += 1
        elif (other.options, other.prefix) != (main.options, main.prefix) or other.deselected or other.last_failed:
            raise InputError(f'{_shown(step)} has other options than the first call')
        elif other.targets and other.env == main.env and all(t in main.deselected for t in other.targets):
            isolated += other.targets
        elif main.deselected or not other.targets or main.env.keys() - other.env.keys():
            raise InputError(f'{_shown(step)} would take over the rules, paths or variables of the first call')
        else:
            own = {
                'paths': other.targets,
                'env': other.env,
                'workers': other.workers != main.workers and (other.workers or 1),
            }
            groups[f'call {len(groups) + 2}'] = {key: value for key, value in own.items() if value}
    return {'isolated_tests': isolated, 'test_retries': retries, 'test_groups': groups}


def _setup(setup: list[Step], rest: list[Step], text: str, pretestopts: str) -> tuple[dict[str, str], list[str]]:
    """The plain exports, for `test_env`; and the other commands as written, for `pretestopts`."""
    moved: dict[str, str] = {}
    kept: list[str] = []
    only_exports = all(step.words[:1] == ('export',) for step in setup)
    for step, following in zip(setup, [*setup[1:], rest[0]]):
        values = [_literal(word) if ASSIGNMENT.match(word) else None for word in step.words[1:]]
        pairs = dict(value.split('=', 1) for value in values if value)
        clash = any(
            name in pretestopts or name.endswith('+') or re.search(rf'\$\{{?{name}\b', text) or name in ' '.join(kept)
            for name in pairs
        )
        if only_exports and all(values) and not clash:
            moved.update(pairs)
        else:
            kept.append(f'{text[step.start : step.end].strip()}{" &&" if following.before == "&&" else ";"}')
    return moved, kept


def composed_settings(settings: Settings) -> Settings:
    """The same tests, composed."""
    translated = read_settings(
        translate((settings.runtest or '').replace('%', '%%'), settings.pretestopts, settings.testopts)
    )
    taken = ('paths', 'pretestopts', 'testopts', 'workers', 'deselected', 'isolated', 'retries')
    own = {name: getattr(translated, name) for name in taken}
    groups = (*translated.groups, *settings.groups)
    return replace(
        settings, runtest=None, runtest_was_tuple=False, env={**settings.env, **translated.env}, groups=groups, **own
    )
