"""Rotary frequencies that depend on the length of the text.

transformers branches on the positions and keeps the outcome in the module, which cannot be traced.
Here they are computed from the argument `extent`, which also lets each chunk of a prompt have
those of the whole.
"""

import functools
from typing import Any

import torch


class Rotary:
    def __init__(self, model: Any) -> None:
        self.rescales_after: int | None = None
        self.rescales_once = False
        self.extent: torch.Tensor | None = None  # One more than the last position, while tracing.

        for module in model.modules():
            kind = getattr(module, "rope_type", None)
            if not isinstance(kind, str) or not (kind == "longrope" or "dynamic" in kind):
                continue
            config = module.config
            self.rescales_once = kind == "longrope"
            self.rescales_after = config.max_position_embeddings
            if self.rescales_once:
                original = getattr(config, "original_max_position_embeddings", None)
                self.rescales_after = original or config.max_position_embeddings
            module.rope_type = "default"
            module.forward = functools.partial(self._forward, module, module.forward)

    def _frequencies(self, module: Any) -> torch.Tensor:
        assert self.extent is not None and self.rescales_after is not None
        compute = functools.partial(module.rope_init_fn, module.config, "cpu")
        if self.rescales_once:
            rescaled = compute(seq_len=self.rescales_after + 1)[0]
        else:
            rescaled = compute(seq_len=self.extent)[0]
        return torch.where(self.extent > self.rescales_after, rescaled, module.inv_freq)

    def _forward(self, module: Any, forward: Any, *args: Any, **kwargs: Any) -> Any:
        usual = module.inv_freq
        module.inv_freq = self._frequencies(module)
        try:
            return forward(*args, **kwargs)
        finally:
            module.inv_freq = usual
