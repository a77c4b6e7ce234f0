"""Lists each op and version that the installed JAX, ONNX and PyTorch know, and Tegula lacks.

It fails if one of them is not in tests/known-gaps.txt. `make check-newest` runs it with the newest
releases. An op counts as present if it is read at all: the tests say whether it is read rightly.
"""

import argparse
import collections
import importlib.metadata
import mmap
import platform
import re
import sys
from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any

from tegula._commands import run_command

KNOWN_GAPS = Path(__file__).parents[1] / "tests/known-gaps.txt"
RELEASES = ("jax", "jaxlib", "onnx", "torch", "torchvision", "transformers", "timm", "diffusers")

# A name, and whether Tegula has it.
Found = Iterator[tuple[str, bool]]


def vhlo_ops(read: Set[str]) -> Found:
    """They have no Python classes. The library's strings hold them, among attributes and types."""
    import jaxlib
    from jax.interpreters import mlir
    from jaxlib.mlir.dialects import stablehlo

    names = set()
    for library in Path(jaxlib.__file__).parent.rglob("*.so"):
        with (
            library.open("rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content,
        ):
            names |= {name.decode() for name in re.findall(rb"vhlo\.\w+?_v\d+", content)}

    with mlir.make_ir_context() as context:
        # To read a portable artifact loads the dialect.
        version = stablehlo.get_current_version()
        artifact = stablehlo.serialize_portable_artifact_str("module {}", version)
        stablehlo.deserialize_portable_artifact(context, artifact)
        yield from ((name, name in read) for name in names if context.is_registered_operation(name))


def stablehlo_ops(read: Set[str]) -> Found:
    from jaxlib.mlir.dialects import chlo, stablehlo

    for value in (*vars(stablehlo).values(), *vars(chlo).values()):
        if isinstance(name := getattr(value, "OPERATION_NAME", None), str):
            yield name, name in read


def custom_calls(read: Set[str]) -> Found:
    """Those with a kernel for the CPU, and those that an export may hold for any platform."""
    import jaxlib.cpu
    from jax._src.export import _export as export

    targets = export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE - set(export._GPU_FFI_KERNELS)
    for library in Path(jaxlib.cpu.__path__[0]).glob("*.so"):
        targets |= set(importlib.import_module(f"jaxlib.cpu.{library.stem}").registrations())
    return ((name, name in read) for name in map("custom_call.{}".format, targets))


def element_types(_: Set[str]) -> Found:
    import jax.numpy as jnp

    from tegula._arrays import _DTYPES

    for name in filter(re.compile(r"(b?float|u?int|complex)\d\w*").fullmatch, dir(jnp)):
        yield f"type.{name}", name in _DTYPES


def onnx_operators(read: Set[str]) -> Found:
    import onnx.defs

    newest = max(int(name.rpartition(".")[2]) for name in read if name.startswith("onnx.opset."))
    for schema in onnx.defs.get_all_schemas_with_history():
        name = ".".join(filter(None, ("onnx", schema.domain, schema.name)))
        is_in_reach = bool(schema.domain) or schema.since_version <= newest
        yield f"{name}-{schema.since_version}", name in read and is_in_reach


def pytorch_operators(_: Set[str]) -> Found:
    """The core of ATen, which PyTorch does not decompose further, and torchvision's own."""
    import torch
    import torchvision  # noqa: F401

    from tegula._torch import decompositions
    from tegula._torch.rules.table import find_rule

    decomposed = decompositions.for_export()
    for name in torch._C._dispatch_get_all_op_names():
        namespace, base, overload, *_rest = [*re.split(r"::|\.", name), "default"]
        if namespace in ("aten", "torchvision"):
            op: Any = getattr(getattr(getattr(torch.ops, namespace), base), overload)
            if namespace == "torchvision" or torch.Tag.core in op.tags:
                yield name, bool(find_rule(op)) or op in decomposed


SOURCES = {
    "VHLO op versions": vhlo_ops,
    "StableHLO and CHLO ops": stablehlo_ops,
    "JAX's custom calls": custom_calls,
    "JAX's element types": element_types,
    "ONNX operator versions": onnx_operators,
    "core ATen and torchvision ops": pytorch_operators,
}


def read_reasons(text: str) -> dict[str, str]:
    """The reason for each pattern. A paragraph is a comment, then the patterns that it covers."""
    reasons = {}
    for paragraph in text.split("\n\n"):
        lines = paragraph.splitlines()
        reason = " ".join(line[1:].strip() for line in lines if line.startswith("#"))
        for pattern in " ".join(line for line in lines if not line.startswith("#")).split():
            if not reason:
                raise SystemExit(f"the known gap {pattern} has no reason")
            reasons[pattern] = reason
    return reasons


def report(lacking: Iterable[str], reasons: dict[str, str]) -> int:
    """Prints the gaps by their reasons, and gives the number of those that have none."""
    by_reason, unused = collections.defaultdict(list), set(reasons)
    for name in sorted(lacking):
        pattern = next((each for each in reasons if re.fullmatch(each, name)), "")
        by_reason[reasons.get(pattern)].append(name)
        unused.discard(pattern)

    new = by_reason.pop(None, [])
    for reason, names in by_reason.items():
        print(f"\nKnown. {reason}", *names, sep="\n  ")
    if unused:
        print("\nListed as gaps, but not lacking with these releases:", *sorted(unused), sep="\n  ")
    if new:
        print("\nLacking, and not listed:", *new, sep="\n  ")
    return len(new)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--known", type=Path, default=KNOWN_GAPS, help="the list of known gaps")
    reasons = read_reasons(parser.parse_args().known.read_text())

    releases = (f"{name} {importlib.metadata.version(name)}" for name in RELEASES)
    print(f"Python {platform.python_version()}", *releases, sep=", ")
    read = set(run_command("tegula-compile", ["opt", "--list-ops"]).decode().split())
    lacking = []
    for title, source in SOURCES.items():
        found = dict(source(read))
        if not any(found.values()):
            raise SystemExit(f"found no {title} that Tegula has, so this program is out of date")
        print(f"{sum(found.values())} of {len(found)} {title}")
        lacking += [name for name, is_present in found.items() if not is_present]
    return 1 if report(lacking, reasons) else 0


if __name__ == "__main__":
    sys.exit(main())
