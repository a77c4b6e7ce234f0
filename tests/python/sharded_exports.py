"""Programs for several devices, and what JAX computes for them.

    python sharded_exports.py FOLDER CASE...

JAX must be told of its devices before it starts, so this runs in a process of its own. A case is
`program-mesh-route-shardy|gspmd`, and gets a folder with its model, arguments and results.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

# The devices, along the axes x and y.
MESHES = {
    "2": [[0], [1]],
    "4": [[0], [1], [2], [3]],
    "2x2": [[0, 1], [2, 3]],
    "mixed": [[2, 0], [3, 1]],
}
PROGRAMS = {}


def program(make):
    """`make` takes a mesh, and returns a function, its arguments and the options of `jit`."""
    PROGRAMS[make.__name__] = make
    return make


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def placed(mesh, *specs):
    return tuple(None if spec is None else NamedSharding(mesh, spec) for spec in specs)


def mapped(mesh, in_specs, out_specs, **options):
    return partial(jax.shard_map, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)


@program
def adam_step(mesh):
    """The gradient is several manual computations, and the mean and the update lie outside."""

    @mapped(mesh, (P(None, "y"), P("y"), P("x")), P("x"))
    def network(up, down, batch):
        return lax.psum(jnp.tanh(batch @ up) @ down, "y")

    def step(weights, moments, batch):
        loss, slopes = jax.value_and_grad(lambda w: jnp.mean(network(*w, batch) ** 2))(weights)
        moments = jax.tree.map(lambda m, g: 0.9 * m * m + 0.1 * g * g, moments, slopes)
        weights = jax.tree.map(lambda w, g, m: w - g / jnp.sqrt(m + 1), weights, slopes, moments)
        return loss, weights, moments

    weights = (normal(5, 6), normal(6, 3))
    return step, (weights, weights, normal(8, 5)), {}


@program
def control_flow(mesh):
    offsets = normal(8, 6)

    @mapped(mesh, (P("x", "y"), P("x", "y")), P("x", "y"))
    def turn(state, layer):
        count = lax.axis_size("x")
        ring = [(i, (i + 1) % count) for i in range(count)]
        return jnp.sin(lax.ppermute(state, "x", ring) * layer + lax.axis_index("y"))

    def function(state, layers):
        state, history = lax.scan(lambda s, layer: (turn(s, layer),) * 2, state, layers)
        _, total = lax.while_loop(
            lambda c: (c[0] < 9) & (c[1].max() < 3),
            lambda c: (c[0] + 1, c[1] + jax.jit(turn)(c[1], offsets)),
            (0, jnp.zeros_like(state)),
        )
        branches = [lambda: turn(total, state), lambda: total.T.reshape(8, 6)]
        return history, lax.cond(state.sum() > 0, *branches), lax.cond(state.sum() < 0, *branches)

    return function, (normal(8, 6), normal(3, 8, 6)), {}


@program
def collectives(mesh):
    @mapped(mesh, P(("y", "x")), (P("x", "y"), P(("x", "y")), P("y", "x"), P()), check_vma=False)
    def function(x):
        return (
            lax.all_gather(x, ("x", "y"), axis=1, tiled=True),
            lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True),
            lax.all_to_all(x, "x", 1, 0, tiled=True),
            lax.pmax(x, ("y", "x")),
        )

    return function, (normal(8, 4),), {}


@program
def nested(mesh):
    def outer(x, w):
        inner = jax.shard_map(
            lambda x, w: (lax.psum(x @ w, "y"), x * lax.axis_index("y")),
            in_specs=(P(None, "y"), P("y")),
            out_specs=(P(), P(None, "y")),
            axis_names={"y"},
        )
        product, scaled = inner(x, w)
        return product + lax.psum(scaled.sum(), "x"), scaled

    function = mapped(mesh, (P("x"), P()), P("x"), axis_names={"x"})(outer)
    shardings = placed(mesh, P("x", "y"), P("y"))
    return function, (normal(8, 6), normal(6, 3)), {"in_shardings": shardings}


@program
def plain_gradient(mesh):
    def loss(table, up, down, tokens):
        hidden = table[tokens]
        hidden = jax.nn.softmax(jnp.einsum("bsf,btf->bst", hidden, hidden)) @ hidden
        scores = jax.nn.log_softmax(jax.nn.gelu(hidden @ up) @ down)
        return -jnp.take_along_axis(scores, tokens[..., None], -1).mean()

    tokens = np.arange(24, dtype=np.int32).reshape(8, 3) * 7 % 10
    weights = placed(mesh, P(None, "y"), P("x", "y"), P("y"))
    return (
        jax.value_and_grad(loss, (0, 1, 2)),
        (normal(10, 4), normal(4, 6), normal(6, 10), tokens),
        {"in_shardings": (*weights, *placed(mesh, P("x"))), "out_shardings": (None, weights)},
    )


@program
def plain_convolution(mesh):
    def loss(filters, images):
        features = lax.conv(images, filters, (1, 1), "SAME")
        pooled = lax.reduce_window(features, -np.inf, lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")
        return jnp.sum(jnp.sin(pooled))

    shardings = placed(mesh, P("y"), P("x", "y"))
    arguments = normal(6, 2, 3, 3), normal(4, 2, 4, 4)
    return jax.grad(loss, (0, 1)), arguments, {"in_shardings": shardings}


@program
def plain_ops(mesh):
    """Along dimensions that are cut, and along those that are not."""

    def function(x, flags):
        along = [
            lambda axis: jnp.sort(x, axis),
            lambda axis: jnp.cumsum(x, axis),
            lambda axis: jnp.flip(x, axis),
            lambda axis: jnp.argmax(x, axis),
            lambda axis: jnp.concatenate([x, 2 * x], axis),
            lambda axis: lax.slice_in_dim(x, 1, 4, 2, axis),
            lambda axis: lax.reduce(x, 0.5, lax.max, [axis]),
            lambda axis: x.prod(axis) + x.min(axis),
            lambda axis: flags.any(axis),
            lambda axis: x + lax.broadcasted_iota(x.dtype, x.shape, axis),
            lambda axis: lax.dynamic_update_slice_in_dim(x, x.max(axis, keepdims=True), 1, axis),
        ]
        return (
            [op(axis) for op in along for axis in (0, 2)],
            [x.reshape(shape) for shape in [(-1,), (2, 4, 6, 4), (6, 8, 4), (8, 1, 24), (48, 4)]],
            jnp.pad(x, [(0, 0), (1, 2), (0, 1)]),
            lax.top_k(x, 2),
            abs(jnp.fft.rfft(x)),
            x[1:3].T.astype(jnp.int8),
            lax.bitcast_convert_type(x, jnp.uint8),
        )

    x = normal(8, 6, 4)
    return function, (x, x > 1), {"in_shardings": placed(mesh, P("x", "y"), P(("y", "x")))}


@program
def constraints(mesh):
    def function(x, unused, uneven):
        results = []
        for spec in [P(None, "x"), P("y", "x"), P(("y", "x")), P(), P(P.UNCONSTRAINED, ("x", "y"))]:
            x = lax.with_sharding_constraint(jnp.cos(x), NamedSharding(mesh, spec))
            results.append(x)
        return results, lax.with_sharding_constraint(uneven, NamedSharding(mesh, P("x"))).sum(1)

    shardings = placed(mesh, P("x"), P("x"), P())
    return function, (normal(8, 4), normal(4), normal(5, 3)), {"in_shardings": shardings}


@program
def unreduced(mesh):
    mesh = Mesh(mesh.devices, mesh.axis_names, axis_types=(AxisType.Explicit,) * 2)
    addends = P("y", None, unreduced={"x"})

    def function(x, w):
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
            first = jnp.dot(x, w, out_sharding=addends)
            second = mapped(mesh, (P("y", "x"), P("x")), addends)(
                lambda x, w: lax.pcast(x @ jnp.sin(w), "x", to="unreduced")
            )(x, w)
            summed = mapped(mesh, addends, P("y"))(lambda z: lax.psum(z, "x"))(first)
            return jax.reshard(first + second, P("y", "x")), summed

    arguments = jax.device_put((normal(6, 8), normal(8, 4)), placed(mesh, P("y", "x"), P("x")))
    return function, arguments, {}


@program
def symbolic_batch(mesh):
    @mapped(mesh, (P("x"), P(None, "y")), P("x", "y"))
    def layer(x, w):
        return jnp.tanh(x @ w) - lax.pmean(x.sum(), "x")

    def function(x, whole, w):
        y = layer(x + 1, w).reshape(-1, 2, 3) * x.shape[0]
        return y, y.mean(0), layer(jnp.flip(whole, 0), w), jnp.flip(y, 0)

    return function, (normal(8, 5), normal(8, 5), normal(5, 6)), {}


def write(folder, name, mesh, route, partitioner):
    jax.config.update("jax_use_shardy_partitioner", partitioner == "shardy")
    mesh = Mesh(np.array(jax.devices())[np.array(MESHES[mesh])], ("x", "y"))
    function, arguments, options = PROGRAMS[name](mesh)
    jitted = jax.jit(function, keep_unused=route != "serialized", **options)
    expected = jax.tree.leaves(jitted(*arguments))

    declared = arguments
    if name == "symbolic_batch":
        declared = jax.export.symbolic_args_specs(arguments, ("4*b, _", "4*b, _", None))
    exported = jax.export.export(jitted)(*declared)
    folder.mkdir()
    (folder / "model").write_bytes(
        {
            "exported": lambda: exported.mlir_module().encode(),
            "artifact": lambda: exported.mlir_module_serialized,
            "serialized": exported.serialize,
        }[route]()
    )
    np.savez(folder / "arguments.npz", *jax.tree.leaves(arguments))
    np.savez(folder / "expected.npz", *expected)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    for case in sys.argv[2:]:
        write(Path(sys.argv[1]) / case, *case.split("-"))
