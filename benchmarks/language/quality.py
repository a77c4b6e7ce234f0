"""How far narrow weights move a model: the mean KL divergence from its f32 checkpoint, in nats."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.language.models import Subject, module_bytes
from benchmarks.language.text import tokens_of

PASSAGE_LENGTH = 512


@dataclass(frozen=True)
class Quality:
    subject: Subject
    size_bytes: int  # Of the GGUF file, or else of the module.
    divergence: float
    divergence_in_f32: float | None  # Of the GGUF file's weights, in PyTorch.


def read_weights(file: Path, reference: Any) -> None:
    """Gives a Llama of transformers the values of a GGUF file, by the format's own reader."""
    import gguf
    import torch

    config = reference.config
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    for name, parameter in reference.named_parameters():
        tensor = tensors[names[name.removesuffix(".weight")] + ".weight"]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # The halves of a head alternate.
            values = values.unflatten(0, (-1, config.head_dim // 2, 2)).transpose(1, 2)
        parameter.data = values.reshape(parameter.shape)


def measure_quality(subjects: list[Subject]) -> list[Quality]:
    """They are all of one model."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    checkpoint = subjects[0].model.checkpoint
    passages = [torch.tensor([topic[:PASSAGE_LENGTH]]) for topic in tokens_of(checkpoint)]
    reference = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    expected = [reference(input_ids=ids).logits[0].log_softmax(-1) for ids in passages]

    def divergence_of(model: Any) -> float:
        total = 0.0
        for ids, exact in zip(passages, expected, strict=True):
            found = model(input_ids=ids).logits[0].log_softmax(-1)
            total += float((exact.exp() * (exact - found)).sum(-1).mean())
        return total / len(passages)

    results = []
    for subject in subjects:
        loaded, in_f32 = subject.load(), None
        if subject.file:
            read_weights(subject.file, reference)
            in_f32 = divergence_of(reference)
        size_bytes = subject.file.stat().st_size if subject.file else module_bytes(loaded)
        results.append(Quality(subject, size_bytes, divergence_of(loaded), in_f32))
    return results
