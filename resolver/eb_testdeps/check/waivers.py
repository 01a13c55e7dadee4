"""Apply `waived_requirements`: the packages whose findings the easyconfig's author has accepted, each with a reason."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from eb_testdeps.model.findings import NOTE, WARNING, Code, Finding, ranked
from eb_testdeps.model.names import canonical, spellings


def waive(findings: Iterable[Finding], waivers: Mapping[str, str], report_unused: bool) -> list[Finding]:
    """Replace each waived finding by a note.

    With `report_unused`, also warn of each waiver that matches no finding. That is only reliable if the check has seen
    all the tests.
    """
    result = []
    used_waivers = set()
    for finding in findings:
        waiver = _waiver_for(finding.package, waivers)
        if waiver is None:
            result.append(finding)
            continue
        used_waivers.add(waiver)
        message = f'{finding.package} is waived: {waivers[waiver]}'
        result.append(Finding(Code.WAIVED, NOTE, message, finding.package, evidence=(finding.message,)))

    if report_unused:
        for waiver, reason in waivers.items():
            if waiver not in used_waivers:
                message = f'the waiver for {waiver} no longer applies (it says: {reason})'
                fix = 'remove it from waived_requirements'
                result.append(Finding(Code.STALE_WAIVER, WARNING, message, waiver, fix=fix))
    return ranked(result)


def is_waived(package: str, waivers: Mapping[str, str]) -> bool:
    """Whether a waiver covers a distribution or an import name."""
    return _waiver_for(package, waivers) is not None


def _waiver_for(package: str | None, waivers: Mapping[str, str]) -> str | None:
    """The key of the first waiver that covers a package. Either may use the distribution's name or the import name."""
    if not package:
        return None
    for waiver in waivers:
        if canonical(waiver) in spellings(package) or canonical(package) in spellings(waiver):
            return waiver
    return None
