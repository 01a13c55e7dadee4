"""Which tests and files a rule names, and where a rule's file has moved.

A rule is an entry of `deselected_tests` or `isolated_tests`, or the value of an option such as `--deselect`.
"""

from __future__ import annotations

import difflib
import glob
import os
import re
from typing import Callable, Iterable, Iterator

_GLOB_PREFIX = 'glob:'
#: Folders that hold copies of the source, or nothing of it.
_NOT_SOURCE = ('build', 'dist', 'site-packages', '__pycache__', 'node_modules')


def matcher(rule: str) -> Callable[[str], object]:
    """A function whose result is true for the test ids that a rule names.

    A rule names a folder, a file, a class, or a test with or without its parameters. It is never a mere prefix.
    """
    if rule.startswith(_GLOB_PREFIX):
        return _compile_glob(rule[len(_GLOB_PREFIX) :]).match

    path, separator, name = rule.partition('::')
    named_id = os.path.normpath(path) + separator + name
    if '[' in name:
        return named_id.__eq__
    # Besides `::`, a name may be followed by its parameters, and a path by what lies below it.
    continuation = '[' if name else '/'
    child_prefixes = (named_id + '::', named_id + continuation)
    return lambda test: test == named_id or test.startswith(child_prefixes)


def paths_named(rule: str, base: str, is_prefix: bool = False) -> list[str]:
    """The existing files and folders that a rule's path names, relative to `base`.

    With `is_prefix`, a rule that is only a path also names the paths that start with it, as `--deselect` does.
    """
    path, separator, _ = rule.partition('::')
    if path.startswith(_GLOB_PREFIX):
        pattern = path[len(_GLOB_PREFIX) :].replace('[', '[[]')
    elif is_prefix and not separator:
        pattern = glob.escape(path) + '*'
    else:
        pattern = glob.escape(path)
    return glob.glob(os.path.join(glob.escape(base), pattern))


def contains_any(paths: Iterable[str], files: Iterable[str]) -> bool:
    """Whether any of `files` is one of `paths`, or lies below one."""
    prefixes = tuple(os.path.realpath(path) + '/' for path in paths)
    return any((os.path.realpath(file) + '/').startswith(prefixes) for file in files)


def with_new_path(rule: str, base: str, root: str) -> str:
    """A rule whose file is gone, rewritten for the likeliest file of the same name in the source folder `root`.

    The rule's path is relative to `base`. The result is empty if there is no such file.
    """
    path, separator, name = rule.partition('::')
    base = os.path.realpath(base)
    root = os.path.realpath(root)
    old_path = os.path.normpath(os.path.join(base, path))
    if not old_path.startswith(root + '/'):
        return ''

    same_name = _find_by_name(root, os.path.basename(old_path))
    if name:
        candidates = [new_path for new_path in same_name if _defines(new_path, name)]
    else:
        candidates = [new_path for new_path in same_name if _has_moved_up_or_down(old_path, new_path)]
    closest = difflib.get_close_matches(old_path, candidates, n=1, cutoff=0)
    if not closest:
        return ''
    return os.path.relpath(closest[0], base) + separator + name


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """A regular expression for the ids that `pattern` names. Only `*` and `?` are special, as ids hold brackets."""
    escaped = re.escape(re.sub(r'\*+', '*', pattern))
    expression = escaped.replace(r'\*', '.*').replace(r'\?', '.')
    return re.compile(expression + r'(?:$|::|\[|/)', re.S)


def _find_by_name(root: str, name: str) -> Iterator[str]:
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [subfolder for subfolder in subfolders if _may_hold_source(subfolder)]
        if name in files or name in subfolders:
            yield os.path.join(folder, name)


def _may_hold_source(folder_name: str) -> bool:
    return not folder_name.startswith('.') and folder_name not in _NOT_SOURCE


def _defines(path: str, test_name: str) -> bool:
    """Whether a file defines the function or class that a name such as `Class::test[1]` starts with."""
    if not os.path.isfile(path):
        return False
    with open(path, errors='replace') as file:
        defined_names = re.findall(r'(?:def|class)\s+(\w+)', file.read())
    outermost_name = test_name.partition('[')[0].partition('::')[0]
    return outermost_name in defined_names


def _has_moved_up_or_down(old_path: str, new_path: str) -> bool:
    old_folder = os.path.dirname(old_path) + '/'
    new_folder = os.path.dirname(new_path) + '/'
    return new_folder.startswith(old_folder) or old_folder.startswith(new_folder)
