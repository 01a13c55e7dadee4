"""All that our three easyblocks import from the library, besides its API."""

from eb_testdeps.eb.build.base_step import mode
from eb_testdeps.eb.build.early_check import check_early
from eb_testdeps.eb.build.step import TestStep
from eb_testdeps.eb.easyconfig.parameters import with_our_options
from eb_testdeps.jax.profile import for_jax

__all__ = ['TestStep', 'check_early', 'for_jax', 'mode', 'with_our_options']
