"""What a project needs for being built: its backend, that backend's plugins, and what its setup.py imports."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from packaging.requirements import Requirement

from eb_testdeps.check.installing.backends import BACKENDS_WITHOUT_PLUGINS, COMPILING_BACKENDS, distribution_of_backend
from eb_testdeps.check.installing.packaging_files import PackagingFiles
from eb_testdeps.check.needs.declared import setup_cfg, setup_py
from eb_testdeps.check.needs.declared.lookup import parse_lines
from eb_testdeps.check.needs.declared.project_file import Line, Project, as_list, table_at
from eb_testdeps.check.needs.imports.conditions import Interpreter
from eb_testdeps.check.needs.imports.locator import Locator
from eb_testdeps.check.needs.imports.scan import CONDITIONAL, IN_FUNCTION, REQUIRED, Import, Scan, scan_source
from eb_testdeps.check.needs.model import DeclaredRequirement
from eb_testdeps.check.supply.stdlib import standard_library
from eb_testdeps.check.transitive import applies
from eb_testdeps.model.names import canonical, may_import_as
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import python_source, read_bytes, read_text

#: Projects declare these for building. But they stand for programs, or matter only to pip's isolated builds.
_NO_PYTHON_NEEDS = frozenset('cmake ninja oldest-supported-numpy patchelf pip pytest-runner swig wheel'.split())
#: The version sources and hooks that are part of hatchling itself.
_HATCHLINGS_OWN = ('code', 'custom', 'env', 'regex', 'version')
_HATCH_HOOK_TABLES = ('metadata.hooks', 'build.hooks', 'build.targets.wheel.hooks')
#: The argument of `setup()` that each of these plugins reads.
_SETUP_KEYWORDS = {'pbr': 'pbr=True', 'setuptools-scm': 'use_scm_version'}
#: From version 71 on, setuptools puts its own copies of these on the import path.
_VENDORED_BY_SETUPTOOLS = frozenset(
    'autocommand backports importlib_metadata importlib_resources inflect jaraco more_itertools packaging platformdirs '
    'tomli typeguard typing_extensions wheel zipp'.split()
)
#: A file that another includes gets no C code of its own.
_CYTHON_INCLUDE = re.compile(r"""^\s*include\s+['"](?:.*/)?(.+?)['"]""", re.MULTILINE)
#: No more of the project's own modules than this are followed from setup.py.
_MAX_FOLLOWED_FILES = 200


class Certainty(IntEnum):
    """How sure a build is to fail without a package."""

    #: The project declares it, and nothing shows that the build uses it.
    DECLARED = 0
    LIKELY = 1
    CERTAIN = 2


@dataclass(frozen=True)
class BuildNeed:
    #: The distribution's name if that is known, and else the import name.
    name: str
    #: What needs the package, as in 'setup.py imports it'.
    reason: str
    where: str
    certainty: Certainty
    #: The top-level module that is imported; None if only the distribution's name tells whether it is there.
    module: str | None = None
    #: The project names the distribution, so that `name` is no guess.
    is_declared: bool = True


def read_build_needs(files: PackagingFiles, runtime: list[Requirement], markers: Mapping[str, str]) -> list[BuildNeed]:
    """One need for each package, the backend first. `runtime` are the package's own requirements."""
    if files.is_wheel:
        return []
    declared = [entry for entry in _declarations(files) if applies(entry.requirement, markers)]
    names = [entry.requirement.name for entry in declared]

    needs = [*_backend_needs(files, names), *_hatch_plugin_needs(files, names)]
    if files.setup_py and files.uses_setuptools:
        known_names = names + [requirement.name for requirement in runtime]
        needs += _SetupImports(files.root, known_names, markers['python_full_version']).needs()
    for entry in declared:
        if canonical(entry.requirement.name) not in _NO_PYTHON_NEEDS:
            needs.append(_declared_need(files, entry))

    surest: dict[str, BuildNeed] = {}
    for need in needs:
        name = canonical(need.name)
        if name not in surest or need.certainty > surest[name].certainty:
            surest[name] = need
    return list(surest.values())


def _declarations(files: PackagingFiles) -> tuple[DeclaredRequirement, ...]:
    lines: list[Line] = []
    with contextlib.suppress(InputError):  # the other needs still hold
        if files.pyproject:
            index = files.pyproject.index_of_key('build-system', 'requires')
            lines += files.pyproject.lines(files.table('build-system').get('requires', []), index)
        if files.setup_cfg and files.uses_setuptools:
            lines += setup_cfg.setup_requires(files.setup_cfg)
        if files.setup_py and files.uses_setuptools:
            conditional_text = setup_py.conditional_text(files.setup_py).split('\n')
            lines += [line for line in setup_py.setup_requires(files.setup_py) if line.text not in conditional_text]
    return parse_lines(files.root, Project(), lines).declared


def _backend_needs(files: PackagingFiles, declared_names: list[str]) -> Iterator[BuildNeed]:
    if files.has_own_backend:
        return
    module = files.backend.partition('.')[0]
    reason = 'it is the build backend'
    where = files.where('build-system', 'build-backend')
    if distribution := distribution_of_backend(files.backend):
        # Several backends share the top-level names poetry and pdm.
        own_module = None if module in ('pdm', 'poetry') else module
        yield BuildNeed(distribution, reason, where, Certainty.CERTAIN, own_module)
    else:
        declared_name = _declared_for(module, declared_names)
        yield BuildNeed(declared_name or module, reason, where, Certainty.CERTAIN, module, bool(declared_name))


def _hatch_plugin_needs(files: PackagingFiles, declared_names: list[str]) -> Iterator[BuildNeed]:
    if distribution_of_backend(files.backend) != 'hatchling':
        return
    for table in _HATCH_HOOK_TABLES:
        hooks = files.table(f'tool.hatch.{table}')
        for hook in hooks:
            options = table_at(hooks, hook)
            if options.get('enable-by-default') is not False:
                names = declared_names + [str(text) for text in as_list(options.get('dependencies', []))]
                yield from _hatch_plugin_need(hook, names, f'tool.hatch.{table}.{hook}', Certainty.CERTAIN)

    source = str(files.table('tool.hatch.version').get('source', 'regex'))
    # From 1.22 on, hatchling takes the version from PKG-INFO if there is one.
    certainty = Certainty.LIKELY if files.metadata else Certainty.CERTAIN
    yield from _hatch_plugin_need(source, declared_names, 'tool.hatch.version', certainty)


def _hatch_plugin_need(plugin: str, requirements: list[str], table: str, certainty: Certainty) -> Iterator[BuildNeed]:
    """The need for the declared distribution that is named after a plugin. Only its entry points could prove that."""
    if plugin in _HATCHLINGS_OWN:
        return
    for text in requirements:
        with contextlib.suppress(ValueError):
            name = Requirement(text).name
            if canonical(name).startswith(f'hatch-{canonical(plugin)}'):
                yield BuildNeed(name, f'hatchling needs it for [{table}]', 'pyproject.toml', certainty)
                return


def _declared_need(files: PackagingFiles, entry: DeclaredRequirement) -> BuildNeed:
    name = entry.requirement.name
    module = canonical(name).replace('-', '_')
    reason = _sign_of_use(files, canonical(name))
    if reason:
        return BuildNeed(name, reason, entry.where, Certainty.LIKELY, module)
    return BuildNeed(name, 'it is declared for the build', entry.where, Certainty.DECLARED, module)


def _sign_of_use(files: PackagingFiles, name: str) -> str | None:
    """Why a declared build requirement seems to be used, although no plain import shows it."""
    backend = distribution_of_backend(files.backend)
    if name in map(canonical, files.table('tool')) and backend not in BACKENDS_WITHOUT_PLUGINS:
        return 'pyproject.toml has settings for it'
    if backend in COMPILING_BACKENDS:
        return 'it is declared for compiling'
    if name == 'cython' and _has_untranslated_cython(Path(files.root)):
        return 'the source has .pyx files'
    if name in _SETUP_KEYWORDS and files.setup_py and _SETUP_KEYWORDS[name] in files.setup_py.text:
        return f'setup.py has {_SETUP_KEYWORDS[name]}'
    return None


def _has_untranslated_cython(root: Path) -> bool:
    """Many source archives hold the C code that Cython has made of their .pyx files."""
    listing = ''.join(read_text(path) for path in root.rglob('SOURCES.txt'))
    paths = list(root.rglob('*.pyx'))
    included = set()
    for path in paths:
        with contextlib.suppress(InputError):  # a generated file may be too large to read
            included.update(_CYTHON_INCLUDE.findall(read_text(path)))
    return any(f'{path.stem}.c' not in listing for path in paths if path.name not in included)


def _declared_for(module: str, declared_names: list[str]) -> str | None:
    for name in declared_names:
        if may_import_as(name, module) or (module, canonical(name)) == ('skbuild', 'scikit-build'):
            return name
    return None


class _SetupImports:
    """Follows the imports of setup.py through the project's own modules, to the packages outside it."""

    def __init__(self, root: str, declared_names: list[str], python_version: str) -> None:
        self._root = root
        self._declared_names = declared_names
        self._interpreter = Interpreter(python_version)
        self._standard_library = standard_library(python_version)
        self._locator = Locator([root, os.path.join(root, 'src')], is_declared=lambda name: False)
        self._visited: set[str] = set()
        self._needs: list[BuildNeed] = []

    def needs(self) -> list[BuildNeed]:
        self._follow(os.path.join(self._root, 'setup.py'), is_plain=True)
        return self._needs

    def _follow(self, path: str, is_plain: bool) -> None:
        """`is_plain` says that only plain imports lead to this file, so that no code can have supplied a module."""
        if path in self._visited or len(self._visited) >= _MAX_FOLLOWED_FILES:
            return
        self._visited.add(path)
        name = os.path.relpath(path, self._root)
        scan = Scan()
        with contextlib.suppress(InputError):
            scan = scan_source(python_source(read_bytes(path), name), name)

        for statement in scan.imports:
            own_files = self._locator.locate(statement.module, os.path.dirname(path))
            is_required = self._is_required(statement)
            if own_files is None:
                self._add(statement, name, is_required, is_plain and statement.plain)
            elif is_required:
                for own_file in own_files:
                    self._follow(own_file, is_plain and statement.plain)

    def _is_required(self, statement: Import) -> bool:
        if statement.how == CONDITIONAL and statement.condition:
            return self._interpreter.holds(statement.condition, lacks=lambda name: False)
        return statement.how == REQUIRED

    def _add(self, statement: Import, file_name: str, is_required: bool, is_plain: bool) -> None:
        module = statement.module.partition('.')[0]
        if not module or module in self._standard_library:
            return
        declared_name = _declared_for(module, self._declared_names)
        # A command such as build_ext often imports what it needs only when it runs.
        is_in_command = statement.how == IN_FUNCTION and file_name == 'setup.py' and bool(declared_name)
        if not is_required and not is_in_command:
            return
        is_certain = is_required and is_plain and module not in _VENDORED_BY_SETUPTOOLS
        need = BuildNeed(
            name=declared_name or module,
            reason='setup.py imports it',
            where=f'{file_name}:{statement.line}',
            certainty=Certainty.CERTAIN if is_certain else Certainty.LIKELY,
            module=module,
            is_declared=bool(declared_name),
        )
        self._needs.append(need)
