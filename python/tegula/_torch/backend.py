"""`torch.compile(model, backend="tegula")`.

PyTorch finds the graphs, guards their sizes, removes their mutation and calls `_Graph`, also for
each one's backward pass. Results that are views stay with PyTorch, so that they alias what they
would in eager mode. So does a call that writes to arguments that overlap.

Tensors pass both ways with their dimensions in the order that they have in memory, so neither
channels last nor a transposed matrix is copied on the way.
"""

import contextlib
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import RestartAnalysis
from torch._guards import TracingContext
from torch._library.fake_class_registry import FakeScriptObject
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_symbols

from tegula import _native
from tegula._arrays import as_tensor
from tegula._cache import compile_cached
from tegula._errors import InputError
from tegula._program import Program
from tegula._torch import decompositions, gradients, overlaps, seeds, spelling
from tegula._torch.fidelity import as_eager, kept_whole
from tegula._torch.function import Function, identity_of
from tegula._torch.graph import calls_in, needed_nodes, placeholders_of, results_of, traced
from tegula._torch.processes import launch
from tegula._torch.translation import Translation
from tegula._trees import Array, Container, Interface, Parameter

# Marks a node whose tensor passes with its channels last, whatever strides PyTorch traced.
_CHANNELS_LAST = "tegula_channels_last"


def _is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return isinstance(source.target, torch._ops.OpOverload) and bool(source.target.is_view)


def _is_object(node: Node) -> bool:
    """Such as the device mesh of a DTensor, which later versions pass through a graph."""
    return isinstance(traced(node), FakeScriptObject)


def _is_write(node: Node) -> bool:
    """Only a backward pass keeps its writes to arguments."""
    return node.target is torch.ops.aten.copy_.default


def _split_off_views(module: GraphModule) -> tuple[list[Node], GraphModule]:
    """The nodes to compute, and a graph from the arguments and their values to the results."""
    graph = Graph()
    copies = {node: graph.placeholder(node.name) for node in placeholders_of(module)}
    computed: list[Node] = []
    views, wanted = [], {node for node in results_of(module) if isinstance(node, Node)}
    for node in reversed(module.graph.nodes):
        if node in copies:
            continue
        if _is_write(node) or (node in wanted and (_is_view(node) or _is_object(node))):
            views.append(node)
            wanted.update(node.all_input_nodes)
        elif node in wanted:
            computed.append(node)
            copies[node] = graph.placeholder(node.name)

    for node in reversed(views):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(map_arg(results_of(module), copies.__getitem__))
    return computed, GraphModule(module, graph)


def _memory_order(node: Node) -> list[int]:
    """The dimensions by the strides that PyTorch traced. It is empty if that changes nothing."""
    if not isinstance(example := traced(node), torch.Tensor) or example.layout != torch.strided:
        return []
    if node.meta.get(_CHANNELS_LAST):
        return [0, *range(2, example.ndim), 1]
    strides = [x if isinstance(x, int) else x.node.hint or math.inf for x in example.stride()]
    moving = [
        at for at, size in enumerate(example.shape) if not (isinstance(size, int) and size == 1)
    ]
    ranked = iter(sorted(moving, key=lambda dimension: -(strides[dimension] or math.inf)))
    order = [next(ranked) if at in moving else at for at in range(example.ndim)]
    return [] if order == sorted(order) else order


def _converter(node: Node) -> Callable[[Any], Any]:
    """From a result's array to what PyTorch expects."""
    if not isinstance(traced(node), torch.Tensor):
        return lambda array: array.item()
    order = _memory_order(node)
    back = [order.index(dimension) for dimension in sorted(order)]
    return (lambda array: as_tensor(array).permute(back)) if order else as_tensor


def _fix_needed_sizes(module: GraphModule, results: Sequence[Node]) -> None:
    """PyTorch makes dynamic whatever has changed once, a stride or a number of bins too. Those that
    a rule needs static become guards, so that another value gets another graph."""
    shapes = TracingContext.get().fake_mode.shape_env
    arguments = [node for node in placeholders_of(module) if not _is_object(node)]
    while free_symbols([traced(node) for node in arguments]):
        with spelling.noting_needed_static() as symbols, contextlib.suppress(InputError):
            translation = Translation(module)
            for node in arguments:
                translation.add_argument(node, node.name)
            translation.run(results)
        known = symbols & set(free_symbols([traced(node) for node in arguments]))
        for symbol in known:
            shapes.evaluate_expr(symbol)
        if not known & shapes.replacements.keys():
            return


class _Frozen:
    """A tensor as it was compiled in. PyTorch's count of its versions would not do: that misses
    inference mode, `.data`, and all who share its memory."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._identity = identity_of(tensor)
        self._watch = _native.MemoryWatch(tensor.data_ptr(), overlaps.span_bytes(tensor))

    def is_still(self, tensor: torch.Tensor) -> bool:
        return identity_of(tensor) == self._identity and not self._watch.has_changed()


class _Graph:
    def __init__(
        self, module: GraphModule, options: Mapping[str, Any], is_backward: bool = False
    ) -> None:
        self._boxed_call = True  # It takes its arguments as one list. PyTorch's wrappers copy this.
        self._module, self._options = module, dict(options)
        self._processes = launch.for_graph(module)
        self._computed, self._views = _split_off_views(module)
        self._converters = [_converter(node) for node in self._computed]
        examples = map(traced, placeholders_of(module))
        if any(x.device.type != "cpu" for x in examples if isinstance(x, torch.Tensor)):
            raise InputError("the tensors must be on the CPU")

        self._written: set[int] = set()
        if not is_backward:
            with unset_fake_temporarily():
                _fix_needed_sizes(module, self._computed)
            facts = TracingContext.get().fw_metadata
            self._written = {*facts.mutated_inp_runtime_indices}
            facts.bw_donated_idxs = []  # Saved tensors stay, so a graph may be retained.

        # The arguments that are compiled in as weights.
        self._frozen: dict[int, _Frozen] = {}
        self._freezable: set[int] = set()
        self._function: Callable[..., Any] | None = None
        if self._options.pop("freezing", False):
            self._freezable = {*facts.static_input_indices} - self._written
        else:
            with unset_fake_temporarily():
                self._compile([])

    def _compile(self, arguments: Sequence[Any]) -> None:
        count, own_rank = self._processes.count, self._processes.own_rank
        translation = Translation(self._module, function=Function(count, own_rank))
        needed = needed_nodes(self._module, self._computed)
        self._function, self._frozen = None, {}
        self._passed: dict[int, list[int]] = {}  # Each with the order of its dimensions.
        parameters: list[Parameter] = []
        for index, node in enumerate(placeholders_of(self._module)):
            if _is_object(node):
                continue
            if index in self._freezable:
                if node in needed:
                    translation.add_weight(node, f"weights.{node.name}", arguments[index])
                    self._frozen[index] = _Frozen(arguments[index])
            elif node in needed or not isinstance(traced(node), torch.Tensor):
                self._passed[index] = _memory_order(node)
                translation.add_argument(node, node.name, self._passed[index])
                parameters.append(Parameter(node.name, Array(len(parameters), node.name)))

        result = Container("tuple", [Array(index) for index in range(len(self._computed))])
        text = translation.finish(self._computed, list(map(_memory_order, self._computed)))
        interface = Interface(parameters, result, is_one_ranks=own_rank is not None)
        program = Program(text, interface, translation.weights)
        self._function = compile_cached(seeds.following_torch(program), **self._options)

    def __call__(self, arguments: list[Any]) -> Any:
        overlaps.require_apart(arguments, self._written)
        changed = {i for i, frozen in self._frozen.items() if not frozen.is_still(arguments[i])}
        if changed or self._function is None:
            self._freezable -= changed  # What has changed once is an argument from now on.
            self._compile(arguments)
        assert self._function
        passed = ((arguments[index], order) for index, order in self._passed.items())
        arrays = self._function(*(x.permute(order) if order else x for x, order in passed))
        values = (convert(array) for convert, array in zip(self._converters, arrays, strict=True))
        return self._views.forward(*arguments, *values)


class _WithoutGradient(torch.autograd.Function):
    """Makes a result depend on a tensor that wants gradients, so that `backward` fails."""

    @staticmethod
    def forward(context: Any, result: torch.Tensor, _: torch.Tensor, reason: str) -> torch.Tensor:
        context.reason = reason
        return result.detach()

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> None:
        raise InputError(f"this graph has no backward pass: {context.reason}")


@contextlib.contextmanager
def _with_floats_as_scalars() -> Iterator[None]:
    """PyTorch would turn the floats that vary into tensors, after it has decomposed the ops. That
    rounds sizes to float32, and drops keywords such as `alpha`."""
    remembered = "torch.fx.passes._tensorify_python_scalars._is_tensorify_enabled"
    with (
        mock.patch.dict(os.environ, TENSORIFY_PYTHON_SCALARS="0"),
        mock.patch(remembered, lambda: False, create=True),  # Later versions read it only once.
    ):
        yield


def _keep_images_as_made(forward: GraphModule, backward: GraphModule, results: int) -> None:
    """The compiler has the features of convolutions innermost. So what only the backward pass gets
    of those stays so, unless PyTorch takes a view of it. The first `results` are the model's."""
    images: set[Node] = set()
    for node in forward.graph.nodes:
        example = traced(node)
        example = next(iter(example), None) if isinstance(example, tuple | list) else example
        follows = any(source in images for source in node.all_input_nodes)
        is_image = isinstance(example, torch.Tensor) and example.ndim >= 4
        if is_image and (follows or node.target is torch.ops.aten.convolution.default):
            images.add(node)

    kept = {node.name for node in images.intersection(results_of(forward)[results:])}
    kept &= {node.name for node in placeholders_of(backward)}
    kept -= {node.name for node in images.intersection(results_of(forward)[:results])}
    for module in forward, backward:
        for view in calls_in(_split_off_views(module)[1]):
            kept -= {node.name for node in (view, *view.all_input_nodes)}
    for node in *forward.graph.nodes, *placeholders_of(backward):
        node.meta[_CHANNELS_LAST] = node.name in kept


def _partition(joint: GraphModule, *arguments: Any, **keywords: Any) -> Any:
    forward, backward = gradients.partition(joint, *arguments, **keywords)
    _keep_images_as_made(forward, backward, keywords["num_fwd_outputs"])
    # A backward graph is compiled when it first runs, which is too late for a guard.
    with unset_fake_temporarily():
        _fix_needed_sizes(backward, _split_off_views(backward)[0])
    return forward, backward


def _trace(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: _Graph(graph, options),
        bw_compiler=lambda graph, _: _Graph(graph, options, is_backward=True),
        partition_fn=_partition,
        decompositions=decompositions.for_primitives() | gradients.DECOMPOSITIONS,
    )
    with as_eager(), overlaps.traced_apart(), _with_floats_as_scalars():
        compiled: Callable[..., Any] = compiler(module, examples)
    return compiled


def _trace_forward(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any]
) -> Callable[..., Any]:
    with torch.no_grad(), kept_whole(decompositions.inexact_composites()):
        return _trace(module, examples, options)


def _trace_with_gradients(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any], wanted: list[bool]
) -> Callable[..., Any]:
    """Many call a model without `no_grad` and never ask for gradients. So a graph that cannot have
    them still runs, and fails only when they are asked for."""
    reason = 'the option "freezing" is for inference'
    if not options.get("freezing"):
        try:
            with gradients.differentiating():
                return _trace(module, examples, options)
        except RestartAnalysis:
            raise
        except Exception as error:
            reason = str(error).strip().partition("\n\n")[0]
    forward = _trace_forward(module, examples, options)

    def call(*arguments: Any) -> Any:
        source = torch.empty(0, requires_grad=True)
        pairs = zip(forward(*arguments), wanted, strict=True)
        return [_WithoutGradient.apply(x, source, reason) if wants else x for x, wants in pairs]

    return call


def _wants_gradient(node: Any) -> bool:
    example = node.meta.get("example_value") if isinstance(node, Node) else None
    return isinstance(example, torch.Tensor) and example.requires_grad


def compile_graph(
    module: GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """`options` are `freezing` and the keywords of `tegula.compile`. A `mode` changes nothing."""
    options = options or {}
    if "seed" in options:
        raise InputError("seed: every graph would draw the same numbers; use torch.manual_seed")
    wanted = list(map(_wants_gradient, results_of(module)))
    # A graph may also pass a gradient on by writing to an argument.
    may_write = torch.is_grad_enabled() and any(map(_wants_gradient, module.graph.nodes))
    if any(wanted) or may_write:
        compiled = _trace_with_gradients(module, examples, options, wanted)
    else:
        compiled = _trace_forward(module, examples, options)

    def call(*arguments: Any) -> Any:
        try:
            return compiled(*arguments)
        except overlaps.OverlapError:
            return module(*arguments)

    return call
