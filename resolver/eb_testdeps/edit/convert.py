"""Rewrite an easyconfig's `runtest` as our parameters, with its comments as the reasons."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from eb_testdeps.edit.document import WIDTH, Document, assigned, last_line, python_lines
from eb_testdeps.errors import InputError

_MACHINE_CONSTANTS = ('ARCH', 'OS_', 'SYS_PYTHON', 'HOME', 'KNOWN_ARCH')


@dataclass(frozen=True)
class Setting:
    """A parameter where it is written: an assignment, or a key of an extension's options."""

    first: int
    last: int
    indent: int
    value: ast.expr


def extension_options(document: Document, index: int) -> ast.Dict:
    statements = document.assignments('exts_list')
    entries = [item for s in statements for item in (s.value.elts if isinstance(s.value, ast.List) else [None])]
    entry = entries[index] if index < len(entries) and None not in entries else None
    options = entry.elts[2] if isinstance(entry, ast.Tuple) and len(entry.elts) == 3 else None
    if not isinstance(options, ast.Dict):
        raise InputError('its options are computed, and not written out in exts_list')
    return options


def settings_in(document: Document, options: ast.Dict | None, name: str) -> list[Setting]:
    if options is None:
        return [Setting(s.lineno, last_line(s), 0, s.value) for s in document.assignments(name)]
    found = []
    for position, (key, value) in enumerate(zip(options.keys, options.values)):
        if isinstance(key, ast.Constant) and key.value == name:
            following = next(iter(options.keys[position + 1 :]), None)
            limit = following.lineno if following else last_line(options)
            # A bracket around the value may close on a later line than the value ends.
            last = max(
                n
                for n in range(key.lineno, max(limit, key.lineno + 1))
                if document.line(n).strip()[:1] not in ('', '#')
            )
            if document.line(key.lineno)[: key.col_offset].strip() or limit <= last_line(value):
                raise InputError(f'{name} shares a line with other options')
            found.append(Setting(key.lineno, last, key.col_offset, value))
    return found


def _names(node: ast.AST) -> set[str]:
    return {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}


def feeding(document: Document, settings: list[Setting]) -> list[ast.stmt]:
    """The statements that set the local variables which these values are made of."""
    names = set().union(*(_names(setting.value) for setting in settings))
    while True:
        local = {name for name in names if name.startswith(('_', 'local_'))}
        found = [s for s in document.tree.body if assigned(s) in local or not assigned(s) and _names(s) & local]
        wider = names.union(*map(_names, found))
        if wider == names:
            break
        names = wider
    imported = {
        a.asname or a.name.partition('.')[0]
        for n in ast.walk(document.tree)
        if isinstance(n, (ast.Import, ast.ImportFrom))
        for a in n.names
    }
    if names & {*imported, 'open', '__import__'} or any(name.startswith(_MACHINE_CONSTANTS) for name in names):
        raise InputError('it depends on the machine that reads the easyconfig')
    return found


def _dead(document: Document, feeders: list[ast.stmt], replaced: list[Setting]) -> list[ast.stmt]:
    """Those that nothing else needs once the settings are replaced."""
    gone = {id(node) for setting in replaced for node in ast.walk(setting.value)}
    dead = [s for s in feeders if assigned(s) and sum(o.lineno == s.lineno for o in document.tree.body) == 1]
    while True:
        alive = (node for s in document.tree.body if s not in dead for node in ast.walk(s))
        used = {node.id for node in alive if isinstance(node, ast.Name) and id(node) not in gone}
        still = [statement for statement in dead if assigned(statement) not in used]
        if still == dead:
            return dead
        dead = still


def _reason_lines(document: Document, test: str, places: list[tuple[int, ast.AST]]) -> list[int]:
    """The comment beside the text of an id; else the nearest above it in its statement, or above that."""
    best: tuple[int, int, int, int] | None = None
    for first, place in places:
        for node in ast.walk(place):
            text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ''
            exact = text == test or test in text.replace('=', ' ').split()
            if isinstance(node, ast.Constant) and (exact or len(text) > 8 and text in test):
                best = max(
                    best or (0, 0, 0, 0), (len(test) + 1 if exact else len(text), first, node.lineno, last_line(node))
                )
    if best is None:
        return []
    _, first, start, end = best
    beside = [line for line in range(start, end + 1) if line in document.comments]
    return beside or next(filter(None, map(document.comments_above, range(start, first - 1, -1))), [])


def rewrite(document: Document, options: ast.Dict | None, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """`old` has the present `runtest`, `pretestopts` and `testopts`. `options` is None for the top level."""
    changed = [name for name in ('pretestopts', 'testopts') if (old.get(name) or '') != new.get(name, '')]
    runtest = settings_in(document, options, 'runtest')
    if not runtest:
        raise InputError('runtest is set elsewhere than in its own options')
    for statement in document.tree.body if options is None else ():
        if assigned(statement) not in ('runtest', *changed) and (used := _names(statement) & {'runtest', *changed}):
            raise InputError(f'line {statement.lineno} uses or changes {min(used)} as well')
    replaced = runtest + [setting for name in changed for setting in settings_in(document, options, name)]
    feeders = feeding(document, replaced)
    dead = _dead(document, feeders, replaced)
    places: list[tuple[int, ast.AST]] = [*((s.lineno, s) for s in feeders), *((s.first, s.value) for s in replaced)]
    values = {name: value for name, value in new.items() if name not in ('pretestopts', 'testopts')}
    # An empty value is written only to override one that the extension inherits.
    values.update({n: new.get(n, '') for n in changed if n in new or not settings_in(document, options, n)})
    carried: set[int] = set()
    for name in values.keys() & {'deselected_tests', 'isolated_tests'}:
        lines = {test: _reason_lines(document, test.removeprefix('glob:').rstrip('*'), places) for test in values[name]}
        carried.update(*lines.values())
        if any(lines.values()):
            values[name] = {
                test: ' '.join(document.comments[n] for n in own).rstrip(':;') for test, own in lines.items()
            }
    removed = {n for s in dead for n in (*document.comments_above(s.lineno), *range(s.lineno, last_line(s) + 1))}
    removed.update(n for setting in replaced for n in range(setting.first, setting.last + 1))
    other_comments = [document.comments[n] for n in sorted(removed - carried) if n in document.comments]
    place = runtest[-1]
    text = ''.join(f'{line}\n' for line in _block(values, other_comments, place.indent, options is None))
    for line in sorted(removed):
        document.replace_lines(line, line, text if line == place.first else '')
    for line in _surplus_blank_lines(document, removed, place.first):
        document.replace_lines(line, line, '')


def _block(values: Mapping[str, Any], comments: list[str], indent: int, top_level: bool) -> Iterator[str]:
    for comment in comments:
        yield from (
            f'{" " * indent}# {line}' for line in textwrap.wrap(comment, WIDTH - indent - 2, break_on_hyphens=False)
        )
    for name, value in values.items():
        yield from python_lines(f'{name} = ' if top_level else f'{name!r}: ', value, indent, '' if top_level else ',')


def _surplus_blank_lines(document: Document, removed: set[int], kept: int) -> Iterator[int]:
    """The blank line after a paragraph that is gone."""
    for last in (line for line in removed if line + 1 not in removed and document.line(line + 1).isspace()):
        first = last
        while first - 1 in removed:
            first -= 1
        if document.line(first - 1).isspace() and not first <= kept <= last:
            yield last + 1


def rename_easyblock(document: Document, options: ast.Dict | None, name: str) -> None:
    for setting in settings_in(document, options, 'easyblock'):
        document.replace(*document.span(setting.value), repr(name))
