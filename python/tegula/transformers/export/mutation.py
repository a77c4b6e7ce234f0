"""Takes the ops that write in place out of a graph, where that needs no second trace."""

from collections import defaultdict
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.multiprocessing.reductions import StorageWeakRef

from tegula._torch.graph import is_scalar, traced
from tegula._torch.rules.table import find_rule


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _memory_of(node: Node) -> StorageWeakRef | None:
    value = traced(node)
    first = value[0] if isinstance(value, list | tuple) and value else value
    return StorageWeakRef(first.untyped_storage()) if isinstance(first, torch.Tensor) else None


def _copying_form(op: Any) -> Any:
    name, _, overload = op.__name__.partition(".")
    packet = getattr(torch.ops.aten, name.removesuffix("_"), None) if name.endswith("_") else None
    found = getattr(packet, overload, None)
    return found if found and find_rule(found) else None


def remove_writes(graph: Graph) -> bool:
    """Whether none is left. A write is a copy if all that follows reads its result or its views."""
    if not any(map(_writes, graph.nodes)):
        return True

    places = {node: place for place, node in enumerate(graph.nodes)}
    sharing: dict[StorageWeakRef | None, list[Node]] = defaultdict(list)
    copies = {}
    for node in graph.nodes:
        earlier = sharing[_memory_of(node)]
        if _writes(node):
            readers = (user for x in earlier for user in x.users if not is_scalar(traced(user)))
            is_read_later = any(places[reader] > places[node] for reader in readers)
            copies[node] = _copying_form(node.target)
            if is_read_later or not copies[node] or any(x.op != "call_function" for x in earlier):
                return False
        earlier.append(node)

    for node, op in copies.items():
        node.target = op
    return True
