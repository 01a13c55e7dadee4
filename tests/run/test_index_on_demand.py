"""The index of easyconfigs is made only for a run that needs a fix, which is then as good as with an index at hand."""

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.supply.index import Index
from eb_testdeps.check.supply.recipe import ListedPackage, Recipe

BIOPYTHON = Recipe(
    path='Biopython-1.84.eb',
    name='Biopython',
    version='1.84',
    suffix='',
    toolchain=('system', 'system'),
    python='3.11',
    contents=(ListedPackage('Biopython', '1.84', ('Bio',)),),
    sanity_check_imports=(),
)
CATALOGUE = Catalogue(lambda: Index.of([BIOPYTHON]), python='3.11')


def test_a_skip_gets_its_fix_where_only_an_easyconfig_knows_the_import_name(run):
    tests = 'import pytest\ndef test_a(): pass\ndef test_b(): pytest.importorskip("Bio")\n'
    files = {'tests/test_a.py': tests, 'test-requirements.txt': 'biopython'}

    record = run(files, runtest='pytest tests', runtime={'catalogue': CATALOGUE})

    assert [warning.entry for warning in record.findings_with('missing-optional')] == [BIOPYTHON.entry]


def test_a_run_in_which_too_few_tests_pass_gets_its_fix(run):
    tests = 'import pytest\ndef test_a():\n try: import biopython\n except ImportError: pytest.skip()\n'
    files = {'tests/test_a.py': tests, 'test-requirements.txt': 'biopython'}

    record = run(files, runtest='pytest tests', runtime={'catalogue': CATALOGUE})

    assert record.verdict == 'failed'
    assert [warning.entry for warning in record.findings_with('missing-optional')] == [BIOPYTHON.entry]
