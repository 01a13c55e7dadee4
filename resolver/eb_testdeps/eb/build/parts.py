"""The parts of one build, each with an easyblock: the software itself, a bundle's components, and the extensions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from easybuild.tools.hooks import SINGLE_EXTENSION, run_hook


def master_of(easyblock: Any) -> Any:
    """The master of an extension. Any other easyblock is returned as it is: a component does not know its bundle."""
    if easyblock.is_extension:
        return easyblock.master
    return easyblock


def components_of(master: Any) -> list[Any]:
    """The easyblocks of a bundle's components. Software that is no bundle has none."""
    return [component for _, component in getattr(master, 'comp_instances', ())]


def parts_of(master: Any, ext_count: int | None = None) -> list[Any]:
    """The master, its components, and its extensions; with `ext_count`, only that many of the first extensions."""
    return [master, *components_of(master), *master.ext_instances[:ext_count]]


def before_each_extension(master: Any, callback: Callable[[int], None]) -> None:
    """Have `callback` called with the index of each extension, ahead of the site's `pre_single_extension_hook`."""
    earlier_hooks = master.hooks

    def hook(ext: Any) -> None:
        callback(master.ext_instances.index(ext))
        run_hook(SINGLE_EXTENSION, earlier_hooks, pre_step_hook=True, args=[ext])

    master.hooks = {**earlier_hooks, f'pre_{SINGLE_EXTENSION}_hook': hook}
