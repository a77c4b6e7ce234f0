"""From an ExportedProgram of the user's to its paths."""

import copy
import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tegula._program import Dimension
from tegula._torch import guards, layouts, trees
from tegula._torch.assembly import Traced
from tegula._torch.calls import Argument, Call
from tegula._torch.cases import TYPICAL_SIZE, Case, Explorer
from tegula._torch.function import identity_of
from tegula._torch.graph import calls_in, placeholders_of, traced
from tegula._torch.paths import Path, arguments_of, is_callers
from tegula._torch.processes.groups import is_collective
from tegula._torch.rules.table import shape_of
from tegula._torch.sizes import simplest
from tegula._torch.slices import exact_slices
from tegula._torch.tracing import Tracer, retraced, with_rules_only, without_guards
from tegula._trees import Array, Constant, Container, Interface, Parameter, Tree, arrays_of


def _interface_of(program: Any) -> Interface:
    """That of the module that was exported."""

    def numbered(structure: Any, specs: Sequence[Any]) -> Tree:
        indices = itertools.count()
        leaves = [
            each.value if isinstance(each, ConstantArgument) else Array(next(indices))
            for each in (spec.arg for spec in specs if is_callers(spec))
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


def _argument_of(name: str, example: Any, ranges: Any, names: dict[Any, Dimension]) -> Argument:
    """With a name for each size that is a symbol, which it looks up in `names` or adds to them."""
    values, dimensions = {}, {}
    for axis, size in enumerate(shape_of(example)):
        if isinstance(size, sympy.Symbol):
            dimensions[axis] = names.setdefault(size, Dimension(f"{name}.shape[{axis}]", None))
            hint = example.shape[axis].node.hint or TYPICAL_SIZE
            values[size] = min(max(hint, ranges[size].lower, 2), ranges[size].upper)

    def typical(size: Any) -> int:
        size = sympy.sympify(simplest(size)).subs(values)
        return int(size.subs(dict.fromkeys(size.free_symbols, TYPICAL_SIZE)))

    shape, strides = list(map(typical, example.shape)), list(map(typical, example.stride()))
    return Argument(name, torch.empty_strided(shape, strides, dtype=example.dtype), dimensions)


def _call_of(program: Any, parameters: Sequence[Parameter]) -> Call | None:
    """A call that the program's own module can be traced on again, if it takes only tensors."""
    examples = [traced(node) for node in arguments_of(program)]
    if not all(isinstance(x, torch.Tensor) and x.layout == torch.strided for x in examples):
        return None
    names: dict[Any, Dimension] = {}
    pairs = zip(arrays_of(parameters), examples, strict=True)
    arguments = [_argument_of(a.name, x, program.range_constraints, names) for a, x in pairs]
    return Call(parameters, arguments)


def _with_names(call: Call) -> Call:
    def named(leaf: Any, _: str) -> Tree:
        if not isinstance(leaf, Array):
            return Constant(leaf)
        sizes = call.arguments[leaf.index or 0].names
        return dataclasses.replace(leaf, dimensions={a: str(name) for a, name in sizes.items()})

    trees_ = [trees.with_leaves(each.tree, "", named) for each in call.parameters]
    pairs = zip(call.parameters, trees_, strict=True)
    return Call([dataclasses.replace(each, tree=tree) for each, tree in pairs], call.arguments)


def _symbolic_sizes(program: Any) -> list[torch.SymInt]:
    examples = map(traced, arguments_of(program))
    sizes = [size for each in examples for size in getattr(each, "shape", [each])]
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def _with_own_graph(program: Any) -> Any:
    def copied(module: torch.fx.GraphModule) -> torch.fx.GraphModule:
        own = torch.fx.GraphModule(module, copy.deepcopy(module.graph))
        own.meta = module.meta
        for name, child in list(own.named_children()):
            if isinstance(child, torch.fx.GraphModule):
                setattr(own, name, copied(child))
        return own

    return program._update(copied(program.graph_module), program.graph_signature)


def _path_of(program: Any, parameters: Sequence[Parameter], result: Tree, is_for_all: bool) -> Path:
    is_loaded = not any(size.node.shape_env.guards for size in _symbolic_sizes(program))
    slices = program.graph.find_nodes(op="call_function", target=torch.ops.aten.slice.Tensor)
    if any(free_unbacked_symbols(traced(node.args[0])) for node in slices):
        with exact_slices():
            prepared = retraced(program)
    else:
        prepared = with_rules_only(program)

    # Its collectives are about to get other names, and its graph may be merged with others.
    if prepared is program and (
        is_for_all or any(map(is_collective, calls_in(program.graph_module)))
    ):
        prepared = _with_own_graph(program)

    path = Path(prepared, arrays_of(parameters), result, "")
    if is_loaded:
        path.guards += guards.of_saved_program(program, path.arguments)
    return path


def _without_aliases(program: Any) -> Any:
    """A program that reaches each buffer by one name. PyTorch cannot remove writes through two.

    A buffer may also be a plain attribute, as the tensors of a `StaticCache` are in transformers'
    export helpers. The other names are left with tensors of their own, which nothing uses.
    """
    held = program.state_dict | program.constants
    specs = program.graph_signature.input_specs
    tensors = {
        place: identity_of(data)
        for place, spec in enumerate(specs)
        if spec.kind in (InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
        and type(data := held[spec.target]) is torch.Tensor
        and data.layout == torch.strided
        and data.numel()
    }
    buffers = {
        key: place for place, key in tensors.items() if specs[place].kind == InputKind.BUFFER
    }
    aliases = {
        place: buffers[key] for place, key in tensors.items() if buffers.get(key, place) != place
    }
    if not aliases or not any(map(_is_write, program.graph.nodes)):
        return program

    graph = copy.deepcopy(program.graph)
    module = torch.fx.GraphModule(program.graph_module, graph)
    module.meta = program.graph_module.meta
    nodes, state, constants = (
        placeholders_of(module),
        dict(program.state_dict),
        dict(program.constants),
    )
    for alias, buffer in aliases.items():
        nodes[alias].replace_all_uses_with(nodes[buffer])
        name = specs[alias].target
        (state if name in state else constants)[name] = torch.empty_like(held[name])
    module.recompile()
    return program._update(module, program.graph_signature, state_dict=state, constants=constants)


def _is_write(node: torch.fx.Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def trace(program: Any, is_for_all: bool) -> Traced:
    program = _without_aliases(program)
    interface = _interface_of(program)
    call = _call_of(program, interface.parameters)
    sizes = [size.node.expr for size in _symbolic_sizes(program)]
    if not call or not sizes or not all(size.is_Symbol for size in sizes):
        path = _path_of(program, interface.parameters, interface.result, is_for_all)
        parameters = layouts.with_checks(call, [path]) if call else interface.parameters
        return Traced([(Case(), path)], {}, parameters)

    named = _with_names(call)
    general = _path_of(program, named.parameters, interface.result, is_for_all)
    with without_guards(program):
        tracer = Tracer(program.module(), named)
    tracer.keeps_layouts = True
    cases = Explorer(tracer).cases_of_exported(general)

    # The other paths are traced from the program's module, which has none of its guards.
    required = [(general.named(condition), message) for condition, message in general.guards]
    is_alone = all(outcome is general for _, outcome in cases)
    parameters = layouts.with_checks(call, [general])
    return Traced(cases, {}, parameters, [] if is_alone else required)
