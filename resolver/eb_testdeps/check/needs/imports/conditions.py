"""Conditions around an import that the tests' Python decides, such as `sys.version_info < (3, 11)`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

#: In a condition, `__lacks__('name')` says that a module cannot be imported.
LACKS = '__lacks__'
_ALLOWED = (
    *(ast.Expression, ast.BoolOp, ast.boolop, ast.UnaryOp, ast.Not, ast.Compare, ast.cmpop),
    *(ast.Name, ast.Load, ast.Constant, ast.Tuple, ast.List, ast.Subscript, ast.Slice, ast.Call),
)
_ATTRIBUTES = frozenset('version_info major minor micro hexversion platform name system startswith lower'.split())


class _VersionInfo(NamedTuple):
    major: int
    minor: int
    micro: int
    releaselevel: str = 'final'
    serial: int = 0


@dataclass(frozen=True)
class Interpreter:
    """What is known of the Python and the pytest that will run the tests."""

    #: As in `3.11.3`; None if it is not known.
    version: str | None = None
    pytest_major: int | None = None
    #: Whether a top-level module is known to be absent. The second argument says that the project declares it.
    lacks: Callable[[str, bool], bool] = field(default=lambda name, is_declared: False)

    def holds(self, condition: str, lacks: Callable[[str], bool]) -> bool:
        """Whether a condition is sure to be true. One that asks for anything else than these facts is not."""
        try:
            tree = ast.parse(condition, mode='eval')
            if not all(isinstance(n, _ALLOWED) or getattr(n, 'attr', None) in _ATTRIBUTES for n in ast.walk(tree)):
                return False
            return bool(eval(compile(tree, 'condition', 'eval'), {'__builtins__': {}, LACKS: lacks, **self._facts()}))
        except (SyntaxError, ValueError, TypeError, NameError, AttributeError, LookupError, RecursionError):
            return False

    def _facts(self) -> Mapping[str, Any]:
        """EasyBuild builds on Linux."""
        system = SimpleNamespace(platform='linux')
        if self.version:
            major, minor, micro = map(int, [*re.findall(r'\d+', self.version), 0, 0, 0][:3])
            system.version_info = _VersionInfo(major, minor, micro)
            system.hexversion = major << 24 | minor << 16 | micro << 8 | 0xF0
        return {'sys': system, 'os': SimpleNamespace(name='posix'), 'platform': SimpleNamespace(system=lambda: 'Linux')}
