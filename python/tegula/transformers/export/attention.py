"""The attention and the masks that a model is traced with, through transformers' own interfaces.

A layer gets `scaled_dot_product_attention`, with its heads of keys not repeated, if that gives
what the model's own eager code does on a trial. With a soft cap, sinks or anything else, and in a
model without the interface, the eager code is traced.
"""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from torch.utils._python_dispatch import _disable_current_modes

from tegula._errors import InputError
from tegula.transformers.export.cache import TracedCache

_NAME = "tegula"
_TRIAL_TOKENS = 8


def _additive(mask: torch.Tensor | None) -> torch.Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, 0.0, torch.finfo(torch.float32).min)


def _eager_attention_of(module: torch.nn.Module) -> Callable[..., Any]:
    for base in type(module).__mro__:
        if eager := getattr(sys.modules[base.__module__], "eager_attention_forward", None):
            return eager  # type: ignore[no-any-return]
    raise InputError(f"{type(module).__name__} has no eager_attention_forward beside it")


def _plain(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: Any, scaling: float | None
) -> torch.Tensor:
    return torch.nn.functional.scaled_dot_product_attention(
        query, key, value, mask, scale=scaling, enable_gqa=query.shape[1] != key.shape[1]
    ).transpose(1, 2)


def _is_plain(module: Any, operands: list[torch.Tensor], is_masked: bool, options: Any) -> bool:
    """Large scores show a soft cap, and small ones a sink or another scale."""
    generator = torch.Generator().manual_seed(0)
    shapes = [(1, int(x.shape[1]), _TRIAL_TOKENS, int(x.shape[3])) for x in operands]
    query, key, value = (torch.randn(shape, generator=generator) for shape in shapes)
    query = torch.cat([query * 0.3, query * 300])
    key, value = key.repeat(2, 1, 1, 1), value.repeat(2, 1, 1, 1)
    mask = torch.ones(2, 1, _TRIAL_TOKENS, _TRIAL_TOKENS).tril().bool() if is_masked else None

    try:
        own = _eager_attention_of(module)(module, query, key, value, _additive(mask), **options)[0]
        plain = _plain(query, key, value, mask, options.get("scaling"))
        return type(own) is torch.Tensor and bool(torch.allclose(own, plain, atol=1e-3))
    except (RuntimeError, AssertionError):  # It reads a parameter or another traced tensor.
        return False


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    with _disable_current_modes():
        is_plain = _is_plain(module, [query, key, value], attention_mask is not None, options)
    if not is_plain:
        eager = _eager_attention_of(module)
        return eager(module, query, key, value, _additive(attention_mask), **options)[0], None

    if attention_mask is not None:
        attention_mask = attention_mask[..., : key.shape[2]]
    return _plain(query, key, value, attention_mask, options.get("scaling")).contiguous(), None


def _query_positions(options: Mapping[str, Any]) -> torch.Tensor:
    if "q_length" not in options:  # transformers 4.
        return options["cache_position"]
    return torch.arange(options["q_length"]) + options.get("q_offset", 0)


def _mask(
    batch_size: int,
    kv_length: int,
    mask_function: Callable[..., torch.Tensor],
    attention_mask: torch.Tensor | None = None,
    local_size: int | None = None,
    **options: Any,
) -> torch.Tensor | None:
    """Asks the model's own rule about the position that each slot of the cache holds."""
    if options.get("allow_is_bidirectional_skip") and attention_mask is None and not local_size:
        return None
    if (cache := TracedCache.of_length(kv_length)) is None:
        keys, is_ring = torch.arange(kv_length), False
    else:
        keys, is_ring = cache.key_positions(local_size)

    queries = _query_positions(options)
    rows, head = torch.arange(batch_size)[:, None, None, None], torch.zeros((), dtype=torch.int64)
    mask = mask_function(rows, head, queries[None, None, :, None], keys[None, None, None])
    if attention_mask is not None:
        is_token = attention_mask.index_select(1, keys) if is_ring else attention_mask
        mask = mask & is_token[:, None, None, :]
    return mask.expand(batch_size, 1, queries.shape[0], keys.shape[0])


def install(model: Any) -> None:
    transformers.AttentionInterface.register(_NAME, _attention)
    transformers.AttentionMaskInterface.register(_NAME, _mask)
    for part in model.modules():
        is_model = isinstance(part, transformers.PreTrainedModel)
        if is_model and hasattr(sys.modules[type(part).__module__], "eager_attention_forward"):
            part.config._attn_implementation = _NAME
