"""Load a record of this or an earlier release, and refuse a file that is none."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eb_testdeps.model.findings import SEVERITIES, Finding
from eb_testdeps.record.diagnosis import Diagnosis
from eb_testdeps.record.model import FAILURES, MAX_SHARDS, OUTCOMES, SCHEMA, VERDICTS, Record, RuleResult, TestResult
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
