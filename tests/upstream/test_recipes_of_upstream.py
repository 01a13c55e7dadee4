"""Unmodified easyconfigs of easybuild-easyconfigs, built by stock EasyBuild and again with our hooks.

`make test-upstream` runs them all, and leaves what each build has printed in `$WORK/upstream/reports`.
"""

import re
from collections import Counter
from pathlib import Path

import pytest

from eb_testdeps import load_record
from upstream.bed import FLAT, HIERARCHICAL, Bed, counted_by_runner

pytestmark = pytest.mark.slow
IN_CI = ('overpy-0.7-GCCcore-14.2.0', FLAT)
RECIPES = [
    ('ASE-3.28.0-gfbf-2026.1', FLAT),
    ('emcee-3.1.6-foss-2025a', HIERARCHICAL),
    ('gbasis-0.1.0-foss-2026.1', FLAT),
    ('laspy-2.6.1-foss-2025a', FLAT),
    ('mrcfile-1.5.4-gfbf-2025b', HIERARCHICAL),
    ('mrcfile-1.5.4-gfbf-2026.1', FLAT),
    ('pyet-1.3.1-gfbf-2023a', HIERARCHICAL),
    ('pyet-1.3.1-gfbf-2024a', FLAT),
    ('tinydft-1.0.0-gfbf-2026.1', FLAT),
    ('tinyff-2.1.0-gfbf-2026.1', HIERARCHICAL),
]


def lines_added_by_us(output):
    """From our verdict to EasyBuild's next message."""
    return re.search(r'^== \S+ tests passed.*\n(?:  .*\n)*', output, re.M)[0].splitlines()


@pytest.mark.parametrize(
    ('recipe', 'scheme'), [IN_CI, *(pytest.param(*entry, marks=pytest.mark.upstream) for entry in RECIPES)]
)
def test_the_verdict_and_the_counts_are_those_of_stock_easybuild(tmp_path, work, recipe, scheme):
    bed = Bed(tmp_path, work, recipe, scheme)
    stock, stock_log = bed.build('stock')
    expected = counted_by_runner(stock_log)

    ours, log = bed.build('hooks', '--use-entrypoints')

    assert ours.status == stock.status
    record = load_record(log.parent)
    assert record.verdict == ('failed' if expected.keys() & {'failed', 'error'} else 'passed')
    counts = Counter(test.outcome for test in record.tests)
    if 'deselected' not in expected:  # with workers, pytest does not say
        del counts['deselected']
    assert counts == expected
    if record.is_green:
        assert len(lines_added_by_us(ours.out)) <= 10


@pytest.mark.upstream
def test_a_runner_that_is_not_built_on_pytest_or_unittest_is_said_to_be_uncounted(tmp_path, work):
    bed = Bed(tmp_path, work, 'mpmath-1.3.0-GCCcore-12.3.0', HIERARCHICAL)
    stock, _ = bed.build('stock')

    ours, _ = bed.build('hooks', '--use-entrypoints')

    assert ours.status == stock.status
    assert 'mpmath tests passed: by exit status alone; they are not counted' in ours.out


@pytest.mark.upstream
@pytest.mark.parametrize(
    ('recipe', 'scheme'), [('Biopython-1.83-gfbf-2023a', FLAT), ('Biopython-1.87-gfbf-2026.1', HIERARCHICAL)]
)
def test_biopythons_runner_says_the_same_of_each_module(tmp_path, work, recipe, scheme):
    """That runner counts modules, and not tests."""
    bed = Bed(tmp_path, work, recipe, scheme)
    _, stock_log = bed.build('stock')
    said = re.findall(
        r'^(test_\w+) \.\.\. .*?\b(ok$|FAIL$|ERROR$|failed:$|skipping)',
        stock_log.read_text(errors='replace'),
        re.M | re.S,
    )

    ours, log = bed.build('hooks', '--use-entrypoints')

    record = load_record(log.parent)
    skipped = {Path(test.id).stem for test in record.having('skipped') if test.uncollected}
    failed = {Path(test.file).stem for test in record.having('failed', 'error')}
    assert skipped == {module for module, word in said if word == 'skipping'}
    assert {name for name in failed if name.startswith('test_')} == {
        module for module, word in said if word not in ('ok', 'skipping')
    }
    assert (ours.status == 0) == record.is_green == (not failed)


@pytest.mark.upstream
def test_tests_in_the_sanity_check_are_counted(tmp_path, work):
    bed = Bed(tmp_path, work, 'pytest-9.1.1-GCCcore-14.3.0', FLAT)
    stock, stock_log = bed.build('stock')
    expected = counted_by_runner(stock_log)

    ours, log = bed.build('hooks', '--use-entrypoints')

    assert ours.status == stock.status
    assert counted_by_runner(log) == expected
    record = load_record(log.parent / 'testdeps-report-sanity-check.json')
    assert Counter(test.outcome for test in record.tests) == expected
