"""An explanation as text, Markdown or JSON."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from eb_testdeps.explain.command_summary import CommandSummary
from eb_testdeps.explain.diagnosis import Explanation
from eb_testdeps.report.markdown import findings_markdown
from eb_testdeps.report.markup import code
from eb_testdeps.report.text import finding_lines
from eb_testdeps.support.text import count, joined, one_line

_LISTED = 10


def explanation_text(found: Explanation) -> str:
    """The cause in the first line, and the fix in the next."""
    lines: list[str] = []
    for finding in found.findings:
        first = joined(': ', None if lines else finding.easyconfig, finding.message)
        lines += finding_lines(replace(finding, package=None), first)
    for title, items in _lists(found.command, exports_in_one_line=True).items():
        lines += [f'{title}:', *(f'  {one_line(item, 400)}' for item in items[:_LISTED])]
        if len(items) > _LISTED:
            lines.append('  ...')
    return '\n'.join(lines)


def explanation_markdown(found: Explanation) -> str:
    """The same as the text, with nothing left out."""
    lines = [findings_markdown(found.findings)]
    for title, items in _lists(found.command, exports_in_one_line=False).items():
        lines += [f'- {title}:', *(f'  - {code(item)}' for item in items)]
    return '\n'.join(lines)


def explanation_json(found: Explanation) -> dict[str, Any]:
    """The findings, beside the fields of the command's summary."""
    return {'findings': [finding.to_json() for finding in found.findings], **vars(found.command)}


def _lists(command: CommandSummary, exports_in_one_line: bool) -> dict[str, list[str]]:
    exports = [f'{name}={value}' for name, value in command.exports.items()]
    isolated = count(len(command.isolated), 'isolated test')
    if command.isolated_started is False:
        isolated += ', which never started'
    lists = {
        count(len(exports), 'export'): [' '.join(exports)] if exports and exports_in_one_line else exports,
        'deselected': command.deselected,
        isolated: command.isolated,
    }
    return {title: items for title, items in lists.items() if items}
