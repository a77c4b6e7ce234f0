"""Notes what Python code asks about dynamic sizes while it is traced.

PyTorch takes each dynamic size for at least 2. So it answers `size == 1` or `size > 0` with no
guard, and the program keeps no sign of the branch that was not taken.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import sym_node, symbolic_shapes
from torch.utils._sympy.functions import Max

from tegula._torch.staircases import short_sizes

_TORCH = f"{Path(torch.__file__).parent}/"
_OURS = f"{Path(__file__).parent}/"
_MESSENGERS = torch.__file__, sym_node.__file__, symbolic_shapes.__file__, __file__

# Our functions that take over the branches of rewritten statements.
_DEPUTIES = "pad", "choose", "trim", "Loop.__init__"

# The terms of one condition. Swin passes it where its window is dynamic, and would take a minute.
_LONGEST_OPTIONAL = 100

_COMPARISONS = "__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"

# Parts of PyTorch, by how their paths start. Any that is in neither list is as the model's code.
_DECOMPOSITIONS = "_refs/", "_decomp/"
_MACHINERY = "_", "fx/", "export/", "utils/"
_ON_BEHALF_OF_THE_MODEL = "_tensor.py", "_dynamo/variables/"
_LAYOUT_WORDS = "contiguous", "strides", "dense", "swap"
# These files of C++ choose strides, and these ops between two formulas for the same values.
_NEUTRAL_FILES = "TensorUtils.cpp", "ElementwiseRefMeta.cpp", "Contiguity.h"
_NEUTRAL_OPS = torch.cdist, torch._VF.cdist, torch.ops.aten.cdist.default
# These choose between a view and a copy, or leave what a size of 1 changes to the graph's shapes.
_SHAPE_HELPERS = {
    "broadcast_shapes",
    "_broadcast_shapes",
    "_reshape_view_helper",
    "_reshape_view_helper_core_alg",
    "should_expand",
    "expand",
    "vector_norm",  # It has a shortcut for one element.
}


@dataclass(frozen=True)
class Question:
    answer: Any  # A condition on the named sizes, which the trace relies on.
    source: str
    is_models: bool  # Or else a decomposition has asked.


class Name(sympy.Symbol):
    """A dynamic size of the function. By any name, it equals none of PyTorch's symbols."""


def size_named(name: str) -> Name:
    return Name(name, integer=True, nonnegative=True)


# A value for each of some names.
Sizes = Mapping[Name, int]
# The sizes that PyTorch does not trace for.
SMALL = 1, 0


def at(scalar: Any, sizes: Sizes) -> Any:
    """A SymPy expression with those values filled in. It is NaN if that divides by zero."""
    try:
        return scalar.xreplace({name: sympy.Integer(size) for name, size in sizes.items()})
    except (ArithmeticError, AssertionError, TypeError):
        return sympy.nan


def may_hold(condition: Any, sizes: Sizes) -> bool:
    return at(condition, sizes) not in (sympy.false, sympy.nan)


def may_change(answer: Any) -> bool:
    """Whether a small size may break this condition."""
    names = answer.free_symbols
    return len(names) > 1 or not all(may_hold(answer, dict.fromkeys(names, n)) for n in SMALL)


def _asker() -> FrameType | None:
    """None for PyTorch's C++, whose choices show in the shapes of the graph."""
    frame, messenger = sys._getframe(), __file__
    while frame.f_back and frame.f_code.co_filename in _MESSENGERS:
        frame, messenger = frame.f_back, frame.f_code.co_filename
    return None if messenger == sym_node.__file__ else frame


def _stands_for_the_model(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OURS) and frame.f_code.co_qualname in _DEPUTIES


def _is_models(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if not file.startswith(_TORCH):
        is_generated_guard = file == "<string>" and frame.f_code.co_name in ("guard", "_")
        is_ours = file.startswith(_OURS) and not _stands_for_the_model(frame)
        return not is_ours and not is_generated_guard
    if frame.f_code.co_name in _SHAPE_HELPERS:
        return False
    part = file.removeprefix(_TORCH)
    return part.startswith(_ON_BEHALF_OF_THE_MODEL) or not part.startswith(_MACHINERY)


def _decides_values(frame: FrameType) -> bool:
    """Decompositions also run only to find the shape of an op that stays whole."""
    if not frame.f_code.co_filename.removeprefix(_TORCH).startswith(_DECOMPOSITIONS):
        return False
    caller: FrameType | None = frame
    while caller:
        code = caller.f_code
        if code.co_name in _SHAPE_HELPERS or code.co_filename.endswith("/fake_tensor.py"):
            return False
        caller = caller.f_back
    return True


def _chooses_strides(frame: FrameType) -> bool:
    """Such an answer changes no value. As a guard, it would keep `size // 8` from being 1."""
    caller: FrameType | None = frame
    while caller and caller.f_code.co_filename.startswith(f"{_TORCH}_prims_common/__init__"):
        if any(word in caller.f_code.co_name for word in _LAYOUT_WORDS):
            return True
        caller = caller.f_back
    return False


def _is_neutral() -> bool:
    """C++ passes its file along with its question."""
    frame: FrameType | None = sys._getframe()
    while frame and (file := frame.f_code.co_filename) in _MESSENGERS:
        if file == sym_node.__file__ and str(frame.f_locals.get("file")).endswith(_NEUTRAL_FILES):
            return True
        frame = frame.f_back
    called = (
        [frame.f_locals.get(name) for name in ("self", "kernel", "func", "function")]
        if frame
        else []
    )
    return any(each is op for each in called for op in _NEUTRAL_OPS)


def _passes_over_a_shortcut(node: Any, *, is_cpp: bool) -> bool:
    """PyTorch finds that sizes differ, or are not 1, and so goes its general way."""
    if node.hint is None:
        return False
    answer = node._expr if node.hint else ~node._expr
    if isinstance(answer, sympy.Not):
        return all(isinstance(each, sympy.Eq) for each in sympy.And.make_args(answer.args[0]))
    if is_cpp and answer.is_Relational and (answer.rel_op, answer.rhs) in ((">", 1), (">=", 2)):
        return True
    compares_strides = any(sympy.S.One in each.args for each in answer.atoms(Max))
    return isinstance(answer, sympy.Ne) or (is_cpp and (compares_strides or _is_neutral()))


def _teaches_little(answer: Any) -> bool:
    """From a tie of a name, a remainder of 0 or an upper bound, PyTorch gets simpler sizes."""
    if not answer.is_Relational:
        return False
    if isinstance(answer, sympy.Eq):
        return not any(side.is_Symbol or side == 0 for side in answer.args)
    at_ones = dict.fromkeys(answer.free_symbols, 1)
    return isinstance(answer, sympy.Ne) or not may_hold(answer, at_ones)


@functools.lru_cache(4096)
def _length_of(expression: Any) -> int:
    return 1 + sum(map(_length_of, expression.args))


class Questions:
    def __init__(
        self, pretended: Sizes | None = None, notice: Callable[[bool], None] = lambda _: None
    ) -> None:
        """`notice` is told True as the model branches on a size, and False as one is fixed."""
        self._notice = notice
        self.asked: dict[Question, None] = {}  # A set, in order.
        self.names: dict[sympy.Symbol, Name] = {}  # Of PyTorch's symbols.
        self.sizes: dict[Name, int] = {}  # That the names have in this trace.
        # The model, but not PyTorch, is answered as if these were the sizes.
        self.pretended = pretended or {}
        self.is_optional = False  # Whether to give up a trace that would be slow.
        self._last: Any = sympy.true
        self._environment: Any = None  # PyTorch's, of those symbols.

    def forget(self) -> None:
        """The trace starts again."""
        self.asked, self.names, self._last = {}, {}, sympy.true

    def name(self, size: Any, name: Name) -> None:
        if isinstance(size, torch.SymInt) and size.node._expr.is_Symbol:
            self.names[size.node._expr], self._environment = name, size.node.shape_env
            self.sizes[name] = size.node.hint

    def last_subjects(self) -> set[Name]:
        """The names in the latest question of anyone's. If tracing fails, they may be why."""
        return {self.names[symbol] for symbol in self._last.free_symbols & self.names.keys()}

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        evaluate, expect = symbolic_shapes.ShapeEnv.evaluate_sym_node, sym_node.SymNode.expect_true
        make_symbol = symbolic_shapes.make_symbol
        unnamed_files = symbolic_shapes.uninteresting_files() | {__file__}

        def evaluated(environment: Any, node: Any, *args: Any, **kwargs: Any) -> Any:
            return self._ask(
                node, lambda: evaluate(environment, node, *args, **kwargs), is_branch=True
            )

        def expected(node: Any, *place: Any) -> bool:
            return bool(self._ask(node, lambda: expect(node, *place), is_branch=False))

        def symbol(*args: Any, **facts: Any) -> Any:
            # Of a positive symbol, SymPy would settle `size > 0` before anyone is asked.
            if facts.get("integer") and facts.get("positive"):
                facts = {"integer": True, "nonnegative": True}
            return make_symbol(*args, **facts)

        comparisons: Any = {
            name: self._deciding(getattr(torch.SymInt, name)) for name in _COMPARISONS
        }
        with (
            short_sizes(),
            mock.patch.multiple(torch.SymInt, **comparisons),
            mock.patch.object(symbolic_shapes.ShapeEnv, "evaluate_sym_node", evaluated),
            mock.patch.object(sym_node.SymNode, "expect_true", expected),
            mock.patch.object(symbolic_shapes, "make_symbol", symbol),
            mock.patch.object(symbolic_shapes, "uninteresting_files", lambda: unnamed_files),
        ):
            yield

    def _deciding(self, compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Of pretended sizes a model gets a plain bool, as ops need of `size > 1 and flag`."""

        def method(left: Any, right: Any) -> Any:
            result = compare(left, right)
            if (
                self.pretended
                and isinstance(result, torch.SymBool)
                and _is_models(sys._getframe(1))
            ):
                symbols = result.node._expr.free_symbols
                if symbols <= self.names.keys():
                    condition = result.node._expr.xreplace(self.names)
                    if not at(condition, self.pretended).free_symbols:
                        return bool(result)
            return result

        return method

    def _ask(self, node: Any, answer_truly: Callable[[], Any], *, is_branch: bool) -> Any:
        if not node._expr.free_symbols:
            return answer_truly()
        if node.pytype is not bool:
            self._notice(False)
            return answer_truly()
        if self.is_optional and _length_of(node._expr) > _LONGEST_OPTIONAL:
            raise RuntimeError("its sizes are too intricate")
        self._last, asker = node._expr, _asker()
        is_models = asker is not None and _is_models(asker)
        if asker and _chooses_strides(asker):
            if node.hint is not None:
                return node.hint
            with node.shape_env.suppress_guards():
                return answer_truly()
        if not asker or not (is_models or _decides_values(asker)):
            needs_no_guard = is_branch and _passes_over_a_shortcut(node, is_cpp=asker is None)
            return node.hint if needs_no_guard else answer_truly()

        if is_models and is_branch:
            self._notice(True)
        while asker.f_back and _stands_for_the_model(asker):
            asker = asker.f_back
        source = f"{asker.f_code.co_filename}:{asker.f_lineno}"
        if not node._expr.free_symbols <= self.names.keys():
            answer = answer_truly()
            if node.shape_env is not self._environment:
                self._note_foreign(node._expr if answer else ~node._expr, source)
            return answer

        condition = node._expr.xreplace(self.names)
        if is_models and condition.free_symbols & self.pretended.keys():
            sizes = {s: self.pretended[n] for s, n in self.names.items() if n in self.pretended}
            with node.shape_env.suppress_guards():
                answer = node.shape_env.evaluate_expr(node._expr.subs(sizes))
        elif is_models and is_branch and _teaches_little(condition if node.hint else ~condition):
            answer = node.hint  # With no guard of PyTorch's, a rehearsal may excuse it.
        else:
            answer = answer_truly()

        self.asked[Question(condition if answer else ~condition, source, is_models)] = None
        return answer

    def _note_foreign(self, answer: Any, source: str) -> None:
        """The branches of `torch.cond` are traced apart, with symbols that may be any name's."""
        if may_change(answer):
            for name in self.names.values():
                self.asked[Question(name >= 2, source, is_models=False)] = None
