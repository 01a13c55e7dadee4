"""An index of the Python packages in all easyconfigs of the robot path."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple
from typing import Any

from eb_testdeps.cache import Cache, file_stamp
from eb_testdeps.errors import InputError
from eb_testdeps.names import canonical, spellings
from eb_testdeps.supply import recipe as recipe_module
from eb_testdeps.supply.model import Package
from eb_testdeps.supply.recipe import Recipe

#: Called with the number of files done, and of all that need reading.
Progress = Callable[[int, int], None]


def easyconfigs_below(folder: str) -> Iterator[str]:
    """Archived easyconfigs are left out, as EasyBuild leaves them out by default."""
    seen = set()
    for current, subfolders, names in os.walk(folder, followlinks=True):
        real = os.path.realpath(current)
        if real in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if name != '__archive__' and not name.startswith('.'))
        yield from (f'{current}/{name}' for name in sorted(names) if name.endswith('.eb') and name[0] != '.')


class Index:
    def __init__(self, rows: Iterable[list[Any]] = (), problems: Sequence[str] = ()) -> None:
        #: Why easyconfigs could not be read.
        self.problems = problems
        self._rows: dict[str, list[list[Any]]] = defaultdict(list)
        for row in rows:
            keys = set(spellings(row[1]) if row[5] or row[7] else ()).union(map(canonical, row[7]))
            for name, _, modules in row[6]:
                keys.update(spellings(name), map(canonical, modules))
            for key in keys:
                self._rows[key].append(row)

    @property
    def names(self) -> Iterable[str]:
        return self._rows.keys()

    def providers(self, name: str) -> list[tuple[Recipe, Package]]:
        """The easyconfigs that bring a distribution or an import name, each with its package."""
        module = name.replace('-', '_')
        found = []
        for recipe in self._mentioning(name):
            packages = recipe.packages
            exact = [package for package in packages if canonical(package.name) == canonical(name)]
            matches = exact or [package for package in packages if package.brings(module) or package.brings(name)]
            # An easyconfig of that name which checks the import brings it, whatever its easyblock is.
            if not matches and recipe.is_about(name) and canonical(name) in map(canonical, recipe.signs):
                matches = [Package(recipe.name, recipe.version, (module,), recipe.module)]
            found += [(recipe, package) for package in matches[:1]]
        return found

    def _mentioning(self, name: str) -> list[Recipe]:
        return [Recipe.from_json(row) for row in self._rows.get(canonical(name), ())]


def load_index(folders: Sequence[str], read: Callable[[str], Recipe], scope: str, progress: Progress) -> Index:
    """Reads only the files that the cache does not know. `scope` stands for all else that `read` depends on."""
    rows: dict[str, Any] = {}
    problems = []
    for folder in dict.fromkeys(map(os.path.abspath, folders)):
        cache = Cache('easyconfigs', folder + scope, recipe_module.__file__)
        stamps = {path: file_stamp(path) for path in easyconfigs_below(folder) if os.path.isfile(path)}
        unknown = [path for path, stamp in stamps.items() if cache.get(path, stamp) is None]
        for done, path in enumerate(unknown, 1):
            try:
                recipe = read(path)
                cache.put(path, stamps[path], list(astuple(recipe)) if recipe.contents or recipe.signs else [])
            except InputError as error:
                cache.put(path, stamps[path], str(error))
            progress(done, len(unknown))
        cache.save()
        for path, stamp in stamps.items():
            row = cache.get(path, stamp)
            if isinstance(row, str):
                problems.append(row)
            else:
                rows.setdefault(os.path.basename(path), row)  # as for EasyBuild, the first file of a name counts
    return Index(filter(None, rows.values()), problems)
