"""A PyTorch model's results serve code for NumPy and code for PyTorch."""

import copy
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import tegula
from comparing import compile_

pytestmark = pytest.mark.filterwarnings("error:.*NumPy's meaning")

X = torch.arange(24.0).reshape(2, 3, 4).sin()
KEEP = torch.tensor([False, True])


@pytest.fixture(scope="module")
def negate():
    return compile_(torch.neg, X)


@pytest.fixture
def result(negate):
    return negate(-X)


def evaluate(spelling, x, package="__main__"):
    """As code of that package would."""
    modules = {"np": np, "torch": torch, "F": torch.nn.functional, "copy": copy, "json": json}
    return eval(spelling, {"__name__": package, "x": x, "X": X, "KEEP": KEEP, **modules})


def each_spelling(text):
    spellings = [each.strip() for each in text.strip().replace("\n", ";").split(";")]
    return pytest.mark.parametrize("spelling", spellings)


def assert_same(ours, theirs):
    """Where that is an array, it may be one of a subclass."""
    assert isinstance(ours, type(theirs))
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


@each_spelling("""
    x.astype(np.float16); x.max(axis=-1); x.max(); x.max(-1); x.min(1)[:, 0]; x.max(-1)[:1]
    x.argmax(-1); x.sum(); x.mean(); x.mean(0, keepdims=True); x[0, 0].max(0); x[0, 1, 2]
    list(x); x.size + 1; x.dtype; x.device; x.data.nbytes; x.transpose(2, 0, 1)
    x[0].transpose(1, 0); x.view(np.int32); x.repeat(2); x.repeat(2, axis=1); x.flatten("F")
    x.std(ddof=0); np.std(x); np.var(x, 1); np.sort(x); np.nonzero(x > 0); np.argwhere(x > 0)
    np.median(x); np.max(x, 1); np.transpose(x[0], (0, 1)); np.concatenate([x, x])
    np.exp(x[0, 0, 0, ...]); x[::-1] @ x[0, 0]; x[0, 0] @ x[0, 0]; x[x > 0]; x[:, [1, 0]]
    x[0, [1, 2], 1:]; x[KEEP]; x.tolist(); repr(x); str(x); f"{x.sum():.2f}"; json.dumps(x.size)
    (x > 0).any(); copy.deepcopy(x); np.linalg.norm(x); np.percentile(x, 30); np.unique(x)
    x.cumsum(1); hasattr(x, "values"); divmod(x, 2); torch.from_numpy(x); torch.tensor(x)
    len(x); list(reversed(x)); np.stack([x, x])
""")
def test_code_for_numpy_sees_an_array(result, spelling):
    assert_same(evaluate(spelling, result), evaluate(spelling, X.numpy()))


@each_spelling("""
    x.softmax(-1); F.softmax(x, dim=-1); F.interpolate(x[None], size=(5, 5), mode="bilinear")
    x.cpu(); x.detach().numpy(); x.float(); x.to(torch.int64); x.argmax(dim=-1); x.max(dim=1)
    x.max(-1).values; x.min(1).indices; x.sum(1, True); x.mean(-1, keepdim=True); x.size()
    x.size(1); x.view(2, -1); x.view(-1); x.view(torch.int32); x.flatten(1); x.transpose(1, 2)
    x.unbind(-1); x.repeat(1, 2, 1); x.squeeze(0); x.sort(dim=1, descending=True); x.std(dim=0)
    x.topk(2); x.dim(); (x > 0).nonzero(as_tuple=True); x[:, 0].sigmoid(); x[::1].unsqueeze(0)
    torch.cat([x, X], dim=1); torch.stack(tensors=(x, x)); torch.where(x > 0, x, X)
    torch.allclose(x, X); x * X; X - x; x == X; x @ X.mT; X[x > 0]; X[0, 0][x.argmax(-1)]
    X[x[:1, 0].argsort() % 2]; torch.as_tensor(x); x.is_cuda; torch.nn.ReLU()(x); x.max(X * 2)
    x.argsort(dim=0); x.sum(dtype=torch.float64)
""")
def test_code_for_pytorch_gets_tensors(result, spelling):
    assert_same(evaluate(spelling, result), evaluate(spelling, X))


@each_spelling("""
    tuple(x.max(-1)); x.min(1)[1]; x.std(); x.var(1); x[0].transpose(0, 1); x.sort()
    x[0].repeat(2, 1); x[0, 0].repeat(2); (x > 0).nonzero(); x[0, :, [1, 2]]
""")
def test_a_spelling_with_two_meanings_is_never_silent(result, spelling):
    assert_same(evaluate(spelling, result, "transformers.models"), evaluate(spelling, X))
    with pytest.warns(UserWarning, match="NumPy's meaning") as warned:
        assert_same(evaluate(spelling, result), evaluate(spelling, X.numpy().copy()))
    assert [each.filename for each in warned] == ["<string>"]


def test_pytorchs_libraries_see_its_attributes_unless_they_know_arrays(result):
    assert evaluate("x.dtype, x.device.type", result, "torchvision") == (torch.float32, "cpu")
    assert_same(evaluate("x[KEEP]", result, "torchvision"), X[KEEP])
    assert evaluate("np.zeros(1, x.dtype).dtype", result, "torchvision") == np.float32


def test_only_their_own_question_takes_it_for_a_tensor(result):
    assert evaluate("isinstance(x, (list, torch.Tensor))", result, "torchvision")
    assert evaluate("isinstance(x, np.ndarray)", result, "torchvision")
    assert not evaluate("isinstance(x, torch.Tensor)", result)
    # These ask from C++, which would then read an array's memory as a tensor's.
    assert not evaluate("isinstance(x, (torch.FloatTensor, torch.Size))", result, "torchvision")
    assert evaluate("isinstance(x, (torch.FloatTensor, torch.Tensor))", result, "timm") is False
    assert evaluate("isinstance(torch.neg(x), torch.Tensor)", result, "torchvision")
    assert_same(evaluate("torch.mul(x, isinstance(X, torch.Tensor))", result, "timm"), X)


def test_an_index_of_one_element_keeps_its_axis(result):
    assert result[torch.tensor([1])].shape == result[:1][torch.tensor([True])].shape == (1, 3, 4)
    result[:1][torch.tensor([False])] = 9
    assert_same(result, X.numpy())


def test_it_indexes_a_tensor_that_is_written_to(result):
    written, rows = X.clone(), []
    written[result < 0] = 0
    assert_same(written, X.relu())
    rows[:] = result
    assert_same(rows, list(X.numpy()))


def test_what_neither_can_do_fails_as_in_numpy(result):
    with pytest.raises(np.exceptions.AxisError):
        result.max(5)
    with pytest.raises(ValueError, match="size not equal to one"):
        np.squeeze(result, 0)
    assert not hasattr(result, "no_such")


def test_nothing_is_copied(result):
    assert result.cpu().data_ptr() == result.ctypes.data
    result[0].zero_()
    assert not result[0].any()


def test_it_is_saved_as_a_plain_array(result):
    np.save(file := io.BytesIO(), result)
    file.seek(0)
    pickles = [pickle.dumps(result, protocol) for protocol in (2, 5)]
    for again in (np.load(file), *map(pickle.loads, pickles)):
        assert type(again) is np.ndarray
        assert_same(again, X.numpy())


def test_it_is_passed_back_as_it_lies(negate, result, monkeypatch):
    monkeypatch.setattr(tegula._arrays, "as_numpy", None)  # The slow way would call it.
    assert_same(negate(result), -X.numpy())
    assert negate(X.numpy(), out=result) is result


def test_donated_memory_comes_back_as_results_do():
    step = compile_(lambda x: x + 1, X, donate=0)
    first = step(given := X.clone())
    assert first.cpu().data_ptr() == given.data_ptr()
    assert step(first) is first


def test_a_loaded_module_gives_the_same_and_needs_no_pytorch(negate, tmp_path):
    negate.save(path := tmp_path / "m.tgm")
    assert_same(tegula.load(path)(-X).softmax(-1), X.softmax(-1))
    program = f"""if True:
        import sys, numpy as np, tegula
        result = tegula.load({str(path)!r})(np.ones((2, 3, 4), np.float32))
        assert result.std() == 0 and result.max(-1)[0, 0] == -1 and not hasattr(result, "cpu")
        assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-W", "error", "-c", program], check=True)


def test_real_tensors_on_request(tmp_path):
    def model(x, total):
        total += x.sum()
        return {"pair": (x.bfloat16(), x.argmax())}

    total = torch.zeros(2)[0].expand(1)
    compiled = compile_(model, X, total, donate=1, tensors=True)
    compiled.save(path := tmp_path / "m.tgm")
    for module in (compiled, compiled.clone(), tegula.load(path, tensors=True)):
        assert_same(module(X, total)["pair"], (X.bfloat16(), X.argmax()))
    torch.testing.assert_close(total[0], 3 * X.sum())
    assert isinstance(tegula.load(path)(X, total)["pair"][0], np.ndarray)
