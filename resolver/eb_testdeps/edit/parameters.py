"""Write rules and retries into an easyconfig, at its top level or in an extension's options."""

from __future__ import annotations

import ast
from typing import Any

from eb_testdeps.edit.changes import SetRule, StaleRule
from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.items import Items, commented, entry_lines, python_lines
from eb_testdeps.edit.places import extension_options
from eb_testdeps.model.parameters import PARAMETERS
from eb_testdeps.model.settings import Rule
from eb_testdeps.support.errors import InputError


class Parameters:
    """Those of one package in a document. `index` is its place in `exts_list`, if they are to be set there."""

    def __init__(self, document: Document, index: int | None) -> None:
        self._document = document
        self._options = None if index is None else extension_options(document, index)

    def set_rule(self, change: SetRule) -> None:
        """A list of ids becomes a dictionary, since only that has room for reasons."""
        rule, node = change.rule, self._value_of(change.parameter)
        if node is None:
            self._create(change.parameter, {rule.id: _written(rule)})
            return
        items = Items(self._document, node)
        if not items.is_dictionary:
            self._as_dictionary(items)
        lines = entry_lines(rule.id, _written(rule), items.indent)
        if old := items.find(rule.id):
            items.replace(old, lines)
        else:
            items.add(lines)
        items.write()

    def _as_dictionary(self, items: Items) -> None:
        """The comment beside an id becomes its reason."""
        items.is_dictionary = True
        for item in items.items:
            if not isinstance(item.node, ast.Constant) or not isinstance(item.node.value, str):
                raise InputError('the list holds more than plain ids')
            reason, item.comments = ' '.join(item.comments), []
            items.replace(item, entry_lines(item.node.value, reason, items.indent))

    def drop_rule(self, change: StaleRule) -> None:
        """Remove it, or give it its new id."""
        node = self._value_of(change.parameter)
        items = Items(self._document, node) if node else None
        item = items.find(change.id) if items else None
        if not items or not item or not item.node:
            raise InputError(f'{change.parameter} does not have it written out')
        if change.new_id:
            self._document.replace(*self._document.span(item.node), repr(change.new_id))
        else:
            items.remove(item)
            items.write()

    def set_value(self, name: str, value: Any, reason: str = '') -> None:
        """A new parameter gets the reason as a comment."""
        if node := self._own_value(name):
            self._document.replace(*self._document.span(node), repr(value))
        else:
            self._create(name, value, reason)

    def _own_value(self, name: str) -> ast.expr | None:
        if self._options is None:
            values = [statement.value for statement in self._document.assignments(name)]
        else:
            pairs = zip(self._options.keys, self._options.values)
            values = [value for key, value in pairs if isinstance(key, ast.Constant) and key.value == name]
        return values[-1] if values else None

    def _value_of(self, name: str) -> ast.expr | None:
        """If that is a variable, the variable's."""
        node = self._own_value(name)
        statements = self._document.assignments(node.id) if isinstance(node, ast.Name) else []
        return statements[-1].value if statements else node

    def _create(self, name: str, value: Any, comment: str = '') -> None:
        """After the other test parameters, or else before `moduleclass`; in an extension, before its checksums."""
        if self._options is not None:
            items = Items(self._document, self._options)
            lines = python_lines(f'{name!r}: ', value, items.indent, ',')
            items.add(commented(lines, comment), before=items.find('checksums'))
            items.write()
            return
        others = [statement for other in PARAMETERS for statement in self._document.assignments(other)]
        text = ''.join(f'{line}\n' for line in commented(python_lines(f'{name} = ', value, 0, ''), comment))
        if not others and (closing := self._document.assignments('moduleclass')):
            first = min([closing[0].lineno, *self._document.comments_above(closing[0].lineno)])
            self._document.replace_lines(first, first - 1, f'{text}\n')
        else:
            last = max(map(last_line, others or self._document.tree.body))
            self._document.replace_lines(last + 1, last, text)


def _written(rule: Rule) -> str | dict[str, Any]:
    """A rule's value: its reason alone, unless it is only for some machines."""
    arch = rule.arch[0] if len(rule.arch) == 1 else list(rule.arch)
    limits = {key: value for key, value in {'arch': arch, 'device': rule.device}.items() if value}
    return {'reason': rule.reason, **limits} if limits else rule.reason
