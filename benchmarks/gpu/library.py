"""What the workloads need of an array library, and NumPy's way, which is the reference."""

from typing import Any

import numpy as np

Array = Any
EPSILON = 1e-5
# Abramowitz and Stegun's formula 7.1.26 for erf, which is off by at most 1.5e-7.
ERF_SCALE = 0.3275911
ERF_TERMS = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)


class Library:
    """Anything else is spelled as in NumPy, or found in `xp`."""

    xp: Any = np

    def count(self, end: int) -> Array:
        return self.xp.arange(end)

    def linear(self, x: Array, weight: Array, bias: Array | None = None) -> Array:
        """The weight is [output, input]."""
        y = x @ weight.T
        return y if bias is None else y + bias

    def softmax(self, x: Array) -> Array:
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / powers.sum(-1, keepdims=True)

    def rms_norm(self, x: Array) -> Array:
        return x / self.xp.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)

    def layer_norm(self, x: Array, weight: Array, bias: Array) -> Array:
        return self.rms_norm(x - x.mean(-1, keepdims=True)) * weight + bias

    def gelu(self, x: Array, is_exact: bool) -> Array:
        if not is_exact:
            return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
        step, series = 1 / (1 + ERF_SCALE * 0.5**0.5 * np.abs(x)), 0
        for term in ERF_TERMS:
            series = (series + term) * step
        return 0.5 * (x + np.abs(x) * (1 - series * np.exp(-0.5 * x * x)))

    def attend(
        self,
        query: Array,
        keys: Array,
        values: Array,
        mask: Array | None = None,
        is_causal: bool = False,
    ) -> Array:
        """Each is [batch, position, head, feature], and heads may share their keys and values.

        The mask says which keys are seen, as [batch or 1, 1, 1, key].
        """
        batch, length, heads, width = query.shape
        grouped = query.reshape(batch, length, keys.shape[2], -1, width).transpose(0, 2, 3, 1, 4)
        scores = grouped @ keys.transpose(0, 2, 3, 1)[:, :, None] / width**0.5
        if mask is not None:
            scores = np.where(mask[:, None], scores, -np.inf)
        if is_causal:
            scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
        mixed = self.softmax(scores) @ values.transpose(0, 2, 1, 3)[:, :, None]
        return mixed.transpose(0, 3, 1, 2, 4).reshape(batch, length, heads, width)

    def write(self, cache: Array, position: Array, entry: Array) -> Array:
        """Puts [batch, 1, ...] into [batch, position, ...], in place if the library can."""
        cache[:, position] = entry[:, 0]
        return cache

    def row(self, table: Array, index: Array) -> Array:
        return table[index]

    def convolve(self, image: Array, kernel: Array) -> Array:
        """3x3 and padded, in NHWC and OHWI."""
        _, height, width, _ = image.shape
        padded = np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)])
        return sum(
            padded[:, y : y + height, x : x + width] @ kernel[:, y, x].T.copy()
            for y, x in np.ndindex(3, 3)
        )

    def top_k(self, x: Array, count: int) -> tuple[Array, Array]:
        indices = np.argsort(-x)[..., :count]
        return np.take_along_axis(x, indices, -1), indices

    def add_rows(self, count: int, rows: Array, updates: Array) -> Array:
        """Adds each update to its row of a matrix of zeros."""
        sums = np.zeros((count, updates.shape[1]), updates.dtype)
        np.add.at(sums, rows, updates)
        return sums
