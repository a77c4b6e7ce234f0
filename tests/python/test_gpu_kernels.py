"""The schedules for GPUs: CUDA under the emulated driver, and Vulkan on any device there is."""

import functools
import json

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from gpu_code import (
    complaint_about_ptx,
    complaint_about_spirv,
    find_complaints,
    loops_of,
    ptx_of,
    spirv_of,
)
from harness import assert_matches, export, flatten, needs_x64
from machines import CUDA, GPUS, VULKAN, emulated_cuda
from programs import PROGRAMS
from programs.reduced import bert, gpt2, resnet50, t5
from test_fast_paths import causal, folded_heads, grouped_queries, keys_first, no_softmax
from test_random_programs import FAMILIES, generate
from test_random_programs import check as check_random_program

BF16 = ml_dtypes.bfloat16


def normal(rng, *shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def check(folder, function, *arrays, machines=GPUS, flags=(), tolerance=None, types=None):
    """Compares with JAX on each machine, and gives the PTX."""
    with jax.enable_x64(needs_x64(arrays)):
        expected = flatten(jax.jit(function)(*arrays))
        program = export(function, *(types or arrays), route="exported")
    ptx = None
    for machine in machines:
        module = machine.compile(folder, program, flags)
        assert_matches(module.run(flatten(arrays), expected), expected, tolerance)
        ptx = ptx or ptx_of(module.path)
    return ptx


def kinds_of(ptx):
    return sorted(name.partition("_")[0] for name in ptx)


@functools.cache
def exported(model, dtype):
    function, arguments = model(dtype)
    return export(function, *arguments), arguments, flatten(jax.jit(function)(*arguments))


@pytest.mark.parametrize("machine", GPUS, ids=str)
@pytest.mark.parametrize("model", [gpt2, bert, resnet50, t5])
def test_reduced_model(tmp_path, model, machine):
    program, arguments, expected = exported(model, np.float32)
    module = machine.compile(tmp_path, program)
    assert_matches(module.run(arguments, expected), expected)
    assert find_complaints([module.path])[0] == []


@pytest.mark.parametrize("model", [gpt2, bert, resnet50, t5])
def test_reduced_model_in_bf16(tmp_path, model):
    """It is about as near the result in f32 as JAX's own in bf16 is."""
    program, arguments, (of_jax,) = exported(model, BF16)
    (exact,) = exported(model, np.float32)[2]
    module = CUDA.compile(tmp_path, program)
    (got,) = module.run(arguments, [of_jax])

    assert got.dtype == BF16
    error, error_of_jax = (np.linalg.norm(x.astype(np.float32) - exact) for x in (got, of_jax))
    assert error < 2 * error_of_jax < 0.1 * np.linalg.norm(exact)
    assert any("mma.sync" in text for text in ptx_of(module.path).values())
    assert find_complaints([module.path])[0] == []


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "large"])
def test_random_program(tmp_path, family, other_seed):
    with jax.enable_x64(family == "types"):
        program = generate(family, other_seed)
        for machine in GPUS:
            check_random_program(tmp_path, program, other_seed, machine)


def test_a_model_of_any_length(tmp_path):
    program = PROGRAMS["language_model_of_any_length"]
    for inputs in program.input_sets():
        check(tmp_path, program.function, *inputs, types=program.symbolic_types())


def product(subscripts):
    return lambda a, b: jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def factors(rng, subscripts, dtype, **sizes):
    sides = subscripts.partition("->")[0].split(",")
    return [normal(rng, *(sizes[letter] for letter in side), dtype=dtype) for side in sides]


ORIENTATIONS = ["mk,kn->mn", "mk,nk->mn", "km,kn->mn", "km,nk->mn"]


@pytest.mark.parametrize("subscripts", ORIENTATIONS)
@pytest.mark.parametrize("sizes", [{"m": 72, "n": 136, "k": 104}, {"m": 19, "n": 70, "k": 37}])
def test_products(tmp_path, rng, subscripts, sizes):
    check(tmp_path, product(subscripts), *factors(rng, subscripts, np.float32, **sizes))
    for dtype in (BF16, np.float16):
        arrays = factors(rng, subscripts, dtype, **sizes)
        (ptx,) = check(tmp_path, product(subscripts), *arrays, machines=[CUDA]).values()
        assert "mma.sync" in ptx


@pytest.mark.parametrize("subscripts", ORIENTATIONS)
def test_tf32_only_when_it_is_allowed(tmp_path, rng, subscripts):
    # These are exact in TF32.
    arrays = [x.astype(np.float32) for x in factors(rng, subscripts, np.float16, m=40, n=72, k=56)]
    for flags in ([], ["--allow-tf32"]):
        (ptx,) = check(
            tmp_path, product(subscripts), *arrays, machines=[CUDA], flags=flags
        ).values()
        assert ("tf32" in ptx) == bool(flags)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float64])
def test_products_of_other_types(tmp_path, rng, dtype):
    check(
        tmp_path, jnp.matmul, *(rng.integers(-9, 9, x).astype(dtype) for x in [(37, 21), (21, 70)])
    )


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_large_blocks(tmp_path, rng, dtype):
    arrays = factors(rng, "bmk,bkn->", dtype, b=32, m=136, n=136, k=16)
    check(tmp_path, product("bmk,bkn->bmn"), *arrays, machines=[CUDA])


def test_a_factor_that_is_not_aligned_for_whole_chunks(tmp_path, rng):
    def multiply(flat, b):
        return product("mk,kn->mn")(flat[3:].reshape(32, 64), b)

    arrays = normal(rng, 3 + 32 * 64, dtype=BF16), normal(rng, 64, 64, dtype=BF16)
    check(tmp_path, multiply, *arrays, machines=[CUDA])


@pytest.mark.parametrize("subscripts", ["k,kn->n", "k,nk->n", "mk,kn->mn"])
def test_matrix_times_vectors(tmp_path, rng, subscripts):
    check(tmp_path, product(subscripts), *factors(rng, subscripts, np.float32, m=3, n=100, k=300))


@pytest.mark.parametrize("dtype", [np.float32, BF16])
def test_convolution(tmp_path, rng, dtype):
    weights = normal(rng, 3, 3, 16, 40, dtype=dtype)

    def convolve(x):
        numbers = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x,
            weights,
            (2, 1),
            "SAME",
            dimension_numbers=numbers,
            preferred_element_type=jnp.float32,
        )

    check(tmp_path, convolve, normal(rng, 2, 9, 11, 16, dtype=dtype))


@pytest.mark.parametrize(
    "function", [causal, folded_heads, grouped_queries, keys_first, no_softmax]
)
def test_attention_is_one_kernel(tmp_path, rng, function):
    arrays = [normal(rng, 1, 4, length, 20) / 2 for length in (37, 70, 70)]
    ptx = check(tmp_path, function, *arrays)
    assert function is keys_first or "attention" in kinds_of(ptx)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, BF16])
def test_attention_with_wide_heads(tmp_path, rng, dtype):
    def attend(q, k, v):
        return jax.nn.softmax(q @ k.swapaxes(-1, -2)) @ v

    arrays = [normal(rng, 2, length, 80, dtype=dtype) / dtype(3) for length in (33, 72, 72)]
    assert kinds_of(check(tmp_path, attend, *arrays)) == ["attention"]


@pytest.mark.parametrize("masked", [-np.inf, np.finfo(np.float32).min])
def test_attention_keeps_the_meaning_of_a_row_that_is_all_masked(tmp_path, rng, masked):
    def attend(q, k, v, mask):
        return jax.nn.softmax(jnp.where(mask, q @ k.T, masked)) @ v

    mask = rng.random((16, 40)) < 0.5
    mask[3] = False
    check(tmp_path, attend, normal(rng, 16, 8), normal(rng, 40, 8), normal(rng, 40, 8), mask)


def test_one_query_is_three_kernels_unless_it_has_a_softmax(tmp_path, rng):
    arrays = [normal(rng, 2, 4, length, 64) / 3 for length in (1, 90, 90)]
    assert kinds_of(check(tmp_path, no_softmax, *arrays)) == ["contraction", "contraction", "row"]
    assert kinds_of(check(tmp_path, folded_heads, *arrays)) == ["attention"]


@pytest.mark.parametrize("shape", [(70, 9), (9, 70), (3, 2500), (2500, 3), (300, 40)])
def test_reductions(tmp_path, rng, shape):
    def reduce(x, n):
        return [jax.nn.softmax(x), x.sum(0), x.max(1), n.sum(1), n.min(0), (n > 90).any(1)]

    check(
        tmp_path,
        reduce,
        normal(rng, *shape).astype(np.float64),
        rng.integers(-99, 99, shape, np.int8),
    )


@pytest.mark.parametrize("dtype", [np.uint8, BF16, np.float32, np.complex128])
def test_transposes(tmp_path, rng, dtype):
    x, y = (rng.integers(99, size=shape).astype(dtype) for shape in [(45, 3, 70), (70, 3, 45)])
    check(tmp_path, lambda x, y: x.T + y, x, y)


@pytest.mark.parametrize(("shape", "axis"), [((3, 1), 1), ((77, 5), 0), ((2, 2100), 1)])
def test_sorts_are_stable(tmp_path, rng, shape, axis):
    check(tmp_path, lambda x: jnp.argsort(x, axis), rng.integers(9, size=shape).astype(np.float32))


@pytest.mark.parametrize(("shape", "axis"), [((2, 700), 1), ((300, 3), 0), ((9, 50), 0)])
def test_scans(tmp_path, rng, shape, axis):
    def scan(x):
        return jnp.cumsum(x, axis), jax.lax.cummax(x, axis, reverse=True)

    check(tmp_path, scan, rng.integers(-99, 99, shape, np.int32))


def test_sorts_and_scans_of_any_length(tmp_path, rng):
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape("a, b"), np.int32)]
    for shape in [(2, 300), (3, 1)]:
        x = rng.integers(50, size=shape, dtype=np.int32)
        check(tmp_path, lambda x: (jnp.argsort(x), jnp.cumsum(x, 1)), x, types=types)


def test_negative_numbers_keep_their_sign_in_64_bits(tmp_path):
    x = np.array([-5, 0, 7, -(2**31)], np.int32)
    check(tmp_path, lambda x, y: (x.astype(np.int64) >= 0, x + y), x, x.astype(np.int64))


def test_a_tensor_larger_than_a_binding_and_a_launch_larger_than_a_dispatch(tmp_path):
    """It has 140 MB, and a workgroup for each of 70,000 batches."""

    def ends(x):
        big = jax.lax.optimization_barrier(jnp.broadcast_to(x, (35_000_000,)))
        lines = jax.lax.optimization_barrier(big[-140_000:].reshape(-1, 2))
        return jnp.sort(lines + jnp.arange(2, 0, -1))[::9999]

    check(tmp_path, ends, np.float32(3), machines=[VULKAN])


ACCESS_PATTERNS = {
    **{x: (product(x), [(128, 128)] * 2) for x in ORIENTATIONS},
    "packed weights": (
        lambda x: x @ jnp.sin(jnp.arange(128.0 * 96)).reshape(96, 128).T.astype(x.dtype),
        [(64, 128)],
    ),
    "transpose": (lambda x: x.swapaxes(1, 2), [(2, 96, 160)]),
    "softmax": (jax.nn.softmax, [(16, 2048)]),
    "norm": (lambda x: (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True), [(32, 768)]),
    "columns": (lambda x: x.sum(0), [(512, 64)]),
    "vector": (lambda v, x: v @ x.T, [(256,), (128, 256)]),
    "attention": (lambda q, k, v: jax.nn.softmax(q @ k.T) @ v, [(64, 64), (128, 64), (128, 64)]),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, precision) for name in ACCESS_PATTERNS for precision in ("f32", "bf16")]
    + [(name, "tf32") for name in [*ORIENTATIONS, "packed weights"]],
)
def test_accesses_are_coalesced_and_free_of_bank_conflicts(tmp_path, rng, name, precision):
    function, shapes = ACCESS_PATTERNS[name]
    arrays = [normal(rng, *x, dtype=BF16 if precision == "bf16" else np.float32) for x in shapes]
    flags = ["--allow-tf32"] * (precision == "tf32")
    module = CUDA.compile(tmp_path, export(function, *arrays), flags)
    module.runtime = emulated_cuda(report=tmp_path / "report.json")
    module.run(arrays, [jax.eval_shape(function, *arrays)])

    kernels = json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert sum(counts["global"] for counts in kernels.values()) > 0
    for kernel, counts in kernels.items():
        assert (counts["uncoalesced"], counts["conflicting"]) == (0, 0), (kernel, counts)


@pytest.mark.parametrize("name", [*ORIENTATIONS, "attention"])
def test_inner_loops_in_bf16(tmp_path, name):
    function, shapes = ACCESS_PATTERNS[name]
    shapes = [(4096, 128 if name == "attention" else 4096)] * len(shapes)
    types = [jax.ShapeDtypeStruct(shape, BF16) for shape in shapes]
    (ptx,) = ptx_of(CUDA.compile(tmp_path, export(function, *types)).path).values()

    loops = [loop for loop in loops_of(ptx) if "mma.sync" in loop]
    assert loops
    assert all("cp.async.cg" in loop and "ldmatrix" in loop for loop in loops)
    assert complaint_about_ptx(ptx) is None


def test_the_validators_can_complain(tmp_path):
    program = export(jnp.exp, np.float32(1))
    (ptx,) = ptx_of(CUDA.compile(tmp_path, program).path).values()
    assert "error" in complaint_about_ptx(ptx.replace("ret;", "retire;"))
    (spirv,) = spirv_of(VULKAN.compile(tmp_path, program).path)
    assert "error" in complaint_about_spirv(spirv[:-4])


@pytest.mark.parametrize("dtype", [BF16, np.float16, np.float32, np.float64])
def test_functions_that_copy_a_sign(tmp_path, dtype):
    x = np.repeat(np.float32([-2.25, -0.3125, 0.8125, 5.75]), 8).astype(dtype)
    y = np.tile(np.float32([-3, -1, 2, 3]), 8).astype(dtype)
    for function in (jnp.power, jnp.fmod, jnp.arctan2, lambda x, y: jnp.cbrt(x) + jnp.sinh(y)):
        check(tmp_path, function, x, y)
