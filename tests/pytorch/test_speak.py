"""examples/speak.py with a published Piper voice, which takes 60 MB to download."""

import shutil
import sys
import wave

import numpy as np
import pytest

import tegula
from examples import speak

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng"),
]


def test_without_noise_a_voice_gives_the_samples_of_onnx_runtime():
    onnxruntime = pytest.importorskip("onnxruntime")
    path, settings = speak.download("en_US-ljspeech-medium")
    voice, peer = tegula.compile(path), onnxruntime.InferenceSession(path)
    for sentence in ("Hi.", "The roof, as you see, is made of tiles."):
        numbers = speak.encode(sentence, settings)
        inputs = {"input": numbers[None], "input_lengths": np.int64([len(numbers)])}
        inputs["scales"] = np.float32([0, 1, 0])
        np.testing.assert_allclose(voice(**inputs), peer.run(None, inputs)[0], atol=1e-3)


def test_a_seed_decides_how_a_text_is_spoken(tmp_path, monkeypatch):
    def spoken(seed):
        path = tmp_path / "speech.wav"
        monkeypatch.setattr(sys, "argv", ["speak.py", "One. Two!", f"-o{path}", f"--seed={seed}"])
        speak.main()
        with wave.open(str(path)) as file:
            assert file.getnframes() > file.getframerate()
            return file.readframes(file.getnframes())

    assert spoken(1) == spoken(1) != spoken(2)
