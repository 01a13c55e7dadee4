"""Under `finish`, nothing is installed unless the tests that had failed have passed in this very run."""

from __future__ import annotations

from typing import Any

from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.eb.build.console import encodable
from eb_testdeps.eb.build.failed.checkpoints import parts_of
from eb_testdeps.eb.build.failed.parts import has_tests
from eb_testdeps.report.summary import verdict_line


def require_green_record(owner: Any, package: str, is_extension: bool) -> None:
    """Raise EasyBuildError if any tests of this build are red, or if those of that package have left no record.

    The tests' own verdict would not do: a site's hook may ignore it, and a stock easyblock without hooks gives none.
    """
    for part in parts_of(owner, len(owner.ext_instances)):
        records = part.testdeps.records if hasattr(part, 'testdeps') else []
        for record in records:
            if not record.is_green and not record.accepted:
                raise EasyBuildError('%s', encodable(verdict_line(record)))
        has_failed_before = part.name == package and part.is_extension == is_extension
        if has_failed_before and has_tests(part) and not records:
            raise EasyBuildError(
                '%s is not installed, because the tests of %s were not counted this time\n'
                '  fix: undo the change of easyblock or options, or build it with `eb --rebuild`',
                owner.full_mod_name,
                package,
            )
