"""Decide which tests run in this pytest process, and keep the reason for each test that does not."""

from __future__ import annotations

import inspect
import os
from collections import Counter
from types import FrameType
from typing import Any, Generator, Sequence

import pytest

from ..choice import SAMPLE_RULE, Part
from ..ids import file_id, group_by_file
from ..protocol import Collected, Plan, RuleMatch, digest_of
from ..rule_paths import matcher
from ..writer import Guard
from .options import SelectingOptions, unmatched_rule

#: pytest's functions that deselect tests, with the option that each one implements.
_OPTION_BY_FUNCTION = {'deselect_by_keyword': '-k', 'deselect_by_mark': '-m'}
#: The modules of `--last-failed` and `--stepwise`. They leave a test out of this call only, so it must run in another.
_POSTPONING_MODULES = ('_pytest.cacheprovider', '_pytest.stepwise')
#: The modules whose frames lie between a hook of this file and the code that has called it.
_HOOK_CALLING_MODULES = (__name__, 'pluggy', '_pytest.config')


class Selector:
    """A pytest plugin that gives the tests their ids, and applies the plan's choice and rules."""

    def __init__(self, plan: Plan, config: pytest.Config, guard: Guard) -> None:
        self._plan = plan
        self._config = config
        self._guard = guard
        self.part = Part(plan.choice, [str(argument) for argument in config.invocation_params.args])

        #: All collected tests, by id.
        self._items: dict[str, pytest.Item] = {}
        #: Keyed by `id(item)`, because an item's hash changes when xdist adds a group to its nodeid.
        self._id_by_identity: dict[int, str] = {}
        self._id_by_nodeid: dict[str, str] = {}
        self._file_id_by_path: dict[str, str] = {}
        self._pytest_paths: dict[str, str] = {}
        self._duplicate_counts: Counter[str] = Counter()

        #: Tests that are not in `part`, such as those of another shard.
        self._outside_part: set[str] = set()
        #: Tests that `--last-failed` or `--stepwise` leaves to another call.
        self._postponed: set[str] = set()
        self._isolated: list[str] = []
        self._multi_gpu: list[str] = []
        #: The rule, option or code that has deselected each test.
        self._deselected_by: dict[str, str] = {}
        #: The rule of each deselected test that runs all the same, because of `Choice.select_ruled`.
        self._tried: dict[str, str] = {}
        #: The rule of each deselected file or folder that has failed to collect.
        self._deselected_collectors: dict[str, str] = {}
        self._rule_matches: list[RuleMatch] = []

    # Ids.

    def file_id(self, path: str) -> str:
        """A file's path as our ids spell it. In pytest's own ids, that depends on the folder that pytest starts in."""
        if path not in self._file_id_by_path:
            self._file_id_by_path[path] = file_id(path, self._plan.root, fallback_base=str(self._config.rootpath))
        return self._file_id_by_path[path]

    def id_of(self, node: Any) -> str:
        """The id of a test or collector. A test that is new is added to the collected ones."""
        known_id = self._id_by_identity.get(id(node))
        if known_id is not None:
            return known_id

        pytest_path, separator, name = node.nodeid.partition('::')
        name = name.replace(f'{self._plan.root}/', '')  # a parameter may be a path, and each run has another folder
        file = self.file_id(str(node.path))
        if file != pytest_path:
            self._pytest_paths[file] = pytest_path
        plain_id = f'{file}{separator}{name}'
        if not isinstance(node, pytest.Item):
            return plain_id

        # The second test with an id gets `#2` after it, and so on.
        test = plain_id
        while test in self._items:
            self._duplicate_counts[plain_id] += 1
            number = self._duplicate_counts[plain_id] + 1
            test = f'{plain_id}#{number}' if separator else f'{plain_id}::#{number}'
        self._id_by_identity[id(node)] = test
        self._items[test] = node
        return test

    def id_of_nodeid(self, nodeid: str) -> str | None:
        """The id of the collected test that a report is about."""
        if not self._id_by_nodeid:
            self._id_by_nodeid = {item.nodeid: test for test, item in self._items.items()}
        return self._id_by_nodeid.get(nodeid)

    def targets(self) -> list[str]:
        """The paths and tests that pytest is to collect, spelled as ids."""
        targets = []
        for argument in self._config.args:
            _, separator, name = str(argument).partition('::')
            targets.append(self.file_id(self._path_of(str(argument))) + separator + name)
        return targets

    def _path_of(self, argument: str) -> str:
        path = argument.partition('::')[0]
        return os.path.normpath(os.path.join(self._config.invocation_params.dir, path))

    # Collection.

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: os.PathLike[str]) -> bool | None:
        """Do not even import the files that are outside this process's part."""
        with self._guard:
            if self._is_ignored(str(collection_path)):
                return True
        return None

    def drop_ignored_arguments(self) -> None:
        """Remove ignored files from pytest's arguments, because `pytest_ignore_collect` is not called for those."""
        arguments = self._config.args
        arguments[:] = [argument for argument in arguments if not self._is_ignored(self._path_of(str(argument)))]

    def _is_ignored(self, path: str) -> bool:
        if not self.part.leaves_out_files:
            return False
        if path.endswith('/__init__.py'):  # pytest 7 finds a package through this file
            return False
        return os.path.isfile(path) and not self.part.has_file(self.file_id(path))

    def deselect_failed_collector(self, collector: pytest.Collector) -> bool:
        """Count a file or folder that failed to collect as one deselected test, if a rule names the whole of it.

        Returns whether a rule does.
        """
        collector_id = self.id_of(collector)
        if self._plan.choice.select_ruled:
            return False
        for rule in self._plan.deselect:
            if '::' not in rule and matcher(rule)(collector_id):
                self._deselected_collectors[collector_id] = rule
                return True
        return False

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Give each test its id before anything can drop it."""
        with self._guard:
            self.id_of(item)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        """Note which option or code has deselected these tests. Only the stack tells that."""
        with self._guard:
            caller = _hook_caller()
            # A plugin may pass stand-ins for tests that it has never let pytest collect.
            tests = [self.id_of(item) for item in items if isinstance(item, pytest.Item)]
            if caller is None:
                return
            if _module_name(caller) in _POSTPONING_MODULES:
                self._postponed.update(tests)
                return
            reason = _deselection_reason(caller)
            for test in tests:
                self._deselected_by.setdefault(test, reason)

    # Selection.

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, None]:
        """Apply the plan after all other plugins, so that we have the last word on what runs."""
        yield
        with self._guard:
            self._apply_plan(items)

    def _apply_plan(self, items: list[pytest.Item]) -> None:
        tests = [self.id_of(item) for item in items]  # a plugin may have added items
        if self.part.leaves_out_tests:
            self._outside_part = {test for test in self._items if not self.part.has_test(test)}
            self._outside_part -= self.part.lead_in_tests(tests)

        deselected = self._match_rules('deselected_tests', self._plan.deselect)
        isolated = self._match_rules('isolated_tests', self._plan.isolate)
        if self._plan.choice.select_ruled:
            self._outside_part.update(self._items.keys() - deselected.keys())
            self._tried = deselected
            deselected = {}
            sample_candidates = [test for test in tests if test in self._tried]
        else:
            sample_candidates = [test for test in tests if test not in deselected]
        for test in self.part.outside_sample(sample_candidates):
            deselected[test] = SAMPLE_RULE

        tests_in_part = [test for test in tests if test not in self._outside_part]
        self._report_deselected({test: deselected[test] for test in tests_in_part if test in deselected})
        self._set_aside([test for test in tests_in_part if test not in deselected], isolated)

        left_out = {*self._outside_part, *deselected, *self._multi_gpu, *isolated}
        if left_out:
            items[:] = [item for item, test in zip(items, tests) if test not in left_out]
        positions = self.part.forced_order()
        if positions is not None:
            items.sort(key=lambda item: positions.get(self.id_of(item), 0))

    def _match_rules(self, source: str, rules: Sequence[str]) -> dict[str, str]:
        """Note what each rule of the parameter `source` matches. Returns the first matching rule for each test."""
        rule_by_test: dict[str, str] = {}
        for rule in rules:
            matches = matcher(rule)
            matched = [test for test, item in self._items.items() if matches(test) or matches(item.nodeid)]
            for test in matched:
                rule_by_test.setdefault(test, rule)

            failed_collectors = list(self._deselected_collectors.values()).count(rule)
            if matched or failed_collectors:
                matched_in_part = [test for test in matched if test not in self._outside_part]
                rule_match = RuleMatch(source, rule, matches=len(matched_in_part) + failed_collectors)
            else:
                rule_match = unmatched_rule(source, rule, self._items, base=self._plan.root, root=self._plan.root)
            self._rule_matches.append(rule_match)
        return rule_by_test

    def _report_deselected(self, rule_by_test: dict[str, str]) -> None:
        """Note the tests that our rules deselect, and let pytest count them in its own summary."""
        self._deselected_by.update(rule_by_test)
        if rule_by_test:
            self._config.hook.pytest_deselected(items=[self._items[test] for test in rule_by_test])

    def _set_aside(self, tests: list[str], isolated: dict[str, str]) -> None:
        """Note which of `tests` are left to later calls, because they need all GPUs or a process of their own."""
        self._multi_gpu = []
        self._isolated = []
        for test in tests:
            item = self._items[test]
            if any(item.get_closest_marker(mark) for mark in self._plan.multi_gpu_marks):
                self._multi_gpu.append(test)
            elif test in isolated:
                self._isolated.append(test)

    # The summary for the ledger.

    def collected_event(self, items: Sequence[pytest.Item], *, complete: bool) -> Collected:
        """The event that says what is to become of each collected test. `items` are the tests that pytest will run."""
        options = SelectingOptions(self._config, self._items, outside_part=self._outside_part, root=self._plan.root)
        option_matches = options.match(self._deselected_by)
        tests = [self.id_of(item) for item in items]
        accounted_for = {*tests, *self._isolated, *self._multi_gpu, *self._outside_part}
        # If --maxfail is set and no test is left, although none was deselected, collection has been cut short.
        was_cut_short = not tests and not self._deselected_by and bool(self._config.option.maxfail)

        postponed = []
        tests_by_reason: dict[str, list[str]] = {}
        for test in self._items:
            if test in accounted_for:
                continue
            if test in self._postponed or was_cut_short:
                postponed.append(test)
            else:
                reason = self._deselected_by.get(test, 'code in a conftest or plugin')
                tests_by_reason.setdefault(reason, []).append(test)
        for collector_id, rule in self._deselected_collectors.items():
            tests_by_reason.setdefault(rule, []).append(collector_id)

        digests = {}
        if self.part.is_shard and complete:
            for file, file_tests in group_by_file(self._items).items():
                digests[file] = digest_of(sorted(file_tests))

        return Collected(
            complete=complete,
            tests=tests,
            isolated=self._isolated,
            multi_gpu=self._multi_gpu,
            postponed=postponed,
            deselected=tests_by_reason,
            rules=[*self._rule_matches, *option_matches],
            tried=self._tried,
            digests=digests,
            pytest_paths=self._pytest_paths,
        )


def _hook_caller() -> FrameType | None:
    """The frame of the code that has called the running hook."""
    frame = inspect.currentframe()
    while frame and _module_name(frame).startswith(_HOOK_CALLING_MODULES):
        frame = frame.f_back
    return frame


def _module_name(frame: FrameType) -> str:
    name: str = frame.f_globals.get('__name__', '')
    return name


def _deselection_reason(caller: FrameType) -> str:
    """The option of pytest's, or else the file, that the caller of `pytest_deselected` belongs to."""
    if _module_name(caller) == '_pytest.main':
        return '--deselect'
    if caller.f_code.co_name in _OPTION_BY_FUNCTION:
        return _OPTION_BY_FUNCTION[caller.f_code.co_name]
    return f'code in {os.path.basename(caller.f_code.co_filename)}'
