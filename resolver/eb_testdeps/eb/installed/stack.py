"""Choose the packages for `test --all` and `test --dependents`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from eb_testdeps.audit.model import Filter
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.eb.easyconfig.multi_deps import iterations_to_test
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.model.names import without_version
from eb_testdeps.retest.stack.plan import PlannedPackage
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count, did_you_mean

#: Two modules that load different versions of one of these are of different generations.
_FOUNDATIONS = ('GCCcore', 'Python')


@dataclass(frozen=True)
class ModuleChoice:
    """Which modules to test."""

    #: Only the modules that load one of these; none for all.
    dependents_of: Sequence[str] = ()
    #: For the name of the software, of its module, or of a package in it.
    filter: Filter = Filter()
    #: The modules of --with.
    swaps: Sequence[str] = ()


def entries_for(wish: ModuleChoice, site: Site, say: Callable[[str], None]) -> list[PlannedPackage]:
    """The Python packages of those modules. Raises InputError if there is none."""
    modules = site.modules
    for name in wish.filter.names:
        _refuse_if_unknown(name, site)
    if wish.dependents_of:
        modules = site.graph.dependents({each for name in wish.dependents_of for each in _called(name, site)})
    by_name = {module.name: module for module in reversed(modules)}  # the first on the module path counts
    packages = {module: list(_packages_of(module, wish.filter, site)) for _, module in sorted(by_name.items())}
    chosen = [module for module, names in packages.items() if names]
    for swap in wish.swaps:
        offered = _called(swap, site)
        fitting = [module for module in chosen if any(_is_of_one_generation(module, each, site) for each in offered)]
        if others := len(chosen) - len(fitting):
            say(f'leaving out {count(others, "module")} of another generation than {swap}')
        chosen = fitting
    if not chosen:
        which = f'depends on {" or ".join(wish.dependents_of)}' if wish.dependents_of else 'is installed'
        raise InputError(f'no module with Python packages {which}, or none matches the other options')
    entries = []
    for module in chosen:
        swaps = _swaps_for(module, wish.swaps)
        easyconfig = site.easyconfigs.get(module)
        for iteration in iterations_to_test(easyconfig.parameters.get('multi_deps') if easyconfig else None, swaps):
            entries += [PlannedPackage(module.name, name, swaps, iteration=iteration) for name in packages[module]]
    return entries


def _refuse_if_unknown(pattern: str, site: Site) -> None:
    """Beside a pattern that matches, a mistyped one would leave its module out of a green run."""
    if not any(True for module in site.modules for _ in _packages_of(module, Filter([pattern]), site)):
        names = (without_version(module.chain[-1]) for module in site.modules)
        raise InputError(f'--name {pattern} matches no installed Python package{did_you_mean(pattern, names)}')


def _called(name: str, site: Site) -> list[SiteModule]:
    if modules := site.called(name):
        return modules
    raise InputError(f'the module {name} is not installed{did_you_mean(name, (each.name for each in site.modules))}')


def _packages_of(module: SiteModule, wanted: Filter, site: Site) -> Iterator[str]:
    """A module whose easyconfig cannot be read gets an entry all the same, so that its run says so."""
    easyconfig, software = site.easyconfigs.get(module), without_version(module.chain[-1])
    if easyconfig is None:
        names, toolchain = [software] if module.easyconfig else [], None
    else:
        names, toolchain = [target.name for target in easyconfig.targets], easyconfig.recipe.toolchain
    for name in dict.fromkeys(names):
        if any(wanted.wants(each, toolchain) for each in (software, module.name, module.chain[-1], name)):
            yield name


def _is_of_one_generation(module: SiteModule, swap: SiteModule, site: Site) -> bool:
    names = {each.chain[-1] for one in (module, swap) for each in site.graph.loaded_with(one)}
    versions = Counter(map(without_version, names))
    return all(versions[name] < 2 for name in _FOUNDATIONS if name != without_version(swap.chain[-1]))


def _swaps_for(module: SiteModule, swaps: Sequence[str]) -> tuple[str, ...]:
    """No module can be tested with another in its own place."""
    return tuple(swap for swap in swaps if without_version(swap) != without_version(module.chain[-1]))
