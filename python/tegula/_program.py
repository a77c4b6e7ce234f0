"""What passes between `tegula.compile` and a front end, which is a module with the one
function `export(model: Any, example: Example) -> Program`.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tegula._errors import InputError
from tegula._trees import Interface

# How an option names arguments: by position, by name, or by the path of a part of one.
Argument = int | str


def selects(argument: Argument, position: int | None, path: str) -> bool:
    """Whether `argument` covers the array at `path`, in the Python argument at `position`."""
    if isinstance(argument, int):
        return argument == position
    return path == argument or path.startswith((f"{argument}[", f"{argument}."))


@dataclass(frozen=True)
class Dimension:
    """A dynamic size. Those of one name are equal, so the least of their bounds holds for all."""

    name: str
    largest: int | None


@dataclass
class Example:
    """The call to trace. It is empty for a model that has been exported already."""

    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    dynamic: Mapping[Argument, Sequence[str | None]] = field(default_factory=dict)
    max_input_shape: Mapping[Argument, Sequence[int | None]] = field(default_factory=dict)
    # The first part of the weights' names. It keeps those of several models apart.
    weight_prefix: str = "weights"
    # The keys of `dynamic` that have met an array.
    used: set[Argument] = field(default_factory=set)
    # The tensors that the module's earlier functions hold, and whether each is written to.
    held: dict[Hashable, bool] = field(default_factory=dict)
    # The arguments that the model may write to.
    donated: Sequence[Argument] = ()
    # Those that the module has so far, by name. A front end adds the closures that it meets.
    host_functions: dict[str, Callable[..., Any]] = field(default_factory=dict)
    # Whether files of `parameters` are given, and the caller's communicator.
    has_parameters: bool = False
    communicator: Any = None

    def positional_names(self, function: Callable[..., Any]) -> list[str]:
        """A name for each of `args`, such as "ids", or "args[1]" for one of `*args`."""
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):
            parameters = []
        names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        rest = next((each.name for each in parameters if each.kind == each.VAR_POSITIONAL), "args")
        names += [f"{rest}[{index}]" for index in range(len(self.args) - len(names))]
        return names[: len(self.args)]

    def dimensions(self, position: int | None, path: str, rank: int) -> dict[int, Dimension]:
        """The dynamic dimensions of one array, by axis. A keyword has no `position`."""
        bounds: dict[int, int | None] = {}
        for argument, sizes in self.max_input_shape.items():
            if selects(argument, position, path):
                bounds.update(enumerate(sizes))

        found = {}
        for argument, names in self.dynamic.items():
            if not selects(argument, position, path):
                continue
            self.used.add(argument)
            if len(names) > rank:
                raise InputError(f"dynamic: {path} has rank {rank}, got the names {tuple(names)}")
            for axis, name in enumerate(names):
                if name is not None:
                    found[axis] = Dimension(name, bounds.get(axis))
        return found


@dataclass(frozen=True)
class Program:
    # Anything that `tegula compile` reads. With an interface, it has one function, or a `main`.
    model: bytes | str | Path
    # None for a function of flat arrays, under the names that the model gives them.
    interface: Interface | None = None
    # Bound to the model's arguments of these names, each of which starts with the example's
    # `weight_prefix` and a dot.
    weights: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    # The module's own, which it finds before those that are registered.
    host_functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
