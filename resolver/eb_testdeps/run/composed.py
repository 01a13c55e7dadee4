"""Compose the pytest runs of one group: the main one, what a crash has left, the isolated tests, and the retries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from eb_testdeps.run.deaths import deaths
from eb_testdeps.run.environment import THREAD_VARIABLES, selecting
from eb_testdeps.run.gpus import Gpus
from eb_testdeps.run.ledger import FAILURES, Run
from eb_testdeps.run.outcomes import account
from eb_testdeps.run.plan import Choice
from eb_testdeps.run.ranks import blame
from eb_testdeps.run.supervisor import Launch, Supervisor
from eb_testdeps.run.workers import Workers
from eb_testdeps.settings import Group


@dataclass
class GroupRunner:
    supervisor: Supervisor
    group: Group
    #: All but the command, and what differs between processes.
    base: Launch
    command: str
    workers: Workers
    #: The GPUs to hand out; None to leave their variables alone.
    gpus: Gpus | None
    has_xdist: bool
    #: `testopts` has a -n of its own.
    own_workers: bool
    bounds_threads: bool = True

    def run(self, retries: int) -> None:
        choice = self.base.plan.choice
        isolated = dict.fromkeys(self._complete('main', choice, self.workers.count))
        self._alone(isolated, 'isolated')
        for _ in range(retries):
            tests = account(self.supervisor.ledger, [self.group.name]).tests
            failed = [test.id if not test.uncollected else test.file for test in tests if test.outcome in FAILURES]
            together = [test for test in failed if test not in isolated]
            # A worker pays for itself only with enough to do.
            workers = max(1, min(self.workers.count, len(together) // 10))
            late = self._complete('retry', _only(together, choice), workers) if together else []
            self._alone([test for test in failed if test in isolated], 'retry')
            self._alone([test for test in late if test not in isolated], 'isolated')
            isolated.update(dict.fromkeys(late))
            if not failed:
                break

    def _alone(self, tests: Iterable[str], purpose: str) -> None:
        for test in tests:
            if not self.supervisor.stopping:
                self._launch(purpose, _only([test], self.base.plan.choice), 1, alone=True)

    def _complete(self, purpose: str, choice: Choice, workers: int) -> list[str]:
        """Run the chosen tests, starting anew after each death. Returns those that were set aside to run alone."""
        isolated: list[str] = []
        while not self.supervisor.stopping:
            number = self._launch(purpose, choice, workers)
            run = next(run for run in self.supervisor.ledger.runs() if run.number == number)
            isolated += [test for session in run.sessions for test in session.first('collected').get('isolated', ())]
            following = _what_is_left(self.supervisor, run, choice)
            if following is None:
                break
            purpose, choice = 'resume', following
        return isolated

    def _launch(self, purpose: str, choice: Choice, workers: int, alone: bool = False) -> int:
        base, gpus = self.base, self.gpus
        slots = []
        for number, cpus in enumerate(self.workers.cpus):
            own = selecting(gpus, gpus.devices[number % len(gpus.devices)]) if gpus and gpus.devices else {}
            slots.append({'env': own, 'cpus': cpus if self.bounds_threads else ()})
        threads = dict.fromkeys(THREAD_VARIABLES if self.bounds_threads else (), str(self.workers.threads))
        first: Mapping[str, str] = selecting(gpus, *gpus.devices[:1]) if gpus and gpus.devices else {}
        # -n comes last, to win over the project's addopts and, for a test that runs alone, over testopts.
        we_decide = not self.own_workers or alone
        option = f' -n {workers if workers > 1 else 0}' if self.has_xdist and we_decide else ''
        cpus = self.workers.cpus[0] if workers == 1 and we_decide and self.bounds_threads else ()
        plan = replace(base.plan, choice=choice, isolate=() if alone else base.plan.isolate, slots=slots, cpus=cpus)
        command = self.command + option
        env = {**threads, **base.env, **first}
        return self.supervisor.run(replace(base, command=command, env=env, plan=plan, purpose=purpose))


def _only(tests: Sequence[str], choice: Choice) -> Choice:
    return replace(choice, select=tests, only_files=sorted({test.partition('::')[0] for test in tests}))


def _what_is_left(supervisor: Supervisor, run: Run, choice: Choice) -> Choice | None:
    """What to run after a death. None if there was none, nothing is left, or this run brought us no further."""
    culprit, died = blame(run, deaths(supervisor.ledger, run))
    if not died and not culprit:
        return None
    done: set[str] = {death.attempt.id for death in died if death.process.running}
    finished = []
    for session in run.sessions:
        attempts = [attempt for process in session.processes for attempt in process.attempts]
        done.update(attempt.id for attempt in attempts if attempt.outcome in FAILURES)
        finished.append({attempt.id for attempt in attempts})
    done.update(set.intersection(*finished))
    collected = run.sessions[0].first('collected')
    if any(session.main.get('finish', 'stopped') for session in run.sessions):  # -x or --maxfail
        return None
    if collected:
        left = [test for test in collected['tests'] if test not in done]
        return _only(left, choice) if left and done else None
    fatal_files = {death.attempt.id for death in died if death.attempt.id} - set(choice.skip_files)
    return replace(choice, skip_files=[*choice.skip_files, *fatal_files]) if fatal_files else None
