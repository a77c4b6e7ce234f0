"""GGUF's block types stay at their size, and are multiplied in integers. The `gguf` package says
what their bytes mean."""

import json

import gguf
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest

from harness import compile_program, export, tegula
from machines import ARM, ARM_DOTPROD, GPUS, HOST, V2, VMVX, Machine, emulated_x86
from test_narrow_weights import DEPTH, SPELLINGS

# Where each type has its scales of 16 bits. Any other bytes are valid.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
    "IQ4_NL": [0],
    "IQ4_XS": [0],
    "MXFP4": [],
}
INTEGERS = "--allow-int8-activations"
VNNI = "x86-64-v4+avx512vnni"
AVX2 = Machine("x86-64-v3", runtime=emulated_x86("Haswell"))


def random_blocks(rng, name, *shape):
    weights, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    blocks = rng.integers(0, 256, (np.prod(shape) // weights, size), np.uint8)
    for start in HALVES.get(name, []):
        scales = rng.uniform(-0.01, 0.01, (len(blocks), 1)).astype(np.float16)
        blocks[:, start : start + 2] = scales.view(np.uint8)
    if name == "MXFP4":
        blocks[:, 0] = rng.integers(120, 130, len(blocks))
    return blocks.reshape(*shape[:-1], -1)


def write(path, tensors):
    """Takes each tensor's type and bytes."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, (name, blocks) in tensors.items():
        writer.add_tensor(key, blocks, raw_dtype=gguf.GGMLQuantizationType[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return f"--parameters={path}"


def weights_in(folder, rng, names, *shape):
    """The flag for a file with a tensor of each type, and the tensors' values."""
    tensors = {name: (name, random_blocks(rng, name, *shape)) for name in names}
    values = {
        name: gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
        for name, blocks in tensors.values()
    }
    return write(folder / "weights.gguf", tensors), values


def roundable(rng, *shape):
    """Activations that bytes hold exactly, with another scale for each group."""
    codes = rng.integers(-127, 128, (*shape[:-1], shape[-1] // 32, 32))
    codes[..., [3, 20]] = [127, -127]
    return (codes * 2.0 ** rng.integers(-9, -5, (*codes.shape[:-1], 1))).reshape(shape).astype("f4")


def products(weights, x):
    return [x @ weights[name].T for name in sorted(weights)]


def assert_near(actual, expected, tolerance=5e-5):
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert np.abs(got - want).max() <= tolerance * np.abs(want).max(), f"result {number}"


def check(folder, machine, function, weights, inputs, flags, shapes=None):
    program = export(function, weights, *(shapes or inputs), route="exported")
    module = machine.compile(folder, program, flags)
    expected = [np.asarray(y) for y in function(weights, *inputs)]
    assert_near(module.run(inputs, expected), expected)
    return module


def instructions_of(module):
    variant = json.loads(tegula("inspect", module.path, "--json").stdout)["variants"][0]
    words = " ".join(variant["schedules"]).split()
    return {word.removeprefix("instruction=") for word in words if word.startswith("instruction=")}


@pytest.mark.parametrize("machine", [HOST, AVX2, V2, ARM_DOTPROD], ids=str)
@pytest.mark.parametrize("rows", [1, 15])
def test_every_type_in_integers(tmp_path, rng, machine, rows):
    file, weights = weights_in(tmp_path, rng, HALVES, 75, 768)
    module = check(
        tmp_path, machine, products, weights, [roundable(rng, rows, 768)], [file, INTEGERS]
    )
    assert instructions_of(module)


@pytest.mark.parametrize("machine", [HOST, V2], ids=str)
def test_fine_weights_get_finer_activations(tmp_path, rng, machine):
    """So do a few coarse ones among them."""
    columns = {"Q8_0": 900, "Q6_K": 900, "Q3_K": 64, "IQ4_XS": 64, "Q5_1": 64}
    file, weights = weights_in(tmp_path, rng, columns, 900, 256)

    def some_products(weights, x):
        return products({name: weights[name][:count] for name, count in columns.items()}, x)

    x = rng.standard_normal((7, 256), np.float32)
    check(tmp_path, machine, some_products, weights, [x], [file, INTEGERS])


@pytest.mark.parametrize("machine", [HOST, ARM, VMVX, *GPUS], ids=str)
def test_every_type_in_floats(tmp_path, rng, machine):
    file, weights = weights_in(tmp_path, rng, HALVES, 20, 256)
    x = rng.standard_normal((2, 256), np.float32)
    check(tmp_path, machine, products, weights, [x], [file])


@pytest.mark.parametrize(
    ("target", "names", "expected"),
    [
        (VNNI, HALVES, {"vpdpbusd512"}),
        (VNNI, ["Q8_0"], {"vpdpwssd512"}),
        ("x86-64-v3+avxvnni", ["Q4_K"], {"vpdpbusd256"}),
        ("x86-64-v4", ["Q4_0"], {"pmaddubsw512"}),
        ("x86-64-v3", ["Q4_0", "Q5_K", "Q8_0"], {"pmaddubsw256", "pmaddwd256"}),
        ("aarch64+dotprod", ["Q8_0"], {"sdot"}),
    ],
)
def test_each_product_takes_the_best_instruction(tmp_path, rng, target, names, expected):
    file, weights = weights_in(tmp_path, rng, names, 64, 256)
    program = export(products, weights, roundable(rng, 1, 256), route="exported")
    module = compile_program(tmp_path, program, [file, INTEGERS, f"--target={target}"])
    variant = json.loads(tegula("inspect", module.path, "--json").stdout)["variants"][0]
    taken = [text for text in variant["schedules"] if text.startswith("product")]
    assert all("multiplier=group_dot" in text for text in taken)
    assert instructions_of(module) == expected


@pytest.mark.parametrize("flags", [[], [INTEGERS]], ids=["floats", "integers"])
def test_each_type_keeps_its_size_though_permuted_and_gathered(tmp_path, rng, flags):
    def model(weights, ids, x):
        def interleaved(w):
            return w.reshape(4, 16, 2, -1).swapaxes(1, 2).reshape(w.shape)

        names = sorted(weights)
        tied, permuted, tables = names[::3], names[1::3], names[2::3]
        return [
            *(x @ weights[name].T for name in tied),
            *(x @ interleaved(weights[name]).T for name in permuted),
            *(jnp.asarray(weights[name])[ids] for name in tied + tables),
        ]

    file, weights = weights_in(tmp_path, rng, HALVES, 128, 1280)
    inputs = [np.array([127, 0, 33], np.int32), roundable(rng, 1, 1280)]
    module = check(tmp_path, HOST, model, weights, inputs, [file, *flags])
    function = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"][0]
    assert function["weight_and_state_bytes"] <= (tmp_path / "weights.gguf").stat().st_size


def test_logits_get_finer_activations(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q6_K"], 2048, 256)
    module = check(tmp_path, V2, products, weights, [roundable(rng, 1, 256)], [file, INTEGERS])
    assert instructions_of(module) == {"pmaddubsw128", "pmaddwd128"}


def test_any_number_of_rows_with_a_deep_sum(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q4_K"], 200, 5120)
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), 5120), np.float32)
    module = compile_program(
        tmp_path, export(products, weights, shape, route="exported"), [file, INTEGERS]
    )
    for rows in (1, 5, 7, 300):
        x = roundable(rng, rows, 5120)
        expected = products(weights, x)
        assert_near(module.run([x], expected), expected)


def test_a_thin_product_is_split_along_its_depth(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q3_K", "Q4_K"], 256, 8192)
    check(tmp_path, HOST, products, weights, [roundable(rng, 1, 8192)], [file, INTEGERS])


@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_an_activation_that_is_no_number_spoils_its_row_alone(tmp_path, rng, odd):
    file, weights = weights_in(tmp_path, rng, ["Q4_0"], 64, 256)
    x = roundable(rng, 3, 256)
    x[1, 40], x[2] = odd, 0
    module = compile_program(
        tmp_path, export(products, weights, x, route="exported"), [file, INTEGERS]
    )
    (y,) = module.run([x], [np.empty((3, 64), np.float32)])
    assert np.isfinite(y).all(axis=1).tolist() == [True, False, True]
    assert not np.isfinite(y[1]).any()
    assert not y[2].any()


def test_external_blocks_must_be_of_the_type_that_was_compiled(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_0"], 64, 256)
    x = roundable(rng, 2, 256)
    program = export(products, weights, x, route="exported")
    module = compile_program(tmp_path, program, [file, INTEGERS, "--external-parameters"])
    expected = products(weights, x)
    assert_near(module.run([x], expected, [file]), expected)

    # Its blocks are as long.
    other = write(
        tmp_path / "other.gguf", {"Q4_0": ("IQ4_NL", random_blocks(rng, "IQ4_NL", 64, 256))}
    )
    process = tegula("run", module.path, other, *module.input_flags([x]), exit_code=2)
    assert "Q4_0 as 64x256xQ4_0" in process.stderr


def test_another_type_is_refused_by_name(tmp_path, rng):
    file = write(tmp_path / "w.gguf", {"w": ("IQ2_XS", random_blocks(rng, "IQ2_XS", 64, 256))})
    weights, x = {"w": np.zeros((64, 256), np.float32)}, roundable(rng, 1, 256)
    (tmp_path / "model").write_bytes(export(products, weights, x, route="exported"))
    process = tegula("compile", tmp_path / "model", file, "-o", tmp_path / "out", exit_code=2)
    assert "parameter w: its ggml type IQ2_XS is not supported" in process.stderr


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_groups_are_found_however_they_are_spelled(tmp_path, rng, spelling):
    weights, x = SPELLINGS[spelling][0](rng), roundable(rng, 3, DEPTH)
    module = V2.compile(tmp_path, export(lambda x: x @ weights(), x), [INTEGERS])
    expected = [np.asarray(x @ weights())]
    is_grouped = spelling.endswith(("groups", "zero points", "minima"))
    assert_near(module.run([x], expected), expected, 5e-5 if is_grouped else 0.05)
    assert ("group_dot" in tegula("inspect", module.path, "--json").stdout) == is_grouped


@pytest.mark.parametrize("flag", ["--memory-budget=9MiB", "--tune", "--no-fusion"])
def test_a_network_under_other_flags(tmp_path, rng, flag):
    def network(weights, x):
        return jnp.tanh(x @ weights["Q4_0"].T / 8) @ weights["Q5_K"].reshape(256, 4096).T

    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q5_K"], 4096, 256)
    x = roundable(rng, 1500 if "budget" in flag else 60, 256)
    program = export(network, weights, x, route="exported")
    module = V2.compile(tmp_path, program, [file, INTEGERS, flag])
    expected = [np.asarray(network(weights, x))]
    assert_near(module.run([x], expected), expected, 0.02)
    assert instructions_of(module) == {"pmaddubsw128"}


def test_verify_agrees(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_K", "Q5_0", "IQ4_NL"], 64, 256)
    (tmp_path / "model").write_bytes(
        export(products, weights, roundable(rng, 2, 256), route="exported")
    )
    assert (
        "int8 activations in groups" in tegula("verify", tmp_path / "model", file, INTEGERS).stdout
    )


def matmul_n_bits(rng, has_zero_points):
    """A model, its input, and ONNX Runtime's results."""
    onnxruntime = pytest.importorskip("onnxruntime")
    weights = {
        "codes": rng.integers(0, 256, (96, 8, 16), np.uint8),
        "scales": rng.uniform(0.01, 0.02, 96 * 8).astype(np.float32),
    }
    if has_zero_points:
        weights["zeros"] = rng.integers(0, 256, 96 * 4, np.uint8)
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        product (float[3, 256] x) => (float[3, 96] y) {{
            y = com.microsoft.MatMulNBits <K = 256, N = 96, bits = 4, block_size = 32>
                (x, {", ".join(weights)})
        }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())

    x, content = roundable(rng, 3, 256), model.SerializeToString()
    return content, x, onnxruntime.InferenceSession(content).run(None, {"x": x})


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_matmul_n_bits_is_grouped(tmp_path, rng, has_zero_points):
    content, x, expected = matmul_n_bits(rng, has_zero_points)
    module = V2.compile(tmp_path, content, [INTEGERS])
    assert_near(module.run([x], expected), expected)
    assert instructions_of(module) == {"pmaddubsw128"}
