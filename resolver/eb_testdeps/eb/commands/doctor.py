"""`doctor`: find out whether `eb` will really use our easyblocks and hooks."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, get_modules_tool
from easybuild.tools.hooks import load_hooks
from easybuild.tools.version import VERSION

from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.eb.config import has_modules_tool
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import find_module
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.model.settings import ENFORCE, OFF, REPORT, site_mode
from eb_testdeps.run.gpu_doctor import diagnose_gpus
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text
from eb_testdeps.support.processes import run_briefly
from eb_testdeps.support.text import one_line

_EB_TIMEOUT_SECONDS = 300
_OUR_EASYBLOCKS = ('EB_jax', 'PytestPackage', 'PytestBundle')

_MODE_VARIABLE = 'EB_TESTDEPS_MODE'
_MODE_EFFECTS = {
    REPORT: 'tests are checked and counted, but decide nothing',
    OFF: 'EasyBuild behaves as without us',
}

_HOOKS_MODULE = 'eb_testdeps.eb.hooks'
_HOOKS_IMPORT = f'`from {_HOOKS_MODULE} import *`'
_HOOKS_PURPOSE = 'check unmodified easyconfigs, count their tests, and add the verdicts to test reports'


class _Coverage(NamedTuple):
    """What we do for the easyconfigs that use some easyblocks."""

    easyblocks: str
    effect: str
    needs_hooks: bool


_COVERAGE = (
    _Coverage(', '.join(_OUR_EASYBLOCKS), 'their tests are checked, counted and judged', needs_hooks=False),
    _Coverage(
        'PythonPackage, PythonBundle or their Cargo forms',
        'their runtest is checked, counted and judged',
        needs_hooks=True,
    ),
    _Coverage(
        "an easyblock that has its own test step, such as numpy's, scipy's, sympy's or PyTorch's",
        'what that runs through pytest or unittest is counted, and its verdict stands',
        needs_hooks=True,
    ),
)


def examine(env: Mapping[str, str], options: Sequence[str]) -> list[Finding]:
    """The findings on the easyblocks, the mode, the hooks and the module tool. `options` are passed to `eb`."""
    # The site's hooks file may set a default for the mode when it is loaded. That shows only if the variable is unset.
    os.environ.pop(_MODE_VARIABLE, None)
    hook_findings = list(_examine_hooks())
    mode_from_hooks = os.environ.get(_MODE_VARIABLE)
    return [
        *_examine_easyblocks(env, options),
        *_examine_mode(env, mode_from_hooks),
        *hook_findings,
        _examine_modules_tool(),
    ]


def examine_gpus(name: str, env: Mapping[str, str]) -> list[Finding]:
    """The findings on which of this job's GPUs the tests of an installed module would get."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        package = find_module(name, Site(env))
        return list(diagnose_gpus(package.job_without_source(scratch)))


def _examine_easyblocks(env: Mapping[str, str], options: Sequence[str]) -> Iterator[Finding]:
    """Ask the real `eb` for its easyblocks, because it picks its Python by itself and may not pick ours."""
    eb = shutil.which('eb', path=env.get('PATH'))
    if eb is None:
        fix = "load EasyBuild's module, or activate its environment"
        yield Finding(Code.EASYBLOCKS, ERROR, 'there is no eb on PATH', fix=fix)
        return

    argv = [eb, *options, '--list-easyblocks=detailed', '--output-format=txt']
    result = run_briefly(argv, {**env, 'EB_VERBOSE': '1', _MODE_VARIABLE: ENFORCE}, _EB_TIMEOUT_SECONDS)
    selected_python = re.search(r'Selected Python command: .*\((.*)\)', result.output)
    python = selected_python[1] if selected_python else sys.executable
    if result.status != 0:
        reason = result.failure(_EB_TIMEOUT_SECONDS)
        error_messages = re.findall(r'(?:ERROR|EasyBuildError): (.*)', result.errors)
        if error_messages:
            reason = error_messages[-1]
        fix = f'reinstall into that Python: {python} -m pip install --force-reinstall PATH-OF-THIS-PROJECT'
        yield Finding(Code.EASYBLOCKS, ERROR, f'{eb} cannot load its easyblocks: {one_line(reason, 300)}', fix=fix)
        return

    # eb lists each easyblock as `Class (module @ path)`.
    path_by_class = dict(re.findall(r'\b(\w+) \([\w.]+ @ (.*)\)', result.output))
    for name in _OUR_EASYBLOCKS:
        path = path_by_class.get(name)
        if path is None:
            message = f'{eb} does not find {name}, and would test as stock EasyBuild'
            fix = f'install this project into the Python that eb uses ({python}), or set EB_PYTHON={sys.executable}'
            yield Finding(Code.EASYBLOCKS, ERROR, message, fix=fix)
        elif name == 'EB_jax' and 'PytestPackage' not in read_text(path):
            fix = "remove it, or put this project's jax.py last in --include-easyblocks"
            yield Finding(Code.EASYBLOCKS, ERROR, f'{eb} uses another EB_jax, from {path}', fix=fix)
        else:
            yield Finding(Code.EASYBLOCKS, NOTE, f'{eb} uses {name} from {path}')


def _examine_mode(env: Mapping[str, str], mode_from_hooks: str | None) -> Iterator[Finding]:
    try:
        mode = site_mode({_MODE_VARIABLE: mode_from_hooks or '', **env})
    except InputError as error:
        yield Finding(Code.MODE, ERROR, str(error))
        return
    if mode == ENFORCE:
        yield Finding(Code.MODE, NOTE, 'the mode is enforce')
    else:
        yield Finding(Code.MODE, WARNING, f'the mode is {mode}: {_MODE_EFFECTS[mode]}', fix=f'unset {_MODE_VARIABLE}')

    default_mode = mode_from_hooks or ENFORCE
    jobs_inherit_environment = 'ALL' in env.get('SBATCH_EXPORT', 'ALL').upper().split(',')
    if mode != default_mode and not jobs_inherit_environment:
        message = f'SBATCH_EXPORT is {env["SBATCH_EXPORT"]}, so a build by `eb --job` loses this mode'
        fix = f"put `import os; os.environ.setdefault('{_MODE_VARIABLE}', '{mode}')` at the top of your hooks file"
        yield Finding(Code.MODE, WARNING, message, fix=fix)


def _examine_hooks() -> Iterator[Finding]:
    hooks_file = build_option('hooks')
    try:
        are_active = _are_hooks_active(hooks_file)
    except (EasyBuildError, InputError) as error:
        yield Finding(Code.HOOKS, ERROR, f'the hooks file {hooks_file} cannot be loaded: {one_line(str(error))}')
        return

    if are_active:
        yield Finding(Code.HOOKS, NOTE, f'our hooks will {_HOOKS_PURPOSE}')
    else:
        yield Finding(Code.HOOKS, WARNING, f'our hooks will not {_HOOKS_PURPOSE}', fix=_how_to_enable_hooks(hooks_file))

    for coverage in _COVERAGE:
        if coverage.needs_hooks and not are_active:
            yield Finding(Code.COVERAGE, NOTE, f'not covered without our hooks: recipes with {coverage.easyblocks}')
        else:
            yield Finding(Code.COVERAGE, NOTE, f'covered: recipes with {coverage.easyblocks}; {coverage.effect}')


def _are_hooks_active(hooks_file: str | None) -> bool:
    """Load the site's hooks, and tell whether ours are on, through the entry point or through the site's file."""
    load_hooks(hooks_file)
    if _has_entry_point() and build_option('use_entrypoints', default=False):
        return True
    return bool(hooks_file) and _HOOKS_MODULE in sys.modules


def _how_to_enable_hooks(hooks_file: str | None) -> str:
    if hooks_file:
        return f'put {_HOOKS_IMPORT} at the top of {hooks_file}'
    if _has_entry_point() and version_tuple(str(VERSION)) >= (5, 3):
        return 'set EASYBUILD_USE_ENTRYPOINTS=1'
    return f'put {_HOOKS_IMPORT} in a file, and name it in EASYBUILD_HOOKS'


def _has_entry_point() -> bool:
    for distribution in importlib.metadata.distributions(name='easybuild-testdeps'):
        if any(entry_point.group == 'easybuild.hooks' for entry_point in distribution.entry_points):
            return True
    return False


def _examine_modules_tool() -> Finding:
    if has_modules_tool():
        return Finding(Code.MODULES_TOOL, NOTE, f'EasyBuild {VERSION} can use {get_modules_tool()}')
    fix = 'install it, or set EASYBUILD_MODULES_TOOL; `check` and `audit` of easyconfigs work without one'
    return Finding(Code.MODULES_TOOL, WARNING, f'EasyBuild cannot use its module tool, {get_modules_tool()}', fix=fix)
