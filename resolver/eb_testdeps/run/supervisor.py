"""Start a command, and watch its pytest processes from outside: for hangs, deaths and signals."""

from __future__ import annotations

import contextlib
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import FrameType

from eb_testdeps.processes import signal_name
from eb_testdeps.run import reaper
from eb_testdeps.run.job import Console
from eb_testdeps.run.ledger import FAILURES, Ledger, Process
from eb_testdeps.run.machine import Machine
from eb_testdeps.run.plan import PLAN_VARIABLE, Plan

POLL_SECONDS = 0.2
#: For pytest's start, for collecting one file, and for its exit.
DEFAULT_STARTUP_TIMEOUT = 1800
#: A run stops once this many tests have crashed or hung and they are nine in ten, or after the second number in a row.
CRASHES_AT_START, CRASHES_IN_A_ROW = 10, 50
GRACE_SECONDS = 3
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


@dataclass(frozen=True)
class Launch:
    command: str
    cwd: str
    env: Mapping[str, str]
    plan: Plan
    purpose: str
    group: str = ''
    timeout: float | None = None
    startup_timeout: float | None = None


class Supervisor:
    """With `hands_off`, it ends nothing that stock EasyBuild would let run."""

    def __init__(self, ledger: Ledger, console: Console, hands_off: bool = False) -> None:
        self.ledger = ledger
        #: The signal that we have received.
        self.signal: int | None = None
        self.gave_up = ''
        self._console, self._progress, self._machine = console, console.progress, Machine()
        self._mark = None if hands_off else uuid.uuid4().hex
        self._runs = 0
        self._oom_kills = self._machine.oom_kills()
        self._kept: set[int] = set()
        self._total: set[tuple[str, str]] = set()
        self._done: dict[tuple[str, str], bool] = {}
        self._failures = self._crashes = self._tried = 0
        self._recent: deque[bool] = deque(maxlen=CRASHES_IN_A_ROW)

    @property
    def stopping(self) -> bool:
        return bool(self.signal or self.gave_up)

    @contextlib.contextmanager
    def in_charge(self) -> Iterator[None]:
        """Hold back signals until the record is written, and leave no process behind."""

        def note(number: int, _: FrameType | None) -> None:
            self.signal = self.signal or number

        is_main = threading.current_thread() is threading.main_thread()
        handled = [number for number in _SIGNALS if is_main and signal.getsignal(number) != signal.SIG_IGN]
        previous = {number: signal.signal(number, note) for number in handled}
        try:
            yield
        finally:
            self._progress.clear()
            if self._mark:
                reaper.end_all(self._kept, f'{self._mark}-0')
            for number, handler in previous.items():
                signal.signal(number, handler)

    def run(self, launch: Launch) -> int:
        """Returns the run's number in the ledger. What a run of the purpose 'setup' starts lives until the end."""
        self._runs += 1
        number, is_setup = self._runs, launch.purpose == 'setup'
        command = self._console.before(launch.command)
        self.ledger.note('run', number=number, group=launch.group, command=command, purpose=launch.purpose)
        mark = self._mark and f'{self._mark}-{0 if is_setup else number}'
        env = {**launch.env, **({reaper.MARK: mark} if mark else {})}
        if not is_setup:
            env[PLAN_VARIABLE] = str(launch.plan.write(self.ledger.folder, number))
        began = time.monotonic()
        with open(self.ledger.output_file(number), 'wb') as output:
            shell = subprocess.Popen(
                [shutil.which('bash') or '/bin/bash', '-c', command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                cwd=launch.cwd,
                env=env,
                start_new_session=True,
            )
        stopped = 'an error in eb-testdeps'
        with reaper.watchdog(shell.pid):
            try:
                stopped = _Watch(self, launch, number, shell, mark).until_done()
            finally:
                if stopped or mark and not is_setup:
                    reaper.end_all({shell.pid}, mark, GRACE_SECONDS if stopped and launch.plan.ranks else 0)
                else:
                    self._kept.add(shell.pid)
        self.ledger.refresh(number)
        self.ledger.note('exit', number=number, status=shell.poll(), seconds=time.monotonic() - began, stopped=stopped)
        self._progress.clear()
        self._console.after(command, shell.poll(), sorted(self.ledger.folder.glob(f'{number}[.-]*output')))
        return number

    def count(self, group: str, test: str, outcome: str) -> None:
        failed = outcome in FAILURES
        self._failures += failed - self._done.get((group, test), False)
        first_time = (group, test) not in self._done
        self._done[group, test] = failed
        if first_time and outcome != 'skipped':
            crashed = outcome in ('crashed', 'timeout')
            self._tried += 1
            self._crashes += crashed
            self._recent.append(crashed)
            if crashed and self._mark and self._crashes >= CRASHES_AT_START:
                if self._crashes >= 0.9 * self._tried:
                    self.gave_up = f'{self._crashes} of the first {self._tried} tests crashed or hung'
                elif sum(self._recent) == CRASHES_IN_A_ROW:
                    self.gave_up = f'{CRASHES_IN_A_ROW} tests in a row crashed or hung'

    def expect(self, group: str, tests: list[str]) -> None:
        self._total.update((group, test) for test in tests)

    def show_progress(self) -> None:
        self._progress.update(len(self._done), len(self._total), self._failures)

    def killed_for_memory(self) -> bool:
        """Whether the cgroup's counter has risen since we last asked."""
        before, self._oom_kills = self._oom_kills, self._machine.oom_kills()
        return self._oom_kills > before


class _Watch:
    """One run. Times are taken from our own clock, so they hold for processes on other nodes too."""

    def __init__(
        self, supervisor: Supervisor, launch: Launch, number: int, shell: subprocess.Popen[bytes], mark: str | None
    ):
        self._supervisor, self._ledger, self._launch = supervisor, supervisor.ledger, launch
        self._number, self._shell, self._mark = number, shell, mark
        self._host = socket.gethostname()
        self._counted: dict[str, int] = {}
        self._expected: set[str] = set()
        self._since: dict[str, tuple[int, float]] = {}
        self._gone_since: dict[str, float] = {}
        self._last_news = time.monotonic()

    def until_done(self) -> str:
        """Returns why the run must be stopped, or '' if it has ended by itself."""
        supervisor = self._supervisor
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._shell.wait(POLL_SECONDS)
            ended = self._shell.returncode is not None
            if ended and self._shell.returncode in (s for number in _SIGNALS for s in (-number, 128 + number, 2)):
                time.sleep(POLL_SECONDS * 2)  # a scheduler signals all processes, and perhaps us last
            # Who is gone is settled before reading, so that a process's last lines are never missed.
            gone = {p.name for p in self._open() if self._is_local(p) and not reaper.is_alive(p.get('start', 'pid'))}
            self._read()
            if supervisor.signal:
                return signal_name(supervisor.signal)
            self._bury(gone, ended)
            if ended:
                return ''
            if reason := supervisor.gave_up or self._end_hangs():
                return reason
            supervisor.show_progress()

    def _open(self) -> list[Process]:
        processes = self._ledger.of_run(self._number)
        return [p for p in processes if not p.ended_in_order and not p.cut and 'dead' not in p.events]

    def _is_local(self, process: Process) -> bool:
        return bool(process.get('start', 'host') == self._host)

    def _read(self) -> None:
        now = time.monotonic()
        if self._ledger.refresh(self._number):
            self._last_news = now
        for process in self._ledger.of_run(self._number):
            if 'collected' in process.events and process.name not in self._expected:
                self._expected.add(process.name)
                tests = process.get('collected', 'tests') + process.get('collected', 'isolated')
                self._supervisor.expect(self._launch.group, tests)
            for attempt in process.attempts[self._counted.get(process.name, 0) :]:
                self._supervisor.count(self._launch.group, attempt.id, attempt.outcome)
            self._counted[process.name] = len(process.attempts)
            if self._since.get(process.name, (None,))[0] != process.offset:
                self._since[process.name] = process.offset, now

    def _bury(self, gone: set[str], ended: bool) -> None:
        now = time.monotonic()
        for process in self._open():
            if ended:
                dead = not self._is_local(process) or not reaper.is_alive(process.get('start', 'pid'))
            else:  # with a delay, in case the signal that ended it is on its way to us
                dead = process.name in gone and now - self._gone_since.setdefault(process.name, now) > POLL_SECONDS
            if dead:
                memory = self._is_local(process) and self._supervisor.killed_for_memory()
                when = time.time() - now + self._gone_since.get(process.name, now)
                self._ledger.note('dead', process=process.name, time=when, out_of_memory=memory)
                if process.busy_with:
                    self._supervisor.count(self._launch.group, process.busy_with, 'crashed')

    def _end_hangs(self) -> str:
        launch, now = self._launch, time.monotonic()
        processes = [p for p in self._open() if 'timeout' not in p.events and p.name not in self._gone_since]
        hung = [p for p in processes if p.running and launch.timeout and now - self._since[p.name][1] > launch.timeout]
        for process in hung:
            self._time_out(process, launch.timeout)
        if any('rank' in process.events['start'] or not self._is_local(process) for process in hung):
            return 'a test timed out'  # the other ranks would wait for ever
        everyone = self._ledger.of_run(self._number)
        if not launch.startup_timeout or any(p.running for p in processes) or any(p.cut for p in everyone):
            return ''
        # Between its pytest calls, a shell string may do what it likes.
        in_pytest = launch.purpose not in ('shell', 'setup') or any(
            reaper.is_alive(p.get('start', 'pid')) for p in everyone
        )
        if in_pytest and now - self._last_news > launch.startup_timeout:
            for process in processes:
                if process.busy_with:
                    self._time_out(process, launch.startup_timeout)
            return f'pytest made no progress outside a test for {launch.startup_timeout:g} s'
        return ''

    def _time_out(self, process: Process, limit: float | None) -> None:
        pid, offset = process.get('start', 'pid'), process.offset
        ours = self._is_local(process) and pid in reaper.members({self._shell.pid}, self._mark)
        if ours:
            reaper.send({pid}, signal.SIGRTMAX - 1)  # makes it write its Python stack
            time.sleep(POLL_SECONDS)
            reaper.send({pid}, signal.SIGSTOP)
        self._ledger.refresh(self._number)
        if process.offset != offset:  # it has finished at the last moment
            reaper.send({pid} if ours else set(), signal.SIGCONT)
            self._since[process.name] = process.offset, time.monotonic()
            return
        self._ledger.note('timeout', process=process.name, seconds=limit, time=time.time())
        self._supervisor.count(self._launch.group, process.busy_with or '', 'timeout')
        self._last_news = time.monotonic()
        if ours:
            reaper.send(reaper.with_descendants({pid}), signal.SIGKILL)
