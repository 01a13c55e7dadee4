"""The files that say how a project is built and what it requires."""

from __future__ import annotations

import contextlib
import email.parser
import re
from email.message import Message
from functools import cached_property
from pathlib import Path
from typing import Any

from eb_testdeps.check.needs.declared.formats import load_file
from eb_testdeps.check.needs.declared.project_file import ProjectFile, table_at
from eb_testdeps.model.names import canonical
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import parse_toml

WHEEL_METADATA = '*.dist-info/METADATA'
#: The files in which a project's authors write its requirements.
AUTHORS_FILES = ('pyproject.toml', 'setup.cfg', 'setup.py', '*[Rr]equire*.*', 'requirements/*.*')

_COMMENT = re.compile(r'(?:^|\s)#.*')


class PackagingFiles:
    """The files at the top of an unpacked source archive or wheel. Raises InputError for one that cannot be read."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.pyproject = self._load('pyproject.toml')
        self.setup_cfg = self._load('setup.cfg')
        self.setup_py = self._load('setup.py')
        wheel_metadata = self._load(WHEEL_METADATA)
        self.is_wheel = wheel_metadata is not None and not self.pyproject and not self.setup_py
        #: The metadata that a backend has generated.
        self.metadata = wheel_metadata if self.is_wheel else self._load('PKG-INFO')

        self._toml: dict[str, Any] = {}
        if self.pyproject:
            self._toml = parse_toml(self.pyproject.text, self.pyproject.name)

    def table(self, path: str) -> dict[str, Any]:
        """A table of pyproject.toml; an empty one if there is none."""
        return table_at(self._toml, path)

    def where(self, table: str, key: str) -> str:
        """The file and line of a key in pyproject.toml."""
        if self.pyproject is None:
            return 'pyproject.toml'
        return self.pyproject.where(self.pyproject.index_of_key(table, key))

    @property
    def backend(self) -> str:
        """The module that pip imports to build the project."""
        stated = self.table('build-system').get('build-backend')
        if not isinstance(stated, str):
            return 'setuptools.build_meta'
        return stated.partition(':')[0]

    @property
    def has_own_backend(self) -> bool:
        """Whether the backend's module lies in the source."""
        return bool(self.table('build-system').get('backend-path'))

    @property
    def uses_setuptools(self) -> bool:
        return not self.is_wheel and self.backend.startswith('setuptools.')

    @cached_property
    def headers(self) -> Message:
        """The fields of the generated metadata; none if there is no such file."""
        text = self.metadata.text if self.metadata else ''
        return email.parser.HeaderParser().parsestr(text.partition('\n\n')[0])

    @cached_property
    def authors_text(self) -> str:
        """The text of all `AUTHORS_FILES`, without comments."""
        texts = []
        for pattern in AUTHORS_FILES:
            for path in Path(self.root).glob(pattern):
                with contextlib.suppress(InputError):
                    texts.append(_COMMENT.sub('', load_file(path, path.name).text))
        return '\n'.join(texts)

    def _load(self, pattern: str) -> ProjectFile | None:
        for path in Path(self.root).glob(pattern):
            return load_file(path, name=str(path.relative_to(self.root)))
        return None


def mentions(text: str, distribution: str) -> bool:
    """Whether a text has the name of a distribution, in any of its spellings."""
    name = canonical(distribution).replace('-', '[-_.]')
    return re.search(rf'(?<![A-Za-z0-9_.-]){name}(?![A-Za-z0-9_-])', text, re.IGNORECASE) is not None
