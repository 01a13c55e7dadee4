"""Inside `eb`, continue a bundle's build from a checkpoint of an earlier build whose tests have failed."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from easybuild.tools import hooks
from easybuild.tools.build_log import EasyBuildError

from eb_testdeps.eb.build.console import encodable, say
from eb_testdeps.eb.build.failed.checkpoints import Checkpoint, Checkpoints
from eb_testdeps.eb.build.failed.configuration import Configuration
from eb_testdeps.eb.build.failed.ingredients import (
    Ingredients,
    dependency_modules,
    digest_of_extension,
    digests_before_extensions,
    loaded_module_roots,
)
from eb_testdeps.eb.build.failed.listing import changed_or_removed, list_files, restore_files
from eb_testdeps.eb.build.failed.parameters import describe_extension, parameters_for_building, tests_before_extensions
from eb_testdeps.eb.build.failed.store import FailedBuild
from eb_testdeps.eb.build.parts import before_each_extension, components_of, parts_of
from eb_testdeps.eb.build.records import installed_log_folder
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.finish.module_changes import InstalledPart, changed_modules
from eb_testdeps.record.model import FILE_NAME
from eb_testdeps.record.store import read_record
from eb_testdeps.support.text import one_line, some

_STEPS_BEFORE_EXTENSIONS = (
    hooks.EXTRACT_STEP,
    hooks.PATCH_STEP,
    hooks.CONFIGURE_STEP,
    hooks.BUILD_STEP,
    hooks.TEST_STEP,
    hooks.INSTALL_STEP,
)


class PartialRebuild:
    """Makes a build skip the steps and the extensions that a failed build has done already.

    It does so by replacing three methods of the master: `run_step`, `skip_step` and `install_all_extensions`.

    The site's hooks for the skipped work run all the same, since they may set parameters that later steps read.
    Whatever they do to the installed files a second time is undone.
    """

    def __init__(self, master: Any, failed_build: FailedBuild) -> None:
        self._master = master
        self._failed_build = failed_build
        self._ingredients = Ingredients.load(failed_build.folder)
        self._built_easyconfig = Easyconfig.read(failed_build.easyconfig)
        self._stock_run_step = master.run_step
        self._stock_skip_step = master.skip_step
        self._stock_install_all_extensions = master.install_all_extensions
        self._original_keeppreviousinstall = master.cfg['keeppreviousinstall']
        #: A copy of the unfinished installation. It exists only while the installation itself may differ from it.
        self._backup = failed_build.folder / 'installation'
        #: The backup has this name while it is being made or removed, so that a kill never leaves half a backup.
        self._partial_backup = self._backup.with_suffix('.partial')
        #: The failed build's checkpoints that are still valid.
        self._checkpoints: list[Checkpoint] = []

    def attach(self) -> None:
        """Take control of the build. Call this before its first step."""
        self._master.run_step = self._run_step

    def _refuse(self, reason: str, fix: str = 'undo that change, or build it anew with `eb --rebuild`') -> NoReturn:
        module = self._failed_build.module
        raise EasyBuildError('%s cannot be finished: %s\n  fix: %s', module, encodable(reason), fix)

    # The start of the build

    def _run_step(self, step: str, methods: Sequence[Any]) -> None:
        # EasyBuild holds its lock only while the steps run, so the installation must not be touched anywhere else.
        try:
            if step == hooks.FETCH_STEP:
                self._set_up_reuse()
            self._stock_run_step(step, methods)
        except BaseException:
            # If the tests have failed again, they have saved a new failed build. Any other failure must leave the old
            # one fit for the next try.
            if FailedBuild.load(self._failed_build.build_folder) == self._failed_build:
                self._restore_backup()
            raise

    def _set_up_reuse(self) -> None:
        """Decide whether the failed build can be reused, and if so, make EasyBuild skip the steps that are done."""
        master = self._master
        failed_build = self._failed_build
        if master.installdir != failed_build.installation:
            self._refuse(
                f'its failed build is in {failed_build.installation}, and this one goes to {master.installdir}'
            )

        # An earlier `finish` may have been killed.
        shutil.rmtree(self._partial_backup, ignore_errors=True)
        self._restore_backup()

        edited_easyconfig = Easyconfig.read(master.cfg.path)
        self._refuse_changed_options()
        self._refuse_changed_parameters(edited_easyconfig)
        reason = self._why_nothing_is_reusable(edited_easyconfig)
        if reason:
            say(master, f'all of {failed_build.module} is built again, because {reason}')
            return

        self._checkpoints = self._valid_checkpoints()
        self._make_backup()
        master.builddir = failed_build.build_folder
        master.cfg['keeppreviousinstall'] = True  # or EasyBuild would clear the build folder
        self._ingredients.states[0].apply_to(master)
        master.skip_step = self._skip_step
        master.install_all_extensions = self._install_all_extensions

    def _refuse_changed_options(self) -> None:
        options = Configuration.load(self._failed_build.folder).changed_options()
        if options:
            self._refuse(f'eb has other options than its build had ({some(options, 8)})')

    def _refuse_changed_parameters(self, edited_easyconfig: Easyconfig) -> None:
        built_parameters = parameters_for_building(self._built_easyconfig)
        names = _differing_keys(built_parameters, parameters_for_building(edited_easyconfig))
        if names:
            self._refuse(f'{some(names, 8)} may go into what is installed, and the easyconfig has changed that')

    def _why_nothing_is_reusable(self, edited_easyconfig: Easyconfig) -> str | None:
        built_tests = tests_before_extensions(self._built_easyconfig)
        part_names = _differing_keys(built_tests, tests_before_extensions(edited_easyconfig))
        if part_names:
            return f'the tests of {some(part_names)} have changed, and run only as part of its build'
        if self._ingredients.checkpoints:
            return None
        changed_files = self._ingredients.changed_files
        if changed_files:
            return f'its extensions or their tests have changed files that were there before: {changed_files}'
        return 'its state before the tests is not known'

    def _valid_checkpoints(self) -> list[Checkpoint]:
        """The checkpoints whose installed files are still unchanged. Refuses if there is none."""
        installdir = self._master.installdir
        installation = list_files(installdir)
        valid_checkpoints = []
        for checkpoint in self._ingredients.checkpoints:
            if not changed_or_removed(checkpoint.installation, installation):
                valid_checkpoints.append(checkpoint)
        if not valid_checkpoints:
            changed_files = changed_or_removed(self._ingredients.checkpoints[0].installation, installation)
            self._refuse(f'in {installdir}, these have changed since its tests failed: {some(changed_files)}')
        return valid_checkpoints

    def _make_backup(self) -> None:
        shutil.copytree(self._master.installdir, self._partial_backup, symlinks=True)
        self._partial_backup.rename(self._backup)

    def _restore_backup(self) -> None:
        """If there is a backup, make the installation equal to it, and remove it."""
        if self._backup.exists():
            restore_files(self._master.installdir, list_files(self._backup), backup=self._backup)
            self._backup.rename(self._partial_backup)
            shutil.rmtree(self._partial_backup)

    # The steps before the extensions

    def _skip_step(self, step: str, skippable: bool) -> bool:
        """Skip each step that is done, but run its hooks.

        The `skipsteps` parameter would not do, because in EasyBuild 5.0 the extensions inherit it.
        """
        if self._stock_skip_step(step, skippable):
            return True
        if step not in _STEPS_BEFORE_EXTENSIONS:
            return False
        try:
            self._run_step(step, methods=[])
        except Exception as error:
            reason = f"the site's hooks for the {step} step cannot run a second time ({one_line(str(error))})"
            self._refuse(reason, fix='build it anew with `eb --rebuild`')
        return True

    # The extensions

    def _install_all_extensions(self, *args: Any, **kwargs: Any) -> None:
        """Go back to the latest checkpoint that the changes allow, and install the extensions from there on."""
        master = self._master
        # Files and modules can be compared only now, when EasyBuild has found the sources and loaded the dependencies.
        changed_inputs = _differing_keys(self._ingredients.digests, digests_before_extensions(master))
        if changed_inputs:
            self._refuse(f'{some(changed_inputs)} went into what is installed, and has changed since')
        checkpoint = self._latest_usable_checkpoint()
        self._skip_parts_before(checkpoint)
        self._go_back_to(checkpoint)

        def undo_hooks_of_skipped_extensions(ext_index: int) -> None:
            if ext_index == checkpoint.place:
                self._go_back_to(checkpoint)

        before_each_extension(master, undo_hooks_of_skipped_extensions)
        master.cfg['keeppreviousinstall'] = self._original_keeppreviousinstall
        self._stock_install_all_extensions(*args, **kwargs)
        undo_hooks_of_skipped_extensions(len(master.ext_instances))  # in case no extension was left to install
        self._install_earlier_logs()

    def _latest_usable_checkpoint(self) -> Checkpoint:
        reusable_count = self._count_reusable_extensions()
        usable = [checkpoint for checkpoint in self._checkpoints if checkpoint.place <= reusable_count]
        if not usable:
            self._refuse('its first extensions must be built again, and have changed files that were there before')
        return usable[-1]

    def _count_reusable_extensions(self) -> int:
        """An extension can be reused if it is unchanged, and so are the modules and all the extensions before it."""
        current_roots = loaded_module_roots(self._master, os.environ)
        changes = changed_modules(self._ingredients, current_roots)
        if changes or dependency_modules(self._master) != self._ingredients.dependencies:
            self._refuse_unsafe_module_changes(changes, current_roots)
            return 0

        count = 0
        for ext, saved_digest in zip(self._master.ext_instances, self._ingredients.extensions):
            if digest_of_extension(ext, describe_extension(ext)) != saved_digest:
                break
            count += 1
        return count

    def _refuse_unsafe_module_changes(self, changes: Mapping[str, str], current_roots: Mapping[str, str]) -> None:
        """Refuse if other modules may affect the software itself or a component, which are not built again."""
        master = self._master
        tested_parts = tests_before_extensions(self._built_easyconfig)
        if tested_parts:
            self._refuse(
                f'its dependencies have changed, and only a new build can repeat the tests of {some(tested_parts)}'
            )
        has_more_than_extensions = bool(master.src or components_of(master))
        if not changes or not has_more_than_extensions:
            return

        installed_part = self._installed_part()
        roots = {**current_roots, **self._ingredients.roots}
        for module, change in changes.items():
            reason = installed_part.why_needed(module, roots[module], was_loaded=module in self._ingredients.roots)
            if reason:
                self._refuse(f'{module} {change}, and may go into what is installed: {reason}')
        assumption = f'taking {some(changes, 8)} to be only for tests and extensions'
        say(master, f'{assumption}; no source of what is already installed names it')

    def _installed_part(self) -> InstalledPart:
        failed_build = self._failed_build
        top_level_names = [name for name in self._checkpoints[0].build_folder if '/' not in name]
        return InstalledPart(
            record=read_record(failed_build.folder / FILE_NAME),
            sources=[Path(failed_build.build_folder, name) for name in top_level_names],
            parameters_text=repr(parameters_for_building(self._built_easyconfig)),
        )

    def _skip_parts_before(self, checkpoint: Checkpoint) -> None:
        """Make the easyblocks of the parts that were installed by then act as if they had done that in this build."""
        master = self._master
        for part, state in zip(parts_of(master, checkpoint.place), self._ingredients.states):
            state.apply_to(part)
        for ext in master.ext_instances[: checkpoint.place]:
            say(master, f'keeping the extension {ext.name}, which is installed already')
            ext.install_extension_substep = _do_nothing

        # If the tests fail again, the next `finish` needs the earlier checkpoints and logs too.
        checkpoints = Checkpoints.enable(master)
        checkpoints.taken = [earlier for earlier in self._checkpoints if earlier.place <= checkpoint.place]
        checkpoints.first_new_index = checkpoint.place + 1
        checkpoints.earlier_logs = list(self._ingredients.logs)

    def _go_back_to(self, checkpoint: Checkpoint) -> None:
        master = self._master
        restore_files(master.installdir, checkpoint.installation, backup=self._backup)
        checkpoint.remove_added_files(master.builddir)
        master.module_extra_extensions = checkpoint.module_text

    def _install_earlier_logs(self) -> None:
        """Copy the failed builds' logs into the installation, since only they tell how the reused parts were built."""
        folder = installed_log_folder(self._master)
        folder.mkdir(parents=True, exist_ok=True)
        for log in map(Path, self._ingredients.logs):
            if log.is_file():
                shutil.copyfile(log, folder / f'earlier-{log.name}')


def _differing_keys(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys that were added or removed, or have another value."""
    return sorted(key for key in before.keys() | now.keys() if before.get(key) != now.get(key))


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass
