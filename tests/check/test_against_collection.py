"""Real pytest is the oracle: the check says "required" exactly where collection fails."""

import random
import re
import subprocess
import sys
import tarfile

import pytest

from eb_testdeps.check.needs.gather import Suite, gather_needs
from eb_testdeps.check.needs.imports.scan import scan_source
from eb_testdeps.shell.reader import read_command
from support import execute, write

TEST = '\ndef test_it(): pass\n'
BREAKS = [
    'import absent',
    'import os, absent.sub as x',
    'from absent.sub import (\n    a,  # import other\n    b as c,\n)',
    'x = 1; import \\\n  absent',
    'class A:\n    import absent',
    'try:\n    import absent\nexcept ValueError:\n    pass',
    'try:\n    import absent\nexcept ImportError as error:\n    raise ImportError("install it") from error',
    'try: import absent\nfinally: pass',
    'import importlib\nm = importlib.import_module("absent")',
    'import warnings\nwith warnings.catch_warnings():\n\timport absent',
    'import pytest\npytestmark = pytest.mark.skip("later")\nimport absent',
    's = """\ndef f():\n"""\nimport absent',
]
HARMLESS = [
    'try:\n    import absent\nexcept ImportError:\n    absent = None',
    'try: import absent\nexcept (OSError, Exception): pass',
    'import contextlib\nwith contextlib.suppress(ImportError):\n    import absent',
    'def f(a={1: 2}):\n    import absent',
    'import sys\nif sys.platform == "win32":\n    import absent',
    'import typing\nif typing.TYPE_CHECKING:\n    import absent',
    'if __name__ == "__main__":\n    import absent',
    '"""\nimport absent\n"""\n# import absent\ns = "import absent"',
    'import importlib\nload = lambda: importlib.import_module("absent")',
]
SKIPS = [
    'import pytest\npytest.importorskip("absent")\nimport absent',
    'import pytest\ntry:\n    import absent\nexcept ImportError:\n'
    '    pytest.skip("no", allow_module_level=True)\nimport absent.sub',
]
BAD = 'import absent\n'
LAYOUTS = {
    'helper': ({'tests/test_a.py': 'import helper' + TEST, 'tests/helper.py': BAD}, 'pytest', True),
    'unused helper': ({'tests/helper.py': BAD}, 'pytest', False),
    'own package': (
        {
            'tests/test_a.py': 'from toy import sub',
            'toy/__init__.py': '',
            'toy/sub.py': 'from . import x',
            'toy/x.py': BAD,
        },
        'python -m pytest',
        True,
    ),
    'package of tests': (
        {'tests/sub/test_a.py': TEST, 'tests/sub/__init__.py': '', 'tests/__init__.py': BAD},
        'pytest tests/sub',
        True,
    ),
    'conftest above': ({'conftest.py': BAD, 'pytest.ini': ''}, 'cd tests && pytest', True),
    'no conftest': ({'conftest.py': BAD}, 'pytest --noconftest', False),
    'plugin list': ({'conftest.py': 'pytest_plugins = ["pytester", "absent"]'}, 'pytest', True),
    'other folder': ({'docs/test_d.py': BAD}, 'pytest tests', False),
    'testpaths': ({'docs/test_d.py': BAD, 'tox.ini': '[pytest]\ntestpaths = tests'}, 'pytest', False),
    'python_files': (
        {'tests/check_a.py': BAD, 'setup.cfg': '[tool:pytest]\npython_files = check_*.py'},
        'pytest',
        True,
    ),
    'norecursedirs': ({'build/test_a.py': BAD, '.hidden/test_b.py': BAD}, 'pytest', False),
    'addopts': (
        {'tests/test_a.py': BAD, 'pyproject.toml': '[tool.pytest.ini_options]\naddopts = "--ignore-glob=*_a.py"'},
        'pytest',
        False,
    ),
    'pytest.toml': ({'docs/test_d.py': BAD, 'pytest.toml': '[pytest]\ntestpaths = ["tests"]'}, 'pytest', False),
    'ignore': ({'tests/test_a.py': BAD}, 'pytest --ignore tests/test_a.py', False),
    'deselect still imports': ({'tests/test_a.py': BAD}, 'pytest --deselect tests/test_a.py', True),
    'collect_ignore': (
        {'tests/test_a.py': BAD, 'tests/conftest.py': 'collect_ignore = ["test_a.py"]'},
        'pytest',
        False,
    ),
    'ignored in code': (
        {
            'tests/test_a.py': BAD,
            'conftest.py': 'def pytest_ignore_collect(collection_path): return "_a" in collection_path.name',
        },
        'pytest',
        False,
    ),
    'doctests': ({'mod.py': BAD}, 'pytest --doctest-modules', True),
    'pyargs': ({'toy/__init__.py': '', 'toy/test_a.py': BAD}, 'python -m pytest --pyargs toy', True),
    'shell pattern': ({'tests/x_a.py': BAD}, 'pytest tests/x_*.py', True),
    'removed': ({'tests/test_a.py': BAD}, 'rm -f tests/test_a.py && pytest', False),
    'another removed': ({'tests/test_a.py': BAD, 'tests/test_b.py': ''}, 'rm tests/test_b.py; pytest', True),
    'another file edited': ({'tests/test_a.py': BAD}, 'sed -i s/x/y/ tests/test_fine.py && pytest', True),
    'moved away': ({'tests/test_a.py': BAD}, 'mv tests/test_a.py tests/a.off && pytest', False),
    'edited': ({'tests/test_a.py': BAD}, "sed -i 's/absent/os/' tests/test_a.py && pytest", False),
    'stubbed': ({'tests/test_a.py': BAD, 'conftest.py': 'import sys, os\nsys.modules["absent"] = os'}, 'pytest', False),
    'stubbed by a mock': (
        {
            'tests/test_a.py': BAD,
            'conftest.py': 'import sys, unittest.mock as m\nm.patch.dict(sys.modules, absent=sys).start()',
        },
        'pytest',
        False,
    ),
    'only looks at sys.modules': (
        {
            'tests/test_a.py': BAD,
            'tests/test_b.py': 'import sys\nprint("pytest" in sys.modules, sys.modules["sys"], None in sys.meta_path)',
        },
        'pytest',
        True,
    ),
    'vendored': (
        {'tests/test_a.py': BAD, 'vendor/absent.py': '', 'conftest.py': 'import sys\nsys.path.append("vendor")'},
        'pytest',
        False,
    ),
    'pythonpath': (
        {'tests/test_a.py': BAD, 'x/absent.py': '', 'pytest.ini': '[pytest]\npythonpath = x'},
        'pytest',
        False,
    ),
    'skipping helper': ({'tests/test_a.py': 'import helper, absent', 'tests/helper.py': SKIPS[0]}, 'pytest', False),
    'ignored in a hook': (
        {
            'tests/test_a.py': BAD,
            'conftest.py': 'collect_ignore = []\ndef pytest_configure(): collect_ignore.append("tests/test_a.py")',
        },
        'pytest',
        False,
    ),
    'skipping function': (
        {
            'tests/test_a.py': 'from helper import need\nneed("absent")\n' + BAD,
            'tests/helper.py': 'from pytest import importorskip as need',
        },
        'pytest',
        False,
    ),
    'stubbing function': (
        {'tests/test_a.py': BAD, 'conftest.py': 'import sys\ndef stub(name): sys.modules[name] = sys\nstub("absent")'},
        'pytest',
        False,
    ),
    'ignored by a pattern': ({'tests/test_a.py': BAD}, 'pytest --ignore tests/test_a*.py', False),
    'exported by set -a': ({'tests/test_a.py': BAD}, 'set -a; PYTEST_ADDOPTS=--ignore=tests/test_a.py; pytest', False),
    'fallback': ({'docs/test_d.py': BAD}, 'pytest || pytest tests', False),
}


def required(root, command):
    needs = gather_needs(Suite('toy', str(root), read_command(command, str(root), {}), {}))
    return {need.name: need for need in needs.imports if need.required and need.plain and not need.doubt}


def collect(root, command):
    env = {'PYTEST_ADDOPTS': '--collect-only -q -p no:cacheprovider', 'PYTEST_DISABLE_PLUGIN_AUTOLOAD': '1'}
    return execute('bash', '-c', f'PATH={sys.prefix}/bin:$PATH; {command}', env=env, cwd=root)


@pytest.mark.parametrize('case', LAYOUTS)
def test_layouts_settings_and_commands(tmp_path, case):
    files, command, breaks = LAYOUTS[case]
    root = write(tmp_path, {'tests/test_fine.py': TEST, **files})
    assert ('absent' in required(root, command)) == breaks
    assert (collect(root, command).status != 0) == breaks


@pytest.mark.parametrize('seed', range(3))
def test_generated_trees_fail_in_exactly_the_files_that_we_name(tmp_path, seed):
    chance, files = random.Random(seed), {'toy/__init__.py': ''}
    for number, snippet in enumerate(BREAKS + HARMLESS + SKIPS):
        source = snippet
        for depth in range(chance.randrange(3)):
            name = f'm{number}_{depth}'
            path, statement = chance.choice(
                [(f'tests/{name}.py', f'import {name}'), (f'toy/{name}.py', f'from toy import {name}')]
            )
            files[path] = source.encode()
            source = chance.choice([statement, statement, f'def later():\n    {statement}'])
        files[f'tests/test_{number}.py'] = (source + TEST).encode()
    root = write(tmp_path, files)
    failing = set(re.findall(r'^ERROR (\S+)', collect(root, 'python -m pytest tests').out, re.M))
    assert failing and required(root, 'python -m pytest tests')['absent'].files == failing


@pytest.mark.parametrize(('snippet', 'breaks'), [*((s, True) for s in BREAKS), *((s, False) for s in HARMLESS + SKIPS)])
def test_each_form_of_import(snippet, breaks):
    assert any(i.module.startswith('absent') and i.how == 'required' for i in scan_source(snippet).imports) == breaks


def test_source_newer_than_our_python():
    source = (
        'type A[T] = list[T]\ndef f[T](x: T = f"{d["k"]}"): import a\nmatch x:\n    case 1: import b\n'
        'lazy import c\nimport d\n'
    )
    assert [(i.module, i.line, i.how == 'required') for i in scan_source(source).imports] == [
        ('a', 2, False),
        ('b', 4, False),
        ('c', 5, False),
        ('d', 6, True),
    ]


@pytest.mark.xdist_group('jax')
def test_a_real_source_archive(tmp_path, jax_stack, site):
    """Collecting all of optax fails where flax or scikit-learn is needed."""
    subprocess.run(
        [sys.executable, 'scripts/fetch_sources.py', jax_stack / 'sources', 'optax-0.2.9-pypi.eb'], check=True
    )
    with tarfile.open(jax_stack / 'sources/optax-0.2.9.tar.gz') as archive:
        archive.extractall(tmp_path, **({'filter': 'data'} if hasattr(tarfile, 'data_filter') else {}))
    root = tmp_path / 'optax-0.2.9'
    result = site.with_modules(
        'jax absl-py pytest', 'bash', '-c', f'cd {root} && python -m pytest --collect-only -q optax'
    )
    needs = required(root, 'python -m pytest optax')
    failing = set(re.findall(r'^ERROR (\S+)', result.out, re.M))
    assert failing and failing == set().union(*(needs[name].files for name in ('flax', 'sklearn') if name in needs))
