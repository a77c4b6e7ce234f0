"""The window functions of signal processing. PyTorch's ops would fix a length that is dynamic."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _hamming(places: Tensor, alpha: float = 0.54, beta: float = 0.46) -> Tensor:
    return alpha + beta * torch.cos(places * math.pi)


def _blackman(places: Tensor) -> Tensor:
    return _hamming(places, 0.42, 0.5) + 0.08 * torch.cos(places * math.tau)


def _kaiser(places: Tensor, beta: float = 12.0) -> Tensor:
    return torch.i0(beta * (1 - places * places).sqrt()) / torch.i0(places.new_full((), beta))


# Each is a function of places from -1 to 1.
_PROFILES: dict[str, Callable[..., Tensor]] = {
    "bartlett_window": lambda places: 1 - places.abs(),
    "blackman_window": _blackman,
    "hamming_window": _hamming,
    "hann_window": lambda places: _hamming(places, 0.5, 0.5),
    "kaiser_window": _kaiser,
}


def _window(
    name: str, window_length: Any, periodic: bool = True, *numbers: float, **keywords: Any
) -> Tensor:
    """A periodic window lacks the last place. One of a single place is 1."""
    device, dtype = keywords.get("device"), keywords.get("dtype") or torch.get_default_dtype()
    steps = torch.arange(window_length, dtype=torch.float64, device=device)
    count = torch.scalar_tensor(window_length, dtype=torch.float64, device=device)
    places = 2 * steps / (count if periodic else count - 1) - 1
    named = {key: keywords[key] for key in ("alpha", "beta") if key in keywords}
    return torch.where(count > 1, _PROFILES[name](places, *numbers, **named), 1).to(dtype)


def _substitute(function: Any, *args: Any, **kwargs: Any) -> Tensor:
    return _window(function.__name__, *args, **kwargs)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    getattr(torch, name): _substitute for name in _PROFILES
}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    getattr(packet, overload): functools.partial(_window, name)
    for name in _PROFILES
    for packet in [getattr(torch.ops.aten, name)]
    for overload in packet.overloads()
    if not overload.endswith("out")
}
