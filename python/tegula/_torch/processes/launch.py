"""How this process was started, and so what becomes of the collectives that it has traced."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import torch.distributed as dist
from torch.fx import GraphModule

from tegula._errors import InputError
from tegula._processes import is_launched
from tegula._torch.graph import calls_in
from tegula._torch.processes import groups
from tegula._torch.sharding import Processes, groups_named

# Where MPICH and Open MPI say how many processes they have started.
_SIZE_VARIABLES = "PMI_SIZE", "OMPI_COMM_WORLD_SIZE"


def has_group() -> bool:
    return bool(dist.is_available() and dist.is_initialized())


def is_fake() -> bool:
    """PyTorch's fake group knows the ranks, and moves no data."""
    return has_group() and "fake" in str(dist.get_backend()) and dist.get_world_size() > 1


def is_under_mpi(communicator: Any = None) -> bool:
    """Whether PyTorch's processes are MPI's. mpiexec may also have started one torchrun a node."""
    if communicator is not None:
        return True
    count = str(dist.get_world_size())
    is_as_many = all(os.environ.get(name, count) == count for name in _SIZE_VARIABLES)
    return is_launched() and is_as_many and not dist.is_torchelastic_launched()


def _prepare(modules: Iterable[GraphModule], *, uses_mpi: bool) -> Processes:
    """Makes the graphs of one function ready to translate, and says whom they are for."""
    calls = [node for module in modules for node in groups.keep_collectives(module)]
    spelled = [groups_named(groups.name_in(node)) for node in calls]
    if all(spelled):
        return Processes(max((sum(map(len, each)) for each in spelled if each), default=1))
    if not uses_mpi:
        groups.spell_out(calls, None)
        return Processes()
    groups.spell_out(calls, groups.with_any_siblings)
    count = dist.get_world_size()
    return Processes(count, dist.get_rank() if count > 1 else None)


def for_function(modules: Sequence[GraphModule], communicator: Any) -> Processes:
    """For `tegula.compile`."""
    uses_mpi = has_group() and (is_under_mpi(communicator) or dist.get_world_size() == 1)
    calls = (node for module in modules for node in calls_in(module) if groups.is_collective(node))
    is_unserved = not uses_mpi and (is_fake() or not has_group())
    if is_unserved and not all(groups_named(groups.name_in(node)) for node in calls):
        raise InputError(
            "the model has collectives, and its trace is only one rank's. Compile it in each "
            "process under mpiexec, with a process group. Or give a list with the model of each "
            "rank, such as [model] * count if they differ only in the shards of DTensors"
        )
    return _prepare(modules, uses_mpi=uses_mpi)


def for_graph(module: GraphModule) -> Processes:
    """For `torch.compile`, which may compile a graph anew in one process alone. Modules over MPI
    are loaded by all together, so a process group that works is preferred."""
    return _prepare([module], uses_mpi=is_fake() and is_under_mpi())
