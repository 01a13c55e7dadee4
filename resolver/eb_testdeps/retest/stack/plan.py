"""The folder of a stack's run: the list of its packages, and a place for each with a record from the start."""

from __future__ import annotations

import contextlib
import json
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

from eb_testdeps.ledger.verdict import with_verdict
from eb_testdeps.model.findings import ERROR, Code, Finding, Trait, with_trait
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import PLAN_NAME, read_record
from eb_testdeps.retest.request import Shard
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, write_atomically
from eb_testdeps.support.typed_json import load_json

#: In a package's place: the result that is kept if nothing has changed. Until that is known, it does not count.
_EARLIER = 'earlier.json'
_MAX_PLAN_BYTES = 64 * MIB


@dataclass(frozen=True)
class PlannedPackage:
    """One Python package of an installed module, as it is to be tested."""

    module: str
    name: str
    #: The modules of --with that are for its generation.
    swaps: tuple[str, ...] = ()
    #: The fraction of its tests to run; None for all.
    sample: Optional[float] = None
    #: Of a module with `multi_deps`.
    iteration: int = 0

    @property
    def selection(self) -> Selection:
        """As `eb-testdeps test` would be told."""
        selection = Selection(extension=self.name)
        if self.swaps:
            selection['modules'] = list(self.swaps)
        if self.sample:
            selection['sample'] = self.sample
        return selection

    def place_in(self, folder: Path) -> Path:
        """The folder of its record. No name can lead out of `folder`."""
        name = f'{self.name}+{self.iteration}' if self.iteration else self.name
        parts = (urllib.parse.quote(part, safe='+') for part in (*self.module.split('/'), name))
        return folder.joinpath(*(part.replace('..', '%2E%2E') for part in parts))

    def record_with(self, error: Finding) -> Record:
        """Its record, if that error has kept its tests from starting."""
        record = Record(self.name, module=self.module, selection=self.selection, swapped_modules=self.swaps)
        return with_verdict(replace(record, iteration=self.iteration, finished=True, findings=(error,)))


@dataclass(frozen=True)
class StackPlan:
    """What a folder is to hold."""

    packages: Sequence[PlannedPackage]
    #: If other folders hold the other packages of the same run.
    shard: Optional[Shard] = None

    def dumps(self) -> str:
        """As `read_plan` reads it."""
        return json.dumps({'schema': 1, 'shard': self.shard, 'packages': list(map(vars, self.packages))}, indent=1)


def lay_out(output: Path, plan: StackPlan, earlier: Path | None) -> None:
    """Give each package a record that says that it is waiting. `earlier` is the folder of the run to resume."""
    is_in_place = earlier is not None and earlier.resolve() == output.resolve()
    if not is_in_place and output.is_dir() and any(output.iterdir()):
        raise InputError(f'{output}: the folder is not empty; pass it to --resume, or choose another --output')
    output.mkdir(parents=True, exist_ok=True)
    write_atomically(output / PLAN_NAME, plan.dumps())
    waiting = Finding(Code.UNFINISHED, ERROR, 'its turn has not come', fix='wait, or go on with `test --resume`')
    for entry in plan.packages:
        place = entry.place_in(output)
        place.mkdir(parents=True, exist_ok=True)
        if earlier and (result := _result_in(entry.place_in(earlier))):
            result.save(place / _EARLIER)
        entry.record_with(waiting).save(place / FILE_NAME)


def read_plan(folder: Path) -> StackPlan:
    """That of the run in a folder."""
    file = folder / PLAN_NAME
    if not file.exists():
        reason = 'it is not the output of `test --all` or `test --dependents`'
        raise InputError(f"{folder}: {reason}; to resume one module's run, name the module too")
    return load_json(StackPlan, file, 'remove the folder, and test again', _MAX_PLAN_BYTES)


def earlier_result(place: Path) -> Record | None:
    """What `lay_out` has put aside there."""
    return _if_ended(place / _EARLIER)


def forget_earlier(place: Path) -> None:
    """Once the place has a result of its own."""
    (place / _EARLIER).unlink(missing_ok=True)


def has_ended(record: Record) -> bool:
    """Whether its tests were found, and nothing has cut them short."""
    return record.finished and bool(record.stamp) and not with_trait(record.findings, Trait.CUT_SHORT)


def _result_in(place: Path) -> Record | None:
    return _if_ended(place / FILE_NAME) or earlier_result(place)


def _if_ended(file: Path) -> Record | None:
    """A record that is missing or damaged only means that its package is tested again."""
    with contextlib.suppress(InputError):
        record = read_record(file)
        return record if has_ended(record) else None
    return None
