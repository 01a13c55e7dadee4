"""The runs of many modules: each module's verdict, what they have in common, and what has changed.

One package's run as a stack keeps it, and how that differs from an earlier run.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from eb_testdeps.model.findings import Code, Finding, Trait
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.causes import by_cause, cause_key
from eb_testdeps.record.model import CANCELLED, FAILED, FAILURES, INCOMPLETE, PASSED, UNTESTED, Record
from eb_testdeps.record.parts import Environment, described_gpus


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
class PackageChange:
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


def change_between(earlier: Record, now: PackageRun | None) -> PackageChange:
    """A regression needs tests that had passed. One that was cut off, or never had its turn, is none."""
    change = PackageChange(earlier.module or earlier.name, earlier.name, earlier.verdict, now)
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


#: From the worst. A bundle has the worst verdict of its packages.
SEVERITY = (FAILED, CANCELLED, INCOMPLETE, PASSED, UNTESTED)
#: Two modules that fail with such a message need have nothing in common.
_SAYS_NOTHING = re.compile(r'(AssertionError(: |$))?(assert\b.*|\w+ is not (true|false)|\W*)|no reason given')


@dataclass(frozen=True)
class ModuleResult:
    """The runs of one module's packages, the worst first."""

    module: str
    runs: Sequence[PackageRun]

    @property
    def verdict(self) -> str:
        """The worst."""
        return self.runs[0].verdict


@dataclass
class SharedCause:
    """A message with which several modules have failed."""

    message: str
    #: With the number of each one's tests; 0 if none could start.
    modules: Counter[str] = field(default_factory=Counter)


@dataclass
class MissingPackage:
    """A package that suites lack. Each generation has its own, if its fix differs."""

    finding: Finding
    #: The suites that lack nothing else, and those that do.
    unlocks: list[PackageRun] = field(default_factory=list)
    helps: list[PackageRun] = field(default_factory=list)


@dataclass(frozen=True)
class Stack:
    """The latest run of each package."""

    runs: Sequence[PackageRun]
    #: Why records could not be read, and which shards are missing.
    problems: Sequence[str] = ()
    #: None without an earlier run.
    changes: Sequence[PackageChange] | None = None

    @cached_property
    def modules(self) -> list[ModuleResult]:
        """The worst first, and then by name."""
        by_module: dict[str, list[PackageRun]] = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: (SEVERITY.index(run.verdict), run.name.lower())):
            by_module[run.module or run.name].append(run)
        results = [ModuleResult(module, runs) for module, runs in by_module.items()]
        return sorted(results, key=lambda result: (SEVERITY.index(result.verdict), result.module.lower()))

    @property
    def counts(self) -> dict[str, int]:
        """How many modules have each verdict."""
        counted = Counter(result.verdict for result in self.modules)
        return {verdict: counted[verdict] for verdict in SEVERITY}

    @property
    def verdict(self) -> str:
        """That of the worst module. A record that cannot be read may be a red one."""
        verdicts = [run.verdict for run in self.runs]
        return min([*verdicts, INCOMPLETE if self.problems else UNTESTED], key=SEVERITY.index)

    @property
    def is_green(self) -> bool:
        """Whether all that has tests has passed them."""
        return self.verdict in (PASSED, UNTESTED)

    @cached_property
    def shared_causes(self) -> list[SharedCause]:
        """That of the most modules first."""
        causes: dict[str, SharedCause] = {}
        for result in self.modules:
            # Suites that are merely too long have nothing in common either.
            late = {finding.message for run in result.runs for finding in run.noted(Code.TIME_LIMIT)}
            for message, tests in (item for run in result.runs for item in run.causes.items()):
                if message not in late and not _SAYS_NOTHING.fullmatch(key := cause_key(message)):
                    causes.setdefault(key, SharedCause(message)).modules[result.module] += tests
        shared = (cause for cause in causes.values() if len(cause.modules) > 1)
        return sorted(shared, key=lambda cause: -len(cause.modules))

    @cached_property
    def _cause_numbers(self) -> dict[str, int]:
        return {cause_key(cause.message): number for number, cause in enumerate(self.shared_causes, 1)}

    def shared_cause_of(self, run: PackageRun) -> int | None:
        """The number of the shared cause that is its only one, counted from 1."""
        keys = set(map(cause_key, run.causes))
        return self._cause_numbers.get(keys.pop()) if len(keys) == 1 else None

    @cached_property
    def missing_packages(self) -> list[MissingPackage]:
        """First the one that alone would let the most suites run whole."""
        packages: dict[tuple[str, str | None], MissingPackage] = {}
        for run in self.runs:
            for finding in run.lacking:
                key = canonical(finding.package or ''), finding.entry
                missing = packages.setdefault(key, MissingPackage(finding))
                (missing.helps if run.lacking[1:] else missing.unlocks).append(run)
        return sorted(packages.values(), key=lambda each: (-len(each.unlocks), -len(each.helps)))

    @property
    def regressions(self) -> list[PackageChange]:
        """By the module's name."""
        return sorted((each for each in self.changes or () if each.is_regression), key=lambda each: each.module.lower())

    @property
    def mended(self) -> list[str]:
        """The modules of which a package passes that did not."""
        return sorted({change.module for change in self.changes or () if change.is_mended})

    @property
    def new_modules(self) -> list[str]:
        """Those that the earlier run lacks."""
        known = {change.module for change in self.changes or ()}
        return sorted({result.module for result in self.modules} - known) if self.changes is not None else []

    @property
    def gone_modules(self) -> list[str]:
        """Those that only the earlier run has."""
        return sorted({change.module for change in self.changes or ()} - {result.module for result in self.modules})
