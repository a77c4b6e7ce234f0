"""Reusing memory never changes a result.

Random programs pass a few tensors through updates in place, loops, branches and globals, in every
order and with repeats. Each op scrambles its operands, so a buffer that is overwritten too early
shows in the results. A statement is written as MLIR and as a NumPy step at the same time.
"""

import random
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import assert_matches, check_against_jax, compile_program

LENGTH = 8
STATIC = f"tensor<{LENGTH}xi32>"
DYNAMIC = "tensor<?xi32>"


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str


def names(tensors):
    return ", ".join(x.name for x in tensors)


def types(tensors):
    return ", ".join(x.type for x in tensors)


def typed(tensors):
    return f"{names(tensors)} : {types(tensors)}"


def bind(values, targets, sources):
    values.update({x.name: values[y.name] for x, y in zip(targets, sources, strict=True)})


class Block:
    """Random statements: their text, and the steps that run them on a dict of arrays."""

    def __init__(self, random_source, counter, scope, depth):
        self.random, self.counter, self.scope, self.depth = random_source, counter, scope, depth
        self.text, self.steps = "", []
        kinds = [self.scramble] * 3 + [self.update] * 4 + [self.constant, self.cast]
        kinds += [self.load, self.store]
        if depth < 2:
            kinds += [self.branch, self.branch, self.counted_loop, self.while_loop]
        for _ in range(self.random.randint(0, 4) if depth else 10):
            self.random.choice(kinds)()

    def run(self, values):
        for step in self.steps:
            step(values)

    def fresh(self, tensor_type):
        return Tensor(f"%v{next(self.counter)}", tensor_type)

    def pick(self, tensor_type=None):
        """Mostly a recent tensor, so that many of them die where they are used."""
        choices = [x for x in self.scope if tensor_type in (None, x.type)]
        return self.random.choice(choices[-3:] if self.random.random() < 0.8 else choices)

    def pick_some(self):
        return [self.pick() for _ in range(self.random.randint(1, 4))]

    def pick_like(self, tensors):
        return [self.pick(x.type) for x in tensors]

    def fresh_like(self, tensors):
        return [self.fresh(x.type) for x in tensors]

    def nested(self, arguments=()):
        return Block(self.random, self.counter, [*self.scope, *arguments], self.depth + 1)

    def add(self, results, text, step):
        self.scope += results
        self.text += text + "\n"
        self.steps.append(step)

    def define(self, result, text, compute):
        self.add([result], text, lambda values: values.update({result.name: compute(values)}))

    def scramble(self):
        a, b = self.pick(), self.pick()
        result = self.fresh(self.random.choice([STATIC, STATIC, DYNAMIC]))
        r, is_dynamic = result.name, result.type == DYNAMIC
        text = f"""
          {r}_m = tensor.dim {a.name}, %c0 : {a.type}
          {r}_n = tensor.dim {b.name}, %c0 : {b.type}
          {r}_sum = arith.addi {r}_m, {r}_n : index
          {r}_rest = arith.remui {r}_sum, %c7 : index
          {r}_size = arith.addi {r}_rest, %c3 : index
          {r}_empty = tensor.empty({f"{r}_size" if is_dynamic else ""}) : {result.type}
          {r} = linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>],
                                iterator_types = ["parallel"]}} outs({r}_empty : {result.type}) {{
          ^body(%unused: i32):
            %i = linalg.index 0 : index
            %far = arith.addi %i, %c7 : index
            %j = arith.remui %far, {r}_m : index
            %k = arith.remui %i, {r}_n : index
            %x = tensor.extract {a.name}[%j] : {a.type}
            %y = tensor.extract {b.name}[%k] : {b.type}
            %scaled = arith.muli %x, %factor : i32
            %z = arith.subi %scaled, %y : i32
            linalg.yield %z : i32
          }} -> {result.type}"""

        def compute(values):
            x, y = values[a.name], values[b.name]
            i = np.arange((len(x) + len(y)) % 7 + 3 if is_dynamic else LENGTH)
            return x[(i + 7) % len(x)] * np.int32(31) - y[i % len(y)]

        self.define(result, text, compute)

    def update(self):
        target, source = self.pick(), self.pick()
        result, offset = self.fresh(target.type), self.random.randint(0, 1)
        r = result.name
        text = f"""
          {r}_part = tensor.extract_slice {source.name}[{1 - offset}] [2] [1]
              : {source.type} to tensor<2xi32>
          {r} = tensor.insert_slice {r}_part into {target.name}[{offset}] [2] [1]
              : tensor<2xi32> into {target.type}"""

        def compute(values):
            updated = values[target.name].copy()
            updated[offset : offset + 2] = values[source.name][1 - offset : 3 - offset]
            return updated

        self.define(result, text, compute)

    def constant(self):
        result = self.fresh(STATIC)
        array = np.arange(LENGTH, dtype=np.int32) * self.random.randint(0, 1) + len(self.text)
        text = f"{result.name} = arith.constant dense<{array.tolist()}> : {STATIC}"
        self.define(result, text, lambda _: array)

    def cast(self):
        source, result = self.pick(STATIC), self.fresh(DYNAMIC)
        text = f"{result.name} = tg.reshape {source.name}[%c{LENGTH}] : {STATIC} to {DYNAMIC}"
        self.define(result, text, lambda values: values[source.name])

    def pick_global(self):
        return self.random.choice(["@nested"] if self.depth else ["@nested", "@top", "@top"])

    def load(self):
        result, name = self.fresh(STATIC), self.pick_global()
        text = f"{result.name} = ml_program.global_load {name} : {STATIC}"
        self.define(result, text, lambda values: values[name])

    def store(self):
        source, name = self.pick(STATIC), self.pick_global()
        text = f"ml_program.global_store {name} = {source.name} : {STATIC}"
        self.add([], text, lambda values: values.update({name: values[source.name]}))

    def branch(self):
        tested, first, second = self.pick(), self.nested(), self.nested()
        first_yields = first.pick_some()
        second_yields, results = second.pick_like(first_yields), self.fresh_like(first_yields)
        r = results[0].name
        text = f"""
          {r}_element = tensor.extract {tested.name}[%c1] : {tested.type}
          {r}_odd = arith.trunci {r}_element : i32 to i1
          {names(results)} = scf.if {r}_odd -> ({types(results)}) {{
            {first.text} scf.yield {typed(first_yields)}
          }} else {{
            {second.text} scf.yield {typed(second_yields)}
          }}"""

        def step(values):
            is_odd = values[tested.name][1] % 2
            (first if is_odd else second).run(values)
            bind(values, results, first_yields if is_odd else second_yields)

        self.add(results, text, step)

    def counted_loop(self):
        initial, trips = self.pick_some(), self.random.choice([0, 2, 3, 3])
        arguments, results = self.fresh_like(initial), self.fresh_like(initial)
        body = self.nested(arguments)
        yields = body.pick_like(initial)
        pairs = ", ".join(f"{x.name} = {y.name}" for x, y in zip(arguments, initial, strict=True))
        text = f"""
          {names(results)} = scf.for {results[0].name}_i = %c0 to %trips{trips} step %c1
              iter_args({pairs}) -> ({types(results)}) {{
            {body.text} scf.yield {typed(yields)}
          }}"""

        def step(values):
            bind(values, arguments, initial)
            for _ in range(trips):
                body.run(values)
                bind(values, arguments, yields)
            bind(values, results, arguments)

        self.add(results, text, step)

    def while_loop(self):
        initial, trips = self.pick_some(), self.random.choice([0, 2, 3, 3])
        arguments = self.fresh_like(initial)
        before = self.nested(arguments)
        passed = self.random.choice([arguments, before.pick_some()])
        received, results = self.fresh_like(passed), self.fresh_like(passed)
        after = self.nested(received)
        yields = after.pick_like(initial)
        pairs = ", ".join(f"{x.name} = {y.name}" for x, y in zip(arguments, initial, strict=True))
        r = results[0].name
        text = f"""
          {r}_count, {names(results)} = scf.while ({r}_i = %c0, {pairs})
              : (index, {types(initial)}) -> (index, {types(results)}) {{
            {before.text}
            {r}_go = arith.cmpi slt, {r}_i, %trips{trips} : index
            scf.condition({r}_go) {r}_i, {names(passed)} : index, {types(passed)}
          }} do {{
          ^body({r}_j: index, {", ".join(f"{x.name}: {x.type}" for x in received)}):
            {after.text}
            {r}_next = arith.addi {r}_j, %c1 : index
            scf.yield {r}_next, {names(yields)} : index, {types(yields)}
          }}"""

        def step(values):
            bind(values, arguments, initial)
            before.run(values)
            for _ in range(trips):
                bind(values, received, passed)
                after.run(values)
                bind(values, arguments, yields)
                before.run(values)
            bind(values, results, passed)

        self.add(results, text, step)


def test_random_host_code(tmp_path, program_seed):
    arguments = [Tensor("%static", STATIC), Tensor("%dynamic", DYNAMIC)]
    block = Block(random.Random(program_seed), iter(range(10**6)), list(arguments), depth=0)
    results = [*block.pick_some(), block.scope[-1]]

    def signature(tensors):
        return [f"{x.type} {{tg.type = {x.type}}}" for x in tensors]

    static, dynamic = signature(arguments)
    program = f"""
      ml_program.global private mutable @top(dense<5> : {STATIC}) : {STATIC}
      ml_program.global private mutable @nested(dense<0> : {STATIC}) : {STATIC}
      func.func @main(%static: {static}, %dynamic: {dynamic})
          -> ({", ".join(signature(results))}) {{
        {" ".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 3, 7, LENGTH))}
        %factor = arith.constant 31 : i32
        %trips3 = tensor.dim %dynamic, %c0 : {DYNAMIC}
        %trips2 = arith.subi %trips3, %c1 : index
        %trips0 = arith.subi %trips3, %c3 : index
        {block.text}
        return {typed(results)}
      }}"""

    rng = np.random.default_rng(program_seed)
    inputs = [rng.integers(1000, size=size, dtype=np.int32) for size in (LENGTH, 3)]
    values = {"%static": inputs[0], "%dynamic": inputs[1]}
    values |= {"@top": np.full(LENGTH, 5, np.int32), "@nested": np.zeros(LENGTH, np.int32)}
    block.run(values)
    expected = [values[x.name] for x in results]

    # The simplifier takes many of the oddities out, so the program is also compiled without it.
    for form in "imported", "graph":
        module = compile_program(tmp_path, program, [f"--compile-from={form}"])
        assert_matches(module.run(inputs, expected), expected)


def fibonacci(x, y):
    return jax.lax.fori_loop(0, 7, lambda _, pair: (pair[1], pair[0][::-1] + pair[1]), (x, y))


def rotation(x, y):
    return jax.lax.fori_loop(0, 5, lambda _, c: (c[1], c[2], c[0], c[0]), (x, y, x * y, x))


def shift_within_a_loop(x, y):
    return jax.lax.fori_loop(0, 3, lambda i, c: c.at[1:].set(c[:-1] + y[i]), x), x


def conditional_update(x, y):
    def body(i, cache):
        return jax.lax.cond(i % 3 == 0, lambda c: c.at[i].add(y[i]), lambda c: c, cache)

    return jax.lax.fori_loop(0, len(x), body, x + 1)


def both_versions(x, y):
    old = x @ y.T
    return old, old.at[2].set(0), old.at[3].set(old[2]), old.reshape(-1)


def stacked_outputs(x, y):
    return jax.lax.scan(lambda h, row: (jnp.tanh(h @ y.T @ y + row), h), x[0], x)


@pytest.mark.parametrize(
    "function",
    [fibonacci, rotation, shift_within_a_loop, conditional_update, both_versions, stacked_outputs],
)
def test_jax_programs(tmp_path, rng, function):
    x, y = rng.standard_normal((2, 9, 21), np.float32) / 4
    check_against_jax(tmp_path, function, x, y)
