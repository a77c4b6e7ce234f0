"""What a program for several processes says of them: who holds which shard, and who talks to whom.

None of this needs a process group. PyTorch's collectives take a group by its name, which is only a
string, so a name of `name_of_groups` spells out the ranks, and those of the group's siblings too.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

# Ranks. Every process is in one group, and all groups have one size.
Groups = Sequence[Sequence[int]]

_PREFIX = "tegula:"


def name_of_groups(groups: Groups) -> str:
    return _PREFIX + json.dumps([list(group) for group in groups])


def groups_named(name: object) -> Groups | None:
    """None for one of PyTorch's own names."""
    is_ours = isinstance(name, str) and name.startswith(_PREFIX)
    return json.loads(str(name).removeprefix(_PREFIX)) if is_ours else None


@dataclass(frozen=True)
class Sharding:
    """How a whole tensor is cut into equal shards."""

    parts: tuple[int, ...]  # For each dimension: into how many it is cut.
    held: tuple[int, ...]  # For each process: the row-major number of its shard.

    @staticmethod
    def along(dimension: int, rank: int, process_count: int) -> "Sharding":
        """One shard for each process, in order, of a tensor of that rank."""
        parts = tuple(process_count if each == dimension % rank else 1 for each in range(rank))
        return Sharding(parts, tuple(range(process_count)))

    def attribute(self) -> str:
        """In XLA's text, which lists the processes by their shards."""
        copies = len(self.held) // math.prod(self.parts)
        if copies == len(self.held):
            return 'mhlo.sharding = "{replicated}"'
        sizes = ",".join(map(str, [*self.parts, copies] if copies > 1 else self.parts))
        ranks = ",".join(map(str, sorted(range(len(self.held)), key=self.held.__getitem__)))
        suffix = " last_tile_dim_replicate" if copies > 1 else ""
        return f'mhlo.sharding = "{{devices=[{sizes}]{ranks}{suffix}}}"'


@dataclass(frozen=True)
class Stored:
    """A weight that is left to the file of `parameters`."""

    name: str  # In the file.
    sharding: Sharding | None
    has_values: bool  # Whether the traced model has them too.


@dataclass
class Processes:
    """Whom a function is for."""

    count: int = 1
    # With it, the function is that process's alone, and the others run their own.
    own_rank: int | None = None
    arguments: dict[str, Sharding] = field(default_factory=dict)  # By name.
    results: dict[int, Sharding] = field(default_factory=dict)  # By place.
    stored: dict[str, Stored] = field(default_factory=dict)  # By the model's name for it.
