"""An architecture: how to build it, what it takes, and the sizes to call it with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

Sizes = Mapping[str, int]
Shape = Sequence[int]

VOCABULARY = 128
FIRST_WORD = 8  # The tokens below it are special.


@dataclass(frozen=True)
class Input:
    shape: Sequence[int | str]  # A name stands for a size that differs from call to call.
    fill: Callable[[Shape], Any] = torch.randn

    def at(self, sizes: Sizes) -> Any:
        return self.fill([sizes[size] if isinstance(size, str) else size for size in self.shape])


@dataclass(frozen=True)
class Architecture:
    name: str  # It starts with the library's.
    build: Callable[[], Any]
    # By position or keyword. What is no `Input` is passed as it is.
    arguments: Mapping[int | str, Any]
    # Each name's size in the example, and then in the other calls.
    sizes: Mapping[str, Sequence[int]]


# One column is one call. The second changes only the batch, for models that take one size of image.
# Then come a larger size, one that no stride divides, and a very small one.
SIZES = {
    "batch": (2, 1, 3, 2, 1),
    "length": (12, 12, 40, 7, 1),
    "target": (5, 5, 9, 11, 1),
    "samples": (1600, 1600, 3200, 2011, 800),
    "frames": (48, 48, 80, 37, 16),
    "height": (96, 96, 160, 75, 32),
    "width": (128, 128, 96, 101, 32),
}


def square(side: int) -> dict[str, Sequence[int]]:
    """For a model that is built for one size of image, whether or not it takes others."""
    others = side * 2, side + 11, side // 2
    return SIZES | {
        "height": (side, side, *others),
        "width": (side, side, side + side // 2, side + 5, side // 2),
    }


def words(*shape: int | str) -> Input:
    return Input(shape, lambda sizes: torch.randint(FIRST_WORD, VOCABULARY, sizes))


def mask(*shape: int | str) -> Input:
    """The last quarter of the last row is padding."""

    def fill(sizes: Shape) -> Any:
        ones = torch.ones(sizes, dtype=torch.int64)
        ones[-1, sizes[1] - sizes[1] // 4 :] = 0
        return ones

    return Input(shape, fill)


def image(channels: int = 3) -> Input:
    return Input(("batch", channels, "height", "width"))
