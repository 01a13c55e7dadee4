"""The check before anything is built, in PytestBundle and through the hooks."""

import pytest

from samples import NEEDS_ABSL
from support import PASSING, codes, sdist, write

SITE_HOOKS = 'from eb_testdeps.eb.hooks import *\n'
#: EESSI's hooks file has these two.
OWN_HOOKS = """
def post_prepare_hook(self, *args, **kwargs): print('the site has prepared')
def pre_configure_hook(self, *args, **kwargs): pass
"""


def slow_component(site):
    sdist(site.sources, 'slow', {})
    return [('slow', '1.0', {'sources': ['slow-1.0.tar.gz']})]


@pytest.mark.parametrize(
    ('easyblock', 'hooks', 'options'),
    [
        ('PytestBundle', None, []),
        ('PythonBundle', OWN_HOOKS, ['--use-entrypoints']),
        ('PythonBundle', SITE_HOOKS + OWN_HOOKS, []),
    ],
)
def test_it_stops_before_the_first_component(site, tmp_path, easyblock, hooks, options):
    path = site.bundle(
        NEEDS_ABSL, easyblock=easyblock, options={'runtest': 'pytest tests'}, components=slow_component(site)
    )
    options = options + ([f'--hooks={write(tmp_path, {"hooks.py": hooks})}/hooks.py'] if hooks else [])
    result = site.eb(path, *options)
    assert result.status != 0 and 'installing bundle component' not in result.out
    assert "fix: add ('absl-py', '2.4.0', '-pypi') to builddependencies" in result.out
    assert codes(site.record['findings'], 'error') == [('missing-required', 'absl-py')]
    assert 'ended unsuccessfully: jax tests cannot run: absl-py is missing' in ' '.join(result.out.split())
    assert ('the site has prepared' in result.out) == bool(hooks)
    doctor = site.cli('doctor', '--format=json', *(f'--eb={option}' for option in options))
    assert doctor.status == 0 and bool(codes(doctor.findings, 'warning')) == (not options)


@pytest.mark.long
def test_the_hooks_honour_ignore_test_failure(site):
    result = site.eb(
        site.bundle(NEEDS_ABSL, options={'runtest': 'pytest tests'}), '--use-entrypoints', '--ignore-test-failure'
    )
    assert result.status == 0 and result.err.count('would stop here') == 1


def test_earlier_extensions_and_patches_count(site):
    sdist(
        site.sources,
        'odd-name',
        {
            'pyproject.toml': (
                '[build-system]\nbuild-backend="flit_core.buildapi"\nrequires=[]\n[project]\nname="odd-name"\n'
                'version="1.0"\ndescription=""\n[tool.flit.module]\nname="surprise"'
            ),
            'surprise.py': '',
        },
    )
    write(
        site.sources,
        {
            'jax.patch': (
                '--- a/tests/test_a.py\n+++ b/tests/test_a.py\n@@ -1,2 +1,2 @@\n-import absl\n+import surprise\n'
                ' def test_a(): pass\n'
            )
        },
    )
    files = {'tests/test_a.py': 'import absl\ndef test_a(): pass\n'}
    path = site.bundle(
        files,
        easyblock='PytestBundle',
        options={'patches': ['jax.patch']},
        before=[('odd-name', '1.0', {'modulename': False})],
        test_paths=['tests'],
    )
    result = site.eb(path)
    assert result.status == 0, result.text


@pytest.mark.parametrize(
    ('parameters', 'said'),
    [
        ({'test_paths': ['tests'], 'test_gpu': 'require'}, 'this job has no GPU'),
        ({'options': {'test_paths': ['tests'], 'isolated_test': []}}, "did you mean 'isolated_tests'"),
    ],
)
def test_a_missing_gpu_and_a_misspelt_parameter_stop_it_too(site, parameters, said):
    path = site.bundle(easyblock='PytestBundle', components=slow_component(site), **parameters)
    result = site.eb(path, env={'CUDA_VISIBLE_DEVICES': '', 'ROCR_VISIBLE_DEVICES': ''})
    assert result.status != 0 and said in result.err and 'installing bundle component' not in result.out


def test_it_stops_no_build_whose_tests_a_later_hook_of_the_site_may_change(site, tmp_path):
    hooks = 'def pre_test_hook(self): self.cfg.update("testopts", "--ignore tests/test_b.py")\n'
    files = {**PASSING, 'requirements-test.txt': 'absl-py', 'tests/test_b.py': 'import absl'}
    path = site.package(files, easyblock='PythonPackage', runtest='pytest tests')

    result = site.eb(path, '--use-entrypoints', f'--hooks={write(tmp_path, {"hooks.py": hooks})}/hooks.py')

    assert result.status == 0, result.text
    assert 'eb-testdeps leaves this to the test step' in result.err


def test_a_command_that_a_hook_of_the_site_gives_to_other_software_is_counted(site, tmp_path):
    hooks = 'def pre_test_hook(self): self.cfg["test_cmd"] = "pytest tests"\n'

    result = site.eb(*site.built_by_make(PASSING, hooks))

    assert 'toy tests passed: 2 passed' in result.out, result.text
