"""The error that users see without a traceback."""


class InputError(Exception):
    """Bad usage or unreadable input. The message names the file or parameter, and the cause."""
