"""transformers' model with real buffers, and with parameters that have only shapes."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import transformers

from tegula._errors import InputError
from tegula._torch import experts
from tegula._torch.builder import Tensor
from tegula._torch.function import Function
from tegula._torch.sharding import Sharding
from tegula.transformers._checkpoint import Checkpoint
from tegula.transformers.export import attention
from tegula.transformers.export.rotary import Rotary

try:
    from transformers.initialization import no_init_weights
except ImportError:  # transformers 4.
    from transformers.modeling_utils import no_init_weights

# The layers of transformers' caches that hold nothing but keys and values.
_PLAIN_LAYERS = {"DynamicLayer", "DynamicSlidingWindowLayer", "DummyLayer"}
# What configs call the number of rows in a decoder's table of positions.
_POSITION_LIMITS = "max_target_positions", "max_position_embeddings", "max_seq_len"


@contextlib.contextmanager
def _parameters_on_meta() -> Iterator[None]:
    register = torch.nn.Module.register_parameter

    def register_shape(module: Any, name: str, parameter: Any) -> None:
        if parameter is not None and not parameter.is_meta:
            shape = torch.empty(parameter.shape, dtype=torch.float32, device="meta")
            parameter = torch.nn.Parameter(shape, requires_grad=False)
        register(module, name, parameter)

    with mock.patch.object(torch.nn.Module, "register_parameter", register_shape):
        yield


def _build(source: object, config: Any, auto_class: str, trusts_code: bool) -> Any:
    with _parameters_on_meta(), no_init_weights():
        try:
            model = getattr(transformers, auto_class).from_config(
                config, attn_implementation="eager", trust_remote_code=trusts_code
            )
        except (ValueError, TypeError, RuntimeError, ArithmeticError, AssertionError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(
                f"{source}: transformers cannot build this {auto_class}: {reason}"
            ) from error
    model.tie_weights()
    return model.float().eval()


def _keeps_keys_and_values(model: Any) -> bool:
    if not model._supports_default_dynamic_cache():
        return False
    layers = transformers.DynamicCache(config=model.config).layers
    return {type(layer).__name__ for layer in layers} <= _PLAIN_LAYERS


def _initial(model: Any, owner: Any, name: str, shape: torch.Size) -> torch.Tensor:
    setattr(owner, name, torch.nn.Parameter(torch.zeros(shape), False))
    model._init_weights(owner)
    return getattr(owner, name).data


def _compute_unsaved(model: Any) -> None:
    """A table that the model never saves, such as Marian's sines, becomes a buffer."""
    parameters = dict(model.named_parameters())
    for path in parameters.keys() & set(model._keys_to_ignore_on_save or ()):
        owner_path, _, name = path.rpartition(".")
        owner = model.get_submodule(owner_path)
        table, again = (_initial(model, owner, name, parameters[path].shape) for _ in range(2))
        if table.any() and table.equal(again):
            delattr(owner, name)
            owner.register_buffer(name, table)
        else:  # It is learned, so it must come from the checkpoint after all.
            setattr(owner, name, parameters[path])


def _untie(model: Any, checkpoint: Checkpoint) -> None:
    """transformers 5 ties two weights only if the checkpoint agrees. Its T5 relies on that."""
    for path, other in getattr(model, "all_tied_weights_keys", {}).items():
        if checkpoint.differ(path, other):
            owner_path, _, name = path.rpartition(".")
            own = torch.nn.Parameter(torch.empty_like(model.get_parameter(path)), False)
            setattr(model.get_submodule(owner_path), name, own)


class Skeleton:
    def __init__(self, checkpoint: Checkpoint, config: Any, auto_class: str, trusts: bool) -> None:
        self._checkpoint, self.is_quantized = checkpoint, checkpoint.is_quantized()
        self.model = model = _build(checkpoint.files[0], config, auto_class, trusts)
        if not _keeps_keys_and_values(model):
            raise InputError(
                f"{type(model).__name__} keeps another state than keys and values, which "
                "tegula.transformers does not support"
            )
        _compute_unsaved(model)
        checkpoint.adapt(model)
        _untie(model, checkpoint)
        attention.install(model)
        self.rotary = Rotary(model)

        self._names: dict[torch.Tensor, list[str]] = defaultdict(list)
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self._names[parameter].append(name)
        self.names = [name for names in self._names.values() for name in names]
        self._stacks: dict[torch.Tensor, list[str]] = {}
        for block in experts.blocks_in(model):
            self._stack_experts(block)
        for module in filter(experts.has_gathering_form, model.modules()):
            module.forward = experts.gathering(module)

    def _stack_experts(self, block: Any) -> None:
        """One parameter stands for a matrix of all experts. Only the first one's code is needed."""
        if experts.is_listed(block):
            names = [name for name, _ in block.experts[0].named_parameters()]
            stacks = [self._stack(experts.parameters_named(block.experts, name)) for name in names]
            block.expert_stacks = torch.nn.ParameterList(stacks)
            block.experts = block.experts[:1]
        block.forward = experts.in_one_turn(block, lambda n: block.expert_stacks[names.index(n)])

    def _stack(self, parameters: Sequence[torch.Tensor]) -> torch.nn.Parameter:
        shape = len(parameters), *parameters[0].shape
        stack = torch.nn.Parameter(torch.empty(shape, device="meta"), requires_grad=False)
        self._stacks[stack] = [self._names[parameter][0] for parameter in parameters]
        return stack

    def names_of(self, parameter: torch.Tensor) -> list[str]:
        """Several if it is tied, or stands for all experts."""
        return self._stacks.get(parameter) or self._names[parameter]

    def can_shard(self, parameter: torch.Tensor, sharding: Sharding) -> bool:
        names = self.names_of(parameter)
        if parameter in self._stacks:
            return self._checkpoint.can_shard_experts(names, parameter.shape, sharding)
        return self._checkpoint.can_shard(names, parameter.shape, sharding)

    def weight(
        self, function: Function, parameter: torch.Tensor, sharding: Sharding | None
    ) -> Tensor:
        read = self._checkpoint.experts if parameter in self._stacks else self._checkpoint.weight
        return read(function, self.names_of(parameter), parameter.shape, sharding)

    def bounded(self, max_length: int) -> int:
        """Rotary positions go on for ever, and a table of them ends."""
        if any(name.endswith("inv_freq") for name, _ in self.model.named_buffers()):
            return max_length
        limits = (getattr(self.model.config, name, None) for name in _POSITION_LIMITS)
        return min(max_length, next((limit for limit in limits if limit), max_length))
