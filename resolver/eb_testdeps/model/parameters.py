"""Our easyconfig parameters: their names, and how their values are checked and put into `Settings`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from eb_testdeps.model.cpu import cpu_name, is_family, is_this_cpu
from eb_testdeps.model.settings import DEFAULT_TEST_TIMEOUT, Group, Rule, Settings
from eb_testdeps.shell.mentions import operators_in
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.text import closest, did_you_mean, one_line

#: What `test_paths = []` becomes: no path is passed, so pytest goes by its `testpaths` or the working directory.
PYTESTS_CHOICE = ('',)
GPU_CHOICES = ('auto', 'require', 'off')
#: With the help that `eb -a` prints, and that `make docs` puts into docs/reference.md.
PARAMETERS = {
    'test_paths': 'List of test files and folders. The easyblock then composes the pytest runs, instead of runtest',
    'test_requirements': 'Requirements files, extras or dependency groups of the tests (default: by convention)',
    'waived_requirements': 'Requirements that may be missing or out of range, as {name: reason}',
    'deselected_tests': 'Tests to leave out, as {id: reason} or a list of ids; needs test_paths',
    'isolated_tests': 'Tests to run alone in a new process, as {id: reason} or a list of ids; needs test_paths',
    'test_env': 'Environment variables for the tests alone, as {name: value}; None unsets one',
    'test_gpu': "'auto' (default): use the job's GPUs if any; 'require': fail without one; 'off': hide them",
    'test_workers': 'Number of pytest-xdist workers (default: from cores, memory and GPUs); needs test_paths',
    'test_retries': 'How often to rerun a failed test in a new process (default: 0); needs test_paths',
    'test_timeout': f'Seconds for one test (default: {DEFAULT_TEST_TIMEOUT} with test_paths, else none; 0: none)',
    'max_failed_tests': 'How many tests may fail, crash or time out (default: 0), or {processor: count}',
    'min_passed_tests': 'How many tests must pass (default: 1)',
    'source_only_modules': 'Modules that the tests may take from the source tree, not the build; needs test_paths',
    'test_groups': 'Further pytest runs, as {name: {paths, env, launcher, opts, workers}}',
}
_GROUP_KEYS = ('name', 'paths', 'env', 'launcher', 'opts', 'workers')
_RULE_KEYS = ('reason', 'arch', 'device')


def read_settings(values: Mapping[str, Any], python: str = 'python') -> Settings:
    """Check the values of our parameters and of `runtest`, `pretestopts` and `testopts`, with templates filled in."""
    if values.get('runtest') is False:
        return Settings()
    command = _command(values.get('runtest'))
    if command:
        command = _formatted(command, python)
    paths = _paths(values.get('test_paths'))
    testopts = _text('testopts', values.get('testopts'))
    if paths and operators_in(testopts) & {'|', '|&', '||', '&&', ';'}:
        raise _wrong('with test_paths, testopts', "pytest's options alone, without further commands", testopts)
    min_passed = _count('min_passed_tests', values.get('min_passed_tests'))
    requirements = None
    if values.get('test_requirements') is not None:
        requirements = _strings('test_requirements', values['test_requirements'])
    return Settings(
        runtest=command,
        pretestopts=_text('pretestopts', values.get('pretestopts')),
        testopts=testopts,
        paths=paths,
        requirements=requirements,
        waivers=_waivers(values.get('waived_requirements') or {}),
        deselected=_rules('deselected_tests', values.get('deselected_tests')),
        isolated=_rules('isolated_tests', values.get('isolated_tests')),
        env=_variables('test_env', values.get('test_env')),
        gpu=_gpu(values.get('test_gpu')),
        workers=_count('test_workers', values.get('test_workers')),
        retries=_count('test_retries', values.get('test_retries')) or 0,
        timeout=_timeout(values.get('test_timeout')),
        max_failed=_max_failed(values.get('max_failed_tests')),
        min_passed=1 if min_passed is None else min_passed,
        groups=_groups(values.get('test_groups'), paths),
        runtest_was_tuple=isinstance(values.get('runtest'), tuple),
        source_only=_modules('source_only_modules', values.get('source_only_modules')),
    )


def refuse_misspelt(unknown_keys: Iterable[str]) -> None:
    """EasyBuild drops keys that it does not know, which would turn a typo into tests that never run."""
    for key in unknown_keys:
        if key in PARAMETERS:
            continue
        if match := closest(key.lower(), [*PARAMETERS, 'runtest'], cutoff=0.8):
            raise InputError(f'unknown parameter {key!r} (did you mean {match!r}?)')


def _command(runtest: Any) -> str | None:
    """A stray comma makes a tuple of one string, and we read that too."""
    if isinstance(runtest, tuple) and len(runtest) == 1 and isinstance(runtest[0], str):
        return runtest[0]
    if runtest is None or runtest is True:
        return None
    return _text('runtest', runtest)


def _paths(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    return _strings('test_paths', value) or PYTESTS_CHOICE


def _gpu(value: Any) -> str:
    if value is not None and value not in GPU_CHOICES:
        raise _wrong('test_gpu', f"'auto', 'require' or 'off'{did_you_mean(str(value), GPU_CHOICES)}", value)
    return value or 'auto'


def _timeout(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, (int, float)) or value < 0:
        raise _wrong('test_timeout', 'a number of seconds', value)
    return value


def _max_failed(value: Any) -> int:
    """A count, or one for each processor. This machine's microarchitecture goes before its architecture."""
    if not isinstance(value, dict):
        return _count('max_failed_tests', value) or 0
    counts = {}
    for key, number in value.items():
        counts[key] = _count(f'max_failed_tests[{key!r}]', number) or 0
    default = counts.pop('default', 0)
    by_cpu = {cpu_name(str(key), 'a key of max_failed_tests'): number for key, number in counts.items()}
    for name in sorted(by_cpu, key=is_family):
        if is_this_cpu(name):
            return by_cpu[name]
    return default


def _waivers(value: Any) -> Mapping[str, str]:
    if isinstance(value, dict) and all(isinstance(text, str) and text for text in (*value, *value.values())):
        return value
    raise _wrong('waived_requirements', '{name: reason}', value)


def has_bare_percent(runtest: Any) -> bool:
    """Whether PythonPackage would take a part of this command for a format, and so fail on it or garble it."""
    return isinstance(runtest, str) and '%' in re.sub(r'%%|%\(\w+\)s', '', runtest)


def refuse_unformattable(runtest: Any) -> None:
    """Raise InputError if PythonPackage crashes as it formats this command."""
    if isinstance(runtest, str):
        try:
            runtest % defaultdict(str)
        except (TypeError, ValueError) as error:
            raise InputError(f'runtest has a bare %, on which EasyBuild crashes ({error}); write it as %%') from error


def _formatted(command: str, python: str) -> str:
    """PythonPackage formats the command once more, so %% means %. A bare % crashes it, and is kept here."""
    replacements = {'%%': '%', '%(python)s': python}
    return re.sub(r'%%|%\(python\)s', lambda match: replacements[match[0]], command).strip()


def _wrong(name: str, expected: str, value: Any) -> InputError:
    return InputError(f'{name} must be {expected}, not {one_line(repr(value), 80)} ({type(value).__name__})')


def _text(name: str, value: Any) -> str:
    if value is not None and not isinstance(value, str):
        raise _wrong(name, 'a string', value)
    return value or ''


def _strings(name: str, value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, (list, tuple)):
        raise _wrong(name, 'a list of strings', value)
    for item in items:
        if not isinstance(item, str) or not item or '\0' in item:
            raise _wrong(name, 'a list of strings', value)
    return tuple(items)


def _modules(name: str, value: Any) -> tuple[str, ...]:
    modules = _strings(name, value)
    for module in modules:
        if module.endswith('.py') or not re.fullmatch(r'[\w-]+(\.[\w-]+)*', module):
            raise _wrong(f'an entry of {name}', "a module's dotted name", module)
    return modules


def _count(name: str, value: Any) -> int | None:
    """A string of digits is fine, because that is what a template such as %(parallel)s gives."""
    if value is None:
        return None
    if not re.fullmatch('[0-9]+', str(value)):
        raise _wrong(name, 'a count', value)
    return int(value)


def _variables(name: str, value: Any) -> dict[str, str | None]:
    if not value:
        return {}
    if not isinstance(value, dict):
        raise _wrong(name, '{name: value}', value)
    variables = {}
    for key, item in value.items():
        if not isinstance(key, str) or not re.fullmatch('[A-Za-z_][A-Za-z0-9_]*', key):
            raise _wrong(f'a key of {name}', 'the name of a variable', key)
        if not isinstance(item, (str, int, float, type(None))) or '\0' in str(item):
            raise _wrong(f'{name}[{key!r}]', 'a string, a number or None', item)
        variables[key] = None if item is None else str(item)
    return variables


def _refuse_unknown_keys(name: str, entry: Mapping[Any, Any], known: tuple[str, ...]) -> None:
    for key in entry:
        if key not in known:
            raise InputError(f'{name} has the unknown key {key!r}{did_you_mean(str(key), known)}')


def _rules(name: str, value: Any) -> tuple[Rule, ...]:
    if not isinstance(value, dict):
        value = dict.fromkeys(_strings(name, value), '')
    tests = _strings(f'the keys of {name}', list(value))
    return tuple(_rule(f'{name}[{test!r}]', test, value[test]) for test in tests)


def _rule(where: str, test: str, value: Any) -> Rule:
    """`value` is the reason, or a dictionary with that and the machines for which the rule is."""
    entry = value if isinstance(value, dict) else {'reason': value}
    _refuse_unknown_keys(where, entry, _RULE_KEYS)
    arch_key = f'the arch of {where}'
    arches = [cpu_name(arch, arch_key) for arch in _strings(arch_key, entry.get('arch'))]
    if entry.get('device') not in (None, 'cpu', 'gpu'):
        raise _wrong(f'the device of {where}', "'cpu' or 'gpu'", entry['device'])
    reason = _text(f'the reason of {where}', entry.get('reason'))
    return Rule(test, reason, tuple(arches), entry.get('device'))


def _groups(value: Any, main_paths: tuple[str, ...]) -> tuple[Group, ...]:
    if isinstance(value, dict):
        entries = list(value.items())
    elif not value or isinstance(value, (list, tuple)):
        entries = [(f'group {number}', entry) for number, entry in enumerate(value or (), 1)]
    else:
        raise _wrong('test_groups', '{name: settings} or a list of settings', value)
    groups: dict[str, Group] = {}
    for name, entry in entries:
        group = _group(name, entry, main_paths)
        if not group.name or group.name in groups:
            raise InputError(f'test_groups[{group.name!r}] needs a name of its own')
        groups[group.name] = group
    return tuple(groups.values())


def _group(name: Any, value: Any, main_paths: tuple[str, ...]) -> Group:
    if not isinstance(value, dict):
        raise _wrong(f'test_groups[{name!r}]', 'a dictionary', value)
    entry = {re.sub('^test_?', '', str(key)): setting for key, setting in value.items()}  # test_paths or paths
    name = str(entry.get('name') or name)
    where = f'test_groups[{name!r}]'
    _refuse_unknown_keys(where, entry, _GROUP_KEYS)
    paths = _strings(f'the paths of {where}', entry.get('paths')) or main_paths
    if not paths:
        raise InputError(f'{where} needs paths')
    return Group(
        name=name,
        paths=paths,
        env=_variables(f'the env of {where}', entry.get('env')),
        launcher=_text(f'the launcher of {where}', entry.get('launcher')),
        opts=_text(f'the opts of {where}', entry.get('opts')),
        workers=_count(f'the workers of {where}', entry.get('workers')),
    )
