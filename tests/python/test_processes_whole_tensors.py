"""A process holds few sharded tensors whole, and exchanges the smaller of what it could."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from harness import assert_matches, compile_program, tegula
from test_processes_sharding import exchanges, run

MESH = AbstractMesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2)


def compile_sharded(folder, function, specs, arguments):
    """Returns the module, and the shapes that its exchanges send."""
    shardings = [NamedSharding(MESH, spec) for spec in specs]
    exported = jax.export.export(jax.jit(function, in_shardings=shardings))(*arguments)
    (folder / "model.mlir").write_text(exported.mlir_module())
    module = compile_program(folder, exported.mlir_module())
    return module, [shape for _, shape in exchanges(folder / "model.mlir")]


def check(folder, function, specs, *arguments, shapes=None):
    declared = jax.export.symbolic_args_specs(arguments, shapes) if shapes else arguments
    module, sent = compile_sharded(folder, function, specs, declared)
    expected = [np.asarray(result) for result in jax.jit(function)(*arguments)]
    for got, wanted in zip(run(4, module, arguments, len(expected)), expected, strict=True):
        assert got.shape == wanted.shape
        assert got.tobytes() == wanted.tobytes()
    return sent


def integers(rng, *shape):
    return rng.integers(-4, 5, shape).astype(np.float32)


@pytest.mark.parametrize("shapes", [None, (None, "b")], ids=["static", "dynamic"])
def test_a_table_whose_rows_are_cut_is_not_gathered(tmp_path, rng, shapes):
    def function(table, rows):
        found = table.at[rows].get(mode="promise_in_bounds")
        return found, table.at[rows].add(found, mode="drop"), (table > 0).at[rows].get(mode="clip")

    table = integers(rng, 400, 3)
    table[100] = -0.0, np.inf, 1
    rows = np.int32([0, 99, 100, 399, 400, -1000, 2**31 - 1, 250, 250])
    sent = check(tmp_path, function, [P(("y", "x")), P()], table, rows, shapes=shapes)
    size = "?" if shapes else 9
    assert set(sent) == {f"{size}x3xf32", f"{size}x3xi1"}


def test_two_indices_into_a_table_that_is_cut_both_ways(tmp_path, rng):
    def function(table, rows, columns):
        places = jnp.stack([rows, columns], 1)
        dimensions = lax.GatherDimensionNumbers((), (0, 1), (0, 1))
        found = lax.gather(table, places, dimensions, (1, 1), mode="promise_in_bounds")
        return found, table.at[rows, columns].max(found + 1)

    rows, columns = np.uint8([0, 3, 4, 7, 200, 1]), np.uint8([43, 0, 150, 149, 255, 151])
    sent = check(tmp_path, function, [P("x", "y"), P(), P()], integers(rng, 8, 300), rows, columns)
    assert sent == ["6xf32"]


def test_gradients_over_a_sharded_batch_are_summed(tmp_path, rng):
    def function(table, filters, tokens):
        def loss(table, filters):
            features = table[tokens].mT
            return lax.conv_general_dilated(features, filters, (1,), "SAME", feature_group_count=2)

        return jax.grad(lambda *weights: (loss(*weights) ** 2).sum(), (0, 1))(table, filters)

    tokens = rng.integers(0, 5, (8, 6), np.int32)
    arguments = integers(rng, 5, 2), integers(rng, 2, 1, 3), tokens
    assert check(tmp_path, function, [P(), P(), P(("x", "y"))], *arguments) == [
        "2x1x3xf32",
        "5x2xf32",
    ]


@pytest.mark.parametrize(("axis", "dtype"), [(0, "float32"), (1, "bfloat16")])
def test_weights_that_are_gathered_at_once_wait_for_their_use(tmp_path, rng, axis, dtype):
    def forward(x, weights):
        for weight in weights:
            x = jnp.sign(x @ weight.astype(x.dtype))
        return x

    def gather_all(x, *shards):
        narrow = [shard.astype(dtype) for shard in shards]
        return forward(x, [lax.all_gather(w, ("x", "y"), axis=axis, tiled=True) for w in narrow])

    x, weights = integers(rng, 4, 512), [integers(rng, 512, 512) for _ in range(12)]
    specs = P(("x", "y")), *[P(*[None] * axis, ("x", "y"))] * len(weights)
    function = jax.shard_map(gather_all, mesh=MESH, in_specs=specs, out_specs=specs[0])
    module, _ = compile_sharded(tmp_path, function, specs, [x, *weights])
    assert_matches(run(4, module, [x, *weights], 1), [np.asarray(forward(x, weights))])

    size, unit = re.search(
        r"transients: (\S+) (\w+)", tegula("inspect", module.path).stdout
    ).groups()
    whole_bytes = weights[0].size * jnp.dtype(dtype).itemsize
    assert float(size) * {"KiB": 2**10, "MiB": 2**20}[unit] < 5 * whole_bytes
