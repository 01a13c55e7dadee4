"""The call of `eb` that finishes a failed build."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.config import build_option
from easybuild.tools.options import EasyBuildOptions

from eb_testdeps.eb.build.failed import configuration
from eb_testdeps.eb.build.failed.configuration import OVERRIDDEN, Configuration, current_options, name_of
from eb_testdeps.eb.build.failed.ingredients import Ingredients
from eb_testdeps.eb.build.failed.store import FailedBuild, failed_builds, where_builds_were_sought
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.settings import ENFORCE
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within
from eb_testdeps.support.text import joined

#: It tells our hooks file the build folder, and the site's hooks file.
FINISH_VARIABLE = 'EB_TESTDEPS_FINISH'


@dataclass(frozen=True)
class EbCommand:
    """How to start `eb`, and what to tell the user about it."""

    arguments: list[str]
    env: Mapping[str, str]
    folder: str
    announcement: str


def call_to_finish(path: str, given: Sequence[str], env: Mapping[str, str]) -> EbCommand:
    """`given` are the user's options for `eb`. Raises InputError if there is no build that can be finished."""
    if build_option('extended_dry_run'):
        raise InputError('finish has no dry run; it checks everything before it changes anything')
    kept = _latest_build(path)
    if obstacle := _obstacle(kept):
        raise InputError(f'{kept.module} cannot be finished: {obstacle}\n  fix: build it anew with `eb --rebuild`')
    then = Configuration.load(kept.folder)
    folder = then.folder if os.path.isdir(then.folder) else os.getcwd()
    options = _options(then, given)
    if then.was_tweaked and os.path.realpath(path) == os.path.realpath(kept.origin):  # that copy has the changes
        options = [option for option in options if not name_of(option).startswith('try-')]
    sites_hooks = [option.partition('=')[2] for option in options if name_of(option) == 'hooks']
    arguments = [
        os.path.abspath(path),
        *options,
        *(f'--ignoreconfigfiles={file}' for file in EasyBuildOptions.DEFAULT_CONFIGFILES),
        *(f'--disable-{name}' for name in OVERRIDDEN),
        '--rebuild',
        f'--hooks={Path(__file__).with_name("hooks.py")}',
    ]
    for_hooks = [kept.build_folder, os.path.join(folder, sites_hooks[-1]) if sites_hooks else None]
    variables = {**_variables(then, env), FINISH_VARIABLE: json.dumps(for_hooks), 'PWD': folder}
    announcement = f'finishing {kept.module}, with the options that its build had'
    if kept.installation is None:
        announcement += '; it is tested before any of it is installed, so all of it is built again'
    return EbCommand(arguments, variables, folder, announcement)


def _options(then: Configuration, given: Sequence[str]) -> list[str]:
    """The failed build's options, with the user's in place of those of the same name."""
    names = {name_of(option) for option in given}
    options = [option for option in then.options if name_of(option) not in names]
    # `eb` starts in another folder, so take the user's options as EasyBuild has read them here, with absolute paths.
    as_read = [option for option in current_options() if name_of(option) in names]
    for option in as_read:
        if name_of(option) == 'hooks':
            option = f'--hooks={os.path.abspath(build_option("hooks"))}'
        options.append(option)
    read_names = {name_of(option) for option in as_read}
    return options + [option for option in given if name_of(option) not in read_names]


def _variables(then: Configuration, env: Mapping[str, str]) -> dict[str, str]:
    """The user's, without those that would configure EasyBuild in another way than it was."""
    variables = dict(then.variables)
    variables.update({name: value for name, value in env.items() if not name.startswith('EASYBUILD_')})
    module_folders = joined(':', then.variables.get('MODULEPATH'), env.get('MODULEPATH')).split(':')
    variables['MODULEPATH'] = ':'.join(dict.fromkeys(module_folders))
    variables['EB_TESTDEPS_MODE'] = ENFORCE
    return variables


def _obstacle(kept: FailedBuild) -> str:
    if not (kept.folder / configuration.FILE_NAME).exists():
        return "the release of eb-testdeps that it was built with did not store EasyBuild's whole configuration"
    if kept.installation is None:
        return ''
    if not os.path.isdir(kept.installation):
        return f'its files are gone ({kept.installation})'
    return Ingredients.load(kept.folder).obstacle


def _latest_build(path: str) -> FailedBuild:
    easyconfig = Easyconfig.read(path)
    builds = _builds_of(easyconfig)
    if not builds:
        software = f'{easyconfig.name}/{easyconfig.parameters["version"]}'
        reason = f'no build of {software} that has failed in its tests is in {where_builds_were_sought()}'
        raise InputError(f"{path}: {reason}; build it with eb, or pass that build's --eb=--buildpath=FOLDER")
    kept = max(builds, key=lambda build: build.folder.stat().st_mtime)
    if is_within(os.path.realpath(path), os.path.realpath(kept.build_folder)):
        raise InputError(f'{path}: that is the copy which tells what was built; edit and name the original')
    return kept


def _builds_of(easyconfig: Easyconfig) -> list[FailedBuild]:
    """The module's name would not tell, as it depends on options that only the failed build knows."""
    as_written = []
    tweaked = []
    for kept in failed_builds():
        with contextlib.suppress(InputError):  # a damaged build costs only itself
            built = Easyconfig.read(kept.easyconfig)
            if _identity(built) == _identity(easyconfig):
                as_written.append(kept)
            elif built.name == easyconfig.name and Configuration.load(kept.folder).was_tweaked:
                tweaked.append(kept)
    return as_written or tweaked


def _identity(easyconfig: Easyconfig) -> list[Any]:
    keys = ('name', 'version', 'versionprefix', 'versionsuffix', 'toolchain')
    return [easyconfig.parameters.get(key) or '' for key in keys]
