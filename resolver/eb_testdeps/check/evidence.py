"""Where pytest cannot be asked, only positive evidence stops a build. Not finding a name proves nothing."""

from __future__ import annotations

from dataclasses import replace

from eb_testdeps.check.fixes import Catalogue
from eb_testdeps.check.needs.model import Need, Needs
from eb_testdeps.check.supply.model import ImportFailure, Supply
from eb_testdeps.check.supply.stdlib import was_ever_standard
from eb_testdeps.check.transitive import with_requirements
from eb_testdeps.model.names import may_import_as


def is_known(module: str, is_declared: bool, catalogue: Catalogue) -> bool:
    """Whether a top-level name is known to be a third party's, and not something that the project makes."""
    return is_declared or was_ever_standard(module) or catalogue.knows(module)


def with_doubts(needs: Needs, supply: Supply, catalogue: Catalogue) -> Needs:
    """The needs, with a doubt on each that is neither met nor proven."""
    failed = {failure.module.partition('.')[0] for failure in supply.failures}

    def doubt_about(need: Need) -> str | None:
        if not need.required or supply.can_import(need.name) and need.name not in failed:
            return None
        if not need.plain:
            return 'code runs before that import, and may supply or skip it'
        is_declared = any(may_import_as(entry.requirement.name, need.name) for entry in needs.declared)
        if not need.distribution and need.name not in failed and not is_known(need.name, is_declared, catalogue):
            return 'neither the project nor an easyconfig names such a package, so the build may make it'
        return None

    return replace(needs, imports=tuple(replace(need, doubt=need.doubt or doubt_about(need)) for need in needs.imports))


def is_proven(failure: ImportFailure, supply: Supply) -> bool:
    """Whether an import has failed for want of a package that its own metadata asks for."""
    provider = supply.provider(failure.module.partition('.')[0])
    _, unmet = with_requirements(filter(None, [provider]), {}, supply)
    return any(not entry.found and may_import_as(entry.name, failure.missing or '') for entry in unmet)
