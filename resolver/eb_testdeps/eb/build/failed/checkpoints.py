"""The points in a bundle's build to which `finish` can go back: before its first extension, and each tested one.

A checkpoint copies nothing. So it holds only as long as files are added to those that it lists, and none is changed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.hooks import SINGLE_EXTENSION, run_hook

from eb_testdeps.eb.build.failed.parts import describe_extension
from eb_testdeps.eb.build.failed.store import FOLDER
from eb_testdeps.eb.build.failed.listing import Listing, list_files, lost_files, remove


@dataclass(frozen=True)
class Checkpoint:
    """The state of a build in front of one extension."""

    #: How many extensions were installed by then.
    place: int
    installation: Listing
    #: Of the build folder, the top and these sources. A build tool may go on writing to its own folders, as Bazel does.
    sources: list[str]
    build_folder: Listing
    #: What the extensions had added to the module file.
    module_text: str

    @classmethod
    def take(cls, owner: Any, place: int) -> Checkpoint:
        """Of the build as it is now. `owner` is its easyblock."""
        sources: set[str] = set()
        for part in parts_of(owner, place):
            folder = Path(part.cfg.get_ref('start_dir') or '/')
            if folder.is_relative_to(owner.builddir):
                sources.update(folder.relative_to(owner.builddir).parts[:1])
        build_folder = _list_build_folder(owner.builddir, sorted(sources))
        return cls(place, list_files(owner.installdir), sorted(sources), build_folder, owner.module_extra_extensions)

    def lost_files(self, installation: Listing, build_folder: str) -> list[str]:
        """The files that are no longer as they were. `installation` is its present listing."""
        in_sources = lost_files(self.build_folder, _list_build_folder(build_folder, self.sources))
        return [*lost_files(self.installation, installation), *in_sources]

    def clear_build_folder(self, folder: str) -> None:
        """Remove what has been added to it since."""
        remove(folder, _list_build_folder(folder, self.sources).keys() - self.build_folder.keys())


def _list_build_folder(folder: str, sources: list[str]) -> Listing:
    listing = list_files(folder, only_inside=sources)
    listing.pop(FOLDER, None)
    return listing


class Checkpoints:
    """Takes the checkpoints of one build."""

    def __init__(self, owner: Any) -> None:
        self.taken: list[Checkpoint] = []
        #: What `describe_extension` has said of each extension, before any was installed.
        self.descriptions: list[str] = []
        #: Under `finish`: the first place that has no checkpoint from an earlier build, and the logs of those builds.
        self.first_place = 0
        self.earlier_logs: list[str] = []
        self._owner = owner
        before_each_extension(owner, self._take)

    @classmethod
    def of(cls, owner: Any) -> Checkpoints:
        """Those of the build that has this easyblock. The first call turns them on."""
        if not hasattr(owner, 'testdeps_checkpoints'):
            owner.testdeps_checkpoints = cls(owner)
        checkpoints: Checkpoints = owner.testdeps_checkpoints
        return checkpoints

    def _take(self, place: int) -> None:
        owner = self._owner
        try:
            tested = [index for index, extension in enumerate(owner.ext_instances) if _is_counted(extension)]
            if owner.dry_run or not tested:
                return
            if place == 0:
                self.descriptions = [describe_extension(extension) for extension in owner.ext_instances]
            if place >= self.first_place and place in (0, *tested):
                if place == 0 and hasattr(owner, 'testdeps'):  # `finish` does not run the software's own tests again
                    owner.testdeps.store_records()
                self.taken.append(Checkpoint.take(owner, place))
        except Exception as error:  # the build must not depend on this
            owner.log.warning('eb-testdeps cannot take a checkpoint: %r', error)


def _is_counted(extension: Any) -> bool:
    return hasattr(extension, 'testdeps') and extension.testdeps.is_due


def parts_of(owner: Any, extensions: int) -> list[Any]:
    """The easyblocks of the software itself, of its components, and of its first extensions."""
    components = [component for _, component in getattr(owner, 'comp_instances', ())]
    return [owner, *components, *owner.ext_instances[:extensions]]


def before_each_extension(owner: Any, action: Callable[[int], None]) -> None:
    """Call `action` with each extension's place, in front of the site's hook for that extension."""
    other_hooks = owner.hooks

    def hook(extension: Any) -> None:
        action(owner.ext_instances.index(extension))
        run_hook(SINGLE_EXTENSION, other_hooks, pre_step_hook=True, args=[extension])

    owner.hooks = {**other_hooks, f'pre_{SINGLE_EXTENSION}_hook': hook}
