"""Replace an attribute or a dictionary's items while a block runs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any


@contextlib.contextmanager
def replaced_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute of an object or a class. An attribute that was inherited is inherited again afterwards."""
    before = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in before:
            setattr(owner, name, before[name])
        else:
            delattr(owner, name)


@contextlib.contextmanager
def replaced_items(mapping: MutableMapping[str, Any], items: Mapping[str, Any]) -> Iterator[None]:
    """Give a dictionary, or `os.environ`, these items and no others."""
    before = dict(mapping)
    _set_items(mapping, dict(items))  # a copy, as `items` may be that very mapping
    try:
        yield
    finally:
        _set_items(mapping, before)


def _set_items(mapping: MutableMapping[str, Any], items: dict[str, Any]) -> None:
    mapping.clear()
    mapping.update(items)
