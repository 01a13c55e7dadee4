"""Inside `eb`: make a bundle's build go on from a checkpoint of an earlier one, whose tests have failed.

Whether a module is of no use to a bundle's components, so that it may be added, replaced or dropped.

Nothing records what a build has read. So this asks for all the signs that there are, and refuses where one is lacking.
"""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from easybuild.tools import hooks
from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import log_path

from eb_testdeps.check.needs.declared.for_building import build_needs
from eb_testdeps.check.supply.modules import installation_id, variable_name
from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.build.failed.checkpoints import Checkpoint, Checkpoints, before_each_extension, parts_of
from eb_testdeps.eb.build.failed.configuration import Configuration
from eb_testdeps.eb.build.failed.ingredients import (
    Ingredients,
    dependencies_of,
    differing,
    digest_of_extension,
    digests_before_extensions,
    loaded_modules,
)
from eb_testdeps.eb.build.failed.listing import list_files, lost_files, restore
from eb_testdeps.eb.build.failed.parts import describe_extension, parameters_for_building, tests_before_extensions
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.model import FILE_NAME, Record
from eb_testdeps.record.store import read_record
from eb_testdeps.support.text import one_line, some

_COMPILED = re.compile(r'.*\.(so(\.\d+)*|a|h|hpp|mod)')
#: A package is built with these even if it names none.
_ALWAYS_NEEDED = ('pip', 'setuptools', 'wheel')


@dataclass(frozen=True)
class InstalledPart:
    """What is known of how the installed part was built."""

    #: The record of the tests that have failed.
    record: Record
    #: The folders with its unpacked sources.
    sources: list[Path]
    #: Its parameters, as text.
    recipe: str

    def why_needed(self, module: str, root: str, was_loaded: bool) -> str | None:
        """Why that module may go into it; None if all signs say that it is only for the tests."""
        folders = [str(folder) for folder in Path(root).glob('lib*/python*/site-packages')] if root else []
        distributions = list(importlib.metadata.distributions(path=folders))
        names = {canonical(each.metadata['Name'] or '') for each in distributions}
        if not distributions:
            return 'it is no Python package, or is gone'
        if any(_COMPILED.fullmatch(path.name) for path in Path(root).rglob('*')):
            return 'it has compiled code or headers'
        names |= {canonical(path.stem) for folder in folders for path in Path(folder).iterdir()}  # as they are imported
        if needed := names & set(_ALWAYS_NEEDED).union(*map(build_needs, self.sources)):
            return f'{min(needed)} is needed for building'
        if self._mentions(module, names):
            return 'the commands of the installed part use it'
        is_plugin = any(entry.group == 'pytest11' for each in distributions for entry in each.entry_points)
        is_used_by_tests = is_plugin or any(package.get('module') == module for package in self.record.packages)
        if was_loaded and not is_used_by_tests:
            return 'the tests do not use it, so the build must'
        return None

    def _mentions(self, module: str, names: set[str]) -> bool:
        variable = re.escape(variable_name(without_version(module).rpartition('/')[2]))
        imported = '|'.join(re.escape(name.replace('-', '_')) for name in names)
        return bool(re.search(rf'EB(ROOT|VERSION){variable}\b|(import|from|-m) (?i:{imported})\b', self.recipe))


_STEPS_BEFORE_EXTENSIONS = (
    hooks.EXTRACT_STEP,
    hooks.PATCH_STEP,
    hooks.CONFIGURE_STEP,
    hooks.BUILD_STEP,
    hooks.TEST_STEP,
    hooks.INSTALL_STEP,
)


class Keeper:
    """Leaves out the steps and extensions that are done.

    The site's hooks for those run all the same, since they may set parameters that later steps read. What they do to
    the installed files a second time is undone.
    """

    def __init__(self, block: Any, kept: FailedBuild) -> None:
        self._block = block
        self._kept = kept
        self._then = Ingredients.load(kept.folder)
        self._built = Easyconfig.read(kept.easyconfig)
        self._stock_run_step = block.run_step
        self._stock_skip_step = block.skip_step
        self._stock_install_extensions = block.install_all_extensions
        self._keeps_anyway = block.cfg['keeppreviousinstall']
        #: Of the unfinished installation. It exists only while the installation itself may differ from it.
        self._copy = kept.folder / 'installation'
        #: Those that can be gone back to.
        self._checkpoints: list[Checkpoint] = []

    def take_over(self) -> None:
        """Call this before the build's first step."""
        self._block.run_step = self._run_step

    def _run_step(self, step: str, methods: Sequence[Any]) -> None:
        """The steps run under EasyBuild's lock, so only here may the installation be touched."""
        try:
            if step == hooks.FETCH_STEP:
                self._begin()
            self._stock_run_step(step, methods)
        except BaseException:
            # Tests that fail again have kept the build anew. Any other failure must not spoil the next try.
            if FailedBuild.load(self._kept.build_folder) == self._kept:
                self._put_back()
            raise

    def _put_back(self) -> None:
        if self._copy.exists():
            restore(self._block.installdir, list_files(self._copy), self._copy)
            self._copy.rename(self._partial_copy())
            shutil.rmtree(self._partial_copy())

    def _partial_copy(self) -> Path:
        """A copy has this name while it is made or removed, so that a kill never leaves half of one."""
        return self._copy.with_suffix('.partial')

    def _refuse(self, reason: str, fix: str = 'undo that change, or build it anew with `eb --rebuild`') -> NoReturn:
        raise EasyBuildError('%s cannot be finished: %s\n  fix: %s', self._kept.module, encodable(reason), fix)

    def _begin(self) -> None:
        block = self._block
        if block.installdir != self._kept.installation:
            self._refuse(f'its failed build is in {self._kept.installation}, and this one goes to {block.installdir}')
        shutil.rmtree(self._partial_copy(), ignore_errors=True)
        self._put_back()  # after a `finish` that was killed
        edited = Easyconfig.read(block.cfg.path)
        self._refuse_other_ingredients(edited)
        if reason := self._why_nothing_is_kept(edited):
            say(block, f'all of {self._kept.module} is built again, because {reason}')
            return
        self._checkpoints = self._holding_checkpoints()
        shutil.copytree(block.installdir, self._partial_copy(), symlinks=True)
        self._partial_copy().rename(self._copy)
        block.builddir = self._kept.build_folder
        block.cfg['keeppreviousinstall'] = True  # or EasyBuild would clear the build folder
        self._then.states[0].give_to(block)
        block.skip_step = self._skip_step
        block.install_all_extensions = self._install_extensions

    def _refuse_other_ingredients(self, edited: Easyconfig) -> None:
        if options := Configuration.load(self._kept.folder).changed_options():
            self._refuse(f'eb has other options than its build had ({some(options, 8)})')
        if parameters := differing(parameters_for_building(self._built), parameters_for_building(edited)):
            self._refuse(f'{some(parameters, 8)} may go into what is installed, and the easyconfig has changed that')

    def _why_nothing_is_kept(self, edited: Easyconfig) -> str | None:
        if names := differing(tests_before_extensions(self._built), tests_before_extensions(edited)):
            return f'the tests of {some(names)} have changed, and run only as part of its build'
        if self._then.changed_files and not self._then.checkpoints:
            return (
                f'its extensions or their tests have changed files that were there before: {self._then.changed_files}'
            )
        if not self._then.checkpoints:
            return 'its state before the tests is not known'
        return None

    def _holding_checkpoints(self) -> list[Checkpoint]:
        folder = self._block.installdir
        now = list_files(folder)
        holding = [checkpoint for checkpoint in self._then.checkpoints if not lost_files(checkpoint.installation, now)]
        if not holding:
            lost = lost_files(self._then.checkpoints[0].installation, now)
            self._refuse(f'in {folder}, these have changed since its tests failed: {some(lost)}')
        return holding

    def _skip_step(self, step: str, skippable: bool) -> bool:
        """`skipsteps` would not do: in EasyBuild 5.0 the extensions inherit it."""
        if self._stock_skip_step(step, skippable):
            return True
        if step not in _STEPS_BEFORE_EXTENSIONS:
            return False
        try:
            self._run_step(step, [])
        except Exception as error:
            reason = f"the site's hooks for the {step} step cannot run a second time ({one_line(str(error))})"
            self._refuse(reason, fix='build it anew with `eb --rebuild`')
        return True

    def _install_extensions(self, *args: Any, **kwargs: Any) -> None:
        """By now the sources are found and the modules loaded."""
        block = self._block
        if changed := differing(self._then.digests, digests_before_extensions(block)):
            self._refuse(f'{some(changed)} went into what is installed, and has changed since')
        checkpoint = self._latest_checkpoint()
        self._keep_parts(checkpoint)
        self._go_back_to(checkpoint)

        def undo_hooks_of_kept_extensions(place: int) -> None:
            if place == checkpoint.place:
                self._go_back_to(checkpoint)

        before_each_extension(block, undo_hooks_of_kept_extensions)
        block.cfg['keeppreviousinstall'] = self._keeps_anyway
        self._stock_install_extensions(*args, **kwargs)
        undo_hooks_of_kept_extensions(len(block.ext_instances))
        self._keep_logs()

    def _latest_checkpoint(self) -> Checkpoint:
        """An extension is kept only if it is as it was, and so are all that were installed before it."""
        unchanged = 0
        if not self._has_other_modules():
            for extension, digest in zip(self._block.ext_instances, self._then.extensions):
                if digest_of_extension(extension, describe_extension(extension)) != digest:
                    break
                unchanged += 1
        usable = [checkpoint for checkpoint in self._checkpoints if checkpoint.place <= unchanged]
        if not usable:
            self._refuse('its first extensions must be built again, and have changed files that were there before')
        return usable[-1]

    def _has_other_modules(self) -> bool:
        """Refuses if a changed one may go into the software itself or a component, which are not built again."""
        block, then = self._block, self._then
        now = loaded_modules(block, os.environ)
        changes = {module: 'is new' for module in now if module not in then.roots}
        for module, root in then.roots.items():
            if module not in now:
                changes[module] = 'is no longer loaded'
            elif now[module] != root or (root and installation_id(root) != then.builds[module]):
                changes[module] = 'has been built again'
        if not changes and dependencies_of(block) == then.dependencies:
            return False
        if tested := tests_before_extensions(self._built):
            self._refuse(f'its dependencies have changed, and only a new build can repeat the tests of {some(tested)}')
        if changes and (block.src or parts_of(block, 0)[1:]):
            self._refuse_modules_for_building(changes, {**now, **then.roots})
        return True

    def _refuse_modules_for_building(self, changes: dict[str, str], roots: dict[str, str]) -> None:
        unpacked = (name for name in self._checkpoints[0].build_folder if '/' not in name)
        sources = [Path(self._kept.build_folder, name) for name in unpacked]
        recipe = repr(parameters_for_building(self._built))
        part = InstalledPart(read_record(self._kept.folder / FILE_NAME), sources, recipe)
        for module, change in changes.items():
            if reason := part.why_needed(module, roots[module], was_loaded=module in self._then.roots):
                self._refuse(f'{module} {change}, and may go into what is installed: {reason}')
        say(self._block, f'taking {some(changes, 8)} to be only for tests and extensions; no kept source names it')

    def _keep_parts(self, checkpoint: Checkpoint) -> None:
        block = self._block
        for part, state in zip(parts_of(block, checkpoint.place), self._then.states):
            state.give_to(part)
        for extension in block.ext_instances[: checkpoint.place]:
            say(block, f'keeping the extension {extension.name}, which is installed already')
            extension.install_extension_substep = lambda *args, **kwargs: None
        checkpoints = Checkpoints.of(block)
        checkpoints.taken = [earlier for earlier in self._checkpoints if earlier.place <= checkpoint.place]
        checkpoints.first_place = checkpoint.place + 1
        checkpoints.earlier_logs = list(self._then.logs)

    def _go_back_to(self, checkpoint: Checkpoint) -> None:
        block = self._block
        restore(block.installdir, checkpoint.installation, self._copy)
        checkpoint.clear_build_folder(block.builddir)
        block.module_extra_extensions = checkpoint.module_text

    def _keep_logs(self) -> None:
        """Only the failed builds' logs tell how the kept parts were built."""
        folder = Path(self._block.installdir, log_path(ec=self._block.cfg))
        folder.mkdir(parents=True, exist_ok=True)
        for log in map(Path, self._then.logs):
            if log.is_file():
                shutil.copyfile(log, folder / f'earlier-{log.name}')
