"""ONNX Runtime, on ONNX exports of the PyTorch twins, with all of its optimizations.

Its transformer optimizer fuses attention only where it knows the exporter's spelling. So one
setting exports PyTorch's attention op straight to ONNX Runtime's fused one, which always applies.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime.transformers.optimizer import optimize_by_fusion

from benchmarks.engines.engine import Engine, Loaded, thread_count
from benchmarks.export import Export
from benchmarks.measure import Cost, measure_cost
from benchmarks.twins import build_twin

MODEL = "model.onnx"
INPUTS = "inputs.npz"
OPSET = 17

FUSED = "MultiHeadAttention"
OPTIMIZER = "the transformer optimizer"
BOTH = f"{FUSED} and {OPTIMIZER}"
PLAIN = "default"

# The transformer optimizer's name for each model's kind, its heads and its width.
TRANSFORMERS = {
    "gpt2-prefill": ("gpt2", 12, 768),
    "gpt2-decode": ("gpt2", 12, 768),
    "bert-base": ("bert", 12, 768),
    "bert-large": ("bert", 16, 1024),
    "t5-small": ("t5", 8, 512),
    "vit-base": ("vit", 12, 768),
    "llama-135m": ("gpt2", 9, 576),
    "whisper-tiny": ("bart", 6, 384),
}


def fuse_attention(heads: int, is_cached: bool) -> None:
    """Makes the exporter write PyTorch's attention op as ONNX Runtime's MultiHeadAttention."""

    def export(graph: Any, query: Any, keys: Any, values: Any, mask: Any, *options: Any) -> Any:
        def reshape(x: Any, *shape: int) -> Any:  # A zero keeps the size.
            return graph.op("Reshape", x, graph.op("Constant", value_t=torch.tensor(shape)))

        def swap_heads(x: Any) -> Any:
            return graph.op("Transpose", x, perm_i=[0, 2, 1, 3])

        # The op takes a cache as it lies, and anything else with its heads merged.
        operands = [reshape(swap_heads(query), 0, 0, -1)]
        operands += [x if is_cached else reshape(swap_heads(x), 0, 0, -1) for x in (keys, values)]
        if not mask.node().mustBeNone():
            absent = graph.op("prim::Constant").setType(torch._C.OptionalType.ofTensor())
            operands += [absent, absent, mask]

        _dropout, is_causal, scale, _grouped = options
        attended = graph.op(
            "com.microsoft::MultiHeadAttention",
            *operands,
            num_heads_i=heads,
            unidirectional_i=int(is_causal.node().t("value")),
            scale_f=0.0 if scale.node().mustBeNone() else float(scale.node().t("value")),
        ).setType(query.type().with_sizes([None] * 3))
        return swap_heads(reshape(attended, 0, 0, heads, -1))

    torch.onnx.register_custom_op_symbolic("aten::scaled_dot_product_attention", export, OPSET)


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = thread_count()
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def bind_session(session: Any, inputs: dict[str, Any]) -> Loaded:
    """With its inputs and outputs bound, a call allocates and converts nothing."""
    binding = session.io_binding()
    outputs = session.run(None, inputs)
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for output, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(output.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return Loaded(lambda: session.run_with_iobinding(binding), lambda _: outputs)


class OnnxRuntime(Engine):
    def version(self) -> str:
        return str(onnxruntime.__version__)

    def settings(self, model: str) -> list[str]:
        if model == "t5-small":  # Its twin writes attention out.
            return [OPTIMIZER, PLAIN]
        return [BOTH, FUSED, PLAIN, OPTIMIZER] if model in TRANSFORMERS else [PLAIN]

    def compile(self, export: Export, setting: str, folder: Path) -> Cost:
        torch.set_grad_enabled(False)
        if FUSED in setting:
            fuse_attention(TRANSFORMERS[export.name][1], is_cached=export.name == "gpt2-decode")
        twin = build_twin(export, for_onnx=True, written_out_attention=FUSED not in setting)
        inputs = {f"input_{index}": x.numpy() for index, x in enumerate(twin.inputs)}
        np.savez(folder / INPUTS, **inputs)
        path = folder / MODEL
        torch.onnx.export(
            twin.module, tuple(twin.inputs), path, input_names=list(inputs), opset_version=OPSET
        )
        del twin

        with measure_cost() as cost:
            if OPTIMIZER in setting:
                optimized = optimize_by_fusion(onnx.load(path), *TRANSFORMERS[export.name])
                optimized.save_model_to_file(str(path))
                del optimized
            open_session(path)
        return cost

    def load(self, export: Export, setting: str, folder: Path) -> Loaded:
        return bind_session(open_session(folder / MODEL), dict(np.load(folder / INPUTS)))
