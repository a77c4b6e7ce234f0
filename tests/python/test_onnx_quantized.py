"""What ONNX Runtime's quantizers and optimizer write compiles, agrees with it and stays narrow.

Without VNNI its products of uint8 and int8 saturate, so int8 weights here have 7 bits.
"""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

from harness import assert_matches, tegula
from onnx_harness import (
    check,
    check_node,
    compile_model,
    parse,
    reference,
    refusal,
    save,
    single_node,
)
from test_integer_products import schedules_of

onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
bitsandbytes = pytest.importorskip("onnxruntime.quantization.matmul_bnb4_quantizer")
MatMulBnb4Quantizer = bitsandbytes.MatMulBnb4Quantizer

FLOAT, INT32, UINT8 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8
SCALE, OTHER_SCALE = np.array(0.0317, np.float32), np.array(0.0713, np.float32)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.fixture
def codes(rng):
    def make(dtype, *shape):
        limits = ml_dtypes.iinfo(dtype)
        return rng.integers(limits.min, limits.max + 1, shape).astype(dtype)

    return make


def operators(model):
    return {node.op_type for node in model.graph.node}


def size_bytes(module):
    return module.path.stat().st_size


def assert_within_a_step(folder, model, inputs, step=1):
    """A result that lies between two steps may go to either, but few do."""
    (expected,) = reference(model, inputs)
    (actual,) = compile_model(folder, model).run(inputs, [expected])
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    steps = np.round(np.abs(actual.astype(np.float64) - expected) / step)
    assert steps.max() <= 1
    assert steps.mean() < 0.05


def check_quantized_node(folder, op, *inputs, element, **options):
    """All inputs of rank 0 are constants."""
    scalars = [number for number, x in enumerate(inputs) if x is not None and x.ndim == 0]
    outputs = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(element))]
    attributes = {"opset": options.pop("opset")} if "opset" in options else {}
    model = single_node(f"com.microsoft.{op}", inputs, outputs, constants=scalars, **options)
    for name, value in attributes.items():
        model.graph.node[0].attribute.append(onnx.helper.make_attribute(name, value))
    assert_within_a_step(folder, model, [x for x in inputs if x is not None and x.ndim > 0])


def quantized_dynamically(folder, model, **options):
    path = folder / "quantized.onnx"
    extra = {"DefaultTensorType": FLOAT}
    quantization.quantize_dynamic(
        save(folder, model), path, reduce_range=True, extra_options=extra, **options
    )
    return onnx.load(path)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def quantized_statically(folder, model, x, **options):
    path = folder / "quantized.onnx"
    quantization.quantize_static(
        save(folder, model),
        path,
        Calibration(x),
        reduce_range=True,
        extra_options={"ForceQuantizeNoInputCheck": True},
        **options,
    )
    return onnx.load(path)


def optimized(folder, model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(options.optimized_model_filepath)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_encoder(tmp_path, rng, normal, per_channel):
    model = parse(
        """main (int32[b, s] ids, int32[b, s] kinds, int32[b, s] mask) => (float[b, s, 256] y) {
            x, lengths = com.microsoft.EmbedLayerNormalization(
                ids, kinds, words, places, segments, gamma, beta, mask)
            y = com.microsoft.Attention <num_heads = 4> (x, w, bias, lengths) }""",
        words=normal(2000, 256),
        places=normal(16, 256),
        segments=normal(2, 256),
        gamma=normal(256),
        beta=normal(256),
        w=normal(256, 768) / 32,
        bias=normal(768),
    )
    model = quantized_dynamically(tmp_path, model, per_channel=per_channel)
    assert {"QAttention", "QEmbedLayerNormalization"} <= operators(model)
    inputs = [rng.integers(0, end, (2, 5), np.int32) for end in (2000, 2)]
    inputs.append(np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]]))
    # The tolerance is that of an activation which is rounded the other way.
    module = check(tmp_path, model, inputs, tolerance=1e-2)
    assert size_bytes(module) < 1.3 * (2000 + 768) * 256


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("has_segments", [False, True])
def test_quantized_embeddings(tmp_path, rng, codes, dtype, has_segments):
    inputs = [rng.integers(0, end, (2, 4), np.int32) for end in (9, 2)]
    inputs += [codes(dtype, *shape) for shape in [(9, 8), (6, 8), (2, 8), (8,), (8,)]]
    inputs += [np.int32([[1, 1, 1, 0], [1, 1, 1, 1]])]
    inputs += [np.array(number / 200, np.float32) for number in range(1, 6)]
    inputs += [codes(dtype) for _ in range(5)]
    for number in () if has_segments else (1, 4, 10, 15):
        inputs[number] = None
    check_node(tmp_path, "com.microsoft.QEmbedLayerNormalization", *inputs, outputs=[FLOAT, INT32])


@pytest.mark.parametrize("columns", [(), (24,)])
def test_quantized_attention_with_a_past(tmp_path, normal, codes, columns):
    inputs = [codes(np.uint8, 2, 3, 8), codes(np.uint8, 8, 24), normal(24), SCALE]
    inputs += [np.asarray(np.abs(normal(*columns)) / 400), np.int32([5, 4])]
    inputs += [codes(np.uint8), codes(np.uint8, *columns), normal(2, 2, 2, 2, 4)]
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2, "constants": (1, 2, 4, 7)}
    check_node(tmp_path, "com.microsoft.QAttention", *inputs, tolerance=1e-4, **options)


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantized_lstm(tmp_path, normal, per_channel):
    model = parse(
        """main (float[t, 2, 256] x) => (float[t, 2, 2, 256] y) {
            y = LSTM <hidden_size = 256, direction = "bidirectional"> (x, w, r, b) }""",
        w=normal(2, 1024, 256) / 32,
        r=normal(2, 1024, 256) / 32,
        b=normal(2, 2048) / 4,
    )
    model = quantized_dynamically(tmp_path, model, per_channel=per_channel)
    assert operators(model) == {"DynamicQuantizeLSTM"}
    # Only ONNX Runtime rounds the inputs and the states to bytes.
    module = check(tmp_path, model, [normal(4, 2, 256)], tolerance=2e-2)
    assert size_bytes(module) < 1.3 * 4 * 1024 * 256


def classifier(normal):
    return parse(
        """main (float[n, 4, 8, 8] x) => (float[n, 10] y) {
            a = Conv <pads = [1, 1, 1, 1]> (x, w, b)
            leaky = LeakyRelu <alpha = 0.2> (a)
            gate = Sigmoid(leaky)
            chosen = Where(checkers, leaky, gate)
            both = Concat <axis = 1> (chosen, gate)
            means = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (both)
            flat = Flatten(means)
            hidden = Gemm <transB = 1> (flat, first, c)
            active = Relu(hidden)
            scores = Gemm(active, second)
            y = Softmax(scores) }""",
        w=normal(8, 4, 3, 3) / 6,
        b=normal(8),
        checkers=normal(8, 8) > 0,
        first=normal(32, 256) / 16,
        c=normal(32),
        second=normal(32, 10) / 6,
    )


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
def test_a_classifier_in_the_operator_format(tmp_path, normal, activations):
    x = normal(16, 4, 8, 8)
    model = quantized_statically(
        tmp_path,
        classifier(normal),
        x,
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=quantization.QuantType[activations],
        per_channel=True,
    )
    kinds = ["LeakyRelu", "Sigmoid", "Where", "Concat", "AveragePool", "Softmax"]
    assert {"QGemm", *(f"QLinear{kind}" for kind in kinds)} <= operators(model)
    check(tmp_path, model, [x], tolerance=2e-2)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_products_are_of_bytes(tmp_path, normal, form, activations):
    if form == "dynamic":
        weights = quantization.QuantType[activations]
        model = quantized_dynamically(tmp_path, classifier(normal), weight_type=weights)
    else:
        model = quantized_statically(
            tmp_path,
            classifier(normal),
            normal(16, 4, 8, 8),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType[activations],
        )
    schedules = schedules_of(compile_model(tmp_path, model))
    assert schedules.count("_dot") == 3
    assert "multiply_add" not in schedules


def test_a_classifier_after_the_optimizer(tmp_path, normal):
    x = normal(16, 4, 8, 8)
    model = optimized(tmp_path, classifier(normal))
    assert {"FusedConv", "FusedGemm"} <= operators(model)
    check(tmp_path, model, [x])

    model = optimized(tmp_path, quantized_statically(tmp_path, classifier(normal), x))
    check(tmp_path, model, [x], tolerance=2e-2)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("FusedConv", {"activation": "Clip", "activation_params": [-0.5, 2.0]}),
        ("FusedConv", {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]}),
        ("FusedGemm", {"activation": "LeakyRelu", "activation_alpha": 0.3, "alpha": 2.0}),
        ("FusedGemm", {"activation": "Tanh", "beta": 0.5, "transB": 1}),
    ],
)
def test_products_with_an_activation(tmp_path, normal, op, options):
    shapes = [(1, 2, 5, 5), (3, 2, 3, 3), (3,), (1, 3, 3, 3)]
    shapes = shapes if op == "FusedConv" else [(3, 4), (4, 4), (4,)]
    check_node(tmp_path, f"com.microsoft.{op}", *(normal(*shape) for shape in shapes), **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.3}),
        ("QLinearSoftmax", {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", {"axis": 2, "opset": 11}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [3, 3], "channels_last": 1}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
    ],
)
def test_operators_between_two_scales(tmp_path, codes, op, options, dtype):
    lowest = np.iinfo(dtype).min
    result = [OTHER_SCALE, np.array(lowest + 100, dtype)]
    if op in ("QLinearSigmoid", "QLinearSoftmax"):
        result = [np.array(1 / 256, np.float32), np.array(lowest, dtype)]
    inputs = [codes(dtype, 4, 5, 6, 7), SCALE, np.array(lowest + 121, dtype), *result]
    check_quantized_node(tmp_path, op, *inputs, element=dtype, **options)


def test_parts_with_the_scale_of_the_result_and_without(tmp_path, normal, codes):
    own, other = [SCALE, np.array(121, np.uint8)], [OTHER_SCALE, np.array(90, np.uint8)]
    parts = [codes(np.uint8, 4, 9), *own, codes(np.uint8, 4, 9), *other]
    check_quantized_node(tmp_path, "QLinearConcat", *own, *parts, element=np.uint8, axis=-1)
    check_quantized_node(tmp_path, "QLinearWhere", normal(9) > 0, *parts, *own, element=np.uint8)


def test_a_quantized_mean(tmp_path, codes):
    """ONNX Runtime defines it, but has no kernel for it."""
    x = codes(np.uint8, 3, 5, 7)
    inputs = [x, SCALE, np.array(121, np.uint8), OTHER_SCALE, None]
    model = single_node(
        "com.microsoft.QLinearReduceMean",
        inputs,
        [UINT8],
        constants=(1, 2, 3),
        axes=[1],
        keepdims=0,
    )
    means = np.round((x - 121.0).mean(axis=1) * SCALE / OTHER_SCALE)
    expected = [np.clip(means, 0, 255).astype(np.uint8)]
    assert_matches(compile_model(tmp_path, model).run([x], expected), expected)


def test_images_with_their_channels_last(tmp_path, codes):
    image, zero = codes(np.uint8, 2, 6, 7, 4), np.array(121, np.uint8)
    options = {"element": np.uint8, "kernel_shape": [3, 2]}
    check_quantized_node(tmp_path, "NhwcMaxPool", image, **options)
    inputs = [image, SCALE, zero, codes(np.uint8, 5, 4, 3, 2), SCALE, zero, OTHER_SCALE * 9, zero]
    inputs = map(np.asarray, inputs)
    check_quantized_node(tmp_path, "QLinearConv", *inputs, channels_last=1, **options)


@pytest.mark.parametrize("transposes", [0, 1])
def test_quantized_gemm(tmp_path, normal, codes, transposes):
    left, right = codes(np.uint8, 9, 16), codes(np.uint8, 16, 12)
    left, right = (left.T.copy(), right.T.copy()) if transposes else (left, right)
    inputs = [left, SCALE, np.array(121, np.uint8), right, np.abs(normal(12)) / 100]
    inputs += [codes(np.uint8, 12), codes(np.int16, 12).astype(np.int32)]
    options = {"transA": transposes, "transB": transposes, "alpha": 0.5}
    check_node(tmp_path, "com.microsoft.QGemm", *inputs, **options)
    inputs += [OTHER_SCALE, np.array(130, np.uint8)]
    check_quantized_node(tmp_path, "QGemm", *inputs, element=np.uint8, **options)


def test_products_of_16_bit_integers(tmp_path, codes):
    inputs = [codes(np.int16, 2, 3, 8), codes(np.int16, 8, 5) // 16]
    check_node(tmp_path, "com.microsoft.MatMulInteger16", *inputs, outputs=[INT32])


@pytest.mark.parametrize(
    ("dtype", "bits", "has_zeros"),
    [
        (ml_dtypes.int4, 4, False),
        (ml_dtypes.uint4, 4, True),
        (np.uint8, 2, True),
        (np.uint8, 4, False),
        (np.uint8, 4, True),
        (np.uint8, 8, False),
    ],
)
def test_a_table_in_blocks_stays_narrow(tmp_path, normal, codes, dtype, bits, has_zeros):
    rows, blocks = 16384, 5
    per_element = 8 // bits if dtype is np.uint8 else 1
    zeros = codes(dtype, rows, -(-blocks // per_element)) if has_zeros else None
    inputs = [
        codes(dtype, rows, blocks * 64 // per_element),
        np.int64([[7, -1, 0], [rows - 1, 7, 9]]),
    ]
    inputs += [normal(rows, blocks), zeros]
    options = {"bits": bits, "block_size": 64, "constants": (0, 2, 3)}
    module = check_node(tmp_path, "com.microsoft.GatherBlockQuantized", *inputs, **options)
    assert size_bytes(module) < (bits + 1) / 8 * rows * blocks * 64


@pytest.mark.parametrize(("gathered", "blocked"), [(0, 0), (0, 1), (1, 0), (1, 2), (2, 2), (2, 1)])
@pytest.mark.parametrize("width", [18, 35])
def test_any_axes_of_a_table_in_blocks(tmp_path, normal, codes, gathered, blocked, width):
    """The last block is short, and the last two indices are out of range."""
    shape = [20, 33, width]
    blocks = [-(-size // 16) if axis == blocked else size for axis, size in enumerate(shape)]
    inputs = [codes(ml_dtypes.int4, *shape), np.int32([[17, -1, 0], [3, 35, -36]])]
    inputs += [normal(*blocks), codes(ml_dtypes.int4, *blocks)]
    options = {"gather_axis": gathered, "quantize_axis": blocked, "constants": (0, 2, 3)}
    check_node(tmp_path, "com.microsoft.GatherBlockQuantized", *inputs, block_size=16, **options)


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float4_e2m1fn])
def test_a_table_of_narrow_floats_with_one_scale(tmp_path, normal, dtype):
    table, indices = normal(9, 6).astype(dtype), np.int64([8, 2])
    inputs = [table, indices, np.float32([[0.25]])]
    model = single_node(
        "com.microsoft.GatherBlockQuantized", inputs, constants=(0, 2), block_size=0
    )
    expected = [table[indices].astype(np.float32) / 4]
    assert_matches(compile_model(tmp_path, model).run([indices], expected), expected)


@pytest.mark.parametrize("has_zeros", [False, True])
def test_dequantized_blocks_stay_narrow(tmp_path, normal, codes, has_zeros):
    """The QDQ form of MatMulNBits."""
    dtype = ml_dtypes.uint4 if has_zeros else ml_dtypes.int4
    model = parse(
        f"""main (float[n, 1024] x) => (float[n, 1024] y) {{
            real = DequantizeLinear <axis = 0, block_size = 32> (w, scales{", zeros" * has_zeros})
            y = MatMul(x, real) }}""",
        w=codes(dtype, 1024, 1024),
        scales=normal(32, 1024) / 256,
        zeros=codes(dtype, 32, 1024),
    )
    module = check(tmp_path, model, [normal(3, 1024)])
    assert size_bytes(module) < 6 / 8 * 1024 * 1024


def test_only_gathered_rows_are_dequantized(tmp_path, normal, codes):
    model = parse(
        """main (int64[3] i) => (float[3, 64] y) {
            real = DequantizeLinear <axis = 0> (w, scales)  y = Gather(real, i) }""",
        w=codes(np.int8, 4096, 64),
        scales=normal(4096),
    )
    module = check(tmp_path, model, [np.int64([5, 4095, -2])])
    assert size_bytes(module) < 1.3 * 4096 * 64
    dispatched = tegula("compile", tmp_path / "model.onnx", "--compile-to=dispatched", "-o", "-")
    lines = [line for line in dispatched.stdout.splitlines() if "tg.dispatch" in line]
    assert lines
    assert not any("4096x64xf32" in line for line in lines)


@pytest.mark.parametrize("kind", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
@pytest.mark.parametrize(("depth", "columns"), [(1024, 1024), (37, 5)])
def test_codes_of_bitsandbytes(tmp_path, normal, kind, depth, columns):
    model = parse(
        f"main (float[n, {depth}] x) => (float[n, {columns}] y) {{ y = MatMul(x, w) }}",
        w=normal(depth, columns) / 32,
    )
    quantizer = MatMulBnb4Quantizer(model, kind, block_size=64)
    quantizer.process()
    assert operators(quantizer.model.model) == {"MatMulBnb4"}
    module = check(tmp_path, quantizer.model.model, [normal(3, depth)], [normal(40, depth)])
    if depth % 64 == 0:
        assert size_bytes(module) < 6 / 8 * depth * columns


def bytes_of(*shape):
    return np.zeros(shape, np.uint8)


def floats_of(*shape):
    return np.ones(shape, np.float32)


WHOLE = [floats_of(), bytes_of()]
TABLE = [bytes_of(4, 16), np.int64([0])]
GEMM = [bytes_of(2, 3), *WHOLE, bytes_of(3, 4)]
ATTENTION = [bytes_of(1, 2, 4), bytes_of(4, 12), floats_of(12), floats_of()]
LSTM = [floats_of(2, 1, 3), bytes_of(1, 3, 8), bytes_of(1, 2, 8), *[None] * 5]
BNB = {"K": 4, "N": 8, "block_size": 16, "quant_type": 1}


@pytest.mark.parametrize(
    ("op", "inputs", "options", "message"),
    [
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 3)], {}, "the scales and the blocks"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4)], {}, "must have one rank"),
        ("GatherBlockQuantized", [*TABLE, floats_of(3, 1)], {}, "broadcast"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 1), bytes_of(4)], {}, "the zero points"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 1)], {"bits": 3}, "2, 4 or 8 bits"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 1)], {"gather_axis": 1}, "packed into"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 1)], {"quantize_axis": 2}, "axis 2"),
        ("GatherBlockQuantized", [*TABLE, floats_of(4, 1)], {"block_size": -1}, "block_size"),
        ("MatMulBnb4", [floats_of(1, 4), bytes_of(16), floats_of(3)], BNB, "the scales and"),
        ("MatMulBnb4", [floats_of(1, 4), bytes_of(15), floats_of(2)], BNB, "15"),
        ("MatMulInteger16", [bytes_of(2, 2), bytes_of(2, 2)], {}, "16 bits"),
        ("QGemm", [*GEMM, floats_of(3), bytes_of()], {}, "input 4 and the columns"),
        ("QGemm", [*GEMM, *WHOLE, None, floats_of()], {}, "or neither"),
        ("QAttention", [*ATTENTION, floats_of(4)], {"num_heads": 2}, "input 4 and the columns"),
        ("QAttention", [*ATTENTION, floats_of()], {"num_heads": 2, "do_rotary": 1}, "rotation"),
        ("DynamicQuantizeLSTM", [*LSTM, *[floats_of(1, 7), bytes_of(1, 7)] * 2], {}, "7"),
        ("QLinearConcat", [*WHOLE, bytes_of(2), floats_of()], {"axis": 0}, "from input 2 on"),
        ("QLinearSigmoid", [bytes_of(2), floats_of(2), None, *WHOLE], {}, "length of input 1"),
        ("QLinearSigmoid", [bytes_of(2), *WHOLE, *WHOLE], {"alpha": 1.0}, "'alpha' is not"),
        ("QLinearSoftmax", [bytes_of(2), *WHOLE, *WHOLE], {}, "'opset'"),
        ("QLinearAveragePool", [bytes_of(1, 1, 4), *WHOLE, *WHOLE], {}, "size of a window"),
        ("FusedGemm", [floats_of(2, 2)] * 2, {"activation": "Loop"}, "unknown activation 'Loop'"),
        (
            "FusedConv",
            [floats_of(1, 1, 2)] * 2,
            {"activation": "Relu", "activation_params": [1.0]},
            "too many parameters",
        ),
    ],
)
def test_bad_nodes_are_refused(tmp_path, op, inputs, options, message):
    error = refusal(tmp_path, single_node(f"com.microsoft.{op}", inputs, **options))
    assert f"{op}: " in error
    assert message in error.split(f"{op}: ", 1)[1]
