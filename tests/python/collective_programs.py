"""Writes StableHLO with collectives, and works out in NumPy what each process must get.

A value is an array with a first dimension for the processes, as `tegula run` takes it for replicas.
"""

from dataclasses import dataclass

import numpy as np

from harness import tensor_type


@dataclass
class Value:
    name: str
    array: np.ndarray

    @property
    def type(self):
        return tensor_type(self.array[0])


@dataclass
class Groups:
    """The lists as an op spells them, its other attributes, and the ranks that they come to."""

    listed: list
    ranks: list | None = None
    attributes: str = ""

    def __post_init__(self):
        self.ranks = self.ranks or self.listed

    def spelled(self, name="replica_groups"):
        width = max(map(len, self.listed), default=0)
        rows = [list(row) + [-1] * (width - len(row)) for row in self.listed]
        return f"{name} = dense<{rows or ''}> : tensor<{len(rows)}x{width}xi64>{self.attributes}"


# How a reducer is spelled for %a and %b, and what it does. The last is not even associative.
REDUCERS = {
    "add": ("%c = stablehlo.add %a, %b : T", np.add),
    "maximum": ("%c = stablehlo.maximum %a, %b : T", np.maximum),
    "or": ("%c = stablehlo.or %a, %b : T", np.bitwise_or),
    "doubling": (
        "%twice = stablehlo.add %a, %a : T\n%c = stablehlo.subtract %twice, %b : T",
        lambda a, b: a + a - b,
    ),
}


def fold(pieces, reducer, dtype):
    """In the group's order. A sum of narrow floats is rounded once."""
    is_widened = reducer == "add" and dtype.name in ("float16", "bfloat16")
    total, *rest = (np.asarray(piece, np.float32 if is_widened else dtype) for piece in pieces)
    for piece in rest:
        total = REDUCERS[reducer][1](total, piece)
    return np.asarray(total, dtype)


class Program:
    def __init__(self, replicas, partitions=1):
        self.replicas, self.partitions = replicas, partitions
        self.count = replicas * partitions
        self.arguments, self.results, self.lines = [], [], []

    def argument(self, array):
        self.arguments.append(Value(f"%x{len(self.arguments)}", array))
        return self.arguments[-1]

    def op(self, name, operands, expected, attributes="", region=""):
        result = Value(f"%v{len(self.lines)}", np.asarray(expected))
        names, types = (", ".join(getattr(x, part) for x in operands) for part in ("name", "type"))
        self.lines.append(
            f'{result.name} = "stablehlo.{name}"({names}) <{{{attributes}}}> {region}'
            f" : ({types}) -> {result.type}"
        )
        return result

    def text(self):
        arguments = ", ".join(f"{x.name}: {x.type}" for x in self.arguments)
        names, types = (", ".join(getattr(x, p) for x in self.results) for p in ("name", "type"))
        body = "\n".join(self.lines)
        return f"""module attributes {{mhlo.num_replicas = {self.replicas} : i32,
                                       mhlo.num_partitions = {self.partitions} : i32}} {{
            func.func @main({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}}}"""

    def by_group(self, x, groups, result_of):
        """`result_of` takes the arrays of a group and a place in it. In no group, it is zeros."""
        results = [np.zeros_like(x.array[0])] * self.count
        for group in groups.ranks:
            for place, rank in enumerate(group):
                results[rank] = result_of([x.array[member] for member in group], place)
        return results

    def reduction(self, name, x, groups, reducer, dtype, attributes, part_of):
        dtype = np.dtype(dtype or x.array.dtype)
        scalar = tensor_type(np.zeros((), dtype))
        body = REDUCERS[reducer][0].replace("T", scalar)
        region = f"({{^bb0(%a: {scalar}, %b: {scalar}):\n{body}\nstablehlo.return %c : {scalar}}})"
        expected = self.by_group(
            x, groups, lambda every, place: part_of(fold(every, reducer, dtype), len(every), place)
        )
        return self.op(name, [x], expected, groups.spelled() + attributes, region)

    def all_reduce(self, x, groups, reducer="add", dtype=None):
        return self.reduction("all_reduce", x, groups, reducer, dtype, "", lambda total, *_: total)

    def reduce_scatter(self, x, groups, axis, reducer="add"):
        def part_of(total, count, place):
            return np.split(total, count, axis)[place]

        attributes = f", scatter_dimension = {axis} : i64"
        return self.reduction("reduce_scatter", x, groups, reducer, None, attributes, part_of)

    def all_gather(self, x, groups, axis):
        expected = self.by_group(x, groups, lambda every, _: np.concatenate(every, axis))
        attributes = f"{groups.spelled()}, all_gather_dim = {axis} : i64"
        return self.op("all_gather", [x], expected, attributes)

    def all_to_all(self, x, groups, split, join):
        def result_of(every, place):
            return np.concatenate([np.split(one, len(every), split)[place] for one in every], join)

        attributes = (
            f"{groups.spelled()}, split_dimension = {split} : i64, concat_dimension = {join} : i64,"
            f"split_count = {len(groups.ranks[0])} : i64"
        )
        return self.op("all_to_all", [x], self.by_group(x, groups, result_of), attributes)

    def broadcast(self, x, groups):
        expected = self.by_group(x, groups, lambda every, _: every[0])
        return self.op("collective_broadcast", [x], expected, groups.spelled())

    def permute(self, x, pairs):
        expected = np.zeros_like(x.array)
        for source, target in pairs.ranks:
            expected[target] = x.array[source]
        return self.op("collective_permute", [x], expected, pairs.spelled("source_target_pairs"))
