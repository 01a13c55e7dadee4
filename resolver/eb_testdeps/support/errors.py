"""The errors that users see as a message, without a traceback."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class InputError(Exception):
    """Bad usage or unreadable input. The message names the file or parameter, and the cause."""


class LoadError(InputError):
    """A module cannot be loaded."""


class NeedsBwrapError(Exception):
    """The command must start again behind `bwrap`, because only that shows a build's files where the build had them."""

    #: EasyBuild keeps the `bwrap` command in this variable, for all that runs behind it.
    VARIABLE = 'EB_BWRAP_CMD'

    def __init__(self, bwrap_command: str) -> None:
        super().__init__(bwrap_command)
        self.bwrap_command = bwrap_command


@contextlib.contextmanager
def errors_prefixed_with(what: object) -> Iterator[None]:
    """Put the name of a file or a module in front of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise type(error)(f'{what}: {error}') from error


def internal_error_message(error: Exception) -> str:
    """The message for one item of many that is skipped because our own code has raised an exception."""
    return f'internal error in eb-testdeps ({error!r}); please report this'
