"""Find a package's source, and unpack and patch it as the build would. Only `fetch_sources` downloads anything."""

from __future__ import annotations

import os
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from easybuild.framework.easyconfig.easyconfig import letter_dir_for
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import source_paths
from easybuild.tools.filetools import (
    EXTRACT_CMDS,
    apply_patch,
    create_patch_info,
    det_patched_files,
    extract_file,
    weld_paths,
)
from easybuild.tools.run import RunShellCmdError

from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.eb.easyconfig.reading import quietly
from eb_testdeps.eb.easyconfig.robot import robot_path
from eb_testdeps.eb.easyconfig.targets import Target
from eb_testdeps.model.findings import WARNING, Code, Finding
from eb_testdeps.shell.paths import Edits
from eb_testdeps.shell.syntax import UNKNOWN
from eb_testdeps.support.errors import InputError

#: `patch` must ask no question, and leave no files of its own in the source.
_PATCH_OPTIONS = '--batch --forward --no-backup-if-mismatch --reject-file=-'


@dataclass(frozen=True)
class PreparedSource:
    """A source that is unpacked and patched."""

    #: The folder in which the build would start.
    root: str
    #: The files that differ from the build's, because their patch is missing or does not apply.
    edits: Edits = Edits()
    #: A warning for each such patch.
    findings: tuple[Finding, ...] = ()
    #: The paths of the patches that are applied.
    patches: tuple[str, ...] = ()
    #: The positions in `patches` of those whose changes the source has already.
    merged_patches: tuple[int, ...] = ()


@dataclass(frozen=True)
class SourceFinder:
    """Looks for an easyconfig's sources and patches where EasyBuild does."""

    easyconfig_path: str
    software: str
    #: Files that lie elsewhere, by their names.
    given: Mapping[str, str] = field(default_factory=dict)

    def find(self, name: str, alt_location: str | None = None) -> str | None:
        """The path of a source or patch file, or None. `alt_location` is as in an easyconfig."""
        if name in self.given:
            return self.given[name]
        location = alt_location or self.software
        easyconfig_folder = os.path.dirname(os.path.abspath(self.easyconfig_path))
        for base in (easyconfig_folder, *robot_path(), *source_paths()):
            for folder in (os.path.join(letter_dir_for(location), location), location, ''):
                for subfolder in ('extensions', 'packages', ''):
                    path = os.path.join(base, folder, subfolder, name)
                    if os.path.isfile(path):
                        return path
        return None

    def source_of(self, target: Target) -> str | None:
        """The path of a target's first source, or None."""
        name = source_name(target)
        if not name:
            return None
        return self.find(name)


def source_name(target: Target) -> str | None:
    """The file name of a target's first source; None if it has none, or if only a build would know the name."""
    sources = target.value('sources')
    if not sources:
        if target.index is None or target.options.get('nosource'):
            return None
        return str(target.value('source_tmpl') or f'{target.name}-{target.version}.tar.gz')

    first_source = sources[0] if isinstance(sources, (list, tuple)) else sources
    file_name = _parse_source(first_source).file_name
    if not file_name or UNKNOWN in file_name:
        return None
    return file_name


def download_name(target: Target) -> str | None:
    """The name under which a target's first source is downloaded. `download_filename` may differ from its own."""
    sources = listed_sources(target)
    if sources and isinstance(sources[0], dict) and sources[0].get('download_filename'):
        return os.path.basename(str(sources[0]['download_filename']))
    return source_name(target)


def listed_sources(target: Target) -> list[Any]:
    """The entries of `sources`, which for an extension may be a single one without a list."""
    sources = target.value('sources') or []
    return list(sources) if isinstance(sources, (list, tuple)) else [sources]


def further_source_names(target: Target) -> list[str]:
    """The file names of a target's sources after the first."""
    return [source.file_name for source in _further_sources(target)]


def has_extract_cmd(target: Target) -> bool:
    """Whether the easyconfig unpacks one of a target's archives with a command of its own."""
    sources = map(_parse_source, listed_sources(target))
    return any(source.extract_cmd and not is_wheel(source.file_name) for source in sources)


def is_from_pypi(target: Target) -> bool:
    """Whether a Python package's source comes from PyPI, as it does unless the easyconfig names another place."""
    urls = target.options.get('source_urls')
    sources = target.options.get('sources')
    first_source = sources[0] if sources and isinstance(sources, (list, tuple)) else sources
    if isinstance(first_source, dict):
        if 'git_config' in first_source:
            return False
        urls = first_source.get('source_urls', urls)
    return not urls or any('/packages/source/' in str(url) for url in urls)


def is_wheel(source: str) -> bool:
    """Whether a source is a wheel, and so holds no tests but those that get installed."""
    return source.endswith('.whl')


def fetch_sources(options: Sequence[str], env: Mapping[str, str], path: str) -> None:
    """Download an easyconfig's sources with `eb --fetch` and these options. eb reports a failure itself."""
    subprocess.run(['eb', '--fetch', *options, path], env=env, stdout=sys.stderr, check=False)


def prepare_source(
    target: Target,
    source: str,
    finder: SourceFinder,
    scratch: str,
    to_run: bool = False,
    foreign: bool = False,
    is_wanted: Callable[[str], bool] | None = None,
) -> PreparedSource:
    """Unpack an archive into `scratch`, and apply the target's patches.

    `to_run` says that tests will run in the result. A `source` that is a folder is never changed: it is copied first
    if necessary. A `foreign` source is not the easyconfig's own, so a file that `patches` would copy into it does not
    replace one that is there. `is_wanted` chooses the files to unpack, unless a patch or `start_dir` may need others.
    """
    patches = [_Patch.from_spec(spec, finder.easyconfig_path) for spec in target.value('patches') or ()]

    if os.path.isdir(source):
        top = os.path.abspath(source)
        if patches or to_run:
            top = _copy_folder(source, scratch)
    elif to_run and not foreign and source.endswith(tuple(EXTRACT_CMDS)):
        top = _extract_with_easybuild(source, scratch)
        _extract_further_sources(target, finder, scratch)
    elif patches or target.options.get('start_dir'):
        top = unpack(source, scratch)
    else:
        top = unpack(source, scratch, is_wanted)

    edits = Edits()
    findings = []
    applied = []
    merged = []
    for position, patch in enumerate(patches):
        if foreign and patch.is_copy and os.path.isfile(patch.destination(top)):
            continue
        path = finder.find(patch.name, patch.alt_location)
        # This comes first, since a patch that fails still makes those of its changes that fit.
        is_merged = path is not None and patch.is_merged(path, top)
        if path is None:
            problem = f'the patch {patch.name} is not found'
            unpatched_files = [top]
        elif patch.apply(path, top):
            applied.append(path)
            continue
        elif is_merged:
            merged.append(position)
            message = f'the patch {patch.name} does not apply, because the source has its changes already'
            findings.append(Finding(Code.PATCH_FAILED, WARNING, message, fix='remove it, and its checksum'))
            continue
        else:
            problem = f'the patch {patch.name} does not apply'
            unpatched_files = patch.affected_files(path, top)
        for file in unpatched_files:
            edits = edits.adding(file, problem)
        findings.append(Finding(Code.PATCH_FAILED, WARNING, f'{problem}, so what it changes cannot be judged'))

    return PreparedSource(_start_dir(target, top, scratch), edits, tuple(findings), tuple(applied), tuple(merged))


def _start_dir(target: Target, top: str, scratch: str) -> str:
    """The folder in which the build starts. `start_dir` may be relative to the source, or to the build folder."""
    start_dir = str(target.value('start_dir') or '')
    for base in (top, scratch):
        path = os.path.join(base, start_dir)
        if os.path.isdir(path):
            return os.path.normpath(path)
    return os.path.normpath(top)


class _Source(NamedTuple):
    """An entry of `sources`."""

    file_name: str
    extract_cmd: str | None


def _parse_source(entry: Any) -> _Source:
    """An entry of `sources` is a name, a name with the command that unpacks it, or a dictionary."""
    if isinstance(entry, dict):
        return _Source(os.path.basename(entry.get('filename') or ''), entry.get('extract_cmd'))
    if isinstance(entry, (list, tuple)):
        return _Source(os.path.basename(entry[0]), entry[-1])
    return _Source(os.path.basename(entry), None)


def _further_sources(target: Target) -> list[_Source]:
    """The sources after the first, which often hold the tests' data. An extension has only one source."""
    sources = target.value('sources')
    if target.index is not None or not isinstance(sources, list):
        return []
    return [_parse_source(entry) for entry in sources[1:]]


def _extract_further_sources(target: Target, finder: SourceFinder, scratch: str) -> None:
    for source in _further_sources(target):
        path = finder.find(source.file_name)
        if path is None:
            raise InputError(f'{source.file_name}: the source is not found; pass --fetch')
        _extract_with_easybuild(path, scratch, source.extract_cmd)


def _extract_with_easybuild(archive: str, scratch: str, extract_cmd: str | None = None) -> str:
    """Unpack an archive as the build did, with all modes, times and links. Returns the source's top folder."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder:
        link = os.path.join(folder, os.path.basename(archive))  # EasyBuild does not quote the path for its shell
        os.symlink(archive, link)
        try:
            with quietly():
                return str(extract_file(link, scratch, cmd=extract_cmd, change_into_dir=False, trace=False))
        except (EasyBuildError, RunShellCmdError) as error:
            raise InputError(f'{archive}: EasyBuild cannot unpack it') from error


def _copy_folder(folder: str, scratch: str) -> str:
    """Make a writable copy of a folder in `scratch`, and return its path."""
    copy = os.path.join(scratch, os.path.basename(os.path.abspath(folder)))
    try:
        shutil.copytree(folder, copy, symlinks=True, ignore=shutil.ignore_patterns('.git'), copy_function=_copy_file)
    except OSError as error:
        raise InputError(f'{folder}: cannot be copied: {error}') from error
    return copy


def _copy_file(source: str, destination: str) -> None:
    shutil.copyfile(source, destination)
    os.chmod(destination, os.stat(source).st_mode | stat.S_IWUSR)


@dataclass(frozen=True)
class _Patch:
    """An entry of `patches`. In the methods, `path` is the patch file and `top` is the source's top folder."""

    name: str
    alt_location: str | None
    #: The file is to be copied into the source, and is no diff.
    is_copy: bool
    #: Where in the source to apply or copy the file.
    subpath: str
    level: int | None
    options: str

    @classmethod
    def from_spec(cls, spec: Any, easyconfig_path: str) -> _Patch:
        try:
            info = create_patch_info(spec)
        except EasyBuildError as error:
            raise InputError(f'{easyconfig_path}: {error.msg}') from error
        return cls(
            name=info['name'],
            alt_location=info.get('alt_location'),
            is_copy='copy' in info,
            subpath=info.get('sourcepath', info.get('copy', '')),
            level=info.get('level'),
            options=info.get('opts') or '',
        )

    def destination(self, top: str) -> str:
        """The folder in which the patch is applied, or the path to which the file is copied."""
        return os.path.abspath(str(weld_paths(top, self.subpath)))

    def apply(self, path: str, top: str) -> bool:
        """Apply the patch, and return whether that has worked."""
        options = f'{_PATCH_OPTIONS} {self.options}'
        try:
            apply_patch(path, self.destination(top), copy=self.is_copy, level=self.level, options=options)
        except EasyBuildError:
            return False
        return True

    def is_merged(self, path: str, top: str) -> bool:
        """Whether the source has all the patch's changes, as a later release may."""
        # With fuzz, a skip mark on another test would pass for the one that the patch adds.
        in_reverse = replace(self, options=f'{self.options} --reverse --dry-run --fuzz=0')
        if self.is_copy:
            return False
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            copy = Path(scratch, os.path.basename(path))
            content = Path(path).read_bytes()
            if path.endswith('.patch') and not content.endswith(b'\n'):  # its last line would match only with fuzz
                content += b'\n'
            copy.write_bytes(content)
            return in_reverse.apply(str(copy), top)

    def affected_files(self, path: str, top: str) -> list[str]:
        """The files that the patch is meant to change, or the whole source if the patch does not tell."""
        try:
            names = det_patched_files(path=path)
        except EasyBuildError:
            names = []
        if not names:
            return [top]

        folder = self.destination(top)
        files = []
        for name in names:
            parts = name.split('/')
            path_by_level = [os.path.join(folder, *parts[level:]) for level in range(len(parts))]
            existing = [file for file in path_by_level if os.path.isfile(file)]
            if existing:
                files += existing
            elif len(path_by_level) > 1:  # the patch adds the file, most likely at level 1
                files.append(path_by_level[1])
        return files
