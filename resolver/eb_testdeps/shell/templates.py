"""EasyBuild's templates in shell text. The brackets of `%(name)s` would look like a subshell."""

from __future__ import annotations

import re

from eb_testdeps.shell.syntax import UNKNOWN

_TEMPLATE = re.compile(r'%\((\w+)\)s')
_OPEN, _CLOSE = '\ue001', '\ue002'


def masked(text: str) -> str:
    """The text with each template as a plain word."""
    return _TEMPLATE.sub(rf'{_OPEN}\1{_CLOSE}', text)


def unmasked(text: str) -> str:
    """Undo `masked`."""
    return text.replace(_OPEN, '%(').replace(_CLOSE, ')s')


def with_templates_unknown(text: str) -> str:
    """The text with `UNKNOWN` for each template that is still in it."""
    return _TEMPLATE.sub(UNKNOWN, text)
