"""Which of a site's modules load which, going by their files. Nothing is loaded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from eb_testdeps.model.names import without_version
from eb_testdeps.supply.site import SiteModule


class ModuleGraph:
    """A module leads to those that its file loads, and in a hierarchy to those that open its folder."""

    def __init__(self, modules: Sequence[SiteModule]) -> None:
        self._modules = modules
        self._by_name: dict[str, list[SiteModule]] = defaultdict(list)
        for module in modules:
            for name in {module.chain[-1], without_version(module.chain[-1])}:
                self._by_name[name].append(module)
        self._direct: dict[SiteModule, list[SiteModule]] = {}

    def loaded_with(self, module: SiteModule) -> set[SiteModule]:
        """The module, and all that comes with it."""
        found, pending = {module}, [module]
        while pending:
            new = set(self._loaded_by(pending.pop())) - found
            found |= new
            pending += new
        return found

    def dependents(self, modules: Collection[SiteModule]) -> list[SiteModule]:
        """Those that load one of these, directly or not."""
        others = (module for module in self._modules if module not in modules)
        return [module for module in others if not self.loaded_with(module).isdisjoint(modules)]

    def _loaded_by(self, module: SiteModule) -> list[SiteModule]:
        if module not in self._direct:
            self._direct[module] = list(self._resolved(module))
        return self._direct[module]

    def _resolved(self, module: SiteModule) -> Iterator[SiteModule]:
        """In a hierarchy, a name stands for the module on the same branch. One without a version may be any version."""
        parents = set(module.chain[:-1])
        for name in (*module.chain[:-1], *module.loads):
            namesakes = self._by_name.get(name, [])
            yield from [each for each in namesakes if parents.issuperset(each.chain[:-1])] or namesakes
