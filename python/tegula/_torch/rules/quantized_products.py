"""Products with quantized weights that PyTorch has as one op."""

from collections.abc import Callable

import torch

from tegula._torch import arrange, combine
from tegula._torch.arrange import narrow, pick, reshape, transpose
from tegula._torch.builder import Tensor, elementwise
from tegula._torch.combine import dot, widen
from tegula._torch.rules.quantization import dequantize, per_channel, requantize_dynamically
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import require_static

_INT4_ZERO = 8  # The code whose weight is its group's offset.


@rule("_weight_int8pack_mm")
def _int8_product(op: Op, x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    return dot(widen(x), dequantize(codes, scales, None, per_channel(codes, 0)), (1, 1))


def _as_packed(numbers: torch.Tensor) -> torch.Tensor:
    """A matrix of numbers, in the order in which PyTorch would pack as many 4-bit codes."""
    moved = torch.zeros(numbers.numel(), dtype=torch.int64)
    for shift in range(0, int(numbers.max()).bit_length(), 4):
        digits = (numbers >> shift & 15).int()
        packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(digits, 1)
        moved |= torch.stack([packed & 15, packed >> 4], -1).flatten().long() << shift
    return moved


def _unpack_int4(packed: Tensor) -> Tensor:
    """PyTorch packs rows in blocks, each of which has a column after another. The size of a block
    and the order of its rows depend on the CPU, so they are read off two packed columns."""
    rows, depth = int(packed.shape[0]), 2 * packed.shape[1]
    probe = _as_packed(torch.arange(2 * rows).view(rows, 2))
    block_rows = int((probe % 2).argmax())

    halves = [packed & 15, elementwise("shift_right_logical", packed, 4)]
    codes, parts = arrange.flatten(arrange.stack(halves, 2)), []
    whole, rest = divmod(rows, block_rows)
    for first, blocks, size in (0, whole, block_rows), (rows - rest, 1, rest):
        if size:
            part = narrow(codes, 0, first * depth, blocks * size * depth)
            part = transpose(reshape(part, (blocks, depth, size)), [0, 2, 1])
            order = packed.builder.constant(probe[2 * first :][:size].argsort())
            parts.append(reshape(arrange.take(part, 1, order), (blocks * size, depth)))
    return arrange.concatenate(parts, 0)


@rule("_weight_int4pack_mm_for_cpu")
def _int4_product(op: Op, x: Tensor, packed: Tensor, group_size: int, factors: Tensor) -> Tensor:
    """`factors` has a scale and an offset for each group and row."""
    require_static([*packed.shape, group_size], "the sizes of packed weights")
    codes = (_unpack_int4(packed).to(torch.int8) - _INT4_ZERO).to(torch.int4)
    rows, depth = codes.shape
    grouped = reshape(codes, (rows, depth // group_size, group_size)).to(torch.float32)
    scales, offsets = (
        widen(pick(factors, 2, part)).broadcast(grouped.shape, [1, 0]) for part in range(2)
    )
    return dot(widen(x), reshape(grouped * scales + offsets, codes.shape), (1, 1))


def _lstm_step(inputs: Tensor, recalled: Tensor, _: Tensor, cell: Tensor) -> list[Tensor]:
    write, keep, news, read = _gates(inputs + recalled, 4)
    cell = keep.apply("logistic") * cell + write.apply("logistic") * news.apply("tanh")
    return [read.apply("logistic") * cell.apply("tanh"), cell]


def _gru_step(inputs: Tensor, recalled: Tensor, hidden: Tensor) -> list[Tensor]:
    ours, theirs = _gates(inputs, 3), _gates(recalled, 3)
    reset, keep = ((ours[gate] + theirs[gate]).apply("logistic") for gate in range(2))
    news = (ours[2] + reset * theirs[2]).apply("tanh")
    return [(hidden - news) * keep + news]


def _gates(x: Tensor, count: int) -> list[Tensor]:
    width = x.shape[1] // count
    return [narrow(x, 1, gate * width, width) for gate in range(count)]


_STEPS: dict[str, Callable[..., list[Tensor]]] = {
    "lstm": _lstm_step,
    "gru": _gru_step,
    "rnn_tanh": lambda inputs, recalled, _: [(inputs + recalled).apply("tanh")],
    "rnn_relu": lambda inputs, recalled, _: [(inputs + recalled).at_least(0)],
}


@rule("tegula::quantized_steps")
def _recur(
    op: Op,
    cell: str,
    inputs: Tensor,
    initial: list[Tensor],
    weight: Tensor,
    bias: Tensor | None,
    reduces_range: bool | None,
    is_backward: bool,
) -> list[Tensor]:
    """The compiler's own recurrent layers do not quantize their state at each step."""
    builder, length = op.builder, inputs.shape[0]

    def step(inputs: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden = state[0]
        seen = hidden if reduces_range is None else requantize_dynamically(hidden, reduces_range)
        recalled = dot(seen, weight, (1, 1))
        return _STEPS[cell](inputs, recalled if bias is None else recalled + bias, *state)

    def body(count: Tensor, outputs: Tensor, *state: Tensor) -> list[Tensor]:
        time = builder.tensor(length - 1, torch.int64) - count if is_backward else count
        new = step(arrange.take(inputs, 0, time), list(state))
        return [count + 1, arrange.overwrite(outputs, arrange.unsqueeze(new[0], 0), 0, time), *new]

    if length == 1:
        final = step(pick(inputs, 0, 0), initial)
        return [final[0], *final]
    start = [builder.tensor(0, torch.int64), builder.full(op.shape, 0, op.dtype), *initial]
    return combine.loop(start, lambda count, *_: [count < length], body)[1:]
