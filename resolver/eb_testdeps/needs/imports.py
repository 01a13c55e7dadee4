"""What one Python file imports, and whether it can be imported without each."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eb_testdeps.needs.outline import Statement, outline

REQUIRED = 'required'
GUARDED = 'guarded'
CONDITIONAL = 'conditional'
IN_FUNCTION = 'inside a function'

_IMPORT = re.compile(r'(lazy\s+)?(?:import\s+(.+)|from\b\s*([\w.\s]*?)\s*\bimport\b(.+))', re.S)
_DYNAMIC = re.compile(r'\b(importorskip|import_module|__import__)\s*\(\s*(?:modname\s*=\s*)?"')
_NEVER = re.compile(r'(?:el)?if\s+\(?(?:(?:\w+\.)*TYPE_CHECKING|MYPY|False|0|__name__\s*==\s*([\'"])__main__\1)\)?\s*')
_CATCHES_IMPORTS = re.compile(r'except\s*$|\b(?:ImportError|ModuleNotFoundError|Exception|BaseException)\b')
_SKIPS = re.compile(r'\b(?:importorskip|skip|skip_\w+|import_?or_?skip\w*)\s*\(|\braise\s+[\w.]*Skip')
_CHANGES_PATH = re.compile(r'\bsys\.path\s*(?:\.(?:insert|append|extend)\b|\+?=(?!=)|\(.*\)\s*=)|\baddsitedir\b', re.S)
_STUBS = re.compile(
    r'\bsys\.modules(?:\(.*\)\s*=(?!=)|\.(?:setdefault|update)\b)'
    r'|\b(?:patch\.dict|setitem)\s*\(\s*sys\.modules\b'
    r'|(?<!\bin )\bsys\.meta_path\b',
    re.S,
)
_SETS_VARIABLE = re.compile(r'\benviron(?:\(.*\)\s*=(?!=)|\.(?:setdefault|update)\b)|\bputenv\b', re.S)
_SETTING = re.compile(r'(pytest_plugins|collect_ignore_glob|collect_ignore|__path__)\b')
_WORTH_A_LOOK = re.compile(r'import|[sS]kip|sys\.|environ|putenv|site|pytest_plugins|ignore|add|__path__')
_CALL = re.compile(r'(?:\w+\s*=\s*)?(\w+)\s*\(')
_STEERS = re.compile(r'\bcollect_ignore\w*|\boption\.ignore\w*|\bnorecursedirs\b')
_LITERAL = re.compile(r'[\'"]([^\'"\n]*)[\'"]')
#: Hooks that run before any test file is imported.
_EARLY_HOOKS = re.compile(r'def\s+pytest_(?:configure|sessionstart|addoption|cmdline_main)\b')
_COLLECTION_HOOKS = re.compile(r'def\s+(pytest_(?:ignore_collect|pycollect_makemodule|make_collect_report))\b')


class Import(NamedTuple):
    #: With leading dots if relative.
    module: str
    #: What a `from` import takes out of it.
    names: list[str]
    line: int
    how: str


@dataclass
class Scan:
    imports: list[Import] = field(default_factory=list)
    #: The values of `pytest_plugins`, as imports.
    plugins: list[Import] = field(default_factory=list)
    #: Patterns from `collect_ignore` and `collect_ignore_glob`, each with whether it applies for sure.
    ignores: list[tuple[str, bool]] = field(default_factory=list)
    #: Options and settings that it adds to pytest.
    options: list[str] = field(default_factory=list)
    #: Names that it puts into `sys.modules`; '*' for names that it computes.
    stubs: list[str] = field(default_factory=list)
    #: 'near' if it extends `sys.path` within its own tree, 'far' if perhaps beyond.
    path_change: str = ''
    #: The environment variables that it sets; None for a value that it computes.
    variables: dict[str, str | None] = field(default_factory=dict)
    #: It may skip whoever imports it.
    skips: bool = False
    #: The hook or setting by which it decides, in code, what pytest collects.
    steers_collection: str = ''

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Scan:
        rows = {key: [Import(*row) for row in data[key]] for key in ('imports', 'plugins')}
        return cls(**{**data, **rows})


def scan_source(text: str) -> Scan:
    scanner = _Scanner(text)
    scanner.block(outline(text).body, REQUIRED, early=True)
    return scanner.scan


class _Scanner:
    def __init__(self, text: str) -> None:
        self.scan = Scan()
        self._text = text
        self._functions: dict[str, Statement] = {}
        #: Names that a function was given as the file was imported; it may skip for them, or stub them.
        self._announced: set[str] = set()
        self._position, self._line = 0, 1

    def _line_of(self, statement: Statement) -> int:
        self._line += self._text.count('\n', self._position, statement.start)
        self._position = statement.start
        return self._line

    def block(self, statements: list[Statement], how: str, early: bool) -> None:
        """`early` says that the block runs before or during collection."""
        for index, statement in enumerate(statements):
            keyword = statement.keyword
            if not keyword:
                if _WORTH_A_LOOK.search(statement.code):
                    self._simple(statement, how, early)
                if early and (call := _CALL.match(statement.code)):
                    self._call(call[1], statement)
            elif keyword == 'def':
                if hook := _COLLECTION_HOOKS.match(statement.code):
                    self.scan.steers_collection = hook[1]
                self.block(statement.body, IN_FUNCTION, early=bool(_EARLY_HOOKS.match(statement.code)))
                self._functions[re.findall(r'\w+', statement.code.partition('(')[0])[-1]] = statement
            elif keyword not in ('if', 'elif') or not _NEVER.fullmatch(statement.source(self._text)):
                inner = how if how != REQUIRED else self._inside(statement, statements[index + 1 : index + 10])
                self.block(statement.body, inner, early)

    def _call(self, name: str, statement: Statement) -> None:
        """A function that runs as the file is imported."""
        self._announced.update(_LITERAL.findall(statement.source(self._text)[:200])[:1])
        for inner in self._functions[name].walk() if name in self._functions else ():
            self.scan.skips |= bool(_SKIPS.search(inner.code))
            self._side_effects(inner.code, inner.source(self._text))

    def _inside(self, statement: Statement, following: list[Statement]) -> str:
        if statement.keyword == 'try':
            for handler in following:
                if handler.keyword != 'except':
                    break
                # A name that we do not know may stand for ImportError.
                names = re.findall(r'\w+', handler.code.partition(' as ')[0])[1:]
                if _CATCHES_IMPORTS.search(handler.code) or not all(n.endswith(('Error', 'Warning')) for n in names):
                    return REQUIRED if _only_raises(handler) else GUARDED
            return REQUIRED
        if statement.keyword == 'with':
            return REQUIRED if re.fullmatch(r'with\s+[\w.]*catch_warnings\(.*\)', statement.code) else GUARDED
        return REQUIRED if statement.keyword in ('class', 'finally') else CONDITIONAL

    def _simple(self, statement: Statement, how: str, early: bool) -> None:
        code, scan = statement.code, self.scan
        at_import_time = how != IN_FUNCTION
        if how == REQUIRED and scan.skips:
            how = GUARDED
        if match := _IMPORT.fullmatch(code):
            self._import(match, self._line_of(statement), IN_FUNCTION if match[1] else how)
            return
        source = statement.source(self._text)
        dynamic = _DYNAMIC.search(code)
        if dynamic and (name := re.match(r'([\'"])([A-Za-z_][\w.]*)\1\s*[,)]', source[dynamic.end() - 1 :])):
            plain = dynamic[1] != 'importorskip' and re.fullmatch(r'[\w\s=.]*', code[: dynamic.start()])
            certain = plain and not re.search(r'\b(if|lambda|or|and)\b', code)
            scan.imports.append(Import(name[2], [], self._line_of(statement), how if certain else GUARDED))
        if re.search(r'\b_?add(?:option|ini)\s*\(', code):
            scan.options += _LITERAL.findall(source)[:2]
        if at_import_time and _SKIPS.search(code) and not re.search(r'\bmark\.|\blambda\b|^@', code):
            scan.skips = True
        if at_import_time and (setting := _SETTING.match(code)):
            self._setting(setting[1], statement, how)
        elif steering := _STEERS.search(code):
            scan.steers_collection = steering[0]
        if early:
            self._side_effects(code, source)

    def _import(self, match: re.Match[str], line: int, how: str) -> None:
        listed = re.sub(r'[()\\]', ' ', match[2] or match[4])
        names = [re.sub(r'\s', '', re.split(r'\sas\s', name)[0]) for name in listed.split(',') if name.strip()]
        if how == REQUIRED and self._announced & {
            name.partition('.')[0] for name in (names if match[2] else [match[3]])
        }:
            how = GUARDED
        if match[2]:
            self.scan.imports += [Import(name, [], line, how) for name in names if re.fullmatch(r'\w[\w.]*', name)]
        elif module := re.sub(r'\s', '', match[3]):
            self.scan.imports.append(Import(module, [name for name in names if name != '*'], line, how))

    def _side_effects(self, code: str, source: str) -> None:
        scan = self.scan
        if _CHANGES_PATH.search(code):
            relative = '__file__' in self._text or _LITERAL.search(source)
            outside = re.search(r'environ|getenv|site|prefix|[(,]\s*[\'"][/~]', source)
            scan.path_change = 'far' if outside or not relative or scan.path_change == 'far' else 'near'
        if _STUBS.search(code):
            literal = re.search(r'modules(?:\[|\.setdefault\()\s*[\'"]([\w.]+)[\'"]', source)
            scan.stubs.append(literal[1].partition('.')[0] if literal else '*')
        if _SETS_VARIABLE.search(code):
            literal = re.search(r"""['"](\w+)['"]\s*(?:\]\s*=|,)\s*['"]([^'"\\\0]*)['"]\s*\)?$""", source)
            scan.variables.update({literal[1]: literal[2]} if literal else {'': None})

    def _setting(self, name: str, statement: Statement, how: str) -> None:
        if name == '__path__':
            self.scan.path_change = self.scan.path_change or 'near'
            return
        values = _strings(statement.source(self._text))
        if name == 'pytest_plugins':
            line = self._line_of(statement)
            self.scan.plugins += [Import(part, [], line, how) for value in values or () for part in value.split(',')]
        elif values is None:
            self.scan.steers_collection = name
        else:
            literal = name == 'collect_ignore'
            patterns = [re.sub(r'([*?[])', r'[\1]', value) if literal else value for value in values]
            self.scan.ignores += [(pattern, how == REQUIRED) for pattern in patterns]


def _only_raises(handler: Statement) -> bool:
    """Whether a handler does nothing but report the failure with another exception."""
    if not handler.body or any(s.keyword or _SKIPS.search(s.code) or _IMPORT.fullmatch(s.code) for s in handler.body):
        return False
    return bool(re.match(r'raise\b', handler.body[-1].code))


def _strings(source: str) -> list[str] | None:
    """The strings that `x = [...]`, `x += [...]`, `x.append(...)` or `x.extend(...)` adds; None if computed."""
    try:
        node = ast.parse(source).body[0]
        value = getattr(node, 'value', None)
        if isinstance(value, ast.Call) and getattr(value.func, 'attr', '') in ('append', 'extend'):
            value = value.args[0]
        literal = ast.literal_eval(value) if value else None
    except (SyntaxError, ValueError, TypeError, IndexError, RecursionError, MemoryError):
        return None
    items = [literal] if isinstance(literal, str) else literal
    return list(items) if isinstance(items, (list, tuple)) and all(isinstance(i, str) for i in items) else None
