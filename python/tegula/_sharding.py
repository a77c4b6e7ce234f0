"""How a whole array is cut into equal shards, of which each process holds one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tegula._errors import InputError


@dataclass(frozen=True)
class Sharding:
    # For each dimension of the whole: into how many parts it is cut.
    parts: tuple[int, ...]
    # For each process: the row-major number of its shard. Several may hold the same one.
    held: tuple[int, ...]
    # Whether the whole has a first dimension that a shard lacks, with one entry in each part.
    is_stacked: bool = False

    def whole_shape(self, shard: Sequence[Any]) -> tuple[Any, ...]:
        """A dynamic size that is cut becomes None."""
        sizes = (1, *shard) if self.is_stacked else shard
        return tuple(
            size * count if isinstance(size, int) else size if count == 1 else None
            for size, count in zip(sizes, self.parts, strict=True)
        )

    def index(self, whole: Sequence[int], rank: int) -> tuple[Any, ...]:
        """What selects the shard of a process from an array of the shape `whole`."""
        if (
            len(whole) != len(self.parts)
            or any(size % count for size, count in zip(whole, self.parts, strict=True))
            or (self.is_stacked and whole[0] != self.parts[0])
        ):
            raise InputError(f"the shape {tuple(whole)} cannot be cut into {self.parts} shards")

        places = map(int, np.unravel_index(self.held[rank], self.parts))
        index: list[Any] = [
            slice(size // count * place, size // count * (place + 1))
            for size, count, place in zip(whole, self.parts, places, strict=True)
        ]
        if self.is_stacked:
            index[0] = index[0].start
        return (*index, ...)
