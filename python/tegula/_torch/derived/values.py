"""Functions in which PyTorch reads a tensor's values as it traces, or traces the wrong type."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tegula._torch.derived.checks import require


def _equal(_: Any, input: Tensor, other: Tensor) -> Any:
    return input.shape == other.shape and (input == other).all().item()


def _all_close(_: Any, *args: Any, **kwargs: Any) -> Any:
    return torch.isclose(*args, **kwargs).all().item()


def _one_hot(function: Any, input: Tensor, num_classes: Any = -1) -> Tensor:
    if not isinstance(num_classes, int) or num_classes != -1:
        return function(input, num_classes)
    count = (input.max() + 1).item()
    torch._check(count >= 1)
    return input.new_zeros(*input.shape, count).scatter(-1, input[..., None], 1)


def _stretch(x: Tensor, dimension: int, start: Tensor, length: Any) -> Tensor:
    """A view. Once PyTorch is told that it fits, it need not know where it starts."""
    first = start.item()
    torch._check(first >= 0)
    torch._check(length >= 0)
    torch._check(first + length <= x.shape[dimension])
    return x.narrow(dimension, first, length)


def _narrow(function: Any, input: Tensor, dim: int, start: Any, length: Any) -> Tensor:
    if not isinstance(start, Tensor):
        return function(input, dim, start, length)
    return _stretch(input, dim, torch.where(start < 0, start + input.shape[dim], start), length)


def _split(function: Any, input: Tensor, *args: Any, **kwargs: Any) -> Sequence[Tensor]:
    places = args[0] if args else kwargs.get("tensor_indices_or_sections")
    if not isinstance(places, Tensor) or places.ndim != 1:
        return tuple(function(input, *args, **kwargs))
    dimension = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    size = input.shape[dimension]
    places = torch.where(places < 0, places + size, places).clamp(0, size)
    edges = torch.cat([places.new_zeros(1), places, places.new_full((1,), size)])
    pairs = zip(edges[:-1], edges.diff().clamp(min=0).tolist(), strict=True)
    return tuple(_stretch(input, dimension, start, length) for start, length in pairs)


def _count(function: Any, input: Tensor, weights: Tensor | None = None, minlength: Any = 0) -> Any:
    """Weights that are not float32 are summed in float64."""
    if input.is_floating_point() or input.is_complex():
        raise TypeError("bincount takes integers")
    counts = function(input.long(), minlength=minlength)
    if weights is None:
        return counts
    weights = weights if weights.dtype == torch.float32 else weights.double()
    return weights.new_zeros(counts.shape).index_add(0, input.long(), weights)


def _unique(function: Any, *args: Any, **kwargs: Any) -> Any:
    """PyTorch may trace the inverse and the counts with the type of the elements."""
    names = ["input", "sorted", "return_inverse", "return_counts", "dim"]
    is_sorted = function.__name__ != "unique_consecutive"
    given = dict(zip(names if is_sorted else [names[0], *names[2:]], args, strict=False)) | kwargs
    x, dimension = given["input"], given.get("dim")
    if dimension is None:
        values, inverse, counts = torch.ops.tegula.unique(x.flatten(), 0, is_sorted)
        inverse = inverse.view(x.shape)
    else:
        values, inverse, counts = torch.ops.tegula.unique(x, dimension, is_sorted)
    wanted = [("return_inverse", inverse), ("return_counts", counts)]
    rest = [result for name, result in wanted if given.get(name)]
    return (values, *rest) if rest else values


def _unique_results(x: Tensor, dimension: int, _: bool) -> tuple[Tensor, ...]:
    shape = list(x.shape)
    shape[dimension] = count = torch.library.get_ctx().new_dynamic_size()
    lengths = x.shape[dimension], count
    return x.new_empty(shape), *(x.new_empty(length, dtype=torch.int64) for length in lengths)


torch.library.define(
    "tegula::unique", "(Tensor x, int dim, bool sorts) -> (Tensor, Tensor, Tensor)"
)
torch.library.register_fake("tegula::unique", _unique_results)


def _fill_with_integers(function: Any, x: Tensor, *bounds: Any, **kwargs: Any) -> Tensor:
    """The op for two bounds is named `from`, which PyTorch's graphs cannot spell."""
    if len(bounds) < 2 or bounds[1] is None:
        return function(x, *bounds, **kwargs)
    return x.copy_(torch.randint(*bounds, x.shape, device=x.device, **kwargs))


def _gaussian_loss(
    _: Any,
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    variance = var if isinstance(var, Tensor) else torch.full_like(input, var)
    require(variance >= 0, "a variance is negative")
    if variance.ndim < input.ndim:
        variance = variance[..., None]
    variance = variance.clamp(min=eps)
    losses = (variance.log() + (input - target) ** 2 / variance + full * math.log(math.tau)) / 2
    return {"none": losses, "mean": losses.mean(), "sum": losses.sum()}[reduction]


_BY_NAME: dict[str, Callable[..., Any]] = {
    "allclose": _all_close,
    "bincount": _count,
    "equal": _equal,
    "narrow": _narrow,
    "tensor_split": _split,
    "unique": _unique,
    "unique_consecutive": _unique,
}
SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{getattr(owner, name): each for name, each in _BY_NAME.items() for owner in (torch, Tensor)},
    Tensor.random_: _fill_with_integers,
    functional.gaussian_nll_loss: _gaussian_loss,
    functional.one_hot: _one_hot,
}
