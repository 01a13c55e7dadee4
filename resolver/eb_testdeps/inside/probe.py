"""Report what this Python has installed and can import. Usage: probe.py REQUEST_FILE ANSWER_FILE

The request is a JSON object, whose keys are all optional:

    names           top-level modules to locate without importing them
    distributions   true to list the installed distributions along with `names`
    modules         modules to import
    paths           folders to append to the import path before importing them

The answer has one JSON object a line.
"""

from __future__ import annotations

import sys

# Python has put this script's folder on the import path, where the tests will not have it.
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


def answer(request: dict[str, Any], answer_file: IO[str]) -> None:
    """Answer line by line, so that the earlier lines survive an import that kills the process."""

    def write_line(**data: Any) -> None:
        print(json.dumps(data), file=answer_file, flush=True)

    if 'names' in request:
        locations = {name: locate(name) for name in request['names']}
        markers = marker_values()
        distributions = []
        if request.get('distributions'):
            distributions = list(installed_distributions())
        write_line(
            markers=markers,
            stdlib=os.path.dirname(os.__file__),
            path=sys.path,
            found=locations,
            distributions=distributions,
        )

    sys.path += request.get('paths', [])
    if 'modules' in request:
        for module in request['modules']:
            write_line(module=module, **try_import(module))
        write_line(used=sorted(files_in_use()))


def marker_values() -> dict[str, str]:
    """This Python's values for the environment markers of requirements."""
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


def installed_distributions() -> Iterator[dict[str, Any]]:
    """Describe each distribution in the order of the import path, so that the first of a name is the one in use."""
    import importlib.metadata  # imported late, because it takes longer than all the probe's other imports

    for folder in dict.fromkeys(map(os.path.abspath, sys.path)):
        for distribution in importlib.metadata.distributions(path=[folder]):
            try:
                yield describe(distribution, folder)
            except (OSError, ValueError, IndexError):  # damaged metadata; the import itself will tell
                continue


def describe(distribution: Distribution, folder: str) -> dict[str, Any]:
    """The fields of a `Package` for a distribution in a folder of the import path."""
    header = metadata_header(distribution)
    return {
        'name': re.findall(r'^Name: *(\S+)', header, re.M)[0],
        'version': re.findall(r'^Version: *(\S+)', header, re.M)[0],
        'location': folder,
        'modules': top_level_modules(distribution),
        'requires': requirements(distribution, header),
        'plugins': pytest_plugin_names(distribution),
    }


def metadata_header(distribution: Distribution) -> str:
    """A distribution's metadata without the description."""
    # The empty name reads an old-style `.egg-info` that is a single file.
    for name in ('METADATA', 'PKG-INFO', ''):
        text = distribution.read_text(name)
        if text:
            return text.partition('\n\n')[0]
    return ''


def top_level_modules(distribution: Distribution) -> list[str]:
    listing = distribution.read_text('top_level.txt') or distribution.read_text('RECORD') or ''
    names = set(re.findall(r'^(\w+)(?:/|$|\.py,|[\w.-]*\.so,)', listing, re.M))
    names.discard('__pycache__')
    return sorted(names)


def requirements(distribution: Distribution, header: str) -> list[str]:
    in_header = re.findall(r'^Requires-Dist: *(.+)', header, re.M)
    if in_header:
        return in_header
    if distribution.read_text('requires.txt'):  # where an `.egg-info` has them
        return distribution.requires or []
    return []


def pytest_plugin_names(distribution: Distribution) -> list[str]:
    entry_points = distribution.read_text('entry_points.txt') or ''
    after_heading = entry_points.partition('[pytest11]')[2]
    section = after_heading.partition('\n[')[0]
    return re.findall(r'^(\S+) *=', section, re.M)


def locate(name: str) -> str | None:
    """The file or folder of a top-level module; empty if the module has neither, and None if it is not found."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):  # already imported, without a spec
        return '' if name in sys.modules else None
    if spec is None:
        return None
    package_folders = list(spec.submodule_search_locations or ())
    if package_folders and package_folders[0]:
        return package_folders[0]
    return spec.origin or ''


def try_import(module: str) -> dict[str, Any]:
    """Import a module. Returns the fields of an `ImportFailure`, or an empty dictionary if nothing is wrong."""
    try:
        importlib.import_module(module)
    except BaseException as error:
        if type(error).__name__ in ('Skipped', 'SkipTest'):  # pytest skips the file, and goes on
            return {}
        return {
            'error': f'{type(error).__name__}: {error}',
            'missing': error.name if isinstance(error, ModuleNotFoundError) else None,
            'where': where_raised(error),
        }
    return {}


def where_raised(error: BaseException) -> str | None:
    """The innermost FILE:LINE of an import's traceback, leaving out the frames of `try_import` and of importlib."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    for frame in reversed(frames):
        if 'importlib' not in frame.filename:
            return f'{frame.filename}:{frame.lineno}'
    return None


def files_in_use() -> set[str]:
    """All that the imports have depended on: Python files, shared libraries and the folders of the import path."""
    paths = {getattr(module, '__dict__', {}).get('__file__') for module in list(sys.modules.values())}
    with open('/proc/self/maps') as maps:
        paths.update(re.findall(r' (/.*)', maps.read()))
    temporary_paths = (__file__, os.getcwd())
    return {path for path in (*paths, *sys.path) if isinstance(path, str) and path not in temporary_paths}


if __name__ == '__main__':
    gc.disable()  # imports leave little garbage, and looking for it takes a tenth of their time
    with open(sys.argv[1]) as request_file, open(sys.argv[2], 'w') as answer_file:
        answer(json.load(request_file), answer_file)
    os._exit(0)  # what the imported packages do at exit has no bearing on the answer
