"""Which tests a rule names, and what has become of its file. The plugin and the commands both ask that."""

from __future__ import annotations

import difflib
import glob
import os
import re
from typing import Callable, Iterable

#: Folders that hold copies of the source, or nothing of it.
_NOT_SOURCE = ('build', 'dist', 'site-packages', '__pycache__', 'node_modules')


def matcher(rule: str) -> Callable[[str], object]:
    """An id names a folder, a file, a class, or a test with or without its parameters; never a mere prefix."""
    if rule.startswith('glob:'):
        pattern = re.escape(re.sub(r'\*+', '*', rule[5:])).replace(r'\*', '.*').replace(r'\?', '.')
        return re.compile(pattern + r'(?:$|::|\[|/)', re.S).match
    path, separator, rest = rule.partition('::')
    whole = os.path.normpath(path) + separator + rest
    if '[' in rest:
        return whole.__eq__
    inner = (whole + '::', whole + ('[' if rest else '/'))
    return lambda test: test == whole or test.startswith(inner)


def paths_named(rule: str, base: str, is_prefix: bool = False) -> list[str]:
    """The files and folders that a rule is about, where its path starts from `base`."""
    path, separator, _ = rule.partition('::')
    if path.startswith('glob:'):
        pattern = path[len('glob:') :].replace('[', '[[]')
    else:
        pattern = glob.escape(path) + ('*' if is_prefix and not separator else '')
    return glob.glob(os.path.join(glob.escape(base), pattern))


def is_beside(paths: Iterable[str], files: Iterable[str]) -> bool:
    """Whether there are such paths, and none of them is or holds one of these files."""
    tops = tuple(os.path.realpath(path) + '/' for path in paths)
    return bool(tops) and not any((os.path.realpath(file) + '/').startswith(tops) for file in files)


def with_new_path(rule: str, base: str, root: str) -> str:
    """A rule whose file is gone, rewritten for the likeliest file of that name in `root`. Empty if there is none."""
    path, separator, rest = rule.partition('::')
    base, root = os.path.realpath(base), os.path.realpath(root)
    old = os.path.normpath(os.path.join(base, path))
    if not old.startswith(root + '/'):
        return ''
    name, namesakes = os.path.basename(old), []
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [each for each in subfolders if not each.startswith('.') and each not in _NOT_SOURCE]
        if name in files or name in subfolders:
            namesakes.append(os.path.join(folder, name))
    likeliest = difflib.get_close_matches(old, [new for new in namesakes if _is_same(old, new, rest)], n=1, cutoff=0)
    return os.path.relpath(likeliest[0], base) + separator + rest if likeliest else ''


def _is_same(old: str, new: str, test: str) -> bool:
    """Whether a namesake has the test that the rule names; or, for a whole file, has only moved up or down."""
    if test:
        if not os.path.isfile(new):
            return False
        with open(new, errors='replace') as file:
            names = set(re.findall(r'(?:def|class)\s+(\w+)', file.read()))
        return test.partition('[')[0].split('::')[0] in names
    shorter, longer = sorted((os.path.dirname(old) + '/', os.path.dirname(new) + '/'), key=len)
    return longer.startswith(shorter)
