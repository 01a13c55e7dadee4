"""Remember where an installation's later runs lie, since nothing may be written into the installation itself.

The cache holds a link to each run's folder. With the link or the folder gone, the run is merely not known.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from eb_testdeps.check.supply.modules import installation_id
from eb_testdeps.support.cache import cache_folder, content_stamp


def remember_run(root: str | None, output: Path) -> None:
    """Note that the installation in `root` is tested in that folder."""
    if root is None:
        return
    links = _links_of(root)
    with contextlib.suppress(OSError):
        links.mkdir(parents=True, exist_ok=True)
        for link in links.iterdir():
            if not link.exists():
                link.unlink()
        (links / content_stamp(os.fsencode(output))).symlink_to(output)


def remembered_runs(root: str) -> list[Path]:
    """The folders that are still there."""
    return [link.resolve() for link in sorted(_links_of(root).glob('*')) if link.is_dir()]


def _links_of(root: str) -> Path:
    return cache_folder() / 'runs' / installation_id(root)
