"""Find where an easyconfig sets a parameter, and which of its local variables go into the value."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.edit.document import Document, assigned_name, last_line
from eb_testdeps.support.errors import InputError

#: The prefixes of EasyBuild's constants whose values depend on the machine.
_MACHINE_CONSTANTS = ('ARCH', 'OS_', 'SYS_PYTHON', 'HOME', 'KNOWN_ARCH')
#: EasyBuild takes a name with one of these prefixes for a local variable, and not for a parameter.
_LOCAL_PREFIXES = ('_', 'local_')


@dataclass(frozen=True)
class Definition:
    """The lines that set a parameter: a top-level assignment, or an entry in an extension's options."""

    first_line: int
    last_line: int
    indent: int
    value: ast.expr


def definitions_of(document: Document, options: ast.Dict | None, name: str) -> list[Definition]:
    """The definitions of a parameter in an extension's `options`, or at the top level if those are None."""
    definitions = []
    if options is None:
        for statement in document.assignments(name):
            definitions.append(Definition(statement.lineno, last_line(statement), indent=0, value=statement.value))
        return definitions

    next_keys = [*options.keys[1:], None]
    for key, value, next_key in zip(options.keys, options.values, next_keys):
        if not isinstance(key, ast.Constant) or key.value != name:
            continue
        stop_line = next_key.lineno if next_key else last_line(options)
        text_before_key = document.line(key.lineno)[: key.col_offset]
        if text_before_key.strip() or stop_line <= last_line(value):
            raise InputError(f'{name} shares a line with other options')
        # A bracket around the value may close on a later line than the value ends.
        end_line = document.last_code_line(key.lineno, stop_line)
        definitions.append(Definition(key.lineno, end_line, indent=key.col_offset, value=value))
    return definitions


def extension_options(document: Document, index: int) -> ast.Dict:
    """The options of an entry of `exts_list`. Raises InputError unless they are a dictionary literal there."""
    elements = _extension_tuple(document, index)
    if len(elements) == 3 and isinstance(elements[2], ast.Dict):
        return elements[2]
    raise InputError('its options are computed, and not written out in exts_list')


def ensure_extension_options(document: Document, index: int) -> None:
    """Add empty options to an entry of `exts_list` that has only a name and a version."""
    elements = _extension_tuple(document, index)
    if len(elements) == 2:
        _, version_end = document.span(elements[1])
        document.replace(version_end, version_end, ', {}')


def _extension_tuple(document: Document, index: int) -> list[ast.expr]:
    """The elements of an entry of `exts_list`; none unless it is a tuple literal, and the list is a literal too."""
    entries = []
    for statement in document.assignments('exts_list'):
        if not isinstance(statement.value, ast.List):
            return []
        entries += statement.value.elts
    if index >= len(entries):
        return []
    entry = entries[index]
    if not isinstance(entry, ast.Tuple):
        return []
    return entry.elts


def names_in(*nodes: ast.AST) -> set[str]:
    """The variables that some code reads or sets."""
    names = set()
    for node in nodes:
        for child in ast.walk(node):
            if isinstance(child, ast.Name):
                names.add(child.id)
    return names


def variable_statements(document: Document, values: Sequence[ast.AST]) -> list[ast.stmt]:
    """The statements that set the local variables which some values use, directly or through other variables."""
    names = names_in(*values)
    while True:
        variables = {name for name in names if name.startswith(_LOCAL_PREFIXES)}
        statements = [statement for statement in document.tree.body if _may_set(statement, variables)]
        new_names = names_in(*statements) - names
        if not new_names:
            return statements
        names |= new_names


def refuse_machine_dependence(document: Document, nodes: Sequence[ast.AST]) -> None:
    """Raise InputError if some code may give other values on another machine."""
    names = names_in(*nodes)
    ways_to_read_machine = {*_imported_names(document.tree), 'open', '__import__'}
    if names & ways_to_read_machine or any(name.startswith(_MACHINE_CONSTANTS) for name in names):
        raise InputError('it depends on the machine that reads the easyconfig')


def removable_statements(
    document: Document, candidates: Sequence[ast.stmt], replaced: Sequence[Definition]
) -> list[ast.stmt]:
    """The `candidates` that can be deleted along with the `replaced` definitions.

    Such a statement is a plain assignment on lines of its own, to a variable that nothing else uses.
    """
    replaced_nodes: set[ast.AST] = set()
    for definition in replaced:
        replaced_nodes.update(ast.walk(definition.value))

    statements_per_line = Counter(statement.lineno for statement in document.tree.body)
    removable = []
    for statement in candidates:
        if assigned_name(statement) and statements_per_line[statement.lineno] == 1:
            removable.append(statement)

    # A statement that has to stay keeps the variables that it uses, so repeat until nothing changes.
    while True:
        used_names = _names_used_outside(document, removable, replaced_nodes)
        still_removable = [statement for statement in removable if assigned_name(statement) not in used_names]
        if still_removable == removable:
            return removable
        removable = still_removable


def _names_used_outside(document: Document, statements: Sequence[ast.stmt], nodes: set[ast.AST]) -> set[str]:
    """The variables that the document names anywhere but in these statements and nodes."""
    names = set()
    for statement in document.tree.body:
        if statement in statements:
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node not in nodes:
                names.add(node.id)
    return names


def _may_set(statement: ast.stmt, variables: set[str]) -> bool:
    """Whether a statement may change one of the variables. A loop or a method call may change any that it names."""
    name = assigned_name(statement)
    if name:
        return name in variables
    return bool(names_in(statement) & variables)


def _imported_names(tree: ast.Module) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for alias in node.names:
                names.add(alias.asname or alias.name.partition('.')[0])
    return names
