"""Whichever of PyTorch's tools quantized its activations, a product runs on bytes."""

import pytest
import torch
from torch import nn
from torch.ao import quantization
from torch.ao.quantization import quantize_fx

from comparing import compile_
from test_quantized_graphs import with_pt2e, with_torchao

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

ROWS, IMAGES = torch.randn(2, 20, 128), torch.randn(2, 3, 20, 20)


def perceptron():
    return nn.Sequential(nn.Linear(128, 96), nn.ReLU(), nn.Linear(96, 64)).eval()


def convolutions():
    stem = nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2)
    separable = nn.Conv2d(32, 32, 3, padding=1, groups=32), nn.ReLU6(), nn.Conv2d(32, 48, 1)
    return nn.Sequential(*stem, *separable).eval()


def with_fx(model, x, convert=quantize_fx.convert_fx):
    observed = quantize_fx.prepare_fx(model, quantization.get_default_qconfig_mapping(), (x,))
    observed(x)
    return convert(observed)


MODELS = {
    "dynamic": lambda: (quantization.quantize_dynamic(perceptron(), {nn.Linear}), ROWS),
    "fx linear": lambda: (with_fx(perceptron(), ROWS), ROWS),
    "fx convolutions": lambda: (with_fx(convolutions(), IMAGES), IMAGES),
    "reference": lambda: (
        with_fx(convolutions(), IMAGES, quantize_fx.convert_to_reference_fx),
        IMAGES,
    ),
    "pt2e linear": lambda: (with_pt2e(perceptron(), ROWS), ROWS),
    "pt2e dynamic": lambda: (with_pt2e(perceptron(), ROWS, is_dynamic=True), ROWS),
    "pt2e convolutions": lambda: (with_pt2e(convolutions(), IMAGES), IMAGES),
    "torchao int8": lambda: (with_torchao("int8 activations", 128), ROWS),
    "torchao int4": lambda: (with_torchao("intx, int8 activations", 128), ROWS),
}


@pytest.mark.parametrize("name", MODELS)
def test_products_are_of_bytes(name):
    (variant,) = compile_(*MODELS[name](), target="x86-64-v2").inspect()["variants"]
    products = [schedule for schedule in variant["schedules"] if schedule.startswith("product")]
    assert products
    assert all("pair_dot" in schedule for schedule in products)
