"""The object that `from_pretrained` gives. transformers' own `generate` drives it."""

import contextlib
import inspect
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.generation import GenerateDecoderOnlyOutput, GenerationMixin, GenerationMode
from transformers.modeling_outputs import CausalLMOutputWithPast

from tegula._errors import InputError
from tegula._module import Module
from tegula.transformers import _decoding
from tegula.transformers._description import Description
from tegula.transformers._history import Array, History
from tegula.transformers._processes import Processes
from tegula.transformers._releases import CACHE, CROPS_BY_COUNT, read_prompt
from tegula.transformers._shared_files import in_turn, save_parameters

MODULE_NAME = "model.tgm"

# Keywords of transformers' models that change nothing here.
_IGNORED = {"cache_position", "return_dict", "num_items_in_batch"}


class CompiledCache(transformers.Cache):
    """What `past_key_values` is. While one is alive, no other call uses its history."""

    is_compileable = False

    def __init__(self, history: History) -> None:
        super().__init__(layers=[])
        self.history = history

    def __bool__(self) -> bool:
        return True

    def __deepcopy__(self, _: Any) -> "CompiledCache":
        return CompiledCache(self.history.copy())

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.history.length

    def reset(self) -> None:
        self.history.length = 0

    def crop(self, max_length: int) -> None:
        if max_length or not CROPS_BY_COUNT:
            self.history.length = len(range(self.history.length)[:max_length])

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.batch_select_indices(beam_idx)

    def batch_select_indices(self, indices: torch.Tensor) -> None:
        self.history.select(np.arange(self.history.batch)[np.asarray(indices)])

    def batch_repeat_interleave(self, repeats: int) -> None:
        self.history.select(np.arange(self.history.batch).repeat(repeats))


@contextlib.contextmanager
def _one_torch_thread() -> Iterator[None]:
    """After an op, PyTorch's other threads would spin on the cores that the next step needs."""
    count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def as_matrix(name: str, value: Any) -> Array:
    """Of tokens, positions or a mask."""
    array = np.asarray(value)
    if array.ndim != 2 or array.size == 0:
        raise InputError(
            f"{name}: expected the shape (batch, length) and a token, got {array.shape}"
        )
    if array.dtype.kind not in ("biuf" if name.endswith("mask") else "iu"):
        raise InputError(f"{name}: expected integers, got {array.dtype}")
    return array


def refuse_others(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in _IGNORED and value is not None and value is not False:
            raise InputError(f"{name} is not supported by a compiled model")


class CausalModel(torch.nn.Module, GenerationMixin):
    main_input_name = "input_ids"
    base_model_prefix = "model"
    device, dtype = torch.device("cpu"), torch.float32
    input_modalities = ("text",)
    _is_stateful = False
    _output_class = GenerateDecoderOnlyOutput
    _parameter_files: Sequence[Path] = ()  # Those that a split model has read its weights from.

    def __init__(self, module: Module, description: Description, config: Any) -> None:
        super().__init__()
        self.module, self._description, self.config = module, description, config
        self.generation_config = transformers.GenerationConfig.from_dict(
            description.generation_config | {"_from_model_config": False}
        )
        self.processes = Processes(module)
        self._lock = threading.Lock()
        self._latest: tuple[History, weakref.ref[CompiledCache]] | None = None
        self.eval()

    @property
    def max_length(self) -> int:
        """The most tokens of a prompt and its answer."""
        return self._description.max_length

    @property
    def tp_size(self) -> int | None:
        """How many processes it is split among."""
        return self._description.options.get("tp_size")

    @classmethod
    def can_generate(cls) -> bool:
        return True

    @classmethod
    def is_remote_code(cls) -> bool:
        return False

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Writes the compiled module and the configs, which `from_pretrained` reads as they are.

        A split model adds a copy of its weights' files. Any of its processes may call this, or all.
        """
        folder = Path(save_directory)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with in_turn(folder):
                self.config.to_json_file(folder / "config.json")
                self.generation_config.to_json_file(folder / "generation_config.json")
                save_parameters(self._parameter_files, folder / MODULE_NAME)
                self.module.save(folder / MODULE_NAME)
        except OSError as error:
            raise InputError(f"cannot write in {folder}: {error.strerror}") from None

    def reset_cache(self) -> None:
        """Frees the cache of the last call, so that the next computes all of its prompt."""
        self._latest = None

    def _new_cache(self, batch: int) -> CompiledCache:
        """It looks empty. If nobody holds the last one, it still has that one's tokens."""
        with self._lock:
            if self._latest and self._latest[1]() is None and self._latest[0].batch == batch:
                history = self._latest[0]
                history.length = 0
            else:
                history = History(self.module, self._description, batch)
            cache = CompiledCache(history)
            self._latest = history, weakref.ref(cache)
        return cache

    def _cache_for(self, batch: int, *by_each_name: Any) -> CompiledCache:
        if (given := next((each for each in by_each_name if each is not None), None)) is None:
            return self._new_cache(batch)
        if not isinstance(given, CompiledCache) or given.history.module is not self.module:
            raise InputError("past_key_values: expected None, or what this model has returned")
        if given.history.batch != batch:
            raise InputError(
                f"past_key_values: it has a batch of {given.history.batch}, not {batch}"
            )
        return given

    def _tokens(self, name: str, ids: Any) -> Array:
        tokens, count = as_matrix(name, ids), self._description.vocabulary_size
        if tokens.min() < 0 or tokens.max() >= count:
            stray = tokens[(tokens < 0) | (tokens >= count)][0]
            raise InputError(f"{name}: {stray} is not in the vocabulary of {count} tokens")
        return tokens

    def _read(self, history: History, tokens: Array, mask: Any, positions: Any, keep: Any) -> Any:
        """The logits of new tokens. `keep` counts the last ones, is 0 for all, or has indices."""
        (batch, count), past = tokens.shape, history.length
        mask = np.ones((batch, past + count)) if mask is None else as_matrix("attention_mask", mask)
        if mask.shape != (batch, past + count):
            expected = batch, past + count
            raise InputError(f"attention_mask: expected the shape {expected}, got {mask.shape}")
        if positions is None:
            positions = np.arange(past, past + count)[None]
        positions = as_matrix("position_ids", positions)
        if positions.shape not in (tokens.shape, (1, count)):
            raise InputError(
                f"position_ids: expected the shape {tokens.shape}, got {positions.shape}"
            )

        kept = min(keep, count) if isinstance(keep, int) and keep > 0 else count
        logits = torch.from_numpy(history.append(tokens, positions, mask != 0, kept))
        return logits if isinstance(keep, int) else logits[:, keep]

    def forward(
        self,
        input_ids: Any = None,
        attention_mask: Any = None,
        position_ids: Any = None,
        past_key_values: Any = None,
        labels: Any = None,
        use_cache: bool | None = None,
        logits_to_keep: Any = 0,
        cache: Any = None,
        **others: Any,
    ) -> Any:
        refuse_others(others)
        tokens = self._tokens("input_ids", input_ids)
        cache = self._cache_for(len(tokens), cache, past_key_values)
        logits = self._read(cache.history, tokens, attention_mask, position_ids, logits_to_keep)

        loss = None
        if labels is not None:
            loss = torch.nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])
        kept_cache = None if use_cache is False else cache
        return CausalLMOutputWithPast(loss=loss, logits=logits, **{CACHE: kept_cache})

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """As in transformers."""
        processes = self.processes
        streamer = (
            inspect.signature(super().generate).bind(*args, **kwargs).arguments.get("streamer")
        )
        with _one_torch_thread(), processes.drawing_alike(), processes.printing_once(streamer):
            return super().generate(*args, **kwargs)

    def _get_stopping_criteria(self, *args: Any, **kwargs: Any) -> Any:
        return self.processes.stopping_alike(super()._get_stopping_criteria(*args, **kwargs))

    def _validate_generated_length(self, config: Any, length: int, is_default: bool) -> None:
        """A length that the caller has asked for must fit. The checkpoint's default is cut."""
        usual = self.generation_config
        is_asked = config.max_new_tokens != usual.max_new_tokens or (
            config.max_new_tokens is None
            and not is_default
            and config.max_length != usual.max_length
        )
        if length >= self.max_length or (is_asked and config.max_length > self.max_length):
            answer = max(config.max_length - length, 1)
            raise InputError(
                f"a prompt of {length} tokens and an answer of {answer} do not fit in the model's "
                f"max_length of {self.max_length}"
            )
        config.max_length = min(config.max_length, self.max_length)
        super()._validate_generated_length(config, length, is_default)

    def _prepare_cache_for_generation(
        self, config: Any, keywords: Any, mode: Any, *_: Any, **__: Any
    ) -> None:
        """The cache is of our kind, whichever was asked for. Mostly the first step makes it."""
        refuse_others(
            {n: getattr(config, n) for n in ("output_attentions", "output_hidden_states")}
        )
        given = keywords.get(CACHE)
        is_foreign = isinstance(given, transformers.Cache) and not isinstance(given, CompiledCache)
        if is_foreign and given.get_seq_length() == 0:
            del keywords[CACHE]
        if mode == GenerationMode.ASSISTED_GENERATION and keywords.get(CACHE) is None:
            keywords[CACHE] = self._new_cache(1)
        config.prefill_chunk_size = None  # The history has chunks of its own.

    def _sample(
        self,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        synced_gpus: bool = False,
        streamer: Any = None,
        **keywords: Any,
    ) -> Any:
        first = read_prompt(self, input_ids, generation_config, keywords)
        cache = first[CACHE]
        fields = _decoding.decode(
            cache.history,
            input_ids,
            first.logits.numpy(),
            logits_processor,
            stopping_criteria,
            generation_config,
            streamer,
        )
        if not generation_config.return_dict_in_generate:
            return fields["sequences"]
        return self._output_class(**fields, **{CACHE: cache})
