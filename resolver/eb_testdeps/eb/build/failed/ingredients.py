"""What has gone into the part of a failed build that is installed already, apart from its easyconfig and options."""

from __future__ import annotations

from typing import Annotated, Optional
from dataclasses import field
from eb_testdeps.support.typed_json import NOT_STORED, OneOf, from_json, keys_of, load_json

import inspect
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.filetools import compute_checksum
from easybuild.tools.version import VERSION

from eb_testdeps.check.supply.modules import LoadedModules, installation_id
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.build.failed.checkpoints import Checkpoint, Checkpoints, parts_of
from eb_testdeps.eb.build.site_hooks import hooks_file
from eb_testdeps.eb.build.failed.parts import parameters_for_building
from eb_testdeps.eb.build.failed.listing import list_files
from eb_testdeps.inside.protocol import digest_of
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MIB, read_text, write_atomically
from eb_testdeps.support.text import some

_FILE_NAME = 'ingredients.json'
#: Variables that EasyBuild or the job sets anew, and secrets.
_NOT_COMPARED = re.compile(r'^(EB|SLURM_|PBS_|PWD$|TMP)|PATH$|AUTH|KEY|PASS|SECRET|TOKEN')
_OUR_EASYBLOCKS = ('PytestPackage', 'PytestBundle')


@dataclass(frozen=True)
class PartState:
    """What the easyblock of an installed part has found out, and needs for its sanity check."""

    start_dir: Optional[str]
    #: PythonPackage searches this for dependencies that pip has downloaded.
    install_output: str

    @classmethod
    def of(cls, block: Any) -> PartState:
        """That of an easyblock whose part is installed."""
        return cls(block.cfg.get_ref('start_dir'), getattr(block, 'install_cmd_output', ''))

    def give_to(self, block: Any) -> None:
        """Make an easyblock that has installed nothing know the same."""
        block.cfg['start_dir'] = self.start_dir
        block.install_cmd_output = self.install_output
        if self.start_dir and block.is_extension:
            block.cfg.template_values['start_dir'] = self.start_dir


@dataclass(frozen=True)
class Ingredients:
    """Noted when the tests fail, and stored with the failed build."""

    #: Why `finish` must refuse; empty if it need not.
    obstacle: str
    #: Those that still hold, and the files that have spoilt the others.
    checkpoints: Sequence[Checkpoint]
    changed_files: str
    #: A digest for each file that went into the software itself or a component, and one for each installed extension.
    digests: Mapping[str, str]
    extensions: Sequence[str]
    #: In the order of `parts_of`.
    states: Sequence[PartState]
    #: The modules that the easyconfig names, in their order.
    dependencies: Sequence[str]
    #: The folder of each loaded module, and what tells its build from a later one.
    roots: Mapping[str, str]
    builds: Mapping[str, str]
    #: Of this build, and of those that it has finished.
    logs: Sequence[str]

    @classmethod
    def of_build(cls, owner: Any, failed: Any, env: Mapping[str, str]) -> Ingredients:
        """`owner` is the whole build's easyblock, and `failed` the extension whose tests have failed in `env`."""
        place = owner.ext_instances.index(failed)
        checkpoints = Checkpoints.of(owner)
        installation = list_files(owner.installdir)
        holding = []
        changed_files: list[str] = []
        for checkpoint in checkpoints.taken:
            if lost := checkpoint.lost_files(installation, owner.builddir):
                changed_files = lost
            else:
                holding.append(checkpoint)
        roots = loaded_modules(owner, env)
        return cls(
            obstacle=_obstacle(owner),
            checkpoints=holding,
            changed_files=some(changed_files),
            digests=digests_before_extensions(owner),
            extensions=list(map(digest_of_extension, owner.ext_instances[:place], checkpoints.descriptions)),
            states=[PartState.of(part) for part in parts_of(owner, place)],
            dependencies=dependencies_of(owner),
            roots=roots,
            builds={name: installation_id(root) for name, root in roots.items() if root},
            logs=[*checkpoints.earlier_logs, os.path.join(owner.orig_workdir, owner.logfile)],
        )

    @classmethod
    def load(cls, folder: Path) -> Ingredients:
        """From a failed build's folder."""
        return load_json(cls, folder / _FILE_NAME, 'build again', 1024 * MIB)

    def save(self, folder: Path) -> None:
        """Into a failed build's folder."""
        write_atomically(folder / _FILE_NAME, json.dumps(self, default=vars, indent=1))


def _obstacle(owner: Any) -> str:
    if owner.cfg.iterate_options:
        return 'it is built in several iterations'
    if owner.build_in_installdir:
        return 'it is built inside its installation'
    if owner.skip:
        return 'it was built with --skip, on top of an installation whose ingredients are unknown'
    return ''


def dependencies_of(owner: Any) -> list[str]:
    """The modules that a build's easyconfig names."""
    return [dependency['short_mod_name'] for dependency in owner.cfg.dependencies()]


def loaded_modules(owner: Any, env: Mapping[str, str]) -> dict[str, str]:
    """The folder of each module that the build has loaded. Those of the user's shell are not its own."""
    foreign = set(LoadedModules(ORIG_OS_ENVIRON).names).difference(dependencies_of(owner))
    roots = LoadedModules(env).roots()
    return {name: root for name, root in roots.items() if name not in foreign and name != owner.short_mod_name}


def digests_before_extensions(owner: Any) -> dict[str, str]:
    """Of each file that goes into the software itself and its components, by the name that a user knows it by."""
    files = _files_of(owner, [source['path'] for source in owner.src])
    for part in parts_of(owner, 0):
        files.update(_easyblock_files(part))
    if hooks := hooks_file(owner):
        files['the hooks file'] = hooks
    recipe = repr(parameters_for_building(Easyconfig.read(os.path.join(owner.orig_workdir, owner.cfg.path))))
    return {**_checksums(files), **_shell_variables_in(recipe), 'the version of EasyBuild': str(VERSION)}


def digest_of_extension(extension: Any, description: str) -> str:
    """Of all that goes into an extension. `description` has its parameters."""
    files = _files_of(extension, [extension.src] if extension.src else [])
    files.update(_easyblock_files(extension))
    return digest_of((description, sorted(_checksums(files).items()), _shell_variables_in(description)))


def _shell_variables_in(commands: str) -> dict[str, str]:
    """A digest for each variable that these commands name, of the value that it had in the user's shell."""
    names = sorted(name for name in re.findall(r'\$\{?([A-Za-z_]\w*)', commands) if not _NOT_COMPARED.search(name))
    return {f'the variable {name}': digest_of(ORIG_OS_ENVIRON.get(name)) for name in names}


def _files_of(block: Any, sources: Sequence[str]) -> dict[str, str]:
    paths = [*sources, *(patch['path'] for patch in block.patches)]
    owner = block.master if block.is_extension else block
    return {os.path.basename(path): os.path.join(owner.orig_workdir, path) for path in paths}


def _easyblock_files(block: Any) -> dict[str, str]:
    """Ours add nothing to a build, and `update` may switch to them."""
    files = {}
    for cls in type(block).__mro__:
        if cls.__module__.startswith('easybuild.easyblocks.') and cls.__name__ not in _OUR_EASYBLOCKS:
            files[f'the easyblock {cls.__name__}'] = inspect.getfile(cls)
    return files


def _checksums(files: Mapping[str, str]) -> dict[str, str]:
    return {name: compute_checksum(path, 'sha256') for name, path in files.items() if os.path.isfile(path)}


def differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys that were added or removed, or have another value."""
    return sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))
