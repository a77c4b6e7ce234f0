"""`tegula.compile`: finds each model's front end, and runs the compiler on what they give."""

import os
import sys
import tempfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tegula._errors import InputError
from tegula._host import HostFunction, from_user
from tegula._job import Job
from tegula._module import Module, Placement, StrPath
from tegula._program import Argument, Example, Program
from tegula._splitting import split_program

Shapes = Mapping[Argument, Sequence[int | None]]
Dynamic = Mapping[Argument, Sequence[str | None]]


def compile(
    model: Any,
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
    dynamic: Dynamic | None = None,
    target: str | Sequence[str] = (),
    input_shape: Shapes | None = None,
    max_input_shape: Shapes | None = None,
    memory_budget: int | str | None = None,
    donate: Argument | Sequence[Argument] = (),
    parameters: StrPath | Sequence[StrPath] = (),
    external_parameters: bool = False,
    threads: int | None = None,
    cpus: Sequence[int] = (),
    device: str | None = None,
    seed: int | None = None,
    tensors: bool = False,
    host_functions: Mapping[str, HostFunction] | None = None,
    communicator: Any = None,
    **flags: bool | int | str,
) -> Module:
    """Compiles a model, in a process of its own.

    A JAX function or a `torch.nn.Module` is traced on the examples `args` and `kwargs`. A
    `jax.export.Exported`, a `jax.stages.Lowered`, a `torch.export.ExportedProgram`, an
    `onnx.ModelProto`, a path, and a file's content need none. A dict gives one module with a
    function for each of its keys. Its values are models, `(model, args)` or
    `(model, args, kwargs)`. A list has PyTorch's model for each rank of several processes.

    `dynamic={"ids": ("batch", "length")}` names the leading dimensions of an argument whose sizes
    may differ from the example's. None leaves one fixed, and equal names mean equal sizes.

    `threads`, `cpus`, `device`, `seed`, `tensors`, `host_functions` and `communicator` are those of
    `load`. Without a communicator, the processes of a sharded model meet only at their first call,
    so one alone can compile and save it. Every other keyword is the flag of `tegula compile` of
    that name. Where one names an argument, a number is its position in the Python call.
    """
    placement = Placement(threads, cpus, device, seed, tensors)
    options = {
        "target": target,
        "input_shape": input_shape,
        "max_input_shape": max_input_shape,
        "memory_budget": memory_budget,
        "donate": donate,
        "parameters": parameters,
        "external_parameters": external_parameters,
    }
    calls = _calls_of(model, args, kwargs or {})
    programs = export_all(
        calls, dynamic, max_input_shape, donate, host_functions, bool(parameters), communicator
    )
    return run(Job(programs, options | flags), placement, communicator)


def run(job: Job, placement: Placement, communicator: Any = None) -> Module:
    with tempfile.TemporaryDirectory(prefix="tegula-") as folder:
        # The file goes with its folder, so nobody can change what is mapped.
        path = job.run(Path(folder))
        file = job.open(
            path, checksum=False, is_mapped=True, device=placement.device, communicator=communicator
        )
    return Module(file, placement, may_wait=True)


Call = tuple[Any, Sequence[Any], Mapping[str, Any]]


def _calls_of(model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str | None, Call]:
    """Each function's name, with its model and examples."""
    if not isinstance(model, dict):
        return {None: (model, args, kwargs)}
    if args or kwargs or not model:
        raise InputError("expected a dict of models, each with its own examples as (model, args)")

    calls: dict[str | None, Call] = {}
    for name, value in model.items():
        if not isinstance(name, str) or not name or "=" in name:
            raise InputError(f"expected a function's name, with no '=', got {name!r}")
        match value:
            case (each, tuple() | list() as each_args):
                calls[name] = (each, each_args, {})
            case (each, tuple() | list() as each_args, Mapping() as each_kwargs):
                calls[name] = (each, each_args, each_kwargs)
            case tuple() | list():
                raise InputError(f"{name}: expected (model, args) or (model, args, kwargs)")
            case _:
                calls[name] = (value, (), {})
    return calls


def export_all(
    calls: Mapping[str | None, Call],
    dynamic: Dynamic | None,
    max_input_shape: Shapes | None,
    donate: Argument | Sequence[Argument] = (),
    host_functions: Mapping[str, HostFunction] | None = None,
    has_parameters: bool = False,
    communicator: Any = None,
) -> dict[str | None, Program]:
    given = from_user(host_functions)
    dynamic = dynamic or {}
    for argument, names in dynamic.items():
        if not isinstance(names, tuple | list) or not all(
            name is None or (isinstance(name, str) and name.isidentifier()) for name in names
        ):
            raise InputError(
                f"dynamic: expected names such as ('batch', None) for {argument!r}, got {names!r}"
            )

    used: set[Argument] = set()
    held: dict[Hashable, bool] = {}
    closures: dict[str, HostFunction] = {}
    programs = {}
    for number, (name, (model, args, kwargs)) in enumerate(calls.items()):
        prefix = f"weights{number}"
        example = Example(args, kwargs, dynamic, max_input_shape or {}, prefix, used, held)
        example.donated = [donate] if isinstance(donate, int | str) else donate or ()
        example.host_functions = closures
        example.has_parameters, example.communicator = has_parameters, communicator
        programs[name] = replace(_export(model, example), host_functions=closures | given)
    if unused := [argument for argument in dynamic if argument not in used]:
        raise InputError(f"dynamic: no example has an argument {unused[0]!r} that holds an array")
    return programs


def _is_a(model: Any, package: str, class_name: str) -> bool:
    """Imports nothing: whoever has such a model has imported its package."""
    return package in sys.modules and isinstance(model, getattr(sys.modules[package], class_name))


def _is_from_torch(model: Any) -> bool:
    return _is_a(model, "torch.nn", "Module") or _is_a(model, "torch.export", "ExportedProgram")


def _export(model: Any, example: Example) -> Program:
    if all(map(_is_from_torch, model if isinstance(model, list) and model else [model])):
        from tegula._torch import export, seeds

        program = seeds.following_torch(export(model, example))
        assert program.interface
        return replace(program, interface=replace(program.interface, is_from_torch=True))
    is_traced = _is_a(model, "jax.export", "Exported") or _is_a(model, "jax.stages", "Lowered")
    if is_traced or callable(model):
        return split_program(_export_from_jax(model, example))

    program = _as_program(model)
    if example.args or example.kwargs:
        raise InputError(
            "this model has been exported already, so it takes no examples; input_shape fixes its "
            "dynamic sizes"
        )
    return split_program(program)


def _export_from_jax(model: Any, example: Example) -> Program:
    values = [*example.args, *example.kwargs.values()]
    if "jax" not in sys.modules and any(_is_a(value, "torch", "Tensor") for value in values):
        raise InputError("a function is traced with JAX; for PyTorch, give a torch.nn.Module")
    try:
        from tegula import _jax
    except ModuleNotFoundError as error:
        raise InputError(f"a function is traced with JAX, which is missing: {error}") from None
    return _jax.export(model, example)


def _as_program(model: Any) -> Program:
    if isinstance(model, Program):
        return model
    if isinstance(model, bytes | bytearray | memoryview):
        return Program(bytes(model))
    if isinstance(model, str) and "\n" in model:
        return Program(model)
    if isinstance(model, str | os.PathLike):
        return Program(Path(model))
    if _is_a(model, "onnx", "ModelProto"):
        return Program(model.SerializeToString())
    raise InputError(
        "expected a JAX function, Exported or Lowered, a torch.nn.Module or ExportedProgram, an "
        f"ONNX model or a path, got {type(model).__name__}"
    )
