"""The record of a run, `testdeps-report.json`.

The fields of these types are the keys of that file, and are read according to their annotations. `make docs` writes
`schema.json` from the annotations and the `#:` comments, so write those comments for a reader of the JSON.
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
from eb_testdeps.model.settings import GENERIC, OURS, REPORT
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.parts import CommandResult, Environment, FoundPackage, Resumed, Scope, Selection
from eb_testdeps.support.files import write_atomically
from eb_testdeps.support.typed_json import OneOf

SCHEMA = 1
FILE_NAME = 'testdeps-report.json'
MAX_SHARDS = 10_000

# The outcomes of a test.
OUTCOMES = tuple('passed flaky failed error crashed timeout skipped xfailed xpassed deselected not-run'.split())
FAILURES = frozenset(['failed', 'error', 'crashed', 'timeout'])
#: The outcomes of the tests that a resumed run has to run again.
UNSETTLED = FAILURES | {'not-run'}
Outcome = Annotated[str, OneOf(OUTCOMES)]

# The verdicts on a run.
PASSED = 'passed'
FAILED = 'failed'
INCOMPLETE = 'incomplete'
CANCELLED = 'cancelled'
UNTESTED = 'untested'
VERDICTS = (PASSED, FAILED, INCOMPLETE, CANCELLED, UNTESTED)


@dataclass(frozen=True)
class TestResult:
    """The outcome of one test, or of a file or class from which no tests were collected."""

    __test__ = False

    #: pytest's node id, with the path relative to the source folder.
    id: str
    outcome: Outcome
    #: The test's entry in `test_groups`.
    group: str = ''
    seconds: float = 0.0
    #: The cause of a failure, or the reason why the test was skipped or not run. A flaky test has its first failure.
    message: str = ''
    #: The traceback. Of the tests that fail with the same message, only the first 20 have it.
    detail: str = ''
    #: The name of the signal that killed the test's process.
    signal: str = ''
    #: The Python stack of a test that crashed, hung or was interrupted.
    stack: str = ''
    #: The end of the standard error of a test that crashed or hung.
    stderr: str = ''
    #: The rule or option that deselected the test. With --only-deselected, the rule that would have.
    rule: str = ''
    #: How often the test ran, if more than once.
    attempts: int = 0
    #: Under a launcher such as mpirun, the test's outcome on each rank.
    ranks: Optional[dict[str, str]] = None
    #: True if this entry is a file or class that failed or was skipped during collection.
    uncollected: bool = False
    #: Guesses at the cause of the failure.
    hints: tuple[str, ...] = ()
    #: True if the outcome depends on other tests, so that running this test without them proves nothing.
    shared: bool = False
    #: The missing packages that kept the test from running.
    lacks: tuple[str, ...] = ()
    #: For a test that passed on retry, how the retry differed from the attempt that failed.
    retry: str = ''
    #: For a test that failed, and has since passed only without the tests before it, the message of that failure.
    first_failure: str = ''
    #: The environment variables that the test left changed for the tests after it.
    leaves: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        """The path in the test's id."""
        return self.id.partition('::')[0]

    @property
    def label(self) -> str:
        """The test's id, with its group if it has one."""
        return label_for(self.id, self.group)

    @property
    def is_outside_sample(self) -> bool:
        """Whether --sample has left the test out, so that nothing is known about it."""
        return self.outcome == 'deselected' and self.rule == SAMPLE_RULE

    def to_json(self) -> dict[str, object]:
        """The test as a record stores it. Empty values are left out, except for `id`."""
        return {key: value for key, value in vars(self).items() if value or key == 'id'}


@dataclass(frozen=True)
class RuleResult:
    """How many tests a rule of the easyconfig, or a selecting option of pytest's, has matched."""

    #: Where the rule comes from: `deselected_tests`, `isolated_tests`, or an option of pytest's such as `--deselect`.
    source: str
    #: The test id, path or expression, as it was written.
    rule: str
    #: The reason that the easyconfig gives for the rule.
    reason: str = ''
    #: How many tests the rule matched. Null if the rule is not for this machine, or if nothing was collected.
    matches: Optional[int] = None
    #: For a rule without a match, true if its file exists but is not among the run's tests.
    outside: bool = False
    #: For a rule whose file is gone, the rule with the path of another file of that name.
    rewritten: str = ''

    @property
    def is_parameter(self) -> bool:
        """Whether the rule comes from one of our easyconfig parameters, and not from an option of pytest's."""
        return self.source in ('deselected_tests', 'isolated_tests')

    @property
    def label(self) -> str:
        """The rule as `TestResult.rule` has it: an option of pytest's with its name."""
        return self.rule if self.is_parameter else f'{self.source} {self.rule}'

    def to_json(self) -> dict[str, object]:
        """The rule as a record stores it. The keys that only a rule without a match needs are left out if empty."""
        return {key: value for key, value in vars(self).items() if value or key not in ('outside', 'rewritten')}


@dataclass(frozen=True)
class Record:
    """All that is known of one run of a package's tests."""

    #: The name of the tested software.
    name: str
    #: The version of the tested software.
    software_version: str = ''
    #: The name of the module that holds the tested software.
    module: str = ''
    #: The file name of the easyconfig.
    easyconfig: str = ''
    #: `enforce` if the verdict may stop a build, or `report` if it is only reported.
    mode: str = 'enforce'
    verdict: Annotated[str, OneOf(VERDICTS)] = INCOMPLETE
    #: False while the tests run, and for good if the run was killed.
    finished: bool = False
    #: True if the verdict rests on the outcome of each test, and false if only on an exit status.
    counted: bool = False
    #: True if collection came to its end, so that `tests` has every test that the run was to cover.
    collected: bool = False
    #: The arguments of each pytest call in `runtest` whose collection came to its end.
    collected_calls: tuple[list[str], ...] = ()
    #: True if `eb` was run with --ignore-test-failure.
    failure_ignored: bool = False
    #: How many failed tests the easyconfig tolerates.
    max_failed_tests: int = 0
    #: How many tests must pass.
    min_passed_tests: int = 1
    #: When the run started, in ISO 8601 and UTC. Empty if there were no tests to run.
    started: str = ''
    seconds: float = 0.0
    #: The folder with the events of the test processes and with their output, for as long as it exists.
    ledger: str = ''
    #: Identifies the installation and the source. Only `eb-testdeps test` and a failed build set this.
    build: str = ''
    #: The build folder, if these tests failed a build or ran on what a failed build had left.
    failed_build: str = ''
    #: The name of the source archive or folder.
    source: str = ''
    #: The paths in the source that pytest was given.
    paths: tuple[str, ...] = ()
    #: The modules that `eb-testdeps test` loaded, and that the installed module does not load by itself.
    swapped_modules: tuple[str, ...] = ()
    resumed: Resumed = field(default_factory=lambda: Resumed())
    scope: Scope = field(default_factory=lambda: Scope())
    selection: Selection = field(default_factory=lambda: Selection())
    environment: Environment = field(default_factory=lambda: Environment())
    #: The packages that the tests require and that were found.
    packages: tuple[FoundPackage, ...] = ()
    #: The commands that were started, in order.
    runs: tuple[CommandResult, ...] = ()
    #: The rules and options that deselect or isolate tests.
    rules: tuple[RuleResult, ...] = ()
    #: The errors, warnings and notes. The first error is the cause of a red verdict.
    findings: tuple[Finding, ...] = ()
    #: One entry for each test. In an entry, keys with an empty value are left out.
    tests: tuple[TestResult, ...] = ()
    #: The version of easybuild-testdeps that wrote the record.
    version: str = __version__
    #: The path of the easyconfig, if `eb-testdeps test` was given one in place of a module.
    easyconfig_path: str = ''
    #: Why each failed test fails. Only `eb-testdeps triage` fills this in.
    triage: tuple[Diagnosis, ...] = ()
    #: The class name of the tested package's easyblock.
    easyblock: str = ''
    #: Whose test step ran: `ours` for that of easybuild-testdeps, `generic` for that of PythonPackage, or `own` for
    #: the easyblock's own. `sanity-check` stands for tests that the sanity check ran.
    step: str = OURS
    #: True if an easyblock with its own test step let the build go on, although the verdict is not green.
    accepted: bool = False
    #: A digest of all that the verdict depends on, so equal stamps mean that nothing has changed between two runs.
    #: Only `eb-testdeps test` sets this.
    stamp: str = ''
    #: In a build with several iterations, the number of this one, counted from 0.
    iteration: int = 0
    #: The modules of `multi_deps` that this iteration has.
    variant: str = ''
    #: In a shard, a digest of the test ids of each file. A key is the file's path, followed by its group in brackets if
    #: it has one. All shards of a run must agree on these digests.
    file_digests: Mapping[str, str] = field(default_factory=dict)
    #: In a shard, the pytest calls that had no test in it. The run fails if a call has no test in any shard.
    empty_calls: tuple[str, ...] = ()
    #: True if the easyconfig names none of our easyblocks and parameters, so that it also builds without them.
    stock_easyconfig: bool = False
    #: For each test file to which pytest's own ids give another path than `tests` does, that path. --deselect needs it.
    pytest_paths: Mapping[str, str] = field(default_factory=dict)

    # The verdict and the findings.

    @property
    def is_green(self) -> bool:
        """Whether a build may go on: the tests have passed, or there are none."""
        return self.verdict in (PASSED, UNTESTED)

    @property
    def was_ignored(self) -> bool:
        """Whether the verdict is red, and the build has gone on all the same."""
        if self.is_green:
            return False
        if self.accepted or self.failure_ignored:
            return True
        if self.mode != REPORT or self.step not in (OURS, GENERIC):
            return False
        return self.shell_run is None or self.shell_run.get('status') == 0

    @property
    def main_error(self) -> Finding | None:
        """The cause of a red verdict, which is the first of the errors."""
        all_errors = errors(self.findings)
        return all_errors[0] if all_errors else None

    @property
    def other_findings(self) -> list[Finding]:
        """All findings but the main error."""
        main_error = self.main_error
        return [finding for finding in self.findings if finding is not main_error]

    def findings_with(self, code: Code) -> list[Finding]:
        """The findings with this code."""
        return [finding for finding in self.findings if finding.code == code]

    # The tests.

    @property
    def counts(self) -> dict[str, int]:
        """How many tests have each outcome."""
        counter = Counter(test.outcome for test in self.tests)
        return {outcome: counter[outcome] for outcome in OUTCOMES}

    def having(self, *outcomes: str) -> list[TestResult]:
        """The tests with one of these outcomes."""
        return [test for test in self.tests if test.outcome in outcomes]

    @property
    def selected_count(self) -> int:
        """How many tests are not deselected."""
        return len(self.tests) - len(self.having('deselected'))

    @property
    def has_reached_tests(self) -> bool:
        """Whether a test command has started, in this run or in the run that it resumes."""
        return bool(self.runs or self.tests)

    @property
    def rule_reasons(self) -> dict[str, str]:
        """The reason for each rule, keyed by the text that `TestResult.rule` has."""
        return {rule.label: rule.reason for rule in self.rules}

    # Which part of the suite has run.

    @property
    def part(self) -> str:
        """Which part of the easyconfig's tests the run has, in words; empty if it has all."""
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
    def is_sample(self) -> bool:
        return 'sample' in self.selection

    @property
    def sampled_share(self) -> float:
        """The fraction of the tests that a sample has. This exceeds --sample, as each file gives at least one test."""
        sampled = self.selected_count
        if not sampled:
            return self.selection.get('sample', 1.0)
        left_out = [test for test in self.tests if test.is_outside_sample]
        return sampled / (sampled + len(left_out))

    @property
    def only_deselected(self) -> bool:
        """Whether the run has just the tests that `deselected_tests` leaves out."""
        return self.selection.get('only_deselected', False)

    @property
    def speaks_for_suite(self) -> bool:
        """Whether the verdict holds for the whole suite: all of it has run, or a sample of all of it has failed."""
        if not self.part:
            return True
        is_narrowed_further = bool(self.scope or self.selection.keys() - {'sample', 'extension', 'modules'})
        return self.is_sample and not is_narrowed_further and self.verdict == FAILED

    @property
    def identity(self) -> tuple[str, str, int, str]:
        """The module, package, iteration and selection. A record replaces only a record of the same identity."""
        options = dict(self.selection)
        options.pop('extension', None)
        if 'shard' in self.scope:
            options['shard'] = (self.scope['shard'], self.scope['of'])
        selection = json.dumps(options, sort_keys=True) if options else ''
        return self.module, canonical(self.name), self.iteration, selection

    # How the tests were run.

    @property
    def has_our_parameters(self) -> bool:
        """Whether a fix may name `test_paths` and the like: the easyblock knows them, and the easyconfig needs us."""
        return self.step == OURS and not self.stock_easyconfig

    @property
    def shell_run(self) -> CommandResult | None:
        """The run of the easyconfig's own `runtest` string, if there was one."""
        for run in self.runs:
            if run.get('purpose') == 'shell':
                return run
        return None

    @property
    def lacked_gpu(self) -> bool:
        """Whether this is a GPU build that was tested without a GPU."""
        return 'gpu_build' in self.environment and not self.environment.get('on_gpu')

    @property
    def variables(self) -> Mapping[str, str]:
        """The recorded environment variables, as the tests saw them."""
        return self.environment.get('variables', {})

    @property
    def worker_count(self) -> int | None:
        """How many workers ran the tests, if we composed the pytest command."""
        if 'worker_count' in self.environment:
            return self.environment['worker_count']
        # The first release stores the number only as the first word of a sentence.
        first_word, _, _ = self.environment.get('workers', '').partition(' ')
        if first_word.isdecimal():
            return int(first_word)
        return None

    def is_own_module(self, loaded: str) -> bool:
        """Whether a loaded module is the tested one. In a hierarchy, a module is loaded by the end of its name."""
        return f'/{self.module}'.endswith(f'/{loaded}')

    # The file.

    def dumps(self) -> str:
        """The record as JSON with one test a line, so that grep and diff work on it."""
        head = {'schema': SCHEMA, 'verdict': self.verdict, 'counts': self.counts, **vars(self)}
        head['rules'] = [rule.to_json() for rule in self.rules]
        head['findings'] = [finding.to_json() for finding in self.findings]
        head['triage'] = [diagnosis.to_json() for diagnosis in self.triage]
        del head['tests']
        unclosed_head = json.dumps(head, indent=1).removesuffix('\n}')
        test_lines = ',\n'.join(json.dumps(test.to_json()) for test in self.tests)
        return unclosed_head + ',\n "tests": [\n' + test_lines + '\n]}\n'

    def save(self, path: Path) -> None:
        """Write the record to a file, whole or not at all."""
        write_atomically(path, self.dumps())


def label_for(name: str, group: str) -> str:
    """A test's id or a file's path, followed by its entry in `test_groups` if it has one."""
    if group:
        return f'{name} ({group})'
    return name
