"""Start pytest for one group, as often as it takes to give each test an outcome.

After the main call come, where needed: the tests that a crash has left unrun, the isolated tests, the retries, and
the tests that need all GPUs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.inside.protocol import Choice, NeedsGpus, Plan, Slot
from eb_testdeps.ledger.calls import PytestCall, pytest_calls
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.outcomes import outcomes_of
from eb_testdeps.record.model import FAILURES, TestResult
from eb_testdeps.run.environment import THREAD_VARIABLES
from eb_testdeps.run.launch import Launch, StepSetup
from eb_testdeps.run.machine.gpus import Gpus
from eb_testdeps.run.machine.workers import Workers
from eb_testdeps.run.supervisor import Supervisor

#: In a retry, a worker is worth its start-up time only with this many tests.
_TESTS_PER_WORKER = 10


@dataclass(frozen=True)
class GroupSetup:
    """What all pytest calls of one group have in common."""

    name: str
    #: The shell command, without our `-n`.
    command: str
    cwd: str
    env: Mapping[str, str]
    #: The entries of `deselected_tests` and of `isolated_tests` that apply on this machine.
    deselect: Sequence[str]
    isolate: Sequence[str]
    workers: Workers
    has_xdist: bool
    #: `testopts` has a `-n` of its own.
    testopts_sets_workers: bool
    #: A launcher such as mpirun may start pytest several times at once.
    has_launcher: bool
    #: The GPUs to hand out to the workers; None to leave their variables alone.
    gpus: Gpus | None
    #: The tests that need several GPUs can get all of the job's, in a call of their own.
    can_use_all_gpus: bool


class GroupRunner:
    """Runs the chosen tests of one group. `with_all_gpus` runs them in one process that has all of the job's GPUs."""

    def __init__(
        self, supervisor: Supervisor, step: StepSetup, group: GroupSetup, choice: Choice, with_all_gpus: bool = False
    ) -> None:
        self._supervisor = supervisor
        self._step = step
        self._group = group
        self._choice = choice
        self._with_all_gpus = with_all_gpus
        self._workers = group.workers
        if with_all_gpus:
            self._workers = replace(group.workers, count=1, cpus=((),))

        # These two tell the plugin which tests to set aside for the call with all GPUs.
        self._multi_gpu_marks: Sequence[str] = ()
        self._multi_gpu_skips: str | None = None
        if group.can_use_all_gpus and not with_all_gpus:
            profile = step.job.profile
            self._multi_gpu_marks = profile.multi_gpu_marks
            self._multi_gpu_skips = profile.multi_gpu_skips

        self._calls: list[PytestCall] = []
        self._isolated_tests: set[str] = set()
        self._retry_counts: Counter[str] = Counter()

    def run(self) -> None:
        """Start pytest until nothing is left that another call could change."""
        purpose = Purpose.ALL_GPUS if self._with_all_gpus else Purpose.MAIN
        choice: Choice | None = self._choice
        while choice is not None:
            calls = self._run_together(purpose, choice, self._workers.count)
            self._retry_failures()
            self._run_unblocked_tests()
            purpose = Purpose.RESUME
            choice = self._rest_after_exitfirst(calls)

        sets_tests_aside = self._multi_gpu_marks or self._multi_gpu_skips
        if sets_tests_aside and _has_collected(self._calls) and not self._supervisor.stopping:
            runner = GroupRunner(
                self._supervisor, self._step, self._group, self._rest_for_all_gpus(), with_all_gpus=True
            )
            runner.run()

    def _results(self) -> list[TestResult]:
        return outcomes_of(self._calls).tests

    # Running tests

    def _run_together(self, purpose: Purpose, choice: Choice, workers: int) -> list[PytestCall]:
        """Run the chosen tests, starting pytest anew after each crash; and then the isolated ones among them.

        Returns the calls of the last command before the isolated tests. With a launcher, there is one for each rank.
        """
        calls: list[PytestCall] = []
        isolated: list[str] = []
        rest: Choice | None = choice
        while rest is not None and not self._supervisor.stopping:
            calls = self._run_pytest(purpose, rest, workers)
            for call in calls:
                isolated += call.session.collected.isolated
            purpose = Purpose.RESUME
            rest = self._rest_after_crashes(calls, rest)

        new_isolated = [test for test in dict.fromkeys(isolated) if test not in self._isolated_tests]
        self._run_isolated(Purpose.ISOLATED, new_isolated)
        self._isolated_tests.update(new_isolated)
        return calls

    def _run_isolated(self, purpose: Purpose, tests: Iterable[str]) -> None:
        """Run each test in a process of its own."""
        for test in tests:
            if not self._supervisor.stopping:
                self._run_pytest(purpose, self._choice_of([test]), workers=1, is_isolated=True)

    def _retry_failures(self) -> None:
        retries = self._step.job.settings.retries
        while retries and not self._supervisor.stopping:
            failed = [test for test in self._failed_ids() if self._retry_counts[test] < retries]
            if not failed:
                return
            self._retry_counts.update(failed)
            isolated = [test for test in failed if test in self._isolated_tests]
            together = [test for test in failed if test not in self._isolated_tests]
            if together:
                workers = min(self._workers.count, len(together) // _TESTS_PER_WORKER)
                self._run_together(Purpose.RETRY, self._choice_of(together), max(1, workers))
            self._run_isolated(Purpose.RETRY, isolated)

    def _run_unblocked_tests(self) -> None:
        """Run the tests that a failure had kept from running, now that a retry has undone that failure.

        Such tests need the flaky ones in their process, so the whole files of both run again.
        """
        if not self._retry_counts:
            return
        results = self._results()
        blocked_files = {test.file for test in results if test.outcome == 'not-run' and test.shared}
        if not blocked_files:
            return
        flaky_files = {test.file for test in results if test.outcome == 'flaky'}
        self._run_together(Purpose.RETRY, self._choice_of(sorted(blocked_files | flaky_files)), workers=1)
        self._retry_failures()

    # Choosing the tests for the next call

    def _choice_of(self, tests: Sequence[str]) -> Choice:
        """The choice of just these tests, which collects only their files."""
        files = {test.partition('::')[0] for test in tests}
        return replace(self._choice, select=tests, only_files=sorted(files))

    def _failed_ids(self) -> list[str]:
        """The tests that have failed, and the files that could not be collected; each once."""
        ids = []
        for test in self._results():
            if test.outcome in FAILURES:
                ids.append(test.file if test.uncollected else test.id)
        return list(dict.fromkeys(ids))

    def _rest_after_crashes(self, calls: Sequence[PytestCall], choice: Choice) -> Choice | None:
        """The tests that a crash has left unrun. None if there are none, or if these calls have made no progress."""
        has_crashed = any(call.deaths or call.first_failure for call in calls)
        if not has_crashed or any(_has_stopped_early(call) for call in calls):
            return None
        if not _has_collected(calls):
            return _without_crashing_files(choice, calls)

        collected = max((call.session.collected.tests for call in calls), key=len)
        done = _finished_tests(calls)
        unrun = [test for test in collected if test not in done]
        if not unrun or not done:
            return None
        return self._choice_of(unrun)

    def _rest_after_exitfirst(self, calls: Sequence[PytestCall]) -> Choice | None:
        """The tests that `-x` or `--maxfail` has cut off, if retries have undone the failures that stopped pytest."""
        was_cut_off = any(call.has_failures and _has_stopped_early(call) for call in calls)
        if not was_cut_off or self._supervisor.stopping:
            return None
        results = self._results()
        if any(test.outcome in FAILURES for test in results):
            return None
        if not all(call.session.collected.complete for call in calls):
            done = [test.id for test in results if test.outcome != 'not-run']
            return replace(self._choice, exclude=[*self._choice.exclude, *done])
        unrun = [test.id for test in results if test.outcome == 'not-run']
        if not unrun:
            return None
        return self._choice_of(unrun)

    def _rest_for_all_gpus(self) -> Choice:
        """The tests that are not done. All files are collected again: a test may exist only with several GPUs."""
        multi_gpu_tests = _multi_gpu_tests(self._calls)
        done = list(self._choice.exclude)
        broken_files = list(self._choice.skip_files)
        for test in self._results():
            if test.id not in multi_gpu_tests:
                done.append(test.id)
            if test.uncollected and test.outcome in FAILURES:
                broken_files.append(test.id)
        return replace(self._choice, exclude=done, skip_files=broken_files)

    # One command

    def _run_pytest(
        self, purpose: Purpose, choice: Choice, workers: int, is_isolated: bool = False
    ) -> list[PytestCall]:
        """Run the group's command once. Returns its pytest call, or with a launcher the call of each rank."""
        number = self._supervisor.run(self._launch(purpose, choice, workers, is_isolated))
        run = next(run for run in self._supervisor.ledger.runs() if run.number == number)
        calls = pytest_calls(run)
        self._calls += calls
        return calls

    def _launch(self, purpose: Purpose, choice: Choice, workers: int, is_isolated: bool) -> Launch:
        step = self._step
        group = self._group
        job = step.job

        we_set_workers = not group.testopts_sets_workers or is_isolated or self._with_all_gpus
        command = group.command
        if group.has_xdist and we_set_workers:
            # Our -n comes last, to win over the project's addopts and over testopts.
            command += f' -n {workers}' if workers > 1 else ' -n 0'

        slots = self._worker_slots()
        main_process_cpus: Sequence[int] = ()
        if workers == 1 and we_set_workers:
            main_process_cpus = slots[0].cpus

        plan = Plan(
            root=step.root,
            package=job.software.import_name,
            variables=step.variables,
            choice=choice,
            deselect=group.deselect,
            isolate=() if is_isolated else group.isolate,
            multi_gpu_marks=self._multi_gpu_marks,
            multi_gpu_skips=self._multi_gpu_skips,
            has_observer=job.profile.backend is not None,
            build=step.build,
            slots=slots,
            cpus=main_process_cpus,
            missing_package_errors=step.missing_package_errors,
            keep_going=True,
            ranks=group.has_launcher,
            partial=step.partial,
            is_repeat=step.is_repeat or self._with_all_gpus or purpose.is_follow_up,
            stack_at_exit=not job.report_only,
        )
        return Launch(
            command=command,
            cwd=group.cwd,
            env={**self._thread_variables(), **group.env, **self._gpu_variables(worker=0)},
            purpose=purpose,
            plan=plan,
            group=group.name,
            timeout=step.group_timeout,
            startup_timeout=step.startup_timeout,
            cpu_settings=step.hardware.cpu_settings,
        )

    def _worker_slots(self) -> list[Slot]:
        """The GPU and the cores of each worker. In report mode, no worker is pinned to cores."""
        slots = []
        for worker, cpus in enumerate(self._workers.cpus):
            if self._step.job.report_only:
                cpus = ()
            slots.append(Slot(self._gpu_variables(worker), cpus))
        return slots

    def _thread_variables(self) -> dict[str, str]:
        if self._step.job.report_only:
            return {}
        return dict.fromkeys(THREAD_VARIABLES, str(self._workers.threads))

    def _gpu_variables(self, worker: int) -> dict[str, str]:
        gpus = self._group.gpus
        if gpus is None or not gpus.devices:
            return {}
        if self._with_all_gpus:
            return gpus.env_for(*gpus.devices)
        return gpus.env_for(gpus.for_worker(worker))


def _has_stopped_early(call: PytestCall) -> bool:
    return bool(call.finished and call.finished.stopped)


def _has_collected(calls: Iterable[PytestCall]) -> bool:
    return any(call.session.collected.complete for call in calls)


def _without_crashing_files(choice: Choice, calls: Iterable[PytestCall]) -> Choice | None:
    """The choice without the files whose collection has crashed; None if the calls show no new such file."""
    files = set()
    for call in calls:
        for death in call.deaths:
            file = death.attempt.id
            if file and file not in choice.skip_files:
                files.add(file)
    if not files:
        return None
    return replace(choice, skip_files=[*choice.skip_files, *files])


def _finished_tests(calls: Sequence[PytestCall]) -> set[str]:
    """The tests that need not run again: those that all ranks have finished, and those that have failed on any."""
    finished_by_rank = []
    failed = set()
    for call in calls:
        finished = set()
        for attempt in call.attempts():
            finished.add(attempt.id)
            if attempt.outcome in FAILURES:
                failed.add(attempt.id)
        finished_by_rank.append(finished)
    return set.intersection(*finished_by_rank) | failed


def _multi_gpu_tests(calls: Iterable[PytestCall]) -> set[str]:
    """The tests that were set aside for the call with all GPUs, or have skipped for want of GPUs."""
    tests: set[str] = set()
    for call in calls:
        tests.update(call.session.collected.multi_gpu)
        for process in call.session.processes:
            tests.update(event.id for event in process.all(NeedsGpus))
    return tests
