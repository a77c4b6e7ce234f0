"""A layer gets the same kernels from PyTorch as from ONNX, since the compiler builds both."""

import re

import pytest
import torch
from torch.nn import functional as F

from attention_kernels import assert_fused_attention
from comparing import Lambda, check
from harness import tegula
from tegula._program import Example
from tegula._torch import export


def exported(folder, function, *args):
    path = folder / "model.mlir"
    path.write_text(export(Lambda(function), Example(args)).model)
    return path


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["plain", "causal", "masked", "biased"])
def test_attention_is_one_kernel_that_defers_its_division(tmp_path, kind, dtype):
    def attend(q, k, v, mask=None):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=kind == "causal", enable_gqa=True
        )

    args = [torch.randn(2, heads, 100, 16).to(dtype) for heads in (4, 2, 2)]
    shown = torch.rand(100, 100) < 0.6
    shown[3] = False
    args += {"masked": [shown], "biased": [shown.to(dtype).log()]}.get(kind, [])
    assert_fused_attention(exported(tmp_path, attend, *args))
    check(Lambda(attend), tuple(args))


def test_narrow_attention_keeps_narrow_operands_for_both_products(tmp_path):
    args = torch.randn(3, 1, 2, 64, 64).bfloat16()
    model = exported(tmp_path, F.scaled_dot_product_attention, *args)
    text = tegula("compile", model, "--compile-to=dispatched", "-o", "-").stdout
    products = re.findall(
        r"\^bb0\(%\w+: (\w+), %\w+: (\w+), %\w+: f32\):\s+%\w+ = arith.extf", text
    )
    assert products == [("bf16", "bf16")] * 2
    assert "no fault" in tegula("verify", model).stdout  # A CPU leaves out the weights' rounding.


ROWS, IMAGE, HEADS, VECTOR = (6, 40), (2, 40, 9, 12), (1, 2, 100, 16), (40,)


def resized(mode, factor, **attributes):
    scales = torch.tensor([1, 1, factor, factor]).numpy()
    options = {"mode": mode, "constants": (2,), "more": [None, scales], **attributes}
    mode = {"linear": "bilinear"}.get(mode, mode)
    return "Resize", options, lambda x: F.interpolate(x, None, factor, mode), [IMAGE]


LAYERS = {
    "softmax": ("Softmax", {}, lambda x: x.softmax(-1), [ROWS]),
    "log_softmax": ("LogSoftmax", {}, lambda x: x.log_softmax(-1), [ROWS]),
    "layer_norm": (
        "LayerNormalization",
        {},
        lambda x, *rest: F.layer_norm(x, VECTOR, *rest),
        [ROWS, VECTOR, VECTOR],
    ),
    "rms_norm": (
        "RMSNormalization",
        {},
        lambda x, scale: F.rms_norm(x, VECTOR, scale, 1e-5),
        [ROWS, VECTOR],
    ),
    "group_norm": (
        "GroupNormalization",
        {"num_groups": 4},
        lambda x, *rest: F.group_norm(x, 4, *rest),
        [IMAGE, VECTOR, VECTOR],
    ),
    "batch_norm": (
        "BatchNormalization",
        {},
        lambda x, *rest: F.batch_norm(x, *rest[2:], *rest[:2]),
        [IMAGE, *[VECTOR] * 4],
    ),
    "attention": (
        "Attention",
        {"is_causal": 1},
        lambda *heads: F.scaled_dot_product_attention(*heads, is_causal=True),
        [HEADS] * 3,
    ),
    "nearest": resized(
        "nearest", 2.0, coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    ),
    "bilinear": resized("linear", 2.0),
}


@pytest.mark.parametrize("name", LAYERS)
def test_onnx_gives_the_same_kernels(tmp_path, name):
    pytest.importorskip("onnxruntime")
    from onnx_harness import save, single_node

    def kernels(model):
        text = tegula("compile", model, "--compile-to=kernel", "-o", "-").stdout
        return re.findall(r"tg\.launch @[a-z]+|= (?:arith|math|vector|scf)\.\w+", text)

    op, options, function, shapes = LAYERS[name]
    args, options = [torch.rand(shape) for shape in shapes], dict(options)
    inputs = [x.numpy() for x in args] + options.pop("more", [])
    expected = kernels(save(tmp_path, single_node(op, inputs, opset=23, **options)))
    assert expected
    assert kernels(exported(tmp_path, function, *args)) == expected
