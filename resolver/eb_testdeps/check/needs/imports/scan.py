"""Scan one Python file: what it imports, and whether it can be imported without each of those modules.

The patterns here are matched against a statement's `code`, in which `outline` has masked strings and comments and made
all brackets round, unless a comment says that they are for its source.
"""

from __future__ import annotations

import ast
import glob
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

# The folders that a file adds to `sys.path` lie within its own source tree, or may lie anywhere.
WITHIN_SOURCE = 'within the source'
ANYWHERE = 'anywhere'

#: In a list of names, this stands for the names that the file computes.
COMPUTED = '*'

#: A longer condition is not evaluated.
MAX_CONDITION_CHARS = 200
#: Each name that a `from` import takes counts as an import.
MAX_IMPORTS = 10_000
#: The limit for top-level names, each of which is looked for and perhaps imported.
MAX_PACKAGES = 1000
_MAX_CONDITIONS = 10
#: So many handlers of a `try`, and statements in its body, are looked at.
_MAX_HANDLERS = 9
_MAX_STATEMENTS_IN_TRY = 10
#: A name that is not defined, so that no condition with it is sure to hold.
_UNKNOWN_CONDITION = 'unknown'

# These words are looked for in all code, which `in` does several times as fast as a regular expression.
#: A statement without any of these words is of no interest.
_RELEVANT_WORDS = ('import', 'skip', 'Skip', 'sys.', 'site', 'pytest_plugins', 'ignore', 'add', '__path__')
#: Any function with one of these words is scanned, even a test.
_ALWAYS_RELEVANT_WORDS = (
    'import',
    'addoption',
    'addini',
    'collect_ignore',
    'option.ignore',
    'norecursedirs',
    'def pytest_',
)

# Imports
_IMPORT = re.compile(
    r'(?P<lazy>lazy\s+)?(?:import\s+(?P<modules>.+)|from\b\s*(?P<package>[\w.\s]*?)\s*\bimport\b(?P<names>.+))', re.S
)
_DYNAMIC_IMPORT = re.compile(r'\b(?P<function>importorskip|import_module|__import__)\s*\(\s*(?:modname\s*=\s*)?"')
#: For the source: the whole first argument of a dynamic import.
_QUOTED_MODULE = re.compile(r'([\'"])(?P<module>[A-Za-z_][\w.]*)\1\s*[,)]')
#: For the source.
_FROM_IMPORTLIB = re.compile(r'from\s+importlib\s+import\s[^\n]*\bimport_module\b')

# Guards and skips
#: For the source: a branch that is not taken when pytest imports the file.
_NEVER_TAKEN = re.compile(
    r'(?:el)?if\s+\(?(?:(?:\w+\.)*TYPE_CHECKING|MYPY|False|0|__name__\s*==\s*([\'"])__main__\1)\)?\s*'
)
_CATCHES_IMPORT_ERROR = re.compile(r'except\s*$|\b(?:ImportError|ModuleNotFoundError|Exception|BaseException)\b')
_WITH_CATCH_WARNINGS = re.compile(r'with\s+[\w.]*catch_warnings\(.*\)')
_SKIP = re.compile(r'\b(?:importorskip|skip|skip_\w+|import_?or_?skip\w*)\s*\(|\braise\s+[\w.]*Skip')
#: A skip in a mark, a lambda or a decorator takes effect later, and only for a test.
_DEFERRED_SKIP = re.compile(r'\bmark\.|\blambda\b|^@')

# Changes to what can be imported
_CHANGES_SYS_PATH = re.compile(
    r'\bsys\.path\s*(?:\.(?:insert|append|extend)\b|\+?=(?!=)|\(.*\)\s*=)|\baddsitedir\b', re.S
)
#: For the source.
_FOLDER_OUTSIDE_SOURCE = re.compile(r'environ|getenv|site|prefix|[(,]\s*[\'"][/~]')
_CHANGES_SYS_MODULES = re.compile(
    r'\bsys\.modules(?:\(.*\)\s*=(?!=)|\.(?:setdefault|update)\b)'
    r'|\b(?:patch\.dict|setitem)\s*\(\s*sys\.modules\b'
    r'|(?<!\bin )\bsys\.meta_path\b',
    re.S,
)
#: For the source.
_KEY_IN_SYS_MODULES = re.compile(r'modules(?:\[|\.setdefault\()\s*[\'"]([\w.]+)[\'"]')

# pytest's hooks and variables
#: The variables that pytest or Python reads from a module.
_SPECIAL_VARIABLE = re.compile(r'(pytest_plugins|collect_ignore_glob|collect_ignore|__path__)\b')
_COLLECTION_SETTING = re.compile(r'\bcollect_ignore\w*|\boption\.ignore\w*|\bnorecursedirs\b')
_COLLECTION_HOOK = re.compile(r'def\s+(pytest_(?:ignore_collect|pycollect_makemodule|make_collect_report))\b')
#: The hooks that run before any test file is imported.
_EARLY_HOOK = re.compile(r'def\s+pytest_(?:configure|sessionstart|addoption|cmdline_main)\b')
_ADDS_OPTION = re.compile(r'\b_?add(?:option|ini)\s*\(')
_ADDS_LITERAL_OPTION = re.compile(r'add(?:option|ini)\s*\(\s*"+\s*[,)]')

_CALL = re.compile(r'\b(\w+)\(')
#: For the source.
_STRING_LITERAL = re.compile(r'[\'"]([^\'"\n]*)[\'"]')


class Import(NamedTuple):
    """One module that a statement imports."""

    #: A relative import has its leading dots.
    module: str
    #: The names that a `from` import takes out of the module.
    names: list[str]
    line: int
    #: REQUIRED, GUARDED, CONDITIONAL or IN_FUNCTION.
    how: str
    #: The file calls nothing before this import, so none of its code can have supplied the module.
    plain: bool = True
    #: For a conditional import, the expression for `Interpreter.holds` under which it is required.
    condition: str = ''


class Ignore(NamedTuple):
    """An entry of `collect_ignore` or `collect_ignore_glob`, as a glob pattern."""

    pattern: str
    #: The entry is added under no condition.
    is_certain: bool


@dataclass
class Scan:
    """All that we take from one Python file."""

    imports: list[Import] = field(default_factory=list)
    #: The values of `pytest_plugins`, as imports.
    plugins: list[Import] = field(default_factory=list)
    ignores: list[Ignore] = field(default_factory=list)
    #: The options and settings that the file adds to pytest. It may hold COMPUTED.
    options: list[str] = field(default_factory=list)
    #: The top-level names that the file puts into `sys.modules`. It may hold COMPUTED.
    stubbed_modules: list[str] = field(default_factory=list)
    #: WITHIN_SOURCE or ANYWHERE if the file extends `sys.path`; else empty.
    path_change: str = ''
    #: The functions that the file calls before or during collection.
    early_calls: list[str] = field(default_factory=list)
    #: The file's own functions that skip, or that change `sys.path` or `sys.modules`.
    functions_affecting_imports: list[str] = field(default_factory=list)
    #: Importing the file may raise pytest's or unittest's skip.
    skips: bool = False
    #: The hook or setting by which the file decides, in code, what pytest collects; else empty.
    collection_override: str = ''

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Scan:
        """Make a scan from its fields as the cache stores them, with lists in place of named tuples."""
        fields = dict(data)
        fields['imports'] = [Import(*row) for row in data['imports']]
        fields['plugins'] = [Import(*row) for row in data['plugins']]
        fields['ignores'] = [Ignore(*row) for row in data['ignores']]
        return cls(**fields)


def scan_source(text: str, name: str = 'source') -> Scan:
    """Scan a module's source, of any version of Python. `name` is what errors call the file."""
    module = outline(text, name, keep_body=_is_relevant_function)
    scanner = _Scanner(text, name)
    scanner.scan_block(module.body, _Context(REQUIRED, runs_early=True))
    packages = {imported.module.partition('.')[0] for imported in scanner.scan.imports}
    if len(packages) > MAX_PACKAGES:
        raise InputError(f'{name}: imports of more than {MAX_PACKAGES:,} packages')
    return scanner.scan


class _Context(NamedTuple):
    """What surrounds a statement."""

    #: How an import here is made, leaving `conditions` aside.
    how: str
    #: The statement runs before or during collection.
    runs_early: bool
    #: The conditions of the `if` statements and exception handlers around the statement.
    conditions: tuple[str, ...] = ()
    #: The name of the outermost function around the statement.
    function: str = ''

    def under(self, *conditions: str) -> _Context:
        return self._replace(conditions=self.conditions + conditions)


class _Scanner:
    """Goes through the statements of one file in order, and fills in a `Scan`."""

    def __init__(self, text: str, name: str) -> None:
        self.scan = Scan()
        self._text = text
        self._name = name
        self._import_count = 0
        #: The file has called a function at import time.
        self._has_made_a_call = False
        #: The conditions under which the file has not skipped itself so far; None if that is never sure.
        self._not_skipped_if: list[str] | None = []
        # Lines are counted from the last offset that was asked for, and not each time from the file's start.
        self._last_offset = 0
        self._last_line = 1

    def scan_block(self, statements: list[Statement], context: _Context) -> None:
        # The conditions under which the next `elif`, `else` or `except` is reached; empty if they are not known.
        otherwise: tuple[str, ...] = ()
        for index, statement in enumerate(statements):
            keyword = statement.keyword
            if not keyword:
                self._scan_simple_statement(statement, context)
            elif keyword == 'def':
                self._scan_function(statement, context)
            elif keyword == 'if':
                otherwise = self._scan_branch(statement, context, reached_if=())
            elif keyword == 'elif':
                otherwise = self._scan_branch(statement, context, reached_if=otherwise)
            elif otherwise and _is_else_or_import_error_handler(statement):
                self.scan_block(statement.body, context.under(*otherwise))
                otherwise = ()
            elif keyword == 'try':
                following = statements[index + 1 : index + 1 + _MAX_HANDLERS]
                self._scan_body(statement, context, how=_how_in_try(following))
                otherwise = _conditions_for_import_error(statement)
            else:
                self._scan_body(statement, context, how=_how_in_other_block(statement))
                otherwise = ()

    def _scan_body(self, statement: Statement, context: _Context, how: str) -> None:
        """Scan a block whose imports are made as `how` says, unless an outer block has already made them optional."""
        if context.how == REQUIRED:
            context = context._replace(how=how)
        self.scan_block(statement.body, context)

    def _scan_branch(self, statement: Statement, context: _Context, reached_if: tuple[str, ...]) -> tuple[str, ...]:
        """Scan an `if` or `elif`. Returns the conditions under which the next branch is reached."""
        source = statement.source(self._text)
        condition = _UNKNOWN_CONDITION
        if len(source) < MAX_CONDITION_CHARS:
            condition = f'({source.removeprefix(statement.keyword)})'
        if not _NEVER_TAKEN.fullmatch(source):
            self.scan_block(statement.body, context.under(*reached_if, condition))
        if len(reached_if) >= _MAX_CONDITIONS:
            return (_UNKNOWN_CONDITION,)
        return (*reached_if, f'not {condition}')

    def _scan_function(self, statement: Statement, context: _Context) -> None:
        if hook := _COLLECTION_HOOK.match(statement.code):
            self.scan.collection_override = hook[1]
        outermost_function = context.function or _function_name(statement)
        is_early_hook = bool(_EARLY_HOOK.match(statement.code))
        self.scan_block(statement.body, _Context(IN_FUNCTION, runs_early=is_early_hook, function=outermost_function))

    def _scan_simple_statement(self, statement: Statement, context: _Context) -> None:
        code = statement.code
        if _contains_any(code, _RELEVANT_WORDS):
            if match := _IMPORT.fullmatch(code):
                self._scan_import(match, statement, context)
                return
            self._scan_other_statement(statement, context)
        if context.runs_early and not code.startswith('@'):
            self._note_early_calls(code, context)

    def _scan_import(self, match: re.Match[str], statement: Statement, context: _Context) -> None:
        line = self._line_of(statement)
        if match['lazy']:
            context = context._replace(how=IN_FUNCTION)
        for module, names in _parse_import(match):
            self.scan.imports.append(self._make_import(module, names, line, context))
            # The patterns look for `sys.path` and `sys.modules`, and do not see what is done under the bare names.
            if module == 'sys' and 'path' in names:
                self._note_path_change(WITHIN_SOURCE)
            if module == 'sys' and 'modules' in names:
                self.scan.stubbed_modules.append(COMPUTED)
            self._note_collection_setting(' '.join(names))

    def _scan_other_statement(self, statement: Statement, context: _Context) -> None:
        """Scan a simple statement that is not an import statement."""
        code = statement.code
        source = statement.source(self._text)
        at_import_time = context.how != IN_FUNCTION

        if call := _DYNAMIC_IMPORT.search(code):
            self._scan_dynamic_import(call, statement, context)
        if _ADDS_OPTION.search(code):
            self._note_option(code, source)

        skips = bool(_SKIP.search(code)) and not _DEFERRED_SKIP.search(code)
        if skips and at_import_time:
            self._note_skip(' and '.join(context.conditions))

        variable = _SPECIAL_VARIABLE.match(code)
        if variable and at_import_time:
            self._scan_special_variable(variable[1], statement, context)
        else:
            self._note_collection_setting(code)

        if context.runs_early:
            self._note_changes_to_sys(code, source)
        elif not context.function.startswith('test'):
            affects_imports = skips or _CHANGES_SYS_PATH.search(code) or _CHANGES_SYS_MODULES.search(code)
            if affects_imports:
                self.scan.functions_affecting_imports.append(context.function)

    def _scan_dynamic_import(self, call: re.Match[str], statement: Statement, context: _Context) -> None:
        """Scan a call of `importorskip`, `__import__` or `import_module`, if it names a module by a literal."""
        opening_quote = call.end() - 1
        argument = _QUOTED_MODULE.match(statement.source(self._text)[opening_quote:])
        if argument is None:
            return
        code_before = statement.code[: call.start()]
        raises = self._raises_if_missing(call['function'], code_before)
        if not raises or not _is_always_evaluated(statement.code, code_before):
            context = context._replace(how=GUARDED)
        self.scan.imports.append(self._make_import(argument['module'], [], self._line_of(statement), context))

    def _raises_if_missing(self, function: str, code_before: str) -> bool:
        """Whether a function that imports a module by its name raises ImportError if the module is missing."""
        if function != 'import_module':
            return function == '__import__'
        # A project may have an `import_module` of its own, which returns None for what is missing.
        if code_before.endswith('.'):
            return code_before.endswith('importlib.')
        return bool(_FROM_IMPORTLIB.search(self._text))

    def _scan_special_variable(self, name: str, statement: Statement, context: _Context) -> None:
        """Scan a change to one of the variables that pytest or Python reads from a module."""
        if name == '__path__':
            self._note_path_change(WITHIN_SOURCE)
            return
        values = _assigned_strings(statement.source(self._text))
        if name == 'pytest_plugins':
            line = self._line_of(statement)
            for value in values or ():
                for module in value.split(','):
                    self.scan.plugins.append(self._make_import(module, [], line, context))
        elif values is None:
            self.scan.collection_override = name
        else:
            is_certain = context.how == REQUIRED and not context.conditions
            for value in values:
                pattern = glob.escape(value) if name == 'collect_ignore' else value
                self.scan.ignores.append(Ignore(pattern, is_certain))

    def _note_early_calls(self, code: str, context: _Context) -> None:
        functions = _CALL.findall(code)
        if not functions:
            return
        if context.how != IN_FUNCTION:
            self._has_made_a_call = True
        # Both limits keep the list short, and the scan fast, for a file with thousands of calls.
        recent = self.scan.early_calls[-50:]
        self.scan.early_calls += [function for function in functions[:3] if function not in recent]

    def _note_option(self, code: str, source: str) -> None:
        if _ADDS_LITERAL_OPTION.search(code):
            self.scan.options += _STRING_LITERAL.findall(source)[:2]  # an option may have a short and a long name
        else:
            self.scan.options.append(COMPUTED)

    def _note_skip(self, condition: str) -> None:
        """Note that the file skips itself here: under a condition, or always if that is empty."""
        self.scan.skips = True
        if self._not_skipped_if is None:
            return
        # That a module is not known to be absent does not show that it is there, so `__lacks__` cannot be negated.
        can_be_negated = bool(condition) and LACKS not in condition
        if can_be_negated and len(self._not_skipped_if) < _MAX_CONDITIONS:
            self._not_skipped_if.append(f'not ({condition})')
        else:
            self._not_skipped_if = None

    def _note_collection_setting(self, code: str) -> None:
        if setting := _COLLECTION_SETTING.search(code):
            self.scan.collection_override = setting[0]

    def _note_changes_to_sys(self, code: str, source: str) -> None:
        if _CHANGES_SYS_PATH.search(code):
            seems_relative = '__file__' in self._text or _STRING_LITERAL.search(source)
            if seems_relative and not _FOLDER_OUTSIDE_SOURCE.search(source):
                self._note_path_change(WITHIN_SOURCE)
            else:
                self._note_path_change(ANYWHERE)
        if _CHANGES_SYS_MODULES.search(code):
            if key := _KEY_IN_SYS_MODULES.search(source):
                self.scan.stubbed_modules.append(key[1].partition('.')[0])
            else:
                self.scan.stubbed_modules.append(COMPUTED)

    def _note_path_change(self, path_change: str) -> None:
        if self.scan.path_change != ANYWHERE:
            self.scan.path_change = path_change

    def _make_import(self, module: str, names: list[str], line: int, context: _Context) -> Import:
        self._import_count += max(len(names), 1)
        if self._import_count > MAX_IMPORTS:
            raise InputError(f'{self._name}: more than {MAX_IMPORTS:,} imports')
        plain = not self._has_made_a_call
        if context.how != REQUIRED:
            return Import(module, names, line, context.how, plain)
        if self._not_skipped_if is None:
            return Import(module, names, line, GUARDED, plain)
        if condition := ' and '.join([*context.conditions, *self._not_skipped_if]):
            return Import(module, names, line, CONDITIONAL, plain, condition)
        return Import(module, names, line, REQUIRED, plain)

    def _line_of(self, statement: Statement) -> int:
        """The line number of a statement. Statements must be asked for in the order of the file."""
        self._last_line += self._text.count('\n', self._last_offset, statement.start)
        self._last_offset = statement.start
        return self._last_line


def _is_relevant_function(name: str, code: str) -> bool:
    """Whether the scan could take anything from a function. What a test does to itself is of no interest."""
    if name.startswith('pytest_') or _contains_any(code, _ALWAYS_RELEVANT_WORDS):
        return True
    return not name.startswith('test') and _contains_any(code, _RELEVANT_WORDS)


def _contains_any(code: str, words: tuple[str, ...]) -> bool:
    return any(map(code.__contains__, words))


def _function_name(definition: Statement) -> str:
    words: list[str] = re.findall(r'\w+', definition.code.partition('(')[0])
    return words[-1]


def _parse_import(match: re.Match[str]) -> list[tuple[str, list[str]]]:
    """The modules of an import statement, each with the names that the statement takes out of it."""
    if match['modules']:
        modules = _names_without_aliases(match['modules'])
        return [(module, []) for module in modules if re.fullmatch(r'\w[\w.]*', module)]
    package = re.sub(r'\s', '', match['package'])
    if not package:
        return []
    names = [name for name in _names_without_aliases(match['names']) if name != '*']
    return [(package, names)]


def _names_without_aliases(text: str) -> list[str]:
    """The names in a list such as `(a.b as c, d)`."""
    names = []
    for item in re.sub(r'[()]', ' ', text).split(','):
        if item.strip():
            name = re.split(r'\sas\s', item)[0]
            names.append(re.sub(r'\s', '', name))
    return names


def _is_always_evaluated(code: str, code_before: str) -> bool:
    """Whether a call in a statement is sure to be made: it stands alone, or on the right of a plain assignment."""
    return bool(re.fullmatch(r'[\w\s=.]*', code_before)) and not re.search(r'\b(if|lambda|or|and)\b', code)


def _is_else_or_import_error_handler(statement: Statement) -> bool:
    if statement.keyword == 'except':
        return bool(_CATCHES_IMPORT_ERROR.search(statement.code))
    return statement.keyword == 'else'


def _how_in_try(following: list[Statement]) -> str:
    """How an import in the body of a `try` is made. `following` starts with the handlers of the `try`."""
    for handler in following:
        if handler.keyword != 'except':
            break
        if _may_catch_import_error(handler):
            return REQUIRED if _only_raises(handler) else GUARDED
    return REQUIRED


def _how_in_other_block(statement: Statement) -> str:
    """How an import is made in a `class`, a `with`, a loop, or a branch whose condition is not known."""
    if statement.keyword in ('class', 'finally'):
        return REQUIRED
    if statement.keyword != 'with':
        return CONDITIONAL
    if _WITH_CATCH_WARNINGS.fullmatch(statement.code):
        return REQUIRED
    return GUARDED  # any other context manager may swallow an ImportError


def _may_catch_import_error(handler: Statement) -> bool:
    if _CATCHES_IMPORT_ERROR.search(handler.code):
        return True
    # A name that does not look like an exception's may be a variable that holds ImportError.
    names = re.findall(r'\w+', handler.code.partition(' as ')[0])[1:]
    return not all(name.endswith(('Error', 'Warning')) for name in names)


def _only_raises(handler: Statement) -> bool:
    """Whether a handler does nothing but report the failure with another exception."""
    if not handler.body:
        return False
    for statement in handler.body:
        if statement.keyword or _SKIP.search(statement.code) or _IMPORT.fullmatch(statement.code):
            return False
    return bool(re.match(r'raise\b', handler.body[-1].code))


def _conditions_for_import_error(try_statement: Statement) -> tuple[str, ...]:
    """The conditions under which a `try` is sure to raise ImportError: a package that it imports is absent."""
    alternatives = []
    for statement in try_statement.body[:_MAX_STATEMENTS_IN_TRY]:
        match = _IMPORT.fullmatch(statement.code)
        if match is None:
            continue
        for module, _ in _parse_import(match):
            if package := module.partition('.')[0]:  # a relative import has none
                alternatives.append(f'{LACKS}({package!r})')
    if not alternatives:
        return ()
    return (f'({" or ".join(alternatives)})',)


def _assigned_strings(source: str) -> list[str] | None:
    """The strings that `x = [...]`, `x += [...]`, `x.append(...)` or `x.extend(...)` adds; None if computed."""
    try:
        statement = ast.parse(source).body[0]
        expression = getattr(statement, 'value', None)
        if expression is None:
            return None
        if isinstance(expression, ast.Call) and getattr(expression.func, 'attr', '') in ('append', 'extend'):
            expression = expression.args[0]
        value = ast.literal_eval(expression)
    except (SyntaxError, ValueError, TypeError, IndexError, RecursionError, MemoryError):
        return None
    if isinstance(value, str):
        return [value]
    if isinstance(value, (list, tuple)) and all(isinstance(item, str) for item in value):
        return list(value)
    return None
