"""Where records lie, and what they are called."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.record.model import FILE_NAME, Record


def file_name(*qualifiers: str) -> str:
    """The name of a record that has to differ from the plain one."""
    suffix = ''.join('-' + re.sub(r'[^\w.+-]+', '-', qualifier) for qualifier in qualifiers if qualifier)
    return FILE_NAME.replace('.json', f'{suffix}.json')


def store(record: Record, path: Path) -> None:
    """Save a record. One of another module in that place is not overwritten, but takes that module's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(InputError, OSError):
        with open(path, errors='replace') as file:
            other = re.search(r'^ "module": "(.*)",$', file.read(4096), re.M)
        if other and other[1] != record.module:
            os.replace(path, path.with_name(f'{path.stem}-{file_name(other[1])[16:]}'))
    record.save(path)


def records_in(path: Path) -> list[Path]:
    """A record itself; or those of a folder, of an installation, or of the shards below a folder."""
    if not path.is_dir():
        return [path]
    for pattern in (f'shard-*/{FILE_NAME}', FILE_NAME, f'easybuild/{FILE_NAME}', 'testdeps-report-*.json'):
        if found := sorted(path.glob(pattern)):
            return found if pattern.startswith('shard') else found[:1]
    raise InputError(f'{path}: the folder holds no {FILE_NAME}')
