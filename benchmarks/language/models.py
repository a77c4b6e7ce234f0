"""The checkpoints, and the GGUF files that llama.cpp makes of them."""

import json
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.language.llama_cpp import HOST, LlamaCpp

RECIPES = ["Q8_0", "Q4_0", "Q4_K_M"]
QUANTIZATIONS = ["int8", "int4"]  # Tegula's own, from the checkpoint.
PUBLISHED = {
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
}
SEEDED = "seeded"
MODELS = [*PUBLISHED, SEEDED]

# SmolLM2's rows are no multiples of 256, so most of its Q4_K_M file is Q5_0. These rows are, as
# those of larger models. With SmolLM2's vocabulary, that makes 321M parameters.
SEEDED_SIZES = {
    "hidden_size": 1024,
    "intermediate_size": 2816,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "num_key_value_heads": 4,
    "head_dim": 64,
}


def download(repository: str) -> Path:
    import huggingface_hub

    needed = ["config.json", "generation_config.json", "model.safetensors", "merges.txt"]
    needed += ["special_tokens_map.json", "tokenizer.json", "tokenizer_config.json", "vocab.json"]
    cached = [huggingface_hub.try_to_load_from_cache(repository, name) for name in needed]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0])).parent
    return Path(huggingface_hub.snapshot_download(repository, allow_patterns=needed))


def write_seeded(folder: Path) -> None:
    import torch
    import transformers

    template = download(PUBLISHED["smollm2-135m"])
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(template, **SEEDED_SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

    unfinished = folder.with_suffix(".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    model.save_pretrained(unfinished)
    transformers.AutoTokenizer.from_pretrained(template).save_pretrained(unfinished)
    unfinished.rename(folder)


@dataclass(frozen=True)
class Model:
    name: str
    cache: Path

    @property
    def checkpoint(self) -> Path:
        return self.cache / SEEDED if self.name == SEEDED else download(PUBLISHED[self.name])

    def gguf(self, recipe: str) -> Path:
        return self.cache / f"{self.name}-{recipe}.gguf"

    def cache_bytes(self, token_count: int) -> int:
        """Of keys and values in f16, which both engines use."""
        config = json.loads((self.checkpoint / "config.json").read_text())
        head_size = config["hidden_size"] // config["num_attention_heads"]
        heads: int = config["num_hidden_layers"] * config["num_key_value_heads"]
        return 2 * 2 * heads * int(head_size) * token_count

    def make_files(self, llama_cpp: LlamaCpp) -> None:
        """Those that are missing. It may run PyTorch, after which a process must not fork."""
        if not self.checkpoint.exists():
            write_seeded(self.checkpoint)
        missing = [recipe for recipe in RECIPES if not self.gguf(recipe).exists()]
        if not missing:
            return

        print(f"{self.name}: making GGUF files", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=self.cache) as folder:
            floats, quantized = Path(folder, "floats.gguf"), Path(folder, "quantized.gguf")
            llama_cpp.convert(self.checkpoint, floats)
            for recipe in missing:
                llama_cpp.quantize(floats, quantized, recipe)
                quantized.rename(self.gguf(recipe))


@dataclass(frozen=True)
class Subject:
    """A model with its weights in one form, as Tegula is to run it."""

    model: Model
    weights: str  # One of RECIPES or of QUANTIZATIONS.
    target: str
    threads: int

    def __str__(self) -> str:
        return f"{self.model.name}, {self.weights}"

    @property
    def file(self) -> Path | None:
        return self.model.gguf(self.weights) if self.weights in RECIPES else None

    def load(self) -> Any:
        from tegula.transformers import AutoModelForCausalLM

        options: dict[str, Any] = {"threads": self.threads}
        if self.target != HOST:
            options["target"] = self.target
        if self.file:
            return AutoModelForCausalLM.from_pretrained(self.file.parent, self.file.name, **options)
        checkpoint = self.model.checkpoint
        return AutoModelForCausalLM.from_pretrained(checkpoint, quantize=self.weights, **options)


def module_bytes(loaded: Any) -> int:
    """Of the file that `save_pretrained` writes, with the weights and the code."""
    with tempfile.TemporaryDirectory() as folder:
        loaded.save_pretrained(folder)
        return sum(path.stat().st_size for path in Path(folder).glob("*.tgm"))


def generate(loaded: Any, prompt: list[int], count: int) -> None:
    """Greedily, and past any token that ends a text."""
    import torch

    ids = torch.tensor([prompt])
    answer = loaded.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=count,
        do_sample=False,
        eos_token_id=None,
    )
    if answer.shape[1] != len(prompt) + count:
        raise ValueError(f"got {answer.shape[1] - len(prompt)} new tokens, not {count}")
