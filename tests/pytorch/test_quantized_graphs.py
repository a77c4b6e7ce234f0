"""Quantization that PyTorch writes with plain tensors: pt2e's graphs, torchao, and by hand."""

import pytest
import torch
from torch import nn
from torchao import quantization as ao

from comparing import assert_close, bits_a_weight, check, compile_

try:
    from torch.ao.quantization import quantize_pt2e
    from torch.ao.quantization.quantizer import x86_inductor_quantizer as x86
except ImportError:  # PyTorch has handed them to torchao.
    from torchao.quantization.pt2e import quantize_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

decomposed = torch.ops.quantized_decomposed
BYTES = -128, 127, torch.int8


class Holding(nn.Module):
    """Calls a function with its argument, and then with its buffers."""

    def __init__(self, function, *weights):
        super().__init__()
        self.function = function
        for number, weight in enumerate(weights):
            self.register_buffer(f"weight{number}", weight)

    def forward(self, x):
        return self.function(x, *self.buffers())


def grouped_product(x, codes, scales):
    return x @ (codes.float() * scales).flatten(1).T


@pytest.mark.parametrize(
    ("least", "most", "dtype", "bits"),
    [
        (-8, 7, torch.int8, 4),
        (0, 15, torch.int8, 4),
        (0, 3, torch.uint8, 2),
        (-2, 1, torch.int32, 2),
        (-8, 8, torch.int8, 8),
    ],
)
def test_codes_take_the_bits_that_they_need(least, most, dtype, bits):
    codes = torch.randint(least, most + 1, (1024, 8, 128), dtype=dtype)
    model = Holding(grouped_product, codes, torch.rand(1024, 8, 1) / 64)
    assert bits < bits_a_weight(check(model, (torch.randn(1, 1024),))) < bits + 0.3


def test_narrow_codes_keep_their_type_for_other_uses():
    codes = torch.randint(-8, 8, (32, 32), dtype=torch.int8)
    model = Holding(lambda x, w: (w, w * 50 + x, torch._int_mm(x, w)), codes)
    check(model, (torch.randint(-128, 128, (32, 32), dtype=torch.int8),))


def test_frozen_codes_may_outgrow_their_bits():
    codes = torch.randint(-8, 8, (16, 2, 32), dtype=torch.int8)
    model, x = Holding(grouped_product, codes, torch.rand(16, 2, 1)), torch.randn(2, 64)
    fast = torch.compile(model, backend="tegula", options={"freezing": True})
    for _ in range(2):
        assert_close(fast(x), model(x))
        codes[0, 0, 0] = 100


def with_pt2e(model, x, **options):
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(**options))
    graph = torch.export.export(model.eval(), (x,), strict=True).module()
    observed = quantize_pt2e.prepare_pt2e(graph, quantizer)
    observed(x)
    converted = quantize_pt2e.convert_pt2e(observed)
    assert "dequantize_per_channel" in converted.code
    return converted


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_pt2e_linear(is_dynamic):
    x = torch.randn(2, 1024)
    model = with_pt2e(nn.Sequential(nn.Linear(1024, 1024)), x, is_dynamic=is_dynamic)
    assert bits_a_weight(check(model, (x,))) < 8.1


def test_pt2e_network_as_an_exported_program():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    x = torch.randn(2, 3, 8, 8)
    model = with_pt2e(nn.Sequential(*layers, nn.Linear(72, 4)), x)
    assert_close(compile_(torch.export.export(model, (x,)))(x), model(x), 2e-3)


def by_tensor(choose, limits):
    def function(x):
        factors = choose(x, *limits[:2], 1e-7, limits[2])
        codes = decomposed.quantize_per_tensor.tensor(x, *factors, *limits)
        return codes, decomposed.dequantize_per_tensor.tensor(codes, *factors, *limits)

    return function


def by_token(choose):
    def function(x):
        factors = choose(x, torch.int8)
        codes = decomposed.quantize_per_token(x, *factors, *BYTES)
        return codes, decomposed.dequantize_per_token(codes, *factors, *BYTES, torch.float32)

    return function


def by_channel(x, scales, zero_points):
    codes = decomposed.quantize_per_channel(x, scales, zero_points, 0, *BYTES)
    return codes, decomposed.dequantize_per_channel(codes, scales, zero_points, 0, *BYTES)


def by_group(x, *factors):
    limits = -8, 7, torch.int8, 16
    codes = decomposed.quantize_per_channel_group(x, *factors, *limits)
    return codes, decomposed.dequantize_per_channel_group(codes, *factors, *limits, torch.float32)


ROUND_TRIPS = {
    "tensor": lambda: Holding(by_tensor(decomposed.choose_qparams.tensor, BYTES)),
    "symmetric": lambda: Holding(
        by_tensor(decomposed.choose_qparams_symmetric.tensor, (0, 255, torch.uint8))
    ),
    "token": lambda: Holding(by_token(decomposed.choose_qparams_per_token)),
    "asymmetric": lambda: Holding(by_token(decomposed.choose_qparams_per_token_asymmetric)),
    "channel": lambda: Holding(by_channel, torch.rand(4) / 9, torch.tensor([-100, 0, 3, 90])),
    "far channel": lambda: Holding(by_channel, torch.rand(4) / 9, torch.tensor([-200, 0, 3, 300])),
    "fake": lambda: Holding(lambda x: torch.fake_quantize_per_tensor_affine(x, 0.01, 99, 0, 255)),
    "fake channel": lambda: Holding(
        lambda *operands: torch.fake_quantize_per_channel_affine(*operands, 0, -8, 7),
        torch.rand(4),
        torch.tensor([-3, 0, 1, 7], dtype=torch.int32),
    ),
    "group": lambda: Holding(by_group, torch.rand(4, 2), torch.randint(-8, 8, (4, 2)).float()),
}


@pytest.mark.parametrize("name", ROUND_TRIPS)
def test_decomposed_ops(name):
    check(ROUND_TRIPS[name](), (torch.randn(4, 32),))


def test_int8_product():
    codes = torch.randint(-128, 128, (8, 32), dtype=torch.int8)
    check(Holding(torch._weight_int8pack_mm, codes, torch.rand(8) / 99), (torch.randn(3, 32),))


@pytest.mark.parametrize("rows", [16, 128, 176])
def test_int4_product(rows):
    codes = torch.randint(16, (rows, 64), dtype=torch.int32)
    packed = torch._convert_weight_to_int4pack_for_cpu(codes, 1)

    def product(x, packed, factors):
        return torch._weight_int4pack_mm_for_cpu(x, packed, 32, factors)

    check(Holding(product, packed, torch.rand(2, rows, 2)), (torch.randn(3, 64),))


if hasattr(ao, "Int8DynamicActivationInt4WeightConfig"):  # As in torchao 0.13.
    from torchao.dtypes import Int4CPULayout

    INT8_GROUPS = ao.Int8WeightOnlyConfig(group_size=128)
    INT4 = ao.Int4WeightOnlyConfig(128, layout=Int4CPULayout())
    INT4_BY_INT8 = ao.Int8DynamicActivationInt4WeightConfig(group_size=128)
else:
    from torchao.prototype.quantization.int4 import PrototypeInt4WeightOnlyConfig

    INT8_GROUPS = ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(128))
    INT4 = PrototypeInt4WeightOnlyConfig(128)
    INT4_BY_INT8 = ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(128))

# Each with the bits that a weight may take, scales included.
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), 8.1),
    "int8 groups": (INT8_GROUPS, 8.3),
    "float8": (ao.Float8WeightOnlyConfig(), 8.1),
    "int8 activations": (ao.Int8DynamicActivationInt8WeightConfig(), 8.1),
    "int4": (INT4, 4.6),
    "int4, int8 activations": (INT4_BY_INT8, 4.3),
    "intx": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(128)), 4.3),
    "intx, int8 activations": (
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerAxis(0)),
        4.1,
    ),
    "asymmetric int2": (
        ao.IntxWeightOnlyConfig(torch.int2, ao.PerGroup(128), ao.MappingType.ASYMMETRIC),
        2.4,
    ),
}


def with_torchao(name, width, dtype=torch.float32):
    model = nn.Sequential(nn.Linear(width, width)).eval().to(dtype)
    ao.quantize_(model, CONFIGS[name][0])
    return model


@pytest.mark.parametrize("name", CONFIGS)
def test_torchao(name):
    model = with_torchao(name, 1024)
    weight = model[0].weight
    assert bits_a_weight(check(model, (torch.randn(2, 1024),))) < CONFIGS[name][1]
    assert model[0].weight is weight
    assert list(model.state_dict()) == ["0.weight", "0.bias"]


@pytest.mark.parametrize("name", ["int8", "int8 activations", "int4", "int4, int8 activations"])
def test_torchao_in_bfloat16_with_dynamic_sizes(name):
    calls = [(torch.randn(2, length, 128, dtype=torch.bfloat16),) for length in (5, 1, 9)]
    check(with_torchao(name, 128, torch.bfloat16), *calls, dynamic={0: (None, "length")})


def test_torchao_embedding():
    model = nn.Sequential(nn.Embedding(1024, 1024))
    ao.quantize_(model, CONFIGS["intx"][0], lambda module, _: isinstance(module, nn.Embedding))
    assert bits_a_weight(check(model, (torch.tensor([[5, 1000, 5]]),))) < 8.3


@pytest.mark.parametrize("name", ["int8", "int4"])
def test_torchao_by_other_routes(name):
    model, x = with_torchao(name, 128), torch.randn(2, 128)
    with torch.no_grad():
        expected = model(x)
        assert_close(compile_(torch.export.export(model, (x,)))(x), expected)
        for is_frozen in (False, True):
            fast = torch.compile(model, backend="tegula", options={"freezing": is_frozen})
            assert_close(fast(x), expected)
