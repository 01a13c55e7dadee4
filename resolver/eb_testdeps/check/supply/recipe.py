"""What an easyconfig promises to Python, from its parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, Optional

from eb_testdeps.check.supply.model import Package
from eb_testdeps.model.names import canonical, spellings


class Kind(Enum):
    """Whether an easyblock installs Python packages."""

    #: What it installs is one.
    PACKAGE = auto()
    #: Its extensions are.
    BUNDLE = auto()
    OTHER = auto()


#: The kind of an easyblock that is named, or else found by the software's name. None if there is no such easyblock.
KindOf = Callable[[Optional[str], str], Optional[Kind]]
#: The name, version and options of the software, of a component, or of an extension.
_Part = tuple[str, Any, Mapping[str, Any]]

_IMPORTS = re.compile(
    r'(?:site|dist)-packages/([A-Za-z_]\w*)|\bfrom ([A-Za-z_]\w*)[\w.]* import\b|\bpython[\d.]* (?:-s )?-m (\w+)'
    r'|\bimport ([A-Za-z_][\w., ]*)'
)
_TEMPLATE = re.compile(r'%\((\w+)\)s')


@dataclass(frozen=True)
class Recipe:
    """As much of an easyconfig as others need to know who depend on it."""

    path: str
    name: str
    version: str
    suffix: str
    toolchain: tuple[str, str]
    #: The version of Python that it depends on, or is.
    python: str | None
    #: Name, version and import names of each package.
    contents: tuple[tuple[str, str, tuple[str, ...]], ...]
    #: Import names that its sanity checks mention.
    sanity_check_imports: tuple[str, ...]

    @property
    def module(self) -> str:
        """Its module's name, in EasyBuild's default scheme."""
        toolchain = '' if self.toolchain[0] == 'system' else '-{}-{}'.format(*self.toolchain)
        return f'{self.name}/{self.version}{toolchain}{self.suffix}'

    @property
    def entry(self) -> str:
        """How another easyconfig names it as a dependency, as Python source."""
        return repr((self.name, self.version, self.suffix) if self.suffix else (self.name, self.version))

    @property
    def packages(self) -> list[Package]:
        """The Python packages that it installs, in their order."""
        return [Package(name, version or None, tuple(modules), self.module) for name, version, modules in self.contents]

    def is_about(self, name: str) -> bool:
        """Whether it is named after that package, and does not merely hold it."""
        return bool(spellings(self.name) & spellings(name))

    @classmethod
    def from_json(cls, row: list[Any]) -> Recipe:
        """Read the list of its fields, as the index stores it."""
        recipe = cls(*row)
        return replace(
            recipe,
            toolchain=(recipe.toolchain[0], recipe.toolchain[1]),
            contents=tuple((name, version, tuple(modules)) for name, version, modules in recipe.contents),
            sanity_check_imports=tuple(recipe.sanity_check_imports),
        )


def fill(text: Any, values: Mapping[str, str]) -> str:
    """Fill in the templates that we know, twice, as one may hold another."""
    filled = str(text)
    for _ in range(2 if '%' in filled else 0):
        filled = _TEMPLATE.sub(lambda match: values.get(match[1], match[0]), filled)
    return filled


def flat_dependencies(parameters: Mapping[str, Any], key: str) -> list[Any]:
    """The entries of a list of dependencies, which may hold a list for each iteration of the build."""
    found: list[Any] = []
    for entry in parameters.get(key) or ():
        is_nested = isinstance(entry, list) and all(isinstance(item, (tuple, list, dict)) for item in entry)
        found += entry if is_nested else [entry]
    return found


def dependency_entries(parameters: Mapping[str, Any], with_build: bool = True) -> list[tuple[Any, ...]]:
    """The dependencies as tuples, whether EasyBuild has parsed them into dictionaries or not."""
    keys = ('builddependencies', 'dependencies') if with_build else ('dependencies',)
    entries = (entry for key in keys for entry in flat_dependencies(parameters, key))
    return [(entry['name'], entry['version']) if isinstance(entry, dict) else tuple(entry) for entry in entries]


def name_version_options(entry: Any) -> tuple[str, Any, dict[str, Any]]:
    """An entry of `exts_list` or `components`, which may be a name alone, or lack its options."""
    parts: list[Any] = [entry] if isinstance(entry, str) else list(entry)
    name, version, options = (parts + [None, None])[:3]
    return name, version, options or {}


def stated_modulename(options: Mapping[str, Any]) -> Any:
    """The `modulename` of an extension, or that in the `options` of a whole easyconfig. None if there is none."""
    inner = options.get('options')
    return options.get('modulename', inner.get('modulename') if isinstance(inner, dict) else None)


def template_values(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The templates that names, versions and suffixes are made of."""
    name, version = str(parameters['name']), str(parameters['version'])
    parts = version.split('.')
    values = {'name': name, 'namelower': name.lower(), 'version': version}
    values.update(zip(('version_major', 'version_minor', 'version_patch'), parts))
    values.update(version_major_minor='.'.join(parts[:2]), version_major_minor_patch='.'.join(parts[:3]))
    values.update(versionsuffix=str(parameters.get('versionsuffix', '')))
    prefixes = {'Python': 'py', 'CUDA': 'cuda', 'CUDAcore': 'cuda', 'Java': 'java', 'Perl': 'perl', 'R': 'r'}
    for dependency, its_version, *_ in dependency_entries(parameters):
        if dependency in prefixes and isinstance(its_version, str):
            prefix, parts = prefixes[dependency], its_version.split('.')
            values[f'{prefix}ver'], values[f'{prefix}majver'] = its_version, parts[0]
            values[f'{prefix}shortver'] = '.'.join(parts[:2])
    return values


def summarise(path: str, parameters: Mapping[str, Any], kind_of: KindOf) -> Recipe:
    """The recipe of the easyconfig that has these parameters."""
    values, toolchain = template_values(parameters), parameters['toolchain']
    name, version = values['name'], values['version']
    contents = [_content(part, values) for part in _python_parts(parameters, values, kind_of)]
    return Recipe(
        path=path,
        name=name,
        version=version,
        suffix=fill(values['versionsuffix'], values),
        toolchain=(str(toolchain['name']), str(toolchain['version'])),
        python=version if name == 'Python' else values.get('pyver'),
        contents=tuple({canonical(content[0]): content for content in contents}.values()),
        sanity_check_imports=_sanity_check_imports(parameters, values),
    )


def _sanity_check_imports(parameters: Mapping[str, Any], values: Mapping[str, str]) -> tuple[str, ...]:
    checks = [parameters.get('sanity_check_paths'), parameters.get('sanity_check_commands')]
    mentioned = (text for match in _IMPORTS.findall(fill(checks, values)) for text in match if text)
    names = {word.partition('.')[0] for text in mentioned for word in re.split('[, ]+', text)}
    return tuple(sorted(names - {'', 'as'}))


def _python_parts(parameters: Mapping[str, Any], values: Mapping[str, str], kind_of: KindOf) -> Iterator[_Part]:
    """Of the software itself, its components and its extensions, those that are Python packages."""
    kind = kind_of(parameters.get('easyblock'), values['name'])
    if kind is Kind.PACKAGE:
        yield values['name'], values['version'], parameters
    default = parameters.get('default_easyblock') or ('PythonPackage' if kind is Kind.BUNDLE else None)
    for component in parameters.get('components') or ():
        if isinstance(component, str):  # Intel's easyblocks have components too, which are plain strings
            continue
        name, version, own = name_version_options(component)
        name, options = fill(name, values), {**(parameters.get('default_component_specs') or {}), **own}
        if (kind_of(options.get('easyblock'), name) or kind_of(default, '')) is Kind.PACKAGE:
            yield name, version, options
    default = parameters.get('exts_defaultclass')
    are_packages = kind_of(default, '') is Kind.PACKAGE if default else kind is Kind.BUNDLE
    for name, version, own in map(name_version_options, parameters.get('exts_list') or ()):
        options = {**(parameters.get('exts_default_options') or {}), **own}
        if are_packages or kind_of(options.get('easyblock'), '') is Kind.PACKAGE:
            yield fill(name, values), version, options


def _content(part: _Part, values: Mapping[str, str]) -> tuple[str, str, tuple[str, ...]]:
    """An entry of `Recipe.contents`."""
    name, version, options = part
    own = {**values, 'name': name, 'namelower': name.lower()}
    stated = stated_modulename(options)
    if stated is None:
        stated = name.lower().replace('-', '_')
    # It may be False, a list, dotted, or go on with more code after a semicolon.
    texts = stated if isinstance(stated, (list, tuple)) else [stated or '']
    modules = [match[0] for text in texts if (match := re.match(r'\w+', fill(text, own)))]
    return fill(options.get('extension_name') or name, own), fill(version or '', values), tuple(modules)
