"""Finds, at little cost, whether a model would do the same at another size, such as 1.

Many a model asks `length > 1` and then makes nothing of the answer. To trace it again would double
the time to compile. So its calls of PyTorch are recorded, and its Python code runs again with
other answers. While it makes the same calls it gets the recorded results, and nothing is computed.
"""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._C import _functorch
from torch.utils import _pytree as pytree

from tegula._torch.branches import MOST_WAYS, other_ways
from tegula._torch.questions import SMALL, Question, Questions, Sizes, may_change, may_hold

_MOST_NAMES = 3  # Each triples the number of runs.
_READING = {"__get__", "size", "dim", "numel"}
_RESHAPING = {"__set__", "as_strided_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_"}
_RESHAPING |= {"swapdims_", "t_", "transpose_", "unsqueeze_"}


class _DiffersError(Exception):
    """The model has made another call than the recorded one."""


def spelled(value: Any, identify: Callable[[torch.Tensor], Any]) -> Any:
    """A value that compares equal for equal arguments, and asks nothing about sizes in doing so."""
    if isinstance(value, torch.Tensor):
        return "tensor", identify(value)
    if isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool):
        return value.node._expr
    if isinstance(value, slice):
        return "slice", spelled([value.start, value.stop, value.step], identify)
    if isinstance(value, dict):
        return "dict", spelled(list(value.items()), identify)
    if isinstance(value, list | tuple):
        return isinstance(value, list), *(spelled(part, identify) for part in value)
    if isinstance(value, bool | int | float | complex):
        return repr(value)
    return value if getattr(type(value), "__hash__", None) else ("object", id(value))


def beneath_vmap(tensor: torch.Tensor) -> torch.Tensor:
    """`vmap` wraps and unwraps tensors where no mode sees it. This is what they are views of."""
    with torch._C.DisableTorchFunction():
        while _functorch.is_batchedtensor(tensor):
            tensor = _functorch.get_unwrapped(tensor)
        return tensor if tensor._base is None else tensor._base


class Recording(torch.overrides.TorchFunctionMode):
    def __init__(self, given: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._calls: list[tuple[Any, Any]] = []
        self._known = {id(tensor): tensor for tensor in given}
        self._kept: list[Any] = []  # So that no id is used again.
        self._position: int | None = None  # In the calls, while they are played back.
        self.called: set[str] = set()  # The names of the functions.

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        self.called.add(name)
        if name in _READING:
            result = function(*args, **(kwargs or {}))
            if not isinstance(result, torch.Tensor):
                return result
            return self.step((function, args), lambda: result)
        return self.step((function, args, kwargs or {}), lambda: function(*args, **(kwargs or {})))

    def step(self, request: Any, answer: Callable[[], Any] = lambda: None) -> Any:
        key = spelled(request, self._identify)
        if self._position is None:
            self._calls.append((key, result := answer()))
            self._kept.append(request)
            self._known.update((id(leaf), leaf) for leaf in pytree.tree_leaves(result))
            return list(result) if type(result) is list else result

        if self._position >= len(self._calls) or self._calls[self._position][0] != key:
            self._position = len(self._calls) + 1  # The model may catch the error.
            raise _DiffersError
        result = self._calls[self._position][1]
        self._position += 1
        return list(result) if type(result) is list else result

    def is_repeated_by(self, run: Callable[[], Any]) -> bool:
        if self.called & _RESHAPING:  # The recorded tensors no longer have their shapes.
            return False
        self._position = 0
        try:
            run()
        except Exception:  # The model may refuse such a size, in any way.
            return False
        return self._position == len(self._calls)

    def _identify(self, tensor: torch.Tensor) -> Any:
        if id(tensor) in self._known:
            return id(tensor)
        with torch._C.DisableTorchFunction():
            return id(beneath_vmap(tensor)), spelled((tensor.shape, tensor.stride()), id)


def _answers_if_repeated(
    questions: Questions, case: Sizes, is_repeated: Callable[[], bool]
) -> Collection[Question]:
    """What the model is told in this case, if it still does the same."""
    asked, pretended = questions.asked, questions.pretended
    questions.asked, questions.pretended = {}, {**pretended, **case}
    try:
        return questions.asked if is_repeated() else ()
    finally:
        questions.asked, questions.pretended = asked, pretended


def _cases_to_try(questions: Questions) -> Iterator[Sizes]:
    answers = [each.answer for each in questions.asked if each.is_models]
    subjects = {name for answer in filter(may_change, answers) for name in answer.free_symbols}
    names = sorted(subjects - questions.pretended.keys(), key=str)
    if len(names) <= _MOST_NAMES:
        for sizes in itertools.product((None, *SMALL), repeat=len(names)):
            yield {name: size for name, size in zip(names, sizes, strict=True) if size is not None}
    if not questions.pretended:
        yield from itertools.islice(other_ways(answers, questions.sizes), 2 * MOST_WAYS)


def excuse_idle_questions(questions: Questions, is_repeated: Callable[[], bool]) -> None:
    """An answer need not hold where the model does the same with other answers."""
    answers = {each: each.answer for each in questions.asked}
    for case in _cases_to_try(questions):
        if all(may_hold(answer, case) for each, answer in answers.items() if each.is_models):
            continue
        again = _answers_if_repeated(questions, case, is_repeated)
        applies = sympy.And(*(each.answer for each in again))
        # What was asked inside a recorded call has not been asked again, and must hold.
        sources = {each.source for each in again}
        for each in answers:
            if each.source in sources and each not in again:
                answers[each] |= applies
    questions.asked = {dataclasses.replace(each, answer=a): None for each, a in answers.items()}
