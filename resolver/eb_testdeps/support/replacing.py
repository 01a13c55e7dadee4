"""Replace an attribute, a dictionary's items or the environment of new processes while a block runs."""

from __future__ import annotations

import contextlib
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, MutableMapping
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


@contextlib.contextmanager
def choosing_environments(choose: Callable[[str, str, Mapping[str, str]], Mapping[str, str] | None]) -> Iterator[None]:
    """Let a function give other variables to each process that the block starts through `subprocess`.

    `choose` takes the command, its folder and its environment, and returns None to leave that as it is.
    """

    class Popen(subprocess.Popen):  # type: ignore[type-arg]
        def __init__(self, args: Any, *more: Any, **options: Any) -> None:
            words = [args] if isinstance(args, (str, bytes, os.PathLike)) else args
            texts = [os.fsdecode(word) for word in words]
            command = texts[0] if options.get('shell') else shlex.join(texts)
            env = options.get('env')
            chosen = choose(
                command,
                os.path.abspath(os.fsdecode(options.get('cwd') or os.curdir)),
                os.environ if env is None else env,
            )
            if chosen is not None:
                options['env'] = chosen
            super().__init__(args, *more, **options)

    with replaced_attribute(subprocess, 'Popen', Popen):
        yield
