"""`--quantize`, `--allow-int8-activations` and `--allow-bf16`."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import compile_program, export, flatten, input_flag, tegula
from machines import ARM_LATEST, GPUS, HOST, V2, VMVX
from test_integer_products import VNNI, schedules_of

BF16 = "x86-64-v4+avx512bf16"
WIDTH = 256


def normal(rng, *shape, fan_in=1):
    return (rng.standard_normal(shape) / np.sqrt(fan_in)).astype(np.float32)


def error_of(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def perceptron(rng, rows=33, dtype=np.float32):
    weights = [normal(rng, WIDTH, WIDTH, fan_in=WIDTH).astype(dtype) for _ in range(3)]

    def function(x):
        for w in weights:
            x = jax.nn.gelu(x @ w)
        return x.astype(np.float32)

    return function, normal(rng, rows, WIDTH).astype(dtype)


def convolutions(rng):
    filters = [normal(rng, 32, size, 3, 3, fan_in=9 * size) for size in (3, 32, 32)]

    def function(x):
        for w in filters:
            x = jax.nn.relu(jax.lax.conv(x, w, (1, 1), "SAME"))
        return x

    # Each image has its own range.
    return function, normal(rng, 2, 3, 9, 20) * np.float32([1, 1e-3]).reshape(2, 1, 1, 1)


def attention(rng):
    weights = [normal(rng, 64, 64, fan_in=64) for _ in range(3)]

    def function(x):
        heads = [(x @ w).reshape(2, 101, 2, 32) for w in weights]
        return jax.nn.dot_product_attention(*heads, is_causal=True)

    return function, normal(rng, 2, 101, 64)


def run(folder, function, x, *flags, machine=HOST):
    expected = flatten(function(x))
    module = machine.compile(folder, export(function, x), flags)
    return module, module.run([x], expected)[0], expected[0]


@pytest.mark.parametrize("machine", [HOST, V2, ARM_LATEST, VMVX, *GPUS], ids=str)
@pytest.mark.parametrize("make", [perceptron, convolutions, attention])
@pytest.mark.parametrize(
    ("flag", "bound"), [("--quantize=int8", 0.03), ("--quantize=int4", 0.2), ("--allow-bf16", 0.01)]
)
def test_results_stay_close(tmp_path, rng, machine, make, flag, bound):
    _, actual, expected = run(tmp_path, *make(rng), flag, machine=machine)
    for got, want in zip(actual, expected, strict=True):
        assert error_of(got, want) < 2 * bound
    assert error_of(actual, expected) < bound


@pytest.mark.parametrize("rows", [1, 33])
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
@pytest.mark.parametrize(("kind", "bits"), [("int8", 8), ("int4", (2 * 4.25 + 8) / 3)])
def test_weights_take_their_bits(tmp_path, rng, rows, dtype, kind, bits):
    module, actual, expected = run(tmp_path, *perceptron(rng, rows, dtype), f"--quantize={kind}")
    assert error_of(actual, expected) < 0.2
    assert module.path.stat().st_size < 3 * WIDTH**2 * bits / 8 + 50_000


@pytest.mark.parametrize("make", [perceptron, convolutions])
@pytest.mark.parametrize("kind", ["int8", "int4"])
def test_products_become_integer(tmp_path, rng, make, kind):
    flags = [f"--quantize={kind}", f"--target={VNNI}"]
    schedules = schedules_of(compile_program(tmp_path, export(*make(rng)), flags))
    assert "vpdpbusd" in schedules
    assert schedules.count("multiply_add") == (make is convolutions)


@pytest.mark.parametrize("make", [perceptron, convolutions, attention])
def test_products_become_bf16_only_where_that_is_faster(tmp_path, rng, make):
    program = export(*make(rng))
    schedules = schedules_of(
        compile_program(tmp_path, program, ["--allow-bf16", f"--target={BF16}"])
    )
    assert "vdpbf16ps" in schedules
    assert "multiply_add" not in schedules

    plain = compile_program(tmp_path, program, ["--target=x86-64-v3"]).path.read_bytes()
    allowed = compile_program(tmp_path, program, ["--target=x86-64-v3", "--allow-bf16"])
    assert allowed.path.read_bytes() == plain


def test_nothing_is_narrowed_unasked(tmp_path, rng):
    function, x = perceptron(rng)
    for flags in [[], ["--allow-int8-activations"]]:
        _, actual, expected = run(tmp_path, function, x, *flags)
        assert error_of(actual, expected) < 1e-6


def test_activations_meet_weights_that_are_integers_already(tmp_path, rng):
    codes, scales = rng.integers(-127, 128, (WIDTH, 96), np.int8), normal(rng, 96)

    def function(x):
        return x @ (jnp.asarray(codes).astype(np.float32) * scales)

    x = normal(rng, 20, WIDTH)
    module, actual, expected = run(tmp_path, function, x)
    assert "_dot" not in schedules_of(module)
    module, actual, expected = run(tmp_path, function, x, "--allow-int8-activations")
    assert "_dot" in schedules_of(module)
    assert 1e-4 < error_of(actual, expected) < 0.01


@pytest.mark.parametrize(("kind", "steps", "group"), [("int8", 127, WIDTH), ("int4", 7, 32)])
def test_scales_beat_those_of_the_largest_weight(tmp_path, rng, kind, steps, group):
    w = normal(rng, WIDTH, 64)
    groups = w.reshape(-1, group, 64)
    scale = np.abs(groups).max(axis=1, keepdims=True) / steps
    naive = error_of(np.round(groups / scale) * scale, groups)

    # The rows of an identity lose nothing, so its product shows the weights.
    _, actual, _ = run(tmp_path, lambda x: x @ w, np.eye(WIDTH, dtype="f"), f"--quantize={kind}")
    assert 0 < error_of(actual, w) < 0.99 * naive


@pytest.mark.filterwarnings("ignore:invalid value")
def test_rows_keep_their_own_ranges_and_oddities(tmp_path, rng):
    w, x = normal(rng, WIDTH, 64), normal(rng, 16, WIDTH)
    w[:, 5] = 0
    w[3, 9] = np.nan
    x[0], x[1], x[2], x[3] = 0, x[1] * 1e30, x[2] * 1e-30, -np.abs(x[3])
    x[4, 7], x[5, 7] = np.nan, np.inf
    _, actual, expected = run(tmp_path, lambda x: x @ w, x, "--quantize=int8")

    assert (np.isfinite(actual) == np.isfinite(expected)).all()
    actual, expected = (np.delete(y, 9, axis=1).astype(np.float64) for y in (actual, expected))
    assert not actual[0].any()
    assert not actual[6:, 5].any()
    for row in (1, 2, 3, 6):
        assert error_of(actual[row], expected[row]) < 0.02


@pytest.mark.parametrize("is_tied", [False, True])
@pytest.mark.parametrize(("kind", "error", "size"), [("int8", 0.02, 1.3), ("int4", 0.04, 0.9)])
def test_tables_are_stored_once_and_never_widened(tmp_path, rng, is_tied, kind, error, size):
    table = jnp.asarray(normal(rng, 4096, 128))

    def function(tokens):
        return table[tokens] @ table.T if is_tied else table[tokens]

    module, actual, expected = run(tmp_path, function, np.int32([5, 4095, 0]), f"--quantize={kind}")
    assert error_of(actual, expected) < error
    assert module.path.stat().st_size < size * table.size
    assert not re.search(r"transients: [\d.]+ MiB", tegula("inspect", module.path).stdout)


@pytest.mark.parametrize("is_external", [False, True])
def test_parameters_from_a_file(tmp_path, rng, is_external):
    w, x = normal(rng, WIDTH, WIDTH), normal(rng, 20, WIDTH)
    save_file({"w": w}, tmp_path / "weights.safetensors")
    parameters = [f"--parameters={tmp_path / 'weights.safetensors'}"]
    flags = ["--quantize=int8", *parameters, *(["--external-parameters"] if is_external else [])]
    module = compile_program(tmp_path, export(lambda x, w: x @ w, x, w, route="exported"), flags)
    (actual,) = module.run([x], [x], parameters if is_external else [])
    assert 1e-3 < error_of(actual, x @ w) < 0.02


def test_any_number_of_rows(tmp_path, rng):
    function, _ = perceptron(rng)
    rows = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b, n"), WIDTH), np.float32)
    module = compile_program(
        tmp_path, export(function, rows, route="exported"), ["--quantize=int8"]
    )
    assert "_dot" in schedules_of(module)
    for x in (normal(rng, 1, 1, WIDTH), normal(rng, 3, 50, WIDTH)):
        assert error_of(module.run([x], [x])[0], function(x)) < 0.03


def test_says_what_was_done(tmp_path, rng):
    (tmp_path / "model.mlir").write_bytes(export(*perceptron(rng)))
    flags = ["--quantize=int4", f"--target={VNNI}", "-o", tmp_path / "model.tgm"]
    notes = tegula("compile", tmp_path / "model.mlir", *flags).stderr
    assert "products with int4 weights and int8 activations in groups: 2" in notes
    assert "products with int6 weights and int8 activations in groups: 1" in notes


@pytest.mark.parametrize("make", [perceptron, convolutions, attention])
@pytest.mark.parametrize("flag", ["--quantize=int8", "--quantize=int4", "--allow-bf16"])
def test_verify_finds_no_fault(tmp_path, rng, make, flag):
    function, x = make(rng)
    (tmp_path / "model.mlir").write_bytes(export(function, x))
    verdict = tegula("verify", tmp_path / "model.mlir", flag, input_flag(x, tmp_path / "x")).stdout
    assert "no fault" in verdict


def test_verify_names_the_layer_that_lost_most(tmp_path, rng):
    first, second, third = (normal(rng, WIDTH, WIDTH) for _ in range(3))
    x = normal(rng, 20, WIDTH)
    # One input that is never on has huge weights, which take the range of the second layer.
    first[:, 0], second[0] = 0, 300

    (tmp_path / "model.mlir").write_bytes(export(lambda x: x @ first @ second @ third, x))
    flags = ["--quantize=int8", input_flag(x, tmp_path / "x")]
    verdict = tegula("verify", tmp_path / "model.mlir", *flags).stdout
    losses = re.findall(r"([\d.]+)%  (result|layer) (\d)", verdict)
    assert [what for _, *what in losses[:2]] == [["result", "0"], ["layer", "1"]]
    assert float(losses[1][0]) > 20 * float(losses[2][0]) > 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--quantize=int3"], "int3 not in {int8,int4}"),
        (["--quantize=int8", "--compile-from=graph"], "resumes after the step that quantizes"),
    ],
)
def test_bad_flags(tmp_path, flags, message):
    (tmp_path / "model.mlir").write_bytes(export(jnp.negative, np.float32(1)))
    flags = [*flags, "-o", tmp_path / "model.tgm"]
    assert message in tegula("compile", tmp_path / "model.mlir", *flags, exit_code=2).stderr
