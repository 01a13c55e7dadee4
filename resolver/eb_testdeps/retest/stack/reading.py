"""Find the runs below a folder: the output of `test --all`, EB_TESTDEPS_REPORT_DIR, or any that holds records."""

from __future__ import annotations

import datetime
import fnmatch
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.model.names import canonical
from eb_testdeps.record.model import FILE_NAME, MAX_SHARDS, Record
from eb_testdeps.record.parts import Scope
from eb_testdeps.record.stack import PackageChange, PackageRun, Stack, change_between
from eb_testdeps.record.store import PLAN_NAME, QUALIFIED_NAMES, shard_records
from eb_testdeps.retest.merge import merge
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.stack.plan import read_plan
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some

#: Beside a record, the folders with these prefixes hold its ledgers and what its tests have written, but no runs.
_WORK_FOLDER_PREFIXES = ('ledger-', 'try-', 'source-')


class _PackageKey(NamedTuple):
    """What all runs of the same package have in common."""

    module: str
    canonical_name: str
    iteration: int


class _Priority(NamedTuple):
    """Of several runs of a package, the one with the highest priority counts. The fields are compared in order."""

    speaks_for_suite: bool
    #: The run had neither --with nor --source.
    is_as_installed: bool
    started: float


@dataclass(frozen=True)
class FoundRun:
    """A record, and the file or the folder of shards that it was read from."""

    record: Record
    place: Path

    @property
    def key(self) -> _PackageKey:
        record = self.record
        return _PackageKey(record.module or record.name, canonical(record.name), record.iteration)

    @property
    def priority(self) -> _Priority:
        record = self.record
        try:
            started = datetime.datetime.fromisoformat(record.started).timestamp()
        except ValueError:  # the tests have not started
            started = self.place.stat().st_mtime
        is_as_installed = not record.swapped_modules and 'source' not in record.selection
        return _Priority(record.speaks_for_suite, is_as_installed, started)


def runs_below(folder: Path, unreadable: Callable[[str], None]) -> Iterator[FoundRun]:
    """All runs in and below a folder, with shards merged. `unreadable` gets the error of each damaged record."""
    shards_by_run: dict[tuple[Path, object], list[FoundRun]] = {}
    for path in _run_paths(folder):
        try:
            record = open_run([path], merged=path.is_dir())
        except InputError as error:
            unreadable(str(error))
            continue
        if 'shard' in record.scope:  # its folder is not named shard-I, but its fellows may lie beside that
            suite = replace(record, scope=Scope()).identity, record.scope['of']
            shards_by_run.setdefault((path.parent.parent, suite), []).append(FoundRun(record, path))
        else:
            yield FoundRun(record, path)
    for (parent, _), shards in shards_by_run.items():
        place = parent if len(shards) > 1 else shards[0].place
        yield FoundRun(merge([(str(shard.place), shard.record) for shard in shards]), place)


def read_stack(folders: Sequence[Path], earlier: Path | None = None) -> Stack:
    """The latest run of each package in these folders, and what has changed since the runs in the folder `earlier`."""
    problems: list[str] = []
    for folder in folders:
        problems.extend(_missing_shards(folder))

    runs: dict[_PackageKey, PackageRun] = {}
    for run in _best_runs_so_far(folders, problems):
        runs[run.key] = PackageRun.of(run.record, str(run.place))
    changes = None
    if earlier is not None:
        changes = _changes_since(earlier, runs, problems)
    return Stack(list(runs.values()), problems, changes)


def _changes_since(earlier: Path, runs: Mapping[_PackageKey, PackageRun], problems: list[str]) -> list[PackageChange]:
    changes = {}
    for earlier_run in _best_runs_so_far([earlier], problems):
        changes[earlier_run.key] = change_between(earlier_run.record, runs.get(earlier_run.key))
    return list(changes.values())


def _best_runs_so_far(folders: Sequence[Path], problems: list[str]) -> Iterator[FoundRun]:
    """Yield each run that has a higher priority than all runs of its package before it.

    The caller reduces each record at once, since the tests of all of them would fill the memory. Damaged records are
    added to `problems`. Raises InputError for a folder without any record.
    """
    priorities: dict[_PackageKey, _Priority] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f'{folder}: no such folder')
        if next(_run_paths(folder), None) is None:
            raise InputError(f'{folder}: there is no {FILE_NAME} in or below it')
        for run in runs_below(folder, problems.append):
            priority = run.priority
            if run.key not in priorities or priority > priorities[run.key]:
                priorities[run.key] = priority
                yield run


def _run_paths(top: Path) -> Iterator[Path]:
    """Each record file, and each folder of shards, in and below a folder."""
    for folder_name, subfolders, files in os.walk(top):
        folder = Path(folder_name)
        record_files = fnmatch.filter(files, FILE_NAME) + sorted(fnmatch.filter(files, QUALIFIED_NAMES))
        for file in record_files:
            yield folder / file
        if shard_records(folder):
            yield folder
            subfolders[:] = [name for name in subfolders if not name.startswith('shard-')]
        if record_files:
            subfolders[:] = [name for name in subfolders if not name.startswith(_WORK_FOLDER_PREFIXES)]
        subfolders.sort()


def _missing_shards(folder: Path) -> Iterator[str]:
    """Messages on the shards of `test --all --shard` that have left no output, and on damaged plans.

    The output folders of those shards lie side by side. A job that never started has not made its folder.
    """
    numbers_by_total: dict[int, set[int]] = {}
    for file in sorted([*folder.glob(PLAN_NAME), *folder.glob(f'*/{PLAN_NAME}')]):
        try:
            shard = read_plan(file.parent).shard
        except InputError as error:
            yield str(error)
            continue
        if shard:
            numbers_by_total.setdefault(shard.total, set()).add(shard.number)

    for total, numbers in numbers_by_total.items():
        expected = range(1, min(total, MAX_SHARDS) + 1)
        missing = [f'{number}/{total}' for number in expected if number not in numbers]
        if missing:
            yield f'{folder}: there is no folder for shard {some(missing, 20)}'
