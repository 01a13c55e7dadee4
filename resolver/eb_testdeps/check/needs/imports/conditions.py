"""Decide a condition around an import that depends on the tests' Python, such as `sys.version_info < (3, 11)`."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

from eb_testdeps.model.names import version_numbers

#: In a condition, `__lacks__('name')` says that a module cannot be imported.
LACKS = '__lacks__'

# A condition is a project's text, so it is evaluated only if it consists of these nodes and attributes.
_ALLOWED_NODES = (
    ast.Expression,
    ast.BoolOp,
    ast.boolop,
    ast.UnaryOp,
    ast.Not,
    ast.Compare,
    ast.cmpop,
    ast.Name,
    ast.Load,
    ast.Constant,
    ast.Tuple,
    ast.List,
    ast.Subscript,
    ast.Slice,
    ast.Call,
)
_ALLOWED_ATTRIBUTES = frozenset(
    'version_info major minor micro hexversion platform name system startswith lower'.split()
)


class _VersionInfo(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = 'final'
    serial: int = 0


@dataclass(frozen=True)
class Interpreter:
    """What is known of the Python and the pytest that will run the tests."""

    #: Python's version, as in `3.11.3`; None if it is not known.
    version: str | None = None
    pytest_major: int | None = None
    #: Tells whether a top-level module is known to be absent. Its second argument says that the project declares it.
    lacks: Callable[[str, bool], bool] = field(default=lambda name, is_declared: False)

    def holds(self, condition: str, lacks: Callable[[str], bool]) -> bool:
        """Whether a condition is sure to be true. A condition that uses anything that is not known here is not.

        `lacks` answers the condition's calls of `__lacks__`.
        """
        try:
            tree = ast.parse(condition, mode='eval')
            if not all(map(_is_allowed, ast.walk(tree))):
                return False
            namespace = {'__builtins__': {}, LACKS: lacks, **self._stand_in_modules()}
            return bool(eval(compile(tree, 'condition', 'eval'), namespace))
        except (SyntaxError, ValueError, TypeError, NameError, AttributeError, LookupError, RecursionError):
            return False

    def _stand_in_modules(self) -> dict[str, Any]:
        """Stand-ins for `sys`, `os` and `platform`. EasyBuild builds on Linux."""
        sys_module = SimpleNamespace(platform='linux')
        if self.version:
            major, minor, micro, *_ = version_numbers(self.version) + (0, 0, 0)
            sys_module.version_info = _VersionInfo(major, minor, micro)
            sys_module.hexversion = (major << 24) | (minor << 16) | (micro << 8) | 0xF0
        return {
            'sys': sys_module,
            'os': SimpleNamespace(name='posix'),
            'platform': SimpleNamespace(system=lambda: 'Linux'),
        }


def _is_allowed(node: ast.AST) -> bool:
    if isinstance(node, ast.Attribute):
        return node.attr in _ALLOWED_ATTRIBUTES
    return isinstance(node, _ALLOWED_NODES)
