"""Choose the releases that an easyconfig is to get as extensions. resolvelib, which is pip's resolver, does the search.

A package that the build or its toolchain generation has is fixed at that version, so the others must fit it.
"""

from __future__ import annotations

import itertools
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import resolvelib
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from eb_testdeps.check.fetch.index import IndexFile, PackageIndex
from eb_testdeps.check.fixes import Catalogue, satisfies
from eb_testdeps.check.installing.build_needs import Certainty
from eb_testdeps.check.installing.model import Installation, OwnPackage
from eb_testdeps.check.installing.source import SourcePackage, is_read, read_source
from eb_testdeps.check.needs.archive import unpack
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.names import canonical, version_numbers
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text
from eb_testdeps.support.text import joined, some

#: Each release that is tried is a download. No more than this are tried of one package.
MAX_RELEASES = 100
_MAX_ROUNDS = 2000
_TROVE = 'trove-classifiers'


class UnresolvableError(Exception):
    """No releases fit. The message says why."""


@dataclass(frozen=True, eq=False)
class Release:
    """A file from the index, downloaded and read."""

    file: IndexFile
    path: str
    source: SourcePackage


@dataclass(frozen=True)
class _Candidate:
    name: str
    version: str | None
    extras: frozenset[str]
    #: None for a version that the build or its generation has.
    release: Release | None = None


def resolve(
    requirements: Sequence[Requirement],
    installation: Installation,
    catalogue: Catalogue,
    index: PackageIndex,
    replaceable: Collection[str],
) -> list[Release]:
    """The releases to add, each after those that it needs.

    `replaceable` are the names of the easyconfig's extensions that may get another version.
    """
    provider = _Provider(installation, catalogue, index, replaceable)
    reporter: Any = resolvelib.BaseReporter()
    try:
        result = resolvelib.Resolver(provider, reporter).resolve(requirements, max_rounds=_MAX_ROUNDS)
    except resolvelib.ResolutionImpossible as error:
        raise UnresolvableError(provider.describe_conflict(error.causes)) from error
    except resolvelib.ResolutionTooDeep as error:
        raise UnresolvableError(f'no versions were found in {_MAX_ROUNDS:,} rounds') from error

    releases: dict[Release, None] = {}
    visited = set()

    def add_after_its_needs(identifier: str) -> None:
        if identifier in visited:
            return
        visited.add(identifier)
        candidate = result.mapping[identifier]
        for requirement in provider.get_dependencies(candidate):
            add_after_its_needs(provider.identify(requirement))
        if candidate.release:
            releases[candidate.release] = None

    for requirement in requirements:
        add_after_its_needs(provider.identify(requirement))
    return list(releases)


class _Provider(resolvelib.AbstractProvider):  # type: ignore[type-arg]
    """Tells resolvelib which versions there are, and what each requires. As in pip, `a[b]` is a package of its own."""

    def __init__(
        self, installation: Installation, catalogue: Catalogue, index: PackageIndex, replaceable: Collection[str]
    ) -> None:
        self._installation = installation
        self._supply = installation.for_building
        self._catalogue = catalogue
        self._index = index
        self._replaceable = replaceable
        self._releases: dict[IndexFile, Release | None] = {}
        self._refused_for_classifiers: set[str] = set()

    def identify(self, requirement_or_candidate: Requirement | _Candidate) -> str:
        name = canonical(requirement_or_candidate.name)
        if requirement_or_candidate.extras:
            name += f'[{",".join(sorted(requirement_or_candidate.extras))}]'
        return name

    def get_preference(self, identifier: str, *args: Any, **kwargs: Any) -> Any:
        """Decide the fixed packages first: a conflict with one of those then rules out a release at once."""
        return not self._fixed_versions(identifier.partition('[')[0]), identifier

    def find_matches(
        self, identifier: str, requirements: Mapping[str, Iterator[Requirement]], incompatibilities: Mapping[str, Any]
    ) -> Any:
        wanted = list(requirements[identifier])
        specifier = SpecifierSet(','.join(str(requirement.specifier) for requirement in wanted))
        ruled_out = {candidate.version for candidate in incompatibilities[identifier]}
        # A package of that name on the index need not be the one at the URL that a project gives.
        may_fetch = not any(requirement.url for requirement in wanted)

        def matches() -> Iterator[_Candidate]:
            for candidate in self._candidates(wanted[0], specifier, may_fetch):
                if candidate.version not in ruled_out:
                    yield candidate

        return matches

    def is_satisfied_by(self, requirement: Requirement, candidate: _Candidate) -> bool:
        if requirement.url and candidate.release:
            return False
        return satisfies(candidate.version, requirement.specifier)

    def get_dependencies(self, candidate: _Candidate) -> list[Requirement]:
        if candidate.extras:
            return self._requirements_of_extras(candidate)
        if candidate.release is None:
            return []
        source = candidate.release.source
        runtime = [declaration.requirement for declaration in source.runtime.declared]
        return [*self._build_requirements(source), *self._applying(runtime)]

    def describe_conflict(self, causes: Iterable[Any]) -> str:
        """The requirements that cannot be met together, and what there is of their package."""
        demands: dict[str, None] = {}
        name = ''
        for requirement, parent in causes:
            name = name or requirement.name
            if canonical(requirement.name) == canonical(name):
                requirer = joined(' ', parent.name, parent.version) if parent else 'the easyconfig'
                demands[f'{requirer} needs {requirement.name}{requirement.specifier}'] = None

        if versions := self._fixed_versions(name):
            return f'{some(demands)}, but the toolchain generation has {name} {versions[0]}'
        if not self._index.files(name):
            return f'{some(demands)}, but the package index has no {name} for this Python'
        if canonical(name) in self._refused_for_classifiers:
            return f"{some(demands)}, but {name} has a classifier that the generation's {_TROVE} does not know"
        return f'{some(demands)}, but no release of {name} that fits has a source archive or a pure wheel'

    def _candidates(self, requirement: Requirement, specifier: SpecifierSet, may_fetch: bool) -> Iterator[_Candidate]:
        name = canonical(requirement.name)
        extras = frozenset(requirement.extras)
        fixed_versions = self._fixed_versions(name)
        for version in fixed_versions:
            if satisfies(version, specifier):
                release = self._copy_for_lower_toolchain(name, version) if may_fetch else None
                yield _Candidate(name, version, extras, release)

        own = self._own_package(name)
        is_replaceable = own is not None and own.name in self._replaceable
        if may_fetch and (is_replaceable or not fixed_versions):
            for file in itertools.islice(self._files_to_try(name, specifier), MAX_RELEASES):
                release = self._release_of(file)
                if release and str(file.version) not in fixed_versions:
                    yield _Candidate(name, str(file.version), extras, release)

    def _fixed_versions(self, name: str) -> list[str | None]:
        """The versions that the build has, or would get through a dependency. None stands for an unknown one."""
        if own := self._own_package(name):
            return [own.installed.version]
        if present := self._supply.named(name):
            return [present.version, *self._catalogue.versions_to_depend_on(name, present)]
        if canonical(name) in self._supply.mentioned:
            return [None]
        return self._catalogue.versions_to_depend_on(name, present=None)

    def _copy_for_lower_toolchain(self, name: str, version: str | None) -> Release | None:
        """The generation's release of a pure Python package that the build can get from no dependency."""
        if self._own_package(name) or self._supply.named(name) or not self._catalogue.is_only_in_higher_bundle(name):
            return None
        files = [file for file in self._index.files(name) if str(file.version) == version]
        is_pure = any(file.is_wheel for file in files) and not any(file.is_compiled for file in files)
        return self._release_of(files[0]) if is_pure else None

    def _own_package(self, name: str) -> OwnPackage | None:
        for package in self._installation.packages:
            if package.is_distribution(name):
                return package
        return None

    def _files_to_try(self, name: str, specifier: SpecifierSet) -> list[IndexFile]:
        """One file for each version: first those that other software of the generation has, and then the latest."""
        by_version: dict[Any, IndexFile] = {}
        for file in self._index.files(name):
            if not file.is_compiled and not file.is_yanked:
                by_version.setdefault(file.version, file)
        files = [by_version[version] for version in specifier.filter(by_version)]
        in_generation = self._catalogue.versions_in_applications(name)
        return sorted(files, key=lambda file: str(file.version) not in in_generation)

    def _release_of(self, file: IndexFile) -> Release | None:
        """None for a file that cannot be read, or cannot be built with this Python and these backends."""
        if file not in self._releases:
            self._releases[file] = self._read(file, self._index.download(file))
        return self._releases[file]

    def _read(self, file: IndexFile, path: str) -> Release | None:
        with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
            try:
                source = read_source(unpack(path, scratch, is_read), self._supply.markers)
            except InputError:
                return None
        if not satisfies(self._supply.markers['python_full_version'], source.requires_python):
            return None
        if self._has_refused_classifier(source):
            self._refused_for_classifiers.add(canonical(file.package))
            return None
        return Release(file, path, source)

    def _has_refused_classifier(self, source: SourcePackage) -> bool:
        """hatchling refuses a classifier that is newer than trove-classifiers. So does setuptools, if that is there."""
        is_checked = source.backend == 'hatchling' or (source.backend == 'setuptools' and self._supply.named(_TROVE))
        if not is_checked or not source.classifiers or not self._known_classifiers:
            return False
        public = [classifier for classifier in source.classifiers if not classifier.lower().startswith('private ::')]
        return not self._known_classifiers.issuperset(public)

    @cached_property
    def _known_classifiers(self) -> set[str]:
        """Those of the trove-classifiers that the build has, or would get with hatchling; none if that is unknown."""
        present = self._supply.named(_TROVE)
        versions = {present.version} if present else self._catalogue.versions_in_applications(_TROVE)
        if not versions:
            return set()
        oldest = min(map(version_numbers, versions))
        for file in self._index.files(_TROVE):
            if version_numbers(str(file.version)) == oldest:
                with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
                    root = Path(unpack(self._index.download(file), scratch, is_read))
                    text = ''.join(map(read_text, root.rglob('__init__.py')))
                return set(re.findall(r'"(.+? :: .+?)"', text))
        return set()

    def _build_requirements(self, source: SourcePackage) -> list[Requirement]:
        """Without their pins, which pip does not enforce under EasyBuild. A name that is a guess is never fetched."""
        requirements = []
        for need in source.build:
            is_importable = need.module is not None and self._supply.can_import(need.module)
            if need.certainty >= Certainty.LIKELY and need.is_declared and not is_importable:
                requirements.append(Requirement(need.name))
        for minimum in source.minimum_versions:
            requirements.append(Requirement(f'{minimum.distribution}{minimum.specifier}'))
        return requirements

    def _requirements_of_extras(self, candidate: _Candidate) -> list[Requirement]:
        requirements = [Requirement(candidate.name)]
        if candidate.release:
            requirements = [Requirement(f'{candidate.name}=={candidate.version}')]
        if source := self._source_of(candidate):
            for extra in sorted(candidate.extras):
                declarations = source.runtime.extras.get(canonical(extra), ())
                requirements += self._applying(declaration.requirement for declaration in declarations)
        return requirements

    def _source_of(self, candidate: _Candidate) -> SourcePackage | None:
        """For a package of the generation, only the index can tell what its extras require."""
        if candidate.release:
            return candidate.release.source
        if own := self._own_package(candidate.name):
            return own.source
        for file in self._index.files(candidate.name):
            if str(file.version) == candidate.version and (release := self._release_of(file)):
                return release.source
        return None

    def _applying(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [requirement for requirement in requirements if applies(requirement, self._supply.markers)]
