"""The PyTorch front end. It writes StableHLO text, and hands the weights over beside it.

calls, tracing  a module and an example call, through torch.export, to an ExportedProgram
                (corrected by slices, plain_numbers, fidelity and view_writes; checked by attributes
                and layouts)
failures        what the user is told if that fails
caches          transformers' caches are traced without their branches
subclasses      weights that wrap others, as torchao's do, are traced as their parts
experts         a loop over the experts of a mixture is traced as one product for each layer
quantized/      quantized tensors and modules are traced as arithmetic on plain tensors
derived/        ops and functions that PyTorch cannot trace or take apart, written in its other ops
decompositions  PyTorch removes mutation, and rewrites the ops that have no rule, with corrections
cases           the traces that sizes of 0 and 1 need, and other `branches`, each one of `paths`
                (found by questions, rehearsal, guards and shape_checks)
exported        the same for an ExportedProgram of the user's
loops/          a Python loop over a dynamic size is traced as one turn
rewriting/      statements that would fix a size, such as an `if` that pads, are compiled anew
staircases      the expressions of sizes are kept short
processes/      collectives and DTensors, for a function that several run with their `sharding`
assembly        the `function` around the paths, with its weights and state, after `merging`
                (integer weights get the width that their `codes` need)
translation     one graph, with the checks of its sizes
graph, rules/   each node to ops, which are built with builder, arrange and combine
backend         the same from `translation` on, for torch.compile's graphs (checked by overlaps)
gradients       how such a graph is traced with its backward pass
"""

from typing import Any

import torch

from tegula._errors import InputError
from tegula._program import Example, Program
from tegula._torch import experts, exported, layouts, subclasses
from tegula._torch.assembly import Traced, assemble
from tegula._torch.calls import call_of
from tegula._torch.cases import Explorer
from tegula._torch.paths import Path
from tegula._torch.processes import common, cuts, launch
from tegula._torch.processes.groups import Meshes
from tegula._torch.quantized.packed import unpacked
from tegula._torch.tracing import Tracer


def _trace_module(module: torch.nn.Module, example: Example, is_for_all: bool) -> Traced:
    call = call_of(module, example, is_for_all=is_for_all)
    parts = subclasses.unwrapped(module, is_for_all=is_for_all)
    with experts.batched(module), unpacked(module), parts as wrappers:
        tracer = Tracer(module, call, wrappers)
        explorer = Explorer(tracer)
        cases = cuts.without_empty_shards(explorer.cases())

    # A model that asks for the strides reads the same elements whatever they are.
    paths = [path for _, path in cases if isinstance(path, Path) and not tracer.has_read_strides]
    return Traced(cases, explorer.originals, layouts.with_checks(call, paths))


def _trace(model: Any, example: Example, is_for_all: bool) -> Traced:
    if isinstance(model, torch.nn.Module):
        return _trace_module(model, example, is_for_all)
    if example.args or example.kwargs:
        raise InputError(
            "an ExportedProgram takes no examples; input_shape fixes its dynamic sizes"
        )
    return exported.trace(model, is_for_all)


def export(model: Any, example: Example) -> Program:
    """`model` may also be a list, with that of each rank."""
    if isinstance(model, list):
        return common.export(model, example, _trace)
    if common.is_wanted(model, example):
        return common.export(common.for_each_rank(model), example, _trace)

    traced = _trace(model, example, False)
    processes = launch.for_function([path.module for path in traced.paths], example.communicator)
    if processes.own_rank is not None:
        meshes = Meshes()
        common.add_shardings(traced, processes, lambda layout: layout.sharding(meshes))
    return assemble(traced, example, processes)
