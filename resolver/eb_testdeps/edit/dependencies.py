"""Add entries to an easyconfig's list of dependencies."""

from __future__ import annotations

import ast
from collections.abc import Mapping

from eb_testdeps.edit.document import WIDTH, Document, last_line
from eb_testdeps.errors import InputError
from eb_testdeps.words import one_line


def add_dependencies(document: Document, parameter: str, entries: Mapping[str, str]) -> None:
    """`entries` has each one's Python source and its comment."""
    new = ''.join(f'    {one_line(f"{entry},  # {comment}", WIDTH - 4)}\n' for entry, comment in entries.items())
    statements = document.assignments(parameter)
    stores = [
        n
        for n in ast.walk(document.tree)
        if isinstance(n, ast.Name) and n.id == parameter and isinstance(n.ctx, ast.Store)
    ]
    if any(store.lineno > max((last_line(s) for s in statements), default=0) for store in stores):
        raise InputError(
            f'{document.path}:{stores[-1].lineno}: {parameter} is set under a condition; add the entries by hand'
        )
    if not statements:
        _create(document, f'{parameter} = [\n{new}]\n')
        return
    statement = statements[-1]
    value = statement.value
    if not isinstance(value, ast.List):
        document.replace_lines(last_line(statement) + 1, last_line(statement), f'{parameter} += [\n{new}]\n')
    elif any(isinstance(item, ast.List) for item in value.elts):
        raise InputError(
            f'{document.path}:{statement.lineno}: {parameter} has a list for each iteration; add the entries by hand'
        )
    elif value.lineno == last_line(value):
        old = ''.join(f'    {document.source(*document.span(item))},\n' for item in value.elts)
        document.replace(*document.span(value), f'[\n{old}{new}]')
    elif document.line(last_line(value)).lstrip().startswith(']') and value.elts and value.elts[0].col_offset == 4:
        end, close = document.span(value.elts[-1])[1], document.span(value)[1]
        if not document.source(end, close).lstrip().startswith(','):
            document.replace(end, end, ',')
        document.replace_lines(last_line(value), last_line(value) - 1, new)
    else:
        document.replace_lines(last_line(statement) + 1, last_line(statement), f'{parameter} += [\n{new}]\n')


def _create(document: Document, text: str) -> None:
    """In front of the other dependencies, or else after the toolchain."""
    if following := document.assignments('dependencies'):
        line = min([following[0].lineno, *document.comments_above(following[0].lineno)])
        document.replace_lines(line, line - 1, text + '\n')
    else:
        line = last_line((document.assignments('toolchain') or document.tree.body)[-1])
        document.replace_lines(line + 1, line, '\n' + text)
