"""Whether `eb` will really use our easyblocks and hooks."""

from __future__ import annotations

import importlib.metadata
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence

from easybuild.tools.build_log import EasyBuildError
from easybuild.tools.config import build_option, get_modules_tool
from easybuild.tools.hooks import load_hooks
from easybuild.tools.version import VERSION

from eb_testdeps.eb.config import has_modules_tool
from eb_testdeps.errors import InputError
from eb_testdeps.files import read_text
from eb_testdeps.findings import ERROR, NOTE, WARNING, Code, Finding
from eb_testdeps.processes import run_briefly
from eb_testdeps.settings import ENFORCE, site_mode
from eb_testdeps.words import one_line

_EB_TIMEOUT = 300
_IMPORT = '`from eb_testdeps.eb.hooks import *`'
_EASYBLOCKS = ('EB_jax', 'PytestPackage', 'PytestBundle')


def examine(env: Mapping[str, str], options: Sequence[str]) -> list[Finding]:
    return [*_easyblocks(env, options), *_mode(env), *_hooks(), *_modules_tool()]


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
        reason = next(iter(re.findall(r'.*testdeps is broken.*', finished.errors)), finished.failure(_EB_TIMEOUT))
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


def _mode(env: Mapping[str, str]) -> Iterator[Finding]:
    try:
        mode = site_mode(env)
    except InputError as error:
        yield Finding(Code.MODE, ERROR, str(error))
        return
    effect = {'report': 'tests are checked and counted, but decide nothing', 'off': 'EasyBuild behaves as without us'}
    if mode == ENFORCE:
        yield Finding(Code.MODE, NOTE, 'the mode is enforce')
    else:
        yield Finding(Code.MODE, WARNING, f'the mode is {mode}: {effect[mode]}', fix='unset EB_TESTDEPS_MODE')


def _hooks() -> Iterator[Finding]:
    path = build_option('hooks')
    try:
        site = load_hooks(path)
        source = read_text(path) if path else ''
    except (EasyBuildError, InputError) as error:
        yield Finding(Code.HOOKS, ERROR, f'the hooks file {path} cannot be loaded: {one_line(str(error))}')
        return
    ours = {
        name
        for name, hook in site.items()
        if hook.__module__ == 'eb_testdeps.eb.hooks' or re.search(rf'\.{name}\(', source) and 'eb_testdeps' in source
    }
    installed = any(
        point.group == 'easybuild.hooks'
        for d in importlib.metadata.distributions(name='easybuild-testdeps')
        for point in d.entry_points
    )
    if installed and build_option('use_entrypoints', default=False):
        # A site's own hook silently takes the place of an entry point's for the same step; not so at the end.
        ours |= {'end_hook', *({'post_prepare_hook', 'pre_configure_hook'} - site.keys())}
    entry_points = installed and tuple(map(int, str(VERSION).split('.')[:2])) >= (5, 3)
    if path:
        fix = f'put {_IMPORT} at the top of {path}; a hook of the same name there must call ours'
    else:
        fix = (
            'set EASYBUILD_USE_ENTRYPOINTS=1'
            if entry_points
            else f'put {_IMPORT} in a file, and name it in EASYBUILD_HOOKS'
        )
    purposes = {
        'check unmodified easyconfigs before they build': ours & {'post_prepare_hook', 'pre_configure_hook'},
        'add the results to --dump-test-report': ours & {'end_hook'},
    }
    for purpose, active in purposes.items():
        if active:
            yield Finding(Code.HOOKS, NOTE, f'our hooks will {purpose}')
        else:
            yield Finding(Code.HOOKS, WARNING, f'our hooks will not {purpose}', fix=fix)


def _modules_tool() -> Iterator[Finding]:
    if has_modules_tool():
        yield Finding(Code.MODULES_TOOL, NOTE, f'EasyBuild {VERSION} can use {get_modules_tool()}')
    else:
        fix = 'install it, or set EASYBUILD_MODULES_TOOL; `check` and `audit` of easyconfigs work without one'
        yield Finding(
            Code.MODULES_TOOL, WARNING, f'EasyBuild cannot use its module tool, {get_modules_tool()}', fix=fix
        )
