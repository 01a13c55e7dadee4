"""An index of the Python packages in all easyconfigs of the robot path."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from eb_testdeps.check.supply import recipe as recipe_module
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.names import canonical, spellings
from eb_testdeps.support.cache import Cache, file_stamp
from eb_testdeps.support.errors import InputError, as_own_fault
from eb_testdeps.support.processes import OnProgress, in_parallel, in_turn


def easyconfigs_below(folder: str) -> Iterator[str]:
    """The easyconfigs in a tree. Archived ones are left out, as EasyBuild leaves them out by default."""
    pending, followed = [folder], {os.path.realpath(folder)}
    while pending:
        try:
            entries = sorted(os.scandir(pending.pop()), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            if entry.name.startswith('.') or entry.name == '__archive__':
                continue
            if not entry.is_dir():
                if entry.name.endswith('.eb'):
                    yield entry.path
            elif not entry.is_symlink():
                pending.append(entry.path)
            elif (real := os.path.realpath(entry.path)) not in followed:
                followed.add(real)
                pending.append(entry.path)


def _keys(recipe: Recipe) -> str:
    """The names that lead to a recipe, between spaces. Searching these is quicker than building a table of them."""
    keys = set(spellings(recipe.name)).union(map(canonical, recipe.sanity_check_imports))
    for name, _, modules in recipe.contents:
        keys.update(spellings(name), map(canonical, modules))
    return f' {" ".join(sorted(keys))} '


class Index:
    """The recipes that bring something to Python, to be searched by the name of a package."""

    def __init__(self, rows: Iterable[list[str]] = (), problems: Sequence[str] = ()) -> None:
        """A row has a recipe's keys, and the recipe as JSON."""
        self._rows = list(rows)
        #: Why easyconfigs could not be read.
        self.problems = problems

    @classmethod
    def of(cls, recipes: Iterable[Recipe]) -> Index:
        """An index of these recipes."""
        return cls(filter(None, map(_row_of, recipes)))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def names(self) -> set[str]:
        """All the names that lead to a recipe."""
        return {name for keys, _ in self._rows for name in keys.split()}

    def providers(self, name: str) -> list[tuple[Recipe, Package]]:
        """The easyconfigs that bring a distribution or an import name, each with its package."""
        module = name.replace('-', '_')
        found = []
        for recipe in self._mentioning(name):
            packages = recipe.packages
            exact = [package for package in packages if canonical(package.name) == canonical(name)]
            matches = exact or [package for package in packages if package.brings(module) or package.brings(name)]
            # An easyconfig of that name which checks the import brings it, whatever its easyblock is.
            if not matches and recipe.is_about(name) and canonical(name) in map(canonical, recipe.sanity_check_imports):
                matches = [Package(recipe.name, recipe.version, (module,), recipe.module)]
            found += [(recipe, package) for package in matches[:1]]
        return found

    def recipes_named(self, name: str) -> list[Recipe]:
        """The easyconfigs of that software."""
        return [recipe for recipe in self._mentioning(name) if recipe.name == name]

    def _mentioning(self, name: str) -> list[Recipe]:
        key = f' {canonical(name)} '
        return [Recipe.from_json(json.loads(text)) for keys, text in self._rows if key in keys]


def _row(read: Callable[[str], Recipe], path: str) -> list[str] | str:
    """A row of the index. Empty for an easyconfig that brings nothing to Python; a reason if it cannot be read."""
    try:
        recipe = read(path)
    except InputError as error:
        return str(error)
    except Exception as error:
        return f'{path}: {as_own_fault(error)}'
    return _row_of(recipe)


def _row_of(recipe: Recipe) -> list[str]:
    if not recipe.contents and not recipe.sanity_check_imports:
        return []
    return [_keys(recipe), json.dumps(list(vars(recipe).values()))]


def load_index(
    folders: Sequence[str], read: Callable[[str], Recipe], scope: str, progress: OnProgress, all_cores: bool = False
) -> Index:
    """The index of some folders. Only the files that the cache does not know are read.

    `scope` stands for all else that `read` depends on.
    """
    rows: dict[str, Any] = {}
    problems = []
    for folder in dict.fromkeys(map(os.path.abspath, folders)):
        cache = Cache('easyconfigs', folder + scope, __file__, recipe_module.__file__)
        stamps = {path: file_stamp(path) for path in easyconfigs_below(folder)}
        known = {path: cache.get(path, stamp) for path, stamp in stamps.items()}
        unknown = [path for path, row in known.items() if row is None]
        rows_of = in_parallel if all_cores else in_turn
        for path, row in zip(unknown, rows_of(functools.partial(_row, read), unknown, progress)):
            cache.put(path, stamps[path], row)
            known[path] = row
        cache.save()
        for path, row in known.items():
            if isinstance(row, str):
                problems.append(row)
            else:
                rows.setdefault(path.rpartition('/')[2], row)  # as for EasyBuild, the first file of a name counts
    return Index(filter(None, rows.values()), problems)
