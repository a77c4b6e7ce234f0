"""Tells whether some code speaks NumPy or PyTorch to an array that answers to both.

Most spellings belong to one of the two, or mean the same in both. The few that have two meanings
are told by who wrote them: PyTorch's libraries expect their models' tensors, and all other code
gets NumPy's meaning, with a warning.
"""

import dis
import functools
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

_TORCH_LIBRARIES = {"diffusers", "timm", "torch", "torchaudio", "torchvision", "transformers"}

# A function of theirs that uses one of these names has a way for arrays.
_NUMPY_NAMES = frozenset({"np", "ndarray", "astype"})

NUMPY_KEYWORDS = frozenset({"axis", "keepdims", "ddof", "kind", "order", "out", "where"})
TORCH_KEYWORDS = frozenset(
    {"dim", "dims", "keepdim", "dim0", "dim1", "dim2", "start_dim", "end_dim"}
    | {"unbiased", "as_tuple", "index"}
)


def _is_reduction(rank: int, args: Sequence[Any]) -> bool:
    return len(args) <= 1


def _gives_indices(rank: int, args: Sequence[Any]) -> bool:
    return len(args) == 1 and isinstance(args[0], int)


def _tiles(rank: int, args: Sequence[Any]) -> bool:
    return rank <= (np.size(args[0]) if len(args) == 1 else len(args))


def _swaps(rank: int, args: Sequence[Any]) -> bool:
    return rank == 2 and len(args) == 2 and args[0] in (0, -2)


# For each method: which arguments by position have two meanings, and how to ask for NumPy's.
_TWO_MEANINGS: dict[str, tuple[Callable[[int, Sequence[Any]], bool], str]] = {
    "max": (_gives_indices, "axis="),
    "min": (_gives_indices, "axis="),
    "std": (_is_reduction, "ddof=0"),
    "var": (_is_reduction, "ddof=0"),
    "sort": (_is_reduction, "axis="),
    "repeat": (_tiles, "axis="),
    "nonzero": (lambda rank, args: True, "np.nonzero"),
    "transpose": (_swaps, "np.transpose"),
}


def has_two_meanings(
    method: str, rank: int, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> bool:
    if method not in _TWO_MEANINGS or "correction" in kwargs:
        return False
    return _TWO_MEANINGS[method][0](rank, args)


def orders_axes_otherwise(index: Sequence[Any]) -> bool:
    """As in `x[0, :, [1, 2]]`. NumPy counts the number as a list, and so puts that axis first."""

    def kind_of(part: Any) -> str:
        if part is None or part is ... or isinstance(part, slice):
            return "s"
        return (
            "a" if isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0 else "i"
        )

    kinds = "".join(map(kind_of, index))
    are_apart = re.search("[ia]s+[ia]", kinds)
    return bool(are_apart and re.fullmatch("s+a+s*", kinds.replace("i", "")))


# The two bytes of the instructions that read and write an item, in this version of Python.
_SUBSCRIPTS = {
    bytes([each.opcode, each.arg or 0])
    for each in dis.get_instructions(compile("a[b] = a[b]", "", "exec"))
    if "SUBSCR" in each.opname or each.argrepr == "[]"
}


def is_indexing(caller: FrameType) -> bool:
    return caller.f_code.co_code[caller.f_lasti : caller.f_lasti + 2] in _SUBSCRIPTS


def _package_of(frame: FrameType) -> str:
    """PyTorch's private packages, such as its tracers, do not count as PyTorch."""
    module = str(frame.f_globals.get("__name__"))
    return "" if module.startswith("torch._") else module.partition(".")[0]


def _is_library(caller: FrameType) -> bool:
    return _package_of(caller) in _TORCH_LIBRARIES and "torch" in sys.modules


def expects_tensors(caller: FrameType) -> bool:
    return _is_library(caller) and _NUMPY_NAMES.isdisjoint(caller.f_code.co_names)


def asks_for_tensor(caller: FrameType) -> bool:
    """Whether one of PyTorch's libraries is in the middle of `isinstance(..., Tensor)`.

    Nothing less exact will do: C++ asks the same of Python before it reads an object as a tensor.
    """
    return _is_library(caller) and _is_tensor_check(caller.f_code, caller.f_lasti)


@functools.lru_cache(maxsize=1024)
def _is_tensor_check(code: CodeType, offset: int) -> bool:
    call = _span_of(next(itertools.islice(code.co_positions(), offset // 2, None)))
    if call is None or "isinstance" not in code.co_names:
        return False
    names = [
        (span[0], each.argval)
        for each in dis.get_instructions(code)
        if each.opcode in dis.hasname and (span := _span_of(each.positions))
        if call[0] <= span[0] and span[1] <= call[1]
    ]
    # Such classes as FloatTensor do their check in C++.
    classes = {name for _, name in names if name.endswith("Tensor")}
    return (call[0], "isinstance") in names and classes == {"Tensor"}


def _span_of(positions: Any) -> tuple[tuple[int, int], tuple[int, int]] | None:
    """The line and column at which an instruction's source starts, and those of its end."""
    line, end_line, column, end_column = positions
    return None if None in positions else ((line, column), (end_line, end_column))


def warn_of_two_meanings(caller: FrameType, spelling: str) -> None:
    """`spelling` is a method's name, or "[]"."""
    if _package_of(caller) in ("numpy", "scipy") or "torch" not in sys.modules:
        return
    described = {"[]": "this index", "max": "an item of this max or min"}
    what = described.get(spelling, f"this call of {spelling}")
    remedy = _TWO_MEANINGS[spelling][1] if spelling in _TWO_MEANINGS else "np.asarray"
    message = (
        f"{what} has NumPy's meaning here, which is not PyTorch's. Use {remedy} to keep it. For "
        "PyTorch's, call .cpu() first, or give tensors=True to tegula.compile or tegula.load"
    )
    level = next(level for level in itertools.count() if sys._getframe(level) is caller)
    warnings.warn(message, stacklevel=level)  # The generator's frame was counted.
