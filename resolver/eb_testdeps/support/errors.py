"""The error that users see without a traceback."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


class InputError(Exception):
    """Bad usage or unreadable input. The message names the file or parameter, and the cause."""


class LoadError(InputError):
    """A module cannot be loaded."""


@contextlib.contextmanager
def about(what: object) -> Iterator[None]:
    """Put the name of a file or a module in front of errors from code that does not know it."""
    try:
        yield
    except InputError as error:
        raise type(error)(f'{what}: {error}') from error


def as_own_fault(error: Exception) -> str:
    """Words for an exception of ours, where one item of many is passed over for it."""
    return f'eb-testdeps has failed on it by a fault of its own ({error!r}); please report this'
