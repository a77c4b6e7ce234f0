"""Random quantized layers must compute what JAX does, to within a tie.

pytest tests/python/test_random_quantized.py --seeds=500
"""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import export
from machines import HOST, V2
from test_between_products import V3, quantize
from test_integer_products import quantized, real

BYTES = ["int8", "uint8"]
SIZES = [1, 2, 3, 4, 7, 16, 24, 33, 64, 96, 130]


def draw_weights(choices, rng, *shape, outputs):
    dtype = choices.choice([*BYTES, "int8", jnp.int4])
    axis, symmetric = choices.choice([None, outputs]), choices.random() < 0.6
    w, real_w = quantized(rng, dtype, *shape, axis=axis, symmetric=symmetric)
    return lambda: real_w(w)


def draw_matmul(choices, rng):
    *rows, depth, columns = choices.choices(SIZES, k=choices.randint(3, 4))
    if choices.random() < 0.5:
        weights = draw_weights(choices, rng, depth, columns, outputs=1)
        return (lambda x: x @ weights()), (*rows, depth)
    weights = draw_weights(choices, rng, columns, depth, outputs=0)
    return (lambda x: x @ weights().T), (*rows, depth)


def draw_convolution(choices, rng):
    inputs, outputs = choices.choices(SIZES, k=2)
    groups = choices.choice([1, 1, 1, 2, "depthwise"])
    if groups == "depthwise":
        groups, inputs, outputs = inputs, 1, choices.choice([1, 1, 2])
    window = choices.choice([(1, 1), (3, 3), (3, 3), (5, 5), (1, 4)])
    weights = draw_weights(choices, rng, groups * outputs, inputs, *window, outputs=0)
    layout = choices.choice(["NCHW", "NHWC"])
    options = {
        "window_strides": choices.choice([(1, 1), (1, 1), (2, 2), (1, 3)]),
        "padding": choices.choice(["SAME", "VALID", [(0, 3), (2, -1)]]),
        "rhs_dilation": choices.choice([(1, 1), (1, 1), (1, 1), (2, 2)]),
        "dimension_numbers": (layout, "OIHW", layout),
        "feature_group_count": groups,
    }
    sizes = {"N": choices.randint(1, 3), "C": groups * inputs}
    shape = [sizes.get(axis) or choices.randint(12, 40) for axis in layout]
    return (lambda x: jax.lax.conv_general_dilated(x, weights(), **options)), shape


@pytest.mark.parametrize("draw", [draw_matmul, draw_convolution])
def test_random_layer(tmp_path, draw, program_seed):
    choices, rng = random.Random(program_seed), np.random.default_rng(program_seed)
    product, shape = draw(choices, rng)
    x, real_x = quantized(rng, choices.choice(BYTES), *shape)
    sums = product(real_x(x))
    size = float(np.abs(sums).max()) or 1.0
    bias = (rng.standard_normal(sums.shape[-1]) * size / 8).astype(np.float32)
    skipped, _ = quantized(rng, choices.choice(BYTES), *sums.shape)
    has_residual, is_quantized = choices.random() < 0.4, choices.random() < 0.7
    activation = choices.choice([lambda y: y, jax.nn.relu, lambda y: jnp.clip(y, 0, size / 2)])
    dtype, zero = choices.choice(BYTES), choices.randint(0, 127)

    def layer(x, skipped):
        y = product(real_x(x)) + bias
        y = activation(y + real(skipped, 17, size / 300) if has_residual else y)
        return quantize(y, size / 150, zero, dtype) if is_quantized else y

    (batch,) = jax.export.symbolic_shape("batch") if choices.random() < 0.3 else x.shape[:1]
    types = [jax.ShapeDtypeStruct((batch, *y.shape[1:]), y.dtype) for y in (x, skipped)]
    program = export(layer, *types, route="exported")
    expected = np.asarray(layer(x, skipped))
    module = choices.choice([HOST, HOST, V2, V3]).compile(tmp_path, program)
    (actual,) = module.run([x, skipped], [expected])

    errors = np.abs(actual.astype(np.float64) - expected)
    assert errors.max() <= (1 if is_quantized else 2e-5 * size)
    assert not is_quantized or errors.sum() <= 1 + errors.size / 300
