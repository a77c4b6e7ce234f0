"""Where the `generate` of transformers 5 differs from that of 4, as a compiled model meets it."""

import dataclasses
import inspect
from typing import Any

import torch
import transformers
from transformers.generation import GenerationMixin
from transformers.modeling_outputs import CausalLMOutputWithPast

_OUTPUT_FIELDS = {field.name for field in dataclasses.fields(CausalLMOutputWithPast)}

# What arguments and outputs call the cache.
CACHE = "cache" if "cache" in _OUTPUT_FIELDS else "past_key_values"

# Whether a cache's `crop(0)` takes no tokens off. Else it leaves none.
CROPS_BY_COUNT = "tokens_to_remove" in inspect.signature(transformers.Cache.crop).parameters

# Whether a new token's position follows the last one's. Else it counts the tokens before it.
CONTINUES_POSITIONS = hasattr(GenerationMixin, "_prepare_position_ids_for_generation")


def read_prompt(model: Any, ids: torch.Tensor, config: Any, keywords: dict[str, Any]) -> Any:
    """The output of the first step of `generate`."""
    if hasattr(model, "_prefill"):
        return model._prefill(ids, config, keywords | {"use_cache": True})
    keywords = model._get_initial_cache_position(ids.shape[1], model.device, keywords)
    return model(**model.prepare_inputs_for_generation(ids, **keywords) | {"use_cache": True})
