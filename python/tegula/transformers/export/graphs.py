"""Traces a skeleton once, with symbolic sizes and with its parameters as arguments.

`torch.export` would also functionalize, record stacks and verify, which takes several times as
long. Like it, this traces as if each size were at least 2. The graph is used for smaller ones too:
a decoder that branches on a single token or an empty cache does so only to save work.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.source import ConstantSource
from torch._export.utils import _compiling_state_context
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensorMode, dispatch_functionalize
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, make_fx
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from tegula._errors import InputError
from tegula._torch import decompositions
from tegula._torch.failures import Explainer
from tegula._torch.fidelity import kept_whole
from tegula._torch.graph import placeholders_of
from tegula._torch.slices import exact_slices
from tegula._torch.tracing import quietly, tracing
from tegula.transformers.export.mutation import remove_writes


@dataclass(frozen=True)
class Graph:
    module: GraphModule
    inputs: Mapping[str, Node]
    parameters: Mapping[Node, torch.Tensor]


def symbol_of(size: torch.SymInt) -> sympy.Symbol:
    return size.node._expr


class Tracer:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._shapes = model, ShapeEnv()
        self._mode = FakeTensorMode(shape_env=self._shapes, allow_non_fake_inputs=True)

    def size(self, name: str, typical: int) -> Any:
        source = ConstantSource(name)
        symbol = self._shapes.create_symbol(typical, source, DimDynamic.DYNAMIC)
        return self._shapes.create_symintnode(symbol, hint=typical, source=source)

    def tensor(self, shape: Sequence[Any], dtype: torch.dtype) -> torch.Tensor:
        with self._mode:
            return torch.empty(shape, dtype=dtype)

    def trace(self, run: Callable[..., Any], inputs: Mapping[str, Any]) -> Graph:
        """`run` takes the inputs as keywords, and gives a tensor."""
        stand_ins = {x: self.tensor(x.shape, x.dtype) for x in self._model.parameters()}

        def flat(*values: Any) -> tuple[Any]:
            with _holding(self._model, stand_ins), _naming_nodes(self._model):
                return (run(**dict(zip(inputs, values, strict=False))),)

        arguments = [*inputs.values(), *stand_ins.values()]
        module = self._graph_of(flat, arguments)
        if not remove_writes(module.graph):
            replay = torch.fx.Interpreter(module).run
            functional = dispatch_functionalize(replay, FunctionalTensorMode(export=True))
            module = self._graph_of(functional, arguments)

        nodes = placeholders_of(module)
        parameters = dict(zip(nodes[len(inputs) :], stand_ins, strict=True))
        return Graph(module, dict(zip(inputs, nodes, strict=False)), parameters)

    def _graph_of(self, function: Callable[..., Any], arguments: Sequence[Any]) -> GraphModule:
        with (
            quietly(),
            tracing(Explainer(self._model)),
            exact_slices(),
            _compiling_state_context(),
            kept_whole(decompositions.composites_with_rules()),
            enable_python_dispatcher(),
            self._mode,
        ):
            trace = make_fx(lambda *values: function(*values), decompositions.for_primitives())
            return trace(*arguments)

    def require_for_all(self, cases: Sequence[Mapping[Any, int]], names: Mapping[Any, str]) -> None:
        """Refuses a model that has branched on a size, if one of `cases` would go another way."""
        for condition in {guard.expr for guard in self._shapes.guards}:
            for case in cases:
                sizes = {symbol: sympy.Integer(size) for symbol, size in case.items()}
                if condition.xreplace(sizes) == sympy.false:
                    named = {symbol: sympy.Symbol(name) for symbol, name in names.items()}
                    raise InputError(f"its code can be traced only for {condition.xreplace(named)}")


@contextlib.contextmanager
def _holding(model: torch.nn.Module, stand_ins: Mapping[Any, Any]) -> Iterator[None]:
    originals = [(module._parameters, dict(module._parameters)) for module in model.modules()]
    for held, original in originals:
        held.update({name: stand_ins[x] for name, x in original.items() if x is not None})
    try:
        yield
    finally:
        for held, original in originals:
            held.update(original)


@contextlib.contextmanager
def _naming_nodes(model: torch.nn.Module) -> Iterator[None]:
    """Notes the submodule that each node is in, for errors and profiles."""
    graph, paths = get_proxy_mode().tracer.graph, [""]

    def step(entered: str | None, *_: Any) -> None:
        for node in reversed(graph.nodes):
            if "nn_module_stack" in node.meta:
                break
            node.meta["nn_module_stack"] = {paths[-1]: (paths[-1], "")}
        if entered is None:
            paths.pop()
        else:
            paths.append(entered)

    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            hooks.enter_context(module.register_forward_pre_hook(functools.partial(step, path)))
            hooks.enter_context(module.register_forward_hook(functools.partial(step, None)))
        yield
