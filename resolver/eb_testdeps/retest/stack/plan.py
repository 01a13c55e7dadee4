"""The output folder of a stack's run: the list of its packages, and a subfolder for each.

Each package has a record from the start, which says that it is waiting. So a run that is killed is never green.
"""

from __future__ import annotations

import json
import urllib.parse
from collections.abc import Sequence
from dataclasses import dataclass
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

#: This file in a package's folder holds its record from the run that is resumed. Under this name the record does not
#: count. It is taken over once it is known that nothing has changed.
_EARLIER_FILE = 'earlier.json'
_MAX_PLAN_BYTES = 64 * MIB


@dataclass(frozen=True)
class PlannedPackage:
    """One Python package of an installed module, as it is to be tested."""

    module: str
    name: str
    #: The modules of --with that belong to the module's toolchain generation.
    swaps: tuple[str, ...] = ()
    #: The fraction of the tests to run; None for all.
    sample: Optional[float] = None
    #: Which version of the module's `multi_deps` to test, counted from 0.
    iteration: int = 0

    @property
    def selection(self) -> Selection:
        """The options with which `eb-testdeps test` would test this package."""
        selection = Selection(extension=self.name)
        if self.swaps:
            selection['modules'] = list(self.swaps)
        if self.sample:
            selection['sample'] = self.sample
        return selection

    def folder_in(self, folder: Path) -> Path:
        """The package's subfolder in a stack's output folder. The names are quoted, so that none can lead outside."""
        name = self.name
        if self.iteration:
            name += f'+{self.iteration}'
        for part in (*self.module.split('/'), name):
            folder /= urllib.parse.quote(part, safe='+').replace('..', '%2E%2E')
        return folder

    def record_without_tests(self, error: Finding) -> Record:
        """The package's record if this error has kept its tests from starting."""
        record = Record(
            self.name,
            module=self.module,
            selection=self.selection,
            swapped_modules=self.swaps,
            iteration=self.iteration,
            finished=True,
            findings=(error,),
        )
        return with_verdict(record)


@dataclass(frozen=True)
class StackPlan:
    """The packages whose records an output folder is to hold. This is the content of `testdeps-plan.json`."""

    packages: Sequence[PlannedPackage]
    #: Set if the other packages of the same run are in other folders.
    shard: Optional[Shard] = None

    def dumps(self) -> str:
        packages = [vars(package) for package in self.packages]
        return json.dumps({'schema': 1, 'shard': self.shard, 'packages': packages}, indent=1)


def create_output_folder(output: Path, plan: StackPlan, earlier: Path | None) -> None:
    """Write the plan, and a record for each package that says that it is waiting.

    `earlier` is the output folder of the run to resume.
    """
    is_in_place = earlier is not None and earlier.resolve() == output.resolve()
    if not is_in_place and output.is_dir() and any(output.iterdir()):
        raise InputError(f'{output}: the folder is not empty; pass it to --resume, or choose another --output')
    output.mkdir(parents=True, exist_ok=True)
    write_atomically(output / PLAN_NAME, plan.dumps())

    waiting = Finding(Code.UNFINISHED, ERROR, 'its turn has not come', fix='wait, or go on with `test --resume`')
    for package in plan.packages:
        folder = package.folder_in(output)
        folder.mkdir(parents=True, exist_ok=True)
        if earlier:
            earlier_folder = package.folder_in(earlier)
            record = _read_if_complete(earlier_folder / FILE_NAME) or read_earlier_record(earlier_folder)
            if record:
                record.save(folder / _EARLIER_FILE)
        package.record_without_tests(waiting).save(folder / FILE_NAME)


def read_plan(folder: Path) -> StackPlan:
    """The plan in a stack's output folder. Raises InputError if it is missing or damaged."""
    file = folder / PLAN_NAME
    if not file.exists():
        reason = 'it is not the output of `test --all` or `test --dependents`'
        raise InputError(f"{folder}: {reason}; to resume one module's run, name the module too")
    return load_json(StackPlan, file, 'remove the folder, and test again', _MAX_PLAN_BYTES)


def read_earlier_record(package_folder: Path) -> Record | None:
    """The package's record from the run that is resumed, which `create_output_folder` has put aside."""
    return _read_if_complete(package_folder / _EARLIER_FILE)


def remove_earlier_record(package_folder: Path) -> None:
    (package_folder / _EARLIER_FILE).unlink(missing_ok=True)


def is_complete(record: Record) -> bool:
    """Whether a package's tests were found, and nothing has cut them short."""
    return record.finished and bool(record.stamp) and not with_trait(record.findings, Trait.CUT_SHORT)


def _read_if_complete(file: Path) -> Record | None:
    try:
        record = read_record(file)
    except InputError:  # a missing or damaged record only means that its package is tested again
        return None
    return record if is_complete(record) else None
