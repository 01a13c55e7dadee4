"""The one way to make a job, in a build and for an installed module.

EasyBuild's own rules for what a test report must not show.

Tell a GPU toolkit that an easyconfig depends on from one that is merely loaded in the user's shell.
"""

from __future__ import annotations
from collections.abc import Mapping, Sequence
from typing import Any
from eb_testdeps.check.supply.model import Package
from eb_testdeps.eb.easyconfig.easyblocks import profile_of
from eb_testdeps.eb.easyconfig.model import Easyconfig
from eb_testdeps.model.names import import_name
from eb_testdeps.model.settings import Settings
from eb_testdeps.record.model import Record
from eb_testdeps.run.job import Job, Runtime, Software
import re
from easybuild.tools import testing
from easybuild.tools.config import build_option
from eb_testdeps.inside.protocol import Secrets
from collections.abc import Mapping
from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.modules import get_software_root_env_var_name
from eb_testdeps.eb.easyconfig.lookups import ExactLookup
from eb_testdeps.model.profile import gpu_platform

#: For the first releases of EasyBuild 5, which have no list of their own.
_NAMES = ('KEY', 'SECRET', 'TOKEN', 'PASSWORD', 'AUTH', 'CREDENTIAL')


def site_secrets() -> Secrets:
    """EasyBuild's defaults, and the site's --test-report-env-filter."""
    words = getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_ENV_VAR_NAMES', _NAMES)
    names = [f'(?i){re.escape(word)}' for word in words]
    if site_filter := build_option('test_report_env_filter'):
        names.append(re.compile(site_filter).pattern)
    return Secrets(names, getattr(testing, 'DEFAULT_EXCLUDE_FROM_TEST_REPORT_VALUE_REGEX', ()))


def without_foreign_toolkits(env: Mapping[str, str], easyconfig: Easyconfig) -> Mapping[str, str]:
    """The environment by which a profile is to decide whether this is a GPU build."""
    inherited = {name for name, value in env.items() if ORIG_OS_ENVIRON.get(name) == value}
    foreign = {name for name in inherited if gpu_platform({name: ''})}
    foreign -= set(map(get_software_root_env_var_name, easyconfig.dependency_versions))
    if foreign:  # this takes seconds, and few builds come here
        recipes = easyconfig.closure(ExactLookup()).recipes
        foreign -= {get_software_root_env_var_name(recipe.name) for recipe in recipes}
    # A toolkit's module names its folder in other variables too, such as CUDA_ROOT.
    folders = {env[name] for name in foreign}
    return {name: value for name, value in env.items() if name not in inherited or value not in folders}


def make_job(
    record: Record,
    settings: Settings,
    *,
    easyconfig: Easyconfig,
    easyblock: Any,
    modulename: object,
    listed: Sequence[Package],
    python: str,
    root: str,
    env: Mapping[str, str],
    parallel: int,
    installed: bool = False,
) -> Job:
    """The job for one package of an easyconfig. `easyblock` and `modulename` are that package's; `Job` has the rest."""
    profile = profile_of(easyblock, without_foreign_toolkits(env, easyconfig), [package.name for package in listed])
    software = Software(
        import_name(record.name, modulename),
        profile,
        is_installed=installed,
        must_import=installed and modulename is not False,
    )
    catalogue = easyconfig.catalogue(env.get('EBVERSIONPYTHON'))
    runtime = Runtime(python, env, parallel, listed, catalogue, site_secrets())
    return Job(record, software, runtime, settings, root)
