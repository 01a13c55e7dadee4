import platform

import archspec.cpu
import pytest

from eb_testdeps.model.parameters import read_settings, refuse_misspelt
from eb_testdeps.model.settings import site_mode
from eb_testdeps.support.errors import InputError


@pytest.mark.parametrize(
    ('values', 'said'),
    [
        ({'runtest': ['pytest']}, 'runtest must be a string'),
        ({'runtest': ('a', 'b')}, 'runtest must be a string'),
        ({'test_paths': [1]}, 'test_paths must be a list of strings'),
        ({'test_gpu': 'required'}, "did you mean 'require'"),
        ({'test_workers': -1}, 'test_workers must be a count'),
        ({'test_retries': True}, 'test_retries must be a count'),
        ({'test_timeout': '1h'}, 'number of seconds'),
        ({'test_env': {'A B': '1'}}, 'the name of a variable'),
        ({'waived_requirements': ['x']}, '{name: reason}'),
        ({'deselected_tests': {'a': {'arc': 'x86_64'}}}, "did you mean 'arch'"),
        ({'deselected_tests': {'a': {'arch': 'x86'}}}, 'one of x86_64'),
        ({'test_groups': {'g': {'paths': ['a'], 'lancher': 'srun'}}}, "did you mean 'launcher'"),
        ({'test_groups': [{}]}, 'needs paths'),
    ],
)
def test_a_wrong_value_is_named(values, said):
    with pytest.raises(InputError) as error:
        read_settings(values)
    assert said in str(error.value)


def test_runtest_is_put_together_as_pythonpackage_does():
    settings = read_settings(
        {'runtest': '%(python)s -m pytest 5%% 6%', 'pretestopts': 'cd a &&', 'testopts': '-v'}, 'py'
    )
    assert settings.shell_string == 'cd a && py -m pytest 5% 6% -v'


def test_misspelt_names_and_modes():
    refuse_misspelt(['modulename', 'source_tmpl', 'nosource', 'use_pip', 'test_script', 'test_paths'])
    with pytest.raises(InputError, match="did you mean 'deselected_tests'"):
        refuse_misspelt(['deselect_tests'])
    with pytest.raises(InputError, match="did you mean 'report'"):
        site_mode({'EB_TESTDEPS_MODE': 'reprot'})


def test_max_failed_tests_and_rules_by_processor():
    family, own = platform.machine(), archspec.cpu.host().name
    other = 'zen2' if own == 'neoverse_v1' else 'neoverse_v1'
    assert read_settings({'max_failed_tests': {'default': 1, family: 2, own: 3, other: 4}}).max_failed == 3
    assert read_settings({'max_failed_tests': {'default': 1, family: 2, other: 4}}).max_failed == 2
    assert read_settings({'max_failed_tests': {'default': 1, other: 4}}).max_failed == 1
    rules = read_settings({'deselected_tests': {'a': {'arch': own}, 'b': {'arch': other}}}).deselected
    assert [rule.applies(on_gpu=False) for rule in rules] == [True, False]


def test_a_misspelt_microarchitecture_is_refused():
    with pytest.raises(InputError, match="did you mean 'neoverse_v1'"):
        read_settings({'max_failed_tests': {'neoverse-v1': 1}})
