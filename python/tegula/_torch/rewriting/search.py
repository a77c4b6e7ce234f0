"""Finds the statements to rewrite as they ask about a size, and traces until none is left."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from tegula._errors import Error
from tegula._torch.failures import UntraceableError
from tegula._torch.loops import markers, syntax
from tegula._torch.rewriting import aliases, numbers, pad_syntax, sources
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


@dataclass(frozen=True)
class _Changes:
    """To one piece of code."""

    functions: Sequence[FunctionType] = ()
    loops: frozenset[int] = frozenset()  # By their lines.
    has_pads: bool = False
    has_numbers: bool = False

    def applied_to(self, code: CodeType, *, peels: bool) -> CodeType:
        source = sources.source_of(code)
        assert source
        tree, function = source
        if self.has_pads:
            pad_syntax.rewrite(function)
        syntax.rewrite(function, self.loops, peels=peels)
        if self.has_numbers:
            numbers.rewrite(function)
        imports = (each.PRELUDE for each in (numbers, pad_syntax, syntax))
        function.body[:0] = sources.parsed("\n".join(imports), function)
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
        words = ("pad",) if is_branch else ("for ", "int(", "float(", "len(")
        if not sources.mentions(code, line, *words) or not (source := sources.source_of(code)):
            return

        old = self._changes.get(code, _Changes())
        if is_branch:
            new = replace(old, has_pads=old.has_pads or line in pad_syntax.rewrite(source[1]))
        elif loop := syntax.loop_at(source[1], line):
            new = replace(old, loops=old.loops | {loop.lineno})
        else:
            new = replace(old, has_numbers=old.has_numbers or line in numbers.rewrite(source[1]))
        if new != old:
            self._changes[code] = replace(
                new, functions=old.functions or _functions_of(code, frame)
            )
            raise _FoundError
