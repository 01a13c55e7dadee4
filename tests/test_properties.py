"""Seeded, random input for what we parse. $FUZZ_ROUNDS makes the runs longer."""

import ast
import contextlib
import io
import json
import os
import random
import re
import shlex
import sysconfig
from pathlib import Path

import pytest

from eb_testdeps.audit.defects import command_defects
from eb_testdeps.check.compare import compare_needs
from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.gather import Suite, gather_needs
from eb_testdeps.check.needs.imports.scan import scan_source
from eb_testdeps.check.supply.easyconfigs import supply_from_easyconfigs
from eb_testdeps.edit.literals import value_lines
from eb_testdeps.explain.diagnosis import explain
from eb_testdeps.explain.lines import log_lines
from eb_testdeps.explain.scan import scan_log
from eb_testdeps.record.comparison import compare
from eb_testdeps.record.store import read_record
from eb_testdeps.report.compare import comparison_text
from eb_testdeps.report.html import record_html
from eb_testdeps.report.junit import record_junit
from eb_testdeps.report.markdown import record_markdown
from eb_testdeps.report.text import record_text
from eb_testdeps.retest.triage.search import culprits
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.translate import translate
from eb_testdeps.support.errors import InputError
from support import ROOT, write

ROUNDS = int(os.environ.get('FUZZ_ROUNDS', 300))
ODD = [*' \n\t\r\0\'"`$\\;&|()[]{}<>=:,#%*-./@!~é\ufeff', '9' * 30, '[[', '$(', '${', '&&', '||', '-r ', '--']
SETTINGS = {
    'requirements-test.txt': '-r setup.cfg\n-e .[test]\na[b]>=1; python_version < "4" \\\n --hash=x # c\nhttp://h/a-1.zip#egg=a\n',
    'pyproject.toml': '[project]\nname = "x"\ndependencies = ["a"]\noptional-dependencies.test = ["x[test]"]\n'
    '[dependency-groups]\ntest = [{include-group = "b"}]\n[tool.pytest.ini_options]\n'
    'addopts = "-p a -W e::a.B"\ntestpaths = ["."]\n',
    'setup.cfg': (
        '[options]\ninstall_requires = a; b\ntests_require = file: x\n[tool:pytest]\nrequired_plugins = a\n'
        'pythonpath = .\n'
    ),
    'setup.py': 'a = ["x"]\na += [f"y>={v}"]\nsetup(name="x", extras_require={"test:os_name == \'a\'": a}, **k)\n',
    'tox.ini': '[testenv]\ndeps =\n -r{toxinidir}/a\n {[b]deps}\n py3: c\nextras = test\n',
    'PKG-INFO': 'Name: x\nRequires-Dist: a (>=1); extra == "test"\n',
    'conftest.py': (
        'pytest_plugins = ["a", ".b"]\ncollect_ignore = ["x"]\ntry:\n    from .. import (a as b)\nexcept E: raise\n'
    ),
}
COMMAND = (
    'export A="$B" && cd x; rm -f a/*; mv a b; '
    '(X=1 mpirun -n 2 python -m pytest -k "a b" -n $(n) --deselect=a t > o) || pytest --lf'
)
PLAIN_COMMAND = 'export A=1 && X=1 python -m pytest -n 2 t --deselect t/a.py::b && X=1 pytest t/a.py::b'
LOG = """== 2026 run.py:1 INFO Running shell command in /x:
\tpytest t --deselect a && pytest a
= test session starts =
collected 3 items / 1 deselected / 2 selected
___ ERROR collecting a.py ___
E   ModuleNotFoundError: No module named 'absl'
FAILED a.py::b - assert 0
= 1 failed, 1 passed in 1.00s =
== 2026 run.py:1 WARNING Shell command FAILED (exit code 1)
WARNING: signal received (15)
"""


def mutated(chance, text):
    for _ in range(chance.randint(1, 5)):
        at, other = chance.randint(0, len(text)), chance.randint(0, len(text))
        text = (
            text[:at] + chance.choice([*ODD, '', text[other : other + 20]]) + text[at + chance.choice([0, 0, 1, 8]) :]
        )
    return text


@pytest.fixture
def chances():
    return map(random.Random, range(ROUNDS))


def test_quoted_arguments_come_back_unchanged(chances):
    for chance in chances:
        words = [''.join(chance.choices([*ODD, 'a'], k=chance.randint(0, 6))) for _ in range(3)]
        assert read_command(shlex.join(['pytest', *words]), '/', {}).calls[0].args == tuple(words)


def test_any_command_is_read_or_refused(chances, tmp_path):
    for chance in chances:
        text = mutated(chance, chance.choice([COMMAND, PLAIN_COMMAND]))
        command = read_command(text, str(tmp_path), {})
        assert all(finding.severity == 'warning' for finding in command_defects(command))
        with contextlib.suppress(InputError):
            assert translate(text).keys() & {'test_paths', 'test_groups'}


def test_damaged_project_files_hide_no_other_finding(chances, tmp_path):
    for number, chance in enumerate(chances):
        name = chance.choice(list(SETTINGS))
        root = str(write(tmp_path / str(number % 50), {**SETTINGS, name: mutated(chance, SETTINGS[name]).encode()}))
        findings = compare_needs(
            gather_needs(Suite('x', root, read_command('pytest', root, {}), {})),
            supply_from_easyconfigs([]),
            Catalogue(),
        ).findings
        assert 'pytest' in {finding.package for finding in findings}


def imported_modules(nodes):
    """Each module that these statements import, with its line."""
    modules = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules.update((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add((node.lineno, '.' * node.level + (node.module or '')))
    return modules


def is_never_run(node):
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", 'TYPE_CHECKING', 'False')


def nodes_that_may_run(node):
    """All below a node, when its file is imported or its functions are called."""
    children = node.orelse if is_never_run(node) else ast.iter_child_nodes(node)
    for child in children:
        yield child
        yield from nodes_that_may_run(child)


def statements_that_must_succeed(body):
    """Those without which a module cannot be imported."""
    for node in body:
        yield node
        lets_errors_out = isinstance(node, ast.Try) and all(isinstance(h.body[-1], ast.Raise) for h in node.handlers)
        if lets_errors_out or isinstance(node, ast.ClassDef):
            yield from statements_that_must_succeed(node.body)


def test_the_import_scanner_agrees_with_pythons_parser():
    files = sorted(Path(sysconfig.get_path('stdlib')).glob('[a-s]*/*.py'))
    files = [path for path in files if 'site-packages' not in str(path)]
    for path in random.Random(0).sample(files, min(ROUNDS, 500) // 3):
        text = path.read_text(errors='replace')
        if re.search(r'\b(__import__|import_module)\(', text):  # the scanner finds more there than statements
            continue
        tree = ast.parse(text)
        imports = scan_source(text).imports
        assert {(found.line, found.module) for found in imports} == imported_modules(nodes_that_may_run(tree)), path
        required = {(found.line, found.module) for found in imports if found.how == 'required'}
        assert required == imported_modules(statements_that_must_succeed(tree.body)), path


def test_any_log_gets_an_answer(chances):
    for chance in chances:
        stream = io.BufferedReader(io.BytesIO(mutated(chance, LOG).encode()))
        assert explain(scan_log(log_lines(stream, 'log')), Catalogue).findings


def test_a_record_with_any_value_changed_is_drawn_or_refused(chances, tmp_path):
    text, drawn = (ROOT / 'tests/released/record.json').read_text(), 0
    for chance in chances:
        data = place = json.loads(text)
        while True:
            key = chance.choice(list(place) if isinstance(place, dict) else range(len(place)))
            if not place[key] or not isinstance(place[key], (dict, list)) or chance.random() < 0.2:
                break
            place = place[key]
        place[key] = chance.choice([None, 1, -1.5, 1e400, True, 'x', [], [1], {}, {'a': [1]}])
        (tmp_path / 'record').write_text(json.dumps(data))
        with contextlib.suppress(InputError):
            record = read_record(tmp_path / 'record')
            assert all(draw(record) for draw in (record_text, record_markdown, record_junit, record_html))
            drawn += bool(comparison_text(compare([('a', record), ('b', record)])))
    assert drawn


def test_values_written_into_an_easyconfig_read_back_and_fit(chances):
    for chance in chances:
        texts = [''.join(chance.choices([*ODD, 'word ', '::', 'x' * 30], k=chance.randint(0, 90))) for _ in range(3)]
        value = chance.choice([texts[0], texts, {texts[0]: texts[1]}, {'a': {'b': texts}}])
        lines = list(value_lines(value))
        assert ast.literal_eval('\n'.join(lines)) == value and max(map(len, lines)) <= 120


def test_the_search_finds_exactly_the_suspects_that_are_needed_together():
    chance = random.Random(0)
    for size in range(1, 200):
        suspects = tuple(map(str, range(size)))
        needed = set(chance.sample(suspects, chance.randint(1, min(size, 4))))
        assert culprits(suspects, needed.issubset) == tuple(sorted(needed, key=int))
