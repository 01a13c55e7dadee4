"""Replace an easyconfig's `runtest` with our parameters. A comment on a test's id becomes the reason of its rule."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from eb_testdeps.edit.changes import DESELECTED_TESTS, ISOLATED_TESTS
from eb_testdeps.edit.definitions import (
    Definition,
    definitions_of,
    names_in,
    refuse_machine_dependence,
    removable_statements,
    variable_statements,
)
from eb_testdeps.edit.document import Document, assigned_name, last_line
from eb_testdeps.edit.literals import comment_lines, join_lines, value_lines
from eb_testdeps.edit.reasons import Fragment, comment_lines_for, reason_on
from eb_testdeps.support.errors import InputError

#: The parameters that EasyBuild puts before and after `runtest`.
_OPTS_PARAMETERS = ('pretestopts', 'testopts')


def replace_runtest(
    document: Document, options: ast.Dict | None, old: Mapping[str, Any], new: Mapping[str, Any]
) -> None:
    """Put the `new` parameters where `runtest` stands, and remove the local variables that only the old ones used.

    `old` has the present `runtest`, `pretestopts` and `testopts`. `options` are an extension's; None for the top level.
    """
    changed_opts = [name for name in _OPTS_PARAMETERS if (old.get(name) or '') != new.get(name, '')]
    runtest_definitions = definitions_of(document, options, 'runtest')
    if not runtest_definitions:
        raise InputError('runtest is set elsewhere than in its own options')
    if options is None:
        _refuse_other_uses(document, {'runtest', *changed_opts})

    replaced = list(runtest_definitions)
    values = {name: value for name, value in new.items() if name not in _OPTS_PARAMETERS}
    for name in changed_opts:
        definitions = definitions_of(document, options, name)
        replaced += definitions
        # An empty value is written only to override one that the extension inherits.
        if name in new or not definitions:
            values[name] = new.get(name, '')

    old_values = [definition.value for definition in replaced]
    statements = variable_statements(document, old_values)
    refuse_machine_dependence(document, [*old_values, *statements])
    reason_lines = _add_reasons(document, values, statements, replaced)
    removed_lines = _lines_to_remove(document, removable_statements(document, statements, replaced), replaced)
    other_comments = document.comments_on(sorted(removed_lines - reason_lines))

    runtest = runtest_definitions[-1]
    new_lines = _format_parameters(values, other_comments, runtest.indent, is_top_level=options is None)
    document.replace_line(runtest.first_line, join_lines(new_lines))
    for line in removed_lines - {runtest.first_line}:
        document.replace_line(line, '')
    for line in _surplus_blank_lines(document, removed_lines, rewritten_line=runtest.first_line):
        document.replace_line(line, '')


def set_easyblock(document: Document, options: ast.Dict | None, name: str) -> None:
    """Replace the value of `easyblock` in an extension's `options` or at the top level, if it is set there."""
    for definition in definitions_of(document, options, 'easyblock'):
        document.replace_node(definition.value, repr(name))


def _refuse_other_uses(document: Document, parameters: set[str]) -> None:
    """Raise InputError if a statement names one of the parameters, other than to assign to one of them."""
    for statement in document.tree.body:
        if assigned_name(statement) in parameters:
            continue
        used = names_in(statement) & parameters
        if used:
            raise InputError(f'line {statement.lineno} uses or changes {min(used)} as well')


def _lines_to_remove(document: Document, statements: Sequence[ast.stmt], definitions: Sequence[Definition]) -> set[int]:
    """The lines of the definitions and the statements, and of the comments above the statements."""
    lines: set[int] = set()
    for definition in definitions:
        lines.update(range(definition.first_line, definition.last_line + 1))
    for statement in statements:
        lines.update(document.comment_lines_above(statement.lineno))
        lines.update(range(statement.lineno, last_line(statement) + 1))
    return lines


def _format_parameters(values: Mapping[str, Any], comments: list[str], indent: int, is_top_level: bool) -> list[str]:
    lines = []
    for comment in comments:
        lines += comment_lines(comment, indent)
    for name, value in values.items():
        if is_top_level:
            lines += value_lines(value, indent, prefix=f'{name} = ')
        else:
            lines += value_lines(value, indent, prefix=f'{name!r}: ', suffix=',')
    return lines


def _surplus_blank_lines(document: Document, removed_lines: set[int], rewritten_line: int) -> Iterator[int]:
    """Yield the blank line after each paragraph that is removed whole, and gets no new text."""
    for last in removed_lines:
        if last + 1 in removed_lines or not document.line(last + 1).isspace():
            continue
        first = last
        while first - 1 in removed_lines:
            first -= 1
        if document.line(first - 1).isspace() and not first <= rewritten_line <= last:
            yield last + 1


def _add_reasons(
    document: Document, values: dict[str, Any], statements: Sequence[ast.stmt], replaced: Sequence[Definition]
) -> set[int]:
    """Turn each list of test ids in `values` into a dictionary of reasons, if the old code has comments on those ids.

    Returns the lines of the comments that have become reasons.
    """
    fragments = [Fragment(statement.lineno, statement) for statement in statements]
    fragments += [Fragment(definition.first_line, definition.value) for definition in replaced]

    used_lines: set[int] = set()
    for parameter in (DESELECTED_TESTS, ISOLATED_TESTS):
        reasons = {}
        has_comments = False
        for rule_id in values.get(parameter, ()):
            test_id = rule_id.removeprefix('glob:').rstrip('*')
            lines = comment_lines_for(document, test_id, fragments)
            reasons[rule_id] = reason_on(document, lines)
            if lines:
                has_comments = True
                used_lines.update(lines)
        if has_comments:
            values[parameter] = reasons
    return used_lines
