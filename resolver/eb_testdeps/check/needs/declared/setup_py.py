"""Read the arguments of `setup()` from setup.py, without running it."""

from __future__ import annotations

import ast
import warnings
from typing import Any

from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError

_MAX_ITEMS = 10_000


class Located(str):
    """A string that remembers its line."""

    line = 1


def setup_arguments(text: str) -> dict[str, Any]:
    """The keyword arguments of `setup()`.

    Literals, names, sums and subscripts are followed. Anything else is None, or `UNKNOWN` inside a string.
    """
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            tree = ast.parse(text)
        reader = _Reader()
        reader.visit(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, 'msg', 'nested too deeply')
        raise InputError(f'setup.py:{getattr(error, "lineno", None) or 1}: cannot be read: {reason}') from error
    return reader.arguments


def _located(text: str, node: ast.expr) -> Located:
    located = Located(text[:_MAX_ITEMS])
    located.line = node.lineno
    return located


class _Reader(ast.NodeVisitor):
    """Goes through the file once, and keeps the value of each variable."""

    def __init__(self) -> None:
        self.arguments: dict[str, Any] = {}
        self._names: dict[str, Any] = {}

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            self._store(target, self._value(node.value))
        self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._store(node.target, self._value(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._store(node.target, self._sum(node.target, node.value))

    def visit_Call(self, node: ast.Call) -> None:
        called = getattr(node.func, 'id', None) or getattr(node.func, 'attr', None)
        if called == 'setup':
            self.arguments.update(self._keywords(node))
        elif called in ('append', 'extend') and isinstance(node.func, ast.Attribute) and node.args:
            added = node.args[0] if called == 'extend' else ast.List([node.args[0]])
            self._store(node.func.value, self._sum(node.func.value, added))
        self.generic_visit(node)

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = value
        elif isinstance(target, ast.Subscript):
            table, key = self._value(target.value), self._value(target.slice)
            if isinstance(table, dict) and isinstance(key, str):
                table[key] = value

    def _keywords(self, call: ast.Call) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self._value(keyword.value)
            if keyword.arg:
                found[keyword.arg] = value
            elif isinstance(value, dict):
                found.update(value)
        return found

    def _sum(self, left: ast.expr, right: ast.expr) -> Any:
        values = [self._value(left), self._value(right)]
        if any(isinstance(value, list) for value in values):
            return [item for value in values if isinstance(value, list) for item in value][:_MAX_ITEMS]
        if isinstance(values[0], str):
            return _located(values[0] + (values[1] if isinstance(values[1], str) else UNKNOWN), left)
        return None

    def _value(self, node: ast.expr | None) -> Any:
        if isinstance(node, ast.Constant):
            return _located(node.value, node) if isinstance(node.value, str) else None
        if isinstance(node, ast.Name):
            return self._names.get(node.id)
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            parts = (self._value(e.value) if isinstance(e, ast.Starred) else [self._value(e)] for e in node.elts)
            return [item for part in parts if isinstance(part, list) for item in part][:_MAX_ITEMS]
        if isinstance(node, ast.Dict):
            pairs = ((self._value(key), self._value(value)) for key, value in zip(node.keys, node.values))
            return {key: value for key, value in pairs if isinstance(key, str)}
        if isinstance(node, ast.JoinedStr):
            pieces = (self._value(v.value if isinstance(v, ast.FormattedValue) else v) for v in node.values)
            return _located(''.join(piece if isinstance(piece, str) else UNKNOWN for piece in pieces), node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._sum(node.left, node.right)
        if isinstance(node, ast.Subscript):
            table, key = self._value(node.value), self._value(node.slice)
            return table.get(key) if isinstance(table, dict) and isinstance(key, str) else None
        if isinstance(node, ast.Call) and getattr(node.func, 'id', None) == 'dict':
            return self._keywords(node)
        return None
