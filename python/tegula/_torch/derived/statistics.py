"""Quantiles and covariances. PyTorch's cannot be traced, as they read what they check."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tegula._torch.derived.checks import require

_ROUNDINGS = {"lower": torch.floor, "higher": torch.ceil, "nearest": torch.round}


def _at_ranks(ordered: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    if interpolation in _ROUNDINGS:
        return ordered.gather(-1, _ROUNDINGS[interpolation](ranks).long())
    below, above = (_at_ranks(ordered, ranks, side) for side in ("lower", "higher"))
    weights = {"linear": ranks - ranks.floor(), "midpoint": torch.full_like(ranks, 0.5)}
    return below.lerp(above, weights[interpolation])


def _quantile(
    function: Any,
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    if input.dtype not in (torch.float32, torch.float64):
        raise TypeError("a quantile takes float32 or float64")
    fractions = q if isinstance(q, Tensor) else input.new_full((), q)
    require((fractions >= 0) & (fractions <= 1), "a quantile is not between 0 and 1")

    is_whole = dim is None or input.ndim == 0
    ordered = (input.flatten() if is_whole else input.movedim(dim, -1)).sort().values
    count = (~ordered.isnan()).sum(-1, keepdim=True)
    ranks = fractions.flatten() * (count - 1).clamp(min=0)
    results = _at_ranks(ordered, ranks, interpolation)
    if function.__name__ == "quantile":
        results = torch.where(count < ordered.shape[-1], torch.nan, results)

    results = results.movedim(-1, 0)
    if keepdim and (dim is None or is_whole):
        results = results.view(-1, *[1] * input.ndim)
    elif keepdim and dim is not None:
        results = results.unsqueeze(dim % input.ndim + 1)
    return results if fractions.ndim else results[0]


def _covariance(
    _: Any,
    input: Tensor,
    *,
    correction: int = 1,
    fweights: Tensor | None = None,
    aweights: Tensor | None = None,
) -> Tensor:
    """Each row is a variable. An observation is counted `fweights` times, and weighs `aweights`."""
    rows = torch.atleast_2d(input)
    rows = rows if rows.is_floating_point() or rows.is_complex() else rows / 1
    weights = torch.ones(rows.shape[1], dtype=rows.dtype.to_real(), device=rows.device)
    for given in fweights, aweights:
        if given is not None:
            require(given >= 0, "a weight is negative")
            weights = weights * given
    total = weights.sum()
    if fweights is not None or aweights is not None:
        require(total != 0, "the weights sum to zero")

    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = rows - (rows * weights).sum(1, keepdim=True) / total
    return (centred @ (centred * weights).mH / (total - lost).clamp(min=0)).squeeze()


def _correlation(function: Any, input: Tensor) -> Tensor:
    covariance = _covariance(function, input)
    if covariance.ndim == 0:
        return covariance / covariance
    deviations = covariance.diagonal().real.sqrt()
    ratios = covariance / deviations[:, None] / deviations
    if ratios.is_complex():
        return torch.complex(ratios.real.clamp(-1, 1), ratios.imag.clamp(-1, 1))
    return ratios.clamp(-1, 1)


_BY_NAME: dict[str, Callable[..., Any]] = {
    "corrcoef": _correlation,
    "cov": _covariance,
    "nanquantile": _quantile,
    "quantile": _quantile,
}
SUBSTITUTES = {
    getattr(owner, name): each for name, each in _BY_NAME.items() for owner in (torch, Tensor)
}
