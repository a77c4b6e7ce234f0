"""Runs clang-tidy on the built sources, or on those below the paths given.

A clean result is remembered in ~/.cache/tegula/tidy under a hash of all that could change it: the
tool, its settings, the compile command and every file that the compiler read. So only what has
changed is checked again, also in another checkout.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "tegula/tidy"
TIDY = "clang-tidy-22"
PLUGIN_SOURCE = ROOT / ".ci/tidy_scope.cpp"


@dataclass(frozen=True)
class Source:
    path: Path
    command: str
    inputs: list[Path]


def recorded_inputs() -> dict[str, list[Path]]:
    """Maps each object file to the files that Ninja saw the compiler read for it."""
    listing = subprocess.check_output(["ninja", "-C", BUILD, "-t", "deps"], text=True)
    records = [record.splitlines() for record in listing.split("\n\n") if record.strip()]
    return {
        lines[0].split(":")[0]: [BUILD / line.strip() for line in lines[1:]] for lines in records
    }


def built_sources() -> list[Source]:
    inputs = recorded_inputs()
    sources = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        path, words = Path(entry["file"]), entry["command"].split()
        # Generated files are not ours to lint, nor are those that nanobind compiles.
        if not path.is_relative_to(BUILD) and not path.is_relative_to(ROOT / ".venv"):
            object_file = words[words.index("-o") + 1]
            sources[path] = Source(path, entry["command"], inputs.get(object_file, []))
    return list(sources.values())


@functools.cache
def content_hash(path: Path) -> bytes:
    if not path.is_file():
        return b"missing"
    # Generated files may spell out where the checkout is.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"")).digest()


@functools.cache
def tool_version() -> bytes:
    return subprocess.check_output([TIDY, "--version"])


@functools.cache
def plugin() -> Path:
    key = hashlib.sha256(tool_version() + content_hash(PLUGIN_SOURCE))
    library = CACHE / f"{key.hexdigest()}.so"
    if not library.exists():
        headers = subprocess.check_output(["llvm-config-22", "--includedir"], text=True).strip()
        flags = ["-std=c++20", "-shared", "-fPIC", "-isystem", headers]
        subprocess.run(["clang++-22", *flags, PLUGIN_SOURCE, "-o", library], check=True)
    return library


def cache_entry(source: Source) -> Path:
    settings = [folder / ".clang-tidy" for folder in source.path.relative_to(ROOT).parents]
    key = hashlib.sha256(tool_version() + source.command.replace(str(ROOT), "").encode())
    for path in [*source.inputs, PLUGIN_SOURCE, *(ROOT / path for path in settings)]:
        if path.suffix != ".pch":  # What went into it is listed too.
            key.update(content_hash(path))
    return CACHE / key.hexdigest()


def is_clean(source: Source) -> bool:
    entry = cache_entry(source)
    if entry.exists():
        return True

    command = [TIDY, "--quiet", f"--load={plugin()}", f"-p={BUILD}", str(source.path)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode != 0:
        print(process.stdout + process.stderr, end="", flush=True)
        return False

    if source.inputs:  # Without them, the key would not notice an edit.
        entry.touch()
    return True


def main(arguments: list[str]) -> int:
    chosen = [Path(argument).resolve() for argument in arguments] or [ROOT]
    sources = [s for s in built_sources() if any(s.path.is_relative_to(path) for path in chosen)]

    CACHE.mkdir(parents=True, exist_ok=True)
    plugin()  # Before the threads need it.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        clean = sum(pool.map(is_clean, sources))

    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    return 0 if sources and clean == len(sources) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
