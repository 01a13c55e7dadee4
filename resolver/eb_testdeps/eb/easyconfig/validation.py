"""Check the types of the easyconfig parameters that we read. EasyBuild cannot build with any other types either."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eb_testdeps.check.supply.recipe import flat_dependencies
from eb_testdeps.support.errors import errors_prefixed_with
from eb_testdeps.support.shapes import NOTHING, Fields, ListOf, MapOf, Row, check_shape

# A tuple of shapes allows any one of them.
_OPTIONAL_STRING = (str, NOTHING)
_TOOLCHAIN = Fields({'name': str, 'version': str}, required=('name', 'version'))
_SOURCE = (str, Fields({'filename': _OPTIONAL_STRING}), Row([str, object], needed=1))
_PATCH = (str, Fields({'name': str}, required=('name',)), Row([str, object], needed=1))
_DEPENDENCY_TOOLCHAIN = (_TOOLCHAIN, Row([str, str], needed=2), bool, NOTHING)
_DEPENDENCY = (
    Row([str, object, object, _DEPENDENCY_TOOLCHAIN], needed=2),
    Fields({'name': _OPTIONAL_STRING}, required=('name', 'version')),
)
#: The parameters that the top level, an extension and a component may all have.
_COMMON_PARAMETERS = {
    'easyblock': str,
    'sources': (ListOf(_SOURCE), Fields({'filename': _OPTIONAL_STRING}), str),
    'patches': ListOf(_PATCH),
    'skipsteps': (ListOf(str), str),
}
_OPTIONS = Fields(_COMMON_PARAMETERS, may_be_empty=True)
_EXTENSION_OR_COMPONENT = (str, Row([str, object, _OPTIONS], needed=1))
_EASYCONFIG = Fields(
    {
        **_COMMON_PARAMETERS,
        'name': str,
        'toolchain': _TOOLCHAIN,
        'dependencies': ListOf(object),
        'builddependencies': ListOf(object),
        'multi_deps': MapOf(ListOf(str)),
        'exts_list': ListOf(_EXTENSION_OR_COMPONENT),
        'exts_defaultclass': str,
        'exts_default_options': _OPTIONS,
        'components': ListOf(_EXTENSION_OR_COMPONENT),
        'default_easyblock': str,
        'default_component_specs': _OPTIONS,
    },
    required=('name', 'version', 'toolchain'),
    may_be_empty=True,
)


def validate_parameters(path: str, parameters: Mapping[str, Any]) -> None:
    """Raise an InputError that names the file and the parameter, if a parameter has the wrong type."""
    with errors_prefixed_with(f'{path}: not a valid easyconfig'):
        check_shape(parameters, _EASYCONFIG, '')
        # These lists may hold a list for each iteration of the build, so their entries are checked apart.
        for key in ('dependencies', 'builddependencies'):
            check_shape(flat_dependencies(parameters, key), ListOf(_DEPENDENCY), key)
