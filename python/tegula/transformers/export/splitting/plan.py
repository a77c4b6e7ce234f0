"""How each weight is to be shared: as the caller says, or transformers, or else its place suggests.

Of a style only the way of cutting counts. What it says of gathering or splitting the activations
follows from the graph, and so does the order in which a packed matrix holds its outputs.
"""

import enum
import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tegula._errors import InputError
from tegula.transformers.export.skeleton import Skeleton
from tegula.transformers.export.splitting.cuts import Cut
from tegula.transformers.export.splitting.exchanges import sharding_of


class Style(enum.Enum):
    COLWISE = enum.auto()  # By its outputs. For a table, those are the features.
    ROWWISE = enum.auto()  # By its inputs. For a table, those are the rows.
    WHOLE = enum.auto()
    DERIVED = enum.auto()


# The styles of transformers 4.57 and 5.27. Experts are never dealt out whole: each one is cut.
_NAMES = {
    Style.COLWISE: "colwise colwise_rep colwise_gather_output local_colwise packed_colwise "
    "unit_colwise embedding_colwise",
    Style.ROWWISE: "rowwise rowwise_rep rowwise_split_input local_rowwise unit_rowwise "
    "embedding_rowwise",
    Style.WHOLE: "replicate replicated_with_grad_allreduce mla_kv_a_proj ep_router",
    Style.DERIVED: "packed_rowwise local_packed_rowwise local local_params gather all_reduce "
    "grouped_gemm moe_tp_experts ep_dispatch_experts sequence_parallel",
}
_STYLES = {name: style for style, names in _NAMES.items() for name in names.split()}


class Plan:
    def __init__(self, skeleton: Skeleton, given: str | Mapping[str, str], count: int) -> None:
        """As in transformers 5, given rules override the model's, and none at all cut nothing."""
        self._skeleton, self._model, self.process_count = skeleton, skeleton.model, count
        self._given = {} if isinstance(given, str) else given
        self._own = getattr(self._model, "_tp_plan", None) or {}
        self._cuts_nothing = not given

        known = {each for name in skeleton.names for each in self._patterns(name)}
        known |= {each for name, _ in self._model.named_modules() for each in self._patterns(name)}
        for pattern, style in self._given.items():
            if style not in _STYLES:
                raise InputError(f"tp_plan: {pattern} has the unknown style {style!r}")
            if pattern not in known:
                raise InputError(f"tp_plan: {pattern} matches no layer of the model")

    def style_of(self, parameter: torch.Tensor, *, is_table: bool) -> Style:
        """A tied weight has one style as a table, and another in its product."""
        if self._cuts_nothing:
            return Style.WHOLE
        names = self._skeleton.names_of(parameter)
        names = [name for name in names if self._is_table(name) == is_table] or names
        patterns = [pattern for name in names for pattern in self._patterns(name)]
        for rules in (self._given, self._own):
            if style := next((rules[each] for each in patterns if each in rules), None):
                return _STYLES.get(style, Style.DERIVED)

        if is_table:
            is_of_tokens = len(parameter) >= len(self._model.get_input_embeddings().weight)
            return Style.ROWWISE if is_of_tokens else Style.DERIVED
        is_head = parameter is getattr(self._model.get_output_embeddings(), "weight", None)
        return Style.COLWISE if is_head else Style.DERIVED

    def can_cut(self, parameter: torch.Tensor, cut: Cut) -> bool:
        """One that is not read in parts is cut when it is loaded, which would widen blocks."""
        return self.can_read(parameter, cut) or not self._skeleton.is_quantized

    def can_read(self, parameter: torch.Tensor, cut: Cut) -> bool:
        """Whether the runtime can take just the part from the checkpoint."""
        sharding = sharding_of(cut, parameter.ndim, self.process_count)
        return sharding is not None and self._skeleton.can_shard(parameter, sharding)

    def _is_table(self, name: str) -> bool:
        owner: Any = self._model
        for part in name.split(".")[:-1]:
            owner = getattr(owner, part, None)
        return isinstance(owner, torch.nn.Embedding)

    def _patterns(self, name: str) -> Sequence[str]:
        """A rule names a parameter or its layer, perhaps with `*` for numbers."""
        names = name, name.removeprefix(f"{self._model.base_model_prefix}.")
        spellings = [*names, *(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", each) for each in names)]
        return [*spellings, *(each.rpartition(".")[0] for each in spellings)]
