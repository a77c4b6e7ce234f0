"""LSTM, GRU and plain recurrent layers, as loops. PyTorch's own decompositions unroll them."""

import functools
from collections.abc import Sequence

from tegula._torch import arrange
from tegula._torch.builder import Tensor
from tegula._torch.combine import widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import UnsupportedError


def _recur(
    cell: str,
    op: Op,
    x: Tensor,
    initial: Tensor | list[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    is_batch_first: bool,
) -> list[Tensor]:
    if is_training and dropout != 0 and layers > 1:
        raise UnsupportedError("dropout is for training; call the module's eval() first")
    if len(op.results[1].shape) != 3:
        raise UnsupportedError("torch.export gave its state a wrong shape; compile the module")
    order, directions = [1, 0, 2] if is_batch_first else [0, 1, 2], 1 + is_bidirectional
    parts = initial if isinstance(initial, list) else [initial]
    each = len(weights) // (layers * directions)
    names = ["input_weights", "state_weights", *["input_bias", "state_bias"] * has_biases]

    x, finals = arrange.transpose(widen(x), order), []
    for first in range(0, layers * directions, directions):
        outputs = []
        for number in range(first, first + directions):
            own = map(widen, weights[number * each : (number + 1) * each])
            fields = dict(zip([*names, "projection"], own, strict=False))
            state = [widen(arrange.pick(part, 0, number)) for part in parts]
            shapes = [*(part.shape for part in state), (x.shape[0], *state[0].shape)]
            results = [(shape, x.dtype) for shape in shapes]
            *final, output = op.builder.layer(
                cell, [x, *state], results, is_backward=number > first, **fields
            )
            finals.append(final)
            outputs.append(output)
        x = arrange.concatenate(outputs, 2)
    states = [arrange.stack(part, 0) for part in zip(*finals, strict=True)]
    return [arrange.transpose(x, order), *states]


for _cell in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    rule(f"{_cell}.input")(functools.partial(_recur, _cell))

rule("tegula::recurrent")(lambda op, cell, *arguments: _recur(cell, op, *arguments))
