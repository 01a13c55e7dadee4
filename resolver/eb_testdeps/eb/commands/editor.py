"""Make one change at a time to an easyconfig's text, and keep it only if the result reads as it should."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from eb_testdeps.check.supply.recipe import flat_dependencies, name_version_options
from eb_testdeps.eb.commands.convert import convert_targets, use_our_easyblocks
from eb_testdeps.eb.easyconfig.differences import apart_from_tests
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.edit import dependencies
from eb_testdeps.edit.changes import (
    DESELECTED,
    LISTS,
    RUNTIME,
    AddTests,
    Change,
    Dependency,
    LoadLater,
    Retries,
    SetRule,
    StaleRule,
)
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.items import Items
from eb_testdeps.edit.parameters import Parameters
from eb_testdeps.edit.places import extension_options, give_options
from eb_testdeps.edit.rule_proposals import rules_in
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.settings import Rule, Settings
from eb_testdeps.support.errors import InputError

_COMPUTED = 'the easyconfig computes that, or uses it elsewhere too'


class Editor:
    """Changes the dependencies in a document, and the test parameters of the package with that name."""

    def __init__(self, document: Document, name: str) -> None:
        self._document, self._name = document, name
        self._read()

    def _read(self) -> None:
        """Take in the edits so far."""
        data = self._document.result()
        self._document.start_from(data)
        self.easyconfig = Easyconfig.read(self._document.path, data)
        self.target = next(target for target in self.easyconfig.targets if target.name == self._name)

    @contextlib.contextmanager
    def whole_or_not_at_all(self) -> Iterator[None]:
        """After an InputError, the text is as it was before."""
        before = self._document.result()
        try:
            yield
        except InputError:
            self._document.start_from(before)
            raise
        finally:
            self._read()

    def lists(self) -> dict[str, str]:
        """The list in which the easyconfig names each dependency."""
        return {entry[0]: parameter for parameter in LISTS for entry in _entries(self.easyconfig, parameter)}

    def convert(self) -> list[Finding]:
        """Turn its `runtest` into parameters. Returns what to know about that; raises InputError if it cannot."""
        with self.whole_or_not_at_all():
            if self.target.index is not None:  # only options that have lines of their own can be converted
                Items(self._document, extension_options(self._document, self.target.index)).write()
                self._read()
            conversion = convert_targets(self._document, self.easyconfig, [self.target])
            if not conversion.converted:
                raise InputError(f'that needs test_paths, and {conversion.findings[0].message}')
        return conversion.findings

    def make(self, change: Change) -> bool:
        """Returns whether the text has changed. Raises InputError, and changes nothing, if it cannot be made."""
        text, before = self._document.result(), _unrelated(self.easyconfig, self.target)
        with self.whole_or_not_at_all():
            if isinstance(change, AddTests):
                self._add_tests(change)
            elif isinstance(change, Dependency):
                self._depend(change)
            elif isinstance(change, LoadLater):
                self._load_later(change)
            else:
                self._set(change)
            if _unrelated(self.easyconfig, self.target) != before:
                raise InputError(_COMPUTED)
        return self._document.result() != text

    def _add_tests(self, change: AddTests) -> None:
        index, old = self.target.index, self.target.options
        if self.target.is_skipped:
            raise InputError('skipsteps has the test step')
        if index is not None:
            give_options(self._document, index)
            self._read()
        use_our_easyblocks(self._document, self.easyconfig, self.target)
        values: dict[str, Any] = {'test_paths': list(change.paths)}
        if change.workers:
            values['test_workers'] = change.workers
        # Whatever it has of these was never used, or is its bundle's, and the run has done without.
        stock = {'pretestopts': '', 'testopts': change.testopts}
        values.update({name: value for name, value in stock.items() if value != (old.get(name) or '')})
        if old.get('runtest') is False:
            values['runtest'] = True
        for name, value in values.items():
            self._read()
            Parameters(self._document, index).set_value(name, value)
        self._read()
        if self.target.settings().paths != change.paths:
            raise InputError(_COMPUTED)

    def _depend(self, change: Dependency) -> None:
        value = change.value
        old = [entry for parameter in LISTS for entry in _entries(self.easyconfig, parameter)]
        same = [entry for entry in old if entry[0] == value[0]]
        if any(tuple(filter(None, entry[:3])) == value for entry in same):
            return
        if change.parameter not in LISTS or any(isinstance(entry[1], dict) for entry in same):
            raise InputError(_COMPUTED)
        dependencies.put_dependency(self._document, change)
        self._read()
        new = [entry for parameter in LISTS for entry in _entries(self.easyconfig, parameter)]
        if [entry for entry in new if entry != value] != [entry for entry in old if entry not in same]:
            raise InputError(_COMPUTED)

    def _load_later(self, change: LoadLater) -> None:
        lists = self.lists()
        if change.name not in lists:
            raise InputError('it is no direct dependency')
        parameter = RUNTIME if change.is_runtime else lists[change.name]
        if [entry[0] for entry in _entries(self.easyconfig, parameter)][-1:] == [change.name]:
            return
        dependencies.move_to_end(self._document, change.name, parameter, change.reason)
        self._read()
        if self.lists() != {**lists, change.name: parameter}:
            raise InputError(_COMPUTED)

    def _set(self, change: SetRule | StaleRule | Retries) -> None:
        settings = self.target.settings()
        name = 'test_retries' if isinstance(change, Retries) else change.parameter
        wanted = _with_change(settings, change)
        if _comparable(wanted) == _comparable(settings):
            return
        parameters = Parameters(self._document, self._place_of(name))
        if isinstance(change, Retries):
            parameters.set_value(name, change.count, change.reason)
        elif isinstance(change, SetRule):
            parameters.set_rule(change)
        else:
            parameters.drop_rule(change)
        self._read()
        if _comparable(self.target.settings()) != _comparable(wanted):
            raise InputError(_COMPUTED)

    def _place_of(self, name: str) -> int | None:
        """The extension's index if the parameter stands in its options, or would beside `test_paths`; else None."""
        index, top_level = self.target.index, self.easyconfig.parameters
        own = {} if index is None else name_version_options(top_level['exts_list'][index])[2]
        for key in (name, 'test_paths'):
            if key in own:
                return index
            if key in top_level and key in self.target.options:
                return None
        return index


def _entries(easyconfig: Easyconfig, parameter: str) -> list[tuple[Any, ...]]:
    entries = flat_dependencies(easyconfig.parameters, parameter)
    return [(each['name'], each['version']) if isinstance(each, dict) else tuple(each) for each in entries]


def _unrelated(easyconfig: Easyconfig, target: Target) -> tuple[Mapping[str, Any], list[Settings]]:
    """What no change may touch: the other parameters, and the tests of the other packages."""
    parameters = {key: value for key, value in apart_from_tests(easyconfig.parameters).items() if key not in LISTS}
    return parameters, [other.settings() for other in easyconfig.targets if other.name != target.name]


def _with_change(settings: Settings, change: SetRule | StaleRule | Retries) -> Settings:
    if isinstance(change, Retries):
        return replace(settings, retries=change.count)
    rules: dict[str, Rule] = {rule.id: rule for rule in rules_in(settings)[change.parameter]}
    if isinstance(change, SetRule):
        rules[change.rule.id] = change.rule
    elif (old := rules.pop(change.id, None)) and change.new_id:
        rules[change.new_id] = replace(old, id=change.new_id)
    if change.parameter == DESELECTED:
        return replace(settings, deselected=tuple(rules.values()))
    return replace(settings, isolated=tuple(rules.values()))


def _comparable(settings: Settings) -> tuple[object, ...]:
    """The order of rules means nothing, and a comment may have become a reason."""
    rules = [{replace(rule, reason='') for rule in each} for each in rules_in(settings).values()]
    return replace(settings, deselected=(), isolated=()), rules
