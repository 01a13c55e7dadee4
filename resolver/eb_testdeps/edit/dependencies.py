"""Add, replace and move the entries of an easyconfig's `dependencies` and `builddependencies`."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence

from eb_testdeps.edit.changes import BUILD_DEPENDENCIES, DEPENDENCY_LISTS, SetDependency
from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.items import Item, Items
from eb_testdeps.edit.literals import join_lines, with_comment
from eb_testdeps.model.findings import Code, Finding
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import some

_INDENT = '    '
_ABOUT_BUILDING = (Code.BUILD_REQUIREMENT, Code.OLD_BACKEND)


def add_fixes(document: Document, findings: Sequence[Finding], parameter: str) -> None:
    """Add the dependencies that fix these findings to one list. A build dependency that is needed for running moves."""
    findings_by_entry: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.entry:
            findings_by_entry.setdefault(finding.entry, []).append(finding)

    for entry, fixed in findings_by_entry.items():
        purpose = 'the package requires'
        if parameter == BUILD_DEPENDENCIES:
            purpose = 'the build needs' if fixed[0].code in _ABOUT_BUILDING else 'the tests need'
        reason = f'{purpose} {some(dict.fromkeys(finding.package or "" for finding in fixed))}'
        name = ast.literal_eval(entry)[0]
        if _find_dependency(document, name):
            move_to_end(document, name, parameter, reason)
        else:
            _append(document, parameter, with_comment([f'{_INDENT}{entry},'], reason))
        document.apply_edits()


def set_dependency(document: Document, change: SetDependency) -> None:
    """Replace the dependency of the same name, in whichever list it is; or else append one to the change's list."""
    code = f'{change.as_tuple()!r},'
    match = _find_dependency(document, change.name)
    if match is None:
        _append(document, change.parameter, with_comment([_INDENT + code], change.reason))
        return

    items, item = match
    if isinstance(item.node, ast.Tuple) and len(item.node.elts) > 1:
        version = item.node.elts[1]
        if not isinstance(version, ast.Constant):
            _set_version_variable(document, version, change)
            return
    items.replace(item, with_comment([' ' * items.indent + code], change.reason))
    items.write()


def move_to_end(document: Document, name: str, parameter: str, reason: str) -> None:
    """Move a dependency, with its comments, to the end of the list `parameter`."""
    match = _find_dependency(document, name)
    if match is None:
        raise InputError(f'{name} is not written out among the dependencies')
    items, item = match
    code = document.source_of(item.node) if item.node else ''
    items.remove(item)
    items.write()
    document.apply_edits()

    comment = '; '.join([*item.comments, reason])
    lines = item.above.splitlines() + with_comment([f'{_INDENT}{code},'], comment)
    _append(document, parameter, lines)


def remove_dependency(document: Document, name: str) -> None:
    """Remove a dependency, with its comments, if it is written out."""
    if match := _find_dependency(document, name):
        items, item = match
        items.remove(item)
        items.write()


def _set_version_variable(document: Document, version: ast.expr, change: SetDependency) -> None:
    """Change the variable that holds a dependency's version. Bypassing it would leave it wrong for its other uses."""
    if isinstance(version, ast.Name):
        statements = document.assignments(version.id)
        if len(statements) == 1 and isinstance(statements[0].value, ast.Constant):
            document.replace_node(statements[0].value, repr(change.version))
            return
    raise InputError(f'line {version.lineno} computes the version of {change.name}')


def _find_dependency(document: Document, name: str) -> tuple[Items, Item] | None:
    """The first editable list literal that has a dependency of this name, and the dependency's item in it."""
    for literal in _dependency_list_literals(document):
        try:
            items = Items(document, literal)
        except InputError:
            continue
        item = items.find(name)
        if item is not None:
            return items, item
    return None


def _dependency_list_literals(document: Document) -> list[ast.List]:
    literals = []
    for parameter in DEPENDENCY_LISTS:
        for statement in document.assignments(parameter):
            literals += [node for node in ast.walk(statement.value) if isinstance(node, ast.List)]
    return literals


def _append(document: Document, parameter: str, lines: Sequence[str]) -> None:
    """Add lines to a list of dependencies: inside its literal where the layout allows, and else with `+=`."""
    text = join_lines(lines)
    statements = document.assignments(parameter)
    if not statements:
        _refuse_conditional_assignment(document, parameter, after_line=0)
        _insert_new_list(document, f'{parameter} = [\n{text}]\n')
        return

    statement = statements[-1]
    _refuse_conditional_assignment(document, parameter, after_line=last_line(statement))
    value = statement.value
    if isinstance(value, ast.List) and any(isinstance(element, ast.List) for element in value.elts):
        raise _cannot_add(document, statement.lineno, f'{parameter} has a list for each iteration')
    try:
        items = Items(document, value)
    except InputError:
        document.insert_after(statement, f'{parameter} += [\n{text}]\n')
    else:
        reindented = textwrap.indent(textwrap.dedent(text), ' ' * items.indent)
        items.add(reindented.splitlines())
        items.write()


def _refuse_conditional_assignment(document: Document, parameter: str, after_line: int) -> None:
    """Raise InputError if a list is assigned after its last top-level assignment, and so in an `if` or a loop."""
    for node in ast.walk(document.tree):
        if not isinstance(node, ast.Name) or node.id != parameter:
            continue
        if isinstance(node.ctx, ast.Store) and node.lineno > after_line:
            raise _cannot_add(document, node.lineno, f'{parameter} is set under a condition')


def _cannot_add(document: Document, line: int, reason: str) -> InputError:
    return InputError(f'{document.path}:{line}: {reason}; add the entries by hand')


def _insert_new_list(document: Document, text: str) -> None:
    """Insert a list's assignment before `dependencies`, or else after `toolchain`, or else at the end."""
    dependencies = document.assignments('dependencies')
    toolchain = document.assignments('toolchain')
    if dependencies:
        document.insert_before(dependencies[0], f'{text}\n')
    elif toolchain:
        document.insert_after(toolchain[-1], f'\n{text}')
    else:
        document.insert_after(document.tree.body[-1], f'\n{text}')
