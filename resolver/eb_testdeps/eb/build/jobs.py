"""Make the `Job` for one package of an easyconfig. A build and `eb-testdeps test` both get theirs here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.modules import get_software_root_env_var_name

from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.build.test_reports import site_secrets
from eb_testdeps.eb.easyconfig.easyblocks import profile_of
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.edit.document import Document
from eb_testdeps.edit.reasons import stated_reason
from eb_testdeps.model.names import import_name
from eb_testdeps.model.profile import Profile, gpu_platform
from eb_testdeps.model.settings import SANITY_CHECK, Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job, Runtime, Software
from eb_testdeps.support.errors import InputError
from eb_testdeps.support.files import read_bytes


def make_job(
    record: Record,
    settings: Settings,
    *,
    easyconfig: Easyconfig,
    easyblock_class: Any,
    modulename: object,
    listed_packages: Sequence[Package],
    python: str,
    root: str,
    env: Mapping[str, str],
    parallel: int,
    is_installed: bool = False,
    has_test_installation: bool = False,
) -> Job:
    """Make the job for one package of an easyconfig.

    `easyblock_class` and `modulename` are those of that package. `Job` and its parts describe the other arguments.
    """
    profile = profile_for(easyblock_class, easyconfig, listed_packages, env)
    read_document = cache(lambda: Document(easyconfig.path, read_bytes(easyconfig.path)))
    software = Software(
        import_name(record.name, modulename),
        profile,
        is_installed=is_installed,
        must_import=is_installed and modulename is not False,
        has_test_installation=has_test_installation,
        stated_reason=partial(_stated_reason, read_document, record.name),
    )
    catalogue = easyconfig.catalogue(env.get('EBVERSIONPYTHON'))
    if record.step == SANITY_CHECK:
        catalogue = easyconfig.sanity_check_catalogue(env.get('EBVERSIONPYTHON'))
    runtime = Runtime(python, env, parallel, listed_packages, catalogue, site_secrets())
    return Job(record, software, runtime, settings, root)


def _stated_reason(read_document: Callable[[], Document], package: str, option: str, value: str) -> str:
    with contextlib.suppress(InputError):  # the file may be gone, and a report does without reasons
        return stated_reason(read_document(), package, option, value)
    return ''


def profile_for(
    easyblock_class: Any, easyconfig: Easyconfig, packages: Sequence[Package], env: Mapping[str, str]
) -> Profile:
    """The profile of an easyblock's tests, given the packages that are built with it and the loaded modules."""
    package_names = [package.name for package in packages]
    return profile_of(easyblock_class, _without_unrelated_gpu_toolkits(env, easyconfig), package_names)


def _without_unrelated_gpu_toolkits(env: Mapping[str, str], easyconfig: Easyconfig) -> dict[str, str]:
    """Drop the variables of each GPU toolkit that the user's shell has loaded and the easyconfig does not depend on.

    Such a toolkit does not make a GPU build.
    """
    from_shell = {name for name, value in env.items() if ORIG_OS_ENVIRON.get(name) == value}
    root_variables = {name for name in from_shell if gpu_platform({name: ''})}
    for dependency in easyconfig.dependency_versions:
        root_variables.discard(get_software_root_env_var_name(dependency))
    if root_variables:  # finding the indirect dependencies takes seconds, and few builds need it
        for recipe in easyconfig.closure(ExactLookup()).recipes:
            root_variables.discard(get_software_root_env_var_name(recipe.name))

    # A toolkit's module names its folder in other variables too, such as CUDA_ROOT.
    toolkit_folders = {env[name] for name in root_variables}
    remaining = dict(env)
    for name in from_shell:
        if env[name] in toolkit_folders:
            del remaining[name]
    return remaining
