"""A path is one trace of a model, with what it takes for granted about the named sizes."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from tegula._torch import guards, shape_checks, trees
from tegula._torch.graph import placeholders_of, results_of, traced
from tegula._torch.questions import SMALL, Name, Question, Sizes, may_hold
from tegula._torch.rules.table import shape_of
from tegula._torch.subclasses import SHARD_SUFFIX
from tegula._trees import Array, Tree

HELD = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR

_MOST_AT_ONCE = 3  # How many of the names in one assumption are tried at small sizes together.


def is_callers(spec: Any) -> bool:
    return spec.kind in (InputKind.USER_INPUT, OutputKind.USER_OUTPUT)


def _callers(specs: Sequence[Any], nodes: Sequence[Node]) -> list[Node]:
    """Those of the graph's inputs or outputs that are arrays of the caller's."""
    pairs = zip(specs, nodes, strict=True)
    return [n for s, n in pairs if is_callers(s) and not isinstance(s.arg, ConstantArgument)]


def arguments_of(program: Any) -> list[Node]:
    return _callers(program.graph_signature.input_specs, placeholders_of(program.graph_module))


@dataclass(frozen=True)
class Assumption:
    names: Collection[Name]
    holds: Callable[[Sizes], bool]  # It is given a size for each name.

    @staticmethod
    def of(condition: Any) -> "Assumption":
        return Assumption(condition.free_symbols, functools.partial(may_hold, condition))

    def doubts(self, sizes: Sizes, undecided: Collection[Name]) -> set[Name]:
        """The undecided names that break this by being small, alone or with others."""
        names = [name for name in undecided if name in self.names]
        found: set[Name] = set()
        for count in range(1, _MOST_AT_ONCE + 1):
            for chosen in itertools.combinations(names, count):
                for values in itertools.product(SMALL, repeat=count):
                    case = {**sizes, **dict(zip(chosen, values, strict=True))}
                    if not self.holds(case):
                        found.update(n for n in chosen if self.holds(case | {n: sizes[n]}))
        return found


def all_hold(assumptions: Iterable[Assumption], sizes: Sizes) -> bool:
    return all(each.holds(sizes) for each in assumptions)


class Path:
    def __init__(
        self,
        program: Any,
        arrays: Sequence[Array],
        result: Tree,
        root: str,
        questions: Collection[Question] = (),
    ) -> None:
        """`root` starts the names of all weights and submodules, and is left out of them."""
        self.program, self.module, self.root = program, program.graph_module, root
        self.arguments = dict(zip(arguments_of(program), arrays, strict=True))
        self.result, self.questions = result, questions
        self.names = guards.names_of_symbols(self.arguments)
        # By name: the weights of all ranks, for those of which each has its own.
        self.stacks: dict[str, torch.Tensor] = {}

    def name_of(self, target: str) -> str:
        """The model's own name for a weight."""
        return target.removeprefix(self.root).lstrip(".").removesuffix(SHARD_SUFFIX)

    @property
    def held(self) -> dict[str, tuple[Node, torch.Tensor]]:
        """The parameters, buffers and constants, by name."""
        values = self.program.state_dict | self.program.constants
        specs = self.program.graph_signature.input_specs
        pairs = zip(specs, placeholders_of(self.module), strict=True)
        return {self.name_of(s.target): (n, values[s.target]) for s, n in pairs if s.kind in HELD}

    @property
    def updated_names(self) -> list[str]:
        return list(map(self.name_of, self.updates))

    @property
    def leaves(self) -> list[Any]:
        """Those of the result: a node for each array, and the constants."""
        nodes = _callers(self.program.graph_signature.output_specs, results_of(self.module))
        leaves = trees.leaves_of(self.result)
        return [nodes[leaf.index or 0] if isinstance(leaf, Array) else leaf for leaf in leaves]

    @property
    def updates(self) -> dict[str, Node]:
        """The new value of each buffer and argument that the model writes to."""
        pairs = zip(self.program.graph_signature.output_specs, results_of(self.module), strict=True)
        return {spec.target: node for spec, node in pairs if spec.kind.name.endswith("MUTATION")}

    def named(self, scalar: Any) -> Any:
        """In terms of the function's names, not of PyTorch's symbols."""
        return sympy.sympify(scalar).xreplace(self.names)

    def shape_of(self, leaf: Any) -> list[Any]:
        is_tensor = isinstance(leaf, Node) and isinstance(traced(leaf), torch.Tensor)
        return list(map(self.named, shape_of(traced(leaf)))) if is_tensor else []

    @functools.cached_property
    def guards(self) -> list[tuple[Any, str]]:
        return guards.of_program(self.program, self.arguments)

    @functools.cached_property
    def conditions(self) -> set[Any]:
        """All that the path checks of its arguments' sizes when it runs."""
        found = [condition for condition, _ in self.guards]
        found += guards.of_arguments(self.arguments, self.program.range_constraints)
        for node in self.module.graph.find_nodes(
            op="call_function", target=torch.ops.aten._assert_scalar.default
        ):
            if isinstance(node.args[0], Node) and isinstance(traced(node.args[0]), torch.SymBool):
                found.append(traced(node.args[0]).node.expr)
        named = {self.named(condition) for condition in found} - {sympy.true}
        return {each for each in named if all(isinstance(s, Name) for s in each.free_symbols)}

    @functools.cached_property
    def checks(self) -> list[shape_checks.Check]:
        return shape_checks.of_module(self.module, self.names)

    @property
    def shapes(self) -> list[Assumption]:
        """That each op gives the shapes that were traced."""
        return [Assumption(each.names, each.holds) for each in self.checks]

    def answers(self, *, to_model: bool) -> list[Assumption]:
        return [Assumption.of(each.answer) for each in self.questions if each.is_models == to_model]
