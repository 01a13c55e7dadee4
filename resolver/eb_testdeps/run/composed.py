"""Compose the pytest runs of one group: the main one, what a crash has left, the isolated tests, and the retries."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.needs import shell
from eb_testdeps.needs.view import View
from eb_testdeps.run.deaths import deaths
from eb_testdeps.run.environment import THREAD_VARIABLES, selecting
from eb_testdeps.run.gpus import Gpus
from eb_testdeps.run.ledger import FAILURES, Run
from eb_testdeps.run.outcomes import account
from eb_testdeps.run.plan import PLAN_VARIABLE, Choice
from eb_testdeps.run.ranks import blame
from eb_testdeps.run.reaper import MARK
from eb_testdeps.run.supervisor import Launch, Supervisor
from eb_testdeps.run.workers import Workers
from eb_testdeps.settings import Group


@dataclass(frozen=True)
class Prelude:
    """`pretestopts`, split so that its commands run once although pytest starts several times."""

    #: Up to the last && or semicolon.
    commands: str = ''
    #: What stands right in front of pytest: variables, or a launcher.
    prefix: str = ''
    #: The limits that the commands set, which every new shell has to set again.
    limits: str = ''


def split_prelude(text: str) -> Prelude:
    try:
        *before, last = shell.split(f'{text} pytest')
    except InputError:
        return Prelude(prefix=text)
    limits = ''.join(f'{" ".join(step.words)}; ' for step in before if step.words[:1] in (('ulimit',), ('umask',)))
    if last.depth or last.before == '|':
        return Prelude(prefix=text)
    return Prelude(text[: last.start].strip(), text[last.start :].strip(), limits)


def run_prelude(supervisor: Supervisor, prelude: Prelude, launch: Launch, scratch: Path) -> Launch | None:
    """The launch, with the folder and variables that the prelude's commands leave. None if they fail."""
    dump = scratch / 'environment'
    supervisor.run(replace(launch, command=f'set -a; {prelude.commands} env -0 >{shlex.quote(str(dump))}', purpose='setup'))
    if not dump.exists():
        return None
    env = read_environment(dump)
    own = {name: value for name, value in env.items() if name not in (MARK, PLAN_VARIABLE)}
    return replace(launch, cwd=env.get('PWD', launch.cwd), env=own)


def read_environment(dump: Path) -> dict[str, str]:
    """Read what `env -0` has written, and delete it, as it may hold secrets."""
    pairs = (os.fsdecode(entry).partition('=') for entry in dump.read_bytes().split(b'\0') if entry)
    dump.unlink()
    return {name: value for name, _, value in pairs}


def pytest_arguments(group: Group, testopts: str, cwd: str) -> str:
    """Paths are quoted, so they arrive unchanged; a pattern that names no file is expanded here."""
    paths = []
    for path in group.paths:
        pattern = os.path.join(cwd, path)
        matches = [pattern] if '::' in path else View().glob(pattern)
        paths += [path] if matches == [pattern] else [os.path.relpath(match, cwd) for match in matches]
    return ' '.join(filter(None, [shlex.join(paths), testopts.strip(), group.opts.strip()]))


@dataclass
class GroupRunner:
    supervisor: Supervisor
    group: Group
    #: All but the command, and what differs between processes.
    base: Launch
    #: The command that starts pytest, and its arguments.
    start: str
    arguments: str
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
        command = f'{self.start} {self.arguments}{option}'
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
