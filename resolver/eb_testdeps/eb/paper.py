"""`check EASYCONFIG`: against its dependencies' easyconfigs, with nothing installed."""

from __future__ import annotations

from dataclasses import replace

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.lookups import ExactLookup
from eb_testdeps.errors import about
from eb_testdeps.findings import NOTE, Code, Finding, ranked
from eb_testdeps.run.as_command import idle_settings


def check_easyconfig(path: str, source: str | None = None) -> list[Finding]:
    """The findings for all its tests. `source` takes the place of the main package's own."""
    easyconfig = Easyconfig.parse(path)
    with about(path):
        easyconfig.refuse_misplaced_parameters()
        targets = [target for target in easyconfig.targets if target.is_tested()]
    if not targets:
        message = 'it runs no Python tests, so there is nothing to check'
        return [Finding(Code.UNTESTED, NOTE, message, easyconfig=easyconfig.file_name)]
    closure, main = easyconfig.closure(ExactLookup()), easyconfig.main_among(targets)
    findings = closure.findings
    for target in targets:
        found = easyconfig.check(target, closure, source if target is main else None)
        prefix = f'{target.name}: ' if len(targets) > 1 else ''
        findings += [
            replace(each, message=prefix + each.message) for each in (*idle_settings(target.settings()), *found)
        ]
    return [replace(finding, easyconfig=easyconfig.file_name) for finding in ranked(findings)]
