import pytest
from packaging.requirements import Requirement

from eb_testdeps.check.needs.declared.formats import read_project
from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.transitive import applies
from support import write

PYPROJECT = """
    [project]
    name = "My.Project"
    dependencies = ["numpy>=1"]
    [project.optional-dependencies]
    docs = ["sphinx"]
    base = ["attrs", "my-project[test]"]
    test = [
        "pytest<9",  # until #123 is fixed
        "my_project[base]; python_version < '4'",
    ]
    [dependency-groups]
    lint = ["ruff"]
    ci = [{include-group = "lint"}, "coverage"]
    """


def declared(tmp_path, files, named=None):
    result = read_declared(str(write(tmp_path, files)), named)
    return {f'{"-c " * d.constraint}{d.requirement}': d.where for d in result.declared}, [
        p.message for p in result.problems
    ]


def test_pips_whole_syntax(tmp_path):
    files = {
        'requirements-test.txt': """
            --index-url https://example.org/simple
            -r more/base.txt
            --constraint=more/pins.txt
            -e .
            -e git+https://example.org/a.git@v1#egg=editable
            named @ https://example.org/n.zip#sha256=00
            ./wheels/local_thing-1.2-py3-none-any.whl
            hashed==1.0 \\
                --hash=sha256:00 \\
                --hash=sha256:11
            marked[x]>=2 ; sys_platform == "win32"  # a comment
            """,
        'more/base.txt': 'base\n',
        'more/pins.txt': 'base<3\n',
    }
    assert declared(tmp_path, files) == (
        {
            'base': 'more/base.txt:1',
            '-c base<3': 'more/pins.txt:1',
            'editable': 'requirements-test.txt:5',
            'named @ https://example.org/n.zip#sha256=00': 'requirements-test.txt:6',
            'local_thing==1.2': 'requirements-test.txt:7',
            'hashed==1.0': 'requirements-test.txt:8',
            'marked[x]>=2; sys_platform == "win32"': 'requirements-test.txt:11',
        },
        [],
    )


@pytest.mark.parametrize('encoding', ['utf-8', 'utf-8-sig', 'utf-16', 'utf-16-le', 'utf-16-be', 'utf-32', 'cp1252'])
@pytest.mark.parametrize('newline', ['\n', '\r\n', '\r'])
@pytest.mark.parametrize(
    ('name', 'text'),
    [
        ('tests/requirements.txt', '# café\n\nabsl-py\t'),
        ('pyproject.toml', '# café\n[dependency-groups]\ntest = ["absl-py"]'),
        ('setup.cfg', '# café\n[options.extras_require]\ntest = absl-py'),
    ],
)
def test_files_as_people_save_them(tmp_path, name, text, encoding, newline):
    assert declared(tmp_path, {name: text.replace('\n', newline).encode(encoding)}) == ({'absl-py': f'{name}:3'}, [])


def test_extras_that_name_the_project_itself_and_the_authors_comment(tmp_path):
    found, problems = declared(tmp_path, {'pyproject.toml': PYPROJECT})
    assert found == {
        'pytest<9': 'pyproject.toml:8',
        'attrs; python_version < "4"': 'pyproject.toml:6',
        'numpy>=1': 'pyproject.toml:3',
    }
    assert read_declared(str(tmp_path)).declared[0].comment == 'until #123 is fixed' and not problems


def test_named_groups_extras_and_files(tmp_path):
    found, problems = declared(
        tmp_path, {'pyproject.toml': PYPROJECT, 'odd.txt': 'odd'}, ['ci', 'extra:docs', 'odd.txt', 'lnt']
    )
    assert list(found) == ['ruff', 'coverage', 'sphinx', 'odd', 'numpy>=1']
    assert problems == [
        "test_requirements: the source has no file, extra or dependency group 'lnt' (did you mean 'lint'?)"
    ]


def test_setup_py_is_read_and_never_run(tmp_path):
    source = f"""
        open({str(tmp_path / 'ran')!r}, 'w')
        LEAST = '1.2'
        tests = ['pytest']
        tests.append('mock')
        extras = dict(docs=['sphinx'])
        extras['testing'] = tests + [f'known>={{LEAST}}', f'computed>={{version()}}']
        setup(name='x', install_requires='six', extras_require=extras)
        """
    found, _ = declared(tmp_path, {'setup.py': source})
    assert found == {
        'pytest': 'setup.py:3',
        'mock': 'setup.py:4',
        'known>=1.2': 'setup.py:6',
        'computed': 'setup.py:6',
        'six': 'setup.py:7',
    }
    assert not (tmp_path / 'ran').exists()


def test_pkg_info_and_tox(tmp_path):
    files = {
        'PKG-INFO': (
            'Name: x\nRequires-Dist: six\nRequires-Dist: a; python_version < "4" and extra == "more"\n\n'
            'Requires-Dist: prose'
        ),
        'tox.ini': (
            '[base]\ndeps = b\n[testenv]\nextras = more\ndeps =\n  -r{toxinidir}/r.txt\n  {[base]deps}\n'
            '  old: c<1\n[testenv:docs]\ndeps = sphinx'
        ),
        'r.txt': 'd',
    }
    found, problems = declared(tmp_path, files)
    assert (
        found == {'d': 'r.txt:1', 'b': 'tox.ini:2', 'a; python_version < "4"': 'PKG-INFO:3', 'six': 'PKG-INFO:2'}
        and not problems
    )


@pytest.mark.parametrize(
    ('files', 'problem'),
    [
        ({'requirements-test.txt': 'ok\nnumpy >>= 1'}, "requirements-test.txt:2: 'numpy >>= 1' is not a requirement"),
        ({'requirements-test.txt': 'ok\n-r a.txt', 'a.txt': '-r requirements-test.txt'}, 'a.txt:1: include cycle'),
        ({'requirements-test.txt': 'ok\n-r gone.txt'}, 'requirements-test.txt:2: gone.txt: No such file'),
        ({'requirements-test.txt': 'ok\n-r /dev/zero'}, 'not a regular file'),
        ({'requirements-test.txt': 'ok\nx; ' + '(' * 2000}, 'requirements-test.txt:2:'),
        (
            {'requirements-test.txt': 'ok\n-r 0', **{str(n): f'-r {n + 1}' for n in range(50)}},
            'nested more than 32 deep',
        ),
        ({'requirements-test.txt': 'ok\n-r big', 'big': b'#' * 3_000_000}, 'big: larger than the limit of 2 MiB'),
        (
            {'requirements-test.txt': 'ok', 'pyproject.toml': '[dependency-groups]\ntest = ' + repr(['x'] * 5001)},
            'pyproject.toml:2: a list of more than 5,000',
        ),
        ({'requirements-test.txt': 'ok', 'pyproject.toml': '[a]\nb = = 1'}, 'pyproject.toml:2: not valid TOML'),
        ({'requirements-test.txt': 'ok', 'pyproject.toml': 'a = ' + '[' * 100_000}, 'pyproject.toml: not valid TOML'),
        (
            {'requirements-test.txt': 'ok', 'pyproject.toml': '[dependency-groups]\ntest = [{include-group = "test"}]'},
            'pyproject.toml:2: include cycle',
        ),
        ({'requirements-test.txt': 'ok', 'setup.cfg': '[a]\nnonsense'}, 'setup.cfg:2: not valid INI'),
        ({'requirements-test.txt': 'ok', 'setup.py': 'a = 1\nprint "old"'}, 'setup.py:2: cannot be read'),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else '',
)
def test_bad_input_names_file_and_line_and_hides_nothing_else(tmp_path, files, problem):
    found, (message,) = declared(tmp_path, files)
    assert problem in message and list(found) == ['ok']


@pytest.mark.parametrize(
    'source',
    [
        '# coding: latin-1\nNAME = "Jos\xe9"\n'.encode('latin-1'),
        '# by Jos\xe9\n'.encode('cp1252'),
        '\ufeff# by Jos\xe9\r\n'.encode(),
    ],
)
def test_python_source_is_read_in_each_form_that_python_reads(tmp_path, source):
    source += b'setup(tests_require=["absl-py"])'
    compile(source, 'setup.py', 'exec')
    assert list(declared(tmp_path, {'setup.py': source})[0]) == ['absl-py']


def test_python_source_in_utf_16_is_refused_as_python_refuses_it(tmp_path):
    found, (problem,) = declared(tmp_path, {'setup.py': 'setup(tests_require=["absl-py"])'.encode('utf-16')})
    assert not found
    assert 'setup.py:1: Python cannot read it' in problem


@pytest.mark.parametrize(
    ('marker', 'on_linux'),
    [
        ('extra == "test" or extra == "dev"', ['dev', 'test']),
        ('(sys_platform == "win32" or sys_platform == "linux") and extra == "test"', ['test']),
        ('(sys_platform == "win32" or sys_platform == "darwin") and extra == "test"', []),
        ('(extra == "test" and sys_platform == "win32") or (extra == "dev")', ['dev']),
        ("sys_platform == 'linux' or 'test' == extra", ['', 'test']),
    ],
)
def test_markers_with_extras_in_pkg_info(tmp_path, marker, on_linux):
    project = read_project(str(write(tmp_path, {'PKG-INFO': f'Name: toy\nRequires-Dist: absl-py; {marker}\n'})))
    lists = {'': project.runtime, **project.extras}
    holding = [extra for extra, lines in lists.items() for line in lines if applies(Requirement(line.text), {})]
    assert sorted(holding) == on_linux


@pytest.mark.parametrize(
    ('line', 'read'), [('p{}', 5000), ('p{}' + ','.join(['>1'] * 1000), 166)], ids=['many', 'long']
)
def test_requirements_past_the_limit_are_refused_once(tmp_path, line, read):
    write(tmp_path, {'requirements-test.txt': '\n'.join(line.format(number) for number in range(read + 9))})
    found = read_declared(str(tmp_path))
    (problem,) = found.problems
    assert problem.message.startswith(f'requirements-test.txt:{read + 1}: the project has more than')
    assert len(found.declared) == read


def test_a_named_tox_file_without_requirements_is_not_read_as_pips_format(tmp_path):
    requirements, problems = declared(tmp_path, {'tox.ini': '[flake8]\nmax-line-length = 100\n'}, ['tox.ini'])
    assert requirements == {}
    assert problems == ['test_requirements: tox.ini lists no requirements for the tests']


@pytest.mark.parametrize(
    ('entry', 'expected'),
    [
        ('"^1.2"', ['a<2,>=1.2']),
        ('"^0.2.3"', ['a<0.3,>=0.2.3']),
        ('"~1.2.3"', ['a<1.3,>=1.2.3']),
        ('"1.2.*"', ['a==1.2.*']),
        ('"*"', ['a']),
        ('">= 1 <3, != 2"', ['a!=2,<3,>=1']),
        ('"^1 || ^3"', ['a']),
        ('{version = "1", extras = ["b"], python = "<3.11"}', ['a[b]==1; python_version < "3.11"']),
        ('{version = "*", platform = "win32"}', ['a; sys_platform == "win32"']),
        ('{version = "*", markers = "os_name == \'nt\'"}', ['a; os_name == "nt"']),
        (
            '[{version = "1", python = "~3.8"}, {version = "2", python = ">=3.9.1"}]',
            ['a==1; python_version >= "3.8" and python_version < "3.9"', 'a==2; python_full_version >= "3.9.1"'],
        ),
    ],
)
def test_poetrys_versions_and_conditions_are_translated(tmp_path, entry, expected):
    write(tmp_path, {'pyproject.toml': f'[tool.poetry.group.test.dependencies]\na = {entry}\n'})

    declared = read_declared(str(tmp_path)).declared

    assert [declaration.requirement for declaration in declared] == list(map(Requirement, expected))


@pytest.mark.parametrize(
    ('name', 'text', 'expected'),
    [
        ('pyproject.toml', '[tool.poetry.dev-dependencies]\na = "*"', ['a']),
        (
            'pyproject.toml',
            '[tool.poetry.dependencies]\npython = "^3.8"\nown = "*"\na = {optional = true}\nb = {optional = true}\n'
            '[tool.poetry.extras]\ntest = ["a"]',
            ['a', 'own'],
        ),
        ('pyproject.toml', '[tool.pdm.dev-dependencies]\ntest = ["a"]\nlint = ["b"]', ['a']),
        ('pyproject.toml', '[tool.hatch.envs.hatch-test]\nextra-dependencies = ["a", "b @ {root:uri}/b"]', ['a']),
        (
            'pyproject.toml',
            '[project.optional-dependencies]\nfast = ["b"]\n[tool.hatch.envs.default]\ndependencies = ["a"]\n'
            '[tool.hatch.envs.test]\nfeatures = ["fast"]\n[tool.hatch.envs.docs]\ndependencies = ["c"]',
            ['a', 'b'],
        ),
        ('hatch.toml', '[envs.default]\ndependencies = ["a"]', ['a']),
    ],
)
def test_the_tables_of_poetry_pdm_and_hatch(tmp_path, name, text, expected):
    found = read_declared(str(write(tmp_path, {name: text})))

    assert [declaration.requirement.name for declaration in found.declared] == expected
    assert not found.problems
