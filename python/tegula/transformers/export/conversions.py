"""Which of a checkpoint's tensors each of a model's is, as transformers would load them.

Most are only renamed. transformers 5 also converts some: it joins the matrices of all experts into
one parameter, for example. Its code for that is traced, and the compiler does it to the files.
"""

import copy
import importlib.util
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx

from tegula._errors import InputError
from tegula._torch import decompositions
from tegula._torch.builder import Tensor
from tegula._torch.graph import Walker, placeholders_of, results_of, traced


@dataclass(frozen=True)
class Source:
    stored: Sequence[str]
    conversion: GraphModule | None = None  # Of all those tensors. None if there is one, as it is.
    result: int = 0

    def shape(self, tensors: Mapping[str, torch.Tensor]) -> tuple[int, ...]:
        if self.conversion is None:
            return tuple(tensors[self.stored[0]].shape)
        return tuple(traced(results_of(self.conversion)[self.result]).shape)

    def computed(self, values: Sequence[torch.Tensor]) -> torch.Tensor:
        return values[0] if self.conversion is None else self.conversion(*values)[self.result]

    def built(self, values: Sequence[Tensor]) -> Tensor:
        if self.conversion is None:
            return values[0]
        given = dict(zip(placeholders_of(self.conversion), values, strict=True))
        walker, wanted = Walker(values[0].builder), results_of(self.conversion)[self.result]
        result: Tensor = walker.run(self.conversion, given, [wanted])[0]
        walker.report()
        return result


def sources_of(model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, Source]:
    """By the model's names, perhaps without the prefix of its base model."""
    if importlib.util.find_spec("transformers.core_model_loading"):
        return _converted_sources(model, tensors)

    renamings = getattr(model, "_checkpoint_conversion_mapping", None) or {}
    sources = {}
    for stored in tensors:
        renamed = (re.sub(old, new, stored) for old, new in renamings.items())
        sources[next((name for name in renamed if name != stored), stored)] = Source([stored])
    return sources


def _converted_sources(model: Any, tensors: Mapping[str, torch.Tensor]) -> dict[str, Source]:
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    steps, wanted = get_model_conversion_mapping(model), model.state_dict()
    renamings = [step for step in steps if isinstance(step, loading.WeightRenaming)]
    converters = [step for step in steps if isinstance(step, loading.WeightConverter)]
    converter_of = {pattern: each for each in converters for pattern in each.source_patterns}

    sources: dict[str, Source] = {}
    parts: dict[str, dict[str, str]] = defaultdict(dict)  # Each with the pattern that it matches.
    for stored in sorted(tensors, key=loading.dot_natural_key):
        name, pattern = loading.rename_source_key(
            stored, renamings, converters, model.base_model_prefix, wanted
        )
        if name not in wanted:
            sources.setdefault(stored, Source([stored]))
        elif pattern is None:
            sources[name] = Source([stored])
        else:
            parts[name][stored] = pattern

    for name, patterns in parts.items():
        converter = converter_of[next(iter(patterns.values()))]
        sources |= _traced(model, converter, name, patterns, tensors)
    return sources


def _traced(
    model: Any,
    converter: Any,
    name: str,
    patterns: Mapping[str, str],
    tensors: Mapping[str, torch.Tensor],
) -> dict[str, Source]:
    """A conversion may give other parameters beside the one of this name."""
    names: list[str] = []

    def convert(*values: torch.Tensor) -> list[torch.Tensor]:
        fresh = copy.deepcopy(converter)
        for (stored, pattern), value in zip(patterns.items(), values, strict=True):
            fresh.add_tensor(name, stored, pattern, lambda value=value: value)
        results = fresh.convert(name, model=model, config=model.config)
        names.extend(results)
        return [each[0] if isinstance(each, list) else each for each in results.values()]

    stand_ins = [torch.empty_like(tensors[stored], device="meta") for stored in patterns]
    try:
        graph = make_fx(convert, decompositions.for_primitives(), "fake")(*stand_ins)
    except Exception as error:  # The converter's code may raise anything at tensors that differ.
        reason = str(error).partition("\n")[0]
        raise InputError(f"its tensors for {name} do not fit together: {reason}") from error
    return {each: Source(list(patterns), graph, place) for place, each in enumerate(names)}
