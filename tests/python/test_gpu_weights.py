"""Narrow and quantized weights on GPUs, and the thin products that read them."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpu_code import find_complaints, ptx_of
from harness import assert_matches, export, flatten, needs_x64, tegula
from machines import CUDA, GPUS, VULKAN, Machine, emulated_cuda
from test_block_types import (
    HALVES,
    INTEGERS,
    assert_near,
    check,
    matmul_n_bits,
    products,
    roundable,
    weights_in,
)
from test_experts import CHOSEN, EXPERTS, OUTPUTS, assert_nothing_is_copied, experts
from test_integer_products import PRODUCTS, together
from test_narrow_weights import COLUMNS, DEPTH, SPELLINGS

on_gpus = pytest.mark.parametrize("machine", GPUS, ids=str)
few_and_many_rows = pytest.mark.parametrize(
    ("machine", "rows"),
    [(CUDA, 3), (CUDA, 19), (VULKAN, 1), pytest.param(VULKAN, 19, marks=pytest.mark.long)],
    ids=str,
)


def described(module):
    return json.loads(tegula("inspect", module.path, "--json").stdout)


def schedules_of(module):
    """Those of its products."""
    texts = described(module)["variants"][0]["schedules"]
    return [text for text in texts if text.startswith(("thin", "grouped", "block"))]


def weight_bytes(module):
    return described(module)["functions"][0]["weight_and_state_bytes"]


def assert_multiplies_integers(module, machine, rows):
    """Vulkan has no tensor cores for more rows."""
    kind = r"thin .* grouped" if rows <= 8 else "grouped" if machine is CUDA else "block"
    schedules = schedules_of(module)
    assert schedules
    assert all(re.match(kind, text) for text in schedules), schedules


@few_and_many_rows
def test_every_block_type_in_integers(tmp_path, rng, machine, rows):
    file, weights = weights_in(tmp_path, rng, HALVES, 75, 512)
    module = check(
        tmp_path, machine, products, weights, [roundable(rng, rows, 512)], [file, INTEGERS]
    )
    assert_multiplies_integers(module, machine, rows)
    assert weight_bytes(module) <= (tmp_path / "weights.gguf").stat().st_size * 96 / 75


@few_and_many_rows
def test_fine_weights_get_finer_activations(tmp_path, rng, machine, rows):
    columns = {"Q8_0": 500, "Q6_K": 500, "IQ4_XS": 64, "Q5_1": 64}
    file, weights = weights_in(tmp_path, rng, columns, 500, 256)

    def some_products(weights, x):
        return products({name: weights[name][:count] for name, count in columns.items()}, x)

    x = rng.standard_normal((rows, 256), np.float32)
    module = check(tmp_path, machine, some_products, weights, [x], [file, INTEGERS])
    assert_multiplies_integers(module, machine, rows)


def test_any_number_of_rows_and_a_depth_that_fills_no_slice(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q4_1"], 70, 352)
    shape = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("rows"), 352), np.float32)
    program = export(products, weights, shape, route="exported")
    module = CUDA.compile(tmp_path, program, [file, INTEGERS])
    assert_multiplies_integers(module, CUDA, rows=33)
    for rows in (1, 9, 33):
        x = roundable(rng, rows, 352)
        expected = products(weights, x)
        assert_near(module.run([x], expected), expected)


@pytest.mark.parametrize(("machine", "rows"), [(CUDA, 3), (CUDA, 10), (VULKAN, 3)], ids=str)
def test_an_activation_that_is_no_number_spoils_its_row_alone(tmp_path, rng, machine, rows):
    file, weights = weights_in(tmp_path, rng, ["Q4_0"], 64, 256)
    x = roundable(rng, rows, 256)
    x[0, 40], x[1, 255], x[2] = np.nan, np.inf, 0
    program = export(products, weights, x, route="exported")
    module = machine.compile(tmp_path, program, [file, INTEGERS])
    (y,) = module.run([x], [np.empty((rows, 64), np.float32)])
    assert not np.isfinite(y[:2]).any()
    assert np.isfinite(y[2:]).all()
    assert not y[2].any()


@pytest.mark.parametrize("machine", [CUDA, pytest.param(VULKAN, marks=pytest.mark.long)], ids=str)
@pytest.mark.parametrize("rows", [2, pytest.param(20, marks=pytest.mark.long)])
def test_weights_stay_narrow_however_they_are_spelled(tmp_path, rng, machine, rows):
    weights = [make(rng) for make, _ in SPELLINGS.values()]
    x = rng.standard_normal((rows, DEPTH), np.float32)

    def function(x):
        return [x @ matrix() for matrix in weights]

    module = machine.compile(tmp_path, export(function, x))
    expected = flatten(jax.jit(function)(x))
    assert_near(module.run([x], expected), expected)
    assert weight_bytes(module) <= 1.1 * COLUMNS * DEPTH * sum(b for _, b in SPELLINGS.values()) / 8
    assert all(text.startswith("thin") == (rows == 2) for text in schedules_of(module))


@on_gpus
def test_a_sum_that_overflows_before_it_is_scaled(tmp_path, machine):
    codes = jnp.asarray(np.arange(64 * 40).reshape(64, 40) % 28 + 100, jnp.int8)
    scales = jnp.asarray(np.linspace(1e-6, 2e-6, 40), np.float32)
    x = np.stack([np.full(64, 1e37, np.float32), np.ones(64, np.float32)])

    def function(x):
        return x @ (codes.astype(np.float32) * scales)

    module = machine.compile(tmp_path, export(function, x))
    expected = [np.asarray(function(x))]
    assert np.isfinite(expected[0]).all()
    assert_matches(module.run([x], expected), expected)
    assert schedules_of(module)[0].startswith("thin")


@on_gpus
def test_thin_products_of_arguments(tmp_path, rng, machine):
    """Each orientation and width of element, with batches, an epilogue and either side thin."""
    cases = [
        ("mk,kn->mn", np.float32, {"m": 1, "k": 67, "n": 44}),
        ("mk,nk->mn", np.float32, {"m": 8, "k": 132, "n": 37}),
        ("mk,kn->mn", jnp.bfloat16, {"m": 7, "k": 96, "n": 72}),
        ("bmk,bnk->bmn", np.float16, {"b": 3, "m": 2, "k": 1032, "n": 9}),
        ("nk,km->nm", np.float32, {"m": 3, "k": 64, "n": 50}),
        ("mjk,jkn->mn", np.float64, {"m": 2, "j": 11, "k": 6, "n": 10}),
        ("mk,kn->mn", np.int8, {"m": 1, "k": 80, "n": 48}),
        ("mk,nk->mn", np.int32, {"m": 4, "k": 64, "n": 33}),
    ]
    factors = [
        [
            rng.integers(-9, 10, [sizes[letter] for letter in side]).astype(dtype)
            for side in subscripts.partition("->")[0].split(",")
        ]
        for subscripts, dtype, sizes in cases
    ]

    def function(factors):
        sums = {"int8": np.int32, "bfloat16": np.float32, "float16": np.float32}
        return [
            jnp.einsum(case[0], a, b, preferred_element_type=sums.get(a.dtype.name)).clip(-99) + 1
            for case, (a, b) in zip(cases, factors, strict=True)
        ]

    with jax.enable_x64(needs_x64(factors)):
        expected, program = flatten(function(factors)), export(function, factors)
    module = machine.compile(tmp_path, program)
    assert_matches(module.run(flatten(factors), expected), expected, tolerance=0)
    assert [text.split()[0] for text in schedules_of(module)] == ["thin"] * len(cases)


@on_gpus
def test_a_thin_product_of_any_depth_and_width(tmp_path, rng, machine):
    def function(x, down, y, along):
        return x @ down, y @ along.T

    def shapes(k, n):
        return [(2, k), (k, 16), (2, 64), (n, 64)]

    types = [
        jax.ShapeDtypeStruct(s, np.float32) for s in shapes(*jax.export.symbolic_shape("k, n"))
    ]
    module = machine.compile(tmp_path, export(function, *types, route="exported"))
    schedules = [text for text in schedules_of(module) if text.startswith("thin")]
    assert {"along_rows" in text for text in schedules} == {False, True}
    for k, n in [(1, 1), (301, 19)]:
        arrays = [rng.standard_normal(shape, np.float32) for shape in shapes(k, n)]
        expected = list(function(*arrays))
        assert_near(module.run(arrays, expected), expected)


@on_gpus
@pytest.mark.parametrize("rows", [1, 16])
def test_picked_experts(tmp_path, rng, machine, rows):
    file, weights = weights_in(tmp_path, rng, ["Q4_K"], EXPERTS, OUTPUTS, 256)
    inputs = [CHOSEN, roundable(rng, len(CHOSEN), rows, 256)]

    def function(weights, *inputs):
        return [experts(weights["Q4_K"], *inputs)]

    module = check(tmp_path, machine, function, weights, inputs, [file, INTEGERS])
    assert_nothing_is_copied(module, 4.5)
    assert_multiplies_integers(module, machine, rows)


@on_gpus
def test_matmul_n_bits(tmp_path, rng, machine):
    content, x, expected = matmul_n_bits(rng, has_zero_points=True)
    module = machine.compile(tmp_path, content, [INTEGERS])
    assert_near(module.run([x], expected), expected)
    assert_multiplies_integers(module, machine, len(x))
    assert weight_bytes(module) <= 96 * 256 * 5.2 / 8


@on_gpus
def test_external_blocks_are_packed_on_the_device(tmp_path, rng, machine):
    """One of them is a tied embedding, and another is only gathered from."""

    def model(weights, ids, x):
        tables = [jnp.asarray(weights[name])[ids] for name in ("Q5_0", "Q6_K")]
        return [x @ weights["Q4_0"].T, x @ weights["Q6_K"].T, *tables]

    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q5_0", "Q6_K"], 128, 512)
    inputs = [np.array([127, 0, 33], np.int32), roundable(rng, 1, 512)]
    program = export(model, weights, *inputs, route="exported")
    module = machine.compile(tmp_path, program, [file, INTEGERS, "--external-parameters"])
    expected = flatten(model(weights, *inputs))
    assert_near(module.run(inputs, expected, [file]), expected)
    assert_multiplies_integers(module, machine, 1)

    file_bytes = (tmp_path / "weights.gguf").stat().st_size
    assert weight_bytes(module) <= file_bytes
    flags = [file, *module.input_flags(inputs), "--print-statistics"]
    printed = tegula("run", module.path, *flags, runtime=module.runtime).stderr
    live, peak = (int(re.search(rf"{word}: (\d+)", printed)[1]) for word in ("live", "peak"))
    assert live <= 1.15 * file_bytes
    assert peak < sum(matrix.nbytes for matrix in weights.values()) / 2


@pytest.mark.parametrize("rows", [2, 12])
def test_verify_agrees(tmp_path, rng, rows):
    file, weights = weights_in(tmp_path, rng, ["Q4_K", "IQ4_NL"], 68, 256)
    program = export(products, weights, roundable(rng, rows, 256), route="exported")
    (tmp_path / "model").write_bytes(program)
    flags = [file, INTEGERS, f"--target={CUDA}"]
    report = tegula("verify", tmp_path / "model", *flags, runtime=CUDA.runtime).stdout
    assert "int8 activations in groups" in report


@pytest.mark.parametrize("flag", ["--memory-budget=1100KiB", "--no-fusion", "--no-data-tiling"])
def test_a_network_under_other_flags(tmp_path, rng, flag):
    def network(weights, x):
        return jnp.tanh(x @ weights["Q4_0"].T / 8) @ weights["Q5_1"].reshape(64, 2048).T

    file, weights = weights_in(tmp_path, rng, ["Q4_0", "Q5_1"], 2048, 64)
    x = roundable(rng, 150 if "budget" in flag else 12, 64)
    program = export(network, weights, x, route="exported")
    module = CUDA.compile(tmp_path, program, [file, INTEGERS, flag])
    expected = [np.asarray(network(weights, x))]
    assert_near(module.run([x], expected), expected, 0.02)
    if "tiling" not in flag:
        assert_multiplies_integers(module, CUDA, len(x))


def counts_of_contraction(folder):
    kernels = json.loads((folder / "report.json").read_text())["kernels"]
    (counts,) = [counts for name, counts in kernels.items() if name.startswith("contraction")]
    return counts


def contraction_in(module):
    (text,) = [text for name, text in ptx_of(module.path).items() if name.startswith("contraction")]
    return text


@pytest.mark.parametrize(
    ("name", "rows", "instruction", "count"),
    [
        ("Q4_0", 1, "dp4a", 32),
        ("IQ4_NL", 8, "dp4a", 256),
        ("Q8_0", 1, "dp2a", 64),
        ("Q4_K", 64, "mma.sync.aligned.m16n8k32", 8),
        ("Q6_K", 64, "mma.sync.aligned.m16n8k32", 32),
    ],
)
def test_inner_loops(tmp_path, rng, name, rows, instruction, count):
    file, weights = weights_in(tmp_path, rng, [name], 256, 4096)
    program = export(products, weights, roundable(rng, rows, 4096), route="exported")
    module = CUDA.compile(tmp_path, program, [file, INTEGERS])
    ptx = contraction_in(module)
    assert ptx.count(instruction) == count
    assert len(re.findall(r"ld\.global\.nc\.(v4\.b32|v2\.b64)", ptx)) >= 4
    assert not re.search(r"ld\.global\.nc\.[bus](8|16)\b|\b(div|rem)\.", ptx)
    assert find_complaints([module.path])[0] == []


@pytest.mark.long
@on_gpus
@pytest.mark.parametrize(("rows", "flags"), [("8", []), ("8", [INTEGERS]), ("rows", [INTEGERS])])
def test_no_block_type_spills(tmp_path, rng, machine, rows, flags):
    file, weights = weights_in(tmp_path, rng, HALVES, 6912, 512)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape(f"{rows}, 512"), np.float32)
    program = export(products, weights, shape, route="exported")
    assert find_complaints([machine.compile(tmp_path, program, [file, *flags]).path])[0] == []


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90"])
@pytest.mark.parametrize("dtype", [np.float32, jnp.int8])
def test_a_small_matrix_has_a_workgroup_for_each_multiprocessor(tmp_path, rng, target, dtype):
    weights = jnp.asarray(rng.integers(-99, 99, (576, 576)).astype(dtype))
    program = export(lambda x: x @ weights.astype(x.dtype), np.zeros((1, 576), np.float32))
    (schedule,) = schedules_of(Machine(target).compile(tmp_path, program))
    own, teams = map(int, re.search(r"own=(\d+)x.* count=(\d+)", schedule).groups())
    assert 576 // (own * teams) >= 132


@pytest.mark.parametrize("rows", [1, 32])
def test_weights_are_read_in_whole_sectors(tmp_path, rng, rows):
    file, weights = weights_in(tmp_path, rng, ["Q4_0"], 3584 if rows == 1 else 64, 256)
    inputs = [roundable(rng, rows, 256)]
    counted = Machine(CUDA.target, runtime=emulated_cuda(report=tmp_path / "report.json"))
    check(tmp_path, counted, products, weights, inputs, [file, INTEGERS])
    counts = counts_of_contraction(tmp_path)
    assert counts["global"] > 0
    assert (counts["uncoalesced"], counts["conflicting"]) == (0, 0)


def test_products_of_bytes_take_integer_instructions(tmp_path, rng):
    """test_integer_products.py checks their results."""
    program, arguments = together(rng, PRODUCTS.values())
    module = CUDA.compile(tmp_path, export(program, arguments))
    schedules = schedules_of(module)
    assert all("bytes" in text for text in schedules), schedules
    ptx = "".join(ptx_of(module.path).values())
    assert "dp4a" in ptx
    assert len(set(re.findall(r"m16n8k32\.row\.col\.s32\.(..\...)", ptx))) >= 2


@pytest.mark.parametrize("is_constant", [True, False])
def test_bytes_reach_the_tensor_cores_by_copies(tmp_path, rng, is_constant):
    x = rng.integers(0, 256, (70, 400)).astype(np.uint8)
    weights = rng.integers(-128, 128, (96, 400)).astype(np.int8)

    def function(x, given=weights):
        return jnp.einsum("mk,nk->mn", x.astype(np.int32), jnp.asarray(given).astype(np.int32))

    inputs = [x] if is_constant else [x, weights]
    counted = Machine(CUDA.target, runtime=emulated_cuda(report=tmp_path / "report.json"))
    module = counted.compile(tmp_path, export(function, *inputs))
    expected = [np.asarray(function(x))]
    assert_matches(module.run(inputs, expected), expected)

    ptx = contraction_in(module)
    assert "m16n8k32.row.col.s32.u8.s8" in ptx
    assert "cp.async" in ptx
    assert "ld.global" not in ptx
    assert counts_of_contraction(tmp_path)["conflicting"] == 0
    assert find_complaints([module.path])[0] == []


def test_tensor_cores_get_weights_that_are_decoded_by_the_word(tmp_path, rng):
    codes = jnp.asarray(rng.integers(-8, 8, (72, 5, 32)).astype(jnp.int4))
    scales = jnp.asarray(2.0 ** rng.integers(-3, 3, (72, 5, 1)), jnp.bfloat16)
    x = rng.integers(-9, 10, (40, 160)).astype(jnp.bfloat16)

    def function(x):
        weights = (codes.astype(x.dtype) * scales).reshape(72, 160)
        return jnp.matmul(x, weights.T, preferred_element_type=np.float32)

    counted = Machine(CUDA.target, runtime=emulated_cuda(report=tmp_path / "report.json"))
    module = counted.compile(tmp_path, export(function, x))
    expected = [np.asarray(function(x))]
    assert_matches(module.run([x], expected), expected, tolerance=0)
    ptx = contraction_in(module)
    assert "mma.sync" in ptx
    # A word and a scale serve eight weights.
    assert 0 < 4 * ptx.count("ld.global") <= ptx.count("cvt.rn.f32.s32")
    counts = counts_of_contraction(tmp_path)
    assert (counts["uncoalesced"], counts["conflicting"]) == (0, 0)


def test_a_block_of_floats_widens_a_scale_once_for_several_weights(tmp_path, rng):
    file, weights = weights_in(tmp_path, rng, ["Q4_0"], 2048, 256)
    program = export(products, weights, np.zeros((4096, 256), np.float32), route="exported")
    ptx = contraction_in(CUDA.compile(tmp_path, program, [file]))
    assert 0 < 4 * ptx.count("cvt.f32.f16") <= ptx.count("cvt.rn.f32.s32")


def test_attention_with_scores_of_bytes(tmp_path, rng):
    def function(q, k, v):
        scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.int32)
        return jax.nn.softmax(scores.astype(np.float32) / 64) @ v

    q, k = (rng.integers(-9, 10, (2, count, 32)).astype(np.int8) for count in (40, 70))
    inputs = [q, k, rng.standard_normal((2, 70, 32), np.float32)]
    expected = [np.asarray(function(*inputs))]
    module = CUDA.compile(tmp_path, export(function, *inputs))
    assert_matches(module.run(inputs, expected), expected)
