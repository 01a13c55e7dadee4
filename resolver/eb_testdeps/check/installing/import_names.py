"""Find the modules that a source will install, without building it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.files import names_in, read_text
from eb_testdeps.support.text import closest

#: The folders that projects keep their packages in.
_PACKAGE_FOLDERS = ('.', 'src', 'lib', 'python')
#: What lies beside a project's packages, and is none.
NOT_INSTALLED = frozenset(
    'bench benchmarks build conftest doc docs example examples noxfile scripts setup test testing tests tools '
    'versioneer'.split()
)
_NOT_PUBLIC = re.compile(r'(^|\.)(_|test_)')
_MAX_NAMESPACE_INIT_BYTES = 4096
_DECLARES_NAMESPACE = re.compile(r'\b(extend_path|declare_namespace)\(')
_HAS_OWN_CODE = re.compile(r'^(def|class|(from|import) (?!pkgutil|pkg_resources|__future__)\S+)\s', re.MULTILINE)


def modules_in(root: str, with_top_files: bool = True) -> list[str]:
    """The outermost modules and packages. One inside a namespace package has a dotted name.

    `with_top_files` says that the Python files at the source's top may be installed, and are not just its scripts.
    """
    modules: list[str] = []
    for folder in _PACKAGE_FOLDERS:
        modules += _modules_below(os.path.join(root, folder), depth=3)
    if not with_top_files:
        modules = [module for module in modules if not os.path.isfile(os.path.join(root, f'{module}.py'))]
    listed = []
    for pattern in ('*-info/top_level.txt', '*/*.egg-info/top_level.txt'):
        for path in Path(root).glob(pattern):
            listed += [name for name in read_text(path).split() if name.isidentifier() and name not in NOT_INSTALLED]
    if not listed:
        return modules
    # Only setuptools' list has the compiled modules, but it does not look into namespace packages.
    found = [module for module in modules if module.partition('.')[0] in listed]
    found_names = {module.partition('.')[0] for module in found}
    return found + [name for name in listed if name not in found_names]


def main_module(distribution: str, modules: Sequence[str]) -> str | None:
    """The one of a distribution's modules that a sanity check should import."""
    public = [module for module in modules if not _NOT_PUBLIC.search(module)] or modules
    for module in public:
        if canonical(module) == canonical(distribution):
            return module
        if distribution.startswith(f'{module}.'):
            # Of a namespace package only the top is known, and it may be empty if a compiled module lies beside it.
            compiled = [other for other in modules if other.startswith(f'_{module}')]
            return compiled[0] if compiled else distribution
    for module in public:
        if may_import_as(distribution, module):
            return module
    return closest(distribution.lower(), public, cutoff=0)


def _modules_below(folder: str, depth: int) -> Iterator[str]:
    for name in names_in(folder):
        module = name.removesuffix('.py')
        path = os.path.join(folder, name)
        if not module.isidentifier() or module in NOT_INSTALLED or module in _PACKAGE_FOLDERS:
            continue
        if name.endswith('.py') or _is_regular_package(path):
            yield module
        elif depth > 1:
            for submodule in _modules_below(path, depth - 1):
                yield f'{module}.{submodule}'


def _is_regular_package(folder: str) -> bool:
    """An old-style namespace package has an `__init__.py` too, which does nothing but declare it."""
    path = os.path.join(folder, '__init__.py')
    if not os.path.isfile(path):
        return False
    if os.path.getsize(path) > _MAX_NAMESPACE_INIT_BYTES:
        return True
    text = read_text(path)
    return not _DECLARES_NAMESPACE.search(text) or bool(_HAS_OWN_CODE.search(text))
