"""An index of the Python packages in all easyconfigs of the robot path."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eb_testdeps.check.supply import recipe as recipe_module
from eb_testdeps.check.supply import tree
from eb_testdeps.check.supply.model import Package
from eb_testdeps.check.supply.recipe import Recipe
from eb_testdeps.model.names import ALIASES, canonical, spellings
from eb_testdeps.support.cache import Cache
from eb_testdeps.support.errors import InputError, internal_error_message
from eb_testdeps.support.processes import OnProgress, map_in_parallel, map_serially

#: A recipe's search keys, and the recipe as JSON. The list is empty for a recipe without Python packages.
_Row = list[str]
#: An installed collection comes with this list of its files.
_EASYBUILDS_OWN_INDEX = '.eb-path-index'


class Index:
    """The easyconfigs that install Python packages, searchable by the name of a package."""

    def __init__(self, rows: Iterable[_Row] = (), problems: Sequence[str] = ()) -> None:
        self._rows = [row for row in rows if row]
        #: An error message for each easyconfig that could not be read.
        self.problems = problems
        self._found: dict[str, list[Recipe]] = {}

    @classmethod
    def of(cls, recipes: Iterable[Recipe]) -> Index:
        return cls(map(_row_of, recipes))

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def names(self) -> set[str]:
        """All canonical names that the index can be searched by."""
        names: set[str] = set()
        for keys, _recipe_json in self._rows:
            names.update(keys.split())
        return names

    def providers(self, name: str) -> list[tuple[Recipe, Package]]:
        """The easyconfigs that provide a distribution or an import name, each with the matching package."""
        providers = []
        for recipe in self._search(name):
            package = _matching_package(recipe, name)
            if package is not None:
                providers.append((recipe, package))
        return providers

    def recipes_named(self, name: str) -> list[Recipe]:
        """The easyconfigs with exactly this software name."""
        return [recipe for recipe in self._search(name) if recipe.name == name]

    def _search(self, name: str) -> list[Recipe]:
        key = f' {canonical(name)} '
        if key not in self._found:
            rows = [json.loads(recipe_json) for keys, recipe_json in self._rows if key in keys]
            self._found[key] = list(map(Recipe.from_json, rows))
        return self._found[key]


@dataclass(frozen=True)
class Indexer:
    """Indexes folders of easyconfigs. Only files that are new or have changed since the last time are read."""

    read: Callable[[str], Recipe]
    #: Part of the cache's key. It must cover everything that `read` depends on, other than the file itself.
    scope: str
    progress: OnProgress
    all_cores: bool
    #: A second cache for an installed collection, since the user's own may be read-only, or new in each job.
    site_cache: Path | None

    def index(self, folders: Sequence[str]) -> Index:
        rows: dict[str, _Row] = {}
        paths_by_tree: dict[str, list[str]] = {}
        problems = []
        for folder in dict.fromkeys(map(os.path.abspath, folders)):
            paths_by_tree[folder] = []
            for path, result in self._results_for(folder):
                if isinstance(result, str):
                    problems.append(result)
                else:
                    rows[path] = result
                    paths_by_tree[folder].append(path)
        paths = tree.first_of_each_name(paths_by_tree).values()
        return Index([rows[path] for path in paths], problems)

    def _results_for(self, folder: str) -> Iterable[tuple[str, _Row | str]]:
        """Each easyconfig in a folder, with the result of `_read_row`."""
        is_installed = os.path.exists(os.path.join(folder, _EASYBUILDS_OWN_INDEX))
        code_files = (__file__, recipe_module.__file__, tree.__file__)
        cache = Cache(
            'easyconfigs', folder + self.scope, *code_files, also_in=self.site_cache if is_installed else None
        )

        listing, results, has_changed = _known_results(folder, cache.get(folder, stamp=''))
        # An error may be that of one user or one shell, so such a file is read each time.
        unread = [path for path, result in results.items() if not isinstance(result, list)]
        apply = map_in_parallel if self.all_cores else map_serially
        new_results = apply(functools.partial(_read_row, self.read), unread, self.progress)
        results.update(zip(unread, new_results))
        if has_changed or any(isinstance(result, list) for result in new_results):
            cache.put(folder, stamp='', value={'listing': listing, 'results': list(results.values())})
            cache.save()
        return results.items()


def _known_results(folder: str, cached: Any) -> tuple[tree.Listing, dict[str, Any], bool]:
    """A folder's listing, the cached result or None for each of its files, and whether the listing is a new one."""
    known = {}
    if cached:
        listing = tree.Listing(*cached['listing'])
        if listing.is_current():
            return listing, dict(zip(listing.files, cached['results'])), False
        known = dict(zip(zip(listing.files, listing.stamps), cached['results']))

    listing = tree.Listing.of(folder)
    results = {}
    for path, stamp in zip(listing.files, listing.stamps):
        results[path] = None if stamp == tree.UNSETTLED else known.get((path, stamp))
    return listing, results, True


def _matching_package(recipe: Recipe, name: str) -> Package | None:
    """The package of a recipe that has this distribution name, or else this import name."""
    packages = recipe.packages
    for package in packages:
        if package.is_called(name):
            return package

    module = name.replace('-', '_')
    for package in packages:
        # EasyBuild checks the import names that a package has, so no guess may add to them: pygraphviz is not graphviz.
        import_names = [*package.modules, *ALIASES.get(canonical(package.name), ())]
        if canonical(name) in map(canonical, import_names) or (not package.modules and package.brings(module)):
            return package

    # An easyconfig of that name whose sanity check imports the package provides it, whatever its easyblock is.
    if recipe.is_about(name) and canonical(name) in map(canonical, recipe.sanity_check_imports):
        return Package(recipe.name, recipe.version, modules=(module,), owner=recipe.module)
    return None


def _read_row(read: Callable[[str], Recipe], path: str) -> _Row | str:
    """The row for an easyconfig file, or an error message if the file cannot be read."""
    try:
        recipe = read(path)
    except InputError as error:
        return str(error)
    except Exception as error:
        return f'{path}: {internal_error_message(error)}'
    return _row_of(recipe)


def _row_of(recipe: Recipe) -> _Row:
    if not recipe.contents and not recipe.sanity_check_imports:
        return []
    return [_search_keys(recipe), json.dumps(recipe.to_json())]


def _search_keys(recipe: Recipe) -> str:
    """The names under which a recipe is found, each between spaces.

    Searching these strings for one name is quicker than building a table of all names.
    """
    keys = set(spellings(recipe.name))
    keys.update(map(canonical, recipe.sanity_check_imports))
    for package in recipe.contents:
        keys.update(spellings(package.name))
        keys.update(map(canonical, package.modules))
        if package.distribution:
            keys.add(canonical(package.distribution))
    return f' {" ".join(sorted(keys))} '
