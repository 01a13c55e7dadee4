"""What a RUN on the command line stands for."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from eb_testdeps.support.errors import InputError


def locate_run(text: str, env: Mapping[str, str]) -> Path:
    """A path as it is; or else the place of that module's record. EasyBuild must have been set up."""
    from eb_testdeps.eb.easyconfig.site import Site
    from eb_testdeps.eb.installed.find import run_of_module

    found = Path(text) if os.path.lexists(text) else run_of_module(text, Site(env))
    if found is None:
        raise InputError(f'{text}: no such file, folder, module or failed build')
    return found


def locate_runs(texts: list[str]) -> list[Path]:
    """The same for a command that has no other use for EasyBuild, which is slow to start and need not be there."""
    if all(map(os.path.lexists, texts)):
        return list(map(Path, texts))
    env = dict(os.environ)
    with contextlib.suppress(ImportError):
        from eb_testdeps.eb import config

        config.configure(reading_only=True)
        return [locate_run(text, env) for text in texts]
    return list(map(Path, texts))
