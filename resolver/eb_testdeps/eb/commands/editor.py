"""Make one change at a time to an easyconfig's text, and verify it by reading the result as an easyconfig.

An easyconfig is a Python program, so an edit of its text may do less or more than was meant. Such an edit is undone.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Union

from eb_testdeps.check.supply.recipe import flat_dependencies, name_version_options
from eb_testdeps.eb.commands.convert import convert_targets, use_our_easyblocks
from eb_testdeps.eb.easyconfig.differences import without_test_parameters
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.edit import dependencies
from eb_testdeps.edit.changes import (
    DEPENDENCY_LISTS,
    DESELECTED_TESTS,
    RUNTIME_DEPENDENCIES,
    AddTests,
    Change,
    FixStaleRule,
    LoadLater,
    SetDependency,
    SetRetries,
    SetRule,
)
from eb_testdeps.edit.definitions import ensure_extension_options, extension_options
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.items import Items
from eb_testdeps.edit.parameters import ParameterWriter
from eb_testdeps.edit.rule_proposals import rules_by_parameter
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.support.errors import InputError

_SettingsChange = Union[SetRule, FixStaleRule, SetRetries]
_UNEXPECTED_RESULT = 'the easyconfig computes that, or uses it elsewhere too'


class Editor:
    """Changes the dependencies in a document, and the test parameters of one of its packages."""

    def __init__(self, document: Document, package: str) -> None:
        self._document = document
        self._package = package
        self._reload()

    def _reload(self) -> None:
        """Apply the pending edits, and read the easyconfig and the package's `target` from the new text."""
        self._document.apply_edits()
        self._easyconfig = Easyconfig.read(self._document.path, self._document.result())
        self.target = next(target for target in self._easyconfig.targets if target.name == self._package)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Undo the edits of the block if it raises InputError."""
        old_text = self._document.result()
        try:
            yield
        except InputError:
            self._document.start_from(old_text)
            raise
        finally:
            self._reload()

    def dependency_lists(self) -> dict[str, str]:
        """The parameter that lists each direct dependency, by the dependency's name."""
        lists = {}
        for parameter in DEPENDENCY_LISTS:
            for name, *_ in self._dependency_entries(parameter):
                lists[name] = parameter
        return lists

    def convert_runtest(self) -> list[Finding]:
        """Turn the package's `runtest` into our parameters, or raise InputError. Returns the notes for the user."""
        with self.transaction():
            if self.target.index is not None:
                # Only options that have lines of their own can be converted, and writing them back gives them those.
                options = extension_options(self._document, self.target.index)
                Items(self._document, options).write()
                self._reload()
            conversion = convert_targets(self._document, self._easyconfig, [self.target])
            if not conversion.converted:
                raise InputError(f'that needs test_paths, and {conversion.findings[0].message}')
        return conversion.findings

    def apply(self, change: Change) -> bool:
        """Make a change, and return whether the text differs. Raises InputError, and changes nothing, if it cannot."""
        old_text = self._document.result()
        old_unrelated_values = self._unrelated_values()
        with self.transaction():
            if isinstance(change, AddTests):
                self._add_tests(change)
            elif isinstance(change, SetDependency):
                self._set_dependency(change)
            elif isinstance(change, LoadLater):
                self._load_later(change)
            else:
                self._change_settings(change)
            if self._unrelated_values() != old_unrelated_values:
                raise InputError(_UNEXPECTED_RESULT)
        return self._document.result() != old_text

    def _unrelated_values(self) -> tuple[Mapping[str, Any], list[Settings]]:
        """The values that no change may touch: all other parameters, and the test settings of the other packages."""
        parameters = without_test_parameters(self._easyconfig.parameters)
        for parameter in DEPENDENCY_LISTS:
            parameters.pop(parameter, None)
        other_settings = [target.settings() for target in self._easyconfig.targets if target.name != self._package]
        return parameters, other_settings

    def _add_tests(self, change: AddTests) -> None:
        if self.target.is_skipped:
            raise InputError('skipsteps has the test step')
        index = self.target.index
        values = _parameters_for_new_tests(change, self.target.options)
        if index is not None:
            ensure_extension_options(self._document, index)
            self._reload()
        use_our_easyblocks(self._document, self._easyconfig, self.target)
        self._reload()
        for name, value in values.items():
            ParameterWriter(self._document, index).set_value(name, value)
            self._reload()
        if self.target.settings().paths != change.paths:
            raise InputError(_UNEXPECTED_RESULT)

    def _set_dependency(self, change: SetDependency) -> None:
        new_entry = change.as_tuple()
        entries_with_same_name = []
        other_entries = []
        for entry in self._dependency_entries(*DEPENDENCY_LISTS):
            if entry[0] == new_entry[0]:
                entries_with_same_name.append(entry)
            else:
                other_entries.append(entry)

        if any(_name_version_suffix(entry) == new_entry for entry in entries_with_same_name):
            return
        has_version_by_arch = any(isinstance(entry[1], dict) for entry in entries_with_same_name)
        if change.parameter not in DEPENDENCY_LISTS or has_version_by_arch:
            raise InputError(_UNEXPECTED_RESULT)

        dependencies.set_dependency(self._document, change)
        self._reload()
        other_entries_now = [entry for entry in self._dependency_entries(*DEPENDENCY_LISTS) if entry != new_entry]
        if other_entries_now != other_entries:
            raise InputError(_UNEXPECTED_RESULT)

    def _load_later(self, change: LoadLater) -> None:
        old_lists = self.dependency_lists()
        if change.name not in old_lists:
            raise InputError('it is no direct dependency')
        parameter = old_lists[change.name]
        if change.follows_runtime_dependency:
            parameter = RUNTIME_DEPENDENCIES
        entries = self._dependency_entries(parameter)
        if entries and entries[-1][0] == change.name:
            return

        dependencies.move_to_end(self._document, change.name, parameter, change.reason)
        self._reload()
        if self.dependency_lists() != {**old_lists, change.name: parameter}:
            raise InputError(_UNEXPECTED_RESULT)

    def _dependency_entries(self, *parameters: str) -> list[tuple[Any, ...]]:
        """The entries of some lists of dependencies, as tuples."""
        entries = []
        for parameter in parameters:
            for entry in flat_dependencies(self._easyconfig.parameters, parameter):
                if isinstance(entry, dict):
                    entries.append((entry['name'], entry['version']))
                else:
                    entries.append(tuple(entry))
        return entries

    def _change_settings(self, change: _SettingsChange) -> None:
        old_settings = self.target.settings()
        expected_settings = _settings_after(change, old_settings)
        if _are_equivalent(expected_settings, old_settings):
            return

        if isinstance(change, SetRetries):
            self._writer_for('test_retries').set_value('test_retries', change.count, comment=change.reason)
        elif isinstance(change, SetRule):
            self._writer_for(change.parameter).set_rule(change)
        else:
            self._writer_for(change.parameter).fix_stale_rule(change)
        self._reload()
        if not _are_equivalent(self.target.settings(), expected_settings):
            raise InputError(_UNEXPECTED_RESULT)

    def _writer_for(self, parameter: str) -> ParameterWriter:
        """The writer for the place where a parameter is set, or else where `test_paths` is.

        An extension may have either in its own options, or inherit it from the top level.
        """
        index = self.target.index
        if index is not None:
            top_level = self._easyconfig.parameters
            _, _, options = name_version_options(top_level['exts_list'][index])
            for key in (parameter, 'test_paths'):
                if key in options:
                    break
                if key in top_level and key in self.target.options:
                    return ParameterWriter(self._document, extension_index=None)
        return ParameterWriter(self._document, extension_index=index)


def _parameters_for_new_tests(change: AddTests, old_options: Mapping[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {'test_paths': list(change.paths)}
    if change.workers:
        values['test_workers'] = change.workers
    # An old `pretestopts` or `testopts` was never used, or is the bundle's. The run that passed did without it.
    if old_options.get('pretestopts'):
        values['pretestopts'] = ''
    if change.testopts != (old_options.get('testopts') or ''):
        values['testopts'] = change.testopts
    if old_options.get('runtest') is False:
        values['runtest'] = True
    return values


def _name_version_suffix(entry: tuple[Any, ...]) -> tuple[Any, ...]:
    """A dependency tuple without its toolchain, and without its version suffix if that is empty."""
    return tuple(part for part in entry[:3] if part)


def _settings_after(change: _SettingsChange, settings: Settings) -> Settings:
    if isinstance(change, SetRetries):
        return replace(settings, retries=change.count)

    rules = {rule.id: rule for rule in rules_by_parameter(settings)[change.parameter]}
    if isinstance(change, SetRule):
        rules[change.rule.id] = change.rule
    else:
        stale_rule = rules.pop(change.id, None)
        if stale_rule and change.new_id:
            rules[change.new_id] = replace(stale_rule, id=change.new_id)

    if change.parameter == DESELECTED_TESTS:
        return replace(settings, deselected=tuple(rules.values()))
    return replace(settings, isolated=tuple(rules.values()))


def _are_equivalent(first: Settings, second: Settings) -> bool:
    """Compare two settings, but not the order of their rules, nor the reasons: a comment may have become one."""
    second_rules = rules_by_parameter(second)
    for parameter, first_rules in rules_by_parameter(first).items():
        first_set = {replace(rule, reason='') for rule in first_rules}
        second_set = {replace(rule, reason='') for rule in second_rules[parameter]}
        if first_set != second_set:
            return False
    return replace(first, deselected=second.deselected, isolated=second.isolated) == second
