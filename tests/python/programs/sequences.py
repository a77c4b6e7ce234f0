"""Recurrence, decoding and sampling."""

import jax
import jax.numpy as jnp
from jax import lax

from programs.catalog import integers, normal, program, seed


@program(normal(9, 3, 10))
def lstm(w, xs):
    weights, bias = w(22, 48), w(48)

    def step(state, x):
        hidden, cell = state
        keep, write, show, new = jnp.split(jnp.concatenate([x, hidden], -1) @ weights + bias, 4, -1)
        cell = jax.nn.sigmoid(keep) * cell + jax.nn.sigmoid(write) * jnp.tanh(new)
        hidden = jax.nn.sigmoid(show) * jnp.tanh(cell)
        return (hidden, cell), hidden

    return lax.scan(step, (jnp.zeros((3, 12)), jnp.zeros((3, 12))), xs)


@program(normal("length", "batch", 6))
def bidirectional_gru_of_any_length(w, xs):
    def run(reverse):
        gate_weights, new_weights = w(14, 16), w(14, 8)

        def step(hidden, x):
            gates = jax.nn.sigmoid(jnp.concatenate([x, hidden], -1) @ gate_weights)
            new = jnp.tanh(jnp.concatenate([x, gates[:, :8] * hidden], -1) @ new_weights)
            hidden += gates[:, 8:] * (new - hidden)
            return hidden, hidden

        return lax.scan(step, jnp.zeros((xs.shape[1], 8)), xs, reverse=reverse)[1]

    return jnp.concatenate([run(False), run(True)], -1)


@program(normal(13, 6))
def state_space_layer(w, x):
    steps = jax.nn.softplus(x @ w(6, 6))[..., None]
    decay, drive = jnp.exp(-steps * abs(w(6, 4))), steps * x[..., None] * (x @ w(6, 4))[:, None]
    _, states = lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (decay, drive))
    return jnp.einsum("tdn,tn->td", states, x @ w(6, 4))


def cached_decoder(w):
    """Returns a two-layer model's step, which keeps keys and values in [layer, 2, 12, 16]."""
    embedding, projections = jnp.asarray(w(40, 16) * 6), [w(16, 48), w(16, 48)]
    head = w(16, 40)

    def step(token, position, cache):
        x = embedding[token]
        for layer, projection in enumerate(projections):
            query, key, value = jnp.split(x @ projection, 3)
            cache = cache.at[layer, :, position].set(jnp.stack([key, value]))
            scores = jnp.where(jnp.arange(12) <= position, cache[layer, 0] @ query / 4, -jnp.inf)
            x = jax.nn.standardize(x + jax.nn.softmax(scores) @ cache[layer, 1])
        return x @ head, cache

    return step


@program(integers(below=40), integers(below=12), normal(2, 2, 12, 16))
def decode_step(w, token, position, cache):
    return cached_decoder(w)(token, position, cache)


@program(integers(below=40), seed())
def generation_in_a_while_loop(w, first, key):
    step = cached_decoder(w)

    def unfinished(state):
        position, tokens, _ = state
        return (position < 11) & (tokens[position] != 0)

    def extend(state):
        position, tokens, cache = state
        logits, cache = step(tokens[position], position, cache)
        token = jax.random.categorical(jax.random.fold_in(key, position), logits)
        return position + 1, tokens.at[position + 1].set(token), cache

    start = (0, jnp.full(12, -1).at[0].set(first), jnp.zeros((2, 2, 12, 16)))
    return lax.while_loop(unfinished, extend, start)


@program(normal(4, 300), seed())
def top_k_sampling(w, logits, key):
    best, tokens = lax.top_k(logits / 0.8, 20)
    return jnp.take_along_axis(tokens, jax.random.categorical(key, best)[:, None], -1)


@program(normal(3, 1000), seed())
def top_p_sampling(w, logits, key):
    ordered = jnp.sort(logits * 3, descending=True)
    probabilities = jax.nn.softmax(ordered)
    kept = jnp.cumsum(probabilities, -1) - probabilities < 0.9
    threshold = jnp.where(kept, ordered, jnp.inf).min(-1, keepdims=True)
    masked = jnp.where(logits * 3 >= threshold, logits * 3, -jnp.inf)
    return jax.random.categorical(key, masked), kept.sum(-1)


@program(normal(15, 15), normal(6, 15))
def beam_search(w, transitions, emissions):
    def extend(state, position):
        beams, scores = state
        logits = transitions[beams[:, position]] + emissions[position]
        scores, best = lax.top_k((scores[:, None] + jax.nn.log_softmax(logits)).ravel(), 4)
        return (beams[best // 15].at[:, position + 1].set(best % 15), scores), None

    start = (jnp.zeros((4, 7), jnp.int32), jnp.array([0.0, -1e9, -1e9, -1e9]))
    return lax.scan(extend, start, jnp.arange(6))[0]


@program(normal(5, 5), normal(11, 5))
def viterbi(w, transitions, emissions):
    def forward(scores, emission):
        candidates = scores[:, None] + transitions
        return candidates.max(0) + emission, candidates.argmax(0)

    scores, pointers = lax.scan(forward, emissions[0], emissions[1:])
    return lax.scan(
        lambda state, back: (back[state], state), scores.argmax(), pointers, reverse=True
    )


@program(integers(9, below=4), integers(12, below=4))
def edit_distance(w, source, target):
    columns = jnp.arange(13)

    def next_row(row, letter):
        best = jnp.append(row[0] + 1, jnp.minimum(row[1:] + 1, row[:-1] + (target != letter)))
        return lax.cummin(best - columns) + columns, None

    return lax.scan(next_row, columns, source)[0]


@program(normal(2, 6, 6), seed())
def diffusion_sampler(w, x, key):
    weights, signal = w(6, 6), jnp.cumprod(1 - jnp.linspace(0.01, 0.2, 5))

    def denoise(i, x):
        level = signal[4 - i]
        x = (x - jnp.tanh(x @ weights) * jnp.sqrt(1 - level)) * lax.rsqrt(level)
        noise = jax.random.normal(jax.random.fold_in(key, i), x.shape)
        return lax.cond(i < 4, lambda: x + 0.1 * noise, lambda: x)

    return lax.fori_loop(0, 5, denoise, x)


@program(normal("batch", "length"), seed())
def dropout_of_any_shape(w, x, key):
    return jnp.where(jax.random.bernoulli(key, 0.8, x.shape), x / 0.8, 0).cumsum(1)
