"""Run by each of two processes: JAX's callbacks, and `tegula.jit`, in sharded functions."""

import os
import tempfile

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import tegula

jax.config.update("jax_num_cpu_devices", 2)
mesh = Mesh(np.array(jax.devices()), ("i",))
rows = NamedSharding(mesh, P("i"))
x = np.arange(12, dtype=np.float32).reshape(4, 3)
seen = []


def note(name):
    def callback(value):
        seen.append((name, np.asarray(value).tolist()))
        return value

    return callback


def body(own):
    jax.debug.callback(note("shard"), own)
    return own + 1


def function(x):
    first = io_callback(note("first"), jax.ShapeDtypeStruct((), x.dtype), x.sum())
    jax.debug.callback(note("second"), x)
    y = jax.shard_map(body, mesh=mesh, in_specs=P("i"), out_specs=P("i"))(x)
    jax.debug.callback(note("third"), x.max())
    return jax.pure_callback(lambda y: y[::-1], y, y) * first


jitted = jax.jit(function, in_shardings=rows)
for model in [(jitted, x), (jitted.lower(x),)]:
    seen.clear()
    module = tegula.compile(*model, threads=1)
    np.testing.assert_array_equal(module.whole(x), (x + 1)[::-1] * 66)
    shard = ("shard", x[2 * module.rank :][:2].tolist())
    in_first = [("first", 66), ("second", x.tolist()), shard, ("third", 11)]
    assert seen == (in_first if module.rank == 0 else [shard]), seen

with tempfile.TemporaryDirectory() as os.environ["TEGULA_CACHE_DIR"]:

    @tegula.jit(threads=1)
    def centered(x):
        return jax.lax.with_sharding_constraint(x, rows) - jnp.mean(x, 0)

    for given in (x, jax.device_put(x, rows), x[:2]):
        np.testing.assert_array_equal(centered(given), given - np.mean(given, 0))

# Where an example lies does not by itself ask for several processes.
assert tegula.compile(jnp.sin, jax.device_put(x, rows)).process_count == 1
