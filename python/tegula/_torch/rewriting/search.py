"""Finds the statements to rewrite as they ask about a size, and traces until none is left."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from tegula._errors import Error
from tegula._torch.failures import UntraceableError
from tegula._torch.loops import markers, syntax
from tegula._torch.rewriting import aliases, pad_syntax, sources
from tegula._torch.rewriting.aliases import RewriteError
from tegula._trees import Tree

_LIBRARIES = f"{Path(torch.__file__).parent}/", f"{Path(__file__).parents[1]}/"

_OPENING = "PyTorch cannot export the model: "

Attempt = Callable[[], tuple[Any, Tree]]  # It gives an ExportedProgram and its result's structure.


class _FoundError(Error):
    """Ends a trace, which is to start again with one more statement rewritten."""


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


@dataclass
class _Changes:
    """To one piece of code."""

    functions: list[FunctionType]
    loops: set[int] = field(default_factory=set)  # By their lines.
    has_pads: bool = False

    def applied_to(self, code: CodeType, *, peels: bool) -> CodeType:
        source = sources.source_of(code)
        assert source
        tree, function = source
        if self.has_pads:
            pad_syntax.rewrite(function)
        syntax.rewrite(function, self.loops, peels=peels)
        function.body[:0] = sources.parsed(f"{syntax.PRELUDE}\n{pad_syntax.PRELUDE}", function)
        rewritten = sources.compiled(tree, code)
        assert rewritten
        return rewritten


class Search:
    def __init__(self) -> None:
        self._is_searching = False
        self._changes: dict[CodeType, _Changes] = {}
        self._originals: dict[CodeType, CodeType] = {}
        self._seen: set[tuple[CodeType, int, bool]] = set()  # The places of questions.

    def traced(self, attempt: Attempt) -> tuple[Any, Tree]:
        """Rewritten, or else with the first turn of each loop apart too, or else as it stands."""
        for peels in (False, True):
            try:
                return self._rewritten(attempt, peels=peels)
            except (RewriteError, UntraceableError) as error:
                if not self._changes:
                    raise
                reason = str(error).splitlines()[0].removeprefix(_OPENING)
            if not (has_loops := any(each.loops for each in self._changes.values())):
                break
        try:
            return attempt()
        except UntraceableError as error:
            first, *rest = str(error).splitlines()
            if not has_loops or reason == first.removeprefix(_OPENING):
                raise
            why = f"  a loop over a dynamic size is unrolled, because {reason}"
            explained = UntraceableError("\n".join([first, why, *rest]))
            explained.original = error.original
            raise explained from None

    def _rewritten(self, attempt: Attempt, *, peels: bool) -> tuple[Any, Tree]:
        while True:
            with contextlib.suppress(_FoundError), self._changing(peels=peels), aliases.watching():
                program, result = attempt()
                if markers.leaks(program.graph_module):
                    raise RewriteError("it writes to a view, or keeps a tensor of one turn")
                return program, result

    @contextlib.contextmanager
    def _changing(self, *, peels: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            self._is_searching = True
            stack.callback(setattr, self, "_is_searching", False)
            for code, changes in self._changes.items():
                rewritten = changes.applied_to(code, peels=peels)
                self._originals[rewritten] = code
                for function in changes.functions:
                    stack.callback(setattr, function, "__code__", code)
                    function.__code__ = rewritten
            yield

    def notice(self, is_branch: bool) -> None:
        """The model is about to branch on a dynamic size, or else to make it a Python integer."""
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        code, line = self._originals.get(frame.f_code, frame.f_code), frame.f_lineno
        if not self._is_searching or (code, line, is_branch) in self._seen:
            return
        self._seen.add((code, line, is_branch))
        is_likely = sources.mentions(code, line, "pad" if is_branch else "for ")
        if not is_likely or not (source := sources.source_of(code)):
            return

        loop = None if is_branch else syntax.loop_at(source[1], line)
        if not loop and not (is_branch and line in pad_syntax.rewrite(source[1])):
            return
        if code not in self._changes:
            self._changes[code] = _Changes(_functions_of(code, frame))
        changes = self._changes[code]
        if loop and loop.lineno not in changes.loops:
            changes.loops.add(loop.lineno)
            raise _FoundError
        if not loop and not changes.has_pads:
            changes.has_pads = True
            raise _FoundError
