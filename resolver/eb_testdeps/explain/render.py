"""Draw an explanation as text, Markdown or JSON."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from eb_testdeps.explain.command_summary import CommandSummary
from eb_testdeps.explain.diagnosis import Explanation
from eb_testdeps.report.markdown import findings_markdown
from eb_testdeps.report.markup import code
from eb_testdeps.report.text import finding_lines
from eb_testdeps.support.text import count, joined, one_line

_ITEMS_IN_TEXT = 10


def explanation_text(explanation: Explanation) -> str:
    """An explanation for a terminal, with the cause in the first line and the fix in the next."""
    lines: list[str] = []
    for finding in explanation.findings:
        headline = finding.message
        if not lines:
            headline = joined(': ', finding.easyconfig, finding.message)
        lines += finding_lines(replace(finding, package=None), headline)

    for title, items in _command_sections(explanation.command, exports_in_one_line=True).items():
        lines.append(f'{title}:')
        for item in items[:_ITEMS_IN_TEXT]:
            lines.append(f'  {one_line(item, 400)}')
        if len(items) > _ITEMS_IN_TEXT:
            lines.append('  ...')
    return '\n'.join(lines)


def explanation_markdown(explanation: Explanation) -> str:
    """An explanation in Markdown. Unlike the text, it leaves nothing out."""
    lines = [findings_markdown(explanation.findings)]
    for title, items in _command_sections(explanation.command, exports_in_one_line=False).items():
        lines.append(f'- {title}:')
        for item in items:
            lines.append(f'  - {code(item)}')
    return '\n'.join(lines)


def explanation_json(explanation: Explanation) -> dict[str, Any]:
    """An explanation as data: the findings, beside the fields of the command's summary."""
    findings = [finding.to_json() for finding in explanation.findings]
    return {'findings': findings, **vars(explanation.command)}


def _command_sections(command: CommandSummary, exports_in_one_line: bool) -> dict[str, list[str]]:
    """The lists in a command's summary that are not empty, by their titles."""
    sections = {}
    if command.exports:
        exports = [f'{name}={value}' for name, value in command.exports.items()]
        if exports_in_one_line:
            exports = [' '.join(exports)]
        sections[count(len(command.exports), 'export')] = exports
    if command.deselected:
        sections['deselected'] = command.deselected
    if command.isolated:
        title = count(len(command.isolated), 'isolated test')
        if command.isolated_started is False:
            title += ', which never started'
        sections[title] = command.isolated
    return sections
