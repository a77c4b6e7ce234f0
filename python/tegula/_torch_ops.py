"""PyTorch's custom ops as host functions: a module calls one as "namespace::name".

The attribute `tegula.call`, which _torch/rules/custom.py writes, says in JSON how to call it. So a
saved module runs in any process that has defined the op.

    keywords   its arguments, with {"tensor": N} or {"scalar": N} for the call's argument N
    through    for an op that writes to arguments: PyTorch's op that gives new tensors instead
    sizes      the result and the dimension of each size that "NAME.sizes" must give
"""

import json
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tegula._arrays import as_tensor
from tegula._errors import InputError

CALL_ATTRIBUTE = "tegula.call"

# Only running an op tells the sizes of its results, which are then kept for the call that follows.
_pending = threading.local()


def find(name: str) -> Callable[..., Any] | None:
    """Imports nothing: whoever has defined an op has imported PyTorch."""
    if name.endswith(".sizes") and (op := _op_named(name.removesuffix(".sizes"))):
        return partial(_give_sizes, op)
    return partial(_give_results, op) if (op := _op_named(name)) else None


def _op_named(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    if not rest or (torch := sys.modules.get("torch")) is None:
        return None
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(torch.ops, namespace, None), packet, None)
    return getattr(found, overload or "default", None)


def _decode(value: Any, arrays: Sequence[Any]) -> Any:
    match value:
        case list():
            return [_decode(item, arrays) for item in value]
        case {"tensor": number}:
            return as_tensor(arrays[number])
        case {"scalar": number}:
            return arrays[number].item()
        case {"torch": name}:
            return getattr(sys.modules["torch"], name)
        case {"complex": parts}:
            return complex(*parts)
    return value


def _run(op: Any, arrays: Sequence[Any], attributes: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The description of the call, and the op's results."""
    import torch
    from torch.utils._pytree import tree_leaves

    if CALL_ATTRIBUTE not in attributes:
        raise InputError(f"{op.name()} is PyTorch's, and the module was not compiled from PyTorch")
    call = json.loads(attributes[CALL_ATTRIBUTE])
    if call["through"]:
        op = partial(getattr(torch.ops.higher_order, call["through"]), op)
    with torch.no_grad():
        results = op(**{name: _decode(value, arrays) for name, value in call["keywords"].items()})
    found = [result for result in tree_leaves(results) if result is not None]
    if "group_name" in call["keywords"] and getattr(op, "namespace", "").startswith("_c10d"):
        found = list(map(torch.ops._c10d_functional.wait_tensor, found))
    return call, found


def _give_sizes(op: Any, /, *arrays: Any, **attributes: Any) -> Any:
    call, _pending.results = _run(op, arrays, attributes)
    sizes = [_pending.results[result].shape[dimension] for result, dimension in call["sizes"]]
    return np.array(sizes, np.int64)


def _give_results(op: Any, /, *arrays: Any, **attributes: Any) -> tuple[Any, ...]:
    results = vars(_pending).pop("results", None)
    if results is None or not json.loads(attributes[CALL_ATTRIBUTE])["sizes"]:
        _, results = _run(op, arrays, attributes)
    return tuple(results)
