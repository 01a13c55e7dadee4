"""Decide what counts as proof of a missing package before the build, when pytest cannot be asked.

Only positive evidence may stop a build. That a name is not found proves nothing, since the build may generate it.
"""

from __future__ import annotations

from dataclasses import replace

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.model import Need, Needs
from eb_testdeps.check.supply.model import ImportFailure, Supply
from eb_testdeps.check.supply.stdlib import is_standard_in_some_versions
from eb_testdeps.check.transitive import requirement_closure
from eb_testdeps.model.names import may_import_as


def is_third_party(module: str, is_declared: bool, catalogue: Catalogue) -> bool:
    """Whether a top-level name is known to come from outside the project, so that the build will not generate it."""
    return is_declared or is_standard_in_some_versions(module) or catalogue.knows(module)


def doubt_unproven(needs: Needs, supply: Supply, catalogue: Catalogue) -> Needs:
    """Put a doubt on each required import that is not available, unless it is certain to fail after the build too."""
    broken_names = {failure.top_level_name for failure in supply.failures}
    imports = []
    for need in needs.imports:
        doubt = need.doubt or _doubt_about(need, needs, supply, catalogue, is_broken=need.name in broken_names)
        imports.append(replace(need, doubt=doubt))
    return replace(needs, imports=tuple(imports))


def drop_unproven_failures(supply: Supply) -> Supply:
    """Keep only the import failures of packages that lack a requirement from their own metadata."""
    failures = tuple(failure for failure in supply.failures if _is_for_missing_requirement(failure, supply))
    return replace(supply, failures=failures)


def _doubt_about(need: Need, needs: Needs, supply: Supply, catalogue: Catalogue, is_broken: bool) -> str | None:
    if not need.required:
        return None
    if supply.can_import(need.name) and not is_broken:
        return None
    if not need.plain:
        return 'code runs before that import, and may supply or skip it'
    if need.distribution or is_broken:
        return None
    is_declared = any(may_import_as(declaration.requirement.name, need.name) for declaration in needs.declared)
    if is_third_party(need.name, is_declared, catalogue):
        return None
    return 'neither the project nor an easyconfig names such a package, so the build may make it'


def _is_for_missing_requirement(failure: ImportFailure, supply: Supply) -> bool:
    package = supply.provider(failure.top_level_name)
    if package is None:
        return False
    _, unmet = requirement_closure([package], extras={}, supply=supply)
    missing_names = [requirement.name for requirement in unmet if requirement.found is None]
    return any(may_import_as(name, failure.missing or '') for name in missing_names)
