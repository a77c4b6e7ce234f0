"""What StableHLO has gained since the oldest JAX that the tests run with.

exports/ has the same ops in each of the formats that the newest JAX writes.
"""

import numpy as np
import pytest

from harness import assert_matches, compile_program, tegula, tensor_type
from machines import GPUS, HOST, V2, VMVX


def program_of(operands, result, op):
    """`op` is the text between the name of the result and the types."""
    types = [tensor_type(x) for x in operands]
    arguments = ", ".join(f"%x{i}: {type_}" for i, type_ in enumerate(types))
    return f"""func.func @main({arguments}) -> {tensor_type(result)} {{
      %y = {op} : ({", ".join(types)}) -> {tensor_type(result)}
      return %y : {tensor_type(result)}
    }}"""


@pytest.mark.parametrize("machine", [HOST, V2, VMVX, *GPUS], ids=str)
def test_fma_rounds_once(tmp_path, rng, machine):
    a, b = rng.normal(size=(2, 100)).astype(np.float32)
    operands = [a, b, -(a * b)]
    residual = (a.astype(np.float64) * b + operands[2]).astype(np.float32)
    program = program_of(operands, residual, "stablehlo.fma %x0, %x1, %x2")

    [got] = machine.compile(tmp_path, program).run(operands, [residual])

    np.testing.assert_array_equal(got, residual)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex64])
@pytest.mark.parametrize("name", ["exp2", "log2"])
def test_base_two(tmp_path, name, dtype):
    x = np.array([0.25, 1, 2, 8, 3.5, 10], dtype) * dtype(1 + 1j if dtype == np.complex64 else 1)
    expected = getattr(np, name)(x)

    [got] = compile_program(tmp_path, program_of([x], x, f"stablehlo.{name} %x0")).run([x], [x])

    assert_matches([got], [expected])
    if dtype != np.complex64:
        np.testing.assert_array_equal(got[1:4], expected[1:4])


def scaled_product(config):
    return (
        "stablehlo.dot_general %x0, %x1, [%x2], contracting_dims = [1] x [0] "
        f"{{block_scaling_config = #stablehlo.block_scaling_config<rhs = <{config}>>}}"
    )


def scaled_operands(rng, blocks=3):
    return [
        rng.normal(size=(2, 96)).astype(np.float32),
        rng.integers(-128, 128, (96, 7), np.int8),
        rng.uniform(0.01, 0.02, (blocks, 7)).astype(np.float32),
    ]


def test_scales_of_blocks_with_dynamic_sizes(tmp_path, rng):
    x, codes, scales = operands = scaled_operands(rng)
    expected = x @ (codes * np.repeat(scales, 32, axis=0))
    program = program_of(operands, expected, scaled_product("scale_idx = 2"))
    module = compile_program(tmp_path, program.replace("96x", "?x").replace("<3x", "<?x"))

    assert_matches(module.run(operands, [expected]), [expected])
    refusal = tegula("run", module.path, *module.input_flags(scaled_operands(rng, 5)), exit_code=2)
    assert "whole blocks" in refusal.stderr


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("scale_idx = 1", "'scale_idx' must name an operand after the first two"),
        ("scale_idx = 2, zero_idx = 3", "'zero_idx' must name an operand"),
        ("scale_idx = 2, block_sizes = [16, 1]", "3 blocks of 16 do not cover 96 elements"),
        ("scale_idx = 2, block_sizes = [-32, 1]", "a size, stride or step of a block"),
        ("scale_idx = 2, strides = [4, 0], steps = [2, 0]", "whole strides"),
        ("scale_idx = 2, strides = [7, 0], steps = [2, 0]", "what the step leaves"),
        ("scale_idx = 2, steps = [2]", "expected 2 integers in 'steps'"),
    ],
)
def test_ill_formed_blocks_are_refused(tmp_path, rng, config, complaint):
    result = np.zeros((2, 7), np.float32)
    (tmp_path / "m").write_text(program_of(scaled_operands(rng), result, scaled_product(config)))

    assert complaint in tegula("compile", tmp_path / "m", "-o", tmp_path / "o", exit_code=2).stderr


def test_constants_that_jax_left_out_are_explained(tmp_path):
    (tmp_path / "m").write_text("""
      func.func @main(%c: tensor<2xf32> {jax.const = true}, %x: tensor<2xf32>) -> tensor<2xf32> {
        %y = stablehlo.add %c, %x : tensor<2xf32>
        return %y : tensor<2xf32>
      }""")

    warning = tegula("compile", tmp_path / "m", "-o", tmp_path / "o").stderr

    assert "JAX left 1 of the constants of @main out of this file" in warning
    assert "jax_const_0" in tegula("inspect", tmp_path / "o").stdout


def test_the_ops_that_are_read_are_listed():
    names = set(tegula("opt", "--list-ops").stdout.split())
    assert {"vhlo.dot_general_v3", "custom_call.cpu_lgamma_ffi", "onnx.Conv", "chlo.erf"} <= names
    assert "vhlo.exp2_v2" not in names
