"""Read a site's module files, without loading them: how to reach each module, and which modules load which."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from eb_testdeps.model.names import without_version
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within, read_text

# Each of these three patterns matches a statement of a module file, in Lua or in Tcl.
_ROOT = re.compile(r'^(?:local root = "(.*)"|set root "?([^"\n]*)"?)$', re.M)
_MODULE_USE = re.compile(r"""^\s*(?:prepend_path\("MODULEPATH", "(.*)"\)|module use "?([^"\n]*)"?)$""", re.M)
LOAD_STATEMENT = re.compile(
    r'^\s*(?:(?:always_load|load|depends_on)\("|(?:module\s+load|depends-on)\s+"?)([^\s"]+)', re.M
)

#: Modules that add each other's folders to the module path would otherwise be followed without end.
_MAX_HIERARCHY_DEPTH = 10


@dataclass(frozen=True)
class SiteModule:
    """A module file, and how to load it."""

    #: The file's path below the top of its module tree. In a hierarchy, this starts with Core, Compiler or MPI.
    name: str
    #: The folder to put on the module path.
    folder: str
    #: The modules to load from `folder`, such as a compiler and an MPI. The last is this module's short name.
    chain: tuple[str, ...]
    #: The installation folder, if EasyBuild wrote the module.
    root: str | None = None
    #: The modules that the user has loaded to set up the module path, such as EESSI's.
    gateways: tuple[str, ...] = ()
    #: The modules that the file loads, named as they are in the file.
    loads: tuple[str, ...] = ()

    @property
    def easyconfig(self) -> str | None:
        """The path of the copy of the easyconfig that EasyBuild keeps in the installation."""
        if not self.root:
            return None
        for path in Path(self.root).glob('easybuild/*.eb'):
            return str(path)
        return None

    def is_called(self, name: str) -> bool:
        """Whether `name` is the module's full name, or the one that `module load` takes, with or without version."""
        short_name = self.chain[-1]
        return name in (self.name, short_name, without_version(short_name))


class ModuleGraph:
    """The dependencies between a site's modules.

    A module depends on the modules that its file loads. In a hierarchy, it also depends on those that put its folder on
    the module path.
    """

    def __init__(self, modules: Sequence[SiteModule]) -> None:
        self._modules = modules
        self._by_name: dict[str, list[SiteModule]] = defaultdict(list)
        for module in modules:
            short_name = module.chain[-1]
            for name in {short_name, without_version(short_name)}:
                self._by_name[name].append(module)
        self._dependency_cache: dict[SiteModule, list[SiteModule]] = {}

    def loaded_with(self, module: SiteModule) -> set[SiteModule]:
        """The module itself, and its direct and indirect dependencies."""
        loaded = {module}
        pending = [module]
        while pending:
            new = set(self._direct_dependencies(pending.pop())) - loaded
            loaded |= new
            pending += new
        return loaded

    def dependents(self, modules: Collection[SiteModule]) -> list[SiteModule]:
        """All other modules that depend on one of `modules`, directly or not."""
        dependents = []
        for module in self._modules:
            if module not in modules and not self.loaded_with(module).isdisjoint(modules):
                dependents.append(module)
        return dependents

    def _direct_dependencies(self, module: SiteModule) -> list[SiteModule]:
        if module not in self._dependency_cache:
            parents = module.chain[:-1]
            dependencies = []
            for name in (*parents, *module.loads):
                dependencies += self._resolve(name, set(parents))
            self._dependency_cache[module] = dependencies
        return self._dependency_cache[module]

    def _resolve(self, name: str, parents: set[str]) -> list[SiteModule]:
        """The modules that a name in a module file can mean. A name without a version can mean any version.

        In a hierarchy, the modules that are visible once `parents` are loaded take precedence.
        """
        candidates = self._by_name.get(name, [])
        visible = [candidate for candidate in candidates if parents.issuperset(candidate.chain[:-1])]
        return visible or candidates


class _Route(NamedTuple):
    """How to load a module. The fields are those of `SiteModule`."""

    folder: str
    chain: tuple[str, ...]


def site_modules(folders: Iterable[str], env: Mapping[str, str]) -> list[SiteModule]:
    """The modules in and below some folders, and in any folder that one of those modules puts on the module path."""
    trees = _module_trees(folders)
    gateways = tuple(name for name, text in path_openers(env).items() if not _is_compiler_or_mpi(text))
    # For each tree that is not on the module path yet, the route to the module that puts it there.
    routes_to_trees: dict[str, _Route] = {}

    modules = []
    for tree in trees:  # the loop appends the trees that it discovers
        texts = _read_module_files(tree)
        openers = _openers_by_folder(texts)
        route_to_tree = routes_to_trees.get(tree)

        routes = {}
        for name, text in texts.items():
            route = _route_within_tree(name, tree, openers)
            if route_to_tree is not None:
                route = _Route(route_to_tree.folder, route_to_tree.chain + route.chain)
            routes[name] = route
            modules.append(
                SiteModule(
                    name=name,
                    folder=route.folder,
                    chain=route.chain,
                    root=_installation_root(text),
                    gateways=gateways,
                    loads=tuple(LOAD_STATEMENT.findall(text)),
                )
            )

        for folder, opener in openers.items():
            if os.path.isdir(folder) and not _overlaps_any(folder, trees):
                trees.append(folder)
                routes_to_trees[folder] = routes[opener]
    return modules


def path_openers(env: Mapping[str, str]) -> dict[str, str]:
    """The loaded modules that change the module path, each with the text of its file."""
    names = env.get('LOADEDMODULES', '').split(':')
    paths = env.get('_LMFILES_', '').split(':')
    openers = {}
    for name, path in zip(names, paths):
        with contextlib.suppress(InputError):
            text = read_text(path)
            if re.search(r'MODULEPATH|module\s+use\b', text):
                openers[name] = text
    return openers


def _module_trees(folders: Iterable[str]) -> list[str]:
    """The real paths of the folders that exist, less any that lies within another."""
    candidates = []
    for folder in folders:
        if os.path.isdir(folder):
            # A hierarchy starts in Core, but its modules are named from the folder above.
            candidates.append(os.path.realpath(folder).removesuffix('/Core'))

    trees = []
    for tree in dict.fromkeys(candidates):
        is_nested = any(tree != outer and is_within(tree, outer) for outer in candidates)
        if not is_nested:
            trees.append(tree)
    return trees


def _overlaps_any(folder: str, trees: Iterable[str]) -> bool:
    return any(is_within(folder, tree) or is_within(tree, folder) for tree in trees)


def _read_module_files(tree: str) -> dict[str, str]:
    """The text of each module file in a tree, by the module's full name."""
    texts = {}
    for folder, filenames in _walk(tree):
        for filename in filenames:
            if filename in ('default', '.version') or filename.startswith('.modulerc') or '.bak_' in filename:
                continue
            path = os.path.join(folder, filename)
            with contextlib.suppress(InputError):
                text = read_text(path)
                if filename.endswith('.lua') or text.startswith('#%Module'):
                    name = os.path.relpath(path, tree).removesuffix('.lua')
                    texts[name] = text
    return texts


def _walk(folder: str, ancestors: frozenset[str] = frozenset()) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder of a tree with its filenames. Like a module tool, follow links, but not in a circle."""
    real_folder = os.path.realpath(folder)
    if real_folder in ancestors:
        return
    # os.walk yields nothing for a folder that cannot be read.
    _, subfolders, filenames = next(os.walk(folder), (folder, [], []))
    yield folder, sorted(filenames)
    for name in sorted(subfolders):
        yield from _walk(os.path.join(folder, name), ancestors | {real_folder})


def _installation_root(text: str) -> str | None:
    match = _ROOT.search(text)
    if match is None:
        return None
    lua_root, tcl_root = match.groups()
    return lua_root or tcl_root


def _module_path_additions(text: str) -> list[str]:
    """The folders that a module file puts on the module path."""
    return [lua_folder or tcl_folder for lua_folder, tcl_folder in _MODULE_USE.findall(text)]


def _is_compiler_or_mpi(text: str) -> bool:
    """Whether a module file opens a level of one of EasyBuild's hierarchical naming schemes."""
    return any(re.search('/(Compiler|MPI)/', folder) for folder in _module_path_additions(text))


def _openers_by_folder(texts: Mapping[str, str]) -> dict[str, str]:
    """The name of the module that puts each folder on the module path.

    In a hierarchy, a compiler's module does so for the folder of the modules that were built with that compiler.
    """
    openers = {}
    for name, text in texts.items():
        for folder in _module_path_additions(text):
            openers[os.path.realpath(folder)] = name
    return openers


def _route_within_tree(name: str, tree: str, openers: Mapping[str, str], depth: int = 0) -> _Route:
    path = os.path.join(tree, name)
    enclosing_folders = []
    for folder, opener in openers.items():
        if folder != tree and is_within(path, folder) and opener != name:
            enclosing_folders.append(folder)

    if enclosing_folders and depth < _MAX_HIERARCHY_DEPTH:
        folder = max(enclosing_folders, key=len)
        route_to_opener = _route_within_tree(openers[folder], tree, openers, depth + 1)
        short_name = os.path.relpath(path, folder)
        return _Route(route_to_opener.folder, (*route_to_opener.chain, short_name))
    if name.startswith('Core/') and name.count('/') > 1:
        return _Route(os.path.join(tree, 'Core'), (name.removeprefix('Core/'),))
    return _Route(tree, (name,))
