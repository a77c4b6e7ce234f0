"""Measures loading, for docs/performance.md, on an OPT-1.3B with random f32 weights.

    python -m benchmarks.parameters external    compile cost, then each length against PyTorch
    python -m benchmarks.parameters load        the load time of a module with embedded weights

Both need 6 GB of memory and up to 11 GB of disk, which is freed afterwards. Peaks and CPU times
come from GNU time.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from safetensors.numpy import save_file

import tegula
from benchmarks.measure import BIN, Cost, mib

WIDTH, HEADS, HIDDEN, VOCABULARY, POSITIONS = 2048, 32, 8192, 50272, 2048
FIRST_POSITION = 2  # OPT's table of positions starts with two unused rows.
LENGTHS = (1, 8, 128)
TOLERANCE = 1e-3  # Absolute plus relative.

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Bench:
    binary: Path
    scratch: Path

    def tegula(self, *arguments: str | Path) -> Cost:
        report = self.scratch / "time"
        timer = ["time", "--format=%e %U %S %M", f"--output={report}"]
        subprocess.run([*timer, self.binary, *arguments], check=True)
        seconds, user, system, kibibytes = map(float, report.read_text().split())
        return Cost(seconds, user + system, int(kibibytes) * 1024)


def shard_shapes(layers: int) -> list[Shapes]:
    """The tensors of each shard, under the names of Hugging Face's OPTDecoder."""

    def affine(name: str, *shape: int) -> Shapes:
        return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    def layer(name: str) -> Shapes:
        shapes = affine(f"{name}.fc1", HIDDEN, WIDTH) | affine(f"{name}.fc2", WIDTH, HIDDEN)
        for projection in ("q", "k", "v", "out"):
            shapes |= affine(f"{name}.self_attn.{projection}_proj", WIDTH, WIDTH)
        for norm in ("self_attn", "final"):
            shapes |= affine(f"{name}.{norm}_layer_norm", WIDTH)
        return shapes

    ends = affine("final_layer_norm", WIDTH) | {
        "embed_tokens.weight": (VOCABULARY, WIDTH),
        "embed_positions.weight": (POSITIONS + FIRST_POSITION, WIDTH),
    }
    return [ends, *(layer(f"layers.{number}") for number in range(layers))]


def write_checkpoint(folder: Path, shards: list[Shapes]) -> Path:
    rng = np.random.default_rng(0)
    places: dict[str, str] = {}
    for number, shapes in enumerate(shards):
        tensors = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
        for name, tensor in tensors.items():
            tensor *= 0.07  # With the next line, a deviation of 0.02 around 0 or 1.
            tensor += name.endswith("norm.weight") - 0.035
        save_file(tensors, folder / f"{number}.safetensors")
        places |= dict.fromkeys(tensors, f"{number}.safetensors")

    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    return index


def export(shapes: Shapes, layers: int) -> bytes:
    def opt(weights: dict[str, Array], ids: Array) -> Array:
        def linear(name: str, x: Array) -> Array:
            return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

        def normalize(name: str, x: Array) -> Array:
            normal = (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(
                x.var(-1, keepdims=True) + 1e-5
            )
            return normal * weights[f"{name}.weight"] + weights[f"{name}.bias"]

        def attend(name: str, x: Array) -> Array:
            query, keys, values = (
                linear(f"{name}.{part}_proj", x).reshape(x.shape[0], HEADS, -1).swapaxes(0, 1)
                for part in "qkv"
            )
            scores = query @ keys.swapaxes(1, 2) / math.sqrt(WIDTH // HEADS)
            scores = jnp.where(positions[:, None] >= positions, scores, np.finfo(np.float32).min)
            merged = (jax.nn.softmax(scores) @ values).swapaxes(0, 1).reshape(x.shape)
            return linear(f"{name}.out_proj", merged)

        positions = jnp.arange(ids.shape[0])
        x = weights["embed_tokens.weight"][ids]
        x += weights["embed_positions.weight"][positions + FIRST_POSITION]
        for name in (f"layers.{number}" for number in range(layers)):
            x += attend(f"{name}.self_attn", normalize(f"{name}.self_attn_layer_norm", x))
            hidden = linear(f"{name}.fc1", normalize(f"{name}.final_layer_norm", x))
            x += linear(f"{name}.fc2", jax.nn.relu(hidden))
        return normalize("final_layer_norm", x) @ weights["embed_tokens.weight"].T

    weights = {name: jax.ShapeDtypeStruct(shape, jnp.float32) for name, shape in shapes.items()}
    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("length"), jnp.int32)
    return bytes(jax.export.export(jax.jit(opt))(weights, ids).mlir_module_serialized)


def pytorch_logits(folder: Path, layers: int, prompts: list[Any]) -> list[Any]:
    import torch
    from safetensors.torch import load_file
    from transformers.models.opt.modeling_opt import OPTConfig, OPTDecoder

    sizes = {"hidden_size": WIDTH, "num_attention_heads": HEADS, "ffn_dim": HIDDEN}
    with torch.device("meta"):
        model = OPTDecoder(OPTConfig(**sizes, num_hidden_layers=layers)).eval()
    shards = [load_file(path) for path in folder.glob("*.safetensors")]
    model.load_state_dict({name: x for shard in shards for name, x in shard.items()}, assign=True)

    with torch.inference_mode():
        states = [model(torch.tensor(ids[None]).long()).last_hidden_state[0] for ids in prompts]
        return [(state @ model.embed_tokens.weight.T).numpy() for state in states]


def check_external(
    bench: Bench, program: Path, index: Path, layers: int, weight_bytes: int
) -> bool:
    module, ids, logits = (bench.scratch / name for name in ("opt.tgm", "ids.npy", "logits.npy"))
    parameters = f"--parameters={index}"
    cost = bench.tegula("compile", program, parameters, "--external-parameters", "-o", module)
    print(f"compile: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, {mib(cost.peak_bytes)}")

    rng, passed = np.random.default_rng(1), True
    prompts = [rng.integers(VOCABULARY, size=length, dtype=np.int32) for length in LENGTHS]
    for prompt, expected in zip(
        prompts, pytorch_logits(index.parent, layers, prompts), strict=True
    ):
        np.save(ids, prompt)
        cost = bench.tegula("run", module, parameters, f"--input=@{ids}", f"--output=@{logits}")
        actual = np.load(logits)
        passed &= np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
        print(
            f"length {len(prompt)}: largest error {np.abs(actual - expected).max():.1e}",
            f"in logits up to {np.abs(expected).max():.1f}, load and call {cost.cpu_seconds:.1f}",
            f"CPU s, resident {mib(cost.peak_bytes)} = {cost.peak_bytes / weight_bytes:.3f} x",
        )
    return passed


def check_load(bench: Bench, program: Path, index: Path) -> None:
    module = bench.scratch / "embedded.tgm"
    cost = bench.tegula("compile", program, f"--parameters={index}", "-o", module)
    print(f"compile, embedded: {cost.cpu_seconds:.1f} CPU s, {mib(cost.peak_bytes)}")

    times = []
    for _ in range(21):
        start = time.perf_counter()
        loaded = tegula.load(module, checksum=False, map=True)
        times.append(1000 * (time.perf_counter() - start))
        del loaded
    print(
        f"loading {mib(module.stat().st_size)} and starting a session: first {times[0]:.1f} ms,",
        f"median {statistics.median(times):.1f} ms",
    )


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=("external", "load"))
    parser.add_argument("--layers", type=int, default=24)
    parser.add_argument("--tegula", type=Path, default=BIN / "tegula")
    options = parser.parse_args()

    shards = shard_shapes(options.layers)
    shapes = {name: shape for shard in shards for name, shape in shard.items()}
    weight_bytes = 4 * sum(map(math.prod, shapes.values()))
    print(f"weights: {mib(weight_bytes)}")

    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.tegula, Path(scratch))
        program = bench.scratch / "opt.mlirbc"
        program.write_bytes(export(shapes, options.layers))
        index = write_checkpoint(bench.scratch, shards)

        passed = "external" not in options.checks or check_external(
            bench, program, index, options.layers, weight_bytes
        )
        if "load" in options.checks:
            check_load(bench, program, index)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
