"""Finds a path through a model for every case of its dynamic sizes.

The general path is traced at the example. If a branch of the model goes the other way at sizes
nearby, the cases are first split by that branch, and the other side is traced there.

Each side is then split by whether a size is 0, 1 or more, since PyTorch traces only for 2 or more.
A case is split off only by a name that breaks one of a path's assumptions. It then gets the first
of these that serves it:

1. A path that is known already, or the error at which such a path would end.
2. A trace with the same dynamic sizes, in which the model is told that they are the case's. That
   differs from the first only where the model branches, so the two can often be merged.
3. A trace in which the case's small sizes are static, as they are for eager PyTorch.
"""

import contextlib
import gc
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
from torch.utils._sympy.functions import Mod

from tegula._torch import layouts
from tegula._torch.branches import MOST_WAYS, extremes_without_branches, other_ways
from tegula._torch.paths import Assumption, Path, all_hold
from tegula._torch.questions import SMALL, Name, Questions, Sizes, at, may_hold
from tegula._torch.rewriting.search import Search
from tegula._torch.tracing import ROOT, Request, Tracer, UntraceableError, quietly
from tegula._trees import Tree, arrays_of

# It stands in for an example's size of 0 or 1. At 2, PyTorch would also fix what it finds of
# `size - 1` or `size // 2`.
TYPICAL_SIZE = 8


@dataclass(frozen=True)
class Refusal:
    error: UntraceableError
    # The names whose being small too might make the call valid.
    doubts: Collection[Name]


@dataclass(frozen=True)
class Case:
    """The names that are in neither collection may have any size."""

    sizes: Sizes = field(default_factory=dict)  # To trace at, for the names that are not small.
    small: Sizes = field(default_factory=dict)
    large: Collection[Name] = ()
    facts: Any = sympy.true  # Which way some branches of the model go.

    @property
    def condition(self) -> Any:
        exact = (sympy.Eq(name, size) for name, size in self.small.items())
        return sympy.And(*exact, *(name >= 2 for name in self.large), self.facts)

    def __str__(self) -> str:
        parts = [f"{name} is {size}" for name, size in self.small.items()]
        large = [f"{name} is 2 or more" for name in self.large if not parts]
        return " and ".join([*parts, *large] or [str(self.facts)])

    def excludes(self, sizes: Sizes) -> bool:
        """Whether the small ones among them break the facts, whatever the others are."""
        small = {name: size for name, size in sizes.items() if size in SMALL}
        return at(self.facts, small) is sympy.false

    def within(self, assumption: Assumption) -> Assumption:
        if self.facts is sympy.true:
            return assumption
        return Assumption(assumption.names, lambda x: self.excludes(x) or assumption.holds(x))


class Explorer:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        # Later, those that the general path is traced at.
        self._sizes = tracer.call.example_sizes()
        self._search = Search()
        self._requests: dict[Path, Request] = {}
        self._tried: set[tuple[int, ...]] = set()  # For the other way of a branch.
        self._assumptions: dict[Path, list[Assumption]] = {}
        # For each path that was traced as if its sizes were others, the one that it varies.
        self.originals: dict[Path, Path] = {}

    def cases(self) -> list[tuple[Case, Path | Refusal]]:
        """They cover all sizes, and the first is the most general."""
        example = {name: size for name, size in self._sizes.items() if size in SMALL}
        general = self._trace_general()
        if layouts.are_unusual(self._tracer.call) and self._depends_on_layouts(general):
            self._tracer.keeps_layouts = True
            self._assumptions.clear()
            general = self._trace(Request(self._sizes, must_stay_dynamic=True))
        if isinstance(general, Refusal) and not example:
            raise general.error

        if isinstance(general, Path):
            return list(self._branch(Case(self._sizes), general))

        found = list(self._split(Case(self._sizes), general))
        for case, outcome in found:
            if isinstance(outcome, Refusal) and case.condition.subs({**self._sizes, **example}):
                raise outcome.error
        return found

    def cases_of_exported(self, general: Path) -> list[tuple[Case, Path | Refusal]]:
        """The model's branches are gone, and a call that breaks the guards is to fail."""
        self._requests[general] = Request(self._sizes)
        self._assumptions[general] = self._shapes(general, self._sizes)
        return list(self._split(Case(self._sizes), general))

    def _depends_on_layouts(self, general: Path | Refusal) -> bool:
        is_read = isinstance(general, Path) and layouts.matter_to(general.module)
        return is_read or self._tracer.has_read_strides

    def _trace_general(self) -> Path | Refusal:
        example, outcome = self._sizes, None
        small = [name for name, size in example.items() if size in SMALL]
        for sizes in _stand_ins(example, small):
            self._sizes, outcome = sizes, self._trace(Request(sizes, must_stay_dynamic=True))
            if isinstance(outcome, Path):
                break
        assert outcome
        if isinstance(outcome, Refusal):
            self._sizes = _stand_ins(example, small)[0]
            return Refusal(outcome.error, small)

        # A model that branches between there and the stand-in is traced on the example's side.
        nearest = example | dict.fromkeys(small, 2)
        answers = outcome.answers(to_model=True) + list(map(Assumption.of, outcome.conditions))
        if small and self._sizes != nearest and not all_hold(answers, nearest):
            nearer = self._trace(Request(nearest, must_stay_dynamic=True))
            if isinstance(nearer, Path):
                del self._assumptions[outcome]
                self._sizes, outcome = nearest, nearer
        return self._without_derived_ones(outcome)

    def _without_derived_ones(self, path: Path) -> Path:
        """PyTorch ties a trace to a feature map of one pixel. A larger image's serves both."""
        ones = [x for x in path.conditions if isinstance(x, sympy.Eq) and x.rhs == 1]
        names = {name for each in ones if not each.has(Mod) for name in each.free_symbols}
        if not names:
            return path
        sizes = {name: size * 2 if name in names else size for name, size in self._sizes.items()}
        larger = self._trace(Request(sizes, must_stay_dynamic=True))
        if not isinstance(larger, Path):
            return path
        is_better = all_hold(self._assumptions[larger], self._sizes)
        del self._assumptions[path if is_better else larger]
        if is_better:
            self._sizes = sizes
        return larger if is_better else path

    def _trace(self, request: Request, pretended: Sizes | None = None) -> Path | Refusal:
        questions, call = Questions(pretended, self._search.notice), self._tracer.call
        questions.is_optional = bool(self._assumptions)

        def attempt() -> tuple[Any, Tree]:
            questions.forget()
            return self._tracer.trace(request, questions)

        try:
            with quietly(), _without_collector(), extremes_without_branches():
                program, result = self._search.traced(attempt)
        except UntraceableError as error:
            answers = [Assumption.of(each.answer) for each in questions.asked]
            doubts = _doubts(answers, request.sizes, request.sizes.keys() - request.fixed)
            return Refusal(error, doubts | questions.last_subjects())

        path = Path(program, arrays_of(call.parameters), result, ROOT, questions.asked)
        # PyTorch does not hold the stand-ins to what it leaves for the program to check.
        if broken := [each for each in path.conditions if not may_hold(each, request.sizes)]:
            wanted = " and ".join(sorted(map(str, broken)))
            needs = UntraceableError(f"the model needs {wanted}, which these sizes do not give it")
            return Refusal(needs, {name for each in broken for name in each.free_symbols})

        self._requests[path] = request
        self._assumptions[path] = [
            *map(Assumption.of, path.conditions),
            *path.answers(to_model=True),
            *path.answers(to_model=False),
            *self._shapes(path, request.sizes),
        ]
        return path

    @staticmethod
    def _shapes(path: Path, traced_at: Sizes) -> list[Assumption]:
        """A few results, such as a batch norm's unused means, are never traced as they are."""
        return [each for each in path.shapes if each.holds(traced_at)]

    def _branch(self, case: Case, path: Path) -> Iterator[tuple[Case, Path | Refusal]]:
        """`path` is right at the case's sizes. It checks each branch that is not split off."""
        answers = [each.answer for each in path.questions if each.is_models]
        ways = [x for x in other_ways(answers, case.sizes) if may_hold(case.condition, x)]
        for sizes in ways if len(ways) < MOST_WAYS else ():
            if not may_hold(case.condition, sizes) or not (other := self._path_at(sizes)):
                continue
            turning = next(answer for answer in answers if not may_hold(answer, sizes))
            yield from self._branch(replace(case, facts=case.facts & turning), path)
            yield from self._branch(Case(sizes, facts=case.facts & ~turning), other)
            return
        yield from self._split(case, path)

    def _path_at(self, sizes: Sizes) -> Path | None:
        key = tuple(sizes.values())
        if (known := self._known_at(sizes)) or key in self._tried:
            return known
        if len(self._assumptions) >= MOST_WAYS or len(self._tried) >= 2 * MOST_WAYS:
            return None
        self._tried.add(key)
        outcome = self._trace(Request(sizes))
        return outcome if isinstance(outcome, Path) else None

    def _known_at(self, sizes: Sizes) -> Path | None:
        fitting = (path for path, each in self._assumptions.items() if all_hold(each, sizes))
        return next(fitting, None)

    def _split(self, case: Case, outcome: Path | Refusal) -> Iterator[tuple[Case, Path | Refusal]]:
        """`outcome` is right for the case if its undecided sizes are 2 or more."""
        undecided = [n for n in case.sizes if n not in case.small and n not in case.large]
        if isinstance(outcome, Refusal):
            doubts = outcome.doubts
        else:
            assumptions = list(map(case.within, self._assumptions[outcome]))
            doubts = _doubts(assumptions, {**case.sizes, **case.small}, undecided)
        name = next((name for name in undecided if name in doubts), None)
        if name is None:
            yield case, outcome
            return

        yield from self._split(replace(case, large=[*case.large, name]), outcome)
        for size in SMALL:
            part = replace(case, small={**case.small, name: size})
            if not case.excludes(part.small):
                yield from self._split(part, self._serve(part, outcome))

    def _serve(self, case: Case, parent: Path | Refusal) -> Path | Refusal:
        small, sizes = case.small, {**case.sizes, **case.small}
        if known := self._known_at(sizes):
            return known
        if isinstance(parent, Path) and (refusal := _refusal_by_branch(case, parent)):
            return refusal
        for path in self._assumptions:
            if refusal := self._foreseen_refusal(path, sizes):
                return refusal

        if isinstance(parent, Path) and self._only_branches_otherwise(parent, sizes):
            fixed = self._requests[parent].fixed
            pretended = {name: size for name, size in small.items() if name not in fixed}
            request = Request({**case.sizes, **{n: small[n] for n in fixed if n in small}}, fixed)
            variant = self._trace(request, pretended)
            if isinstance(variant, Path) and all_hold(self._assumptions[variant], sizes):
                # Merged, the two would compute parts of each other's at each other's sizes.
                original = self.originals.get(parent, parent)
                shapes = original.shapes + variant.shapes
                if not _doubts(shapes, request.sizes, request.sizes.keys() - fixed):
                    self.originals[variant] = original
                return variant
        return self._trace(Request(sizes, small.keys()))

    def _foreseen_refusal(self, path: Path, sizes: Sizes) -> Refusal | None:
        """If the model would follow this path as far as an op that rejects the sizes."""
        # PyTorch may have put one name in the place of another, or of a number.
        ties = (each for each in path.conditions if _is_tie(each))
        answers = [*map(Assumption.of, ties), *path.answers(to_model=True)]
        if not all_hold(answers + path.answers(to_model=False), sizes):
            return None

        for check in path.checks:
            found, traced = check.at(sizes), check.at(self._requests[path].sizes)
            if found.error is not None and traced.error is None:
                names = check.names.union(*(each.names for each in answers))
                return Refusal(UntraceableError(f"the model fails: {found.error}"), names)
            if traced.has_traced_shapes and not found.has_traced_shapes:
                break
        return None

    def _only_branches_otherwise(self, path: Path, sizes: Sizes) -> bool:
        """No elements at all is a case of its own for so many ops that it is not worth a try."""
        return (
            0 not in sizes.values()
            and not all_hold(path.answers(to_model=True), sizes)
            and all_hold(path.answers(to_model=False), sizes)
        )


@contextlib.contextmanager
def _without_collector() -> Iterator[None]:
    """Nearly all that a trace makes lives to its end. And with PyTorch 2.8, the collector may empty
    a stand-in that only C++ still uses."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _refusal_by_branch(case: Case, path: Path) -> Refusal | None:
    """Where a branch that was not traced both ways refuses 2 as well, 0 and 1 get no trace."""
    sizes, twos = {**case.sizes, **case.small}, {**case.sizes, **dict.fromkeys(case.small, 2)}
    for each in path.questions if may_hold(case.facts, twos) else ():
        if each.is_models and not may_hold(each.answer, sizes) and not may_hold(each.answer, twos):
            message = f"the model was traced for {each.answer}, as {each.source} asked"
            return Refusal(UntraceableError(message), ())
    return None


def _is_tie(condition: Any) -> bool:
    return isinstance(condition, sympy.Eq) and any(side.is_Symbol for side in condition.args)


def _doubts(
    assumptions: Sequence[Assumption], sizes: Sizes, undecided: Collection[Name]
) -> set[Name]:
    return {name for each in assumptions for name in each.doubts(sizes, undecided)}


def _stand_ins(example: Sizes, small: Sequence[Name]) -> list[dict[Name, int]]:
    """Sizes to try for the general path. A small one may have to equal another, to broadcast."""
    free = (size for size in itertools.count(TYPICAL_SIZE, 4) if size not in example.values())
    others = [size for size in example.values() if size not in SMALL]
    choices = [dict(zip(small, free, strict=False))]
    choices += [dict.fromkeys(small, size) for size in (*others, TYPICAL_SIZE, 2)]
    distinct = [each for place, each in enumerate(choices) if each not in choices[:place]]
    return [{**example, **choice} for choice in distinct]
