"""Compose the pytest runs of one group.

They are the main one, what a crash has left, the isolated tests, the retries, and the tests that need all GPUs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from eb_testdeps.inside.protocol import Choice, NeedsGpus, Slot
from eb_testdeps.ledger.calls import PytestCall, pytest_calls
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.outcomes import outcomes_of
from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.run.environment import THREAD_VARIABLES, selecting
from eb_testdeps.run.job import Launch
from eb_testdeps.run.machine.gpus import Gpus
from eb_testdeps.run.machine.workers import Workers
from eb_testdeps.run.supervisor import Supervisor

#: A worker pays for itself in a retry only with this many tests.
_TESTS_PER_WORKER = 10


@dataclass
class GroupRunner:
    """Starts pytest as often as it takes to give each test of a group its outcome."""

    supervisor: Supervisor
    #: All but what differs between the runs.
    base: Launch
    workers: Workers
    #: The GPUs to hand out; None to leave their variables alone.
    gpus: Gpus | None
    has_xdist: bool
    #: `testopts` has a -n of its own.
    own_workers: bool
    bounds_threads: bool
    #: How often a test may be tried again.
    retries: int
    #: One process gets all the GPUs, and not each worker one.
    has_all_gpus: bool = False
    _calls: list[PytestCall] = field(default_factory=list)
    _isolated: set[str] = field(default_factory=set)
    _retried: Counter[str] = field(default_factory=Counter)

    def run(self) -> None:
        """Returns when nothing is left that another run could change."""
        purpose = self.base.purpose
        choice: Choice | None = self.base.plan.choice
        while choice:
            calls = self._together(purpose, choice, self.workers.count)
            self._retry()
            self._run_blocked()
            purpose, choice = Purpose.RESUME, self._rest_after_exitfirst(calls)
        plan = self.base.plan
        if (plan.multi_gpu_marks or plan.multi_gpu_skips) and self._has_collected() and not self.supervisor.stopping:
            self._runner_with_all_gpus().run()

    def _has_collected(self) -> bool:
        return any(call.session.collected.complete for call in self._calls)

    def _needing_all_gpus(self) -> set[str]:
        """The tests that were set aside for that, or have skipped for want of GPUs."""
        tests: set[str] = set()
        for session in (call.session for call in self._calls):
            tests.update(session.collected.multi_gpu)
            tests.update(event.id for process in session.processes for event in process.all(NeedsGpus))
        return tests

    def _runner_with_all_gpus(self) -> GroupRunner:
        """It collects every file again, because a test may exist only with several GPUs."""
        tests = self._tests()
        due = self._needing_all_gpus()
        done = [test.id for test in tests if test.id not in due]
        broken = [test.id for test in tests if test.uncollected and test.outcome in FAILURES]
        choice = self.base.plan.choice
        choice = replace(choice, exclude=[*choice.exclude, *done], skip_files=[*choice.skip_files, *broken])
        plan = replace(self.base.plan, choice=choice, multi_gpu_marks=(), multi_gpu_skips=None, is_repeat=True)
        return GroupRunner(
            self.supervisor,
            replace(self.base, plan=plan, purpose=Purpose.ALL_GPUS),
            replace(self.workers, count=1, cpus=((),)),
            gpus=self.gpus,
            has_xdist=self.has_xdist,
            own_workers=False,
            bounds_threads=self.bounds_threads,
            retries=self.retries,
            has_all_gpus=True,
        )

    def _tests(self) -> list[TestResult]:
        return outcomes_of(self._calls).tests

    def _retry(self) -> None:
        while self.retries and not self.supervisor.stopping:
            failed = [test.file if test.uncollected else test.id for test in self._tests() if test.outcome in FAILURES]
            due = [test for test in dict.fromkeys(failed) if self._retried[test] < self.retries]
            if not due:
                return
            self._retried.update(due)
            alone = [test for test in due if test in self._isolated]
            if together := [test for test in due if test not in self._isolated]:
                workers = max(1, min(self.workers.count, len(together) // _TESTS_PER_WORKER))
                self._together(Purpose.RETRY, self._only(together), workers)
            self._alone(Purpose.RETRY, alone)

    def _run_blocked(self) -> None:
        """Run the tests that a failure had blocked, once that is undone. They need the flaky tests in their process."""
        tests = self._tests() if self._retried else []
        if any(test.outcome == 'not-run' and test.shared for test in tests):
            files = {
                test.file for test in tests if test.outcome == 'flaky' or test.outcome == 'not-run' and test.shared
            }
            self._together(Purpose.RETRY, self._only(sorted(files)), 1)
            self._retry()

    def _rest_after_exitfirst(self, calls: Sequence[PytestCall]) -> Choice | None:
        """What `-x` or `--maxfail` has cut off, once retries have undone the failures that made it stop."""
        if not any(call.has_failures and _stopped_early(call) for call in calls) or self.supervisor.stopping:
            return None
        tests = self._tests()
        if any(test.outcome in FAILURES for test in tests):
            return None
        if not all(call.session.collected.complete for call in calls):
            choice = self.base.plan.choice
            return replace(choice, exclude=[*choice.exclude, *(test.id for test in tests if test.outcome != 'not-run')])
        unrun = [test.id for test in tests if test.outcome == 'not-run']
        return self._only(unrun) if unrun else None

    def _together(self, purpose: Purpose, choice: Choice, workers: int) -> list[PytestCall]:
        """Run the chosen tests, starting anew after each death; then those set aside. Returns the last shared calls."""
        calls: list[PytestCall] = []
        isolated: dict[str, None] = {}
        left: Choice | None = choice
        while left and not self.supervisor.stopping:
            calls = self._launch(purpose, left, workers)
            isolated.update(dict.fromkeys(test for call in calls for test in call.session.collected.isolated))
            purpose, left = Purpose.RESUME, self._rest_after_deaths(calls, left)
        self._alone(Purpose.ISOLATED, [test for test in isolated if test not in self._isolated])
        self._isolated.update(isolated)
        return calls

    def _rest_after_deaths(self, calls: Sequence[PytestCall], choice: Choice) -> Choice | None:
        """None if no process has died, nothing is left, or this run has brought us no further."""
        if not any(call.deaths or call.blame for call in calls) or any(map(_stopped_early, calls)):
            return None
        if not any(call.session.collected.complete for call in calls):
            fatal = {death.attempt.id for call in calls for death in call.deaths} - {'', *choice.skip_files}
            return replace(choice, skip_files=[*choice.skip_files, *fatal]) if fatal else None
        due = max((call.session.collected.tests for call in calls), key=len)
        # A test that one rank has finished runs again on all, unless it has failed.
        done = set.intersection(*({attempt.id for attempt in call.attempts()} for call in calls))
        done.update(attempt.id for call in calls for attempt in call.attempts() if attempt.outcome in FAILURES)
        left = [test for test in due if test not in done]
        return self._only(left) if left and done else None

    def _alone(self, purpose: Purpose, tests: Iterable[str]) -> None:
        for test in tests:
            if not self.supervisor.stopping:
                self._launch(purpose, self._only([test]), 1, alone=True)

    def _only(self, tests: Sequence[str]) -> Choice:
        files = sorted({test.partition('::')[0] for test in tests})
        return replace(self.base.plan.choice, select=tests, only_files=files)

    def _launch(self, purpose: Purpose, choice: Choice, workers: int, alone: bool = False) -> list[PytestCall]:
        base, command = self.base, self.base.command
        slots = [
            Slot(self._gpu_of(worker), cpus if self.bounds_threads else ())
            for worker, cpus in enumerate(self.workers.cpus)
        ]
        we_decide = not self.own_workers or alone
        if self.has_xdist and we_decide:
            # This comes last, to win over the project's addopts and, for a test that runs alone, over testopts.
            command += f' -n {workers if workers > 1 else 0}'
        plan = replace(
            base.plan,
            choice=choice,
            isolate=() if alone else base.plan.isolate,
            is_repeat=base.plan.is_repeat or purpose.is_follow_up,
            slots=slots,
            cpus=slots[0].cpus if workers == 1 and we_decide else (),
        )
        threads = dict.fromkeys(THREAD_VARIABLES if self.bounds_threads else (), str(self.workers.threads))
        env = {**threads, **base.env, **self._gpu_of(0)}
        number = self.supervisor.run(replace(base, command=command, env=env, plan=plan, purpose=purpose))
        calls = pytest_calls(next(run for run in self.supervisor.ledger.runs() if run.number == number))
        self._calls += calls
        return calls

    def _gpu_of(self, worker: int) -> dict[str, str]:
        """The variables that give a worker its GPU."""
        if not self.gpus or not self.gpus.devices:
            return {}
        if self.has_all_gpus:
            return selecting(self.gpus, *self.gpus.devices)
        return selecting(self.gpus, self.gpus.devices[worker % len(self.gpus.devices)])


def _stopped_early(call: PytestCall) -> bool:
    return bool(call.finished and call.finished.stopped)
