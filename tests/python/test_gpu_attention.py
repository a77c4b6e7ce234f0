"""A GPU's attention takes one pass, skips hidden keys, and means what the program does."""

import json
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from gpu_code import find_complaints, loops_of, ptx_of
from harness import assert_matches, export, needs_x64, tegula
from machines import CUDA, HOPPER, VULKAN, Machine, emulated_cuda

BF16 = ml_dtypes.bfloat16
# It plans for 16 multiprocessors, so little work fills it.
SMALL_CUDA = Machine("cuda:sm_87", runtime=emulated_cuda())
TOLERANCES = {"float64": 1e-12, "float32": 2e-5, "float16": 6e-3, "bfloat16": 3e-2}


def lowest(scores):
    return jnp.finfo(scores.dtype).min


MASKS = {
    "select": lambda scores, shown: jnp.where(shown, scores, -np.inf),
    "select lowest": lambda scores, shown: jnp.where(~shown, lowest(scores), scores),
    "select, then bias": lambda scores, shown: (
        jnp.where(shown, scores, -1e9) + jnp.sin(jnp.arange(scores.shape[-1], dtype=scores.dtype))
    ),
    "add": lambda scores, shown: scores + jnp.where(shown, 0, -np.inf).astype(scores.dtype),
    "add lowest": lambda scores, shown: jnp.where(shown, 0, lowest(scores)) + scores,
}


def attend(q, k, v, hide=lambda scores: scores):
    return jax.nn.softmax(hide(q @ k.astype(q.dtype).swapaxes(-1, -2) / 6)) @ v.astype(q.dtype)


def masked(mask):
    return lambda q, k, v, shown: attend(q, k, v, lambda scores: MASKS[mask](scores, shown))


def by_rule(rule, mask="select"):
    """`rule` says which keys a query sees, from their indices and a number."""

    def function(q, k, v, number):
        query, key = jnp.arange(q.shape[-2])[:, None], jnp.arange(k.shape[-2])
        return masked(mask)(q, k, v, rule(query, key, number))

    return function


def heads(rng, dtype, count, queries, keys, depth, columns=None):
    shapes = [(queries, depth), (keys, depth), (keys, columns or depth)]
    return [rng.standard_normal((count, *shape)).astype(dtype) for shape in shapes]


def compile_for(folder, machine, function, arrays, flags=()):
    with jax.enable_x64(needs_x64(arrays)):
        return machine.compile(folder, export(function, *arrays, route="exported"), flags)


def assert_right(module, function, arrays, tolerance=None):
    with jax.enable_x64(needs_x64(arrays)):
        expected = [np.asarray(jax.jit(function)(*arrays))]
    tolerance = tolerance or TOLERANCES[expected[0].dtype.name]
    assert_matches(module.run(arrays, expected), expected, tolerance)


def check(folder, machine, function, arrays, flags=(), tolerance=None):
    """Compares with JAX, and gives the schedules of the running softmaxes."""
    module = compile_for(folder, machine, function, arrays, flags)
    assert_right(module, function, arrays, tolerance)
    return schedules_of(module)


def schedules_of(module):
    variant = json.loads(tegula("inspect", module.path, "--json").stdout)["variants"][0]
    return " ".join(text for text in variant["schedules"] if text.startswith("softmax"))


def counts_of(module, arrays, like):
    """The emulator's, over all kernels."""
    report = module.path.with_suffix(".json")
    module.runtime = emulated_cuda(report=report)
    module.run(arrays, [like])
    kernels = json.loads(report.read_text())["kernels"].values()
    return {name: sum(counts[name] for counts in kernels) for name in next(iter(kernels))}


WALKS = {
    "fragments": (CUDA, BF16, 70),
    "few fragments": (CUDA, BF16, 3),
    "warpgroups": (HOPPER, BF16, 70),
    "blocks": (CUDA, np.float32, 40),
    "teams": (CUDA, np.float32, 3),
    "vulkan blocks": (VULKAN, np.float32, 40),
    "vulkan teams": (VULKAN, np.float32, 3),
}


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


def walks(*usual):
    """The others are long."""
    return pytest.mark.parametrize("walk", [x if x in usual else long(x) for x in WALKS])


@pytest.mark.parametrize(
    ("machine", "dtype", "sizes", "walk"),
    [
        (CUDA, BF16, (70, 150, 64), "fragments"),
        (CUDA, BF16, (17, 33, 72, 24), "fragments"),
        (CUDA, BF16, (20, 70, 5, 3), "fragments"),
        (CUDA, np.float16, (33, 80, 256), "fragments"),
        (CUDA, np.float16, (2, 300, 80), "fragments"),
        (CUDA, np.float32, (33, 70, 20, 136), "blocks"),
        (CUDA, np.float32, (7, 270, 80, 36), "teams"),
        (CUDA, np.float64, (20, 40, 40), "blocks"),
        (CUDA, np.float64, (2, 9, 3), "teams"),
        long(VULKAN, BF16, (33, 70, 256), "blocks"),
        long(VULKAN, np.float16, (7, 270, 80, 36), "teams"),
        long(VULKAN, np.float64, (20, 40, 40), "blocks"),
        long(VULKAN, np.float64, (2, 300, 256), "teams"),
    ],
    ids=str,
)
def test_types_and_sizes(tmp_path, rng, machine, dtype, sizes, walk):
    schedules = check(tmp_path, machine, attend, heads(rng, dtype, 2, *sizes))
    assert f"walk={walk}" in schedules


@pytest.mark.parametrize(("dtype", "queries"), [(BF16, 128), (np.float32, 64)])
def test_tall_tiles(tmp_path, rng, dtype, queries):
    function = by_rule(lambda query, key, past: key <= query + past)
    arrays = [*heads(rng, dtype, 16, queries, 140, 16), np.int32(9)]
    assert f"queries={queries} " in check(tmp_path, SMALL_CUDA, function, arrays)


@pytest.mark.parametrize("dtype", [BF16, np.float32])
def test_keys_and_values_that_are_stored_transposed(tmp_path, rng, dtype):
    def function(q, k, v):
        return attend(q, k.swapaxes(1, 2), v.swapaxes(1, 2)).swapaxes(1, 2)

    q, k, v = heads(rng, dtype, 2, 40, 88, 32)
    arrays = [q, k.swapaxes(1, 2).copy(), v.swapaxes(1, 2).copy()]
    tolerance = TOLERANCES["bfloat16" if dtype == BF16 else "float16"]
    assert "walk=fragments" in check(tmp_path, CUDA, function, arrays, ["--allow-tf32"], tolerance)


def test_tf32_only_when_it_is_allowed(tmp_path, rng):
    function = by_rule(lambda query, key, past: key <= query + past)
    arrays = [*heads(rng, np.float32, 2, 40, 150, 40), np.int32(100)]
    assert "tf32" not in check(tmp_path, CUDA, function, arrays)
    schedules = check(tmp_path, CUDA, function, arrays, ["--allow-tf32"], TOLERANCES["float16"])
    assert re.search("walk=fragments .*multiplier=tf32", schedules)


def test_weights_of_f32_are_not_rounded_for_narrow_values(tmp_path, rng):
    def function(q, k, v):
        return jax.nn.softmax(jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type="f4")) @ v

    schedules = check(tmp_path, CUDA, function, heads(rng, BF16, 2, 40, 70, 16))
    assert re.search("scoring .*multiplier=half .*mixing .*multiplier=scalar", schedules)


@pytest.mark.parametrize(
    ("walk", "mask"),
    [
        pytest.param(walk, mask, marks=[pytest.mark.long] * ((row + column) % 5 != 0))
        for row, walk in enumerate(WALKS)
        for column, mask in enumerate(MASKS)
    ],
)
def test_hidden_keys_count_where_the_program_says_so(tmp_path, rng, walk, mask):
    machine, dtype, queries = WALKS[walk]
    q, k, v = heads(rng, dtype, 6, queries, 555, 16)
    distance = 270 + np.arange(queries)[:, None] - np.arange(555)
    shown = np.tile((distance >= 0) & (distance < 70), (6, 1, 1))
    shown[1, 1] = False
    k[2, 20, 5] = np.nan
    v[3, 554, 15] = np.inf
    v[4, 3, 0] = np.nan
    shown[5] = False
    schedules = check(tmp_path, machine, masked(mask), [q, k, v, shown])
    assert ("skips_by_values" in schedules) == (mask.startswith("select") or queries > 16)


RULES = {
    "causal": lambda query, key, past: key <= query + past,
    "window": lambda query, key, past: (key <= query + past) & (query + past - key < 40),
    "band": lambda query, key, past: jnp.abs(query + past - key) <= 30,
    "strided": lambda query, key, past: -2 * key >= -3 * query - past,
    "chunks": lambda query, key, past: (query + past) // 50 == key // 50,
}


@pytest.mark.parametrize(
    ("rule", "mask", "walk"),
    [
        ("causal", "select", "fragments"),
        ("causal", "add", "blocks"),
        long("causal", "select lowest", "few fragments"),
        long("window", "add lowest", "fragments"),
        ("window", "select lowest", "teams"),
        ("band", "select", "fragments"),
        long("strided", "select, then bias", "blocks"),
        ("chunks", "select", "fragments"),
    ],
)
def test_hidden_blocks_are_not_multiplied(tmp_path, rng, rule, mask, walk):
    _, dtype, queries = WALKS[walk]
    function = by_rule(RULES[rule], mask)
    arrays = heads(rng, dtype, 2, queries, 900, 32)
    module = compile_for(tmp_path, CUDA, function, [*arrays, np.int32(0)])
    assert re.findall(r"skips_by_(\w+)", schedules_of(module)) == [
        "values" if rule == "chunks" else "bounds"
    ]
    # With the last, the sums of indices wrap around.
    for past in (-20, 200, 2**31 - 30):
        assert_right(module, function, [*arrays, np.int32(past)])

    # With few queries it is the loads that count. Hidden keys need none, but their values do.
    kind, share = ("global", 0.8) if queries == 3 else ("shared", 0.5)
    skipping = counts_of(module, [*arrays, np.int32(100)], arrays[0])[kind]
    dense = counts_of(compile_for(tmp_path, CUDA, attend, arrays), arrays, arrays[0])[kind]
    assert skipping < share * dense


ODD_MASKS = {
    "wraps around": lambda s, n: jnp.where(jnp.arange(300).astype(np.int8) > n, s, -np.inf),
    "unsigned": lambda s, n: jnp.where(jnp.arange(300, dtype=np.uint32) - n < 40, s, -np.inf),
    "whole heads": lambda s, n: jnp.where(jnp.arange(2)[:, None, None] * 200 < n, s, lowest(s)),
    "hides too little": lambda s, n: jnp.where(jnp.arange(300) < n, s, -2),
    "shows one by its substitute": lambda s, n: jnp.where(
        jnp.arange(300) < n, s, np.where(np.arange(300) == 280, 3, -1e4).astype(BF16)
    ),
}


@pytest.mark.parametrize("mask", ODD_MASKS)
def test_bounds_are_not_trusted_too_far(tmp_path, rng, mask):
    def function(q, k, v, number):
        return attend(q, k, v, lambda scores: ODD_MASKS[mask](scores, number))

    arrays = [*heads(rng, BF16, 2, 20, 300, 16), np.uint8(100)]
    assert "skips_by_bounds" in check(tmp_path, CUDA, function, arrays)


def test_a_huge_key_outweighs_an_added_mask(tmp_path, rng):
    def function(q, k, v):
        return attend(q, k, v, lambda scores: scores + jnp.where(jnp.arange(300) < 70, 0, -2e33))

    q, k, v = heads(rng, np.float32, 2, 20, 300, 16)
    k[:, 290] = 1e34
    assert "skips_by_bounds" in check(tmp_path, CUDA, function, [np.abs(q), k, v])


def test_one_query_of_one_head_shares_its_keys(tmp_path, rng):
    q, k, v = heads(rng, np.float32, 1, 1, 700, 32)
    cache = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, keys, 32"), np.float32)
    module = compile_for(tmp_path, CUDA, attend, [q, cache, cache])
    assert_right(module, attend, [q, k, v])
    assert [name.partition("_")[0] for name in ptx_of(module.path)] == ["attention"] * 2


@pytest.mark.parametrize(
    ("machine", "dtype", "queries", "keys"),
    [(CUDA, BF16, 1, 20_000), long(CUDA, np.float32, 3, 300_001), long(VULKAN, BF16, 2, 70_000)],
    ids=str,
)
def test_few_rows_share_many_static_keys(tmp_path, rng, machine, dtype, queries, keys):
    q, k, v = heads(rng, dtype, 1, queries, keys, 8)
    assert "key_parts=64x" in check(tmp_path, machine, attend, [q, k, v + dtype(1)])


@pytest.mark.parametrize("gives_weights", [False, True])
def test_a_long_softmax_that_cannot_fuse_is_still_cut_into_parts(tmp_path, gives_weights):
    def function(q, k, v):
        weights = jax.nn.softmax(q @ k.T if gives_weights else k[:, :1].T)
        return (weights @ v, weights) if gives_weights else weights @ v

    types = [jax.ShapeDtypeStruct((length, 8), np.float32) for length in (1, 2**20, 2**20)]
    module = compile_for(tmp_path, CUDA, function, types)
    assert len(ptx_of(module.path)) >= 6


@pytest.mark.parametrize("walk", ["fragments", "warpgroups", "blocks", long("vulkan blocks")])
@pytest.mark.parametrize("keys", [134, long(131), long(140), long(30)])
def test_a_bias_and_a_mask_up_to_the_last_key(tmp_path, rng, walk, keys):
    def function(q, k, v, bias, shown):
        return attend(q, k, v, lambda scores: MASKS["select lowest"](scores + bias, shown))

    machine, dtype, queries = WALKS[walk]
    bias = rng.standard_normal((2, queries, keys)).astype(dtype)
    bias[..., -3:] += dtype(3)
    shown = rng.random((queries, keys)) < 0.7
    assert check(
        tmp_path, machine, function, [*heads(rng, dtype, 2, queries, keys, 16), bias, shown]
    )


def test_any_number_of_queries(tmp_path, rng):
    function = by_rule(RULES["causal"])
    queries, keys = jax.export.symbolic_shape("queries, keys")
    types = [jax.ShapeDtypeStruct((2, length, 16), BF16) for length in (queries, keys, keys)]
    module = compile_for(tmp_path, CUDA, function, [*types, np.int32(0)])
    for count, past in [(1, 0), (70, 150)]:
        assert_right(
            module, function, [*heads(rng, BF16, 2, count, past + count, 16), np.int32(past)]
        )


def test_a_window_of_constant_indices_has_bounds(tmp_path, rng):
    def function(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True, local_window_size=(30, 0))

    arrays = [x.reshape(1, 200, 1, 16) for x in heads(rng, BF16, 1, 200, 200, 16)]
    assert re.findall(r"skips_by_(\w+)", check(tmp_path, CUDA, function, arrays)) == ["bounds"]


@pytest.mark.parametrize("walk", ["fragments", "few fragments", "teams"])
def test_no_keys(tmp_path, rng, walk):
    def function(q, k, v):
        scores = q @ k[:, 1:].swapaxes(1, 2)
        terms = jnp.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
        return terms / terms.sum(-1, keepdims=True) @ v[:, 1:]

    machine, dtype, queries = WALKS[walk]
    q, k, v = heads(rng, dtype, 2, queries, 1, 16)
    cache = jax.ShapeDtypeStruct(jax.export.symbolic_shape("2, keys, 16"), dtype)
    module = compile_for(tmp_path, machine, function, [q, cache, cache])
    assert schedules_of(module)
    assert_matches(module.run([q, k, v], [q]), [np.zeros_like(q)])


@pytest.mark.parametrize("machine", [CUDA, long(VULKAN)], ids=str)
def test_some_queries_share_many_keys(tmp_path, rng, machine):
    function = by_rule(RULES["causal"], "select lowest")
    arrays = [*heads(rng, BF16, 1, 70, 1200, 16), np.int32(700)]
    assert "key_parts=2x" in check(tmp_path, machine, function, arrays)


@pytest.mark.parametrize(("queries", "keys"), [(4, 20_000), long(20, 70_000)])
def test_sums_are_banked_while_the_largest_logit_grows(tmp_path, rng, queries, keys):
    """Sums that overflow make one tile take all keys, however they are cut into parts at first."""

    def function(q, k, v):
        rising = jnp.arange(keys, dtype=np.float32) * (6 / keys)
        return attend(q, k, v, lambda scores: scores + rising)

    q, k, v = heads(rng, np.float32, 1, queries, keys, 4, 64)
    v[..., 0] = 2e38
    assert check(tmp_path, CUDA, function, [q, k, v + 1])


@pytest.mark.parametrize("walk", ["fragments", long("vulkan blocks")])
def test_a_causal_mask_with_padding_a_cap_and_grouped_heads(tmp_path, rng, walk):
    def function(q, k, v, is_token):
        scores = 20 * jnp.tanh(jnp.einsum("bgqd,bkd->bgqk", q, k) / 20)
        shown = jnp.tril(jnp.ones(scores.shape[2:], bool), 130) & is_token[:, None, None]
        return jnp.einsum("bgqk,bkd->bqgd", jax.nn.softmax(MASKS["select"](scores, shown)), v)

    machine, dtype, _ = WALKS[walk]
    q, k, v = (x / dtype(2) for x in heads(rng, dtype, 2, 90, 260, 16))
    arrays = [q.reshape(2, 3, 30, 16), k, v, np.arange(260) >= np.array([[0], [100]])]
    assert "skips_by_bounds skips_by_values" in check(tmp_path, machine, function, arrays)


@walks("fragments", "few fragments", "blocks", "vulkan teams")
def test_extreme_logits_and_values(tmp_path, rng, walk):
    def function(q, k, v, bias):
        return attend(q, k, v, lambda scores: scores + bias)

    machine, dtype, queries = WALKS[walk]
    q, k, v = heads(rng, dtype, 5, queries, 270, 8)
    bias = np.zeros((5, 1, 270), dtype)
    q[0], v[0] = 0, 2e38
    q[1], bias[1] = 0, np.arange(270) * 1e30
    bias[2, 0, 100] = np.inf
    bias[3, 0, :200] = -np.inf
    v[4, -1, 2] = -np.inf
    assert check(tmp_path, machine, function, [q, k, v, bias])


@walks("fragments", "few fragments", "teams")
def test_any_number_of_sequences_and_keys(tmp_path, rng, walk):
    def function(q, k, v, shown):
        return masked("select lowest")(
            q, k[:, : shown.shape[1]], v[:, : shown.shape[1]], shown[:, None]
        )

    machine, dtype, queries = WALKS[walk]
    batch, keys = jax.export.symbolic_shape("batch, keys", constraints=["keys <= 700"])
    shapes = [(batch, queries, 16), (batch, 700, 16), (batch, 700, 16)]
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    module = compile_for(
        tmp_path, machine, function, [*types, jax.ShapeDtypeStruct((batch, keys), bool)]
    )
    assert bool(re.search(r"key_parts=\d\d", schedules_of(module))) == (queries == 3)

    for count, length in [(1, 1), (3, 67), (2, 650)]:
        q, k, v = heads(rng, dtype, count, queries, 700, 16)
        k[:, length:] = v[:, length:] = np.nan
        shown = np.arange(length) >= np.arange(count)[:, None] * length // 2
        assert_right(module, function, [q, k, v, shown])


@pytest.mark.parametrize("machine", [CUDA, long(VULKAN)], ids=str)
def test_a_cache_of_bytes_is_read_in_place(tmp_path, rng, machine):
    def function(q, k, v, scales):
        return attend(q, k * scales[0], v * scales[1])

    q, k, v = heads(rng, np.float32, 2, 4, 300, 64)
    codes = [np.rint(20 * x).astype(np.int8) for x in (k, v)]
    arrays = [q, *codes, rng.uniform(0.03, 0.06, (2, 2, 300, 1)).astype(np.float32)]
    assert "walk=teams" in check(tmp_path, machine, function, arrays)


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize(("dtype", "cache"), [(BF16, BF16), (np.float32, np.float16)])
def test_decoding_reads_the_cache_once_in_wide_loads(tmp_path, rng, dtype, cache, repeats):
    def function(q, k, v):
        return attend(q, jnp.repeat(k, repeats, 0), jnp.repeat(v, repeats, 0))

    q, k, v = heads(rng, cache, 2, 4, 2048, 64)
    arrays = [q.astype(dtype).reshape(2 * repeats, -1, 64), k, v]
    module = compile_for(tmp_path, CUDA, function, arrays)
    assert_right(module, function, arrays)
    assert len(ptx_of(module.path)) == 2

    # A warp's access of 16 bytes a thread moves 512.
    counts = counts_of(module, arrays, arrays[0])
    assert counts["global"] < 2 * (k.nbytes + v.nbytes) / 512


@walks("fragments", "few fragments", "blocks")
def test_verify_agrees(tmp_path, rng, walk):
    machine, dtype, queries = WALKS[walk]
    arrays = [*heads(rng, dtype, 2, queries, 270, 16), np.int32(0)]
    function = by_rule(lambda query, key, number: key <= query + 150 + (number & 1))
    (tmp_path / "model").write_bytes(export(function, *arrays))
    done = tegula("verify", tmp_path / "model", f"--target={machine}", runtime=machine.runtime)
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    ("dtype", "queries", "depth"),
    [
        pytest.param(
            dtype, queries, depth, marks=[pytest.mark.long] * ((dtype, depth) != (BF16, 128))
        )
        for dtype in (BF16, np.float32)
        for queries in (1, 2048)
        for depth in (32, 64, 80, 96, 128, 256)
    ],
)
def test_large_layers_keep_everything_in_registers(tmp_path, dtype, queries, depth):
    def function(q, k, v):
        return jax.nn.dot_product_attention(q, k, v, is_causal=True)

    shapes = [(2, queries, 32, depth), (2, 2048, 8, depth), (2, 2048, 8, depth)]
    types = [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]
    module = CUDA.compile(tmp_path, export(function, *types), ["--target=vulkan"])
    assert find_complaints([module.path])[0] == []

    if dtype == BF16:
        (ptx,) = (text for text in ptx_of(module.path).values() if "mma.sync" in text)
        loop = min((text for text in loops_of(ptx) if "mma.sync" in text), key=len)
        assert all(name in loop for name in ("cp.async.cg", "ldmatrix", "ex2.approx"))
