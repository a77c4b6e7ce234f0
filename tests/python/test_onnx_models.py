"""What ONNX's node tests leave out: dynamic sizes, control flow and ONNX Runtime's operators."""

import json

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from attention_kernels import assert_fused_attention
from harness import assert_matches, tegula
from onnx_harness import (
    check,
    check_node,
    compile_model,
    failure,
    parse,
    refusal,
    save,
    single_node,
)

FLOAT, INT32, INT64, UINT8 = (
    TensorProto.FLOAT,
    TensorProto.INT32,
    TensorProto.INT64,
    TensorProto.UINT8,
)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def described(module):
    (function,) = json.loads(tegula("inspect", module.path, "--json").stdout)["functions"]
    return function


def test_shapes_are_followed_through_an_attention_layer(tmp_path, normal):
    """Spelled as PyTorch spells it. Static sizes must stay static, and attention one kernel."""
    model = parse(
        """main (float[batch, length, 32] x) => (float[?, ?, ?] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] rest = {-1},
         int64[1] heads = {4}> {
            shape = Shape(x)
            b = Gather(shape, zero)  b1 = Unsqueeze(b, first)
            s = Gather(shape, one)   s1 = Unsqueeze(s, first)
            places = Slice(table, first, s1, first)
            wanted = Concat <axis = 0> (b1, rest, rest)
            ones = ConstantOfShape <value = int64[1] {1}> (three)
            minus = Mul(ones, rest)
            isFree = Equal(wanted, minus)
            target = Where(isFree, ones, wanted)
            spread = Expand(places, target)
            placed = Add(x, spread)
            split = Concat <axis = 0> (b1, s1, heads, rest)
            parts = Reshape(placed, split)
            q = Transpose <perm = [0, 2, 1, 3]> (parts)
            k = Transpose <perm = [0, 2, 3, 1]> (parts)
            scores = MatMul(q, k)
            weights = Softmax(scores)
            mixed = MatMul(weights, q)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)
            whole = Concat <axis = 0> (b1, s1, rest)
            y = Reshape(back, whole)
        }""",
        table=normal(64, 32),
        three=np.int64([3]),
    )
    module = check(tmp_path, model, [normal(2, 17, 32)], [normal(1, 1, 32)])
    assert described(module)["results"][0]["type"] == "?x?x32xf32"
    dispatched = tegula("compile", tmp_path / "model.onnx", "--compile-to=dispatched", "-o", "-")
    assert "attention" in dispatched.stdout
    assert "tensor.extract" not in dispatched.stdout.split("func.func private")[0]
    assert (
        "got 65 and 64" in tegula("run", module.path, "--input=1x65x32xf32=0", exit_code=2).stderr
    )


def test_unrelated_dynamic_sizes_broadcast(tmp_path, normal):
    model = parse("""main (float[n, 3] x, float[m, 3] y) => (float[?, 3] z) {
        sum = Add(x, y)  z = Mul(sum, y) }""")
    sizes = [(4, 4), (1, 4), (4, 1), (0, 1)]
    module = check(tmp_path, model, *([normal(n, 3), normal(m, 3)] for n, m in sizes))
    tegula("run", module.path, "--input=2x3xf32=0", "--input=4x3xf32=0", exit_code=2)


@pytest.mark.parametrize(
    ("start", "end", "step"),
    [(1, 2**63 - 1, 1), (-3, -1, 1), (0, 4, 2), (-1, -(2**63), -1), (5, 1, -2), (-1, 2**63 - 1, 1)],
)
def test_slices_of_a_dynamic_size(tmp_path, normal, start, end, step):
    bounds = {"s": [start], "e": [end], "a": [0], "t": [step]}
    model = parse("main (float[n, 2] x) => (float[?, 2] y) { y = Slice(x, s, e, a, t) }", **bounds)
    check(tmp_path, model, *([normal(n, 2)] for n in (1, 2, 9)))


@pytest.mark.parametrize(
    "body",
    [
        "y = MaxPool <kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 1, 1],"
        " ceil_mode = 1> (x)",
        'y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], auto_pad = "SAME_LOWER"> (x)',
        'y = Conv <strides = [2, 1], auto_pad = "SAME_UPPER", group = 2> (x, w)',
        "y = ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1], group = 2> (x, w)",
        'y = Resize <mode = "linear"> (x, , scales)',
        'y = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">'
        " (x, , twice)",
        'y = Pad <mode = "reflect"> (x, pads)',
    ],
)
def test_images_of_dynamic_sizes(tmp_path, normal, body):
    model = parse(
        f"main (float[n, 4, h, v] x) => (float[?, ?, ?, ?] y) {{ {body} }}",
        w=normal(4, 2, 3, 3),
        scales=np.float32([1, 1, 1.5, 0.75]),
        twice=np.float32([1, 1, 2, 2]),
        pads=np.int64([0, 0, 2, 1, 0, 0, 1, 3]),
    )
    check(tmp_path, model, [normal(2, 4, 8, 7)], [normal(1, 4, 5, 12)])


def test_an_index_out_of_range_fails_the_call(tmp_path, normal):
    model = parse("main (int64[n] i) => (float[n, 2] y) { y = Gather(w, i) }", w=normal(5, 2))
    module = check(tmp_path, model, [np.int64([4, -5, 0])], [np.int64([])])
    for index in (5, -6):
        process = tegula("run", module.path, f"--input=2xi64=0,{index}", exit_code=2)
        assert f"Gather: index {index} is out of range for a size of 5" in process.stderr


def test_a_loop_whose_state_grows_until_a_condition_fails(tmp_path):
    model = parse("""main (float[1] x, float limit) => (float[?] all, float[?] sums)
        <bool yes = {1}, float[1] step = {1}> {
        all, sums = Loop(, yes, x) <
                body = b (int64 i, bool c, float[?] old) => (bool on, float[?] new, sum) {
            new = Concat <axis = 0> (old, step)
            sum = ReduceSum <keepdims = 0> (new)
            on = Less(sum, limit)
        }>
    }""")
    check(tmp_path, model, *([np.float32([0.5]), np.float32(limit)] for limit in (0, 16, 70)))


def test_a_counted_loop_with_branches_of_different_sizes(tmp_path, normal):
    model = parse("""main (int64 count, float[n] x) => (float[?] last)
        <bool yes = {1}, int64 two = {2}> {
        last = Loop(count, yes, x) <
                body = b (int64 i, bool c, float[?] old) => (bool on, float[?] new) {
            on = Identity(c)
            rest = Mod(i, two)
            isOdd = Cast <to = 9> (rest)
            new = If(isOdd) <then_branch = t () => (float[?] z) { z = Concat <axis = 0> (old, x) },
                             else_branch = e () => (float[?] z) { z = Neg(old) }>
        }>
    }""")
    check(tmp_path, model, *([np.int64(count), normal(3)] for count in (0, 1, 6)))


@pytest.mark.parametrize(
    "inputs", ["zero, yes", "zero, ", "five, no", "negative, yes", "computed, yes", "count, yes"]
)
@pytest.mark.parametrize("row", ["zero", "five"])
def test_a_loop_that_never_turns(tmp_path, normal, inputs, row):
    """The second row does not exist, so that body could not run."""
    model = parse(f"""main (float[2, 3] x, int64 count) => (float[2, 3] last, float[?, 3] all)
        <int64 zero = {{0}}, int64 five = {{5}}, int64 negative = {{-2}}, float small = {{0.1}},
         bool yes = {{1}}, bool no = {{0}}> {{
        sine = Sin(small)
        computed = Cast <to = 7> (sine)
        last, all = Loop({inputs}, x) <body = b (int64 i, bool c, float[2, 3] old)
                => (bool on, float[2, 3] new, float[3] row) {{
            on = Identity(c)  new = Neg(old)  row = Gather(old, {row})
        }}>
    }}""")
    module = check(tmp_path, model, [normal(2, 3), np.int64(0)])
    if (inputs, row) == ("count, yes", "five"):
        assert "Gather: index 5 is out of range" in failure(module, [normal(2, 3), np.int64(1)])


def test_a_scan_of_nothing(tmp_path, normal):
    model = parse("""main (float[3] start, float[0, 3] x) => (float[3] last, float[0, 3] all) {
        last, all = Scan(start, x) <num_scan_inputs = 1,
            body = b (old, next) => (new, out) { new = Add(next, old)  out = Neg(new) }>
    }""")
    inputs = [normal(3), normal(0, 3)]
    assert_matches(compile_model(tmp_path, model).run(inputs, inputs), inputs)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Gather(x, five)", "Gather: index 5 is out of range for a size of 2"),
        ("Gather(table, many)", "Gather: index 7 is out of range for a size of 2"),
        ("Reshape(x, five)", "Reshape: cannot reshape 2 elements to 5"),
    ],
)
@pytest.mark.parametrize("side", [True, False])
def test_a_branch_that_cannot_run_fails_only_the_calls_that_take_it(
    tmp_path, normal, node, message, side
):
    bad, good = ("then", "else") if side else ("else", "then")
    model = parse(
        f"""main (bool c, float[2] x) => (float[?] y) {{
            y = If(c) <{bad}_branch = a () => (float[?] z) {{ z = {node} }},
                       {good}_branch = b () => (float[?] z) {{ z = Neg(x) }}>
        }}""",
        five=np.int64([5]),
        many=np.arange(400) % 8,
        table=normal(2),
    )
    module = check(tmp_path, model, [np.bool_(not side), normal(2)])
    assert message in failure(module, [np.bool_(side), normal(2)])


def test_a_choice_of_which_neither_side_can_run_is_refused(tmp_path):
    model = parse("""main (bool c, float[2] x) => (float y) <int64 five = {5}> {
        y = If(c) <then_branch = t () => (z) { z = Gather(x, five) },
                   else_branch = e () => (z) { z = Gather(x, five) }>
    }""")
    assert "index 5 is out of range" in refusal(tmp_path, model)


@pytest.mark.parametrize("shape", [(3,), (3, 4, 2)])
def test_a_batch_norm_of_each_activation(tmp_path, normal, shape):
    inputs = [normal(2, *shape), *normal(3, *shape), np.abs(normal(*shape))]
    check_node(tmp_path, "BatchNormalization", *inputs, opset=7, spatial=0, epsilon=0.1)


def test_branches_of_different_ranks_need_a_static_shape(tmp_path):
    model = parse("""main (float[n] x) => (float[] y) <int64[1] one = {1}> {
        size = Shape(x)
        isOne = Equal(size, one)
        y = If(isOne) <then_branch = t () => (z) { z = Squeeze(x) },
                       else_branch = e () => (z) { z = Unsqueeze(x, one) }>
    }""")
    assert "--input-shape" in refusal(tmp_path, model)
    module = compile_model(tmp_path, model, "--input-shape=x=4")
    assert described(module)["results"][0]["type"] == "4x1xf32"


def test_scan_along_other_axes_and_backwards(tmp_path, normal):
    model = parse("""main (float[b] start, float[b, t] x) => (float[b] last, float[b, t] all) {
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [-1],
            scan_input_directions = [1], scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[?] old, float[?] next) => (float[?] new, float[?] out) {
                new = Sub(next, old)  out = Neg(new)
        }>
    }""")
    check(tmp_path, model, [normal(3), normal(3, 5)], [normal(1), normal(1, 1)])


@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["LeakyRelu", "Softsign"], "activation_alpha": [0.3]}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"clip": 0.7}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrence_in_both_directions_over_unequal_lengths(tmp_path, normal, op, gates, options):
    inputs = [normal(5, 3, 4), normal(2, gates * 6, 4), normal(2, gates * 6, 6) / 3]
    inputs += [normal(2, gates * 12), np.int32([5, 1, 3]), normal(2, 3, 6)]
    if op == "LSTM":
        inputs += [normal(2, 3, 6), normal(2, 18)]
    options = {"hidden_size": 6, "direction": "bidirectional", "constants": (1, 2, 3), **options}
    check_node(tmp_path, op, *inputs, outputs=3 if op == "LSTM" else 2, **options)


@pytest.mark.parametrize(
    ("bits", "depth", "has_zeros"),
    [(2, 512, False), (2, 512, True), (4, 512, False), (4, 512, True), (8, 72, True)],
)
def test_block_quantized_weights_stay_narrow(tmp_path, rng, normal, bits, depth, has_zeros):
    columns, blocks = 512, -(-depth // 32)
    codes = rng.integers(0, 256, (columns, blocks, 4 * bits), np.uint8)
    zeros = rng.integers(0, 256, (columns, blocks * bits // 8), np.uint8) if has_zeros else None
    inputs = [normal(3, depth), codes, normal(columns, blocks) / 256, zeros]
    options = {"K": depth, "N": columns, "bits": bits, "block_size": 32, "constants": (1, 2, 3)}
    module = check_node(tmp_path, "com.microsoft.MatMulNBits", *inputs, **options)
    if depth % 32 == 0:
        assert module.path.stat().st_size < (bits + 3) / 8 * columns * depth


@pytest.mark.parametrize(
    "body",
    [
        "real = DequantizeLinear(w, scales, zeros)  y = MatMul(x, real)",
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, scales, zeros)",
        """q, scale, zero = DynamicQuantizeLinear(x)
           y = com.microsoft.MatMulIntegerToFloat(q, w, scale, scales, zero, zeros)""",
        """q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero, zeros)
           real = Cast <to = 1> (sums)  y = Mul(real, scale)""",
    ],
)
def test_byte_weights_stay_narrow(tmp_path, rng, normal, body):
    weights = rng.integers(0, 256, (512, 512), np.uint8)
    model = parse(
        f"main (float[n, 512] x) => (float[n, 512] y) {{ {body} }}",
        w=weights,
        scales=np.abs(normal(512)) / 512,
        zeros=rng.integers(100, 156, 512, np.uint8),
    )
    module = check(tmp_path, model, [normal(5, 512)])
    assert module.path.stat().st_size < 1.5 * weights.size


def test_quantized_sums_products_and_means(tmp_path, rng):
    x, y = rng.integers(0, 256, (2, 1, 3, 4, 5), np.uint8)
    scale, zero = np.array(0.0317, np.float32), np.array(121, np.uint8)
    other = np.array(0.0713, np.float32)
    for op in ("QLinearAdd", "QLinearMul"):
        inputs = [x, scale, zero, y, scale, zero, other, zero]
        check_node(tmp_path, f"com.microsoft.{op}", *inputs, outputs=[UINT8])
    inputs = [x, scale, zero, other, zero]
    check_node(tmp_path, "com.microsoft.QLinearGlobalAveragePool", *inputs, outputs=[UINT8])


@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        ("Gelu", [(2, 8)], {}),
        ("QuickGelu", [(2, 8)], {"alpha": 1.3}),
        ("BiasGelu", [(2, 8), (8,)], {}),
        ("FastGelu", [(2, 8), (8,)], {}),
        ("FusedMatMul", [(2, 4, 3), (5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("SkipLayerNormalization", [(2, 3, 8)] * 2 + [(8,)] * 3, {"outputs": [FLOAT, 0, 0, FLOAT]}),
        ("SkipSimplifiedLayerNormalization", [(2, 3, 8)] * 2 + [(8,)] * 2, {"epsilon": 0.1}),
        ("MultiHeadAttention", [(2, 3, 8), (2, 2, 5, 4), (2, 2, 5, 4)], {"num_heads": 2}),
    ],
)
def test_fused_operators(tmp_path, normal, op, shapes, options):
    check_node(tmp_path, f"com.microsoft.{op}", *(normal(*shape) for shape in shapes), **options)


def test_fused_embeddings(tmp_path, rng, normal):
    words, segments = rng.integers(0, 9, (2, 4), np.int32), rng.integers(0, 2, (2, 4), np.int32)
    mask = np.int32([[1, 1, 1, 0], [1, 1, 1, 1]])
    inputs = [words, segments, normal(9, 8), normal(6, 8), normal(2, 8), normal(8), normal(8), mask]
    check_node(tmp_path, "com.microsoft.EmbedLayerNormalization", *inputs, outputs=[FLOAT, INT32])


@pytest.mark.parametrize("mask", [np.int32([5, 4]), np.int32([[1, 0, 1, 1, 1], [1, 1, 1, 1, 0]])])
@pytest.mark.parametrize("causal", [0, 1])
def test_fused_attention_with_a_past(tmp_path, normal, mask, causal):
    options = {"num_heads": 2, "unidirectional": causal}
    inputs = [normal(2, 3, 8), normal(8, 24), normal(24), mask, normal(2, 2, 2, 2, 4)]
    check_node(tmp_path, "com.microsoft.Attention", *inputs, outputs=2, **options)

    inputs = [normal(2, 3, 8) for _ in range(3)] + [normal(24), mask, normal(1, 2, 3, 5)]
    inputs += [normal(2, 2, 2, 4), normal(2, 2, 2, 4)]
    check_node(tmp_path, "com.microsoft.MultiHeadAttention", *inputs, outputs=3, **options)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", ["causal", "masked", "biased"])
def test_attention_is_one_kernel_with_a_running_softmax(tmp_path, kind, dtype):
    inputs = [np.zeros((2, heads, 100, 16), dtype) for heads in (4, 2, 2)]
    inputs += (
        [] if kind == "causal" else [np.zeros((100, 100), bool if kind == "masked" else dtype)]
    )
    element = FLOAT if dtype is np.float32 else TensorProto.BFLOAT16
    model = single_node("Attention", inputs, [element], opset=23, is_causal=kind == "causal")
    assert_fused_attention(save(tmp_path, model))


@pytest.mark.parametrize("positions", [np.int64([2]), np.int64([[0, 1, 2], [5, 3, 1]])])
def test_fused_rotation(tmp_path, normal, positions):
    inputs = [normal(2, 3, 16), positions, normal(6, 4), normal(6, 4)]
    check_node(tmp_path, "com.microsoft.RotaryEmbedding", *inputs, interleaved=positions.ndim - 1)


@pytest.mark.parametrize(
    ("fresh", "past", "last", "options"),
    [
        (4, 0, [3, 3], {}),
        (1, 5, [5, 5], {"softcap": 2.0, "rotary_interleaved": 1}),
        (1, 5, [5, 2], {"local_window_size": 2}),
        (3, 2, [4], {"scale": 0.4}),
    ],
)
def test_grouped_queries_with_a_cache(tmp_path, normal, fresh, past, last, options):
    batch = len(last)
    inputs = [normal(batch, fresh, 16 * heads) for heads in (4, 2, 2)]
    inputs += [normal(batch, 2, past, 16), normal(batch, 2, past, 16), np.int32(last)]
    inputs += [np.array(past + fresh, np.int32), normal(8, 8), normal(8, 8)]
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3, **options}
    check_node(tmp_path, "com.microsoft.GroupQueryAttention", *inputs, **options)


def test_einsum_of_three_with_a_repeated_size(tmp_path, normal):
    inputs = [normal(2, 1, 3, 4), normal(1, 5, 4, 6), normal(6, 3)]
    check_node(tmp_path, "Einsum", *inputs, equation="...ij, ...jk, ki -> ...k")


def test_softmax_of_more_halves_than_a_half_can_count(tmp_path):
    x = np.zeros(2**17, np.float16)
    module = compile_model(tmp_path, single_node("Softmax", [x], [TensorProto.FLOAT16]))
    np.testing.assert_array_equal(module.run([x], [x])[0], 2.0**-17)


def test_a_depthwise_convolution_pads_in_place(tmp_path, normal):
    """Its filter has the features first, which must not turn it into a sum along rows."""
    model = parse(
        """main (float[1, 8, 9, 9] x) => (float[1, 32, 9, 9] y) {
            wide = Conv(x, w)  y = Conv <group = 32, pads = [1, 1, 1, 1]> (wide, depthwise) }""",
        w=normal(32, 8, 1, 1),
        depthwise=normal(32, 1, 3, 3),
    )
    check(tmp_path, model, [normal(1, 8, 9, 9)])
    dispatched = tegula("compile", tmp_path / "model.onnx", "--compile-to=dispatched", "-o", "-")
    dispatches = [line for line in dispatched.stdout.splitlines() if "tg.dispatch" in line]
    assert len(dispatches) == 2
    assert "@map" in dispatches[1]
