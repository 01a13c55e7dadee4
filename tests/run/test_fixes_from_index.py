"""A run that needs a fix gets the one that the index of easyconfigs gives."""

from dataclasses import replace

from packaging.specifiers import SpecifierSet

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


def test_a_module_that_depends_on_the_software_may_be_loaded_for_its_installed_tests():
    dependent = replace(BIOPYTHON, dependencies=('toy',))
    catalogue = Catalogue(lambda: Index.of([dependent]), python='3.11', building='toy', loads_by_itself=True)

    assert catalogue.fix('Biopython', 'Bio', SpecifierSet()).text.startswith(f'install {dependent.entry}')
    assert catalogue.fix('Biopython', 'Bio', SpecifierSet(), runtime=True).entry is None
