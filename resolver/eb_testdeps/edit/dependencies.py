"""Add entries to an easyconfig's list of dependencies."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from eb_testdeps.edit.document import Document, last_line
from eb_testdeps.edit.literals import WIDTH
from eb_testdeps.errors import InputError
from eb_testdeps.findings import ERROR, Code, Finding
from eb_testdeps.words import one_line


def add_fixes(document: Document, findings: Sequence[Finding], optional: bool) -> list[Finding]:
    """Add the entries that mend errors; with `optional`, also those for optional packages. Returns what is mended."""
    wanted = (each for each in findings if each.severity == ERROR or optional and each.code == Code.MISSING_OPTIONAL)
    mended = [finding for finding in wanted if finding.entry]
    for parameter in ('builddependencies', 'dependencies'):
        packages: dict[str, list[str]] = {}
        for finding in mended:
            if finding.entry and finding.parameter == parameter:
                packages.setdefault(finding.entry, []).append(finding.package or '')
        lines = [f'{entry},  # the tests need {", ".join(names)}' for entry, names in packages.items()]
        if lines:
            _add(document, parameter, ''.join(f'    {one_line(line, WIDTH - 4)}\n' for line in lines))
    return mended


def _add(document: Document, parameter: str, lines: str) -> None:
    """Add lines to a list: inside it where its layout allows, and else in a further statement."""
    statements = document.assignments(parameter)
    _refuse_conditions(document, parameter, last_line(statements[-1]) if statements else 0)
    if not statements:
        _create(document, f'{parameter} = [\n{lines}]\n')
        return
    statement, value = statements[-1], statements[-1].value
    if isinstance(value, ast.List) and any(isinstance(item, ast.List) for item in value.elts):
        raise _by_hand(document, statement.lineno, f'{parameter} has a list for each iteration')
    if isinstance(value, ast.List) and value.lineno == last_line(value):
        old = ''.join(f'    {document.source(*document.span(item))},\n' for item in value.elts)
        document.replace(*document.span(value), f'[\n{old}{lines}]')
    elif isinstance(value, ast.List) and _has_usual_layout(document, value):
        end, close = document.span(value.elts[-1])[1], document.span(value)[1]
        if not document.source(end, close).lstrip().startswith(','):
            document.replace(end, end, ',')
        document.replace_lines(last_line(value), last_line(value) - 1, lines)
    else:
        document.replace_lines(last_line(statement) + 1, last_line(statement), f'{parameter} += [\n{lines}]\n')


def _has_usual_layout(document: Document, value: ast.List) -> bool:
    """Whether its items are indented by four, and its bracket closes on a line of its own."""
    return (
        document.line(last_line(value)).lstrip().startswith(']') and bool(value.elts) and value.elts[0].col_offset == 4
    )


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
