"""While a model is traced, each quantized tensor is a plain one of its codes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from tegula._errors import InputError
from tegula._torch.quantized.ops import FUNCTIONS, OPS
from tegula._torch.quantized.values import Quantized


def _name_of(function: Any) -> str:
    """An op's has its namespace and not its overload. A property's is its own."""
    if isinstance(function, torch._ops.OpOverload):
        function = function.overloadpacket
    if isinstance(function, torch._ops.OpOverloadPacket):
        return str(function._qualified_op_name)
    name = getattr(function, "__name__", "")
    return getattr(function.__self__, "__name__", name) if name == "__get__" else name


class QuantizedAsCodes(torch.overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._quantized: dict[int, Quantized] = {}  # By the id of the codes.

    def require_none(self, results: Sequence[Any]) -> None:
        if any(id(result) in self._quantized for result in results):
            raise InputError(
                "a result cannot be a quantized tensor; let the model dequantize it, as a "
                "DeQuantStub does, or return its int_repr()"
            )

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():  # As the branches of `torch.cond` are traced.
            return function(*args, **kwargs)
        name = _name_of(function)
        is_op = name in OPS or name.startswith("quantized::")
        leaves = pytree.tree_leaves((args, kwargs)) if self._quantized else ()
        if not is_op and not any(id(leaf) in self._quantized for leaf in leaves):
            return function(*args, **kwargs)

        args, kwargs = pytree.tree_map(lambda x: self._quantized.get(id(x), x), (args, kwargs))
        if name in OPS:
            result = OPS[name](*args, **kwargs)
        elif name in FUNCTIONS:
            result = FUNCTIONS[name](function, *args, **kwargs)
        else:
            raise InputError(f"{name} is not supported on quantized tensors")
        if not any(isinstance(leaf, Quantized) for leaf in pytree.tree_leaves(result)):
            return result
        return pytree.tree_map_only(Quantized, self._as_codes, result)

    def _as_codes(self, value: Quantized) -> torch.Tensor:
        self._quantized[id(value.codes)] = value
        return value.codes
