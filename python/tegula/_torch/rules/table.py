"""The table of rules.

A rule takes an `Op`, and then the op's arguments in the order of its schema, with the defaults
filled in. It returns one tensor or a list, with None for a result that it cannot give. The caller
converts each to the element type and the shape that PyTorch has worked out, so a rule may leave its
result in the working type, or without the dimensions that `keepdim` keeps.

Softmax, attention, norms, recurrent layers and resizing are only named, with `Builder.layer`.

An op that has no rule is decomposed by PyTorch, if it knows how, into ones that have.
"""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from tegula._torch.builder import Builder, Operand, Tensor
from tegula._torch.combine import working_type
from tegula._torch.sizes import simplest
from tegula._torch.spelling import Shape


@dataclass(frozen=True)
class Op:
    builder: Builder
    # What PyTorch traced for each: a tensor with no data, or a symbolic scalar.
    arguments: Sequence[Any]
    results: Sequence[Any]

    @property
    def shape(self) -> Shape:
        return shape_of(self.results[0])

    @property
    def dtype(self) -> torch.dtype:
        return self.results[0].dtype

    def exact(self, operand: Operand) -> Tensor:
        """An operand in the result's element type."""
        return self.builder.tensor(operand, self.dtype)

    def fitting(self, operand: Operand) -> Tensor:
        """As `exact`, for the ops that reject a number that the type cannot hold."""
        if isinstance(operand, int | float) and _overflows(operand, self.dtype):
            self.builder.require(False, f"{self.dtype} cannot hold {operand}")
        return self.exact(operand)

    def working(self, operand: Operand) -> Tensor:
        """An operand in the type that the result is computed in."""
        return self.builder.tensor(operand, working_type(self.dtype))


def _overflows(number: float, dtype: torch.dtype) -> bool:
    if dtype == torch.bool:
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return math.isfinite(number) and abs(number) > torch.finfo(dtype).max
    limits = torch.iinfo(dtype)
    wraps = limits.min == 0 and isinstance(number, int)
    return not (-limits.max if wraps else limits.min) <= number <= limits.max


def shape_of(traced: Any) -> Shape:
    return tuple(map(simplest, traced.shape))


def axis(x: Tensor, dimension: int) -> int:
    """A dimension may count from the end. A tensor of rank 0 admits 0 and -1."""
    return dimension % max(x.rank, 1)


def axes(x: Tensor, dimensions: int | Sequence[int] | None) -> list[int]:
    """The dimensions to reduce, in order. To name none is to name all."""
    listed = [dimensions] if isinstance(dimensions, int) else dimensions or range(x.rank)
    return sorted({axis(x, dimension) for dimension in listed}) if x.rank else []


Rule = Callable[..., Any]
AnyRule = TypeVar("AnyRule", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[AnyRule], AnyRule]:
    """`names` are like "permute", "sum.dim_IntList", "add.*" (every overload) or "prims::iota"."""

    def add(function: AnyRule) -> AnyRule:
        for name in names.split():
            full = name if "::" in name else f"aten::{name}"
            assert full not in RULES, full
            RULES[full] = function
        return function

    return add


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target.name())
    return f"{getattr(target, 'namespace', 'python')}::{getattr(target, '__name__', target)}"


# The name of the one rule for all ops of the user's own. It takes the op first.
CUSTOM = "user::custom"
# Their ops are Tegula's to translate, so one that it lacks is refused.
_OWN_NAMESPACES = re.compile(
    r"aten|prims?|(rng|debug)prims|_?quantized(_decomposed)?|torchao|torchvision|inductor"
    r"|mkl|mkldnn|onednn|_?c10d(_functional(_autograd)?)?|_dtensor|device_mesh"
    r"|profiler|export|tegula"
)


def is_custom(target: Any) -> bool:
    """Whether it is an op of the user's that PyTorch cannot take apart."""
    return (
        isinstance(target, torch._ops.OpOverload)
        and not _OWN_NAMESPACES.fullmatch(target.namespace)
        and not target.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd)
    )


def find_rule(target: Any) -> Rule | None:
    if isinstance(target, torch._ops.OpOverload) and target._schema.is_mutable:
        return None
    name = name_of(target)
    found = RULES.get(name) or RULES.get(f"{name.partition('.')[0]}.*")
    return found or (functools.partial(RULES[CUSTOM], target) if is_custom(target) else None)
