"""What the first release, commit 8c0d58b, has stored. Only paths and host names are changed.

`killed-run/` is a record with its ledger, copied while a test was running. `shards/` has the two shards of a suite of
three files of 105 bytes. `baseline.json` is from an audit of upstream's jax easyconfigs.
"""

import json
from pathlib import Path

import jsonschema

from eb_testdeps import load_record
from eb_testdeps.record.store import read_record
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.runs import open_run
from eb_testdeps.retest.shards import split_by_file_size
from support import ROOT, UPSTREAM, cli, codes, outcomes

HERE = Path(__file__).parent
KILLED_RUN = HERE / 'killed-run'
SCHEMA = json.loads((ROOT / 'resolver/eb_testdeps/record/schema.json').read_text())


def test_a_record_of_schema_1_opens():
    record = read_record(HERE / 'record.json')
    jsonschema.validate(json.loads(record.dumps()), SCHEMA)
    assert json.loads((HERE / 'record.json').read_text()).items() <= json.loads(record.dumps()).items()


def test_a_killed_runs_ledger_is_read_whole():
    record = open_run([KILLED_RUN])
    assert outcomes(record) == {
        'test_passed': 'passed',
        'test_failed': 'failed',
        'test_skipped': 'skipped',
        'test_crashed': 'crashed',
        'test_running': 'not-run',
        'test_waiting': 'not-run',
        'test_left_out': 'deselected',
    }
    assert record.having('crashed')[0].signal == 'SIGABRT'
    assert record.having('not-run')[0].message == 'the run was cut off'
    assert [rule.matches for rule in record.rules] == [1]
    assert codes(record.findings) == [('not-run', None), ('tests-failed', None), ('unfinished', None)]


def test_the_secrets_in_its_ledger_are_not_shown():
    assert any('hush' in path.read_text() for path in KILLED_RUN.glob('ledger/*.jsonl'))
    record = open_run([KILLED_RUN])
    assert 'hush' not in record.dumps()
    assert record.environment['variables']['JAX_ENABLE_X64'] == '1'


def test_its_shards_merge():
    record = load_record(HERE / 'shards')
    assert record_text(record).startswith('toy tests passed: 7 passed, 1 failed, 1 deselected; 1 failed test tolerated')
    assert [rule.matches for rule in record.rules] == [1]
    assert record.worker_count == 1


def test_one_of_its_shards_alone_is_not_green():
    assert codes(load_record(HERE / 'shards/shard-2').findings, 'error') == [('shard-missing', None)]


def test_its_split_can_still_be_made():
    split = split_by_file_size({f'tests/test_{name}.py': 105 for name in 'abc'}, 2)
    shard = read_record(HERE / 'shards/shard-1/testdeps-report.json')
    assert split.digest == shard.scope['split']
    assert all(split.shards_of(test) == {1} for test in shard.tests)


def test_its_baseline_accepts_all_that_it_did():
    options = ['audit', UPSTREAM / 'j/jax', f'--robot-paths={UPSTREAM}', '--sourcepath=/nonexistent', '--format=json']
    assert len(cli(*options).findings) == 36
    assert cli(*options, f'--baseline={HERE}/baseline.json').findings == []
