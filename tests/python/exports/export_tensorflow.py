"""Writes the tensorflow_* files of this folder: StableHLO of a SavedModel, with its own results.

Needs TensorFlow, which the tests do not. Made with TensorFlow 2.21.0.
"""

import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

FOLDER = Path(__file__).parent


class Classifier(tf.Module):
    """Has weights in variables, and a batch of any size."""

    def __init__(self):
        self.filters = tf.Variable(tf.random.normal([3, 3, 2, 8]) / 4)
        self.weights = tf.Variable(tf.random.normal([8, 5]))
        self.table = tf.Variable(tf.random.normal([9, 5]))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 2]), tf.TensorSpec([None], tf.int32)])
    def main(self, images, ids):
        features = tf.nn.relu(tf.nn.conv2d(images, self.filters, 1, "SAME"))
        pooled = tf.reduce_mean(tf.nn.max_pool2d(features, 2, 2, "VALID"), [1, 2])
        return [tf.nn.softmax(pooled @ self.weights + tf.gather(self.table, ids))]


class Accumulator(tf.Module):
    """Has a variable that it assigns to, and a loop."""

    def __init__(self):
        self.total = tf.Variable([1.0, 2.0, 3.0])

    @tf.function(input_signature=[tf.TensorSpec([3]), tf.TensorSpec([], tf.int32)])
    def main(self, x, steps):
        for _ in tf.range(steps):
            x = tf.tanh(x) + 1
        self.total.assign_add(x)
        return [self.total * 2]


def export(name, model, calls):
    """Saves the model, and the arguments and results of each of `calls`."""
    with tempfile.TemporaryDirectory() as saved:
        tf.saved_model.save(model, saved)
        text = tf.mlir.experimental.convert_saved_model(saved, "main")
    text = tf.mlir.experimental.run_pass_pipeline(text, "tf-lower-to-mlprogram-and-hlo")
    (FOLDER / f"{name}.mlir").write_text(text)

    arrays = {}
    for call, arguments in enumerate(calls):
        for role, tensors in ("argument", arguments), ("result", model.main(*arguments)):
            arrays |= {f"{call}.{role}.{i}": x.numpy() for i, x in enumerate(tensors)}
    np.savez_compressed(FOLDER / f"{name}.npz", **arrays)


def main():
    tf.random.set_seed(0)
    batches = [
        (tf.random.normal([batch, 6, 6, 2]), tf.random.uniform([batch], 0, 9, tf.int32))
        for batch in (1, 3)
    ]
    export("tensorflow_classifier", Classifier(), batches)
    export("tensorflow_accumulator", Accumulator(), [(tf.random.normal([3]), tf.constant(4))])


if __name__ == "__main__":
    main()
