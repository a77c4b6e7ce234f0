"""Greedy search and sampling, with the results of transformers' own loop and far less Python.

That one spends a dozen tensor ops on each token's bookkeeping. Here PyTorch runs only for logits
processors, sampling, and the stopping criteria that are not about the length or the last token.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import transformers

from tegula.transformers._history import Array, History

# They depend on neither the numbers of the tokens nor those that are out.
_BLIND_FILTERS = transformers.TopPLogitsWarper, transformers.MinPLogitsWarper


class _Stopping:
    def __init__(self, criteria: Sequence[Any]) -> None:
        self.pads_finished = any(hasattr(each, "eos_token_id") for each in criteria)
        self._ends: set[int] = set()
        self._lengths: list[int] = []
        self._others = transformers.StoppingCriteriaList()
        for each in criteria:
            if type(each) is transformers.MaxLengthCriteria:
                self._lengths.append(each.max_length)
            elif type(each) is transformers.EosTokenCriteria:
                self._ends.update(each.eos_token_id.reshape(-1).tolist())
            else:
                self._others.append(each)

    def stopped(self, sequences: Array, scores: Any) -> list[bool]:
        is_full = bool(self._lengths) and sequences.shape[1] >= min(self._lengths)
        stopped = [is_full or token in self._ends for token in sequences[:, -1].tolist()]
        if not self._others:
            return stopped
        others = self._others(torch.from_numpy(sequences), scores).tolist()
        return [ours or bool(theirs) for ours, theirs in zip(stopped, others, strict=True)]


class _Processing:
    """Once all but the k best tokens are out, filters that sort see only those that are left."""

    def __init__(self, processors: Sequence[Any]) -> None:
        count = len(processors)
        while count and type(processors[count - 1]) in _BLIND_FILTERS:
            count -= 1
        if not count or type(processors[count - 1]) is not transformers.TopKLogitsWarper:
            count = len(processors)
        self._on_all = transformers.LogitsProcessorList(processors[:count])
        self._on_the_best = processors[count:]

    def __call__(self, sequences: Array, logits: Array) -> Array:
        if not self._on_all:
            return logits
        so_far = torch.from_numpy(sequences)
        scores: Array = self._on_all(so_far, torch.from_numpy(logits)).numpy()
        if self._on_the_best:
            tokens = np.flatnonzero((scores != -np.inf).any(0))
            best = torch.from_numpy(scores[:, tokens])
            for processor in self._on_the_best:
                best = processor(so_far, best)
            scores[:, tokens] = best.numpy()
        return scores


def decode(
    history: History,
    prompt: torch.Tensor,
    logits: Array,
    processors: Any,
    criteria: Sequence[Any],
    config: Any,
    streamer: Any,
) -> dict[str, Any]:
    """Goes on from the logits of a prompt that `history` has read. Gives the output's fields."""
    process, stopping = _Processing(processors), _Stopping(criteria)
    batch, length = prompt.shape
    sequences = np.empty((batch, history.tokens.shape[1]), np.int64)
    sequences[:, :length] = prompt.numpy()
    is_finished = [False] * batch
    all_scores: Any = () if config.return_dict_in_generate and config.output_scores else None
    all_logits: Any = () if config.return_dict_in_generate and config.output_logits else None

    while True:
        history.require_room(length + 1)
        scores = logits[:, -1]
        if all_logits is not None:
            all_logits += (torch.tensor(scores),)
        scores = process(sequences[:, :length], scores)
        if all_scores is not None:
            all_scores += (torch.tensor(scores),)

        if config.do_sample:
            tokens = torch.multinomial(torch.from_numpy(scores).softmax(-1), 1).numpy()[:, 0]
        else:
            tokens = scores.argmax(-1)
        tokens = history.processes.first(tokens)
        if stopping.pads_finished and any(is_finished):
            tokens[is_finished] = int(config._pad_token_tensor)
        sequences[:, length] = tokens
        length += 1
        if streamer is not None:
            streamer.put(torch.from_numpy(tokens))

        stopped = stopping.stopped(sequences[:, :length], all_scores)
        is_finished = [old or new for old, new in zip(is_finished, stopped, strict=True)]
        if all(is_finished):
            break
        logits = history.step(tokens)

    if streamer is not None:
        streamer.end()
    result = torch.tensor(sequences[:, :length])
    return {"sequences": result, "scores": all_scores, "logits": all_logits}
