"""Finds the loops of a model as they are about to fix a size, and traces it until none is left."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from tegula._errors import Error
from tegula._torch.failures import UntraceableError
from tegula._torch.loops import markers, syntax
from tegula._torch.loops.turns import LoopError, watching_aliases
from tegula._trees import Tree

_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/"

_OPENING = "PyTorch cannot export the model: "

Attempt = Callable[[], tuple[Any, Tree]]  # It gives an ExportedProgram and its result's structure.


class _FoundError(Error):
    """Ends a trace, which is to start again with one more loop rewritten."""


def _functions_of(code: CodeType, frame: FrameType) -> list[FunctionType]:
    """A frame does not tell its function. The collector may, but not after `gc.freeze`."""
    first, *rest = code.co_qualname.split(".")
    named = functools.reduce(
        lambda x, name: getattr(x, name, None), rest, frame.f_globals.get(first)
    )
    pending, seen = [named], set()
    while pending:
        found = pending.pop()
        if isinstance(found, FunctionType) and found.__code__ is code:
            return [found]
        if callable(found) and id(found) not in seen:  # A decorator's result.
            seen.add(id(found))
            cells = getattr(found, "__closure__", None) or ()
            pending += [*gc.get_referents(*cells), *gc.get_referents(getattr(found, "__dict__", 0))]
    return [each for each in gc.get_referrers(code) if isinstance(each, FunctionType)]


class Loops:
    def __init__(self) -> None:
        self._is_searching = False
        self._lines: dict[CodeType, set[int]] = {}
        self._functions: dict[CodeType, list[FunctionType]] = {}
        self._originals: dict[CodeType, CodeType] = {}

    def traced(self, attempt: Attempt) -> tuple[Any, Tree]:
        """With its loops whole, or else with their first turns apart, or else unrolled."""
        reasons: list[Error] = []
        for peels in (False, True):
            try:
                return self._with_loops(attempt, peels=peels)
            except (LoopError, UntraceableError) as error:
                if not self._lines:
                    raise
                reasons.append(error)
        try:
            return attempt()
        except UntraceableError as error:
            first, *rest = str(error).splitlines()
            reason = str(reasons[-1]).splitlines()[0].removeprefix(_OPENING)
            if reason == first.removeprefix(_OPENING):  # The loops are not at fault.
                raise
            why = f"  a loop over a dynamic size is unrolled, because {reason}"
            explained = UntraceableError("\n".join([first, why, *rest]))
            explained.original = error.original
            raise explained from None

    def _with_loops(self, attempt: Attempt, *, peels: bool) -> tuple[Any, Tree]:
        while True:
            with contextlib.suppress(_FoundError), self._rewriting(peels=peels), watching_aliases():
                program, result = attempt()
                if markers.leaks(program.graph_module):
                    raise LoopError(
                        "a tensor that it writes to is a view, or is kept from one turn"
                    )
                return program, result

    @contextlib.contextmanager
    def _rewriting(self, *, peels: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._is_searching = True
            stack.callback(setattr, self, "_is_searching", False)
            for code, lines in self._lines.items():
                rewritten = syntax.rewritten(code, lines, peels=peels)
                self._originals[rewritten] = code
                for function in self._functions[code]:
                    stack.callback(setattr, function, "__code__", code)
                    function.__code__ = rewritten
            yield

    def notice_fixing(self) -> None:
        """A dynamic size is being made a Python integer."""
        if not self._is_searching:
            return
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        code = self._originals.get(frame.f_code, frame.f_code)
        loop = syntax.loop_at(code, frame.f_lineno)
        if not loop or loop.lineno in self._lines.get(code, ()):
            return
        if code not in self._functions:
            self._functions[code] = _functions_of(code, frame)
        self._lines.setdefault(code, set()).add(loop.lineno)
        raise _FoundError
