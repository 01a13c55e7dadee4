"""Run the commands of one test step, write down how each ends, and leave no process behind."""

from __future__ import annotations

import contextlib
import signal
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FrameType

from eb_testdeps.inside import protocol
from eb_testdeps.ledger.model import Purpose
from eb_testdeps.ledger.reading import Ledger
from eb_testdeps.model.profile import Profile
from eb_testdeps.run import reaper
from eb_testdeps.run.job import Console
from eb_testdeps.run.launch import Launch
from eb_testdeps.run.shell import Shell
from eb_testdeps.run.tally import Tally
from eb_testdeps.run.timeouts import Timeouts
from eb_testdeps.run.watch import POLL_SECONDS, Stop, Watch
from eb_testdeps.shell.reader import as_written
from eb_testdeps.support.processes import signal_name

#: How long a launcher gets to end its ranks, and a command's last output gets to arrive.
GRACE_SECONDS = 3
_CANCELLING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
#: pytest's exit status after Ctrl-C.
_PYTEST_INTERRUPTED = 2
#: Takes the place of the command's number in the mark of `pretestopts`, whose processes live until the step ends.
_SETUP_NUMBER = 0


@dataclass(frozen=True)
class _RunningCommand:
    launch: Launch
    #: The shell text that really runs, which a site's hook may have changed.
    text: str
    shell: Shell
    watch: Watch
    #: What `reaper` knows the command's processes by.
    mark: str | None


class Supervisor:
    """Starts each command, and watches it to its end.

    With `report_only`, it ends nothing that stock EasyBuild would let run. `deadline` is when to stop the tests, by
    `time.monotonic`.
    """

    def __init__(
        self, ledger: Ledger, console: Console, profile: Profile, tally: Tally, report_only: bool, deadline: float
    ) -> None:
        self.ledger = ledger
        #: The first signal that we have received.
        self.signal: int | None = None
        #: The exit status of `runtest`, once that has ended.
        self.shell_status: int | None = None
        self._console = console
        self._profile = profile
        self._tally = tally
        self._report_only = report_only
        self._deadline = deadline
        self._step_id = uuid.uuid4().hex
        self._commands_started = 0

    @property
    def reason_to_give_up(self) -> str:
        """Why it makes no sense to go on with the tests; empty while it does."""
        if time.monotonic() > self._deadline:
            return 'the time is used up'
        if self._report_only:
            return ''
        return self._tally.reason_to_give_up

    @property
    def stopping(self) -> bool:
        """Whether no further command is to start."""
        return bool(self.signal or self.reason_to_give_up) or self.ledger.has_missing_package

    @contextlib.contextmanager
    def deferring_signals(self) -> Iterator[None]:
        """Only note signals while the block runs, so that the record still gets written.

        The end of the block also ends the processes that `pretestopts` has started.
        """
        previous_handlers = {}
        if threading.current_thread() is threading.main_thread():  # no other thread can set a handler
            for signum in _CANCELLING_SIGNALS:
                if signal.getsignal(signum) != signal.SIG_IGN:
                    previous_handlers[signum] = signal.signal(signum, self._note_signal)
        try:
            yield
        finally:
            self._console.progress.clear()
            if not self._report_only:
                reaper.end_all(set(), self._mark(_SETUP_NUMBER))
            for signum, handler in previous_handlers.items():
                signal.signal(signum, handler)

    def run(self, launch: Launch) -> int:
        """Run a command to its end, and return its number in the ledger."""
        self._commands_started += 1
        number = self._commands_started
        command = self._start(launch, number)
        try:
            stop = self._wait_for(command)
            command.watch.note_end(command.shell.status, stop)
        finally:
            self._console.progress.clear()
            output_files = sorted(self.ledger.folder.glob(f'{number}[.-]*output'))
            self._console.after(command.text, command.shell.status, output_files)
        return number

    def _note_signal(self, signum: int, frame: FrameType | None) -> None:
        if self.signal is None:
            self.signal = signum

    def _mark(self, number: int) -> str | None:
        """The mark for the processes of one command. In report mode, the tests get no such variable."""
        if self._report_only:
            return None
        return f'{self._step_id}-{number}'

    def _start(self, launch: Launch, number: int) -> _RunningCommand:
        text = self._console.before(launch.command)
        backend = self._profile.backend
        started = protocol.RunStarted(
            number=number,
            group=launch.group,
            command=text,
            purpose=launch.purpose.value,
            hints=[vars(hint) for hint in self._profile.hints],
            has_own_backend=backend is not None and backend.is_own,
            cpu_settings=launch.cpu_settings,
        )
        watch = Watch(self.ledger, started)

        env = dict(launch.env)
        mark = self._mark(_SETUP_NUMBER if launch.purpose is Purpose.SETUP else number)
        if mark:
            env[reaper.MARK_VARIABLE] = mark
        if launch.plan is not None:
            plan = replace(launch.plan, run=number, ledger=str(self.ledger.folder))
            env[protocol.PLAN_VARIABLE] = self.ledger.write_plan(plan, str(number))
        shell = Shell(text, launch.cwd, env, self.ledger.output_file(number))
        return _RunningCommand(launch, text, shell, watch, mark)

    def _wait_for(self, command: _RunningCommand) -> Stop | None:
        """Watch a command until it ends, and clean up after it. Returns why we have stopped it, if we have."""
        shell = command.shell
        is_shell_string = command.launch.purpose is Purpose.SHELL
        stop = None
        try:
            with reaper.watchdog(shell.pid, command.mark):
                stop = self._poll(command)
        except Exception:
            # A bug of ours must not cost `runtest` its result, so that command may run to its end.
            while is_shell_string and not self.signal:
                if shell.wait(POLL_SECONDS):
                    break
            raise
        finally:
            if is_shell_string and not stop:
                self.shell_status = shell.status
            _clean_up(command, was_stopped=stop is not None)
        return stop

    def _poll(self, command: _RunningCommand) -> Stop | None:
        """Follow a command's tests. Returns None when it has ended, or the reason why it must be stopped."""
        shell = command.shell
        watch = command.watch
        timeouts = Timeouts(command.launch, watch, shell, command.mark, self._tally)
        while True:
            has_ended = shell.wait(POLL_SECONDS) and not self._goes_on_in_background(command)
            if has_ended and _means_cancelled(shell.status):
                time.sleep(POLL_SECONDS * 2)  # a scheduler signals all processes, and perhaps us last
            self._count_new_tests(command)
            if self.signal:
                watch.ask_for_stacks()
                return Stop(signal_name(self.signal))

            for process in watch.note_deaths(has_ended):
                if process.busy_with:
                    self._tally.count(command.launch.group, process.busy_with, 'crashed')
            if self.ledger.has_missing_package and (has_ended or watch.has_call_ended_with_collection_errors()):
                return Stop('a package that the tests import is missing')
            if has_ended:
                return None

            if self.reason_to_give_up:
                watch.ask_for_stacks()
                return Stop(self.reason_to_give_up)
            stop = timeouts.enforce()
            if stop:
                return stop
            self._show_progress(watch)

    def _count_new_tests(self, command: _RunningCommand) -> None:
        launch = command.launch
        are_first_tries = launch.purpose in (Purpose.MAIN, Purpose.RESUME)
        for news in command.watch.read():
            self._tally.expect(launch.group, news.collected)
            for attempt in news.attempts:
                self._tally.count(launch.group, attempt.id, attempt.outcome)
            is_first_rank = not news.process.started.rank
            if are_first_tries and is_first_rank:
                self._tally.look_for_common_cause(news.attempts)

    def _show_progress(self, watch: Watch) -> None:
        tally = self._tally
        total = None if tally.has_grown else tally.total
        self._console.progress.update(tally.done, total, tally.failures, watch.longest_activity())

    def _goes_on_in_background(self, command: _RunningCommand) -> bool:
        """Whether we have to wait for processes that `runtest` has left behind.

        Stock EasyBuild waits for every process that holds the command's output open. We wait only for tests.
        """
        if command.launch.purpose is not Purpose.SHELL or command.shell.wait_for_output(POLL_SECONDS):
            return False
        return self._report_only or as_written(command.text).tests_in_background or command.watch.has_running_pytest()


def _means_cancelled(status: int | None) -> bool:
    """Whether a command may have this exit status because a cancelling signal has reached it."""
    for signum in _CANCELLING_SIGNALS:
        if status in (-signum, 128 + signum):  # as Python and as a shell report a signal
            return True
    return status == _PYTEST_INTERRUPTED


def _clean_up(command: _RunningCommand, was_stopped: bool) -> None:
    """End the processes that a command has left, and wait for the rest of its output.

    What `pretestopts` has started in the background, such as a server for the tests, lives on.
    """
    shell = command.shell
    plan = command.launch.plan
    is_setup = command.launch.purpose is Purpose.SETUP
    ends_leftovers = command.mark is not None and not is_setup
    if was_stopped or shell.status is None or ends_leftovers:
        grace = 0
        if was_stopped and plan is not None and plan.ranks:
            grace = GRACE_SECONDS
        reaper.end_all(shell.roots, command.mark, grace)
    shell.wait_for_output(POLL_SECONDS if is_setup else GRACE_SECONDS)
