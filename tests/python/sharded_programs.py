"""JAX programs for several devices, as their users would write them.

    python sharded_programs.py FOLDER NAME:COUNT ...

runs each on that many of XLA's CPU devices, and leaves in FOLDER/NAME:COUNT its export, its whole
arguments and JAX's whole results. It is a script because a process gets its devices only once.
"""

import functools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

# By name: from a number of devices to a jitted function and its arguments.
PROGRAMS = {}


def program(function):
    PROGRAMS[function.__name__] = function
    return function


def mesh_of(*, explicit=False, **sizes):
    devices = np.array(jax.devices()[: np.prod(list(sizes.values()))]).reshape(*sizes.values())
    kind = AxisType.Explicit if explicit else AxisType.Auto
    return Mesh(devices, tuple(sizes), axis_types=(kind,) * len(sizes))


def on(mesh, specs):
    return jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)


def manual(mesh, function, in_specs, out_specs, **options):
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=out_specs, **options)
    )


def automatic(mesh, function, in_specs, out_specs=None, **options):
    if out_specs is not None:
        options["out_shardings"] = on(mesh, out_specs)
    return jax.jit(function, in_shardings=on(mesh, in_specs), **options)


def normal(*shape, scale=1.0, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) * scale).astype(np.float32)


def integers(end, *shape):
    return np.random.default_rng(shape).integers(0, end, shape, dtype=np.int32)


def ring(count, step=1):
    return [(place, (place + step) % count) for place in range(count)]


# Training


def mlp_weights():
    return {"w1": normal(12, 16, scale=0.3), "b1": normal(16), "w2": normal(16, 4, scale=0.3)}


def mlp_loss(weights, x, labels):
    logits = jax.nn.gelu(x @ weights["w1"] + weights["b1"]) @ weights["w2"]
    return -jnp.mean(jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1))


def train(weights, batches, labels, average=lambda tree: tree):
    import optax

    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.01))

    def step(state, batch):
        weights, moments = state
        loss, gradients = jax.value_and_grad(lambda w: average(mlp_loss(w, *batch)))(weights)
        updates, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, updates), moments), loss

    (weights, _), losses = lax.scan(step, (weights, optimizer.init(weights)), (batches, labels))
    return weights, losses


def training_data():
    return mlp_weights(), normal(5, 8, 12), integers(4, 5, 8)


@program
def data_parallel(count):
    function = functools.partial(train, average=lambda loss: lax.pmean(loss, "data"))
    specs = (P(), P(None, "data"), P(None, "data"))
    return manual(mesh_of(data=count), function, specs, P()), training_data()


@program
def data_parallel_by_jit(count):
    specs = (P(), P(None, "data"), P(None, "data"))
    return automatic(mesh_of(data=count), train, specs, P()), training_data()


@program
def fully_sharded_by_jit(count):
    specs = (P("data"), P(None, "data"), P(None, "data"))
    mesh = mesh_of(data=count)
    return automatic(mesh, train, specs, (P("data"), P()), donate_argnums=0), training_data()


@program
def fully_sharded(count):
    def loss(shards, x, labels):
        weights = jax.tree.map(lambda w: lax.all_gather(w, "data", tiled=True), shards)
        return lax.pmean(mlp_loss(weights, x, labels), "data")

    sharded = manual(mesh_of(data=count), jax.remat(loss), P("data"), P())

    def step(weights, x, labels):
        gradients = jax.grad(sharded)(weights, x, labels)
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)

    return jax.jit(step), (mlp_weights(), normal(8, 12), integers(4, 8))


@program
def flax_batch_norm(count):
    from flax import linen

    class Network(linen.Module):
        @linen.compact
        def __call__(self, x):
            x = linen.BatchNorm(use_running_average=False)(linen.Conv(8, (3, 3))(x))
            x = linen.Dropout(0.25, deterministic=False)(linen.max_pool(linen.relu(x), (2, 2)))
            return linen.Dense(3)(x.mean((1, 2)))

    def step(x):
        key = jax.random.key(1)
        variables = Network().init({"params": key, "dropout": key}, x)

        def loss(weights):
            state = {**variables, "params": weights}
            y, state = Network().apply(state, x, mutable="batch_stats", rngs={"dropout": key})
            return (y**2).mean(), state

        return jax.grad(loss, has_aux=True)(variables["params"])

    return automatic(mesh_of(data=count), step, (P("data"),)), (normal(8, 6, 6, 3),)


@program
def pmapped(count):
    def step(weights, x, labels):
        gradients = lax.pmean(jax.grad(mlp_loss)(weights, x, labels), "data")
        return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)

    devices = jax.devices()[:count]
    mapped = jax.pmap(step, "data", in_axes=(None, 0, 0), devices=devices)
    return mapped, (mlp_weights(), normal(count, 3, 12), integers(4, count, 3))


# Transformers

BLOCK_SPECS = {
    "qkv": P(None, None, "model"),
    "out": P("model"),
    "up": P(None, "model"),
    "down": P("model"),
}


def transformer(blocks, x, total=lambda y: y):
    def norm(x):
        return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    for block in blocks:
        q, k, v = jnp.einsum("btd,dkhe->kbthe", norm(x), block["qkv"])
        mixed = jax.nn.dot_product_attention(q, k, v, is_causal=True)
        x += total(jnp.einsum("bthe,hed->btd", mixed, block["out"]))
        x += total(jax.nn.gelu(norm(x) @ block["up"]) @ block["down"])
    return x


def transformer_data():
    shapes = {"qkv": (32, 3, 4, 8), "out": (4, 8, 32), "up": (32, 64), "down": (64, 32)}
    blocks = [
        {name: normal(*shape, scale=0.15, seed=seed) for name, shape in shapes.items()}
        for seed in range(2)
    ]
    return blocks, normal(2, 7, 32)


def _tensor_parallel(mesh):
    function = functools.partial(transformer, total=lambda y: lax.psum(y, "model"))
    return manual(mesh, function, ([BLOCK_SPECS] * 2, P("data")), P("data")), transformer_data()


@program
def tensor_parallel(count):
    return _tensor_parallel(mesh_of(data=1, model=count))


@program
def tensor_and_data_parallel(count):
    return _tensor_parallel(mesh_of(data=2, model=count // 2))


@program
def tensor_parallel_by_jit(count):
    mesh = mesh_of(data=count // 2, model=2)
    specs = ([BLOCK_SPECS] * 2, P("data"))
    return automatic(mesh, transformer, specs, P("data")), transformer_data()


@program
def transformer_gradient_by_jit(count):
    gradient = jax.grad(lambda blocks, x: (transformer(blocks, x) ** 2).mean())
    mesh = mesh_of(data=count // 2, model=2)
    return automatic(mesh, gradient, ([BLOCK_SPECS] * 2, P("data"))), transformer_data()


@program
def ring_attention(count):
    def attend(q, k, v):
        def turn(_, state):
            k, v, top, total, mixed = state
            scores = q @ k.T
            new_top = jnp.maximum(top, scores.max(-1))
            weights, fading = jnp.exp(scores - new_top[:, None]), jnp.exp(top - new_top)
            mixed = mixed * fading[:, None] + weights @ v
            k, v = lax.ppermute((k, v), "sequence", ring(count))
            return k, v, new_top, total * fading + weights.sum(-1), mixed

        zeros = jnp.zeros_like(q[:, 0])
        *_, total, mixed = lax.fori_loop(0, count, turn, (k, v, zeros - jnp.inf, zeros, q * 0))
        return mixed / total[:, None]

    arguments = [normal(12, 8, seed=seed) for seed in range(3)]
    return manual(mesh_of(sequence=count), attend, P("sequence"), P("sequence")), arguments


@program
def experts(count):
    def layer(x, router, weights):
        chosen = jax.nn.one_hot(jnp.argmax(x @ router, -1), count)
        slots = jax.nn.one_hot(jnp.cumsum(chosen, 0).astype(jnp.int32) - 1, 3) * chosen[..., None]
        given = lax.all_to_all(jnp.einsum("tes,td->esd", slots, x), "expert", 0, 0)
        answers = lax.all_to_all(jnp.tanh(given @ weights[0]), "expert", 0, 0)
        return jnp.einsum("tes,esd->td", slots, answers)

    function = manual(mesh_of(expert=count), layer, (P("expert"), P(), P("expert")), P("expert"))
    return function, (normal(24, 6), normal(6, count), normal(count, 6, 6))


@program
def collective_matmuls(count):
    def multiply(x, first, second):
        me, rows = lax.axis_index("i"), x.shape[0]
        hidden = jnp.zeros((rows * count, first.shape[1]))
        for turn in range(count):
            hidden = lax.dynamic_update_slice(hidden, x @ first, ((me + turn) % count * rows, 0))
            x = lax.ppermute(x, "i", ring(count, -1))
        return lax.psum_scatter(hidden @ second, "i", tiled=True)

    function = manual(mesh_of(i=count), multiply, (P("i"), P(None, "i"), P("i")), P("i"))
    return function, (normal(8, 5), normal(5, 12), normal(12, 3))


# Pipelines and grids


@program
def pipeline(count):
    def stages(weights, batches):
        stage = lax.axis_index("stage")

        def tick(passed, batch):
            y = jnp.tanh(jnp.where(stage == 0, batch, passed) @ weights[0])
            return lax.ppermute(y, "stage", ring(count)[:-1]), y

        fed = jnp.pad(batches, ((0, count - 1), (0, 0), (0, 0)))
        _, outputs = lax.scan(tick, jnp.zeros_like(batches[0] @ weights[0]), fed)
        return lax.psum(jnp.where(stage == count - 1, outputs[count - 1 :], 0), "stage")

    forward = manual(mesh_of(stage=count), stages, (P("stage"), P()), P())

    def with_gradient(weights, batches):
        outputs, pull_back = jax.vjp(forward, weights, batches)
        return outputs, pull_back(outputs)[0]

    return jax.jit(with_gradient), (normal(count, 8, 8, scale=0.4), normal(6, 3, 8))


@program
def halo_exchange(count):
    mesh = mesh_of(rows=2, columns=count // 2)

    def with_halo(u, name, axis):
        size, pairs = u.shape[axis], ring(mesh.shape[name])
        before = lax.ppermute(lax.slice_in_dim(u, size - 1, size, axis=axis), name, pairs)
        after = lax.ppermute(lax.slice_in_dim(u, 0, 1, axis=axis), name, [p[::-1] for p in pairs])
        return jnp.concatenate([before, u, after], axis)

    def step(_, u):
        v = with_halo(with_halo(u, "rows", 0), "columns", 1)
        return u + 0.2 * (v[2:, 1:-1] + v[:-2, 1:-1] + v[1:-1, 2:] + v[1:-1, :-2] - 4 * u)

    def diffuse(u):
        u = lax.fori_loop(0, 20, step, u)
        return u, lax.pmax(u.max(), ("rows", "columns"))

    spec = P("rows", "columns")
    return manual(mesh, diffuse, spec, (spec, P())), (normal(10, 14),)


@program
def stencil_by_jit(count):
    def diffuse(u):
        def step(state):
            turn, u = state
            around = sum(jnp.roll(u, shift, axis) for shift in (1, -1) for axis in (0, 1))
            return turn + 1, u + 0.2 * (around - 4 * u)

        return lax.while_loop(lambda state: jnp.abs(state[1]).max() > 0.5, step, (0, u))

    mesh = mesh_of(rows=2, columns=count // 2)
    return automatic(mesh, diffuse, (P("rows", "columns"),)), (normal(10, 14),)


@program
def reductions_in_groups(count):
    def reduce(tree):
        groups = [list(range(first, count, 2)) for first in range(2)]
        results = [each(tree, "i") for each in (lax.pmax, lax.pmin, lax.pmean)]
        results += [each(tree, "i", axis_index_groups=groups) for each in (lax.psum, lax.pmax)]
        return results, lax.all_gather(tree["a"], "i", axis_index_groups=groups)

    tree = {"a": normal(8, 3), "b": (integers(100, 4), normal(4).astype(np.float16))}
    return manual(mesh_of(i=count), reduce, P("i"), P("i"), check_vma=False), (tree,)


# What the partitioner must work out


def by_rows(function, *arguments):
    """Cuts the first two dimensions of the first argument, and leaves all else to XLA."""

    def make(count):
        mesh = mesh_of(a=2, b=count // 2)
        shardings = (NamedSharding(mesh, P("a", "b")), *[None] * (len(arguments) - 1))
        return jax.jit(function, in_shardings=shardings), arguments

    return make


def convolutions(x, kernel):
    def layers(x, kernel):
        numbers = ("HWNC", "HWIO", "HWNC")
        y = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)
        y = lax.reduce_window(y, -jnp.inf, lax.max, (3, 3, 1, 1), (2, 2, 1, 1), "SAME")
        return (y**2).sum()

    return jax.value_and_grad(layers, (0, 1))(x, kernel)


def random_numbers(x):
    first, second = jax.random.split(jax.random.key(7))
    noisy = x + jax.random.normal(first, x.shape)
    return noisy, jax.random.categorical(second, x), jax.random.permutation(first, x)


def special_functions(x):
    small, special = jnp.tanh(x) * 0.9, jax.scipy.special
    results = [each(small) for each in (jnp.arcsin, jnp.arccos, jnp.arctanh, lax.erf_inv)]
    results += [each(x) for each in (jnp.sinh, jnp.cosh, jnp.arcsinh, lax.erf, lax.erfc, jnp.tan)]
    return results, special.gammaln(x + 9), special.digamma(x + 9), jnp.arccosh(x + 9), jnp.cbrt(x)


def linear_algebra(x):
    positive = x @ x.mT + jnp.eye(5)
    factors = jnp.linalg.cholesky(positive), jnp.linalg.eigvalsh(positive)
    return factors, jnp.linalg.solve(positive, x), jnp.linalg.svd(x, compute_uv=False)


def branches(x):
    y = lax.cond(x.sum() > 0, lambda: x.T.reshape(x.shape), lambda: jnp.flip(x))
    return lax.switch(jnp.argmax(x) % 3, [jnp.sin, jnp.cumsum(y, 1).__add__, jnp.negative], y)


def types(x):
    narrow = x.astype(jnp.bfloat16)
    bits = lax.bitcast_convert_type(x, jnp.uint8), (x > 0).any(0), (x * 9).astype(jnp.int8).max(1)
    return (narrow.T * 2).astype(jnp.float32), bits, (x * 1j + x).sum(0)


_TABLE = normal(128, 256)

PROGRAMS |= {
    "convolutions": by_rows(convolutions, normal(8, 10, 2, 3), normal(3, 3, 3, 4, scale=0.2)),
    "sorts": by_rows(
        lambda x: (jnp.sort(x, 0), jnp.argsort(x), lax.top_k(x, 3), jnp.median(x), x.argmax(0)),
        normal(6, 10),
    ),
    "fourier": by_rows(lambda x: (jnp.fft.fft2(x), jnp.fft.irfft(jnp.fft.rfft(x))), normal(8, 12)),
    "gathers": by_rows(
        lambda x, i: (x[i], x.at[i].add(1.0), x[i, i], jax.ops.segment_sum(x, i % 3, 3)),
        normal(8, 10),
        integers(8, 8),
    ),
    "uneven": by_rows(
        lambda x: (
            jax.nn.softmax(x[1:, 3:], 0).sum(1),
            jnp.concatenate([x, x[:3]]).reshape(-1, 5).prod(0),
            jnp.pad(x, (1, 2))[::-2].T,
            jnp.cumsum(x, 0),
            x[:0],
        ),
        normal(6, 10),
    ),
    "random_numbers": by_rows(random_numbers, normal(6, 10)),
    "special_functions": by_rows(special_functions, normal(4, 6)),
    "linear_algebra": by_rows(linear_algebra, normal(2, 4, 5, 5)),
    "branches": by_rows(branches, normal(4, 6)),
    "types": by_rows(types, normal(4, 6)),
    "large_constant": by_rows(lambda x, unused: x @ _TABLE, normal(4, 128), normal(3)),
}


@program
def explicit_axes(count):
    mesh = mesh_of(a=2, b=count // 2, explicit=True)

    def function(x, w):
        y = jnp.einsum("ij,jk->ik", x, w, out_sharding=NamedSharding(mesh, P("a", None)))
        return jax.sharding.reshard(jnp.tanh(y), NamedSharding(mesh, P("b", "a"))), y.sum()

    shardings = on(mesh, (P("a", "b"), P("b")))
    return jax.jit(function), jax.device_put((normal(4, 8), normal(8, 6)), shardings)


@program
def partly_manual(count):
    mesh = mesh_of(a=2, b=count // 2)

    def body(x, w):
        y = lax.with_sharding_constraint(x @ w, P(None, "b"))
        return lax.psum(y, "a") + lax.ppermute(y, "a", ring(2))

    inner = manual(mesh, body, (P("a"), P()), P("a"), axis_names={"a"})
    whole = manual(mesh, lambda y: y * lax.axis_index(("a", "b")), P("b", "a"), P("b", "a"))
    function = automatic(mesh, lambda x, w: whole(inner(x, w)).T, (P("a", "b"), P()))
    return function, (normal(4, 8), normal(8, 6))


@program
def resharding(count):
    mesh = mesh_of(a=2, b=count // 2)
    specs = [P("b", "a"), P(("b", "a")), P(None, ("a", "b")), P(None, None, "b"), P(), P("a")]

    def function(x):
        results = []
        for spec in specs:
            x = lax.with_sharding_constraint(x + x.mean(0), NamedSharding(mesh, spec))
            results.append(x)
        return results

    return automatic(mesh, function, (P("a", "b"),)), (normal(4, 8, 2),)


@program
def unreduced(count):
    mesh = mesh_of(a=2, b=count // 2, explicit=True)

    def function(x, w):
        addends = NamedSharding(mesh, P(None, None, unreduced={"a"}))
        y = jnp.einsum("ij,jk->ik", x, w, out_sharding=addends)
        return jax.sharding.reshard(y + y, NamedSharding(mesh, P("b", "a")))

    shardings = on(mesh, (P(None, "a"), P("a")))
    return jax.jit(function), jax.device_put((normal(4, 8), normal(8, 6)), shardings)


@program
def two_meshes(count):
    turn = manual(mesh_of(i=count), lambda y: lax.ppermute(y, "i", ring(count)), P("i"), P("i"))
    mesh = mesh_of(a=2, b=count // 2)
    return automatic(mesh, lambda x: turn(x @ x) + 1, (P("b", "a"),)), (normal(8, 8),)


def write(folder, name, count):
    function, arguments = PROGRAMS[name](count)
    folder.mkdir(parents=True)
    for number, array in enumerate(jax.tree.leaves(arguments)):
        np.save(folder / f"argument{number}.npy", array)
    is_jit = hasattr(function, "_jit_info")
    exported = jax.export.export(function if is_jit else jax.jit(function))(*arguments)
    (folder / "model").write_bytes(exported.serialize())
    for number, array in enumerate(jax.tree.leaves(function(*arguments))):
        np.save(folder / f"expected{number}.npy", array)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    for case in sys.argv[2:]:
        name, count = case.split(":")
        write(Path(sys.argv[1], case), name, int(count))
