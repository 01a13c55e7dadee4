"""A log as a run that can be compared with others. It knows the failures by name, and the rest at most by number."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.explain.diagnosis import explain
from eb_testdeps.explain.facts import LogFacts, RunnerOutput
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.scan import scan_log
from eb_testdeps.model.findings import Code, errors
from eb_testdeps.record.comparison import LoggedRun
from eb_testdeps.record.model import FAILED, PASSED, TestResult
from eb_testdeps.support.errors import InputError


def is_log(path: Path) -> bool:
    """Whether a RUN is a file that is not meant to be a record."""
    if not path.is_file() or path.suffix == '.json':
        return False
    with open(path, 'rb') as stream:
        return not next(filter(None, map(str.strip, log_lines(stream, str(path)))), '{').startswith('{')


def run_of_log(path: Path) -> LoggedRun:
    """Raises InputError if the file says nothing of a build or of tests."""
    with open(path, 'rb') as stream:
        facts = scan_log(log_lines(stream, str(path)))
    findings = explain(facts, Catalogue).findings
    if findings[0].code == Code.UNDECIDED:
        raise InputError(f'{path}: it is no record, and {findings[0].message}')
    outputs = [] if facts.suites.failed else list(_standing_outputs(facts))
    failed = facts.suites.failed or {test: why for output in outputs for test, why in output.failed_tests.items()}
    tests = [TestResult(test, 'failed', message=message) for test, message in failed.items()]
    crashes = (output.crash for output in outputs if output.crash and output.has_died)
    tests += [TestResult(crash.test, 'crashed', message=crash.error) for crash in crashes if crash.test]
    return LoggedRun(
        facts.easyconfig or path.name,
        verdict=FAILED if errors(findings) or facts.error else PASSED,
        finished=True,
        findings=tuple(findings),
        tests=tuple(tests),
        told_counts=sum((Counter(output.counts) for output in outputs), Counter()),
        names_all_failures=facts.suites.is_whole or bool(outputs) and all(map(_names_all_failures, outputs)),
    )


def _names_all_failures(output: RunnerOutput) -> bool:
    return output.counts is not None and len(output.failed_tests) >= output.failures


def _standing_outputs(facts: LogFacts) -> Iterator[RunnerOutput]:
    """Without the failures that a retry has undone."""
    for command in facts.commands:
        outputs = list(command.outputs)
        yield from outputs[-1:] if command.may_retry else outputs
