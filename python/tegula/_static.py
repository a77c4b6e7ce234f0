"""Describes the static data of a class of the user's, which a saved module cannot hold itself.

Equal values have the same description in every process, so a loaded module can refuse an object
that is not what it was traced for.
"""

import collections
import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping, Set
from pathlib import Path
from types import CellType, CodeType
from typing import Any

import numpy as np

# A longer description keeps its start, for messages, and a hash.
_MOST_LETTERS = 120


def attributes_of(value: Any) -> dict[str, Any]:
    """Those that an object holds itself. A dataclass's others are derived from its fields."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        members = (each for class_ in type(value).__mro__ for each in vars(class_).values())
        slots = [each.__name__ for each in members if inspect.ismemberdescriptor(each)]
        names = [*getattr(value, "__dict__", ()), *slots]
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def everything_in(value: Any) -> Iterator[Any]:
    """The value, and all that it holds in items, attributes and closures, at any depth."""
    seen, pending = {id(value): value}, [value]
    while pending:
        yield (holder := pending.pop())
        found = {id(part): part for part in _parts_of(holder) if id(part) not in seen}
        seen |= found
        pending += found.values()


def _parts_of(value: Any) -> Iterator[Any]:
    if isinstance(value, type) or inspect.ismodule(value) or hasattr(value, "__array__"):
        return
    if isinstance(value, dict):
        yield from value.values()
    elif isinstance(value, tuple | list | set | frozenset | collections.deque):
        yield from value
    elif isinstance(value, CellType):
        with contextlib.suppress(ValueError):  # It is empty.
            yield value.cell_contents
    elif inspect.isfunction(value):
        yield from (value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value))
    else:
        yield from attributes_of(value).values()


def describe(value: Any) -> str:
    return _Describer().describe(value)


def _file_of(function: Any) -> str:
    """A script has the same name whether it is run or imported."""
    module = getattr(function, "__module__", None) or ""
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", module)).stem
    return module.rpartition(".")[2]


class _Describer:
    def __init__(self) -> None:
        # By identity, with the value itself so that no other takes its place.
        self._seen: dict[int, tuple[Any, str]] = {}

    def describe(self, value: Any) -> str:
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "..."  # For a value that holds itself.
            text = self._in_full(value)
            if len(text) > _MOST_LETTERS:
                digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
                text = f"{text[: _MOST_LETTERS // 2]}...{digest}"
            self._seen[id(value)] = value, text
        return self._seen[id(value)][1]

    def _in_full(self, value: Any) -> str:
        name = type(value).__name__
        if isinstance(value, enum.Enum):
            return f"{name}.{value.name}"
        if value is None or isinstance(value, int | float | complex | str | bytes | np.dtype):
            return repr(value)
        if isinstance(value, tuple | list):
            return f"({', '.join(map(self.describe, value))})"
        if isinstance(value, Set):
            return f"{{{', '.join(sorted(map(self.describe, value)))}}}"
        if isinstance(value, Mapping):
            return self.describe(list(value.items()))
        if isinstance(value, type) or inspect.ismodule(value):
            return value.__name__
        if hasattr(value, "__array__") and hasattr(value, "tolist"):
            return f"{value.dtype}{value.tolist()}"
        if (parts := self._parts_of_code(value)) is not None:
            return self.describe(parts)
        if attributes := attributes_of(value):
            return name + self.describe(sorted(attributes.items()))
        return name if repr(value) == object.__repr__(value) else repr(value)

    def _parts_of_code(self, value: Any) -> Any:
        """A function is told by its name, unless others may have the same. None for no function."""
        if isinstance(value, functools.partial):
            return value.func, value.args, sorted(value.keywords.items())
        if inspect.ismethod(value):
            return value.__self__, value.__name__
        if isinstance(value, CodeType):
            return value.co_names, value.co_consts, value.co_code
        if not callable(value) or not hasattr(value, "__qualname__"):
            return None

        function = inspect.unwrap(value)
        if "<" not in value.__qualname__ or not inspect.isfunction(function):
            return f"{_file_of(value)}.{value.__qualname__}"
        held = inspect.getclosurevars(function).nonlocals
        defaults = function.__defaults__, function.__kwdefaults__
        return function.__name__, function.__code__, defaults, held
