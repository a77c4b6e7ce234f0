"""The ops that splitting adds to a graph: those that take a part, and those that make a whole."""

import torch
from torch.fx import Node

from tegula._torch import spelling
from tegula._torch.arrange import concatenate, narrow, replaced, reshape, take, unsqueeze
from tegula._torch.builder import Builder, Tensor
from tegula._torch.rules.collectives import all_gather, all_reduce, rank_of_process
from tegula._torch.rules.indexing import checked
from tegula._torch.rules.table import Op, rule
from tegula._torch.sharding import Sharding
from tegula.transformers.export.splitting.cuts import Cut, Segment, quotient

# The key of a node's `meta` that has its cut, unless each process has all of it.
CUT = "tegula_cut"


def sharding_of(cut: Cut | None, rank: int, process_count: int) -> Sharding | None:
    """Of a tensor of that rank. None also for a cut that no sharding describes."""
    if cut is None or (parts := cut.plain_parts) is None:
        return None
    held = (process * parts // process_count for process in range(process_count))
    return Sharding(replaced([1] * rank, cut.dimension, parts), tuple(held))


def sharding_at(node: Node, process_count: int) -> Sharding | None:
    return sharding_of(node.meta.get(CUT), node.meta["val"].ndim, process_count)


def _everyone(builder: Builder) -> list[list[int]]:
    return [list(range(builder.process_count))]


def _own_blocks(x: Tensor, dimension: int, segment: Segment) -> Tensor:
    builder, block, parts = x.builder, segment.block, segment.parts
    if parts == 1:
        return x
    rounds = quotient(x.shape[dimension], block * parts)
    part = rank_of_process(builder) / (builder.process_count // parts)
    dealt = reshape(x, replaced(x.shape, dimension, rounds, parts, block))
    if spelling.is_static(dealt.shape):  # Of a weight, a gather would count as a look-up.
        starts = [builder.tensor(0, torch.int64)] * dealt.rank
        starts[dimension + 1] = part
        sizes = replaced(dealt.shape, dimension + 1, 1)
        own = builder.op(
            "dynamic_slice", [dealt, *starts], (sizes, x.dtype), slice_sizes=spelling.array(sizes)
        )
    else:
        own = take(dealt, dimension + 1, part)
    return reshape(own, replaced(x.shape, dimension, rounds * block))


@rule("python::own_part")
def own_part(op: Op, whole: Tensor, cut: Cut) -> Tensor:
    """A narrow weight is cut before it is widened, so that it stays narrow."""
    whole = op.builder.converted_from.get(whole.name, whole)
    if len(cut.segments) == 1:
        return _own_blocks(whole, cut.dimension, cut.segments[0])
    pieces, start = [], 0
    for segment in cut.segments:
        piece = narrow(whole, cut.dimension, start, segment.length)
        pieces.append(_own_blocks(piece, cut.dimension, segment))
        start += segment.length
    return concatenate(pieces, cut.dimension)


@rule("python::gathered")
def gathered(op: Op, part: Tensor, cut: Cut) -> Tensor:
    """For one of `Cut.evenly`."""
    dimension, block = cut.dimension, cut.segments[0].block
    pieces = [all_gather(narrow(part, dimension, 0, block), dimension, _everyone(op.builder))]
    pieces += [narrow(part, dimension, block, rest.length) for rest in cut.segments[1:]]
    return concatenate(pieces, dimension)


@rule("python::summed")
def summed(op: Op, term: Tensor) -> Tensor:
    return all_reduce(term, "sum", _everyone(op.builder))


@rule("python::own_rows")
def own_rows(op: Op, table: Tensor, indices: Tensor, cut: Cut) -> Tensor:
    """A look-up in a table of `Cut.evenly`, with zeros for the rows that another process gives."""
    dealt, rank = cut.segments[0], rank_of_process(op.builder)
    indices = checked(indices, sum(segment.length for segment in cut.segments))
    is_left_over = indices >= dealt.length
    places = is_left_over.select(indices - dealt.length + dealt.block, indices % dealt.block)
    is_own = is_left_over.select(0, indices / dealt.block).equals(rank)
    return unsqueeze(is_own, is_own.rank).select(take(table, 0, places), 0)
