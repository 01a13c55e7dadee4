"""The scan of a file's imports, on source that is newer than the Python that runs it."""

from pathlib import Path

import pytest

from eb_testdeps.check.needs.imports.scan import scan_source
from support import ROOT, succeed

LARGE_PROJECTS = (
    'ansible-core==2.19.0 astropy==7.1.0 black==25.1.0 Django==5.2.4 homeassistant==2025.7.0 ipython==9.4.0 '
    'jax==0.10.2 matplotlib==3.10.9 mypy==1.17.0 networkx==3.5 numpy==2.3.4 pandas==2.3.3 pylint==3.3.7 '
    'scikit-learn==1.7.2 scipy==1.16.3 Sphinx==8.2.3 SQLAlchemy==2.0.41 sympy==1.14.0 transformers==4.53.0 '
    'xarray==2025.7.0'
).split()


@pytest.mark.parametrize(
    'string',
    [
        'f"{names["("]}"',
        """f'{", ".join(f'{n!r:>{width}} ({names['#']})' for n in names)}'""",
        'f"{x:#x} {y["{"]} {{ \\N{DIGIT ONE}"',
        'rf"\\{"["}"',
        'f"{x  # a comment with " and (\n}"',
        't"{"("}"',
        'f"""{"""\nimport inside\n("""}"""',
    ],
)
def test_the_imports_behind_an_f_string_with_quotes_of_its_own_kind(string):
    source = f'text = {string}\nif text:\n    pass\ntry:\n    import after\nfinally:\n    pass\n'

    assert [(statement.module, statement.how) for statement in scan_source(source).imports] == [('after', 'required')]


@pytest.mark.parametrize('source', ['from a \\\n    import b', 'from \\\n a import b', 'import\\\n a'])
def test_a_backslash_may_continue_an_import_anywhere(source):
    assert [statement.module for statement in scan_source(source).imports] == ['a']


def test_an_f_string_without_an_end_costs_no_later_import():
    assert [statement.module for statement in scan_source('text = f"{x"\n' * 50_000 + 'import a').imports] == ['a']


@pytest.mark.long
def test_it_agrees_with_python_3_14_on_its_own_library_and_twenty_large_projects(python, work, packages):
    interpreter = python('3.14')
    folder = work / 'large-projects'
    if not folder.exists():
        options = ['--no-deps', '--no-compile', '--ignore-requires-python', f'--target={folder}']
        succeed(interpreter, '-m', 'pip', 'install', *options, *LARGE_PROJECTS)
    library = succeed(interpreter, '-c', 'import os; print(os.path.dirname(os.__file__))').out.strip()
    path = f'{ROOT / "resolver"}:{packages("packaging==25.0")}'

    result = succeed(
        interpreter, Path(__file__).with_name('scan_against_ast.py'), folder, library, env={'PYTHONPATH': path}
    )

    compared, *differences = result.out.splitlines()
    print(f'{compared} files')
    assert int(compared) > 20_000
    assert differences == []
