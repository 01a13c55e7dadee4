"""What has gone into the part of a failed build that is installed already, apart from its easyconfig."""

from __future__ import annotations

import hashlib
import inspect
import json
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easybuild.tools.config import build_option
from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.filetools import compute_checksum

from eb_testdeps.eb.finish.listing import list_files
from eb_testdeps.errors import InputError
from eb_testdeps.files import MIB, read_text, write_atomically
from eb_testdeps.supply.modules import LoadedModules

#: Under `finish`, this attribute of the build's easyblock has the places of the extensions that it found installed.
INSTALLED_EARLIER = 'testdeps_installed_earlier'
_FILE_NAME = 'ingredients.json'
#: The options of `eb` that shape what is compiled, or how it is installed.
_SHAPING = frozenset(
    'add-system-to-minimal-toolchains amdgcn-capabilities cuda-compute-capabilities default-opt-level filter-deps '
    'filter-env-vars group hide-deps hide-toolchains keep-debug-symbols minimal-toolchains optarch '
    'prefer-python-search-path rpath rpath-filter rpath-override-dirs search-path-cpp-headers search-path-linker '
    'set-gid-bit sticky-bit sysroot umask use-existing-modules'.split()
)
_OUR_EASYBLOCKS = ('PytestPackage', 'PytestBundle')


@dataclass(frozen=True)
class Ingredients:
    """Noted when the tests fail, and stored with the kept build."""

    #: The places in `exts_list` of the installed extensions, and of the one whose tests have failed.
    extensions: Sequence[int]
    failed: int
    #: Why nothing can be kept; empty if it can.
    obstacle: str
    options: Sequence[str]
    #: The site's hooks file.
    hooks: str | None
    #: The digest of each source, patch and easyblock, and of the hooks file.
    digests: Mapping[str, str]
    #: The modules that the easyconfig names, in their order.
    dependencies: Sequence[str]
    #: The folder of each loaded module, and what tells its build from a later one.
    roots: Mapping[str, str]
    builds: Mapping[str, str]
    listing: Mapping[str, str]
    #: What the easyblock had found out by then, and the build's log.
    start_dir: str
    module_text: str
    log: str

    @classmethod
    def of_build(cls, owner: Any, failed: Any, env: Mapping[str, str]) -> Ingredients:
        """`owner` is the whole build's easyblock, and `failed` the one whose tests have failed in `env`."""
        place = owner.ext_instances.index(failed) if failed.is_extension else 0
        installed = sorted({*range(place), *getattr(owner, INSTALLED_EARLIER, ())})
        own = dependencies_of(owner)
        foreign = {owner.short_mod_name, *(set(LoadedModules(ORIG_OS_ENVIRON).names) - set(own))}
        roots = {name: root for name, root in LoadedModules(env).roots().items() if name not in foreign}
        return cls(
            extensions=installed,
            failed=place,
            obstacle=_obstacle(owner),
            options=shaping_options(),
            hooks=_hooks_file(owner),
            digests=digests_of(owner, [owner.ext_instances[index] for index in installed]),
            dependencies=own,
            roots=roots,
            builds={name: build_of(root) for name, root in roots.items()},
            listing=list_files(owner.installdir) if failed.is_extension else {},
            start_dir=owner.start_dir,
            module_text=owner.module_extra_extensions,
            log=os.path.join(owner.orig_workdir, owner.logfile),
        )

    @classmethod
    def load(cls, folder: Path) -> Ingredients:
        """From a kept build's folder."""
        path = folder / _FILE_NAME
        try:
            return cls(**json.loads(read_text(path, 1024 * MIB)))
        except (TypeError, ValueError) as error:
            raise InputError(f'{path}: it does not describe a build of this eb-testdeps; build again') from error

    def save(self, folder: Path) -> None:
        """Into a kept build's folder."""
        write_atomically(folder / _FILE_NAME, json.dumps(vars(self), indent=1))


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
    return [each['short_mod_name'] for each in owner.cfg.dependencies()]


def shaping_options() -> list[str]:
    """Those that this `eb` has, from wherever, as they would stand on a command line."""
    given = (word for word in build_option('command_line') if word.startswith('--'))
    shaping = (word for word in given if word[2:].removeprefix('disable-').partition('=')[0] in _SHAPING)
    return [shlex.split(word)[0] for word in shaping]


def digests_of(owner: Any, extensions: Sequence[Any]) -> dict[str, str]:
    """Of the files that go into the software itself, its components and these extensions."""
    patches = [patch['path'] for block in (owner, *extensions) for patch in block.patches]
    sources = [*(source['path'] for source in owner.src), *(each.src for each in extensions if each.src)]
    files = {os.path.basename(path): os.path.join(owner.orig_workdir, path) for path in [*sources, *patches]}
    components = [component for _, component in getattr(owner, 'comp_instances', ())]
    files.update({f'the easyblock {name}': path for name, path in _easyblocks([owner, *components, *extensions])})
    if hooks := _hooks_file(owner):
        files['the hooks file'] = hooks
    return {name: compute_checksum(path, 'sha256') for name, path in files.items() if os.path.isfile(path)}


def _easyblocks(blocks: Iterable[Any]) -> Iterator[tuple[str, str]]:
    """Their classes' names and files. Ours add nothing to a build, and `update` may switch to them."""
    for each in {each for block in blocks for each in type(block).__mro__}:
        if each.__module__.startswith('easybuild.easyblocks.') and each.__name__ not in _OUR_EASYBLOCKS:
            yield each.__name__, inspect.getfile(each)


def _hooks_file(owner: Any) -> str | None:
    path = build_option('hooks')
    return os.path.join(owner.orig_workdir, path) if path else None


def build_of(root: str) -> str:
    """A digest of the names of an installation's logs, which hold the time of its build."""
    names = sorted(log.name.partition('.log')[0] for log in Path(root or '/').glob('easybuild/easybuild-*.log*'))
    return hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def differing(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The keys that were added or removed, or have another value."""
    return sorted(key for key in then.keys() | now.keys() if then.get(key) != now.get(key))
