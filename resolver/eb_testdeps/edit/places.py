"""Where an easyconfig sets a parameter, and which of its local variables go into that."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from eb_testdeps.edit.document import Document, assigned, last_line
from eb_testdeps.support.errors import InputError

_MACHINE_CONSTANTS = ('ARCH', 'OS_', 'SYS_PYTHON', 'HOME', 'KNOWN_ARCH')


@dataclass(frozen=True)
class Setting:
    """A parameter where it is written: an assignment, or a key of an extension's options."""

    #: Its first and last line.
    first: int
    last: int
    indent: int
    value: ast.expr


def extension_options(document: Document, index: int) -> ast.Dict:
    """The options of an entry of `exts_list`. Raises InputError if they are not written out there."""
    parts = _extension(document, index)
    if len(parts) == 3 and isinstance(parts[2], ast.Dict):
        return parts[2]
    raise InputError('its options are computed, and not written out in exts_list')


def give_options(document: Document, index: int) -> None:
    """Give empty options to an entry of `exts_list` that has only a name and a version."""
    parts = _extension(document, index)
    if len(parts) == 2:
        end = document.span(parts[1])[1]
        document.replace(end, end, ', {}')


def _extension(document: Document, index: int) -> list[ast.expr]:
    """The parts of that entry; none if it is not written out."""
    values = [statement.value for statement in document.assignments('exts_list')]
    entries = [entry for value in values if isinstance(value, ast.List) for entry in value.elts]
    if all(isinstance(value, ast.List) for value in values) and index < len(entries):
        entry = entries[index]
        return entry.elts if isinstance(entry, ast.Tuple) else []
    return []


def settings_in(document: Document, options: ast.Dict | None, name: str) -> list[Setting]:
    """The places that set a parameter: in an extension's options, or without those at the top level."""
    if options is None:
        return [Setting(each.lineno, last_line(each), 0, each.value) for each in document.assignments(name)]
    found = []
    for key, value, following in zip(options.keys, options.values, [*options.keys[1:], None]):
        if isinstance(key, ast.Constant) and key.value == name:
            limit = following.lineno if following else last_line(options)
            if document.line(key.lineno)[: key.col_offset].strip() or limit <= last_line(value):
                raise InputError(f'{name} shares a line with other options')
            # A bracket around the value may close on a later line than the value ends.
            code = [line for line in range(key.lineno, limit) if document.line(line).strip()[:1] not in ('', '#')]
            found.append(Setting(key.lineno, code[-1], key.col_offset, value))
    return found


def names_in(*nodes: ast.AST) -> set[str]:
    """The variables that some code reads or sets."""
    return {name.id for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name)}


def feeding(document: Document, settings: Sequence[Setting]) -> list[ast.stmt]:
    """The statements that set the local variables which these values are made of."""
    names = names_in(*(setting.value for setting in settings))
    while True:
        local = {name for name in names if name.startswith(('_', 'local_'))}
        found = [statement for statement in document.tree.body if _may_set(statement, local)]
        if names_in(*found) <= names:
            break
        names |= names_in(*found)
    from_outside = {*_imported(document.tree), 'open', '__import__'}
    if names & from_outside or any(name.startswith(_MACHINE_CONSTANTS) for name in names):
        raise InputError('it depends on the machine that reads the easyconfig')
    return found


def unused_after(document: Document, feeders: Sequence[ast.stmt], replaced: Sequence[Setting]) -> list[ast.stmt]:
    """The feeders that nothing else needs once the settings are replaced, and that have their lines to themselves."""
    body = document.tree.body
    gone = {id(node) for setting in replaced for node in ast.walk(setting.value)}
    unused = [each for each in feeders if assigned(each) and sum(other.lineno == each.lineno for other in body) == 1]
    while True:
        alive = (node for statement in body if statement not in unused for node in ast.walk(statement))
        used = {node.id for node in alive if isinstance(node, ast.Name) and id(node) not in gone}
        still = [statement for statement in unused if assigned(statement) not in used]
        if still == unused:
            return unused
        unused = still


def _may_set(statement: ast.stmt, variables: set[str]) -> bool:
    """A loop or a method call may change any variable that it names."""
    name = assigned(statement)
    return name in variables if name else bool(names_in(statement) & variables)


def _imported(tree: ast.Module) -> Iterable[str]:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (alias.asname or alias.name.partition('.')[0] for alias in node.names)
