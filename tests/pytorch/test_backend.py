"""torch.compile(model, backend="tegula")"""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tegula


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()


def compiled(model, **options):
    return torch.compile(model, backend="tegula", options={"threads": 1, **options})


@torch.no_grad()
def test_sizes_become_dynamic(tmp_path):
    words, norm = nn.Embedding(9, 16), nn.LayerNorm(16)

    def model(ids):
        x = norm(words(ids)).unflatten(2, (2, 8)).transpose(1, 2)
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).sum(1)

    fast = compiled(model)
    for shape in [(2, 5), (3, 7), (4, 9)]:
        ids = torch.randint(0, 9, shape)
        assert_close(fast(ids), model(ids))
    assert len(list(tmp_path.glob("cache/*.tgm"))) == 2


@pytest.mark.parametrize("norm_first", [False, True])
@torch.no_grad()
def test_fused_transformer_layers(norm_first):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])

    def function(x):
        return layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x, padding)

    assert_close(compiled(function)(x), function(x))


def test_graph_breaks_mutation_and_views():
    def function(x, y, count):
        x.add_(y.sum())
        z = (x * count).T
        if z.sum() > 0:
            z = z.cos()
        return z, z[1:], x[0], z.shape[0] * count

    fast = compiled(function)
    for rows, count in [(3, 2), (4, -5), (5, 7)]:
        x, y = torch.rand(rows, 4), torch.rand(2)
        ours, theirs = x.clone(), x.clone()
        actual, expected = fast(ours, y, count), function(theirs, y, count)
        for results in (actual, expected):
            results[1].mul_(2)
            results[2].zero_()
        assert_close((actual, ours), (expected, theirs), check_stride=True)


@pytest.mark.parametrize("freezing", [False, True])
@torch.no_grad()
def test_changed_weights_are_seen(freezing):
    model = nn.Sequential(nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(12, 2))
    fast, x = compiled(model.eval(), freezing=freezing), torch.randn(1, 2, 4, 4)
    for weight in (model[0].weight, model[1].running_mean, model[0].weight):
        assert_close(fast(x), model(x))
        weight += 1
    assert_close(fast(x), model(x))


def test_there_is_no_backward_pass():
    model, x = nn.Linear(3, 2), torch.randn(4, 3)
    result = compiled(model)(x)
    assert_close(result, model(x))
    with pytest.raises(tegula.InputError, match="inference"):
        result.sum().backward()


def test_unsupported_ops_are_named():
    with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match="special_airy_ai"):
        compiled(lambda x: torch.special.airy_ai(x))(torch.ones(2))
