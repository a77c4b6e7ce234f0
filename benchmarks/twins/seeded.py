"""The twins of the models with seeded weights. Each is built from its JAX model's weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

from benchmarks.models import mlp, unet

Weights = dict[str, Tensor]


def outputs_first(weight: Tensor) -> Tensor:
    """From Flax's [..., input, output] to PyTorch's [output, input, ...]."""
    if weight.ndim == 1:
        return weight
    return weight.permute(-1, -2, *range(weight.ndim - 2)).contiguous()


def fill(layer: Any, weight: Tensor, bias: Tensor) -> Any:
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


class MobileNet(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        config = MobileNetV2Config(num_labels=1000, tf_padding=False)
        self.model = MobileNetV2ForImageClassification(config)
        state = {
            name if name.startswith("classifier") else f"mobilenet_v2.{name}": outputs_first(x)
            for name, x in weights.items()
        }
        self.model.load_state_dict(state)

    def forward(self, image: Tensor) -> Any:
        return self.model(image.permute(0, 3, 1, 2), return_dict=False)[0]


class UNet(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()

        def convolution(name: str) -> Any:
            weight = outputs_first(weights[f"{name}.weight"])
            outputs, inputs, size, _ = weight.shape
            layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
            return fill(layer, weight, weights[f"{name}.bias"])

        def block(name: str) -> Any:
            first, second = convolution(f"{name}.0"), convolution(f"{name}.1")
            return nn.Sequential(first, nn.ReLU(inplace=True), second, nn.ReLU(inplace=True))

        def grow(name: str) -> Any:
            # PyTorch's is the gradient of a convolution, so its window is JAX's reversed.
            weight = weights[f"{name}.weight"].flip(0, 1).permute(2, 3, 0, 1)
            layer = nn.ConvTranspose2d(weight.shape[0], weight.shape[1], 2, stride=2)
            return fill(layer, weight, weights[f"{name}.bias"])

        levels = range(len(unet.WIDTHS))
        self.down = nn.ModuleList(block(f"down.{level}") for level in levels)
        self.grow = nn.ModuleList(grow(f"grow.{level}") for level in reversed(levels))
        self.up = nn.ModuleList(block(f"up.{level}") for level in reversed(levels))
        self.bottom, self.head = block("bottom"), convolution("head")

    def forward(self, image: Tensor) -> Any:
        x, skips = image.permute(0, 3, 1, 2), []
        for down in self.down:
            skips.append(down(x))
            x = functional.max_pool2d(skips[-1], 2)

        x = self.bottom(x)
        for grow, up in zip(self.grow, self.up, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], dim=1))
        return self.head(x).permute(0, 2, 3, 1)


class Lstm(nn.Module):
    """PyTorch and ONNX each have one op for the whole loop."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.lstm = nn.LSTM(len(weights["input.weight"]), len(weights["hidden.weight"]))
        state = {
            f"{part}_{theirs}_l0": outputs_first(weights[f"{ours}.{part}"])
            for part in ("weight", "bias")
            for ours, theirs in (("input", "ih"), ("hidden", "hh"))
        }
        self.lstm.load_state_dict(state)

    def forward(self, sequence: Tensor) -> Any:
        return self.lstm(sequence)[0]


class TrainingStep(nn.Module):
    """The gradients are written out, because autograd cannot be exported to ONNX."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()

    def forward(self, images: Tensor, labels: Tensor, *parameters: Tensor) -> Any:
        layers = list(zip(parameters[::2], parameters[1::2], strict=True))
        activations = [images]
        for matrix, bias in layers[:-1]:
            activations.append(torch.addmm(bias, activations[-1], matrix).relu())
        matrix, bias = layers[-1]
        log_probabilities = torch.addmm(bias, activations[-1], matrix).log_softmax(dim=1)
        truth = (labels[:, None] == torch.arange(bias.shape[0])).float()
        loss = -(log_probabilities * truth).sum() / mlp.BATCH

        slope = (log_probabilities.exp() - truth) / mlp.BATCH
        updated: list[Tensor] = []
        for x, (matrix, bias) in zip(reversed(activations), reversed(layers), strict=True):
            new_matrix = torch.addmm(matrix, x.T, slope, alpha=-mlp.LEARNING_RATE)
            updated = [new_matrix, bias - mlp.LEARNING_RATE * slope.sum(dim=0), *updated]
            if x is not images:
                slope = (slope @ matrix.T) * (x > 0)
        return loss, *updated


def tiny_mlp(weights: Weights) -> nn.Module:
    parameters, layers = list(weights.values()), []
    for matrix, bias in zip(parameters[::2], parameters[1::2], strict=True):
        layers += [fill(nn.Linear(*matrix.shape), matrix.T, bias), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


TWINS: dict[str, Callable[[Weights], nn.Module]] = {
    "mobilenet-v2": MobileNet,
    "unet": UNet,
    "lstm": Lstm,
    "mlp-train": TrainingStep,
    "mlp-tiny": tiny_mlp,
}
