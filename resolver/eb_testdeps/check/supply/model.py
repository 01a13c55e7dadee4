"""What is there, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from eb_testdeps.check.needs.model import Need
from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.files import is_within

#: The variable in which PythonPackage names its temporary installation for the tests.
TEST_INSTALLATION = 'EB_PYTHONPACKAGE_TEST_INSTALLDIR'
#: Top-level packages that projects install by accident. The tests among them need their data, which lies in the source.
_TEST_PACKAGES = ('test', 'tests', 'testing', 'conftest')


@dataclass(frozen=True)
class Package:
    """A distribution that is installed, or that an easyconfig promises."""

    name: str
    version: str | None
    #: Its top-level import names, as far as they are known.
    modules: tuple[str, ...] = ()
    #: The module or easyconfig that brings it.
    owner: str | None = None
    #: Only an installed package has these.
    location: str | None = None
    requires: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()

    def brings(self, module: str) -> bool:
        """Whether it has that top-level module. One that is only promised is judged by its name too."""
        return module in self.modules or not self.location and may_import_as(self.name, module)

    def __str__(self) -> str:
        origin = self.owner or self.location
        return ' '.join(filter(None, [self.name, self.version, origin and f'from {origin}']))


@dataclass(frozen=True)
class ImportFailure:
    """A module that is there, and could not be imported."""

    module: str
    error: str
    #: The module that was not found, if that is the error.
    missing: str | None = None
    where: str | None = None
    #: The signal that has killed the process, if that is the error.
    signal: int | None = None


@dataclass(frozen=True)
class Supply:
    """All that one Python has, or will have."""

    #: The values for environment markers that differ from our own Python's.
    markers: Mapping[str, str]
    #: Where several have one name, the first wins.
    packages: tuple[Package, ...] = ()
    #: Top-level names that can be imported, the standard library's too.
    importable: frozenset[str] = frozenset()
    #: The interpreter that was asked; None on paper.
    python: str | None = None
    searched: tuple[str, ...] = ()
    failures: tuple[ImportFailure, ...] = ()
    #: What the easyconfig says is there by now, whether the interpreter sees it or not.
    listed: tuple[Package, ...] = ()
    #: Why any package may be there although nothing lists it, as with a dependency whose easyconfig is not found.
    unknown_providers: tuple[str, ...] = ()
    #: Why a particular one may be, by its canonical name.
    mentioned: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def by_name(self) -> dict[str, list[Package]]:
        """The packages of each canonical name, the one that wins first."""
        found: dict[str, list[Package]] = {}
        for package in self.packages:
            found.setdefault(canonical(package.name), []).append(package)
        return found

    def named(self, distribution: str) -> Package | None:
        """The package of that name, or None.

        An easyconfig may call a package otherwise than its makers do: flatbuffers-python, PyTorch.
        """
        exact = self.by_name.get(canonical(distribution))
        module = canonical(distribution).replace('-', '_')
        return exact[0] if exact else next((p for p in self.packages if not p.location and p.brings(module)), None)

    def provider(self, module: str) -> Package | None:
        """The package that brings a top-level module, or None."""
        providers = [package for package in self.packages if package.brings(module)]
        return min(providers, key=lambda package: not may_import_as(package.name, module), default=None)

    def can_import(self, module: str) -> bool:
        """Whether Python finds a top-level module, or a promised package will bring it."""
        return module in self.importable or any(not p.location and p.brings(module) for p in self.packages)

    def meets(self, need: Need) -> bool:
        """Whether what the tests ask for is there, be it broken or not."""
        by_option_p = not need.how and not need.distribution  # it may name an entry point
        if by_option_p and (self.named(f'pytest-{need.name}') or any(need.name in p.plugins for p in self.packages)):
            return True
        return self.can_import(need.name)

    @property
    def pytest_major(self) -> int | None:
        """None if there is no pytest, or its version is not known."""
        pytest = self.named('pytest')
        return next(iter(version_tuple(pytest.version or '')), None) if pytest else None

    def built(self, software: str, package: str, env: Mapping[str, str]) -> list[str]:
        """The top-level import names of the software under test, which `package` is one of."""
        test_installation = env.get(TEST_INSTALLATION)
        own = [p for p in self.packages if test_installation and is_within(p.location or '', test_installation)]
        own = own or list(filter(None, [self.named(software) or self.provider(package)]))
        return sorted({package, *(name for p in own for name in p.modules if name not in _TEST_PACKAGES)})
