"""The cause and the fix when EasyBuild's `pip check` or `pip list` has failed a build."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from packaging.requirements import InvalidRequirement, Requirement

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.model.findings import ERROR, Code, Finding
from eb_testdeps.support.text import some

_SHOWN = 10
_MISSING = re.compile(r'\S+ \S+ requires (?P<wanted>.+), which is not installed\.?')
_CONFLICT = re.compile(r'\S+ \S+ (?:has requirement|requires) (?P<wanted>.+), but you have \S+ \S+.*')
_SYSTEM_PYTHON = re.compile(r'`(/usr)?(/local)?/bin/python')
_LISTED = re.compile(r"[\w.-]+( \S+)?( \(.*'pip list' output.*\))?")
#: What EasyBuild says in front of a list of packages; our words for it; and the fix.
_OF_PIP_LIST = (
    (
        "version of '0.0.0'",
        'these packages have the version 0.0.0',
        'add what gives them their version to builddependencies, such as setuptools-scm or poetry, or install their '
        'wheels; if they have none, name them in unversioned_packages. For packages of the system, pass '
        'eb --ignore-pip-unversioned-pkgs',
    ),
    ('with a wrong name', 'these extensions are not among the packages', 'give each the name that `pip list` shows'),
    (
        'with a wrong version',
        'these extensions are installed with another version',
        'give each the version that `pip list` shows, or the source of the version that is meant',
    ),
)


def pip_findings(lines: Sequence[str], catalogue: Callable[[], Catalogue]) -> list[Finding]:
    """Nothing if these lines of an error are about something else."""
    lines = [line.strip() for line in lines]
    unmet = list(_of_pip_check(lines, catalogue))
    if any(map(_SYSTEM_PYTHON.search, lines[:1])):
        fix = "that is the system's Python: unless the package is the recipe's own, mend it with the system's tools"
        unmet = [replace(finding, fix=fix, entry=None) for finding in unmet]
    return [*unmet, *_of_pip_list(lines)]


def _of_pip_check(lines: Sequence[str], catalogue: Callable[[], Catalogue]) -> Iterator[Finding]:
    """One error for each package that is wanted."""
    unmet: dict[str, tuple[Requirement, list[str]]] = {}
    for line in lines:
        if wanted := _wanted(line):
            known, told = unmet.setdefault(wanted.name, (wanted, []))
            known.specifier &= wanted.specifier
            told.append(line.rstrip('.'))
    for name, (wanted, (first, *others)) in list(unmet.items())[:_SHOWN]:
        fix = catalogue().fix(name, None, wanted.specifier, runtime=True, is_declared=True)
        message = f'`pip check` failed: {first}'
        yield Finding(Code.PIP_CHECK, ERROR, message, name, evidence=tuple(others[:3]), fix=fix.text, entry=fix.entry)
    if len(unmet) > _SHOWN:
        yield Finding(Code.PIP_CHECK, ERROR, f'`pip check` also wants {some(list(unmet)[_SHOWN:], 50)}')
    if unsupported := [line for line in lines if line.endswith('is not supported on this platform')]:
        remedy = 'install it from its source, or from a wheel for this Python and processor'
        yield Finding(Code.PIP_CHECK, ERROR, f'`pip check` failed: {some(unsupported)}', fix=remedy)


def _wanted(line: str) -> Requirement | None:
    match = _MISSING.fullmatch(line) or _CONFLICT.fullmatch(line)
    try:
        return Requirement(match['wanted']) if match else None
    except InvalidRequirement:
        return None


def _of_pip_list(lines: Sequence[str]) -> Iterator[Finding]:
    for place, line in enumerate(lines):
        for words, what, fix in _OF_PIP_LIST:
            if words in line:
                yield Finding(
                    Code.PIP_CHECK, ERROR, f'`pip list` shows that {what}: {_listed(lines[place + 1 :])}', fix=fix
                )
        if line.startswith("Package '") and 'in unversioned_packages' in line:
            fix = 'remove it from unversioned_packages, or spell it as `pip list` does'
            yield Finding(Code.PIP_CHECK, ERROR, line.partition('. ')[0], fix=fix)


def _listed(lines: Sequence[str]) -> str:
    """The packages at the start of some lines."""
    end = next((place for place, line in enumerate(lines) if not _LISTED.fullmatch(line)), len(lines))
    return some(lines[:end], _SHOWN)
