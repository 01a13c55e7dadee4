"""The forms that we take an easyconfig's parameters to have. EasyBuild cannot build with any other."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eb_testdeps.check.supply.recipe import flat_dependencies
from eb_testdeps.support.errors import about
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, MapOf, Row, check_shape

_TEXT = (str, NOTHING)
_TOOLCHAIN = Fields({'name': str, 'version': str}, required=('name', 'version'))
_SOURCE = (str, Fields({'filename': _TEXT}), Row([str, object], needed=1))
_PATCH = (str, Fields({'name': str}, required=('name',)), Row([str, object], needed=1))
#: What the whole easyconfig, an extension and a component may each have.
_OF_ANY_PART = {
    'easyblock': str,
    'sources': (ListOf(_SOURCE), Fields({'filename': _TEXT}), str),
    'patches': ListOf(_PATCH),
    'skipsteps': (ListOf(str), str),
}
_OPTIONS = Fields(_OF_ANY_PART, may_be_empty=True)
_PARTS = ListOf((str, Row([str, object, _OPTIONS], needed=1)))
_DEPENDENCY = (
    Row([str, object, object, (_TOOLCHAIN, Row([str, str], needed=2), bool, NOTHING)], needed=2),
    Fields({'name': _TEXT}, required=('name', 'version')),
)
_EASYCONFIG = Fields(
    {
        **_OF_ANY_PART,
        'name': str,
        'toolchain': _TOOLCHAIN,
        'dependencies': ListOf(object),
        'builddependencies': ListOf(object),
        'multi_deps': MapOf(ListOf(str)),
        'exts_list': _PARTS,
        'exts_defaultclass': str,
        'exts_default_options': _OPTIONS,
        'components': _PARTS,
        'default_easyblock': str,
        'default_component_specs': _OPTIONS,
    },
    required=('name', 'version', 'toolchain'),
    may_be_empty=True,
)


def check_parameters(path: str, parameters: Mapping[str, Any]) -> None:
    """Raise InputError, with the file and the parameter, if one has another form."""
    with about(f'{path}: not a valid easyconfig'):
        check_shape(parameters, _EASYCONFIG, '')
        for key in ('dependencies', 'builddependencies'):
            check_shape(flat_dependencies(parameters, key), ListOf(_DEPENDENCY), key)
