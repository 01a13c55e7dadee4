"""The packages that a Python has, or will have, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from eb_testdeps.check.needs.model import Need
from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.files import is_within
from eb_testdeps.support.text import joined

#: The variable in which PythonPackage names its temporary installation for the tests.
TEST_INSTALLATION = 'EB_PYTHONPACKAGE_TEST_INSTALLDIR'
#: Top-level packages that projects install by accident. The tests among them need their data, which lies in the source.
_TEST_PACKAGES = ('test', 'tests', 'testing', 'conftest')


@dataclass(frozen=True)
class Package:
    """A distribution that is installed, or that an easyconfig lists."""

    name: str
    version: str | None
    #: The top-level import names, as far as they are known.
    modules: tuple[str, ...] = ()
    #: The environment module or easyconfig that provides the package.
    owner: str | None = None
    #: The name that the package's source gives it, which an easyconfig need not use: BeautifulSoup is beautifulsoup4.
    distribution: str | None = None

    # The remaining fields are known only for an installed package.
    #: The folder on the import path that holds the package.
    location: str | None = None
    #: The requirements in the package's metadata.
    requires: tuple[str, ...] = ()
    #: The names of the package's `pytest11` entry points.
    plugins: tuple[str, ...] = ()

    @property
    def is_installed(self) -> bool:
        """Whether Python has found the package, as opposed to an easyconfig or a module file listing it."""
        return bool(self.location)

    def brings(self, module: str) -> bool:
        """Whether the package provides a top-level import name.

        An easyconfig does not list all import names, so a package that is not installed is also judged by its name.
        """
        if module in self.modules:
            return True
        return not self.is_installed and may_import_as(self.name, module)

    def is_called(self, name: str) -> bool:
        """Whether this is the package's name, in its easyconfig or in its source."""
        return canonical(name) in (canonical(self.name), canonical(self.distribution or ''))

    def may_be_distribution(self, name: str) -> bool:
        """Whether pip may know the package by this name. Until it is installed, its import names are a hint too."""
        return self.is_called(name) or (not self.is_installed and self.brings(canonical(name).replace('-', '_')))

    def __str__(self) -> str:
        text = joined(' ', self.name, self.version)
        origin = self.owner or self.location
        if origin:
            text += f' from {origin}'
        return text


@dataclass(frozen=True)
class ImportFailure:
    """A module that Python finds but cannot import."""

    module: str
    error: str
    #: The module that was not found, if the error is a ModuleNotFoundError.
    missing: str | None = None
    #: The file and line that raised the error.
    where: str | None = None
    #: The number of the signal, if the import killed the process.
    signal: int | None = None

    @property
    def top_level_name(self) -> str:
        return self.module.partition('.')[0]


@dataclass(frozen=True)
class Supply:
    """All packages that one Python has, or will have."""

    #: The values for environment markers that differ from those of the Python that runs this code.
    markers: Mapping[str, str]
    #: Of several packages with the same name, Python imports the first.
    packages: tuple[Package, ...] = ()
    #: The top-level names that Python finds, including those of the standard library.
    importable: frozenset[str] = frozenset()
    #: The interpreter that was asked; None if the supply was predicted from easyconfigs.
    python: str | None = None
    #: The folders on the interpreter's import path.
    searched: tuple[str, ...] = ()
    failures: tuple[ImportFailure, ...] = ()
    #: The packages that the easyconfig or the loaded modules say are installed, whether Python finds them or not.
    listed: tuple[Package, ...] = ()
    #: Reasons why any package may be available although nothing lists it, such as a dependency without an easyconfig.
    unknown_providers: tuple[str, ...] = ()
    #: The reason why one particular package may be available although nothing lists it, by canonical name.
    mentioned: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, list[Package]]:
        """The packages by canonical name. Each list starts with the one that Python imports."""
        by_name: dict[str, list[Package]] = {}
        for package in self.packages:
            by_name.setdefault(canonical(package.name), []).append(package)
        return by_name

    @property
    def pytest_major(self) -> int | None:
        """The major version of pytest; None if pytest is missing or its version is unknown."""
        pytest = self.named('pytest')
        if pytest is None:
            return None
        numbers = version_tuple(pytest.version or '')
        return numbers[0] if numbers else None

    def named(self, distribution: str) -> Package | None:
        """Look up a package by the name of its distribution.

        An easyconfig may use another name than PyPI does (flatbuffers-python, PyTorch), so a package that is not
        installed also matches by its import name.
        """
        packages = self.all_named(distribution)
        return packages[0] if packages else None

    def all_named(self, distribution: str) -> list[Package]:
        """Like `named`, but with the packages that the first one hides."""
        name = canonical(distribution)
        if name in self.by_name:
            return self.by_name[name]
        packages = [package for package in self.packages if package.may_be_distribution(name)]
        return sorted(packages, key=lambda package: not package.is_called(name))

    def provider(self, module: str) -> Package | None:
        """Look up a package by a top-level import name. A package that is named after the import is preferred."""
        providers = [package for package in self.packages if package.brings(module)]
        for package in providers:
            if may_import_as(package.name, module):
                return package
        return providers[0] if providers else None

    def can_import(self, module: str) -> bool:
        """Whether Python finds a top-level module, or a package that is yet to be installed provides it."""
        return module in self.importable or self._future_provider(module) is not None

    def meets(self, need: Need) -> bool:
        """Whether a module or plugin that the tests need is present. Importing it may still fail."""
        is_from_option_p = not need.how and not need.distribution
        if is_from_option_p and self._has_plugin(need.name):
            return True
        return self.can_import(need.name)

    def failure_of(self, need: Need) -> ImportFailure | None:
        """The first failure among the imports of a package that the tests need."""
        for failure in self.failures:
            if failure.module in need.modules:
                return failure
        return None

    def built_import_names(self, software: str, package: str, env: Mapping[str, str]) -> list[str]:
        """All top-level import names of the software under test. `package` is the one that its easyconfig names."""
        names = {package}
        for distribution in self._distributions_of(software, package, env):
            names.update(set(distribution.modules).difference(_TEST_PACKAGES))
        return sorted(names)

    def _distributions_of(self, software: str, import_name: str, env: Mapping[str, str]) -> list[Package]:
        """The packages in PythonPackage's test installation, or else the one package that matches the software."""
        test_installation = env.get(TEST_INSTALLATION)
        if test_installation:
            packages = [package for package in self.packages if is_within(package.location or '', test_installation)]
            if packages:
                return packages
        package = self.named(software) or self.provider(import_name)
        if package is None:
            return []
        return [package]

    def _future_provider(self, module: str) -> Package | None:
        """The first package that is not installed yet and provides an import name."""
        for package in self.packages:
            if not package.is_installed and package.brings(module):
                return package
        return None

    def _has_plugin(self, name: str) -> bool:
        """pytest's `-p NAME` accepts the name of an entry point as well as that of a module."""
        if self.named(f'pytest-{name}'):
            return True
        return any(name in package.plugins for package in self.packages)
