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

_SUPERVISOR_FILE = 'supervisor.log'
#: Enough for the traceback of a pytest that could not start.
_OUTPUT_TAIL_BYTES = 16_000
_STACK_BYTES = 200_000
#: As in "bash: line 1: 4711 Segmentation fault      (core dumped) pytest".
_KILLED_CHILD = re.compile(rb': line \d+: +(\d+) ([A-Z][a-z-]+(?: [a-z]+)*)')
#: What pytest-timeout and faulthandler print at a timeout.
_TIMEOUT_BANNERS = (b'++ Timeout ++', b'~~ Timeout ~~', b'\nTimeout (')


class Ledger:
    """The folder with the events of one test step. Each test process has a file there, and so has the supervisor."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[str, Process] = {}
        self._runs: dict[int, Run] = {}
        #: How far each file has been read, by the name of its process.
        self._offsets: dict[str, int] = {}
        self._outputs: dict[int, Output] = {}

    @classmethod
    def load(cls, folder: Path) -> Ledger:
        """Read the whole ledger of a run that is over."""
        ledger = cls(folder)
        ledger.refresh()
        for line in ledger._read_new_lines(folder / _SUPERVISOR_FILE, _SUPERVISOR_FILE):
            with contextlib.suppress(KeyError, TypeError, ValueError):
                ledger._add_supervisor_event(protocol.decode(line))
        return ledger

    @property
    def hides_secrets(self) -> bool:
        """Whether secret variables were kept out. A ledger of the first release has all the variables that it saw."""
        return (self.folder / protocol.START_FILE).exists()

    @property
    def has_missing_package(self) -> bool:
        """Whether a call's collection has confirmed that a package is missing."""
        return (self.folder / protocol.MISSING_PACKAGE_FILE).exists()

    def note(self, event: Event) -> None:
        """Add an event of the supervisor's. If the disk is full, this object still knows of it."""
        self._add_supervisor_event(event)
        with contextlib.suppress(OSError), open(self.folder / _SUPERVISOR_FILE, 'ab') as file:
            file.write(protocol.encode(event))

    def refresh(self, run: int | None = None) -> bool:
        """Read the new events of one command's processes, or of all. Return whether there were any."""
        has_grown = False
        for file_name in os.listdir(self.folder):
            name, suffix = os.path.splitext(file_name)
            if suffix not in (protocol.EVENTS_FILE, protocol.CUT_FILE):
                continue
            if run is not None and not name.startswith(f'{run}-'):
                continue
            for line in self._read_new_lines(self.folder / file_name, name):
                has_grown = True
                self._add_process_event(name, line)
            if suffix == protocol.CUT_FILE and name in self._processes:
                self._processes[name].is_truncated = True
        return has_grown

    def bytes_read(self, process: Process) -> int:
        """How much of a process's file has been read. This grows with each event, and so shows progress."""
        return self._offsets[process.name]

    def processes_of(self, run: int) -> list[Process]:
        """The processes that a command has started so far."""
        return [process for process in self._processes.values() if process.started.run == run]

    def runs(self) -> list[Run]:
        """The commands in order, each with its sessions, scripts and output. Call this only between commands."""
        runs = {}
        for number, run in self._runs.items():
            runs[number] = replace(run, sessions=[], scripts=[], output=self._output_of(number))
        for script in self._scripts():
            if script.started.run in runs:
                runs[script.started.run].scripts.append(script)
        for session in self._sessions():
            if session.main.started.run in runs:
                runs[session.main.started.run].sessions.append(session)
        return list(runs.values())

    def write_plan(self, plan: protocol.Plan, name: str) -> str:
        """Put a command's plan where its processes can read it, and return that path."""
        path = self.folder / f'{name}.plan'
        path.write_text(plan.dumps())
        return str(path)

    def output_file(self, run: int) -> Path:
        """The file for a command's output."""
        return self.folder / f'{run}.output'

    def remove(self) -> None:
        """Remove the whole folder."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def _read_new_lines(self, path: Path, name: str) -> list[Any]:
        """Parse the whole lines that a file has gained. A line that is not JSON gives None, and ends the list."""
        offset = self._offsets.get(name, 0)
        try:
            with open(path, 'rb') as file:
                file.seek(offset)
                data = file.read()
        except OSError:
            return []
        whole_lines = data[: data.rfind(b'\n') + 1]
        self._offsets[name] = offset + len(whole_lines)
        # Parsing all lines as one array is several times as fast.
        array = b'[' + whole_lines[:-1].replace(b'\n', b',') + b']'
        with contextlib.suppress(ValueError):
            return list(json.loads(array))
        return list(_parse_line_by_line(whole_lines))

    def _add_process_event(self, name: str, line: Any) -> None:
        process = self._processes.get(name)
        try:
            event = protocol.decode(line)
        except (KeyError, TypeError, ValueError):
            if process:
                process.is_truncated = True
            return
        if isinstance(event, protocol.Started):
            self._processes[name] = Process(name, event)
        elif process:
            process.add_event(event)

    def _add_supervisor_event(self, event: object) -> None:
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
            self._processes[event.process].add_event(event)

    def _sessions(self) -> list[Session]:
        """Group the processes into sessions, in the order of their start."""
        processes = sorted(self._processes.values(), key=lambda process: process.started.time)
        sessions = {}
        for process in processes:
            if process.started.session == process.name:
                sessions[process.name] = Session(main=process, processes=[], origin=self._origin_of(process))
        for process in processes:
            if process.crash_output == CrashOutput():
                process.crash_output = self._read_crash_output(process)
            name = process.started.session
            if name not in sessions:  # a worker whose controller has left no events
                sessions[name] = Session(main=process, processes=[], origin=process.started)
            sessions[name].processes.append(process)
        return list(sessions.values())

    def _origin_of(self, process: Process) -> protocol.Started:
        """The start of the outermost pytest process that has led to this one."""
        started = process.started
        while started.parent is not None and started.parent in self._processes:
            started = self._processes[started.parent].started
        return started

    def _read_crash_output(self, process: Process) -> CrashOutput:
        stack_file = self.folder / (process.name + protocol.STACK_FILE)
        stack = tail(stack_file, _STACK_BYTES)
        if process.ended_in_order and not stack:
            return CrashOutput()
        return CrashOutput(
            stack,
            stack_at_sigterm=tail(self.folder / (process.name + protocol.SIGTERM_FILE), _STACK_BYTES),
            stderr=tail(self.folder / (process.name + protocol.STDERR_FILE)).strip(),
            time=stack_file.stat().st_mtime if stack else 0.0,
        )

    def _scripts(self) -> list[Script]:
        """The test scripts, in the order of their start."""
        scripts = []
        for path in self.folder.glob(f'*{protocol.SCRIPT_FILE}'):
            if script := _read_script(path):
                scripts.append(script)
        return sorted(scripts, key=lambda script: script.started.time)

    def _output_of(self, run: int) -> Output:
        if run not in self._outputs:
            self._outputs[run] = _read_output(self.output_file(run), self.folder / f'{run}-rank0.output')
        return self._outputs[run]


def _read_script(path: Path) -> Script | None:
    events: dict[type, Any] = {}
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError):
        for line in _parse_line_by_line(path.read_bytes()):
            event = protocol.decode(line)
            events[type(event)] = event
    if protocol.ScriptStarted not in events:
        return None
    return Script(
        started=events[protocol.ScriptStarted],
        has_reached_tests=protocol.ScriptReachedTests in events,
        ended=events.get(protocol.ScriptEnded),
        status=_read_status(path.with_suffix(protocol.STATUS_FILE)),
    )


def _read_status(path: Path) -> int | None:
    """Read a script's exit status, which is stored as one byte."""
    if not path.exists():
        return None
    data = path.read_bytes()
    return data[0] if data else None


def _read_output(path: Path, first_rank_path: Path) -> Output:
    text = tail(path, _OUTPUT_TAIL_BYTES) + tail(first_rank_path, _OUTPUT_TAIL_BYTES)
    # The output may be far too long to hold in memory, and the end of an early call lies anywhere in it.
    try:
        with open(path, 'rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            killed = {int(pid): description.decode() for pid, description in _KILLED_CHILD.findall(data)}
            announces_timeout = any(data.find(banner) >= 0 for banner in _TIMEOUT_BANNERS)
    except (OSError, ValueError):  # an empty file cannot be mapped
        return Output(text)
    return Output(text, killed, announces_timeout)


def _parse_line_by_line(data: bytes) -> Iterator[Any]:
    """Parse lines of JSON. The first line that is not JSON gives None, and is the last."""
    for line in data.splitlines():
        try:
            yield json.loads(line)
        except ValueError:
            yield None
            return
