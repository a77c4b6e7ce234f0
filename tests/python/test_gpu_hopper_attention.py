"""Attention for `cuda:sm_90a`, under the emulated driver."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gpu_code import find_complaints, ptx_of
from machines import HOPPER
from test_gpu_attention import (
    BF16,
    assert_right,
    attend,
    by_rule,
    check,
    compile_for,
    counts_of,
    heads,
    schedules_of,
)

causal = by_rule(lambda query, key, past: key <= query + past)


@pytest.mark.parametrize(
    ("dtype", "sizes"),
    [(BF16, (70, 400, 64)), (BF16, (33, 33, 72, 24)), (np.float16, (40, 140, 256))],
    ids=str,
)
def test_types_and_sizes(tmp_path, rng, dtype, sizes):
    assert "warpgroups" in check(tmp_path, HOPPER, attend, heads(rng, dtype, 2, *sizes))


@pytest.mark.parametrize("sizes", [(20, 70, 64), (40, 70, 20)], ids=["few queries", "odd strides"])
def test_other_attention_is_as_on_sm_90(tmp_path, rng, sizes):
    schedules = check(tmp_path, HOPPER, attend, heads(rng, BF16, 2, *sizes))
    assert "walk=fragments" in schedules
    assert "warpgroups" not in schedules


def test_grouped_heads_side_by_side_in_a_longer_cache(tmp_path, rng):
    def function(q, k, v):
        k, v = (jnp.repeat(x[:, :150].swapaxes(1, 2), 2, axis=1) for x in (k, v))
        return attend(q.swapaxes(1, 2), k, v).swapaxes(1, 2)

    q = rng.standard_normal((2, 40, 4, 32)).astype(BF16)
    k, v = rng.standard_normal((2, 2, 200, 2, 32)).astype(BF16)
    k[:, 150:] = v[:, 150:] = np.nan
    assert "warpgroups" in check(tmp_path, HOPPER, function, [q, k, v])


def test_any_sizes_of_transposed_matrices(tmp_path, rng):
    """Threads do the copy engine's work in a launch whose strides are odd."""

    def function(q, k, v, past):
        return causal(q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2), past)

    count, queries, keys = jax.export.symbolic_shape("count, queries, keys")
    types = [jax.ShapeDtypeStruct((count, 80, x), BF16) for x in (queries, keys, keys)]
    module = compile_for(tmp_path, HOPPER, function, [*types, np.int32(0)])
    assert "threads=256 queries=128" in schedules_of(module)

    for queries, keys in [(136, 400), (131, 401), (1, 1)]:
        arrays = [x.swapaxes(1, 2).copy() for x in heads(rng, BF16, 2, queries, keys, 80)]
        arrays.append(np.int32(keys - queries))
        assert_right(module, function, arrays)
        counts = counts_of(module, arrays, jax.eval_shape(function, *arrays))
        assert (counts["boxes"] > 0) == (keys % 8 == 0)


@pytest.mark.parametrize(
    ("queries", "depth"),
    [(4096, 128), *(pytest.param(1000, x, marks=pytest.mark.long) for x in (64, 80, 256))],
)
def test_large_layers_keep_everything_in_registers(tmp_path, queries, depth):
    types = [jax.ShapeDtypeStruct((32, queries, depth), BF16)] * 3
    module = compile_for(tmp_path, HOPPER, causal, [*types, np.int32(0)])
    (ptx,) = ptx_of(module.path).values()
    assert "wgmma" in ptx
    assert "mma.sync" not in ptx
    assert find_complaints([module.path])[0] == []
