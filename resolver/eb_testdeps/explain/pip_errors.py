"""Name the cause and the fix when EasyBuild's `pip check` or `pip list` has failed a build."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.supply.model import Package
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.support.text import some


class _PipListError(NamedTuple):
    """One of the errors that EasyBuild finds in the output of `pip list`."""

    #: Words from the line that EasyBuild prints in front of the packages.
    heading: str
    description: str
    fix: str


_PIP_LIST_ERRORS = (
    _PipListError(
        heading="version of '0.0.0'",
        description='these packages have the version 0.0.0',
        fix='add what gives them their version to builddependencies, such as setuptools-scm or poetry, or install '
        'their wheels; if they have none, name them in unversioned_packages. For packages of the system, pass '
        'eb --ignore-pip-unversioned-pkgs',
    ),
    _PipListError(
        heading='with a wrong name',
        description='these extensions are not among the packages',
        fix='give each the name that `pip list` shows',
    ),
    _PipListError(
        heading='with a wrong version',
        description='these extensions are installed with another version',
        fix='give each the version that `pip list` shows, or the source of the version that is meant',
    ),
)
_PACKAGES_SHOWN = 10
#: Each takes up to three lines, and all of `explain` is to fit in twenty.
_REQUIREMENTS_SHOWN = 5
#: Up to so many have five lines each.
_REQUIREMENTS_WITH_ALL_LINES = 3
_NOT_INSTALLED = re.compile(r'\S+ \S+ requires (?P<requirement>.+), which is not installed\.?')
_WRONG_VERSION = re.compile(
    r'\S+ \S+ (?:has requirement|requires) (?P<requirement>.+), but you have \S+ (?P<version>\S*\w).*'
)
_SYSTEM_PYTHON = re.compile(r'`(/usr)?(/local)?/bin/python')
_PACKAGE_LINE = re.compile(r"[\w.-]+( \S+)?( \(.*'pip list' output.*\))?")


@dataclass
class _UnmetRequirement:
    """All that `pip check` says about one required package."""

    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    lines: list[str] = field(default_factory=list)


def pip_findings(lines: Sequence[str], catalogue: Callable[[], Catalogue]) -> list[Finding]:
    """The findings for the lines of an error; none if the error is not about pip."""
    lines = [line.strip() for line in lines]
    findings = list(_pip_check_findings(lines, catalogue))
    if lines and _SYSTEM_PYTHON.search(lines[0]):
        fix = "that is the system's Python: unless the package is the recipe's own, fix it with the system's tools"
        findings = [replace(finding, fix=fix, entry=None) for finding in findings]
    findings += _pip_list_findings(lines)
    return findings


def _pip_check_findings(lines: Sequence[str], catalogue: Callable[[], Catalogue]) -> Iterator[Finding]:
    """An error for each package that is missing or has the wrong version, and one for all unsupported wheels."""
    unmet_by_name = _unmet_requirements(lines)
    names = list(unmet_by_name)
    for name in names[:_REQUIREMENTS_SHOWN]:
        unmet = unmet_by_name[name]
        wrong_version = _WRONG_VERSION.fullmatch(unmet.lines[0])
        if wrong_version:
            fix = catalogue().fix_for_version(Package(name, wrong_version['version']), unmet.specifier, runtime=True)
        else:
            fix = catalogue().fix(name, None, unmet.specifier, runtime=True, is_declared=True)
        message = f'`pip check` failed: {unmet.lines[0]}'
        evidence = tuple(unmet.lines[1:4])
        if len(names) > _REQUIREMENTS_WITH_ALL_LINES:
            evidence = evidence[:1]
        yield Finding(Code.PIP_CHECK, ERROR, message, name, evidence=evidence, fix=fix.text, entry=fix.entry)
    if len(names) > _REQUIREMENTS_SHOWN:
        yield Finding(Code.PIP_CHECK, ERROR, f'`pip check` also wants {some(names[_REQUIREMENTS_SHOWN:], 50)}')

    unsupported = [line for line in lines if line.endswith('is not supported on this platform')]
    if unsupported:
        fix_text = 'install it from its source, or from a wheel for this Python and processor'
        yield Finding(Code.PIP_CHECK, ERROR, f'`pip check` failed: {some(unsupported)}', fix=fix_text)


def _unmet_requirements(lines: Sequence[str]) -> dict[str, _UnmetRequirement]:
    unmet_by_name: dict[str, _UnmetRequirement] = {}
    for line in lines:
        requirement = _requirement_in(line)
        if requirement is not None:
            unmet = unmet_by_name.setdefault(requirement.name, _UnmetRequirement())
            unmet.specifier &= requirement.specifier
            unmet.lines.append(line.rstrip('.'))
    return unmet_by_name


def _requirement_in(line: str) -> Requirement | None:
    match = _NOT_INSTALLED.fullmatch(line) or _WRONG_VERSION.fullmatch(line)
    if match is None:
        return None
    try:
        return Requirement(match['requirement'])
    except InvalidRequirement:
        return None


def _pip_list_findings(lines: Sequence[str]) -> Iterator[Finding]:
    for index, line in enumerate(lines):
        for error in _PIP_LIST_ERRORS:
            if error.heading in line:
                packages = itertools.takewhile(_PACKAGE_LINE.fullmatch, lines[index + 1 :])
                message = f'`pip list` shows that {error.description}: {some(packages, _PACKAGES_SHOWN)}'
                yield Finding(Code.PIP_CHECK, ERROR, message, fix=error.fix)
        if line.startswith("Package '") and 'in unversioned_packages' in line:
            first_sentence = line.partition('. ')[0]
            fix = 'remove it from unversioned_packages, or spell it as `pip list` does'
            yield Finding(Code.PIP_CHECK, ERROR, first_sentence, fix=fix)
