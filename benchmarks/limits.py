"""What `check` takes for input that is just within its limits."""

import sys

from measure import OURS, show, timed

from eb_testdeps.check.needs.imports.outline import MAX_STATEMENTS
from eb_testdeps.check.needs.imports.scan import MAX_IMPORTS, MAX_PACKAGES
from eb_testdeps.check.needs.imports.sources import MAX_SOURCE_BYTES
from eb_testdeps.check.needs.model import MAX_REQUIREMENTS

TESTS = 'tests/test_large.py'
CASES = {
    'requirements': ('requirements-test.txt', ''.join(f'p{n}>=1.{n}\n' for n in range(MAX_REQUIREMENTS - 1))),
    'statements': (TESTS, ''.join(f'def helper_{n}():\n    assert add({n})\n' for n in range(MAX_STATEMENTS // 2))),
    'imports': (TESTS, ''.join(f'import p{n % MAX_PACKAGES}.m{n}\n' for n in range(MAX_IMPORTS))),
    'bytes': (TESTS, 'x = [' + '"",' * (MAX_SOURCE_BYTES // 3 - 9) + ']'),
}


def limits(scratch, options):
    def check(name, file, text):
        (scratch / name / 'tests').mkdir(parents=True)
        (scratch / name / file).write_text(text)
        argv = [*OURS, 'check', scratch / name, f'--python={sys.executable}']
        return timed(argv, env={'EB_TESTDEPS_CACHE_DIR': scratch / 'cache'})

    small = check('small', TESTS, 'def test_a(): pass')
    for name, (file, text) in CASES.items():
        show(f'check at the limit of {name}', check(name, file, text), 'of one test', small, 'a few seconds')
