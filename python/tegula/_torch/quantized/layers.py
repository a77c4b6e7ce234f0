"""The layers that have packed weights, on floats."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tegula._errors import InputError
from tegula._torch.quantized import packed

# Neither op is ever run: each has a rule.
torch.library.define("tegula::requantize_dynamically", "(Tensor x, bool reduces_range) -> Tensor")
torch.library.register_fake("tegula::requantize_dynamically", lambda x, _: x.new_empty(x.shape))

# From the products of all inputs to all outputs and the final state. With no `reduces_range` the
# state is not quantized.
torch.library.define(
    "tegula::quantized_steps",
    "(str cell, Tensor inputs, Tensor[] initial, Tensor weight, Tensor? bias, "
    "bool? reduces_range, bool is_backward) -> Tensor[]",
)


def _results_of_steps(_: str, inputs: Tensor, initial: Sequence[Tensor], *__: Any) -> list[Tensor]:
    shapes = [(inputs.shape[0], *initial[0].shape), *(state.shape for state in initial)]
    return [inputs.new_empty(shape) for shape in shapes]


torch.library.register_fake("tegula::quantized_steps", _results_of_steps)


def _is_reduced(is_asked: bool) -> bool:
    return is_asked and torch.backends.quantized.engine != "qnnpack"


def as_seen_by(weight: packed.Weight, x: Tensor, reduces_range: bool) -> Tensor:
    """The input of a dynamically quantized layer."""
    if not weight.is_quantized:
        return x
    return torch.ops.tegula.requantize_dynamically(x, _is_reduced(reduces_range))


def linear(x: Tensor, weight: packed.Linear) -> Tensor:
    return functional.linear(x, weight.dequantize(), weight.bias)


def convolve(x: Tensor, weight: packed.Convolution) -> Tensor:
    kernel, count = weight.dequantize(), x.ndim - 2
    strides, padding, dilations, extra = (each[-count:] for each in weight.steps)
    kernel = kernel.reshape(*kernel.shape[:2], *kernel.shape[-count:])
    window = strides, padding, dilations, weight.is_transposed, extra
    return torch.convolution(x, kernel, weight.bias, *window, weight.groups)


def embed(table: packed.Table, indices: Tensor, pruned_weights: bool = False) -> Tensor:
    if pruned_weights:
        raise InputError("pruned quantized embeddings are not supported")
    codes = functional.embedding(indices, table.codes)
    if table.has_pairs:
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)
    scales, offsets = functional.embedding(indices, table.factors).float().split(1, -1)
    return codes.float() * scales + offsets


def embed_bags(
    table: packed.Table,
    indices: Tensor,
    offsets: Tensor | None = None,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    pruned_weights: bool = False,
    per_sample_weights: Tensor | None = None,
    compressed_indices_mapping: Tensor | None = None,
    include_last_offset: bool = False,
) -> Tensor:
    """It sums, whatever the mode, as PyTorch's does."""
    rows = embed(table, indices, pruned_weights)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(*indices.shape, 1)
    if offsets is None:
        return rows.sum(1)
    places = torch.arange(rows.shape[0], dtype=offsets.dtype)
    options = {"mode": "sum", "include_last_offset": include_last_offset}
    return functional.embedding_bag(places, rows, offsets, **options)


def _steps(
    cell: str,
    x: Tensor,
    initial: Sequence[Tensor],
    weights: tuple[packed.Linear, packed.Linear],
    reduces_range: bool,
    is_backward: bool = False,
) -> list[Tensor]:
    """All inputs are quantized with one scale, and each step's state with its own."""
    first, second = weights
    inputs = linear(as_seen_by(first, x, reduces_range), first)
    is_reduced = _is_reduced(reduces_range) if second.is_quantized else None
    operands = inputs, list(initial), second.dequantize(), second.bias
    return list(torch.ops.tegula.quantized_steps(cell, *operands, is_reduced, is_backward))


def step(cell: str, x: Tensor, state: Tensor | Sequence[Tensor], *weights: Any) -> Any:
    initial = [state] if isinstance(state, Tensor) else state
    _, *final = _steps(cell, x[None], initial, weights[:2], reduces_range=True)
    return final[0] if isinstance(state, Tensor) else tuple(final)


def recur(cell: str, x: Tensor, *arguments: Any, **_: Any) -> tuple[Tensor, ...]:
    if isinstance(arguments[3], bool):
        raise InputError("a quantized recurrent layer cannot take a packed sequence")
    state, cells, _, _, dropout, is_training, is_bidirectional, is_batch_first = arguments
    directions = 1 + is_bidirectional
    if is_training and dropout != 0 and len(cells) > directions:
        raise InputError("dropout is for training; call the module's eval() first")

    parts, finals = [state] if isinstance(state, Tensor) else state, []
    x = x.transpose(0, 1) if is_batch_first else x
    torch._check(x.shape[0] > 0, lambda: "a recurrent layer needs at least one step")
    for first in range(0, len(cells), directions):
        outputs = []
        for number in range(first, first + directions):
            own, initial = cells[number], [part[number] for part in parts]
            weights = own.input, own.state
            output, *final = _steps(cell, x, initial, weights, own.reduces_range, number > first)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, 2)
    states = (torch.stack(part) for part in zip(*finals, strict=True))
    return x.transpose(0, 1) if is_batch_first else x, *states
