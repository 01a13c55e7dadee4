"""Audit one installed module, loaded in a clean process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.check.pip_check import version_findings
from eb_testdeps.check.shadowing import shadow_findings
from eb_testdeps.check.supply import live, modules
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.check.transitive import with_requirements
from eb_testdeps.jax.profile import profile_named
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within

_KEPT = ('HOME', 'USER', 'LANG', 'LC_', 'LMOD_', 'MODULES', 'MODULEPATH', 'TMPDIR')


def clean_environment(env: Mapping[str, str]) -> dict[str, str]:
    """What a new login has, with the site's settings for its module tool."""
    return {
        'PATH': '/usr/local/bin:/usr/bin:/bin',
        **{name: value for name, value in env.items() if name.startswith(_KEPT)},
    }


def audit_module(
    module: SiteModule, promised: Sequence[Package], tool: str, env: Mapping[str, str], timeout: float
) -> list[Finding]:
    """Load a module, and see whether its Python has the packages that it has `promised`, and all that they require."""
    try:
        loaded = modules.load(tool, module, env, timeout=timeout)
    except InputError as error:
        return [Finding(Code.LOAD_FAILED, ERROR, str(error), fix='repair or remove the module')]
    if 'EBROOTPYTHON' not in loaded or not module.root:
        return []
    if not promised and not any(Path(module.root).glob('lib*/python*')):
        return []
    python = os.path.join(loaded['EBROOTPYTHON'], 'bin', 'python')
    names = {name for package in promised for name in package.modules}
    try:
        supply = live.probe_packages(python, {**loaded, 'PYTHONDONTWRITEBYTECODE': '1'}, names)
    except InputError as error:
        return [undecided(str(error))]
    findings = [*_broken_promises(promised, supply), *_of_requirements(os.path.realpath(module.root), supply)]
    for package in promised:
        if found := supply.named(package.name):
            fix = profile_named(package.name).version_fix
            findings += version_findings(package.name, package.version, found.version, fix)
    return findings


def _broken_promises(promised: Sequence[Package], supply: Supply) -> Iterator[Finding]:
    for package in promised:
        # Without a modulename, the import name is only EasyBuild's guess, which an easyblock may know better.
        if package.modules and supply.importable.isdisjoint(package.modules) and not supply.named(package.name):
            what = f'{package.name} {package.version}'
            message = f'its easyconfig promises {what}, but Python cannot find {package.modules[0]}'
            yield Finding(Code.PROMISE_BROKEN, ERROR, message, package.name, fix='rebuild the module')


def _of_requirements(root: str, supply: Supply) -> Iterator[Finding]:
    own = [package for package in supply.packages if is_within(os.path.realpath(package.location or '/'), root)]
    closure, unmet = with_requirements(own, {}, supply)
    for entry in unmet:
        fix = (
            f'give the module that brings {entry.parent.name} a dependency that provides {entry.name}{entry.specifier}'
        )
        if entry.found:
            yield Finding(Code.VERSION_MISMATCH, WARNING, str(entry), entry.name, fix=fix)
        else:
            yield Finding(Code.MISSING_REQUIRED, ERROR, str(entry), entry.name, fix=fix)
    yield from shadow_findings(closure, supply)
