"""StableHLO's three batch norm ops, which JAX does not emit, against their formulas in JAX."""

import jax
import numpy as np
import pytest

from harness import assert_matches, compile_program, flatten

EPSILON = 0.125

pytestmark = pytest.mark.parametrize(
    ("shape", "axis", "dynamic_batch"),
    [((9, 5), 1, False), ((3, 7, 4, 5), 1, False), ((2, 3, 5, 19), 3, False), ((4, 6, 3), 2, True)],
)


class BatchNorm:
    def __init__(self, rng, shape, axis, dynamic_batch):
        self.axis, self.dynamic_batch = axis, dynamic_batch
        self.others = tuple(i for i in range(len(shape)) if i != axis)
        self.x, self.gradient = rng.normal(1, 2, (2, *shape)).astype(np.float32)
        self.scale, self.offset = rng.normal(size=(2, shape[axis])).astype(np.float32)
        self.mean, self.variance = self.x.mean(self.others), self.x.var(self.others)

    def infer(self, x, *features):
        scale, offset, mean, variance = (jax.lax.expand_dims(f, self.others) for f in features)
        return (x - mean) * jax.lax.rsqrt(variance + EPSILON) * scale + offset

    def train(self, x, scale, offset):
        return self.infer(x, scale, offset, x.mean(self.others), x.var(self.others))

    def type_of(self, array):
        sizes = ["?", *array.shape[1:]] if self.dynamic_batch and array.ndim > 1 else array.shape
        return f"tensor<{'x'.join(map(str, sizes))}xf32>"

    def check(self, folder, op, inputs, expected):
        expected = flatten(expected)
        arguments = [f"%x{i}" for i in range(len(inputs))]
        results = ", ".join(f"%y{i}" for i in range(len(expected)))
        argument_types = [self.type_of(x) for x in inputs]
        result_types = ", ".join(map(self.type_of, expected))
        signature = ", ".join(map(": ".join, zip(arguments, argument_types, strict=True)))
        text = f"""
            func.func @main({signature}) -> ({result_types}) {{
              {results} = "stablehlo.{op}"({", ".join(arguments)})
                  {{epsilon = {EPSILON} : f32, feature_index = {self.axis} : i64}}
                  : ({", ".join(argument_types)}) -> ({result_types})
              return {results} : {result_types}
            }}"""
        assert_matches(compile_program(folder, text).run(inputs, expected), expected)


@pytest.fixture
def norm(rng, shape, axis, dynamic_batch):
    return BatchNorm(rng, shape, axis, dynamic_batch)


def test_inference(tmp_path, norm):
    inputs = [norm.x, norm.scale, norm.offset, norm.mean + 1, norm.variance * 2]
    norm.check(tmp_path, "batch_norm_inference", inputs, norm.infer(*inputs))


def test_training(tmp_path, norm):
    inputs = [norm.x, norm.scale, norm.offset]
    expected = [norm.train(*inputs), norm.mean, norm.variance]
    norm.check(tmp_path, "batch_norm_training", inputs, expected)


def test_gradient(tmp_path, norm):
    _, pull_back = jax.vjp(norm.train, norm.x, norm.scale, norm.offset)
    inputs = [norm.x, norm.scale, norm.mean, norm.variance, norm.gradient]
    norm.check(tmp_path, "batch_norm_grad", inputs, pull_back(norm.gradient))
