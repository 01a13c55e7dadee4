"""How the requirements that a project declares differ between two of its versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eb_testdeps.check.needs.model import Declared
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.names import canonical


def changed_requirements(old: Sequence[Declared], new: Sequence[Declared], version: str) -> Iterator[Finding]:
    """A note for each package that is new, gone or asked for in another way. `version` is that of the `old` ones."""
    then, now = _by_package(old), _by_package(new)
    for name in sorted(then.keys() | now.keys()):
        before, after = _stated(then.get(name, ())), _stated(now.get(name, ()))
        if before == after:
            continue
        if not before:
            message = f'{after} is new since {version}'
        elif not after:
            message = f'{before} is no longer declared, as it was in {version}'
        else:
            message = f'{after} was {before} in {version}'
        evidence = tuple(each.cited for each in now.get(name, ()))
        yield Finding(Code.REQUIREMENT_CHANGED, NOTE, message, name, evidence=evidence)


def _by_package(declared: Sequence[Declared]) -> dict[str, list[Declared]]:
    found: dict[str, list[Declared]] = {}
    for entry in declared:
        found.setdefault(canonical(entry.requirement.name), []).append(entry)
    return found


def _stated(entries: Sequence[Declared]) -> str:
    """All that is said of one package, spelt so that the same requirements give the same text."""
    requirements = (entry.requirement for entry in entries)
    return ' and '.join(sorted({canonical(each.name) + str(each).removeprefix(each.name) for each in requirements}))
