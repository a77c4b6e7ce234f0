"""The PyTorch front end. It writes StableHLO text, and hands the weights over beside it.

tracing         a module and an example call, through torch.export, to an ExportedProgram
decompositions  PyTorch removes mutation, and rewrites the ops that have no rule
exported        which inputs of the graph are arguments, weights and state
translation     the function around the graph, with the checks of its sizes
graph, rules/   each node to ops, which are built with builder, arrange and combine
backend         the same from `translation` on, for the graphs of torch.compile
"""

from typing import Any

import torch

from tegula._errors import InputError
from tegula._program import Example, Program
from tegula._torch import exported, tracing


def export(model: Any, example: Example) -> Program:
    if isinstance(model, torch.nn.Module):
        program, interface = tracing.trace(model, example)
        return exported.translate(program, interface, example, tracing.ROOT)
    if example.args or example.kwargs:
        raise InputError(
            "an ExportedProgram takes no examples; input_shape fixes its dynamic sizes"
        )
    return exported.translate(model, exported.interface_of(model), example)
