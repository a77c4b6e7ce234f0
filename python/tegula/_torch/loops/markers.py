"""The ops around a loop's turn. The turn is traced in line, so it reads outer tensors as they are.

`loop_begin` gives the turn's number and what is carried into the turn. `loop_end` takes what is
carried out of it and its rows. It gives what the last turn carries out, and the rows stacked.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

_LIBRARY = torch.library.Library("tegula", "FRAGMENT")
_LIBRARY.define("loop_begin(SymInt count, Tensor[] initial, Tensor place) -> Tensor[]")
_LIBRARY.define(
    "loop_end(SymInt count, Tensor number, Tensor[] carried, Tensor[] rows) -> Tensor[]"
)


def _begun(_: Any, initial: Sequence[Tensor], place: Tensor) -> list[Tensor]:
    return [place.new_empty(()), *(x.new_empty(x.shape) for x in initial)]


def _ended(
    count: Any, number: Tensor, carried: Sequence[Tensor], rows: Sequence[Tensor]
) -> list[Tensor]:
    stacks = (row.new_empty((count, *row.shape)) for row in rows)
    return [number.new_empty(()), *(x.new_empty(x.shape) for x in carried), *stacks]


torch.library.register_fake("tegula::loop_begin", _begun, lib=_LIBRARY)
torch.library.register_fake("tegula::loop_end", _ended, lib=_LIBRARY)

BEGIN, END = torch.ops.tegula.loop_begin.default, torch.ops.tegula.loop_end.default
# A turn may hold checks though nothing reads its results.
torch.fx.node.has_side_effect(END)


def has_loops(module: GraphModule) -> bool:
    return bool(module.graph.find_nodes(op="call_function", target=BEGIN))


def turn_after(begin: Node) -> tuple[list[Node], Node]:
    """The nodes of a turn, with those of the loops inside it, and its end."""
    nodes, node, depth = [], begin.next, 1
    while depth := depth + (node.target is BEGIN) - (node.target is END):
        nodes.append(node)
        node = node.next
    return nodes, node


def inputs_read_by(node: Node) -> list[Node]:
    """A copy takes nothing from what it overwrites, and a size is known from its expression."""
    if node.target is torch.ops.aten.copy.default:
        return [each for each in node.args[1:] if isinstance(each, Node)]
    return [] if node.target is torch.ops.aten.sym_size.int else list(node.all_input_nodes)


def leaks(module: GraphModule) -> bool:
    """Whether a tensor of some turn is read after its loop, as if there had been just that turn."""
    for begin in module.graph.find_nodes(op="call_function", target=BEGIN):
        nodes, end = turn_after(begin)
        inside = {*nodes, end}
        for node in nodes:
            readers = (user for user in node.users if node in inputs_read_by(user))
            if isinstance(node.meta.get("val"), Tensor) and not inside.issuperset(readers):
                return True
    return False
