"""Says in a few lines why a model could not be traced: what it did, where, and what to do.

PyTorch's own errors run to pages, and speak of its symbols and of our wrapper's arguments.
"""

import contextlib
import linecache
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.exc import TorchDynamoException, UserError
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

from tegula._errors import InputError

_LIBRARIES = {"torch", "tegula", "sympy", *sys.stdlib_module_names}
_LONGEST_REASON, _LONGEST_CODE = 400, 120
_ARGUMENT = re.compile(r"L\['(?:tensors|args'\]\[0)'?\]\[(\d+)\](?:\.size\(\)\[(\d+)\])?")
# How Dynamo passes another error on.
_QUOTED = re.compile(
    r": got \w+\(['\"](.*?)(?:\\n|['\"]\)$)|Got graph break/error: (.*)", re.MULTILINE
)
_SYMBOL = re.compile(r"\bs\d+\b")

_OTHER_ROUTE = (
    'torch.compile(model, backend="tegula") takes the model as it is, and runs such code in Python.'
)

# Frames of a stack, the outermost first, each with the line that it was at.
Stack = Iterable[tuple[FrameType, int]]


class UntraceableError(InputError):
    """PyTorch or the model has raised an error, perhaps only for these sizes.

    The first line of the message can stand alone. That error is `original`, and not the cause,
    which Python would print.
    """

    original: Exception | None = None


@dataclass(frozen=True)
class _Finding:
    reason: str
    remedy: str
    place: Sequence[str] | None = None  # If that is not where the error was raised.


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    is_generated = frame.f_code.co_filename.startswith("<") and package != "__main__"
    return package not in _LIBRARIES and not is_generated


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that it was raised for."""
    while error:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _about_values(error: BaseException) -> _Finding | None:
    if isinstance(error, GuardOnDataDependentSymNode):
        if isinstance(error.cond, sympy.Expr):
            return _Finding(
                "it needs a tensor's value, or a size that comes from values, as a fixed number",
                "Keep values in tensors, take shape[0] for len, and loop with torch.while_loop.",
            )
        return _Finding(
            "it branches on the values of a tensor, or on a size that comes from them",
            "Branch with torch.where or torch.cond, or promise the outcome with torch._check.",
        )
    if isinstance(error, fake_tensor.DataDependentOutputException):
        reason = f"{error.func} makes a Python value from the values of a tensor"
        return _Finding(reason, "Compute that as a tensor.")
    if isinstance(error, fake_tensor.DynamicOutputShapeException):
        reason = f"{error.func} has a shape that depends on the values of a tensor"
        return _Finding(reason, "Give the op its sizes, or use another.")
    return None


# By words of PyTorch's message, for the errors that have no class of their own.
_KNOWN_MESSAGES = {
    r"\.numpy\(\) is not supported|Cannot access data pointer": _Finding(
        "it reads a tensor's memory outside of PyTorch", "Compute that with PyTorch's ops."
    ),
    r"unhashable type: non-nested SymInt": _Finding(
        "it uses a dynamic size as a key, as a cache of results does",
        "Take the cache out, or leave that size fixed.",
    ),
    r"(?i)no fake impl": _Finding(
        "it calls a custom op whose shapes PyTorch does not know",
        "Write the op with PyTorch's own.",
    ),
}


@dataclass
class Explainer:
    """It knows the names that the user has for the parts of one trace."""

    module: torch.nn.Module | None = None
    # The name of each of the wrapper's arguments, and those of its dynamic sizes by their axes.
    arguments: Sequence[tuple[str, Mapping[int, Any]]] = ()
    sizes: Mapping[sympy.Symbol, Any] = field(default_factory=dict)  # By PyTorch's symbols.
    gives_remedies: bool = False  # Whether the user can change the model, or take another route.
    _fixed: list[_Finding] = field(default_factory=list)

    @contextlib.contextmanager
    def watching_sizes(self) -> Iterator[None]:
        """PyTorch reports a size that was fixed only once the model has returned."""
        replace = ShapeEnv._set_replacement

        def replaced(environment: Any, symbol: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
            if symbol in self.sizes and value.is_number and not self._fixed:
                self._fixed.append(self._about_fixing(self.sizes[symbol], value))
            return replace(environment, symbol, value, *args, **kwargs)

        with mock.patch.object(ShapeEnv, "_set_replacement", replaced):
            yield

    def _about_fixing(self, name: Any, value: Any) -> _Finding:
        frames = list(traceback.walk_stack(sys._getframe()))
        ours = (frame.f_code.co_name == "_export" for frame, _ in frames)
        depth = next((depth for depth, is_start in enumerate(ours) if is_start), 0)
        return _Finding(
            f"it can be traced only where {name} is {value}",
            f"Leave {name} out of `dynamic`, and compile the model for each size that you need.",
            self._place(reversed(frames[:depth])),
        )

    def explained(self, error: Exception) -> UntraceableError:
        finding = self._finding(error)
        place: list[str] = []
        for each in _chain(error):
            place = self._place(traceback.walk_tb(each.__traceback__)) or place
        lines = [f"PyTorch cannot export the model: {finding.reason}", *(finding.place or place)]
        if self.gives_remedies:
            lines += [finding.remedy, _OTHER_ROUTE]

        explained = UntraceableError("\n".join(lines))
        explained.original = error
        return explained

    def _finding(self, error: Exception) -> _Finding:
        chain = list(_chain(error))
        if found := next(filter(None, map(_about_values, chain)), None):
            return found
        text = "\n".join(map(str, chain))
        if self._fixed and "Constraints violated" in text:
            return self._fixed[0]
        for pattern, finding in _KNOWN_MESSAGES.items():
            if re.search(pattern, text):
                return finding
        if isinstance(error, TorchDynamoException) and not isinstance(error, UserError):
            return _Finding(
                f"in the body of a torch.cond or a loop: {self._gist(chain[-1])}",
                "Such a body may only compute tensors, and all its paths must give the same types.",
            )
        also = ", and try fewer dynamic sizes" if self.sizes else ""
        return _Finding(self._gist(error), f"Check that it runs on this example in PyTorch{also}.")

    def _gist(self, error: BaseException) -> str:
        """Its first line, or what that only announces."""
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
        item = next((line for line in lines if line.startswith("- ")), None)
        if quoted := _QUOTED.search(str(error)):
            text = quoted[1] or quoted[2]
        elif item and lines[0].startswith("Constraints violated"):
            text = item.removeprefix("- ")
        else:
            text = " ".join(lines[: 1 + lines[0].endswith(":")])
        text = self._renamed(text)
        if type(error) is not RuntimeError and type(error).__module__ == "builtins":
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
        return _shortened(text or type(error).__name__, _LONGEST_REASON)

    def _renamed(self, text: str) -> str:
        def argument(match: re.Match[str]) -> str:
            if int(match[1]) >= len(self.arguments):
                return match[0]
            name, sizes = self.arguments[int(match[1])]
            return str(sizes.get(int(match[2]), f"{name}.shape[{match[2]}]")) if match[2] else name

        names = {str(symbol): str(name) for symbol, name in self.sizes.items()}
        return _SYMBOL.sub(lambda m: names.get(m[0], m[0]), _ARGUMENT.sub(argument, text))

    def _place(self, stack: Stack) -> list[str]:
        """The innermost submodule, its line, and the innermost line of what that has called."""
        modules = self.module.named_modules() if self.module is not None else ()
        paths = {id(module): path for path, module in modules}
        owner = ""
        lines: list[tuple[str, int]] = []
        for frame, number in stack:
            module = frame.f_locals.get("self")
            if id(module) in paths:
                owner = f"{paths[id(module)] or 'the model'} ({type(module).__name__})"
            if _is_users(frame):
                line = frame.f_code.co_filename, number
                lines = [line] if id(module) in paths else [*lines[:1], line]

        text = [f"  in {owner}"] if owner else []
        for file, number in lines:
            code = _shortened(linecache.getline(file, number).strip(), _LONGEST_CODE)
            text += [f"  at {file}:{number}", *([f"    {code}"] if code else [])]
        return text
