"""The points in a bundle's build to which `finish` can go back: before its first extension, and before each tested one.

A checkpoint only lists files, and copies none. So it is valid only as long as none of those files is changed or
removed. Added files do no harm.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eb_testdeps.eb.build.failed.listing import Listing, changed_or_removed, list_files, remove_paths
from eb_testdeps.eb.build.failed.parameters import describe_extension
from eb_testdeps.eb.build.failed.store import STATE_FOLDER
from eb_testdeps.eb.build.parts import before_each_extension, parts_of


@dataclass(frozen=True)
class Checkpoint:
    """The state of a build right before one extension is installed."""

    #: The index of that extension, which is also the number of extensions that were installed by then.
    place: int
    installation: Listing
    #: The folders at the top of the build folder that hold the sources of the installed parts.
    sources: list[str]
    #: Lists only the top level and the `sources`. A build tool may go on writing to its own folders, as Bazel does.
    build_folder: Listing
    #: The text that the installed extensions have added to the module file.
    module_text: str

    @classmethod
    def take(cls, master: Any, ext_index: int) -> Checkpoint:
        """Describe the build as it is now, with the extension at `ext_index` next to be installed."""
        sources = _source_folders(master, ext_index)
        build_folder = _list_build_folder(master.builddir, sources)
        return cls(
            place=ext_index,
            installation=list_files(master.installdir),
            sources=sources,
            build_folder=build_folder,
            module_text=master.module_extra_extensions,
        )

    def changed_files(self, installation: Listing, builddir: str) -> list[str]:
        """The files that were changed or removed since this checkpoint. `installation` lists the present state."""
        in_installation = changed_or_removed(self.installation, installation)
        in_build_folder = changed_or_removed(self.build_folder, _list_build_folder(builddir, self.sources))
        return in_installation + in_build_folder

    def remove_added_files(self, builddir: str) -> None:
        """Remove the files that were added to the build folder since this checkpoint."""
        now = _list_build_folder(builddir, self.sources)
        remove_paths(builddir, now.keys() - self.build_folder.keys())


class Checkpoints:
    """Takes the checkpoints of one build, whose master holds it in its `testdeps_checkpoints` attribute."""

    def __init__(self, master: Any) -> None:
        self.taken: list[Checkpoint] = []
        #: The result of `describe_extension` for each extension, from before any was installed.
        self.ext_descriptions: list[str] = []
        #: Under `finish`, the extensions before this index have their checkpoints from earlier builds.
        self.first_new_index = 0
        #: Under `finish`, the logs of those earlier builds.
        self.earlier_logs: list[str] = []
        self._master = master
        before_each_extension(master, self._before_extension)

    @classmethod
    def enable(cls, master: Any) -> Checkpoints:
        """Return the checkpoints of a build. The first call starts taking them."""
        if not hasattr(master, 'testdeps_checkpoints'):
            master.testdeps_checkpoints = cls(master)
        checkpoints: Checkpoints = master.testdeps_checkpoints
        return checkpoints

    def _before_extension(self, ext_index: int) -> None:
        try:
            self._take_if_needed(ext_index)
        except Exception as error:  # the build must not depend on this
            self._master.log.warning('eb-testdeps cannot take a checkpoint: %r', error)

    def _take_if_needed(self, ext_index: int) -> None:
        master = self._master
        exts = master.ext_instances
        if master.dry_run or not any(_has_counted_tests(ext) for ext in exts):
            return
        is_first = ext_index == 0
        if is_first:
            self.ext_descriptions = [describe_extension(ext) for ext in exts]
        if ext_index < self.first_new_index:
            return
        if is_first and hasattr(master, 'testdeps'):
            # `finish` does not run the tests of the software itself again, so the checkpoint must hold their records.
            master.testdeps.install_records_early()
        if is_first or _has_counted_tests(exts[ext_index]):
            self.taken.append(Checkpoint.take(master, ext_index))


def _has_counted_tests(ext: Any) -> bool:
    return hasattr(ext, 'testdeps') and ext.testdeps.expects_tests


def _source_folders(master: Any, ext_count: int) -> list[str]:
    """The folders at the top of the build folder that hold the start_dir of a part that is installed."""
    folders: set[str] = set()
    for part in parts_of(master, ext_count):
        start_dir = Path(part.cfg.get_ref('start_dir') or '/')
        if not start_dir.is_relative_to(master.builddir):
            continue
        segments = start_dir.relative_to(master.builddir).parts
        if segments:
            folders.add(segments[0])
    return sorted(folders)


def _list_build_folder(builddir: str, sources: list[str]) -> Listing:
    listing = list_files(builddir, only_inside=sources)
    listing.pop(STATE_FOLDER, None)
    return listing
