"""How names relate: a distribution and its imports, a module and its versions. And how versions sort."""

from __future__ import annotations

import functools
import re

from packaging.utils import canonicalize_name

#: Import names that no rule derives from the distribution's name. Installed metadata and the easyconfigs'
#: `modulename` come first; these are for a package that is absent, and for the second name of a distribution,
#: which `modulename` has no room for.
ALIASES = {
    'attrs': ('attr',),
    'beautifulsoup4': ('bs4',),
    'cython': ('pyximport',),
    'matplotlib': ('mpl_toolkits', 'pylab'),
    'pillow': ('PIL',),
    'pillow-simd': ('PIL',),
    'protobuf': ('google',),
    'pytest': ('_pytest', 'py'),
    'pytest-xdist': ('xdist',),
    'scikit-image': ('skimage',),
    'scikit-learn': ('sklearn',),
    'setuptools': ('pkg_resources', 'distutils', '_distutils_hack'),
    'toolz': ('tlz',),
}

_AFFIX = re.compile(r'^(?:python3?-|py-?)(?=..)|(?<=.)-(?:python3?|py)$')


@functools.cache
def canonical(name: str) -> str:
    """A name as the packaging specifications compare it. An index asks for the same ones over and over."""
    return canonicalize_name(name)


@functools.cache
def spellings(distribution: str) -> frozenset[str]:
    """Canonical names that a distribution may go by: absl-py as absl, PyYAML as yaml."""
    name = canonical(distribution)
    namespace = canonical(distribution.partition('.')[0])
    aliases = [canonical(alias) for alias in ALIASES.get(name, ())]
    return frozenset([name, _AFFIX.sub('', name), namespace, *aliases])


def may_import_as(distribution: str, module: str) -> bool:
    """Whether a module may belong to a distribution, judging by their names alone."""
    top = module.partition('.')[0]
    return canonical(top) in spellings(distribution) or canonical(module) == canonical(distribution)


def import_name(software: str, modulename: object) -> str:
    """The top-level name that an easyconfig states, or that EasyBuild takes for granted."""
    if not isinstance(modulename, str):
        modulename = software.lower().replace('-', '_')
    return modulename.partition('.')[0]


def without_version(module: str) -> str:
    """The name that all versions of a module share."""
    return module.rpartition('/')[0] or module


def version_numbers(version: str | None) -> tuple[int, ...]:
    """The numbers in a version, to sort by. An easyconfig's version need not be in Python's form."""
    return tuple(map(int, re.findall(r'\d+', version or '')))
