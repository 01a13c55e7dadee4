"""The progress line, while nothing ends."""

import io

import pytest

import support
from eb_testdeps.run.progress import Activity, Progress
from eb_testdeps.run.tally import Tally


def test_a_long_test_is_named_and_a_short_one_is_not():
    now, lines = [0], []
    progress = Progress(io.StringIO(), lines.append, clock=lambda: now[0])
    for now[0], seconds in ((400, 2), (800, 240)):
        progress.update(0, 10, 0, Activity('tests/test_a.py::test_slow', seconds))
    assert lines == [
        '0 of 10 tests done, 0 failed',
        '0 of 10 tests done, 0 failed; 4 min in tests/test_a.py::test_slow',
    ]


def test_the_times_of_a_later_run_are_its_own():
    now, lines = [0], []
    progress = Progress(io.StringIO(), lines.append, clock=lambda: now[0])
    progress.update(0, 10, 0)
    now[0] = 400
    progress.begin_run()
    for now[0], done, total in ((405, 0, 0), (700, 0, 10), (704, 2, 10), (710, 5, 10)):
        progress.update(done, total, 0)
    assert lines == ['the test command has run for 5 s', '5 of 10 tests done, 0 failed, about 10 s left']


@pytest.mark.parametrize(
    'moments',
    [[(0, 0), (1, 1), (400, 50)], [(0, 0), (1, 250), (400, 500)], [(0, 0), (2, 500), (400, 500)]],
    ids=['too few are done', 'the tests have become slower', 'one test hangs'],
)
def test_the_time_left_is_not_told_while_it_cannot_be_trusted(moments):
    now, lines = [0], []
    progress = Progress(io.StringIO(), lines.append, clock=lambda: now[0])
    for now[0], done in moments:
        progress.update(done, 1000, 0)
    assert lines == [f'{done} of 1,000 tests done, 0 failed']


def test_no_total_is_told_once_a_later_suite_has_added_to_it():
    tally, lines = Tally(), []
    tally.expect('', ['a.py::one'])
    tally.count('', 'a.py::one', 'passed')
    tally.expect('', ['b.py::two'])
    times = iter([0, 0, 400])

    Progress(io.StringIO(), lines.append, clock=lambda: next(times)).update(tally.done, None, 0)

    assert tally.has_grown
    assert lines == ['1 test done, 0 failed']


def test_it_follows_a_real_collection_and_a_real_test(run, tmp_path, monkeypatch):
    """Each waits until the progress line has named it."""

    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def label(text):
        for mark, phrase in (('collected', ', at tests/test_a.py'), ('tested', ' in tests/test_a.py::test_a')):
            if text.endswith(phrase):
                (tmp_path / mark).touch()

    monkeypatch.setattr('eb_testdeps.run.progress.LONG_TEST_SECONDS', 0)
    monkeypatch.setattr(support, 'Progress', lambda stream, say: Progress(Terminal(), say, label))
    text = f"""
        import os, time
        def wait_for(mark):
            while not os.path.exists('{tmp_path}/' + mark): time.sleep(0.05)
        wait_for('collected')
        def test_a(): wait_for('tested')
        """
    monkeypatch.setenv('EB_TESTDEPS_STARTUP_TIMEOUT', '60')
    assert run({'tests/test_a.py': text}, runtest='pytest tests', test_timeout=60).counts['passed'] == 1
