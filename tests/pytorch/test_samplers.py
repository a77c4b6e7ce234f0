"""Random ops. Their numbers are not PyTorch's, so their distributions are held against its own."""

import math

import pytest
import torch
from torch import distributions

import tegula
from comparing import compile_

COUNT = 20_000
# Two samples of one distribution are this far apart less than once in a million times.
MOST_DISTANCE = 2.7 * math.sqrt(2 / COUNT)
WEIGHTS = torch.tensor([0.0, 5, 1, 0, 3, 0.5, 0])


def choices(x, count, replacement):
    """As the digits of one number, so that their dependence shows."""
    chosen = torch.multinomial(x[:, None] * WEIGHTS, count, replacement)
    return (chosen * 7 ** torch.arange(count)).sum(1)


# Each is given ones.
SAMPLERS = {
    "one choice": lambda x: choices(x, 1, False),
    "choices with replacement": lambda x: choices(x, 3, True),
    "choices without": lambda x: choices(x, 3, False),
    "choices from a vector": lambda x: torch.multinomial(WEIGHTS * x[0], len(x), True),
    "categorical": lambda x: distributions.Categorical(x[:, None] * WEIGHTS, None, False).sample(),
    "bernoulli": lambda x: torch.bernoulli(x * 0.3),
    "bernoulli of a number": lambda x: x.clone().bernoulli_(0.8),
    "bernoulli in place": lambda x: x.long().bernoulli_(x * 0.1),
    "randint": lambda x: torch.randint(-3, 9, x.shape),
    "randint_like": lambda x: torch.randint_like(x, 5),
    "random_": lambda x: x.to(torch.int8).random_() + x.clone().random_(3, 6),
    "randperm": lambda x: torch.randperm(len(x)) - torch.arange(len(x)),
    "exponential": lambda x: x.clone().exponential_(3),
    "geometric": lambda x: x.clone().geometric_(0.2),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "log_normal": lambda x: x.clone().log_normal_(0.5, 0.7),
    "normal": lambda x: torch.normal(x, x * 3) + torch.normal(2.0, 1.0, x.shape),
    "no generator": lambda x: torch.randn(x.shape, generator=None),
    "complex": lambda x: torch.randn(x.shape, dtype=torch.complex64).abs(),
    "gumbel_softmax": lambda x: torch.nn.functional.gumbel_softmax(x[:, None] * WEIGHTS)[:, 1],
}
BY_REJECTION = {
    "small gamma": lambda x: torch._standard_gamma(x * 0.2),
    "large gamma": lambda x: torch._standard_gamma(x * 30),
    "beta": lambda x: distributions.Beta(x * 0.5, x * 2, False).sample(),
    "small poisson": lambda x: torch.poisson(x * 0.7),
    "large poisson": lambda x: torch.poisson(x * 300),
    "small binomial": lambda x: torch.binomial(x * 5, x * 0.3),
    "large binomial": lambda x: torch.binomial(x * 1000, x * 0.9),
}


def distance(first, second):
    """Kolmogorov's: the largest gap between the two cumulative distributions."""
    first, second = (x.double().sort().values for x in (first, second))
    places = torch.cat([first, second])
    counts = [torch.searchsorted(x, places, right=True) for x in (first, second)]
    return (counts[0] - counts[1]).abs().max() / COUNT


@pytest.mark.parametrize("samplers", [SAMPLERS, BY_REJECTION], ids=["direct", "by rejection"])
def test_distributions(samplers):
    def draw(x):
        return {name: sample(x) for name, sample in samplers.items()}

    x = torch.ones(COUNT)
    compiled = compile_(draw, x)
    first, second, expected = compiled(x), compiled(x), draw(x)
    for name in samplers:
        ours = torch.as_tensor(first[name])
        assert ours.dtype == expected[name].dtype, name
        assert distance(ours, expected[name]) < MOST_DISTANCE, name
        assert (first[name] != second[name]).any(), name


def test_choices_have_dynamic_sizes_and_checks():
    def choose(weights):
        return weights.multinomial(3), weights.multinomial(1), torch.randperm(weights.shape[1])

    compiled = compile_(choose, torch.ones(2, 5), dynamic={0: ("rows", "columns")})
    several, one, order = compiled(torch.tensor([[0.0, 1, 0, 1e-30, 1e30, 0]] * 50))
    assert several.tolist() == [[4, 1, 3]] * 50 and one.tolist() == [[4]] * 50
    assert sorted(order) == list(range(6))

    for weights, words in [
        ([1, 1, -1], "negative"),
        ([1, 1, math.nan], "NaN"),
        ([1, 1, math.inf], "infinite"),
        ([0, 0, 0], "all zero"),
        ([1, 1], "3 of 2|at least 3"),
    ]:
        with pytest.raises(tegula.Error, match=words):
            compiled(torch.tensor([[1.0] * len(weights), weights]))


def test_a_generator_is_refused():
    generator = torch.Generator()
    with pytest.raises(tegula.InputError, match="manual_seed"):
        compile_(lambda x: torch.multinomial(x, 1, generator=generator), torch.ones(3))
