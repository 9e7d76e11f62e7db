"""Programs for the tracer, in JAX. XLA calls the driver from threads of its own."""

import os
from functools import partial

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
import cupy
import jax
import jax.numpy as jnp
import numpy as np

noise = partial(np.random.default_rng(0).random, dtype="float32")


@jax.jit
def layer(x):
    return jnp.tanh(x @ x).sum(0)


def round_trips():
    for _ in range(4):
        np.asarray(layer(jnp.asarray(noise((128, 128)))))


def training():
    def loss(weights, images):
        return jnp.mean((jax.nn.relu(images @ weights[0]) @ weights[1]) ** 2)

    @partial(jax.jit, donate_argnums=0)
    def step(weights, images):
        slopes = jax.grad(loss)(weights, images)
        return [each - 0.01 * slope for each, slope in zip(weights, slopes, strict=True)]

    weights = jax.device_put([noise((64, 256)), noise((256, 10))])
    ahead = jax.device_put(noise((128, 64)))
    for _ in range(4):
        images, ahead = ahead, jax.device_put(noise((128, 64)))
        weights = step(weights, images)
    jax.device_get(weights)


def loop():
    halved = partial(jax.lax.while_loop, lambda x: x.max() > 0.1, lambda x: x / 2)
    np.asarray(halved(jnp.asarray(noise(4096))))


def written_by_cupy(waits=False):
    x, side = jnp.asarray(noise((128, 128))), cupy.cuda.Stream(non_blocking=True)
    layer(x).block_until_ready()
    with side:
        shared = cupy.from_dlpack(x)
        shared += 1
    if waits:
        side.synchronize()
    layer(x).block_until_ready()
    side.synchronize()


PROGRAMS = {
    "sound: round trips in JAX": round_trips,
    "sound: training in JAX": training,
    "sound: a loop that the GPU ends": loop,
    "race: JAX reads what CuPy writes": written_by_cupy,
    "sound: JAX reads what CuPy has written": partial(written_by_cupy, waits=True),
}
