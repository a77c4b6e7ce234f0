"""The twins of the published models, which are those of `transformers`."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import (
    BertModel,
    GPT2LMHeadModel,
    LlamaForCausalLM,
    ResNetForImageClassification,
    T5ForConditionalGeneration,
    ViTForImageClassification,
    WhisperModel,
)
from transformers.integrations import sdpa_attention


def causal_mask(cache_position: Tensor, dtype: torch.dtype, **_: Any) -> Tensor:
    visible = cache_position[:, None] >= cache_position
    return torch.where(visible, 0, torch.finfo(dtype).min)[None, None]


# The stock masks are built with vmap, which cannot be traced. The causal models here have no
# padding, so fused attention needs no mask at all, and can skip what it hides.
transformers.AttentionMaskInterface.register("sdpa", lambda **_: None)
transformers.AttentionMaskInterface.register("eager", causal_mask)
# With grouped keys left unrepeated, neither PyTorch nor ONNX Runtime uses its fused CPU kernel.
sdpa_attention.use_gqa_in_sdpa = lambda *_: False


def load(model_class: Any, repository: str, **options: Any) -> Any:
    return model_class.from_pretrained(repository, dtype=torch.float32, **options)


def load_gpt2(repository: str, attention: str) -> Any:
    gelu = (
        "gelu_pytorch_tanh"  # The same function as the checkpoint names, in one op and not eight.
    )
    return load(
        GPT2LMHeadModel, repository, attn_implementation=attention, activation_function=gelu
    )


class FirstResult(nn.Module):
    """Calls a model with positional arguments and returns a plain tensor, as exporters want."""

    def __init__(self, model: Any, *argument_names: str, **options: Any) -> None:
        super().__init__()
        self.model, self.argument_names, self.options = model, argument_names, options

    def forward(self, *arguments: Tensor) -> Any:
        named = dict(zip(self.argument_names, arguments, strict=True))
        return self.model(**named, **self.options, return_dict=False)[0]


class Cache:
    """Keys and values that are updated in place, unless they are one place short."""

    def __init__(self, position: Tensor, tensors: tuple[Tensor, ...], grows: bool) -> None:
        self.position, self.tensors, self.grows = position, tensors, grows

    def update(self, key: Tensor, value: Tensor, layer: int, *_: Any) -> list[Tensor]:
        pairs = zip(self.tensors[2 * layer : 2 * layer + 2], (key, value), strict=True)
        if self.grows:
            return [torch.cat([past, entry], dim=2) for past, entry in pairs]
        return [past.index_copy_(2, self.position, entry) for past, entry in pairs]


class Gpt2Decode(nn.Module):
    """The step that fills the cache's last place, so it needs no mask."""

    def __init__(self, repository: str, attention: str) -> None:
        super().__init__()
        self.model = load_gpt2(repository, attention)
        self.grows = False

    def split_inputs(self, token: Tensor, position: Tensor, cache: Tensor, grows: bool) -> Any:
        """Gives each layer's keys and values an argument. `grows` is ONNX's past and present."""
        self.grows = grows
        tensors = (cache[..., :-1, :] if grows else cache).flatten(0, 1)
        return [token, position[None], *(tensor.contiguous().clone() for tensor in tensors)]

    def forward(self, token: Tensor, position: Tensor, *tensors: Tensor) -> Any:
        body, cache = self.model.transformer, Cache(position, tensors, self.grows)
        x = (body.wte(token) + body.wpe(position))[None]
        for block in body.h:
            x = block(x, past_key_values=cache)[0]
        return self.model.lm_head(body.ln_f(x[0]))


def gpt2_prefill(repository: str, attention: str) -> nn.Module:
    return FirstResult(load_gpt2(repository, attention), "input_ids", use_cache=False)


def bert(repository: str, attention: str) -> nn.Module:
    model = load(BertModel, repository, attn_implementation=attention, add_pooling_layer=False)
    return FirstResult(model, "input_ids", "attention_mask")


def resnet(repository: str, attention: str) -> nn.Module:
    return FirstResult(load(ResNetForImageClassification, repository), "pixel_values")


def t5(repository: str, attention: str) -> nn.Module:
    model = load(T5ForConditionalGeneration, repository)
    return FirstResult(model, "input_ids", "decoder_input_ids", use_cache=False)


def vit(repository: str, attention: str) -> nn.Module:
    model = load(ViTForImageClassification, repository, attn_implementation=attention)
    return FirstResult(model, "pixel_values")


def llama(repository: str, attention: str) -> nn.Module:
    model = load(LlamaForCausalLM, repository, attn_implementation=attention)
    return FirstResult(model, "input_ids", use_cache=False)


def whisper_encoder(repository: str, attention: str) -> nn.Module:
    model = load(WhisperModel, repository, attn_implementation=attention)
    return FirstResult(model.encoder, "input_features")


TWINS: dict[str, Callable[[str, str], nn.Module]] = {
    "gpt2-prefill": gpt2_prefill,
    "gpt2-decode": Gpt2Decode,
    "bert-base": bert,
    "bert-large": bert,
    "resnet-50": resnet,
    "t5-small": t5,
    "vit-base": vit,
    "llama-135m": llama,
    "whisper-tiny": whisper_encoder,
}
