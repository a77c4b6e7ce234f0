"""Speaks a text with a Piper voice from ONNX, which takes its phonemes from espeak-ng."""

import argparse
import json
import re
import shutil
import subprocess
import unicodedata
import wave
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

import tegula

REPOSITORY = "rhasspy/piper-voices"
# The marks before a sentence, after each phoneme and after the sentence.
START, GAP, END = "^_$"
PAUSE_SECONDS = 0.2


def download(voice: str) -> tuple[str, dict[str, Any]]:
    """The path of a voice's model, and its settings."""
    locale, speaker, quality = voice.split("-")
    name = f"{locale.split('_')[0]}/{locale}/{speaker}/{quality}/{voice}.onnx"
    settings = Path(hf_hub_download(REPOSITORY, f"{name}.json")).read_text("utf-8")
    return hf_hub_download(REPOSITORY, name), json.loads(settings)


def pronounce(clause: str, language: str) -> str:
    """espeak-ng drops the punctuation at the end, which the voice takes its melody from."""
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    process = subprocess.run(
        command, input=clause, stdout=subprocess.PIPE, encoding="utf-8", check=True
    )
    return " ".join(process.stdout.split()) + (clause[-1] if clause[-1] in ",;:.!?" else "")


def encode(sentence: str, settings: dict[str, Any]) -> NDArray[np.int64]:
    """The numbers of a sentence's phonemes. Those that the voice does not know are left out."""
    clauses = re.split(r"(?<=[,;:])\s+", sentence)
    phonemes = " ".join(pronounce(clause, settings["espeak"]["voice"]) for clause in clauses)
    table = settings["phoneme_id_map"]
    known = [phoneme for phoneme in unicodedata.normalize("NFD", phonemes) if phoneme in table]
    marks = GAP.join([START, *known, END])
    return np.array([number for mark in marks for number in table[mark]], np.int64)


def speak(voice: tegula.Module, settings: dict[str, Any], text: str) -> NDArray[np.float32]:
    """One call for each sentence. The model decides how long it takes, and draws its own noise."""
    scales = [settings["inference"][name] for name in ("noise_scale", "length_scale", "noise_w")]
    speaker = {"sid": [0]} if settings["num_speakers"] > 1 else {}
    pause = np.zeros(int(PAUSE_SECONDS * settings["audio"]["sample_rate"]), np.float32)
    parts = []
    for sentence in re.split(r"(?<=[.!?])\s+", text.strip()):
        numbers = encode(sentence, settings)
        sound = voice(input=numbers[None], input_lengths=[len(numbers)], scales=scales, **speaker)
        parts += [sound.ravel(), pause]
    return np.concatenate(parts)


def write_wave(path: Path, samples: NDArray[np.float32], rate: int) -> None:
    with wave.open(str(path), "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(np.round(samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", default="The roof of the old house is made of tiles.")
    parser.add_argument("-o", "--output", type=Path, default=Path("speech.wav"))
    parser.add_argument("--voice", default="en_US-ljspeech-medium", help=f"one of {REPOSITORY}")
    parser.add_argument("--seed", type=int, help="say it the same way each time")
    options = parser.parse_args()
    if not options.text.strip():
        parser.error("the text is empty")
    if options.voice.count("-") != 2:
        parser.error("a voice is named like en_US-ljspeech-medium")
    if not shutil.which("espeak-ng"):
        parser.error("espeak-ng is not installed; on Debian, run: apt install espeak-ng")

    model, settings = download(options.voice)
    samples = speak(tegula.compile(model, seed=options.seed), settings, options.text)
    rate = settings["audio"]["sample_rate"]
    write_wave(options.output, samples, rate)
    print(f"{options.output}: {len(samples) / rate:.1f} s")


if __name__ == "__main__":
    main()
