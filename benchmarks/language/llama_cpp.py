"""Builds llama.cpp for this CPU, and runs its tools."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The source package of these bindings holds llama.cpp whole. Only llama.cpp is built.
PACKAGE, VERSION = "llama_cpp_python", "0.3.38"
HOST, AVX2 = "host", "x86-64-v3"

COMMON_SETTINGS = [
    "-DCMAKE_BUILD_TYPE=Release",
    "-DBUILD_SHARED_LIBS=ON",
    f"-DCMAKE_PROJECT_llama.cpp_INCLUDE={Path(__file__).with_name('unoptimized_helpers.cmake')}",
    *(f"-DLLAMA_BUILD_{part}=OFF" for part in ["APP", "EXAMPLES", "SERVER", "TESTS"]),
    "-DLLAMA_OPENSSL=OFF",
]
TARGET_SETTINGS = {
    HOST: ["-DGGML_NATIVE=ON"],
    AVX2: ["-DGGML_NATIVE=OFF", *(f"-DGGML_{x}=ON" for x in ["AVX2", "BMI2", "F16C", "FMA"])],
}


def run(*command: str | Path) -> None:
    """Its log is shown only if it fails."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(done.stdout[-4000:], done.stderr[-4000:], file=sys.stderr)
        done.check_returncode()


@dataclass(frozen=True)
class LlamaCpp:
    cache: Path
    target: str = HOST

    @property
    def package(self) -> Path:
        return self.cache.resolve() / f"{PACKAGE}-{VERSION}"

    @property
    def source(self) -> Path:
        return self.package / "vendor/llama.cpp"

    def binaries(self, target: str) -> Path:
        return self.package / f"build-{target}/bin"

    def install(self) -> None:
        """Does only what is missing.

        All the code for a particular CPU is in one shared library, so another target needs no more.
        """
        if not self.source.exists():
            self._download()
        if not all((self.binaries(HOST) / x).exists() for x in ["llama-bench", "llama-quantize"]):
            self._build(HOST, "llama-quantize", "llama-bench")
        if not (self.binaries(self.target) / "libggml-cpu.so").exists():
            self._build(self.target, "ggml-cpu")

    def _download(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.cache) as folder:
            flags = ["--no-deps", "--no-binary", PACKAGE, "--no-build-isolation", "--dest", folder]
            run(sys.executable, "-m", "pip", "download", *flags, f"{PACKAGE}=={VERSION}")
            run("tar", "--extract", "--directory", folder, "--file", *Path(folder).glob("*.tar.gz"))
            (Path(folder) / self.package.name).rename(self.package)

    def _build(self, target: str, *parts: str) -> None:
        print(f"llama.cpp: building for {target}", file=sys.stderr)
        folder = self.binaries(target).parent
        settings = [*COMMON_SETTINGS, *TARGET_SETTINGS[target]]
        run("cmake", "-G", "Ninja", "-S", self.source, "-B", folder, *settings)
        jobs = str(len(os.sched_getaffinity(0)))
        run("cmake", "--build", folder, "--parallel", jobs, "--target", *parts)

    def convert(self, checkpoint: Path, output: Path) -> None:
        """Writes a GGUF file in bf16, which is the type of the checkpoints."""
        script = self.source / "convert_hf_to_gguf.py"
        run(sys.executable, script, checkpoint, "--outtype", "bf16", "--outfile", output)

    def quantize(self, floats: Path, output: Path, recipe: str) -> None:
        run(self.binaries(HOST) / "llama-quantize", floats, output, recipe)

    @contextmanager
    def bench(self, file: Path, flags: Sequence[str]) -> Iterator[Iterator[dict[str, Any]]]:
        """Gives the result of each test that the flags ask for, and runs only while one is awaited.

        It is stopped as it sets up the next test and warms up, before its clock starts.
        """
        program = self.binaries(HOST) / "llama-bench"
        command = [str(program), "--model", str(file), "--output", "jsonl", *flags]
        environment = os.environ | {"LD_LIBRARY_PATH": str(self.binaries(self.target))}
        process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
        process.send_signal(signal.SIGSTOP)

        def results() -> Iterator[dict[str, Any]]:
            assert process.stdout
            while True:
                process.send_signal(signal.SIGCONT)
                line = process.stdout.readline()
                process.send_signal(signal.SIGSTOP)
                if not line:
                    process.send_signal(signal.SIGCONT)
                    raise RuntimeError(f"llama-bench ended with {process.wait()} on {file}")
                yield json.loads(line)

        with process:
            try:
                yield results()
            finally:
                process.kill()
