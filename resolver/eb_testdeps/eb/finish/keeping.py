"""Inside `eb`: make one build go on from where the tests of an earlier one have failed."""

from __future__ import annotations

import atexit
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import log_path
from easybuild.tools.filetools import copy_dir, remove_dir
from easybuild.tools.hooks import BUILD_STEP, CONFIGURE_STEP, EXTRACT_STEP, INSTALL_STEP, PATCH_STEP, TEST_STEP
from easybuild.tools.utilities import remove_unwanted_chars

from eb_testdeps.eb.console import say
from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.edited import apart_from_tests
from eb_testdeps.eb.finish.ingredients import (
    INSTALLED_EARLIER,
    Ingredients,
    build_of,
    dependencies_of,
    differing,
    digests_of,
    shaping_options,
)
from eb_testdeps.eb.finish.listing import list_files, restore
from eb_testdeps.eb.finish.swaps import KeptPart
from eb_testdeps.eb.kept import KeptBuild
from eb_testdeps.record.model import FILE_NAME
from eb_testdeps.record.reading import read_record
from eb_testdeps.supply.modules import LoadedModules
from eb_testdeps.words import some

#: It holds the plan, as JSON.
PLAN_VARIABLE = 'EB_TESTDEPS_FINISH'
_DONE = (EXTRACT_STEP, PATCH_STEP, CONFIGURE_STEP, BUILD_STEP, TEST_STEP, INSTALL_STEP)


@dataclass(frozen=True)
class Plan:
    """What `finish` tells `eb`."""

    build_folder: str
    #: The site's hooks file.
    hooks: str | None
    #: The places in `exts_list` of the extensions that are installed; of those among them that have tests; and of
    #: those that have passed these very tests with the failed build's modules.
    installed: Sequence[int]
    tested: Sequence[int]
    passed: Sequence[int]
    #: The names of the parts whose tests cannot be repeated without building them again.
    tested_for_good: Sequence[str]


def refusal(module: str, reason: object) -> str:
    """The words for a build that cannot be finished."""
    return f'{module} cannot be finished: {reason}\n  fix: undo that change, or build it anew with `eb --rebuild`'


class Keeper:
    """Takes over the easyblock of the whole build, before its first step and under its lock."""

    def __init__(self, block: Any, kept: KeptBuild, plan: Plan) -> None:
        self._block, self._kept, self._plan = block, kept, plan
        self._then = Ingredients.load(kept.folder)
        self._install_extensions, self._skips_anyway = block.install_all_extensions, block.skip_step
        self._keeps_anyway = block.cfg['keeppreviousinstall']
        #: Of the unfinished installation, since the later steps may edit its files before they fail.
        self._copy = kept.folder / 'installation'

    def take_over(self) -> None:
        """Leave out the steps up to the extensions, and keep EasyBuild from clearing its folders."""
        block, then = self._block, self._then
        if block.installdir != self._kept.installation:
            self._refuse(f'its failed build is in {self._kept.installation}, and this one goes to {block.installdir}')
        self._refuse_changed_files()
        if changed := sorted(set(then.options) ^ set(shaping_options())):
            self._refuse(f'eb has other options than its build had ({some(changed, 8)})')
        block.builddir = self._kept.build_folder
        block.cfg['start_dir'] = then.start_dir
        block.cfg['keeppreviousinstall'] = True
        block.skip_step, block.install_all_extensions = self._skips, self._go_on

    def _skips(self, step: str, skippable: bool) -> bool:
        """`skipsteps` would not do: in EasyBuild 5.0 the extensions inherit it."""
        return step in _DONE or self._skips_anyway(step, skippable)

    def _refuse(self, reason: str) -> None:
        raise EasyBuildError('%s', refusal(self._kept.module, reason))

    def _refuse_changed_files(self) -> None:
        folder, then = self._block.installdir, self._then.listing
        changed = differing(then, list_files(folder))
        if listed := [name for name in changed if name in then]:
            self._refuse(f'in {folder}, these have changed since its tests failed: {some(listed)}')
        if changed:
            reason = f'in {folder}, these are new since its tests failed, perhaps from a later test: {some(changed, 8)}'
            raise EasyBuildError('%s cannot be finished: %s\n  fix: remove them', self._kept.module, reason)

    def _go_on(self, *args: Any, **kwargs: Any) -> Any:
        """By now the files are found and the modules loaded, and nothing has been changed yet."""
        block, plan = self._block, self._plan
        installed = [block.ext_instances[index] for index in plan.installed]
        if changed := differing(self._then.digests, digests_of(block, installed)):
            self._refuse(f'{some(changed)} went into what is installed, and has changed since')
        again = set(plan.tested) - set(self._still_passed(installed))
        left_alone = [block.ext_instances[index] for index in plan.installed if index not in again]
        setattr(block, INSTALLED_EARLIER, plan.installed)
        remove_dir(str(self._copy))
        copy_dir(block.installdir, str(self._copy), symlinks=True)
        atexit.register(self._clean_up)
        self._keep_log()
        for extension in block.ext_instances:
            if extension in left_alone:
                say(block, f'keeping the extension {extension.name}, which is installed already')
                extension.install_extension_substep = lambda *args, **kwargs: None
            else:
                remove_dir(self._source_of(extension))
        block.module_extra_extensions += self._then.module_text
        block.cfg['keeppreviousinstall'] = self._keeps_anyway
        return self._install_extensions(*args, **kwargs)

    def _still_passed(self, installed: Sequence[Any]) -> Sequence[int]:
        """A pass with other modules, or with the same in another order, says nothing of these."""
        swapped = list(self._swapped_modules(installed))
        if not swapped and dependencies_of(self._block) == self._then.dependencies:
            return self._plan.passed
        if names := self._plan.tested_for_good:
            self._refuse(f'its dependencies have changed, and only a new build can repeat the tests of {some(names)}')
        if swapped:
            say(self._block, f'taking {some(swapped, 8)} to have been there only for the tests')
        return ()

    def _swapped_modules(self, installed: Sequence[Any]) -> Iterator[str]:
        """Those of the failed build that are not loaded now, or were built again. Each must be only for the tests."""
        then, now = self._then, LoadedModules(os.environ).roots()
        for module, root in then.roots.items():
            if now.get(module) != root or build_of(root) != then.builds[module]:
                if reason := self._kept_part(installed).why_needed(module, root):
                    what = 'has been built again' if module in now else 'is no longer loaded'
                    self._refuse(f'{module} {what}, and may have gone into what is installed: {reason}')
                yield module

    def _kept_part(self, installed: Sequence[Any]) -> KeptPart:
        others = {self._source_of(each) for each in self._block.ext_instances if each not in installed}
        sources = [folder for folder in Path(self._kept.build_folder).iterdir() if str(folder) not in others]
        parameters = apart_from_tests(Easyconfig.read(self._kept.easyconfig).parameters)
        parameters['exts_list'] = [parameters['exts_list'][index] for index in self._then.extensions]
        recipe = repr({key: value for key, value in parameters.items() if not key.startswith('sanity_')})
        return KeptPart(read_record(self._kept.folder / FILE_NAME), sources, recipe)

    def _source_of(self, extension: Any) -> str:
        """Where EasyBuild unpacks it."""
        return os.path.join(self._kept.build_folder, remove_unwanted_chars(extension.name))

    def _keep_log(self) -> None:
        """Only the failed build's log tells how the kept part was built."""
        folder, log = Path(self._block.installdir, log_path(ec=self._block.cfg)), Path(self._then.log)
        if log.is_file():
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(log, folder / f'earlier-{log.name}')

    def _clean_up(self) -> None:
        """When `eb` ends. Tests that fail again keep the build anew; any other failure must not spoil the next try."""
        if os.path.exists(self._block.mod_filepath):
            shutil.rmtree(self._kept.folder, ignore_errors=True)
        elif KeptBuild.load(self._kept.build_folder) == self._kept:
            restore(self._block.installdir, self._then.listing, self._copy)
