"""Which tests run in this process, and for each of the others, why not."""

from __future__ import annotations

import inspect
import os
from collections import Counter
from typing import Any, Generator, Sequence

import pytest

from ..choice import SAMPLE_RULE, Part, by_file, name_of_file
from ..protocol import Collected, Plan, RuleMatch, digest_of
from ..rule_paths import matcher
from ..writer import Guard
from .options import Options, without_match

_MECHANISMS = {'deselect_by_keyword': '-k', 'deselect_by_mark': '-m'}
#: These leave a test out for this call only, so it still has to run in another.
_POSTPONERS = ('_pytest.cacheprovider', '_pytest.stepwise')


class Selector:
    """Gives the tests their ids, and applies the plan's choice and rules."""

    def __init__(self, plan: Plan, config: pytest.Config, guard: Guard) -> None:
        self._plan, self._config, self._guard = plan, config, guard
        self._names: dict[str, str] = {}
        self._items: dict[str, pytest.Item] = {}
        # Items are no keys: their hash changes when xdist adds a group to their nodeid.
        self._ids: dict[int, str] = {}
        self._namesakes: Counter[str] = Counter()
        self._by_nodeid: dict[str, str] = {}
        #: Tests that are another process's business.
        self._foreign: set[str] = set()
        self._postponed: set[str] = set()
        self._isolated: list[str] = []
        self._multi_gpu: list[str] = []
        #: The rule of each deselected test that runs all the same.
        self._tried: dict[str, str] = {}
        self._dropped: dict[str, str] = {}
        self._rules: list[RuleMatch] = []
        #: The rule of each deselected file or folder that could not be collected.
        self._broken: dict[str, str] = {}
        self.part = Part(plan.choice, [str(arg) for arg in config.invocation_params.args])

    def name(self, path: str) -> str:
        """A file's name in ids. pytest's own depends on the folder that it starts in."""
        if path not in self._names:
            self._names[path] = name_of_file(path, self._plan.root, str(self._config.rootpath))
        return self._names[path]

    def id_of(self, node: Any) -> str:
        """The id of a test or collector. The second test with an id gets `#2` after it, and so on."""
        known = self._ids.get(id(node))
        if known is not None:
            return known
        _, separator, rest = node.nodeid.partition('::')
        rest = rest.replace(f'{self._plan.root}/', '')  # a parameter may be a path, and each run has another folder
        test = f'{self.name(str(node.path))}{separator}{rest}'
        if isinstance(node, pytest.Item):
            first = test
            while test in self._items:
                self._namesakes[first] += 1
                test = f'{first}{"" if separator else "::"}#{self._namesakes[first] + 1}'
            self._ids[id(node)], self._items[test] = test, node
        return test

    def id_by_nodeid(self, nodeid: str) -> str | None:
        """The id of the collected test that a report is about."""
        if not self._by_nodeid:
            self._by_nodeid = {item.nodeid: test for test, item in self._items.items()}
        return self._by_nodeid.get(nodeid)

    def _path_of(self, argument: str) -> str:
        return os.path.normpath(os.path.join(self._config.invocation_params.dir, argument.partition('::')[0]))

    def targets(self) -> list[str]:
        """What the call is to collect, named as in ids."""
        arguments = map(str, self._config.args)
        return [self.name(self._path_of(argument)) + ''.join(argument.partition('::')[1:]) for argument in arguments]

    def _ignores(self, path: str) -> bool:
        # pytest 7 finds a package through its __init__.py.
        plain = self.part.leaves_out_files and not path.endswith('/__init__.py') and os.path.isfile(path)
        return plain and not self.part.has_file(self.name(path))

    def narrow_arguments(self) -> None:
        """pytest asks no hook about a file that is named on the command line."""
        arguments = self._config.args
        arguments[:] = [argument for argument in arguments if not self._ignores(self._path_of(str(argument)))]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: os.PathLike[str]) -> bool | None:
        """Do not even import the files that are another process's business."""
        with self._guard:
            if self._ignores(str(collection_path)):
                return True
        return None

    def excuses(self, collector: pytest.Collector) -> bool:
        """Whether a rule leaves out the whole of a file or folder that has failed. It then counts as one test."""
        name = self.id_of(collector)
        rule = next((rule for rule in self._plan.deselect if '::' not in rule and matcher(rule)(name)), None)
        if rule is None or self._plan.choice.select_ruled:
            return False
        self._broken[name] = rule
        return True

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Know each test before anything can drop it."""
        with self._guard:
            self.id_of(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        """Note who has dropped these tests. Only the stack tells."""
        with self._guard:
            frame = inspect.currentframe()
            while frame and frame.f_globals.get('__name__', '').startswith((__name__, 'pluggy', '_pytest.config')):
                frame = frame.f_back
            module = frame.f_globals.get('__name__', '') if frame else ''
            # A plugin may pass stand-ins for tests that it has never let pytest collect.
            tests = [self.id_of(item) for item in items if isinstance(item, pytest.Item)]
            if module in _POSTPONERS:
                self._postponed.update(tests)
            elif frame:
                mechanism = '--deselect' if module == '_pytest.main' else _MECHANISMS.get(frame.f_code.co_name)
                for test in tests:
                    self._dropped.setdefault(test, mechanism or f'code in {os.path.basename(frame.f_code.co_filename)}')

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Have the last word on what runs."""
        yield
        with self._guard:
            self._choose(items)

    def _choose(self, items: list[pytest.Item]) -> None:
        plan = self._plan
        tests = [self.id_of(item) for item in items]  # a plugin may have added some
        if self.part.leaves_out_tests:
            self._foreign = {test for test in self._items if not self.part.has_test(test)}
            self._foreign -= self.part.lead_in(tests)
        ruled = self._apply('deselected_tests', plan.deselect)
        isolated = self._apply('isolated_tests', plan.isolate)
        if plan.choice.select_ruled:
            self._foreign.update(self._items.keys() - ruled.keys())
            self._tried, ruled = ruled, {}
        wanted = (test for test in tests if test not in ruled and (not plan.choice.select_ruled or test in self._tried))
        ruled.update(dict.fromkeys(self.part.outside_sample(wanted), SAMPLE_RULE))
        ours = [test for test in tests if test not in self._foreign]
        dropped = {test: ruled[test] for test in ours if test in ruled}
        self._dropped.update(dropped)
        if dropped:
            self._config.hook.pytest_deselected(items=[self._items[test] for test in dropped])
        self._multi_gpu = [test for test in ours if test not in ruled and self._has_multi_gpu_mark(test)]
        later = {*ruled, *self._multi_gpu}
        self._isolated = [test for test in ours if test in isolated and test not in later]
        gone = {*self._foreign, *later, *isolated}
        if gone:
            items[:] = [item for item, test in zip(items, tests) if test not in gone]
        if plan.choice.in_order and not plan.choice.lead_in:
            places = {test: place for place, test in enumerate(plan.choice.select or ())}
            items.sort(key=lambda item: places.get(self.id_of(item), 0))

    def _has_multi_gpu_mark(self, test: str) -> bool:
        return any(self._items[test].get_closest_marker(mark) for mark in self._plan.multi_gpu_marks)

    def _apply(self, source: str, rules: Sequence[str]) -> dict[str, str]:
        """The first of these rules that matches, for each test that one does."""
        ruled: dict[str, str] = {}
        for rule in rules:
            matches = matcher(rule)
            found = [test for test, item in self._items.items() if matches(test) or matches(item.nodeid)]
            broken = list(self._broken.values()).count(rule)
            if found or broken:
                self._rules.append(RuleMatch(source, rule, sum(test not in self._foreign for test in found) + broken))
            else:
                self._rules.append(without_match(source, rule, self._plan.root, self._plan.root, self._items))
            for test in found:
                ruled.setdefault(test, rule)
        return ruled

    def summary(self, items: Sequence[pytest.Item], complete: bool) -> Collected:
        """What is to become of each collected test. `items` are those that pytest will run."""
        options = Options(self._config, self._items, self._foreign, self._plan.root)
        rules = [*self._rules, *options.matches(self._dropped)]
        tests = [self.id_of(item) for item in items]
        elsewhere = {*tests, *self._isolated, *self._multi_gpu, *self._foreign}
        cut_short = not tests and not self._dropped and self._config.option.maxfail
        postponed = []
        deselected: dict[str, list[str]] = {}
        for test in (test for test in self._items if test not in elsewhere):
            if test in self._postponed or cut_short:
                postponed.append(test)
            else:
                deselected.setdefault(self._dropped.get(test, 'code in a conftest or plugin'), []).append(test)
        for name, rule in self._broken.items():
            deselected.setdefault(rule, []).append(name)
        return Collected(
            complete=complete,
            tests=tests,
            isolated=self._isolated,
            multi_gpu=self._multi_gpu,
            postponed=postponed,
            deselected=deselected,
            rules=rules,
            tried=self._tried,
            digests=self._digests() if self.part.is_shard and complete else {},
        )

    def _digests(self) -> dict[str, str]:
        return {file: digest_of(sorted(tests)) for file, tests in by_file(self._items).items()}
