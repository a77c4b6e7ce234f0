"""Walks an FX graph and applies the rule of each op.

A node that has no translation is noted and stands for an undefined value, so that one walk finds
all such nodes.
"""

import contextlib
import functools
import operator
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from tegula._errors import InputError
from tegula._torch.arrange import reshape
from tegula._torch.builder import Builder, Tensor
from tegula._torch.loops import counted, markers
from tegula._torch.rules.collectives import own_entry
from tegula._torch.rules.table import Op, find_rule, is_custom, name_of, shape_of
from tegula._torch.sizes import scalar_type, simplest
from tegula._torch.spelling import UnsupportedError, quoted

# Keywords that say where and how to store a result. The traced result has its element type.
_PLACEMENT = {"dtype", "device", "layout", "memory_format", "pin_memory", "non_blocking"}
_DIVISIONS = operator.floordiv, operator.truediv, operator.mod
_FRAME = re.compile(r'File "(.*)", line (\d+)')
# torch.compile spells the path "layers.0" as "L['self'].layers._modules['0']".
_PYTHON_PATH = re.compile(r"^L\['\w+'\]|_modules\['(\w+)'\]")
# Keys of a node's `meta`: that it is needed even if unused, and the only ranks that use it.
IS_KEPT, ONLY_RANKS = "tegula_is_kept", "tegula_only_ranks"
_OUR_FOLDERS = tuple(f"{Path(file).parent}/" for file in (torch.__file__, __file__))


def traced(node: Node) -> Any:
    return node.meta.get("val")


def is_scalar(value: Any) -> bool:
    return isinstance(value, bool | int | float | torch.SymBool | torch.SymInt | torch.SymFloat)


def is_check(node: Node) -> bool:
    words = ("aten::_assert_", "aten::sym_constrain_range", "aten::_linalg_check_errors")
    name = name_of(node.target) if node.op == "call_function" else ""
    return name.startswith(words) and not name.endswith("metadata")


def needed_nodes(module: GraphModule, results: Iterable[Any]) -> set[Node]:
    """Those that the results and the graph's checks depend on."""
    needed = {result for result in results if isinstance(result, Node)}
    for node in reversed(module.graph.nodes):
        if node in needed or is_check(node) or node.target is markers.END or IS_KEPT in node.meta:
            needed.update([node, *node.all_input_nodes])
    return needed


def calls_in(module: GraphModule) -> list[Node]:
    """The nodes that call something, also in the subgraphs."""
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    return [node for graph in graphs for node in graph.nodes if node.op == "call_function"]


def has_rules(module: GraphModule) -> bool:
    """Whether each op can be translated as it is."""
    walked = operator.getitem, markers.BEGIN, markers.END
    return all(
        find_rule(node.target) or node.target in walked or _is_size_arithmetic(node)
        for node in calls_in(module)
    )


def _is_size_arithmetic(node: Node) -> bool:
    return is_scalar(traced(node)) and name_of(node.target).startswith(("python::", "aten::sym_"))


def results_of(module: GraphModule) -> list[Any]:
    results = module.graph.output_node().args[0]
    return list(results) if isinstance(results, list | tuple) else [results]


def placeholders_of(module: GraphModule) -> list[Node]:
    return list(module.graph.find_nodes(op="placeholder"))


def _schema_arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.args), dict(node.kwargs)
    positional, named = list(node.args), {}
    for parameter in node.target._schema.arguments[len(node.args) :]:
        value = node.kwargs.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            positional.append(value)
        elif parameter.name not in _PLACEMENT or is_custom(node.target):
            named[parameter.name] = value
    return positional, named


class Walker:
    def __init__(self, builder: Builder, root: str = "") -> None:
        """`root` starts the path of each submodule, and is left out of messages."""
        self.builder, self._root = builder, root
        self._refusals: dict[str, list[str]] = {}

    def run(self, module: GraphModule, given: dict[Node, Any], results: Sequence[Any]) -> list[Any]:
        values, needed = dict(given), needed_nodes(module, results)
        self._walk(module, [node for node in module.graph.nodes if node in needed], values)
        return list(map_arg(results, values.__getitem__))

    def _walk(self, module: GraphModule, nodes: Sequence[Node], values: dict[Node, Any]) -> None:
        for node in nodes:
            if node.target is markers.BEGIN and node not in values:
                self._walk_loop(module, node, set(nodes), values)
            elif node not in values:
                self._focus_on(node)
                try:
                    with self._checking_only_in(node.meta.get(ONLY_RANKS)):
                        values[node] = self._translate(module, node, values)
                except UnsupportedError as error:
                    self._refuse(node, str(error))
                    values[node] = self._undefined(traced(node))

    @contextlib.contextmanager
    def _checking_only_in(self, ranks: Collection[int] | None) -> Iterator[None]:
        """The other processes compute the node too, but must not fail by it."""
        builder, premise = self.builder, self.builder.premise
        if ranks is not None:
            flags = [int(rank in ranks) for rank in range(builder.process_count)]
            is_among = own_entry(builder, flags).differs(0)
            builder.premise = is_among if premise is None else is_among & premise
        try:
            yield
        finally:
            builder.premise = premise

    def _walk_loop(
        self, module: GraphModule, begin: Node, needed: set[Node], values: dict[Node, Any]
    ) -> None:
        nodes, end = markers.turn_after(begin)
        inner = dict(values)

        def turn(tensors: list[Tensor]) -> Any:
            inner[begin] = tensors
            self._walk(module, [node for node in nodes if node in needed], inner)
            return map_arg(end.args[2:], inner.__getitem__)

        self._focus_on(begin)
        count, initial, _ = map_arg(begin.args, values.__getitem__)
        values[end] = counted.loop(self.builder, count, initial, traced(end), turn)
        # Only sizes can be read after the loop.
        for node, value in inner.items():
            values.setdefault(node, value if is_scalar(traced(node)) else None)

    def report(self) -> None:
        """Raises an error that lists all that could not be translated."""
        lines = [
            f"\n  {refusal} ({places[0]}{f', and {len(places) - 1} more' * (len(places) > 1)})"
            for refusal, places in self._refusals.items()
        ]
        if lines:
            raise InputError("the model has ops that Tegula cannot compile:" + "".join(lines))

    def _translate(self, module: GraphModule, node: Node, values: dict[Node, Any]) -> Any:
        if node.op == "get_attr":
            held = operator.attrgetter(node.target)(module)
            if isinstance(held, GraphModule):
                return functools.partial(self._run_subgraph, held)
            return self.builder.constant(held) if isinstance(held, torch.Tensor) else held

        if node.target is operator.getitem:
            result = values[node.args[0]][node.args[1]]
            if result is None:
                raise UnsupportedError(f"result {node.args[1]} is not supported")
            return result

        rule, expected = find_rule(node.target), traced(node)
        if rule is None:
            # Arithmetic on sizes needs no rule, because PyTorch has traced it to an expression.
            if is_scalar(expected) and self.builder.sizes.knows(simplest(expected)):
                self._check_divisor(node, values)
                return simplest(expected)
            raise UnsupportedError("not supported")

        positional, named = _schema_arguments(node)
        is_list = isinstance(expected, list | tuple)
        op = Op(self.builder, map_arg(positional, traced), expected if is_list else [expected])
        arguments = map_arg(positional, values.__getitem__)
        result = rule(op, *arguments, **map_arg(named, values.__getitem__))
        if is_list:
            return [self._conform(*pair) for pair in zip(result, expected, strict=True)]
        return self._conform(result, expected)

    def _check_divisor(self, node: Node, values: dict[Node, Any]) -> None:
        """Only one that comes from a tensor's values: PyTorch itself divides by sizes of 0."""
        divisor = node.args[1] if node.target in _DIVISIONS else None
        if isinstance(divisor, Node) and free_unbacked_symbols(traced(divisor)):
            value = self.builder.tensor(values[divisor], scalar_type(traced(divisor)))
            self.builder.require(value.differs(0), "division by zero")

    def _run_subgraph(self, module: GraphModule, *arguments: Any) -> list[Any]:
        pairs = zip(placeholders_of(module), arguments, strict=True)
        given = {node: self._conform(value, traced(node)) for node, value in pairs}
        return self.run(module, given, results_of(module))

    def _conform(self, value: Any, expected: Any) -> Any:
        """Gives a value the type that PyTorch traced, and learns the sizes that are new in it."""
        if not isinstance(value, Tensor) or expected is None:
            return value
        sizes = self.builder.sizes
        if is_scalar(expected):
            if value.dtype.is_complex:
                raise UnsupportedError("a complex number cannot leave its tensor")
            scalar = simplest(expected)
            sizes.define(scalar, value.to(scalar_type(expected)), "expected {0}, got {1}")
            return scalar

        shape = shape_of(expected)
        for dimension, size in enumerate(shape):
            if not sizes.knows(size):
                sizes.define(size, sizes.of(value, dimension), "expected a size of {0}, got {1}")
        return reshape(value.to(expected.dtype), shape)

    def _undefined(self, expected: Any) -> Any:
        if isinstance(expected, list | tuple):
            return [self._undefined(each) for each in expected]
        if not isinstance(expected, torch.Tensor):
            return self._conform(self.builder.new_tensor((), torch.int64), expected)
        tensor = self.builder.new_tensor(shape_of(expected), expected.dtype)
        self.builder.sizes.notice(tensor)
        return tensor

    def _source_of(self, node: Node) -> tuple[str, str, int]:
        """The submodule that a node is in, and the innermost line that is not PyTorch's."""
        stack = list(node.meta.get("nn_module_stack", {}).values())
        path = _PYTHON_PATH.sub(r"\1", stack[-1][0] if stack else "")
        path = path.removeprefix(self._root).lstrip(".")
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        theirs = [frame for frame in frames if not frame[0].startswith(_OUR_FOLDERS)]
        file, line = theirs[-1] if theirs else ("", 0)
        return path, file, int(line)

    def _focus_on(self, node: Node) -> None:
        path, file, line = self._source_of(node)
        name = f"{path}/{_short_name(node)}".lstrip("/")
        place = f"({quoted(file)}:{line}:0)" if file else ""
        self.builder.location, self.builder.subject = quoted(name) + place, f"{name}: "

    def _refuse(self, node: Node, reason: str) -> None:
        source = node.args[0] if node.target is operator.getitem else node
        path, file, line = self._source_of(source)
        place = f"in {path or 'the model'}" + (f", at {file}:{line}" if file else "")
        self._refusals.setdefault(f"{name_of(source.target)}: {reason}", []).append(place)


def _short_name(node: Node) -> str:
    return name_of(node.target).partition("::")[2].partition(".")[0]
