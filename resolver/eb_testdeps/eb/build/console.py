"""What the test step prints and logs inside `eb`."""

from __future__ import annotations

import locale
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import print_msg
from easybuild.tools.config import build_option
from easybuild.tools.output import PROGRESS_BAR_EASYCONFIG, show_progress_bars, update_progress_bar

from eb_testdeps.eb.build.site_hooks import ShellHooks
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Console
from eb_testdeps.run.progress import Progress
from eb_testdeps.support.files import MIB, tail

#: More of a command's output than this stays in the ledger's folder alone.
MAX_LOGGED_BYTES = 64 * MIB


def say(block: Any, text: str) -> None:
    """Print and log a line. `print_msg` would let rich wrap it, and a path or an id must stay whole to be copied."""
    text = encodable(text)
    block.log.info('%s', text)
    if not build_option('silent'):
        sys.stdout.write(f'== {text}\n')
        sys.stdout.flush()


def encodable(text: str) -> str:
    """Text that EasyBuild can print and write, with escapes for what the console or the locale has no room for."""
    for encoding in (getattr(sys.stdout, 'encoding', None) or 'ascii', locale.getpreferredencoding(False)):
        text = text.encode(encoding, 'backslashreplace').decode(encoding)
    return text


def console_of(block: Any, save: Callable[[Record], None], ended: Callable[[int | None], None]) -> Console:
    """A console that logs each command as EasyBuild does, and calls the site's hooks. `ended` gets each exit status."""
    hooks = ShellHooks()

    def before(command: str) -> str:
        command = hooks.before(command)
        block.log.info('Running the test command in %s:\n\t%s', os.getcwd(), encodable(command))
        if build_option('trace'):
            print_msg('  >> running %s', encodable(command), prefix=False, silent=build_option('silent'))
        return command

    def after(command: str, status: int | None, files: list[Path]) -> None:
        ended(status)
        output = ''.join(f'\n--- {path}\n{tail(path, MAX_LOGGED_BYTES)}' for path in files)
        block.log.info('The test command ended with exit code %s. Its output:%s', status, encodable(output))
        hooks.after(command, status, output)

    def label(text: str) -> None:
        plain = encodable(text).replace('[', '(').replace(']', ')')  # rich would take a test's parameters for markup
        update_progress_bar(PROGRESS_BAR_EASYCONFIG, label=f'Testing {block.name}: {plain}', progress_size=0)

    def tell(text: str) -> None:
        say(block, text)

    return Console(tell, Progress(sys.stdout, tell, label if show_progress_bars() else None), save, before, after)
