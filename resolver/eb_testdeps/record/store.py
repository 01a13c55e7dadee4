"""Read and store records, and find them in a folder."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.inside.protocol import digest_of
from eb_testdeps.model.names import canonical
from eb_testdeps.record.model import (
    FAILURES,
    FILE_NAME,
    MAX_SHARDS,
    SCHEMA,
    Record,
)
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text
from eb_testdeps.support.typed_json import from_json

MAX_RECORD_BYTES = 1024 * MIB
#: The records of a bundle's further extensions, and those that the record of another run has displaced.
QUALIFIED_NAMES = 'testdeps-report-*.json'
#: The list of packages in the output of `test --all`.
PLAN_NAME = 'testdeps-plan.json'


def read_record(path: str | Path) -> Record:
    """The record in a file, as it was written. Raises InputError, with the file's name and the cause."""
    try:
        data = json.loads(read_text(path, MAX_RECORD_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f'{path}:{error.lineno}: the record is truncated or not JSON ({error.msg})') from error
    except (RecursionError, ValueError) as error:
        raise InputError(f'{path}: not a record: it is nested too deeply, or holds too long a number') from error
    schema = data.get('schema') if isinstance(data, dict) else None
    if not isinstance(schema, int) or schema < 1:
        raise InputError(f'{path}: not a record of eb-testdeps: it has no schema number')
    if schema > SCHEMA:
        reason = f'the record has schema {schema}, but this eb-testdeps reads up to {SCHEMA}'
        raise InputError(f'{path}: {reason}; upgrade it')
    try:
        record = _from_json(data)
        _check_sense(record)
    except InputError as error:
        raise InputError(f'{path}: not a valid record: {error}') from error
    return record


def _from_json(data: Mapping[str, Any]) -> Record:
    for key in ('verdict', 'tests'):
        if data.get(key) is None:
            raise InputError(f'{key!r} is missing')
    # The schema requires none of these three.
    defaults = {'name': 'unknown', 'finished': True, 'counted': bool(data['tests'])}
    return from_json(Record, {**defaults, **data})


def _check_sense(record: Record) -> None:
    if record.is_green and (record.having('not-run') or len(record.having(*FAILURES)) > record.max_failed_tests):
        raise InputError(f'its verdict is {record.verdict}, but tests failed or never ran')
    if 'shard' in record.scope and not 1 <= record.scope['shard'] <= record.scope.get('of', 0) <= MAX_SHARDS:
        raise InputError('"scope" names no possible shard')


def qualified(name: str, *qualifiers: str) -> str:
    """A record's file name, made to differ by some words. Empty ones are left out."""
    words = [re.sub(r'[^\w.+-]+', '-', qualifier) for qualifier in qualifiers if qualifier]
    return '-'.join([name.removesuffix('.json'), *words]) + '.json'


def store(record: Record, path: Path) -> None:
    """Save a record. One in that place with another `identity` is not overwritten, but gets a name of its own."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(InputError, OSError):
        other = read_record(path)
        if other.identity != record.identity:
            os.replace(path, _place_aside(other, path))
    record.save(path)
    _place_aside(record, path).unlink(missing_ok=True)


def _place_aside(record: Record, path: Path) -> Path:
    module, package, iteration, selection = record.identity
    is_plain = not iteration and not selection and package in map(canonical, module.split('/'))
    return path.with_name(qualified(path.name, module or package, '' if is_plain else digest_of(record.identity)[:8]))


@contextlib.contextmanager
def locked(folder: Path, waits: bool = False) -> Iterator[None]:
    """Be the only run that writes to a folder. Raises InputError if another does, unless this one `waits`."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
        except BlockingIOError as error:
            raise InputError(f'{folder}: another run is writing to it; wait, or choose another --output') from error
        except OSError:  # a file system without locks
            pass
        yield
    finally:
        os.close(descriptor)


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
