"""Rewrite an easyconfig's `runtest` as our parameters, with its comments as the reasons."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eb_testdeps.edit.document import Document, assigned, last_line
from eb_testdeps.edit.literals import WIDTH, python_lines
from eb_testdeps.edit.places import Setting, feeding, names_in, settings_in, unused_after
from eb_testdeps.edit.reasons import reason_lines
from eb_testdeps.support.errors import InputError

_OPTIONS = ('pretestopts', 'testopts')


def rewrite(document: Document, options: ast.Dict | None, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Put the `new` parameters where `runtest` stands, and remove what only that has needed.

    `old` has the present `runtest`, `pretestopts` and `testopts`. `options` is None for the top level.
    """
    changed = [name for name in _OPTIONS if (old.get(name) or '') != new.get(name, '')]
    runtest = settings_in(document, options, 'runtest')
    if not runtest:
        raise InputError('runtest is set elsewhere than in its own options')
    if options is None:
        _refuse_other_uses(document, {'runtest', *changed})
    replaced = runtest + [setting for name in changed for setting in settings_in(document, options, name)]
    feeders = feeding(document, replaced)
    values = {name: value for name, value in new.items() if name not in _OPTIONS}
    for name in changed:
        # An empty value is written only to override one that the extension inherits.
        if name in new or not settings_in(document, options, name):
            values[name] = new.get(name, '')
    carried = _add_reasons(document, values, feeders, replaced)
    removed = _lines_of(document, unused_after(document, feeders, replaced), replaced)
    comments = [document.comments[line] for line in sorted(removed - carried) if line in document.comments]
    place = runtest[-1]
    text = ''.join(f'{line}\n' for line in _block(values, comments, place.indent, top_level=options is None))
    for line in sorted(removed):
        document.replace_lines(line, line, text if line == place.first else '')
    for line in _surplus_blank_lines(document, removed, place.first):
        document.replace_lines(line, line, '')


def rename_easyblock(document: Document, options: ast.Dict | None, name: str) -> None:
    """Name another easyblock, wherever one is named."""
    for setting in settings_in(document, options, 'easyblock'):
        document.replace(*document.span(setting.value), repr(name))


def _refuse_other_uses(document: Document, parameters: set[str]) -> None:
    for statement in document.tree.body:
        if assigned(statement) not in parameters and (used := names_in(statement) & parameters):
            raise InputError(f'line {statement.lineno} uses or changes {min(used)} as well')


def _add_reasons(
    document: Document, values: dict[str, Any], feeders: Sequence[ast.stmt], replaced: Sequence[Setting]
) -> set[int]:
    """Turn the lists of tests in `values` into dictionaries, if they have comments. Returns those comments' lines."""
    places: list[tuple[int, ast.AST]] = [(statement.lineno, statement) for statement in feeders]
    places += [(setting.first, setting.value) for setting in replaced]
    carried: set[int] = set()
    for name in values.keys() & {'deselected_tests', 'isolated_tests'}:
        lines = {test: reason_lines(document, test.removeprefix('glob:').rstrip('*'), places) for test in values[name]}
        carried.update(*lines.values())
        if any(lines.values()):
            values[name] = {
                test: ' '.join(document.comments[n] for n in own).rstrip(':;') for test, own in lines.items()
            }
    return carried


def _lines_of(document: Document, statements: Sequence[ast.stmt], settings: Sequence[Setting]) -> set[int]:
    """With the comments above the statements."""
    lines = {line for setting in settings for line in range(setting.first, setting.last + 1)}
    for statement in statements:
        lines.update(document.comments_above(statement.lineno), range(statement.lineno, last_line(statement) + 1))
    return lines


def _block(values: Mapping[str, Any], comments: list[str], indent: int, top_level: bool) -> Iterator[str]:
    for comment in comments:
        for line in textwrap.wrap(comment, WIDTH - indent - 2, break_on_hyphens=False):
            yield f'{" " * indent}# {line}'
    for name, value in values.items():
        if top_level:
            yield from python_lines(f'{name} = ', value, indent, '')
        else:
            yield from python_lines(f'{name!r}: ', value, indent, ',')


def _surplus_blank_lines(document: Document, removed: set[int], kept: int) -> Iterator[int]:
    """The blank line after a paragraph that is gone."""
    for last in (line for line in removed if line + 1 not in removed and document.line(line + 1).isspace()):
        first = last
        while first - 1 in removed:
            first -= 1
        if document.line(first - 1).isspace() and not first <= kept <= last:
            yield last + 1
