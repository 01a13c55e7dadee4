"""Files that run in the module's Python (3.8 or newer), with only the standard library and pytest.

The product never imports them. It copies them to a private folder, so that nothing else gets onto the tests' path.
"""

from __future__ import annotations

import shutil
from pathlib import Path


def copy(name: str, folder: Path) -> Path:
    """Copy one of these files into `folder`, and return the copy's path."""
    folder.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copyfile(Path(__file__).with_name(name), folder / name))
