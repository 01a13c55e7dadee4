"""Read the ledger that the plugin and the supervisor write, while it grows or after any kind of end."""

from __future__ import annotations

import contextlib
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

FAILURES = frozenset(['failed', 'error', 'crashed', 'timeout'])
_OWN = 'supervisor'


class Attempt(NamedTuple):
    id: str
    outcome: str
    seconds: float = 0.0
    message: str = ''
    detail: str = ''
    #: When it ended, unless it passed.
    time: float = 0.0
    #: What is known of a crash, under the names that the record gives it.
    evidence: dict[str, str] | None = None


@dataclass(eq=False)
class Process:
    """One pytest process: a whole call, or the controller or a worker of one."""

    name: str
    #: The latest event of each kind that comes once: start, session, collected, finish, close and so on.
    events: dict[str, dict[str, Any]] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    #: Files or classes that gave no tests, because they failed or skipped.
    uncollected: list[Attempt] = field(default_factory=list)
    running: str | None = None
    #: The exit statuses of its workers that died, by process id.
    workers_down: dict[int | None, int | None] = field(default_factory=dict)
    #: It could not write the rest of its ledger.
    cut: bool = False
    offset: int = 0

    def get(self, kind: str, key: str, default: Any = None) -> Any:
        return self.events.get(kind, {}).get(key, default)

    @property
    def ended_in_order(self) -> bool:
        return 'close' in self.events or 'finish' in self.events

    @property
    def busy_with(self) -> str | None:
        """The test that it runs, or the file that it collects."""
        return self.running or self.get('collecting', 'file')

    def take(self, event: list[Any]) -> None:
        kind, data = event[:2]
        if kind == 'S':
            self.running = data
        elif kind == 'E' and self.running is not None:
            self.attempts.append(Attempt(self.running, *event[1:]))
            self.running = None
        elif kind == 'uncollected':
            self.uncollected.append(Attempt(data['id'], data['outcome'], 0.0, data['message'], data['detail']))
        elif kind == 'down':
            self.workers_down[data.get('pid')] = data.get('status')
        elif kind == 'seen':
            self.events.setdefault(kind, {}).update(data)
        elif kind == 'abandoned':
            self.events[kind], self.running = {**data, 'id': self.running}, None
        else:
            self.events[kind] = dict(data)


@dataclass(eq=False)
class Session:
    """One pytest call, on one rank."""

    main: Process
    processes: list[Process]

    def first(self, kind: str) -> dict[str, Any]:
        return next((process.events[kind] for process in self.processes if kind in process.events), {})

    @property
    def rank(self) -> int:
        return int(self.main.get('start', 'rank', 0))

    @property
    def args(self) -> list[str]:
        args: list[str] = self.main.get('start', 'args', [])
        return args[2:] if args[:2] == ['-p', 'eb_testdeps_plugin'] else args


@dataclass
class Run:
    """One command that the supervisor has started. A shell string may hold several sessions."""

    number: int
    group: str
    command: str
    #: 'shell', 'setup', 'main', 'resume', 'isolated' or 'retry'.
    purpose: str
    #: None if nobody saw it end.
    status: int | None = None
    seconds: float = 0.0
    #: Why the supervisor ended it.
    stopped: str = ''
    sessions: list[Session] = field(default_factory=list)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: dict[str, Process] = {}
        self._runs: dict[int, Run] = {}
        self._own = Process(_OWN)

    def note(self, kind: str, **data: Any) -> None:
        """Add what only the supervisor knows. With a full disk it is still known to this object."""
        self._take_own([kind, data])
        line = json.dumps([kind, data]).encode() + b'\n'
        with contextlib.suppress(OSError), open(self.folder / f'{_OWN}.log', 'ab') as file:
            file.write(line)

    @classmethod
    def load(cls, folder: Path) -> Ledger:
        ledger = cls(folder)
        ledger.refresh()
        for event in _new_events(folder / f'{_OWN}.log', ledger._own):
            ledger._take_own(event)
        return ledger

    def _take_own(self, event: list[Any]) -> None:
        kind, data = event
        if kind == 'run':
            self._runs[data['number']] = Run(**data)
        elif kind == 'exit' and data['number'] in self._runs:
            vars(self._runs[data['number']]).update(data)
        elif data.get('process') in self.processes:
            self.processes[data['process']].events[kind] = data

    def refresh(self, run: int | None = None) -> bool:
        """Read what is new, of one run or of all. Returns whether there was anything."""
        grown = False
        for file in os.listdir(self.folder):
            name, _, suffix = file.rpartition('.')
            if suffix in ('jsonl', 'cut') and (run is None or name.startswith(f'{run}-')):
                process = self.processes.setdefault(name, Process(name))
                process.cut |= suffix == 'cut'
                for event in _new_events(self.folder / file, process):
                    grown = True
                    try:
                        process.take(event)
                    except (TypeError, ValueError, KeyError):
                        process.cut = True
        return grown

    def of_run(self, number: int) -> list[Process]:
        return [process for process in self.processes.values() if process.get('start', 'run') == number]

    def runs(self) -> list[Run]:
        """In the order in which they ran, each with its sessions."""
        started = sorted(
            (p for p in self.processes.values() if 'start' in p.events), key=lambda p: p.get('start', 'time')
        )
        sessions = {p.name: Session(p, []) for p in started if p.get('start', 'session') == p.name}
        for process in started:
            sessions.setdefault(process.get('start', 'session'), Session(process, [])).processes.append(process)
        runs = {number: replace(run, sessions=[]) for number, run in self._runs.items()}
        for session in sessions.values():
            if session.main.get('start', 'run') in runs:
                runs[session.main.get('start', 'run')].sessions.append(session)
        return list(runs.values())

    def output_file(self, run: int) -> Path:
        return self.folder / f'{run}.output'


def _new_events(path: Path, reader: Process) -> list[list[Any]]:
    """The whole lines after the reader's offset. A line that a crash or a full disk has cut short is left."""
    try:
        with open(path, 'rb') as file:
            file.seek(reader.offset)
            data = file.read()
    except OSError:
        return []
    whole = data[: data.rfind(b'\n') + 1]
    reader.offset += len(whole)
    with contextlib.suppress(ValueError):
        return list(json.loads(b'[' + whole[:-1].replace(b'\n', b',') + b']'))
    events = []
    for line in whole.splitlines():
        try:
            events.append(json.loads(line))
        except ValueError:
            reader.cut = True
            break
    return events


def tail(path: Path, size: int = 4000) -> str:
    try:
        with open(path, 'rb') as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return file.read().decode(errors='replace').replace('\0', '')
    except OSError:
        return ''
