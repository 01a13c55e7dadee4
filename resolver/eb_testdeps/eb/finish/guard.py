"""Under `finish`, install nothing unless the tests that had failed have passed in this very run.

The test step's verdict is not enough: a site's hook may ignore it, and a stock easyblock without our hooks gives none.
"""

from __future__ import annotations

from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.hooks import INSTALL_STEP, POSTITER_STEP

from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.failed.parameters import runs_tests
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.build.parts import parts_of
from eb_testdeps.record.model import Record
from eb_testdeps.report.summary import verdict_line


def guard_installation(master: Any, failed_build: FailedBuild) -> None:
    """Make the build require green records as soon as the tests that had failed should have run again."""
    is_extension = failed_build.installation is not None
    guarded_steps = [POSTITER_STEP]
    if not is_extension:  # the software itself is tested before it is installed
        guarded_steps.append(INSTALL_STEP)

    # EasyBuild calls `skip_step` before each step, even before one that it then skips.
    stock_skip_step = master.skip_step

    def skip_step(step: str, skippable: bool) -> Any:
        if step in guarded_steps:
            _require_green_records(master, failed_build.package, is_extension)
        return stock_skip_step(step, skippable)

    master.skip_step = skip_step


def _require_green_records(master: Any, failed_package: str, is_extension: bool) -> None:
    """Raise EasyBuildError if any tests of this build are red, or if those of `failed_package` have left no record."""
    for part in parts_of(master):
        records = _records_of(part)
        for record in records:
            if not record.is_green and not record.accepted:
                raise EasyBuildError('%s', encodable(verdict_line(record)))
        has_failed_before = part.name == failed_package and part.is_extension == is_extension
        if has_failed_before and runs_tests(part) and not records:
            raise EasyBuildError(
                '%s is not installed, because the tests of %s were not counted this time\n'
                '  fix: undo the change of easyblock or options, or build it with `eb --rebuild`',
                master.full_mod_name,
                failed_package,
            )


def _records_of(easyblock: Any) -> list[Record]:
    if not hasattr(easyblock, 'testdeps'):
        return []
    return list(easyblock.testdeps.records)
