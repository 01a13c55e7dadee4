"""A target's source, unpacked and patched as the build would have it. Nothing is downloaded."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Prepared:
    """A source that is ready for its tests."""

    #: Where the build would start.
    root: str
    #: The files whose patch does not apply.
    edits: Edits = Edits()
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Finder:
    """Looks for an easyconfig's sources and patches where EasyBuild does."""

    easyconfig: str
    software: str

    def find(self, name: str, location: str | None = None) -> str | None:
        """The path of a file, or None. `location` is its folder's name, if that is not the software's."""
        location = location or self.software
        for top in (os.path.dirname(os.path.abspath(self.easyconfig)), *robot_path(), *source_paths()):
            for folder in (os.path.join(letter_dir_for(location), location), location, ''):
                for inner in ('extensions', 'packages', ''):
                    if os.path.isfile(path := os.path.join(top, folder, inner, name)):
                        return path
        return None

    def source_of(self, target: Target) -> str | None:
        """The path of a target's first source, or None."""
        name = source_name(target)
        return self.find(name) if name else None


def source_name(target: Target) -> str | None:
    """The file name of a target's first source; None if it has none, or only a build would know it."""
    source = target.value('sources')
    if not source:
        if target.index is None or target.options.get('nosource'):
            return None
        return str(target.value('source_tmpl') or f'{target.name}-{target.version}.tar.gz')
    name, _ = _name_and_command(source[0] if isinstance(source, (list, tuple)) else source)
    return name if name and UNKNOWN not in name else None


def further_source_names(target: Target) -> list[str]:
    """The file names of a target's sources after the first."""
    return [name for name, _ in _further_sources(target)]


def _further_sources(target: Target) -> list[tuple[str, str | None]]:
    """Such a source often holds the tests' data. An extension has only one."""
    sources = target.value('sources')
    if target.index is not None or not isinstance(sources, list):
        return []
    return [_name_and_command(source) for source in sources[1:]]


def fetch_sources(options: Sequence[str], env: Mapping[str, str], path: str) -> None:
    """Let `eb`, with these options, download an easyconfig's sources. It says itself if it cannot."""
    subprocess.run(['eb', '--fetch', *options, path], env=env, stdout=sys.stderr, check=False)


def is_wheel(source: str) -> bool:
    """Such a source holds nothing that is not installed."""
    return source.endswith('.whl')


def prepare(
    target: Target, source: str, finder: Finder, scratch: str, to_run: bool = False, foreign: bool = False
) -> Prepared:
    """Unpack an archive into `scratch`, and patch it. A folder is never changed: patches go onto a copy.

    `to_run` says that tests will run in it. A `foreign` source is not the easyconfig's own, so no file of it is
    replaced by one that the easyconfig brings.
    """
    patches = [_patch_info(spec, finder) for spec in target.value('patches') or ()]
    if not os.path.isdir(source):
        is_as_built = to_run and not foreign and source.endswith(tuple(EXTRACT_CMDS))
        top = _extracted(source, scratch) if is_as_built else unpack(source, scratch)
        if is_as_built:
            _extract_further_sources(target, finder, scratch)
    elif patches or to_run:
        top = _copied(source, scratch)
    else:
        top = os.path.abspath(source)
    edits = Edits()
    findings = []
    for patch in patches:
        if foreign and 'copy' in patch and os.path.isfile(_folder(patch, top)):
            continue
        path = finder.find(patch['name'], patch.get('alt_location'))
        if path is None:
            problem, files = f'the patch {patch["name"]} is not found', [top]
        elif not _apply(patch, path, top):
            problem, files = f'the patch {patch["name"]} does not apply', list(_touched(patch, path, top))
        else:
            continue
        for file in files:
            edits = edits.adding(file, problem)
        findings.append(Finding(Code.PATCH_FAILED, WARNING, f'{problem}, so what it changes cannot be judged'))
    start = str(target.value('start_dir') or '')
    root = next(filter(os.path.isdir, (os.path.join(top, start), os.path.join(scratch, start))), top)
    return Prepared(os.path.normpath(root), edits, tuple(findings))


def _patch_info(spec: Any, finder: Finder) -> dict[str, Any]:
    try:
        return dict(create_patch_info(spec))
    except EasyBuildError as error:
        raise InputError(f'{finder.easyconfig}: {error.msg}') from error


def _extract_further_sources(target: Target, finder: Finder, scratch: str) -> None:
    for name, command in _further_sources(target):
        path = finder.find(name)
        if path is None:
            raise InputError(f'{name}: the source is not found; pass --fetch')
        _extracted(path, scratch, command)


def _name_and_command(source: Any) -> tuple[str, str | None]:
    """An entry of `sources` is a name, a name with the command that unpacks it, or a dictionary."""
    if isinstance(source, dict):
        return os.path.basename(source.get('filename') or ''), source.get('extract_cmd')
    if isinstance(source, (list, tuple)):
        return os.path.basename(source[0]), source[-1]
    return os.path.basename(source), None


def _extracted(archive: str, scratch: str, command: str | None = None) -> str:
    """Unpack as the build has, with all modes, times and links."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder:
        link = os.path.join(folder, os.path.basename(archive))  # EasyBuild does not quote the path for its shell
        os.symlink(archive, link)
        try:
            with quietly():
                return str(extract_file(link, scratch, cmd=command, change_into_dir=False, trace=False))
        except (EasyBuildError, RunShellCmdError) as error:
            raise InputError(f'{archive}: EasyBuild cannot unpack it') from error


def _copied(folder: str, scratch: str) -> str:
    top = os.path.join(scratch, os.path.basename(os.path.abspath(folder)))
    try:
        shutil.copytree(folder, top, symlinks=True, ignore=shutil.ignore_patterns('.git'), copy_function=_writable_copy)
    except OSError as error:
        raise InputError(f'{folder}: cannot be copied: {error}') from error
    return top


def _writable_copy(source: str, destination: str) -> None:
    shutil.copyfile(source, destination)
    os.chmod(destination, os.stat(source).st_mode | 0o200)


def _folder(patch: dict[str, Any], top: str) -> str:
    """Where a patch is applied, or where it is copied to."""
    return os.path.abspath(str(weld_paths(top, patch.get('sourcepath', patch.get('copy', '')))))


def _apply(patch: dict[str, Any], path: str, top: str) -> bool:
    """Apply a patch, and return whether that has worked."""
    options = f'--batch --forward --no-backup-if-mismatch --reject-file=- {patch.get("opts") or ""}'
    try:
        apply_patch(path, _folder(patch, top), copy='copy' in patch, level=patch.get('level'), options=options)
    except EasyBuildError:
        return False
    return True


def _touched(patch: dict[str, Any], path: str, top: str) -> Iterator[str]:
    """The files that a patch is meant to change; the whole source if that cannot be told."""
    try:
        names = det_patched_files(path=path)
    except EasyBuildError:
        names = []
    for parts in (name.split('/') for name in names):
        candidates = [os.path.join(_folder(patch, top), *parts[level:]) for level in range(len(parts))]
        yield from list(filter(os.path.isfile, candidates)) or candidates[1:2]
    if not names:
        yield top
