"""What commit 6aac75e has stored. Only paths and host names are changed.

`stack/` is the output of `test --all --with lib/1.0 --sample 1/1 --shard 1/1`, and `triaged.json` what `triage` has
made of its one run.
"""

import json
from pathlib import Path

import jsonschema
import pytest

from eb_testdeps import load_record
from eb_testdeps.retest.stack.plan import PlannedPackage, StackPlan, read_plan
from support import ROOT, cli

HERE = Path(__file__).parent
SCHEMA = json.loads((ROOT / 'resolver/eb_testdeps/record/schema.json').read_text())


def test_its_plan_opens_whole():
    assert read_plan(HERE / 'stack') == StackPlan([PlannedPackage('toy/1.0', 'toy', ('lib/1.0',), 1.0)], (1, 1))


@pytest.mark.parametrize('name', ['stack/toy/1.0/toy/testdeps-report.json', 'triaged.json'])
def test_its_records_open_whole(name):
    stored = json.loads((HERE / name).read_text())
    written_again = json.loads(load_record(HERE / name).dumps())
    assert {key: written_again[key] for key in stored} == stored
    jsonschema.validate(stored, SCHEMA)


def test_its_stack_is_shown():
    shown = cli('stack', HERE / 'stack', '--format=json').json
    assert [(module['module'], module['verdict']) for module in shown['modules']] == [('toy/1.0', 'failed')]
    assert shown['problems'] == []


def test_its_diagnosis_is_shown():
    assert 'failed as often after tests/test_a.py::test_sets' in cli('report', HERE / 'triaged.json').out
