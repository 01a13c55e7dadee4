"""The pytest options that behave differently once `runtest` is converted to our parameters.

`--cov` watches the source tree, but converted tests import the installed package. `--deselect` matches every id that
starts with its value, but an id in `deselected_tests` does not.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text

_COVERAGE_CONFIG_FILES = ('.coveragerc', '.coveragerc.toml', 'setup.cfg', 'tox.ini', 'pyproject.toml')
_FAIL_UNDER_ABOVE_ZERO = re.compile(r'^\s*fail_under\s*[=:]\s*["\']?0*\.?0*[1-9]', re.M | re.I)

_COVERAGE_NOTE = '--cov may now find no coverage, which fails the tests if the project sets fail_under; add --no-cov'
_PREFIX_NOTE = (
    '--deselect also drops tests whose id merely starts with its value; those will now run (--source looks for them)'
)


class ConvertedDeselects(NamedTuple):
    #: The ids for `deselected_tests`.
    rule_ids: list[str]
    #: Notes for the user, if those may leave out fewer tests than `--deselect` did.
    notes: list[str]


def coverage_notes(calls: Sequence[Call], root: str | None) -> list[str]:
    """Notes for the user on pytest calls that measure coverage. `root` is the unpacked source, if that is at hand.

    Raises InputError if a call demands a minimum of coverage, because the converted tests would miss that.
    """
    notes = []
    for call in calls:
        arguments = call.arguments
        config_folder = None
        if root:
            arguments = all_arguments(call, {})
            config_folder = call.cwd
        if not arguments.has('--cov') or arguments.has('--no-cov'):
            continue
        setting = _coverage_threshold_setting(arguments, config_folder)
        if setting:
            raise InputError(
                f'{setting} demands a coverage that the tests would miss once they import the build; add --no-cov first'
            )
        notes = [_COVERAGE_NOTE]
    return notes


def convert_deselects(prefixes: Sequence[str], root: str | None) -> ConvertedDeselects:
    """Turn the values of `--deselect` into rules. A value that matches more than its own id becomes a glob."""
    rule_ids = []
    notes = []
    for prefix in prefixes:
        matches_other_ids = _matches_other_ids(prefix, root)
        if matches_other_ids is None:
            notes = [_PREFIX_NOTE]
        if matches_other_ids:
            rule_ids.append(f'glob:{prefix}*')
        else:
            rule_ids.append(prefix)
    return ConvertedDeselects(rule_ids, notes)


def _coverage_threshold_setting(arguments: Arguments, config_folder: str | None) -> str | None:
    """The option or setting that demands a coverage above zero, in words; None if there is none."""
    threshold = arguments.last('--cov-fail-under')
    if threshold is not None:
        if threshold.strip('0.'):
            return '--cov-fail-under'
        return None
    if not config_folder:
        return None
    for name in arguments.values('--cov-config') or _COVERAGE_CONFIG_FILES:
        path = os.path.join(config_folder, name)
        if os.path.isfile(path) and _FAIL_UNDER_ABOVE_ZERO.search(read_text(path)):
            return f'fail_under in {name}'
    return None


def _matches_other_ids(prefix: str, root: str | None) -> bool | None:
    """Whether `--deselect prefix` matches more than the file, class or test of exactly that id.

    None if only the source could tell, and the file is not at hand.
    """
    file, _, test = prefix.partition('::')
    path = Path(root or '/', file)
    if not test:
        if prefix.endswith(('.py', '/')):
            return False
        if root is None:
            return True
        return list(path.parent.glob(f'{path.name}*')) != [path]
    if '[' in test or test.endswith(':'):
        return not test.endswith(']')
    if not root or not path.is_file():
        return None
    name = test.rpartition('::')[2]
    longer_name = re.search(rf'(def|class)\s+{re.escape(name)}\w', read_text(path, 16 * MIB))
    return longer_name is not None
