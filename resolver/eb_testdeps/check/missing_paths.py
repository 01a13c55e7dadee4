"""Rules and options that name a file which the source does not have. Only a run can judge the rest of an id."""

from __future__ import annotations

import os
from collections.abc import Iterator

from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.inside.rule_paths import paths_named, with_new_path
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.hints import fix_for_gone_file
from eb_testdeps.model.settings import Settings
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import ANY_FILE
from eb_testdeps.shell.syntax import UNKNOWN


def gone_files(suite: Suite, settings: Settings | None = None) -> list[Finding]:
    """A warning for each. Nothing is said where the command may yet make the file, or looks in an installation."""
    root, calls = suite.root, suite.command.calls
    if root is None or any(map(_looks_elsewhere, calls)):
        return []
    parameters = _of_parameters(settings) if settings and settings.composed else {}
    findings = []
    for call in calls:
        rules = [(source, rule, root) for rule, source in parameters.items()]
        rules += [(option, rule, call.cwd) for option, rule in _of_options(call) if rule not in parameters]
        for source, rule, base in rules:
            if _is_gone(rule, call, root, is_prefix=source == '--deselect'):
                message = f'{source} {rule!r} names a file that the source does not have'
                fix = fix_for_gone_file(source, with_new_path(rule, base, root))
                findings.append(Finding(Code.STALE_DESELECT, WARNING, message, fix=fix))
    return list(dict.fromkeys(findings))


def _looks_elsewhere(call: Call) -> bool:
    return bool(call.doubts or call.edits.why_edited(ANY_FILE)) or UNKNOWN in call.cwd or call.arguments.has('--pyargs')


def _of_parameters(settings: Settings) -> dict[str, str]:
    """The parameter of each rule."""
    return {
        **{rule.id: 'isolated_tests' for rule in settings.isolated},
        **{rule.id: 'deselected_tests' for rule in settings.deselected},
    }


def _of_options(call: Call) -> Iterator[tuple[str, str]]:
    for option in ('--ignore', '--deselect'):
        yield from ((option, value) for value in call.arguments.values(option) if UNKNOWN not in value)


def _is_gone(rule: str, call: Call, root: str, is_prefix: bool) -> bool:
    """An id starts from pytest's root folder, which may be any from the source's top down to a test path."""
    path = rule.partition('::')[0]
    if os.path.isabs(path) or set('*?') & set(path):
        return False
    targets = (os.path.join(call.cwd, target.partition('::')[0]) for target in call.arguments.targets)
    bases = [root, call.cwd, *(target for target in targets if is_prefix)]
    return not any(os.path.exists(os.path.join(base, path)) or paths_named(rule, base, is_prefix) for base in bases)
