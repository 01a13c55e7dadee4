"""Read a log as a run that can be compared with others. A log names the failed tests, and at most counts the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.diagnosis import explain
from eb_testdeps.explain.facts import LogFacts, RunnerOutput
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.scan import scan_log
from eb_testdeps.model.findings import Code, errors
from eb_testdeps.record.comparison import LoggedRun
from eb_testdeps.record.model import FAILED, FAILURES, PASSED, TestResult
from eb_testdeps.support.errors import InputError


def is_log(path: Path) -> bool:
    """Whether a path is a file with text that is not JSON, and so is not meant to be a record."""
    if not path.is_file() or path.suffix == '.json':
        return False
    with open(path, 'rb') as stream:
        for line in log_lines(stream, str(path)):
            text = line.strip()
            if text:
                return not text.startswith('{')
    return False


def run_of_log(path: Path) -> LoggedRun:
    """The run that a log tells of. Raises InputError if the file says nothing of a build or of tests."""
    with open(path, 'rb') as stream:
        facts = scan_log(log_lines(stream, str(path)))
    findings = explain(facts, Catalogue).findings
    if findings[0].code == Code.UNDECIDED:
        raise InputError(f'{path}: it is no record, and {findings[0].message}')

    failures = dict(facts.suites.failed)
    outputs = []
    if not failures:
        outputs = _final_outputs(facts)
    counts: Counter[str] = Counter()
    for output in outputs:
        failures.update(output.failed_tests)
        counts += Counter(output.counts)

    tests = [TestResult(test, 'failed', message=message) for test, message in failures.items()]
    for output in outputs:
        crash = output.crash
        if crash and output.has_died and crash.test:
            tests.append(TestResult(crash.test, 'crashed', message=crash.error))

    names_all_failures = facts.suites.names_all_failures or _name_all_failures(outputs)
    if facts.verdict and facts.verdict.counts and not facts.suites.failed:
        counts = Counter(facts.verdict.counts)
        if counts['flaky']:  # pytest's output does not show which of its failures a retry has undone
            tests = []
        names_all_failures = len(tests) == sum(counts[outcome] for outcome in FAILURES)

    has_failed = errors(findings) or facts.error
    return LoggedRun(
        facts.easyconfig or path.name,
        verdict=FAILED if has_failed else PASSED,
        finished=True,
        findings=tuple(findings),
        tests=tuple(tests),
        summary_counts=counts,
        names_all_failures=names_all_failures,
    )


def _final_outputs(facts: LogFacts) -> list[RunnerOutput]:
    """The output of each call, except for the calls that a retry has taken the place of."""
    outputs: list[RunnerOutput] = []
    for command in facts.commands:
        if command.may_retry and command.outputs:
            outputs.append(command.outputs[-1])
        else:
            outputs += command.outputs
    return outputs


def _name_all_failures(outputs: Sequence[RunnerOutput]) -> bool:
    """Whether there are outputs, and each names as many failed tests as its summary counts."""
    if not outputs:
        return False
    return all(output.counts is not None and len(output.failed_tests) >= output.failures for output in outputs)
