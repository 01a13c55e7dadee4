"""Describe a build whose tests have failed in its build folder, and find it again, so that its tests can run anew."""

from __future__ import annotations

import json
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from easybuild.tools.config import build_path

from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.check.supply.site import SiteModule, path_openers
from eb_testdeps.eb.build.failed.built_source import BuiltSource
from eb_testdeps.support.errors import InputError, NeedsBwrapError
from eb_testdeps.support.files import is_within, write_atomically
from eb_testdeps.support.text import joined
from eb_testdeps.support.typed_json import load_json

#: Our folder inside the build folder. It holds the description, the record, a module file, and the easyconfig with its
#: patches.
STATE_FOLDER = '.eb-testdeps'
_DESCRIPTION_FILE = 'build.json'
#: The variables through which tests find a temporary installation.
_SEARCH_PATH_VARIABLES = ('PATH', 'PYTHONPATH', 'EBPYTHONPREFIXES')


@dataclass(frozen=True)
class FailedBuild:
    """Where the files of a failed build are, and what its tests had loaded.

    Of the user's variables only the module path is stored, so that no secret is.
    """

    #: Tells this build from a later one in the same folder.
    id: str
    #: The module that the build was to install, and what `module load` would call it.
    module: str
    short_name: str
    #: The package whose tests have failed.
    package: str
    #: The path of our copy of the easyconfig, and that of the original.
    easyconfig: str
    origin: str
    build_folder: str
    #: The package's source archive.
    source: Optional[str]
    #: The unfinished installation, with the components and the earlier extensions. None if the failed package is no
    #: extension, because then nothing is installed yet.
    installation: Optional[str]
    #: The package's temporary installation, and the entries that it has in each search path.
    test_installation: Optional[str]
    search_paths: Mapping[str, Sequence[str]]
    #: The loaded modules that have changed the module path, in the order of loading.
    openers: Sequence[str]
    module_path: str
    #: The variables that the toolchain has set, such as CC.
    variables: Mapping[str, str]
    #: Under `eb --bwrap`, the command that has mounted another folder at the installation's path.
    bwrap_command: str = ''

    @classmethod
    def load(cls, build_folder: str | Path) -> FailedBuild | None:
        """Read the description in a build folder; None if that has none."""
        path = Path(build_folder, STATE_FOLDER, _DESCRIPTION_FILE)
        if not path.is_file():
            return None
        return load_json(cls, path, 'build again')

    @property
    def folder(self) -> Path:
        """The folder with the files that we have saved for this build."""
        return Path(self.build_folder, STATE_FOLDER)

    @property
    def site_module(self) -> SiteModule:
        """A module that loads what was loaded when the build's tests ran."""
        modules_folder = str(self.folder / 'modules')
        chain = (self.short_name,)
        return SiteModule(self.module, modules_folder, chain, self.installation, tuple(self.openers))

    def options_to_find(self) -> list[str]:
        """The options that one of our commands needs to find this build, on top of the present configuration."""
        buildpath = Path(self.build_folder).parents[2]  # a build folder is BUILDPATH/NAME/VERSION/TOOLCHAIN
        if buildpath == Path(build_path()):
            return []
        return [f'--eb=--buildpath={buildpath}']

    def require_its_mounts(self) -> None:
        """Raise NeedsBwrapError unless this process sees the installation's path as the build did."""
        if self.bwrap_command and os.environ.get(NeedsBwrapError.VARIABLE) != self.bwrap_command:
            raise NeedsBwrapError(self.bwrap_command)

    def refuse_if_gone(self) -> None:
        """Raise InputError if the unfinished or the temporary installation has been removed."""
        self.require_its_mounts()
        for folder in (self.installation, self.test_installation):
            if folder and not os.path.isdir(folder):
                raise InputError(f'the files of the failed build of {self.module} are gone ({folder}); build it again')

    def add_built_files(self, fresh_source: str) -> None:
        """Copy the files that the build has made in its source tree into a freshly unpacked source."""
        built_source = BuiltSource.load(self.folder)
        if built_source:
            built_source.copy_missing_files(fresh_source)

    def with_build_variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Add the toolchain's variables and the package's temporary installation to the modules' environment."""
        build_env = {**env, **self.variables}
        for name, entries in self.search_paths.items():
            build_env[name] = joined(':', *entries, env.get(name))
        if self.test_installation:
            build_env[TEST_INSTALLATION] = self.test_installation
        return build_env


def store_failed_build(easyblock: Any, master: Any, source: str | None, env: Mapping[str, str]) -> FailedBuild:
    """Describe a build in its build folder. `easyblock` is the part whose tests have failed, in `env`."""
    folder = Path(master.builddir, STATE_FOLDER)
    shutil.rmtree(folder, ignore_errors=True)
    _write_module_file(easyblock, master, folder / 'modules' / master.short_mod_name)

    # EasyBuild may have found the patches beside the easyconfig, so they must lie beside its copy too.
    for part in (master, *master.ext_instances):
        for patch in part.patches:
            shutil.copy(os.path.join(master.orig_workdir, patch['path']), folder)
    original_easyconfig = os.path.join(master.orig_workdir, master.cfg.path)
    copied_easyconfig = shutil.copy(original_easyconfig, str(folder))

    test_installation = env.get(TEST_INSTALLATION)
    toolchain_variables = master.toolchain.vars or ()
    failed_build = FailedBuild(
        id=uuid.uuid4().hex[:16],
        module=master.full_mod_name,
        short_name=master.short_mod_name,
        package=easyblock.name,
        easyconfig=copied_easyconfig,
        origin=original_easyconfig,
        build_folder=master.builddir,
        source=source,
        installation=master.installdir if easyblock.is_extension else None,
        test_installation=test_installation,
        search_paths=_search_path_entries_in(test_installation, env),
        openers=[name for name in path_openers(env) if name != master.short_mod_name],
        module_path=env.get('MODULEPATH', ''),
        variables={name: env[name] for name in toolchain_variables if name in env},
        bwrap_command=env.get(NeedsBwrapError.VARIABLE, ''),
    )
    write_atomically(folder / _DESCRIPTION_FILE, json.dumps(vars(failed_build), indent=1))
    return failed_build


def failed_builds() -> list[FailedBuild]:
    """The failed builds in EasyBuild's build path, except for those whose description is damaged."""
    builds, _ = _search_build_path()
    return builds


def describe_build_path() -> str:
    """The build path, for the message that a failed build is not there.

    If a build in it cannot be read, that may be the missing one, so the reason is added.
    """
    _, errors = _search_build_path()
    if errors:
        return f'{build_path()} ({errors[0]})'
    return str(build_path())


def _search_build_path() -> tuple[list[FailedBuild], list[InputError]]:
    builds = []
    errors = []
    for folder in Path(build_path()).glob(f'*/*/*/{STATE_FOLDER}'):  # by name, version and toolchain
        try:
            build = FailedBuild.load(folder.parent)
        except InputError as error:
            errors.append(error)
            continue
        if build:
            builds.append(build)
    return builds, errors


def _write_module_file(easyblock: Any, master: Any, path: Path) -> None:
    """Write a module file that loads what the tests of `easyblock` had."""
    path.parent.mkdir(parents=True)
    if not easyblock.is_extension:
        load_statements = ''.join(f'module load {name}\n' for name in _runtime_modules(master))
        path.write_text(f'#%Module\n{load_statements}')
        return
    # An extension's tests had EasyBuild's fake module of all that is installed so far. That file is gone by now.
    fake_module = _make_fake_module(master)
    suffix = '.lua' if fake_module.endswith('.lua') else ''
    shutil.copyfile(fake_module, f'{path}{suffix}')


def _make_fake_module(master: Any) -> str:
    """Have EasyBuild write its fake module again, and return the file's path."""
    generator = master.module_generator
    # While it installs an extension, EasyBuild considers a module to be in the making, and refuses to start another.
    added_paths = generator.added_paths_per_key
    generator.added_paths_per_key = None
    try:
        master.make_module_step(fake=True)
    finally:
        generator.added_paths_per_key = added_paths
    return str(generator.get_module_filepath(fake=True))


def _runtime_modules(master: Any) -> list[str]:
    """The modules of the toolchain and of the runtime dependencies."""
    modules = []
    if not master.toolchain.is_system_toolchain():
        modules.append(master.toolchain.det_short_module_name())
    for dependency in master.cfg.dependencies():
        if not dependency['build_only']:
            modules.append(dependency['short_mod_name'])
    return modules


def _search_path_entries_in(folder: str | None, env: Mapping[str, str]) -> dict[str, list[str]]:
    """The entries of each search path that lie inside `folder`. A variable with no such entry is left out."""
    if not folder:
        return {}
    search_paths = {}
    for name in _SEARCH_PATH_VARIABLES:
        entries = [entry for entry in env.get(name, '').split(':') if is_within(entry, folder)]
        if entries:
            search_paths[name] = entries
    return search_paths
