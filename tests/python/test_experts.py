"""Weights that a product picks from a stack are read where they lie, packed and narrow."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import compile_program, export, tegula
from machines import GPUS, HOST, V2, VMVX
from test_block_types import INTEGERS, assert_near, roundable, weights_in

EXPERTS, OUTPUTS, DEPTH = 12, 80, 256
CHOSEN = np.array([11, 0, 4, 4], np.int32)


def experts(stack, chosen, x):
    return jnp.einsum("brk,bnk->brn", x, jnp.asarray(stack)[chosen].astype(x.dtype))


def assert_nothing_is_copied(module, bits):
    """Gives the products' schedules."""
    described = json.loads(tegula("inspect", module.path, "--json").stdout)
    function = described["functions"][0]
    assert function["transient_bytes"] < OUTPUTS * DEPTH * 2
    assert function["weight_and_state_bytes"] <= 1.25 * EXPERTS * OUTPUTS * DEPTH * bits / 8
    return " ".join(described["variants"][0]["schedules"])


@pytest.mark.parametrize("machine", [HOST, VMVX, *GPUS], ids=str)
@pytest.mark.parametrize(
    ("dtype", "rows"), [(jnp.float32, 1), (jnp.bfloat16, 1), (jnp.bfloat16, 16)]
)
def test_floats(tmp_path, rng, machine, dtype, rows):
    stack = rng.standard_normal((EXPERTS, OUTPUTS, DEPTH)).astype(dtype)
    inputs = [CHOSEN, roundable(rng, len(CHOSEN), rows, DEPTH)]
    module = machine.compile(tmp_path, export(lambda *x: experts(stack, *x), *inputs))
    expected = [np.asarray(experts(stack, *inputs))]
    assert_near(module.run(inputs, expected), expected)
    if machine is not VMVX:
        assert_nothing_is_copied(module, 8 * stack.itemsize)


@pytest.mark.parametrize("machine", [HOST, V2], ids=str)
@pytest.mark.parametrize("flags", [[], [INTEGERS]], ids=["floats", "integers"])
@pytest.mark.parametrize("rows", [1, 16])
def test_blocks(tmp_path, rng, machine, flags, rows):
    file, weights = weights_in(tmp_path, rng, ["Q4_K"], EXPERTS, OUTPUTS, DEPTH)
    inputs = [CHOSEN, roundable(rng, len(CHOSEN), rows, DEPTH)]
    program = export(
        lambda weights, *x: experts(weights["Q4_K"], *x), weights, *inputs, route="exported"
    )
    module = machine.compile(tmp_path, program, [file, *flags])
    expected = [np.asarray(experts(weights["Q4_K"], *inputs))]
    assert_near(module.run(inputs, expected), expected)
    assert ("group_dot" in assert_nothing_is_copied(module, 4.5)) == bool(flags)


@pytest.mark.parametrize(("kind", "bits", "error"), [("int8", 8, 0.02), ("int4", 4.5, 0.15)])
def test_quantized_for_any_batch(tmp_path, rng, kind, bits, error):
    stack = rng.standard_normal((EXPERTS, OUTPUTS, DEPTH)).astype(jnp.bfloat16)
    inputs = [CHOSEN, roundable(rng, len(CHOSEN), 16, DEPTH)]
    (tiles,) = jax.export.symbolic_shape("tiles")
    shapes = [jax.ShapeDtypeStruct((tiles, *x.shape[1:]), x.dtype) for x in inputs]
    program = export(lambda *x: experts(stack, *x), *shapes, route="exported")
    flags = [f"--quantize={kind}", "--target=x86-64-v2"]
    module = compile_program(tmp_path, program, flags)
    expected = [np.asarray(experts(stack, *inputs))]
    assert_near(module.run(inputs, expected), expected, error)

    flags += ["--input-shape=0=4", f"--input-shape=1=4x16x{DEPTH}"]
    assert "group_dot" in assert_nothing_is_copied(compile_program(tmp_path, program, flags), bits)
    tegula("verify", tmp_path / "program.mlir", *flags)
