"""What the first release has stored. `killed-run/` is its record and ledger, copied while a test was running."""

from eb_testdeps.retest.runs import open_run
from support import ROOT, codes, outcomes

KILLED_RUN = ROOT / 'tests/report/killed-run'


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
