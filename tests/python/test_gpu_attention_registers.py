"""Attention keeps everything in registers, whatever a program does to its scores."""

import collections
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from gpu_code import find_complaints, loops_of, ptx_of
from harness import export
from machines import CUDA, HOPPER

TYPES = {"bf16": ml_dtypes.bfloat16, "f16": np.float16, "f32": np.float32, "tf32": np.float32}
HEADS = 16


class Scores:
    """The steps that models take between the first product and the softmax."""

    def __init__(self, scores, **stored):
        self.scores, self.stored = scores, stored
        queries, keys = scores.shape[-2:]
        self.distance = jnp.arange(queries)[:, None] + (keys - queries) - jnp.arange(keys)

    def hide(self, shown):
        return jnp.where(shown, self.scores, jnp.finfo(self.scores.dtype).min)

    def plain(self):
        return self.scores

    def causal(self):
        return self.hide(self.distance >= 0)

    def window(self):
        return self.hide((self.distance >= 0) & (self.distance < 512))

    def mask(self):
        return self.hide(self.stored["mask"])

    def padding(self):
        return self.hide((self.distance >= 0) & (self.stored["tokens"][:, None, None] != 0))

    def segments(self):
        own = self.stored["mask"][..., :1].astype(np.int32)
        return self.hide(own == self.stored["tokens"][:, None, None])

    def bias(self):
        return self.scores + self.stored["bias"]

    def transposed(self):
        return self.scores + self.stored["transposed"].T

    def relative(self):
        return self.scores + self.stored["table"][:, jnp.clip(self.distance, -64, 63) + 64]

    def alibi(self):
        return self.scores - self.stored["table"][:, :1, None] * jnp.abs(self.distance)

    def cap(self):
        return 30 * jnp.tanh(self.scores / 30)


def layer(steps, dtype, queries, keys, depth, columns=None, groups=HEADS):
    """Gives its program. A length is a number, or the name of a dynamic one."""

    def function(q, k, v, mask, tokens, bias, transposed, table):
        k, v = (jnp.repeat(x, HEADS // groups, 2) for x in (k, v))
        scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type="f4") * depth**-0.5
        stored = {
            "mask": mask,
            "tokens": tokens,
            "bias": bias,
            "transposed": transposed,
            "table": table,
        }
        for step in steps.split():
            scores = getattr(Scores(scores, **stored), step)()
        return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores).astype(dtype), v)

    queries, keys = jax.export.symbolic_shape(f"{queries}, {keys}")
    types = [
        ((2, queries, HEADS, depth), dtype),
        ((2, keys, groups, depth), dtype),
        ((2, keys, groups, columns or depth), dtype),
        ((2, 1, queries, keys), bool),
        ((2, keys), np.int32),
        ((HEADS, queries, keys), dtype),
        ((keys, queries), np.float32),
        ((HEADS, 128), np.float32),
    ]
    return export(function, *(jax.ShapeDtypeStruct(*each) for each in types), route="exported")


def compile_layer(folder, case, targets):
    flags = ["--allow-tf32"] * (case[1] == "tf32") + [f"--target={x}" for x in targets[1:]]
    machine = {str(x): x for x in (CUDA, HOPPER)}[targets[0]]
    return machine.compile(folder, layer(case[0], TYPES[case[1]], *case[2:]), flags)


USUAL = [
    ("bias causal", "bf16", 1000, 1000, 128),
    ("bias mask", "f16", 1500, 1500, 80),
    ("cap window", "bf16", "n", "n", 256),
]

STEPS = [
    "plain",
    "causal",
    "mask",
    "padding",
    "segments",
    "bias causal",
    "relative",
    "alibi window",
    "cap padding",
    "bias transposed mask cap",
]
# Queries, keys, the features of keys and of values, and the heads of keys.
SIZES = [
    (2048, 2048, 128, 128, 4),
    (1001, 1001, 64),
    (1500, 1500, 40),
    (1000, 1024, 96, 128),
    ("m", "n", 128, 128, 2),
    ("m", "n", 256),
    (1000, 1000, 192, 128),
    (1024, 1024, 256),
    (1, "n", 128, 128, 4),
    (4, 5001, 256, 256, 1),
]
# Each step meets six of the sizes.
OTHERS = [
    (steps, dtype, *SIZES[(number + distance) % len(SIZES)])
    for number, steps in enumerate(STEPS)
    for distance, dtype in {0: "bf16", 2: "f16", 5: "bf16", 7: "f32", 8: "bf16", 9: "tf32"}.items()
] + [("cap bias window", "bf16", "m", "n", depth) for depth in (64, 128, 256)]


@pytest.mark.parametrize(
    "case", USUAL + [pytest.param(case, marks=pytest.mark.long) for case in OTHERS], ids=str
)
def test_nothing_spills(tmp_path, case):
    others = {"f32": ["vulkan:plain"], "tf32": [], "f16": [str(HOPPER), "vulkan"]}
    module = compile_layer(tmp_path, case, [str(CUDA), *others.get(case[1], [str(HOPPER)])])
    assert any(name.startswith("attention") for name in ptx_of(module.path))
    assert find_complaints([module.path])[0] == []


@pytest.mark.parametrize(
    ("machine", "dtype", "of_bias", "of_mask"),
    [(CUDA, "bf16", "32", "v2.8"), (HOPPER, "bf16", "32", "v2.8"), (CUDA, "f32", "v4.32", "32")],
    ids=str,
)
def test_a_bias_and_a_mask_are_read_in_runs(tmp_path, machine, dtype, of_bias, of_mask):
    def count_loads(steps):
        module = compile_layer(tmp_path, (steps, dtype, 1000, 1000, 64), [str(machine)])
        (ptx,) = ptx_of(module.path).values()
        loop = min((text for text in loops_of(ptx) if "ex2.approx" in text), key=len)
        found = re.findall(r"ld\.global(?:\.nc)?\.(v\d\.)?[a-z](\d+)", loop)
        return collections.Counter(map("".join, found))

    loads = count_loads("bias mask") - count_loads("plain")
    assert loads[of_bias] == loads[of_mask] > 0
    assert loads["8"] == 0
