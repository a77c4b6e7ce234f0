"""The loss of connectionist temporal classification, which also scores a transcript.

PyTorch reads the lengths as it traces, so an op of our own, which is never run, stands in for it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tegula._torch.derived.checks import require

torch.library.define(
    "tegula::ctc", "(Tensor scores, Tensor may_skip, Tensor lengths, Tensor ends) -> Tensor"
)
torch.library.register_fake("tegula::ctc", lambda scores, *_: scores.new_empty(scores.shape[1]))


def _rows_of(targets: Tensor, lengths: Tensor) -> Tensor:
    """The targets may be given one after another. Each row is then as long as they all are."""
    if targets.ndim == 2:
        return targets
    require(lengths.sum() == targets.shape[0], "the lengths do not add up to that of the targets")
    places = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(targets.shape[0])
    return targets[places.clamp(max=targets.shape[0] - 1)]


def _loss(
    _: Any,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """An alignment passes through states: each label, with a blank on either side."""
    frames = log_probs if log_probs.ndim == 3 else log_probs[:, None]
    times, counts = (torch.as_tensor(x).long().flatten() for x in (input_lengths, target_lengths))
    labels = _rows_of(targets.long() if log_probs.ndim == 3 else targets.long().view(1, -1), counts)
    require((times >= 0) & (times <= frames.shape[0]), "the length of an input is out of range")
    require((counts >= 0) & (counts <= labels.shape[1]), "the length of a target is out of range")

    labels = torch.where(torch.arange(labels.shape[1]) < counts[:, None], labels, blank)
    pairs = torch.stack([labels, torch.full_like(labels, blank)], 2)
    states = functional.pad(pairs.flatten(1), (1, 0), value=blank)
    may_skip = states != functional.pad(states, (2, 0), value=blank)[:, :-2]
    scores = frames.gather(2, states.expand(frames.shape[0], -1, -1))
    losses: Tensor = -torch.ops.tegula.ctc(scores, may_skip, times, 2 * counts)

    losses = torch.where(losses == torch.inf, 0, losses) if zero_infinity else losses
    reduced = {"mean": (losses / counts.clamp(min=1)).mean(), "sum": losses.sum()}
    return {"none": losses.view(log_probs.shape[1:-1]), **reduced}[reduction]


SUBSTITUTES: dict[Any, Callable[..., Any]] = {functional.ctc_loss: _loss}
