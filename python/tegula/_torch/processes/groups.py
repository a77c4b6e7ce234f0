"""PyTorch's process groups as lists of ranks.

A process knows only the groups that it is in. A group's *siblings* are those that the other
processes use in its place, such as the other rows of a device mesh.
"""

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh
from torch.fx import GraphModule, Node

from tegula._errors import InputError
from tegula._torch.graph import IS_KEPT, calls_in, traced
from tegula._torch.rules.collectives import COLLECTIVES
from tegula._torch.rules.table import name_of
from tegula._torch.sharding import Groups, groups_named, name_of_groups

# PyTorch numbers its groups as they are made.
NAME_OF_WORLD = "0"


def is_collective(node: Node) -> bool:
    return node.op == "call_function" and name_of(node.target) in COLLECTIVES


def subgraphs_of(node: Node) -> list[GraphModule]:
    sources = (each for each in node.all_input_nodes if each.op == "get_attr")
    held = (getattr(node.graph.owning_module, each.target, None) for each in sources)
    return [each for each in held if isinstance(each, GraphModule)]


def communicates(node: Node) -> bool:
    inner = (each for graph in subgraphs_of(node) for each in calls_in(graph))
    return any(map(is_collective, (node, *inner)))


def keep_collectives(module: GraphModule) -> list[Node]:
    """Gives them all. One whose result is unused here may still be awaited elsewhere."""
    calls = calls_in(module)
    for node in filter(communicates, calls):
        node.meta[IS_KEPT] = True
    return list(filter(is_collective, calls))


def _place_of_name(node: Node) -> int:
    return [each.name for each in node.target._schema.arguments].index("group_name")


def name_in(node: Node) -> str:
    """Of a collective's group. Later versions of PyTorch may pass the group itself."""
    place = _place_of_name(node)
    group = node.args[place] if place < len(node.args) else node.kwargs["group_name"]
    if isinstance(group, Node):
        group = getattr(traced(group), "real_obj", traced(group))
    return group if isinstance(group, str) else str(group.group_name)


def ranks_of(name: str) -> list[int]:
    try:
        group = dist.distributed_c10d._resolve_process_group(name)
    except RuntimeError:
        raise InputError(f"the model uses a process group {name!r}, which does not exist") from None
    return list(dist.get_process_group_ranks(group))


def spell_out(calls: Iterable[Node], groups_of: Callable[[str], Groups] | None) -> None:
    """Gives collectives the names of `name_of_groups`. With None they keep PyTorch's."""
    for node in calls:
        name = name_in(node)
        if groups_of and not groups_named(name):
            name = name_of_groups(groups_of(name))
        if "group_name" in node.kwargs:
            node.update_kwarg("group_name", name)
        else:
            node.update_arg(_place_of_name(node), name)


def with_any_siblings(name: str) -> Groups:
    """For a module that only this process runs, to which the others' groups do not matter."""
    own, count = ranks_of(name), dist.get_world_size()
    if count % len(own):
        raise InputError(f"{count} processes cannot be divided into groups like {own}")
    rest = [rank for rank in range(count) if rank not in own]
    return [own, *(rest[start : start + len(own)] for start in range(0, len(rest), len(own)))]


def all_meshes() -> list[Any]:
    """PyTorch keeps no list of them."""
    return [each for each in gc.get_objects() if issubclass(type(each), DeviceMesh)]


class Meshes:
    """The device meshes that have all processes. Only they tell a group's siblings."""

    def __init__(self) -> None:
        self._count = dist.get_world_size()
        self._known: dict[str, Groups | None] = {}

    @functools.cached_property
    def _grids(self) -> list[torch.Tensor]:
        return [each.mesh for each in all_meshes() if each.size() == self._count]

    def find_siblings(self, name: str) -> Groups | None:
        """With the group itself. None unless the meshes agree on them."""
        if name not in self._known:
            own = ranks_of(name)
            if len(own) in (1, self._count):
                found = [[own] if len(own) > 1 else [[rank] for rank in range(self._count)]]
            else:
                found = [each for each in self._divisions(len(own)) if own in each]
            are_equal = found and all(each == found[0] for each in found)
            self._known[name] = found[0] if are_equal else None
        return self._known[name]

    def siblings(self, name: str) -> Groups:
        if (found := self.find_siblings(name)) is None:
            raise InputError(
                f"one process cannot tell which groups the others use in the place of "
                f"{ranks_of(name)}; take the group from a DeviceMesh of all processes"
            )
        return found

    def _divisions(self, size: int) -> Iterator[list[list[int]]]:
        """Into groups of that size, along any dimensions of any mesh."""
        for grid in self._grids:
            for count in range(1, grid.ndim):
                for inner in itertools.permutations(range(grid.ndim), count):
                    rows = grid.movedim(inner, tuple(range(-count, 0))).flatten(-count)
                    if rows.shape[-1] == size:
                        yield sorted(rows.reshape(-1, size).tolist())

    def coordinates(self, mesh: Any) -> list[list[int]] | None:
        """Of each process, in the mesh or in the sibling that it has in its place."""
        found = [self.find_siblings(group.group_name) for group in mesh.get_all_groups()]
        if not all(found):
            return None
        return [[place_in(each or (), rank) for each in found] for rank in range(self._count)]


def group_of(groups: Groups, rank: int) -> Sequence[int]:
    return next(group for group in groups if rank in group)


def place_in(groups: Groups, rank: int) -> int:
    return group_of(groups, rank).index(rank)


@contextlib.contextmanager
def as_rank(rank: int, meshes: Meshes) -> Iterator[None]:
    """This process has that rank, and each of its groups and meshes stands for that rank's."""
    tables = dist.distributed_c10d._world.pg_group_ranks
    joined = [group for group in tables if isinstance(group, dist.ProcessGroup)]
    known = {group: found for group in joined if (found := meshes.find_siblings(group.group_name))}
    members = {group: group_of(found, rank) for group, found in known.items()}
    places = {group: {each: at for at, each in enumerate(own)} for group, own in members.items()}

    def place_in_group(group: Any) -> int:
        return place_in(meshes.siblings(group.group_name), rank)

    def place_in_mesh(mesh: Any) -> list[int]:
        return list(map(place_in_group, mesh.get_all_groups()))

    def submesh(mesh: Any, names: Any) -> Any:
        """It must equal the one that the weights have."""
        with mock.patch.object(DeviceMesh, "get_rank", lambda _: real_rank):
            return select(mesh, names)

    real_rank, select = dist.get_rank(), DeviceMesh.__getitem__
    coordinates = property(place_in_mesh, lambda *_: None)
    originals = {group: tables[group] for group in places}
    try:
        tables.update(places)
        with (
            mock.patch.object(dist.ProcessGroup, "rank", place_in_group),
            mock.patch.object(DeviceMesh, "_coordinate_on_dim", coordinates, create=True),
            mock.patch.object(DeviceMesh, "__getitem__", submesh),
        ):
            yield
    finally:
        tables.update(originals)
