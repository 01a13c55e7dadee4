"""What we know of build backends: their distributions, and the versions that some metadata takes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet

from eb_testdeps.check.installing.packaging_files import PackagingFiles

#: The distribution of each backend, by the start of its module's name. A longer start comes first.
_DISTRIBUTIONS = {
    'flit_core': 'flit-core',
    'hatchling': 'hatchling',
    'maturin': 'maturin',
    'mesonpy': 'meson-python',
    'pdm.backend': 'pdm-backend',
    'pdm.pep517': 'pdm-pep517',
    'poetry.core': 'poetry-core',
    'poetry': 'poetry',
    'scikit_build_core': 'scikit-build-core',
    'setuptools': 'setuptools',
    'sipbuild': 'sip',
    'uv_build': 'uv-build',
}
#: These backends lie in a namespace package, which may be there without them.
NAMESPACED_BACKENDS = tuple(module for module in _DISTRIBUTIONS if '.' in module)
#: These load no plugins, whatever the project declares.
BACKENDS_WITHOUT_PLUGINS = ('flit-core', 'poetry-core', 'uv-build')
#: These hand the build to another tool, which finds Cython, numpy and the like without any import that we could read.
COMPILING_BACKENDS = ('maturin', 'meson-python', 'scikit-build-core')


@dataclass(frozen=True)
class MinimumVersion:
    """The first version of a backend that accepts a key of the `[project]` table in a certain form."""

    distribution: str
    version: str
    key: str
    #: The type of the key's value.
    form: type
    #: What that is, in words.
    feature: str
    #: A pattern for the error with which an older version refuses it.
    refusal: str
    #: How to build the project with an older version; empty if there is no simple way.
    workaround: str = ''

    @property
    def specifier(self) -> SpecifierSet:
        return SpecifierSet(f'>={self.version}')


_LICENCE_STRING = 'a `license` that is a string'
_LICENCE_FILES = 'a list of `license-files`'
_AS_TABLE = 'patch pyproject.toml to have `license = {text = "..."}`, and no `license-files`'
_WITHOUT_FILES = 'patch pyproject.toml to have no `license-files`'

#: Projects often ask for a newer backend than they need. Only these needs are sure.
MINIMUM_VERSIONS = (
    MinimumVersion('setuptools', '77', 'license', str, _LICENCE_STRING, r'`project.license` must be valid', _AS_TABLE),
    MinimumVersion(
        'setuptools', '77', 'license-files', list, _LICENCE_FILES, r"not contain \{.*'license-files'", _WITHOUT_FILES
    ),
    MinimumVersion('flit-core', '3.11', 'license', str, _LICENCE_STRING, r'license field should be <class', _AS_TABLE),
    MinimumVersion(
        'hatchling', '1.26', 'license-files', list, _LICENCE_FILES, r'license-files` must be a table', _WITHOUT_FILES
    ),
    MinimumVersion(
        'poetry-core',
        '2.0',
        'name',
        str,
        'metadata in a `[project]` table',
        r"\[tool.poetry\] section not found|'name'.*(are required in package mode|is a required property)"
        r"|must contain \[.*'name'",
    ),
)


def distribution_of_backend(module: str) -> str | None:
    """None for a backend that we do not know."""
    for start, distribution in _DISTRIBUTIONS.items():
        if module == start or module.startswith(f'{start}.'):
            return distribution
    return None


def minimum_versions(files: PackagingFiles) -> Iterator[MinimumVersion]:
    """Those of the `MINIMUM_VERSIONS` that hold for a project."""
    has_metadata_for_old_poetry = files.backend.startswith('poetry') and 'name' in files.table('tool.poetry')
    if files.has_own_backend or has_metadata_for_old_poetry:
        return
    backend = distribution_of_backend(files.backend)
    project = files.table('project')
    for minimum in MINIMUM_VERSIONS:
        if minimum.distribution == backend and isinstance(project.get(minimum.key), minimum.form):
            yield minimum
