"""Keeps recurrent layers whole while a module is traced.

PyTorch finds the shapes of their results by unrolling them. That is slow, fixes the length of the
sequence, and in 2.8 can give an LSTM's state a dimension too many. An op of our own, which is
never run, stands in for them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

_NAMES = {getattr(torch, name): name for name in ("lstm", "gru", "rnn_tanh", "rnn_relu")}

torch.library.define(
    "tegula::recurrent",
    "(str name, Tensor x, Tensor[] initial, Tensor[] weights, bool has_biases, int layers, "
    "float dropout, bool is_training, bool is_bidirectional, bool is_batch_first) -> Tensor[]",
)


def _results(_: str, x: torch.Tensor, initial: Sequence[torch.Tensor], *rest: Any) -> list[Any]:
    is_bidirectional, is_batch_first = rest[-2:]
    length, batch = x.shape[:2][::-1] if is_batch_first else x.shape[:2]
    outputs = x.new_empty(length, batch, initial[0].shape[2] * (1 + is_bidirectional))
    states = [x.new_empty(state.shape) for state in initial]
    return [outputs.transpose(0, 1) if is_batch_first else outputs, *states]


torch.library.register_fake("tegula::recurrent", _results)


class KeepRecurrentLayers(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # The form for packed sequences has the weights in fourth place.
        if function not in _NAMES or kwargs or not isinstance(args[3], bool):
            return function(*args, **(kwargs or {}))
        x, initial, *rest = args
        states = [initial] if isinstance(initial, torch.Tensor) else list(initial)
        return tuple(torch.ops.tegula.recurrent(_NAMES[function], x, states, *rest))
