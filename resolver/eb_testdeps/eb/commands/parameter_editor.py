"""Edit the tests of an easyconfig that uses our easyblocks, through our parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from eb_testdeps.check.supply.recipe import name_version_options
from eb_testdeps.eb.commands.convert import convert_targets, use_our_easyblocks
from eb_testdeps.eb.commands.editor import UNEXPECTED_RESULT, Editor, updated
from eb_testdeps.edit.changes import (
    DESELECTED_TESTS,
    ISOLATED_TESTS,
    AddTests,
    FixStaleRule,
    SetRetries,
    SetRule,
    TestsChange,
)
from eb_testdeps.edit.definitions import extension_options
from eb_testdeps.edit.items import Items
from eb_testdeps.edit.parameters import ParameterWriter
from eb_testdeps.edit.rule_proposals import rules_by_parameter
from eb_testdeps.model.findings import Finding
from eb_testdeps.model.settings import Settings
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import joined, some


class ParameterEditor(Editor):
    def _add_tests(self, change: AddTests) -> list[Finding]:
        values = _parameters_for_new_tests(change, self.target.options)
        self._set_parameters(values)
        use_our_easyblocks(self._document, self._easyconfig, self.target)
        self._reload()
        if self.target.settings().paths != change.paths:
            raise InputError(UNEXPECTED_RESULT)
        return [updated(f'set test_paths to {some(change.paths, 6)}')]

    def _change_tests(self, change: TestsChange) -> list[Finding]:
        findings = []
        if isinstance(change, FixStaleRule):
            change = self._located(change)
        elif self.target.settings().shell_string:
            findings += self._convert_runtest()
        self._change_settings(change)
        return [*findings, updated(_description_of(change))]

    def _located(self, change: FixStaleRule) -> FixStaleRule:
        """Point a change at the parameter that holds its rule now.

        A rule that was a pytest option in the run can be edited only once it has been moved to `deselected_tests`.
        """
        if change.parameter in (DESELECTED_TESTS, ISOLATED_TESTS):
            return change
        if any(rule.id == change.id for rule in self.target.settings().deselected):
            return replace(change, parameter=DESELECTED_TESTS)
        raise InputError('it is part of a shell command')

    def _convert_runtest(self) -> list[Finding]:
        if self.target.index is not None:
            # Only options that have lines of their own can be converted, and writing them back gives them those.
            options = extension_options(self._document, self.target.index)
            Items(self._document, options).write()
            self._reload()
        conversion = convert_targets(self._document, self._easyconfig, [self.target])
        if not conversion.converted:
            raise InputError(f'that needs test_paths, and {conversion.findings[0].message}')
        self._reload()
        return [*conversion.findings, updated('convert runtest, since rules and retries need test_paths')]

    def _change_settings(self, change: TestsChange) -> None:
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
            raise InputError(UNEXPECTED_RESULT)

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


def _description_of(change: TestsChange) -> str:
    if isinstance(change, SetRetries):
        return f'set test_retries to {change.count}'
    if isinstance(change, FixStaleRule):
        return str(change)
    return joined(' ', f'put {change.rule.id} into {change.parameter}', change.machines and f'(only {change.machines})')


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


def _settings_after(change: TestsChange, settings: Settings) -> Settings:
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
