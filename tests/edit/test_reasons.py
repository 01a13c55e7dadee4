"""The reasons that a stock easyconfig gives in its comments."""

import pytest

from eb_testdeps.edit.document import Document
from eb_testdeps.edit.reasons import stated_reason
from support import UPSTREAM

EASYCONFIG = b"""
# about the command
runtest = 'pytest tests'
runtest += ' --ignore=tests/plain.py'

# needs a network
runtest += ' --deselect=tests/a.py::test_first'
runtest += ' --deselect=tests/a.py::Suite::'
runtest += 'test_with_a_long_name'
local_skipped = [
    'not test_slow',  # takes an hour
    'not test_gpu',  # needs a GPU
    'test_ambiguous',  # one
    'test_ambiguous',  # another
]
testopts = (
    ' --ignore=tests/joined_one.py'  # segfaults
    ' --ignore=tests/joined_two.py'  # needs MKL
)
exts_list = [
    ('toy', '1.0', {
        # about the installation
        'preinstallopts': 'true && ',
        'runtest': 'pytest --ignore tests/of_extension.py',
    }),
]
"""


@pytest.mark.parametrize(
    ('option', 'value', 'reason'),
    [
        ('--deselect', 'tests/a.py::test_first', 'needs a network'),
        ('--deselect', 'tests/a.py::Suite::test_with_a_long_name', 'needs a network'),
        ('-k', 'not test_slow and not test_gpu', 'takes an hour; needs a GPU'),
        ('--ignore', 'tests/joined_two.py', 'needs MKL'),
        ('--ignore', 'tests/plain.py', ''),
        ('--ignore', 'tests/of_extension.py', ''),
        ('--deselect', 'tests/b.py::test_ambiguous', ''),
    ],
)
def test_only_a_comment_on_that_very_test_is_its_reason(option, value, reason):
    assert stated_reason(Document('toy.eb', EASYCONFIG), option, value) == reason


def test_the_reasons_in_upstreams_jax():
    path = UPSTREAM / 'j/jax/jax-0.10.1-gfbf-2026.1.eb'
    test = 'tests/logging_test.py::LoggingTest::test_subprocess_stderr_info_logging'

    assert 'polluted' in stated_reason(Document(str(path), path.read_bytes()), '--deselect', test)
