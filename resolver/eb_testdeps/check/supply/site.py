"""A site's module files, and the way to each of them.

Which of a site's modules load which, going by their files. Nothing is loaded.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eb_testdeps.model.names import without_version
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, read_text

_ROOT = re.compile(r'^(?:local root = "(.*)"|set root "?([^"\n]*)"?)$', re.M)
_EXTENDS = re.compile(r"""^\s*(?:prepend_path\("MODULEPATH", "(.*)"\)|module use "?([^"\n]*)"?)$""", re.M)
_LOADS = re.compile(r'^\s*(?:(?:always_load|load|depends_on)\("|(?:module\s+load|depends-on)\s+"?)([^\s"]+)', re.M)


@dataclass(frozen=True)
class SiteModule:
    """A module file, and how to load it."""

    #: Below its entry of the module path; in a hierarchy, that starts with Core, Compiler or MPI.
    name: str
    #: The folder to put on the module path, and the modules to load from there; this one is the last.
    folder: str
    chain: tuple[str, ...]
    #: Its installation, if EasyBuild wrote it.
    root: str | None = None
    #: The modules that the user has loaded to open the module path, as EESSI's does.
    gateways: tuple[str, ...] = ()
    #: The modules that its file loads, as that names them.
    loads: tuple[str, ...] = ()

    @property
    def easyconfig(self) -> str | None:
        """The copy of its easyconfig that EasyBuild keeps in the installation, or None."""
        if not self.root:
            return None
        return next(map(str, Path(self.root).glob('easybuild/*.eb')), None)

    def is_called(self, name: str) -> bool:
        """By its full name, or by the name that `module load` takes, with or without the version."""
        return name in (self.name, self.chain[-1], without_version(self.chain[-1]))


def site_modules(folders: Iterable[str], env: Mapping[str, str]) -> list[SiteModule]:
    """The modules in these folders and below, and in those that one of them puts on the module path."""
    # A hierarchy starts in Core, and its modules are named from the folder above that.
    tops = [os.path.realpath(folder).removesuffix('/Core') for folder in folders if os.path.isdir(folder)]
    tops = [top for top in dict.fromkeys(tops) if not any(top != other and is_within(top, other) for other in tops)]
    gateways = tuple(name for name, text in path_openers(env).items() if not _is_step_of_hierarchy(text))
    #: The way to each folder that is not on the module path yet.
    openers: dict[str, SiteModule] = {}
    modules = []
    for top in tops:  # which grows
        texts = _module_files(top)
        # In a hierarchy, a compiler's module opens the folder of the modules that were built with it.
        opened = {
            os.path.realpath(''.join(path)): name for name, text in texts.items() for path in _EXTENDS.findall(text)
        }
        placed = {name: _placed(name, top, opened) for name in texts}
        if opener := openers.get(top):
            placed = {name: SiteModule(name, opener.folder, opener.chain + own.chain) for name, own in placed.items()}
        for name, text in texts.items():
            root = _ROOT.search(text)
            module = replace(placed[name], gateways=gateways, loads=tuple(_LOADS.findall(text)))
            modules.append(replace(module, root=root and (root[1] or root[2])))
        for folder, name in opened.items():
            if os.path.isdir(folder) and not any(
                is_within(folder, known) or is_within(known, folder) for known in tops
            ):
                tops.append(folder)
                openers[folder] = placed[name]
    return modules


def path_openers(env: Mapping[str, str]) -> dict[str, str]:
    """The loaded modules that change the module path, each with the text of its file."""
    openers = {}
    for name, path in zip(env.get('LOADEDMODULES', '').split(':'), env.get('_LMFILES_', '').split(':')):
        with contextlib.suppress(InputError):
            text = read_text(path)
            if re.search(r'MODULEPATH|module\s+use\b', text):
                openers[name] = text
    return openers


def _is_step_of_hierarchy(text: str) -> bool:
    """Whether a module file is that of a compiler or an MPI, by the folders of EasyBuild's hierarchical schemes."""
    return any(re.search('/(Compiler|MPI)/', ''.join(path)) for path in _EXTENDS.findall(text))


def _folders_below(folder: str, above: frozenset[str] = frozenset()) -> Iterator[tuple[str, list[str]]]:
    """Each folder with its files' names. Links are followed, as a module tool follows them, but not in a circle."""
    real = os.path.realpath(folder)
    if real not in above:
        _, subfolders, names = next(os.walk(folder), (folder, [], []))
        yield folder, sorted(names)
        for name in sorted(subfolders):
            yield from _folders_below(os.path.join(folder, name), above | {real})


def _module_files(top: str) -> dict[str, str]:
    """The text of each, by its name."""
    texts = {}
    for folder, names in _folders_below(top):
        for name in names:
            if name in ('default', '.version') or name.startswith('.modulerc') or '.bak_' in name:
                continue
            path = os.path.join(folder, name)
            with contextlib.suppress(InputError):
                text = read_text(path)
                if name.endswith('.lua') or text.startswith('#%Module'):
                    texts[os.path.relpath(path, top).removesuffix('.lua')] = text
    return texts


def _placed(name: str, top: str, opened: Mapping[str, str], depth: int = 0) -> SiteModule:
    """A module with the way to it. `opened` has the module that puts each folder on the module path."""
    path = os.path.join(top, name)
    folder = max((f for f in opened if f != top and is_within(path, f) and opened[f] != name), key=len, default=None)
    if folder and depth < 10:
        parent = _placed(opened[folder], top, opened, depth + 1)
        return SiteModule(name, parent.folder, (*parent.chain, os.path.relpath(path, folder)))
    if name.startswith('Core/') and name.count('/') > 1:
        return SiteModule(name, os.path.join(top, 'Core'), (name[5:],))
    return SiteModule(name, top, (name,))


class ModuleGraph:
    """A module leads to those that its file loads, and in a hierarchy to those that open its folder."""

    def __init__(self, modules: Sequence[SiteModule]) -> None:
        self._modules = modules
        self._by_name: dict[str, list[SiteModule]] = defaultdict(list)
        for module in modules:
            for name in {module.chain[-1], without_version(module.chain[-1])}:
                self._by_name[name].append(module)
        self._direct: dict[SiteModule, list[SiteModule]] = {}

    def loaded_with(self, module: SiteModule) -> set[SiteModule]:
        """The module, and all that comes with it."""
        found, pending = {module}, [module]
        while pending:
            new = set(self._loaded_by(pending.pop())) - found
            found |= new
            pending += new
        return found

    def dependents(self, modules: Collection[SiteModule]) -> list[SiteModule]:
        """Those that load one of these, directly or not."""
        others = (module for module in self._modules if module not in modules)
        return [module for module in others if not self.loaded_with(module).isdisjoint(modules)]

    def _loaded_by(self, module: SiteModule) -> list[SiteModule]:
        if module not in self._direct:
            self._direct[module] = list(self._resolved(module))
        return self._direct[module]

    def _resolved(self, module: SiteModule) -> Iterator[SiteModule]:
        """In a hierarchy, a name stands for the module on the same branch. One without a version may be any version."""
        parents = set(module.chain[:-1])
        for name in (*module.chain[:-1], *module.loads):
            namesakes = self._by_name.get(name, [])
            yield from [each for each in namesakes if parents.issuperset(each.chain[:-1])] or namesakes
