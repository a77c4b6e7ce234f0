"""What llvm-mca makes of the inner loops of the matmul tiles. Nothing is run, so any CPU will do.

    python -m benchmarks.tiles

The limit of a loop is the throughput of its multiply-adds alone, in the same model of the CPU.
"""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measure import BIN

MCA = "llvm-mca-22"
ITERATIONS = 200
SIZE = 500  # Rows that fill no whole number of tiles, so that the shorter tile is there too.
DEPTH = 512


@dataclass(frozen=True)
class Tile:
    target: str
    cpu: str
    left: str
    right: str
    instruction: str  # The start of the multiply-add's name.

    @property
    def triple(self) -> str:
        return "aarch64" if self.cpu.startswith("neoverse") else "x86_64"


TILES = [
    Tile("aarch64", "neoverse-n1", "f32", "f32", "fmla"),
    Tile("aarch64", "neoverse-v1", "f32", "f32", "fmla"),
    Tile("aarch64+dotprod", "neoverse-n1", "i8", "i8", "sdot"),
    Tile("aarch64+dotprod", "neoverse-v1", "i8", "i8", "sdot"),
    Tile("aarch64+i8mm", "neoverse-v1", "i8", "i8", "smmla"),
    Tile("aarch64+bf16", "neoverse-v1", "bf16", "bf16", "bfmmla"),
    Tile("aarch64+fp16fml", "neoverse-v1", "f16", "f16", "fmlal"),
    Tile("x86-64-v4", "icelake-server", "f32", "f32", "vfmadd"),
    Tile("x86-64-v4+avx512vnni", "icelake-server", "i16", "i16", "vpdpwssd"),
    Tile("x86-64-v4+avx512vnni", "icelake-server", "ui8", "i8", "vpdpbusd"),
]


@dataclass(frozen=True)
class Loop:
    multiply_adds: int
    stack_accesses: int
    share_of_limit: float


def assembly_of(tile: Tile, tegula: Path) -> str:
    left, right = f"tensor<{SIZE}x{DEPTH}x{tile.left}>", f"tensor<{DEPTH}x{DEPTH}x{tile.right}>"
    result = f"tensor<{SIZE}x{DEPTH}x{'f32' if 'f' in tile.left else 'i32'}>"
    wide_left, wide_right = (re.sub(r"u?i8", "i32", side) for side in (left, right))
    program = f"""func.func @main(%x: {left}, %y: {right}) -> {result} {{
      %a = stablehlo.convert %x : ({left}) -> {wide_left}
      %b = stablehlo.convert %y : ({right}) -> {wide_right}
      %z = stablehlo.dot %a, %b : ({wide_left}, {wide_right}) -> {result}
      return %z : {result}
    }}"""
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--target={tile.target}", "--print-assembly", "-o", f"{folder}/module.tgm"]
        command = [str(tegula), "compile", "-", *flags]
        return subprocess.run(
            command, input=program, capture_output=True, text=True, check=True
        ).stderr


def inner_loops(assembly: str) -> list[list[str]]:
    """The instructions of each basic block that branches to itself."""
    loops = []
    for label, body in re.findall(r"^(\.LBB\w+):.*\n((?:[\t #/].*\n)+)", assembly, re.MULTILINE):
        lines = [line.strip() for line in body.splitlines() if re.match(r"\t[a-z]", line)]
        ends = [number for number, line in enumerate(lines) if line.endswith(label)]
        if ends:
            loops.append(lines[: ends[0] + 1])
    return loops


def figure(tile: Tile, instructions: list[str], name: str) -> float:
    command = [MCA, f"-mtriple={tile.triple}", f"-mcpu={tile.cpu}", f"-iterations={ITERATIONS}"]
    report = subprocess.check_output(command, input="\n".join(instructions), text=True)
    return float(re.findall(rf"{name}:\s+([\d.]+)", report)[0])


def analyze(tile: Tile, tegula: Path = BIN / "tegula") -> list[Loop]:
    """One entry for each height of the tile."""
    found = []
    for loop in inner_loops(assembly_of(tile, tegula)):
        if products := [line for line in loop if line.startswith(tile.instruction)]:
            # An operand in memory is a load, which has no part in the limit.
            alone = [re.sub(r"\t\S*\(.*\)(\{\w+\})?", "\t%zmm0", line) for line in products]
            limit = figure(tile, alone, "Block RThroughput")
            cycles = figure(tile, loop, "Total Cycles") / ITERATIONS
            on_stack = sum(bool(re.search(r"\[sp\b|\(%rsp\b", line)) for line in loop)
            found.append(Loop(len(products), on_stack, limit / cycles))
    return found


def main() -> None:
    print("| Target | Model | Factors | Instruction | Stack accesses | Share of the limit |")
    print("|---|---|---|---|---|---|")
    for tile in TILES:
        loops = analyze(tile)
        on_stack = sum(loop.stack_accesses for loop in loops)
        share = min(loop.share_of_limit for loop in loops)
        print(
            f"| `{tile.target}` | {tile.cpu} | {tile.left} x {tile.right} | `{tile.instruction}` "
            f"| {on_stack} | {share:.0%} |"
        )


if __name__ == "__main__":
    main()
