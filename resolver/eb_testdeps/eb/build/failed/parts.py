"""What an edit of an easyconfig changes in the parts that its failed build has installed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from eb_testdeps.check.supply.recipe import Kind, name_version_options
from eb_testdeps.eb.easyconfig.easyblocks import has_own_tests, inherits
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.eb.easyconfig.parameters import STOCK_PARAMETERS
from eb_testdeps.model.parameters import PARAMETERS

_OF_TESTS = (*STOCK_PARAMETERS, 'test_cmd', 'testinstall', *PARAMETERS)
#: These check the result, or only say where to get files, whose content is compared by itself.
_AROUND_A_BUILD = frozenset(
    'checksums source_urls sanity_check_commands sanity_check_paths sanity_pip_check sanity_check_pip_list'.split()
)
#: At the top level, these take effect after the extensions.
_AFTERWARDS = frozenset(
    'description homepage docurls docpaths whatis citing examples usage site_contacts upstream_contacts moduleclass '
    'modloadmsg modunloadmsg postinstallcmds postinstallmsgs'.split()
)
#: These are judged by what they come to: the loaded modules, each extension, and each component.
_JUDGED_APART = frozenset(
    'dependencies builddependencies exts_list exts_default_options components default_component_specs'.split()
)
_STOCK_EASYBLOCKS = {'PytestBundle': 'PythonBundle', 'PytestPackage': 'PythonPackage'}


def parameters_for_building(easyconfig: Easyconfig) -> dict[str, Any]:
    """Those that go into the software itself and its components, apart from their tests."""
    values = _without_tests(easyconfig.parameters)
    for name in (*_AFTERWARDS, *_JUDGED_APART):
        values.pop(name, None)
    components = _components(easyconfig)
    values['components'] = [(name, version, _without_tests(options)) for name, version, options in components]
    return values


def tests_before_extensions(easyconfig: Easyconfig) -> dict[str, dict[str, Any]]:
    """The test parameters of the software itself and of each component, by name, if it has tests."""
    parameters = easyconfig.parameters
    tests = {}
    is_package_with_tests = any(target.index is None and target.is_tested() for target in easyconfig.targets)
    if is_package_with_tests or (easyconfig.kind is Kind.OTHER and _has_test_command(parameters)):
        tests[easyconfig.name] = _test_parameters(parameters)
    inherited = {name: parameters[name] for name in (*STOCK_PARAMETERS, 'testinstall') if name in parameters}
    for name, _, own in _components(easyconfig):
        options = {**inherited, **own}
        if _has_test_command(options):
            tests[name] = _test_parameters(options)
    return tests


def describe_extension(extension: Any) -> str:
    """A text that changes with the options of an extension's easyblock; and with its test parameters, if it has tests.

    An extension may get those from the top level, or from a site's hook.
    """
    cfg = extension.cfg
    values = {name: cfg.get_ref(name) for name in (*_OF_TESTS, 'skipsteps') if name in cfg}
    tests = {}
    if has_tests(extension):
        tests = {**_test_parameters(values), 'easyblock': type(extension).__name__}
    return repr((extension.name, extension.version, sorted(_without_tests(extension.options).items()), tests))


def has_tests(block: Any) -> bool:
    """Whether an easyblock's test step is to run tests, going by its parameters."""
    if hasattr(block, 'testdeps'):
        is_due = block.testdeps.is_due
    elif inherits(type(block), 'PythonPackage') and not has_own_tests(block.__class__):
        is_due = isinstance(block.cfg.get_ref('runtest'), str)
    else:
        is_due = True
    return bool(is_due) and 'test' not in block.cfg.get_ref('skipsteps')


def _components(easyconfig: Easyconfig) -> list[tuple[str, Any, dict[str, Any]]]:
    defaults = easyconfig.parameters.get('default_component_specs') or {}
    entries = map(name_version_options, easyconfig.parameters.get('components') or ())
    return [(name, version, {**defaults, **options}) for name, version, options in entries]


def _has_test_command(options: Mapping[str, Any]) -> bool:
    has_command = any(options.get(name) for name in ('runtest', 'test_cmd', 'test_paths', 'test_groups'))
    return has_command and 'test' not in (options.get('skipsteps') or ())


def _test_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _OF_TESTS if options.get(name) not in (None, '')}


def _without_tests(options: Mapping[str, Any]) -> dict[str, Any]:
    ignored = {*_OF_TESTS, *_AROUND_A_BUILD}
    values = {name: value for name, value in options.items() if name not in ignored and _is_parameter(name, value)}
    values['skipsteps'] = [step for step in values.get('skipsteps') or () if step != 'test']
    easyblock = values.get('easyblock') or 'PythonPackage'
    values['easyblock'] = _STOCK_EASYBLOCKS.get(easyblock, easyblock)
    return values


def _is_parameter(name: str, value: object) -> bool:
    """An easyconfig's names also hold its local variables, and what it has imported."""
    return not name.startswith(('_', 'local_')) and len(name) > 1 and not callable(value)
