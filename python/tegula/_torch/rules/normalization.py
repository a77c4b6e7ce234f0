"""Softmax and the norms, which are layers of the compiler's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from tegula._torch import spelling
from tegula._torch.builder import Tensor
from tegula._torch.combine import widen
from tegula._torch.rules.table import Op, axes, rule, shape_of
from tegula._torch.spelling import Shape, Size


def _softmax(name: str, op: Op, x: Tensor, dimension: int, _: Any, **fields: bool) -> Tensor:
    x, listed = op.working(x), axes(x, dimension)
    return op.builder.layer(name, [x], [(x.shape, x.dtype)], dimensions=listed, **fields)[0]


rule("_softmax")(partial(_softmax, "softmax"))
rule("_safe_softmax")(partial(_softmax, "softmax", allows_empty_rows=True))
rule("_log_softmax")(partial(_softmax, "log_softmax"))


def _norm(name: str, x: Tensor, statistics: Sequence[Shape], **fields: Any) -> list[Tensor]:
    results = [(shape, widen(x).dtype) for shape in (x.shape, *statistics)]
    return x.builder.layer(name, [x], results, **fields | {"epsilon": float(fields["epsilon"])})


@rule("native_layer_norm")
def _layer_norm(op: Op, x: Tensor, row: Shape, weight: Any, bias: Any, epsilon: float) -> Any:
    first = x.rank - len(row)
    rows = [(*x.shape[:first], *[1] * len(row))] * 2
    return _norm("layer_norm", x, rows, dimension=first, scale=weight, shift=bias, epsilon=epsilon)


@rule("rms_norm")
def _rms_norm(op: Op, x: Tensor, row: Shape, weight: Any, epsilon: float | None) -> Tensor:
    epsilon = torch.finfo(widen(x).dtype).eps if epsilon is None else epsilon
    return _norm("rms_norm", x, [], dimension=x.rank - len(row), scale=weight, epsilon=epsilon)[0]


@rule("native_group_norm")
def _group_norm(op: Op, x: Tensor, weight: Any, bias: Any, batch: Size, *rest: Any) -> list[Tensor]:
    groups, epsilon = rest[-2:]
    rows = [(batch, groups, *[1] * (x.rank - 1))] * 2
    return _norm("group_norm", x, rows, groups=groups, scale=weight, shift=bias, epsilon=epsilon)


def _batch_norm(x: Tensor, vectors: Sequence[Tensor | None], epsilon: float) -> list[Tensor]:
    """`vectors` are the weight, the bias, and any statistics that are given."""
    x, channels = widen(x), x.shape[1:2]
    operands = [
        x.builder.full(channels, int(place == 0), x.dtype) if vector is None else vector
        for place, vector in enumerate(vectors)
    ]
    kind, statistics = ("training", 2) if len(vectors) == 2 else ("inference", 0)
    results = [(shape, x.dtype) for shape in (x.shape, *[channels] * statistics)]
    fields = {"epsilon": spelling.attribute(float(epsilon)), "feature_index": "1"}
    return x.builder.ops(f"batch_norm_{kind}", [x, *operands], results, is_pure=True, **fields)


@rule("_native_batch_norm_legit_no_training")
def _batch_norm_as_trained(op: Op, x: Tensor, *rest: Any) -> list[Tensor | None]:
    # The batch's own statistics are not computed. On a CPU they are empty.
    empty = op.builder.full([0], 0, x.dtype) if 0 in shape_of(op.results[1]) else None
    return [*_batch_norm(x, rest[:4], rest[-1]), empty, empty]


@rule("_native_batch_norm_legit.no_stats")
def _batch_norm_by_itself(op: Op, x: Tensor, *rest: Any) -> list[Tensor]:
    """An instance norm is this too."""
    result, mean, variance = _batch_norm(x, rest[:2], rest[-1])
    return [result, mean, (variance + rest[-1]).apply("rsqrt")]
