"""Find the package to test for the easyconfig or module that the user names: an installed one, or a failed build's."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.eb.build.failed.store import FailedBuild, describe_build_path, failed_builds
from eb_testdeps.eb.easyconfig.differences import edits_needing_rebuild, new_dependencies
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.multi_deps import iterations_to_test
from eb_testdeps.eb.easyconfig.robot import locate_easyconfig
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.easyconfig.sources import fetch_sources, further_source_names, is_wheel, source_name
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.eb.installed.own_commands import package_with_installed_tests
from eb_testdeps.eb.installed.package import InstalledPackage, cores_to_use
from eb_testdeps.eb.installed.without_command import PackageWithoutCommand
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.parts import Selection
from eb_testdeps.record.store import read_record
from eb_testdeps.retest.request import Request
from eb_testdeps.support.errors import InputError, errors_prefixed_with
from eb_testdeps.support.text import did_you_mean, joined, some


def find_package_to_test(request: Request, earlier: Record | None, site: Site) -> InstalledPackage:
    """Find the package to test for a request, with its source. `earlier` is the run to resume, if any."""
    selection = request.selection
    extension = selection.get('extension')
    if earlier and not extension:  # a bundle's build has a record for each tested extension
        extension = earlier.name
    package = _find_package(request.name, extension, earlier, site)

    swapped_modules = _modules_to_swap_in(package, selection)
    has_foreign_source = 'source' in selection
    package = replace(
        package,
        source=_find_source(package, selection),
        has_foreign_source=has_foreign_source,
        ignores_own_test_step=_user_names_other_tests(package.target, selection),
        swapped_modules=swapped_modules,
        iteration=earlier.iteration if earlier else request.iteration,
        unbuilt_edits=edits_needing_rebuild(package.easyconfig, package.built_from),
    )
    if not extension and not has_foreign_source and 'paths' not in selection:
        _refuse_arbitrary_choice(package)
    if package.target.has_command:
        return package
    return PackageWithoutCommand(**vars(package), user_settings=_user_settings(request, earlier))


def find_module(name: str, site: Site, extension: str | None = None) -> InstalledPackage:
    """Find the installed package of an easyconfig or a module, without looking for its source."""
    return _package_of_module(name, _parse_if_easyconfig(name), extension, site)


def requests_for_iterations(request: Request, site: Site) -> list[Request]:
    """Split a request into one for each version of a module's `multi_deps`. Any other module needs just one."""
    if request.resume:
        return [request]
    package = find_package_to_test(request, None, site)
    if package.failed_build:
        record = read_record(package.failed_build.folder / FILE_NAME)
        return [replace(request, iteration=record.iteration)]
    iterations = iterations_to_test(package.easyconfig.parameters.get('multi_deps'), package.swapped_modules)
    return [replace(request, iteration=iteration) for iteration in iterations]


def record_folder_of_module(name: str, site: Site) -> Path | None:
    """The folder with the record of a module's build, be that installed or failed. None if there is no such module.

    `name` may be the module's easyconfig.
    """
    name = _full_module_name(name, _parse_if_easyconfig(name))
    failed_build = _failed_build_of_uninstalled(name, module_name=name, site=site)
    if failed_build:
        return failed_build.folder
    if not site.modules_named(name):
        return None
    with errors_prefixed_with(name):
        module = _installed_module(name, site)
    if not module.root:
        return None
    return Path(module.root)


def fetch_if_missing(name: str, site: Site, easybuild_options: Sequence[str]) -> None:
    """Have `eb` download the sources of an easyconfig or a module, if one that may hold tests is missing."""
    easyconfig = _read_easyconfig(name, site)
    if easyconfig is not None and _lacks_a_source(easyconfig):
        fetch_sources(easybuild_options, site.env, easyconfig.path)


def _read_easyconfig(name: str, site: Site) -> Easyconfig | None:
    """Read the easyconfig with that name, or else the one that the module with that name was built from."""
    if name.endswith('.eb'):
        return Easyconfig.read(locate_easyconfig(name))
    modules = site.modules_named(name)
    if not modules:
        return None
    return site.easyconfigs.get(modules[0])


def _lacks_a_source(easyconfig: Easyconfig) -> bool:
    """Whether a source is missing from the source path. A wheel does not count, as it holds only what is installed."""
    file_names = []
    for target in easyconfig.targets:
        first_source = source_name(target)
        if first_source:
            file_names.append(first_source)
        file_names += further_source_names(target)
    return any(not is_wheel(name) and not easyconfig.finder.find(name) for name in file_names)


# Finding the package. In these functions, `name` is what the user has typed. If that is an easyconfig and not a module,
# `named_easyconfig` is the parsed file.


def _parse_if_easyconfig(name: str) -> Easyconfig | None:
    if not name.endswith('.eb'):
        return None
    return Easyconfig.parse(locate_easyconfig(name))


def _find_package(name: str, extension: str | None, earlier: Record | None, site: Site) -> InstalledPackage:
    named_easyconfig = _parse_if_easyconfig(name)
    if earlier is None:
        failed_build = _failed_build_of_uninstalled(name, _full_module_name(name, named_easyconfig), site)
    else:
        failed_build = _failed_build_of_run(earlier)
    if failed_build:
        return _package_of_failed_build(failed_build, name, named_easyconfig, extension, site)
    return _package_of_module(name, named_easyconfig, extension, site)


def _full_module_name(name: str, named_easyconfig: Easyconfig | None) -> str:
    if named_easyconfig is None:
        return name
    return str(named_easyconfig.parsed.full_mod_name)


def _failed_build_of_run(record: Record) -> FailedBuild | None:
    """The failed build that a run has tested; None if it has tested an installed module."""
    if not record.failed_build:
        return None
    failed_build = FailedBuild.load(record.failed_build)
    if failed_build is None:
        raise InputError(f'the files of that failed build are gone ({record.failed_build}); build it again')
    return failed_build


def _failed_build_of_uninstalled(name: str, module_name: str, site: Site) -> FailedBuild | None:
    """The failed build of a module; None if there is none, or if the module has a complete installation."""
    builds = [build for build in failed_builds() if build.site_module.is_called(module_name)]
    if not builds:
        return None
    # When a bundle is built again, its old module file stays, but its old installation goes with the easyconfig in it.
    if any(module.easyconfig for module in site.modules_named(module_name)):
        return None
    if len(builds) > 1:
        candidates = sorted(build.module for build in builds)
        raise InputError(f'{name}: name one of the failed builds {", ".join(candidates)}')
    return builds[0]


def _package_of_module(
    name: str, named_easyconfig: Easyconfig | None, extension: str | None, site: Site
) -> InstalledPackage:
    with errors_prefixed_with(name):
        module = _installed_module(_full_module_name(name, named_easyconfig), site)
        built_from = module.easyconfig
        if named_easyconfig is None and built_from is None:
            raise InputError('its installation holds no easyconfig; name one in place of the module')
    easyconfig = named_easyconfig or Easyconfig.parse(str(built_from))
    easyconfig = _with_build_templates(easyconfig, module, site)
    return InstalledPackage(
        module=module,
        easyconfig=easyconfig,
        target=_choose_target(easyconfig, extension),
        site=site,
        env=site.env,
        built_from=built_from,
    )


def _package_of_failed_build(
    failed_build: FailedBuild, name: str, named_easyconfig: Easyconfig | None, extension: str | None, site: Site
) -> InstalledPackage:
    failed_build.refuse_if_gone()
    module = failed_build.site_module
    short_name = named_easyconfig.parsed.short_mod_name if named_easyconfig else name
    if not module.is_called(short_name):
        raise InputError(f'{name}: that run tested a failed build of {failed_build.module}')

    easyconfig = named_easyconfig or Easyconfig.parse(failed_build.easyconfig)
    easyconfig = _with_build_templates(easyconfig, module, site)
    target = _choose_target(easyconfig, extension or failed_build.package)
    source = ''
    if target.name == failed_build.package and failed_build.source:
        source = failed_build.source
    module_path = joined(':', failed_build.module_path, site.env.get('MODULEPATH'))
    return InstalledPackage(
        module=module,
        easyconfig=easyconfig,
        target=target,
        site=site,
        env={**site.env, 'MODULEPATH': module_path},
        source=source,
        built_from=failed_build.easyconfig,
        failed_build=failed_build,
    )


def _installed_module(name: str, site: Site) -> SiteModule:
    """The one installed module with that name. Raises InputError if there is none, or the name is ambiguous."""
    matches = site.modules_named(name)
    if not matches:
        suggestion = did_you_mean(name, [module.name for module in site.modules])
        build_path = describe_build_path()
        raise InputError(
            f'the module {name} is not installed, and no failed build of it is in {build_path}{suggestion}'
        )
    full_names = [module.name for module in matches]
    if len(set(full_names)) > 1:
        raise InputError(f'name one of {", ".join(full_names)}')
    return matches[0]


def _with_build_templates(easyconfig: Easyconfig, module: SiteModule, site: Site) -> Easyconfig:
    """Give an easyconfig the template values that it would only get in a build."""
    return easyconfig.with_templates(installdir=module.root, parallel=cores_to_use(site.env))


def _choose_target(easyconfig: Easyconfig, extension: str | None) -> Target:
    """The named extension; or else the easyconfig's main package, with a preference for those that have tests."""
    with errors_prefixed_with(easyconfig.path):
        targets = easyconfig.targets
        if extension:
            targets = [target for target in targets if canonical(target.name) == canonical(extension)]
        if not targets:
            raise InputError(joined(' ', 'it installs no Python package', extension))
        tested_targets = [target for target in targets if target.is_tested()]
        return easyconfig.main_target(tested_targets or targets)


def _refuse_arbitrary_choice(package: InstalledPackage) -> None:
    """Unless the user names it, a package of a bundle is tested only if it has a test command or the bundle's name."""
    names = [target.name for target in package.easyconfig.targets]
    if len(names) <= 1 or package.target.has_command:
        return
    if canonical(package.target.name) == canonical(package.easyconfig.name):
        return
    fix = f'pass --extension, or test them all with `test --all --name {package.module.name}`'
    raise InputError(f'{package.module.name} has several packages ({some(names, 8)}); {fix}')


# Applying the user's options to the package.


def _modules_to_swap_in(package: InstalledPackage, selection: Selection) -> tuple[str, ...]:
    """The modules of the dependencies that were edited since the build, and those of --with, which win."""
    edited_dependencies = new_dependencies(package.easyconfig, package.built_from)
    modules = [package.module_of(dependency) for dependency in edited_dependencies]
    modules += selection.get('modules', ())
    modules_by_software = {without_version(module): module for module in modules}
    if without_version(package.module.chain[-1]) in modules_by_software:
        raise InputError(f'--with cannot replace {package.module.name}, which is what is tested')
    return tuple(modules_by_software.values())


def _find_source(package: InstalledPackage, selection: Selection) -> str:
    """The absolute path of the source with the tests. Empty if the tests are installed with the package, or may be."""
    target = package.target
    user_source = selection.get('source')
    if not user_source and package_with_installed_tests(target):
        return ''
    source = user_source or package.source or package.easyconfig.finder.source_of(target)
    searches_for_suite = not user_source and not target.has_command and 'paths' not in selection
    if searches_for_suite and (not source or is_wheel(source)):
        return ''
    if not source or not os.path.exists(source):
        missing = user_source or source_name(target) or target.name
        raise InputError(f'{missing}: the source is not found; pass --fetch or --source')
    return os.path.abspath(source)


def _user_names_other_tests(target: Target, selection: Selection) -> bool:
    """Whether --paths replaces the tests that the easyblock would run, and does not just pick among installed ones."""
    if 'paths' not in selection:
        return False
    return 'source' in selection or not package_with_installed_tests(target)


def _user_settings(request: Request, earlier: Record | None) -> Settings:
    workers = request.workers or None
    if workers is None and earlier:
        workers = earlier.worker_count
    return Settings(
        paths=tuple(request.selection.get('paths', ())),
        testopts=request.selection.get('testopts', ''),
        workers=workers,
    )
