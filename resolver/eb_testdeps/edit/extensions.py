"""Add, replace and move the entries of `exts_list`, and turn a single package into a bundle that can have them."""

from __future__ import annotations

import ast
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from eb_testdeps.edit.document import Document, assigned_name, last_line
from eb_testdeps.edit.items import Item, Items
from eb_testdeps.edit.literals import MAX_LINE_LENGTH, join_lines
from eb_testdeps.support.errors import InputError

_INDENT = '    '
#: The parameters that are about one package. At a bundle's top level they would reach every extension, or none.
_PACKAGE_PARAMETERS = (
    'source_urls sources patches start_dir preconfigopts prebuildopts buildcmd buildopts preinstallopts installopts '
    'unpack_options unpack_sources configopts install_src install_target use_pip_editable use_pip_extras '
    'use_pip_requirement pretestopts runtest testopts testinstall checksums'
).split()
_DEFAULT_OPTIONS = ("'source_urls': [PYPI_SOURCE]", "'sources': [SOURCE_TAR_GZ]")


@dataclass(frozen=True)
class Extension:
    """An entry to write. All its parts are Python source."""

    name: str
    version: str
    #: Each as `'key': value`, with the comments above it.
    options: Sequence[str] = ()

    def lines(self, indent: int) -> list[str]:
        text = f'({self.name}, {self.version}),\n'
        if self.options:
            options = textwrap.indent(''.join(f'{option},\n' for option in self.options), _INDENT)
            text = f'({self.name}, {self.version}, {{\n{options}}}),\n'
        return textwrap.indent(text, ' ' * indent).splitlines()


def add_extensions(document: Document, extensions: Sequence[Extension], before: int | None) -> None:
    """Insert entries before the one with that index. With None, the easyconfig has none yet."""
    if before is None and not document.assignments('exts_list'):
        _insert_list(document, extensions, after=document.assignments('dependencies'))
        return
    items, item = _find(document, before or 0)
    for extension in extensions:
        items.add(extension.lines(items.indent), before=item)
    items.write()


def move_extension(document: Document, index: int, before: int) -> None:
    """Move an entry, with the comments above it, in front of an earlier one."""
    item = remove_extension(document, index)
    document.apply_edits()

    items, earlier = _find(document, before)
    if earlier is None:
        raise _not_written_out(document)
    items.items.insert(items.items.index(earlier), item)
    items.write()


def remove_extension(document: Document, index: int) -> Item:
    items, item = _find(document, index)
    if item is None:
        raise _not_written_out(document)
    items.items.remove(item)
    items.write()
    return item


def set_extension_version(document: Document, index: int, version: str) -> None:
    _, item = _find(document, index)
    if item is None or not isinstance(item.node, ast.Tuple) or not isinstance(item.node.elts[1], ast.Constant):
        raise _not_written_out(document)
    document.replace_node(item.node.elts[1], repr(version))


def replace_string(document: Document, old: str, new: str) -> None:
    """Replace each string literal that has this very value, such as a checksum."""
    for node in ast.walk(document.tree):
        if isinstance(node, ast.Constant) and node.value == old:
            document.replace_node(node, repr(new))


def turn_into_bundle(document: Document, easyblock: str, modulename: object) -> None:
    """Make the software the only extension of a bundle, as upstream does once a package needs others."""
    options = []
    if modulename is not None:
        options.append(f"'modulename': {modulename!r}")
        for statement in document.assignments('options'):
            document.remove_statement(statement)
    for name in _PACKAGE_PARAMETERS:
        if option := _take_parameter(document, name):
            options.append(option)
            document.apply_edits()
    options = [option for option in options if option not in _DEFAULT_OPTIONS]

    (statement,) = document.assignments('easyblock')
    document.replace_node(statement.value, repr(easyblock))
    # The options may use any variable, so the list follows all of those.
    earlier = [statement for statement in document.tree.body if _is_local_or_dependencies(statement)]
    _insert_list(document, [Extension('name', 'version', options)], after=earlier)


def _take_parameter(document: Document, name: str) -> str | None:
    """Remove a parameter from the top level, and return it as an extension's option. None if it is not set."""
    uses = [node for node in ast.walk(document.tree) if isinstance(node, ast.Name) and node.id == name]
    if not uses:
        return None
    statements = document.assignments(name)
    if len(uses) == 1 and statements:
        statement = statements[0]
        value = document.source_of(statement.value)
        lines = [*document.comment_lines_above(statement.lineno), last_line(statement)]
        comments = [f'# {comment}' for comment in document.comments_on(lines)]
        option = '\n'.join([*comments, f'{name!r}: {value}'])
        if _can_be_indented(option):
            document.remove_statement(statement)
            return option
    for node in uses:
        document.replace_node(node, f'local_{name}')
    return f'{name!r}: local_{name}'


def _can_be_indented(option: str) -> bool:
    if '"""' in option or "'''" in option or '\\\n' in option:
        return False
    lines = option.split('\n')
    is_one_expression = len(lines) == 1 or lines[-1].endswith((']', '}', ')')) or lines[-2].startswith('#')
    return is_one_expression and all(len(line) + 2 * len(_INDENT) < MAX_LINE_LENGTH for line in lines)


def _is_local_or_dependencies(statement: ast.stmt) -> bool:
    name = assigned_name(statement)
    return name is None or name.startswith(('_', 'local_')) or name in ('version', 'toolchain', 'dependencies')


def _insert_list(document: Document, extensions: Sequence[Extension], after: Sequence[ast.stmt]) -> None:
    entries = ''.join(join_lines(extension.lines(len(_INDENT))) for extension in extensions)
    document.insert_after((after or document.tree.body)[-1], f'\nexts_list = [\n{entries}]\n')


def _find(document: Document, index: int) -> tuple[Items, Item | None]:
    """The list literal that has the entry with this index, and that entry. An empty list has none."""
    for statement in document.assignments('exts_list'):
        if not isinstance(statement.value, ast.List):
            break
        items = Items(document, statement.value)
        if index < len(items.items):
            return items, items.items[index]
        if not items.items:
            return items, None
        index -= len(items.items)
    raise _not_written_out(document)


def _not_written_out(document: Document) -> InputError:
    return InputError(f'{document.path}: exts_list is computed, so its entries must be changed by hand')
