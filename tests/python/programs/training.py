"""Gradients and optimizer steps."""

import jax
import jax.numpy as jnp
from jax import lax

from programs import layers
from programs.catalog import integers, normal, program, seed


@program(normal(12, 20), normal(20, 5), normal(16, 12), integers(16, below=5), integers(below=9))
def adam_step(w, first, second, x, labels, step):
    def loss(parameters):
        return layers.cross_entropy(jnp.tanh(x @ parameters[0]) @ parameters[1], labels)

    def update(parameter, gradient):
        mean = 0.9 * w(*parameter.shape) + 0.1 * gradient
        variance = 0.999 * w(*parameter.shape) ** 2 + 0.001 * gradient**2
        size = jnp.sqrt(variance / (1 - 0.999 ** (step + 1))) + 1e-8
        return parameter - 0.01 * mean / (1 - 0.9 ** (step + 1)) / size, mean, variance

    value, gradients = jax.value_and_grad(loss)((first, second))
    return value, jax.tree.map(update, (first, second), gradients)


@program(normal(3, 3, 2, 6), normal(3, 3, 3, 4), normal(4, 10, 10, 2), integers(4, below=4))
def convnet_gradient(w, first, second, images, labels):
    def loss(first, second):
        x = lax.conv_general_dilated(
            images, first, (1, 1), "SAME", None, None, layers.CHANNELS_LAST
        )
        x = layers.max_pool(jax.nn.relu(jax.nn.standardize(x, (0, 1, 2))))
        x = lax.conv_general_dilated(x, second, (2, 2), "SAME", None, None, layers.CHANNELS_LAST, 2)
        return layers.cross_entropy(x.mean((1, 2)), labels)

    return jax.value_and_grad(loss, (0, 1))(first, second)


@program(normal(30, 16), integers(2, 8, below=30))
def transformer_gradient(w, embedding, ids):
    def loss(embedding):
        x = layers.transformer_block(w, embedding[ids[:, :-1]], layers.causal_mask(7))
        return layers.cross_entropy(x @ embedding.T, ids[:, 1:])

    return jax.value_and_grad(loss)(embedding)


@program(normal(6, 6), normal(8, 2, 6))
def backpropagation_through_time(w, weights, xs):
    def loss(weights):
        step = jax.checkpoint(lambda h, x: (jnp.tanh(h @ weights / 3 + x), (h**2).sum()))
        return lax.scan(step, jnp.zeros((2, 6)), xs)[1].mean()

    return jax.value_and_grad(loss)(weights)


@program(normal(7, 3), normal("batch", 7), integers("batch", below=3))
def clipped_per_example_gradients(w, weights, x, labels):
    gradient = jax.grad(lambda weights, x, label: layers.cross_entropy(x @ weights, label))
    gradients = jax.vmap(gradient, (None, 0, 0))(weights, x, labels)
    norms = jnp.linalg.norm(gradients, axis=(1, 2), keepdims=True)
    return (gradients / jnp.maximum(norms, 1)).mean(0)


@program(normal(10, 8), normal(6, 10), seed())
def variational_autoencoder(w, encoder, x, key):
    def loss(encoder):
        mean, log_variance = jnp.split(x @ encoder / 4, 2, -1)
        latent = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
        logits = layers.dense(w, latent, 10)
        divergence = (jnp.exp(log_variance) + mean**2 - 1 - log_variance).sum() / 2
        return (jnp.logaddexp(0, logits) - logits * (x > 0)).sum() + divergence

    return jax.value_and_grad(loss)(encoder)


@program(normal(9, 12), normal(9, 12))
def contrastive_loss(w, images, texts):
    def loss(pair):
        left, right = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in pair)
        logits = left @ right.T / 0.1
        both = jax.nn.logsumexp(logits, 0) + jax.nn.logsumexp(logits, 1)
        return (both / 2 - jnp.diag(logits)).mean()

    return jax.value_and_grad(loss)((images, texts))


@program(normal(14, 4), integers(14, below=4), normal(14), normal(15))
def policy_gradient(w, logits, actions, rewards, values):
    errors = rewards + 0.99 * values[1:] - values[:-1]
    _, advantages = lax.scan(lambda a, e: (e + 0.9 * a,) * 2, 0.0, errors, reverse=True)

    def loss(logits):
        ratio = 4 * (jax.nn.softmax(logits) * jax.nn.one_hot(actions, 4)).sum(-1)
        return -jnp.minimum(ratio * advantages, ratio.clip(0.8, 1.2) * advantages).mean()

    return jax.value_and_grad(loss)(logits)


@program(normal(30, 4), integers(30, below=2))
def logistic_regression_by_newton(w, x, labels):
    def loss(weights):
        return (jax.nn.softplus(x @ weights) - labels * (x @ weights)).sum() + weights @ weights

    def improve(_, weights):
        return weights - jnp.linalg.solve(jax.hessian(loss)(weights), jax.grad(loss)(weights))

    return lax.fori_loop(0, 4, improve, jnp.zeros(4))
