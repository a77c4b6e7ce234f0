"""Decompositions of the fused transformer ops that eager PyTorch, and so torch.compile, picks."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor]:
    """A mask hides what is not zero in it. One of type 1 has a row for each sequence."""
    parts = zip((query, key, value), in_weight.split(width), in_bias.split(width), strict=True)
    queries, keys, values = (
        functional.linear(*part).unflatten(-1, (heads, width // heads)).transpose(1, 2)
        for part in parts
    )
    scores = queries @ keys.mT * (width // heads) ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == 1 and mask.ndim == 2 else mask
        scores = scores.masked_fill(hidden != 0, -torch.inf)

    weights = scores.softmax(-1)
    result = functional.linear((weights @ values).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if average_attn_weights else weights


def _encoder_layer(x: Tensor, *arguments: Any) -> Tensor:
    attention, (uses_gelu, norms_first, epsilon) = arguments[:6], arguments[6:9]
    first_norm, second_norm, grow, shrink = (arguments[at : at + 2] for at in range(9, 17, 2))
    mask, mask_type = (*arguments[17:], None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        operands: list[Any] = [x, x, x, *attention, mask, False, False, mask_type]
        return _attention(*operands)[0]

    def feed_forward(x: Tensor) -> Tensor:
        activate = functional.gelu if uses_gelu else functional.relu
        return functional.linear(activate(functional.linear(x, *grow)), *shrink)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norms_first:
            x = x + block(functional.layer_norm(x, x.shape[-1:], *norm, epsilon))
        else:
            x = functional.layer_norm(x + block(x), x.shape[-1:], *norm, epsilon)
    return x


DECOMPOSITIONS = {
    torch.ops.aten._native_multi_head_attention.default: _attention,
    torch.ops.aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
