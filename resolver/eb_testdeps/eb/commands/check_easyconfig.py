"""`check EASYCONFIG`: against its dependencies' easyconfigs, with nothing installed.

`check` for an easyconfig that runs no tests: its packages' own requirements, and what testing them would need.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace

from eb_testdeps.check.checks import check_from_easyconfigs
from eb_testdeps.check.needs.declared.changes import changed_requirements
from eb_testdeps.check.needs.declared.lookup import read_declared
from eb_testdeps.check.needs.model import Declared
from eb_testdeps.check.needs.search import tests_in_source
from eb_testdeps.check.pip_check import own_requirements
from eb_testdeps.check.supply.easyconfigs import supply_from_easyconfigs
from eb_testdeps.check.supply.recipe import stated_modulename
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import Prepared, prepare, source_name
from eb_testdeps.eb.easyconfig.targets import BUILD_COMMANDS, Target
from eb_testdeps.model.findings import NOTE, Code, Finding, ranked, undecided
from eb_testdeps.model.names import canonical, import_name
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.text import count, some

_ABSENCES = (Code.MISSING_REQUIRED, Code.MISSING_OPTIONAL, Code.UNDECIDED)


class UntestedCheck:
    """For one easyconfig that installs Python packages."""

    def __init__(self, easyconfig: Easyconfig) -> None:
        self._easyconfig, lookup = easyconfig, ExactLookup()
        self._in_build, self._installed = easyconfig.closure(lookup), easyconfig.closure(lookup, with_build=False)
        self._catalogue = easyconfig.catalogue(self._in_build.python)

    def findings(self, source: str | None) -> list[Finding]:
        """`source` takes the place of the main package's own."""
        easyconfig, targets = self._easyconfig, self._easyconfig.targets
        findings = [Finding(Code.UNTESTED, NOTE, 'it runs no Python tests')]
        unread: list[str] = []
        for target in targets:
            given = source if target is easyconfig.main_among(targets) else None
            path, prefix = given or easyconfig.finder.source_of(target), f'{target.name}: ' if targets[1:] else ''
            try:
                own = self._of_source(target, path) if path else []
            except InputError as error:
                if given:
                    raise
                own = [undecided(f'its requirements are not checked: {error}')]
            findings += [replace(finding, message=prefix + finding.message) for finding in own]
            if not path and (name := source_name(target)):
                unread.append(name)
        if unread:
            finding = undecided(f'requirements are not checked, for want of the source {some(unread)}')
            findings.append(replace(finding, fix='run `eb --fetch`, or `eb-testdeps check` with --source'))
        return findings

    def _of_source(self, target: Target, path: str) -> list[Finding]:
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            prepared = prepare(target, path, self._easyconfig.finder, scratch)
            own = list(self._own_requirements(target, prepared))
            said = {canonical(finding.package) for finding in own if finding.package}
            others = [each for each in self._for_tests(target, prepared) if canonical(each.package or '') not in said]
            return [*own, *others, *prepared.findings]

    def _own_requirements(self, target: Target, prepared: Prepared) -> Iterator[Finding]:
        """The sanity check comes after all extensions, and has no build dependency."""
        easyconfig, declarations = self._easyconfig, read_declared(prepared.root, ())
        supply = supply_from_easyconfigs(self._installed.recipes, easyconfig.recipe.packages, self._installed.gaps)
        # An extension can turn it on for the whole bundle, but not off.
        is_enforced = easyconfig.parameters.get('sanity_pip_check') or target.options.get('sanity_pip_check')
        doubt_about = functools.partial(self._why_not_required, target, prepared)
        catalogue = replace(self._catalogue, present={each.name: each.version for each in self._installed.recipes})
        yield from declarations.problems
        yield from own_requirements(declarations.declared, supply, catalogue, doubt_about, bool(is_enforced))

    def _why_not_required(self, target: Target, prepared: Prepared, entry: Declared) -> str | None:
        """Recipes often edit the requirements that they cannot meet."""
        commands = [key for key in (*BUILD_COMMANDS, 'postinstallcmds') if target.options.get(key)]
        if commands or self._easyconfig.parameters.get('postinstallcmds'):
            return f'{next(iter(commands), "postinstallcmds")} may change that'
        if prepared.findings or target.options.get('patches') and entry.where.startswith('PKG-INFO'):
            return 'a patch may change that'
        return f'{target.easyblock_name} may change that' if target.easyblock_name.startswith('EB_') else None

    def _for_tests(self, target: Target, prepared: Prepared) -> Iterator[Finding]:
        """Nothing here can stop the build, so all are notes."""
        paths = tests_in_source(prepared.root, [import_name(target.name, stated_modulename(target.options))])
        if not paths:
            yield Finding(Code.UNTESTED, NOTE, 'its source has no tests')
            return
        command = {'runtest': shlex.join(['pytest', *paths]).replace('%', '%%'), 'pretestopts': '', 'testopts': ''}
        suite = replace(target, options={**target.options, **command}).suite(prepared.root, prepared.edits)
        supply = supply_from_easyconfigs(self._in_build.recipes, target.promised, self._in_build.gaps)
        checked = check_from_easyconfigs(suite, supply, self._catalogue, {})
        message = f'its source has {count(len(checked.needs.test_files), "test file")}, in {some(paths, 6)}'
        fix = 'run them with `eb-testdeps test`; `eb-testdeps update` then writes that into the easyconfig'
        yield Finding(Code.SUITE_FOUND, NOTE, message, fix=fix)
        for finding in checked.findings:
            if finding.code in _ABSENCES and finding.package:
                yield replace(finding, code=Code.WOULD_NEED, severity=NOTE, message=f'for testing, {finding.message}')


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
