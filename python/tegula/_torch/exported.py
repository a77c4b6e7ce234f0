"""From an ExportedProgram to a `Program`."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from tegula._errors import InputError
from tegula._program import Example, Program
from tegula._torch import decompositions, trees
from tegula._torch.graph import has_rules, needed_nodes, placeholders_of, results_of, traced
from tegula._torch.rules.table import shape_of
from tegula._torch.tracing import tracing
from tegula._torch.translation import Translation, identity_of
from tegula._trees import Array, Constant, Container, Interface, Parameter, Tree, arrays_in

_HELD = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR


def _is_callers(spec: Any) -> bool:
    return spec.kind in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT)


def interface_of(program: Any) -> Interface:
    """That of the module that was exported."""

    def numbered(structure: Any, specs: Sequence[Any]) -> Tree:
        indices = itertools.count()
        leaves = [
            each.value if isinstance(each, ConstantArgument) else Array(next(indices))
            for each in (spec.arg for spec in specs if _is_callers(spec))
        ]
        return trees.outline_of_spec(structure, leaves)

    def named(leaf: Any, path: str) -> Tree:
        return Array(leaf.index, path) if isinstance(leaf, Array) else Constant(leaf)

    signature, specs = program.graph_signature, program.call_spec
    call = numbered(specs.in_spec, signature.input_specs)
    assert isinstance(call, Container)
    args, kwargs = call.children
    assert isinstance(args, Container) and isinstance(kwargs, Container)

    recorded = program.module_call_graph[0].signature.forward_arg_names
    names = [*(recorded or (f"args[{i}]" for i in range(len(args.children))))][: len(args.children)]
    pairs = zip([*names, *kwargs.keys], [*args.children, *kwargs.children], strict=True)
    parameters = [
        Parameter(name, trees.with_leaves(tree, name, named), position < len(names))
        for position, (name, tree) in enumerate(pairs)
    ]
    result = numbered(specs.out_spec, signature.output_specs)
    return Interface(parameters, trees.with_leaves(result, "", named))


def _guards(arguments: dict[Node, Array]) -> list[tuple[Any, str]]:
    """What else tracing assumed of the sizes. `torch.export` keeps only their ranges."""
    names: dict[Any, Any] = {}
    environment: Any = None
    for node, array in arguments.items():
        example = traced(node)
        for axis, size in enumerate(getattr(example, "shape", [example])):
            if isinstance(size, torch.SymInt):
                environment = size.node.shape_env
                name = array.dimensions.get(axis, f"{array.name}.shape[{axis}]")
                names.setdefault(size.node.expr, sympy.Symbol(name))

    found: dict[Any, str] = {}
    for guard in environment.guards if environment else ():
        condition, place = environment.replace(guard.expr), guard.sloc.framework_loc
        file = str(getattr(place, "filename", place))
        if condition.free_symbols and not _is_about_layout(condition, file):
            source = f"{file}:{getattr(place, 'lineno', '')}"
            message = f"the model was traced for {condition.xreplace(names)}, as {source} asked"
            found.setdefault(condition, message)
    return list(found.items())


def _is_about_layout(condition: Any, file: str) -> bool:
    """PyTorch itself asks about sizes to choose strides and shortcuts, which keep the values."""
    folder = f"{Path(torch.__file__).parent}/"
    is_inequality = isinstance(condition, sympy.Ne) and file.startswith(folder)
    return is_inequality or file.startswith(f"{folder}_prims")


def _with_dimensions(result: Tree, nodes: Sequence[Node], arguments: dict[Node, Array]) -> Tree:
    """Gives the results' dynamic sizes the names that they have in the arguments."""

    def sizes(node: Node) -> Sequence[Any]:
        return shape_of(traced(node)) if isinstance(traced(node), torch.Tensor) else ()

    names = {
        sizes(node)[axis]: name
        for node, array in arguments.items()
        for axis, name in array.dimensions.items()
    }

    def describe(leaf: Any, _: str) -> Tree:
        if not isinstance(leaf, Array):
            return Constant(leaf)
        shape = enumerate(sizes(nodes[leaf.index or 0]))
        return Array(leaf.index, "", {axis: names[size] for axis, size in shape if size in names})

    return trees.with_leaves(result, "out", describe)


def _add_held_tensors(translation: Translation, program: Any, example: Example, root: str) -> None:
    """Parameters, buffers and constants are weights, or state if the model writes to them."""
    module, updates = program.graph_module, _updates(program)
    needed, held = needed_nodes(module, results_of(module)), program.state_dict | program.constants
    earlier = dict(example.held)
    for spec, node in zip(
        program.graph_signature.input_specs, placeholders_of(module), strict=True
    ):
        is_state = spec.target in updates
        if spec.kind not in _HELD or not (is_state or node in needed):
            continue
        name, data = spec.target.removeprefix(root).lstrip("."), held[spec.target]
        key = identity_of(data)
        if data.numel() and key in earlier and (is_state or earlier[key]):
            raise InputError(
                f"functions cannot share {name}, because one writes to it; make it an argument and "
                "a result, and donate it"
            )
        example.held[key] = is_state
        if is_state:
            translation.add_state(node, name, data, updates[spec.target])
        else:
            translation.add_weight(node, f"{example.weight_prefix}.{name}", data)


def _updates(program: Any) -> dict[str, Node]:
    """The new value of each buffer and argument that the model writes to."""
    outputs = zip(
        program.graph_signature.output_specs, results_of(program.graph_module), strict=True
    )
    return {spec.target: node for spec, node in outputs if spec.kind.name.endswith("MUTATION")}


def _callers(specs: Sequence[Any], nodes: Sequence[Node]) -> list[Node]:
    """Those of the graph's inputs or outputs that are arrays of the caller's."""
    pairs = zip(specs, nodes, strict=True)
    return [n for s, n in pairs if _is_callers(s) and not isinstance(s.arg, ConstantArgument)]


def translate(program: Any, interface: Interface, example: Example, root: str = "") -> Program:
    """`root` starts the names of all weights and submodules, and is left out of them."""
    if not has_rules(program.graph_module):
        with tracing():
            program = program.run_decompositions(decompositions.for_export())
    module, signature = program.graph_module, program.graph_signature
    arrays = [array for each in interface.parameters for array in arrays_in(each.tree)]
    given = _callers(signature.input_specs, placeholders_of(module))
    arguments = dict(zip(given, arrays, strict=True))
    results = _callers(signature.output_specs, results_of(module))

    translation, updates = Translation(module, root), _updates(program)
    for spec, node in zip(signature.input_specs, placeholders_of(module), strict=True):
        if node in arguments and node.name in updates:
            raise InputError(
                f"the model writes to its argument {arguments[node].name}, and a compiled call "
                "does not. Let it write to a clone, and return that if need be, or use a buffer"
            )
        if node in arguments:
            translation.add_argument(node, arguments[node].name)
        elif spec.kind not in _HELD:
            translation.add_constant(node, getattr(spec.arg, "value", None))
    _add_held_tensors(translation, program, example, root)

    text = translation.finish(results, program.range_constraints, _guards(arguments))
    result = _with_dimensions(interface.result, results, arguments)
    return Program(text, dataclasses.replace(interface, result=result), translation.weights)
