"""Warn of deselected, isolated or ignored tests whose file is not in the source.

Only the path of a test id is checked here. Whether the rest of the id matches a test shows when the tests run.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from eb_testdeps.check.needs.gather import Suite
from eb_testdeps.inside.rule_paths import paths_named, with_new_path
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.hints import fix_for_gone_file
from eb_testdeps.model.settings import Settings
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.paths import ANY_FILE
from eb_testdeps.shell.syntax import UNKNOWN


class _Reference(NamedTuple):
    """A path or a test id that an easyconfig names."""

    test_id: str
    #: The easyconfig parameter or the pytest option that names it.
    origin: str
    #: The folder that a corrected path should be relative to.
    base: str


def missing_path_findings(suite: Suite, settings: Settings | None = None) -> list[Finding]:
    """A warning for each path in a parameter or a pytest option that the source does not have."""
    root = suite.root
    calls = suite.command.calls
    if root is None or any(_may_see_other_files(call) for call in calls):
        return []

    parameters = _parameter_by_test_id(settings)
    findings = []
    for call in calls:
        for reference in _references(call, parameters, root):
            if _is_missing(reference, call, root):
                message = f'{reference.origin} {reference.test_id!r} names a file that the source does not have'
                corrected = with_new_path(reference.test_id, reference.base, root)
                fix = fix_for_gone_file(reference.origin, corrected)
                findings.append(Finding(Code.STALE_DESELECT, WARNING, message, fix=fix))
    return list(dict.fromkeys(findings))


def _may_see_other_files(call: Call) -> bool:
    """Whether the command may make files before a pytest call, or the call may look outside the source."""
    if call.doubts or call.edits.why_edited(ANY_FILE):
        return True
    return UNKNOWN in call.cwd or call.arguments.has('--pyargs')


def _parameter_by_test_id(settings: Settings | None) -> dict[str, str]:
    parameters = {}
    if settings and settings.composed:
        for rule in settings.isolated:
            parameters[rule.id] = 'isolated_tests'
        for rule in settings.deselected:
            parameters[rule.id] = 'deselected_tests'
    return parameters


def _references(call: Call, parameters: Mapping[str, str], root: str) -> Iterator[_Reference]:
    for test_id, parameter in parameters.items():
        yield _Reference(test_id, origin=parameter, base=root)
    for option in ('--ignore', '--deselect'):
        for value in call.arguments.values(option):
            if UNKNOWN not in value and value not in parameters:
                yield _Reference(value, origin=option, base=call.cwd)


def _is_missing(reference: _Reference, call: Call, root: str) -> bool:
    path = reference.test_id.partition('::')[0]
    if os.path.isabs(path) or '*' in path or '?' in path:
        return False

    # --deselect takes a prefix of an id. An id is relative to pytest's rootdir, which may be any folder from the top of
    # the source down to a test path.
    is_prefix = reference.origin == '--deselect'
    bases = [root, call.cwd]
    if is_prefix:
        for target in call.arguments.targets:
            bases.append(os.path.join(call.cwd, target.partition('::')[0]))

    for base in bases:
        if os.path.exists(os.path.join(base, path)) or paths_named(reference.test_id, base, is_prefix):
            return False
    return True
