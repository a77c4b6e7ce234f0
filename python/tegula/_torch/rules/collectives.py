"""PyTorch's functional collectives.

Among groups that `sharding.name_of_groups` has named, they are StableHLO's. A group that still has
PyTorch's name is left to its process group, which the module calls as a host function.

`wait_tensor` is nothing here: the compiler itself puts other work between an exchange's two ends.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from tegula._torch.arrange import concatenate, flatten, pick, replaced, reshape, stack, take
from tegula._torch.builder import Builder, Tensor
from tegula._torch.combine import MAXIMUM, MINIMUM, PRODUCT, SUM, Combiner, reduce, scan, widen
from tegula._torch.rules.table import CUSTOM, RULES, AnyRule, Op, Rule, axis, rule
from tegula._torch.sharding import Groups, groups_named
from tegula._torch.spelling import Shape, UnsupportedError

_COMBINERS = {
    "sum": SUM,
    "avg": SUM,
    "product": PRODUCT,
    "min": MINIMUM,
    "max": MAXIMUM,
    "band": Combiner(operator.and_, lambda _: -1),
    "bor": Combiner(operator.or_, lambda _: 0),
    "bxor": Combiner(operator.xor, lambda _: 0),
}

# The names of the ops that exchange anything.
COLLECTIVES: set[str] = set()


def rank_of_process(builder: Builder) -> Tensor:
    """As an int64 of rank 0."""
    if builder.process_count == 1:
        return builder.tensor(0, torch.int64)
    return builder.op("partition_id", [], ((), torch.uint32)).to(torch.int64)


def own_entry(builder: Builder, entries: Sequence[int]) -> Tensor:
    """Of a table that has one for each process."""
    return take(builder.constant(torch.tensor(entries, device="cpu")), 0, rank_of_process(builder))


def by_rank(variants: Sequence[Any], choices: Sequence[int]) -> Any:
    """The target of a node that is `variants[choices[rank]]`. It is never called."""
    raise NotImplementedError


@rule("python::by_rank")
def _by_rank(op: Op, variants: Sequence[Any], choices: Sequence[int]) -> Any:
    if isinstance(variants[0], int):
        return own_entry(op.builder, [variants[choice] for choice in choices])
    if isinstance(variants[0], list):
        return [_by_rank(op, each, choices) for each in zip(*variants, strict=True)]
    chosen, choice = variants[0], own_entry(op.builder, choices)
    for number, variant in enumerate(variants[1:], 1):
        if isinstance(variant, Tensor):  # Other values are equal, or they would not be merged.
            chosen = choice.equals(number).select(variant, chosen)
    return chosen


def require_rank(builder: Builder, rank: int) -> None:
    message = f"this module is that of PyTorch's rank {rank}, and MPI's rank {{0}} runs it"
    builder.require(rank_of_process(builder).equals(rank), message, rank_of_process(builder))


def require_unanimous(number: Tensor, message: str) -> None:
    """Fails in all processes, unless all have the same."""
    everyone = [range(number.builder.process_count)]
    numbers = all_gather(flatten(number), 0, everyone)
    number.builder.require(reduce(numbers.equals(number), MINIMUM), message)


def _exchange(
    name: str, x: Tensor, shape: Shape, groups: Groups, regions: Sequence[str] = (), **fields: str
) -> Tensor:
    ranks = sorted(rank for group in groups for rank in group)
    if ranks != list(range(count := x.builder.process_count)):
        raise UnsupportedError(f"the groups {groups} do not divide {count} processes among them")
    if len(groups[0]) == 1:
        return x

    table = f"dense<{[list(group) for group in groups]}>"
    fields["replica_groups"] = f"{table} : tensor<{len(groups)}x{len(groups[0])}xi64>"
    fields["channel_handle"] = "#stablehlo.channel_handle<handle = 1, type = 1>"
    if name in ("all_reduce", "all_gather", "reduce_scatter"):
        fields["use_global_device_ids"] = "unit"
    return x.builder.ops(name, [x], [(shape, x.dtype)], regions, is_pure=False, **fields)[0]


def _reducing(
    name: str, x: Tensor, shape: Shape, how: Any, groups: Groups, **fields: str
) -> Tensor:
    combiner = _COMBINERS.get(how) if isinstance(how, str) else None
    is_bitwise = how in ("band", "bor", "bxor")
    if not combiner or (is_bitwise and (x.dtype.is_floating_point or x.dtype.is_complex)):
        raise UnsupportedError(f"the reduction {how!r} of {x.dtype} is not supported")
    total = _exchange(name, x, shape, groups, [combiner.region(x)], **fields)
    return (widen(total) / len(groups[0])).to(x.dtype) if how == "avg" else total


def all_reduce(x: Tensor, how: str, groups: Groups) -> Tensor:
    return _reducing("all_reduce", x, x.shape, how, groups)


def all_gather(x: Tensor, dimension: int, groups: Groups) -> Tensor:
    shape = replaced(x.shape, dimension, x.shape[dimension] * len(groups[0]))
    return _exchange("all_gather", x, shape, groups, all_gather_dim=str(dimension))


def _all_to_all(x: Tensor, shape: Shape, split: int, joined: int, groups: Groups) -> Tensor:
    fields = {"split_dimension": split, "concat_dimension": joined, "split_count": len(groups[0])}
    return _exchange("all_to_all", x, shape, groups, **{k: str(v) for k, v in fields.items()})


def _broadcast(x: Tensor, source: int, groups: Groups) -> Tensor:
    if not 0 <= source < len(groups[0]):
        raise UnsupportedError(f"a group of {len(groups[0])} has no rank {source}")
    led = [[group[source], *group[:source], *group[source + 1 :]] for group in groups]
    return _exchange("collective_broadcast", x, x.shape, led)


def _collective(names: str) -> Callable[[AnyRule], AnyRule]:
    """Its function gets the groups in the place of their name, and nothing that follows that."""

    def choose(function: Rule, name: str, op: Op, /, *arguments: Any) -> Any:
        namespace, _, short_name = name.partition("::")
        target = getattr(getattr(torch.ops, namespace), short_name).default
        place = [each.name for each in target._schema.arguments].index("group_name")
        if (groups := groups_named(arguments[place])) is None:
            return RULES[CUSTOM](target, op, *arguments)
        return function(op, *arguments[:place], groups)

    def add(function: AnyRule) -> AnyRule:
        for name in names.split():
            full = name if "::" in name else f"_c10d_functional::{name}"
            COLLECTIVES.add(full)
            rule(full)(functools.partial(choose, function, full))
        return function

    return add


@rule(
    "_c10d_functional::wait_tensor _c10d_functional::wait_tensors "
    "_c10d_functional::_wrap_tensor_autograd"
)
def _wait(_: Op, x: Any) -> Any:
    return x


@_collective("all_reduce")
def _all_reduce(_: Op, x: Tensor, how: str, groups: Groups) -> Tensor:
    return all_reduce(x, how, groups)


@_collective("all_reduce_coalesced")
def _all_reduce_each(_: Op, tensors: list[Tensor], how: str, groups: Groups) -> list[Tensor]:
    return [all_reduce(x, how, groups) for x in tensors]


@_collective("all_gather_into_tensor _c10d_functional_autograd::all_gather_into_tensor")
def _all_gather(_: Op, x: Tensor, size: int, groups: Groups) -> Tensor:
    if size != len(groups[0]):
        raise UnsupportedError(f"the group has {len(groups[0])} processes, not {size}")
    return all_gather(x if x.rank else flatten(x), 0, groups)


@_collective("all_gather_into_tensor_coalesced")
def _all_gather_each(op: Op, tensors: list[Tensor], size: int, groups: Groups) -> list[Tensor]:
    return [_all_gather(op, x, size, groups) for x in tensors]


@_collective("reduce_scatter_tensor _c10d_functional_autograd::reduce_scatter_tensor")
def _reduce_scatter(_: Op, x: Tensor, how: str, size: int, groups: Groups) -> Tensor:
    shape = replaced(x.shape, 0, x.shape[0] // size)
    return _reducing("reduce_scatter", x, shape, how, groups, scatter_dimension="0")


@_collective("reduce_scatter_tensor_coalesced")
def _reduce_scatter_each(op: Op, tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    return [_reduce_scatter(op, x, *rest) for x in tensors]


@_collective("broadcast")
def _broadcast_from(_: Op, x: Tensor, source: int, groups: Groups) -> Tensor:
    return _broadcast(x, source, groups)


@_collective("reduce")
def _reduce_to_one(_: Op, x: Tensor, _root: int, how: str, groups: Groups) -> Tensor:
    """PyTorch leaves open what the others get. So it does for `gather`."""
    return all_reduce(x, how, groups)


@_collective("gather")
def _gather_to_one(op: Op, x: Tensor, _root: int, groups: Groups) -> Tensor:
    return _all_gather(op, x, len(groups[0]), groups)


@_collective("scatter")
def _scatter_from(op: Op, x: Tensor, source: int, groups: Groups) -> Tensor:
    parts = reshape(x, (len(groups[0]), *op.shape))
    return pick(_all_to_all(parts, parts.shape, 0, 0, groups), 0, source)


@_collective("_dtensor::shard_dim_alltoall")
def _reshard(op: Op, x: Tensor, gathered: int, cut: int, groups: Groups) -> Tensor:
    return _all_to_all(x, op.shape, axis(x, cut), axis(x, gathered), groups)


@_collective("all_to_all_single _c10d_functional_autograd::all_to_all_single")
def _all_to_all_rows(op: Op, x: Tensor, received: Any, sent: Any, groups: Groups) -> Tensor:
    """`received` and `sent` count the rows from and for each of the group."""
    counts = [*received, *sent]
    if len(received) != len(groups[0]) or len(sent) != len(groups[0]):
        raise UnsupportedError(f"expected split sizes for {len(groups[0])} processes")
    are_even = all(isinstance(each, int) and each == counts[0] for each in counts)
    # That one rank's counts are even says nothing of the others'.
    if are_even and op.builder.own_rank is None:
        return _all_to_all(x, op.shape, 0, 0, groups)
    return _ragged_all_to_all(op, x, op.builder.vector(received), op.builder.vector(sent), groups)


def _ragged_all_to_all(op: Op, x: Tensor, received: Tensor, sent: Tensor, groups: Groups) -> Tensor:
    """The pieces of an exchange have one size, so a first one finds out the longest."""
    builder, size, row = op.builder, len(groups[0]), x.shape[1:]
    told = stack([sent, reduce(sent, MAXIMUM).broadcast([size])], 1)
    heard = _all_to_all(told, told.shape, 0, 0, groups)
    are_valid = pick(heard, 1, 0).equals(received) & (sent >= 0)
    is_valid = reduce(are_valid, MINIMUM) & reduce(sent, SUM).equals(x.shape[0])
    builder.require(is_valid, "the split sizes do not fit the tensor, or those of the others")

    longest = sympy.Dummy(integer=True, positive=True)
    builder.sizes.define(longest, reduce(pick(heard, 1, 1), MAXIMUM).at_least(1), "")
    starts = (scan(sent, SUM, 0) - sent).broadcast([size, longest], [0])
    padded = x if isinstance(x.shape[0], int) else concatenate([x, _zero_row(x)], 0)
    pieces = take(padded, 0, starts + builder.iota([size, longest], 1))
    rows = reshape(_all_to_all(pieces, pieces.shape, 0, 0, groups), (size * longest, *row))

    ends, places = scan(received, SUM, 0), builder.iota([op.shape[0]])
    is_past = places.broadcast([op.shape[0], size], [0]) >= ends
    senders = reduce(is_past.to(torch.int64), SUM, [1])
    return take(rows, 0, senders * longest + places - take(ends - received, 0, senders))


def _zero_row(x: Tensor) -> Tensor:
    """For a gather to read from a tensor that may have no rows."""
    return x.builder.full((1, *x.shape[1:]), 0, x.dtype)
