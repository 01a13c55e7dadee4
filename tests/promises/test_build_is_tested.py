"""With test_paths, the tests import the build, and what they take from the source tree is named."""

import pytest

from eb_testdeps.report.text import record_text
from eb_testdeps.run.profile import Profile
from support import codes

MODES = ['prepend', 'append', 'importlib']
IS_BUILT = "WHERE = 'build'"


@pytest.fixture
def on_build(run, tmp_path, path_with_pytest):
    """A function that runs tests beside a build of the files in `built`. The source has the same files."""

    def on_build(built, files, folder='', major=8, paths=('tests',), **parameters):
        tops = '\n'.join({name.partition('/')[0].removesuffix('.py') for name in built})
        installation = {
            **{f'../build/{name}': IS_BUILT for name in built},
            '../build/toy-1.dist-info/METADATA': 'Name: toy\nVersion: 1\n',
            '../build/toy-1.dist-info/top_level.txt': tops,
        }
        source = {**{folder + name: "WHERE = 'source'" for name in built}, 'conftest.py': '', **files}
        env = {'PYTHONPATH': f'{tmp_path}/build:{path_with_pytest(major)}'}
        return run({**installation, **source}, env=env, test_paths=list(paths), **parameters)

    return on_build


@pytest.mark.parametrize('mode', MODES)
@pytest.mark.parametrize('folder', ['', 'src/'])
def test_every_package_of_the_build_comes_from_the_build(on_build, mode, folder):
    built = [
        'toy/__init__.py',
        'toy/core.py',
        'other/__init__.py',
        'single.py',
        'space/part/__init__.py',
        'space/one.py',
    ]
    test = """
        import toy.core, other, single, space.part, space.one
        def test_a(): assert {m.WHERE for m in (toy, toy.core, other, single, space.part, space.one)} == {'build'}
        """
    files = {'tests/test_a.py': test, 'pytest.ini': f'[pytest]\npythonpath = {folder or "."}'}
    record = on_build(built, files, folder, testopts=f'--import-mode={mode}')
    assert record.is_green, record_text(record)
    assert not record.findings


@pytest.mark.parametrize('mode', MODES)
@pytest.mark.parametrize('major', [7, 9])
def test_tests_inside_the_package_test_the_build(on_build, mode, major):
    files = {
        'toy/conftest.py': '',
        'toy/sub/tests/__init__.py': '',
        'toy/sub/tests/aid.py': '',
        'toy/sub/tests/test_a.py': 'import toy.sub.tests.aid\ndef test_a(): assert toy.WHERE == toy.sub.WHERE == "build"',
    }
    options = f'--import-mode={mode} --doctest-modules'
    built = ['toy/__init__.py', 'toy/core.py', 'toy/sub/__init__.py']
    record = on_build(built, files, major=major, paths=['toy'], testopts=options)
    assert record.is_green, record_text(record)


@pytest.mark.parametrize('workers', [1, 2])
@pytest.mark.parametrize('module', ['toy.forgotten', 'second', 'examples.demo'])
def test_a_module_that_the_build_lacks_is_an_error_even_if_a_test_imports_it_late(on_build, module, workers):
    files = {f'{module.replace(".", "/")}.py': '', 'tests/test_a.py': f'def test_a(): import {module}'}
    record = on_build(['toy/__init__.py'], files, test_workers=workers, max_failed_tests=9)
    assert record_text(record).splitlines()[:2] == [
        f'toy tests FAILED: the tests took {module} from the source tree, and not from the build',
        f'  fix: make the build install it; if it is only for the tests, set source_only_modules = [{module!r}]',
    ]


def test_a_build_that_installs_nothing_is_not_green(on_build):
    record = on_build([], {'toy/__init__.py': '', 'tests/test_a.py': 'import toy\ndef test_a(): pass'})
    assert codes(record.findings, 'error') == [('not-built', None)]


@pytest.mark.parametrize(
    ('module', 'declared'),
    [
        ('toy.test_util', {}),
        ('checks.aid', {}),
        ('toy.extra.deep', {'source_only_modules': ['toy.extra']}),
        ('toy.extra.deep', {'profile': Profile(source_only_modules=('toy.extra.deep',))}),
    ],
)
def test_test_code_and_source_only_modules_are_named_and_allowed(on_build, module, declared):
    files = {f'{module.replace(".", "/")}.py': '', 'checks/test_a.py': f'import {module}\ndef test_a(): pass'}
    record = on_build(['toy/__init__.py'], files, paths=['checks'], **declared)
    assert record.is_green
    assert f'from the source tree: {module}' in record_text(record)


def test_a_module_that_a_test_writes_is_no_source(on_build):
    test = 'def test_a():\n    open("made.py", "w").close()\n    __import__("importlib").invalidate_caches()\n'
    assert on_build(['toy/__init__.py'], {'tests/test_a.py': test + '    __import__("made")'}).is_green
