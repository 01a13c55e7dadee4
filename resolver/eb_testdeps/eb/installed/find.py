"""Find what a name stands for, to test it: an installed module, or what a failed build has left."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.eb.build.failed.store import FailedBuild, failed_builds, where_builds_were_sought
from eb_testdeps.eb.easyconfig.differences import new_dependencies, unbuilt_edits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.multi_deps import iterations_to_test
from eb_testdeps.eb.easyconfig.robot import locate_easyconfig
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.easyconfig.sources import fetch_sources, further_source_names, is_wheel, source_name
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.eb.installed.own_commands import installed_suite
from eb_testdeps.eb.installed.package import InstalledPackage, cores_to_use
from eb_testdeps.eb.installed.without_command import WithoutCommand
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import read_record
from eb_testdeps.retest.request import Request
from eb_testdeps.support.errors import InputError, about
from eb_testdeps.support.text import did_you_mean, joined, some


def find_module(name: str, site: Site, extension: str | None = None) -> InstalledPackage:
    """The installed package of an easyconfig or a module, without its source."""
    return _installed(name, _given_easyconfig(name), extension, site)


def _installed(name: str, given: Easyconfig | None, extension: str | None, site: Site) -> InstalledPackage:
    """`given` is the easyconfig that `name` stands for, if it is no module's name."""
    with about(name):
        module = _module_named(given.parsed.full_mod_name if given else name, site)
        path = module.easyconfig
        if given is None and path is None:
            raise InputError('its installation holds no easyconfig; name one in place of the module')
    easyconfig = _filled_in(given or Easyconfig.parse(str(path)), module, site)
    return InstalledPackage(module, easyconfig, _target(easyconfig, extension), site, site.env, built_from=path)


def find_subject(request: Request, earlier: Record | None, site: Site) -> InstalledPackage:
    """What there is to test for the easyconfig or module of a request. `earlier` is the run to resume."""
    name, selection = request.name, request.selection
    easyconfig, extension = _given_easyconfig(name), selection.get('extension')
    if earlier and not extension:  # a bundle's build has a record for each tested extension
        extension = earlier.name
    if kept := _kept_build(name, easyconfig, earlier, site):
        found = _failed_build(kept, name, easyconfig, extension, site)
    else:
        found = _installed(name, easyconfig, extension, site)
    edited = map(found.module_of, new_dependencies(found.easyconfig, found.built_from))
    swaps = {without_version(each): each for each in (*edited, *selection.get('modules', ()))}
    if without_version(found.module.chain[-1]) in swaps:
        raise InputError(f'--with cannot replace {found.module.name}, which is what is tested')
    is_foreign = 'source' in selection
    found = replace(
        found,
        source=_source(found, selection),
        has_other_tests='paths' in selection and (is_foreign or not installed_suite(found.target)),
        foreign=is_foreign,
        swaps=tuple(swaps.values()),
        iteration=earlier.iteration if earlier else request.iteration,
        unbuilt_edits=unbuilt_edits(found.easyconfig, found.built_from),
    )
    if not (extension or is_foreign or 'paths' in selection):
        _refuse_arbitrary_choice(found)
    return found if found.target.has_command else WithoutCommand(**vars(found), asked=_asked(request, earlier))


def requests_for_iterations(request: Request, site: Site) -> list[Request]:
    """One for each version of a module's `multi_deps`; for any other module, just that request."""
    if request.resume:
        return [request]
    found = find_subject(request, None, site)
    if found.kept:
        return [replace(request, iteration=read_record(found.kept.folder / FILE_NAME).iteration)]
    iterations = iterations_to_test(found.easyconfig.parameters.get('multi_deps'), found.swaps)
    return [replace(request, iteration=iteration) for iteration in iterations]


def _refuse_arbitrary_choice(found: InstalledPackage) -> None:
    """Of a bundle, one package is tested unasked: that with the bundle's name, or one with a test command."""
    names, target = [each.name for each in found.easyconfig.targets], found.target
    if names[1:] and not target.has_command and canonical(target.name) != canonical(found.easyconfig.name):
        ways = f'pass --extension, or test them all with `test --all --name {found.module.name}`'
        raise InputError(f'{found.module.name} has several packages ({some(names, 8)}); {ways}')


def _asked(request: Request, earlier: Record | None) -> Settings:
    selection, workers = request.selection, request.workers or (earlier.worker_count if earlier else None)
    return Settings(paths=tuple(selection.get('paths', ())), testopts=selection.get('testopts', ''), workers=workers)


def _source(found: InstalledPackage, selection: Selection) -> str:
    """Empty if the tests are installed, or may be."""
    given, target = selection.get('source'), found.target
    if not given and installed_suite(target):
        return ''
    source = given or found.source or found.easyconfig.finder.source_of(target)
    is_searched = not (given or target.has_command or 'paths' in selection)
    if is_searched and (not source or is_wheel(source)):
        return ''
    if not source or not os.path.exists(source):
        what = given or source_name(target) or target.name
        raise InputError(f'{what}: the source is not found; pass --fetch or --source')
    return os.path.abspath(source)


def fetch_if_missing(name: str, site: Site, easybuild_options: Sequence[str]) -> None:
    """Have `eb` download the sources of an easyconfig or a module, unless all that may hold tests are at hand."""
    easyconfigs = [site.easyconfigs[module] for module in site.called(name)[:1] if module in site.easyconfigs]
    for easyconfig in [Easyconfig.read(locate_easyconfig(name))] if name.endswith('.eb') else easyconfigs:
        sources = list(filter(None, map(source_name, easyconfig.targets)))
        sources += (name for target in easyconfig.targets for name in further_source_names(target))
        if any(not is_wheel(source) and not easyconfig.finder.find(source) for source in sources):
            fetch_sources(easybuild_options, site.env, easyconfig.path)


def run_of_module(name: str, site: Site) -> Path | None:
    """The folder with the record of a module's build, be that installed or failed. None if there is no such module."""
    if kept := _kept_alone(name, name, site):
        return kept.folder
    if not site.called(name):
        return None
    with about(name):
        root = _module_named(name, site).root
    return Path(root) if root else None


def _failed_build(
    kept: FailedBuild, name: str, given: Easyconfig | None, extension: str | None, site: Site
) -> InstalledPackage:
    kept.refuse_if_gone()
    if not kept.site_module.is_called(given.parsed.short_mod_name if given else name):
        raise InputError(f'{name}: that run tested a failed build of {kept.module}')
    easyconfig = _filled_in(given or Easyconfig.parse(kept.easyconfig), kept.site_module, site)
    target = _target(easyconfig, extension or kept.package)
    source = kept.source if target.name == kept.package else None
    env = {**site.env, 'MODULEPATH': joined(':', kept.module_path, site.env.get('MODULEPATH'))}
    return InstalledPackage(
        kept.site_module, easyconfig, target, site, env, source or '', built_from=kept.easyconfig, kept=kept
    )


def _kept_build(name: str, given: Easyconfig | None, earlier: Record | None, site: Site) -> FailedBuild | None:
    """The build that the earlier run has tested; or else a failed one, if no whole installation has that name."""
    if earlier is None:
        return _kept_alone(name, given.parsed.full_mod_name if given else name, site)
    if not earlier.failed_build:
        return None
    kept = FailedBuild.load(earlier.failed_build)
    if kept is None:
        raise InputError(f'the files of that failed build are gone ({earlier.failed_build}); build it again')
    return kept


def _kept_alone(name: str, wanted: str, site: Site) -> FailedBuild | None:
    """`wanted` is the module that `name` stands for."""
    builds = [kept for kept in failed_builds() if kept.site_module.is_called(wanted)]
    # When a bundle is built again, its old module stays, but its old installation goes.
    if not builds or any(module.easyconfig for module in site.called(wanted)):
        return None
    if len(builds) > 1:
        raise InputError(f'{name}: name one of the failed builds {", ".join(sorted(kept.module for kept in builds))}')
    return builds[0]


def _given_easyconfig(name: str) -> Easyconfig | None:
    return Easyconfig.parse(locate_easyconfig(name)) if name.endswith('.eb') else None


def _filled_in(easyconfig: Easyconfig, module: SiteModule, site: Site) -> Easyconfig:
    return easyconfig.with_templates(installdir=module.root, parallel=cores_to_use(site.env))


def _module_named(name: str, site: Site) -> SiteModule:
    matches = site.called(name)
    if not matches:
        guess = did_you_mean(name, (each.name for each in site.modules))
        where = where_builds_were_sought()
        raise InputError(f'the module {name} is not installed, and no failed build of it is in {where}{guess}')
    if len({module.name for module in matches}) > 1:
        raise InputError(f'name one of {", ".join(module.name for module in matches)}')
    return matches[0]


def _target(easyconfig: Easyconfig, extension: str | None) -> Target:
    with about(easyconfig.path):
        targets = easyconfig.targets
        if extension:
            targets = [target for target in targets if canonical(target.name) == canonical(extension)]
        if not targets:
            raise InputError(f'it installs no Python package {extension or ""}'.strip())
        return easyconfig.main_among([target for target in targets if target.is_tested()] or targets)
