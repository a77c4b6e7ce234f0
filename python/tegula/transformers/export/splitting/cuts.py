"""Which elements of a tensor a process holds.

One dimension is cut. Mostly each process has one block of it. But a matrix that packs queries, keys
and values has a block of each for every process, and a vocabulary of 50,257 leaves a row over. So
the dimension is a list of segments, and each is dealt out in blocks, or is held by all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sympy

from tegula._torch.sizes import simplest
from tegula._torch.spelling import Size


def quotient(size: Size, divisor: Size) -> Any:
    """None unless it is a whole number, whatever the dynamic sizes are."""
    ratio = sympy.cancel(sympy.sympify(size) / divisor) if divisor != 0 else sympy.nan
    return simplest(ratio) if ratio.is_integer else None


@dataclass(frozen=True)
class Segment:
    """Place i belongs to part `i // block % parts`. Neighbouring processes may share a part."""

    length: Size  # A multiple of `block * parts`.
    block: int = 1
    parts: int = 1

    @property
    def held(self) -> Size:
        return quotient(self.length, self.parts)


@dataclass(frozen=True)
class Cut:
    dimension: int
    segments: tuple[Segment, ...]

    @staticmethod
    def of(dimension: int, segments: Iterable[Segment]) -> "Cut":
        """Equal for equal shares, however they were put together."""
        joined: list[Segment] = []
        for segment in (each for each in segments if each.length != 0):
            segment = segment if segment.parts > 1 else Segment(segment.length)
            if joined and (joined[-1].block, joined[-1].parts) == (segment.block, segment.parts):
                segment = replace(segment, length=joined.pop().length + segment.length)
            joined.append(segment)
        return Cut(dimension, tuple(joined))

    @staticmethod
    def evenly(dimension: int, size: Size, parts: int) -> "Cut | None":
        """One block for each process. All hold what is left over."""
        if not isinstance(size, int) or size < parts:
            return None
        block, rest = divmod(size, parts)
        return Cut.of(dimension, [Segment(size - rest, block, parts), Segment(rest)])

    @property
    def held(self) -> Size:
        return sum(segment.held for segment in self.segments)

    @property
    def plain_parts(self) -> int | None:
        """How many there are, if each is one block. Only such a cut is a module's sharding."""
        first, *others = self.segments
        return first.parts if not others and first.held == first.block else None

    def along(self, dimension: int) -> "Cut":
        return Cut(dimension, self.segments)

    def scaled(self, dimension: int, factor: Any) -> "Cut | None":
        """Of a dimension with `factor` places for each of this one's, which may be a fraction."""
        segments = []
        for each in self.segments:
            length = quotient(each.length * factor, 1)
            block = quotient(each.block * factor, 1) if each.parts > 1 else 1
            if length is None or not isinstance(block, int):
                return None
            segments.append(Segment(length, block, each.parts))
        return Cut.of(dimension, segments)

    def held_before(self, place: int) -> int:
        """For a place between two rounds of blocks."""
        count = 0
        for segment in self.segments:
            passed = min(place, segment.length)
            count, place = count + passed // segment.parts, place - passed
        return count

    def shape_of_part(self, shape: Sequence[Size]) -> tuple[Size, ...]:
        return (*shape[: self.dimension], self.held, *shape[self.dimension + 1 :])


@dataclass(frozen=True)
class Window:
    """What a slice wants of its operand. It leaves the other places to other slices."""

    start: int
    cut: Cut


# None is for all of a tensor.
Demand = Cut | Window | None


def meeting(demands: Sequence[Demand], shape: Sequence[Size]) -> Cut | None:
    """The cut that gives each reader what it wants, if there is one."""
    distinct = set(demands)
    windows = [each for each in distinct if isinstance(each, Window)]
    if not windows:
        only = distinct.pop() if len(distinct) == 1 else None
        return only if isinstance(only, Cut) else None
    dimension = windows[0].cut.dimension
    if len(windows) < len(distinct) or any(each.cut.dimension != dimension for each in windows):
        return None

    segments, end = [], 0
    for window in sorted(windows, key=lambda each: each.start):
        if window.start < end:
            return None
        segments += [Segment(window.start - end), *window.cut.segments]
        end = window.start + sum(segment.length for segment in window.cut.segments)
    segments.append(Segment(shape[dimension] - end))
    return Cut.of(dimension, segments) if any(each.parts > 1 for each in segments) else None
