"""ONNX Runtime's operators in the language and diffusion models that its tools write."""

import numpy as np
import pytest
from scipy import special

from harness import assert_matches, tegula
from onnx_harness import check, check_node, compile_model, parse, reference, refusal, single_node

GROUPED = "com.microsoft.GroupQueryAttention"
HEADS = {"num_heads": 4, "kv_num_heads": 2}


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def grouped_inputs(normal, fresh, capacity, last, **optional):
    """The optional inputs are named by their numbers, as `x10`."""
    batch = len(last)
    inputs = [normal(batch, fresh, 16 * heads) for heads in (4, 2, 2)]
    inputs += [normal(batch, 2, capacity, 16), normal(batch, 2, capacity, 16), np.int32(last)]
    inputs += [np.array(max(last) + 1, np.int32), normal(32, 8), normal(32, 8)]
    inputs += [None] * 8
    for name, array in optional.items():
        inputs[int(name[1:])] = array
    while inputs[-1] is None:
        inputs.pop()
    return inputs


@pytest.mark.parametrize(
    ("fresh", "capacity", "last", "shapes", "options"),
    [
        (3, 2, [4], {"x10": (1, 4, 3, 5)}, {"softcap": 2.0}),
        (1, 9, [5, 2], {"x10": (2, 1, 1, 6)}, {}),
        (3, 2, [4], {"x11": (4,)}, {"local_window_size": 2}),
        (4, 0, [3, 3], {}, {"smooth_softmax": 1}),
        (3, 2, [4], {}, {"causal": 0}),
        (1, 9, [5, 2], {}, {"causal": 0}),
        (
            3,
            2,
            [4],
            {"x1": (1, 0, 32), "x2": (1, 0, 32), "x3": (1, 2, 5, 16), "x4": (1, 2, 5, 16)},
            {},
        ),
    ],
    ids=["bias", "short_bias", "sinks", "smooth", "both_ways", "ragged", "shared_cache"],
)
def test_grouped_queries(tmp_path, normal, fresh, capacity, last, shapes, options):
    optional = {name: normal(*shape) for name, shape in shapes.items()}
    inputs = grouped_inputs(normal, fresh, capacity, last, **optional)
    check_node(tmp_path, GROUPED, *inputs, do_rotary=1, **HEADS, **options, outputs=[1, 1, 1])


@pytest.mark.parametrize(
    ("fresh", "capacity", "last"), [(3, 0, [2, 2]), (3, 2, [4]), (1, 3, [3, 3])]
)
def test_grouped_queries_at_given_positions(tmp_path, rng, normal, fresh, capacity, last):
    positions = rng.integers(0, 32, (len(last), fresh))
    inputs = grouped_inputs(normal, fresh, capacity, last, x9=positions)
    check_node(tmp_path, GROUPED, *inputs, do_rotary=1, outputs=3, **HEADS)


def test_grouped_queries_with_norms(tmp_path, normal):
    inputs = grouped_inputs(normal, 3, 2, [4], x14=normal(16), x15=normal(16))
    options = {"do_rotary": 1, "outputs": 3, **HEADS}
    model = single_node(GROUPED, inputs, qk_norm_epsilon=0.5, k_norm_epsilon=0.25, **options)

    plain = inputs[:9]
    for part, epsilon in enumerate([0.5, 0.25]):
        heads = plain[part].reshape(1, 3, -1, 16)
        heads = heads / np.sqrt(np.mean(heads**2, -1, keepdims=True) + epsilon) * inputs[14 + part]
        plain[part] = heads.reshape(1, 3, -1)
    expected = reference(single_node(GROUPED, plain, **options), plain)
    given = [array for array in inputs if array is not None]
    assert_matches(compile_model(tmp_path, model).run(given, expected), expected)


def test_grouped_queries_in_padded_chunks(tmp_path, normal):
    counts, last = [3, 1], [6, 2]
    inputs = grouped_inputs(normal, 3, 8, last, x16=np.int32(counts))
    model = single_node(GROUPED, inputs, do_rotary=1, outputs=3, **HEADS)
    given = [array for array in inputs if array is not None]
    expected = reference(model, given)
    results = compile_model(tmp_path, model).run(given, expected)

    def specified(output, keys, values):
        rows = [output[member, :count] for member, count in enumerate(counts)]
        return rows + [
            x[member, :, : end + 1] for x in (keys, values) for member, end in enumerate(last)
        ]

    assert_matches(specified(*results), specified(*expected))


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_cache_that_holds_only_a_window(tmp_path, normal, capacity):
    model = parse(
        """main (float[1, s, 128] x, float[1, 2, c, 16] keys, float[1, 2, c, 16] values,
                int32[1] last, int32 total, float[1, 1, s, t] bias)
                => (float[1, s, 64] y, float[1, 2, c, 16] k, float[1, 2, c, 16] v) {
            y, k, v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2,
                do_rotary = 1, local_window_size = 3, sliding_window_cache = 1> (
                x, , , keys, values, last, total, cosines, sines, , bias)
        }""",
        cosines=normal(32, 8),
        sines=normal(32, 8),
    )
    module = compile_model(tmp_path, model)
    cache, total = list(normal(2, 1, 2, capacity, 16)), 0
    for fresh in (2, 1, 1, 1, 1, 8, 1, 2):
        total += fresh
        inputs = [normal(1, fresh, 128), *cache, np.int32([total - 1]), np.int32(total)]
        inputs.append(normal(1, 1, fresh, total))
        expected = reference(model, inputs)
        output, *cache = module.run(inputs, expected)
        held = min(total, 3)
        assert_matches(
            [output, *(x[:, :, :held] for x in cache)],
            [expected[0], *(x[:, :, :held] for x in expected[1:])],
        )


@pytest.mark.parametrize("parts", [3, 2])
def test_packed_heads(tmp_path, normal, parts):
    op, packed = "com.microsoft.MultiHeadAttention", normal(2, 5, 2, 3, 4)
    plain = [packed[:, :, :, part].reshape(2, 5, 8) for part in range(3)]
    inputs = [packed] if parts == 3 else [plain[0], packed[:, :, :, 1:].copy()]
    expected = reference(single_node(op, plain, num_heads=2), plain)
    module = compile_model(tmp_path, single_node(op, inputs, num_heads=2))
    assert_matches(module.run(inputs, expected), expected)


@pytest.mark.parametrize("layout", [0, 1])
def test_rotation_by_time_height_and_width(tmp_path, rng, normal, layout):
    inputs = [normal(2, 3, 48), rng.integers(0, 9, (3, 2, 3)), normal(9, 8), normal(9, 8)]
    options = {"mrope_section": [4, 3, 1], "num_heads": 2, "rotary_embedding_dim": 16}
    check_node(tmp_path, "com.microsoft.MRotaryEmbedding", *inputs, mrope_layout=layout, **options)


SWIGLU = 'activation_type = "swiglu", swiglu_fusion = 1, activation_alpha = 1.702'


def mixture(op, options, weights):
    """Six experts on 64 features. An absent weight is None."""
    names = ", ".join("" if x is None else f"w{number}" for number, x in enumerate(weights))
    return parse(
        f"""main (float[b, t, 64] x, float[n, 6] scores) => (float[b, t, 64] y) {{
            y = com.microsoft.{op} <{options}> (x, scores, {names})
        }}""",
        **{f"w{number}": x for number, x in enumerate(weights) if x is not None},
    )


@pytest.fixture
def tokens(normal):
    """One takes a tile for each choice, and many share tiles."""
    return [[normal(b, t, 64), normal(b * t, 6)] for b, t in [(1, 1), (2, 3), (3, 30)]]


@pytest.mark.parametrize(
    "options",
    [
        "k = 1",
        'k = 2, activation_type = "gelu", normalize_routing_weights = 1',
        'k = 6, activation_type = "silu"',
        f"k = 2, {SWIGLU}, activation_beta = 1.0, swiglu_limit = 0.8",
    ],
)
def test_experts(tmp_path, normal, tokens, options):
    rows = 64 if "swiglu" in options else 32
    weights = [normal(6, rows, 64) / 8, normal(6, rows), normal(6, 64, 32) / 6, normal(6, 64)]
    check(tmp_path, mixture("MoE", options, weights), *tokens)


def test_the_other_layouts_of_gated_experts(tmp_path, normal, tokens):
    """ONNX Runtime's CPU provider has only the interleaved one."""
    both, last = normal(6, 64, 64) / 8, normal(6, 64, 32) / 6
    gate, linear = both[:, 0::2], both[:, 1::2]
    options = 'k = 2, activation_type = "swiglu", swiglu_fusion = 1'
    expected = reference(mixture("MoE", options, [both, None, last]), tokens[1])
    for other, weights in [
        (options.replace("= 1", "= 2"), [np.hstack([gate, linear]), None, last]),
        ('k = 2, activation_type = "silu"', [gate, None, last, None, linear]),
    ]:
        module = compile_model(tmp_path, mixture("MoE", other, weights))
        assert_matches(module.run(tokens[1], expected), expected)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"),
    [(4, 0, False), (8, 0, False), (4, 0, True), (4, 32, True), (2, 16, False)],
)
def test_quantized_experts_stay_narrow(tmp_path, rng, normal, tokens, bits, block, has_zeros):
    def projection(rows, depth):
        blocks = [depth // block] if block else []
        codes = rng.integers(0, 256, (6, rows, depth * bits // 8), np.uint8)
        zeros = (6, rows, blocks[0] * bits // 8) if block else (6, rows * bits // 8)
        scales = np.abs(normal(6, rows, *blocks)) / 2**bits / 8
        return [codes, scales, normal(6, rows)], rng.integers(0, 256, zeros, np.uint8)

    (first, first_zeros), (last, last_zeros) = projection(2048, 64), projection(64, 1024)
    weights = first + last + ([None] * 3 + [first_zeros, last_zeros] if has_zeros else [])
    options = (
        f"k = 2, {SWIGLU}, expert_weight_bits = {bits}, normalize_routing_weights = {bits // 8}"
    )
    options += f", block_size = {block}" if block else ""
    module = check(tmp_path, mixture("QMoE", options, weights), *tokens)
    assert module.path.stat().st_size < 1.3 * sum(x.nbytes for x in weights if x is not None) + 1e5

    def copies_weights(*flags):
        flags += ("--compile-to=dispatched", "-o", "-")
        host = tegula("compile", tmp_path / "model.onnx", *flags).stdout.split("func.func private")[
            0
        ]
        return "tensor<?x2048x64xf32>" in host

    assert not copies_weights()
    assert copies_weights("--no-fusion", "--no-data-tiling")


def test_experts_that_are_weighed_by_other_scores(tmp_path, rng, normal):
    codes = rng.integers(0, 256, (2, 4, 32, 16), np.uint8)
    inputs = [normal(5, 32), normal(5, 4), codes[0], normal(4, 32) / 30, None]
    inputs += [codes[1, :, :, :8].copy(), normal(4, 32) / 30, *[None] * 7, np.abs(normal(5, 4))]
    options = {"k": 2, "activation_type": "swiglu", "swiglu_fusion": 1, "constants": (2, 3, 5, 6)}
    for normalizes in (0, 1):
        check_node(
            tmp_path, "com.microsoft.QMoE", *inputs, normalize_routing_weights=normalizes, **options
        )


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("GatedAdd", [(2, 3, 8), (2, 3, 8), (2, 3, 1)], {}),
        ("GatedRMSNorm", [(2, 3, 8), (4,), (2, 3, 8)], {}),
        ("GatedRMSNorm", [(3, 8), (8,), (3, 8)], {"activation": "sigmoid", "epsilon": 0.5}),
        ("LinearAttentionGate", [(2, 3, 4), (4,), (4,), (2, 3, 4)], {"outputs": 2}),
        (
            "CausalConvWithState",
            [(2, 4, 5), (4, 1, 3), (4,), (2, 4, 2)],
            {"outputs": 2, "ndim": 1, "activation": "silu"},
        ),
        (
            "LinearAttention",
            [(2, 3, 16), (2, 3, 8), (2, 3, 12), (2, 2, 4, 6), (2, 3, 2), (2, 3, 2)],
            {"outputs": 2, "q_num_heads": 4, "kv_num_heads": 2},
        ),
    ],
)
def test_the_layers_of_hybrid_models(tmp_path, normal, op, shapes, options):
    check_node(tmp_path, f"com.microsoft.{op}", *(normal(*shape) for shape in shapes), **options)


def group_norm(x, scale, shift, groups=2):
    """Of (batch, row, column, channel)."""
    parts = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    parts = (parts - parts.mean((1, 3), keepdims=True)) / np.sqrt(
        parts.var((1, 3), keepdims=True) + 1e-5
    )
    return parts.reshape(x.shape) * scale + shift


def split_gelu(x, bias):
    left, right = np.split(x + bias, 2, -1)
    return [left * right * special.ndtr(right)]


def skip_group_norm(x, scale, shift, skip, bias):
    total = x + skip[:, None, None] + bias
    normalized = group_norm(total, scale, shift)
    return [normalized * special.expit(normalized), total]


def gemma_rotation(angles, *halves):
    cosines, sines = np.cos(angles)[:, None], np.sin(angles)[:, None]
    return [halves[part] * cosines + halves[part + 1] * sines for part in (0, 2)]


def channels_last_convolution(x, kernel, bias):
    windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[1:3], (1, 2))
    return [np.einsum("bhwcij,nijc->bhwn", windows, kernel) + bias]


@pytest.mark.parametrize(
    ("op", "shapes", "options", "definition"),
    [
        ("BiasAdd", [(2, 3, 4), (4,), (2, 3, 4)], {}, lambda *parts: [sum(parts)]),
        ("BiasSplitGelu", [(2, 3, 8), (8,)], {}, split_gelu),
        (
            "GroupNorm",
            [(2, 6, 3, 5), (6,), (6,)],
            {"groups": 2, "activation": 0, "channels_last": 0},
            lambda x, *rest: [np.moveaxis(group_norm(np.moveaxis(x, 1, 3), *rest), 3, 1)],
        ),
        (
            "SkipGroupNorm",
            [(2, 3, 5, 6), (6,), (6,), (2, 6), (6,)],
            {"groups": 2, "activation": 1},
            skip_group_norm,
        ),
        ("GemmaRotaryEmbedding", [(2, 3, 4), *[(2, 5, 3, 4)] * 4], {}, gemma_rotation),
        ("NhwcConv", [(2, 5, 6, 4), (7, 3, 2, 4), (7,)], {}, channels_last_convolution),
    ],
)
def test_what_onnx_runtime_has_only_on_gpus(tmp_path, normal, op, shapes, options, definition):
    inputs = [normal(*shape) for shape in shapes]
    expected = [np.float32(array) for array in definition(*inputs)]
    model = single_node(f"com.microsoft.{op}", inputs, len(expected), **options)
    assert_matches(compile_model(tmp_path, model).run(inputs, expected), expected)


def test_options_that_are_refused(tmp_path, normal):
    inputs = grouped_inputs(normal, 1, 2, [2])
    model = single_node(GROUPED, inputs, k_quant_type="PER_TENSOR", **HEADS)
    assert "a quantized cache is not supported" in refusal(tmp_path, model)
    weights = [normal(6, 8, 64), None, normal(6, 64, 8)]
    assert "sparse mixer" in refusal(tmp_path, mixture("MoE", "use_sparse_mixer = 1", weights))
    assert "top 7 of 6" in refusal(tmp_path, mixture("MoE", "k = 7", weights))
