"""Whether the edits to an easyconfig leave alone what its failed build has installed."""

from __future__ import annotations

from typing import Any

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.finish.ingredients import differing
from eb_testdeps.errors import InputError
from eb_testdeps.parameters import PARAMETERS
from eb_testdeps.settings import Settings
from eb_testdeps.supply.recipe import name_version_options
from eb_testdeps.words import some

#: These take effect after the extensions, or only say where to get files, whose content is compared by itself.
_HARMLESS = frozenset(
    'checksums source_urls description homepage docurls docpaths whatis citing examples usage site_contacts '
    'upstream_contacts moduleclass modloadmsg modunloadmsg postinstallcmds postinstallmsgs fix_python_shebang_for '
    'sanity_check_commands sanity_check_paths sanity_pip_check sanity_check_pip_list'.split()
)
#: These are judged by what they come to: the loaded modules, and each kept extension.
_JUDGED_APART = frozenset(['dependencies', 'builddependencies', 'exts_list', *PARAMETERS])
_STOCK_EASYBLOCKS = {'PytestBundle': 'PythonBundle', 'PytestPackage': 'PythonPackage'}


def kept_extensions(built: Easyconfig, edited: Easyconfig, installed: int) -> list[int]:
    """Where the first `installed` extensions stand in the edited `exts_list`.

    Raises InputError if one of them, or a parameter that has gone into the installed part, is not as it was.
    """
    changed = differing(_for_building(built), _for_building(edited))
    places, left = [], dict(enumerate(edited.parameters.get('exts_list') or ()))
    for old, entry in enumerate(built.parameters['exts_list'][:installed]):
        new = next((index for index, other in left.items() if other == entry), None)
        if new is None or _tests_of(built, old) != _tests_of(edited, new):
            changed.append(f'the extension {name_version_options(entry)[0]}')
        else:
            places.append(new)
            del left[new]
    if changed:
        raise InputError(f'{some(changed, 8)} went into what is installed, and the easyconfig has changed that')
    return places


def _for_building(easyconfig: Easyconfig) -> dict[str, Any]:
    """Without a `runtest` at the top level, the options for one reach only the tests of extensions."""
    parameters = easyconfig.parameters
    ignored = {*_HARMLESS, *_JUDGED_APART, *(() if parameters.get('runtest') else ('pretestopts', 'testopts'))}
    values = {key: value for key, value in parameters.items() if key not in ignored and _is_parameter(key, value)}
    easyblock = values.get('easyblock', '')
    return {**values, 'easyblock': _STOCK_EASYBLOCKS.get(easyblock, easyblock)}


def _is_parameter(name: str, value: object) -> bool:
    """An easyconfig's names also hold its local variables, and what it has imported."""
    return not name.startswith(('_', 'local_')) and len(name) > 1 and not callable(value)


def _tests_of(easyconfig: Easyconfig, index: int) -> list[Settings]:
    """An extension may get its test parameters from the top level."""
    return [target.settings() for target in easyconfig.targets if target.index == index and target.is_tested()]
