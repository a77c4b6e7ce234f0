"""Puts a model's paths together in one function, which chooses among them by its sizes."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch.fx import Node

from tegula._errors import InputError
from tegula._program import Example, Program, selects
from tegula._torch import trees
from tegula._torch.arrange import reshape, take
from tegula._torch.builder import Tensor, TensorType
from tegula._torch.cases import Case, Refusal
from tegula._torch.function import Function, identity_of, require_plain
from tegula._torch.graph import needed_nodes, placeholders_of, results_of, traced
from tegula._torch.merging import merge
from tegula._torch.paths import HELD, Path
from tegula._torch.processes.groups import communicates
from tegula._torch.questions import Name, size_named
from tegula._torch.rules.collectives import rank_of_process, require_unanimous
from tegula._torch.rules.table import shape_of
from tegula._torch.sharding import Processes, Sharding
from tegula._torch.sizes import scalar_type
from tegula._torch.translation import Translation
from tegula._trees import Array, Constant, Interface, Parameter, Tree, arrays_in, arrays_of

Check = tuple[Any, str]  # A condition, and the message for a call that breaks it.

# The first part of the names of the weights that are in a file of the user's.
_STORED_PREFIX = "parameters"


@dataclass(frozen=True)
class Traced:
    """All that is known of a model after its traces."""

    cases: Sequence[tuple[Case, Path | Refusal]]
    originals: Mapping[Path, Path]  # The path that each of some others varies.
    parameters: Sequence[Parameter]
    required: Sequence[Check] = ()  # Of all calls.

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(each for _, each in self.cases if isinstance(each, Path)))


def _kind_of(leaf: Any) -> Any:
    """What a signature fixes of one result."""
    example = traced(leaf) if isinstance(leaf, Node) else leaf
    if isinstance(example, torch.Tensor):
        return example.ndim, example.dtype
    return (0, scalar_type(example)) if isinstance(leaf, Node | int | float) else None


def _misfit(path: Path, main: Path) -> str | None:
    """Why one signature cannot hold the results of both, if it cannot."""
    if trees.skeleton(path.result) != trees.skeleton(main.result):
        return "its result has another structure"
    for ours, theirs in zip(path.leaves, main.leaves, strict=True):
        if not isinstance(theirs, Node):
            if repr(ours) != repr(theirs):
                return f"a result is not the constant {theirs!r}"
        elif _kind_of(ours) != _kind_of(theirs):
            rank, dtype = _kind_of(theirs)
            return f"a result does not have rank {rank} and the type {dtype}"
    return None


def _in_brief(error: InputError) -> str:
    """For the message of a check, in which braces would stand for values."""
    lines = str(error).splitlines()
    return "".join(lines[: 1 + lines[0].endswith(":")]).replace("{", "(").replace("}", ")")


def _choices(
    cases: Sequence[tuple[Case, Path | Refusal]], originals: Mapping[Path, Path]
) -> tuple[dict[Path, Any], list[Check]]:
    """The condition for each path, the most general first, and what is checked before any."""
    main = next(outcome for _, outcome in cases if isinstance(outcome, Path))
    conditions: dict[Path, Any] = {}
    checks: list[Check] = []
    for case, outcome in cases:
        if isinstance(outcome, Refusal):
            checks.append((~case.condition, f"where {case}, {_in_brief(outcome.error)}"))
        elif misfit := _misfit(outcome, main):
            advice = "compile the model for that size as a fixed one"
            checks.append((~case.condition, f"where {case}, {misfit}; {advice}"))
        else:
            conditions[outcome] = conditions.get(outcome, sympy.false) | case.condition

    answers = [
        (
            ~condition | each.answer,
            f"the model was traced for {each.answer}, as {each.source} asked",
        )
        for path, condition in conditions.items()
        for each in path.questions
    ]
    for variant, original in originals.items():
        if {variant, original} <= conditions.keys() and merge(
            original, variant, conditions[variant]
        ):
            conditions[original] |= conditions.pop(variant)
    return conditions, checks + answers


def _places_of_arrays(path: Path) -> list[int]:
    return [place for place, leaf in enumerate(path.leaves) if isinstance(leaf, Node)]


def _buffer_updates(path: Path) -> dict[str, Node]:
    arguments = {node.name for node in path.arguments}
    return {target: node for target, node in path.updates.items() if target not in arguments}


def _final_values(path: Path) -> list[Node]:
    """What each argument holds after a call."""
    updates = path.updates
    return [updates.get(node.name, node) for node in path.arguments]


def _written_arguments(paths: Collection[Path]) -> list[int]:
    pairs = (zip(path.arguments, _final_values(path), strict=True) for path in paths)
    return sorted({at for each in pairs for at, (old, new) in enumerate(each) if new is not old})


def _require_donated(
    written: Collection[int], parameters: Sequence[Parameter], example: Example
) -> None:
    for number, parameter in enumerate(parameters):
        position = number if parameter.is_positional else None
        for array in arrays_in(parameter.tree):
            is_donated = any(selects(each, position, array.name) for each in example.donated)
            if array.index in written and not is_donated:
                raise InputError(
                    f"the model writes to its argument {array.name}, which is not donated. Give "
                    f"donate={parameter.name!r}, or let it write to a clone"
                )


def _results(paths: Collection[Path]) -> tuple[dict[Path, list[Any]], dict[int, int]]:
    """Those of each path, and which is the new value of each argument that is written to.

    Such a value follows the model's own results, unless it is one of them on every path.
    """
    places = _places_of_arrays(next(iter(paths)))
    leaves = [path.leaves for path in paths]
    finals = [_final_values(path) for path in paths]
    rows = [tuple(each[place] for each in leaves) for place in places]
    written: dict[int, int] = {}
    for argument in _written_arguments(paths):
        row = tuple(values[argument] for values in finals)
        # Two arguments may end up with one value, but each needs a result of its own.
        free = (at for at, each in enumerate(rows) if each == row and at not in written.values())
        written[argument] = next(free, len(rows))
        if written[argument] == len(rows):
            rows.append(row)
    return {path: [row[at] for row in rows] for at, path in enumerate(paths)}, written


def _common_shapes(results: Mapping[Path, Sequence[Any]]) -> list[list[Any]]:
    """The shape of each result. A size that the paths disagree on is a new symbol."""
    main, *others = results
    shapes = list(map(main.shape_of, results[main]))
    for path in others:
        equalities = [each for each in path.conditions if isinstance(each, sympy.Eq)]
        fixed = {each.lhs: each.rhs for each in equalities if isinstance(each.lhs, Name)}
        for shape, result in zip(shapes, results[path], strict=True):
            for axis, size in enumerate(path.shape_of(result)):
                is_named = all(isinstance(each, Name) for each in shape[axis].free_symbols)
                if not is_named or shape[axis].xreplace(fixed) != size:
                    shape[axis] = sympy.Dummy(integer=True, nonnegative=True)
    return shapes


class _Assembler:
    def __init__(
        self, conditions: Mapping[Path, Any], example: Example, processes: Processes
    ) -> None:
        self.function = Function(processes.count, processes.own_rank)
        self._example, self._processes = example, processes
        self._builder, self._main = self.function.builder, next(iter(conditions))
        self._earlier = dict(example.held)
        self._written = {path.name_of(x) for path in conditions for x in _buffer_updates(path)}
        self._declare_arguments()
        self._translations = {path: self._translation_of(path) for path in conditions}

    def _declare_arguments(self) -> None:
        sizes = self._builder.sizes
        for node, array in self._main.arguments.items():
            if not isinstance(example := traced(node), torch.Tensor):
                self.function.argument(array.name, (), scalar_type(example))
                continue
            require_plain(array.name, example)
            names = {axis: size_named(name) for axis, name in array.dimensions.items()}
            shape = [names.get(axis, size) for axis, size in enumerate(shape_of(example))]
            tensor = self.function.argument(
                array.name, shape, example.dtype, self._processes.arguments.get(array.name)
            )
            for axis, name in sorted(names.items()):
                message = f"{array.name}: expected {{0}} in dimension {axis}, got {{1}}"
                sizes.define(name, sizes.of(tensor, axis), message)

    def _translation_of(self, path: Path) -> Translation:
        translation = Translation(path.module, path.root, self.function)
        needed, updates = needed_nodes(path.module, results_of(path.module)), _buffer_updates(path)
        held = path.program.state_dict | path.program.constants
        specs = path.program.graph_signature.input_specs
        for spec, node in zip(specs, placeholders_of(path.module), strict=True):
            if node in path.arguments:
                translation.add_argument(node, path.arguments[node].name)
            elif spec.kind not in HELD:
                translation.add_constant(node, getattr(spec.arg, "value", None))
            elif spec.target in updates or node in needed:
                name = path.name_of(spec.target)
                tensor = (
                    self._hold_own(name, path.stacks[name])
                    if name in path.stacks
                    else self._hold(name, held[spec.target])
                )
                translation.add_constant(node, tensor)
        return translation

    def _hold(self, name: str, data: torch.Tensor) -> Tensor:
        """Parameters, buffers and constants are weights, or state if the model writes to them."""
        key, is_state = identity_of(data), name in self._written
        if (stored := self._processes.stored.get(name)) and not is_state:
            name = f"{_STORED_PREFIX}.{stored.name}"
            return self.function.argument(name, data.shape, data.dtype, stored.sharding)
        if stored and not stored.has_values:
            raise InputError(f"{name} is state, and this process does not have all of its values")
        if data.numel() and key in self._earlier and (is_state or self._earlier[key]):
            raise InputError(
                f"functions cannot share {name}, because one writes to it; make it an argument and "
                "a result, and donate it"
            )
        self._example.held[key] = is_state
        if is_state:
            return self.function.variable(name, data)
        if self._processes.stored:  # The module may then have external parameters.
            return self._builder.constant(data)
        return self.function.weight(f"{self._example.weight_prefix}.{name}", data)

    def _hold_own(self, name: str, stack: torch.Tensor) -> Tensor:
        """Of a weight that each process has its own of."""
        if self._processes.stored or stack[0].numel() <= 1:
            return take(self._builder.constant(stack), 0, rank_of_process(self._builder))
        sharding = Sharding.along(0, stack.ndim, len(stack))
        name = f"{self._example.weight_prefix}.{name}"
        return reshape(self.function.sharded_weight(name, stack, sharding), stack.shape[1:])

    def require_one_path(self, conditions: Mapping[Path, Any]) -> None:
        """Processes that took different paths would wait for each other at different exchanges."""
        builder, nodes = self._builder, (x for path in conditions for x in path.module.graph.nodes)
        if builder.process_count == 1 or len(conditions) == 1 or not any(map(communicates, nodes)):
            return
        taken = builder.tensor(0, torch.int64)
        for number, condition in enumerate(conditions.values()):
            taken = builder.tensor(condition, torch.bool).select(number, taken)
        require_unanimous(taken, "the processes' sizes lead them on different paths of the model")

    def run(self, path: Path, results: Sequence[Any]) -> list[Tensor]:
        """Some nodes or numbers, and then the new value of all state."""
        updates = {path.name_of(target): node for target, node in _buffer_updates(path).items()}
        ranges = path.program.range_constraints
        values = self._translations[path].run([*results, *updates.values()], ranges, path.guards)
        state = self.function.state | dict(zip(updates, values[len(results) :], strict=True))
        return [*values[: len(results)], *state.values()]

    def choose(
        self,
        branches: Sequence[tuple[Any, Callable[[], list[Tensor]]]],
        types: Sequence[TensorType],
    ) -> list[Tensor]:
        """Runs the last branch whose condition holds, or else the first."""
        *rest, (condition, run) = branches
        if not rest:
            return run()
        builder = self._builder
        builder.premise = is_chosen = builder.tensor(condition, torch.bool)
        regions = [builder.region([], run)]
        builder.premise = None
        regions.append(builder.region([], lambda: self.choose(rest, types)))
        return builder.ops("if", [is_chosen], types, regions)


def _with_dimensions(result: Tree, shapes: Sequence[Sequence[Any]], names: Any) -> Tree:
    """Gives the results' dynamic sizes the names that they have in the arguments."""

    def describe(leaf: Any, _: str) -> Tree:
        if not isinstance(leaf, Array):
            return Constant(leaf)
        shape = enumerate(shapes[leaf.index or 0])
        dimensions = {axis: str(size) for axis, size in shape if size in names}
        return dataclasses.replace(leaf, name="", dimensions=dimensions)

    return trees.with_leaves(result, "out", describe)


def assemble(model: Traced, example: Example, processes: Processes) -> Program:
    parameters = model.parameters
    conditions, checks = _choices(model.cases, model.originals)
    # A path for small sizes that cannot be compiled costs only its own calls.
    for path in list(conditions)[1:]:
        try:
            trial = _Assembler({path: sympy.true}, Example(), processes)
            trial.run(path, _results([path])[0][path])
        except InputError as error:
            condition = conditions.pop(path)
            checks.append((~condition, f"where {condition}, {_in_brief(error)}"))

    results, written = _results(conditions)
    _require_donated(written, parameters, example)
    main, assembler = next(iter(conditions)), _Assembler(conditions, example, processes)
    function = assembler.function
    for condition, message in (*model.required, *checks):
        function.builder.require(condition, message)
    assembler.require_one_path(conditions)

    shapes = _common_shapes(results)
    types = [(shape, _kind_of(x)[1]) for shape, x in zip(shapes, results[main], strict=True)]
    types += [(list(tensor.shape), tensor.dtype) for tensor in function.state.values()]
    branches = [(c, functools.partial(assembler.run, p, results[p])) for p, c in conditions.items()]
    values = assembler.choose(branches, types)

    arrays, new_values = arrays_of(parameters), {}
    for argument, index in written.items():
        function.donate(arrays[argument].name, index)
        new_values[argument] = Array(index, arrays[argument].name, arrays[argument].dimensions)
        if sharding := processes.arguments.get(arrays[argument].name):
            processes.results[index] = sharding

    updates = dict(zip(function.state, values[len(shapes) :], strict=True))
    text = function.text(values[: len(shapes)], updates, processes.results)
    names = {size_named(name) for array in arrays for name in array.dimensions.values()}
    result = _with_dimensions(main.result, shapes, names)
    is_own = processes.own_rank is not None
    interface = Interface(parameters, result, written=new_values, is_one_ranks=is_own)
    return Program(text, interface, function.weights)
