"""Every format that a model may come in, as its real exporter writes it."""

import io
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib.mlir.dialects import stablehlo

from harness import (
    ROUTES,
    TEGULA,
    assert_matches,
    check_against_jax,
    compile_program,
    flatten,
    lower,
    tegula,
    tensor_type,
)

EXPORTS = Path(__file__).parent / "exports"


def recorded_calls(name):
    """The (arguments, results) of each call that a script in exports/ recorded."""
    arrays = np.load(EXPORTS / f"{name}.npz")
    for call in sorted({key.split(".")[0] for key in arrays}):
        yield [
            [arrays[key] for key in arrays if key.startswith(f"{call}.{role}.")]
            for role in ("argument", "result")
        ]


@pytest.mark.parametrize("path", sorted(EXPORTS.glob("*.mlir*")), ids=lambda path: path.name)
def test_matches_the_framework_that_exported_it(tmp_path, path):
    module = compile_program(tmp_path, path.read_bytes())
    for arguments, results in recorded_calls(path.stem):
        assert_matches(module.run(arguments, results), results, tolerance=1e-5)


@pytest.mark.parametrize("name", ["torch_transformer", "tensorflow_classifier"])
def test_input_shape_fixes_a_dynamic_size(tmp_path, name):
    (arguments, results), (others, _), *_ = recorded_calls(name)
    flags = [f"--input-shape={i}={'x'.join(map(str, x.shape))}" for i, x in enumerate(arguments)]
    module = compile_program(tmp_path, (EXPORTS / f"{name}.mlir").read_bytes(), flags)

    assert_matches(module.run(arguments, results), results, tolerance=1e-5)
    refusal = tegula("run", module.path, *module.input_flags(others), exit_code=2)
    assert "argument 0" in refusal.stderr


@pytest.mark.parametrize("token", [-1, 11])
def test_an_assertion_on_each_element_fails_the_call(tmp_path, token):
    module = compile_program(tmp_path, (EXPORTS / "torch_transformer.mlir").read_bytes())
    tokens = np.array([[0, 1, 2, 3, 4], [5, 6, token, 8, 9]], np.int64)
    refusal = tegula("run", module.path, *module.input_flags([tokens]), exit_code=2)
    assert ("larger or equal to 0" if token < 0 else "smaller than dim size") in refusal.stderr


def many_attributes(rng):
    """A function whose ops have every kind of attribute, and its arguments."""
    filters = rng.standard_normal((3, 3, 2, 20), np.float32)
    mask = rng.random(1300) < 0.5

    def function(images, indices):
        layout = ("NHWC", "HWIO", "NHWC")
        y = lax.conv_general_dilated(images, filters, (2, 1), "SAME", dimension_numbers=layout)
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 1, 2, 1), "SAME")
        y = jnp.pad(y[:, ::-1, 1:], 1).transpose(0, 2, 1, 3).reshape(4, -1)
        y = lax.fori_loop(0, indices[2], lambda _, x: jnp.tanh(x), y)
        return (
            jnp.matmul(y, y.T, precision="highest")[indices],
            y.at[indices].add(1),
            jnp.sort(y)[:, :3],
            jnp.fft.rfft(y[:, :8]),
            jnp.where(mask, y[1, 30], 0),
            images.astype(jnp.float8_e5m2).astype(jnp.float32),
        )

    return function, (rng.standard_normal((2, 6, 6, 2), np.float32), np.int32([1, 0, 3]))


@pytest.mark.parametrize("version", ["plain", "generic", "0.9.0", "0.15.0", "1.0.0", "1.9.0"])
def test_bytecode_of_any_version(tmp_path, rng, version):
    function, arguments = many_attributes(rng)
    source = lower(jax.jit(function), *arguments).compiler_ir()
    if version == "plain":
        source.operation.write_bytecode(stream := io.BytesIO())
        program = stream.getvalue()
    elif version == "generic":
        program = source.operation.get_asm(print_generic_op_form=True)
    else:
        program = stablehlo.serialize_portable_artifact_str(str(source), version)

    expected = flatten(jax.jit(function)(*arguments))
    assert_matches(compile_program(tmp_path, program).run(arguments, expected), expected)


def test_plain_bytecode_with_chlo(tmp_path, rng):
    def function(x):
        return *lax.top_k(x, 3), lax.erf(x)

    x = rng.standard_normal((2, 9), np.float32)
    jax.jit(function).lower(x).compiler_ir().operation.write_bytecode(stream := io.BytesIO())
    expected = flatten(function(x))
    assert_matches(compile_program(tmp_path, stream.getvalue()).run([x], expected), expected)


@pytest.mark.parametrize("route", ROUTES)
def test_sharding_on_one_device(tmp_path, rng, route):
    mesh = Mesh(np.array(jax.devices()[:1]), ("x",))
    split, whole = PartitionSpec("x"), PartitionSpec()

    def function(x):
        x = lax.with_sharding_constraint(x * 2, NamedSharding(mesh, split))
        total = jax.shard_map(
            lambda y: lax.psum(y, "x"), mesh=mesh, in_specs=split, out_specs=whole
        )
        return total(x) + 1

    check_against_jax(tmp_path, function, rng.standard_normal(4, np.float32), route=route)


def test_container_restores_unused_arguments_and_chooses_the_cpu(tmp_path):
    def function(unused_first, x, unused_key, y, unused_last):
        return lax.platform_dependent(x, cpu=lambda x: x + y, default=lambda x: x - y)

    arguments = [np.int8([1]), np.float32([5]), jax.random.key(0), np.float32([2]), np.bool_(1)]
    exported = jax.export.export(jax.jit(function), platforms=["tpu", "cpu", "cuda"])(*arguments)
    module = compile_program(tmp_path, bytes(exported.serialize()))

    arguments[2] = np.zeros(2, np.uint32)
    assert module.run(arguments, [arguments[1]])[0].tolist() == [7]


def returning_constant(array, digits, as_resource=False):
    value = "dense_resource<weights>" if as_resource else f'dense<"0x{digits}">'
    resources = f'{{-# dialect_resources: {{builtin: {{weights: "0x04000000{digits}"}}}} #-}}'
    return f"""// A "quote, é and 😀 in a comment.
func.func @main() -> {tensor_type(array)} {{
  %c = stablehlo.constant {value} : {tensor_type(array)}
  return %c : {tensor_type(array)}
}}
{resources if as_resource else ""}
"""


@pytest.mark.parametrize("as_resource", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("shift", ["", " "])
def test_hex_weights_that_span_several_reads(tmp_path, rng, as_resource, encoding, shift):
    weights = rng.integers(0, 2**32, 300_001, np.uint32)
    text = shift + returning_constant(weights, weights.tobytes().hex(), as_resource)
    module = compile_program(tmp_path, text.replace("\n", "\r\n").encode(encoding))
    assert_matches(module.run([], [weights]), [weights])


@pytest.mark.parametrize("size", [3, 9, 2001])
@pytest.mark.parametrize("is_packed", [False, True])
def test_booleans_take_a_bit_or_a_byte(tmp_path, rng, size, is_packed):
    truths = np.r_[True, False, rng.random(size - 2) < 0.5]
    stored = np.packbits(truths, bitorder="little") if is_packed else truths
    module = compile_program(tmp_path, returning_constant(truths, stored.tobytes().hex()))
    assert_matches(module.run([], [truths]), [truths])


def test_narrow_integers_lose_their_upper_bits(tmp_path):
    numbers = np.arange(-8, 8, dtype=np.int8).repeat(100)
    expected = numbers.astype(ml_dtypes.int4)
    module = compile_program(tmp_path, returning_constant(expected, numbers.tobytes().hex()))
    assert module.run([], [expected])[0].tobytes() == (numbers & 0xF).tobytes()


@pytest.mark.parametrize("route", ["exported", "artifact", "serialized"])
def test_a_large_model_from_a_pipe(tmp_path, rng, route):
    weights = rng.standard_normal(400_000, np.float32)
    exported = jax.export.export(jax.jit(lambda x: x * weights))(np.float32(0))
    program = {
        "exported": exported.mlir_module().encode(),
        "artifact": exported.mlir_module_serialized,
        "serialized": bytes(exported.serialize()),
    }[route]

    result = tmp_path / "y.npy"
    command = [TEGULA, "run", "-", "--input=f32=2", f"--output=@{result}"]
    subprocess.run(command, input=program, check=True, timeout=300)
    np.testing.assert_array_equal(np.load(result), 2 * weights)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>\n<html>", "HTML"),
        (b"PK\x03\x04" + bytes(26) + b"module.fb", ".vmfb"),
        (b"\x10\x01\0\0\x08\0\0\0IREE", ".vmfb"),
        (b"\x40\0\0\0\0\0\0\0" + b'{"weight":', "safetensors"),
        (bytes(100), "not a model"),
        (b"ML\xefR\x0dStableHLO_v9.0.0\0", "StableHLO_v9.0.0"),
        (b"module attributes {a.b = " + b"[" * 1001, "limit of 1000"),
        (b'%c = stablehlo.constant dense<"0x0000', "cut short"),
    ],
)
def test_what_is_not_a_model_is_named(tmp_path, content, complaint):
    (tmp_path / "model").write_bytes(content)
    assert complaint in tegula("opt", tmp_path / "model", exit_code=2).stderr


@pytest.mark.parametrize("damage", ["a cycle", "an endless list"])
def test_damaged_types_in_an_artifact_are_refused(tmp_path, damage):
    sizes = "x".join(["7"] * 8)
    artifact = stablehlo.serialize_portable_artifact_str(
        f"func.func @main(%x: tensor<{sizes}xf32>) {{ return }}", "1.0.0"
    )
    # A ranked tensor is its code, its rank, its sizes, and the index of its element type.
    start = artifact.index(b"\x29\x11" + b"\x1d" * 8)
    if damage == "a cycle":  # One of the three types is the tensor itself.
        candidates = [(start + 10, bytes([2 * index + 1])) for index in range(3)]
    else:
        candidates = [(start + 1, b"\0" + (2**31).to_bytes(8, "little"))]

    messages = ""
    for position, patch in candidates:
        damaged = artifact[:position] + patch + artifact[position + len(patch) :]
        (tmp_path / "model").write_bytes(damaged)
        if damaged != artifact:
            messages += tegula("opt", tmp_path / "model", exit_code=2).stderr
    assert ("contains itself" if damage == "a cycle" else "cannot read this bytecode") in messages


def test_calls_that_double_the_program_at_each_level_are_refused(tmp_path):
    signature = "(tensor<f32>) -> tensor<f32>"
    functions = [
        f"""func.func {"private" if level else ""} @f{level}(%x: tensor<f32>) -> tensor<f32> {{
          %y = call @f{level + 1}(%x) : {signature}
          %z = call @f{level + 1}(%y) : {signature}
          return %z : tensor<f32>
        }}"""
        for level in range(100)
    ]
    last = "func.func private @f100(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }"
    (tmp_path / "model").write_text("\n".join([*functions, last]))
    refusal = tegula("opt", tmp_path / "model", "--import-model", exit_code=2)
    assert "with its calls inlined" in refusal.stderr
