"""Run the commands of one test step, write down how each ends, and leave no process behind."""

from __future__ import annotations

import contextlib
import math
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from types import FrameType

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.model.profile import Profile
from eb_testdeps.run import reaper
from eb_testdeps.run.job import Console, Launch
from eb_testdeps.run.shell import Shell
from eb_testdeps.run.tally import Tally
from eb_testdeps.run.timeouts import Timeouts
from eb_testdeps.run.watch import POLL_SECONDS, Stop, Watch
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import signal_name

GRACE_SECONDS = 3
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
#: How a command ends if one of those has reached it: by the signal, as a shell reports it, or as pytest does.
_SIGNALLED = (*(-number for number in _SIGNALS), *(128 + number for number in _SIGNALS), 2)


class Supervisor:
    """Starts each command, and watches it to its end.

    With `report_only`, it ends nothing that stock EasyBuild would let run. `deadline` is as in `RunOptions`.
    """

    def __init__(
        self,
        ledger: Ledger,
        console: Console,
        profile: Profile,
        report_only: bool = False,
        deadline: float = math.inf,
        tally: Tally | None = None,
    ) -> None:
        self.ledger = ledger
        #: The signal that we have received.
        self.signal: int | None = None
        #: The exit status of the shell string, once it has ended.
        self.shell_status: int | None = None
        self._console, self._profile, self._tally = console, profile, tally or Tally()
        self._mark = None if report_only else uuid.uuid4().hex
        self._runs = 0
        self._deadline = deadline

    @property
    def gave_up(self) -> str:
        """Why we have stopped the tests as hopeless; empty if we have not."""
        if time.monotonic() > self._deadline:
            return 'the time is used up'
        return self._tally.hopeless if self._mark else ''

    @property
    def stopping(self) -> bool:
        """Whether no further command is to start."""
        return bool(self.signal or self.gave_up) or self.ledger.has_missing_package

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        """Hold back signals until the record is written, and then end what `pretestopts` has started."""

        def note(number: int, _: FrameType | None) -> None:
            self.signal = self.signal or number

        is_main = threading.current_thread() is threading.main_thread()
        handled = [number for number in _SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, note) for number in handled}
        try:
            yield
        finally:
            self._console.progress.clear()
            if self._mark:
                reaper.end_all(set(), f'{self._mark}-0')
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, launch: Launch) -> int:
        """Run a command, and return its number in the ledger.

        What `pretestopts` starts lives until the end of the step.
        """
        self._runs += 1
        number, is_setup, folder = self._runs, launch.purpose is Purpose.SETUP, self.ledger.folder
        plan = replace(launch.plan, run=number, ledger=str(folder))
        launch = replace(launch, command=self._console.before(launch.command), plan=plan)
        watch = self._start_watch(number, launch)
        mark = self._mark and f'{self._mark}-{0 if is_setup else number}'
        env = {**launch.env, reaper.MARK: mark} if mark else dict(launch.env)
        if not is_setup:
            env[protocol.PLAN_VARIABLE] = self.ledger.write_plan(plan, str(number))
        shell = Shell(launch.command, launch.cwd, env, self.ledger.output_file(number))
        try:
            stop = self._see_through(launch, shell, watch, mark)
            watch.note_end(shell.status, stop)
        finally:
            self._console.progress.clear()
            self._console.after(launch.command, shell.status, sorted(folder.glob(f'{number}[.-]*output')))
        return number

    def _start_watch(self, number: int, launch: Launch) -> Watch:
        backend = self._profile.backend
        started = protocol.RunStarted(
            number=number,
            group=launch.group,
            command=launch.command,
            purpose=launch.purpose.value,
            hints=[vars(hint) for hint in self._profile.hints],
            has_own_backend=backend is not None and backend.is_own,
            cpu_settings=launch.cpu_settings,
        )
        return Watch(self.ledger, started)

    def _see_through(self, launch: Launch, shell: Shell, watch: Watch, mark: str | None) -> Stop | None:
        """Returns why we have stopped the command, if we have."""
        stop = None
        try:
            with reaper.watchdog(shell.pid, mark):
                stop = self._poll(launch, shell, watch, Timeouts(launch, watch, shell, mark, self._tally))
        except Exception:
            # A fault of ours must not cost a shell string its result.
            while launch.purpose is Purpose.SHELL and not self.signal and not shell.wait(POLL_SECONDS):
                pass
            raise
        finally:
            if launch.purpose is Purpose.SHELL and not stop:
                self.shell_status = shell.status
            if stop or shell.status is None or mark and launch.purpose is not Purpose.SETUP:
                reaper.end_all(shell.roots, mark, GRACE_SECONDS if stop and launch.plan.ranks else 0)
            shell.wait_for_output(POLL_SECONDS if launch.purpose is Purpose.SETUP else GRACE_SECONDS)
        return stop

    def _poll(self, launch: Launch, shell: Shell, watch: Watch, timeouts: Timeouts) -> Stop | None:
        while True:
            has_ended = shell.wait(POLL_SECONDS) and not self._goes_on_in_background(launch, shell, watch)
            if has_ended and shell.status in _SIGNALLED:
                time.sleep(POLL_SECONDS * 2)  # a scheduler signals all processes, and perhaps us last
            self._count_new_tests(launch, watch)
            if self.signal:
                watch.ask_for_stacks()
                return Stop(signal_name(self.signal))
            for process in watch.note_deaths(has_ended):
                if process.busy_with:
                    self._tally.count(launch.group, process.busy_with, 'crashed')
            if self.ledger.has_missing_package and (has_ended or watch.has_ended_call()):
                return Stop('a package that the tests import is missing')
            if has_ended:
                return None
            if self.gave_up:
                watch.ask_for_stacks()
                return Stop(self.gave_up)
            if stop := timeouts.enforce():
                return stop
            tally = self._tally
            total = None if tally.has_grown else tally.total
            self._console.progress.update(tally.done, total, tally.failures, watch.longest_activity())

    def _count_new_tests(self, launch: Launch, watch: Watch) -> None:
        are_first_tries = launch.purpose in (Purpose.MAIN, Purpose.RESUME)
        for process, collected, attempts in watch.read():
            self._tally.expect(launch.group, collected)
            for attempt in attempts:
                self._tally.count(launch.group, attempt.id, attempt.outcome)
            if are_first_tries and not process.started.rank:
                self._tally.weigh_causes(attempts)

    def _goes_on_in_background(self, launch: Launch, shell: Shell, watch: Watch) -> bool:
        """Stock EasyBuild waits for all that holds the command's output open. We wait only for tests."""
        if launch.purpose is not Purpose.SHELL or shell.wait_for_output(POLL_SECONDS):
            return False
        return not self._mark or as_written(launch.command).tests_in_background or watch.has_running_pytest()
