"""Load a module in a process of its own, and read the environment that it gives."""

from __future__ import annotations

import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.model.names import without_version
from eb_testdeps.supply.site import SiteModule
from eb_testdeps.support.errors import LoadError
from eb_testdeps.support.files import read_environment
from eb_testdeps.support.processes import describe_status, run_briefly
from eb_testdeps.support.text import one_line

LOAD_TIMEOUT = 120


def load(
    tool: str,
    module: SiteModule,
    env: Mapping[str, str],
    extras: Sequence[str] = (),
    swaps: Sequence[str] = (),
    timeout: float = LOAD_TIMEOUT,
) -> dict[str, str]:
    """The environment with only that module loaded. Raises LoadError if it, or one of `swaps`, cannot be.

    Before it come its gateways, and those of `extras` that can be loaded. After it, each of `swaps` takes the place of
    any module of the same name.
    """
    with tempfile.TemporaryDirectory(prefix='eb-testdeps-') as scratch:
        dump = Path(scratch, 'environment')
        lines = [*_script(tool, module, env, extras, swaps), f'env -0 >{shlex.quote(str(dump))}']
        finished = run_briefly(['bash', '-c', '\n'.join(lines)], env, timeout, scratch)
        loaded = read_environment(dump) if dump.exists() else {}
    if finished.status is None:
        raise LoadError(f'loading it did not end within {timeout:g} s')
    if not all(is_loaded(name, loaded) for name in (module.chain[-1], *swaps)):
        said = ' '.join(finished.errors.partition('Please check')[0].partition('While processing')[0].split())
        how = f' with {", ".join(swaps)}' if swaps else ''
        raise LoadError(f'it cannot be loaded{how}: {one_line(said or describe_status(finished.status), 300)}')
    return {name: value for name, value in loaded.items() if name not in ('PWD', 'OLDPWD')}


def is_loaded(name: str, env: Mapping[str, str]) -> bool:
    """Whether a module is. A name without a version stands for any."""
    return any(name in (each, without_version(each)) for each in env.get('LOADEDMODULES', '').split(':'))


def _script(
    tool: str, module: SiteModule, env: Mapping[str, str], extras: Sequence[str], swaps: Sequence[str]
) -> Iterator[str]:
    *parents, last = module.chain
    yield f'm() {{ local code; code=$({shlex.quote(tool)} bash "$@") && eval "$code"; }}'
    if env.get('LOADEDMODULES'):
        yield 'm purge 2>/dev/null'
    yield from (f'm load {shlex.quote(name)}' for name in module.gateways)
    folder = shlex.quote(module.folder)
    yield f'[[ ${{MODULEPATH%%:*}} == {folder} ]] || m use {folder}'
    yield from (f'm load {shlex.quote(name)} || exit' for name in parents)
    one_by_one = [*(f'm load {shlex.quote(name)} 2>/dev/null' for name in extras), f'm load {shlex.quote(last)}']
    # One call of the tool is quicker than several, but fails as a whole.
    yield f'm load {shlex.join([*extras, last])} 2>/dev/null || {{ {"; ".join(one_by_one)}; }} || exit'
    for name in swaps:
        # Environment Modules would also unload all that depends on the old one.
        yield f'MODULES_AUTO_HANDLING=0 m --force unload {shlex.quote(without_version(name))} 2>/dev/null'
        yield f'm load {shlex.quote(name)} || exit'
