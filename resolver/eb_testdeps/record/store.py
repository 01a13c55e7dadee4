"""Read and save records, and find them in a folder."""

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
from eb_testdeps.record.model import FAILURES, FILE_NAME, MAX_SHARDS, SCHEMA, Record
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text
from eb_testdeps.support.typed_json import from_json

MAX_RECORD_BYTES = 1024 * MIB
#: Matches the records of a bundle's further extensions, and records that were renamed to make room for another.
QUALIFIED_NAMES = 'testdeps-report-*.json'
#: The file that lists the packages in the output folder of `test --all`.
PLAN_NAME = 'testdeps-plan.json'


def read_record(path: str | Path) -> Record:
    """Read a record file. Raises InputError, with the file's name and the cause."""
    try:
        data = json.loads(read_text(path, MAX_RECORD_BYTES))
    except json.JSONDecodeError as error:
        raise InputError(f'{path}:{error.lineno}: the record is truncated or not JSON ({error.msg})') from error
    except (RecursionError, ValueError) as error:
        raise InputError(f'{path}: not a record: it is nested too deeply, or holds too long a number') from error
    _check_schema_number(data, path)
    try:
        record = _record_from_json(data)
        _check_consistency(record)
    except InputError as error:
        raise InputError(f'{path}: not a valid record: {error}') from error
    return record


def store(record: Record, path: Path) -> None:
    """Save a record. If the file holds a record with another `identity`, that is renamed and not overwritten."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(InputError, OSError):
        existing = read_record(path)
        if existing.identity != record.identity:
            os.replace(path, _displaced_path(existing, path))
    record.save(path)
    # An earlier record of this identity may have been renamed, and is out of date now.
    _displaced_path(record, path).unlink(missing_ok=True)


def qualified_file_name(name: str, *qualifiers: str) -> str:
    """Add some words to a record's file name, as in `testdeps-report-jaxlib.json`. Empty words are left out."""
    parts = [name.removesuffix('.json')]
    for qualifier in qualifiers:
        if qualifier:
            parts.append(re.sub(r'[^\w.+-]+', '-', qualifier))
    return '-'.join(parts) + '.json'


@contextlib.contextmanager
def locked(folder: Path, waits: bool = False) -> Iterator[None]:
    """Lock a folder against other runs. If another run has the lock, raise InputError, or with `waits` wait for it."""
    operation = fcntl.LOCK_EX
    if not waits:
        operation |= fcntl.LOCK_NB
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, operation)
        except BlockingIOError as error:
            raise InputError(f'{folder}: another run is writing to it; wait, or choose another --output') from error
        except OSError:  # a file system without locks
            pass
        yield
    finally:
        os.close(descriptor)


def records_in(path: Path) -> list[Path]:
    """The record files that a path stands for. It may be a record, its folder, an installation, or hold shards."""
    if not path.is_dir():
        return [path]
    if shards := shard_records(path):
        return shards
    for pattern in (FILE_NAME, f'easybuild/{FILE_NAME}', QUALIFIED_NAMES, f'easybuild/{QUALIFIED_NAMES}'):
        if matches := sorted(path.glob(pattern)):
            return [matches[0]]
    if (path / PLAN_NAME).exists():
        raise InputError(f'{path}: it holds the runs of many modules; `eb-testdeps stack` shows them')
    raise InputError(f'{path}: the folder holds no {FILE_NAME}, and no folder shard-* with one')


def shard_folder(output: Path, number: int) -> Path:
    """The folder for the record and the ledger of one shard."""
    return output / f'shard-{number}'


def holds_shards(folder: Path) -> bool:
    """Whether a folder is the output of a run in shards."""
    return any(folder.glob('shard-*'))


def shard_records(folder: Path) -> list[Path]:
    """The record files of the shards below a folder."""
    return sorted(folder.glob(f'shard-*/{FILE_NAME}'))


def _check_schema_number(data: object, path: str | Path) -> None:
    schema = None
    if isinstance(data, dict):
        schema = data.get('schema')
    if not isinstance(schema, int) or schema < 1:
        raise InputError(f'{path}: not a record of eb-testdeps: it has no schema number')
    if schema > SCHEMA:
        reason = f'the record has schema {schema}, but this eb-testdeps reads up to {SCHEMA}'
        raise InputError(f'{path}: {reason}; upgrade it')


def _record_from_json(data: Mapping[str, Any]) -> Record:
    for key in ('verdict', 'tests'):
        if data.get(key) is None:
            raise InputError(f'{key!r} is missing')
    # The schema requires none of these three keys.
    defaults = {'name': 'unknown', 'finished': True, 'counted': bool(data['tests'])}
    return from_json(Record, {**defaults, **data})


def _check_consistency(record: Record) -> None:
    if record.is_green:
        has_too_many_failures = len(record.having(*FAILURES)) > record.max_failed_tests
        if has_too_many_failures or record.having('not-run'):
            raise InputError(f'its verdict is {record.verdict}, but tests failed or never ran')
    scope = record.scope
    if 'shard' in scope and not 1 <= scope['shard'] <= scope.get('of', 0) <= MAX_SHARDS:
        raise InputError('"scope" names no possible shard')


def _displaced_path(record: Record, path: Path) -> Path:
    """The name that a record gets when another record takes its place at `path`."""
    module, package, iteration, selection = record.identity
    qualifiers = [module or package]
    is_named_after_package = any(canonical(part) == package for part in module.split('/'))
    if iteration or selection or not is_named_after_package:  # the module's name alone would be ambiguous
        qualifiers.append(digest_of(record.identity)[:8])
    return path.with_name(qualified_file_name(path.name, *qualifiers))
