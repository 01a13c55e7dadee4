"""Tell a GPU toolkit that an easyconfig depends on from one that is merely loaded in the user's shell."""

from __future__ import annotations

from collections.abc import Mapping

from easybuild.tools.environment import ORIG_OS_ENVIRON
from easybuild.tools.modules import get_software_root_env_var_name

from eb_testdeps.eb.easyconfig import Easyconfig
from eb_testdeps.eb.lookups import ExactLookup
from eb_testdeps.model.profile import gpu_platform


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
