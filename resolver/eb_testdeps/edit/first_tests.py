"""What a run teaches an easyconfig that has no test command: the paths, modules and rules with which it has worked."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from eb_testdeps.edit.changes import BUILD, DESELECTED, AddTests, Change, Dependency, SetRule
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.model.settings import Rule
from eb_testdeps.record.model import Record
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.support.text import joined


def first_tests(runs: Sequence[Record]) -> tuple[list[Change], list[Finding]]:
    """From the run with the most passes. What has lacked a package is left out, since nothing shows it to pass."""
    run = max(runs, key=lambda run: (_has_whole_suite(run), len(run.having('passed'))))
    if not run.having('passed') or not _has_whole_suite(run):
        message = f'no run of a whole suite shows a test to pass: {verdict_line(run)}'
        return [], [Finding(Code.NOT_UPDATED, ERROR, message, fix=run.main_error.fix if run.main_error else None)]
    options = joined(' ', '' if run.source else '--pyargs', run.selection.get('testopts'))
    changes: list[Change] = [AddTests(run.paths, options, 1 if run.worker_count == 1 else None)]
    for helper in run.noted(Code.HELPER):
        changes.append(Dependency(helper.entry or '', BUILD, f'the tests need {helper.package}'))
    changes += _rules_for_lacking(run)
    notes = [
        Finding(Code.NOT_UPDATED, NOTE, f'the tests that need {each.package} are left out', fix=each.fix)
        for each in run.noted(Code.LACKING)
    ]
    return changes, notes


def _has_whole_suite(run: Record) -> bool:
    return not ('only' in run.selection or run.scope or run.is_sample)


def _rules_for_lacking(run: Record) -> Iterator[SetRule]:
    """Each for as much as lacks something: a file, a test with all its parameters, or a single test."""
    able = {name for test in run.tests if not test.lacks for name in _ids_that_name(test.id)}
    paths = [matcher(path) for path in run.paths if os.path.normpath(path) != '.']
    wanted: dict[str, dict[str, None]] = {}
    for test in run.tests:
        if test.lacks and (not paths or any(names(test.id) for names in paths)):
            widest = next(name for name in _ids_that_name(test.id) if name not in able)
            wanted.setdefault(widest, {}).update(dict.fromkeys(test.lacks))
    for id, packages in wanted.items():
        yield SetRule(DESELECTED, Rule(id, f'needs {", ".join(packages)}'))


def _ids_that_name(test: str) -> list[str]:
    """From the widest."""
    file, separator, rest = test.partition('::')
    return [file, file + separator + rest.partition('[')[0], test]
