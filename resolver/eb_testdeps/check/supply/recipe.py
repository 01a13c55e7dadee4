"""Work out from an easyconfig's parameters which Python packages it installs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Optional

from eb_testdeps.check.supply.model import Package
from eb_testdeps.model.names import canonical, spellings

_TEMPLATE = re.compile(r'%\((\w+)\)s')
#: The dependencies for which EasyBuild defines templates such as %(pyver)s, each with the prefix of those templates.
_TEMPLATE_PREFIXES = {'Python': 'py', 'CUDA': 'cuda', 'CUDAcore': 'cuda', 'Java': 'java', 'Perl': 'perl', 'R': 'r'}
_RELEASE_FILE = re.compile(r'(?P<name>[A-Za-z][\w.-]*?)-\d')
#: The ways in which a sanity check names a Python module.
_SANITY_CHECK_IMPORT = re.compile(
    r'(?:site|dist)-packages/([A-Za-z_]\w*)'
    r'|\bfrom ([A-Za-z_]\w*)[\w.]* import\b'
    r'|\bpython[\d.]* (?:-s )?-m (\w+)'
    r'|\bimport ([A-Za-z_][\w., ]*)'
)


class EasyblockKind(Enum):
    """Whether an easyblock installs Python packages."""

    #: The software itself is a Python package, as with PythonPackage.
    PACKAGE = auto()
    #: The extensions are Python packages, as with PythonBundle.
    BUNDLE = auto()
    OTHER = auto()


#: Takes the name of an easyblock, or None and the name of the software. Returns None if there is no such easyblock.
KindOf = Callable[[Optional[str], str], Optional[EasyblockKind]]


class ListedPackage(NamedTuple):
    name: str
    version: str
    modules: tuple[str, ...]
    #: The name in its source's file name, if that is another.
    distribution: str | None = None


@dataclass(frozen=True)
class Recipe:
    """A summary of an easyconfig: what is needed to choose it as a dependency."""

    path: str
    name: str
    version: str
    #: The `versionsuffix`, with its templates resolved.
    suffix: str
    #: The toolchain's name and version.
    toolchain: tuple[str, str]
    #: The version of the Python dependency; for Python itself, its own version.
    python: str | None
    #: The Python packages that the easyconfig installs.
    contents: tuple[ListedPackage, ...]
    #: The import names that `sanity_check_paths` and `sanity_check_commands` mention.
    sanity_check_imports: tuple[str, ...]
    #: The names of a bundle's components. One that is no Python package may still install one.
    components: tuple[str, ...] = ()
    #: The names of the direct dependencies, build dependencies included.
    dependencies: tuple[str, ...] = ()

    @property
    def module(self) -> str:
        """The module's name in EasyBuild's default naming scheme."""
        toolchain_name, toolchain_version = self.toolchain
        if toolchain_name == 'system':
            return f'{self.name}/{self.version}{self.suffix}'
        return f'{self.name}/{self.version}-{toolchain_name}-{toolchain_version}{self.suffix}'

    @property
    def entry(self) -> str:
        """The entry for this easyconfig in a list of dependencies, as Python source."""
        if self.suffix:
            return repr((self.name, self.version, self.suffix))
        return repr((self.name, self.version))

    @property
    def packages(self) -> list[Package]:
        """The Python packages that the easyconfig installs, in the order of installation."""
        owner = self.module
        packages = []
        for listed in self.contents:
            packages.append(Package(listed.name, listed.version or None, listed.modules, owner, listed.distribution))
        return packages

    def is_about(self, name: str) -> bool:
        """Whether the easyconfig is named after a package, as opposed to just including it."""
        return not spellings(self.name).isdisjoint(spellings(name))

    def to_json(self) -> list[Any]:
        """The values of all fields, as the index stores them."""
        return list(vars(self).values())

    @classmethod
    def from_json(cls, row: list[Any]) -> Recipe:
        path, name, version, suffix, toolchain, python, contents, sanity_check_imports, components, dependencies = row
        return cls(
            path=path,
            name=name,
            version=version,
            suffix=suffix,
            toolchain=tuple(toolchain),
            python=python,
            contents=tuple(ListedPackage(row[0], row[1], tuple(row[2]), row[3]) for row in contents),
            sanity_check_imports=tuple(sanity_check_imports),
            components=tuple(components),
            dependencies=tuple(dependencies),
        )


class _PackageSpec(NamedTuple):
    """A Python package as an easyconfig specifies it: the software itself, a component or an extension."""

    name: str
    version: Any
    options: Mapping[str, Any]
    has_own_easyblock: bool = False


def summarise(path: str, parameters: Mapping[str, Any], kind_of: KindOf) -> Recipe:
    """Make the `Recipe` for an easyconfig's parameters."""
    templates = template_values(parameters)
    toolchain = parameters['toolchain']
    name = templates['name']
    version = templates['version']

    components = parameters.get('components') or ()
    contents = {}
    for spec in _package_specs(parameters, templates, kind_of):
        package = _resolve_package(spec, templates)
        contents[canonical(package.name)] = package

    return Recipe(
        path=path,
        name=name,
        version=version,
        suffix=resolve_templates(templates['versionsuffix'], templates),
        toolchain=(str(toolchain['name']), str(toolchain['version'])),
        python=version if name == 'Python' else templates.get('pyver'),
        contents=tuple(contents.values()),
        sanity_check_imports=_sanity_check_imports(parameters, templates),
        components=tuple(resolve_templates(name_version_options(entry)[0], templates) for entry in components),
        dependencies=tuple(resolve_templates(entry[0], templates) for entry in dependency_entries(parameters)),
    )


def template_values(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The values of those of EasyBuild's templates that names, versions and suffixes use."""
    name = str(parameters['name'])
    version = str(parameters['version'])
    parts = version.split('.')
    values = {'name': name, 'namelower': name.lower(), 'version': version}
    values.update(zip(('version_major', 'version_minor', 'version_patch'), parts))
    values['version_major_minor'] = '.'.join(parts[:2])
    values['version_major_minor_patch'] = '.'.join(parts[:3])
    values['versionsuffix'] = str(parameters.get('versionsuffix', ''))

    for dependency, dependency_version, *_ in dependency_entries(parameters):
        if dependency in _TEMPLATE_PREFIXES and isinstance(dependency_version, str):
            prefix = _TEMPLATE_PREFIXES[dependency]
            parts = dependency_version.split('.')
            values[f'{prefix}ver'] = dependency_version
            values[f'{prefix}majver'] = parts[0]
            values[f'{prefix}shortver'] = '.'.join(parts[:2])
    return values


def resolve_templates(text: Any, values: Mapping[str, str]) -> str:
    """Resolve the templates that have a value, and leave the others as they are."""
    resolved = str(text)
    if '%' not in resolved:
        return resolved
    # The value of one template may hold another, as %(versionsuffix)s often does.
    for _ in range(2):
        resolved = _TEMPLATE.sub(lambda match: values.get(match[1], match[0]), resolved)
    return resolved


def flat_dependencies(parameters: Mapping[str, Any], key: str) -> list[Any]:
    """The entries of a dependency parameter. A parameter with one list for each iteration of the build is flattened."""
    entries: list[Any] = []
    for entry in parameters.get(key) or ():
        is_nested = isinstance(entry, list) and all(isinstance(item, (tuple, list, dict)) for item in entry)
        if is_nested:
            entries.extend(entry)
        else:
            entries.append(entry)
    return entries


def dependency_entries(parameters: Mapping[str, Any], with_build: bool = True) -> list[tuple[Any, ...]]:
    """The dependencies as tuples, whether EasyBuild has parsed them into dictionaries or not."""
    entries = []
    if with_build:
        entries += flat_dependencies(parameters, 'builddependencies')
    entries += flat_dependencies(parameters, 'dependencies')
    return [_as_tuple(entry) for entry in entries]


def name_version_options(entry: Any) -> tuple[str, Any, dict[str, Any]]:
    """Unpack an entry of `exts_list` or `components`, which may be a name alone, or lack its options."""
    if isinstance(entry, str):
        return entry, None, {}
    padded: list[Any] = [*entry, None, None]
    name, version, options = padded[:3]
    return name, version, options or {}


def stated_modulename(options: Mapping[str, Any]) -> Any:
    """The `modulename` of an extension, or the one in an easyconfig's `options`. None if neither is set."""
    if 'modulename' in options:
        return options['modulename']
    nested_options = options.get('options')
    if isinstance(nested_options, dict):
        return nested_options.get('modulename')
    return None


def _as_tuple(dependency: Any) -> tuple[Any, ...]:
    if isinstance(dependency, dict):
        return dependency['name'], dependency['version']
    return tuple(dependency)


def _package_specs(
    parameters: Mapping[str, Any], templates: Mapping[str, str], kind_of: KindOf
) -> Iterator[_PackageSpec]:
    """The Python packages among the software itself, its components and its extensions."""
    kind = kind_of(parameters.get('easyblock'), templates['name'])
    if kind is EasyblockKind.PACKAGE:
        has_own_easyblock = (parameters.get('easyblock') or 'EB_').startswith('EB_')
        yield _PackageSpec(templates['name'], templates['version'], parameters, has_own_easyblock)
    is_bundle = kind is EasyblockKind.BUNDLE
    yield from _component_specs(parameters, templates, kind_of, is_bundle)
    yield from _extension_specs(parameters, templates, kind_of, is_bundle)


def _component_specs(
    parameters: Mapping[str, Any], templates: Mapping[str, str], kind_of: KindOf, is_python_bundle: bool
) -> Iterator[_PackageSpec]:
    default_easyblock = parameters.get('default_easyblock') or None
    if default_easyblock is None and is_python_bundle:
        default_easyblock = 'PythonPackage'
    default_options = parameters.get('default_component_specs') or {}

    for component in parameters.get('components') or ():
        if isinstance(component, str):  # Intel's easyblocks have components too, which are plain strings
            continue
        name, version, options = name_version_options(component)
        name = resolve_templates(name, templates)
        options = {**default_options, **options}
        kind = kind_of(options.get('easyblock'), name) or kind_of(default_easyblock, '')
        if kind is EasyblockKind.PACKAGE:
            yield _PackageSpec(name, version, options)


def _extension_specs(
    parameters: Mapping[str, Any], templates: Mapping[str, str], kind_of: KindOf, is_python_bundle: bool
) -> Iterator[_PackageSpec]:
    default_class = parameters.get('exts_defaultclass')
    is_python_by_default = is_python_bundle
    if default_class:
        is_python_by_default = kind_of(default_class, '') is EasyblockKind.PACKAGE
    default_options = parameters.get('exts_default_options') or {}

    for extension in parameters.get('exts_list') or ():
        name, version, options = name_version_options(extension)
        options = {**default_options, **options}
        if is_python_by_default or kind_of(options.get('easyblock'), '') is EasyblockKind.PACKAGE:
            yield _PackageSpec(resolve_templates(name, templates), version, options)


def _resolve_package(spec: _PackageSpec, templates: Mapping[str, str]) -> ListedPackage:
    package_templates = {**templates, 'name': spec.name, 'namelower': spec.name.lower()}
    name = resolve_templates(spec.options.get('extension_name') or spec.name, package_templates)
    version = resolve_templates(spec.version or '', templates)
    distribution = _name_in_source(spec, {**package_templates, 'version': version})
    if distribution and canonical(distribution) == canonical(name):
        distribution = None
    return ListedPackage(name, version, _import_names(spec, package_templates), distribution)


def _name_in_source(spec: _PackageSpec, templates: Mapping[str, str]) -> str | None:
    """The distribution's name, if the package's source is named as source archives and wheels on an index are."""
    source = spec.options.get('sources') or spec.options.get('source_tmpl')
    if source and isinstance(source, (list, tuple)):
        source = source[0]
    if isinstance(source, dict):
        source = source.get('download_filename') or source.get('filename')
    if not isinstance(source, str):
        return None
    match = _RELEASE_FILE.match(resolve_templates(source, templates))
    return match['name'] if match else None


def _import_names(spec: _PackageSpec, templates: Mapping[str, str]) -> tuple[str, ...]:
    """The top-level names in a package's `modulename`, or the name that EasyBuild assumes without one."""
    modulename = stated_modulename(spec.options)
    if modulename is None and spec.has_own_easyblock:  # that may set any name, as PyTorch's sets torch
        modulename = sorted(spelling.replace('-', '_') for spelling in spellings(spec.name))
    elif modulename is None:
        modulename = spec.name.lower().replace('-', '_')

    # A modulename may be False, a list, dotted, or go on with more code after a semicolon.
    if not isinstance(modulename, (list, tuple)):
        modulename = [modulename or '']
    names = []
    for text in modulename:
        match = re.match(r'\w+', resolve_templates(text, templates))
        if match:
            names.append(match[0])
    return tuple(names)


def _sanity_check_imports(parameters: Mapping[str, Any], templates: Mapping[str, str]) -> tuple[str, ...]:
    checks = [parameters.get('sanity_check_paths'), parameters.get('sanity_check_commands')]
    names = set()
    for groups in _SANITY_CHECK_IMPORT.findall(resolve_templates(checks, templates)):
        imported = ''.join(groups)  # only one group matches
        for word in re.split('[, ]+', imported):
            names.add(word.partition('.')[0])
    return tuple(sorted(names - {'', 'as'}))
