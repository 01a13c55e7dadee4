"""Make the `eb` command that finishes a failed build."""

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

from eb_testdeps.eb.build.failed.configuration import (
    DISABLED_OPTIONS,
    Configuration,
    current_options,
    is_try_option,
    option_name,
)
from eb_testdeps.eb.build.failed.ingredients import Ingredients
from eb_testdeps.eb.build.failed.store import FailedBuild, describe_build_path, failed_builds
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.settings import ENFORCE
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within
from eb_testdeps.support.text import joined

#: This variable passes the build folder and the site's hooks file to our hooks file, as a JSON list.
FINISH_VARIABLE = 'EB_TESTDEPS_FINISH'
_OUR_HOOKS_FILE = Path(__file__).with_name('hooks.py')
#: Two easyconfigs that agree on these parameters are for the same module.
_IDENTIFYING_PARAMETERS = ('name', 'version', 'versionprefix', 'versionsuffix', 'toolchain')


@dataclass(frozen=True)
class EbCommand:
    """How to start `eb`, and what to tell the user about it."""

    arguments: list[str]
    env: Mapping[str, str]
    folder: str
    announcement: str


def finish_command(easyconfig_path: str, user_options: Sequence[str], env: Mapping[str, str]) -> EbCommand:
    """Make the command that finishes the latest failed build of an easyconfig.

    `user_options` are further options for `eb`. Raises InputError if there is no build that can be finished.
    """
    if build_option('extended_dry_run'):
        raise InputError('finish has no dry run; it checks everything before it changes anything')
    build = _latest_failed_build(easyconfig_path)
    build.require_its_mounts()
    obstacle = _why_unfinishable(build)
    if obstacle:
        raise InputError(f'{build.module} cannot be finished: {obstacle}\n  fix: build it anew with `eb --rebuild`')

    configuration = Configuration.load(build.folder)
    workdir = configuration.folder if os.path.isdir(configuration.folder) else os.getcwd()
    options = _merge_options(configuration, user_options)
    if configuration.was_tweaked and os.path.realpath(easyconfig_path) == os.path.realpath(build.origin):
        # The user has named the tweaked copy of the easyconfig, which has those changes already.
        options = [option for option in options if not is_try_option(option)]

    variables = _merge_variables(configuration, env)
    variables[FINISH_VARIABLE] = json.dumps([build.build_folder, _site_hooks_file(options, workdir)])
    variables['PWD'] = workdir

    announcement = f'finishing {build.module}, with the options that its build had'
    if build.installation is None:
        announcement += '; it is tested before any of it is installed, so all of it is built again'
    arguments = [os.path.abspath(easyconfig_path), *options, *_fixed_options()]
    return EbCommand(arguments=arguments, env=variables, folder=workdir, announcement=announcement)


def _fixed_options() -> list[str]:
    """The options that `finish` always passes. They come last, so that they win."""
    options = []
    # The saved options include all that the configuration files said at the time.
    for path in EasyBuildOptions.DEFAULT_CONFIGFILES:
        options.append(f'--ignoreconfigfiles={path}')
    for name in DISABLED_OPTIONS:
        options.append(f'--disable-{name}')
    return [*options, '--rebuild', f'--hooks={_OUR_HOOKS_FILE}']


def _merge_options(configuration: Configuration, user_options: Sequence[str]) -> list[str]:
    """The failed build's options, with the user's in place of those of the same name."""
    user_names = {option_name(option) for option in user_options}
    options = [option for option in configuration.options if option_name(option) not in user_names]

    # `eb` starts in another folder, so take the user's options as EasyBuild has parsed them here, with absolute paths.
    parsed_names = set()
    for option in current_options():
        name = option_name(option)
        if name not in user_names:
            continue
        parsed_names.add(name)
        if name == 'hooks':
            options.append(f'--hooks={os.path.abspath(build_option("hooks"))}')
        else:
            options.append(option)

    remaining_options = [option for option in user_options if option_name(option) not in parsed_names]
    return options + remaining_options


def _merge_variables(configuration: Configuration, env: Mapping[str, str]) -> dict[str, str]:
    """The user's environment on top of the saved variables, without those that would reconfigure EasyBuild."""
    variables = dict(configuration.variables)
    for name, value in env.items():
        if not name.startswith('EASYBUILD_'):
            variables[name] = value
    module_path = joined(':', configuration.variables.get('MODULEPATH'), env.get('MODULEPATH'))
    unique_entries = dict.fromkeys(module_path.split(':'))
    variables['MODULEPATH'] = ':'.join(unique_entries)
    variables['EB_TESTDEPS_MODE'] = ENFORCE
    return variables


def _site_hooks_file(options: Sequence[str], workdir: str) -> str | None:
    """The path of the hooks file that the last --hooks among these options names."""
    for option in reversed(options):
        if option_name(option) == 'hooks':
            return os.path.join(workdir, option.partition('=')[2])
    return None


def _why_unfinishable(build: FailedBuild) -> str:
    """The reason why a build cannot be finished; empty if there is none."""
    if not Configuration.is_saved_in(build.folder):
        return "the release of eb-testdeps that it was built with did not store EasyBuild's whole configuration"
    if build.installation is None:
        return ''
    if not os.path.isdir(build.installation):
        return f'its files are gone ({build.installation})'
    return Ingredients.load(build.folder).obstacle


def _latest_failed_build(path: str) -> FailedBuild:
    """The latest failed build of the easyconfig at `path`. Raises InputError if there is none."""
    easyconfig = Easyconfig.read(path)
    builds = _failed_builds_of(easyconfig)
    if not builds:
        software = f'{easyconfig.name}/{easyconfig.parameters["version"]}'
        reason = f'no build of {software} that has failed in its tests is in {describe_build_path()}'
        raise InputError(f"{path}: {reason}; build it with eb, or pass that build's --eb=--buildpath=FOLDER")
    latest = max(builds, key=lambda build: build.folder.stat().st_mtime)
    if is_within(os.path.realpath(path), os.path.realpath(latest.build_folder)):
        raise InputError(f'{path}: that is the copy which tells what was built; edit and name the original')
    return latest


def _failed_builds_of(easyconfig: Easyconfig) -> list[FailedBuild]:
    """The failed builds of an easyconfig as it is written; failing that, those of a copy that --try-* has tweaked.

    Module names cannot be compared, because they depend on options that only the failed build knows.
    """
    as_written = []
    tweaked = []
    for build in failed_builds():
        with contextlib.suppress(InputError):  # a damaged build must not hide the others
            built_easyconfig = Easyconfig.read(build.easyconfig)
            if _identity(built_easyconfig) == _identity(easyconfig):
                as_written.append(build)
            elif built_easyconfig.name == easyconfig.name and Configuration.load(build.folder).was_tweaked:
                tweaked.append(build)
    return as_written or tweaked


def _identity(easyconfig: Easyconfig) -> list[Any]:
    return [easyconfig.parameters.get(name) or '' for name in _IDENTIFYING_PARAMETERS]
