"""From a checkpoint to the compiler's input. Importing this is slow, so only a compile does.

skeleton     transformers' model without its weights
conversions  which tensors of a checkpoint its weights are
rotary       its rotary frequencies, where they depend on the length
attention    the attention and the masks that it is given
cache        the cache that it is given, and what that is in a function
graphs       one trace with symbolic sizes, which `mutation` makes functional
splitting    the graph of one of several processes
functions    StableHLO from a graph, for some choice of its sizes
decoder      the functions `prefill` and `decode`, and for an encoder's output `project`
encoder      the function `encode`
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tegula._errors import InputError
from tegula._job import Job
from tegula._module import as_paths
from tegula.transformers._checkpoint import Checkpoint
from tegula.transformers._description import Description
from tegula.transformers.export import decoder, encoder
from tegula.transformers.export.skeleton import Skeleton
from tegula.transformers.export.splitting.plan import Plan

DEFAULT_MAX_LENGTH = 4096
# The options that are not flags of the compiler.
_OWN_OPTIONS = {
    "max_length",
    "chunk_length",
    "cache_dtype",
    "trust_remote_code",
    "tp_plan",
    "tp_size",
}


def _has_gpu(targets: str | Sequence[str]) -> bool:
    names = [targets] if isinstance(targets, str) else targets
    return any(str(name).startswith(("cuda", "vulkan")) for name in names)


def export(
    checkpoint: Checkpoint,
    auto_class: str,
    options: Mapping[str, Any],
    announce: Callable[[str], None],
) -> Job:
    """`announce` is told each step as it begins."""
    flags = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
    if checkpoint.is_quantized():
        flags.setdefault("allow_int8_activations", True)
    is_quantized = checkpoint.is_quantized() or bool(flags.get("quantize"))

    announce("building the model")
    config = checkpoint.config()
    saved_config = json.loads(config.to_json_string(use_diff=False))
    generation_config = checkpoint.generation_config(config)
    skeleton = Skeleton(checkpoint, config, auto_class, options.get("trust_remote_code", False))
    max_length = skeleton.bounded(options.get("max_length", DEFAULT_MAX_LENGTH))
    cache_dtype = options.get("cache_dtype", "float16" if is_quantized else "float32")
    plan = Plan(skeleton, options["tp_plan"], options["tp_size"]) if "tp_plan" in options else None

    announce("tracing")
    programs, encoded = {}, None
    try:
        if config.is_encoder_decoder:
            programs["encode"], encoded = encoder.export(skeleton, max_length, plan)
        traced = decoder.Decoder(skeleton, max_length, options.get("chunk_length"), encoded, plan)
        announce("translating")
        programs |= traced.programs(cache_dtype, is_for_gpu=_has_gpu(flags.get("target", ())))
    except InputError as error:
        raise InputError(f"{type(skeleton.model).__name__}: {error}") from error

    description = Description(
        auto_class=auto_class,
        architecture=type(skeleton.model).__name__,
        config=saved_config,
        generation_config=json.loads(generation_config.to_json_string(use_diff=True)),
        max_length=max_length,
        chunk_length=traced.chunk_length,
        vocabulary_size=skeleton.model.get_input_embeddings().weight.shape[0],
        rings=traced.rings,
        rescales_after=skeleton.rotary.rescales_after,
        rescales_once=skeleton.rotary.rescales_once,
        options={"max_length": DEFAULT_MAX_LENGTH, "cache_dtype": cache_dtype, **options},
    )
    flags |= {"parameters": as_paths(checkpoint.parameter_files), "donate": "cache"}
    if plan:
        flags["external_parameters"] = True
    return Job(dict(programs.items()), flags, description.encode())
