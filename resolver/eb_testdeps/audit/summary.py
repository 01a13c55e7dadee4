"""An audit's findings, ranked by what to fix first, with each cause once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from eb_testdeps.audit.model import Audit, EasyconfigState, ModuleState
from eb_testdeps.model.findings import ERROR, SEVERITIES, Code, Finding, Trait
from eb_testdeps.report.markup import COMMENT_LIMIT, Section, code, folded
from eb_testdeps.report.summary import tally
from eb_testdeps.support.text import count, joined, one_line, printable, some

#: Within a severity: first what hides failures, then what stops tests, then the rest by how many it affects.
_FIRST = tuple(kind for kind in Code if kind.has(Trait.URGENT))
_PROBLEMS_PER_CODE = 3


@dataclass(frozen=True)
class _Problem:
    """One message with its fix, and the easyconfigs or modules that have it."""

    message: str
    fix: str | None
    places: tuple[str, ...]


@dataclass(frozen=True)
class _Topic:
    """The problems of one code and severity, the commonest first."""

    severity: str
    code: Code
    problems: list[_Problem]

    @property
    def affected(self) -> int:
        return len({place for problem in self.problems for place in problem.places})

    @property
    def rank(self) -> tuple[int, int, int]:
        return SEVERITIES.index(self.severity), (*_FIRST, self.code).index(self.code), -self.affected

    def title(self, unit: str) -> str:
        return f'{self.severity}: {self.code}, in {count(self.affected, unit)}'


def audit_text(audit: Audit, accepted: int, everything: bool) -> str:
    """The audit as text. `accepted` counts the findings that a baseline has taken out of it."""
    lines = [_head(audit)]
    if everything:
        known = {name: state for name, state in audit.tested.items() if isinstance(state, ModuleState)}
        lines += sorted(f'  {name}: {state.word}' for name, state in known.items() if state is not ModuleState.UNKNOWN)
    return '\n'.join([*lines, *_finding_lines(audit.findings, audit.unit, everything), '', _foot(audit, accepted)])


def audit_markdown(audit: Audit, accepted: int) -> str:
    """The audit as a GitHub comment, with a folded section for each code."""
    top = f'**{_head(audit)}**\n\n{_foot(audit, accepted)}\n\n'
    sections = [Section(topic.title(audit.unit), list(map(_item, topic.problems))) for topic in _topics(audit.findings)]
    return top + folded(sections, COMMENT_LIMIT - len(top))


def audit_json(audit: Audit) -> dict[str, Any]:
    """The findings, the counts, and the state of all that has to do with Python."""
    return {
        'findings': [finding.to_json() for finding in audit.findings],
        'counts': Counter(state.word for state in audit.tested.values()),
        'tested': {name: state.word for name, state in audit.tested.items() if state is not EasyconfigState.NOT_PYTHON},
    }


def _head(audit: Audit) -> str:
    counted = Counter(audit.tested.values())
    states = (f'{counted[state]:,} {state.phrase}' for state in sorted(counted, key=lambda state: state.rank))
    return joined(': ', count(len(audit.tested), audit.unit), ', '.join(states))


def _foot(audit: Audit, accepted: int) -> str:
    line = tally(audit.findings)
    return f'{line}; {accepted:,} more in the baseline' if accepted else line


def _finding_lines(findings: Iterable[Finding], unit: str, everything: bool) -> Iterator[str]:
    """Unless `everything` is wanted, only errors are listed in full."""
    for topic in _topics(findings):
        shown = topic.problems if everything or topic.severity == ERROR else topic.problems[:_PROBLEMS_PER_CODE]
        yield ''
        yield topic.title(unit)
        for problem in shown:
            yield f'  {one_line(problem.message, 400)}'
            yield f'    in {printable(some(problem.places, len(problem.places) if everything else 3))}'
            if problem.fix:
                yield f'    fix: {one_line(problem.fix, 400)}'
        if len(shown) < len(topic.problems):
            yield f'  and {count(len(topic.problems) - len(shown), "more cause")}; --all lists them'


def _item(problem: _Problem) -> str:
    lines = [f'- {code(problem.message)}', f'  - in {code(some(problem.places, 8), 1000)}']
    if problem.fix:
        lines.append(f'  - fix: {code(problem.fix)}')
    return '\n'.join(lines)


def _topics(findings: Iterable[Finding]) -> list[_Topic]:
    groups: dict[tuple[str, Code], list[Finding]] = defaultdict(list)
    for finding in findings:
        groups[finding.severity, finding.code].append(finding)
    topics = [_Topic(severity, kind, _problems(same)) for (severity, kind), same in groups.items()]
    return sorted(topics, key=lambda topic: topic.rank)


def _problems(findings: Iterable[Finding]) -> list[_Problem]:
    places: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for finding in findings:
        places[finding.message, finding.fix].append(finding.easyconfig or '')
    problems = [_Problem(message, fix, tuple(dict.fromkeys(where))) for (message, fix), where in places.items()]
    return sorted(problems, key=lambda problem: -len(problem.places))
