"""Format an audit as text, Markdown or JSON. Equal findings are shown once, and what to fix first comes first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from eb_testdeps.audit.model import Audit, EasyconfigState, ModuleState
from eb_testdeps.model.findings import ERROR, SEVERITIES, Code, Finding, Trait
from eb_testdeps.report import markup
from eb_testdeps.report.summary import severity_counts
from eb_testdeps.support.text import count, joined, one_line, printable, some

#: Within a severity, these codes come first and in this order: what hides failures, then what stops tests.
_URGENT_CODES = tuple(code for code in Code if code.has(Trait.URGENT))

# The limits of the text summary, which --all lifts.
_PROBLEMS_PER_CODE = 3
_PLACES_PER_PROBLEM = 3


@dataclass(frozen=True)
class _Problem:
    """One message with its fix."""

    message: str
    fix: str | None
    #: The easyconfigs or modules that have the problem.
    places: tuple[str, ...]


@dataclass(frozen=True)
class _ProblemGroup:
    """The problems of one severity and code, the most common first."""

    severity: str
    code: Code
    problems: list[_Problem]

    @property
    def place_count(self) -> int:
        places: set[str] = set()
        for problem in self.problems:
            places.update(problem.places)
        return len(places)

    @property
    def sort_key(self) -> tuple[int, int, int]:
        urgency = len(_URGENT_CODES)
        if self.code in _URGENT_CODES:
            urgency = _URGENT_CODES.index(self.code)
        return SEVERITIES.index(self.severity), urgency, -self.place_count

    def title(self, unit: str) -> str:
        return f'{self.severity}: {self.code}, in {count(self.place_count, unit)}'


def audit_text(audit: Audit, accepted: int, everything: bool) -> str:
    """Format an audit for a terminal.

    :param accepted: The number of findings that a baseline has taken out of the audit.
    :param everything: Whether to list each module's state, and all problems in full.
    """
    lines = [_state_counts(audit)]
    if everything:
        lines += _module_state_lines(audit)
    for group in _group_findings(audit.findings):
        lines.append('')
        lines.append(group.title(audit.unit))
        lines += _problem_lines(group, everything)
    lines.append('')
    lines.append(_finding_counts(audit, accepted))
    return '\n'.join(lines)


def audit_markdown(audit: Audit, accepted: int) -> str:
    """Format an audit as a GitHub comment, with a folded section for each code."""
    header = f'**{_state_counts(audit)}**\n\n{_finding_counts(audit, accepted)}\n\n'
    sections = []
    for group in _group_findings(audit.findings):
        items = [_markdown_item(problem) for problem in group.problems]
        sections.append(markup.Section(group.title(audit.unit), items))
    return header + markup.folded(sections, markup.COMMENT_LIMIT - len(header))


def audit_json(audit: Audit) -> dict[str, Any]:
    """The findings, the count of each state, and the state of each module or Python easyconfig."""
    tested = {}
    for name, state in audit.tested.items():
        if state is not EasyconfigState.NOT_PYTHON:
            tested[name] = state.word
    return {
        'findings': [finding.to_json() for finding in audit.findings],
        'counts': Counter(state.word for state in audit.tested.values()),
        'tested': tested,
    }


def _state_counts(audit: Audit) -> str:
    counts = Counter(audit.tested.values())
    states = sorted(counts, key=lambda state: state.rank)
    breakdown = ', '.join(f'{counts[state]:,} {state.phrase}' for state in states)
    return joined(': ', count(len(audit.tested), audit.unit), breakdown)


def _finding_counts(audit: Audit, accepted: int) -> str:
    line = severity_counts(audit.findings)
    if accepted:
        line += f'; {accepted:,} more in the baseline'
    return line


def _module_state_lines(audit: Audit) -> list[str]:
    lines = []
    for name, state in audit.tested.items():
        if isinstance(state, ModuleState) and state is not ModuleState.UNKNOWN:
            lines.append(f'  {name}: {state.word}')
    return sorted(lines)


def _problem_lines(group: _ProblemGroup, everything: bool) -> Iterator[str]:
    shown = group.problems
    if not everything and group.severity != ERROR:
        shown = group.problems[:_PROBLEMS_PER_CODE]

    for problem in shown:
        place_limit = len(problem.places) if everything else _PLACES_PER_PROBLEM
        yield f'  {one_line(problem.message, 400)}'
        yield f'    in {printable(some(problem.places, place_limit))}'
        if problem.fix:
            yield f'    fix: {one_line(problem.fix, 400)}'

    left_out = len(group.problems) - len(shown)
    if left_out:
        yield f'  and {count(left_out, "more cause")}; --all lists them'


def _markdown_item(problem: _Problem) -> str:
    places = some(problem.places, 8)
    lines = [f'- {markup.code(problem.message)}', f'  - in {markup.code(places, 1000)}']
    if problem.fix:
        lines.append(f'  - fix: {markup.code(problem.fix)}')
    return '\n'.join(lines)


def _group_findings(findings: Iterable[Finding]) -> list[_ProblemGroup]:
    by_kind: dict[tuple[str, Code], list[Finding]] = defaultdict(list)
    for finding in findings:
        by_kind[finding.severity, finding.code].append(finding)

    groups = []
    for (severity, code), same_kind in by_kind.items():
        groups.append(_ProblemGroup(severity, code, _distinct_problems(same_kind)))
    return sorted(groups, key=lambda group: group.sort_key)


def _distinct_problems(findings: Iterable[Finding]) -> list[_Problem]:
    places_by_text: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for finding in findings:
        places_by_text[finding.message, finding.fix].append(finding.easyconfig or '')

    problems = []
    for (message, fix), places in places_by_text.items():
        problems.append(_Problem(message, fix, places=tuple(dict.fromkeys(places))))
    return sorted(problems, key=lambda problem: -len(problem.places))
