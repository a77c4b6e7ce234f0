"""Where floating-point arithmetic yields an index or a size, it rounds as in ONNX Runtime."""

import numpy as np
import pytest

from harness import assert_matches, tegula
from machines import CUDA, HOST, VULKAN
from onnx_harness import check, parse, reference

PLACINGS = [
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
]
ROUNDINGS = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
SCALES = [1 / 3, 0.2, 0.3, 0.4, 0.7, 0.8, 1, 1.01, 1.2, 1.6, 2.2, 10 / 3]


def pixels(length):
    return np.arange(length, dtype=np.float32)[None]


def resizes(arguments, inputs, modes, opset=19, **weights):
    """A model with a result for each of the modes, which are attributes as text."""
    results = ", ".join(f"float[1, ?] y{number}" for number in range(len(modes)))
    nodes = [
        f'y{number} = Resize <mode = "nearest"{mode}> ({inputs.format(number)})'
        for number, mode in enumerate(modes)
    ]
    return parse(f"main ({arguments}) => ({results}) {{ {' '.join(nodes)} }}", opset, **weights)


def mode(placing, rounding):
    return f', coordinate_transformation_mode = "{placing}", nearest_mode = "{rounding}"'


EVERY_MODE = [mode(placing, rounding) for placing in PLACINGS for rounding in ROUNDINGS]


def test_nearest_resize_by_scales_in_every_mode(tmp_path):
    model = resizes("float[1, n] x, float[2] scales", "x, , scales", EVERY_MODE)
    calls = [[pixels(60), np.float32([1, scale])] for scale in SCALES]
    check(tmp_path, model, *calls, tolerance=0)


def test_nearest_resize_to_sizes_in_every_mode(tmp_path):
    model = resizes("float[1, n] x, int64[2] sizes", "x, , , sizes", EVERY_MODE)
    pairs = [(15, 5), (20, 6), (14, 46), (26, 22), (50, 82), (7, 1), (9, 9), (1, 4)]
    check(tmp_path, model, *([pixels(n), np.int64([1, m])] for n, m in pairs), tolerance=0)


def test_nearest_resize_of_a_region(tmp_path):
    modes = [mode("tf_crop_and_resize", rounding) for rounding in ROUNDINGS]
    model = resizes("float[1, n] x, float[4] region, int64[2] sizes", "x, region, , sizes", modes)
    cases = [(11, 0.1, 1.2, 12), (21, 0.2, 0.8, 25), (31, -0.3, 0.9, 13), (11, 0.3, 0.7, 1)]
    calls = [[pixels(n), np.float32([0, a, 1, b]), np.int64([1, m])] for n, a, b, m in cases]
    check(tmp_path, model, *calls, tolerance=0)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_nearest_resize_that_keeps_the_aspect_ratio(tmp_path, policy):
    model = parse(f"""main (float[h, w] x, int64[2] sizes) => (float[?, ?] y) {{
        y = Resize <keep_aspect_ratio_policy = "{policy}"> (x, , , sizes)
    }}""")
    shapes = [((6, 9), (7, 7)), ((14, 21), (9, 40)), ((22, 11), (13, 1)), ((10, 15), (7, 30))]
    calls = [[pixels(h * w).reshape(h, w), np.int64(sizes)] for (h, w), sizes in shapes]
    check(tmp_path, model, *calls, tolerance=0)


@pytest.mark.parametrize("machine", [HOST, CUDA, VULKAN], ids=str)
@pytest.mark.parametrize("opset", [10, 19])
def test_nearest_resize_by_constant_scales(tmp_path, machine, opset):
    """The modes are those that PyTorch writes."""
    scales = {f"s{number}": np.float32([1, scale]) for number, scale in enumerate(SCALES)}
    modes = [mode("asymmetric", "floor") if opset > 10 else ""] * len(SCALES)
    model = resizes(
        "float[1, 30] x", "x, , s{}" if opset > 10 else "x, s{}", modes, opset, **scales
    )
    expected = reference(model, [pixels(30)])
    module = machine.compile(tmp_path, model.SerializeToString())
    assert_matches(module.run([pixels(30)], expected), expected, tolerance=0)


def test_the_length_of_a_range_of_floats(tmp_path):
    model = parse("main (float a, float b, float c) => (float[?] y) { y = Range(a, b, c) }")
    bounds = [(0, 0.3, 0.1), (0, 2.1, 0.7), (0.1, 1.0, 0.3), (1, 1.6, 0.2), (0, -0.9, -0.3)]
    check(tmp_path, model, *map(np.float32, bounds))


def test_a_computed_size_of_zero_is_never_given_another_meaning(tmp_path):
    model = parse("""main (float[a, b] x, float[c, d] like) => (float[?, ?] y) {
        shape = Shape(like)
        y = Reshape(x, shape)
    }""")
    module = check(tmp_path, model, [np.ones((0, 5), np.float32), np.ones((0, 3), np.float32)])

    # ONNX's result has the shape 0x5.
    flags = module.input_flags([np.ones((0, 5), np.float32), np.ones((0, 0), np.float32)])
    assert "would copy a size" in tegula("run", module.path, *flags, exit_code=2).stderr
