"""The record of a run: `testdeps-report.json`. `schema.json` describes it."""

from __future__ import annotations

import dataclasses
import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eb_testdeps import __version__
from eb_testdeps.errors import InputError
from eb_testdeps.files import MIB, read_text, write_atomically
from eb_testdeps.findings import SEVERITIES, Finding

SCHEMA = 1
FILE_NAME = 'testdeps-report.json'
MAX_RECORD_BYTES = 1024 * MIB
MAX_SHARDS = 10_000
OUTCOMES = tuple('passed flaky failed error crashed timeout skipped xfailed xpassed deselected not-run'.split())
FAILURES = frozenset(['failed', 'error', 'crashed', 'timeout'])
#: What a resumed run has to run again.
UNSETTLED = FAILURES | {'not-run'}
PASSED, FAILED, INCOMPLETE, CANCELLED, UNTESTED = VERDICTS = ('passed', 'failed', 'incomplete', 'cancelled', 'untested')


@dataclass(frozen=True)
class TestResult:
    __test__ = False

    id: str
    outcome: str
    group: str = ''
    seconds: float = 0.0
    #: The cause of a failure, or the reason for a skip. A flaky test keeps its first failure.
    message: str = ''
    detail: str = ''
    signal: str = ''
    stack: str = ''
    stderr: str = ''
    #: What deselected it.
    rule: str = ''
    attempts: int = 0
    #: The outcome on each rank.
    ranks: dict[str, str] | None = None
    #: It is a file or class that gave no tests.
    uncollected: bool = False
    #: Guesses at the cause.
    hints: tuple[str, ...] = ()
    #: Its outcome depends on other tests, so running it without them shows nothing.
    shared: bool = False

    @property
    def file(self) -> str:
        return self.id.partition('::')[0]

    @property
    def label(self) -> str:
        return f'{self.id} ({self.group})' if self.group else self.id


@dataclass(frozen=True)
class RuleResult:
    #: `deselected_tests`, `isolated_tests`, or an option of pytest's.
    source: str
    rule: str
    reason: str = ''
    #: None if the rule is not for this machine, or nothing was collected.
    matches: int | None = None


@dataclass(frozen=True)
class Record:
    #: The software whose tests these are.
    name: str
    software_version: str = ''
    module: str = ''
    easyconfig: str = ''
    mode: str = 'enforce'
    verdict: str = INCOMPLETE
    #: False while the tests run, and for ever if we were killed.
    finished: bool = False
    #: Whether a ledger stands behind the verdict, and not just an exit status.
    counted: bool = False
    #: Every test of its scope is known.
    collected: bool = False
    #: The arguments of each pytest call of a shell string whose tests are all known.
    collected_calls: tuple[list[str], ...] = ()
    failure_ignored: bool = False
    max_failed_tests: int = 0
    min_passed_tests: int = 1
    started: str = ''
    seconds: float = 0.0
    #: The folder with the ledger and pytest's output.
    ledger: str = ''
    #: From `eb-testdeps test`: identifies the installation and the source.
    build: str = ''
    #: For a shard: its number, of how many, and the digest of the split.
    scope: dict[str, Any] = field(default_factory=dict)
    #: The options of `eb-testdeps test` that changed what runs.
    selection: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    packages: tuple[dict[str, Any], ...] = ()
    runs: tuple[dict[str, Any], ...] = ()
    rules: tuple[RuleResult, ...] = ()
    findings: tuple[Finding, ...] = ()
    tests: tuple[TestResult, ...] = ()
    version: str = __version__

    @property
    def counts(self) -> dict[str, int]:
        counted = Counter(test.outcome for test in self.tests)
        return {outcome: counted[outcome] for outcome in OUTCOMES}

    @property
    def is_green(self) -> bool:
        return self.verdict in (PASSED, UNTESTED)

    @property
    def part(self) -> str:
        """Which part of the easyconfig's tests these are; empty for all."""
        chosen = self.selection
        parts = [
            'shard' in self.scope and f'shard {self.scope["shard"]}/{self.scope["of"]}',
            chosen.get('only_deselected') and 'only the deselected tests',
            ('paths' in chosen or 'testopts' in chosen) and 'with other paths or options than the easyconfig has',
        ]
        return ', '.join(part for part in parts if part)

    def having(self, *outcomes: str) -> list[TestResult]:
        return [test for test in self.tests if test.outcome in outcomes]

    def dumps(self) -> str:
        """JSON with one test a line, so that grep and diff work on it."""
        head = {'schema': SCHEMA, 'verdict': self.verdict, 'counts': self.counts, **vars(self)}
        head.update(rules=[vars(rule) for rule in self.rules], findings=[f.to_json() for f in self.findings])
        del head['tests']
        tests = (
            json.dumps({key: value for key, value in vars(test).items() if value or key == 'id'}) for test in self.tests
        )
        return json.dumps(head, indent=1)[:-2] + ',\n "tests": [\n' + ',\n'.join(tests) + '\n]}\n'

    def save(self, path: Path) -> None:
        write_atomically(path, self.dumps())


def load_record(path: Path) -> Record:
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
        raise InputError(
            f'{path}: the record has schema {schema}, but this eb-testdeps reads up to {SCHEMA}; upgrade it'
        )
    try:
        return _from_json(data)
    except (TypeError, KeyError, ValueError, AttributeError) as error:
        reason = f'{error} is missing' if isinstance(error, KeyError) else error
        raise InputError(f'{path}: not a valid record: {reason}') from error


_JSON_TYPES: dict[str, Any] = {
    'str': str,
    'int': int,
    'float': (int, float),
    'bool': bool,
    'dict': dict,
    'tuple': list,
    'Code': str,
}


def _build(kind: Any, entries: Iterable[dict[str, Any]]) -> list[Any]:
    """Keys that a later release has added are passed over."""
    types = {
        f.name: _JSON_TYPES[str(f.type).partition('[')[0].partition(' ')[0]]
        for f in dataclasses.fields(kind)
        if f.name != 'files'
    }
    required = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is dataclasses.MISSING]
    built = []
    for entry in entries:
        values = {key: value for key, value in entry.items() if key in types and value is not None}
        for key, value in values.items():
            if not isinstance(value, types[key]):
                raise ValueError(f'"{key}" holds a {type(value).__name__}')
            if isinstance(value, list):
                values[key] = tuple(value)
        for key in required:
            if key not in values:
                raise KeyError(key)
        built.append(kind(**values))
    return built


def _check_shapes(record: Record) -> None:
    shapes = {'variables': dict, 'digests': dict, 'imported': dict, 'modules': list, 'gpus': list, 'gpu_build': str}
    for key, shape in shapes.items():
        if not isinstance(record.environment.get(key, shape()), shape):
            raise ValueError(f'"environment.{key}" holds a {type(record.environment[key]).__name__}')
    if not all(
        isinstance(entry, dict) for entry in (*record.packages, *record.runs, *record.environment.get('gpus', ()))
    ):
        raise ValueError('"packages", "runs" and "gpus" must hold objects')
    texts = (*record.environment.get('modules', ()), *(text for test in record.tests for text in test.hints))
    if not all(isinstance(text, str) for text in texts):
        raise ValueError('"modules" and "hints" must hold strings')
    if not all(isinstance(args, list) for args in record.collected_calls):
        raise ValueError('"collected_calls" must hold lists')
    if not all(type(record.scope.get(key, 1)) is int for key in ('shard', 'of')):
        raise ValueError('"scope" must count its shards in whole numbers')
    counts = record.counts
    failed = sum(counts[outcome] for outcome in FAILURES)
    if record.is_green and (counts['not-run'] or failed > record.max_failed_tests):
        raise ValueError(f'its verdict is {record.verdict}, but tests failed or never ran')
    if 'shard' in record.scope and not 1 <= record.scope['shard'] <= record.scope['of'] <= MAX_SHARDS:
        raise ValueError('"scope" names no possible shard')


def _from_json(data: dict[str, Any]) -> Record:
    record: Record = _build(Record, [{'name': 'unknown', 'finished': True, 'counted': bool(data['tests']), **data}])[0]
    tests, findings = _build(TestResult, data['tests']), _build(Finding, data.get('findings', ()))
    unknown = {data['verdict']} - {*VERDICTS} | {t.outcome for t in tests} - {*OUTCOMES}
    for word in unknown | {finding.severity for finding in findings} - {*SEVERITIES}:
        raise ValueError(f'{word!r} is not a verdict, an outcome or a severity')
    rules = _build(RuleResult, data.get('rules', ()))
    record = dataclasses.replace(record, tests=tuple(tests), findings=tuple(findings), rules=tuple(rules))
    _check_shapes(record)
    return record
