"""The record of a run, `testdeps-report.json`.

The fields of these types are the keys of that file. Its reader follows their annotations, and `make docs` writes
`schema.json` from those and from the `#:` comments.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Optional

from eb_testdeps import __version__
from eb_testdeps.inside.choice import SAMPLE_RULE
from eb_testdeps.model.findings import Code, Finding, errors
from eb_testdeps.model.names import canonical
from eb_testdeps.model.settings import OURS
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.parts import CommandResult, Environment, FoundPackage, Resumed, Scope, Selection
from eb_testdeps.support.files import write_atomically
from eb_testdeps.support.typed_json import OneOf

SCHEMA = 1
FILE_NAME = 'testdeps-report.json'
MAX_SHARDS = 10_000
OUTCOMES = tuple('passed flaky failed error crashed timeout skipped xfailed xpassed deselected not-run'.split())
FAILURES = frozenset(['failed', 'error', 'crashed', 'timeout'])
#: What a resumed run has to run again.
UNSETTLED = FAILURES | {'not-run'}
PASSED, FAILED, INCOMPLETE, CANCELLED, UNTESTED = VERDICTS = ('passed', 'failed', 'incomplete', 'cancelled', 'untested')
Outcome = Annotated[str, OneOf(OUTCOMES)]


@dataclass(frozen=True)
class TestResult:
    """The outcome of one test, or of a file or class that gave none."""

    __test__ = False

    #: pytest's id, with its path relative to the source folder.
    id: str
    outcome: Outcome
    #: Its entry in `test_groups`.
    group: str = ''
    seconds: float = 0.0
    #: The cause of a failure, or the reason for a skip. A flaky test keeps its first failure.
    message: str = ''
    #: The traceback, for the first 20 tests of a cause.
    detail: str = ''
    #: Of a test that has crashed or hung: the signal, the Python stack, and the last of its standard error.
    signal: str = ''
    stack: str = ''
    stderr: str = ''
    #: What deselected it; or would have, in a run of only the deselected tests.
    rule: str = ''
    #: How often it has run, if more than once.
    attempts: int = 0
    #: The outcome on each rank.
    ranks: Optional[dict[str, str]] = None
    #: It is a file or class that gave no tests.
    uncollected: bool = False
    #: Guesses at the cause.
    hints: tuple[str, ...] = ()
    #: Its outcome depends on other tests, so running it without them shows nothing.
    shared: bool = False
    #: The packages for want of which it has not run.
    lacks: tuple[str, ...] = ()
    #: Of a test that has passed on retry: how that differed from the try that failed.
    retry: str = ''
    #: Of a test that has failed, and has since passed only without the tests before it: that failure's message.
    first_failure: str = ''
    #: The environment variables that it has left changed for the tests after it.
    leaves: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        """The path in its id."""
        return self.id.partition('::')[0]

    @property
    def is_outside_sample(self) -> bool:
        """Whether a sample has left it out, which says nothing about it."""
        return self.outcome == 'deselected' and self.rule == SAMPLE_RULE

    @property
    def label(self) -> str:
        """Its id, with its group if it has one."""
        return f'{self.id} ({self.group})' if self.group else self.id


@dataclass(frozen=True)
class RuleResult:
    """How many tests a rule of the easyconfig, or a selecting option of pytest's, has matched."""

    #: `deselected_tests`, `isolated_tests`, or an option of pytest's.
    source: str
    rule: str
    reason: str = ''
    #: None if the rule is not for this machine, or nothing was collected.
    matches: Optional[int] = None
    #: Of a rule without a match: its file is there, but not among the run's tests.
    outside: bool = False
    #: Of a rule whose file is gone: the same for another file of that name.
    rewritten: str = ''

    @property
    def is_parameter(self) -> bool:
        """Whether it stands in one of our parameters, and is no option of pytest's."""
        return self.source in ('deselected_tests', 'isolated_tests')

    def to_json(self) -> dict[str, object]:
        """The rule as a record has it. What only a rule without a match can have is left out if it is empty."""
        return {key: value for key, value in vars(self).items() if value or key not in ('outside', 'rewritten')}


@dataclass(frozen=True)
class Record:
    """All that is known of one run of a package's tests."""

    #: The software whose tests these are.
    name: str
    software_version: str = ''
    module: str = ''
    easyconfig: str = ''
    #: `enforce` or `report`.
    mode: str = 'enforce'
    verdict: Annotated[str, OneOf(VERDICTS)] = INCOMPLETE
    #: False while the tests run, and for ever if we were killed.
    finished: bool = False
    #: Whether a ledger stands behind the verdict, and not just an exit status.
    counted: bool = False
    #: Every test of its scope is known.
    collected: bool = False
    #: The arguments of each pytest call of a shell string whose tests are all known.
    collected_calls: tuple[list[str], ...] = ()
    #: `eb` had --ignore-test-failure.
    failure_ignored: bool = False
    max_failed_tests: int = 0
    min_passed_tests: int = 1
    #: ISO 8601, in UTC; empty if no test was due.
    started: str = ''
    seconds: float = 0.0
    #: The folder with the ledger and pytest's output, while it exists.
    ledger: str = ''
    #: From `eb-testdeps test` or a failed build: identifies the installation and the source.
    build: str = ''
    #: If these tests have failed a build, or ran on what such a build has left: its build folder.
    failed_build: str = ''
    #: The name of the source archive or folder, and the paths in it that pytest was given.
    source: str = ''
    paths: tuple[str, ...] = ()
    #: From `eb-testdeps test`: modules that the installed one does not load by itself.
    swapped_modules: tuple[str, ...] = ()
    resumed: Resumed = field(default_factory=lambda: Resumed())
    scope: Scope = field(default_factory=lambda: Scope())
    selection: Selection = field(default_factory=lambda: Selection())
    environment: Environment = field(default_factory=lambda: Environment())
    #: The requirements that were found.
    packages: tuple[FoundPackage, ...] = ()
    #: The commands that were started.
    runs: tuple[CommandResult, ...] = ()
    rules: tuple[RuleResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    #: In each test, a key with an empty value is left out.
    tests: tuple[TestResult, ...] = ()
    #: Of easybuild-testdeps.
    version: str = __version__
    #: From `eb-testdeps test`: the easyconfig's path, if one was named in place of the module.
    easyconfig_path: str = ''
    #: From `eb-testdeps triage`: why each failure fails.
    triage: tuple[Diagnosis, ...] = ()
    #: The class of the tested package's easyblock.
    easyblock: str = ''
    #: Its test step: `ours`, `generic` for that of PythonPackage, or `own`.
    step: str = OURS
    #: An easyblock with its own test step has let the build go on, although the verdict here is not green.
    accepted: bool = False
    #: From `eb-testdeps test`: the same for two runs only if nothing that the verdict depends on has changed.
    stamp: str = ''
    #: Of a build in several iterations: which one, counted from 0; and its modules of `multi_deps`.
    iteration: int = 0
    variant: str = ''
    #: Of a shard: a digest of the ids in each file, named as a test's `label` is. Shards must agree on these.
    file_digests: Mapping[str, str] = field(default_factory=dict)
    #: Of a shard: the calls that had no test in it, although the test step would fail if they had none at all.
    empty_calls: tuple[str, ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        """How many tests have each outcome."""
        counted = Counter(test.outcome for test in self.tests)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    @property
    def is_green(self) -> bool:
        """Whether a build may go on: the tests have passed, or there are none."""
        return self.verdict in (PASSED, UNTESTED)

    @property
    def has_our_parameters(self) -> bool:
        """Whether its easyblock knows `test_paths` and the like, so that a fix may name them."""
        return self.step == OURS

    @property
    def has_reached_tests(self) -> bool:
        """Whether a test command has started, in this run or in the one that it resumes."""
        return bool(self.runs or self.tests)

    @property
    def main_error(self) -> Finding | None:
        """The cause of a red verdict: the first of the errors."""
        return next(iter(errors(self.findings)), None)

    @property
    def other_findings(self) -> list[Finding]:
        """All findings but the main error."""
        main = self.main_error
        return [finding for finding in self.findings if finding is not main]

    @property
    def rule_reasons(self) -> dict[str, str]:
        """The reason of each rule, by the text that a test's `rule` has."""
        return {rule.rule: rule.reason for rule in self.rules}

    @property
    def part(self) -> str:
        """Which part of the easyconfig's tests these are; empty for all."""
        parts = []
        if 'shard' in self.scope:
            parts.append(f'shard {self.scope["shard"]}/{self.scope["of"]}')
        if self.is_sample:
            parts.append(f'a sample of {100 * self.sampled_share:.3g} %')
        if 'only' in self.selection:
            parts.append('only the named tests')
        if self.only_deselected:
            parts.append('only the deselected tests')
        if 'paths' in self.selection or 'testopts' in self.selection:
            parts.append('with other paths or options than the easyconfig has')
        return ', '.join(parts)

    @property
    def identity(self) -> tuple[str, str, int, str]:
        """The same for runs of which the later replaces the earlier: the module, package, iteration and selection."""
        chosen = {key: value for key, value in self.selection.items() if key != 'extension'}
        if 'shard' in self.scope:
            chosen['shard'] = self.scope['shard'], self.scope['of']
        selection = json.dumps(chosen, sort_keys=True) if chosen else ''
        return self.module, canonical(self.name), self.iteration, selection

    @property
    def is_sample(self) -> bool:
        """Whether it ran only a spread of the tests."""
        return 'sample' in self.selection

    @property
    def sampled_share(self) -> float:
        """The share of the tests that a sample has. It exceeds the one asked for, as each file gives at least one."""
        taken = sum(test.outcome != 'deselected' for test in self.tests)
        outside = sum(test.is_outside_sample for test in self.tests)
        return taken / (taken + outside) if taken else self.selection.get('sample', 1.0)

    @property
    def speaks_for_suite(self) -> bool:
        """Whether the whole suite has its verdict: it is that, or a sample that has failed."""
        is_plain_sample = (
            self.is_sample and not self.scope and self.selection.keys() <= {'sample', 'extension', 'modules'}
        )
        return not self.part or is_plain_sample and self.verdict == FAILED

    @property
    def only_deselected(self) -> bool:
        """Whether it ran just what `deselected_tests` leaves out."""
        return self.selection.get('only_deselected', False)

    @property
    def lacked_gpu(self) -> bool:
        """Whether this is a GPU build that was tested without a GPU."""
        return 'gpu_build' in self.environment and not self.environment.get('on_gpu')

    @property
    def variables(self) -> Mapping[str, str]:
        """The recorded variables, as the tests saw them."""
        return self.environment.get('variables', {})

    @property
    def worker_count(self) -> int | None:
        """How many workers a composed run had. The first release stores this only as the first word of `workers`."""
        first_word = self.environment.get('workers', '').partition(' ')[0]
        return self.environment.get('worker_count', int(first_word) if first_word.isdecimal() else None)

    @property
    def shell_run(self) -> CommandResult | None:
        """The run of the easyconfig's own `runtest` string, if there was one."""
        return next((run for run in self.runs if run.get('purpose') == 'shell'), None)

    def is_own_module(self, loaded: str) -> bool:
        """Whether a loaded module is the tested one. In a hierarchy, it is loaded by the end of its name."""
        return f'/{self.module}'.endswith(f'/{loaded}')

    def noted(self, code: Code) -> list[Finding]:
        """The findings of one kind."""
        return [finding for finding in self.findings if finding.code == code]

    def having(self, *outcomes: str) -> list[TestResult]:
        """The tests with one of these outcomes."""
        return [test for test in self.tests if test.outcome in outcomes]

    def dumps(self) -> str:
        """JSON with one test a line, so that grep and diff work on it."""
        head = {'schema': SCHEMA, 'verdict': self.verdict, 'counts': self.counts, **vars(self)}
        head.update(rules=[rule.to_json() for rule in self.rules], findings=[f.to_json() for f in self.findings])
        head.update(triage=[diagnosis.to_json() for diagnosis in self.triage])
        del head['tests']
        tests = (
            json.dumps({key: value for key, value in vars(test).items() if value or key == 'id'}) for test in self.tests
        )
        return json.dumps(head, indent=1)[:-2] + ',\n "tests": [\n' + ',\n'.join(tests) + '\n]}\n'

    def save(self, path: Path) -> None:
        """Write the record to a file, whole or not at all."""
        write_atomically(path, self.dumps())
