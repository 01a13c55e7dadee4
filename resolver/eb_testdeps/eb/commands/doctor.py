"""Whether `eb` will really use our easyblocks and hooks."""

from __future__ import annotations

import importlib.metadata
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, get_modules_tool
from easybuild.tools.hooks import load_hooks
from easybuild.tools.version import VERSION

from eb_testdeps.check.supply.stdlib import version_tuple
from eb_testdeps.eb.config import has_modules_tool
from eb_testdeps.eb.easyconfig.site import Site
from eb_testdeps.eb.installed.find import find_module
from eb_testdeps.model.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.model.settings import ENFORCE, site_mode
from eb_testdeps.run.gpu_doctor import prove_gpus
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_text
from eb_testdeps.support.processes import run_briefly
from eb_testdeps.support.text import one_line

_EB_TIMEOUT = 300
_MODE = 'EB_TESTDEPS_MODE'
_IMPORT = '`from eb_testdeps.eb.hooks import *`'
_EASYBLOCKS = ('EB_jax', 'PytestPackage', 'PytestBundle')
_HOOKS_MODULE = 'eb_testdeps.eb.hooks'
_COUNTING = 'check unmodified easyconfigs before they build, and count their tests'
_REPORTING = 'add the results to --dump-test-report'
#: Each kind of recipe, what it gets, and whether only through the hooks.
_COVERAGE = (
    (', '.join(_EASYBLOCKS), 'their tests are checked, counted and judged', False),
    ('PythonPackage, PythonBundle or their Cargo forms', 'their runtest is checked, counted and judged', True),
    (
        "an easyblock that has its own test step, such as numpy's, scipy's, sympy's or PyTorch's",
        'what that runs through pytest or unittest is counted, and its verdict stands',
        True,
    ),
)


def examine(env: Mapping[str, str], options: Sequence[str]) -> list[Finding]:
    """The findings on the easyblocks, the mode, the hooks and the module tool. `options` are for `eb`."""
    os.environ.pop(_MODE, None)
    hooks = list(_hooks())  # loading the site's hooks may set the mode
    return [*_easyblocks(env, options), *_mode(env, os.environ.get(_MODE)), *hooks, *_modules_tool()]


def examine_gpus(name: str, env: Mapping[str, str]) -> list[Finding]:
    """What the tests of an installed module would get of this job's GPUs."""
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        return list(prove_gpus(find_module(name, Site(env)).job_without_source(scratch)))


def _easyblocks(env: Mapping[str, str], options: Sequence[str]) -> Iterator[Finding]:
    """Ask the real `eb`, which picks its Python by itself and may not pick ours."""
    eb = shutil.which('eb', path=env.get('PATH'))
    if eb is None:
        yield Finding(
            Code.EASYBLOCKS, ERROR, 'there is no eb on PATH', fix="load EasyBuild's module, or activate its environment"
        )
        return
    argv = [eb, *options, '--list-easyblocks=detailed', '--output-format=txt']
    finished = run_briefly(argv, {**env, 'EB_VERBOSE': '1', 'EB_TESTDEPS_MODE': ENFORCE}, _EB_TIMEOUT)
    chosen = re.search(r'Selected Python command: .*\((.*)\)', finished.output)
    python = chosen[1] if chosen else sys.executable
    if finished.status != 0:
        reason = [finished.failure(_EB_TIMEOUT), *re.findall(r'(?:ERROR|EasyBuildError): (.*)', finished.errors)][-1]
        fix = f'reinstall into that Python: {python} -m pip install --force-reinstall PATH-OF-THIS-PROJECT'
        yield Finding(Code.EASYBLOCKS, ERROR, f'{eb} cannot load its easyblocks: {one_line(reason, 300)}', fix=fix)
        return
    files = dict(re.findall(r'\b(\w+) \([\w.]+ @ (.*)\)', finished.output))
    for name in _EASYBLOCKS:
        if name not in files:
            fix = f'install this project into the Python that eb uses ({python}), or set EB_PYTHON={sys.executable}'
            yield Finding(
                Code.EASYBLOCKS, ERROR, f'{eb} does not find {name}, and would test as stock EasyBuild', fix=fix
            )
        elif name == 'EB_jax' and 'PytestPackage' not in read_text(files[name]):
            fix = "remove it, or put this project's jax.py last in --include-easyblocks"
            yield Finding(Code.EASYBLOCKS, ERROR, f'{eb} uses another EB_jax, from {files[name]}', fix=fix)
        else:
            yield Finding(Code.EASYBLOCKS, NOTE, f'{eb} uses {name} from {files[name]}')


def _mode(env: Mapping[str, str], by_hooks: str | None) -> Iterator[Finding]:
    """`by_hooks` is the default that the site's hooks file gives the variable."""
    try:
        mode = site_mode({_MODE: by_hooks or '', **env})
    except InputError as error:
        yield Finding(Code.MODE, ERROR, str(error))
        return
    effect = {'report': 'tests are checked and counted, but decide nothing', 'off': 'EasyBuild behaves as without us'}
    if mode == ENFORCE:
        yield Finding(Code.MODE, NOTE, 'the mode is enforce')
    else:
        yield Finding(Code.MODE, WARNING, f'the mode is {mode}: {effect[mode]}', fix=f'unset {_MODE}')
    if mode != (by_hooks or ENFORCE) and 'ALL' not in env.get('SBATCH_EXPORT', 'ALL').upper().split(','):
        message = f'SBATCH_EXPORT is {env["SBATCH_EXPORT"]}, so a build by `eb --job` loses this mode'
        fix = f"put `import os; os.environ.setdefault('{_MODE}', '{mode}')` at the top of your hooks file"
        yield Finding(Code.MODE, WARNING, message, fix=fix)


def _hooks() -> Iterator[Finding]:
    path = build_option('hooks')
    try:
        served = _purposes_served(path)
    except (EasyBuildError, InputError) as error:
        yield Finding(Code.HOOKS, ERROR, f'the hooks file {path} cannot be loaded: {one_line(str(error))}')
        return
    if path:
        fix = f'put {_IMPORT} at the top of {path}; an end_hook there must call ours'
    elif _has_entry_point() and version_tuple(str(VERSION)) >= (5, 3):
        fix = 'set EASYBUILD_USE_ENTRYPOINTS=1'
    else:
        fix = f'put {_IMPORT} in a file, and name it in EASYBUILD_HOOKS'
    for purpose in (_COUNTING, _REPORTING):
        if purpose in served:
            yield Finding(Code.HOOKS, NOTE, f'our hooks will {purpose}')
        else:
            yield Finding(Code.HOOKS, WARNING, f'our hooks will not {purpose}', fix=fix)
    yield from _coverage(has_hooks=_COUNTING in served)


def _coverage(has_hooks: bool) -> Iterator[Finding]:
    for recipes, what, needs_hooks in _COVERAGE:
        if has_hooks or not needs_hooks:
            yield Finding(Code.COVERAGE, NOTE, f'covered: recipes with {recipes}; {what}')
        else:
            yield Finding(Code.COVERAGE, NOTE, f'not covered without our hooks: recipes with {recipes}')


def _purposes_served(path: str | None) -> set[str]:
    """What our hooks will do, by the entry point or through the site's hooks file."""
    end_hook = load_hooks(path).get('end_hook')
    if _has_entry_point() and build_option('use_entrypoints', default=False):
        return {_COUNTING, _REPORTING}
    if not path or _HOOKS_MODULE not in sys.modules:
        return set()
    is_ours = end_hook is not None and end_hook.__module__ == _HOOKS_MODULE
    return {_COUNTING, _REPORTING} if is_ours or '.end_hook(' in read_text(path) else {_COUNTING}


def _has_entry_point() -> bool:
    distributions = importlib.metadata.distributions(name='easybuild-testdeps')
    return any(point.group == 'easybuild.hooks' for each in distributions for point in each.entry_points)


def _modules_tool() -> Iterator[Finding]:
    if has_modules_tool():
        yield Finding(Code.MODULES_TOOL, NOTE, f'EasyBuild {VERSION} can use {get_modules_tool()}')
    else:
        fix = 'install it, or set EASYBUILD_MODULES_TOOL; `check` and `audit` of easyconfigs work without one'
        yield Finding(
            Code.MODULES_TOOL, WARNING, f'EasyBuild cannot use its module tool, {get_modules_tool()}', fix=fix
        )
