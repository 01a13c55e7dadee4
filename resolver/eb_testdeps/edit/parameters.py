"""Write test parameters into an easyconfig, at its top level or in an extension's options."""

from __future__ import annotations

import ast
from typing import Any

from eb_testdeps.edit.changes import FixStaleRule, SetRule
from eb_testdeps.edit.definitions import extension_options
from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.items import Items
from eb_testdeps.edit.literals import dict_entry_lines, join_lines, value_lines, with_comment
from eb_testdeps.model.parameters import PARAMETERS
from eb_testdeps.model.settings import Rule
from eb_testdeps.support.errors import InputError


class ParameterWriter:
    """Edits the parameters of the extension with this index in `exts_list`, or for None those at the top level."""

    def __init__(self, document: Document, extension_index: int | None) -> None:
        self._document = document
        self._options: ast.Dict | None = None
        if extension_index is not None:
            self._options = extension_options(document, extension_index)

    def set_value(self, name: str, value: Any, comment: str = '') -> None:
        """Replace a parameter's value; or add the parameter, and only then the comment."""
        node = self._value_node(name)
        if node is None:
            self._add_parameter(name, value, comment)
        else:
            self._document.replace_node(node, repr(value))

    def is_written_out(self, name: str) -> bool:
        """Whether a parameter is one list with all its entries, which no other statement changes or uses."""
        node = self._value_node(name)
        if not isinstance(node, ast.List) or any(isinstance(entry, ast.Starred) for entry in node.elts):
            return False
        if self._options is not None:
            return True
        names = [node.id for node in ast.walk(self._document.tree) if isinstance(node, ast.Name)]
        return names.count(name) == 1

    def remove_entry(self, name: str, position: int) -> None:
        """Remove an entry from a list that is written out, and with its last entry the parameter."""
        node = self._value_node(name)
        if not isinstance(node, ast.List):
            raise InputError(f'{self._document.path}: `{name}` is not written out')
        if len(node.elts) > 1:
            entries = Items(self._document, node)
            del entries.items[position]
            entries.write()
        elif self._options is None:
            self._document.remove_statement(self._document.assignments(name)[-1])
        else:
            options = Items(self._document, self._options)
            options.items = [item for item in options.items if not item.has_name(name)]
            options.write()

    def set_rule(self, change: SetRule) -> None:
        """Add or replace a rule. A list of ids becomes a dictionary, since only that has room for reasons."""
        rule = change.rule
        node = self._rules_node(change.parameter)
        if node is None:
            self._add_parameter(change.parameter, {rule.id: _rule_value(rule)})
            return

        rules = Items(self._document, node)
        if not rules.is_dictionary:
            _turn_into_dictionary(rules)
        lines = dict_entry_lines(rule.id, _rule_value(rule), rules.indent)
        old_item = rules.find(rule.id)
        if old_item is None:
            rules.add(lines)
        else:
            rules.replace(old_item, lines)
        rules.write()

    def fix_stale_rule(self, change: FixStaleRule) -> None:
        """Give a rule its new id, or remove it if it has none."""
        not_found = f'{change.parameter} does not have it written out'
        node = self._rules_node(change.parameter)
        if node is None:
            raise InputError(not_found)
        rules = Items(self._document, node)
        item = rules.find(change.id)
        if item is None or item.node is None:
            raise InputError(not_found)

        if change.new_id:
            self._document.replace_node(item.node, repr(change.new_id))
        else:
            rules.remove(item)
            rules.write()

    def _value_node(self, name: str) -> ast.expr | None:
        """The value in the last definition of a parameter; None if it is not set here."""
        node = None
        if self._options is None:
            for statement in self._document.assignments(name):
                node = statement.value
        else:
            for key, value in zip(self._options.keys, self._options.values):
                if isinstance(key, ast.Constant) and key.value == name:
                    node = value
        return node

    def _rules_node(self, name: str) -> ast.expr | None:
        """The value of a parameter with rules. If that is a variable, the rules are in the variable's value."""
        node = self._value_node(name)
        if isinstance(node, ast.Name):
            statements = self._document.assignments(node.id)
            if statements:
                return statements[-1].value
        return node

    def _add_parameter(self, name: str, value: Any, comment: str = '') -> None:
        if self._options is None:
            self._add_at_top_level(name, value, comment)
            return
        options = Items(self._document, self._options)
        lines = value_lines(value, options.indent, prefix=f'{name!r}: ', suffix=',')
        options.add(with_comment(lines, comment), before=options.find('checksums'))
        options.write()

    def _add_at_top_level(self, name: str, value: Any, comment: str) -> None:
        """Add a parameter after the other test parameters, or else before `moduleclass`, or else at the end."""
        document = self._document
        text = join_lines(with_comment(value_lines(value, prefix=f'{name} = '), comment))
        test_parameters = []
        for parameter in (*PARAMETERS, 'runtest', 'testinstall'):
            test_parameters += document.assignments(parameter)
        moduleclass = document.assignments('moduleclass')

        if test_parameters:
            document.insert_after(max(test_parameters, key=last_line), text)
        elif moduleclass:
            document.insert_before(moduleclass[0], f'{text}\n')
        else:
            document.insert_after(document.tree.body[-1], text)


def _turn_into_dictionary(rules: Items) -> None:
    """Turn a list of ids into a dictionary. The comment beside an id becomes its reason."""
    rules.is_dictionary = True
    for item in rules.items:
        if not isinstance(item.node, ast.Constant) or not isinstance(item.node.value, str):
            raise InputError('the list holds more than plain ids')
        reason = ' '.join(item.comments)
        item.comments = []
        rules.replace(item, dict_entry_lines(item.node.value, reason, rules.indent))


def _rule_value(rule: Rule) -> str | dict[str, Any]:
    """A rule's value in an easyconfig: just the reason, unless the rule is only for some machines."""
    limits: dict[str, Any] = {}
    arch = rule.arch[0] if len(rule.arch) == 1 else list(rule.arch)
    if arch:
        limits['arch'] = arch
    if rule.device:
        limits['device'] = rule.device
    if not limits:
        return rule.reason
    return {'reason': rule.reason, **limits}
