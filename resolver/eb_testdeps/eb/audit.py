"""Audit easyconfigs on all cores: first each one by itself, then the tested ones against their dependencies."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from eb_testdeps.audit.defects import command_defects
from eb_testdeps.eb.catalogue import toolchains_below
from eb_testdeps.eb.paper import check_target
from eb_testdeps.eb.quick_closure import QuickResolver
from eb_testdeps.eb.recipes import kind_of, read_parameters, robot_index, robot_path, well_formed
from eb_testdeps.eb.sources import Finder, source_name
from eb_testdeps.eb.targets import Target, ours_among, refuse_misplaced, targets_of
from eb_testdeps.errors import InputError
from eb_testdeps.findings import ERROR, WARNING, Code, Finding, ranked, undecided
from eb_testdeps.parallel import Progress, in_parallel
from eb_testdeps.run.as_command import idle_settings
from eb_testdeps.shell.reader import read_command
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.supply.paper import on_paper
from eb_testdeps.supply.recipe import Recipe, dependency_entries, summarise
from eb_testdeps.verdict.fixes import Catalogue
from eb_testdeps.verdict.transitive import shadow_findings

#: How an easyconfig is tested, from the best.
STATES = ('pytest', 'another command', 'its easyblock', 'only seemingly', 'untested', 'not Python', 'unreadable')


@dataclass
class Audited:
    path: str
    name: str = ''
    toolchain: str = ''
    #: Its file name; its path, where two have that name.
    label: str = ''
    state: str = 'unreadable'
    findings: list[Finding] = field(default_factory=list)
    #: It runs pytest, and its source is not in the source path.
    lacks_source: bool = False


def _read(path: str) -> tuple[dict[str, Any], Recipe, list[Target]]:
    parameters = read_parameters(path)
    recipe = summarise(path, parameters, kind_of)
    return parameters, recipe, targets_of(parameters, recipe) if recipe.contents else []


def _broken(path: str, error: InputError) -> Finding:
    return Finding(Code.BAD_EASYCONFIG, ERROR, str(error) if path in str(error) else f'{path}: {error}')


def look_at(path: str) -> Audited:
    """What the file alone tells."""
    audited = Audited(path, name=os.path.basename(path).partition('-')[0])
    try:
        with well_formed(path):
            parameters, recipe, targets = _read(path)
            audited.name, audited.toolchain = recipe.name, '/'.join(recipe.toolchain)
            if 'test_paths' in parameters or any(target.is_ours for target in targets):
                knows_ours = (
                    parameters.get('easyblock') == 'PytestBundle'
                    or targets
                    and targets[0].index is None
                    and targets[0].is_ours
                )
                given = [key for key in ours_among(parameters) if key in parameters]
                refuse_misplaced(parameters, [] if knows_ours else given, targets)
            states = [_of_target(target, parameters, audited) for target in targets]
            if (
                not targets
                or targets[0].index is not None
                and kind_of(parameters.get('easyblock'), recipe.name) != 'bundle'
            ):
                states += _of_other_easyblock(parameters, audited)
            audited.state = min(states, key=STATES.index, default='not Python')
    except InputError as error:
        audited.findings = [_broken(path, error)]
    return audited


def _of_target(target: Target, parameters: Mapping[str, Any], audited: Audited) -> str:
    runtest = target.options.get('runtest')
    if target.is_skipped:
        return 'untested'
    if target.own_tests and not isinstance(runtest, str):
        return 'its easyblock'
    ours_have_none = not (
        target.is_ours and (target.options.get('test_paths') is not None or target.options.get('test_groups'))
    )
    # At the top of a CMake easyconfig, say, runtest = True is for that easyblock, although it reaches the extensions.
    for_another = parameters.get('runtest') is True and not kind_of(parameters.get('easyblock'), parameters['name'])
    if runtest is True and ours_have_none and not for_another:
        message = 'runtest = True is the default and names no command, so no test runs'
        audited.findings.append(
            Finding(Code.NO_TEST_COMMAND, WARNING, message, fix="give the command, such as 'pytest'")
        )
        return 'only seemingly'
    if runtest and not isinstance(runtest, (str, bool)) and ours_have_none:
        message = f'runtest is a {type(runtest).__name__}, which EasyBuild skips without a word'
        fix = 'make it a string' + ('; remove the comma at the end of its value' * isinstance(runtest, tuple))
        audited.findings.append(Finding(Code.RUNTEST_IGNORED, ERROR, message, fix=fix))
        if not isinstance(runtest, tuple) or len(runtest) > 1:
            return 'only seemingly'
    settings = target.settings()
    if not settings.has_tests:
        return 'untested'
    command = target.suite(None).command
    audited.findings += [*command_defects(command)] if settings.shell_string else []
    audited.findings += [finding for finding in idle_settings(settings) if finding.code != Code.RUNTEST_IGNORED]
    if command.calls:
        name = source_name(target)
        audited.lacks_source |= not (name and Finder(audited.path, parameters['name']).find(name))
    discarded = (
        any(finding.code in (Code.STATUS_IGNORED, Code.NO_TEST_COMMAND) for finding in audited.findings)
        and not target.is_ours
    )
    return (
        'only seemingly'
        if settings.runtest_was_tuple or discarded
        else 'pytest'
        if command.calls
        else 'another command'
    )


def _of_other_easyblock(parameters: Mapping[str, Any], audited: Audited) -> Iterator[str]:
    """Software that is built with make or CMake may be tested with pytest all the same."""
    parts = [parameters.get(key) for key in ('pretestopts', 'test_cmd', 'runtest', 'testopts')]
    if parameters.get('runtest') or parameters.get('test_cmd'):
        text = ' '.join(part for part in parts if isinstance(part, str))
        command = read_command(
            re.sub(r'%\(\w+\)s', UNKNOWN, text.replace('%(python)s', 'python')), '/', {}, unset=UNKNOWN
        )
        if command.calls:
            audited.findings += command_defects(command)
            yield 'pytest'


@functools.cache
def _resolver(folders: tuple[str, ...]) -> QuickResolver:
    return QuickResolver(folders)


def _against_dependencies(folders: tuple[str, ...], audited: Audited) -> Audited:
    path = audited.path
    try:
        with well_formed(path):
            parameters, recipe, targets = _read(path)
            closure = _resolver(folders).closure(parameters)
            entries = (
                entry for key in ('builddependencies', 'dependencies') for entry in dependency_entries(parameters, key)
            )
            python = next((dependency.version for dependency in closure.recipes if dependency.name == 'Python'), None)
            toolchains = functools.partial(toolchains_below, *recipe.toolchain)
            catalogue = Catalogue(
                robot_index, toolchains, python, building=recipe.name, present={e[0]: e[1] for e in entries}
            )
            findings = [undecided(f'{gap}, so what it brings is not known') for gap in closure.gaps]
            for target in targets:
                has_command = isinstance(target.options.get('runtest'), (str, tuple)) or target.is_ours
                if has_command and not target.is_skipped and target.suite(None).command.calls:
                    findings += check_target(target, closure, catalogue, Finder(path, recipe.name))
            supply = on_paper(closure.recipes, recipe.packages)
            findings = [finding for finding in findings if finding.code != Code.SHADOWED]
            findings += shadow_findings((same[0] for same in supply.by_name.values()), supply)
    except InputError as error:
        findings = [] if any(f.code == Code.RUNTEST_IGNORED for f in audited.findings) else [_broken(path, error)]
    return replace(audited, findings=[*audited.findings, *findings])


def check_tested(audits: Sequence[Audited], trees: Sequence[str], progress: Progress) -> list[Audited]:
    """`trees` are the audited folders, whose easyconfigs may depend on one another."""
    tested = [audited for audited in audits if audited.state in ('pytest', 'only seemingly', 'another command')]
    folders = tuple(dict.fromkeys([*trees, *robot_path()]))
    if len(tested) > 1:  # once, before the workers each would
        robot_index()
        _resolver(folders)
    checked = {a.path: a for a in in_parallel(functools.partial(_against_dependencies, folders), tested, progress)}
    doubled = Counter(os.path.basename(audited.path) for audited in audits)
    results = [checked.get(audited.path, audited) for audited in audits]
    for audited in results:
        name = os.path.basename(audited.path)
        audited.label = name if doubled[name] == 1 else os.path.relpath(audited.path)
        audited.findings = [replace(finding, easyconfig=audited.label) for finding in ranked(audited.findings)]
    return results
