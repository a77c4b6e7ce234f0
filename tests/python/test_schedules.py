"""What modules say of their schedules, and that tiles for many cores change no result."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.scaling import Dispatch, speed_up
from harness import assert_matches, compile_program, export, tegula
from machines import ARM_LATEST, HOST, VMVX
from test_narrow_weights import floats, integers, widened


def schedules_of(module):
    variant = json.loads(tegula("inspect", module.path, "--json").stdout)["variants"][0]
    return dict(zip(variant["kernels"], variant["schedules"], strict=True))


def every_kind(x):
    heads = x.reshape(4, 32, 64)
    return (
        jax.nn.softmax(heads @ heads.swapaxes(1, 2)) @ heads,
        x @ x.T,
        x.sum(1),
        jnp.tanh(x.T),
        jnp.sort(x),
        jnp.cumsum(x, 1),
        x.at[x[:9, 0].astype(int)].add(1),
        jax.lax.dynamic_update_slice(x, x[:2] * 2, (x[0, 0].astype(int), 0)),
    )


@pytest.mark.parametrize("target", ["host", "vmvx", "cuda:sm_80"])
def test_inspect_shows_each_schedule(tmp_path, rng, target):
    program = export(every_kind, floats(rng, 128, 64))
    module = compile_program(tmp_path, program, [f"--target={target}"])
    schedules, text = schedules_of(module), tegula("inspect", module.path).stdout
    assert len({name.split("_")[0] for name in schedules}) == 8
    for name, schedule in schedules.items():
        assert "=" in schedule
        assert f"{name}: {schedule}\n" in text


def test_the_profile_shows_each_schedule(tmp_path, rng):
    x = floats(rng, 128, 64)
    module = compile_program(tmp_path, export(every_kind, x))
    command = ("bench", module.path, *module.input_flags([x]), "--seconds=0.01", "--profile")
    kernels = json.loads(tegula(*command, "--json").stdout)["profile"]["kernels"]
    assert {row["name"]: row["schedule"] for row in kernels} == schedules_of(module)
    assert f"{kernels[0]['name']}: {kernels[0]['schedule']}\n" in tegula(*command).stdout


def same_on_any_threads(module, inputs, like):
    """Each count cuts the blocks in other places."""
    first, *others = (module.run(inputs, like, [f"--threads={n}"]) for n in (1, 2, 7, 37))
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in first]
    return first


@pytest.mark.parametrize("machine", [HOST, VMVX], ids=str)
def test_tiles_of_products_change_no_bit(tmp_path, rng, machine):
    inputs = [floats(rng, rows, 700) for rows in (1, 3, 49, 131, 300)]
    weights = floats(rng, 700, 523, scale=0.05)

    def products(*xs):
        return [jnp.tanh(x @ weights) for x in xs] + [x @ xs[-1].T / 32 for x in xs]

    module = machine.compile(tmp_path, export(products, *inputs))
    assert any("row_parts=1 " not in text for text in schedules_of(module).values())
    expected = [np.asarray(x) for x in products(*inputs)]
    assert_matches(same_on_any_threads(module, inputs, expected), expected)


def test_tiles_of_dynamic_products_change_no_bit(tmp_path, rng):
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 600"), np.float32)]
    weights = floats(rng, 600, 100, scale=0.05)
    program = export(lambda x: (x @ weights, x @ x.T / 32), *types, route="exported")
    module = compile_program(tmp_path, program)
    for rows in (1, 7, 277):
        x = floats(rng, rows, 600)
        expected = [x @ weights, x @ x.T / 32]
        assert_matches(same_on_any_threads(module, [x], expected), expected)


def test_a_sum_that_overflows_unscaled_leaves_its_neighbours_alone(tmp_path, rng):
    codes = np.array(integers(rng, jnp.int8, (768, 768)))
    codes[0] = np.where(np.arange(768) % 64 == 5, 127, 0)
    scales, x = floats(rng, 768, scale=1e-4), floats(rng, 1, 768)
    x[0, 0] = 1e37
    module = compile_program(
        tmp_path, export(lambda x: x @ (widened(jnp.array(codes)) * scales), x)
    )
    assert "right=unscaled" in schedules_of(module)["contraction_0"]
    expected = [x @ (codes * scales)]
    np.testing.assert_allclose(same_on_any_threads(module, [x], expected), expected, 1e-3, 1e-5)


def test_a_tiny_bfloat16_factor_slows_only_its_own_strip(tmp_path, rng):
    x, y = (floats(rng, *shape).astype(jnp.bfloat16) for shape in ((24, 512), (512, 512)))
    y[3, ::100] = 2.0**-100

    def product(x, y):
        return jnp.matmul(x, y, preferred_element_type=np.float32)

    module = ARM_LATEST.compile(tmp_path, export(product, x, y))
    assert "instruction=bfmmla" in schedules_of(module)["contraction_0"]
    expected = [np.asarray(product(x, y))]
    assert_matches(same_on_any_threads(module, [x, y], expected), expected, 1e-3)


@pytest.mark.parametrize("group", [None, 32, 192])
def test_thin_weights_split_their_depth_and_keep_their_bytes(tmp_path, rng, group):
    depth, columns = 24576, 96
    if group:
        codes = integers(rng, jnp.int4, (columns, depth // group, group))
        scales = floats(rng, columns, depth // group, 1, scale=0.001)
    matrix = floats(rng, depth, columns, scale=0.01)

    def product(x):
        return x @ ((widened(codes) * scales).reshape(columns, depth).T if group else matrix)

    inputs = [floats(rng, rows, depth) for rows in (1, 200)]
    module = compile_program(tmp_path, export(lambda *xs: [product(x) for x in xs], *inputs))
    expected = [np.asarray(product(x)) for x in inputs]
    assert_matches(same_on_any_threads(module, inputs, expected), expected)

    flags = (*module.input_flags(inputs), "--seconds=0.01", "--profile", "--json")
    kernels = json.loads(tegula("bench", module.path, *flags).stdout)["profile"]["kernels"]
    (thin,) = (row for row in kernels if row["tensors"].startswith(f"1x{depth}x"))
    assert thin["tiles"] >= 24
    if group:
        assert "right=unscaled" in " ".join(schedules_of(module).values())
    function = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"][0]
    assert function["weight_and_state_bytes"] <= 1.1 * depth * columns * (5 / 8 if group else 4)


def test_the_estimate_of_scaling_waits_for_the_last_tile():
    assert speed_up([Dispatch("even", 8, 64)], 32) == 32
    assert speed_up([Dispatch("uneven", 8, 48)], 32) == 24
    assert speed_up([Dispatch("even", 32, 64), Dispatch("serial", 1, 1)], 32) == 16.5
