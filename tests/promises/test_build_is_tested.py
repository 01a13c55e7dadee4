"""With test_paths, the tests import the build, and what they take from the source tree is named."""

import io
import zipfile

import pytest

from eb_testdeps.model.profile import Profile
from eb_testdeps.report.text import record_text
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
        'toy/sub/tests/test_a.py': """
            import toy.sub.tests.aid
            def test_a(): assert toy.WHERE == toy.sub.WHERE == 'build'
            """,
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
        ('testing.aid', {}),
        ('toy.extra.deep', {'source_only_modules': ['toy.extra']}),
        ('toy.extra.deep', {'profile': Profile(source_only_modules=('toy.extra.deep',))}),
    ],
)
def test_test_code_and_source_only_modules_are_named_and_allowed(on_build, module, declared):
    files = {f'{module.replace(".", "/")}.py': '', 'checks/test_a.py': f'import {module}\ndef test_a(): pass'}
    record = on_build(['toy/__init__.py'], files, paths=['checks'], **declared)
    assert record.is_green
    assert f'from the source tree: {module.removesuffix(".deep")}' in record_text(record)


def test_the_build_may_load_a_module_of_the_tests_folder_for_a_test(on_build):
    files = {
        '../build/toy/__init__.py': 'def load(name): return __import__(name)',
        'tests/resource_pack/__init__.py': 'X = 1',
        'tests/test_a.py': 'import toy\ndef test_a(): assert toy.load("resource_pack").X',
    }
    record = on_build(['toy/__init__.py'], files)
    assert record.is_green, record_text(record)


def test_a_test_may_import_a_package_from_a_zip_file(on_build):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, 'w') as zipped:
        zipped.writestr('zipped/__init__.py', '')
    test = 'def test_a(monkeypatch):\n    monkeypatch.syspath_prepend(__file__ + ".zip")\n    import zipped'
    record = on_build(['toy/__init__.py'], {'tests/test_a.py': test, 'tests/test_a.py.zip': archive.getvalue()})
    assert (record.verdict, record.counted) == ('passed', True)


@pytest.mark.parametrize('mode', MODES)
def test_importing_the_package_through_its_source_folder_does_not_test_the_build(on_build, mode):
    files = {'tests/test_a.py': 'import src.toy\ndef test_a(): pass', 'pytest.ini': '[pytest]\npythonpath = .'}
    record = on_build(['toy/__init__.py'], files, 'src/', paths=['.'], testopts=f'--import-mode={mode}')
    assert 'the tests took src.toy from the source tree' in record_text(record).splitlines()[0]


def test_a_module_that_a_test_writes_is_no_source(on_build):
    test = 'def test_a():\n    open("made.py", "w").close()\n    __import__("importlib").invalidate_caches()\n'
    assert on_build(['toy/__init__.py'], {'tests/test_a.py': test + '    __import__("made")'}).is_green


@pytest.mark.parametrize('major', [7, 9])
def test_installed_tests_and_conftests_come_from_the_source_with_their_data(on_build, major):
    built = ['toy/__init__.py', 'toy/conftest.py', 'toy/tests/__init__.py', 'toy/tests/conftest.py']
    built += ['toy/tests/test_a.py', 'toy/tests/test_gpu.py']
    files = {
        'toy/tests/conftest.py': 'collect_ignore = ["test_gpu.py"]',
        'toy/tests/test_gpu.py': 'import cupy',
        'toy/tests/data.txt': '',
        'toy/tests/test_a.py': """
            import pathlib, toy
            def test_a():
                assert pathlib.Path(__file__).with_name('data.txt').exists()
                assert (toy.WHERE, len(toy.__path__)) == ('build', 1)
            """,
    }
    record = on_build(built, files, major=major, paths=['toy'])
    assert record.is_green, record_text(record)


@pytest.mark.parametrize(('code', 'status'), [('import toy; assert toy.WHERE == "build"', 0), ('import toy.cli', 1)])
def test_a_python_that_a_test_starts_gets_the_build_and_its_own_sitecustomize(on_build, code, status):
    test = f"""
        import subprocess, sys
        def test_a(): assert subprocess.call([sys.executable, '-c', {code!r}]) == {status}
        def test_b(): subprocess.check_call([sys.executable, '-c', 'import sys; sys.is_customized'])
        """
    files = {
        'toy/cli.py': '',
        'tests/test_a.py': test,
        '../build/sitecustomize.py': 'import sys; sys.is_customized = 1',
    }
    record = on_build(['toy/__init__.py'], files)
    assert record.is_green, record_text(record)


@pytest.mark.parametrize('workers', [1, 2])
def test_the_packages_own_plugin_comes_from_the_build(on_build, workers):
    files = {
        'pytest.ini': '[pytest]\npythonpath = .\naddopts = -p toy.plugin',
        'tests/test_a.py': 'import toy.plugin\ndef test_a(): assert toy.plugin.WHERE == "build"',
    }
    assert on_build(['toy/__init__.py', 'toy/plugin.py'], files, test_workers=workers).is_green


@pytest.mark.parametrize('mode', ['prepend', 'importlib'])
def test_a_namespace_package_may_hold_its_tests_and_doctests(on_build, mode):
    test = 'import ns.sub.core\ndef test_a(): assert ns.sub.core.WHERE == "build"'
    files = {'ns/sub/tests/__init__.py': '', 'ns/sub/tests/test_a.py': test}
    built = ['ns/sub/__init__.py', 'ns/sub/core.py', 'ns/loose.py']
    record = on_build(built, files, paths=['ns'], testopts=f'--doctest-modules --import-mode={mode}')
    assert record.is_green, record_text(record)


@pytest.mark.parametrize(
    ('module', 'files'),
    [
        ('toy.data', {'toy/data/table.csv': '', 'tests/test_b.py': 'import toy.data'}),
        ('toy.stat_tests', {'toy/stat_tests.py': '', '../build/toy/__init__.py': 'from . import stat_tests'}),
        ('toy_utils', {'toy_utils.py': '', 'test_b.py': '', '../build/toy/__init__.py': 'import toy_utils'}),
        ('other.core', {'other/__init__.py': '', 'other/core.py': '', 'other/tests/test_b.py': 'import other.core'}),
        ('toy.native', {'toy/native/__init__.py': 'from . import _c', 'tests/test_b.py': 'import toy.native'}),
    ],
)
def test_what_the_package_itself_is_made_of_is_no_test_code(on_build, module, files):
    record = on_build(['toy/__init__.py'], {'tests/test_a.py': 'import toy\ndef test_a(): pass', **files}, paths=['.'])
    assert f'the tests took {module} from the source tree' in record_text(record).splitlines()[0]
