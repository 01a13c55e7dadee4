"""Check an easyconfig against its dependencies' easyconfigs, with nothing installed."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace

from eb_testdeps.eb.catalogue import catalogue_for
from eb_testdeps.eb.closure import Closure, closure_of, parse, recipe_of
from eb_testdeps.eb.recipes import well_formed
from eb_testdeps.eb.sources import Finder, prepare, source_name
from eb_testdeps.eb.targets import Target, parameters_of, refuse_misplaced, targets_of
from eb_testdeps.errors import InputError
from eb_testdeps.findings import NOTE, Code, Finding, ranked, undecided
from eb_testdeps.names import canonical
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.supply.paper import on_paper
from eb_testdeps.verdict.check import check_on_paper
from eb_testdeps.verdict.fixes import Catalogue


def tested(targets: Sequence[Target]) -> list[Target]:
    return [t for t in targets if not t.is_skipped and (t.settings().has_tests or t.own_tests)]


def main_target(targets: Sequence[Target], software: str) -> Target:
    """The one that a source given by hand is for."""
    return next((target for target in targets if canonical(target.name) == canonical(software)), targets[-1])


def check_easyconfig(path: str, source: str | None = None) -> list[Finding]:
    easyconfig = parse(path)
    parameters = parameters_of(easyconfig)
    try:
        with well_formed(path):
            everything = targets_of(parameters, recipe_of(easyconfig), easyconfig.template_values)
            refuse_misplaced(parameters, easyconfig.unknown_keys, everything)
            targets = tested(everything)
    except InputError as error:
        raise InputError(str(error) if path in str(error) else f'{path}: {error}') from error
    findings = (
        [] if targets else [Finding(Code.UNTESTED, NOTE, 'it runs no Python tests, so there is nothing to check')]
    )
    closure = closure_of(easyconfig) if targets else Closure()
    python = next((recipe.version for recipe in closure.recipes if recipe.name == 'Python'), None)
    catalogue, finder = catalogue_for(easyconfig, python), Finder(path, easyconfig['name'])
    findings += [undecided(f'{gap}, so what it brings is not known') for gap in closure.gaps]
    for target in targets:
        given = source if target is main_target(targets, easyconfig['name']) else None
        with well_formed(path):
            found = [*idle_settings(target.settings()), *check_target(target, closure, catalogue, finder, given)]
        findings += [replace(f, message=f'{target.name}: {f.message}') if targets[1:] else f for f in found]
    return [replace(finding, easyconfig=os.path.basename(path)) for finding in ranked(findings)]


def check_target(
    target: Target, closure: Closure, catalogue: Catalogue, finder: Finder, source: str | None = None
) -> list[Finding]:
    supply, waivers = on_paper(closure.recipes, target.promised, closure.gaps), target.settings().waivers
    name = source_name(target)
    path = source or name and finder.find(name)
    reason, fix = 'the source is not in the source path', 'run `eb --fetch`, or `eb-testdeps check` with --source'
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        try:
            if path:
                prepared = prepare(target, path, finder, scratch)
                checked = check_on_paper(target.suite(prepared.root, prepared.view), supply, catalogue, waivers)
                return [*checked.findings, *prepared.findings]
        except InputError as error:
            if source:
                raise
            reason = str(error)
    unread = replace(undecided(f"the tests' imports are not checked: {reason}", evidence=filter(None, [name])), fix=fix)
    return [unread, *check_on_paper(target.suite(None), supply, catalogue, waivers).findings]
