"""A GGUF file as a checkpoint: its config, and how its tensors differ from transformers'.

transformers says which field of the file is which of a config, and the `gguf` package which tensor
is which parameter. What either leaves out, and would change the results, is added or refused here.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

from tegula._errors import InputError
from tegula.transformers._checkpoint import TREE, Checkpoint, shape_of_shard
from tegula.transformers._gguf_file import GgufFile, gguf_package

if TYPE_CHECKING:
    from tegula._torch.builder import Tensor
    from tegula._torch.function import Function
    from tegula._torch.sharding import Sharding

# transformers' name for an architecture, where it is not the file's.
_MODEL_TYPES = {"qwen2moe": "qwen2_moe", "qwen3moe": "qwen3_moe", "gemma3": "gemma3_text"}

# Fields that mean the same in all architectures, with the names that a config may have for each.
_COMMON_FIELDS = {
    "context_length": ["max_position_embeddings"],
    "feed_forward_length": ["n_inner", "ffn_hidden_size"],
    "attention.layer_norm_epsilon": ["layer_norm_epsilon"],
    "attention.key_length": ["head_dim"],
    "attention.sliding_window": ["sliding_window"],
    "expert_count": ["num_experts", "num_local_experts"],
    "expert_used_count": ["num_experts_per_tok"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": ["shared_expert_intermediate_size"],
    "attn_logit_softcapping": ["attn_logit_softcapping"],
    "final_logit_softcapping": ["final_logit_softcapping"],
    "rope.freq_base": ["rope_theta"],
    "rope.freq_base_swa": ["rope_local_base_freq"],
    "rope.scaling.original_context_length": ["original_max_position_embeddings"],
}

# How the names of the fields end that no file may leave out.
_REQUIRED_FIELDS = "block_count", "embedding_length", "head_count", "epsilon"
_SIZE_FIELDS = "block_count", "embedding_length", "attention.key_length", "expert_count"

# The file holds the factor of these architectures' norms, and the model what it adds to 1.
_NORMS_FROM_ONE = {"gemma2", "gemma3", "nemotron"}
# In these, neighbouring rows of a query or a key rotate together, and not the halves of a head.
_ROTATES_NEIGHBOURS = {"llama", "deci"}
# Of the largest Gemma of each generation, which alone scales its queries by the model's width.
_LAYERS_OF_LARGEST = {"gemma2": 46, "gemma3": 62}

_ROPE_DIVISORS = "rope_freqs.weight"
_LONG_ROPE = {
    "long_factor": "rope_factors_long.weight",
    "short_factor": "rope_factors_short.weight",
}


def _takes(config: Any, name: str) -> bool:
    """transformers 5 files what it is told of rotation under `rope_parameters`."""
    if isinstance(getattr(type(config), name, None), property):  # It follows from other fields.
        return False
    return hasattr(config, name) or (name.startswith("rope") and hasattr(config, "rope_parameters"))


class Gguf(Checkpoint):
    def __init__(self, path: Path) -> None:
        self._path = path
        self.files = self.parameter_files = [path]
        self._model: Any = None

    @functools.cached_property
    def _file(self) -> GgufFile:
        return GgufFile(self._path)

    @property
    def _architecture(self) -> str:
        return str(self._file.fields.get("general.architecture"))

    def _field(self, key: str) -> Any:
        return self._file.fields.get(f"{self._architecture}.{key}")

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self._path}: {reason}")

    def is_quantized(self) -> bool:
        return any(tensor.is_quantized for tensor in self._file.tensors.values())

    def config(self) -> Any:
        architecture = self._architecture
        model_type = _MODEL_TYPES.get(architecture, architecture)
        renamings = GGUF_CONFIG_MAPPING.get(architecture) or GGUF_CONFIG_MAPPING.get(model_type)
        if not renamings or model_type not in transformers.CONFIG_MAPPING:
            raise self._refusal(f"transformers reads no GGUF of the architecture {architecture!r}")
        if self._file.fields.get("split.count", 1) not in (0, 1):
            raise self._refusal("it is one of several parts; join them with llama-gguf-split")
        if model_type == "llama" and self._field("expert_count"):
            model_type = "mixtral"

        try:
            self._check_fields([*renamings, *_COMMON_FIELDS])
            defaults = transformers.AutoConfig.for_model(model_type)
            settings = {name: self._field(key) for key, name in renamings.items() if name}
            for key, names in _COMMON_FIELDS.items():
                if (value := self._field(key)) is not None:
                    settings |= {name: value for name in names if _takes(defaults, name)}
            settings = {name: value for name, value in settings.items() if value is not None}
            settings |= self._token_settings() | self._implied_settings(settings)
            return transformers.AutoConfig.for_model(model_type, **settings)
        except InputError:
            raise
        except Exception as error:  # A config checks its fields with errors of its own.
            raise self._refusal(f"its fields do not describe a model: {error!r}") from None

    def _check_fields(self, keys: Sequence[str]) -> None:
        """A config has defaults for all, and building an absurd model would not end."""
        for ending in _REQUIRED_FIELDS:
            if all(self._field(key) is None for key in keys if key.endswith(ending)):
                raise self._refusal(f"it lacks the field that gives the model's {ending}")
        tensors = self._file.tensors
        largest = max(size for tensor in tensors.values() for size in tensor.shape)
        for key in _SIZE_FIELDS:
            most = len(tensors) if key == "block_count" else largest
            if not 0 <= (self._field(key) or 0) <= most:
                raise self._refusal(f"its tensors do not fit a {key} of {self._field(key)}")

    def _token_settings(self) -> dict[str, Any]:
        fields = self._file.fields
        return {
            "vocab_size": self._file.tensors["token_embd.weight"].shape[0],
            "tie_word_embeddings": "output.weight" not in self._file.tensors,
            "bos_token_id": fields.get("tokenizer.ggml.bos_token_id"),
            "eos_token_id": fields.get("tokenizer.ggml.eos_token_id"),
            "pad_token_id": fields.get("tokenizer.ggml.padding_token_id"),
        }

    def generation_config(self, config: Any) -> Any:
        """The end of a turn ends the text too."""
        generation = super().generation_config(config)
        ends = [
            self._file.fields.get(f"tokenizer.ggml.{n}_token_id") for n in ("eos", "eot", "eom")
        ]
        if len(known := list(dict.fromkeys(end for end in ends if end is not None))) > 1:
            generation.eos_token_id = known
        return generation

    def _implied_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        """What the file says only by its architecture, or by the tensors that it has."""
        architecture, tensors = self._architecture, self._file.tensors
        implied: dict[str, Any] = {}
        if scaling := self._rope_scaling():
            implied["rope_scaling"] = scaling
        if self._field("attention.sliding_window") == 0:
            implied["sliding_window"] = None

        if architecture in ("phi3", "stablelm", "nemotron") and self._field("rope.dimension_count"):
            head_size = settings["hidden_size"] // settings["num_attention_heads"]
            implied["partial_rotary_factor"] = self._field("rope.dimension_count") / head_size
        if architecture in _LAYERS_OF_LARGEST:
            is_largest = settings["num_hidden_layers"] == _LAYERS_OF_LARGEST[architecture]
            width = settings["hidden_size"] // settings["num_attention_heads"]
            implied["query_pre_attn_scalar"] = width if is_largest else settings["head_dim"]
        if architecture == "qwen3moe":
            implied["norm_topk_prob"] = True
        if architecture == "llama":
            implied["attention_bias"] = "blk.0.attn_q.bias" in tensors
        if architecture == "stablelm":
            implied["use_qkv_bias"] = "blk.0.attn_q.bias" in tensors
            implied["use_parallel_residual"] = "blk.0.ffn_norm.weight" not in tensors
        if architecture == "falcon" and self._field("attention.head_count_kv") != 1:
            raise self._refusal("a Falcon with several heads of keys is not supported as GGUF")
        if architecture == "t5":
            is_gated = "enc.blk.0.ffn_gate.weight" in tensors
            implied["feed_forward_proj"] = "gated-gelu" if is_gated else "relu"
        return implied

    def _rope_scaling(self) -> dict[str, Any] | None:
        if _LONG_ROPE["long_factor"] in self._file.tensors:
            factors = {key: self._file.floats(name) for key, name in _LONG_ROPE.items()}
            return {"type": "longrope", **factors}

        kind, factor = self._field("rope.scaling.type"), self._field("rope.scaling.factor")
        if kind == "none" or factor in (None, 0, 1):
            return None
        if kind in (None, "linear"):
            return {"rope_type": "linear", "factor": factor}
        if kind == "yarn":
            length = self._field("rope.scaling.original_context_length")
            return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": length}
        raise self._refusal(f"the rope scaling {kind!r} is not supported")

    @functools.cached_property
    def _name_map(self) -> Any:
        gguf = gguf_package()
        numbers = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
        return gguf.get_tensor_name_map(numbers[self._architecture], self._field("block_count"))

    def _stored_name(self, name: str) -> str | None:
        """A layer's experts are one tensor. The map has some names without their first part."""
        name = re.sub(r"\.experts\.\d+\.", ".experts.", name)
        if re.search(r"\.experts\.\w+_proj$", name):
            name += ".weight"
        if "block_sparse_moe.experts" in name:
            name = name.removeprefix("model.").replace("block_sparse_moe", "feed_forward")
        for spelling in (name, name.partition(".")[2]):
            found = self._name_map.get_name(spelling, try_suffixes=(".weight", ".bias"))
            if found in self._file.tensors:
                return str(found)
        return None

    def adapt(self, model: Any) -> None:
        from tegula._torch import experts

        self._model = model
        for path, module in model.named_modules():
            is_gated = experts.has_gathering_form(module) and hasattr(module, "gate_up_proj")
            if is_gated and not self._stored_name(f"{path}.gate_up_proj"):
                experts.split(module, "gate_up_proj", ["gate_proj", "up_proj"])

        names = (name for name, _ in model.named_parameters(remove_duplicate=False))
        known = {*map(self._stored_name, names), _ROPE_DIVISORS, *_LONG_ROPE.values()}
        if unknown := [name for name in self._file.tensors if name not in known]:
            raise self._refusal(f"{type(model).__name__} has no place for its tensor {unknown[0]}")

        if _ROPE_DIVISORS in self._file.tensors:
            divisors = torch.tensor(self._file.floats(_ROPE_DIVISORS))
            for name, buffer in model.named_buffers():
                if name.endswith("inv_freq"):
                    if buffer.shape != divisors.shape:
                        raise self._refusal(f"{_ROPE_DIVISORS} does not fit the size of a head")
                    buffer.div_(divisors)

    def differ(self, first: str, second: str) -> bool:
        return len({self._stored_name(first), self._stored_name(second)} - {None}) == 2

    def _is_transposed(self, names: Sequence[str], shape: Sequence[int]) -> bool:
        owner = self._model.get_submodule(names[0].rpartition(".")[0])
        return isinstance(owner, transformers.Conv1D) and len(shape) == 2

    def can_shard(self, names: Sequence[str], shape: Sequence[int], sharding: "Sharding") -> bool:
        """No cut goes through a block of weights, or through rows that change places."""
        if (name := next(filter(None, map(self._stored_name, names)), None)) is None:
            return False
        stored, step = self._file.tensors[name], -1 if self._is_transposed(names, shape) else 1
        if stored.shape != tuple(shape)[::step]:
            return False
        if shape_of_shard(shape, sharding)[::step][-1] % stored.block_length:
            return False
        rows, parts = self._rows_as_stored(name, shape[0]), sharding.parts[0]
        return rows is None or parts == 1 or (rows[1][0] == 0 and rows[0][0] % parts == 0)

    def weight(
        self,
        function: "Function",
        names: Sequence[str],
        shape: Sequence[int],
        sharding: "Sharding | None",
    ) -> "Tensor":
        from tegula._torch.arrange import reshape, transpose

        name = next(filter(None, map(self._stored_name, names)), None)
        if name is None:
            raise self._refusal(f"it has no tensor for {names[0]}")
        stored, step = (
            self._file.tensors[name].shape,
            -1 if self._is_transposed(names, shape) else 1,
        )
        if [size for size in stored[::step] if size != 1] != [size for size in shape if size != 1]:
            raise self._refusal(
                f"{name} has the shape {stored}, and its fields ask for {(*shape,)}"
            )

        as_stored = sharding and dataclasses.replace(sharding, parts=sharding.parts[::step])
        held = shape_of_shard(stored, as_stored)
        tensor = function.argument(f"{TREE}.{name}", held, torch.float32, as_stored)
        tensor = transpose(tensor, range(tensor.rank)[::step])
        tensor = reshape(tensor, shape_of_shard(shape, sharding))

        if self._architecture in _NORMS_FROM_ONE and name.endswith("norm.weight"):
            return tensor - 1
        if (rows := self._rows_as_stored(name, shape[0])) is None:
            return tensor
        (first, *sizes), order = rows
        split = reshape(tensor, (first * tensor.shape[0] // shape[0], *sizes, *tensor.shape[1:]))
        return reshape(transpose(split, [*order, *range(len(order), split.rank)]), tensor.shape)

    def _rows_as_stored(self, name: str, count: int) -> tuple[list[int], list[int]] | None:
        """For rows in another order: the axes that they split into, and the order wanted."""
        config = self._model.config
        if self._architecture in _ROTATES_NEIGHBOURS and re.search(r"\.attn_[qk]\.", name):
            heads = config.num_attention_heads if ".attn_q." in name else config.num_key_value_heads
            return [heads, count // (2 * heads), 2], [0, 2, 1]
        if self._architecture == "bloom" and ".attn_qkv." in name:
            return [3, config.n_head, count // (3 * config.n_head)], [1, 0, 2]
        return None

    def can_shard_experts(
        self, names: Sequence[str], shape: Sequence[int], sharding: "Sharding"
    ) -> bool:
        return self.can_shard(names[:1], shape, sharding)

    def experts(
        self,
        function: "Function",
        names: Sequence[str],
        shape: Sequence[int],
        sharding: "Sharding | None",
    ) -> "Tensor":
        return self.weight(function, names[:1], shape, sharding)
