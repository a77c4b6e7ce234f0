"""The processes that a model is split among: how many there are, and how they stay in step.

Each runs the caller's script and gets all of the logits. What they might still decide differently,
such as a random token or that time is up, the first one decides.
"""

import contextlib
import dataclasses
import os
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

from tegula._errors import InputError
from tegula._module import Module
from tegula._processes import address_of, gather_arrays, is_launched

# Where MPICH's launcher, Open MPI's and Slurm say how many they have started.
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_STEADY_CRITERIA = transformers.MaxLengthCriteria, transformers.EosTokenCriteria


def _started_count(communicator: Any) -> int | None:
    if address_of(communicator):
        return int(communicator.Get_size())
    sizes = (os.environ.get(name, "") for name in _SIZE_VARIABLES if is_launched())
    return next((int(size) for size in sizes if size.isdecimal()), None)


def _fields_of(config: Any) -> tuple[Any, Any]:
    """Of transformers' `DistributedConfig`."""
    if not dataclasses.is_dataclass(config) and not isinstance(config, Mapping):
        raise InputError(f"distributed_config: expected a DistributedConfig, got {config!r}")
    fields = dict(config) if isinstance(config, Mapping) else vars(config)
    for name in ("fsdp_size", "dp_replicate_size", "pp_size", "ep_size", "enable_expert_parallel"):
        if fields.get(name) and (fields[name] is True or fields[name] != 1):
            raise InputError(
                f"distributed_config: {name} is not supported, only tp_plan and tp_size"
            )
    plan, size = fields.get("tp_plan"), fields.get("tp_size")
    # With no size, it has put in that of torchrun, or else 1.
    return plan, None if size == 1 else size


def split_options(plan: Any, size: Any, config: Any, communicator: Any) -> dict[str, Any]:
    """`tp_plan` and `tp_size`, both filled in. Empty for a model that is not to be split."""
    if config is not None:
        if plan is not None or size is not None:
            raise InputError("give distributed_config or else tp_plan and tp_size, not both")
        plan, size = _fields_of(config)
    if plan is None and size is None:
        return {}

    if isinstance(plan, Mapping) and all(isinstance(x, str) for x in (*plan, *plan.values())):
        plan = dict(sorted(plan.items()))
    elif plan not in (None, "auto"):
        raise InputError(f'tp_plan: expected "auto" or a dict of layers and styles, got {plan!r}')
    if size is not None and (type(size) is not int or size < 1):
        raise InputError(f"tp_size: expected a whole number from 1 on, got {size!r}")

    started = _started_count(communicator)
    if size and started and size != started:
        raise InputError(f"tp_size is {size}, but the number of processes is {started}")
    if not (size or started) and is_launched():
        raise InputError("this launcher does not say how many processes there are; give tp_size")
    return {"tp_plan": "auto" if plan is None else plan, "tp_size": size or started or 1}


class Processes:
    """All of them call each method together. For a model that is not split, none does anything."""

    def __init__(self, module: Module) -> None:
        self._module, self.count = module, module.process_count

    def _gather(self, own: NDArray[Any]) -> NDArray[Any]:
        return gather_arrays(self._module._loaded(), np.ascontiguousarray(own), self.count)

    def first(self, own: NDArray[Any]) -> NDArray[Any]:
        """That of rank 0. All give arrays of one type and shape."""
        return own if self.count == 1 else self._gather(own)[0]

    def first_text(self, own: str | None) -> str | None:
        data = (own or "").encode(errors="surrogatepass")
        [size] = self.first(np.array([-1 if own is None else len(data)]))
        padded = np.frombuffer(data[:size].ljust(size + 1), np.uint8)[: size + 1]
        return None if size < 0 else bytes(self.first(padded)[:size]).decode(errors="surrogatepass")

    def compare(self, *inputs: NDArray[Any], state: int = 0) -> bool:
        """Fails unless all have these inputs. Says whether they also have this state."""
        if self.count == 1:
            return True
        digest = zlib.crc32(repr([each.shape for each in inputs]).encode())
        for each in inputs:
            digest = zlib.crc32(each.tobytes(), digest)
        digests, states = self._gather(np.array([digest, state], np.int64)).T.tolist()
        if (stray := next((r for r, each in enumerate(digests) if each != digests[0]), 0)) > 0:
            raise InputError(
                f"rank {stray} has other inputs than rank 0; all processes of a split model must "
                "make the same calls"
            )
        return len(set(states)) == 1

    @contextlib.contextmanager
    def drawing_alike(self) -> Iterator[None]:
        """All draw rank 0's random numbers. One that had other ones then goes on with those."""
        own = torch.get_rng_state() if self.count > 1 else None
        if own is None or own.equal(first := torch.from_numpy(self.first(own.numpy()).copy())):
            yield
            return
        torch.set_rng_state(first)
        try:
            yield
        finally:
            torch.set_rng_state(own)

    def stopping_alike(self, criteria: Any) -> Any:
        if self.count == 1:
            return criteria
        return transformers.StoppingCriteriaList(
            each if type(each) in _STEADY_CRITERIA else _AsTheFirst(each, self) for each in criteria
        )

    @contextlib.contextmanager
    def printing_once(self, streamer: Any) -> Iterator[None]:
        """Silences a streamer that would print what rank 0's does. It still gets its tokens."""
        finish = getattr(getattr(streamer, "on_finalized_text", None), "__func__", None)
        if finish is not transformers.TextStreamer.on_finalized_text or self._module.rank == 0:
            yield
            return
        streamer.on_finalized_text = lambda *_, **__: None
        try:
            yield
        finally:
            del streamer.on_finalized_text


class _AsTheFirst(transformers.StoppingCriteria):
    def __init__(self, criterion: Any, processes: Processes) -> None:
        self._criterion, self._processes = criterion, processes
        if hasattr(criterion, "eos_token_id"):  # It has finished sequences padded.
            self.eos_token_id = criterion.eos_token_id

    def __call__(self, input_ids: torch.Tensor, scores: Any, **keywords: Any) -> torch.Tensor:
        own = np.asarray(self._criterion(input_ids, scores, **keywords), np.bool_)
        return torch.tensor(self._processes.first(np.broadcast_to(own, len(input_ids))))
