"""What an easyconfig promises to Python, from its parameters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from eb_testdeps.names import canonical, spellings
from eb_testdeps.supply.model import Package

#: Whether an easyblock, named or else found by the software's name, installs Python packages:
#: 'package' if it is one itself, 'bundle' if its extensions are, '' if neither, None if there is no such easyblock.
KindOf = Callable[['str | None', str], 'str | None']

_SIGNS = re.compile(
    r'(?:site|dist)-packages/([A-Za-z_]\w*)|\bfrom ([A-Za-z_]\w*)[\w.]* import\b|\bpython[\d.]* (?:-s )?-m (\w+)'
    r'|\bimport ([A-Za-z_][\w., ]*)'
)
_TEMPLATE = re.compile(r'%\((\w+)\)s')


@dataclass(frozen=True)
class Recipe:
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
        toolchain = '' if self.toolchain[0] == 'system' else '-{}-{}'.format(*self.toolchain)
        return f'{self.name}/{self.version}{toolchain}{self.suffix}'

    @property
    def entry(self) -> str:
        """How another easyconfig names it as a dependency, as Python source."""
        return repr((self.name, self.version, self.suffix) if self.suffix else (self.name, self.version))

    @property
    def packages(self) -> list[Package]:
        return [Package(name, version or None, tuple(modules), self.module) for name, version, modules in self.contents]

    def is_about(self, name: str) -> bool:
        return bool(spellings(self.name) & spellings(name))

    @classmethod
    def from_json(cls, row: list[Any]) -> Recipe:
        path, name, version, suffix, toolchain, python, contents, signs = row
        packages = tuple((entry[0], entry[1], tuple(entry[2])) for entry in contents)
        return cls(path, name, version, suffix, (toolchain[0], toolchain[1]), python, packages, tuple(signs))


def fill(text: Any, values: Mapping[str, str]) -> str:
    """Fill in the templates that we know, twice, as one may hold another."""
    filled = str(text)
    for _ in range(2 if '%' in filled else 0):
        filled = _TEMPLATE.sub(lambda match: values.get(match[1], match[0]), filled)
    return filled


def dependency_entries(parameters: Mapping[str, Any], key: str) -> list[tuple[Any, ...]]:
    """Dependencies as tuples, whether EasyBuild has parsed them into dictionaries or not."""
    found = []
    for entry in parameters.get(key) or ():
        nested = isinstance(entry, list) and all(isinstance(item, (tuple, list, dict)) for item in entry)
        for item in entry if nested else [entry]:
            found.append((item['name'], item['version']) if isinstance(item, dict) else tuple(item))
    return found


def template_values(parameters: Mapping[str, Any]) -> dict[str, str]:
    """The templates that names, versions and suffixes are made of."""
    name, version = str(parameters['name']), str(parameters['version'])
    parts = version.split('.')
    values = {'name': name, 'namelower': name.lower(), 'version': version}
    values.update(zip(('version_major', 'version_minor', 'version_patch'), parts))
    values.update(version_major_minor='.'.join(parts[:2]), version_major_minor_patch='.'.join(parts[:3]))
    values.update(versionsuffix=str(parameters.get('versionsuffix', '')))
    prefixes = {'Python': 'py', 'CUDA': 'cuda', 'CUDAcore': 'cuda', 'Java': 'java', 'Perl': 'perl', 'R': 'r'}
    for entry in (
        *dependency_entries(parameters, 'builddependencies'),
        *dependency_entries(parameters, 'dependencies'),
    ):
        if entry[0] in prefixes and isinstance(entry[1], str):
            prefix, parts = prefixes[entry[0]], entry[1].split('.')
            values.update(
                {f'{prefix}ver': entry[1], f'{prefix}shortver': '.'.join(parts[:2]), f'{prefix}majver': parts[0]}
            )
    return values


def summarise(path: str, parameters: Mapping[str, Any], kind_of: KindOf) -> Recipe:
    values = template_values(parameters)
    name, version = values['name'], values['version']
    checks = [parameters.get('sanity_check_paths'), parameters.get('sanity_check_commands')]
    mentioned = (text for match in _SIGNS.findall(fill(checks, values)) for text in match if text)
    signs = {word.partition('.')[0] for text in mentioned for word in re.split('[, ]+', text)} - {'', 'as'}
    toolchain = parameters['toolchain']
    return Recipe(
        path,
        name,
        version,
        fill(values['versionsuffix'], values),
        (str(toolchain['name']), str(toolchain['version'])),
        version if name == 'Python' else values.get('pyver'),
        tuple({canonical(entry[0]): entry for entry in _contents(parameters, values, kind_of)}.values()),
        tuple(sorted(signs)),
    )


def _contents(
    parameters: Mapping[str, Any], values: Mapping[str, str], kind_of: KindOf
) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    def package(name: str, version: Any, options: Mapping[str, Any]) -> tuple[str, str, tuple[str, ...]]:
        own = {**values, 'name': name, 'namelower': name.lower()}
        stated = options.get('modulename', (options.get('options') or {}).get('modulename'))
        if stated is None:
            stated = name.lower().replace('-', '_')
        # It may be False, a list, dotted, or go on with more code after a semicolon.
        texts = stated if isinstance(stated, (list, tuple)) else [stated] if stated else []
        modules = [match[0] for text in texts if (match := re.match(r'\w+', fill(text, own)))]
        return fill(options.get('extension_name') or name, own), fill(version or '', values), tuple(modules)

    name = values['name']
    kind = kind_of(parameters.get('easyblock'), name)
    if kind == 'package':
        yield package(name, values['version'], parameters)
    # Intel's easyblocks have components too, which are plain strings.
    for component in (entry for entry in parameters.get('components') or () if not isinstance(entry, str)):
        options = {**(parameters.get('default_component_specs') or {}), **(component[2] if component[2:] else {})}
        own_name = fill(component[0], values)
        own_kind = kind_of(options.get('easyblock'), own_name)
        default = parameters.get('default_easyblock') or ('PythonPackage' if kind == 'bundle' else None)
        if (kind_of(default, '') if own_kind is None else own_kind) == 'package':
            yield package(own_name, component[1], options)
    default_class = parameters.get('exts_defaultclass')
    by_default = kind_of(default_class, '') == 'package' if default_class else kind == 'bundle'
    for entry in parameters.get('exts_list') or ():
        extension: Any = [entry] if isinstance(entry, str) else entry
        options = {**(parameters.get('exts_default_options') or {}), **(extension[2] if extension[2:] else {})}
        if by_default or options.get('easyblock') and kind_of(options['easyblock'], '') == 'package':
            yield package(fill(extension[0], values), extension[1] if extension[1:] else None, options)
