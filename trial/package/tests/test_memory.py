import jax.numpy as jnp
import numpy as np
from gpu_trial import driver, measure


def test_takes_too_much():
    """One request for twice the GPU's memory is refused at once, and so takes nothing from other processes."""
    gpu = driver.visible_gpus()['gpus'][0]
    gib = 2 * gpu['memory'] // 2**30
    jnp.ones((gib, 2**28), np.float32).block_until_ready()


def test_computes_afterwards():
    measure.write_note('afterwards', measure.process())
