"""Find the runs in a folder: that of `test --all`, that of EB_TESTDEPS_REPORT_DIR, or any that holds records."""

from __future__ import annotations

import datetime
import fnmatch
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.model.names import canonical
from eb_testdeps.record.model import FILE_NAME, MAX_SHARDS, Record
from eb_testdeps.record.stack import PackageChange, PackageRun, Stack, change_between
from eb_testdeps.record.store import PLAN_NAME, QUALIFIED_NAMES, shard_records
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.stack.plan import read_plan
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some

#: Beside a record, such folders hold its ledgers, and what its tests have written.
_NO_RUNS = ('ledger-', 'try-', 'source-')
#: A module's name, the canonical name of one of its packages, and the iteration of its build.
_Key = tuple[str, str, int]
_Rank = tuple[bool, bool, float]


@dataclass(frozen=True)
class FoundRun:
    """A record, and where it lies."""

    record: Record
    place: Path

    @property
    def key(self) -> _Key:
        """The same for runs of the same package."""
        return self.record.module or self.record.name, canonical(self.record.name), self.record.iteration

    @property
    def rank(self) -> _Rank:
        """Higher for a run of the whole suite, then for one of the module as it is installed, then for a later one."""
        try:
            time = datetime.datetime.fromisoformat(self.record.started).timestamp()
        except ValueError:  # its tests have not started
            time = self.place.stat().st_mtime
        is_as_installed = not self.record.swapped_modules and 'source' not in self.record.selection
        return self.record.speaks_for_suite, is_as_installed, time


def runs_below(folder: Path, unreadable: Callable[[str], None]) -> Iterator[FoundRun]:
    """Shards come merged. `unreadable` is told of each record that is."""
    for place in _places(folder):
        try:
            yield FoundRun(open_run([place]), place)
        except InputError as error:
            unreadable(str(error))


def _places(top: Path) -> Iterator[Path]:
    for name, subfolders, files in os.walk(top):
        folder = Path(name)
        records = [*fnmatch.filter(files, FILE_NAME), *sorted(fnmatch.filter(files, QUALIFIED_NAMES))]
        yield from (folder / file for file in records)
        if shard_records(folder):
            yield folder
            subfolders[:] = [each for each in subfolders if not each.startswith('shard-')]
        if records:
            subfolders[:] = [each for each in subfolders if not each.startswith(_NO_RUNS)]
        subfolders.sort()


def read_stack(folders: Sequence[Path], earlier: Path | None = None) -> Stack:
    """The latest run of each package in these folders, and what has changed since those in `earlier`."""
    problems = [problem for folder in folders for problem in _missing_shards(folder)]
    latest: dict[_Key, tuple[_Rank, PackageRun]] = {}
    for run in (run for folder in folders for run in _some_runs(folder, problems)):
        if run.key not in latest or latest[run.key][0] < run.rank:
            latest[run.key] = run.rank, PackageRun.of(run.record, str(run.place))
    runs = {key: run for key, (_, run) in latest.items()}
    if earlier is None:
        return Stack(list(runs.values()), problems)
    changes: dict[_Key, tuple[_Rank, PackageChange]] = {}
    for old in _some_runs(earlier, problems):  # each is compared at once, since all their tests would fill the memory
        if old.key not in changes or changes[old.key][0] < old.rank:
            changes[old.key] = old.rank, change_between(old.record, runs.get(old.key))
    return Stack(list(runs.values()), problems, [change for _, change in changes.values()])


def _missing_shards(folder: Path) -> Iterator[str]:
    """The jobs of `test --all --shard` have their folders side by side. One that never started has left nothing."""
    present: dict[int, set[int]] = {}
    for file in sorted([*folder.glob(PLAN_NAME), *folder.glob(f'*/{PLAN_NAME}')]):
        try:
            if shard := read_plan(file.parent).shard:
                present.setdefault(shard.total, set()).add(shard.number)
        except InputError as error:
            yield str(error)
    for total, numbers in present.items():
        if missing := [f'{number}/{total}' for number in range(1, min(total, MAX_SHARDS) + 1) if number not in numbers]:
            yield f'{folder}: there is no folder for shard {some(missing, 20)}'


def _some_runs(folder: Path, problems: list[str]) -> Iterator[FoundRun]:
    """Raises InputError if there is none."""
    if not folder.is_dir():
        raise InputError(f'{folder}: no such folder')
    if next(_places(folder), None) is None:
        raise InputError(f'{folder}: there is no {FILE_NAME} in or below it')
    return runs_below(folder, problems.append)
