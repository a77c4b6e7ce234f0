"""ONNX's random operators: their distributions, and what decides their numbers."""

import numpy as np
import pytest
from scipy import stats

import tegula
from onnx_harness import parse, refusal, save

COUNT = 20_000
# The seeds are fixed, so this is how many sound generators would fail, not how many runs.
RARE = 1e-4


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def compiled(folder, text, seed=1, **weights):
    return tegula.compile(save(folder, parse(text, **weights)), seed=seed)


def test_distributions(tmp_path):
    module = compiled(
        tmp_path,
        f"""main (float[n] like, float[2, 4] logits) => (float[?] a, double[?] b, float16[?] c,
                float[?] d, int32[?] coins, int64[2, ?] classes) {{
            a = RandomNormal <shape = [{COUNT}], mean = 2.0, scale = 3.0> ()
            b = RandomNormalLike <dtype = 11> (like)
            c = RandomUniform <shape = [{COUNT}], low = -1.0, high = 3.0, dtype = 10> ()
            d = RandomUniformLike(like)
            coins = Bernoulli <dtype = 6> (like)
            classes = Multinomial <sample_size = {COUNT}, dtype = 7> (logits)
        }}""",
    )
    chances = np.resize(np.float32([0, 0.3, 1, 0.3]), COUNT)
    logits = np.float32([[1000, 1001, -np.inf, 999], [-np.inf, 0, 0, -np.inf]])
    *floats, coins, classes = module(chances, logits)

    laws = [stats.norm(2, 3), stats.norm(), stats.uniform(-1, 4), stats.uniform()]
    for numbers, law in zip(floats, laws, strict=True):
        assert stats.kstest(numbers.astype(float), law.cdf).pvalue > RARE
    assert np.abs(np.corrcoef(floats) - np.eye(4)).max() < 0.03
    assert floats[2].max() < 3

    assert not coins[0::4].any()
    assert coins[2::4].all()
    assert stats.binomtest(coins[1::2].sum(), COUNT // 2, 0.3).pvalue > RARE
    for drawn, row in zip(classes, logits.astype(float), strict=True):
        counts, weights = np.bincount(drawn, minlength=4), np.exp(row - row.max())
        assert not counts[weights == 0].any()
        expected = weights[weights > 0] / weights.sum() * COUNT
        assert stats.chisquare(counts[weights > 0], expected).pvalue > RARE


def test_a_node_follows_its_own_seed_or_else_that_of_the_session(tmp_path):
    text = """main () => (float[8] free, float[8] seeded, float[8] other) {
        free = RandomNormal <shape = [8]> ()
        seeded = RandomNormal <shape = [8], seed = 1.5> ()
        other = RandomNormal <shape = [8], seed = 1.25> ()
    }"""

    def two_calls(seed):
        module = compiled(tmp_path, text, seed)
        return np.stack([np.stack(module()) for _ in range(2)], axis=1)

    first = two_calls(1)
    assert np.unique(first).size == first.size
    np.testing.assert_array_equal(two_calls(1), first)
    for seed in (2, None):
        again = two_calls(seed)
        assert not np.isin(again[0], first[0]).any()
        np.testing.assert_array_equal(again[1:], first[1:])


@pytest.mark.parametrize("seed", ["", ", seed = 3.0"])
def test_each_turn_of_a_loop_draws_anew(tmp_path, seed):
    module = compiled(
        tmp_path,
        f"""main (int64 count, bool draws) => (float[?] all, float[?, 2] stacked) {{
            all, stacked = Loop(count, draws, start) <
                    body = b (int64 i, bool c, old) => (bool on, new, pair) {{
                on = Identity(c)
                pair = If(draws) <
                    then_branch = t () => (z) {{ z = RandomUniform <shape = [2]{seed}> () }},
                    else_branch = e () => (z) {{ z = Identity(start) }}>
                new = Concat <axis = 0> (old, pair)
            }}>
        }}""",
        start=np.float32([-1, -2]),
    )
    calls = [module(np.int64(10), np.bool_(True)) for _ in range(2)]
    for joined, stacked in calls:
        np.testing.assert_array_equal(joined[2:], stacked.ravel())
    assert np.unique([stacked for _, stacked in calls]).size == 40


def test_dropout(tmp_path, normal):
    module = compiled(
        tmp_path,
        """main (float[n] x, float ratio, bool trains) => (float[n] y, bool[n] kept) {
            y, kept = Dropout <seed = 7> (x, ratio, trains)
        }""",
    )
    x = normal(COUNT)
    y, kept = module(x, np.float32(0.25), np.bool_(True))
    np.testing.assert_allclose(y, x * kept / 0.75, rtol=1e-6)
    assert stats.binomtest(kept.sum(), COUNT, 0.75).pvalue > RARE

    for ratio, trains in [(0.25, False), (0, True)]:
        y, kept = module(x, np.float32(ratio), np.bool_(trains))
        np.testing.assert_array_equal(y, x)
        assert kept.all()
    with pytest.raises(tegula.Error, match="the ratio must be at least 0 and below 1"):
        module(x, np.float32(1), np.bool_(True))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("RandomNormal()", "'shape' is missing"),
        ("RandomUniform <shape = [-2]> ()", "at least 0"),
        ("RandomNormalLike <dtype = 6> (x)", "expected to draw floats"),
        ("Multinomial <dtype = 1> (x)", "expected to draw int32 or int64"),
    ],
)
def test_refusals(tmp_path, node, message):
    model = parse(f"main (float[2, 2] x) => (float[?] y) {{ y = {node} }}")
    assert message in refusal(tmp_path, model)
