"""The tests of unittest's suites: which there are, what they are called, and which of them are to run."""

from __future__ import annotations

import os
import re
import sys
import unittest
from collections import Counter
from typing import Any, Iterator

from ..choice import Part, name_of_file
from ..process import attribute_of
from ..protocol import Plan

#: What unittest calls the stand-in for a class's or a module's fixture that has failed or skipped.
_FIXTURE = re.compile(r'(\w+) \((.*)\)')


def _members(suite: Any) -> list[Any] | None:
    """What a suite holds; None for a test. Iterating could use up a suite that loads its tests as it goes."""
    members = vars(suite).get('_tests') if isinstance(suite, unittest.BaseTestSuite) else None
    return members if isinstance(members, list) else None


def _cases_in(suite: Any) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    for member in _members(suite) or ():
        yield from _cases_in(member)


def stands_for_module(case: Any) -> bool:
    """Whether it is the loader's stand-in for a module that it could not import, or that has skipped."""
    return type(case).__module__ == 'unittest.loader'


def _class_path(case: Any) -> str:
    return f'{type(case).__module__}.{type(case).__qualname__}'


class Cases:
    """Gives the tests the ids that they would have under pytest. It keeps none of them alive."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.part = Part(plan.choice, sys.argv)
        #: The ids of all tests that are to run.
        self.due: list[str] = []
        #: The ids of those that the sample leaves out.
        self.unsampled: list[str] = []
        #: Those that have not started, by the object's identity. One object may be in a suite several times.
        self._waiting: dict[int, list[str]] = {}
        #: The ids of the tests of each class and each module, by its dotted name.
        self._held: dict[str, list[str]] = {}
        self._files: dict[str, str] = {}
        self._namesakes: Counter[str] = Counter()

    def take(self, suite: Any) -> None:
        """Add the tests of a suite that is about to run, and remove from it those that are not in our part."""
        named = [(self._new_id(case), case) for case in _cases_in(suite)]
        outside = self.part.outside_sample(test for test, case in named if not stands_for_module(case))
        if self.part.leaves_out_tests or outside:
            leading = self.part.lead_in([test for test, _ in named])
            named = [(test, case) for test, case in named if test in leading or self._is_chosen(test, case)]
            self.unsampled += (test for test, _ in named if test in outside)
            named = [(test, case) for test, case in named if test not in outside]
            _prune(suite, {id(case) for _, case in named})
        if self._plan.choice.in_order and not self._plan.choice.lead_in and (members := _members(suite)):
            places = {test: place for place, test in enumerate(self._plan.choice.select or ())}
            named.sort(key=lambda pair: places.get(pair[0], 0))
            members[:] = [case for _, case in named]
        for test, case in named:
            self._waiting.setdefault(id(case), []).append(test)
            if not stands_for_module(case):
                self.due.append(test)
                for holder in (type(case).__module__, _class_path(case)):
                    self._held.setdefault(holder, []).append(test)

    def _is_chosen(self, test: str, case: Any) -> bool:
        return self.part.has_file(test) if stands_for_module(case) else self.part.has_test(test)

    def begin(self, case: Any) -> str:
        """The id of a test that starts. A suite may have kept it from us until now."""
        waiting = self._waiting.get(id(case))
        return waiting.pop(0) if waiting else self._new_id(case)

    def of_fixture(self, stand_in: Any) -> tuple[str, list[str]]:
        """An id for a fixture such as `setUpClass`; and the tests that cannot run without it."""
        match = _FIXTURE.fullmatch(str(stand_in))
        if match is None:
            return str(stand_in), []
        fixture, holder = match.groups()
        tests = self._held.get(holder, [])
        place = tests[0].rpartition('::')[0] if tests else holder
        if fixture.endswith('Module'):
            place = place.partition('::')[0]
        return f'{place}::{fixture}', tests if fixture.startswith('setUp') else []

    def _new_id(self, case: Any) -> str:
        """The second test with an id gets `#2` after it, and so on."""
        test = self._plain_id(case)
        self._namesakes[test] += 1
        is_first = self._namesakes[test] == 1 or stands_for_module(case)
        return test if is_first else f'{test}#{self._namesakes[test]}'

    def _plain_id(self, case: Any) -> str:
        module, method = type(case).__module__, getattr(case, '_testMethodName', 'runTest')
        if stands_for_module(case):
            return self.file_of(method)
        if method == 'runTest' and not case.id().startswith(_class_path(case)):  # a doctest, or a plain function
            return f'{module}::{case.id()}'
        return f'{self.file_of(module)}::{type(case).__qualname__.replace(".", "::")}::{method}'

    def file_of(self, module: str) -> str:
        """A module's file as ids have it; or its dotted name, if it has none."""
        if module not in self._files:
            path = attribute_of(sys.modules.get(module), '__file__') or _on_path(module)
            self._files[module] = name_of_file(path, self._plan.root, self._plan.root) if path else module
        return self._files[module]


def _on_path(module: str) -> str | None:
    """The file of a module that could not be imported."""
    paths = (os.path.join(folder, *module.split('.')) + '.py' for folder in sys.path)
    return next(filter(os.path.isfile, paths), None)


def _prune(suite: Any, kept: set[int]) -> None:
    if members := _members(suite):
        members[:] = [member for member in members if id(member) in kept or not isinstance(member, unittest.TestCase)]
        for member in members:
            _prune(member, kept)
