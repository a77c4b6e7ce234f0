"""The layers of detectors: suppression, pooling of regions and deformed convolutions."""

import json

import numpy as np
import pytest
from onnx import TensorProto

from harness import assert_matches, tegula
from machines import CUDA, HOST, VULKAN
from onnx_harness import (
    check,
    check_node,
    compile_model,
    failure,
    parse,
    reference,
    save,
    single_node,
)


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.fixture
def boxes(rng):
    """Some reach past an image of 20 by 20, and some are smaller than a pixel."""

    def make(count):
        corner = rng.uniform(-6, 22, (count, 2))
        return np.float32(np.hstack([corner, corner + rng.uniform(0, 4, (count, 2)) ** 2]))

    return make


@pytest.mark.parametrize("centered", [0, 1])
def test_suppression(tmp_path, rng, boxes, centered):
    model = parse(f"""main (float[b, n, 4] boxes, float[b, c, n] scores, int64 most, float overlap,
            float least) => (int64[?, 3] kept) {{
        kept = NonMaxSuppression <center_point_box = {centered}> (
            boxes, scores, most, overlap, least)
    }}""")
    calls = []
    for count, most, least in [(60, 7, 0.4), (300, 999, -1), (9, 5, 2), (9, 0, 0), (0, 5, 0)]:
        given = np.abs(boxes(2 * count)).reshape(2, count, 4)
        tied = rng.integers(0, 50, (2, 3, count)).astype(np.float32) / 50
        calls.append([given, tied, np.int64(most), np.float32(0.2), np.float32(least)])
    check(tmp_path, model, *calls)


ALIGNING = """main (float[b, 19, h, w] x, float[k, 4] boxes, int64[k] images)
        => (float[k, 19, 3, 2] y) {{
    y = RoiAlign <output_height = 3, output_width = 2, spatial_scale = 0.7, {}> (x, boxes, images)
}}"""


@pytest.mark.parametrize(
    "options",
    [
        "sampling_ratio = 2",
        "sampling_ratio = 0",
        'mode = "max", sampling_ratio = 1',
        'mode = "max", coordinate_transformation_mode = "output_half_pixel"',
    ],
)
def test_aligned_regions(tmp_path, rng, normal, boxes, options):
    calls = [[normal(2, 19, 14, 11), boxes(k), rng.integers(0, 2, k)] for k in (40, 1, 0)]
    vast = np.float32([[-300, -200, 250, 400], [-900, 3, 9, 700], [2, 1, 500, 600]])
    calls.append([normal(2, 19, 5, 6), vast, np.int64([0, 1, 0])])
    module = check(tmp_path, parse(ALIGNING.format(options)), *calls)
    wrong = [normal(2, 19, 4, 4), boxes(1), np.int64([2])]
    assert "index 2 is out of range" in failure(module, wrong)


def test_the_samples_of_a_region_are_bounded_by_the_image(tmp_path, normal):
    model = single_node("RoiAlign", [normal(1, 2, 9, 9), normal(3, 4), np.int64([0, 0, 0])])
    report = tegula("inspect", compile_model(tmp_path, model).path, "--json").stdout
    assert json.loads(report)["functions"][0]["transient_bytes"] < 100_000


def test_regions_read_their_channels_as_vectors(tmp_path):
    """The image is stored channels last, and the taps are a plain loop around the lanes."""
    path = save(tmp_path, parse(ALIGNING.format("sampling_ratio = 2")))
    kernels = tegula("compile", path, "--compile-to=dispatched", "-o", "-").stdout.split(
        "func.func"
    )
    (reader,) = [text for text in kernels if '"reduction", "reduction"]' in text]
    signature = reader.splitlines()[0]
    assert "tensor<?x?x?x19xf32>" in signature
    assert 'tg.kernel = "map"' in signature


def test_pooled_regions(tmp_path, rng, normal, boxes):
    model = parse("""main (float[b, 5, h, w] x, float[k, 5] regions) => (float[k, 5, 3, 7] y) {
        y = MaxRoiPool <pooled_shape = [3, 7], spatial_scale = 0.5> (x, regions)
    }""")
    regions = np.float32(np.hstack([rng.integers(0, 2, (200, 1)), np.round(boxes(200) * 2)]))
    check(tmp_path, model, [normal(2, 5, 14, 11), regions], tolerance=0)


def test_no_regions_at_all(tmp_path, normal):
    inputs = [normal(1, 2, 4, 4), normal(0, 4), np.int64([])]
    check_node(tmp_path, "RoiAlign", *inputs)
    inputs = [normal(1, 0, 4), normal(1, 1, 0), np.int64([3])]
    check_node(tmp_path, "NonMaxSuppression", *inputs, outputs=[TensorProto.INT64])


def deformed(normal):
    """Its groups of filters and of offsets cut the channels differently."""
    inputs = [normal(2, 6, 7, 8), normal(4, 3, 3, 2), normal(2, 36, 4, 6) * 3, normal(4)]
    inputs += [normal(2, 18, 4, 6)]
    options = {"strides": [2, 1], "dilations": [1, 3], "pads": [1, 0, 1, 1]}
    return single_node("DeformConv", inputs, group=2, offset_group=3, **options), inputs


@pytest.mark.parametrize("machine", [HOST, CUDA, VULKAN], ids=str)
def test_the_layers_by_their_names_in_stablehlo(tmp_path, rng, normal, boxes, machine):
    convolution, operands = deformed(normal)
    image, corners, scores = operands[0], boxes(50), normal(50)
    regions = np.float32(np.hstack([rng.integers(0, 2, (50, 1)), corners]))
    program = """func.func @main(%x: tensor<2x6x?x?xf32>, %w: tensor<4x3x3x2xf32>,
            %offsets: tensor<2x36x?x?xf32>, %bias: tensor<4xf32>, %mask: tensor<2x18x?x?xf32>,
            %boxes: tensor<?x4xf32>, %scores: tensor<?xf32>, %regions: tensor<?x5xf32>)
            -> (tensor<2x4x?x?xf32>, tensor<?xi64>, tensor<?x6x2x3xf32>, tensor<?x6x2x3xf32>) {
        %y = stablehlo.custom_call @tegula.deform_conv(%x, %w, %offsets, %bias, %mask) {
            strides = array<i64: 2, 1>, dilations = array<i64: 1, 3>,
            padding = array<i64: 1, 1, 0, 1>, groups = 2, offset_groups = 3, bias = 3, mask = 4
        } : (tensor<2x6x?x?xf32>, tensor<4x3x3x2xf32>, tensor<2x36x?x?xf32>, tensor<4xf32>,
            tensor<2x18x?x?xf32>) -> tensor<2x4x?x?xf32>
        %limit = stablehlo.constant dense<0.125> : tensor<f32>
        %kept = stablehlo.custom_call @tegula.nms(%boxes, %scores, %limit)
            : (tensor<?x4xf32>, tensor<?xf32>, tensor<f32>) -> tensor<?xi64>
        %aligned = stablehlo.custom_call @tegula.roi_align(%x, %regions) {
            spatial_scale = 0.5, bins = array<i64: 2, 3>, is_aligned = true
        } : (tensor<2x6x?x?xf32>, tensor<?x5xf32>) -> tensor<?x6x2x3xf32>
        %pooled = stablehlo.custom_call @tegula.roi_pool(%x, %regions) {
            spatial_scale = 0.5, bins = array<i64: 2, 3>
        } : (tensor<2x6x?x?xf32>, tensor<?x5xf32>) -> tensor<?x6x2x3xf32>
        return %y, %kept, %aligned, %pooled
            : tensor<2x4x?x?xf32>, tensor<?xi64>, tensor<?x6x2x3xf32>, tensor<?x6x2x3xf32>
    }"""

    def expect(op, *inputs, **options):
        return reference(single_node(op, inputs, **options), inputs)[0]

    suppressing = [corners[None], scores[None, None], np.int64([50]), np.float32([0.125])]
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    expected = [
        reference(convolution, operands)[0],
        expect("NonMaxSuppression", *suppressing, outputs=[TensorProto.INT64])[:, 2],
        expect("RoiAlign", image, corners, np.int64(regions[:, 0]), **bins),
        expect("MaxRoiPool", image, regions, pooled_shape=[2, 3], spatial_scale=0.5),
    ]
    module = machine.compile(tmp_path, program)
    assert_matches(module.run([*operands, corners, scores, regions], expected), expected)


def test_a_deformed_convolution(tmp_path, normal):
    model, inputs = deformed(normal)
    check(tmp_path, model, inputs)
