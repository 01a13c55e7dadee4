"""What one Python file imports, and whether it can be imported without each."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from eb_testdeps.check.needs.imports.conditions import LACKS
from eb_testdeps.check.needs.imports.outline import Statement, outline
from eb_testdeps.support.errors import InputError

# How a module is imported. Findings quote these words.
REQUIRED = 'required'
GUARDED = 'guarded'
CONDITIONAL = 'conditional'
IN_FUNCTION = 'inside a function'
#: A longer condition is not looked into.
MAX_CONDITION_CHARS = 200
_MAX_CONDITIONS = 10
#: A name that a `from` import takes counts as one, too.
MAX_IMPORTS = 10_000
#: Each top-level name is looked for, and perhaps imported.
MAX_PACKAGES = 1000
#: A name that is not defined, so that no condition with it is sure to hold.
_UNKNOWN_CONDITION = 'unknown'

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
_SETTING = re.compile(r'(pytest_plugins|collect_ignore_glob|collect_ignore|__path__)\b')
# These are looked for in all code, which `in` does several times as fast as a regular expression.
_WORTH_A_LOOK = ('import', 'skip', 'Skip', 'sys.', 'site', 'pytest_plugins', 'ignore', 'add', '__path__')
_MATTERS_ANYWHERE = ('import', 'addoption', 'addini', 'collect_ignore', 'option.ignore', 'norecursedirs', 'def pytest_')
_CALL = re.compile(r'\b(\w+)\(')
_FROM_IMPORTLIB = re.compile(r'from\s+importlib\s+import\s[^\n]*\bimport_module\b')
_STEERS = re.compile(r'\bcollect_ignore\w*|\boption\.ignore\w*|\bnorecursedirs\b')
_LITERAL = re.compile(r'[\'"]([^\'"\n]*)[\'"]')
#: Hooks that run before any test file is imported.
_EARLY_HOOKS = re.compile(r'def\s+pytest_(?:configure|sessionstart|addoption|cmdline_main)\b')
_COLLECTION_HOOKS = re.compile(r'def\s+(pytest_(?:ignore_collect|pycollect_makemodule|make_collect_report))\b')


class Import(NamedTuple):
    """One module that a statement imports."""

    #: With leading dots if relative.
    module: str
    #: What a `from` import takes out of it.
    names: list[str]
    line: int
    how: str
    #: It is an import statement, and nothing is called before it in its file.
    plain: bool = True
    #: For a conditional one, an expression for `Interpreter.holds` that makes it required.
    when: str = ''


@dataclass
class Scan:
    """All that we take from one Python file."""

    imports: list[Import] = field(default_factory=list)
    #: The values of `pytest_plugins`, as imports.
    plugins: list[Import] = field(default_factory=list)
    #: Patterns from `collect_ignore` and `collect_ignore_glob`, each with whether it applies for sure.
    ignores: list[tuple[str, bool]] = field(default_factory=list)
    #: Options and settings that it adds to pytest; '*' for names that it computes.
    options: list[str] = field(default_factory=list)
    #: Names that it puts into `sys.modules`; '*' for names that it computes.
    stubs: list[str] = field(default_factory=list)
    #: 'near' if it extends `sys.path` within its own tree, 'far' if perhaps beyond.
    path_change: str = ''
    #: The functions that it calls before collection; and those of its own that skip, or change what can be imported.
    called: list[str] = field(default_factory=list)
    steering_functions: list[str] = field(default_factory=list)
    #: It may skip whoever imports it.
    skips: bool = False
    #: The hook or setting by which it decides, in code, what pytest collects.
    steers_collection: str = ''

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Scan:
        """Read its fields, as the cache stores them."""
        rows = {key: [Import(*row) for row in data[key]] for key in ('imports', 'plugins')}
        return cls(**{**data, **rows})


def scan_source(text: str, name: str = 'source') -> Scan:
    """Read a module's source, of any version of Python. `name` is what errors call the file."""
    scanner = _Scanner(text, name)
    scanner.block(outline(text, name, _matters).body, _Place(REQUIRED, early=True))
    if len({each.module.partition('.')[0] for each in scanner.scan.imports}) > MAX_PACKAGES:
        raise InputError(f'{name}: imports of more than {MAX_PACKAGES:,} packages')
    return scanner.scan


def _matters(function: str, code: str) -> bool:
    """Whether the scan could take anything from a function. What a test does to itself is of no interest."""
    if function.startswith('pytest_') or _mentions(code, _MATTERS_ANYWHERE):
        return True
    return not function.startswith('test') and _mentions(code, _WORTH_A_LOOK)


def _mentions(code: str, words: tuple[str, ...]) -> bool:
    return any(map(code.__contains__, words))


class _Place(NamedTuple):
    """Where a statement stands."""

    #: What an import there is, apart from the conditions.
    how: str
    #: It runs before or during collection.
    early: bool
    #: The conditions of the `if` statements and exception handlers around it.
    conditions: tuple[str, ...] = ()
    #: The outermost function around it.
    function: str = ''


class _Scanner:
    def __init__(self, text: str, name: str) -> None:
        self.scan = Scan()
        self._text, self._name = text, name
        self._imported_names = 0
        self._has_called = False
        #: The conditions under which the file has not been skipped so far; None if that is never sure.
        self._not_skipped: list[str] | None = []
        self._position, self._line = 0, 1

    def _line_of(self, statement: Statement) -> int:
        self._line += self._text.count('\n', self._position, statement.start)
        self._position = statement.start
        return self._line

    def block(self, statements: list[Statement], place: _Place) -> None:
        """Scan these statements, and all inside them."""
        #: What must hold for the next `elif`, `else` or `except` to be reached; None if that cannot be said.
        otherwise: tuple[str, ...] | None = None
        for index, statement in enumerate(statements):
            keyword = statement.keyword
            if not keyword:
                self._statement(statement, place)
            elif keyword == 'def':
                self._function(statement, place)
            elif keyword in ('if', 'elif'):
                otherwise = self._branch(statement, place, before=otherwise if keyword == 'elif' and otherwise else ())
            elif otherwise and (keyword == 'else' or keyword == 'except' and _CATCHES_IMPORTS.search(statement.code)):
                self.block(statement.body, place._replace(conditions=(*place.conditions, *otherwise)))
                otherwise = None
            else:
                inner = self._inside(statement, statements[index + 1 : index + 10])
                self.block(statement.body, place._replace(how=inner) if place.how == REQUIRED else place)
                otherwise = _lacking(statement) if keyword == 'try' else None

    def _branch(self, statement: Statement, place: _Place, before: tuple[str, ...]) -> tuple[str, ...]:
        """Scan an `if` or `elif` that is reached under the conditions `before`. Returns those for the next branch."""
        source, condition = statement.source(self._text), _UNKNOWN_CONDITION
        if len(source) < MAX_CONDITION_CHARS:
            condition = f'({source.removeprefix(statement.keyword)})'
        if not _NEVER.fullmatch(source):
            self.block(statement.body, place._replace(conditions=(*place.conditions, *before, condition)))
        return (*before, f'not {condition}') if len(before) < _MAX_CONDITIONS else (_UNKNOWN_CONDITION,)

    def _function(self, statement: Statement, place: _Place) -> None:
        if hook := _COLLECTION_HOOKS.match(statement.code):
            self.scan.steers_collection = hook[1]
        name = place.function or re.findall(r'\w+', statement.code.partition('(')[0])[-1]
        self.block(statement.body, _Place(IN_FUNCTION, bool(_EARLY_HOOKS.match(statement.code)), function=name))

    def _statement(self, statement: Statement, place: _Place) -> None:
        code = statement.code
        if _mentions(code, _WORTH_A_LOOK):
            if match := _IMPORT.fullmatch(code):
                self._import(match, self._line_of(statement), place._replace(how=IN_FUNCTION) if match[1] else place)
                return
            self._simple(statement, place)
        if place.early and not code.startswith('@') and (called := _CALL.findall(code)):
            self._has_called |= place.how != IN_FUNCTION
            self.scan.called += [name for name in called[:3] if name not in self.scan.called[-50:]]

    def _new_import(self, module: str, names: list[str], line: int, place: _Place) -> Import:
        self._imported_names += len(names) or 1
        if self._imported_names > MAX_IMPORTS:
            raise InputError(f'{self._name}: more than {MAX_IMPORTS:,} imports')
        plain = not self._has_called
        if place.how != REQUIRED:
            return Import(module, names, line, place.how, plain)
        if self._not_skipped is None:
            return Import(module, names, line, GUARDED, plain)
        when = ' and '.join([*place.conditions, *self._not_skipped])
        return Import(module, names, line, CONDITIONAL if when else REQUIRED, plain, when)

    def _inside(self, statement: Statement, following: list[Statement]) -> str:
        """What an import in the body of a compound statement is. `following` may hold its handlers."""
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

    def _simple(self, statement: Statement, place: _Place) -> None:
        """Take in a simple statement that is no import."""
        code, source, scan = statement.code, statement.source(self._text), self.scan
        at_import_time = place.how != IN_FUNCTION
        if dynamic := _DYNAMIC.search(code):
            self._dynamic_import(dynamic, statement, place)
        if re.search(r'\b_?add(?:option|ini)\s*\(', code):
            is_literal = re.search(r'add(?:option|ini)\s*\(\s*"+\s*[,)]', code)
            scan.options += _LITERAL.findall(source)[:2] if is_literal else ['*']
        skips = _SKIPS.search(code) and not re.search(r'\bmark\.|\blambda\b|^@', code)
        if at_import_time and skips:
            self._skip(' and '.join(place.conditions))
        if at_import_time and (setting := _SETTING.match(code)):
            self._setting(setting[1], statement, place)
        elif steering := _STEERS.search(code):
            scan.steers_collection = steering[0]
        if place.early:
            self._side_effects(code, source)
        elif (skips or _CHANGES_PATH.search(code) or _STUBS.search(code)) and not place.function.startswith('test'):
            scan.steering_functions.append(place.function)

    def _skip(self, when: str) -> None:
        """Note that the file skips itself here: under a condition, or always if that is empty."""
        self.scan.skips = True
        # That we do not know a module to be absent does not show that it is there.
        if when and LACKS not in when and self._not_skipped is not None and len(self._not_skipped) < _MAX_CONDITIONS:
            self._not_skipped.append(f'not ({when})')
        else:
            self._not_skipped = None

    def _dynamic_import(self, call: re.Match[str], statement: Statement, place: _Place) -> None:
        """`importorskip`, `__import__` or `import_module`, with a literal name."""
        code, before = statement.code, statement.code[: call.start()]
        name = re.match(r'([\'"])([A-Za-z_][\w.]*)\1\s*[,)]', statement.source(self._text)[call.end() - 1 :])
        if name is None:
            return
        # A project may have an `import_module` of its own, which returns None for what is missing.
        is_importlibs = before.endswith('importlib.') or not before.endswith('.') and _FROM_IMPORTLIB.search(self._text)
        raises = call[1] == '__import__' or call[1] == 'import_module' and is_importlibs
        is_certain = raises and re.fullmatch(r'[\w\s=.]*', before) and not re.search(r'\b(if|lambda|or|and)\b', code)
        where = place if is_certain else place._replace(how=GUARDED)
        self.scan.imports.append(self._new_import(name[2], [], self._line_of(statement), where))

    def _import(self, match: re.Match[str], line: int, place: _Place) -> None:
        for module, names in _imported(match):
            self.scan.imports.append(self._new_import(module, names, line, place))
            # Under these names, what a file does with them is not seen.
            if module == 'sys' and 'path' in names:
                self.scan.path_change = self.scan.path_change or 'near'
            if module == 'sys' and 'modules' in names:
                self.scan.stubs.append('*')
            if steering := _STEERS.search(' '.join(names)):
                self.scan.steers_collection = steering[0]

    def _side_effects(self, code: str, source: str) -> None:
        """Note changes to `sys.path` and `sys.modules`."""
        scan = self.scan
        if _CHANGES_PATH.search(code):
            relative = '__file__' in self._text or _LITERAL.search(source)
            outside = re.search(r'environ|getenv|site|prefix|[(,]\s*[\'"][/~]', source)
            scan.path_change = 'far' if outside or not relative or scan.path_change == 'far' else 'near'
        if _STUBS.search(code):
            literal = re.search(r'modules(?:\[|\.setdefault\()\s*[\'"]([\w.]+)[\'"]', source)
            scan.stubs.append(literal[1].partition('.')[0] if literal else '*')

    def _setting(self, name: str, statement: Statement, place: _Place) -> None:
        """Take in an assignment to one of the names that pytest or Python reads from a module."""
        if name == '__path__':
            self.scan.path_change = self.scan.path_change or 'near'
            return
        values = _strings(statement.source(self._text))
        if name == 'pytest_plugins':
            line = self._line_of(statement)
            modules = (part for value in values or () for part in value.split(','))
            self.scan.plugins += [self._new_import(module, [], line, place) for module in modules]
        elif values is None:
            self.scan.steers_collection = name
        else:
            literal = name == 'collect_ignore'
            patterns = [re.sub(r'([*?[])', r'[\1]', value) if literal else value for value in values]
            self.scan.ignores += [(pattern, place.how == REQUIRED and not place.conditions) for pattern in patterns]


def _imported(match: re.Match[str]) -> list[tuple[str, list[str]]]:
    """The modules of an import statement, each with the names that it takes out of it."""
    listed = re.sub(r'[()\\]', ' ', match[2] or match[4])
    names = [re.sub(r'\s', '', re.split(r'\sas\s', name)[0]) for name in listed.split(',') if name.strip()]
    if match[2]:
        return [(name, []) for name in names if re.fullmatch(r'\w[\w.]*', name)]
    module = re.sub(r'\s', '', match[3])
    return [(module, [name for name in names if name != '*'])] if module else []


def _lacking(attempt: Statement) -> tuple[str, ...] | None:
    """The condition under which a `try` is sure to raise ImportError: one of the modules that it imports is absent."""
    matches = filter(None, (_IMPORT.fullmatch(statement.code) for statement in attempt.body[:10]))
    tops = [module.partition('.')[0] for match in matches for module, _ in _imported(match)]
    tests = [f'{LACKS}({top!r})' for top in tops if top]
    return (f'({" or ".join(tests)})',) if tests else None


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
