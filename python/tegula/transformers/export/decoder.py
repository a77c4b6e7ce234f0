"""The functions that read tokens into the cache and give logits. All come from one trace.

    prefill(input_ids, position_ids, attention_mask, kept, cache...) -> (logits, cache...)
    decode(input_ids, position_ids, attention_mask, cache...) -> (logits, cache...)

The mask covers the cached tokens and the new ones, so its length says where those go. `kept` lists
the new tokens whose logits are wanted. `decode` is for one token of one sequence. Before the cache
come `extent` if the rotary frequencies need it, and with an encoder `source_mask` and the results
of `project(encoded)`.

The host cannot reach a cache on a GPU, so there the module also moves its rows, as beams need:

    select(attention_mask, rows, cache...) -> cache...

There it also has `decode_batch`, which is `decode` for any number of sequences. Attention shares
its keys out over a GPU only if it is known to have few queries.
"""

import inspect
from typing import Any

import sympy
import torch
import transformers
from torch.fx import Node

from tegula._errors import InputError
from tegula._program import Program
from tegula._torch.graph import results_of
from tegula._torch.sizes import simplest, substituting
from tegula._torch.spelling import Size
from tegula.transformers._description import Ring
from tegula.transformers._releases import CACHE
from tegula.transformers.export.cache import Arrays, CrossCache, TracedCache, windows_of
from tegula.transformers.export.functions import Writer
from tegula.transformers.export.graphs import Graph, Tracer, symbol_of
from tegula.transformers.export.skeleton import Skeleton
from tegula.transformers.export.splitting.exchanges import CUT
from tegula.transformers.export.splitting.plan import Plan
from tegula.transformers.export.splitting.rewriting import split

# A product reads its weights once for about this many rows anyway, so a longer chunk only takes
# more memory. A ring holds one beside its window, and each step reads all of it.
_CHUNK_LENGTH = 256

# The sizes that are 1 in each function.
_SINGLE_SIZES = {
    "prefill": [],
    "decode": ["batch", "tokens", "kept"],
    "decode_batch": ["tokens", "kept"],
}


def _rings_for(windows: list[int | None], chunk_length: int, max_length: int) -> list[Ring]:
    rings = [
        Ring(window, (-(-(window - 1) // chunk_length) + 1) * chunk_length)
        for window in sorted(set(filter(None, windows)))
    ]
    return [ring for ring in rings if ring.capacity < max_length]


class Decoder:
    def __init__(
        self,
        skeleton: Skeleton,
        max_length: int,
        chunk_length: int | None,
        encoded: tuple[int | None, int] | None,
        plan: Plan | None,
    ) -> None:
        """`encoded` is the length, if that is fixed, and the width of an encoder's output."""
        self._skeleton, self._model, self._max_length = skeleton, skeleton.model, max_length
        self._windows = [] if encoded else windows_of(self._model.config)
        self.rings = _rings_for(self._windows, chunk_length or _CHUNK_LENGTH, max_length)
        self.chunk_length = min(chunk_length or _CHUNK_LENGTH, max_length)

        tracer = Tracer(self._model)
        typical = {"batch": 3, "tokens": 5, "past": 6, "kept": 2, "source": 13}
        typical |= {f"ring{ring.window}": 7 for ring in self.rings}
        self._sizes = {name: tracer.size(name, size) for name, size in typical.items()}
        self._symbols = {name: symbol_of(size) for name, size in self._sizes.items()}
        self._graph = tracer.trace(self._run, self._inputs(tracer, encoded))
        names = {symbol: name for name, symbol in self._symbols.items()}
        tracer.require_for_all(self._cases(), names)
        self._plan = plan
        split(self._graph, plan)

    def _inputs(self, tracer: Tracer, encoded: tuple[int | None, int] | None) -> dict[str, Any]:
        batch, tokens, past, kept, source, *_ = self._sizes.values()
        inputs = {f"size_of_{name}": size for name, size in self._sizes.items()} | {
            "input_ids": tracer.tensor((batch, tokens), torch.int64),
            "position_ids": tracer.tensor((batch, tokens), torch.int64),
            "attention_mask": tracer.tensor((batch, past + tokens), torch.bool),
            "kept": tracer.tensor((kept,), torch.int64),
            "arrays": tracer.tensor((), torch.bool),
        }
        if self._skeleton.rotary.rescales_after is not None:
            inputs["extent"] = tracer.tensor((), torch.int64)
        if encoded:
            length, width = encoded
            inputs["encoded"] = tracer.tensor((batch, length or source, width), torch.float32)
            if length is None:
                inputs["source_mask"] = tracer.tensor((batch, source), torch.bool)
        return inputs

    def _run(self, **given: Any) -> torch.Tensor:
        past, length = given["size_of_past"], given["attention_mask"].shape[1]
        rings = {ring: given[f"size_of_ring{ring.window}"] for ring in self.rings}
        cache = TracedCache(given["arrays"], past, length, self._max_length, self._windows, rings)
        self._skeleton.rotary.extent = given.get("extent")

        def keep(_: Any, operands: tuple[torch.Tensor]) -> torch.Tensor:
            return operands[0].index_select(1, given["kept"])

        if (head := self._model.get_output_embeddings()) is None:
            raise InputError("it has no output embeddings")
        with cache.as_current(), head.register_forward_pre_hook(keep):
            logits = self._model(**self._keywords(given, cache)).logits

        if not cache.updated_layers:
            raise InputError("it does not use a cache of keys and values")
        if logits.ndim != 3 or simplest(logits.shape[1]) != self._symbols["kept"]:
            raise InputError("its logits do not come from a call of its output embeddings")
        self.rings = list(cache.used_rings.values())
        return logits.float()

    def _keywords(self, given: dict[str, Any], cache: TracedCache) -> dict[str, Any]:
        side = "decoder_" if "encoded" in given else ""
        accepted = inspect.signature(self._model.forward).parameters
        cache_name = CACHE if CACHE in accepted else "past_key_values"  # As a model's own code may.
        keywords = {
            f"{side}input_ids": given["input_ids"],
            f"{side}attention_mask": given["attention_mask"].long(),
            cache_name: cache,
            "use_cache": True,
            "return_dict": True,
        }
        if side:
            keywords[cache_name] = transformers.EncoderDecoderCache(cache, CrossCache())
            keywords["encoder_outputs"] = (given["encoded"],)
        if "source_mask" in given:
            keywords["attention_mask"] = given["source_mask"].long()

        optional = {
            f"{side}position_ids": given["position_ids"],
            "cache_position": torch.arange(given["size_of_tokens"]) + given["size_of_past"],
        }
        return keywords | {name: value for name, value in optional.items() if name in accepted}

    def _cases(self) -> list[dict[Any, int]]:
        """The corners of what the functions are called with, as far as the trace can tell."""
        cases = []
        most = self._max_length
        for batch, tokens in ((2, 2), (7, min(self.chunk_length, most - 2))):
            for past in (2, most - tokens):
                sizes = {"batch": batch, "tokens": tokens, "past": past, "kept": tokens}
                sizes["source"] = past
                sizes |= {f"ring{r.window}": min(past + tokens, r.capacity) for r in self.rings}
                cases.append({self._symbols[name]: size for name, size in sizes.items()})
        return [case for case in cases if min(case.values()) >= 2]

    def programs(self, cache_dtype: str, *, is_for_gpu: bool) -> dict[str, Program]:
        dtype = getattr(torch, cache_dtype)
        source_dtype = torch.float32 if dtype == torch.float32 else torch.float16
        programs, graph = {}, self._graph.module.graph
        crossed = graph.find_nodes(op="call_function", target=torch.ops.tegula.crossed.default)
        if "encoded" in self._graph.inputs:
            writer = self._writer("project")
            writer.declare_inputs(["encoded"])
            projected = [x.to(source_dtype) for x in writer.run(crossed)]
            programs["project"] = writer.finish(projected, list(map(writer.sharding_at, crossed)))

        sources = {node.args[1]: _cut_off(node, self._graph) for node in crossed}
        arrays = {}
        for name in ["prefill", "decode"] + ["decode_batch"] * is_for_gpu:
            with substituting(self._substitutes(_SINGLE_SIZES[name])):
                programs[name], arrays[name] = self._step(
                    name, dtype, sources, source_dtype, is_for_gpu
                )
        if is_for_gpu:
            with substituting({self._symbols["tokens"]: 0}):
                programs["select"] = self._select(arrays["prefill"], dtype)
        return programs

    def _writer(self, name: str) -> Writer:
        return Writer(self._skeleton, self._graph, name, self._plan)

    def _arrays(self, writer: Writer, dtype: torch.dtype, past: Size) -> Arrays:
        graph = self._graph.module.graph
        updates = graph.find_nodes(op="call_function", target=torch.ops.tegula.cached.default)
        shardings = {node.args[2]: writer.sharding_at(node) for node in updates}
        return Arrays(writer.function, dtype, past, shardings)

    def _select(self, of_prefill: Arrays, dtype: torch.dtype) -> Program:
        writer, length = self._writer("select"), self._symbols["past"]
        writer.declare_inputs(["attention_mask"])
        rows = writer.function.argument("rows", [self._symbols["batch"]], torch.int64)
        arrays = self._arrays(writer, dtype, length)
        for name, like in of_prefill.declared.items():
            arrays.select(name, like, rows, length)
        return writer.finish(arrays.updated, arrays.shardings())

    def _substitutes(self, singles: list[str]) -> dict[Any, Any]:
        symbols = self._symbols
        fixed = {symbols[name]: 1 for name in singles}
        length = (symbols["past"] + symbols["tokens"]).subs(fixed)
        used = {symbols[f"ring{r.window}"]: sympy.Min(length, r.capacity) for r in self.rings}
        return fixed | used

    def _step(
        self,
        name: str,
        dtype: torch.dtype,
        sources: dict[str, Node],
        source_dtype: torch.dtype,
        is_for_gpu: bool,
    ) -> tuple[Program, Arrays]:
        writer, inputs = self._writer(name), self._graph.inputs
        builder = writer.builder
        if is_for_gpu:
            builder.late_checks = []
        writer.declare_inputs(["input_ids", "position_ids", "attention_mask"])
        if "kept" in _SINGLE_SIZES[name]:
            writer.values[inputs["kept"]] = builder.full([1], 0, torch.int64)
        else:
            writer.declare_inputs(["kept"])
        writer.declare_inputs(["extent", "source_mask"])
        for source, node in sources.items():
            writer.declare(source, node, source_dtype)

        tokens, past = simplest(self._sizes["tokens"]), self._symbols["past"]
        length = builder.tensor(past + tokens, torch.int64)
        message = "attention_mask: expected a length from {0} to {1}, got {2}"
        fits = (length >= tokens) & (length <= self._max_length)
        builder.require(fits, message, tokens, self._max_length, length)
        if self.rings:
            message = "input_ids: expected at most {0} tokens, got {1}"
            builder.require(sympy.Le(tokens, self.chunk_length), message, self.chunk_length, tokens)

        arrays = writer.values[inputs["arrays"]] = self._arrays(writer, dtype, past)
        logits = writer.run(results_of(self._graph.module))
        return writer.finish([*logits, *arrays.updated], [None, *arrays.shardings()]), arrays


def _cut_off(node: Node, graph: Graph) -> Node:
    """A new placeholder that takes the node's place."""
    with graph.module.graph.inserting_after(graph.inputs["arrays"]):
        placeholder = graph.module.graph.placeholder(f"given_{node.name}")
    placeholder.meta |= {key: node.meta[key] for key in ("val", CUT) if key in node.meta}
    node.replace_all_uses_with(placeholder)
    return placeholder
