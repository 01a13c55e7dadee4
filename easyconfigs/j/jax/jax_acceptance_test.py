"""What a site wants to know of a new jax: that it starts, compiles, differentiates and computes precisely."""

import os
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
from absl.testing import absltest, parameterized

MEMBER = """
import sys
import jax
jax.config.update('jax_cpu_collectives_implementation', None)  # gloo would listen on the host's own address
address, rank = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method='deactivate')
print(jax.process_index(), jax.process_count(), jax.device_count(), jax.jit(lambda x: x * x)(rank + 2))
jax.distributed.shutdown()
"""


class BackendTest(parameterized.TestCase):
    def test_arrays_live_on_the_default_backend(self):
        (device,) = jnp.arange(3).devices()
        self.assertEqual(device.platform, jax.default_backend())

    def test_every_device_computes(self):
        for device in jax.local_devices():
            self.assertEqual(int(jax.device_put(np.arange(5), device).sum()), 10)

    def test_two_processes_form_a_cluster(self):
        with socket.socket() as free:
            free.bind(('127.0.0.1', 0))
            address = f'127.0.0.1:{free.getsockname()[1]}'
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith('_proxy')}
        env.update(JAX_PLATFORMS='cpu', XLA_FLAGS='')
        commands = [[sys.executable, '-c', MEMBER, address, str(rank)] for rank in range(2)]
        members = [
            subprocess.Popen(command, env=env, cwd='/', stdout=subprocess.PIPE, text=True) for command in commands
        ]
        for member in members:
            self.addCleanup(member.kill)
        self.assertEqual(
            [member.communicate(timeout=300)[0].split() for member in members], [list('0224'), list('1229')]
        )


class TransformationTest(parameterized.TestCase):
    def test_jit_agrees_with_numpy(self):
        # On NVIDIA's GPUs these functions come from libdevice.
        x = np.linspace(-3, 3, 101, dtype=np.float32)
        result = jax.jit(lambda v: jnp.sin(v) * jnp.exp(-v * v))(x)
        np.testing.assert_allclose(result, np.sin(x) * np.exp(-x * x), atol=1e-6)

    def test_grad_is_the_derivative(self):
        x = np.linspace(-2, 2, 9, dtype=np.float32)
        np.testing.assert_allclose(jax.vmap(jax.grad(jnp.tanh))(x), 1 - np.tanh(x) ** 2, atol=1e-5)

    def test_random_numbers_repeat_and_are_normal(self):
        first, second = (jax.random.normal(jax.random.key(7), (100_000,)) for _ in range(2))
        np.testing.assert_array_equal(first, second)
        np.testing.assert_allclose([first.mean(), first.std()], [0, 1], atol=0.02)


class PrecisionTest(parameterized.TestCase):
    def test_64_bit_types(self):
        with jax.enable_x64(True):
            self.assertEqual(int(jnp.asarray(2**40) + 1), 2**40 + 1)
            self.assertEqual(float(jnp.asarray(1.0) + 2.0**-40), 1 + 2.0**-40)

    @parameterized.named_parameters(('float32', np.float32, 2e-4), ('float64', np.float64, 1e-11))
    def test_matrix_product(self, dtype, tolerance):
        """TF32 keeps 10 bits of a float32, which puts the error far above this tolerance."""
        a, b = np.random.default_rng(0).normal(size=(2, 256, 256)).astype(dtype)
        with jax.enable_x64(True):
            np.testing.assert_allclose(jnp.matmul(a, b), a.astype(float) @ b.astype(float), rtol=0, atol=tolerance)

    def test_linear_solver(self):
        a = np.random.default_rng(1).normal(size=(32, 32)).astype(np.float32) + 32 * np.eye(32, dtype=np.float32)
        np.testing.assert_allclose(jnp.linalg.solve(a, a.sum(axis=1)), np.ones(32), atol=1e-4)


if __name__ == '__main__':
    absltest.main()
