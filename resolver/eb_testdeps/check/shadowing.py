"""Packages that are there more than once, and the order of modules that lets the right one win."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fixes import Fix, is_older, satisfies
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.names import canonical
from eb_testdeps.support.text import some


def shadow_findings(packages: Iterable[Package], supply: Supply) -> Iterator[Finding]:
    """A warning for each of these packages that hides another version of itself."""
    for package in packages:
        winner, *others = supply.by_name[canonical(package.name)]
        hidden = [other for other in others if other.version and other.version != winner.version]
        if hidden and winner.version:
            message = f'{winner} {"wins" if winner.location else "should win"} over {some(map(str, hidden))}'
            evidence = tuple(f'{p.version} in {p.location}' for p in (winner, *hidden) if p.location)
            fixes = (_new_order(other, winner) for other in hidden if is_older(winner.version, other.version))
            yield Finding(Code.SHADOWED, WARNING, message, winner.name, evidence=evidence, fix=next(fixes, None))


def fix_by_order(name: str, specifier: SpecifierSet, supply: Supply) -> Fix | None:
    """The fix for a package that is out of range, if it hides a version that is not."""
    same = supply.by_name.get(canonical(name), [])
    fitting = next((other for other in same[1:] if other.version and satisfies(other.version, specifier)), None)
    if fitting is None:
        return None
    winner = same[0]
    order = (winner.owner, fitting.owner) if winner.owner and fitting.owner else ()
    return Fix(f'{name} {fitting.version} is there, but hidden: {_new_order(fitting, winner)}', order=order)


def hidden_companions(used: Iterable[Package], supply: Supply) -> list[Package]:
    """The packages that hide a newer version, which the easyconfig of a used package installs along with it.

    An easyconfig does not list what its package requires. But pytest's has a pluggy because pytest needs that one.
    """
    owners = {package.owner for package in used if not package.location and _has_own_easyconfig(package)}
    return [
        winner
        for winner, *hidden in supply.by_name.values()
        if any(other.owner in owners and is_older(winner.version, other.version) for other in hidden)
    ]


def _has_own_easyconfig(package: Package) -> bool:
    return canonical((package.owner or '').partition('/')[0]) == canonical(package.name)


def _new_order(wanted: Package, winner: Package) -> str:
    if wanted.owner and winner.owner:
        rule = 'a later entry wins, and dependencies come after builddependencies'
        return f'load {wanted.owner} after {winner.owner} ({rule})'
    return f'put {wanted.location} before {winner.location} on the import path'
