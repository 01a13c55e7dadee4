"""Read JSON into our own types. A type's annotations are the only statement of its file's shape.

The annotations are evaluated when a file is read, so they say `Optional[X]`: Python 3.9 cannot evaluate `X | None`.
"""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import MAX_SETTINGS_BYTES, read_text
from eb_testdeps.support.shapes import Row, check_shape, missing_key_error, name_of_item
from eb_testdeps.support.text import one_line

T = TypeVar('T')

#: The `metadata` of a dataclass's field that is neither written to JSON nor read from it.
NOT_STORED = {'stored': False}


class OneOf(NamedTuple):
    """The values that a string may have, as in `Annotated[str, OneOf(('red', 'green'))]`."""

    values: tuple[str, ...]


class Key(NamedTuple):
    """One key of a JSON object."""

    annotation: Any
    is_required: bool


def load_json(kind: type[T], path: Path, advice: str, limit: int = MAX_SETTINGS_BYTES) -> T:
    """Read a file that we have written into a dataclass. If the file is damaged, the InputError ends in `advice`."""
    text = read_text(path, limit)
    try:
        return from_json(kind, json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f'{path}: it is truncated or not JSON; {advice}') from error
    except InputError as error:
        raise InputError(f'{path}: it is damaged: {error}; {advice}') from error


def from_json(kind: type[T], data: object) -> T:
    """Make a dataclass from parsed JSON. Raises InputError, which names the first value that does not fit."""
    instance: T = _convert(kind, data, name='')
    return instance


@functools.cache
def keys_of(kind: Any) -> dict[str, Key]:
    """The keys that the JSON object of a dataclass or a TypedDict can have."""
    annotations = get_type_hints(kind, include_extras=True)
    keys = {}
    if is_typed_dict(kind):
        for name, annotation in annotations.items():
            keys[name] = Key(annotation, is_required=name in kind.__required_keys__)
    else:
        for field in dataclasses.fields(kind):
            if field.metadata != NOT_STORED:
                keys[field.name] = Key(annotations[field.name], is_required=not _has_default(field))
    return keys


def is_typed_dict(annotation: Any) -> bool:
    return hasattr(annotation, '__required_keys__')


def _has_default(field: dataclasses.Field[Any]) -> bool:
    return field.default is not dataclasses.MISSING or field.default_factory is not dataclasses.MISSING


def _convert(annotation: Any, value: Any, name: str) -> Any:
    """Check a JSON value against an annotation, and make that type of it. `name` is what errors call the value."""
    if annotation in (str, int, bool, object):
        check_shape(value, annotation, name)
        return value
    if annotation is float:
        check_shape(value, (float, int), name)
        return value
    if get_origin(annotation):
        return _convert_generic(annotation, value, name)
    if is_typed_dict(annotation):
        known_items = _convert_keys(annotation, value, name)
        return {**value, **known_items}  # a dictionary can hold the keys of a later release too
    if dataclasses.is_dataclass(annotation):
        return annotation(**_convert_keys(annotation, value, name))  # type: ignore[operator]
    if issubclass(annotation, tuple):  # a NamedTuple
        item_types = list(get_type_hints(annotation).values())
        check_shape(value, Row(item_types, needed=len(item_types)), name)
        return annotation(*value)
    check_shape(value, str, name)  # an enumeration of strings
    return annotation(value)


def _convert_generic(annotation: Any, value: Any, name: str) -> Any:
    """Convert a value for an annotation with brackets: `Annotated`, `Optional`, a mapping or a sequence."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        allowed = arguments[1].values
        if value not in allowed:
            raise InputError(f'{name} must be one of {", ".join(allowed)}, not {one_line(repr(value), 60)}')
        return value
    if origin is Union:
        if value is None:
            return None
        return _convert(arguments[0], value, name)
    if issubclass(origin, Mapping):
        check_shape(value, dict, name)
        return {key: _convert(arguments[1], item, f'{name}[{key!r}]') for key, item in value.items()}
    check_shape(value, list, name)
    items = [_convert(arguments[0], item, f'{name}[{index}]') for index, item in enumerate(value)]
    if origin is tuple:
        return tuple(items)
    return items


def _convert_keys(kind: Any, data: Any, name: str) -> dict[str, Any]:
    """Convert the values of the keys that a dataclass or a TypedDict knows."""
    check_shape(data, dict, name or 'its content')
    values = {}
    for key, (annotation, is_required) in keys_of(kind).items():
        if key not in data:
            if is_required:
                raise missing_key_error(name, key)
            continue
        if data[key] is None and not is_required and not is_typed_dict(kind):
            continue  # in a dataclass, null stands for the field's default
        values[key] = _convert(annotation, data[key], name_of_item(name, key))
    return values
