"""`torch.cond`, `while_loop`, `map` and `scan`. A rule gets each subgraph as a Python function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from tegula._torch import combine
from tegula._torch.arrange import overwrite, reshape, take
from tegula._torch.builder import Operand, Tensor, TensorType
from tegula._torch.rules.table import Op, rule, shape_of
from tegula._torch.sizes import scalar_type

Subgraph = Callable[..., list[Any]]


def _type_of(traced: Any) -> TensorType:
    if isinstance(traced, torch.Tensor):
        return shape_of(traced), traced.dtype
    return (), scalar_type(traced)


def _as_results(op: Op, values: Sequence[Operand]) -> list[Tensor]:
    """Only tensors can leave a region."""
    pairs = zip(values, op.results, strict=True)
    return [op.builder.tensor(value, _type_of(traced)[1]) for value, traced in pairs]


def _as_condition(op: Op, value: Operand) -> Tensor:
    return reshape(op.builder.tensor(value, torch.bool), [])


@rule("higher_order::cond")
def _cond(
    op: Op, condition: Operand, if_true: Subgraph, if_false: Subgraph, operands: Sequence[Operand]
) -> list[Tensor]:
    def region(branch: Subgraph) -> str:
        return op.builder.region([], lambda: _as_results(op, branch(*operands)))

    types, regions = list(map(_type_of, op.results)), [region(if_true), region(if_false)]
    return op.builder.ops("if", [_as_condition(op, condition)], types, regions)


@rule("higher_order::while_loop")
def _while(
    op: Op, condition: Subgraph, body: Subgraph, initial: Sequence[Operand], fixed: Sequence[Any]
) -> list[Tensor]:
    return combine.loop(
        _as_results(op, initial),
        lambda *carried: [_as_condition(op, condition(*carried, *fixed)[0])],
        lambda *carried: _as_results(op, body(*carried, *fixed)),
    )


@rule("higher_order::scan")
def _scan(
    op: Op,
    step: Subgraph,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor],
    fixed: Sequence[Any],
) -> list[Tensor]:
    """A step returns the new carried tensors, and then a row of each output."""
    count, length = len(initial), sequences[0].shape[0]

    def body(row: Tensor, *state: Tensor) -> list[Tensor]:
        results = step(*state[:count], *(take(each, 0, row) for each in sequences), *fixed)
        filled = [
            overwrite(output, reshape(part, (1, *output.shape[1:])), 0, row)
            for output, part in zip(state[count:], results[count:], strict=True)
        ]
        return [row + 1, *results[:count], *filled]

    outputs = [op.builder.full(shape_of(x), 0, x.dtype) for x in op.results[count:]]
    first = op.builder.tensor(0, torch.int64)
    return combine.loop([first, *initial, *outputs], lambda row, *_: [row < length], body)[1:]


@rule("higher_order::map_impl")
def _map(op: Op, step: Subgraph, sequences: Sequence[Tensor], fixed: Sequence[Any]) -> list[Tensor]:
    return _scan(op, step, [], sequences, fixed)
