"""Compiles one architecture, and holds it against eager PyTorch at several sizes."""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

import tegula
from benchmarks.architectures.entry import Architecture, Input, Sizes
from tegula._torch import trees

TOLERANCE = 1e-3  # Of the largest element of each result.
MOST_SECONDS = 60


class BadEntryError(Exception):
    """The fault is the sweep's: the trial could show nothing."""


@dataclass(frozen=True)
class Outcome:
    verdict: str  # right, restricted, refused, wrong, too slow, or bad entry
    detail: str = ""
    dynamic: str = ""
    tracing_seconds: float = 0  # Of a CPU, as the next is.
    compiler_seconds: float = 0

    @property
    def seconds(self) -> float:
        return self.tracing_seconds + self.compiler_seconds


@dataclass(frozen=True)
class _Call:
    sizes: Sizes
    args: list[Any]
    kwargs: dict[str, Any]

    @staticmethod
    def at(architecture: Architecture, sizes: Sizes) -> "_Call":
        values = {
            key: value.at(sizes) if isinstance(value, Input) else value
            for key, value in architecture.arguments.items()
        }
        args = [value for key, value in values.items() if isinstance(key, int)]
        return _Call(sizes, args, {key: x for key, x in values.items() if isinstance(key, str)})

    def results(self, function: Callable[..., Any]) -> list[NDArray[Any]]:
        leaves = trees.leaves_of(trees.outline(function(*self.args, **self.kwargs)))
        kinds = torch.Tensor, np.ndarray, int, float
        return [np.array(np.asarray(leaf)) for leaf in leaves if isinstance(leaf, kinds)]


def _seed_weights(model: Any) -> None:
    """Libraries start with weights that are zero or tiny, which would hide most of the layers."""
    for layer in model.modules():
        for name, weight in layer.named_parameters(recurse=False):
            if not weight.is_floating_point() or not weight.numel():
                continue
            if weight.squeeze().ndim > 1:
                is_kernel = isinstance(layer, torch.nn.Conv2d | torch.nn.Conv1d | torch.nn.Conv3d)
                inputs = weight[0].numel() / 1.5 if is_kernel else weight.shape[-1]
                weight.normal_(std=inputs**-0.5)
            elif (weight == weight.flatten()[0]).all() or weight.abs().max() < 0.1:
                weight.normal_(mean=0 if "bias" in name else 1, std=0.1)
        for table in layer.buffers(recurse=False):  # Such as a codebook.
            if table.is_floating_point() and table.ndim == 2 and not table.any():
                table.normal_()


def _calibrate_norms(model: Any, call: _Call) -> None:
    """With statistics of their real inputs, batch norms keep a deep model's signal alive."""

    def calibrate(norm: Any, inputs: Any) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        norm.running_mean.copy_(channels.mean(1))
        norm.running_var.copy_(channels.var(1, correction=0) + channels.square().mean() / 10)

    norms = [each for each in model.modules() if getattr(each, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    call.results(model)
    for hook in hooks:
        hook.remove()


def _error(actual: list[NDArray[Any]], expected: list[NDArray[Any]]) -> float:
    """The largest of any result, as a share of that result's largest element."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return np.inf
    worst = 0.0
    for ours, theirs in zip(actual, expected, strict=True):
        if theirs.dtype.kind != "f":
            worst = max(worst, 0 if np.array_equal(ours, theirs) else np.inf)
            continue
        is_plain = np.abs(theirs) < 1e30  # Masks put infinities, or nearly, in some results.
        if not np.allclose(ours[~is_plain], theirs[~is_plain], equal_nan=True):
            return np.inf
        difference = np.nan_to_num(np.abs(ours[is_plain] - theirs[is_plain]), nan=np.inf)
        scale = np.abs(theirs[is_plain]).max(initial=1e-20)
        worst = max(worst, float(difference.max(initial=0)) / float(scale))
    return worst


def _calls(architecture: Architecture) -> list[_Call]:
    inputs = [each for each in architecture.arguments.values() if isinstance(each, Input)]
    names = [name for name in architecture.sizes if any(name in each.shape for each in inputs)]
    columns = dict.fromkeys(zip(*(architecture.sizes[name] for name in names), strict=True))
    return [_Call.at(architecture, dict(zip(names, column, strict=True))) for column in columns]


def _references(architecture: Architecture) -> tuple[Any, list[tuple[_Call, list[NDArray[Any]]]]]:
    """The model, and its results for the example and for each other call that it takes."""
    torch.manual_seed(0)
    model = architecture.build().eval()
    example, *others = _calls(architecture)
    _seed_weights(model)
    _calibrate_norms(model, example)

    def eager(call: _Call) -> list[NDArray[Any]]:
        """Some models change their own settings for good when they meet a small size."""
        weights = {id(weight): weight for weight in model.parameters()}
        return call.results(copy.deepcopy(model, weights))

    references = [(example, expected := eager(example))]
    if _error(eager(example), expected):
        raise BadEntryError("eager PyTorch does not repeat its own results")
    if _error(eager(_Call.at(architecture, example.sizes)), expected) < 10 * TOLERANCE:
        raise BadEntryError("the results hardly depend on the inputs")
    for call in others:
        try:
            references.append((call, eager(call)))
        except (AssertionError, IndexError, RuntimeError, ValueError):
            continue
    if len(references) == 1:
        raise BadEntryError("the model takes none of the other sizes")
    return model, references


def _dynamic(architecture: Architecture, names: list[str]) -> Mapping[int | str, list[str | None]]:
    return {
        key: [str(size) if size in names else None for size in value.shape]
        for key, value in architecture.arguments.items()
        if isinstance(value, Input) and set(names) & set(value.shape)
    }


def _is_rounding(
    model: Any, call: _Call, actual: list[NDArray[Any]], eager: list[NDArray[Any]]
) -> bool:
    """A deep model with random weights magnifies rounding, as eager mode in float64 shows."""
    wide = pytree.tree_map_only(
        torch.Tensor, lambda x: x.double() if x.is_floating_point() else x, (call.args, call.kwargs)
    )
    with torch.no_grad():
        exact = _Call(call.sizes, *wide).results(copy.deepcopy(model).double())
    return _error(actual, eager) <= min(4 * _error(eager, exact), 10 * TOLERANCE)


def _judge(
    model: Any, module: Any, references: list[tuple[_Call, list[NDArray[Any]]]]
) -> tuple[str, str]:
    refusals = []
    for call, expected in references:
        where = ", ".join(f"{name} {size}" for name, size in call.sizes.items())
        try:
            actual = call.results(module)
        except tegula.Error as refusal:
            refusals.append(f"at {where}: {refusal}")
            if call is references[0][0]:
                return "refused", refusals[0]
            continue
        error = _error(actual, expected)
        if error > TOLERANCE and not _is_rounding(model, call, actual, expected):
            return "wrong", f"at {where}: an error of {error:.2g}"
    return "restricted" if refusals else "right", "\n".join(refusals)


def run(architecture: Architecture) -> Outcome:
    with torch.no_grad():
        model, references = _references(architecture)
    example = references[0][0]
    names = [n for n in example.sizes if len({call.sizes[n] for call, _ in references}) > 1]
    options: dict[str, Any] = {"dynamic": _dynamic(architecture, names), "threads": 1}

    before = os.times()
    try:
        module, refusal = tegula.compile(model, *example.args, kwargs=example.kwargs, **options), ""
    except tegula.Error as error:
        module, refusal = None, str(error)
    own, own_system, child, child_system, _ = np.subtract(os.times(), before).tolist()
    tracing, compiler = own + own_system, child + child_system

    verdict, detail = ("refused", refusal) if module is None else _judge(model, module, references)
    if verdict == "right" and tracing + compiler > MOST_SECONDS:
        verdict = "too slow"
    return Outcome(verdict, detail, " ".join(names), tracing, compiler)
