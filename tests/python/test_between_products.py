"""What lies between the products of a quantized network: requantizing, tables and pooling."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import compile_program, export, flatten, tegula
from machines import ARM, GPUS, HOST, V2, VMVX, Machine
from test_integer_products import codes, form_of, quantized, real, schedules_of, together

V3 = Machine("x86-64-v3")
MACHINES = [HOST, V2, V3, ARM, VMVX, *GPUS]


def quantize(x, scale, zero, dtype):
    limits = np.iinfo(dtype)
    return jnp.clip(jnp.round(x / scale) + zero, limits.min, limits.max).astype(dtype)


def layer(dtype, zero, scale=0.004, residual=False, relu=False, bias_size=0.1):
    def make(rng):
        x, real_x = quantized(rng, "uint8", 50, 64)
        w, real_w = quantized(rng, "int8", 64, 70, axis=1, symmetric=True)
        skipped, real_skipped = quantized(rng, "int8", 50, 70)
        bias = (rng.standard_normal(70) * bias_size).astype(np.float32)

        def function(x, skipped):
            y = real_x(x) @ real_w(w) + bias
            y = y + real_skipped(skipped) if residual else y
            return quantize(jax.nn.relu(y) if relu else y, scale, zero, dtype)

        return function, [x, skipped]

    return make


LAYERS = {
    "unsigned": layer("uint8", 131),
    "signed": layer("int8", -7),
    "relu": layer("uint8", 20, relu=True),
    "residual": layer("int8", 3, residual=True),
}
# Their constants are too large to be merged.
EXTREME_LAYERS = {
    "tiny scale": layer("uint8", 128, scale=1e-30),
    "huge bias": layer("int8", 0, bias_size=1e9),
}


def run_together(folder, rng, machine, cases):
    program, arguments = together(rng, cases)
    expected = flatten(program(arguments))
    module = machine.compile(folder, export(program, arguments, route="exported"))
    return zip(module.run(flatten(arguments), expected), expected, strict=True)


def assert_all_but_ties_equal(actual, expected):
    steps = np.abs(actual.astype(int) - expected.astype(int))
    assert steps.max() <= 1
    assert steps.mean() < 0.002


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_requantized_results(tmp_path, rng, machine):
    cases = (LAYERS | EXTREME_LAYERS).values()
    for actual, expected in run_together(tmp_path, rng, machine, cases):
        assert_all_but_ties_equal(actual, expected)


@pytest.mark.parametrize("name", LAYERS | EXTREME_LAYERS)
def test_requantizing_is_one_multiply_add(tmp_path, rng, name):
    function, arguments = (LAYERS | EXTREME_LAYERS)[name](rng)
    graph = form_of(tmp_path, export(function, *arguments), "graph")
    assert ("tg.bounds" in graph) == (name in LAYERS)


def activation(function, dtype):
    def make(rng):
        x = rng.permutation(np.arange(3 * 347)).astype(dtype).reshape(3, 347)
        return (lambda x: quantize(function(real(x, 9, 0.031)), 0.0173, 11, dtype)), [x]

    return make


ACTIVATIONS = [activation(jax.nn.silu, "uint8"), activation(jax.nn.gelu, "int8")]


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_functions_of_a_byte(tmp_path, rng, machine):
    for actual, expected in run_together(tmp_path, rng, machine, ACTIVATIONS):
        assert_all_but_ties_equal(actual, expected)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("x86-64-v2", "pshufb"),
        ("x86-64-v3", "vpshufb"),
        ("x86-64-v4+avx512vbmi", "vperm[it]2b"),
        ("aarch64", "tbx"),
    ],
)
def test_a_table_is_looked_up_in_registers(tmp_path, rng, target, instruction):
    function, arguments = ACTIVATIONS[0](rng)
    (tmp_path / "model.mlir").write_bytes(export(function, *arguments))
    flags = [f"--target={target}", "--print-assembly", "-o", tmp_path / "model.tgm"]
    printed = tegula("compile", tmp_path / "model.mlir", *flags)
    assembly = printed.stdout + printed.stderr
    assert re.search(rf"\s{instruction}\s", assembly)
    assert not re.search(r"\s(v?mulps|fmul)\s", assembly)


def pooling(dtype, scale, padding="SAME"):
    def make(rng):
        def function(x):
            window, strides = (1, 3, 3, 1), (1, 2, 2, 1)
            image = real(x, 5, scale)
            return jax.lax.reduce_window(image, -np.inf, jax.lax.max, window, strides, padding)

        return function, [codes(rng, dtype, 2, 13, 23, 40)]

    return make


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_pooled_results(tmp_path, rng, machine):
    only_padding = [(0, 0), (4, 4), (0, 0), (0, 0)]
    cases = [pooling("uint8", 0.1), pooling("int8", -0.1), pooling("int8", 0.1, only_padding)]
    for actual, expected in run_together(tmp_path, rng, machine, cases):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)


def test_pooling_compares_codes_of_neighbouring_windows_together(tmp_path, rng):
    function, arguments = pooling("uint8", 0.1)(rng)
    program = export(function, *arguments)
    assert "arith.maxsi" in form_of(tmp_path, program, "graph")
    assert "windows" in schedules_of(compile_program(tmp_path, program))
