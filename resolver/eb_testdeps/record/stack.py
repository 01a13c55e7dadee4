"""Sum up the runs of many modules: each module's verdict, the failures that they share, and what has changed."""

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

#: The verdicts, the worst first. A bundle has the worst verdict of its packages.
_WORST_FIRST = (FAILED, CANCELLED, INCOMPLETE, PASSED, UNTESTED)
#: Two modules that fail with such a message need have nothing in common.
_GENERIC_MESSAGE = re.compile(r'(AssertionError(: |$))?(assert\b.*|\w+ is not (true|false)|\W*)|no reason given')


@dataclass(frozen=True)
class PackageRun(Record):
    """A record with only the tests that have failed or lacked a package, so that thousands fit into memory."""

    #: The counts of the full record.
    all_counts: Mapping[str, int] = field(default_factory=dict)
    #: The path of the full record.
    place: str = ''

    @classmethod
    def of(cls, record: Record, place: str) -> PackageRun:
        """Cut a record down to what a stack needs."""
        tests = []
        for test in record.tests:
            if test.outcome in FAILURES or test.lacks:
                tests.append(replace(test, detail='', stack='', stderr=''))
        fields = {**vars(record), 'tests': tuple(tests)}
        return cls(**fields, all_counts=record.counts, place=place)

    @property
    def counts(self) -> dict[str, int]:
        return dict(self.all_counts)

    @cached_property
    def causes(self) -> dict[str, int]:
        """Each message that the run has failed with, and its number of tests. The main cause comes first."""
        test_counts: Counter[str] = Counter()
        error = self.main_error
        if self.verdict == FAILED and error and not error.code.has(Trait.SUMS_UP_TESTS):
            test_counts[error.message] = 0
        if not self.is_green:
            for cause in by_cause(self.having(*FAILURES)):
                test_counts[cause.message] += len(cause.tests)
        return dict(test_counts)

    @property
    def missing_package_findings(self) -> list[Finding]:
        """A finding for each missing package that has kept some or all of the tests from running."""
        return self.findings_with(Code.LACKING) + self.findings_with(Code.MISSING_REQUIRED)


@dataclass(frozen=True)
class ModuleResult:
    """The runs of one module's packages, the worst first."""

    module: str
    runs: Sequence[PackageRun]

    @property
    def verdict(self) -> str:
        """The worst verdict of the module's packages."""
        return self.runs[0].verdict


@dataclass
class SharedCause:
    """A message with which several modules have failed."""

    message: str
    #: For each module, how many of its tests have failed with the message; 0 if none could start.
    modules: Counter[str] = field(default_factory=Counter)


@dataclass
class MissingPackage:
    """A package that test suites lack. Toolchain generations that need different fixes have an entry each."""

    finding: Finding
    #: The suites that lack nothing else.
    unlocks: list[PackageRun] = field(default_factory=list)
    #: The suites that lack other packages too.
    helps: list[PackageRun] = field(default_factory=list)


@dataclass(frozen=True)
class PackageChange:
    """How the result of one package differs from that in an earlier run of the stack."""

    module: str
    name: str
    #: The earlier verdict.
    was: str
    #: None if the package was not tested this time.
    now: PackageRun | None
    #: The tests that had passed, and now fail or lack a package.
    broken_tests: Sequence[str] = ()
    is_regression: bool = False
    #: For a regression, a phrase for each difference between the two environments. None if one of them is not known.
    differences: Sequence[str] | None = None
    #: False if the later run has a smaller sample, which may merely have left the failures out.
    is_comparable: bool = True

    @property
    def is_fixed(self) -> bool:
        """Whether the package passes now, and did not before."""
        passes = self.now is not None and self.now.verdict == PASSED
        return passes and self.was in (FAILED, INCOMPLETE) and self.is_comparable


@dataclass(frozen=True)
class Stack:
    """The latest run of each package of many modules."""

    runs: Sequence[PackageRun]
    #: Why records could not be read, and which shards are missing.
    problems: Sequence[str] = ()
    #: An entry for each package of the earlier run; None if there is no earlier run to compare with.
    changes: Sequence[PackageChange] | None = None

    @cached_property
    def modules(self) -> list[ModuleResult]:
        """The modules, sorted by their verdict with the worst first, and then by name."""
        by_module: dict[str, list[PackageRun]] = defaultdict(list)
        for run in sorted(self.runs, key=lambda run: _sort_key(run.verdict, run.name)):
            by_module[run.module or run.name].append(run)
        results = [ModuleResult(module, runs) for module, runs in by_module.items()]
        return sorted(results, key=lambda result: _sort_key(result.verdict, result.module))

    @property
    def counts(self) -> dict[str, int]:
        """How many modules have each verdict."""
        counter = Counter(result.verdict for result in self.modules)
        return {verdict: counter[verdict] for verdict in _WORST_FIRST}

    @property
    def verdict(self) -> str:
        """The verdict of the worst module."""
        verdicts = [run.verdict for run in self.runs]
        if self.problems:  # a record that cannot be read may be a red one
            verdicts.append(INCOMPLETE)
        return min(verdicts, key=_WORST_FIRST.index, default=UNTESTED)

    @property
    def is_green(self) -> bool:
        """Whether every module that has tests has passed them."""
        return self.verdict in (PASSED, UNTESTED)

    @cached_property
    def shared_causes(self) -> list[SharedCause]:
        """The messages with which several modules have failed, the one with the most modules first."""
        causes: dict[str, SharedCause] = {}
        for result in self.modules:
            for message, test_count in _specific_causes(result):
                cause = causes.setdefault(cause_key(message), SharedCause(message))
                cause.modules[result.module] += test_count
        shared = [cause for cause in causes.values() if len(cause.modules) > 1]
        return sorted(shared, key=lambda cause: -len(cause.modules))

    def shared_cause_of(self, run: PackageRun) -> int | None:
        """If a run has failed by one shared cause and nothing else, the number of that cause, counted from 1."""
        keys = {cause_key(message) for message in run.causes}
        if len(keys) != 1:
            return None
        return self._cause_numbers.get(keys.pop())

    @cached_property
    def _cause_numbers(self) -> dict[str, int]:
        return {cause_key(cause.message): number for number, cause in enumerate(self.shared_causes, 1)}

    @cached_property
    def missing_packages(self) -> list[MissingPackage]:
        """The packages that suites lack. The one that alone would complete the most suites comes first."""
        packages: dict[tuple[str, str | None], MissingPackage] = {}
        for run in self.runs:
            findings = run.missing_package_findings
            for finding in findings:
                key = (canonical(finding.package or ''), finding.entry)
                package = packages.setdefault(key, MissingPackage(finding))
                if len(findings) == 1:
                    package.unlocks.append(run)
                else:
                    package.helps.append(run)
        return sorted(packages.values(), key=lambda package: (-len(package.unlocks), -len(package.helps)))

    @property
    def regressions(self) -> list[PackageChange]:
        """The packages that have become worse, sorted by their module's name."""
        regressions = [change for change in self.changes or () if change.is_regression]
        return sorted(regressions, key=lambda change: change.module.lower())

    @property
    def fixed_modules(self) -> list[str]:
        """The modules with a package that passes now, and did not before."""
        return sorted({change.module for change in self.changes or () if change.is_fixed})

    @property
    def new_modules(self) -> list[str]:
        """The modules that the earlier run did not have."""
        if self.changes is None:
            return []
        return sorted(self._current_modules - self._earlier_modules)

    @property
    def gone_modules(self) -> list[str]:
        """The modules that only the earlier run had."""
        return sorted(self._earlier_modules - self._current_modules)

    @property
    def _current_modules(self) -> set[str]:
        return {result.module for result in self.modules}

    @property
    def _earlier_modules(self) -> set[str]:
        return {change.module for change in self.changes or ()}


def change_between(earlier: Record, now: PackageRun | None) -> PackageChange:
    """Compare two runs of a package. A run that was cut off, or never had its turn, is not a regression."""
    module = earlier.module or earlier.name
    if now is None:
        return PackageChange(module, earlier.name, was=earlier.verdict, now=None)

    broken_tests = _broken_tests(earlier, now)
    is_regression = bool(broken_tests) or _is_worse_as_a_whole(earlier, now)
    differences = None
    if is_regression and 'modules' in earlier.environment and 'modules' in now.environment:
        differences = list(_module_differences(earlier.environment, now.environment))
        differences += _hardware_differences(earlier.environment, now.environment)
    return PackageChange(
        module,
        earlier.name,
        was=earlier.verdict,
        now=now,
        broken_tests=broken_tests,
        is_regression=is_regression,
        differences=differences,
        is_comparable=now.selection.get('sample', 1) >= earlier.selection.get('sample', 1),
    )


def _sort_key(verdict: str, name: str) -> tuple[int, str]:
    return _WORST_FIRST.index(verdict), name.lower()


def _specific_causes(result: ModuleResult) -> Iterator[tuple[str, int]]:
    """The messages of a module that would point to a common cause if another had them too, with their test counts."""
    # Suites that merely take too long have nothing in common.
    time_limit_messages: set[str] = set()
    for run in result.runs:
        time_limit_messages.update(finding.message for finding in run.findings_with(Code.TIME_LIMIT))
    for run in result.runs:
        for message, test_count in run.causes.items():
            if message not in time_limit_messages and not _GENERIC_MESSAGE.fullmatch(cause_key(message)):
                yield message, test_count


def _broken_tests(earlier: Record, now: PackageRun) -> list[str]:
    """The labels of the tests that had passed, or files in which tests had, and that now fail or lack a package."""
    if now.is_green:
        return []
    passed_before = set()
    for test in earlier.having('passed', 'flaky'):
        passed_before.add(test.label)
        passed_before.add(test.file)
    return [test.label for test in now.tests if test.label in passed_before]


def _is_worse_as_a_whole(earlier: Record, now: PackageRun) -> bool:
    """Whether a package has become worse, although no single test shows that."""
    if now.verdict != FAILED:
        return False
    if earlier.verdict == PASSED and not earlier.is_sample:  # after a sample, the failure may lie outside it
        return True
    if not earlier.having('passed'):
        return False
    if not now.counts['passed']:
        return True
    return earlier.verdict != FAILED and not now.having(*FAILURES)


def _module_differences(earlier: Environment, now: Environment) -> Iterator[str]:
    old_modules = {without_version(module): module for module in earlier['modules']}
    new_modules = {without_version(module): module for module in now['modules']}
    for name in {**old_modules, **new_modules}:
        old = old_modules.get(name)
        new = new_modules.get(name)
        if new is None:
            yield f'without {old}'
        elif old is None:
            yield f'with {new}'
        elif old != new:
            yield f'{new} in place of {old}'
        elif _was_rebuilt(new, earlier, now):
            yield f'another build of {new}'


def _was_rebuilt(module: str, earlier: Environment, now: Environment) -> bool:
    old_build = earlier.get('builds', {}).get(module)
    new_build = now.get('builds', {}).get(module)
    return old_build is not None and new_build is not None and old_build != new_build


def _hardware_differences(earlier: Environment, now: Environment) -> Iterator[str]:
    for what, old, new in (
        ('driver', earlier.get('driver'), now.get('driver')),
        ('GPUs', described_gpus(earlier), described_gpus(now)),
        ('processor', earlier.get('cpu'), now.get('cpu')),
    ):
        if old != new:
            yield f'{what}: {new or "none"} in place of {old or "none"}'
