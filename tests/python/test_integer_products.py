"""Products of quantized tensors run on their bytes, whatever lies between codes and product."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, compile_program, export, flatten, tegula
from machines import ARM, ARM_DOTPROD, ARM_LATEST, GPUS, HOST, V2, VMVX

VNNI = "x86-64-v4+avx512vnni"


def codes(rng, dtype, *shape):
    limits = jnp.iinfo(dtype)
    return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(rng, *shape):
    return rng.uniform(0.001, 0.004, shape).astype(np.float32)


def real(stored, zero, scale):
    return (jnp.asarray(stored).astype(jnp.float32) - jnp.asarray(zero).astype(jnp.float32)) * scale


def quantized(rng, dtype, *shape, axis=None, symmetric=False):
    """Codes, and the function that makes real numbers of such."""
    shared = [size if dimension == axis else 1 for dimension, size in enumerate(shape)]
    zero = np.zeros(shared, dtype) if symmetric else codes(rng, dtype, *shared)
    scale = scales(rng, *shared)
    return codes(rng, dtype, *shape), lambda stored: real(stored, zero, scale)


def matmul(left, right, rows=37, depth=72, symmetric=False):
    def make(rng):
        x, real_x = quantized(rng, left, rows, depth)
        w, real_w = quantized(rng, right, depth, 45, axis=1, symmetric=symmetric)
        return (lambda x: real_x(x) @ real_w(w)), [x]

    return make


def convolution(features, groups=1, window=3, symmetric=True, **options):
    def make(rng):
        x, real_x = quantized(rng, "uint8", 2, features, 11, 19)
        shape = (40, features // groups, window, window)
        w, real_w = quantized(rng, "int8", *shape, axis=0, symmetric=symmetric)
        settings = {"window_strides": (1, 1), "padding": [(1, 2), (2, 1)]} | options

        def function(x):
            return jax.lax.conv_general_dilated(
                real_x(x), real_w(w), feature_group_count=groups, **settings
            )

        return function, [x]

    return make


def scales_of_rows_as_arguments(rng):
    w, real_w = quantized(rng, "int8", 40, 64, axis=0)

    def function(x, zero, scale):
        return real(x, zero, scale).reshape(-1, 64) @ real_w(w).T

    return function, [
        codes(rng, "int8", 3, 9, 64),
        codes(rng, "int8", 3, 9, 1),
        scales(rng, 3, 9, 1),
    ]


def two_arguments(rng):
    x, real_x = quantized(rng, "int8", 40, 100)
    y, real_y = quantized(rng, "uint8", 35, 100, axis=0)
    return (lambda x, y: real_x(x) @ real_y(y).T), [x, y]


def weights_on_the_left(rng):
    x, real_x = quantized(rng, "uint8", 64, 50)
    w, real_w = quantized(rng, "int8", 33, 64, axis=0)
    return (lambda x: real_w(w) @ real_x(x)), [x]


def sliced_weights(rng):
    x, real_x = quantized(rng, "uint8", 20, 64)
    w, real_w = quantized(rng, "int8", 64, 120, axis=1)
    return (lambda x: [real_x(x) @ real_w(w)[:, at : at + 40] for at in (0, 80)]), [x]


def integers_less_zero_points(rng):
    w, zeros = codes(rng, "uint8", 64, 40), codes(rng, "uint8", 40)

    def function(x, zero):
        weights = jnp.asarray(w).astype(jnp.int32) - jnp.asarray(zeros).astype(jnp.int32)
        return (x.astype(jnp.int32) - zero.astype(jnp.int32)) @ weights

    return function, [codes(rng, "uint8", 21, 64), codes(rng, "uint8")]


PRODUCTS = {
    "u8 s8": matmul("uint8", "int8", symmetric=True),
    "s8 s8": matmul("int8", "int8", symmetric=True),
    "u8 u8": matmul("uint8", "uint8"),
    "s8 u8": matmul("int8", "uint8"),
    "u8 s4": matmul("uint8", jnp.int4),
    "one row": matmul("uint8", "int8", rows=1),
    "odd depth": matmul("uint8", "int8", depth=71),
    "deep": matmul("uint8", "int8", rows=14, depth=4100),
    "convolution": convolution(24),
    "filters with zero points": convolution(16, symmetric=False),
    "three features": convolution(3, window=7, window_strides=(2, 2)),
    "three features unpadded": convolution(3, window=5, padding="VALID"),
    "pointwise": convolution(20, window=1, padding="VALID"),
    "groups": convolution(16, groups=2),
    "dilated": convolution(8, rhs_dilation=(2, 2)),
    "transposed": convolution(8, lhs_dilation=(2, 2)),
    "scales of rows as arguments": scales_of_rows_as_arguments,
    "two arguments": two_arguments,
    "weights on the left": weights_on_the_left,
    "sliced weights": sliced_weights,
    "integers less zero points": integers_less_zero_points,
}
DEPTHWISE = {
    "depthwise": convolution(40, groups=40),
    "depthwise with zero points": convolution(40, groups=40, symmetric=False),
}


def schedules_of(module):
    (variant,) = json.loads(tegula("inspect", module.path, "--json").stdout)["variants"]
    return " ".join(variant["schedules"])


def together(rng, cases):
    """One program of all the cases, so that an emulator starts once."""
    made = [make(rng) for make in cases]

    def program(arguments):
        return [function(*own) for (function, _), own in zip(made, arguments, strict=True)]

    return program, [arguments for _, arguments in made]


@pytest.mark.parametrize("machine", [HOST, V2, ARM, ARM_DOTPROD, ARM_LATEST, VMVX, *GPUS], ids=str)
def test_results(tmp_path, rng, machine):
    program, arguments = together(rng, (PRODUCTS | DEPTHWISE).values())
    expected = flatten(program(arguments))
    module = machine.compile(tmp_path, export(program, arguments))
    assert_matches(module.run(flatten(arguments), expected), expected, tolerance=2e-5)


@pytest.mark.parametrize("name", PRODUCTS)
def test_takes_the_best_instruction(tmp_path, rng, name):
    function, arguments = PRODUCTS[name](rng)
    module = compile_program(tmp_path, export(function, *arguments), [f"--target={VNNI}"])
    assert "vpdpbusd" in schedules_of(module)
    assert "multiply_add" not in schedules_of(module)


@pytest.mark.parametrize("name", ["u8 s8", "convolution", "three features"])
def test_both_matrices_are_read_in_place(tmp_path, rng, name):
    function, arguments = PRODUCTS[name](rng)
    module = compile_program(tmp_path, export(function, *arguments), [f"--target={VNNI}"])
    assert "left=in_place left_lanes=one right=in_place" in schedules_of(module)


def form_of(folder, program, form, *flags):
    (folder / "program.mlir").write_bytes(program)
    return tegula("compile", folder / "program.mlir", f"--compile-to={form}", *flags).stdout


@pytest.mark.parametrize("name", DEPTHWISE)
def test_depthwise_sums_are_integers(tmp_path, rng, name):
    function, arguments = DEPTHWISE[name](rng)
    graph = form_of(tmp_path, export(function, *arguments), "graph")
    assert "arith.muli" in graph
    assert "arith.addf" not in graph


@pytest.mark.parametrize("extreme", [None, -128, 127])
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_winograd_is_exact_in_16_bits(tmp_path, rng, dtype, extreme):
    x, w = codes(rng, dtype, 2, 96, 27, 30), codes(rng, "int8", 80, 96, 3, 3)
    if extreme:
        x[:, :, :20], w[:40] = np.iinfo(dtype).max, extreme

    def function(x):
        weights = jnp.asarray(w).astype(np.int32)
        return jax.lax.conv(x.astype(np.int32) - 3, weights, (1, 1), "SAME")

    module = V2.compile(tmp_path, export(function, x))
    expected = flatten(function(x))
    np.testing.assert_array_equal(module.run([x], expected), expected)
    assert "4x4x96xi16" in form_of(tmp_path, export(function, x), "graph", f"--target={V2}")
    # The transformed filters would take 3.5 times the room of the bytes.
    assert module.path.stat().st_size < w.size + 100_000


def test_activations_stay_bytes_between_layers(tmp_path, rng):
    x, real_x = quantized(rng, "uint8", 1, 16, 48, 48)
    w, real_w = quantized(rng, "int8", 16, 16, 1, 1, axis=0, symmetric=True)

    def layer(y):
        y = jax.lax.conv(y, real_w(w), (1, 1), "VALID")
        return jnp.clip(jnp.round(y / 0.01), 0, 255).astype(jnp.uint8)

    def network(x):
        y = real(layer(real_x(x)), 0, 0.01)
        pooled = jax.lax.reduce_window(y, -np.inf, jax.lax.max, (1, 1, 3, 3), (1,) * 4, "SAME")
        return layer(real(layer(y), 0, 0.01)), pooled

    planned = form_of(tmp_path, export(network, x), "dispatched")
    kernels = [line for line in planned.splitlines() if "func.func private" in line]
    assert len(kernels) >= 3
    assert not any("48x48x16xf32>," in line.partition("->")[0] for line in kernels)
    assert sum("48xf32" in line or "48x16xf32" in line for line in kernels) <= 2


@pytest.mark.parametrize("op", ["dot_general", "convolution"])
def test_quantized_types_of_stablehlo(tmp_path, rng, op):
    x, w = codes(rng, "int8", 1, 6, 7, 64), codes(rng, "int8", 1, 1, 64, 40)
    ones = "1x1x" * (op == "convolution")
    left = "tensor<1x6x7x64x!quant.uniform<i8:f32, 0.5:-3>>"
    right = f"tensor<{ones}64x40x!quant.uniform<i8:f32, 0.25>>"
    result = "tensor<1x6x7x40x!quant.uniform<i8:f32, 256.0:5>>"
    product = {
        "dot_general": "%x, %w, contracting_dims = [3] x [0]",
        "convolution": """(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
            window = {} {batch_group_count = 1 : i64, feature_group_count = 1 : i64}""",
    }
    program = f"""func.func @main(%a: tensor<1x6x7x64xf32>) -> tensor<1x6x7x40xf32> {{
      %x = stablehlo.uniform_quantize %a : (tensor<1x6x7x64xf32>) -> {left}
      %w = stablehlo.constant() {{value = dense<"0x{w.tobytes().hex()}"> : tensor<{ones}64x40xi8>}}
        : () -> {right}
      %y = stablehlo.{op} {product[op]} : ({left}, {right}) -> {result}
      %r = stablehlo.uniform_dequantize %y : ({result}) -> tensor<1x6x7x40xf32>
      return %r : tensor<1x6x7x40xf32>
    }}"""
    a = np.asarray(real(x, -3, 0.5))
    expected = np.clip(np.round(a @ (w[0, 0] * np.float32(0.25)) / 256), -133, 122) * 256
    module = compile_program(tmp_path, program)
    assert "_dot" in schedules_of(module)
    assert np.mean(module.run([a], [expected])[0] != expected) < 0.002


def test_any_number_of_rows(tmp_path, rng):
    w, real_w = quantized(rng, "int8", 64, 40, axis=1)

    def function(x, scale):
        return real(x, np.uint8(7), scale).reshape(-1, 64) @ real_w(w)

    batch, length = jax.export.symbolic_shape("batch, length")
    types = [
        jax.ShapeDtypeStruct((batch, length, 64), np.uint8),
        jax.ShapeDtypeStruct((batch, length, 1), np.float32),
    ]
    module = compile_program(tmp_path, export(function, *types, route="exported"))
    assert "_dot" in schedules_of(module)
    for shape in [(1, 1), (3, 50)]:
        arguments = [codes(rng, "uint8", *shape, 64), scales(rng, *shape, 1)]
        expected = flatten(function(*arguments))
        assert_matches(module.run(arguments, expected), expected, tolerance=2e-5)


def extreme_scales(rng):
    x, w = codes(rng, "int8", 16, 64), codes(rng, "int8", 64, 40)
    return (lambda x: [real(x, 0, a) @ real(w, 0, 1 / a) for a in (1e36, 1e-36)]), [x]


def too_deep_for_an_i32(rng):
    x, w = np.full((9, 40000), 255, np.uint8), np.full((40000, 20), 255, np.uint8)
    return (lambda x: real(x, 0, 0.5) @ real(w, 0, 0.25)), [x]


def scales_along_the_depth(rng):
    x, real_x = quantized(rng, "uint8", 16, 64, axis=1)
    w, real_w = quantized(rng, "int8", 64, 40, axis=0)
    return (lambda x: real_x(x) @ real_w(w)), [x]


def zero_points_that_are_no_codes(rng):
    x, w = codes(rng, "int8", 16, 64), codes(rng, "int8", 64, 40)
    return (lambda x: [real(x, zero, 0.1) @ real(w, 0, 0.1) for zero in (200, 0.5)]), [x]


def padding_that_is_not_zero(rng):
    x, real_x = quantized(rng, "uint8", 16, 60)
    w, real_w = quantized(rng, "int8", 64, 40)
    return (lambda x: jnp.pad(real_x(x), [(0, 0), (1, 3)], constant_values=0.3) @ real_w(w)), [x]


def differences_that_wrap(rng):
    x, w = codes(rng, "int8", 16, 64), codes(rng, "int8", 64, 40)
    return (lambda x: real(x - np.int8(100), 0, 0.1) @ real(w, 0, 0.1)), [x]


def signed_codes_read_as_unsigned(rng):
    x, w = codes(rng, "int8", 16, 64), codes(rng, "int8", 64, 40)
    return (lambda x: real(x.astype(np.int16).astype(np.uint16), 0, 0.1) @ real(w, 0, 0.1)), [x]


@pytest.mark.parametrize(
    "make",
    [
        extreme_scales,
        too_deep_for_an_i32,
        scales_along_the_depth,
        zero_points_that_are_no_codes,
        padding_that_is_not_zero,
        differences_that_wrap,
        signed_codes_read_as_unsigned,
    ],
)
def test_what_only_looks_like_an_integer_product(tmp_path, rng, make):
    function, arguments = make(rng)
    expected = flatten(function(*arguments))
    actual = compile_program(tmp_path, export(function, *arguments)).run(arguments, expected)
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-4 * np.abs(want).max())
