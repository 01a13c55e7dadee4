"""Say what this Python can import. Usage: probe.py REQUEST ANSWER, both JSON; the answer has one object a line."""

from __future__ import annotations

import sys

if __name__ == '__main__' and not getattr(sys.flags, 'safe_path', False):
    del sys.path[0]

import gc
import importlib.util
import json
import os
import platform
import re
import traceback
from typing import IO, TYPE_CHECKING, Any, Iterator

if TYPE_CHECKING:
    from importlib.metadata import Distribution


def markers() -> dict[str, str]:
    """The values for environment markers."""
    version = sys.implementation.version
    return {
        'implementation_name': sys.implementation.name,
        'implementation_version': f'{version.major}.{version.minor}.{version.micro}',
        'os_name': os.name,
        'platform_machine': platform.machine(),
        'platform_python_implementation': platform.python_implementation(),
        'python_full_version': platform.python_version(),
        'python_version': '.'.join(platform.python_version_tuple()[:2]),
        'sys_platform': sys.platform,
    }


def distributions() -> Iterator[dict[str, Any]]:
    """In the order of the import path, so the first of a name is the one that counts."""
    import importlib.metadata  # this takes longer than all else that the probe needs

    for folder in dict.fromkeys(map(os.path.abspath, sys.path)):
        for distribution in importlib.metadata.distributions(path=[folder]):
            try:
                yield describe(distribution, folder)
            except (OSError, ValueError, IndexError):  # damaged metadata; the import itself will tell
                continue


def describe(distribution: Distribution, folder: str) -> dict[str, Any]:
    """A distribution in a folder of the import path, with the fields of `Package`."""
    read = distribution.read_text
    header = (read('METADATA') or read('PKG-INFO') or read('') or '').partition('\n\n')[0]
    listed = read('top_level.txt') or read('RECORD') or ''
    plugins = (read('entry_points.txt') or '').partition('[pytest11]')[2].partition('\n[')[0]
    return {
        'name': re.findall(r'^Name: *(\S+)', header, re.M)[0],
        'version': re.findall(r'^Version: *(\S+)', header, re.M)[0],
        'location': folder,
        'modules': sorted(set(re.findall(r'^(\w+)(?:/|$|\.py,|[\w.-]*\.so,)', listed, re.M)) - {'__pycache__'}),
        'requires': re.findall(r'^Requires-Dist: *(.+)', header, re.M)
        or (read('requires.txt') and distribution.requires)
        or [],
        'plugins': re.findall(r'^(\S+) *=', plugins, re.M),
    }


def locate(name: str) -> str | None:
    """Where a top-level module lies; empty if it has no file, and None if it is not found."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # already imported, without a spec
        return '' if name in sys.modules else None
    if spec is None:
        return None
    return next(iter(spec.submodule_search_locations or ()), None) or spec.origin or ''


def try_import(module: str) -> dict[str, Any]:
    """Import a module. Returns the fields of an `ImportFailure`, or nothing."""
    try:
        importlib.import_module(module)
    except BaseException as error:
        if type(error).__name__ in ('Skipped', 'SkipTest'):  # pytest skips the file, and goes on
            return {}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__)[1:] if 'importlib' not in frame.filename]
        return {
            'error': f'{type(error).__name__}: {error}',
            'missing': error.name if isinstance(error, ModuleNotFoundError) else None,
            'where': f'{frames[-1].filename}:{frames[-1].lineno}' if frames else None,
        }
    return {}


def files_in_use() -> set[str]:
    """All that the imports have depended on: the import path's folders, Python files and shared libraries."""
    files = {getattr(module, '__dict__', {}).get('__file__') for module in list(sys.modules.values())}
    with open('/proc/self/maps') as maps:
        files.update(re.findall(r' (/.*)', maps.read()))
    return {path for path in (*files, *sys.path) if isinstance(path, str) and path not in (__file__, os.getcwd())}


def answer(request: dict[str, Any], out: IO[str]) -> None:
    """Answer line by line, so that what is said survives an import that kills the process."""

    def say(**data: Any) -> None:
        print(json.dumps(data), file=out, flush=True)

    if 'names' in request:
        found = {name: locate(name) for name in request['names']}
        say(
            markers=markers(),
            stdlib=os.path.dirname(os.__file__),
            path=sys.path,
            found=found,
            distributions=list(distributions()) if request.get('distributions') else [],
        )
    sys.path += request.get('paths', [])
    for module in request.get('modules', []):
        say(module=module, **try_import(module))
    if 'modules' in request:
        say(used=sorted(files_in_use()))


if __name__ == '__main__':
    gc.disable()  # imports leave little garbage, and looking for it takes a tenth of their time
    with open(sys.argv[1]) as request_file, open(sys.argv[2], 'w') as answer_file:
        answer(json.load(request_file), answer_file)
    os._exit(0)  # what an imported package does at exit is not our question
