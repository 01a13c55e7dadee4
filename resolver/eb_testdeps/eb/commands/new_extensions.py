"""Give an easyconfig the packages that no other easyconfig of its generation has, as entries of `exts_list`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from packaging.requirements import Requirement

from eb_testdeps.check.fetch.index import PackageIndex
from eb_testdeps.check.fetch.resolve import Release, UnresolvableError, resolve
from eb_testdeps.check.installing.source import SourcePackage
from eb_testdeps.check.supply.recipe import EasyblockKind, stated_modulename
from eb_testdeps.eb.commands.check_installation import InstallationCheck
from eb_testdeps.eb.commands.draft import Draft
from eb_testdeps.eb.commands.source_entries import new_extension, replace_release
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import is_from_pypi
from eb_testdeps.edit.extensions import add_extensions, turn_into_bundle
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding
from eb_testdeps.model.names import canonical

_BUNDLES = {'PythonPackage': 'PythonBundle', 'PytestPackage': 'PytestBundle'}
_RUST_TOOLS = ('maturin', 'setuptools-rust')


def add_releases(
    draft: Draft, requirements: Sequence[Requirement], check: InstallationCheck, index: PackageIndex
) -> list[Finding]:
    """Meet these requirements, and all that follow from them. Returns what the user must still see to."""
    easyconfig = draft.easyconfig
    has_extensions = any(target.index is not None for target in easyconfig.targets)
    can_have_extensions = has_extensions or easyconfig.kind is EasyblockKind.BUNDLE
    if not can_have_extensions and easyconfig.parameters.get('easyblock') not in _BUNDLES:
        message = f'no extension is added, because {easyconfig.software.easyblock_name} is no bundle'
        return [Finding(Code.NOT_UPDATED, ERROR, message)]
    try:
        releases = resolve(requirements, check.installation, check.catalogue, index, _replaceable(easyconfig))
    except UnresolvableError as error:
        return [Finding(Code.NOT_UPDATED, ERROR, f'no extension is added, because {error}')]

    own_sources = {package.name: package.source for package in check.installation.packages}
    new_releases = []
    for release in releases:
        own = [package for package in check.installation.packages if package.is_distribution(release.file.package)]
        if own:
            replace_release(draft, draft.easyconfig.target_named(own[0].name), release)
            own_sources[own[0].name] = release.source
        else:
            new_releases.append(release)

    if new_releases and not can_have_extensions:
        modulename = stated_modulename(easyconfig.parameters)
        turn_into_bundle(draft.document, _BUNDLES[easyconfig.parameters['easyblock']], modulename)
        draft.reload()
    if new_releases:
        _insert(draft, new_releases, own_sources)
    return [_rust_finding(release) for release in releases if _needs_rust(release)]


def _replaceable(easyconfig: Easyconfig) -> set[str]:
    """The extensions that may get another version: not the software itself, and none whose source is edited."""
    names = set()
    for target in easyconfig.targets:
        is_edited = target.options.get('patches') or target.options.get('preinstallopts')
        is_software = target.index is None or target.version == easyconfig.recipe.version
        if is_from_pypi(target) and not is_edited and not is_software:
            names.add(target.name)
    return names


def _insert(draft: Draft, releases: Sequence[Release], own_sources: Mapping[str, SourcePackage | None]) -> None:
    """Put the entries before the first extension that needs one of them; or, if only its tests do, before the last."""
    easyconfig = draft.easyconfig
    names = {canonical(release.file.package) for release in releases}
    needing = {name for name, source in own_sources.items() if source and not names.isdisjoint(_needed_names(source))}
    extensions = [target for target in easyconfig.targets if target.index is not None]
    first = [target for target in extensions if target.name in needing or target.is_tested()] or extensions[-1:]

    for release in releases:
        draft.add_source(release.file.name, release.path)
    entries = [new_extension(release, easyconfig) for release in releases]
    add_extensions(draft.document, entries, before=first[0].index if first else None)


def _needed_names(source: SourcePackage) -> set[str]:
    names = [declaration.requirement.name for declaration in source.runtime.declared]
    names += [need.name for need in source.build]
    return set(map(canonical, names))


def _needs_rust(release: Release) -> bool:
    return any(canonical(need.name) in _RUST_TOOLS for need in release.source.build)


def _rust_finding(release: Release) -> Finding:
    name = release.file.package
    message = f'{name} is built with Rust, which downloads its crates unless the easyconfig lists them'
    return Finding(
        Code.UPDATED, WARNING, message, name, fix="use the easyblock CargoPythonBundle, with Rust and 'crates'"
    )
