"""How the requirements that a project declares differ between two of its versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.model.findings import NOTE, Code, Finding
from eb_testdeps.model.names import canonical


def changed_requirements(
    old: Sequence[DeclaredRequirement], new: Sequence[DeclaredRequirement], version: str
) -> Iterator[Finding]:
    """A note for each package that is new, gone or required in another way. `version` is the old version."""
    old_by_package = _by_package(old)
    new_by_package = _by_package(new)
    for name in sorted(old_by_package.keys() | new_by_package.keys()):
        new_entries = new_by_package.get(name, [])
        before = _normalised_text(old_by_package.get(name, []))
        after = _normalised_text(new_entries)
        if before == after:
            continue
        if not before:
            message = f'{after} is new since {version}'
        elif not after:
            message = f'{before} is no longer declared, as it was in {version}'
        else:
            message = f'{after} was {before} in {version}'
        evidence = tuple(entry.cited for entry in new_entries)
        yield Finding(Code.REQUIREMENT_CHANGED, NOTE, message, name, evidence=evidence)


def _by_package(declared: Sequence[DeclaredRequirement]) -> dict[str, list[DeclaredRequirement]]:
    by_package: dict[str, list[DeclaredRequirement]] = {}
    for entry in declared:
        by_package.setdefault(canonical(entry.requirement.name), []).append(entry)
    return by_package


def _normalised_text(entries: Sequence[DeclaredRequirement]) -> str:
    """The requirements on one package, spelt so that equal requirements give the same text."""
    texts = set()
    for entry in entries:
        name = entry.requirement.name
        texts.add(canonical(name) + str(entry.requirement).removeprefix(name))
    return ' and '.join(sorted(texts))
