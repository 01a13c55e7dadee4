"""The names by which an easyconfig can mean this machine's processor."""

from __future__ import annotations

import contextlib
import platform
from typing import Any

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import did_you_mean

#: The other spelling of each architecture.
_FAMILIES = {'amd64': 'x86_64', 'arm64': 'aarch64', 'power': 'ppc64le', 'risc-v-64': 'riscv64'}


def cpu_name(text: str, where: str) -> str:
    """An architecture or a microarchitecture in its usual spelling. Raises InputError for any other word."""
    name = _FAMILIES.get(text.lower(), text.lower())
    if is_family(name):
        return name
    targets = _archspec(where).TARGETS.values()
    known = [target.name for target in targets if is_family(target.family.name)]
    if name in known:
        return name
    choices = f'{", ".join(_FAMILIES.values())}, or a microarchitecture such as zen2'
    raise InputError(f'{where} must be one of {choices}, not {text!r}{did_you_mean(name, known)}')


def is_family(name: str) -> bool:
    """Whether a name is that of a whole architecture."""
    return name in _FAMILIES.values()


def is_this_cpu(name: str) -> bool:
    """Whether this machine has that architecture, or just that microarchitecture and no later one."""
    if is_family(name):
        return name == platform.machine()
    return bool(name == _archspec(name).host().name)


def microarchitecture() -> str | None:
    """This machine's microarchitecture, or None without archspec."""
    with contextlib.suppress(InputError):
        return str(_archspec('').host().name)
    return None


def _archspec(where: str) -> Any:
    """archspec is imported late, so that an installation by --include-easyblocks works without it."""
    try:
        import archspec.cpu
    except ImportError as error:
        raise InputError(f"{where}: a microarchitecture needs archspec in EasyBuild's Python") from error
    return archspec.cpu
