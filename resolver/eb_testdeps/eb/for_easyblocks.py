"""The names that our three easyblocks import from the library, besides its documented API."""

from eb_testdeps.eb.build.base_step import current_mode
from eb_testdeps.eb.build.early_check import check_early
from eb_testdeps.eb.build.step import TestStep
from eb_testdeps.eb.easyconfig.parameters import with_our_options
from eb_testdeps.jax.profile import for_jax

__all__ = ['TestStep', 'check_early', 'current_mode', 'for_jax', 'with_our_options']
