"""Where records lie, and what they are called.

Load a record of this or an earlier release, and refuse a file that is none.
"""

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
from eb_testdeps.model.findings import SEVERITIES, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import (
    FAILURES,
    FILE_NAME,
    MAX_SHARDS,
    OUTCOMES,
    SCHEMA,
    VERDICTS,
    Record,
    RuleResult,
    TestResult,
)
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, MapOf, check_shape

MAX_RECORD_BYTES = 1024 * MIB

_NUMBER = (float, int)
_TEXT = (str, NOTHING)
_STRINGS = ListOf(str)
_ENVIRONMENT = Fields(
    {
        **dict.fromkeys(('host', 'arch', 'python', 'pytest', 'gpu_build', 'driver', 'gpu_note', 'workers'), str),
        'backend': str,
        'cpu': str,
        'worker_count': int,
        'modules': _STRINGS,
        'gpus': ListOf(dict),
        'processes': ListOf(Fields({'tests': int, 'backend': str, 'devices': _STRINGS}, required=('tests', 'backend'))),
        'builds': MapOf(str),
        'digests': MapOf(str),
        'variables': MapOf(str),
        'varying_variables': dict,
        'imported': MapOf(_TEXT),
    }
)
_TEST = Fields(
    {
        **dict.fromkeys(('id', 'outcome', 'group', 'message', 'detail', 'signal', 'stack', 'stderr', 'rule'), str),
        'seconds': _NUMBER,
        'attempts': int,
        'ranks': MapOf(str),
        'uncollected': bool,
        'shared': bool,
        'retry': str,
        'first_failure': str,
        'leaves': _STRINGS,
        'lacks': _STRINGS,
        'hints': _STRINGS,
    },
    required=('id', 'outcome'),
)
_FINDING = Fields(
    {
        **dict.fromkeys(('code', 'severity', 'message', 'package', 'easyconfig', 'fix', 'entry', 'cause'), str),
        'parameter': str,
        'draft': str,
        'evidence': _STRINGS,
        'order': _STRINGS,
    },
    required=('code', 'severity', 'message'),
)
_RULE = Fields(
    {'source': str, 'rule': str, 'reason': str, 'matches': int, 'outside': bool, 'rewritten': str},
    required=('source', 'rule'),
)
_DIAGNOSIS = Fields(
    {
        **dict.fromkeys(('id', 'kind', 'evidence', 'group', 'module', 'entry', 'parameter', 'command'), str),
        **dict.fromkeys(('after', 'needs', 'variables'), _STRINGS),
        'through_files': bool,
        'tries': int,
        'failures': int,
    },
    required=('id', 'kind'),
)
_RECORD = Fields(
    {
        **dict.fromkeys(('name', 'software_version', 'module', 'easyconfig', 'mode', 'verdict'), str),
        **dict.fromkeys(('started', 'ledger', 'build', 'failed_build', 'source', 'version', 'easyconfig_path'), str),
        'easyblock': str,
        'step': str,
        'stamp': str,
        'iteration': int,
        'variant': str,
        'file_digests': MapOf(str),
        'empty_calls': _STRINGS,
        'paths': _STRINGS,
        'swapped_modules': _STRINGS,
        'resumed': Fields({'started': str, 'host': str, 'kept': int, 'clears_failures': bool}),
        **dict.fromkeys(('finished', 'counted', 'collected', 'failure_ignored', 'accepted'), bool),
        'max_failed_tests': int,
        'min_passed_tests': int,
        'seconds': _NUMBER,
        'collected_calls': ListOf(_STRINGS),
        'scope': Fields({'shard': int, 'of': int, 'split': str}),
        'selection': Fields(
            {
                'source': str,
                'extension': str,
                'paths': _STRINGS,
                'testopts': str,
                'only': _STRINGS,
                'modules': _STRINGS,
                'sample': _NUMBER,
            }
        ),
        'environment': _ENVIRONMENT,
        'packages': ListOf(Fields({'name': str, 'version': _TEXT, 'module': _TEXT})),
        'runs': ListOf(dict),
        'rules': list,
        'findings': list,
        'tests': list,
        'triage': list,
    },
    required=('verdict', 'tests'),
)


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
    values = _arguments(data, _RECORD, '')
    values.update(
        tests=tuple(TestResult(**_arguments(test, _TEST, 'a test')) for test in values['tests']),
        findings=tuple(Finding(**_arguments(each, _FINDING, 'a finding')) for each in values.get('findings', ())),
        rules=tuple(RuleResult(**_arguments(rule, _RULE, 'a rule')) for rule in values.get('rules', ())),
        triage=tuple(Diagnosis(**_arguments(each, _DIAGNOSIS, 'a diagnosis')) for each in values.get('triage', ())),
    )
    return Record(**{'name': 'unknown', 'finished': True, 'counted': bool(values['tests']), **values})


def _arguments(entry: Any, shape: Fields, name: str) -> dict[str, Any]:
    """The checked values of a JSON object, for our type's fields. Keys of a later release are passed over."""
    check_shape(entry, dict, name)
    known = {key: value for key, value in entry.items() if key in shape.shapes and value is not None}
    check_shape(known, shape, name)
    return {key: tuple(value) if isinstance(value, list) else value for key, value in known.items()}


def _check_sense(record: Record) -> None:
    unknown = [
        *({record.verdict} - set(VERDICTS)),
        *({test.outcome for test in record.tests} - set(OUTCOMES)),
        *({finding.severity for finding in record.findings} - set(SEVERITIES)),
    ]
    if unknown:
        raise InputError(f'{unknown[0]!r} is not a verdict, an outcome or a severity')
    if record.is_green and (record.having('not-run') or len(record.having(*FAILURES)) > record.max_failed_tests):
        raise InputError(f'its verdict is {record.verdict}, but tests failed or never ran')
    if 'shard' in record.scope and not 1 <= record.scope['shard'] <= record.scope.get('of', 0) <= MAX_SHARDS:
        raise InputError('"scope" names no possible shard')


#: The records of a bundle's further extensions, and those that the record of another run has displaced.
QUALIFIED_NAMES = 'testdeps-report-*.json'
#: The list of packages in the output of `test --all`.
PLAN_NAME = 'testdeps-plan.json'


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
