"""Find packages that are available in several versions, and the order of modules that gives Python the right one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Fix, satisfies
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.names import canonical, version_numbers
from eb_testdeps.support.text import some


def shadow_findings(packages: Iterable[Package], supply: Supply) -> Iterator[Finding]:
    """Yield a warning for each of the packages that hides another version of itself."""
    for package in packages:
        visible, *hidden = supply.by_name[canonical(package.name)]
        other_versions = [copy for copy in hidden if copy.version and copy.version != visible.version]
        if visible.version and other_versions:
            yield _shadow_finding(visible, other_versions)


def fix_by_order(name: str, specifier: SpecifierSet, supply: Supply) -> Fix | None:
    """The fix for a package that is out of range, if it hides a version that is in range."""
    copies = supply.by_name.get(canonical(name))
    if not copies:
        return None
    visible, *hidden = copies
    for copy in hidden:
        if copy.version and satisfies(copy.version, specifier):
            text = f'{name} {copy.version} is there, but hidden: {_reordering_advice(copy, visible)}'
            if visible.owner and copy.owner:
                return Fix(text, order=(visible.owner, copy.owner))
            return Fix(text)
    return None


def shadowing_siblings(used: Iterable[Package], supply: Supply) -> list[Package]:
    """The packages that hide a newer version which the easyconfig of a used package installs alongside it.

    An easyconfig does not list what its package requires. But pytest's has a pluggy because pytest needs that version,
    so an older pluggy in front of it matters.
    """
    owners = set()
    for package in used:
        if not package.is_installed and _has_dedicated_easyconfig(package):
            owners.add(package.owner)

    shadowing = []
    for visible, *hidden in supply.by_name.values():
        if any(copy.owner in owners and _is_newer(copy, than=visible) for copy in hidden):
            shadowing.append(visible)
    return shadowing


def _shadow_finding(visible: Package, hidden: list[Package]) -> Finding:
    verb = 'wins' if visible.is_installed else 'should win'
    message = f'{visible} {verb} over {some(map(str, hidden))}'
    evidence = []
    for copy in (visible, *hidden):
        if copy.is_installed:
            evidence.append(f'{copy.version} in {copy.location}')

    fix = None
    for copy in hidden:
        if _is_newer(copy, than=visible):
            fix = _reordering_advice(copy, visible)
            break
    return Finding(Code.SHADOWED, WARNING, message, visible.name, evidence=tuple(evidence), fix=fix)


def _is_newer(package: Package, than: Package) -> bool:
    if not package.version or not than.version:
        return False
    return version_numbers(package.version) > version_numbers(than.version)


def _has_dedicated_easyconfig(package: Package) -> bool:
    software = (package.owner or '').partition('/')[0]
    return canonical(software) == canonical(package.name)


def _reordering_advice(wanted: Package, visible: Package) -> str:
    if wanted.owner and visible.owner:
        rule = 'a later entry wins, and dependencies come after builddependencies'
        return f'load {wanted.owner} after {visible.owner} ({rule})'
    return f'put {wanted.location} before {visible.location} on the import path'
