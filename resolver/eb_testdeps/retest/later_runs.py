"""Remember the folders in which an installed module has been tested after its build.

Nothing may be written into the installation, so the cache holds a symbolic link to each output folder. If the link or
the folder is gone, the run is merely not known.
"""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from eb_testdeps.check.supply.modules import installation_id
from eb_testdeps.support.cache import cache_folder, content_stamp


def remember_run(root: str | None, output: Path) -> None:
    """Note that `output` holds a run of the installation in `root`, and forget the runs that have been removed."""
    if root is None:
        return
    link_folder = _link_folder(root)
    with contextlib.suppress(OSError):
        link_folder.mkdir(parents=True, exist_ok=True)
        for link in link_folder.iterdir():
            if not link.exists():
                link.unlink()
        new_link = link_folder / content_stamp(os.fsencode(output))
        new_link.symlink_to(output)


def remembered_runs(root: str) -> list[Path]:
    """The output folders that are remembered for the installation in `root`, and that still exist."""
    links = sorted(_link_folder(root).glob('*'))
    return [link.resolve() for link in links if link.is_dir()]


def _link_folder(root: str) -> Path:
    return cache_folder() / 'runs' / installation_id(root)
