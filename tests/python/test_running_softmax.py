"""Attention takes its keys a block at a time, and means what the program does."""

import json
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, compile_program, export, tegula
from machines import ARM, HOST, V2, VMVX
from tegula import load
from test_fast_paths import untouched, was_touched

LOWEST = np.finfo(np.float32).min
MASKS = {
    "select": lambda scores, shown: jnp.where(shown, scores, -np.inf),
    "select lowest": lambda scores, shown: jnp.where(shown, scores, LOWEST),
    "select, then bias": lambda scores, shown: jnp.where(shown, scores, -1e9) + 0.5,
    "add": lambda scores, shown: scores + jnp.where(shown, 0, -np.inf),
    "add lowest": lambda scores, shown: jnp.where(shown, 0, LOWEST) + scores,
}


def attention(mask):
    def attend(q, k, v, shown):
        scores = jnp.matmul(q, k.astype(q.dtype).swapaxes(1, 2)) * 0.125
        return jax.nn.softmax(MASKS[mask](scores, shown)) @ v.astype(q.dtype)

    return attend


def inputs(rng, queries, keys, cache=np.float32):
    """Each query sees a window of 300 keys, which ends 600 before the last."""
    q = rng.standard_normal((6, queries, 64), np.float32)
    k, v = rng.standard_normal((2, 6, keys, 64), np.float32).astype(cache)
    distance = max(keys - 600, queries) - queries + np.arange(queries)[:, None] - np.arange(keys)
    return [q, k, v, np.tile((distance >= 0) & (distance < 300), (6, 1, 1))]


def compile_for_any_keys(folder, function, arrays, machine=HOST):
    (keys,) = jax.export.symbolic_shape("keys")
    axes = [None, 1, 1, 2]
    shapes = [
        jax.ShapeDtypeStruct([keys if at == axis else n for at, n in enumerate(x.shape)], x.dtype)
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return machine.compile(folder, export(function, *shapes, route="exported"))


def described(module):
    return json.loads(tegula("inspect", module.path, "--json").stdout)


@pytest.mark.parametrize("queries", [3, 70])
@pytest.mark.parametrize("mask", MASKS)
def test_hidden_keys_are_not_multiplied_unless_they_count(tmp_path, rng, mask, queries):
    q, k, v, shown = arrays = inputs(rng, queries, 2100)
    shown[1, 1] = False
    k[2, 20, 5], k[2, 1400, 0] = np.nan, 30
    v[3, 2099, 63] = np.inf
    k[4, 1450] = np.inf
    function = attention(mask)
    module = load(compile_for_any_keys(tmp_path, function, arrays).path)
    assert_matches([module(*arrays)], [np.asarray(function(*arrays))], 1e-4)

    # An added mask lets a NaN among the keys through, so it has to look at them.
    if mask.startswith("select"):
        watched = untouched(k.shape)
        watched[:, 1024:1536] = k[:, 1024:1536]
        module(q, watched, v, shown)
        assert not any(was_touched(watched[head, key]) for head in (0, 5) for key in (400, 1900))
    assert re.search(
        "skips_keys running_keys=[1-9]", " ".join(module.inspect()["variants"][0]["schedules"])
    )


@pytest.mark.parametrize("machine", [HOST, V2, ARM, VMVX], ids=str)
@pytest.mark.parametrize(("queries", "cache"), [(1, np.float32), (3, np.float16), (21, np.float16)])
def test_any_number_of_keys(tmp_path, rng, machine, queries, cache):
    function = attention("select lowest")
    module = compile_for_any_keys(tmp_path, function, inputs(rng, queries, 1, cache), machine)
    for keys in (1, 31, 513, 1300):
        arrays = inputs(rng, queries, keys, cache)
        expected = [np.asarray(function(*arrays))]
        assert_matches(module.run(arrays, expected), expected, 1e-4)


@pytest.mark.parametrize("keys", [200, 700])
@pytest.mark.parametrize("mask", ["select", "select lowest", "add"])
def test_a_head_that_is_hidden_throughout(tmp_path, rng, mask, keys):
    arrays = inputs(rng, 30, keys)
    arrays[3][2] = False
    function = attention(mask)
    module = load(compile_for_any_keys(tmp_path, function, arrays).path)
    assert_matches([module(*arrays)], [np.asarray(function(*arrays))], 1e-4)


def test_few_queries_share_their_keys_among_threads_and_get_the_same_bits(tmp_path, rng):
    arrays = inputs(rng, 3, 9000)
    arrays[3][:] = True
    function = attention("select")
    path = compile_for_any_keys(tmp_path, function, arrays).path
    alone = load(path, threads=1)
    assert re.search(r"key_parts=\d\d+x", " ".join(alone.inspect()["variants"][0]["schedules"]))
    expected = alone(*arrays)
    assert_matches([expected], [np.asarray(function(*arrays))], 1e-4)

    together = load(path, threads=7)
    for _ in range(20):
        np.testing.assert_array_equal(together(*arrays), expected)


@pytest.mark.parametrize("queries", [3, 200])
def test_memory_does_not_grow_with_the_keys(tmp_path, rng, queries):
    def working_bytes(keys):
        program = export(attention("select"), *inputs(rng, queries, keys))
        function = described(compile_program(tmp_path, program))["functions"][0]
        return function["scratch_bytes"] + function["transient_bytes"]

    assert working_bytes(8192) == working_bytes(16384)


@pytest.mark.parametrize("queries", [3, 40])
def test_a_cache_of_bytes_is_read_in_place(tmp_path, rng, queries):
    def attend(q, k, v, shown, scales):
        return attention("select")(q, k * scales[0], v * scales[1], shown)

    q, k, v, shown = inputs(rng, queries, 1500)
    codes = [np.rint(20 * x).clip(-127, 127).astype(np.int8) for x in (k, v)]
    arrays = [q, *codes, shown, rng.uniform(0.03, 0.06, (2, 6, 1500, 1)).astype(np.float32)]
    module = compile_program(tmp_path, export(attend, *arrays))
    expected = [np.asarray(attend(*arrays))]
    assert_matches(module.run(arrays, expected), expected, 1e-4)
    assert described(module)["functions"][0]["transient_bytes"] < k.size / 4


def test_verify_follows_shared_keys(tmp_path, rng):
    (tmp_path / "model").write_bytes(export(attention("add"), *inputs(rng, 2, 600)))
    tegula("verify", tmp_path / "model")


@pytest.mark.parametrize("queries", [1, 70])
def test_no_keys_make_an_empty_sum(tmp_path, rng, queries):
    def function(q, k, v, shown):
        return attention("select")(q, k[:, 1:], v[:, 1:], shown[:, :, 1:])

    arrays = inputs(rng, queries, 1)
    module = compile_for_any_keys(tmp_path, function, arrays)
    assert "attention" in tegula("inspect", module.path).stdout
    assert_matches(module.run(arrays, arrays[:1]), [np.zeros_like(arrays[0])], 0)
