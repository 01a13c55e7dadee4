"""Rewrite an easyconfig's `runtest` as our parameters, with its comments as the reasons.

Coverage under `convert`: pytest-cov watches the source tree, and composed tests import the build.

pytest's `--deselect` as our rules. It matches by prefix, and an id in `deselected_tests` does not.

The comment that tells why an easyconfig leaves a test out.
"""

from __future__ import annotations

import ast
import os
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from eb_testdeps.check.needs.discovery import all_arguments
from eb_testdeps.edit.document import Document, assigned, last_line
from eb_testdeps.edit.items import WIDTH, python_lines
from eb_testdeps.edit.places import Setting, feeding, names_in, settings_in, unused_after
from eb_testdeps.shell.command import Call
from eb_testdeps.shell.pytest_args import Arguments
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text

#: A shorter piece of an id could be in any other.
_MIN_PIECE_CHARS = 9


class _Mention(NamedTuple):
    """A string that holds a test's id, or a piece of it. The best one compares highest."""

    closeness: int
    #: The first line of its statement, and its own lines.
    statement: int
    first: int
    last: int


def reason_lines(document: Document, test: str, places: Sequence[tuple[int, ast.AST]]) -> list[int]:
    """The lines of the comment beside a test's id; else of the nearest above it in its statement, or above that.

    `places` has the code in which to look, each with the first line of its statement.
    """
    best = max(_mentions(test, places), default=None)
    if best is None:
        return []
    if beside := [line for line in range(best.first, best.last + 1) if line in document.comments]:
        return beside
    above = map(document.comments_above, range(best.first, best.statement - 1, -1))
    return next(filter(None, above), [])


def _mentions(test: str, places: Sequence[tuple[int, ast.AST]]) -> Iterator[_Mention]:
    for statement, place in places:
        for node in ast.walk(place):
            if not isinstance(node, ast.Constant) or not isinstance(node.value, str):
                continue
            text = node.value
            if text == test or test in text.replace('=', ' ').split():
                yield _Mention(len(test) + 1, statement, node.lineno, last_line(node))
            elif len(text) >= _MIN_PIECE_CHARS and text in test:
                yield _Mention(len(text), statement, node.lineno, last_line(node))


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


_SETTINGS_FILES = ('.coveragerc', '.coveragerc.toml', 'setup.cfg', 'tox.ini', 'pyproject.toml')
_THRESHOLD = re.compile(r'^\s*fail_under\s*[=:]\s*["\']?0*\.?0*[1-9]', re.M | re.I)


def coverage_notes(calls: Sequence[Call], root: str | None) -> list[str]:
    """What to know about a command's coverage. Raises InputError if it has a threshold, which would be missed."""
    notes = []
    for call in calls:
        arguments = all_arguments(call, {}) if root else call.arguments
        if not arguments.has('--cov') or arguments.has('--no-cov'):
            continue
        if where := next(_thresholds(arguments, call.cwd if root else None), None):
            raise InputError(
                f'{where} demands a coverage that the tests would miss once they import the build; add --no-cov first'
            )
        notes = ['--cov may now find no coverage, which fails the tests if the project sets fail_under; add --no-cov']
    return notes


def _thresholds(arguments: Arguments, folder: str | None) -> Iterator[str]:
    """The places that set one."""
    given = arguments.last('--cov-fail-under')
    if given is not None:
        if given.strip('0.'):
            yield '--cov-fail-under'
        return
    for name in arguments.values('--cov-config') or _SETTINGS_FILES:
        if folder and os.path.isfile(path := os.path.join(folder, name)) and _THRESHOLD.search(read_text(path)):
            yield f'fail_under in {name}'


_UNSURE = (
    '--deselect also drops tests whose id merely starts with its value; those will now run (--source looks for them)'
)


def as_rules(prefixes: Sequence[str], root: str | None) -> tuple[list[str], list[str]]:
    """The rules, each a glob where the prefix matches more than its own id; and a note if the source was lacking."""
    matches_more = {prefix: _matches_more(prefix, root) for prefix in prefixes}
    rules = [f'glob:{prefix}*' if matches_more[prefix] else prefix for prefix in prefixes]
    return rules, [_UNSURE] if None in matches_more.values() else []


def _matches_more(prefix: str, root: str | None) -> bool | None:
    """None if only the source could tell."""
    file, _, rest = prefix.partition('::')
    path = Path(root or '/', file)
    if not rest:
        is_only_match = root is not None and list(path.parent.glob(f'{path.name}*')) == [path]
        return not prefix.endswith(('.py', '/')) and not is_only_match
    if '[' in rest or rest.endswith(':'):
        return not rest.endswith(']')
    if not root or not path.is_file():
        return None
    name = rest.rpartition('::')[2]
    return bool(re.search(rf'(def|class)\s+{re.escape(name)}\w', read_text(path, 16 * MIB)))
