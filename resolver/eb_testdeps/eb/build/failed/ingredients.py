"""The inputs of the part of a failed build that is installed already: sources, patches, easyblocks and modules.

`finish` reuses that part only if these are unchanged. It compares the easyconfig and the options separately.
"""

from __future__ import annotations

import inspect
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.filetools import compute_checksum
from easybuild.tools.version import VERSION

from eb_testdeps.check.supply.modules import LoadedModules, installation_id
from eb_testdeps.eb.build.failed.checkpoints import Checkpoint, Checkpoints
from eb_testdeps.eb.build.failed.listing import list_files
from eb_testdeps.eb.build.failed.parameters import STOCK_EQUIVALENTS, parameters_for_building
from eb_testdeps.eb.build.parts import master_of, parts_of
from eb_testdeps.eb.build.site_hooks import site_hooks_file
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.inside.protocol import digest_of
from eb_testdeps.support.files import MIB, write_atomically
from eb_testdeps.support.text import some
from eb_testdeps.support.typed_json import load_json

_FILE_NAME = 'ingredients.json'
_MAX_FILE_SIZE = 1024 * MIB
_SHELL_VARIABLE = re.compile(r'\$\{?([A-Za-z_]\w*)')
#: The variables that EasyBuild or the batch job sets anew, and those that may hold a secret.
_VARIABLE_NOT_COMPARED = re.compile(r'^(EB|SLURM_|PBS_|PWD$|TMP)|PATH$|AUTH|KEY|PASS|SECRET|TOKEN')


@dataclass(frozen=True)
class PartState:
    """What an easyblock has learnt while it installed its part, and needs again for the sanity check."""

    start_dir: Optional[str]
    #: PythonPackage searches this for dependencies that pip has downloaded.
    install_output: str

    @classmethod
    def of(cls, easyblock: Any) -> PartState:
        """The state of an easyblock that has installed its part."""
        return cls(
            start_dir=easyblock.cfg.get_ref('start_dir'),
            install_output=getattr(easyblock, 'install_cmd_output', ''),
        )

    def apply_to(self, easyblock: Any) -> None:
        """Give this state to an easyblock that will skip its installation."""
        easyblock.cfg['start_dir'] = self.start_dir
        easyblock.install_cmd_output = self.install_output
        if self.start_dir and easyblock.is_extension:
            easyblock.cfg.template_values['start_dir'] = self.start_dir


@dataclass(frozen=True)
class Ingredients:
    """The inputs of a bundle's build, as they were when the tests of an extension failed."""

    #: Why `finish` must refuse this build; empty if it need not.
    obstacle: str
    #: The checkpoints that are still valid, and a few of the files whose change has made another one invalid.
    checkpoints: Sequence[Checkpoint]
    changed_files: str
    #: A digest for each input of the software itself and its components, and one for each installed extension.
    digests: Mapping[str, str]
    extensions: Sequence[str]
    #: The state of each installed part, in the order of `parts_of`.
    states: Sequence[PartState]
    #: The modules that the easyconfig names, in its order.
    dependencies: Sequence[str]
    #: For each loaded module, its installation's folder, and an id that changes when that is built again.
    roots: Mapping[str, str]
    builds: Mapping[str, str]
    #: The log of this build, after the logs of the failed builds that it has continued.
    logs: Sequence[str]

    @classmethod
    def of_build(cls, master: Any, failed_ext: Any, env: Mapping[str, str]) -> Ingredients:
        """Collect the inputs of this build, in which the tests of `failed_ext` have just failed in `env`."""
        ext_count = master.ext_instances.index(failed_ext)
        checkpoints = Checkpoints.enable(master)

        installation = list_files(master.installdir)
        valid_checkpoints = []
        last_changed_files: list[str] = []
        for checkpoint in checkpoints.taken:
            changed_files = checkpoint.changed_files(installation, master.builddir)
            if changed_files:
                last_changed_files = changed_files
            else:
                valid_checkpoints.append(checkpoint)

        ext_digests = []
        for ext, description in zip(master.ext_instances[:ext_count], checkpoints.ext_descriptions):
            ext_digests.append(digest_of_extension(ext, description))

        roots = loaded_module_roots(master, env)
        return cls(
            obstacle=_why_finish_must_refuse(master),
            checkpoints=valid_checkpoints,
            changed_files=some(last_changed_files),
            digests=digests_before_extensions(master),
            extensions=ext_digests,
            states=[PartState.of(part) for part in parts_of(master, ext_count)],
            dependencies=dependency_modules(master),
            roots=roots,
            builds={name: installation_id(root) for name, root in roots.items() if root},
            logs=[*checkpoints.earlier_logs, os.path.join(master.orig_workdir, master.logfile)],
        )

    @classmethod
    def load(cls, folder: Path) -> Ingredients:
        """Read the inputs from a failed build's folder."""
        return load_json(cls, folder / _FILE_NAME, 'build again', _MAX_FILE_SIZE)

    def save(self, folder: Path) -> None:
        """Write the inputs into a failed build's folder."""
        write_atomically(folder / _FILE_NAME, json.dumps(self, default=vars, indent=1))


def dependency_modules(master: Any) -> list[str]:
    """The modules that a build's easyconfig names."""
    return [dependency['short_mod_name'] for dependency in master.cfg.dependencies()]


def loaded_module_roots(master: Any, env: Mapping[str, str]) -> dict[str, str]:
    """The folder of each module that the build has loaded, as opposed to those that only the user's shell has."""
    only_from_shell = set(LoadedModules(ORIG_OS_ENVIRON).names) - set(dependency_modules(master))
    ignored = {master.short_mod_name, *only_from_shell}
    return {name: root for name, root in LoadedModules(env).roots().items() if name not in ignored}


def digests_before_extensions(master: Any) -> dict[str, str]:
    """A digest for each input of the software itself and its components, keyed by what a message would call it."""
    files = _sources_and_patches(master, [source['path'] for source in master.src])
    for part in parts_of(master, ext_count=0):
        files.update(_easyblock_files(part))
    hooks_file = site_hooks_file(master)
    if hooks_file:
        files['the hooks file'] = hooks_file

    easyconfig = Easyconfig.read(os.path.join(master.orig_workdir, master.cfg.path))
    parameters_text = repr(parameters_for_building(easyconfig))
    digests = _checksums(files)
    digests.update(_shell_variable_digests(parameters_text))
    digests['the version of EasyBuild'] = str(VERSION)
    return digests


def digest_of_extension(ext: Any, description: str) -> str:
    """One digest of all the inputs of an extension. `description` comes from `describe_extension`."""
    sources = []
    if ext.src:
        sources.append(ext.src)
    files = _sources_and_patches(ext, sources)
    files.update(_easyblock_files(ext))
    checksums = sorted(_checksums(files).items())
    return digest_of((description, checksums, _shell_variable_digests(description)))


def _why_finish_must_refuse(master: Any) -> str:
    if master.cfg.iterate_options:
        return 'it is built in several iterations'
    if master.build_in_installdir:
        return 'it is built inside its installation'
    if master.skip:
        return 'it was built with --skip, on top of an installation whose sources and options are unknown'
    return ''


def _shell_variable_digests(parameters_text: str) -> dict[str, str]:
    """For each variable that the commands in these parameters read, a digest of its value in the user's shell."""
    digests = {}
    for name in sorted(_SHELL_VARIABLE.findall(parameters_text)):
        if not _VARIABLE_NOT_COMPARED.search(name):
            digests[f'the variable {name}'] = digest_of(ORIG_OS_ENVIRON.get(name))
    return digests


def _sources_and_patches(easyblock: Any, sources: Sequence[str]) -> dict[str, str]:
    """The absolute paths of these sources and of the easyblock's patches, by file name."""
    patches = [patch['path'] for patch in easyblock.patches]
    workdir = master_of(easyblock).orig_workdir
    return {os.path.basename(path): os.path.join(workdir, path) for path in (*sources, *patches)}


def _easyblock_files(easyblock: Any) -> dict[str, str]:
    """The source file of each class that an easyblock derives from."""
    files = {}
    for cls in type(easyblock).__mro__:
        # Our generic easyblocks change no installed file, and `update` may switch an easyconfig to them.
        is_ours = cls.__name__ in STOCK_EQUIVALENTS
        if cls.__module__.startswith('easybuild.easyblocks.') and not is_ours:
            files[f'the easyblock {cls.__name__}'] = inspect.getfile(cls)
    return files


def _checksums(files: Mapping[str, str]) -> dict[str, str]:
    return {name: compute_checksum(path, 'sha256') for name, path in files.items() if os.path.isfile(path)}
