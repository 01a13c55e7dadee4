"""Triage a run: its failures in turn, one of each cause first, until the time is used up."""

from __future__ import annotations

import contextlib
import shlex
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.model.findings import Code
from eb_testdeps.record.causes import by_cause
from eb_testdeps.record.diagnosis import REAL, UNKNOWN, Diagnosis
from eb_testdeps.record.model import FAILURES, FILE_NAME, Record, TestResult
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import store
from eb_testdeps.retest.local import output_folder, scratch_for
from eb_testdeps.retest.request import Retest
from eb_testdeps.retest.runs import ledgers_of
from eb_testdeps.retest.triage.diagnose import Case
from eb_testdeps.retest.triage.history import history_of
from eb_testdeps.retest.triage.tries import Lab
from eb_testdeps.run.progress import Progress
from eb_testdeps.support.text import one_line

#: Of a run that has stopped early, because nearly all its tests fail alike, this many of each cause are tried.
MAX_OF_COMMON_CAUSE = 3


@dataclass(frozen=True)
class Triage:
    """What `eb-testdeps triage` is asked to do."""

    #: What the run has tested, with the output folder.
    retest: Retest
    run: Record
    #: Where that record lies, and perhaps its ledger.
    place: Path
    seconds: float
    easybuild_options: Sequence[str] = ()


def failures_of(run: Record) -> list[list[TestResult]]:
    """The tests to triage, by cause. Hangs are slow to see again, and a retry has undone the flaky ones."""
    causes = by_cause(run.having(*FAILURES, 'flaky'))
    causes.sort(key=lambda cause: (cause.outcome == 'flaky', cause.outcome == 'timeout'))
    return [list(cause.tests) for cause in causes]


def run_triage(triage: Triage, say: Callable[[str], None]) -> Record:
    """The run's record with a diagnosis for each failure. It is saved after each, and Ctrl-C keeps what is known."""
    retest, run, end = triage.retest, triage.run, time.monotonic() + triage.seconds
    causes = failures_of(run)
    most = MAX_OF_COMMON_CAUSE if run.noted(Code.GAVE_UP) else None
    tests = [cause[0] for cause in causes] + [test for cause in causes for test in cause[1:most]]
    spared = [test for cause in causes for test in cause[most:]] if most else []
    commands = [command for ledger in ledgers_of(triage.place) for command in ledger.runs()]
    solved: list[Diagnosis] = []

    def saved() -> Record:
        late = _untried(tests[len(solved) :], 'there was no time to try it')
        alike = _untried(spared, 'it was not tried, as it fails like the others, whose cause has stopped the run')
        record = replace(run, triage=(*solved, *late, *alike))
        store(record, retest.output / FILE_NAME)
        return record

    with output_folder(retest.output), scratch_for(retest) as scratch, contextlib.suppress(KeyboardInterrupt):
        lab = Lab(retest, run, scratch, Progress(sys.stderr, say))
        for number, test in enumerate(tests, 1):
            left = end - time.monotonic()
            if left <= 0:
                break
            # While another cause is waiting, one takes at most half of what is left.
            lab.deadline = end - left / 2 if number < len(causes) else end
            say(f'trying {one_line(test.label)} ({number:,} of {len(tests):,})')
            diagnosis = Case(test, run, history_of(test, run, commands), lab, solved).diagnose()
            if diagnosis.kind == REAL:
                diagnosis = replace(diagnosis, command=_command([*diagnosis.after, test.id], triage, lab.replayed))
            solved.append(diagnosis)
            saved()
    return saved()


def _untried(tests: Sequence[TestResult], why: str) -> list[Diagnosis]:
    return [Diagnosis(test.id, UNKNOWN, why, test.group) for test in tests]


def _command(tests: list[str], triage: Triage, variables: Mapping[str, str | None]) -> str:
    """One that runs only these tests, with the run's variables."""
    selection: Selection = {**triage.retest.request.selection, 'only': tests}
    if triage.run.name not in triage.run.module.split('/'):
        selection['extension'] = triage.run.name
    request = replace(triage.retest.request, resume=None, selection=selection)
    changes = [f'--unset={name}' for name, value in variables.items() if value is None]
    changes += [f'{name}={value}' for name, value in variables.items() if value is not None]
    prefix = ['env', *changes] if changes else []
    return shlex.join([*prefix, 'eb-testdeps', *request.arguments(triage.easybuild_options)])
