"""LSTM, GRU and plain recurrent layers, as loops. PyTorch's own decompositions unroll them."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tegula._torch import arrange, combine
from tegula._torch.builder import Tensor
from tegula._torch.combine import widen
from tegula._torch.rules.products import linear
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import UnsupportedError

# From the input's share of the gates, the hidden state's share and the state, to the new state.
Cell = Callable[[Tensor, Tensor, Sequence[Tensor]], list[Tensor]]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [arrange.narrow(x, 1, gate * width, width) for gate in range(count)]


def _lstm(from_input: Tensor, from_hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    admit, keep, candidate, emit = _gates(from_input + from_hidden, 4)
    cell = keep.apply("logistic") * state[1] + admit.apply("logistic") * candidate.apply("tanh")
    return [emit.apply("logistic") * cell.apply("tanh"), cell]


def _gru(from_input: Tensor, from_hidden: Tensor, state: Sequence[Tensor]) -> list[Tensor]:
    given, hidden = _gates(from_input, 3), _gates(from_hidden, 3)
    reset, keep = ((given[gate] + hidden[gate]).apply("logistic") for gate in (0, 1))
    candidate = (given[2] + reset * hidden[2]).apply("tanh")
    return [(state[0] - candidate) * keep + candidate]


_CELLS: dict[str, Cell] = {
    "lstm.input": _lstm,
    "gru.input": _gru,
    "rnn_tanh.input": lambda given, hidden, _: [(given + hidden).apply("tanh")],
    "rnn_relu.input": lambda given, hidden, _: [(given + hidden).at_least(0)],
}


@dataclass(frozen=True)
class _Layer:
    """One direction of one layer."""

    cell: Cell
    weights: Sequence[Tensor]  # For the input and the hidden state, their biases, a projection.
    has_biases: bool

    def run(self, x: Tensor, initial: list[Tensor], backwards: bool) -> list[Tensor]:
        """The last state, and then the hidden state of every step."""
        input_weight, hidden_weight, *rest = map(widen, self.weights)
        biases = [rest.pop(0) if self.has_biases else None for _ in range(2)]

        def step(state: Sequence[Tensor], rows: Sequence[Tensor]) -> list[Tensor]:
            state = self.cell(rows[0], linear(state[0], hidden_weight, biases[1]), state)
            hidden = linear(state[0], rest[0], None) if rest else state[0]
            return [hidden, *state[1:], hidden]

        inputs = linear(x, input_weight, biases[0])
        outputs = x.builder.full((x.shape[0], *initial[0].shape), 0, x.dtype)
        return combine.loop_over([inputs], initial, [outputs], step, backwards=backwards)


def _recur(
    cell: Cell,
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

    x, finals = arrange.transpose(widen(x), order), []
    for first in range(0, layers * directions, directions):
        outputs = []
        for number in range(first, first + directions):
            layer = _Layer(cell, weights[number * each : (number + 1) * each], has_biases)
            state = [widen(arrange.pick(part, 0, number)) for part in parts]
            *final, output = layer.run(x, state, backwards=number > first)
            finals.append(final)
            outputs.append(output)
        x = arrange.concatenate(outputs, 2)
    states = [arrange.stack(part, 0) for part in zip(*finals, strict=True)]
    return [arrange.transpose(x, order), *states]


for _name, _cell in _CELLS.items():
    rule(_name)(functools.partial(_recur, _cell))

rule("tegula::recurrent")(lambda op, name, *arguments: _recur(_CELLS[name], op, *arguments))
