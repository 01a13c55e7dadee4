"""One package's run as a stack keeps it, and how that differs from an earlier run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from eb_testdeps.model.findings import Code, Finding, Trait
from eb_testdeps.model.names import without_version
from eb_testdeps.record.backends import described_gpus
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.model import FAILED, FAILURES, INCOMPLETE, PASSED, Record
from eb_testdeps.record.parts import Environment


@dataclass(frozen=True)
class PackageRun(Record):
    """A record with only the tests that have failed or lacked a package, so that thousands fit into memory."""

    all_counts: Mapping[str, int] = field(default_factory=dict)
    #: Where the whole record lies.
    place: str = ''

    @classmethod
    def of(cls, record: Record, place: str) -> PackageRun:
        """What a stack needs of a record."""
        kept = (test for test in record.tests if test.outcome in FAILURES or test.lacks)
        tests = tuple(replace(test, detail='', stack='', stderr='') for test in kept)
        return cls(**{**vars(record), 'tests': tests}, all_counts=record.counts, place=place)

    @property
    def counts(self) -> dict[str, int]:
        """Those of the whole record."""
        return dict(self.all_counts)

    @cached_property
    def causes(self) -> dict[str, int]:
        """Each message that it has failed with, and of how many tests. The main one is first."""
        error, found = self.main_error, Counter[str]()
        if self.verdict == FAILED and error and not error.code.has(Trait.SUMS_UP_TESTS):
            found[error.message] = 0
        for cause in by_cause(self.having(*FAILURES)) if not self.is_green else ():
            found[cause.message] += len(cause.tests)
        return dict(found)

    @property
    def lacking(self) -> list[Finding]:
        """The packages for want of which some of its tests have not run, or all."""
        return [*self.noted(Code.LACKING), *self.noted(Code.MISSING_REQUIRED)]


@dataclass(frozen=True)
class Change:
    """One package of the earlier run, against what it is now."""

    module: str
    name: str
    was: str
    #: None if this run has not tested it.
    now: PackageRun | None
    #: The tests that had passed, and now fail or lack a package.
    broken_tests: Sequence[str] = ()
    is_regression: bool = False
    #: For a regression, a phrase for each difference in what the two ran on. None if one has not come that far.
    differences: Sequence[str] | None = None
    #: False if this run has had a smaller sample, which may merely have left the failures out.
    is_comparable: bool = True

    @property
    def is_mended(self) -> bool:
        """Whether it passes now, and did not."""
        passes = self.now is not None and self.now.verdict == PASSED
        return passes and self.was in (FAILED, INCOMPLETE) and self.is_comparable


def change_between(earlier: Record, now: PackageRun | None) -> Change:
    """A regression needs tests that had passed. One that was cut off, or never had its turn, is none."""
    change = Change(earlier.module or earlier.name, earlier.name, earlier.verdict, now)
    if now is None:
        return change
    sound = {name for test in earlier.having('passed', 'flaky') for name in (test.label, test.file)}
    broken = [test.label for test in now.tests if test.label in sound and not now.is_green]
    is_regression = bool(broken) or _has_broken_down(earlier, now)
    is_known = 'modules' in earlier.environment and 'modules' in now.environment
    differences = list(_differences(earlier.environment, now.environment)) if is_regression and is_known else None
    is_comparable = now.selection.get('sample', 1) >= earlier.selection.get('sample', 1)
    return replace(
        change, broken_tests=broken, is_regression=is_regression, differences=differences, is_comparable=is_comparable
    )


def _has_broken_down(earlier: Record, now: PackageRun) -> bool:
    """Whether it is worse, although no single test shows that."""
    if now.verdict != FAILED:
        return False
    if earlier.verdict == PASSED and not earlier.is_sample:  # else the failure may lie outside that sample
        return True
    if not earlier.having('passed'):
        return False
    return not now.counts['passed'] or earlier.verdict != FAILED and not now.having(*FAILURES)


def _differences(then: Environment, now: Environment) -> Iterator[str]:
    old, new = ({without_version(name): name for name in each['modules']} for each in (then, now))
    for key in {**old, **new}:
        builds = {each.get('builds', {}).get(new.get(key, '')) for each in (then, now)}
        if old.get(key) != new.get(key):
            yield _swap(old.get(key), new.get(key))
        elif len(builds - {None}) > 1:
            yield f'another build of {new[key]}'
    for what, before, after in (
        ('driver', then.get('driver'), now.get('driver')),
        ('GPUs', described_gpus(then), described_gpus(now)),
        ('processor', then.get('cpu'), now.get('cpu')),
    ):
        if before != after:
            yield f'{what}: {after or "none"} in place of {before or "none"}'


def _swap(old: str | None, new: str | None) -> str:
    if old and new:
        return f'{new} in place of {old}'
    return f'with {new}' if new else f'without {old}'
