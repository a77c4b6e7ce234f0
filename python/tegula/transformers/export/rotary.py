"""Rotary frequencies that depend on the length of the text.

transformers branches on the positions and keeps the outcome in the module, which cannot be traced.
Here they are computed from the argument `extent`, which also lets each chunk of a prompt have
those of the whole.
"""

import functools
from typing import Any

import torch
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from tegula._errors import InputError


def _follows_length(kind: Any) -> bool:
    return isinstance(kind, str) and (kind == "longrope" or "dynamic" in kind)


def _original_length(config: Any) -> int:
    name = "original_max_position_embeddings"
    length = getattr(config, "rope_parameters", {}).get(name) or getattr(config, name, None)
    return int(length or config.max_position_embeddings)


class Rotary:
    def __init__(self, model: Any) -> None:
        self.rescales_after: int | None = None
        self.rescales_once = False
        self.extent: torch.Tensor | None = None  # One more than the last position, while tracing.

        for module in model.modules():
            kind: Any = getattr(module, "rope_type", None)
            if isinstance(kind, dict) and any(map(_follows_length, kind.values())):
                raise InputError(
                    f"{type(model).__name__}: rotary frequencies that follow both the length and "
                    "the kind of layer are not supported"
                )
            if not _follows_length(kind):
                continue
            config = module.config
            self.rescales_once = kind == "longrope"
            self.rescales_after = config.max_position_embeddings
            if self.rescales_once:
                self.rescales_after = _original_length(config)
            module.rope_type = "default"
            module.forward = functools.partial(self._forward, module, kind, module.forward)

    def _frequencies(self, module: Any, kind: str) -> torch.Tensor:
        assert self.extent is not None and self.rescales_after is not None
        compute = functools.partial(ROPE_INIT_FUNCTIONS[kind], module.config, "cpu")
        if self.rescales_once:
            rescaled = compute(seq_len=self.rescales_after + 1)[0]
        else:
            rescaled = compute(seq_len=self.extent)[0]
        return torch.where(self.extent > self.rescales_after, rescaled, module.inv_freq)

    def _forward(self, module: Any, kind: str, forward: Any, *args: Any, **kwargs: Any) -> Any:
        usual = module.inv_freq
        module.inv_freq = self._frequencies(module, kind)
        try:
            return forward(*args, **kwargs)
        finally:
            module.inv_freq = usual
