"""XLA through JAX and Flax. Each part is one compiled function, since compiling costs most."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen
from jax.experimental import sparse
from parts import part, run_parts

MATRIX = np.random.default_rng(0).standard_normal((16, 16), np.float32)


def run(function):
    return jax.device_get(jax.jit(function)(MATRIX))


def gradients(model, batch):
    def step(batch):
        parameters = model.init(jax.random.key(0), batch)
        return jax.grad(lambda parameters: model.apply(parameters, batch).sum())(parameters)

    jax.device_get(jax.jit(step)(batch))


@part
def on_the_gpu():
    assert jax.default_backend() == "gpu"


@part
def linear_algebra():
    def decompose(x):
        a = x @ x.T + 16 * jnp.eye(16)
        return jnp.linalg.solve(a, x), jnp.linalg.cholesky(a), jnp.linalg.qr(x), jnp.linalg.eigh(a), jnp.linalg.svd(x)

    run(decompose)


@part
def transforms_sorting_and_sampling():
    run(lambda x: (jnp.fft.irfft2(jnp.fft.rfft2(x)), x.argsort(), x + jax.random.normal(jax.random.key(1), x.shape)))


@part
def sparse_product():
    run(lambda x: sparse.BCOO.fromdense(x * (x > 1), nse=64) @ x[0])


@part
def control_flow():
    def loops(x):
        grown = jax.lax.while_loop(lambda y: y.sum() < 1e4, lambda y: y * 2, jnp.abs(x))
        return jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, grown)

    run(loops)


@part
def callback_on_the_host():
    run(lambda x: jax.pure_callback(np.sin, jax.ShapeDtypeStruct(x.shape, x.dtype), x * 2) + 1)


@part
def donated_buffers():
    step, x = jax.jit(lambda x: x * 0.5 + 1, donate_argnums=0), jax.device_put(MATRIX)
    for _ in range(10):
        x = step(x)
    x.copy_to_host_async()
    np.asarray(x).sum()


@part
def offloading():
    x = jax.device_put(MATRIX)
    on_host = jax.device_put(x, x.sharding.with_memory_kind("pinned_host"))
    np.testing.assert_array_equal(jax.device_put(on_host, x.sharding), MATRIX)


@part
def convolution():
    gradients(linen.Conv(4, (3, 3)), MATRIX.reshape(1, 8, 8, 4))


@part
def attention():
    gradients(linen.MultiHeadDotProductAttention(2), MATRIX.reshape(2, 8, 16))


run_parts(jax.effects_barrier)
