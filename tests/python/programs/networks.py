"""Forward passes of the common kinds of network."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from programs import layers
from programs.catalog import integers, normal, program
from programs.layers import batch_norm, convolution, dense, layer_norm, rms_norm


@program(normal("batch", 28))
def classifier_of_any_batch(w, x):
    logits = dense(w, jax.nn.relu(dense(w, x, 50)), 10)
    return jax.nn.log_softmax(logits), logits.argmax(-1)


@program(integers("batch", "length", below=97))
def language_model_of_any_length(w, ids):
    embedding = jnp.asarray(w(97, 32))
    x = embedding[ids] + jnp.sin(jnp.arange(ids.shape[1])[:, None] * w(32))
    x = layers.transformer_block(w, x, layers.causal_mask(ids.shape[1]))
    return layer_norm(w, x) @ embedding.T


@program(normal("batch", "length", 12), integers("batch", below=40))
def masked_mean_pooling(w, x, lengths):
    mask = (jnp.arange(x.shape[1]) <= lengths[:, None])[..., None]
    pooled = (dense(w, x, 20) * mask).sum(1) / mask.sum(1)
    return pooled / jnp.linalg.norm(pooled, axis=-1, keepdims=True)


@program(normal("batch", 10, 10, 3))
def convnet_of_any_batch(w, images):
    x = layers.max_pool(jax.nn.relu(convolution(w, images, 6)))
    return dense(w, x.reshape(x.shape[0], -1), 5)


@program(integers(2, 11, below=60), integers(2, 11, below=2))
def bert_encoder(w, ids, attended):
    x = layer_norm(w, jnp.asarray(w(60, 32))[ids] + w(11, 32))
    padding = (1.0 - attended[:, None, None, :]) * jnp.finfo(jnp.float32).min
    x = layer_norm(w, x + layers.attention(w, x, x, bias=padding))
    x = layer_norm(w, x + dense(w, jax.nn.gelu(dense(w, x, 64), approximate=False), 32))
    return x, jnp.tanh(dense(w, x[:, 0], 32))


@program(normal(2, 9, 48))
def llama_block(w, x):
    angles = jnp.arange(9)[:, None, None] * 10000 ** (-jnp.arange(0, 8, 2) / 8)

    def rotate(heads):
        first, second = jnp.split(heads, 2, -1)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    h = rms_norm(w, x)
    query, keys, values = ((h @ w(48, heads * 8)).reshape(2, 9, heads, 8) for heads in (6, 2, 2))
    attended = jax.nn.dot_product_attention(rotate(query), rotate(keys), values, is_causal=True)
    x += attended.reshape(x.shape) @ w(48, 48)

    h = rms_norm(w, x)
    return x + (jax.nn.silu(h @ w(48, 100)) * (h @ w(48, 100))) @ w(100, 48)


@program(normal(1, 7, 32), normal(1, 13, 32))
def t5_decoder_block(w, x, encoded):
    distance = jnp.maximum(jnp.arange(7)[:, None] - jnp.arange(7), 0)
    far = 2 + (jnp.log(jnp.maximum(distance, 1) / 1.9) * 2).astype(jnp.int32)
    bias = jnp.asarray(w(8, 4))[jnp.where(distance < 2, distance, far)].transpose(2, 0, 1)

    h = rms_norm(w, x)
    x += layers.attention(w, h, h, mask=layers.causal_mask(7), bias=bias)
    return x + layers.attention(w, rms_norm(w, x), encoded)


@program(normal(2, 16, 16, 3))
def vision_transformer(w, images):
    patches = convolution(w, images, 32, size=4, stride=4).reshape(2, 16, 32)
    x = jnp.concatenate([jnp.tile(w(1, 1, 32), (2, 1, 1)), patches], 1) + w(17, 32)
    return dense(w, layers.transformer_block(w, x)[:, 0], 10)


@program(normal(1, 8, 8, 16))
def shifted_window_attention(w, x):
    shifted = jnp.roll(x, (-2, -2), (1, 2))
    windows = shifted.reshape(2, 4, 2, 4, 16).swapaxes(1, 2).reshape(4, 16, 16)
    windows = layers.attention(w, windows, windows, heads=2)
    merged = windows.reshape(2, 2, 4, 4, 16).swapaxes(1, 2).reshape(x.shape)
    return x + jnp.roll(merged, (2, 2), (1, 2))


@program(normal(1, 10, 30))
def speech_encoder(w, mel):
    x = jax.nn.gelu(lax.conv(mel, w(3, 10, 16).T, (1,), "SAME"))
    x = jax.nn.gelu(lax.conv(x, w(3, 16, 16).T, (2,), "SAME"))
    return layers.transformer_block(w, x.swapaxes(1, 2))


@program(normal(13, 16))
def mixture_of_experts(w, x):
    gates, chosen = lax.top_k(jax.nn.softmax(x @ w(16, 6)), 2)
    hidden = jax.nn.relu(jnp.einsum("td,tkdf->tkf", x, jnp.asarray(w(6, 16, 24))[chosen]))
    outputs = jnp.einsum("tkf,tkfd->tkd", hidden, jnp.asarray(w(6, 24, 16))[chosen])
    return (outputs * gates[..., None]).sum(1), jnp.bincount(chosen.ravel(), length=6)


@program(normal(2, 21, 21, 3))
def resnet(w, images):
    x = layers.max_pool(jax.nn.relu(batch_norm(w, convolution(w, images, 8, 7, 2))), 3)
    y = jax.nn.relu(batch_norm(w, convolution(w, x, 4, 1)))
    y = jax.nn.relu(batch_norm(w, convolution(w, y, 4, 3, 2)))
    x = jax.nn.relu(batch_norm(w, convolution(w, y, 16, 1)) + convolution(w, x, 16, 1, 2))
    return dense(w, x.mean((1, 2)), 10)


@program(normal(1, 9, 9, 8))
def mobilenet_block(w, x):
    y = jax.nn.relu6(batch_norm(w, convolution(w, x, 24, 1)))
    y = jax.nn.hard_swish(batch_norm(w, convolution(w, y, 24, groups=24)))
    squeezed = jax.nn.relu(dense(w, y.mean((1, 2), keepdims=True), 6))
    return x + convolution(w, y * jax.nn.sigmoid(dense(w, squeezed, 24)), 8, 1)


@program(normal(1, 12, 12, 2))
def unet(w, image):
    def group_norm(x):
        return jax.nn.standardize(x.reshape(*x.shape[:3], 2, -1), (1, 2, 4)).reshape(x.shape)

    skip = jax.nn.silu(group_norm(convolution(w, image, 8)))
    low = jax.nn.silu(group_norm(convolution(w, layers.max_pool(skip), 12)))
    up = lax.conv_transpose(low, w(2, 2, 12, 8), (2, 2), "SAME")
    return convolution(w, jnp.concatenate([skip, up], -1), 1)


@program(normal(10, 6), integers(25, below=10), integers(25, below=10))
def graph_attention(w, nodes, senders, receivers):
    features = nodes @ w(6, 8)
    scores = jax.nn.leaky_relu(features[senders] @ w(8) + features[receivers] @ w(8))
    weights = jnp.exp(scores - jax.ops.segment_max(scores, receivers, 10)[receivers])
    weights /= jax.ops.segment_sum(weights, receivers, 10)[receivers]
    return jax.nn.elu(jax.ops.segment_sum(weights[:, None] * features[senders], receivers, 10))


@program(normal(5, 7), integers(5, 4, 3, below=50))
def recommender(w, numbers, categories):
    bags = jnp.asarray(w(50, 8))[categories].sum(2)
    features = jnp.concatenate([dense(w, numbers, 8)[:, None], bags], 1)
    pairs = (features @ features.swapaxes(1, 2))[:, *np.triu_indices(5, 1)]
    return jax.nn.sigmoid(dense(w, pairs, 1))


@program(normal(6, 40))
def int8_layer(w, x):
    scale = abs(x).max(-1, keepdims=True) / 127
    weights = (w(40, 19) * 200).clip(-127, 127).astype(np.int8)
    quantized = jnp.round(x / scale).astype(jnp.int8)
    return jnp.dot(quantized, weights, preferred_element_type=jnp.int32) * scale / 200


@program(normal(3, 64), integers(32, 20, below=256, dtype="uint8"))
def int4_weights(w, x, packed):
    nibbles = jnp.stack([packed & 15, packed >> 4], 1).reshape(4, 16, 20)
    return x @ ((nibbles.astype(jnp.float32) - 8) * w(4, 1, 20)).reshape(64, 20)


@program(normal(5, 48, dtype="bfloat16"))
def bfloat16_feed_forward(w, x):
    hidden = jax.nn.gelu(rms_norm(w, x).astype(x.dtype) @ w(48, 70).astype(x.dtype))
    return x + hidden @ w(70, 48).astype(x.dtype)


@program(integers(20, 26, 3, below=256, dtype="uint8"))
def image_preprocessing(w, image):
    resized = jax.image.resize(image / 255, (12, 15, 3), "bilinear")
    padded = jnp.pad(resized[:, ::-1], ((2, 2), (1, 1), (0, 0)), "reflect")
    thumbnail = jax.image.resize(image, (7, 9, 3), "nearest")
    return ((padded - w(3)) / 0.25).transpose(2, 0, 1), thumbnail


@program(normal(20, 4), normal(20))
def non_maximum_suppression(w, boxes, scores):
    order = jnp.argsort(-scores)
    low, high = boxes[order, :2], boxes[order, :2] + 1 + abs(boxes[order, 2:])
    overlap = (jnp.minimum(high[:, None], high) - jnp.maximum(low[:, None], low)).clip(0).prod(-1)
    areas = (high - low).prod(-1)
    too_close = jnp.triu(overlap / (areas[:, None] + areas - overlap) > 0.3, 1)

    keep = lax.fori_loop(
        0, 20, lambda i, keep: keep & ~(keep[i] & too_close[i]), jnp.ones(20, bool)
    )
    return order[jnp.nonzero(keep, size=10, fill_value=19)[0]], keep.sum()
