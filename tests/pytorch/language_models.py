"""Tiny seeded language models of transformers, and their comparison with compiled ones."""

from pathlib import Path
from typing import Any

import torch
import transformers

import tegula.transformers.export  # noqa: F401 (Else each forked compile would import it again.)

VOCABULARY = 96
WINDOW = 6

_USUAL = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "bos_token_id": 1,
    "eos_token_id": None,
    "pad_token_id": 0,
}
_MIXED = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LONG_ROPE = {"type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [2.0] * 4}
_UNGROUPED = {"num_key_value_heads": ..., "head_dim": ...}

# A name is the model type, and perhaps a word for the variant. `...` leaves a usual setting out.
ARCHITECTURES: dict[str, dict[str, Any]] = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": {**_EXPERTS, "norm_topk_prob": True},
    "gemma3_text": _MIXED,
    "phi3": {"sliding_window": WINDOW},
    "mistral": {"sliding_window": WINDOW},
    "gpt2": _UNGROUPED,
    "opt": {"ffn_dim": 64, "word_embed_proj_dim": 16},
    "gpt2 scaled": {**_UNGROUPED, "scale_attn_by_inverse_layer_idx": True},
    "llama dynamic": {
        "max_position_embeddings": 16,
        "rope_scaling": {"rope_type": "dynamic", "factor": 4.0},
    },
    "phi3 longrope": {"original_max_position_embeddings": 16, "rope_scaling": _LONG_ROPE},
    "gemma2": {**_MIXED, "attn_logit_softcapping": 0.1},
    "gpt_neox": _UNGROUPED,
    "gptj": {**_UNGROUPED, "rotary_dim": 4},
    "falcon": _UNGROUPED,
    "falcon alibi": {**_UNGROUPED, "alibi": True, "multi_query": False},
    "bloom": _UNGROUPED,
    "mpt": {**_UNGROUPED, "max_seq_len": 64},
    "olmo2": {},
    "stablelm": {},
    "granite": {"attention_multiplier": 0.2, "logits_scaling": 2.0},
    "cohere2": _MIXED,
    "phi": {},
    "starcoder2": {"sliding_window": WINDOW},
    "gpt_bigcode": _UNGROUPED,
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": {**_EXPERTS, "shared_expert_intermediate_size": 32},
    "olmoe": _EXPERTS,
    "gpt_oss": {**_MIXED, "num_local_experts": 4, "num_experts_per_tok": 2},
    "granitemoe": {"num_local_experts": 4},
    "deepseek_v3": {
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "n_group": 2,
        "topk_group": 1,
        "first_k_dense_replace": 1,
        "num_key_value_heads": 4,
        "kv_lora_rank": 16,
        "q_lora_rank": 16,
        "v_head_dim": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 4,
    },
}


def seeded(config: Any, auto_class: str = "AutoModelForCausalLM") -> Any:
    """With weights so large that the tokens depend on all of the context, and no zero bias."""
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_config(config, attn_implementation="eager")
    for parameter in model.requires_grad_(False).parameters():
        if parameter.ndim > 1:
            parameter.normal_(std=parameter.shape[-1] ** -0.5)
        else:
            parameter.add_(torch.randn_like(parameter) / 8)
    return model.eval()


def tiny(name: str, folder: Path, **changes: Any) -> Any:
    """Also saves it."""
    settings = _USUAL | ARCHITECTURES.get(name, {}) | changes
    settings = {key: value for key, value in settings.items() if value is not ...}
    model = seeded(transformers.AutoConfig.for_model(name.split()[0], **settings))
    model.save_pretrained(folder)
    return model


def prompts(*lengths: int) -> dict[str, torch.Tensor]:
    """Padded on the left."""
    shape, generator = (len(lengths), max(lengths)), torch.Generator().manual_seed(sum(lengths))
    mask = (torch.arange(shape[1]) >= shape[1] - torch.tensor(lengths)[:, None]).long()
    ids = torch.randint(3, VOCABULARY, shape, generator=generator)
    return {"input_ids": ids * mask, "attention_mask": mask}


def check_generation(compiled: Any, model: Any, **options: Any) -> torch.Tensor:
    """Compares the tokens and each step's logits, and gives the tokens."""
    options = {
        "max_new_tokens": 8,
        "return_dict_in_generate": True,
        "output_logits": True,
    } | options
    torch.manual_seed(1)
    expected = model.generate(**options)
    torch.manual_seed(1)
    actual = compiled.generate(**options)
    torch.testing.assert_close(actual.logits, expected.logits, atol=2e-4, rtol=1e-3)
    assert actual.sequences.tolist() == expected.sequences.tolist()
    return actual.sequences
