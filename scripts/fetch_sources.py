"""Fill EasyBuild's source path with pip, which follows a site's package mirror where EasyBuild does not.

Usage: fetch_sources.py FOLDER EASYCONFIG...    The easyconfigs that they depend on are followed.
"""

from __future__ import annotations

import platform
import re
import subprocess
import sys
from pathlib import Path

RECIPES = Path(__file__).resolve().parent.parent / 'easyconfigs'


def files_of(name: str) -> set[str]:
    """The files that a shipped easyconfig and its dependencies have checksums for, on this architecture."""
    text = next(RECIPES.glob(f'*/*/{Path(name).name}')).read_text()
    files = set(re.findall(r"'([\w.+-]+\.(?:whl|tar\.gz))':\s+'[0-9a-f]{64}'", text))
    for software, version in re.findall(r"\('([\w-]+)', '([\d.]+)', '-pypi'\)", text):
        files |= files_of(f'{software}-{version}-pypi.eb')
    return {file for file in files if 'linux' not in file or platform.machine() in file}


def fetch(folder: Path, easyconfigs: list[str]) -> None:
    missing = sorted(file for name in easyconfigs for file in files_of(name) if not (folder / file).exists())
    releases = {file: re.match(r'(.+?)-(\d[^-]*?)(?:-|\.tar)', file).groups() for file in missing}
    archives = ','.join(name for file, (name, _) in releases.items() if file.endswith('.tar.gz'))
    for is_wheel, options in (
        (True, ['--only-binary=:all:', '--python-version=3.11']),
        (False, [f'--no-binary={archives}']),
    ):
        wanted = {'=='.join(release) for file, release in releases.items() if file.endswith('.whl') == is_wheel}
        if wanted:
            command = [
                sys.executable,
                '-m',
                'pip',
                'download',
                '--no-deps',
                '--ignore-requires-python',
                '-d',
                str(folder),
            ]
            result = subprocess.run([*command, *options, *wanted], capture_output=True, text=True)
            if result.returncode:
                sys.exit(result.stdout + result.stderr)


if __name__ == '__main__':
    fetch(Path(sys.argv[1]), sys.argv[2:])
