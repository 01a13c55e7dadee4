"""Read the ledger that the plugin and the supervisor write, while it grows or after any kind of end."""

from __future__ import annotations

import contextlib
import json
import mmap
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from eb_testdeps.inside import protocol
from eb_testdeps.inside.protocol import Event
from eb_testdeps.ledger.model import CrashOutput, Output, Process, Purpose, Run, Script, Session
from eb_testdeps.model.hints import Hint
from eb_testdeps.support.files import tail

_SUPERVISORS_FILE = 'supervisor.log'
#: Enough for the traceback of a pytest that could not start.
_TAIL_BYTES = 16_000
#: As in "bash: line 1: 4711 Segmentation fault      (core dumped) pytest".
_KILLED = re.compile(rb': line \d+: +(\d+) ([A-Z][a-z-]+(?: [a-z]+)*)')
_TIMEOUT_BANNERS = (b'++ Timeout ++', b'~~ Timeout ~~', b'\nTimeout (')


class Ledger:
    """The folder of one test step's events."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[str, Process] = {}
        self._runs: dict[int, Run] = {}
        self._offsets: dict[str, int] = {}
        self._outputs: dict[int, Output] = {}

    @classmethod
    def load(cls, folder: Path) -> Ledger:
        """Read all that is there."""
        ledger = cls(folder)
        ledger.refresh()
        for line in ledger._new_lines(folder / _SUPERVISORS_FILE, _SUPERVISORS_FILE):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                ledger._take_own(protocol.decode(line))
        return ledger

    @property
    def hides_secrets(self) -> bool:
        """False for a ledger of the first release, which has all the variables that it saw."""
        return (self.folder / protocol.START_FILE).exists()

    @property
    def has_missing_package(self) -> bool:
        """Whether a call's collection has confirmed that a package is missing."""
        return (self.folder / protocol.CONVICTED_FILE).exists()

    def note(self, event: Event) -> None:
        """Add what only the supervisor knows. With a full disk it is still known to this object."""
        self._take_own(event)
        with contextlib.suppress(OSError), open(self.folder / _SUPERVISORS_FILE, 'ab') as file:
            file.write(protocol.encode(event))

    def _take_own(self, event: object) -> None:
        if isinstance(event, protocol.RunStarted):
            self._runs[event.number] = Run(
                number=event.number,
                group=event.group,
                command=event.command,
                purpose=Purpose(event.purpose),
                hints=[Hint(**hint) for hint in event.hints],
                has_own_backend=event.has_own_backend,
                cpu_settings=event.cpu_settings,
            )
        elif isinstance(event, protocol.RunEnded):
            self._runs[event.number] = replace(self._runs[event.number], **vars(event))
        elif isinstance(event, (protocol.Died, protocol.TimedOut)):
            self._processes[event.process].take(event)

    def refresh(self, run: int | None = None) -> bool:
        """Read what is new, of one run or of all. Returns whether there was anything."""
        grown = False
        for file in os.listdir(self.folder):
            name, ending = os.path.splitext(file)
            if ending in (protocol.EVENTS_FILE, protocol.CUT_FILE) and (run is None or name.startswith(f'{run}-')):
                for line in self._new_lines(self.folder / file, name):
                    grown = True
                    self._take(name, line)
                if ending == protocol.CUT_FILE and name in self._processes:
                    self._processes[name].cut = True
        return grown

    def _take(self, name: str, line: Any) -> None:
        process = self._processes.get(name)
        try:
            event = protocol.decode(line)
        except (KeyError, TypeError, ValueError):
            if process:
                process.cut = True
            return
        if isinstance(event, protocol.Started):
            self._processes[name] = Process(name, event)
        elif process:
            process.take(event)

    def _new_lines(self, path: Path, name: str) -> list[Any]:
        """The whole lines since the last time, parsed. One that is not JSON is the last, and is None."""
        try:
            with open(path, 'rb') as file:
                file.seek(self._offsets.get(name, 0))
                data = file.read()
        except OSError:
            return []
        whole = data[: data.rfind(b'\n') + 1]
        self._offsets[name] = self._offsets.get(name, 0) + len(whole)
        with contextlib.suppress(ValueError):  # all at once is several times as fast
            return list(json.loads(b'[' + whole[:-1].replace(b'\n', b',') + b']'))
        return list(_parsed_in_turn(whole))

    def bytes_read(self, process: Process) -> int:
        """Grows with each event of that process."""
        return self._offsets[process.name]

    def processes_of(self, run: int) -> list[Process]:
        """All that a command has started so far."""
        return [process for process in self._processes.values() if process.started.run == run]

    def write_plan(self, plan: protocol.Plan, name: str) -> str:
        """Put a command's plan where its processes can read it, and return that path."""
        path = self.folder / f'{name}.plan'
        path.write_text(plan.dumps())
        return str(path)

    def remove(self) -> None:
        """Remove the whole folder."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def output_file(self, run: int) -> Path:
        """Where a command's output goes."""
        return self.folder / f'{run}.output'

    def runs(self) -> list[Run]:
        """In the order in which they ran, each with all that is known of it. Call this only between commands."""
        runs = {
            number: replace(run, sessions=[], scripts=[], output=self._output(number))
            for number, run in self._runs.items()
        }
        for script in sorted(self._scripts(), key=lambda script: script.started.time):
            if script.started.run in runs:
                runs[script.started.run].scripts.append(script)
        processes = sorted(self._processes.values(), key=lambda process: process.started.time)
        sessions = {p.name: Session(p, [], self._origin(p)) for p in processes if p.started.session == p.name}
        for process in processes:
            if process.last_words == CrashOutput():
                process.last_words = self._last_words(process)
            sessions.setdefault(process.started.session, Session(process, [], process.started)).processes.append(
                process
            )
        for session in sessions.values():
            if session.main.started.run in runs:
                runs[session.main.started.run].sessions.append(session)
        return list(runs.values())

    def _scripts(self) -> Iterator[Script]:
        for path in self.folder.glob(f'*{protocol.SCRIPT_FILE}'):
            events: dict[type, Any] = {}
            with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
                for line in _parsed_in_turn(path.read_bytes()):
                    event = protocol.decode(line)
                    events[type(event)] = event
            if started := events.get(protocol.ScriptStarted):
                status_file = path.with_suffix(protocol.STATUS_FILE)
                status = next(iter(status_file.read_bytes()), None) if status_file.exists() else None
                yield Script(started, protocol.ScriptReachedTests in events, events.get(protocol.ScriptEnded), status)

    def _origin(self, process: Process) -> protocol.Started:
        while process.started.parent in self._processes:
            process = self._processes[process.started.parent or '']
        return process.started

    def _last_words(self, process: Process) -> CrashOutput:
        stack_file = self.folder / (process.name + protocol.STACK_FILE)
        stack = tail(stack_file, 200_000)
        if process.ended_in_order and not stack:
            return CrashOutput()
        return CrashOutput(
            stack,
            stack_at_sigterm=tail(self.folder / (process.name + protocol.SIGTERM_FILE), 200_000),
            stderr=tail(self.folder / (process.name + protocol.STDERR_FILE)).strip(),
            time=stack_file.stat().st_mtime if stack else 0.0,
        )

    def _output(self, run: int) -> Output:
        if run not in self._outputs:
            path = self.output_file(run)
            text = tail(path, _TAIL_BYTES) + tail(self.folder / f'{run}-rank0.output', _TAIL_BYTES)
            self._outputs[run] = _scanned(path, text)
        return self._outputs[run]


def _scanned(path: Path, text: str) -> Output:
    """A command's output may be far too long to hold, and an early call's end lies anywhere in it."""
    try:
        with open(path, 'rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            killed = {int(pid): words.decode() for pid, words in _KILLED.findall(data)}
            return Output(text, killed, any(data.find(banner) >= 0 for banner in _TIMEOUT_BANNERS))
    except (OSError, ValueError):  # an empty file cannot be mapped
        return Output(text)


def _parsed_in_turn(data: bytes) -> Iterator[Any]:
    for line in data.splitlines():
        try:
            yield json.loads(line)
        except ValueError:
            yield None
            return
