"""Finds the models that may need XLA's partitioner, without importing JAX for all the others."""

import importlib.util
from dataclasses import replace
from pathlib import Path

from tegula._program import Program

# Text and bytecode both spell these out. A program for several devices has one of them.
_ANNOTATIONS = (
    b"sdy.sharding",
    b"mhlo.sharding",
    b"manual_computation",
    b"sharding_constraint",
    b"reshard",
)
_PIECE_BYTES = 1 << 22


def _has_annotations(content: bytes) -> bool:
    return any(word in content for word in _ANNOTATIONS)


def _file_has_annotations(path: Path) -> bool:
    """A pipe is left to the compiler, as it can be read only once."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            piece = file.read(_PIECE_BYTES)
            if piece.startswith(b"\x08") and b"\0" not in piece[:4]:  # As ONNX starts.
                return False
            while not _has_annotations(piece):
                if not (more := file.read(_PIECE_BYTES)):
                    return False
                piece = piece[-max(map(len, _ANNOTATIONS)) :] + more
            return True
    except OSError:
        return False


def split(model: bytes | str | Path) -> str | None:
    """The program of one process, or None if the compiler is to be given the model as it is."""
    if isinstance(model, Path):
        if not _file_has_annotations(model):
            return None
        model = model.read_bytes()
    else:
        content = model.encode() if isinstance(model, str) else model
        if not _has_annotations(content):
            return None
    if importlib.util.find_spec("jax") is None:
        return None

    from tegula._jax import partitioning

    return partitioning.split(model)


def split_program(program: Program) -> Program:
    model = split(program.model)
    return program if model is None else replace(program, model=model)
