"""Where records lie, and what they are called."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.reading import read_record

#: The records of a bundle's further extensions, and those that another module's record has displaced.
QUALIFIED_NAMES = 'testdeps-report-*.json'
#: The list of packages in the output of `test --all`.
PLAN_NAME = 'testdeps-plan.json'


def qualified(name: str, *qualifiers: str) -> str:
    """A record's file name, made to differ by some words. Empty ones are left out."""
    words = [re.sub(r'[^\w.+-]+', '-', qualifier) for qualifier in qualifiers if qualifier]
    return '-'.join([name.removesuffix('.json'), *words]) + '.json'


def store(record: Record, path: Path) -> None:
    """Save a record. One of another module in that place is not overwritten, but takes that module's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(InputError, OSError):
        other = read_record(path).module
        if other != record.module:
            os.replace(path, path.with_name(qualified(path.name, other)))
    record.save(path)


def shard_folder(output: Path, number: int) -> Path:
    """Where one shard of a run has its record and its ledger."""
    return output / f'shard-{number}'


def holds_shards(folder: Path) -> bool:
    """Whether a folder is the output of a run in shards."""
    return any(folder.glob('shard-*'))


def shard_records(folder: Path) -> list[Path]:
    """The records of the shards below a folder."""
    return sorted(folder.glob(f'shard-*/{FILE_NAME}'))


def records_in(path: Path) -> list[Path]:
    """A record itself; or that of a folder or an installation; or those of the shards below a folder."""
    if not path.is_dir():
        return [path]
    if shards := shard_records(path):
        return shards
    for pattern in (FILE_NAME, f'easybuild/{FILE_NAME}', QUALIFIED_NAMES, f'easybuild/{QUALIFIED_NAMES}'):
        if found := sorted(path.glob(pattern)):
            return found[:1]
    if (path / PLAN_NAME).exists():
        raise InputError(f'{path}: it holds the runs of many modules; `eb-testdeps stack` shows them')
    raise InputError(f'{path}: the folder holds no {FILE_NAME}, and no folder shard-* with one')
