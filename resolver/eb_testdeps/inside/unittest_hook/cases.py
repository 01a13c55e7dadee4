"""Give the tests of unittest's suites their ids, and remove the tests that this process is not to run."""

from __future__ import annotations

import os
import re
import sys
import unittest
from collections import Counter
from typing import Any, Iterator, NamedTuple

from ..choice import Part
from ..ids import file_id
from ..observation import module_attribute
from ..protocol import Plan

#: How unittest names its stand-in for a fixture that has failed or skipped, as in `setUpClass (test_a.TestB)`.
_FIXTURE_NAME = re.compile(r'(?P<fixture>\w+) \((?P<owner>.*)\)')


class Fixture(NamedTuple):
    """A class's or module's fixture, such as `setUpClass`."""

    id: str
    #: The ids of the tests that cannot run without the fixture.
    dependent_tests: list[str]


class _NamedCase(NamedTuple):
    id: str
    case: unittest.TestCase


def is_module_stand_in(case: Any) -> bool:
    """Whether a test is the loader's stand-in for a module that has failed to import, or has skipped."""
    return type(case).__module__ == 'unittest.loader'


class CaseRegistry:
    """Gives the tests the ids that they would have under pytest. It holds no reference that keeps a test alive."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.part = Part(plan.choice, sys.argv)
        #: The ids of all tests that are to run.
        self.due: list[str] = []
        #: The ids of the tests that the sample leaves out.
        self.outside_sample: list[str] = []
        #: The ids of the tests that have not started, by `id(case)`. One object may be in a suite several times.
        self._unstarted: dict[int, list[str]] = {}
        #: The ids of the tests of each class and each module, by its dotted name.
        self._tests_by_owner: dict[str, list[str]] = {}
        self._file_id_by_module: dict[str, str] = {}
        self._id_counts: Counter[str] = Counter()

    def add_suite(self, suite: Any) -> None:
        """Register the tests of a suite that is about to run, and remove from it those that are not in our part."""
        named_cases = [_NamedCase(self._new_id(case), case) for case in _cases_in(suite)]
        named_cases = self._select(suite, named_cases)

        positions = self.part.forced_order()
        members = _members_of(suite)
        if positions is not None and members:
            named_cases.sort(key=lambda named: positions.get(named.id, 0))
            members[:] = [named.case for named in named_cases]

        for test, case in named_cases:
            self._unstarted.setdefault(id(case), []).append(test)
            if is_module_stand_in(case):
                continue
            self.due.append(test)
            for owner in (type(case).__module__, _dotted_class_name(case)):
                self._tests_by_owner.setdefault(owner, []).append(test)

    def take_id(self, case: Any) -> str:
        """The id of a test that starts. The test may be new to us, because a suite can load its tests as it goes."""
        unstarted = self._unstarted.get(id(case))
        if unstarted:
            return unstarted.pop(0)
        return self._new_id(case)

    def fixture_of(self, stand_in: Any) -> Fixture:
        """The fixture that unittest reports by a stand-in for a test."""
        match = _FIXTURE_NAME.fullmatch(str(stand_in))
        if match is None:
            return Fixture(str(stand_in), [])
        name = match['fixture']
        tests = self._tests_by_owner.get(match['owner'], [])

        parent_id = match['owner']
        if tests:
            parent_id = tests[0].rpartition('::')[0]
        if name.endswith('Module'):
            parent_id = parent_id.partition('::')[0]

        fixture_id = f'{parent_id}::{name}'
        if name.startswith('setUp'):
            return Fixture(fixture_id, tests)
        return Fixture(fixture_id, [])

    def file_id_of(self, module: str) -> str:
        """A module's file as ids spell it; or the module's dotted name, if it has no file."""
        if module not in self._file_id_by_module:
            path = module_attribute(sys.modules.get(module), '__file__') or _find_on_import_path(module)
            if path:
                self._file_id_by_module[module] = file_id(path, self._plan.root, fallback_base=self._plan.root)
            else:
                self._file_id_by_module[module] = module
        return self._file_id_by_module[module]

    def _select(self, suite: Any, named_cases: list[_NamedCase]) -> list[_NamedCase]:
        """Remove the tests that are outside our part or the sample from a suite, and return the others."""
        outside_sample = self.part.outside_sample(test for test, case in named_cases if not is_module_stand_in(case))
        if not self.part.leaves_out_tests and not outside_sample:
            return named_cases

        lead_in = self.part.lead_in_tests([named.id for named in named_cases])
        selected = []
        for named in named_cases:
            if named.id not in lead_in and not self._is_in_part(named):
                continue
            if named.id in outside_sample:
                self.outside_sample.append(named.id)
            else:
                selected.append(named)
        _prune(suite, keep={id(named.case) for named in selected})
        return selected

    def _is_in_part(self, named: _NamedCase) -> bool:
        if is_module_stand_in(named.case):
            return self.part.has_file(named.id)
        return self.part.has_test(named.id)

    def _new_id(self, case: Any) -> str:
        """An id for a test that has none yet. The second test with an id gets `#2` after it, and so on."""
        test = self._plain_id(case)
        self._id_counts[test] += 1
        if self._id_counts[test] == 1 or is_module_stand_in(case):
            return test
        return f'{test}#{self._id_counts[test]}'

    def _plain_id(self, case: Any) -> str:
        method = getattr(case, '_testMethodName', 'runTest')
        if is_module_stand_in(case):  # its method is named after the module
            return self.file_id_of(method)
        module = type(case).__module__
        if method == 'runTest' and not case.id().startswith(_dotted_class_name(case)):  # a doctest, or a plain function
            return f'{module}::{case.id()}'
        classes = type(case).__qualname__.replace('.', '::')
        return f'{self.file_id_of(module)}::{classes}::{method}'


def _members_of(suite: Any) -> list[Any]:
    """The very list in which a suite keeps its members; empty for a test.

    Iterating over the suite instead could use up one that loads its tests as it goes.
    """
    if isinstance(suite, unittest.BaseTestSuite):
        members = vars(suite).get('_tests')
        if isinstance(members, list):
            return members
    return []


def _cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    for member in _members_of(suite):
        yield from _cases_in(member)


def _prune(suite: Any, keep: set[int]) -> None:
    """Remove each test from a suite and its inner suites, unless `id(test)` is in `keep`."""
    members = _members_of(suite)
    members[:] = [member for member in members if id(member) in keep or not isinstance(member, unittest.TestCase)]
    for member in members:
        _prune(member, keep)


def _dotted_class_name(case: Any) -> str:
    return f'{type(case).__module__}.{type(case).__qualname__}'


def _find_on_import_path(module: str) -> str | None:
    """The file of a module that could not be imported."""
    for folder in sys.path:
        path = os.path.join(folder, *module.split('.')) + '.py'
        if os.path.isfile(path):
            return path
    return None
