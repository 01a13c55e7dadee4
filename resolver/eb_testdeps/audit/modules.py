"""Audit one installed module: load it in a clean environment, and check its Python packages."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from eb_testdeps.check.shadowing import shadow_findings
from eb_testdeps.check.supply import live, modules
from eb_testdeps.check.supply.model import Package, Supply
from eb_testdeps.check.supply.site import SiteModule
from eb_testdeps.check.transitive import requirement_closure
from eb_testdeps.check.versions import version_findings
from eb_testdeps.jax.profile import profile_named
from eb_testdeps.model.findings import ERROR, WARNING, Code, Finding, undecided
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import is_within

#: The prefixes of the variables that a clean environment inherits.
_INHERITED_PREFIXES = ('HOME', 'USER', 'LANG', 'LC_', 'LMOD_', 'MODULES', 'MODULEPATH', 'TMPDIR')


def clean_environment(env: Mapping[str, str]) -> dict[str, str]:
    """An environment like that of a new login, with the site's settings for its module tool."""
    clean = {'PATH': '/usr/local/bin:/usr/bin:/bin'}
    for name, value in env.items():
        if name.startswith(_INHERITED_PREFIXES):
            clean[name] = value
    return clean


def audit_module(
    module: SiteModule, promised: Sequence[Package], tool: str, env: Mapping[str, str], timeout: float
) -> list[Finding]:
    """Load a module, and check that its Python finds its packages and all that they require.

    :param promised: The packages that the module's easyconfig lists.
    :param tool: The command of Lmod or Environment Modules.
    :param timeout: The seconds that loading the module may take.
    """
    try:
        module_env = modules.load(tool, module, env, timeout=timeout)
    except InputError as error:
        return [Finding(Code.LOAD_FAILED, ERROR, str(error))]

    if 'EBROOTPYTHON' not in module_env or not module.root:
        return []
    if not promised and not any(Path(module.root).glob('lib*/python*')):
        return []

    python = os.path.join(module_env['EBROOTPYTHON'], 'bin', 'python')
    import_names: set[str] = set()
    for package in promised:
        import_names.update(package.modules)
    try:
        supply = live.probe_packages(python, {**module_env, 'PYTHONDONTWRITEBYTECODE': '1'}, import_names)
    except InputError as error:
        return [undecided(str(error))]

    return [
        *_missing_package_findings(promised, supply),
        *_requirement_findings(os.path.realpath(module.root), supply),
        *_wrong_version_findings(promised, supply),
    ]


def _missing_package_findings(promised: Sequence[Package], supply: Supply) -> Iterator[Finding]:
    for package in promised:
        if not package.modules or not supply.importable.isdisjoint(package.modules):
            continue
        # Without a modulename, the import name is only EasyBuild's guess. So the package's metadata is enough.
        if supply.named(package.name):
            continue
        message = (
            f'its easyconfig promises {package.name} {package.version}, but Python cannot find {package.modules[0]}'
        )
        yield Finding(Code.PROMISE_BROKEN, ERROR, message, package.name, fix='rebuild the module')


def _requirement_findings(root: str, supply: Supply) -> Iterator[Finding]:
    """The findings for unmet or shadowed requirements of the packages that are installed below `root`."""
    packages = []
    for package in supply.packages:
        location = os.path.realpath(package.location or '/')
        if is_within(location, root):
            packages.append(package)

    closure, unmet = requirement_closure(packages, extras={}, supply=supply)
    for requirement in unmet:
        wanted = f'{requirement.name}{requirement.specifier}'
        fix = f'give the module that brings {requirement.parent.name} a dependency that provides {wanted}'
        if requirement.found:
            yield Finding(Code.VERSION_MISMATCH, WARNING, str(requirement), requirement.name, fix=fix)
        else:
            yield Finding(Code.MISSING_REQUIRED, ERROR, str(requirement), requirement.name, fix=fix)
    yield from shadow_findings(closure, supply)


def _wrong_version_findings(promised: Sequence[Package], supply: Supply) -> Iterator[Finding]:
    for package in promised:
        installed = supply.named(package.name)
        if installed:
            fix = profile_named(package.name).version_fix
            yield from version_findings(package.name, stated=package.version, installed=installed.version, fix=fix)
