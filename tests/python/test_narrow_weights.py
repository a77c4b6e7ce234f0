"""Weights that stay narrow in memory, and products of small integers."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, check_against_jax, compile_program, export, tegula

# Neither is a multiple of a register tile, and together they are large enough to be prefetched.
COLUMNS, DEPTH = 523, 384
# One tile that reads several panels, one that reads one, and enough to widen into scratch.
ROWS = [1, 5, 37]


def integers(rng, dtype, shape):
    limits = jnp.iinfo(dtype)
    return jnp.asarray(rng.integers(limits.min, limits.max + 1, shape).astype(dtype))


def floats(rng, *shape, scale=1.0):
    return (scale * rng.normal(size=shape)).astype(np.float32)


def widened(x):
    return x.astype(jnp.float32)


def narrow_floats(dtype):
    def make(rng):
        weights = jnp.asarray(floats(rng, DEPTH, COLUMNS, scale=0.1)).astype(dtype)
        return lambda: widened(weights)

    return make


def per_tensor(rng):
    codes = integers(rng, jnp.int8, (DEPTH, COLUMNS))
    return lambda: widened(codes) * 0.001


def per_channel(dtype):
    def make(rng):
        codes, scales = integers(rng, dtype, (DEPTH, COLUMNS)), floats(rng, COLUMNS, scale=0.001)
        return lambda: scales * widened(codes)

    return make


def per_input(rng):
    codes, scales = integers(rng, jnp.int8, (DEPTH, COLUMNS)), floats(rng, DEPTH, 1, scale=0.001)
    return lambda: widened(codes) * scales


def transposed_groups(dtype, group):
    def make(rng):
        codes = integers(rng, dtype, (COLUMNS, DEPTH // group, group))
        scales = floats(rng, COLUMNS, DEPTH // group, 1, scale=0.002)
        return lambda: (widened(codes) * scales).reshape(COLUMNS, DEPTH).T

    return make


def repeated_scales_and_zero_points(rng):
    codes = integers(rng, jnp.uint4, (DEPTH, COLUMNS))
    zeros = integers(rng, jnp.uint4, (DEPTH // 64, COLUMNS))
    scales = floats(rng, DEPTH // 64, COLUMNS, scale=0.01)

    def weights():
        steps = codes.astype(jnp.int8) - jnp.repeat(zeros, 64, axis=0).astype(jnp.int8)
        return widened(steps) * jnp.repeat(scales, 64, axis=0)

    return weights


def groups_with_minima(rng):
    codes = integers(rng, jnp.uint4, (DEPTH // 32, 32, COLUMNS))
    scales, minima = (
        jnp.asarray(floats(rng, DEPTH // 32, 1, COLUMNS, scale=0.01), jnp.float16) for _ in range(2)
    )
    return lambda: (widened(codes) * widened(scales) + widened(minima)).reshape(DEPTH, COLUMNS)


def sliced(rng):
    codes = integers(rng, jnp.int4, (DEPTH, 2 * COLUMNS))
    scales = floats(rng, 2 * COLUMNS, scale=0.01)
    return lambda: (widened(codes) * scales)[:, COLUMNS:]


# Each has a maker of a function that gives [DEPTH, COLUMNS], and the bits stored for a weight.
SPELLINGS = {
    "bf16": (narrow_floats(jnp.bfloat16), 16),
    "f16": (narrow_floats(jnp.float16), 16),
    "f8": (narrow_floats(jnp.float8_e4m3fn), 8),
    "int8 per tensor": (per_tensor, 8),
    "int8 per channel": (per_channel(jnp.int8), 8),
    "uint8 per channel": (per_channel(jnp.uint8), 8),
    "int8 per input": (per_input, 8),
    "int8 groups": (transposed_groups(jnp.int8, 32), 9),
    "int4 per channel": (per_channel(jnp.int4), 4),
    "int4 groups": (transposed_groups(jnp.int4, 32), 5),
    "int4 long groups": (transposed_groups(jnp.int4, 192), 5),
    "int4 groups that fill no bundle": (transposed_groups(jnp.int4, 12), 7),
    "uint4 zero points": (repeated_scales_and_zero_points, 5),
    "uint4 minima": (groups_with_minima, 5),
    "int4 slice": (sliced, 4),
}


def check(folder, function, *arguments, **options):
    """Compares with JAX, and returns the bytes of the module's tensor constants."""
    check_against_jax(folder, function, *arguments, **options)
    graph = tegula("compile", folder / "program.mlir", "--compile-to=graph", "-o", "-").stdout
    types = re.findall(r"arith\.constant dense_resource<\w+> : tensor<([\dx]+)x[a-z]+(\d+)", graph)
    sizes = [np.prod([*map(int, shape.split("x"))]) * max(int(bits), 8) for shape, bits in types]
    return sum(sizes) // 8


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_weights_stay_narrow(tmp_path, rng, spelling, rows):
    make, bits = SPELLINGS[spelling]
    weights = make(rng)
    stored = check(tmp_path, lambda x: x @ weights(), floats(rng, rows, DEPTH))
    assert 0.7 <= stored / (COLUMNS * DEPTH * bits / 8) <= 1.1


@pytest.mark.parametrize("target", ["x86-64-v2", "x86-64-v3"])
def test_dynamic_rows(tmp_path, rng, target):
    weights = transposed_groups(jnp.int4, 32)(rng)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"n, {DEPTH}"), np.float32)
    program = export(lambda x: x @ weights(), shape, route="exported")
    module = compile_program(tmp_path, program, [f"--target={target}"])
    for rows in ROWS:
        x = floats(rng, rows, DEPTH)
        expected = [np.asarray(x @ weights())]
        assert_matches(module.run([x], expected), expected)


def test_groups_contracted_without_a_reshape(tmp_path, rng):
    codes, scales = integers(rng, jnp.int4, (100, 6, 32)), floats(rng, 100, 6, 1, scale=0.01)

    def product(x):
        return jnp.einsum("mgk,ngk->mn", x, widened(codes) * scales)

    assert check(tmp_path, product, floats(rng, 2, 6, 32)) < codes.size


def test_groups_of_columns_are_right(tmp_path, rng):
    codes, scales = integers(rng, jnp.int8, (64, 5, 12)), floats(rng, 64, 5, 1, scale=0.01)
    check(tmp_path, lambda x: x @ (widened(codes) * scales).reshape(64, 60), floats(rng, 3, 64))


def test_reversed_weights_are_right(tmp_path, rng):
    codes, scales = integers(rng, jnp.int4, (64, 40)), floats(rng, 40, scale=0.01)
    check(tmp_path, lambda x: x @ (widened(codes) * scales)[::-1, ::-1], floats(rng, 3, 64))


def test_quantized_convolution(tmp_path, rng):
    codes, scales = integers(rng, jnp.int4, (5, 5, 16, 32)), floats(rng, 32, scale=0.01)

    def convolve(x):
        return jax.lax.conv_general_dilated(
            x, widened(codes) * scales, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    assert check(tmp_path, convolve, floats(rng, 1, 9, 9, 16)) < codes.size


@pytest.mark.parametrize("picks_first", [True, False])
@pytest.mark.parametrize(("dtype", "bits"), [(jnp.int8, 9), (jnp.int4, 5)])
def test_tied_embedding_is_stored_once(tmp_path, rng, dtype, bits, picks_first):
    codes = integers(rng, dtype, (COLUMNS, DEPTH // 32, 32))
    scales = jnp.asarray(floats(rng, COLUMNS, DEPTH // 32, 1, scale=0.002))

    def model(ids):
        table = (widened(codes) * scales).reshape(COLUMNS, DEPTH)
        rows = (widened(codes[ids]) * scales[ids]).reshape(-1, DEPTH) if picks_first else table[ids]
        return rows, rows @ table.T

    stored = check(tmp_path, model, np.array([0, 17, COLUMNS - 1], np.int32))
    assert stored <= 1.1 * COLUMNS * DEPTH * bits / 8


def test_uniform_dequantize(tmp_path, rng):
    codes = rng.integers(-8, 8, (64, 40))
    scales, zeros = rng.integers(1, 64, 40) / 256, rng.integers(-3, 4, 40)
    parameters = ", ".join(f"{scale}:{zero}" for scale, zero in zip(scales, zeros, strict=True))
    quantized = f"tensor<64x40x!quant.uniform<i4:f32:1, {{{parameters}}}>>"
    program = f"""
      func.func @main(%x: tensor<2x64xf32>) -> tensor<2x40xf32> {{
        %q = "stablehlo.constant"() {{value = dense<{codes.tolist()}> : tensor<64x40xi4>}}
            : () -> {quantized}
        %w = stablehlo.uniform_dequantize %q : ({quantized}) -> tensor<64x40xf32>
        %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
            : (tensor<2x64xf32>, tensor<64x40xf32>) -> tensor<2x40xf32>
        return %y : tensor<2x40xf32>
      }}"""
    x = floats(rng, 2, 64)
    expected = [(x @ ((codes - zeros) * scales)).astype(np.float32)]
    assert_matches(compile_program(tmp_path, program).run([x], expected), expected)
    graph = tegula("compile", tmp_path / "program.mlir", "--compile-to=graph", "-o", "-").stdout
    assert "codes_in_bundle = 8" in graph


def integer_product(x, y):
    return jnp.matmul(x, y, preferred_element_type=jnp.int32)


@pytest.mark.parametrize("shape", [(1, 600, 70), (7, 34, 9), (40, 1100, 50), (13, 33, 20)])
@pytest.mark.parametrize(
    ("left", "right"),
    [("int8", "int8"), ("uint8", "int8"), ("int16", "int16"), ("uint16", "int8"), ("int8", "int4")],
)
def test_integer_products_are_exact(tmp_path, rng, left, right, shape):
    rows, depth, columns = shape
    x = np.array(integers(rng, jnp.dtype(left), (rows, depth)))
    y = np.array(integers(rng, jnp.dtype(right), (depth, columns)))
    x[0], y[:, 0] = jnp.iinfo(x.dtype).min or jnp.iinfo(x.dtype).max, jnp.iinfo(y.dtype).min

    def products(x, variable, transposed):
        sides = (jnp.asarray(y), variable, transposed.T)
        return [x.astype(jnp.int32) @ side.astype(jnp.int32) for side in sides]

    check_against_jax(tmp_path, products, x, y, np.ascontiguousarray(y.T))


def test_integer_product_with_a_zero_point(tmp_path, rng):
    x, y = integers(rng, jnp.uint8, (20, 96)), integers(rng, jnp.int8, (96, 48))
    check_against_jax(tmp_path, lambda x: (x.astype(jnp.int32) - 131) @ y.astype(jnp.int32), x)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v2", "pmaddwd"),
        ("x86-64-v3", "vpmaddwd"),
        ("x86-64-v3+avxvnni", "vpdpbusd"),
        ("x86-64-v4+avx512vnni", "vpdpbusd"),
    ],
)
def test_integer_dot_instructions(tmp_path, rng, target, instruction):
    x, y = integers(rng, jnp.int8, (48, 256)), integers(rng, jnp.int8, (256, 64))
    source = tmp_path / "program.mlir"
    source.write_bytes(export(lambda x: integer_product(x, y), x))
    process = tegula(
        "compile", source, f"--target={target}", "--print-assembly", "-o", tmp_path / "module.tgm"
    )
    assembly = process.stdout + process.stderr
    assert instruction in assembly
    assert "pmulld" not in assembly
