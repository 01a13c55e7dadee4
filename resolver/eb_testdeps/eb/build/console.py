"""Print and log from inside `eb`."""

from __future__ import annotations

import functools
import locale
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from easybuild.tools.build_log import print_msg
from easybuild.tools.config import build_option
from easybuild.tools.output import PROGRESS_BAR_EASYCONFIG, show_progress_bars, update_progress_bar

from eb_testdeps.eb.build.site_hooks import SiteShellHooks
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Console
from eb_testdeps.run.progress import Progress
from eb_testdeps.support.files import MIB, tail

#: EasyBuild's log gets at most this much of each output file. The ledger's folder has the whole file.
MAX_LOGGED_BYTES = 64 * MIB


def say(easyblock: Any, text: str) -> None:
    """Print and log a message."""
    text = encodable(text)
    easyblock.log.info('%s', text)
    if not build_option('silent'):
        # `print_msg` would let rich wrap the line, and a path or a test id must stay whole to be copied.
        sys.stdout.write(f'== {text}\n')
        sys.stdout.flush()


def encodable(text: str) -> str:
    """Escape the characters that the terminal or the locale cannot encode, so that EasyBuild can print and log them."""
    stdout_encoding = getattr(sys.stdout, 'encoding', None) or 'ascii'
    for encoding in (stdout_encoding, locale.getpreferredencoding(False)):
        text = text.encode(encoding, 'backslashreplace').decode(encoding)
    return text


def make_console(
    easyblock: Any, save_record: Callable[[Record], None], on_exit: Callable[[int | None], None]
) -> Console:
    """Make a console that logs each test command as EasyBuild does, and calls the site's hooks around it.

    `on_exit` is called with the exit status of each command.
    """
    hooks = SiteShellHooks()

    def before_command(command: str) -> str:
        command = hooks.run_pre_hook(command)
        easyblock.log.info('Running the test command in %s:\n\t%s', os.getcwd(), encodable(command))
        if build_option('trace'):
            print_msg('  >> running %s', encodable(command), prefix=False, silent=build_option('silent'))
        return command

    def after_command(command: str, status: int | None, output_files: list[Path]) -> None:
        on_exit(status)
        output = ''.join(f'\n--- {path}\n{tail(path, MAX_LOGGED_BYTES)}' for path in output_files)
        easyblock.log.info('The test command ended with exit code %s. Its output:%s', status, encodable(output))
        hooks.run_post_hook(command, status, output)

    def label_progress_bar(text: str) -> None:
        label = encodable(text).replace('[', '(').replace(']', ')')  # rich would take a test's parameters for markup
        update_progress_bar(PROGRESS_BAR_EASYCONFIG, label=f'Testing {easyblock.name}: {label}', progress_size=0)

    print_message = functools.partial(say, easyblock)
    label = label_progress_bar if show_progress_bars() else None
    progress = Progress(sys.stdout, print_message, label, log=lambda text: easyblock.log.info('%s', encodable(text)))
    return Console(print_message, progress, save_record, before_command, after_command)
