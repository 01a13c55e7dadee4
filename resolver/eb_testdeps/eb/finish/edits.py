"""Whether the edits to an easyconfig leave alone what its failed build has installed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.edited import apart_from_tests
from eb_testdeps.eb.finish.ingredients import differing
from eb_testdeps.errors import InputError
from eb_testdeps.parameters import PARAMETERS
from eb_testdeps.settings import Settings
from eb_testdeps.supply.recipe import Kind, name_version_options
from eb_testdeps.words import some

#: These check the result, or only say where to get files, whose content is compared by itself.
_AROUND_A_BUILD = frozenset(
    'checksums source_urls sanity_check_commands sanity_check_paths sanity_pip_check sanity_check_pip_list'.split()
)
#: At the top level, these take effect after the extensions.
_AFTERWARDS = frozenset(
    'description homepage docurls docpaths whatis citing examples usage site_contacts upstream_contacts moduleclass '
    'modloadmsg modunloadmsg postinstallcmds postinstallmsgs fix_python_shebang_for'.split()
)
#: These are judged by what they come to: the loaded modules, and each kept extension.
_JUDGED_APART = frozenset(['dependencies', 'builddependencies', 'exts_list', *PARAMETERS])
_STOCK_EASYBLOCKS = {'PytestBundle': 'PythonBundle', 'PytestPackage': 'PythonPackage'}


def kept_extensions(built: Easyconfig, edited: Easyconfig, installed: Sequence[int]) -> dict[int, int]:
    """For the place of each `installed` extension in the built `exts_list`, its place in the edited one.

    Raises InputError if one of them, or a parameter that has gone into the installed part, is not as it was.
    """
    changed = differing(_for_building(built), _for_building(edited))
    places, entries, left = {}, _extensions(built), dict(enumerate(_extensions(edited)))
    for old in installed:
        new = next((index for index, other in left.items() if other == entries[old]), None)
        if new is None:
            changed.append(f'the extension {entries[old][0]}')
        else:
            places[old] = new
            del left[new]
    if changed:
        raise InputError(f'{some(changed, 8)} went into what is installed, and the easyconfig has changed that')
    return places


def _extensions(easyconfig: Easyconfig) -> list[tuple[str, Any, dict[str, Any]]]:
    """Each with the options that go into its installation."""
    entries = apart_from_tests(easyconfig.parameters)['exts_list']
    return [
        (name, version, {key: value for key, value in options.items() if key not in _AROUND_A_BUILD})
        for name, version, options in entries
    ]


def _for_building(easyconfig: Easyconfig) -> dict[str, Any]:
    """Without a `runtest` at the top level, the options for one reach only the tests of extensions."""
    parameters = easyconfig.parameters
    ignored = {*_AROUND_A_BUILD, *_AFTERWARDS, *_JUDGED_APART}
    if not parameters.get('runtest'):
        ignored |= {'pretestopts', 'testopts'}
    values = {key: value for key, value in parameters.items() if key not in ignored and _is_parameter(key, value)}
    easyblock = values.get('easyblock', '')
    return {**values, 'easyblock': _STOCK_EASYBLOCKS.get(easyblock, easyblock)}


def _is_parameter(name: str, value: object) -> bool:
    """An easyconfig's names also hold its local variables, and what it has imported."""
    return not name.startswith(('_', 'local_')) and len(name) > 1 and not callable(value)


def tests_of(easyconfig: Easyconfig, index: int) -> list[Settings]:
    """The settings of the extension in that place, if it has tests. It may get them from the top level."""
    return [target.settings() for target in easyconfig.targets if target.index == index and target.is_tested()]


def tested_before_extensions(easyconfig: Easyconfig) -> list[str]:
    """The names of the software itself and of its components, as far as they have tests."""
    parameters, names = easyconfig.parameters, []
    runtest = parameters.get('runtest')
    own = any(target.index is None and target.is_tested() for target in easyconfig.targets)
    if own or runtest and easyconfig.kind is Kind.OTHER:
        names.append(easyconfig.name)
    for name, _, specs in map(name_version_options, parameters.get('components') or ()):
        options = {'runtest': runtest, **(parameters.get('default_component_specs') or {}), **specs}
        if options['runtest'] or options.get('test_paths'):
            names.append(name)
    return names
