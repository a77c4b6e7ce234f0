"""Published models with their own weights: `make check-models`. It downloads about 2 GB.

Each is compiled once, unedited and at its default configuration, and called at other sizes. Every
tensor of the result is compared, caches too, and the largest difference is printed.
"""

import pydoc_data.topics
import re

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download

import tegula
from examples import classify, translate
from tegula._torch import trees

TOLERANCE = 1e-3
SIZES = [(2, 9), (1, 1), (3, 20)]


def text(batch, length):
    mask = torch.arange(length) < (length - 2 * torch.arange(batch)[:, None])
    return {"input_ids": torch.randint(1000, 30000, (batch, length)), "attention_mask": mask.long()}


def answer(batch, length):
    return {"decoder_input_ids": torch.randint(1000, 30000, (batch, length // 2 + 1))}


def image(batch, _):
    return {"pixel_values": torch.rand(batch, 3, 224, 224) * 2 - 1}


def speech(batch, _):
    """A rising tone in noise."""
    seconds = np.arange(48000) / 16000
    noise = torch.randn(batch, len(seconds)).numpy()
    sounds = 0.3 * np.sin(900 * seconds**2) + 0.02 * noise
    extractor = transformers.WhisperFeatureExtractor()
    return dict(extractor(list(sounds), sampling_rate=16000, return_tensors="pt"))


DYNAMIC = {
    "input_ids": ("batch", "length"),
    "attention_mask": ("batch", "length"),
    "decoder_input_ids": ("batch", "answer"),
    "pixel_values": ("batch",),
    "input_features": ("batch",),
}
MODELS = {
    "openai-community/gpt2": ("AutoModelForCausalLM", text),
    "google-bert/bert-base-uncased": ("AutoModelForMaskedLM", text),
    "google-t5/t5-small": ("AutoModelForSeq2SeqLM", text, answer),
    "microsoft/resnet-50": ("AutoModelForImageClassification", image),
    "google/vit-base-patch16-224": ("AutoModelForImageClassification", image),
    "openai/whisper-tiny": ("AutoModelForSpeechSeq2Seq", speech, answer),
}


def largest_difference(actual, expected):
    leaves = [trees.leaves_of(trees.outline(value)) for value in (actual, expected)]
    pairs = [(x, np.asarray(y)) for x, y in zip(*leaves, strict=True) if trees.is_array(y)]
    assert all(x.shape == y.shape for x, y in pairs)
    return np.max([np.abs(x - y).max() for x, y in pairs])


def report(capsys, name, differences):
    with capsys.disabled():
        print(f"\n{name}: {np.max(differences):.1e}")
    assert np.max(differences) <= TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_matches_transformers(name, capsys):
    class_name, *makers = MODELS[name]
    model = getattr(transformers, class_name).from_pretrained(name)
    calls = [{key: x for make in makers for key, x in make(*sizes).items()} for sizes in SIZES]
    dynamic = {key: DYNAMIC[key] for key in calls[0]}
    compiled = tegula.compile(model, kwargs=calls[0], dynamic=dynamic, threads=1)
    with torch.no_grad():
        pairs = [(compiled(**x), model(**x)) for x in calls]
    assert np.max([largest_difference(a.logits, b.logits) for a, b in pairs]) <= TOLERANCE
    report(capsys, name, [largest_difference(*pair) for pair in pairs])


def test_matches_onnx_runtime(capsys):
    name = "Xenova/all-MiniLM-L6-v2"
    path = hf_hub_download(name, "onnx/model.onnx")
    compiled, session = tegula.compile(path, threads=1), onnxruntime.InferenceSession(path)
    calls = [{key: x.numpy() for key, x in text(*sizes).items()} for sizes in SIZES]
    calls = [call | {"token_type_ids": call["input_ids"] % 2} for call in calls]
    report(capsys, name, [largest_difference([compiled(**x)], session.run(None, x)) for x in calls])


@pytest.mark.parametrize(("quantize", "least"), [("int8", 0.995), ("int4", 0.9)])
@pytest.mark.parametrize("route", ["pytorch", "onnx"])
@pytest.mark.parametrize("target", ["host", "x86-64-v3"])
def test_quantized_embeddings_stay_close(target, route, quantize, least, capsys):
    """On the first 200 sentences of 6 words or more in Python's language reference."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    prose = " ".join(" ".join(pydoc_data.topics.topics.values()).split())
    sentences = re.findall(r"(?<=\. )[A-Z][a-z]*(?:,? [A-Za-z]+){5,}\.", prose)
    sentences = list(dict.fromkeys(sentences))[:200]
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batch = dict(tokenizer(sentences, padding=True, return_tensors="pt"))
    model = transformers.AutoModel.from_pretrained(name)
    if route == "onnx":
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        states = tegula.compile(path, quantize=quantize, target=target)(**batch)
    else:
        compiled = tegula.compile(model, kwargs=batch, quantize=quantize, target=target)
        states = compiled(**batch).last_hidden_state

    mask = batch["attention_mask"][..., None]
    with torch.no_grad():
        exact = (model(**batch).last_hidden_state * mask).sum(1)
    cosines = torch.cosine_similarity((torch.as_tensor(states) * mask).sum(1), exact)
    with capsys.disabled():
        print(f"\n{target}, {route}, {quantize}: {cosines.mean():.4f}, least {cosines.min():.4f}")
    assert len(cosines) == 200
    assert cosines.min() >= least


@pytest.mark.parametrize(("example", "word"), [(classify, "uniform"), (translate, "Dach")])
def test_example(example, word, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [example.__name__])
    example.main()
    assert word in capsys.readouterr().out.splitlines()[0]
