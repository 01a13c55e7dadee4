"""An audit's findings, ranked by what to fix first, with each cause once."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.errors import InputError
from eb_testdeps.files import MIB, read_text
from eb_testdeps.findings import SEVERITIES, Code, Finding, Trait
from eb_testdeps.report import markdown
from eb_testdeps.words import count, one_line, some

#: Within a severity: first what hides failures, then what stops tests, then the rest by how many it affects.
_FIRST = tuple(code for code in Code if code.has(Trait.URGENT))
_CAUSES_PER_CODE = 3


@dataclass(frozen=True)
class Cause:
    finding: Finding
    places: tuple[str, ...]


def by_code(findings: Iterable[Finding]) -> list[list[Cause]]:
    groups: dict[tuple[str, str], dict[tuple[str, str | None], list[Finding]]] = {}
    for finding in findings:
        groups.setdefault((finding.severity, finding.code), {}).setdefault((finding.message, finding.fix), []).append(
            finding
        )
    ranked = []
    for causes in groups.values():
        listed = [Cause(same[0], tuple(dict.fromkeys(f.easyconfig or '' for f in same))) for same in causes.values()]
        ranked.append(sorted(listed, key=lambda cause: -len(cause.places)))

    def urgency(causes: list[Cause]) -> tuple[int, int, int]:
        finding = causes[0].finding
        return SEVERITIES.index(finding.severity), (*_FIRST, finding.code).index(finding.code), -_affected(causes)

    return sorted(ranked, key=urgency)


def _affected(causes: Sequence[Cause]) -> int:
    return len({place for cause in causes for place in cause.places})


def _title(causes: Sequence[Cause], unit: str) -> str:
    return f'{causes[0].finding.severity}: {causes[0].finding.code}, in {count(_affected(causes), unit)}'


def summary_lines(findings: Iterable[Finding], unit: str, everything: bool) -> Iterator[str]:
    for causes in by_code(findings):
        shown = causes if everything or causes[0].finding.severity == SEVERITIES[0] else causes[:_CAUSES_PER_CODE]
        yield from ('', _title(causes, unit))
        for cause in shown:
            yield f'  {one_line(cause.finding.message, 400)}'
            yield f'    in {one_line(some(cause.places, len(cause.places) if everything else 3), 1 << 20)}'
            yield from [f'    fix: {one_line(cause.finding.fix, 400)}'] if cause.finding.fix else []
        if len(shown) < len(causes):
            yield f'  and {count(len(causes) - len(shown), "more cause")}; --all lists them'


def summary_markdown(findings: Iterable[Finding], unit: str, limit: int) -> str:
    def entry(cause: Cause) -> str:
        lines = [f'- {markdown.code(cause.finding.message)}', f'  - in {markdown.code(some(cause.places, 8), 1000)}']
        return '\n'.join(lines + ([f'  - fix: {markdown.code(cause.finding.fix)}'] if cause.finding.fix else []))

    return markdown.folded(
        [(_title(causes, unit), '', list(map(entry, causes))) for causes in by_code(findings)], limit
    )


def new_findings(findings: Iterable[Finding], baseline: Path) -> list[Finding]:
    """Those that an earlier audit's JSON does not have. Wording and versions may change without making one new."""
    keys = ('easyconfig', 'code', 'severity', 'package')
    try:
        known = Counter(
            tuple(entry.get(key) for key in keys) for entry in json.loads(read_text(baseline, 256 * MIB))['findings']
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        line = f':{error.lineno}' if isinstance(error, json.JSONDecodeError) else ''
        raise InputError(f'{baseline}{line}: not a baseline; write one with --write-baseline') from error
    new = []
    for finding in findings:
        key = tuple(getattr(finding, name) for name in keys)
        known[key] -= 1
        new += [finding] if known[key] < 0 else []
    return new
