"""Find the modules that have changed since a build failed, and decide whether its installed part may depend on them.

If a module is of no use to the software itself or its components, `finish` may add, replace or drop it. Nothing records
what a build has read, so a module counts as unused only if every sign that there is says so.
"""

from __future__ import annotations

import importlib.metadata
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from eb_testdeps.check.needs.declared.for_building import build_needs
from eb_testdeps.check.supply.modules import installation_id, variable_name
from eb_testdeps.eb.build.failed.ingredients import Ingredients
from eb_testdeps.model.names import canonical, without_version
from eb_testdeps.record.model import Record

_COMPILED_CODE_OR_HEADER = re.compile(r'.*\.(so(\.\d+)*|a|h|hpp|mod)')
#: A package is built with these even if it declares no build requirements.
_DEFAULT_BUILD_REQUIREMENTS = ('pip', 'setuptools', 'wheel')


def changed_modules(ingredients: Ingredients, current_roots: Mapping[str, str]) -> dict[str, str]:
    """The modules that differ between a failed build and this one, each with a phrase that says how."""
    changes = {}
    for module in current_roots:
        if module not in ingredients.roots:
            changes[module] = 'is new'
    for module, root in ingredients.roots.items():
        if module not in current_roots:
            changes[module] = 'is no longer loaded'
        elif current_roots[module] != root or (root and installation_id(root) != ingredients.builds[module]):
            changes[module] = 'has been built again'
    return changes


@dataclass(frozen=True)
class InstalledPart:
    """What is known of how a failed build has built the software itself and its components."""

    #: The record of the tests that have failed.
    record: Record
    #: The folders with the unpacked sources.
    sources: list[Path]
    #: The easyconfig parameters that affect the installation, as text.
    parameters_text: str

    def why_needed(self, module: str, root: str, was_loaded: bool) -> str | None:
        """Why a module may go into this part; None if all signs say that it is only for the tests.

        `root` is the module's installation, and `was_loaded` says whether the failed build had the module.
        """
        site_packages = []
        if root:
            site_packages = [str(folder) for folder in Path(root).glob('lib*/python*/site-packages')]
        distributions = list(importlib.metadata.distributions(path=site_packages))
        if not distributions:
            return 'it is no Python package, or is gone'
        if any(_COMPILED_CODE_OR_HEADER.fullmatch(path.name) for path in Path(root).rglob('*')):
            return 'it has compiled code or headers'

        package_names = _package_names(distributions, site_packages)
        needed_names = package_names & self._build_requirements()
        if needed_names:
            return f'{min(needed_names)} is needed for building'
        if self._commands_mention(module, package_names):
            return 'the commands of the installed part use it'

        is_used_by_tests = _has_pytest_plugin(distributions) or self._tests_require(module)
        if was_loaded and not is_used_by_tests:
            return 'the tests do not use it, so the build must'
        return None

    def _build_requirements(self) -> set[str]:
        requirements = set(_DEFAULT_BUILD_REQUIREMENTS)
        for source in self.sources:
            requirements.update(build_needs(source))
        return requirements

    def _commands_mention(self, module: str, package_names: set[str]) -> bool:
        """Whether a command reads the module's EBROOT or EBVERSION variable, or imports one of its packages."""
        software = without_version(module).rpartition('/')[2]
        variable = re.escape(variable_name(software))
        import_names = '|'.join(re.escape(name.replace('-', '_')) for name in package_names)
        pattern = rf'EB(ROOT|VERSION){variable}\b|(import|from|-m) (?i:{import_names})\b'
        return re.search(pattern, self.parameters_text) is not None

    def _tests_require(self, module: str) -> bool:
        return any(package.get('module') == module for package in self.record.packages)


def _package_names(distributions: Iterable[importlib.metadata.Distribution], site_packages: Iterable[str]) -> set[str]:
    """The names of these distributions, and the names by which the contents of these folders are imported."""
    names = {canonical(distribution.metadata['Name'] or '') for distribution in distributions}
    for folder in site_packages:
        for path in Path(folder).iterdir():
            names.add(canonical(path.stem))
    return names


def _has_pytest_plugin(distributions: Iterable[importlib.metadata.Distribution]) -> bool:
    for distribution in distributions:
        if any(entry_point.group == 'pytest11' for entry_point in distribution.entry_points):
            return True
    return False
