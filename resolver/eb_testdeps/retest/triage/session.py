"""Triage a run: diagnose its failures in turn, one of each cause first, until the time is used up."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.ledger.model import Run
from eb_testdeps.model.findings import Code
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.diagnosis import REAL, UNKNOWN, Diagnosis
from eb_testdeps.record.model import FAILURES, FILE_NAME, Record, TestResult
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import store
from eb_testdeps.retest.local import output_folder, scratch_folder
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.runs import ledgers_of
from eb_testdeps.retest.triage.diagnose import Diagnoser
from eb_testdeps.retest.triage.history import history_of
from eb_testdeps.retest.triage.runner import TryRunner
from eb_testdeps.run.progress import Progress
from eb_testdeps.support.text import one_line

#: If a run has stopped early because nearly all its tests fail alike, only this many of each cause are tried.
_MAX_TESTS_PER_COMMON_CAUSE = 3


@dataclass(frozen=True)
class TriageRequest:
    """What `eb-testdeps triage` is asked to do."""

    #: The package that the run has tested, and the output folder.
    retest: Retest
    run: Record
    #: Where the run's record lies, and perhaps its ledger.
    place: Path
    #: The time budget.
    seconds: float
    easybuild_options: Sequence[str] = ()


def failures_of(run: Record) -> list[list[TestResult]]:
    """The tests to triage, grouped by cause.

    Hangs come late, since they are slow to see again. Flaky tests come last, since a retry has already undone them.
    """
    causes = by_cause(run.having(*FAILURES, 'flaky'))
    causes.sort(key=lambda cause: (cause.outcome == 'flaky', cause.outcome == 'timeout'))
    return [list(cause.tests) for cause in causes]


def run_triage(triage: TriageRequest, say: Callable[[str], None]) -> Record:
    """Return the run's record with a diagnosis for each failure.

    The record is stored after each diagnosis, and Ctrl-C keeps what is known by then.
    """
    end = time.monotonic() + triage.seconds
    retest = triage.retest
    run = triage.run
    causes = failures_of(run)
    to_try, left_out = _order_tests(causes, has_stopped_early=bool(run.findings_with(Code.GAVE_UP)))
    commands: list[Run] = []
    for ledger in ledgers_of(triage.place):
        commands.extend(ledger.runs())
    diagnoses: list[Diagnosis] = []

    def store_record() -> Record:
        out_of_time = _undiagnosed(to_try[len(diagnoses) :], 'there was no time to try it')
        alike = _undiagnosed(left_out, 'it was not tried, as it fails like the others, whose cause has stopped the run')
        record = replace(run, triage=(*diagnoses, *out_of_time, *alike))
        store(record, retest.output / FILE_NAME)
        return record

    with output_folder(retest.output), scratch_folder(retest) as scratch, contextlib.suppress(KeyboardInterrupt):
        runner = TryRunner(retest, run, scratch, Progress(sys.stderr, say))
        for number, test in enumerate(to_try, 1):
            seconds_left = end - time.monotonic()
            if seconds_left <= 0:
                break
            runner.deadline = end
            if number < len(causes):  # another cause is waiting, so this one gets at most half of the time
                runner.deadline -= seconds_left / 2
            say(f'trying {one_line(test.label)} ({number:,} of {len(to_try):,})')
            history = history_of(test, run, commands)
            diagnosis = Diagnoser(test, run, history, runner, earlier_diagnoses=diagnoses).diagnose()
            if diagnosis.kind == REAL:
                command = _command_to_reproduce([*diagnosis.after, test.id], triage, runner.variable_changes)
                diagnosis = replace(diagnosis, command=command)
            diagnoses.append(diagnosis)
            store_record()
    return store_record()


def _order_tests(
    causes: Sequence[Sequence[TestResult]], has_stopped_early: bool
) -> tuple[list[TestResult], list[TestResult]]:
    """The tests to try, starting with the first of each cause; and the tests that are not worth a try."""
    to_try = [tests[0] for tests in causes]
    left_out: list[TestResult] = []
    for tests in causes:
        limit = _MAX_TESTS_PER_COMMON_CAUSE if has_stopped_early else len(tests)
        to_try.extend(tests[1:limit])
        left_out.extend(tests[limit:])
    return to_try, left_out


def _undiagnosed(tests: Sequence[TestResult], reason: str) -> list[Diagnosis]:
    return [Diagnosis(test.id, UNKNOWN, evidence=reason, group=test.group) for test in tests]


def _command_to_reproduce(
    test_ids: list[str], triage: TriageRequest, variable_changes: Mapping[str, str | None]
) -> str:
    """A shell command that runs only these tests, with the run's variables."""
    selection: Selection = {**triage.retest.request.selection, 'only': test_ids}
    if triage.run.name not in triage.run.module.split('/'):
        selection['extension'] = triage.run.name
    request = replace(triage.retest.request, resume=None, selection=selection)
    argv = ['eb-testdeps', *request.arguments(triage.easybuild_options)]
    if variable_changes:
        options = [f'--unset={name}' for name, value in variable_changes.items() if value is None]
        assignments = [f'{name}={value}' for name, value in variable_changes.items() if value is not None]
        argv = ['env', *options, *assignments, *argv]
    return shlex.join(argv)
