"""Write what an easyconfig says about a package's source: its file name, its checksum and its `modulename`."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable

from easybuild.tools.filetools import compute_checksum
from packaging.version import InvalidVersion, Version

from eb_testdeps.check.fetch.index import IndexFile, PackageIndex
from eb_testdeps.check.fetch.resolve import Release
from eb_testdeps.check.installing.import_names import main_module
from eb_testdeps.check.installing.source import SourcePackage, is_read, read_source
from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.check.supply.recipe import EasyblockKind, stated_modulename
from eb_testdeps.check.supply.stdlib import markers_for
from eb_testdeps.eb.commands.draft import Draft
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.sources import (
    download_name,
    further_source_names,
    is_from_pypi,
    listed_sources,
    prepare_source,
    source_name,
)
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.edit.definitions import ensure_extension_options
from eb_testdeps.edit.extensions import Extension, add_extensions, replace_string, set_extension_version
from eb_testdeps.edit.parameters import ParameterWriter
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.model.names import canonical, import_name
from eb_testdeps.support.errors import InputError

_SHA256 = re.compile(r'\b[0-9a-f]{64}\b')
_MD5 = re.compile(r'\b[0-9a-f]{32}\b')
_NAME_IN_FILE = re.compile(r'(.+?)-\d')


def new_extension(release: Release, easyconfig: Easyconfig) -> Extension:
    """The entry for a release. It is named as its file is, which spares most entries a `source_tmpl`."""
    file = release.file
    version = str(file.version)
    in_file = _NAME_IN_FILE.match(file.name)
    name = file.package
    if in_file and canonical(in_file[1]) == canonical(name):
        name = in_file[1]

    options = []
    if modulename := _modulename_to_state(name, release.source):
        options.append(f"'modulename': {modulename!r}")
    defaults = easyconfig.parameters.get('exts_default_options') or {}
    if not _takes_extensions_from_pypi(easyconfig):
        options.append("'source_urls': [PYPI_SOURCE]")
    if 'sources' in defaults:
        options.append(f"'sources': [{_as_template(file.name, version)!r}]")
    elif 'source_tmpl' in defaults or file.name != f'{name}-{version}.tar.gz':
        options.append(f"'source_tmpl': {_as_template(file.name, version)!r}")
    options.append(f"'checksums': [{_checksum(release.path)!r}]")
    return Extension(repr(name), repr(version), options)


def replace_release(draft: Draft, target: Target, release: Release) -> None:
    """Give an extension another version, and keep its other options."""
    if target.index is not None:
        set_extension_version(draft.document, target.index, str(release.file.version))
        draft.reload()
        _use_file(draft, target, release.file.name, release.path)
        _set_checksum(draft, target, release.path)


def bump_version(draft: Draft, archive: str, index: PackageIndex) -> None:
    """Make the easyconfig one for the release in an archive. Under a new version, it becomes a new file."""
    old = draft.easyconfig
    main_target = old.main_target(old.python_targets)
    version = _read(archive, old).version
    if version is None:
        raise InputError(
            f'{archive}: it does not state its version; set that in the easyconfig, and leave out --source'
        )
    if not _is_same_version(version, main_target.version):
        _set_version(draft, main_target, version)

    for old_target, target in zip(old.python_targets, draft.easyconfig.python_targets):
        if old_target is main_target:
            file_name = os.path.basename(archive)
            is_named_as_on_pypi = canonical(file_name).startswith(canonical(f'{target.name}-{version}'))
            if not is_from_pypi(target) or not is_named_as_on_pypi:
                file_name = source_name(target) or file_name
            _use_file(draft, old_target, file_name, archive)
            _set_checksum(draft, old_target, archive)
            _drop_merged_patches(draft, old_target, archive)
        elif target.version != old_target.version and (file := _file_on_index(target, index)):
            _use_file(draft, old_target, file.name, index.download(file))
            _set_checksum(draft, old_target, index.download(file))
            _drop_merged_patches(draft, old_target, index.download(file))


def outdated_by_bump(old: Easyconfig, new: Easyconfig) -> list[Finding]:
    """A warning for each thing that goes with the old version, and that the index cannot tell for the new one."""
    if old.path == new.path:
        return []
    findings = []
    for name in further_source_names(new.software):
        if name not in further_source_names(old.software) and new.software.options.get('checksums'):
            message = f'{name} still has the checksum of the earlier version'
            findings.append(
                Finding(Code.NOT_UPDATED, WARNING, message, fix='run `eb --inject-checksums --force` on it')
            )
    if new.parameters.get('crates'):
        fix = "write them anew from the new source's Cargo.lock, with `python -m easybuild.easyblocks.generic.cargo`"
        findings.append(Finding(Code.NOT_UPDATED, WARNING, '`crates` are still those of the earlier version', fix=fix))
    return findings


def complete_sources(draft: Draft, index: PackageIndex, fetch_with_eb: Callable[[], None]) -> None:
    """Get the sources of the easyconfig's own packages, and complete each entry that has no checksum yet."""
    easyconfig = draft.easyconfig
    if easyconfig.kind is EasyblockKind.BUNDLE and not easyconfig.python_targets:
        add_extensions(draft.document, [Extension('name', 'version')], before=None)
        draft.reload()

    absent = [target for target in draft.easyconfig.python_targets if _lacks_source(draft.easyconfig, target)]
    for target in absent:
        if is_from_pypi(target):
            _download(draft, target, index)
    if not all(map(is_from_pypi, absent)):
        fetch_with_eb()

    for target in draft.easyconfig.targets:
        archive = draft.easyconfig.finder.source_of(target)
        if archive and not target.options.get('checksums'):
            _complete_entry(draft, target, archive)


def _lacks_source(easyconfig: Easyconfig, target: Target) -> bool:
    has_none = target.options.get('nosource') or target.options.get('dummy_package')
    return not has_none and easyconfig.finder.source_of(target) is None


def _download(draft: Draft, target: Target, index: PackageIndex) -> None:
    file = _file_on_index(target, index)
    is_other_file = file is not None and file.name != download_name(target)
    if file is None or (is_other_file and target.options.get('checksums')):
        wanted = download_name(target) or f'source of {target.name} {target.version}'
        raise InputError(f'{draft.document.path}: the package index has no {wanted} for this Python')
    path = index.download(file)
    stated_checksums = _SHA256.findall(str(_first_checksum_entry(target)))
    if stated_checksums and _checksum(path) not in stated_checksums:
        fix = "if that is an earlier version's, remove it"
        raise InputError(f'{draft.document.path}: {file.name} does not have the checksum that is stated; {fix}')
    _use_file(draft, target, file.name, path)


def _file_on_index(target: Target, index: PackageIndex) -> IndexFile | None:
    """The file that the easyconfig names, or else the best one of that version."""
    file_name = download_name(target) or ''
    in_file = _NAME_IN_FILE.match(file_name)
    files = index.files(in_file[1] if in_file else target.name)
    named = [file for file in files if file.name == file_name]
    of_version = [
        file for file in files if _is_same_version(str(file.version), target.version) and not file.is_compiled
    ]
    return next(iter(named + of_version), None)


def _use_file(draft: Draft, old_target: Target, file_name: str, path: str) -> None:
    """Make a package come from a file. `old_target` is the package before its version may have changed."""
    target = _same_target(draft.easyconfig, old_target)
    if file_name in (source_name(target), download_name(target)):
        draft.add_source(source_name(target) or file_name, path)
        return

    sources = listed_sources(target)
    if len(sources) > 1 or not all(isinstance(source, str) for source in sources):
        raise InputError(f'{draft.document.path}: the source of {target.name} is {file_name}; put that into `sources`')
    draft.add_source(file_name, path)
    template = _as_template(file_name, target.version)
    if target.index is None or sources:
        _set_option(draft, target, 'sources', [template])
    else:
        _set_option(draft, target, 'source_tmpl', template)


def _set_checksum(draft: Draft, old_target: Target, path: str) -> None:
    """Replace the checksum of a package's earlier source, if it has one."""
    first_entry = _first_checksum_entry(old_target)
    if not first_entry:
        return
    old_checksums = _SHA256.findall(str(first_entry))
    if not old_checksums and isinstance(first_entry, str):
        old_checksums = _MD5.findall(first_entry)
    if not old_checksums:
        raise InputError(f'{draft.document.path}: remove the checksum of {old_target.name}, which is not SHA256')
    for old_checksum in set(old_checksums):
        replace_string(draft.document, old_checksum, _checksum(path))
    if isinstance(first_entry, dict):  # it has the file's name as its key
        file_name = source_name(_same_target(draft.easyconfig, old_target))
        replace_string(draft.document, next(iter(first_entry)), str(file_name))
    draft.reload()


def _drop_merged_patches(draft: Draft, old_target: Target, archive: str) -> None:
    """Remove the patches whose changes a new release has. Where the lists are computed, the check warns instead."""
    target = _same_target(draft.easyconfig, old_target)
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        prepared = prepare_source(target, archive, draft.easyconfig.finder, scratch, is_wanted=is_read)
    # The patches' checksums follow those of the sources.
    source_count = max(len(listed_sources(target)), 1)
    checksums = target.options.get('checksums') or ()
    for position in reversed(prepared.merged_patches):
        positions = {'patches': position}
        if not isinstance(checksums, str) and len(checksums) > source_count + position:
            positions['checksums'] = source_count + position
        if not all(_is_written_out(draft, target, name) for name in positions):
            return
        for name, entry_position in positions.items():
            ParameterWriter(draft.document, target.index).remove_entry(name, entry_position)
            draft.document.apply_edits()
        draft.reload()


def _is_written_out(draft: Draft, target: Target, name: str) -> bool:
    try:
        return ParameterWriter(draft.document, target.index).is_written_out(name)
    except InputError:  # the extension's options are computed
        return False


def _first_checksum_entry(target: Target) -> object:
    """The entry of `checksums` for a package's source. EasyBuild takes a lone string for a list of one."""
    entry = target.options.get('checksums')
    if entry and isinstance(entry, (list, tuple)):
        entry = entry[0]
    file_name = source_name(target)
    if isinstance(entry, dict) and file_name in entry:  # its other keys are patches, or files for other processors
        return {file_name: entry[file_name]}
    return entry


def _complete_entry(draft: Draft, target: Target, archive: str) -> None:
    modulename = _modulename_to_state(target.name, _read(archive, draft.easyconfig))
    if modulename and stated_modulename(target.options) is None:
        if target.index is not None:
            _set_option(draft, target, 'modulename', modulename)
        elif not target.options.get('options'):
            _set_option(draft, target, 'options', {'modulename': modulename})
    # Each patch and each further source would need a checksum too, which `eb --inject-checksums` writes.
    if not target.options.get('patches') and len(target.options.get('sources') or ()) <= 1:
        _set_option(draft, target, 'checksums', [_checksum(archive)])


def _set_option(draft: Draft, target: Target, name: str, value: object) -> None:
    if target.index is not None:
        ensure_extension_options(draft.document, target.index)
        draft.document.apply_edits()
    ParameterWriter(draft.document, target.index).set_value(name, value)
    draft.reload()


def _set_version(draft: Draft, main_target: Target, version: str) -> None:
    easyconfig = draft.easyconfig
    if main_target.version != easyconfig.recipe.version and main_target.index is not None:
        set_extension_version(draft.document, main_target.index, version)
    else:
        ParameterWriter(draft.document, None).set_value('version', version)
        old_start = f'{easyconfig.name}-{easyconfig.recipe.version}'
        file_name = easyconfig.file_name.replace(old_start, f'{easyconfig.name}-{version}')
        path = os.path.join(os.path.dirname(easyconfig.path), file_name)
        if path != easyconfig.path and os.path.exists(path):
            raise InputError(f'{path}: exists already; check that one, or remove it')
        draft.document.path = path
    draft.reload()


def _same_target(easyconfig: Easyconfig, old_target: Target) -> Target:
    return next(target for target in easyconfig.python_targets if target.name == old_target.name)


def _takes_extensions_from_pypi(easyconfig: Easyconfig) -> bool:
    defaults = easyconfig.parameters.get('exts_default_options') or {}
    urls = defaults.get('source_urls')
    if urls is None and easyconfig.kind is EasyblockKind.BUNDLE:
        return is_from_pypi(easyconfig.software)
    return any('/packages/source/' in str(url) for url in urls or ())


def _modulename_to_state(name: str, source: SourcePackage) -> str | None:
    """None if the name that EasyBuild assumes will do."""
    if import_name(name, None) in source.modules and '.' not in name:
        return None
    module = main_module(name, source.modules)
    return None if module == name.lower() else module


def _read(archive: str, easyconfig: Easyconfig) -> SourcePackage:
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        return read_source(unpack(archive, scratch, is_read), markers_for(easyconfig.recipe.python or '3'))


def _as_template(file_name: str, version: str) -> str:
    return file_name.replace(f'-{version}', '-%(version)s')


def _checksum(path: str) -> str:
    return str(compute_checksum(path, checksum_type='sha256'))


def _is_same_version(version: str, other: str) -> bool:
    try:
        return Version(version) == Version(other)
    except InvalidVersion:
        return version == other
