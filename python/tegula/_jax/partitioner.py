"""Runs XLA's SPMD partitioner, which jaxlib offers only as one step of a whole compile.

The later steps fuse, promote types and choose layouts and libraries for XLA's own back end. So the
program is taken from the dump after that one step, and the compile is ended there. It runs in a
process of its own, which can be ended, can have any number of devices, and may crash.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jaxlib
from jax.extend.mlir.dialects import chlo
from jax.interpreters import mlir
from jaxlib import _hlo, _jax  # type: ignore[attr-defined]

from tegula._jax.walking import ops_in

_SECONDS_BETWEEN_LOOKS = 0.01

# Groups and shardings then list their devices, and name no mesh. As options of the compile, these
# would not reach the conversion from MLIR.
_XLA_FLAGS = "--xla_enable_rgv3_materialization=false --xla_enable_hlo_sharding_v3=false"


class CannotPartitionError(Exception):
    pass


@dataclass(frozen=True)
class Partitioned:
    # One process's program, with a `main`.
    module: Any
    # In XLA's text. None where every process has the whole.
    argument_shardings: Sequence[str | None]
    result_shardings: Sequence[str | None]


def partition(
    module: Any,
    count: int,
    *,
    free_arguments: Sequence[bool],
    free_results: Sequence[bool],
) -> Partitioned:
    """XLA chooses the shardings of the arguments and results that are free."""
    has_mesh = any(op.name == "sdy.mesh" for op in ops_in(module))
    tokens = [str(count), "shardy" if has_mesh else "gspmd"]
    tokens += ["".join(str(int(x)) for x in each) for each in (free_arguments, free_results)]
    proto = _hlo_after_partitioner(mlir.module_to_bytecode(module), tokens + _batch_targets(module))

    try:
        hlo = _hlo.HloModule.from_serialized_hlo_module_proto(proto)
        split = mlir.ir.Module.parse(_jax.mlir.hlo_to_stablehlo(proto))
        _replace_mhlo(split)
    except (RuntimeError, mlir.ir.MLIRError) as error:
        raise CannotPartitionError(f"jaxlib cannot read its own result: {error}") from None

    output = hlo.spmd_output_sharding
    results = output.tuple_shardings if output.type == output.Type.TUPLE else [output]
    arguments = hlo.spmd_parameters_shardings or []
    return Partitioned(split, _texts_of(arguments), _texts_of(results)[: len(free_results)])


def _texts_of(shardings: Iterable[Any]) -> list[str | None]:
    converted = map(_hlo.HloSharding.from_proto, shardings)
    return [None if each.is_replicated() else str(each) for each in converted]


def _batch_targets(module: Any) -> list[str]:
    """JAX tells XLA of these when it is imported, and marks each call of one."""
    targets = {
        op.attributes["call_target_name"].value
        for op in ops_in(module)
        if op.name == "stablehlo.custom_call" and "mhlo.frontend_attributes" in op.attributes
        if "num_batch_dims" in op.attributes["mhlo.frontend_attributes"]
    }
    return sorted(targets)


def _hlo_after_partitioner(program: bytes, tokens: Sequence[str]) -> bytes:
    environment = os.environ | {"XLA_FLAGS": _XLA_FLAGS}
    folders = [str(Path(jaxlib.__file__).parents[1]), *filter(None, sys.path)]
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    script = Path(__file__).with_name("xla_process.py")

    with tempfile.TemporaryDirectory(prefix="tegula-") as name:
        folder = Path(name)
        (folder / "program").write_bytes(program)
        command = [sys.executable, "-P", str(script), name, *tokens]
        with (folder / "messages").open("wb") as log:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        try:
            dump = _await_dump(child, folder)
        finally:
            child.kill()
            child.wait()
        if dump is None:
            raise CannotPartitionError(
                _reason_in((folder / "messages").read_text(errors="replace"))
            )
        return _first_field(dump.read_bytes())


def _await_dump(child: "subprocess.Popen[bytes]", folder: Path) -> Path | None:
    """The dumps' names sort in the order in which they were written."""
    while True:
        try:
            has_ended = child.wait(_SECONDS_BETWEEN_LOOKS) is not None
        except subprocess.TimeoutExpired:
            has_ended = False
        dumps = sorted(folder.glob("*.after_*.hlo.pb"))
        for path in dumps if has_ended else dumps[:-1]:
            if ".after_spmd-partitioning." in path.name:
                return path
        if has_ended:
            return None


def _reason_in(messages: str) -> str:
    """The line of an exception or of a failed check, without the stack."""
    lines = [line for line in messages.splitlines() if line.strip()]
    telling = [line for line in lines if "Error: " in line or "Check failed" in line]
    return (telling or lines or ["it ended without a word"])[-1]


def _first_field(message: bytes) -> bytes:
    """Of a protocol buffer, as the module is of a dump: a tag, a size in base 128, the bytes."""
    size, place = 0, 1
    while True:
        size |= (message[place] & 0x7F) << 7 * (place - 1)
        place += 1
        if message[place - 1] < 0x80:
            return message[place : place + size]


def _replace_mhlo(module: Any) -> None:
    """XLA has a few ops that StableHLO lacks. But for the copy, chlo has them."""
    for op in [op for op in ops_in(module) if op.name.startswith("mhlo.")]:
        kind, operands = op.name.removeprefix("mhlo."), list(op.operands)
        with mlir.ir.InsertionPoint(op), op.location:
            if kind == "copy":
                values: Any = operands
            elif kind == "topk" and (
                "largest" not in op.attributes or op.attributes["largest"].value
            ):
                values = chlo.TopKOp(operands[0], op.attributes["k"]).results
            elif op.context.is_registered_operation(f"chlo.{kind}") and not op.regions:
                values = _as_chlo(op, kind).results
            else:
                raise CannotPartitionError(f"it gave the op {op.name}, which StableHLO lacks")
        for result, value in zip(op.results, values, strict=True):
            result.replace_all_uses_with(value)
        op.erase()


def _as_chlo(op: Any, kind: str) -> Any:
    attributes = {
        name: mlir.ir.Attribute.parse(_in_chlo(str(op.attributes[name])))
        for name in op.attributes
        if "." not in name
    }
    types = [result.type for result in op.results]
    return mlir.ir.Operation.create(f"chlo.{kind}", types, list(op.operands), attributes)


def _in_chlo(attribute: str) -> str:
    """Only `ragged_dot` has attributes. In mhlo, some of its lists are nested in a dot's."""
    if attribute.startswith("#mhlo.ragged_dot"):
        lists = re.findall(r"\w+ = \[[^]]*\]", attribute)
        return f"#chlo.ragged_dot<{', '.join(lists)}>"
    return attribute.replace("#mhlo", "#chlo")
