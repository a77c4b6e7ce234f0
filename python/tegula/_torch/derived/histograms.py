"""Histograms. A bin holds its lower edge, and the last its upper one too."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tegula._torch.derived.checks import require

aten = torch.ops.aten


def _range_of(x: Tensor, given: Sequence[float] | None, margin: float) -> tuple[Tensor, Tensor]:
    """By default that of the elements. An empty range gets a margin on each side."""
    if given is None and x.numel():
        low, high = x.min().double(), x.max().double()
    else:
        low, high = (x.new_full((), end, dtype=torch.float64) for end in given or (0, 1))
    require(low.isfinite() & high.isfinite() & (low <= high), "the range is not finite and rising")
    widening = (low == high) * margin
    return (low - widening).to(x.dtype), (high + widening).to(x.dtype)


def _totals(bins: Tensor, is_inside: Tensor, weights: Tensor, count: Any) -> Tensor:
    places = torch.where(is_inside, bins, count)
    return weights.new_zeros(count + 1).index_put((places,), weights, accumulate=True)[:count]


def _count_evenly(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.flatten()
    low, high = _range_of(x, None if min == max else (min, max), 1)
    places = ((x - low) * bins / (high - low)).long().clamp(max=bins - 1)
    ones = torch.ones_like(places)
    return _totals(places, (x >= low) & (x <= high), ones, bins).to(x.dtype)


def _from_edges(
    points: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    """The last dimension of `points` has their coordinates."""
    points = points.reshape(-1, len(edges))
    shape = [each.shape[0] - 1 for each in edges]
    places = points.new_zeros(points.shape[0], dtype=torch.int64)
    is_inside, volumes = torch.ones_like(places, dtype=torch.bool), points.new_ones(())
    for x, sides, count in zip(points.unbind(1), edges, shape, strict=True):
        bins = torch.searchsorted(sides.contiguous(), x.contiguous(), right=True) - 1
        places = places * count + bins.clamp(max=count - 1)
        is_inside = is_inside & (x >= sides[0]) & (x <= sides[-1])
        volumes = volumes[..., None] * (sides[1:] - sides[:-1])

    weights = torch.ones_like(places) if weight is None else weight.flatten()
    totals = _totals(places, is_inside, weights, math.prod(shape)).view(shape).to(points.dtype)
    return totals / totals.sum() / volumes if density else totals


def _even_edges(
    points: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: Any
) -> list[Tensor]:
    edges = []
    for at, x in enumerate(points.reshape(-1, len(bins)).unbind(1)):
        low, high = _range_of(x, range[2 * at : 2 * at + 2] if range else None, 0.5)
        fractions = torch.arange(bins[at] + 1, dtype=torch.float64, device=x.device) / bins[at]
        edges.append(low.double().lerp(high.double(), fractions).to(x.dtype))
    return edges


def _from_counts(
    points: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **options: Any
) -> Tensor:
    return _from_edges(points, _even_edges(points, bins, range=range), **options)


def _histogram(
    x: Tensor, bins: Tensor | int = 100, *, range: Sequence[float] | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    edges = bins.clone() if isinstance(bins, Tensor) else _even_edges(x, [bins], range=range)[0]
    return _from_edges(x, [edges], **options), edges


def _substitute(_: Any, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch finds the shapes by running the op, which needs fixed sizes."""
    return torch.return_types.histogram(_histogram(input, *args, **kwargs))


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    owner.histogram: _substitute for owner in (torch, Tensor)
}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten.histc.default: _count_evenly,
    aten.histogram.bin_ct: _histogram,
    aten.histogram.bins_tensor: _histogram,
    aten._histogramdd_bin_edges.default: _even_edges,
    aten._histogramdd_from_bin_cts.default: _from_counts,
    aten._histogramdd_from_bin_tensors.default: _from_edges,
}
