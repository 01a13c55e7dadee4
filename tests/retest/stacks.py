"""Modules whose easyconfigs have no test command."""

from support import PYTHON, sdist

LIB = ('lib', '1.0')
#: The parameters of an easyconfig with a stock easyblock, and nothing for the tests.
UNTESTED = {'easyblock': 'PythonPackage', 'builddependencies': None}


def project(name, requires=(), for_tests=()):
    return {
        'pyproject.toml': f"""
            [build-system]
            build-backend = "flit_core.buildapi"
            requires = []
            [project]
            name = "{name}"
            version = "1.0"
            description = ""
            dependencies = {list(requires)!r}
            optional-dependencies = {{test = {list(for_tests)!r}}}
            """
    }


def untested(site, name, files, dependencies=(), **parameters):
    return site.package(files, name, **{**UNTESTED, 'dependencies': [PYTHON, *dependencies], **parameters})


def bundle(site, name, **extensions):
    """`extensions` has the files of each."""
    for extension, files in extensions.items():
        sdist(site.sources, extension, files)
    *before, last = extensions
    path = site.bundle(extensions[last], last, before=[(each, '1.0') for each in before], builddependencies=None)
    text = path.read_text().replace(f"name = '{last}'", f"name = '{name}'")
    path.unlink()
    path = path.with_name(f'{name}-1.0.eb')
    path.write_text(text)
    return path


def on_lib(site):
    """Three easyconfigs that depend on lib 1.0, one through another. Only `picky` fails with lib 2.0."""
    site.library('1.0')
    site.library('2.0')
    trace = "import os, lib\nopen(os.getenv('TRACE', os.devnull), 'a').write(__name__ + '\\n')\n"
    return [
        untested(site, 'picky', {'tests/test_picky.py': trace + "def test_a(): assert lib.VERSION == '1.0'"}, [LIB]),
        untested(site, 'sound', {'tests/test_sound.py': trace + 'def test_a(): assert lib.VERSION'}, [LIB]),
        untested(site, 'above', {'tests/test_above.py': trace + 'def test_a(): import picky'}, [('picky', '1.0')]),
    ]


def verdicts(result):
    return {each['module']: each['verdict'] for each in result.json['modules']}
