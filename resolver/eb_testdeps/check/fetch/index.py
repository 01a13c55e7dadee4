"""The package index that pip is configured for."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.version import InvalidVersion, Version

from eb_testdeps.support.errors import InputError

_WORKER = Path(__file__).with_name('pip_worker.py')


@dataclass(frozen=True)
class IndexFile:
    """A source archive or a wheel."""

    package: str
    version: Version
    name: str
    is_yanked: bool

    @property
    def is_wheel(self) -> bool:
        return self.name.endswith('.whl')

    @property
    def is_compiled(self) -> bool:
        return self.is_wheel and not self.name.endswith('-none-any.whl')


class PackageIndex:
    """Make one with `open_index`. Its methods raise InputError if an index cannot be reached."""

    def __init__(self, worker: subprocess.Popen[str], folder: str) -> None:
        self._worker = worker
        self._folder = folder
        self._files: dict[str, list[IndexFile]] = {}
        self._paths: dict[IndexFile, str] = {}

    def files(self, package: str) -> list[IndexFile]:
        """The files that suit the Python, the latest version first. Within a version, a source archive comes first."""
        if package not in self._files:
            files = []
            for file in self._ask('files', package):
                with contextlib.suppress(InvalidVersion):  # an older pip still lists such files
                    files.append(IndexFile(package, Version(file['version']), file['name'], file['is_yanked']))
            self._files[package] = sorted(dict.fromkeys(files), key=_preference, reverse=True)
        return self._files[package]

    def download(self, file: IndexFile) -> str:
        """The path of a copy of a file."""
        if file not in self._paths:
            self._paths[file] = self._ask('download', file.package, file.name, self._folder)
        return self._paths[file]

    def _ask(self, *request: str) -> Any:
        line = ''
        if self._worker.stdin and self._worker.stdout:
            with contextlib.suppress(BrokenPipeError):
                print(json.dumps(request), file=self._worker.stdin, flush=True)
            line = self._worker.stdout.readline()
        if not line.startswith('{'):
            raise InputError(f'--fetch cannot use the pip of {sys.executable}; see whether `pip config list` works')
        answer = json.loads(line)
        if 'error' in answer:
            raise InputError(f'the package index: {answer["error"]}')
        return answer['result']


@contextlib.contextmanager
def open_index(python_version: str) -> Iterator[PackageIndex]:
    """The index as a Python of this version sees it. The downloads are deleted when the block ends."""
    argv = [sys.executable, str(_WORKER), python_version]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryDirectory(prefix='eb-testdeps-') as folder,
        contextlib.suppress(BrokenPipeError),  # from closing the input of a worker that has ended
        subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as worker,
    ):
        yield PackageIndex(worker, folder)


def _preference(file: IndexFile) -> tuple[object, ...]:
    return file.version, not file.is_wheel, not file.is_compiled, file.name.endswith('.tar.gz')
