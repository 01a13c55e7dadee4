"""How test ids name their files.

An id looks like pytest's node id, `tests/test_a.py::Class::test_b`. Its path does not depend on pytest's rootdir, nor
on whether the test lies in the source tree or is installed.
"""

from __future__ import annotations

import os
import sys
from typing import Iterable


def file_id(path: str, root: str, fallback_base: str) -> str:
    """A file's path as test ids spell it.

    That is relative to the source folder `root` or to a site-packages folder, whichever is nearer. The path of a file
    in neither is relative to `fallback_base`.
    """
    real_path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    for base in sorted([root, *_site_packages_folders()], key=len, reverse=True):
        if (real_path + '/').startswith(base + '/'):
            return os.path.relpath(real_path, base)
    return os.path.relpath(real_path, os.path.realpath(fallback_base))


def group_by_file(tests: Iterable[str]) -> dict[str, list[str]]:
    tests_by_file: dict[str, list[str]] = {}
    for test in tests:
        file = test.partition('::')[0]
        tests_by_file.setdefault(file, []).append(test)
    return tests_by_file


def _site_packages_folders() -> list[str]:
    import_path = [os.path.realpath(folder) for folder in sys.path if folder]
    return [folder for folder in import_path if folder.endswith('-packages')]
