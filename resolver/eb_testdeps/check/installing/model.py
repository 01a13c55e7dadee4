"""The Python packages that an easyconfig installs, and what its dependencies give them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from eb_testdeps.check.fixes import EXTENSIONS, Fix
from eb_testdeps.check.installing.source import SourcePackage
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.model.findings import Code, Finding, ranked
from eb_testdeps.model.names import canonical


@dataclass(frozen=True)
class OwnPackage:
    """A package that the easyconfig itself installs: its software, a component or an extension."""

    #: As the easyconfig lists it.
    listed: Package
    #: None if the source is not at hand, or is not what gets installed.
    source: SourcePackage | None = None
    is_extension: bool = False
    #: The extras of `use_pip_extras`.
    extras: tuple[str, ...] = ()
    #: pip calls the build backend, and with the loaded modules alone.
    uses_backend: bool = True
    checks_python_version: bool = True
    #: Why the build may differ from the source that was read, in any way.
    doubt: str | None = None
    #: Why the project's own code may do other than it seems to, such as for a variable that the easyconfig sets.
    doubt_about_code: str | None = None
    #: The text of the easyconfig's commands and patches. A requirement that stands there has been seen to.
    edits: str = ''

    @property
    def name(self) -> str:
        return self.listed.name

    @property
    def installed(self) -> Package:
        """The package as it will be installed, as far as its source tells."""
        if self.source is None:
            return self.listed
        top_level_names = [module.partition('.')[0] for module in self.source.modules]
        return replace(
            self.listed,
            version=self.source.version or self.listed.version,
            modules=(*self.listed.modules, *top_level_names),
            distribution=self.source.name or self.listed.distribution,
        )

    @property
    def doubt_about_version(self) -> str | None:
        """Why the package may be installed with another version than that of `installed`."""
        if self.source is None or self.source.version == self.listed.version:
            return None
        if self.source.version is None:
            return f'only the build of {self.name} tells its version'
        if self.doubt or self.edits.strip():
            return f'the easyconfig may change the version in the source of {self.name}'
        return None

    def has_in_subfolder(self, module: str) -> bool:
        """Whether a module lies deeper in the source. With `package_dir`, any folder may be the top of the packages."""
        return self.source is not None and any(module in found.split('.') for found in self.source.modules)

    def is_distribution(self, name: str) -> bool:
        """Whether pip will know the package by this name."""
        if self.source and self.source.name:
            return canonical(self.source.name) == canonical(name)
        return self.listed.may_be_distribution(name)


@dataclass(frozen=True)
class Installation:
    #: In the order of installation.
    packages: Sequence[OwnPackage]
    #: What all dependencies bring.
    for_building: Supply
    #: What the dependencies bring that are loaded in the sanity check.
    for_running: Supply
    runs_pip_check: bool


class Problem(NamedTuple):
    """A finding without its fix. Choosing that takes the index of easyconfigs, and so several seconds."""

    finding: Finding
    choose_fix: Callable[[], Fix] | None = None

    def with_fix(self) -> Finding:
        if self.choose_fix is None:
            return self.finding
        fix = self.choose_fix()
        if fix.parameter == EXTENSIONS and self.finding.requirement and self.finding.code != Code.UNDECIDED:
            fix = replace(fix, text=f'{fix.text}; `eb-testdeps check --fix --fetch` does that')
        return fix.apply_to(self.finding)


def doubt_about_supply(name: str, supply: Supply) -> str | None:
    """A reason why the dependencies may bring a package although none lists it."""
    if canonical(name) in supply.mentioned:
        return supply.mentioned[canonical(name)]
    # OpenCV's easyconfig installs opencv-contrib-python, but lists no Python package.
    for word in canonical(name).split('-'):
        if word in supply.mentioned and word != 'python' and supply.named(word) is None:
            return supply.mentioned[word]
    return next(iter(supply.unknown_providers), None)


def once_for_each_package(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first. A dependency that is added for running is there for building too."""
    kept = []
    added_for_running = set()
    for finding in ranked(findings):
        name = canonical(finding.package or '')
        if finding.parameter == 'dependencies':
            added_for_running.add(name)
        if finding.parameter != 'builddependencies' or name not in added_for_running:
            kept.append(finding)
    return kept
