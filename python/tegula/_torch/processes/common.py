"""One module for all processes, compiled by one of them from a trace of each rank.

That process has only its own shard of a DTensor, so such weights come from the whole checkpoint's
file. Where the ranks' models are given one by one, weights that differ are stacked.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.fx import Node

from tegula._errors import InputError
from tegula._program import Example, Program
from tegula._torch import subclasses, trees
from tegula._torch.assembly import Traced, assemble
from tegula._torch.function import identity_of
from tegula._torch.graph import placeholders_of
from tegula._torch.merging import are_equal, type_of
from tegula._torch.paths import Path
from tegula._torch.processes import dtensors, groups, launch, likeness
from tegula._torch.processes.ranks import Merger, differing
from tegula._torch.sharding import Groups, Processes, Sharding, Stored
from tegula._trees import Array

Tracing = Callable[[Any, Example, bool], Traced]  # It is told that the trace is for all.


def is_wanted(model: Any, example: Example) -> bool:
    """For DTensors whose values come from a file. Each process then takes its model for that of all
    ranks, and if one is wrong in that, their modules differ and do not load. A process that is
    alone has nobody to ask, so its caller must say so with a list."""
    if not isinstance(model, torch.nn.Module) or not launch.has_group():
        return False
    given = trees.leaves_of(trees.outline([*example.args, *example.kwargs.values()]))
    return (
        example.has_parameters
        and launch.is_under_mpi(example.communicator)
        and dist.get_world_size() > 1
        and any(map(dtensors.is_dtensor, [*given, *model.parameters(), *model.buffers()]))
    )


def for_each_rank(model: torch.nn.Module) -> list[torch.nn.Module]:
    return [model] * dist.get_world_size()


def _stored_weights(
    model: Any, example: Example, meshes: groups.Meshes | None
) -> dict[str, Stored]:
    """By their names in the trace. Tied ones are stored under the first of their names."""
    if not isinstance(model, torch.nn.Module):
        return {}
    stored, first_names = {}, dict[int, str]()
    saved = model.state_dict(keep_vars=True) if example.has_parameters else {}
    for name, tensor in subclasses.tensors_of(model):
        sharding, has_values = None, not tensor.is_meta
        if dtensors.is_dtensor(tensor):
            assert meshes
            layout = dtensors.Layout.of(tensor)
            has_values &= layout == layout.replicated()
            if name not in saved and not has_values:
                raise InputError(
                    f"this process has only a shard of {name}. Give parameters= the file of the "
                    "whole state_dict, or compile in each process under mpiexec"
                )
            outside = dtensors.passage_of(layout, is_for_all=True).outside
            sharding = _sharding_of(outside, meshes)
        if name in saved:
            stored[name] = Stored(first_names.setdefault(id(tensor), name), sharding, has_values)
        elif not has_values:
            raise InputError(f"{name}: it is on the meta device, and not in a file of parameters")
    return stored


def _sharding_of(layout: dtensors.Layout, meshes: groups.Meshes) -> Sharding | None:
    for group in layout.mesh.get_all_groups():
        meshes.siblings(group.group_name)
    return layout.sharding(meshes)


def _trace_ranks(
    models: Sequence[Any], example: Example, trace: Tracing, meshes: groups.Meshes | None
) -> list[Traced]:
    def groups_of(name: str) -> Groups:
        if meshes:
            return meshes.siblings(name)
        if name != groups.NAME_OF_WORLD:
            raise InputError(f"the model uses a process group {name!r}, which does not exist")
        return [range(len(models))]

    found = []
    for rank, model in enumerate(models):
        with groups.as_rank(rank, meshes) if meshes else contextlib.nullcontext():
            found.append(trace(model, example, True))
        for path in found[-1].paths:
            groups.spell_out(groups.keep_collectives(path.module), groups_of)
    return found


def _require_alike(ranks: Sequence[Traced]) -> None:
    def outline(traced: Traced) -> Any:
        paths = [
            (type_of(list(x.arguments)), x.names, trees.skeleton(x.result), x.updated_names)
            for x in traced.paths
        ]
        cases = [
            (case.condition, x in traced.paths and traced.paths.index(x))
            for case, x in traced.cases
        ]
        return paths, cases

    if any(outline(each) != outline(ranks[0]) for each in ranks):
        raise differing("their arguments, results, state or branches on sizes differ")


def _merge(paths: Sequence[Path], processes: Processes) -> None:
    """The first path becomes that of all ranks."""
    first, merger = paths[0], Merger([path.module for path in paths])
    held = [path.held for path in paths]
    for path, own in zip(paths, held, strict=True):
        by_name = {node.name: node for node in placeholders_of(first.module)}
        merger.inputs |= {
            node: by_name.get(node.name, node) for node in placeholders_of(path.module)
        }
        merger.inputs |= dict(zip(path.arguments, first.arguments, strict=True))
        merger.inputs |= dict(own.values())

    for name, (node, data) in held[0].items():
        rows = [each[name] for each in held if name in each]
        tensors = [tensor for _, tensor in rows]
        is_same = name in processes.stored or all(_is_copy(data, each) for each in tensors)
        if not is_same and name in first.updated_names:
            raise differing(f"the state {name} does not start the same in all")
        if not is_same:
            if len(rows) < len(paths) or any(type_of(x) != type_of(data) for x in tensors):
                continue
            first.stacks[name] = torch.stack([each.detach() for each in tensors])
        merger.inputs |= {each: node for each, _ in rows}

    for path in paths[1:]:
        first.guards += [each for each in path.guards if each not in first.guards]
        first.questions = [*first.questions, *path.questions]
    merger.merge()


def _is_copy(first: torch.Tensor, second: torch.Tensor) -> bool:
    return identity_of(first) == identity_of(second) or are_equal(first, second)


def _likeness_of_results(path: Path, processes: Processes) -> list[likeness.Likeness]:
    count = processes.count
    shardings = {
        node: processes.arguments.get(array.name) for node, array in path.arguments.items()
    }
    nodes = {name: node for name, (node, _) in path.held.items()}
    shardings |= {nodes[name]: x.sharding for name, x in processes.stored.items() if name in nodes}
    given = {node: likeness.numbered(each.held) for node, each in shardings.items() if each}
    given |= {nodes[name]: tuple(range(count)) for name in path.stacks}

    # State that differs after one call does so at the start of the next.
    while True:
        found = likeness.of_nodes(path.module, given, count)
        updates = {nodes.get(path.name_of(target)): x for target, x in path.updates.items()}
        later = {
            node: likeness.numbered(zip(found[node], found[new], strict=True))
            for node, new in updates.items()
            if node
        }
        if all(found[node] == each for node, each in later.items()):
            return [found[leaf] for leaf in path.leaves if isinstance(leaf, Node)]
        given |= later


def _place_results(traced: Traced, processes: Processes) -> None:
    """Plain results that differ are joined along their first dimension, as all_gather does."""
    main = traced.paths[0]
    results = [leaf for leaf in main.leaves if isinstance(leaf, Node)]
    paths = [
        path for path in traced.paths if trees.skeleton(path.result) == trees.skeleton(main.result)
    ]
    columns = zip(*(_likeness_of_results(path, processes) for path in paths), strict=False)
    for index, (node, column) in enumerate(zip(results, columns, strict=False)):
        held = likeness.numbered(zip(*column, strict=True))
        if index in processes.results or not any(held):
            continue
        if not (rank := len(main.shape_of(node))):
            raise differing(f"result {index} is a scalar that may differ among them", "reduce it")
        processes.results[index] = Sharding((max(held) + 1, *[1] * (rank - 1)), held)


def export(models: Sequence[Any], example: Example, trace: Tracing) -> Program:
    """`models` has one for each rank."""
    meshes = groups.Meshes() if launch.has_group() else None
    if meshes and dist.get_world_size() != len(models):
        raise InputError(
            f"expected a model for each of {dist.get_world_size()} ranks, got {len(models)}"
        )
    processes = Processes(len(models), stored=_stored_weights(models[0], example, meshes))
    if processes.stored and any(model is not models[0] for model in models):
        raise InputError(
            "parameters: the ranks' models differ, so one file cannot hold their weights"
        )

    ranks = _trace_ranks(models, example, trace, meshes)
    _require_alike(ranks)
    for paths in zip(*(each.paths for each in ranks), strict=True):
        _merge(paths, processes)
    merged = dataclasses.replace(ranks[0], originals={})
    if meshes:
        add_shardings(merged, processes, lambda layout: _sharding_of(layout, meshes))
    _place_results(merged, processes)
    return assemble(merged, example, processes)


def add_shardings(
    traced: Traced, processes: Processes, find: Callable[[dtensors.Layout], Sharding | None]
) -> None:
    """Those of the arguments and results that are DTensors, or the shards of one."""
    for array in traced.paths[0].arguments.values():
        if isinstance(array.wrapping, dtensors.Layout) and (sharding := find(array.wrapping)):
            processes.arguments[array.name] = sharding
    for leaf in trees.leaves_of(traced.paths[0].result):
        layout = leaf.wrapping if isinstance(leaf, Array) else None
        if isinstance(layout, dtensors.Layout) and (sharding := find(layout)):
            processes.results[leaf.index or 0] = sharding
