"""Checks the direction of includes in the C and C++ files given, as paths from the root.

A folder includes only itself and the layers before its own. Folders that share a layer never
include each other. Only the compiler, its command and tests may include LLVM.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    ["format"],
    ["runtime/base"],
    ["runtime/io"],
    ["runtime/module"],
    ["runtime/vm"],
    ["runtime/device"],
    ["runtime/processes"],
    ["runtime/api"],
    ["compiler/precompiled.h"],
    ["compiler/ir"],
    ["compiler/weights"],
    ["compiler/schedule"],
    [f"compiler/{stage}" for stage in ("import", "graph", "dispatch", "memory", "kernel")],
    ["compiler/backend"],
    ["compiler/driver"],
    ["compiler/verify"],
    ["tools"],
    ["python", "examples", "benchmarks", "tests", ".ci"],
]
DEPTHS = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}

# A deployment needs these alone, so they build without the compiler and without LLVM.
DEPLOYED = ("format/", "runtime/", "tools/tegula/", "tests/runtime/")
COMPILER_ONLY = ("compiler/", "llvm/", "llvm-c/", "mlir/", "mlir-c/")

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def folder_of(path: str) -> str | None:
    return next((folder for folder in DEPTHS if f"{path}/".startswith(f"{folder}/")), None)


def objection(source: str, header: str, quoted: bool) -> str | None:
    """Says why `source` may not include `header`, if it may not."""
    if source.startswith(DEPLOYED) and header.startswith(COMPILER_ONLY):
        return "the runtime must build without the compiler and LLVM"

    own, other = folder_of(source), folder_of(header)
    if ".." in header.split("/") or (quoted and other is None):
        return "name the header by its path from the root"
    if own is not None and other is not None and own != other and DEPTHS[other] >= DEPTHS[own]:
        return f"{own} may not include {other}"
    return None


def findings(source: str, text: str) -> Iterator[str]:
    if folder_of(source) is None:
        yield f"{source}: this folder has no place in LAYERS"

    for number, line in enumerate(text.splitlines(), start=1):
        include = INCLUDE.match(line)
        if include and (reason := objection(source, include[2], quoted=include[1] == '"')):
            yield f"{source}:{number}: {include[2]}: {reason}"


def main(sources: list[str]) -> int:
    found = [line for source in sources for line in findings(source, Path(source).read_text())]
    print(*found, f"includes: {len(found)} findings in {len(sources)} files", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
