"""Sort easyconfig parameters into those that affect the installation and those that only affect the tests.

`finish` compares each kind between a failed build and the edited easyconfig, to learn what it must build again.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from eb_testdeps.check.supply.recipe import EasyblockKind, name_version_options
from eb_testdeps.eb.easyconfig.easyblocks import has_own_tests, inherits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.model.parameters import PARAMETERS

_TEST_PARAMETERS = (*STOCK_PARAMETERS, 'test_cmd', 'testinstall', *PARAMETERS)
#: Any of these gives the test step something to run.
_TEST_COMMAND_PARAMETERS = ('runtest', 'test_cmd', 'test_paths', 'test_groups')
#: A component that does not set these takes them from the top level.
_INHERITED_TEST_PARAMETERS = (*STOCK_PARAMETERS, 'testinstall')
#: These only check the result, or say where to get the files, whose content is compared separately.
_FETCH_AND_SANITY_PARAMETERS = frozenset(
    'checksums source_urls sanity_check_commands sanity_check_paths sanity_pip_check sanity_check_pip_list'.split()
)
#: At the top level, these take effect only after the extensions are installed.
_USED_AFTER_EXTENSIONS = frozenset(
    'description homepage docurls docpaths whatis citing examples usage site_contacts upstream_contacts moduleclass '
    'modloadmsg modunloadmsg postinstallcmds postinstallmsgs'.split()
)
#: For these, the outcome is compared instead: the loaded modules, each extension, and each component.
_COMPARED_SEPARATELY = frozenset(
    'dependencies builddependencies exts_list exts_default_options components default_component_specs'.split()
)
#: Our easyblocks install the same files as the stock easyblocks that they derive from.
STOCK_EQUIVALENTS = {'PytestBundle': 'PythonBundle', 'PytestPackage': 'PythonPackage'}


def parameters_for_building(easyconfig: Easyconfig) -> dict[str, Any]:
    """The parameters that affect what the software itself and its components install."""
    parameters = _without_test_parameters(easyconfig.parameters)
    for name in _USED_AFTER_EXTENSIONS | _COMPARED_SEPARATELY:
        parameters.pop(name, None)
    components = []
    for name, version, options in _components(easyconfig):
        components.append((name, version, _without_test_parameters(options)))
    parameters['components'] = components
    return parameters


def tests_before_extensions(easyconfig: Easyconfig) -> dict[str, dict[str, Any]]:
    """The test parameters of the software itself and of each component, by name. A part without tests is left out."""
    parameters = easyconfig.parameters
    tests = {}
    if _software_has_tests(easyconfig):
        tests[easyconfig.name] = _test_parameters(parameters)
    inherited = {name: parameters[name] for name in _INHERITED_TEST_PARAMETERS if name in parameters}
    for name, _, component_options in _components(easyconfig):
        options = {**inherited, **component_options}
        if _has_test_command(options):
            tests[name] = _test_parameters(options)
    return tests


def describe_extension(ext: Any) -> str:
    """A text that changes whenever an extension's options do, or its test parameters if it has tests.

    A digest of this text is stored with a failed build, so its form must not change.
    """
    tests = {}
    if runs_tests(ext):
        # These come from `cfg`, because an extension may get them from the top level, or from a site's hook.
        values = {name: ext.cfg.get_ref(name) for name in _TEST_PARAMETERS if name in ext.cfg}
        tests = _test_parameters(values)
        tests['easyblock'] = type(ext).__name__
    options = sorted(_without_test_parameters(ext.options).items())
    return repr((ext.name, ext.version, options, tests))


def runs_tests(easyblock: Any) -> bool:
    """Whether an easyblock's test step will run tests, going by its parameters."""
    if hasattr(easyblock, 'testdeps'):
        expects_tests = easyblock.testdeps.expects_tests
    elif inherits(type(easyblock), 'PythonPackage') and not has_own_tests(easyblock.__class__):
        runtest = easyblock.cfg.get_ref('runtest')
        expects_tests = isinstance(runtest, str) or (runtest is True and bool(easyblock.testcmd))
    else:
        expects_tests = True
    return bool(expects_tests) and 'test' not in easyblock.cfg.get_ref('skipsteps')


def _software_has_tests(easyconfig: Easyconfig) -> bool:
    """Whether the software itself has tests, as opposed to its components and extensions."""
    if any(target.index is None and target.is_tested() for target in easyconfig.targets):
        return True
    return easyconfig.kind is EasyblockKind.OTHER and _has_test_command(easyconfig.parameters)


def _components(easyconfig: Easyconfig) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Yield the name, version and options of each component, with the defaults filled in."""
    defaults = easyconfig.parameters.get('default_component_specs') or {}
    for entry in easyconfig.parameters.get('components') or ():
        name, version, options = name_version_options(entry)
        yield name, version, {**defaults, **options}


def _has_test_command(options: Mapping[str, Any]) -> bool:
    skipped_steps = options.get('skipsteps') or ()
    return any(options.get(name) for name in _TEST_COMMAND_PARAMETERS) and 'test' not in skipped_steps


def _test_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _TEST_PARAMETERS if options.get(name) not in (None, '')}


def _without_test_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out all that changes no installed file: the tests, the sanity check, and the choice of our easyblocks."""
    parameters = {}
    for name, value in options.items():
        is_ignored = name in _TEST_PARAMETERS or name in _FETCH_AND_SANITY_PARAMETERS
        if not is_ignored and _is_parameter(name, value):
            parameters[name] = value
    skipped_steps = parameters.get('skipsteps') or ()
    parameters['skipsteps'] = [step for step in skipped_steps if step != 'test']
    easyblock = parameters.get('easyblock') or 'PythonPackage'
    parameters['easyblock'] = STOCK_EQUIVALENTS.get(easyblock, easyblock)
    return parameters


def _is_parameter(name: str, value: object) -> bool:
    """Whether a name that an easyconfig defines is a parameter, and not a local variable or an imported function."""
    is_local_variable = name.startswith(('_', 'local_')) or len(name) <= 1
    return not is_local_variable and not callable(value)
