"""jax's source archive has doctests, but not the conftest that gives them their names."""

import pytest


@pytest.fixture(autouse=True)
def names_for_doctests(doctest_namespace):
    import jax
    import numpy

    doctest_namespace.update(jax=jax, jnp=jax.numpy, lax=jax.lax, np=numpy)
