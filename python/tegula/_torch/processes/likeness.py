"""Which processes are sure to hold the same value, for each node of a graph that all of them run.

A result with no sharding is written to its file by one process, so all must have the same.
"""

from collections.abc import Hashable, Iterable, Mapping

from torch.fx import GraphModule, Node

from tegula._torch.graph import calls_in
from tegula._torch.processes import groups
from tegula._torch.processes.ranks import is_random
from tegula._torch.rules.collectives import by_rank
from tegula._torch.rules.table import name_of
from tegula._torch.sharding import groups_named

# A number for each process, counted as they first occur. Equal numbers mean equal values.
Likeness = tuple[int, ...]


def numbered(labels: Iterable[Hashable]) -> Likeness:
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(label, len(numbers)) for label in labels)


def _of_collective(node: Node, sent: Likeness) -> Likeness:
    lists, ranks = groups_named(groups.name_in(node)) or (), range(len(sent))
    is_dealt = any(word in name_of(node.target) for word in ("scatter", "all_to_all", "alltoall"))
    heard = [tuple(sent[each] for each in groups.group_of(lists, rank)) for rank in ranks]
    return numbered((heard[rank], is_dealt and groups.place_in(lists, rank)) for rank in ranks)


def of_nodes(
    module: GraphModule, given: Mapping[Node, Likeness], count: int
) -> dict[Node, Likeness]:
    """A placeholder that is not `given` is the same in all."""
    found = dict(given)
    for node in module.graph.nodes:
        inputs = [found[each] for each in node.all_input_nodes]
        operands = numbered(tuple(each[rank] for each in inputs) for rank in range(count))
        inner = [each for graph in groups.subgraphs_of(node) for each in calls_in(graph)]
        if groups.is_collective(node):
            found[node] = _of_collective(node, operands)
        elif any(is_random(each) or groups.is_collective(each) for each in (node, *inner)):
            found[node] = tuple(range(count))
        elif node.target is by_rank:
            found[node] = numbered(zip(node.args[1], operands, strict=True))
        else:
            found.setdefault(node, operands)
    return found
