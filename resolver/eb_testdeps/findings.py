"""A finding: one thing that a check or a run has to say."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

ERROR, WARNING, NOTE = SEVERITIES = ('error', 'warning', 'note')


@dataclass(frozen=True)
class Finding:
    code: str
    severity: str
    message: str
    package: str | None = None
    easyconfig: str | None = None
    evidence: tuple[str, ...] = ()
    fix: str | None = None
    #: The `builddependencies` entry that the fix names, as Python source.
    entry: str | None = None
    #: The test files that use the package. Not part of the JSON.
    files: frozenset[str] = frozenset()

    def to_json(self) -> dict[str, Any]:
        data = {key: value for key, value in vars(self).items() if value and key != 'files'}
        if self.evidence:
            data['evidence'] = list(self.evidence)
        return data


def undecided(message: str, package: str | None = None, evidence: Iterable[str] = ()) -> Finding:
    return Finding('undecided', WARNING, message, package, evidence=tuple(evidence))


def bad_input(message: str) -> Finding:
    """A file that could not be read. It hides no other finding, and stops no test."""
    return Finding('bad-input', WARNING, message)


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == ERROR]


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """Each finding once, the gravest first, and otherwise in the order given."""
    return sorted(dict.fromkeys(findings), key=lambda finding: SEVERITIES.index(finding.severity))
