"""The function `encode`, from tokens or from the features of a sound to the encoder's output."""

from typing import Any

import torch

from tegula._errors import InputError
from tegula._program import Program
from tegula._torch.graph import results_of, traced
from tegula._torch.rules.table import shape_of
from tegula.transformers.export.functions import Writer
from tegula.transformers.export.graphs import Tracer, symbol_of
from tegula.transformers.export.skeleton import Skeleton
from tegula.transformers.export.splitting.plan import Plan
from tegula.transformers.export.splitting.rewriting import split


def _features_shape(model: Any) -> tuple[int, int]:
    """Of an encoder that, like Whisper's, takes a spectrogram of a fixed length."""
    config = model.config
    if model.main_input_name != "input_features" or not hasattr(config, "num_mel_bins"):
        raise InputError("only an encoder of tokens, or of spectrograms of one size, is supported")
    frames = config.max_source_positions
    for part in model.get_encoder().children():
        if isinstance(part, torch.nn.Conv1d):
            frames *= part.stride[0]
    return config.num_mel_bins, frames


def export(
    skeleton: Skeleton, max_length: int, plan: Plan | None
) -> tuple[Program, tuple[int | None, int]]:
    """Also gives the length of the output, or None if that is the input's, and its width."""
    model, tracer = skeleton.model, Tracer(skeleton.model)
    batch, length = tracer.size("batch", 3), tracer.size("length", min(max_length, 11))
    if takes_tokens := model.main_input_name == "input_ids":
        inputs = {
            "input_ids": tracer.tensor((batch, length), torch.int64),
            "attention_mask": tracer.tensor((batch, length), torch.bool),
        }
    else:
        inputs = {"input_features": tracer.tensor((batch, *_features_shape(model)), torch.float32)}

    def run(**given: torch.Tensor) -> torch.Tensor:
        if takes_tokens:
            given["attention_mask"] = given["attention_mask"].long()
        return model.get_encoder()(**given, return_dict=True).last_hidden_state

    graph = tracer.trace(run, inputs)
    names = {symbol_of(batch): "batch", symbol_of(length): "length"}
    cases = [dict(zip(names, sizes, strict=True)) for sizes in ((2, 2), (5, max_length))]
    tracer.require_for_all(cases, names)
    split(graph, plan)

    writer, results = Writer(skeleton, graph, "encode", plan), results_of(graph.module)
    writer.declare_inputs(list(inputs))
    _, positions, width = shape_of(traced(results[0]))
    return writer.finish(writer.run(results)), (None if takes_tokens else positions, width)
