"""A dynamic size that DTensor cuts among the ranks leaves some of them nothing when it is 0 or 1.

Tracing may then fail in those ranks alone, and their modules would lack the others' exchanges. So
all ranks refuse such calls.
"""

from collections.abc import Sequence

from torch.utils._sympy.functions import Mod

from tegula._torch.cases import Case, Refusal
from tegula._torch.paths import Path
from tegula._torch.tracing import UntraceableError

Cases = Sequence[tuple[Case, Path | Refusal]]

_CUTTERS = "distributed/tensor/placement_types.py", "distributed/_functional_collectives.py"


def without_empty_shards(cases: Cases) -> Cases:
    """DTensor gives a cut away by asking whether it is even."""
    general = cases[0][1]
    asked = general.questions if isinstance(general, Path) else ()
    answers = [each.answer for each in asked if any(x in each.source for x in _CUTTERS)]
    cut = {name for answer in answers for each in answer.atoms(Mod) for name in each.free_symbols}
    refusal = Refusal(UntraceableError("some of the processes would have an empty shard"), ())
    return [(case, refusal if cut & case.small.keys() else outcome) for case, outcome in cases]
