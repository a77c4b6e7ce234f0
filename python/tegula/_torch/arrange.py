"""Ops that move elements and compute nothing. Each picks StableHLO's static or dynamic form."""

import math
from collections.abc import Sequence

import sympy
import torch

from tegula._torch import spelling
from tegula._torch.builder import Operand, Tensor, broadcast_together
from tegula._torch.sizes import greatest, least, simplest
from tegula._torch.spelling import Shape, Size, is_static


def replaced(shape: Sequence[Size], dimension: int, *sizes: Size) -> Shape:
    return (*shape[:dimension], *sizes, *shape[dimension + 1 :])


def others(rank: int, dimensions: Sequence[int]) -> list[int]:
    return [dimension for dimension in range(rank) if dimension not in dimensions]


def reshape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    shape = tuple(map(simplest, shape))
    if x.shape == shape:
        return x
    if is_static(shape):
        return x.builder.op("reshape", [x], (shape, x.dtype))
    return x.builder.op("dynamic_reshape", [x, x.builder.vector(shape)], (shape, x.dtype))


def flatten(x: Tensor) -> Tensor:
    return reshape(x, [math.prod(x.shape)])


def unsqueeze(x: Tensor, dimension: int) -> Tensor:
    return reshape(x, (*x.shape[:dimension], 1, *x.shape[dimension:]))


def along(vector: Tensor, dimension: int, like: Tensor) -> Tensor:
    """A vector laid along one dimension of another tensor's shape."""
    return vector.broadcast(like.shape, [dimension])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if list(order) == sorted(order):
        return x
    result = [x.shape[dimension] for dimension in order], x.dtype
    return x.builder.op("transpose", [x], result, permutation=spelling.array(order))


def move(x: Tensor, sources: Sequence[int], first: int) -> Tensor:
    """Puts some dimensions side by side, from the place `first` on."""
    rest = others(x.rank, sources)
    return transpose(x, [*rest[:first], *sources, *rest[first:]])


def reverse(x: Tensor, dimensions: Sequence[int]) -> Tensor:
    return x.builder.op("reverse", [x], (x.shape, x.dtype), dimensions=spelling.array(dimensions))


def narrow(x: Tensor, dimension: int, start: Size, count: Size, step: Size = 1) -> Tensor:
    """`count` elements of a dimension. The call fails if they do not all lie in it."""
    builder, whole, start, count = x.builder, x.shape[dimension], simplest(start), simplest(count)
    shape = replaced(x.shape, dimension, count)
    if start == 0 and step == 1 and count == whole:
        return x
    if count == 0:
        return builder.full(shape, 0, x.dtype)

    span = count if step == 1 else greatest(least(count * step, whole - start), 0)
    starts = replaced([0] * x.rank, dimension, start)
    steps = replaced([1] * x.rank, dimension, step)
    if is_static([*x.shape, start, span, step]):
        return builder.op(
            "slice",
            [x],
            (shape, x.dtype),
            start_indices=spelling.array(starts),
            limit_indices=spelling.array(replaced(x.shape, dimension, start + span)),
            strides=spelling.array(steps),
        )

    # The dynamic op would move a slice that does not fit.
    fits = sympy.Eq(count, 0) | (sympy.Ge(start, 0) & sympy.Lt(start + (count - 1) * step, whole))
    builder.require(fits, "{0} elements from {1} on are not in a size of {2}", count, start, whole)
    limits = replaced(x.shape, dimension, builder.tensor(start, torch.int64) + span)
    bounds = [builder.vector(sizes) for sizes in (starts, limits, steps)]
    return builder.op("real_dynamic_slice", [x, *bounds], (shape, x.dtype))


def pick(x: Tensor, dimension: int, position: Size) -> Tensor:
    """One place of a dimension, which the result lacks."""
    return reshape(narrow(x, dimension, position, 1), replaced(x.shape, dimension))


def overwrite(x: Tensor, part: Tensor, dimension: int, start: Operand) -> Tensor:
    starts = [x.builder.tensor(s, torch.int64) for s in replaced([0] * x.rank, dimension, start)]
    return x.builder.op("dynamic_update_slice", [x, part, *starts], (x.shape, x.dtype))


def concatenate(parts: Sequence[Tensor], dimension: int) -> Tensor:
    if len(parts) == 1:
        return parts[0]
    first, total = parts[0], sum(part.shape[dimension] for part in parts)
    result = replaced(first.shape, dimension, total), first.dtype
    return first.builder.op("concatenate", parts, result, dimension=str(dimension))


def stack(parts: Sequence[Tensor], dimension: int) -> Tensor:
    return concatenate([unsqueeze(part, dimension) for part in parts], dimension)


def pad(x: Tensor, margins: Sequence[tuple[Size, Size]], value: Operand) -> Tensor:
    """`margins` are for the last dimensions. A negative one cuts."""
    builder = x.builder
    lows, highs = zip(*[(0, 0)] * (x.rank - len(margins)), *margins, strict=True)
    shape = [size + low + high for size, low, high in zip(x.shape, lows, highs, strict=True)]
    operands, zeros = [x, builder.tensor(value, x.dtype)], [0] * x.rank
    if not is_static([*lows, *highs]):
        operands += [builder.vector(amounts) for amounts in (lows, highs, zeros)]
        return builder.op("dynamic_pad", operands, (shape, x.dtype))
    return builder.op(
        "pad",
        operands,
        (shape, x.dtype),
        edge_padding_low=spelling.array(lows),
        edge_padding_high=spelling.array(highs),
        interior_padding=spelling.array(zeros),
    )


def index_vectors(indices: Sequence[Tensor]) -> tuple[Tensor, Shape]:
    """One tensor of all the indices, for a gather or a scatter, and the shape of each."""
    indices = broadcast_together([index.to(torch.int64) for index in indices])
    shape = indices[0].shape
    return (indices[0] if len(indices) == 1 else stack(indices, len(shape))), shape


def gather(x: Tensor, indices: dict[int, Tensor], first: int, batch: Sequence[int] = ()) -> Tensor:
    """Indexes some dimensions, with no check. The indices' shape starts at `first` in the result.

    Each dimension in `batch` is one that the indices share with `x`.
    """
    vectors, numbering = index_vectors(list(indices.values()))
    whole = others(x.rank, [*indices, *batch])
    kept = [x.shape[dimension] for dimension in whole]
    result = (*kept[:first], *numbering, *kept[first:]), x.dtype
    if 0 in result[0] or 0 in x.shape:
        return x.builder.full(result[0], 0, x.dtype)

    numbers = spelling.structure(
        "gather",
        offset_dims=others(len(result[0]), range(first, first + len(numbering))),
        collapsed_slice_dims=sorted(indices),
        operand_batching_dims=batch,
        start_indices_batching_dims=batch,
        start_index_map=list(indices),
        index_vector_dim=len(numbering),
    )
    sizes = [size if dimension in whole else 1 for dimension, size in enumerate(x.shape)]
    if is_static(sizes):
        attributes = {"dimension_numbers": numbers, "slice_sizes": spelling.array(sizes)}
        return x.builder.op("gather", [x, vectors], result, **attributes)
    operands = [x, vectors, x.builder.vector(sizes)]
    return x.builder.op("dynamic_gather", operands, result, dimension_numbers=numbers)


def take(x: Tensor, dimension: int, indices: Tensor) -> Tensor:
    """Indexes one dimension. Indices out of range read the nearest element."""
    return gather(x, {dimension: indices}, dimension)
