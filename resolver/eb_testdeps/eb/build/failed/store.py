"""What a build that has failed in its tests leaves in its build folder, so that they can run again.

The files that a build has made inside its source tree, such as extensions that are compiled in place.
"""

from __future__ import annotations

from typing import Annotated, Optional
from dataclasses import field
from eb_testdeps.support.typed_json import NOT_STORED, OneOf, from_json, keys_of, load_json
import json
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from easybuild.tools.config import build_path
from eb_testdeps.check.supply.model import TEST_INSTALLATION
from eb_testdeps.check.supply.site import SiteModule, path_openers
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, read_text, write_atomically
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, MapOf, check_shape
from eb_testdeps.support.text import joined
from eb_testdeps.eb.build.failed.listing import Listing, list_files, lost_files
from eb_testdeps.support.files import MIB, read_text, write_atomically
from eb_testdeps.support.shapes import Fields, MapOf, check_shape

_FILE = 'source-files.json'


@dataclass(frozen=True)
class BuiltSource:
    """A build's source tree, as it was when the tests started."""

    root: str
    files: Listing

    def save(self, folder: Path) -> None:
        """Keep it with a failed build."""
        write_atomically(folder / _FILE, json.dumps(vars(self)))

    @classmethod
    def load(cls, folder: Path) -> BuiltSource | None:
        """None if that failed build has no such list."""
        path = folder / _FILE
        if not path.exists():
            return None
        return load_json(cls, path, 'build again', 256 * MIB)

    def complete(self, fresh: str) -> None:
        """Give a fresh copy of the source the files that it lacks, as far as the tests have left them unchanged."""
        changed = set(lost_files(self.files, list_files(self.root)))
        for name in sorted(self.files.keys() - changed):
            built = Path(self.root, name)
            copy = Path(fresh, name)
            if os.path.lexists(copy) or '__pycache__' in name:
                continue
            if built.is_dir() and not built.is_symlink():
                copy.mkdir(parents=True)
            else:
                shutil.copy2(built, copy, follow_symlinks=False)


#: In the build folder. It holds the description, the record, the easyconfig with its patches, and a module file.
FOLDER = '.eb-testdeps'
_DESCRIPTION = 'build.json'


@dataclass(frozen=True)
class FailedBuild:
    """Where the parts of such a build lie. Of the user's variables it has only the module path, so no secret."""

    #: Tells it from a later build in the same folder.
    id: str
    #: The module that the build was to install, and what `module load` would call it.
    module: str
    short_name: str
    #: The package whose tests have failed.
    package: str
    #: The copy of its easyconfig, and where the original lay.
    easyconfig: str
    origin: str
    build_folder: str
    #: The package's source archive.
    source: Optional[str]
    #: With the components and the earlier extensions. Software that is no bundle has installed nothing yet.
    installation: Optional[str]
    #: The package's temporary installation, and its folders in each search path.
    test_installation: Optional[str]
    search_paths: Mapping[str, Sequence[str]]
    #: The loaded modules that have changed the module path, in their order.
    openers: Sequence[str]
    module_path: str
    #: What the toolchain has set, such as CC.
    variables: Mapping[str, str]

    @classmethod
    def load(cls, build_folder: str | Path) -> FailedBuild | None:
        """What is kept in a build folder; None if nothing is."""
        path = Path(build_folder, FOLDER, _DESCRIPTION)
        if not path.is_file():
            return None
        return load_json(cls, path, 'build again')

    @property
    def folder(self) -> Path:
        """Where this is kept."""
        return Path(self.build_folder, FOLDER)

    @property
    def site_module(self) -> SiteModule:
        """The way to load what its tests had."""
        folder = str(self.folder / 'modules')
        return SiteModule(self.module, folder, (self.short_name,), self.installation, tuple(self.openers))

    def options_to_find(self) -> list[str]:
        """What a command needs to find it, besides the present configuration."""
        top = Path(self.build_folder).parents[2]
        return [] if top == Path(build_path()) else [f'--eb=--buildpath={top}']

    def refuse_if_gone(self) -> None:
        """Raise InputError if a part has been removed since."""
        for part in filter(None, (self.installation, self.test_installation)):
            if not os.path.isdir(part):
                raise InputError(f'the files of the failed build of {self.module} are gone ({part}); build it again')

    def add_built_files(self, source: str) -> None:
        """Give a fresh copy of the package's source what the build has made in its own."""
        if built := BuiltSource.load(self.folder):
            built.complete(source)

    def as_in_build(self, env: Mapping[str, str]) -> dict[str, str]:
        """The modules' environment with the toolchain's variables and the package's temporary installation."""
        paths = {name: joined(':', *own, env.get(name)) for name, own in self.search_paths.items()}
        where = {TEST_INSTALLATION: self.test_installation} if self.test_installation else {}
        return {**env, **self.variables, **paths, **where}


def failed_builds() -> list[FailedBuild]:
    """All in EasyBuild's build path that can be read."""
    return _search_build_path()[0]


def where_builds_were_sought() -> str:
    """For the error that a failed build is not found. It may be one of those that cannot be read."""
    _, errors = _search_build_path()
    return f'{build_path()} ({errors[0]})' if errors else str(build_path())


def _search_build_path() -> tuple[list[FailedBuild], list[InputError]]:
    builds = []
    errors = []
    for folder in Path(build_path()).glob(f'*/*/*/{FOLDER}'):  # by name, version and toolchain
        try:
            if kept := FailedBuild.load(folder.parent):
                builds.append(kept)
        except InputError as error:
            errors.append(error)
    return builds, errors


def store_failed_build(block: Any, owner: Any, source: str | None, env: Mapping[str, str]) -> FailedBuild:
    """Describe a build whose tests have failed in `env`. `owner` is the whole build's easyblock."""
    folder, temporary = Path(owner.builddir, FOLDER), env.get(TEST_INSTALLATION)
    shutil.rmtree(folder, ignore_errors=True)
    module_file = folder / 'modules' / owner.short_mod_name
    module_file.parent.mkdir(parents=True)
    if block.is_extension:  # its tests had a temporary module of all that is installed so far, which is gone by now
        own = _temporary_module(owner)
        shutil.copyfile(own, f'{module_file}.lua' if own.endswith('.lua') else module_file)
    else:
        module_file.write_text(''.join(['#%Module\n', *(f'module load {name}\n' for name in _dependencies(owner))]))
    origin = os.path.join(owner.orig_workdir, owner.cfg.path)
    for patch in (patch for part in (owner, *owner.ext_instances) for patch in part.patches):
        shutil.copy(os.path.join(owner.orig_workdir, patch['path']), folder)  # they may lie beside the original
    kept = FailedBuild(
        id=uuid.uuid4().hex[:16],
        module=owner.full_mod_name,
        short_name=owner.short_mod_name,
        package=block.name,
        easyconfig=shutil.copy(origin, str(folder)),
        origin=origin,
        build_folder=owner.builddir,
        source=source,
        installation=owner.installdir if block.is_extension else None,
        test_installation=temporary,
        search_paths=_entries_within(temporary, env) if temporary else {},
        openers=[name for name in path_openers(env) if name != owner.short_mod_name],
        module_path=env.get('MODULEPATH', ''),
        variables={name: env[name] for name in owner.toolchain.vars or () if name in env},
    )
    write_atomically(folder / _DESCRIPTION, json.dumps(vars(kept), indent=1))
    return kept


def _temporary_module(owner: Any) -> str:
    """Let EasyBuild write it again, and return its path."""
    generator = owner.module_generator
    # While an extension is installed, EasyBuild takes a module to be in the making, and refuses to start another.
    in_the_making, generator.added_paths_per_key = generator.added_paths_per_key, None
    try:
        owner.make_module_step(fake=True)
    finally:
        generator.added_paths_per_key = in_the_making
    return str(generator.get_module_filepath(fake=True))


def _dependencies(owner: Any) -> list[str]:
    """The modules of the toolchain and of the runtime dependencies."""
    toolchain = [] if owner.toolchain.is_system_toolchain() else [owner.toolchain.det_short_module_name()]
    return [*toolchain, *(each['short_mod_name'] for each in owner.cfg.dependencies() if not each['build_only'])]


def _entries_within(folder: str, env: Mapping[str, str]) -> dict[str, list[str]]:
    paths = {name: env.get(name, '').split(':') for name in ('PATH', 'PYTHONPATH', 'EBPYTHONPREFIXES')}
    inside = {name: [entry for entry in entries if is_within(entry, folder)] for name, entries in paths.items()}
    return {name: entries for name, entries in inside.items() if entries}
