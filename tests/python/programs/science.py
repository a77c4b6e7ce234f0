"""Signals, linear algebra, statistics and simulation."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.ode import odeint
from jax.scipy import linalg, ndimage, signal, sparse, stats

from programs.catalog import integers, normal, program, seed


@program(normal(2, 2000))
def mel_spectrogram(w, audio):
    frames = audio[:, 160 * jnp.arange(11)[:, None] + jnp.arange(400)] * jnp.hanning(400)
    edges = 700 * (10 ** (np.linspace(0, 2840, 22) / 2595) - 1)
    hertz = np.linspace(0, 8000, 201)
    filters = np.stack([np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(20)], 1)
    decibels = jnp.log10(jnp.maximum(abs(jnp.fft.rfft(frames)) ** 2 @ filters, 1e-10))
    return jnp.maximum(decibels, decibels.max() - 8)


@program(normal(17, 23), normal(5, 4))
def image_filtering(w, image, kernel):
    return signal.fftconvolve(image, kernel, "same"), signal.convolve2d(image, kernel, "valid")


@program(normal(9, 11), normal(2, 5, 6))
def bilinear_warp(w, image, flow):
    return ndimage.map_coordinates(image, list(jnp.mgrid[:5, :6] + flow), order=1, mode="nearest")


@program(normal(3, 9, 9), normal(3, 9, 2))
def linear_solve(w, matrices, right_sides):
    matrices += 5 * jnp.eye(9)
    return jnp.linalg.solve(matrices, right_sides), *jnp.linalg.slogdet(matrices)


@program(normal(20, 2), normal(20), normal(5, 2))
def gaussian_process(w, x, y, queries):
    def kernel(left, right):
        return jnp.exp(-((left[:, None] - right) ** 2).sum(-1) / 2)

    factor = jnp.linalg.cholesky(kernel(x, x) + 0.5 * jnp.eye(20))
    reduced = linalg.solve_triangular(factor, kernel(x, queries), lower=True)
    return kernel(queries, x) @ linalg.cho_solve((factor, True), y), 1 - (reduced**2).sum(0)


@program(normal(40, 6), normal(40))
def principal_components_and_least_squares(w, x, y):
    variances, axes = jnp.linalg.eigh(jnp.cov(x.T))
    return variances, x @ axes[:, -2:] @ axes[:, -2:].T, jnp.linalg.lstsq(x, y)[0]


@program(normal(10, 2))
def kalman_filter(w, observations):
    motion, sensor = jnp.eye(4) + 0.1 * jnp.eye(4, k=2), jnp.eye(2, 4)

    def step(belief, observation):
        mean, covariance = motion @ belief[0], motion @ belief[1] @ motion.T + 0.01 * jnp.eye(4)
        gain = covariance @ sensor.T @ jnp.linalg.inv(sensor @ covariance @ sensor.T + jnp.eye(2))
        mean += gain @ (observation - sensor @ mean)
        return (mean, covariance - gain @ sensor @ covariance), mean

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), observations)


@program(normal(9, 9, dtype="float64"))
def poisson_equation_in_f64(w, charge):
    def laplacian(field):
        ring = jnp.pad(field, 1)
        return 4 * field - ring[2:, 1:-1] - ring[:-2, 1:-1] - ring[1:-1, 2:] - ring[1:-1, :-2]

    return sparse.linalg.cg(laplacian, charge, tol=1e-13)[0]


@program(normal(2, dtype="float64"), tolerance=1e-6)
def adaptive_ode_solver(w, start):
    def pendulum(state, time):
        return jnp.array([state[1], -jnp.sin(state[0]) - 0.1 * state[1]])

    return odeint(pendulum, start, jnp.linspace(0, 3, 5))


@program(normal(11, 3), normal(11, 3))
def gravity(w, positions, velocities):
    def energy(positions):
        return -lax.rsqrt(((positions[:, None] - positions) ** 2).sum(-1) + 0.1).sum() / 2

    def step(_, state):
        velocities = state[1] - 0.01 * jax.grad(energy)(state[0])
        return state[0] + 0.01 * velocities, velocities

    return lax.fori_loop(0, 10, step, (positions, velocities))


@program(integers(13, 19, below=2, dtype="bool"))
def game_of_life(w, board):
    def step(_, board):
        shifts = [(row, column) for row in (-1, 0, 1) for column in (-1, 0, 1)]
        crowd = sum(jnp.roll(board, shift, (0, 1)).astype(jnp.uint8) for shift in shifts)
        return (crowd == 3) | (board & (crowd == 4))

    return lax.fori_loop(0, 6, step, board)


@program(normal(4, 4))
def quantum_circuit(w, angles):
    state = jnp.zeros((2,) * 4, jnp.complex64).at[0, 0, 0, 0].set(1)
    for layer, qubit in np.ndindex(2, 4):
        turn, phase = angles[layer, qubit], jnp.exp(1j * angles[layer + 2, qubit])
        gate = jnp.array([[jnp.cos(turn), -jnp.sin(turn)], [jnp.sin(turn), jnp.cos(turn)]])
        state = jnp.moveaxis(jnp.tensordot(gate, state, (1, qubit)), 0, qubit)
        state = state.at[1, 1].multiply(phase)
    return state, abs(state.ravel()) ** 2


@program(normal(60, 3))
def k_means(w, points):
    def step(centers, _):
        nearest = ((points[:, None] - centers) ** 2).sum(-1).argmin(1)
        counts = jnp.bincount(nearest, length=4)
        return jnp.zeros((4, 3)).at[nearest].add(points) / counts[:, None], counts

    return lax.scan(step, points[:4], length=5)


@program(normal(101), integers(30, below=12))
def descriptive_statistics(w, x, labels):
    return (
        jnp.percentile(x, jnp.array([10.0, 50, 99])),
        jnp.histogram(x, jnp.linspace(-3, 3, 9))[0],
        jnp.interp(x, jnp.arange(-2.0, 3), w(5)),
        jnp.unique(labels, size=12, fill_value=-1, return_counts=True),
    )


@program(normal(25), integers(25, below=9))
def log_likelihoods(w, x, counts):
    rate = jnp.exp(x)
    return (
        stats.poisson.logpmf(counts, rate),
        stats.gamma.cdf(rate, 2.5),
        stats.beta.logpdf(jax.nn.sigmoid(x), rate, 3),
        stats.norm.logcdf(x),
        jax.grad(lambda freedom: stats.t.logpdf(x, freedom).sum())(rate),
    )


@program(normal(4, 2), seed())
def metropolis_sampler(w, chains, key):
    def step(x, key):
        move_key, accept_key = jax.random.split(key)
        proposal = x + jax.random.normal(move_key, x.shape)
        gain = (x**2 - proposal**2).sum(-1) / 2
        accepted = jnp.log(jax.random.uniform(accept_key, (4,))) < gain
        return jnp.where(accepted[:, None], proposal, x), accepted

    return lax.scan(step, chains, jax.random.split(key, 12))


@program(normal(20, 3), seed())
def shuffled_batches(w, x, key):
    order_key, mix_key = jax.random.split(key)
    mixture = jax.random.beta(mix_key, 2.0, 2.0, (4, 1, 1))
    return jax.random.permutation(order_key, x).reshape(4, 5, 3) * mixture
