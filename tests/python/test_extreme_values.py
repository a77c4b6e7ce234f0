"""Rewrites and shortcuts hold for zeros, infinities, NaN and extreme magnitudes too."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, compile_program, export, tegula
from machines import CUDA, HOST, VMVX
from random_numerics import Case, check_case, softmax, sum_of_products

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def run(folder, function, *arguments):
    like = jax.eval_shape(function, *arguments)
    return compile_program(folder, export(function, *arguments)).run(arguments, [like])[0]


def convolution(x, kernel):
    def convolve(x):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=layout)

    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    return Case(
        "convolution", convolve, [x], *sum_of_products("nhwcyx,yxcf->nhwf", windows, kernel)
    )


@pytest.mark.parametrize("machine", [HOST, VMVX], ids=str)
def test_winograd_changes_no_output_that_does_not_read_a_pixel(tmp_path, rng, machine):
    marks = [-9999, 1e9, -3.4e38, np.inf, np.nan]
    x = rng.normal(size=(len(marks) + 2, 11, 14, 48)).astype("f4")
    for image, mark in enumerate(marks):
        x[image, 5, 6], x[image, 10, 13, 7], x[image, :3, :4] = mark, mark, mark
    x[-2, :, :7] = 0
    x[-1] *= 1e37
    kernel = rng.normal(size=(3, 3, 48, 64)).astype("f4") / 1000

    check_case(tmp_path, convolution(x, kernel), machine)


def test_winograd_with_an_infinite_weight(tmp_path, rng):
    x = rng.uniform(1, 2, (1, 20, 20, 48)).astype("f4")
    kernel = rng.normal(size=(3, 3, 48, 64)).astype("f4")
    kernel[1, 1, 5, 9] = np.inf
    check_case(tmp_path, convolution(x, kernel), HOST)


def test_only_the_band_with_a_mark_is_convolved_directly(tmp_path, rng):
    x = np.maximum(rng.normal(size=(1, 125, 130, 32)), 0).astype("f4")
    kernel = rng.normal(size=(3, 3, 32, 32)).astype("f4")
    function = convolution(x[:, :1, :1], kernel).function
    module = compile_program(tmp_path, export(function, x), ["--target=x86-64-v2"])

    def launches_of_products():
        flags = *module.input_flags([x]), "--seconds=0.01", "--profile", "--json"
        kernels = json.loads(tegula("bench", module.path, *flags).stdout)["profile"]["kernels"]
        return sorted(k["launches"] for k in kernels if k["name"].startswith("contraction"))

    (plan,) = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"]
    assert plan["transient_bytes"] < 2 * x.nbytes  # The uncropped result, and no padded image.
    (bands,) = launches_of_products()
    (before,) = module.run([x], [x])
    x[0, 1, 1] = 1e9
    assert launches_of_products() == [1, bands]
    np.testing.assert_array_equal(module.run([x], [x])[0][:, 4:], before[:, 4:])


WEIGHTS = np.float32([[1, 2, 1e-20], [3, -2, 1e-20]])
SHIFT = np.float32([0.5, 0.25, 0])


@pytest.mark.parametrize(
    ("x", "chain"),
    [
        ([1, 2], lambda y: y / np.float32([1, 0, 1]) + SHIFT),
        ([1, 2], lambda y: (y + SHIFT) * np.float32([np.inf, -np.inf, np.nan])),
        ([1, 2], lambda y: (y + np.float32([np.inf, 3e38, 0])) * np.float32([1, 2, 3])),
        ([2**120, 2**120], lambda y: y * np.float32([1, 2**17, 1]) + SHIFT),
        ([1e30, 1e30], lambda y: y * np.float32([1, 1, 1e-30]) + SHIFT),
        ([1, 2], lambda y: y * np.float32([0.3, 0.6, 1]) + (SHIFT + 2**23) - (SHIFT + 2**23)),
        ([0, 0], lambda y: 1 / (y * np.float32([1, -1, 2]))),
    ],
)
def test_constants_after_a_product(tmp_path, x, chain):
    x = np.float32([x])
    got = run(tmp_path, lambda x: chain(x @ WEIGHTS), x)
    np.testing.assert_allclose(got, chain((x.astype("f8") @ WEIGHTS).astype("f4")), rtol=1e-6)


def test_constants_that_come_at_load_are_judged_then(tmp_path):
    def layer(weights, deviation, x):
        return (x @ weights - SHIFT) / deviation

    x, ones, file = np.float32([[1, 2]]), np.ones(3, "f4"), tmp_path / "weights.npz"
    np.savez(file, weights=WEIGHTS, deviation=ones)
    flags = [f"--parameters={file}"]
    program = export(layer, WEIGHTS, ones, x, route="exported")
    module = compile_program(tmp_path, program, [*flags, "--external-parameters"])
    for deviation in np.float32([[0.3, 2, 5], [1, 0, 1]]):
        np.savez(file, weights=WEIGHTS, deviation=deviation)
        want = layer(WEIGHTS, deviation, x)
        assert_matches(module.run([x], [want], flags), [want], 1e-6)


def test_an_index_from_a_product_rounds_as_written(tmp_path, rng):
    x, weights = rng.integers(0, 9, (50, 4)).astype("f4"), rng.integers(0, 9, (4, 24)).astype("f4")
    shift, divisor = np.arange(24, dtype="f4"), np.arange(3, 27, dtype="f4")
    got = run(tmp_path, lambda x: jnp.floor((x @ weights + shift) / divisor), x)
    np.testing.assert_array_equal(got, np.floor((x @ weights + shift) / divisor))


def test_an_index_is_not_made_by_a_fused_multiply_add(tmp_path):
    x, third = np.arange(3, 3000, 3, dtype="f4"), np.float32(1 / 3)
    got = run(tmp_path, lambda x, y: jnp.ceil(x * third - y), x, x / 3)
    np.testing.assert_array_equal(got, np.ceil(x * third - x / 3))


def test_equal_products_cancel(tmp_path, rng):
    x, y = rng.normal(size=(2, 100)).astype("f4")
    assert not run(tmp_path, lambda a, b, c, d: a * b - c * d, x, y, y, x).any()


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.int4, jnp.bfloat16])
def test_scales_of_groups(tmp_path, rng, dtype):
    is_float = dtype == jnp.bfloat16
    codes = (rng.integers(0, 8, (64, 4, 32)) * (1e-30 if is_float else 1)).astype(dtype)
    scales = rng.uniform(1, 2, (64, 4, 1)).astype("f4") * np.float32(1e30 if is_float else 1e-4)
    scales[:3, 1, 0] = 0, np.inf, np.nan
    x = np.full((1, 128), 1e-25 if is_float else 1e37, "f4")

    def weights(numpy):
        return (numpy.asarray(codes).astype("f4") * scales).reshape(64, 128).T

    bounds = sum_of_products("mk,kn->mn", x, weights(np))
    check_case(tmp_path, Case("scales", lambda x: x @ weights(jnp), [x], *bounds), HOST)


@pytest.mark.parametrize("machine", [HOST, CUDA], ids=str)
@pytest.mark.parametrize(("shift", "magnitude"), [(None, 3e37), (70, 1e10), (-70, 1e-20)])
def test_attention_divides_before_it_leaves_the_range(tmp_path, rng, shift, magnitude, machine):
    def attend(q, k, v):
        if shift is None:
            return jax.nn.softmax(jnp.where(np.arange(130) < 100, q @ k.T, -np.inf)) @ v
        powers = jnp.exp(q @ k.T + shift)
        return powers / powers.sum(-1, keepdims=True) @ v

    q, k = (rng.integers(0, 2, (size, 2)).astype("f4") for size in (16, 130))
    v = rng.uniform(magnitude, 2 * magnitude, (130, 8)).astype("f4")
    keys = slice(100 if shift is None else None)
    bounds = sum_of_products("qk,kd->qd", softmax(q.astype("f8") @ k[keys].T, -1), v[keys])
    check_case(tmp_path, Case("attention", attend, [q, k, v], *bounds), machine)


def test_exp_keeps_denormals(tmp_path):
    x = np.linspace(-95, -80, 61, dtype="f4")
    assert_matches([run(tmp_path, lambda x: jnp.log(jnp.exp(x)), x)], [x], 1e-4)


SPECIALS = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3e38, 1e-45])
OPERATORS = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "divf": np.divide,
    "remf": np.fmod,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
}


@pytest.mark.parametrize("name", OPERATORS)
def test_no_constant_is_folded_by_a_rule_of_the_real_numbers(tmp_path, name):
    row, whole = "tensor<9xf32>", f"tensor<{19 * 9}xf32>"
    lines, parts = [f"%own = arith.{name} %x, %x : {row}"], ["%own"]
    want = [OPERATORS[name](SPECIALS, SPECIALS)]
    for i, constant in enumerate(SPECIALS):
        lines += [
            f"%c{i} = arith.constant dense<0x{constant.view(np.uint32):08X}> : {row}",
            f"%left{i} = arith.{name} %c{i}, %x : {row}",
            f"%right{i} = arith.{name} %x, %c{i} : {row}",
        ]
        parts += [f"%left{i}", f"%right{i}"]
        want += [OPERATORS[name](constant, SPECIALS), OPERATORS[name](SPECIALS, constant)]
    program = f"""func.func @main(%x: {row}) -> {whole} {{
        {" ".join(lines)}
        %all = tensor.concat dim(0) {", ".join(parts)} : ({", ".join([row] * 19)}) -> {whole}
        return %all : {whole}
    }}"""

    want = np.concatenate(want)
    (got,) = compile_program(tmp_path, program).run([SPECIALS], [want])
    np.testing.assert_array_equal(got, want)
    if not name.startswith(("max", "min")):  # NumPy gives either of two zeros.
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
