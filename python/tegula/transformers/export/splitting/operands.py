"""Which parts of its operands an op needs, to compute a part of its result with no exchange.

A rule is given the node and the cut of the result. It gives a demand for each tensor among the
arguments, in their order, or None if the op cannot be computed so. An op with no rule is whole.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node, map_arg

from tegula._torch.graph import traced
from tegula._torch.rules.table import name_of, shape_of
from tegula._torch.spelling import Shape
from tegula.transformers.export.splitting.cuts import Cut, Demand, Segment, Window, quotient

Demands = Sequence[Demand] | None
_Rule = Callable[[Node, Cut], Demands]

_RULES: dict[str, _Rule] = {}

# They work on each element by itself, and PyTorch has not tagged them so.
_ELEMENTWISE = {
    *("alias", "clone", "copy", "detach", "_to_copy", "convert_element_type", "masked_fill"),
    *("gelu", "silu", "softplus", "leaky_relu", "hardtanh", "elu", "where"),
}
RESHAPES = "view _unsafe_view _reshape_alias unsqueeze squeeze view_of collapse_view split_dim"


def short_name(node: Node) -> str:
    """Without the namespace and the overload. Empty for what is not an op."""
    is_op = isinstance(node.target, torch._ops.OpOverload)
    return name_of(node.target).partition("::")[2].partition(".")[0] if is_op else ""


def first_result(node: Node) -> Any:
    value = traced(node)
    return value[0] if isinstance(value, list | tuple) and value else value


def is_tensor(node: Node) -> bool:
    return isinstance(first_result(node), torch.Tensor)


def shape(node: Any) -> Shape:
    return shape_of(first_result(node))


def operands_of(node: Node) -> list[Node]:
    """The tensors whose elements it reads, once for each place among its arguments."""
    name = short_name(node)
    if name.startswith(("sym_", "new_")) or name.endswith("_like"):
        return []
    found: list[Node] = []
    map_arg((node.args, node.kwargs), found.append)
    return list(filter(is_tensor, found))


def argument(node: Node, position: int) -> Any:
    """Of an op, however it was passed."""
    if position < len(node.args):
        return node.args[position]
    parameter = node.target._schema.arguments[position]
    return node.kwargs.get(parameter.name, parameter.default_value)


def demands_of(node: Node, cut: Cut) -> Demands:
    name = short_name(node)
    if node.target is operator.getitem:
        return [cut]
    if name in _ELEMENTWISE or (name and torch.Tag.pointwise in node.target.tags):
        return [_broadcast_to(node, cut, operand) for operand in operands_of(node)]
    return _RULES[name](node, cut) if name in _RULES else None


def demands_of_whole(node: Node) -> Sequence[Demand]:
    """A slice leaves room for others that want their places in parts."""
    if place := place_of_slice(node):
        dimension, start = place
        return [Window(start, Cut.of(dimension, [Segment(shape(node)[dimension])]))]
    return [None] * len(operands_of(node))


def place_of_slice(node: Node) -> tuple[int, int] | None:
    """Its dimension and its start, if it is a static run of some of the places."""
    if short_name(node) != "slice" or argument(node, 4) != 1:
        return None
    dimension, start = _axis(node.args[0], argument(node, 1)), argument(node, 2) or 0
    size, count = shape(node.args[0])[dimension], shape(node)[dimension]
    if not all(isinstance(each, int) for each in (start, size, count)) or not 0 < count < size:
        return None
    return dimension, slice(start, None).indices(size)[0]


def _rule(names: str) -> Callable[[_Rule], _Rule]:
    def add(function: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return add


def _axis(node: Any, dimension: int) -> int:
    return dimension % max(len(shape(node)), 1)


def _broadcast_to(node: Node, cut: Cut, operand: Node) -> Cut | None:
    dimension = cut.dimension - len(shape(node)) + len(shape(operand))
    return cut.along(dimension) if dimension >= 0 and shape(operand)[dimension] != 1 else None


def _of_the_first(node: Node, cut: Cut | None) -> Demands:
    return [cut, *[None] * (len(operands_of(node)) - 1)] if cut else None


@_rule("expand")
def _expand(node: Node, cut: Cut) -> Demands:
    return [_broadcast_to(node, cut, operands_of(node)[0])]


@_rule(RESHAPES)
def _reshape(node: Node, cut: Cut) -> Demands:
    """The elements keep their order, so a block is as long in any dimension that can hold it."""
    old, new = shape(node.args[0]), shape(node)
    stride = sympy.sympify(math.prod(new[cut.dimension + 1 :]))
    for dimension, size in enumerate(old):
        factor = sympy.cancel(stride / math.prod(old[dimension + 1 :]))
        if not factor.is_Rational:
            continue
        if len(cut.segments) == 1:
            block, parts = cut.segments[0].block * factor, cut.segments[0].parts
            if block.is_Integer and quotient(size, block * parts) is not None:
                return [Cut.of(dimension, [Segment(size, int(block), parts)])]
        elif size == new[cut.dimension] * factor and (scaled := cut.scaled(dimension, factor)):
            return [scaled]
    return None


@_rule("permute")
def _permute(node: Node, cut: Cut) -> Demands:
    return [cut.along(_axis(node, argument(node, 1)[cut.dimension]))]


@_rule("transpose t")
def _transpose(node: Node, cut: Cut) -> Demands:
    if node.target.namespace != "aten":
        return _permute(node, cut)
    first, second = (_axis(node, each) for each in node.args[1:] or (0, -1))
    return [cut.along({first: second, second: first}.get(cut.dimension, cut.dimension))]


@_rule("slice")
def _slice(node: Node, cut: Cut) -> Demands:
    dimension, start, step = _axis(node, argument(node, 1)), argument(node, 2), argument(node, 4)
    if dimension != cut.dimension:
        return [cut]
    if place := place_of_slice(node):
        return [Window(place[1], cut)]
    # Every element, or one of every few.
    is_periodic = isinstance(step, int) and (start or 0) in range(step)
    if is_periodic and shape(node)[dimension] * step == shape(node.args[0])[dimension]:
        return _of_the_first(node, cut.scaled(dimension, step))
    return None


@_rule("split split_with_sizes")
def _split(node: Node, cut: Cut) -> Demands:
    return None if _axis(node, argument(node, 2)) == cut.dimension else [cut]


@_rule("select")
def _select(node: Node, cut: Cut) -> Demands:
    return [cut.along(cut.dimension + (cut.dimension >= _axis(node.args[0], argument(node, 1))))]


@_rule("cat stack")
def _join(node: Node, cut: Cut) -> Demands:
    joined, parts = _axis(node, argument(node, 1)), operands_of(node)
    if joined == cut.dimension or len({len(shape(part)) for part in parts}) > 1:
        return None
    is_after_new = short_name(node) == "stack" and cut.dimension > joined
    return [cut.along(cut.dimension - is_after_new)] * len(parts)


def _indexed(node: Node, cut: Cut, dimension: int) -> Demands:
    """The dimensions of the indices have taken the place of this one."""
    gained = len(shape(node)) - len(shape(node.args[0]))
    if cut.dimension < dimension:
        return _of_the_first(node, cut)
    is_after = cut.dimension > dimension + gained
    return _of_the_first(node, cut.along(cut.dimension - gained) if is_after else None)


@_rule("embedding")
def _embedding(node: Node, cut: Cut) -> Demands:
    return _indexed(node, cut, 0)


@_rule("index_select")
def _index_select(node: Node, cut: Cut) -> Demands:
    return _indexed(node, cut, _axis(node, argument(node, 1)))


@_rule("index")
def _index(node: Node, cut: Cut) -> Demands:
    given = [(place, each) for place, each in enumerate(argument(node, 1)) if each is not None]
    is_plain = len(given) == 1 and traced(given[0][1]).dtype in (torch.int32, torch.int64)
    return _indexed(node, cut, given[0][0]) if is_plain else None


@_rule("sum mean amax amin max softmax _softmax _safe_softmax var_mean")
def _along_others(node: Node, cut: Cut) -> Demands:
    """The second argument lists the dimensions that are combined."""
    x, listed = node.args[0], node.args[1] if len(node.args) > 1 else None
    listed = [listed] if isinstance(listed, int) else listed
    if not isinstance(listed, list | tuple) or not listed:
        return None
    combined, rank = {_axis(x, each) for each in listed}, len(shape(x))
    kept = [each for each in range(rank) if each not in combined or len(shape(node)) == rank]
    return None if kept[cut.dimension] in combined else [cut.along(kept[cut.dimension])]


@_rule("native_layer_norm rms_norm")
def _norm(node: Node, cut: Cut) -> Demands:
    is_across_rows = cut.dimension < len(shape(node)) - len(argument(node, 1))
    return _of_the_first(node, cut if is_across_rows else None)


@_rule("matmul mm bmm baddbmm")
def _matmul(node: Node, cut: Cut) -> Demands:
    *_, left, right = operands = operands_of(node)
    if min(len(shape(left)), len(shape(right))) < 2:
        return None
    demands = [_broadcast_to(node, cut, operand) for operand in operands]
    from_end = cut.dimension - len(shape(node))
    if from_end >= -2:  # The rows are only the left's, and the columns the right's.
        demands[-1 if from_end == -2 else -2] = None
    return demands


@_rule("scaled_dot_product_attention")
def _attention(node: Node, cut: Cut) -> Demands:
    """By heads. Processes whose queries are of one group all hold its head of keys."""
    queries, keys, values, *masks = operands_of(node)
    shapes = shape(queries), shape(keys), shape(values)
    if cut.dimension != 1 or {len(each) for each in shapes} != {4}:
        return None
    heads, key_heads, value_heads = (each[1] for each in shapes)
    if heads != shape(node)[1] or key_heads != value_heads:
        return None

    of_keys = cut.scaled(1, sympy.sympify(key_heads) / heads)
    if of_keys is None and key_heads != 1:
        if not cut.plain_parts or cut.plain_parts % key_heads:
            return None
        of_keys = Cut.evenly(1, key_heads, key_heads)
    return [cut, of_keys, of_keys, *(_broadcast_to(node, cut, mask) for mask in masks)]


@_rule("cached crossed")
def _kept_by_the_caller(node: Node, cut: Cut) -> Demands:
    *arrays, _ = operands_of(node)
    return [*[None] * len(arrays), cut] if cut.dimension == 1 and cut.plain_parts else None
