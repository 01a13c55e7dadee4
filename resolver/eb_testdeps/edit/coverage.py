"""Coverage under `convert`: pytest-cov watches the source tree, and composed tests import the build."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text

_SETTINGS_FILES = ('.coveragerc', '.coveragerc.toml', 'setup.cfg', 'tox.ini', 'pyproject.toml')
_THRESHOLD = re.compile(r'^\s*fail_under\s*[=:]\s*["\']?0*\.?0*[1-9]', re.M | re.I)


def coverage_notes(calls: Sequence[Call], root: str | None) -> list[str]:
    """What to know about a command's coverage. Raises InputError if it has a threshold, which would be missed."""
    notes = []
    for call in calls:
        arguments = all_arguments(call, {}) if root else call.arguments
        if not arguments.has('--cov') or arguments.has('--no-cov'):
            continue
        if where := next(_thresholds(arguments, call.cwd if root else None), None):
            raise InputError(
                f'{where} demands a coverage that the tests would miss once they import the build; add --no-cov first'
            )
        notes = ['--cov may now find no coverage, which fails the tests if the project sets fail_under; add --no-cov']
    return notes


def _thresholds(arguments: Arguments, folder: str | None) -> Iterator[str]:
    """The places that set one."""
    given = arguments.last('--cov-fail-under')
    if given is not None:
        if given.strip('0.'):
            yield '--cov-fail-under'
        return
    for name in arguments.values('--cov-config') or _SETTINGS_FILES:
        if folder and os.path.isfile(path := os.path.join(folder, name)) and _THRESHOLD.search(read_text(path)):
            yield f'fail_under in {name}'
