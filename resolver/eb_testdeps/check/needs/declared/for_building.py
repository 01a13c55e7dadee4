"""What a project needs for being built, going by its packaging files."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from eb_testdeps.check.needs.declared.project_file import table_at
from eb_testdeps.check.needs.declared.setup_py import setup_arguments
from eb_testdeps.check.needs.imports.scan import scan_source
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import parse_ini, parse_toml, python_source, read_bytes, read_text

_LEADING_NAME = re.compile(r'(?:^|;)\s*([\w.-]+)', re.MULTILINE)


def build_needs(folder: Path) -> set[str]:
    """The canonical names of distributions and of imports, for the projects in a folder or up to two levels down."""
    names: set[str] = set()
    for file_name, read in _READERS.items():
        for path in (path for levels in range(3) for path in folder.glob('*/' * levels + file_name)):
            with contextlib.suppress(InputError):  # then no build has read it either
                names.update(map(canonical, read(path)))
    return names


def _of_pyproject(path: Path) -> list[str]:
    return _names_in(table_at(parse_toml(read_text(path), str(path)), 'build-system').get('requires'))


def _of_setup_cfg(path: Path) -> list[str]:
    return _names_in(parse_ini(read_text(path), str(path)).get('options', {}).get('setup_requires'))


def _of_setup_py(path: Path) -> list[str]:
    text = python_source(read_bytes(path), str(path))
    imported = [each.module.partition('.')[0] for each in scan_source(text).imports]
    return [*imported, *_names_in(setup_arguments(text).get('setup_requires'))]


def _names_in(requirements: Any) -> list[str]:
    """Of a list of requirements, or of a text with several."""
    texts = requirements if isinstance(requirements, list) else [requirements]
    return [name for text in texts if isinstance(text, str) for name in _LEADING_NAME.findall(text)]


_READERS: dict[str, Callable[[Path], Iterable[str]]] = {
    'pyproject.toml': _of_pyproject,
    'setup.cfg': _of_setup_cfg,
    'setup.py': _of_setup_py,
}
