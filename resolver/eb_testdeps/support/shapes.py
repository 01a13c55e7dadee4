"""Check that data from a file has the shape that our code takes for granted.

A shape is a type, one of the classes below, or a tuple of shapes of which one must fit. With the shape checked first,
a TypeError further on is known to be our fault, and not the file's.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import one_line

#: The shape of None, as in `(str, NOTHING)`.
NOTHING = type(None)
_NOUNS = {str: 'a string', int: 'a whole number', float: 'a number', bool: 'true or false', NOTHING: 'nothing'}


@dataclass(frozen=True)
class ListOf:
    """A list whose items all have one shape. Easyconfigs also write one as a tuple or a set."""

    item: Any


@dataclass(frozen=True)
class Row:
    """A list or tuple whose items have these shapes in turn. Only the first `needed` items must be there."""

    items: Sequence[Any]
    needed: int


@dataclass(frozen=True)
class MapOf:
    """A dictionary with strings as keys, whose values all have one shape."""

    value: Any


@dataclass(frozen=True)
class Fields:
    """A dictionary whose known keys have these shapes. It may have other keys too."""

    shapes: Mapping[str, Any]
    required: Sequence[str] = ()
    #: Whether a key that is not required may have an empty value of any type.
    may_be_empty: bool = False


def check_shape(value: Any, shape: Any, name: str) -> None:
    """Raise InputError unless a value has a shape. `name` is what the message calls the value; empty for a file."""
    choices = shape if isinstance(shape, tuple) else (shape,)
    for choice in choices:
        if isinstance(value, _python_type(choice)):
            if not isinstance(choice, type):
                _check_contents(value, choice, name)
            return
    nouns = [_noun(choice) for choice in choices if choice is not NOTHING]
    expected = ' or '.join(dict.fromkeys(nouns))
    raise InputError(f'{name} must be {expected}, not {one_line(repr(value), 60)}')


def name_of_item(name: str, key: str) -> str:
    """What a message calls an item of the dictionary `name`. That is empty for the dictionary of a whole file."""
    if not name:
        return key
    return f'{name}[{key!r}]'


def missing_key_error(name: str, key: str) -> InputError:
    if not name:
        return InputError(f'{key!r} is missing')
    return InputError(f'{key!r} is missing from {name}')


def _python_type(shape: Any) -> Any:
    """The type or types that `isinstance` takes for a shape."""
    if isinstance(shape, type):
        return shape
    if isinstance(shape, ListOf):
        return list, tuple, set
    if isinstance(shape, Row):
        return list, tuple
    return dict


def _noun(shape: Any) -> str:
    if isinstance(shape, type) and shape in _NOUNS:
        return _NOUNS[shape]
    if isinstance(shape, Row):
        return 'a tuple'
    if _python_type(shape) is dict:
        return 'a dictionary'
    return 'a list'


def _check_contents(value: Any, shape: ListOf | Row | MapOf | Fields, name: str) -> None:
    if isinstance(shape, ListOf):
        for index, item in enumerate(value):
            check_shape(item, shape.item, f'{name}[{index}]')
    elif isinstance(shape, Row):
        if not shape.needed <= len(value) <= len(shape.items):
            raise InputError(f'{name} must have {shape.needed} to {len(shape.items)} items, not {len(value)}')
        for index, item in enumerate(value):
            check_shape(item, shape.items[index], f'{name}[{index}]')
    elif isinstance(shape, MapOf):
        for key, item in value.items():
            check_shape(key, str, f'a key of {name}')
            check_shape(item, shape.value, f'{name}[{key!r}]')
    else:
        _check_fields(value, shape, name)


def _check_fields(value: Mapping[Any, Any], shape: Fields, name: str) -> None:
    for key in shape.required:
        if key not in value:
            raise missing_key_error(name, key)
    for key, item in value.items():
        is_unset = shape.may_be_empty and not item and key not in shape.required
        if key in shape.shapes and not is_unset:
            check_shape(item, shape.shapes[key], name_of_item(name, key))
