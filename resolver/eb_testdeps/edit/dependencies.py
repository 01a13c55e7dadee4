"""Add, replace and move the entries of an easyconfig's lists of dependencies."""

from __future__ import annotations

import ast
import contextlib
import textwrap
from collections.abc import Iterator, Sequence

from eb_testdeps.edit.changes import BUILD, LISTS, Dependency
from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.items import WIDTH, Item, Items, commented
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line


def add_fixes(document: Document, findings: Sequence[Finding], optional: bool) -> list[Finding]:
    """Add the entries that mend errors; with `optional`, also those for optional packages. Returns what is mended."""
    wanted = (each for each in findings if each.severity == ERROR or optional and each.code == Code.MISSING_OPTIONAL)
    mended = [finding for finding in wanted if finding.entry]
    for parameter in LISTS:
        packages: dict[str, list[str]] = {}
        for finding in mended:
            if finding.entry and finding.parameter == parameter:
                packages.setdefault(finding.entry, []).append(finding.package or '')
        why = 'the tests need' if parameter == BUILD else 'the package requires'
        lines = [f'{entry},  # {why} {", ".join(names)}' for entry, names in packages.items()]
        if lines:
            _add(document, parameter, [f'    {one_line(line, WIDTH - 4)}' for line in lines])
    return mended


def put_dependency(document: Document, change: Dependency) -> None:
    """In place of the one of that name, in whichever list; or else at the end of the change's list."""
    line = f'{change.value!r},'
    for items, item in _entries_named(document, change.value[0]):
        version = item.node.elts[1] if isinstance(item.node, ast.Tuple) and len(item.node.elts) > 1 else None
        if version is None or isinstance(version, ast.Constant):
            items.replace(item, commented([' ' * items.indent + line], change.reason))
            items.write()
        else:
            _set_variable(document, version, change)
        return
    _add(document, change.parameter, commented([f'    {line}'], change.reason))


def _set_variable(document: Document, version: ast.expr, change: Dependency) -> None:
    """A version that is written past its variable would leave that one untrue, wherever else it is used."""
    statements = document.assignments(version.id) if isinstance(version, ast.Name) else []
    if len(statements) != 1 or not isinstance(statements[0].value, ast.Constant):
        raise InputError(f'line {version.lineno} computes the version of {change.value[0]}')
    document.replace(*document.span(statements[0].value), repr(change.value[1]))


def move_to_end(document: Document, name: str, parameter: str, reason: str) -> None:
    """Make a dependency the last of that list."""
    for items, item in _entries_named(document, name):
        entry = document.source(*document.span(item.node)) if item.node else ''
        comments = [*item.comments, reason]
        items.remove(item)
        items.write()
        document.start_from(document.result())
        _add(document, parameter, [*item.above.splitlines(), *commented([f'    {entry},'], '; '.join(comments))])
        return
    raise InputError(f'{name} is not written out among the dependencies')


def _entries_named(document: Document, name: str) -> Iterator[tuple[Items, Item]]:
    for statement in (statement for parameter in LISTS for statement in document.assignments(parameter)):
        for node in (node for node in ast.walk(statement.value) if isinstance(node, ast.List)):
            with contextlib.suppress(InputError):
                items = Items(document, node)
                if item := items.find(name):
                    yield items, item


def _add(document: Document, parameter: str, lines: Sequence[str]) -> None:
    """Add lines to a list: inside it where its layout allows, and else in a further statement."""
    statements, text = document.assignments(parameter), ''.join(f'{line}\n' for line in lines)
    _refuse_conditions(document, parameter, last_line(statements[-1]) if statements else 0)
    if not statements:
        _create(document, f'{parameter} = [\n{text}]\n')
        return
    statement, value = statements[-1], statements[-1].value
    if isinstance(value, ast.List) and any(isinstance(item, ast.List) for item in value.elts):
        raise _by_hand(document, statement.lineno, f'{parameter} has a list for each iteration')
    try:
        items = Items(document, value)
    except InputError:
        document.replace_lines(last_line(statement) + 1, last_line(statement), f'{parameter} += [\n{text}]\n')
    else:
        items.add(textwrap.indent(textwrap.dedent(text), ' ' * items.indent).splitlines())
        items.write()


def _refuse_conditions(document: Document, parameter: str, last: int) -> None:
    """`last` is the line of the last assignment at the top level. Any later one lies in an `if` or a loop."""
    for node in ast.walk(document.tree):
        if (
            isinstance(node, ast.Name)
            and node.id == parameter
            and isinstance(node.ctx, ast.Store)
            and node.lineno > last
        ):
            raise _by_hand(document, node.lineno, f'{parameter} is set under a condition')


def _by_hand(document: Document, line: int, reason: str) -> InputError:
    return InputError(f'{document.path}:{line}: {reason}; add the entries by hand')


def _create(document: Document, text: str) -> None:
    """In front of the other dependencies, or else after the toolchain."""
    if following := document.assignments('dependencies'):
        line = min([following[0].lineno, *document.comments_above(following[0].lineno)])
        document.replace_lines(line, line - 1, text + '\n')
    else:
        line = last_line((document.assignments('toolchain') or document.tree.body)[-1])
        document.replace_lines(line + 1, line, '\n' + text)
