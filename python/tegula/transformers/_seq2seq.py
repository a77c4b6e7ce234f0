"""A model with an encoder, such as T5 or Whisper."""

import functools
import weakref
from typing import Any

import numpy as np
import torch
import transformers
from transformers.generation import GenerateEncoderDecoderOutput, GenerationMixin
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from tegula._errors import InputError
from tegula._module import Module
from tegula.transformers._description import Description
from tegula.transformers._history import History
from tegula.transformers._model import CausalModel, as_matrix, refuse_others
from tegula.transformers._releases import CACHE

_IGNORED_LABEL = -100


class _Encoder:
    """What `get_encoder` gives."""

    def __init__(self, model: "Seq2SeqModel") -> None:
        self._model = weakref.proxy(model)
        self.main_input_name = model.main_input_name

    def forward(
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        input_features: Any = None,
        **others: Any,
    ) -> BaseModelOutput:
        refuse_others(others)
        model = self._model
        if self.main_input_name == "input_features":
            features = input_ids if input_features is None else input_features
            inputs = [np.asarray(features, np.float32)]
        else:
            tokens = model._tokens("input_ids", input_ids)
            if tokens.shape[1] > model.max_length:
                raise InputError(
                    f"{tokens.shape[1]} tokens do not fit in the model's max_length of "
                    f"{model.max_length}"
                )
            inputs = [tokens.astype(np.int64), _mask_for(attention_mask, tokens.shape)]
        model.processes.compare(*inputs)
        return BaseModelOutput(last_hidden_state=torch.from_numpy(model.module["encode"](*inputs)))

    __call__ = forward


def _mask_for(mask: Any, shape: tuple[int, ...]) -> Any:
    return np.ones(shape, np.bool_) if mask is None else as_matrix("attention_mask", mask) != 0


class Seq2SeqModel(CausalModel):
    _output_class = GenerateEncoderDecoderOutput

    def __init__(self, module: Module, description: Description, config: Any) -> None:
        super().__init__(module, description, config)
        self.main_input_name = module["encode"].arguments[0].name
        self.encoder = _Encoder(self)

    def get_encoder(self) -> _Encoder:
        return self.encoder

    def _attend(self, history: History, encoded: Any, mask: Any) -> None:
        encoded = np.asarray(encoded.detach(), np.float32)
        if len(encoded) != history.batch:
            raise InputError(f"the encoder has a batch of {len(encoded)}, not {history.batch}")
        has_mask = self.main_input_name == "input_ids"
        masks = [_mask_for(mask, encoded.shape[:2])] if has_mask else []
        self.processes.compare(encoded, *masks)
        history.attend_to(encoded, masks)

    def _shifted(self, labels: torch.Tensor) -> torch.Tensor:
        starts = torch.full_like(labels[:, :1], self.config.decoder_start_token_id)
        tokens = torch.cat([starts, labels[:, :-1]], dim=1)
        return tokens.masked_fill(tokens == _IGNORED_LABEL, self.config.pad_token_id)

    def forward(  # type: ignore[override]
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        decoder_input_ids: Any = None,
        decoder_attention_mask: Any = None,
        decoder_position_ids: Any = None,
        encoder_outputs: Any = None,
        past_key_values: Any = None,
        input_features: Any = None,
        labels: Any = None,
        use_cache: bool | None = None,
        logits_to_keep: Any = 0,
        cache: Any = None,
        **others: Any,
    ) -> Any:
        refuse_others(others)
        if decoder_input_ids is None and labels is not None:
            decoder_input_ids = self._shifted(labels)
        tokens = self._tokens("decoder_input_ids", decoder_input_ids)
        if encoder_outputs is None:
            encoder_outputs = self.encoder(input_ids, attention_mask, input_features)

        cache = self._cache_for(len(tokens), cache, past_key_values)
        if cache.history.length == 0:
            self._attend(cache.history, encoder_outputs[0], attention_mask)
        logits = self._read(
            cache.history, tokens, decoder_attention_mask, decoder_position_ids, logits_to_keep
        )

        loss = None
        if labels is not None:
            loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels)
        return Seq2SeqLMOutput(
            loss=loss,
            logits=logits,
            encoder_last_hidden_state=encoder_outputs[0],
            **{CACHE: None if use_cache is False else cache},
        )


class _WithOwnGenerate:
    """For a model whose `generate` wraps the usual one, as Whisper's does."""

    _description: Description
    config: Any

    @functools.cached_property
    def model(self) -> Any:
        """That asks the layers for their strides."""
        with torch.device("meta"):
            whole = getattr(transformers, self._description.architecture)(self.config)
        return whole.base_model


class _WithoutCacheInOutput(Seq2SeqModel):
    """Such a `generate` would take the cache apart into tensors, for each sequence."""

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        output = super().generate(*args, **kwargs)
        if isinstance(output, torch.Tensor):
            return output
        return type(output)(**{k: v for k, v in output.items() if k != CACHE})


def seq2seq_bases(architecture: str) -> tuple[type, ...]:
    """Those of the class of a compiled model of this architecture."""
    mixins = [
        base
        for base in getattr(transformers, architecture, object).__mro__
        if issubclass(base, GenerationMixin)
        and base is not GenerationMixin
        and not issubclass(base, torch.nn.Module)
    ]
    return (_WithOwnGenerate, *mixins, _WithoutCacheInOutput) if mixins else (Seq2SeqModel,)
