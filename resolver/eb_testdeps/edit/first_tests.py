"""Propose tests for an easyconfig that has none: the paths, modules and rules with which `eb-testdeps test` worked."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from eb_testdeps.edit.changes import BUILD_DEPENDENCIES, DESELECTED_TESTS, AddTests, Change, SetDependency, SetRule
from eb_testdeps.edit.exclusion import ids_from_widest
from eb_testdeps.edit.proposals import Proposal
from eb_testdeps.inside.rule_paths import matcher
from eb_testdeps.model.findings import ERROR, NOTE, Code, Finding
from eb_testdeps.model.settings import Rule
from eb_testdeps.record.model import Record
from eb_testdeps.report.summary import verdict_line
from eb_testdeps.support.text import joined


def propose_first_tests(runs: Sequence[Record]) -> Proposal:
    """Have the easyconfig repeat the run of the whole suite in which the most tests have passed.

    Tests that lacked a package are deselected, since nothing shows that they pass.
    """
    run = max(runs, key=lambda run: (_ran_whole_suite(run), len(run.having('passed'))))
    if not run.having('passed') or not _ran_whole_suite(run):
        message = f'no run of a whole suite shows a test to pass: {verdict_line(run)}'
        fix = run.main_error.fix if run.main_error else None
        return Proposal(changes=[], findings=[Finding(Code.NOT_UPDATED, ERROR, message, fix=fix)])

    changes: list[Change] = [_repeat_pytest_call(run)]
    # Each of these findings names a module that was loaded for the tests.
    for finding in run.findings_with(Code.HELPER):
        changes.append(SetDependency(finding.entry or '', BUILD_DEPENDENCIES, f'the tests need {finding.package}'))
    changes += _deselect_tests_that_lacked_packages(run)

    notes = []
    for finding in run.findings_with(Code.LACKING):
        message = f'the tests that need {finding.package} are left out'
        notes.append(Finding(Code.NOT_UPDATED, NOTE, message, fix=finding.fix))
    return Proposal(changes, notes)


def _ran_whole_suite(run: Record) -> bool:
    return 'only' not in run.selection and not run.scope and not run.is_sample


def _repeat_pytest_call(run: Record) -> AddTests:
    testopts = run.selection.get('testopts') or ''
    if not run.source:  # the tests are part of the installed package
        testopts = joined(' ', '--pyargs', testopts)
    workers = 1 if run.worker_count == 1 else None
    return AddTests(run.paths, testopts, workers)


def _deselect_tests_that_lacked_packages(run: Record) -> Iterator[SetRule]:
    """Yield the widest rules that drop no other test: for a file, a test with all its parameters, or a single test."""
    ids_to_keep = set()
    for test in run.tests:
        if not test.lacks:
            ids_to_keep.update(ids_from_widest(test.id))
    path_matchers = [matcher(path) for path in run.paths if os.path.normpath(path) != '.']

    packages_by_id: dict[str, list[str]] = {}
    for test in run.tests:
        if not test.lacks:
            continue
        if path_matchers and not any(matches(test.id) for matches in path_matchers):
            continue
        for rule_id in ids_from_widest(test.id):
            if rule_id not in ids_to_keep:
                packages_by_id.setdefault(rule_id, []).extend(test.lacks)
                break

    for rule_id, packages in packages_by_id.items():
        unique_packages = dict.fromkeys(packages)
        yield SetRule(DESELECTED_TESTS, Rule(rule_id, f'needs {", ".join(unique_packages)}'))
