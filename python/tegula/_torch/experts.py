"""Traces a mixture of experts whose code loops over the experts, as transformers' does:

    mask = one_hot(chosen).permute(2, 1, 0)
    for expert in mask.sum((1, 2)).nonzero():
        slots, tokens = torch.where(mask[expert])
        result.index_add_(0, tokens, self.experts[expert](x[tokens]) * weights[tokens, slots, None])

The block's own code runs, router and all. But its mask says that every choice went to one expert,
so the loop has one turn, and that expert multiplies each row by the weights that the row has really
chosen. The experts are a list of modules, or one module whose parameters have a first dimension
for them. A block is traced so only if a trial gives what it gives unchanged.

The experts of transformers 5 have a second form, without the loop: `bmm(weights[chosen], rows)`.
They are switched to it, and that product becomes the same op.
"""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tegula._torch import attributes

_TRIAL_TOKENS = 5
_MATMULS = torch.matmul, Tensor.matmul, Tensor.__matmul__
_IMPLEMENTATION = "_experts_implementation_internal"  # Of a config of transformers.

_LIBRARY = torch.library.Library("tegula", "FRAGMENT")
_LIBRARY.define("expert_linear(Tensor x, Tensor weights, Tensor chosen) -> Tensor")


def _row_by_row(x: Tensor, weights: Any, chosen: Tensor) -> Tensor:
    rows = [weights[expert] @ row for row, expert in zip(x, chosen.tolist(), strict=True)]
    return torch.stack(rows)


def _empty_product(x: Tensor, weights: Tensor, _: Tensor) -> Tensor:
    return x.new_empty((x.shape[0], weights.shape[1]))


_LIBRARY.impl("expert_linear", _row_by_row, "CPU")
torch.library.register_fake("tegula::expert_linear", _empty_product, lib=_LIBRARY)


class _Expert:
    """Stands for the number of the loop's expert, which is another in each row."""

    def __index__(self) -> int:
        return 0

    def __getitem__(self, _: int) -> "_Expert":
        return self


class _Matrices:
    """Stands for `weights[expert]`, a matrix for each row, as one side of a product."""

    def __init__(self, weights: Tensor, chosen: Tensor) -> None:
        self._weights, self._chosen = weights, chosen

    @classmethod
    def __torch_function__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        match args:
            case Tensor() as rows, _Matrices() as matrices, *bias if op is functional.linear:
                product, added = matrices.times(rows), (*bias, (kwargs or {}).get("bias"))[0]
                return product if added is None else product + added
            case _Matrices() as matrices, Tensor() as columns if op is torch.bmm:
                return matrices.times(columns.squeeze(2)).unsqueeze(2)
            case Tensor() as rows, _Matrices() as matrices if op is torch.bmm:
                return matrices.transposed().times(rows.squeeze(1)).unsqueeze(1)
            case Tensor() as rows, _Matrices() as matrices if op in _MATMULS:
                return matrices.transposed().times(rows)
        return NotImplemented

    def times(self, rows: Tensor) -> Tensor:
        return torch.ops.tegula.expert_linear(rows, self._weights, self._chosen)

    def transposed(self) -> "_Matrices":
        return _Matrices(self._weights.transpose(1, 2), self._chosen)


def _multiplied(op: Any, args: Any, kwargs: Any) -> Any:
    """Runs an op. The modes that record the model's calls are to see only tensors."""
    if any(isinstance(each, _Matrices) for each in args):
        return _Matrices.__torch_function__(op, (), args, kwargs)
    return op(*args, **(kwargs or {}))


class _SplitMatrices(_Matrices):
    def __init__(self, parts: Sequence[_Matrices]) -> None:
        self._parts = parts

    def times(self, rows: Tensor) -> Tensor:
        return torch.cat([part.times(rows) for part in self._parts], 1)


class _Split:
    """Stands for a parameter of all experts whose rows are those of several others in turn."""

    def __init__(self, experts: torch.nn.Module, names: Sequence[str]) -> None:
        self._experts, self._names = experts, names

    def __getitem__(self, chosen: Tensor) -> _Matrices:
        return _SplitMatrices([_Matrices(getattr(self._experts, n), chosen) for n in self._names])


class _Gathering(TorchFunctionMode):
    def __torch_function__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        match args:
            case Tensor(ndim=3), Tensor(ndim=1, dtype=torch.int64) if op is Tensor.__getitem__:
                return _Matrices(*args)
        return _multiplied(op, args, kwargs)


class _Mask:
    """Stands for the one-hot mask. `axes` numbers the tokens 0, the slots 1 and the experts 2."""

    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = list(axes)

    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        return NotImplemented  # Having this gets it past PyTorch's checks, to `_OneTurn`.

    def permute(self, *order: int) -> "_Mask":
        return _Mask([self.axes[axis] for axis in order])

    def __getitem__(self, _: int) -> "_Mask":
        return _Mask(self.axes[1:])

    def squeeze(self, *_: Any) -> "_Mask":
        return self

    def sum(self, *_: Any, **__: Any) -> "_Mask":
        return self

    def nonzero(self) -> list[_Expert]:
        return [_Expert()]


class _OneTurn(TorchFunctionMode):
    """Rows are in the order of the tokens, so selecting them is a broadcast and adding a sum."""

    def __init__(self, block: Any, stack: Callable[[str], Any]) -> None:
        super().__init__()
        self._block, self._stack = block, stack
        self._first = block.experts[0] if is_listed(block) else torch.nn.Module()
        self._names = {id(x): name for name, x in self._first.named_parameters()}
        self._chosen: Any = None
        self._indices: list[Tensor] = []  # The token and the slot of each row.

    def expert(self, rows: Tensor) -> Tensor:
        if self._chosen is None:
            raise TypeError("it calls an expert before it has chosen any")
        return self._first(rows)

    def __torch_function__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is functional.one_hot and self._chosen is None:
            return self._choose(args[0])
        if args and isinstance(args[0], _Mask):
            return [self._indices[axis] for axis in args[0].axes] if op is torch.where else args[0]
        if op is functional.linear and id(args[1]) in self._names:
            return self._linear(*args)
        if op is Tensor.__getitem__ and (rows := self._selected(*args)) is not None:
            return rows
        is_by_token = op is Tensor.index_add_ and self._indices and args[2] is self._indices[0]
        if is_by_token and args[1] == 0 and not kwargs:
            return args[0].add_(args[3].unflatten(0, self._chosen.shape).sum(1))
        return _multiplied(op, args, kwargs)

    def _choose(self, chosen: Tensor) -> _Mask:
        self._chosen, (tokens, slots) = chosen, chosen.shape
        rows = torch.arange(tokens * slots, device=chosen.device)
        self._indices = [rows // slots, rows % slots]
        if "num_experts" in vars(self._block):
            vars(self._block)["num_experts"] = 1
        return _Mask([0, 1, 2])

    def _selected(self, x: Tensor, index: Any) -> Any:
        """None for an index that needs no help."""
        index = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, _Expert) for part in index):
            chosen = self._chosen.flatten()
            if x.ndim == 3 and len(index) == 1:
                return _Matrices(x, chosen)
            return x[tuple(chosen if isinstance(part, _Expert) else part for part in index)]

        roles = {id(None): "new"} | dict(
            zip(map(id, self._indices), ("token", "slot"), strict=False)
        )
        match [roles.get(id(part)) for part in index]:
            case ["token"] | ["new", "token"] as parts:
                rows = x.unsqueeze(1).expand(*self._chosen.shape, *x.shape[1:]).flatten(0, 1)
                return rows.unsqueeze(0) if len(parts) == 2 else rows
            case ["token", "slot"] | ["token", "slot", "new"] as parts:
                return x.flatten(0, 1).unsqueeze(1) if len(parts) == 3 else x.flatten(0, 1)
        return None

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        weights, chosen = self._stack(self._names[id(weight)]), self._chosen.flatten()
        multiply = torch.ops.tegula.expert_linear if isinstance(weights, Tensor) else _row_by_row
        product = multiply(x, weights, chosen)
        if bias is None:
            return product
        biases = self._stack(self._names[id(bias)])
        return product + (biases if isinstance(biases, Tensor) else torch.stack(biases))[chosen]


def is_listed(block: Any) -> bool:
    return isinstance(block.experts, torch.nn.ModuleList)


def parameters_named(experts: Sequence[Any], name: str) -> list[Tensor]:
    return [functools.reduce(getattr, name.split("."), expert) for expert in experts]


def in_one_turn(block: Any, stack: Callable[[str], Any]) -> Callable[..., Any]:
    """A `forward` for the block. `stack` gives all experts' parameters of a name."""
    forward = block.forward

    def run(*args: Any, **kwargs: Any) -> Any:
        mode = _OneTurn(block, stack)
        stand_ins = {"experts": [mode.expert]} if is_listed(block) else {}
        with mock.patch.dict(vars(block), stand_ins), mode:
            return forward(*args, **kwargs)

    return run


def has_gathering_form(module: Any) -> bool:
    config = getattr(module, "config", None)
    return hasattr(module, "is_transposed") and hasattr(config, _IMPLEMENTATION)


def gathering(experts: Any) -> Callable[..., Any]:
    """A `forward` for experts that have that form."""
    forward = experts.forward

    def run(*args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(experts.config, _IMPLEMENTATION, "batched_mm"), _Gathering():
            return forward(*args, **kwargs)

    return run


def split(experts: Any, name: str, parts: Sequence[str]) -> None:
    """Gives such experts a parameter for each part of one. Joined, quantized parts are widened."""
    for part, rows in zip(parts, getattr(experts, name).chunk(len(parts), 1), strict=True):
        experts.register_parameter(part, torch.nn.Parameter(rows, requires_grad=False))
    delattr(experts, name)
    setattr(experts, name, _Split(experts, parts))


def _random_like(parameters: Mapping[str, Tensor], scale: float) -> dict[str, Tensor]:
    """All matrices overlap, so that together they take the memory of the largest."""
    count = max(x.shape[-2:].numel() + sum(x.shape[:-2]) for x in parameters.values())
    pool = torch.randn(count + len(parameters), generator=torch.Generator().manual_seed(0))
    pool *= scale

    def view(x: Tensor, start: int) -> Tensor:
        strides = [x.shape[-1] if axis == x.ndim - 2 else 1 for axis in range(x.ndim)]
        return pool.as_strided(x.shape, strides, start)

    return {name: view(x, start) for start, (name, x) in enumerate(parameters.items())}


def _passes_trial(block: Any) -> bool:
    width = next(x for x in block.experts.parameters() if x.ndim > 1).shape[1]
    x = torch.randn(1, _TRIAL_TOKENS, width, generator=torch.Generator().manual_seed(1))
    held = _random_like(dict(block.named_parameters()), 1 / math.sqrt(width))
    held |= {name: buffer.clone() for name, buffer in block.named_buffers()}

    def stack(name: str) -> list[Tensor]:
        return [held[f"experts.{number}.{name}"] for number in range(len(experts))]

    snapshot, experts = attributes.Snapshot(block), block.experts
    try:
        with torch.no_grad(), torch.random.fork_rng([]):
            expected = torch.func.functional_call(block, held, x.clone())
            with mock.patch.dict(vars(block), forward=in_one_turn(block, stack)):
                actual = torch.func.functional_call(block, held, x.clone())
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
    except Exception:  # The block's code may do anything with what stands for its mask.
        return False
    finally:
        snapshot.restore()
    return True


def _has_loop(block: torch.nn.Module) -> bool:
    """Whether it is worth a trial."""
    experts = getattr(block, "experts", None)
    if not isinstance(experts, torch.nn.Module) or all(x.ndim < 2 for x in experts.parameters()):
        return False
    if has_gathering_form(experts):
        return False
    if (
        is_listed(block)
        and len({(type(e), *(x.shape for x in e.parameters())) for e in experts}) > 1
    ):
        return False
    classes = *type(block).__mro__, type(experts)
    methods = (method for each in classes for method in vars(each).values())
    return any("one_hot" in each.__code__.co_names for each in methods if inspect.isfunction(each))


def blocks_in(model: torch.nn.Module) -> list[Any]:
    """Those that `in_one_turn` is right for. Blocks of one class and shape share their trial."""
    verdicts: dict[Any, bool] = {}
    blocks = []
    for block in filter(_has_loop, model.modules()):
        kind = type(block), block.training, *(x.shape for x in block.parameters())
        if kind not in verdicts:
            verdicts[kind] = _passes_trial(block)
        if verdicts[kind]:
            blocks.append(block)
    return blocks


@contextlib.contextmanager
def batched(model: torch.nn.Module) -> Iterator[None]:
    """A context to trace a model in. The compiler folds the stacking of the weights."""

    def stack(experts: Sequence[Any], name: str) -> Tensor:
        return torch.stack(parameters_named(experts, name))

    with contextlib.ExitStack() as patches:
        for block in blocks_in(model):
            forward = in_one_turn(block, functools.partial(stack, block.experts))
            patches.enter_context(mock.patch.object(block, "forward", forward))
        for experts in filter(has_gathering_form, model.modules()):
            patches.enter_context(mock.patch.object(experts, "forward", gathering(experts)))
        yield
