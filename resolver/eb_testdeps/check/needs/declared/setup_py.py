"""Read the requirements in setup.py, from the arguments of `setup()`, without running the file."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Any

from eb_testdeps.check.needs.declared.project_file import Line, Project, ProjectFile, as_list, requirement_names
from eb_testdeps.check.needs.imports.scan import scan_source
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError

#: Lists and strings are cut to this length, as a few lines of `a = a + a` can make them as long as they like.
_MAX_LENGTH = 10_000
_CONDITIONS = (ast.If, ast.IfExp, ast.Try, ast.While, ast.BoolOp, ast.comprehension)
_NAME_BEFORE_VERSION = re.compile(r'[\w.-]+(?=\s*[<>=!~[])')


def read(file: ProjectFile, project: Project) -> None:
    arguments = _setup_arguments(file.text)
    name = arguments.get('name')
    if isinstance(name, str) and UNKNOWN not in name:
        project.name = str(name)
    project.runtime = _lines(file, arguments.get('install_requires'))
    project.for_tests[file.name] = _lines(file, arguments.get('tests_require'))
    extras = arguments.get('extras_require')
    if isinstance(extras, dict):
        for key, value in extras.items():
            extra, _, marker = key.partition(':')
            project.add_requirements(_lines(file, value, marker), extra)


def build_needs(file: ProjectFile) -> list[str]:
    """The packages that setup.py imports, and those in `setup_requires`."""
    imported = [statement.module.partition('.')[0] for statement in scan_source(file.text).imports]
    return imported + requirement_names(_setup_arguments(file.text).get('setup_requires'))


def setup_requires(file: ProjectFile) -> list[Line]:
    return _lines(file, _setup_arguments(file.text).get('setup_requires'))


def conditional_text(file: ProjectFile) -> str:
    """All strings that setup.py uses only under a condition."""
    strings = []
    pending: list[tuple[ast.AST, bool]] = [(_parse(file.text), False)]
    while pending:
        node, is_conditional = pending.pop()
        if is_conditional and isinstance(node, ast.Constant) and isinstance(node.value, str):
            strings.append(node.value)
        if isinstance(node, _CONDITIONS) and not _is_main_guard(node):
            is_conditional = True
        pending += [(child, is_conditional) for child in ast.iter_child_nodes(node)]
    return '\n'.join(strings)


def _is_main_guard(node: ast.AST) -> bool:
    if not isinstance(node, ast.If) or not isinstance(node.test, ast.Compare):
        return False
    return getattr(node.test.left, 'id', None) == '__name__'


def _lines(file: ProjectFile, value: Any, marker: str = '') -> list[Line]:
    """The lines for an argument that is a string or a list of strings. `marker` is added to each requirement."""
    lines = []
    for item in as_list(value):
        if not isinstance(item, _LocatedString):
            continue
        for text in item.strip().splitlines():
            requirement = _known_part(text)
            if requirement and marker:
                requirement += f'; {marker}'
            lines.append(file.line(requirement, item.line_number - 1))
    return lines


def _known_part(requirement: str) -> str:
    """A requirement; only its name if its version is computed, and nothing if its name is."""
    if UNKNOWN not in requirement:
        return requirement
    name = _NAME_BEFORE_VERSION.match(requirement)
    return name[0] if name else ''


def _setup_arguments(text: str) -> dict[str, Any]:
    """The keyword arguments of `setup()`.

    Literals, names, sums and subscripts are followed. Anything else is None, or `UNKNOWN` inside a string.
    """
    evaluator = _Evaluator()
    try:
        evaluator.visit(_parse(text))
    except RecursionError as error:
        raise InputError('setup.py:1: cannot be read: nested too deeply') from error
    return evaluator.setup_arguments


def _parse(text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line_number = getattr(error, 'lineno', None) or 1
        reason = getattr(error, 'msg', 'nested too deeply')
        raise InputError(f'setup.py:{line_number}: cannot be read: {reason}') from error


class _LocatedString(str):
    """A string that remembers its line in setup.py."""

    line_number = 1


def _located(text: str, node: ast.expr) -> _LocatedString:
    string = _LocatedString(text[:_MAX_LENGTH])
    string.line_number = node.lineno
    return string


def _text_or_unknown(value: Any) -> str:
    return value if isinstance(value, str) else UNKNOWN


class _Evaluator(ast.NodeVisitor):
    """Goes through the file once, from top to bottom, and keeps the value of each variable."""

    def __init__(self) -> None:
        self.setup_arguments: dict[str, Any] = {}
        self._variables: dict[str, Any] = {}

    def visit_Assign(self, node: ast.Assign) -> None:
        for target in node.targets:
            self._assign(target, self._value(node.value))
        self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._assign(node.target, self._value(node.value))

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._assign(node.target, self._sum(node.target, node.value))

    def visit_Call(self, node: ast.Call) -> None:
        function = node.func
        name = getattr(function, 'id', None) or getattr(function, 'attr', None)
        if name == 'setup':
            self.setup_arguments.update(self._keyword_arguments(node))
        elif isinstance(function, ast.Attribute) and node.args:
            variable = function.value
            if name == 'extend':
                self._assign(variable, self._sum(variable, node.args[0]))
            elif name == 'append':
                self._assign(variable, self._sum(variable, ast.List([node.args[0]])))
        self.generic_visit(node)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self._variables[target.id] = value
        elif isinstance(target, ast.Subscript):
            mapping = self._value(target.value)
            key = self._value(target.slice)
            if isinstance(mapping, dict) and isinstance(key, str):
                mapping[key] = value

    def _value(self, node: ast.expr | None) -> Any:
        """The string, list or dict that an expression stands for; None for anything else."""
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return _located(node.value, node)
        if isinstance(node, ast.Name):
            return self._variables.get(node.id)
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            return self._list(node.elts)
        if isinstance(node, ast.Dict):
            return self._dict(node)
        if isinstance(node, ast.JoinedStr):
            return self._f_string(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return self._sum(node.left, node.right)
        if isinstance(node, ast.Subscript):
            return self._subscript(node)
        if isinstance(node, ast.Call) and getattr(node.func, 'id', None) == 'dict':
            return self._keyword_arguments(node)
        return None

    def _list(self, elements: list[ast.expr]) -> list[Any]:
        items = []
        for element in elements:
            if isinstance(element, ast.Starred):
                unpacked = self._value(element.value)
                if isinstance(unpacked, list):
                    items += unpacked
            else:
                items.append(self._value(element))
        return items[:_MAX_LENGTH]

    def _dict(self, node: ast.Dict) -> dict[str, Any]:
        mapping = {}
        for key_node, value_node in zip(node.keys, node.values):
            key = self._value(key_node)
            if isinstance(key, str):
                mapping[key] = self._value(value_node)
        return mapping

    def _f_string(self, node: ast.JoinedStr) -> _LocatedString:
        pieces = []
        for piece in node.values:
            expression = piece.value if isinstance(piece, ast.FormattedValue) else piece
            pieces.append(_text_or_unknown(self._value(expression)))
        return _located(''.join(pieces), node)

    def _sum(self, left_node: ast.expr, right_node: ast.expr) -> Any:
        """The sum of two strings or two lists. If only one side is a list, the sum is that list."""
        left = self._value(left_node)
        right = self._value(right_node)
        if isinstance(left, list) and isinstance(right, list):
            return (left + right)[:_MAX_LENGTH]
        if isinstance(left, list):
            return left
        if isinstance(right, list):
            return right
        if isinstance(left, str):
            return _located(left + _text_or_unknown(right), left_node)
        return None

    def _subscript(self, node: ast.Subscript) -> Any:
        mapping = self._value(node.value)
        key = self._value(node.slice)
        if isinstance(mapping, dict) and isinstance(key, str):
            return mapping.get(key)
        return None

    def _keyword_arguments(self, call: ast.Call) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for keyword in call.keywords:
            value = self._value(keyword.value)
            if keyword.arg:
                arguments[keyword.arg] = value
            elif isinstance(value, dict):  # **options
                arguments.update(value)
        return arguments
