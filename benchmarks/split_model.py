"""Measures a language model on one process and on several, for docs/sharded-models.md.

    python -m benchmarks.split_model memory    resident peaks, in Python and in `tegula run`
    python -m benchmarks.split_model speed     prefill and decoding, with one thread a process

The model is the OPT-1.3B of benchmarks/parameters.py. It needs 6 GB of memory and of disk, which is
freed afterwards, and the peers' Python. Peaks come from GNU time, for each process by itself.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks import parameters
from benchmarks.measure import BIN, mib

PROMPT, ANSWER = 128, 16  # Tokens, for the peaks.
LARGEST_SHARE = 0.55  # Of the peak of one process, on two.


@dataclass(frozen=True)
class Bench:
    folder: Path
    launcher: Sequence[str]
    layers: int

    def launch(self, count: int, *command: object) -> tuple[str, list[int]]:
        """What the processes printed, and the peak of each in bytes."""
        report = self.folder / "peaks"
        report.unlink(missing_ok=True)
        timer = ["time", "--format=%M", "--append", f"--output={report}"]
        words = [*self.launcher, "-n", str(count), *timer, *map(str, command)]
        environment = os.environ | {"TEGULA_CACHE_DIR": str(self.folder / "cache")}
        printed = subprocess.check_output(words, env=environment, text=True)
        return printed, [int(kibibytes) * 1024 for kibibytes in report.read_text().split()]

    def generate(self, count: int, prompt: int, answer: int, rounds: int) -> tuple[str, list[int]]:
        worker = [sys.executable, "-m", "benchmarks.split_worker", self.folder]
        return self.launch(count, *worker, prompt, answer, rounds)

    def run_saved(self, count: int) -> list[int]:
        """The prefill of the module that `generate` has left."""
        cache = (
            f"1x{parameters.HEADS}x{PROMPT + ANSWER}x{parameters.WIDTH // parameters.HEADS}xf32=0"
        )
        positions = f"1x{PROMPT}xi64={' '.join(map(str, range(PROMPT)))}"
        inputs = [f"@{self.folder}/ids.npy", positions, f"1x{PROMPT}xi1=1", f"1xi64={PROMPT - 1}"]
        inputs += [cache] * 2 * self.layers
        outputs = [f"@{self.folder}/run{count}.npy", *[""] * 2 * self.layers]
        return self.launch(
            count,
            BIN / "tegula",
            "run",
            self.folder / f"{count}.tgm",
            "--function=prefill",
            "--threads=1",
            f"--parameters={self.folder}/model.safetensors.index.json",
            *(f"--input={each}" for each in inputs),
            *(f"--output={each}" for each in outputs),
        )[1]


def write_model(folder: Path, layers: int) -> None:
    shards = [
        {f"model.decoder.{name}": shape for name, shape in shard.items()}
        for shard in parameters.shard_shapes(layers)
    ]
    parameters.write_checkpoint(folder, shards)
    config = {
        "model_type": "opt",
        "num_hidden_layers": layers,
        "hidden_size": parameters.WIDTH,
        "num_attention_heads": parameters.HEADS,
        "ffn_dim": parameters.HIDDEN,
        "vocab_size": parameters.VOCABULARY,
        "max_position_embeddings": parameters.POSITIONS,
    }
    (folder / "config.json").write_text(json.dumps(config))


def check_memory(bench: Bench, count: int) -> bool:
    """Each peak includes the compile, if that process did it, and loading."""
    in_python = {each: bench.generate(each, PROMPT, ANSWER, 1)[1] for each in (1, count)}
    in_command = {each: bench.run_saved(each) for each in (1, count)}

    probe = (  # GNU time would count what PyTorch loads as it exits.
        "import os, torch, benchmarks.measure as measure, tegula.transformers;"
        "print(measure.peak_resident_bytes(os.getpid()))"
    )
    import_bytes = int(subprocess.check_output([sys.executable, "-c", probe]))
    print(f"Python's imports: {mib(import_bytes)}")

    passed, expected = True, np.load(bench.folder / "python1.npy")
    for route, peaks in ("python", in_python), ("run", in_command):
        [one], several = peaks[1], peaks[count]
        share = max(several) / one
        logits = np.load(bench.folder / f"{route}{count}.npy")
        print(
            f"{route}: one process {mib(one)}, {count} processes {' and '.join(map(mib, several))}",
            f"= {share:.1%};",
            f"largest difference {np.abs(logits - expected).max():.1e}",
            f"in logits up to {np.abs(expected).max():.1f}",
        )
        tolerance = parameters.TOLERANCE
        passed &= np.allclose(logits, expected, rtol=tolerance, atol=tolerance)
        passed &= count != 2 or share <= LARGEST_SHARE
    return passed


def check_speed(bench: Bench, count: int, prompt: int, rounds: int) -> None:
    one, several = (
        json.loads(bench.generate(each, prompt, ANSWER, rounds)[0]) for each in (1, count)
    )
    for part, title in (("prefill", f"prefill of {prompt}"), ("decoding", "decoding")):
        print(
            f"{title}: {one[part]:.1f} tokens a second on one process, {several[part]:.1f} on",
            f"{count} = {several[part] / one[part]:.2f}x",
        )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=("memory", "speed"))
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--prompt", type=int, default=512, help="the tokens of the timed prefill")
    parser.add_argument("--rounds", type=int, default=3, help="each time is their median")
    parser.add_argument("--launcher", type=shlex.split, default="mpiexec")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.launcher, options.layers)
        write_model(bench.folder, options.layers)
        passed = "memory" not in options.checks or check_memory(bench, options.processes)
        if "speed" in options.checks:
            check_speed(bench, options.processes, options.prompt, options.rounds)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
