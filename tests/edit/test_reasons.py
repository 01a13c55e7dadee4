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
testopts += ' -k "%s"' % ' and '.join(local_skipped)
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
    assert stated_reason(Document('toy.eb', EASYCONFIG), 'toy', option, value) == reason


@pytest.mark.parametrize(
    'text',
    [
        "runtest = 'pytest -k \"not dask\"'\ndependencies = [\n    ('dask', '1'),  # for parallel IO\n]",
        "exts_list = [('other', '1', {\n    'testopts': '-k \"not dask\"',  # needs a network\n})]",
        "local_tests = [\n    # needs a GPU\n    'gpu',\n\n    'dask',\n]\ntestopts = ' and not '.join(local_tests)",
        "testopts = ''\n# to save memory\ntestopts += ' -n 0'\ntestopts += ' -k \"not dask\"'",
        '# the tests need the installed package\nruntest = \'cd tests && pytest -k "not dask"\'',
        'testopts = \'-k "not dask"\'  # noqa: E501',
        "# testopts = '-k slow'\ntestopts = '-k \"not dask\"'",
    ],
)
def test_a_comment_about_something_else_is_no_reason(text):
    assert stated_reason(Document('toy.eb', text.encode()), 'toy', '-k', 'not dask') == ''


@pytest.mark.parametrize('comment', ['skip what needs a cluster', 'testDask: needs a cluster'])
def test_a_comment_on_a_whole_command_is_one_if_it_speaks_of_leaving_tests_out(comment):
    text = f"""# {comment}\nruntest = 'cd tests && pytest -k "not testDask"'"""
    assert stated_reason(Document('toy.eb', text.encode()), 'toy', '-k', 'not testDask') == comment


def test_the_reasons_in_upstreams_jax():
    path = UPSTREAM / 'j/jax/jax-0.10.1-gfbf-2026.1.eb'
    test = 'tests/logging_test.py::LoggingTest::test_subprocess_stderr_info_logging'

    assert 'polluted' in stated_reason(Document(str(path), path.read_bytes()), 'jax', '--deselect', test)
