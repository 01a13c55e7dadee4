"""What we take an easyblock's test step to do."""

import sys

from support import PASSING, succeed, write

FIND_UNKNOWN_TESTS = r"""
import inspect, pathlib, re
from eb_testdeps.eb import config
config.configure([], reading_only=True)
from easybuild.easyblocks.generic import pythonpackage
from eb_testdeps.eb.easyconfig.easyblocks import easyblock_class, has_own_tests, inherits
for path in pathlib.Path(pythonpackage.__file__).parent.parent.glob('?/*.py'):
    for name in re.findall(r'^class (EB_\w+)', path.read_text(), re.M):
        easyblock = easyblock_class(name, '')
        if inherits(easyblock, 'PythonPackage'):
            if re.search(r"self\.testcmd =|\['runtest'\] =", inspect.getsource(easyblock)):
                print(name, has_own_tests(easyblock))
"""
SETS_TESTCMD = """
from easybuild.easyblocks.generic.pythonpackage import PythonPackage
class EB_toy(PythonPackage):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.testcmd = 'pytest tests'
"""


def test_each_python_easyblock_of_easybuild_that_sets_a_test_command_is_known_to_have_tests():
    known = dict(line.split() for line in succeed(sys.executable, '-c', FIND_UNKNOWN_TESTS).out.splitlines())
    assert 'EB_libxml2' in known
    assert set(known.values()) == {'True'}


def test_a_sites_easyblock_that_only_sets_testcmd_is_known_to_have_tests(site):
    easyblock = write(site.folder, {'toy.py': SETS_TESTCMD}) / 'toy.py'
    path = site.package(PASSING, easyblock=None)

    site.eb(path, '--use-entrypoints', f'--include-easyblocks={easyblock}', '--skip-test-step')

    assert 'skipped' in site.cli('report', 'toy/1.0').out
