"""The runs of many modules: each module's verdict, what they have in common, and what has changed."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.record.causes import cause_key
from eb_testdeps.record.model import CANCELLED, FAILED, INCOMPLETE, PASSED, UNTESTED
from eb_testdeps.record.package_run import Change, PackageRun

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
    changes: Sequence[Change] | None = None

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
    def regressions(self) -> list[Change]:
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
