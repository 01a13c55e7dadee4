"""`check EASYCONFIG`: against its dependencies' easyconfigs, with nothing installed."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from eb_testdeps.check.needs.declared.changes import changed_requirements
from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.model import Declared
from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.lookups import ExactLookup
from eb_testdeps.eb.sources import prepare
from eb_testdeps.eb.targets import Target
from eb_testdeps.eb.untested import UntestedCheck
from eb_testdeps.model.findings import NOTE, Code, Finding, ranked
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.support.errors import InputError, about


def check_easyconfig(path: str, source: str | None = None) -> list[Finding]:
    """The findings for all its tests. `source` takes the place of the main package's own."""
    easyconfig = Easyconfig.parse(path)
    with about(path):
        easyconfig.refuse_misplaced_parameters()
        targets = [target for target in easyconfig.targets if target.is_tested()]
    if targets:
        findings = _of_tests(easyconfig, targets, source)
    elif easyconfig.targets:
        findings = UntestedCheck(easyconfig).findings(source)
    else:
        findings = [Finding(Code.UNTESTED, NOTE, 'it installs no Python package, so there is nothing to check')]
    return [replace(finding, easyconfig=easyconfig.file_name) for finding in ranked(findings)]


def _of_tests(easyconfig: Easyconfig, targets: Sequence[Target], source: str | None) -> list[Finding]:
    closure, main = easyconfig.closure(ExactLookup()), easyconfig.main_among(targets)
    findings = closure.findings
    for target in targets:
        found = easyconfig.check(target, closure, source if target is main else None)
        if source and target is main:
            found += _since_own_version(easyconfig, target, source)
        prefix = f'{target.name}: ' if len(targets) > 1 else ''
        findings += [
            replace(each, message=prefix + each.message) for each in (*idle_settings(target.settings()), *found)
        ]
    return findings


def _since_own_version(easyconfig: Easyconfig, target: Target, source: str) -> list[Finding]:
    """What `source` declares otherwise than the easyconfig's own. Nothing if that is not at hand, or unreadable."""
    own = easyconfig.finder.source_of(target)
    if not own or os.path.samefile(own, source):
        return []
    with contextlib.suppress(InputError):
        old, new = (_declared(easyconfig, target, path) for path in (own, source))
        return list(changed_requirements(old, new, target.version))
    return []


def _declared(easyconfig: Easyconfig, target: Target, path: str) -> Sequence[Declared]:
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        root = prepare(target, path, easyconfig.finder, scratch).root
        return read_declared(root, target.settings().requirements).declared
