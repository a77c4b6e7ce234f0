"""Reductions that lanes, threads and parts share give what one loop in order would."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from harness import assert_matches, compile_program, export, flatten, tegula
from machines import CUDA, HOST, VMVX, VULKAN
from onnx_harness import single_node


def shaped(shape, dtype="f4"):
    return jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), dtype)


def form(folder, program, name, target="host"):
    model = folder / "form.mlir"
    model.write_bytes(program)
    return tegula("compile", model, f"--compile-to={name}", f"--target={target}", "-o", "-").stdout


def kinds(folder, program):
    return re.findall(r"tg.dispatch @([a-z]+)", form(folder, program, "dispatched"))


def check(module, function, *arrays):
    expected = flatten(function(*map(jnp.asarray, arrays)))
    assert_matches(module.run(arrays, expected), expected, tolerance=0)


def hard_rows(rng, length):
    """Ties, zeros of both signs, infinities, and NaNs that fall in different lanes."""
    x = rng.integers(-3, 4, (8, length)).astype("f4")
    x[1], x[2] = -np.inf, np.inf
    x[3] = rng.choice([0.0, -0.0], length)
    x[4, rng.integers(5, length, 20)] = np.nan
    x[5, [7, 8, -1]] = np.inf, -np.inf, np.nan
    x[6, [-2, -1]] = -9, 9
    x[7] = np.nan
    return x


def places(x, axis=-1):
    small = jnp.nan_to_num(x, posinf=9, neginf=-9)
    others = [x.astype(jnp.bfloat16), small.astype("i1"), (small + 126).astype("u1"), x > 2]
    return jnp.argmin(x, axis), *(jnp.argmax(y, axis) for y in (x, *others))


def range_and_sum(x, axis=-1):
    def step(a, b):
        return jnp.minimum(a[0], b[0]), jnp.maximum(a[1], b[1]), a[2] + b[2]

    starts = np.float32([2, -np.inf, 5])
    return jax.lax.reduce((x, x, x), tuple(starts), step, [axis % x.ndim])


@pytest.mark.parametrize("machine", [HOST, VMVX, CUDA, VULKAN], ids=str)
def test_several_results_share_a_row(tmp_path, rng, machine):
    def function(x):
        return places(x), range_and_sum(x)

    x = hard_rows(rng, 1003)
    program = export(function, x)
    assert set(kinds(tmp_path, program)) <= {"row", "map"}
    assert kinds(tmp_path, program).count("row") == 7
    check(machine.compile(tmp_path, program), function, x)


@pytest.mark.parametrize("takes_last", [0, 1])
def test_onnx_argmax_shares_a_row(tmp_path, rng, takes_last):
    x = hard_rows(rng, 203)
    options = {"axis": 1, "keepdims": 0, "select_last_index": takes_last}
    program = single_node("ArgMax", [x], [onnx.TensorProto.INT64], **options).SerializeToString()
    assert kinds(tmp_path, program) == ["row"]
    expected = [202 - x[:, ::-1].argmax(1) if takes_last else x.argmax(1)]
    assert_matches(compile_program(tmp_path, program).run([x], expected), expected)


def test_teams_share_several_results_down_columns(tmp_path, rng):
    def function(x):
        return jnp.argmax(x, 0), range_and_sum(x, 0)

    x = np.tile(hard_rows(rng, 301).T, 5)
    program = export(function, x)
    assert form(tmp_path, program, "kernel", CUDA.target).count('"teams members=') == 2
    check(CUDA.compile(tmp_path, program), function, x)


def selection(keeps, index=lambda x: jax.lax.broadcasted_iota("i4", x.shape, 1), start=0):
    """A reduction that keeps the pair so far where `keeps` says so, and gives its index."""

    def step(a, b):
        return tuple(jax.lax.select(keeps(*a, *b), old, new) for old, new in zip(a, b, strict=True))

    return lambda x: jax.lax.reduce((x, index(x)), (x.dtype.type(-9), np.int32(start)), step, [1])[
        1
    ]


def in_order(x, keeps, indices, start):
    best, place = np.full(len(x), -9, x.dtype), np.full(len(x), start, "i4")
    for value, index in zip(x.T, indices.T, strict=True):
        kept = keeps(best, place, value, index)
        best, place = np.where(kept, best, value), np.where(kept, place, index)
    return place


def as_jax(a, i, b, j):
    return (a > b) | (a != a) | ((a == b) & (i < j))


SELECTIONS = {
    "first": (lambda a, i, b, j: a >= b, "i4", 1, 0, "row"),
    "last": (lambda a, i, b, j: ~(a <= b), "i4", 1, 0, "row"),
    "ranked": (lambda a, i, b, j: (a > b) | ((a == b) & (i > j)), "i4", -1, 5, "row"),
    # What these give depends on the order, which the indices do not tell.
    "backwards": (as_jax, "f4", -1, 0, "map"),
    "late start": (lambda a, i, b, j: a >= b, "i4", 1, 500, "map"),
    "forgets at a NaN": (lambda a, i, b, j: a > b, "f4", 1, 0, "map"),
    "no ranking": (lambda a, i, b, j: (a > b) & (i < j), "i4", -1, 0, "map"),
}


@pytest.mark.parametrize("name", SELECTIONS)
def test_a_selection_is_known_by_what_it_does(tmp_path, rng, name):
    keeps, dtype, direction, start, kind = SELECTIONS[name]
    x = hard_rows(rng, 203)
    x = x if dtype == "f4" else np.nan_to_num(x, posinf=9, neginf=-9).astype(dtype)

    def indices(x):
        counter = jax.lax.broadcasted_iota("i4", x.shape, 1)
        return counter if direction == 1 else -counter

    program = export(selection(keeps, indices, start), x)
    assert kinds(tmp_path, program) == [kind]
    expected = [in_order(x, keeps, np.asarray(indices(x)), start)]
    assert_matches(compile_program(tmp_path, program).run([x], expected), expected)


def test_totals_that_read_each_other_stay_in_order(tmp_path):
    def function(x):
        def step(a, b):
            return (total := a[0] + b[0]), jnp.maximum(a[1], total)

        return jax.lax.reduce((x, x), (np.float32(0), np.float32(0)), step, [1])

    assert kinds(tmp_path, export(function, np.ones((8, 100), "f4"))) == ["map"]


@pytest.mark.parametrize("machine", [HOST, CUDA], ids=str)
def test_any_length_is_split(tmp_path, rng, machine):
    def function(x):
        return jnp.argmax(x, 0), range_and_sum(x, 0), (x * 2 + 1).sum(), x.T @ x

    program = export(function, shaped("n, 32"), route="exported")
    launches = re.findall(r"tg.dispatch .*-> (.*)", form(tmp_path, program, "dispatched"))
    # Parts, their merging, and the remainder. Nothing as large as the input is stored.
    assert len(launches) == 3 * 4
    assert sum("?" in results for results in launches) == 4

    module = machine.compile(tmp_path, program)
    for length in [5, 2048, 3001] if machine == HOST else [1100]:
        x = np.tile(hard_rows(rng, max(length, 9)).T, 4)[:length]
        check(module, function, x)
        check(module, function, rng.integers(-20, 20, x.shape).astype("f4"))


def test_a_prime_length_is_split(tmp_path, rng):
    def function(x):
        return jnp.argmin(x, 1), range_and_sum(x)

    x = hard_rows(rng, 262_147)[3:7]
    program = export(function, x)
    assert form(tmp_path, program, "dispatched").count("(tensor<64x4x") >= 2
    check(compile_program(tmp_path, program), function, x)


def test_one_query_against_any_number_of_keys_is_not_split(tmp_path):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.swapaxes(1, 2)) @ v

    cache = shaped("4, n, 64")
    program = export(attend, shaped("4, 1, 64"), cache, cache, route="exported")
    assert kinds(tmp_path, program) == ["attention"]


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("function", "shape", "fewest", "most"),
    [
        (layer_norm, (128, 768), 64, 128),
        (jax.nn.gelu, (100_000,), 90, 200),
        (lambda x: x.mean((0, 1)), (7, 7, 2048), 32, 32),
        (jnp.sort, (256, 64), 128, 256),
        (lambda x: x.cumsum(1), (256, 2000), 100, 256),
        (jax.nn.gelu, (3000,), 1, 1),
    ],
)
def test_tiles_are_planned_for_many_cores(tmp_path, function, shape, fewest, most):
    x = np.ones(shape, "f4")
    module = compile_program(tmp_path, export(function, x))
    flags = (*module.input_flags([x]), "--seconds=0.001", "--threads=1", "--profile", "--json")
    for kernel in json.loads(tegula("bench", module.path, *flags).stdout)["profile"]["kernels"]:
        assert fewest <= kernel["tiles"] <= most
