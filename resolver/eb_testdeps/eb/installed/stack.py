"""Choose the packages for `test --all` and `test --dependents`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from eb_testdeps.audit.model import Filter
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.eb.easyconfig.multi_deps import iterations_to_test
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.model.names import without_version
from eb_testdeps.retest.stack.plan import PlannedPackage
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import count, did_you_mean

#: Two modules that load different versions of one of these are of different toolchain generations.
_GENERATION_MARKERS = ('GCCcore', 'Python')


@dataclass(frozen=True)
class ModuleChoice:
    """The options that say which modules to test."""

    #: Test only the modules that load one of these. If it is empty, test all.
    dependents_of: Sequence[str] = ()
    #: A name pattern of the filter may match the software, its module, or a package in it.
    filter: Filter = Filter()
    #: The modules of --with.
    swaps: Sequence[str] = ()


def plan_packages(choice: ModuleChoice, site: Site, say: Callable[[str], None]) -> list[PlannedPackage]:
    """Plan a run for each Python package of the chosen modules. Raises InputError if there is no such package."""
    for pattern in choice.filter.names:
        _refuse_unmatched_pattern(pattern, site)

    package_names = {}
    for module in _candidate_modules(choice.dependents_of, site):
        names = _matching_packages(module, choice.filter, site)
        if names:
            package_names[module] = names

    modules = list(package_names)
    for swap in choice.swaps:
        fitting_modules = _modules_of_same_generation(modules, swap, site)
        left_out = len(modules) - len(fitting_modules)
        if left_out:
            say(f'leaving out {count(left_out, "module")} of another generation than {swap}')
        modules = fitting_modules
    if not modules:
        condition = 'is installed'
        if choice.dependents_of:
            condition = f'depends on {" or ".join(choice.dependents_of)}'
        raise InputError(f'no module with Python packages {condition}, or none matches the other options')

    planned = []
    for module in modules:
        planned += _plan_module(module, package_names[module], choice.swaps, site)
    return planned


def _refuse_unmatched_pattern(pattern: str, site: Site) -> None:
    """Raise InputError if a --name matches nothing. Otherwise a typo could leave a module out of a green run."""
    name_filter = Filter([pattern])
    if any(_matching_packages(module, name_filter, site) for module in site.modules):
        return
    suggestion = did_you_mean(pattern, [_software_name(module) for module in site.modules])
    raise InputError(f'--name {pattern} matches no installed Python package{suggestion}')


def _candidate_modules(dependents_of: Sequence[str], site: Site) -> list[SiteModule]:
    """The modules that load one of those named, or else all modules; sorted by name."""
    modules = site.modules
    if dependents_of:
        dependencies = set()
        for name in dependents_of:
            dependencies.update(_installed_modules(name, site))
        modules = site.graph.dependents(dependencies)
    modules_by_name: dict[str, SiteModule] = {}
    for module in modules:
        modules_by_name.setdefault(module.name, module)  # the first on the module path counts
    return [modules_by_name[name] for name in sorted(modules_by_name)]


def _installed_modules(name: str, site: Site) -> list[SiteModule]:
    """The installed modules with that name. Raises InputError if there is none."""
    modules = site.modules_named(name)
    if not modules:
        suggestion = did_you_mean(name, [module.name for module in site.modules])
        raise InputError(f'the module {name} is not installed{suggestion}')
    return modules


def _matching_packages(module: SiteModule, package_filter: Filter, site: Site) -> list[str]:
    """The names of those Python packages in a module that pass the filter."""
    software = _software_name(module)
    easyconfig = site.easyconfigs.get(module)
    if easyconfig is not None:
        packages = [target.name for target in easyconfig.targets]
        toolchain = easyconfig.recipe.toolchain
    elif module.easyconfig:
        # The easyconfig cannot be read. The module gets a run all the same, which will say so.
        packages = [software]
        toolchain = None
    else:
        return []

    matching = []
    for package in dict.fromkeys(packages):
        names = (software, module.name, module.chain[-1], package)
        if any(package_filter.wants(name, toolchain) for name in names):
            matching.append(package)
    return matching


def _modules_of_same_generation(modules: Sequence[SiteModule], swap: str, site: Site) -> list[SiteModule]:
    """The modules that can be loaded together with a module that is called `swap`."""
    swap_candidates = _installed_modules(swap, site)
    fitting_modules = []
    for module in modules:
        if any(_is_same_generation(module, candidate, site) for candidate in swap_candidates):
            fitting_modules.append(module)
    return fitting_modules


def _is_same_generation(module: SiteModule, swap: SiteModule, site: Site) -> bool:
    loaded_modules = [*site.graph.loaded_with(module), *site.graph.loaded_with(swap)]
    loaded_names = {loaded.chain[-1] for loaded in loaded_modules}
    version_counts = Counter(map(without_version, loaded_names))
    for software in _GENERATION_MARKERS:
        # Another version of the very software that is swapped in is what the user has asked for.
        if software != _software_name(swap) and version_counts[software] > 1:
            return False
    return True


def _plan_module(
    module: SiteModule, package_names: Sequence[str], all_swaps: Sequence[str], site: Site
) -> list[PlannedPackage]:
    """Plan a run for each of a module's packages, in each iteration of its `multi_deps`."""
    # A module cannot be tested with another version of itself swapped in.
    swaps = tuple(swap for swap in all_swaps if without_version(swap) != _software_name(module))
    easyconfig = site.easyconfigs.get(module)
    multi_deps = easyconfig.parameters.get('multi_deps') if easyconfig else None
    planned = []
    for iteration in iterations_to_test(multi_deps, swaps):
        for name in package_names:
            planned.append(PlannedPackage(module.name, name, swaps, iteration=iteration))
    return planned


def _software_name(module: SiteModule) -> str:
    return without_version(module.chain[-1])
