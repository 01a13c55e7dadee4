"""Print the JSON Schema of a record, from the types in `eb_testdeps.record` and their `#:` comments."""

import dataclasses
import inspect
import json
import re
from collections.abc import Mapping
from typing import Annotated, Union, get_args, get_origin

from eb_testdeps.record.model import OUTCOMES, SCHEMA, Record
from eb_testdeps.support.typed_json import is_typed_dict, keys_of

_JSON_TYPES = {bool: 'boolean', int: 'integer', float: 'number', str: 'string'}


def comments_of(kind):
    """The `#:` comment above each field of a class, by the field's name."""
    comments = {}
    for lines, name in re.findall(r'((?:    #: .*\n)+)    (\w+)', inspect.getsource(kind)):
        comments[name] = ' '.join(line.removeprefix('    #: ') for line in lines.splitlines())
    return comments


def object_schema(kind):
    comments = comments_of(kind)
    properties = {}
    required = []
    for name, key in keys_of(kind).items():
        properties[name] = schema_of(key.annotation)
        if name in comments:
            properties[name]['description'] = comments[name]
        if key.is_required:
            required.append(name)
    summary = inspect.getdoc(kind).splitlines()[0]
    return {'type': 'object', 'description': summary, 'required': required, 'properties': properties}


def schema_of(annotation):
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return {'enum': list(arguments[1].values)}
    if origin is Union:
        schema = schema_of(arguments[0])
        return {**schema, 'type': [schema['type'], 'null']}
    if origin and issubclass(origin, Mapping):
        return {'type': 'object', 'additionalProperties': schema_of(arguments[1])}
    if origin:
        return {'type': 'array', 'items': schema_of(arguments[0])}
    if is_typed_dict(annotation) or dataclasses.is_dataclass(annotation):
        return object_schema(annotation)
    return {'type': next(name for kind, name in _JSON_TYPES.items() if issubclass(annotation, kind))}


def record_schema():
    counts = {
        'type': 'object',
        'description': 'How many tests have each outcome.',
        'propertyNames': {'enum': list(OUTCOMES)},
        'additionalProperties': {'type': 'integer'},
    }
    return {
        '$schema': 'https://json-schema.org/draft/2020-12/schema',
        'title': 'testdeps-report.json',
        'description': 'The record of one test run. Later releases may add keys without raising the schema number.',
        'type': 'object',
        'required': ['schema', 'verdict', 'counts', 'findings', 'version', 'environment', 'tests'],
        'properties': {'schema': {'const': SCHEMA}, 'counts': counts, **object_schema(Record)['properties']},
    }


if __name__ == '__main__':
    print(json.dumps(record_schema(), indent=1))
