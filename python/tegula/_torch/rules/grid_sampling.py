"""`grid_sample` of images and volumes. Places are worked out as in PyTorch, to round alike."""

import functools
import itertools
import operator
from collections.abc import Sequence

from tegula._torch import arrange
from tegula._torch.builder import Tensor
from tegula._torch.combine import widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import Size

_BILINEAR, _NEAREST = 0, 1
_ZEROS, _REFLECTION = 0, 2


def _padded(places: Tensor, size: Tensor, padding: int, aligns_corners: bool) -> Tensor:
    """Moves places into the image, unless it has zeros around it. NaN becomes 0."""
    if padding == _ZEROS:
        return places
    if padding == _REFLECTION:
        edge, period = (0, (size - 1) * 2) if aligns_corners else (-0.5, size * 2)
        rest = (places - edge).apply("abs") % period
        places = rest.at_most(period - rest) + edge
    return (places > 0).select(places, 0).at_most(size - 1)


def _cubic_weight(distance: Tensor) -> Tensor:
    """Keys' kernel."""
    near = (1.25 * distance - 2.25) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * -0.75
    return (distance < 1).select(near, (distance < 2).select(far, 0))


def _taps(
    grid: Tensor, length: Size, mode: int, padding: int, aligns_corners: bool
) -> list[tuple[Tensor, Tensor | None]]:
    """Along one dimension, the whole places that are read, and their weights."""
    size = grid.builder.tensor(length, grid.dtype)
    places = (grid + 1) * ((size - 1) * 0.5) if aligns_corners else (grid + 1) * (size * 0.5) - 0.5
    padded = functools.partial(_padded, size=size, padding=padding, aligns_corners=aligns_corners)
    if mode == _NEAREST:
        return [(padded(places).apply("round_nearest_even"), None)]

    places = padded(places) if mode == _BILINEAR else places
    whole = places.apply("floor")
    if mode == _BILINEAR:
        return [(whole, 1 - (places - whole)), (whole + 1, places - whole)]
    distances = {tap: (places - whole - tap).apply("abs") for tap in range(-1, 3)}
    return [(padded(whole + tap), _cubic_weight(d)) for tap, d in distances.items()]


@rule("grid_sampler_2d grid_sampler_3d")
def _sample(op: Op, x: Tensor, grid: Tensor, mode: int, padding: int, aligns: bool) -> Tensor:
    last, lengths = x.rank - 1, x.shape[2:]
    x = arrange.move(widen(x), [1], last)
    taps = [  # The grid has the place in the last dimension first.
        _taps(widen(arrange.pick(grid, last, len(lengths) - 1 - at)), length, mode, padding, aligns)
        for at, length in enumerate(lengths)
    ]

    def read(places: Sequence[Tensor], weights: Sequence[Tensor | None]) -> Tensor:
        bounds = ((at >= 0) & (at < length) for at, length in zip(places, lengths, strict=True))
        is_inside = functools.reduce(operator.and_, bounds)
        pixels = arrange.gather(x, dict(enumerate(places, 1)), 0, [0])
        pixels = is_inside.broadcast(pixels.shape, range(last)).select(pixels, 0)
        if factors := [weight for weight in weights if weight is not None]:
            pixels *= functools.reduce(operator.mul, factors).broadcast(pixels.shape, range(last))
        return pixels

    terms = [read(*zip(*corner, strict=True)) for corner in itertools.product(*taps)]
    return arrange.move(functools.reduce(operator.add, terms), [last], 1)
