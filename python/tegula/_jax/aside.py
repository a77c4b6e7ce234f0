"""Keeps from XLA's partitioner what it has no say in, and could only damage.

    the body of a `shard_map` over the whole mesh    it is one process's program already
    a call of a host function or of a layer          XLA would drop its attributes
    a large constant                                 XLA would copy it many times over

Each becomes a function of another module, and XLA sees a custom call with that function's name.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from jax.extend.mlir.dialects import func, sdy, stablehlo
from jax.interpreters import mlir

from tegula._jax.walking import drop_unused, inline_calls, ops_in, target_of

ir = mlir.ir

_PREFIX = "tegula.aside."
# Shardy keeps the sharding of no other custom call with effects.
_CALLBACK = "xla_ffi_python_cpu_callback"

# Where an effect happens. In a manual computation, a mesh of no axes stands for all devices.
_FIRST_DEVICE, _EACH_DEVICE = "@tegula.first", "@tegula.each"
_MESHES_OF_EFFECTS = (
    f"sdy.mesh {_FIRST_DEVICE} = <[], device_ids=[0]> sdy.mesh {_EACH_DEVICE} = <[]>"
)

# A guess. The partitioner gains only by small constants, such as indices and initial values.
_LARGE_ELEMENTS = 1 << 14


def _has_effects(op: Any) -> bool:
    return "has_side_effect" in op.attributes and bool(op.attributes["has_side_effect"].value)


def _function_of(op: Any) -> str:
    """The name of the function that an op stands in for, or else ""."""
    has_name = target_of(op) and "backend_config" in op.attributes
    name = str(op.attributes["backend_config"]).strip('"') if has_name else ""
    return name if name.startswith(_PREFIX) else ""


def _meshes_around(op: Any) -> dict[str, Any]:
    while op.parent is not None:
        op = op.parent
    meshes = (each for each in op.regions[0].blocks[0] if each.operation.name == "sdy.mesh")
    return {each.attributes["sym_name"].value: each.attributes["mesh"] for each in meshes}


def manual_count(op: Any) -> int:
    """Over how many devices a `sdy.manual_computation` is."""
    shardings = [
        each
        for name in ("in_shardings", "out_shardings")
        for each in sdy.TensorShardingPerValueAttr(op.attributes[name]).shardings
    ]
    if not shardings:
        return 1
    mesh = sdy.TensorShardingAttr(shardings[0]).mesh_or_ref
    if isinstance(mesh, ir.FlatSymbolRefAttr):
        mesh = _meshes_around(op)[mesh.value]
    names: Any = sdy.ManualAxesAttr(op.attributes["manual_axes"])
    manual = {str(each).strip('"') for each in names}
    axes = map(sdy.MeshAxisAttr, sdy.MeshAttr(mesh).axes)
    return math.prod(axis.size for axis in axes if axis.name in manual)


def _is_splat(constant: Any) -> bool:
    try:
        return bool(constant.attributes["value"].is_splat)
    except (AttributeError, TypeError):  # Python is shown neither complex numbers nor resources.
        return False


def _is_opaque(op: Any) -> bool:
    if op.name == "stablehlo.constant":
        return math.prod(op.result.type.shape) >= _LARGE_ELEMENTS and not _is_splat(op)
    target = target_of(op)
    if not target or "sdy.sharding_rule" in op.attributes:
        return False
    return (
        target.startswith("tegula.") or _has_effects(op) or "mhlo.backend_config" in op.attributes
    )


class Aside:
    def __init__(self, home: Any) -> None:
        """`home` gets the functions. It has all that the ops to be set aside refer to."""
        self._home = home
        self._count = 0
        self._with_effects: dict[str, int] = {}

    def take_from(self, module: Any, count: int) -> None:
        if any(map(_has_effects, ops_in(module))):
            inline_calls(module)  # Each effect then has one place in the program's order.
            if _meshes_around(module.operation):
                meshes = ir.Module.parse(_MESHES_OF_EFFECTS)
                for mesh in meshes.body.operations:
                    mesh.operation.clone(ir.InsertionPoint.at_block_begin(module.body))
        for op in list(_outermost(module.operation, count)):
            with op.location:
                if op.name == "sdy.manual_computation":
                    self._take_body(op.regions[0].blocks[0])
                else:
                    self._take_op(op)
        drop_unused(module)

    def put_back(self, module: Any) -> None:
        """Makes calls of the functions, which verify only once they are in one module."""
        if self._with_effects:
            inline_calls(module)
            for op in ops_in(module):
                for block in (block for region in op.regions for block in region.blocks):
                    self._order_effects(block)

        for op in [op for op in ops_in(module) if _function_of(op)]:
            types = [result.type for result in op.results]
            is_tuple = len(types) == 1 and isinstance(types[0], ir.TupleType)
            if is_tuple:
                types = [types[0].get_type(index) for index in range(types[0].num_types)]
            with ir.InsertionPoint(op), op.location:
                values = list(func.CallOp(types, _function_of(op), list(op.operands)).results)
                values = [stablehlo.tuple(values)] if is_tuple else values
            for result, value in zip(op.results, values, strict=True):
                result.replace_all_uses_with(value)
            op.erase()

    def _take_op(self, op: Any) -> None:
        with ir.InsertionPoint(op):
            stand_in, block = self._stand_in(list(op.operands), list(op.results), _has_effects(op))
        if _has_effects(op):  # As JAX has it, it happens once.
            _place_effect(stand_in, _FIRST_DEVICE)

        for result, value in zip(op.results, stand_in.results, strict=True):
            result.replace_all_uses_with(value)
        block.append(op)
        for index, argument in enumerate(block.arguments):
            op.operands[index] = argument
        for name in {"sdy.sharding", "mhlo.sharding"}.intersection(op.attributes):
            del op.attributes[name]
        func.ReturnOp(list(op.results), ip=ir.InsertionPoint(block))

    def _take_body(self, body: Any) -> None:
        *ops, end = body.operations
        has_effects = any(_has_effects(inner) for op in ops for inner in ops_in(op))
        given, results = list(body.arguments), list(end.operands)
        with ir.InsertionPoint(end):
            stand_in, block = self._stand_in(given, results, has_effects)
        if has_effects:
            _place_effect(stand_in, _EACH_DEVICE)

        for op in ops:
            block.append(op)
        func.ReturnOp(results, ip=ir.InsertionPoint(block))
        for index, value in enumerate(stand_in.results):
            end.operands[index] = value
        for old, new in zip(given, block.arguments, strict=True):
            old.replace_all_uses_except(new, stand_in)

    def _stand_in(
        self, operands: Sequence[Any], results: Sequence[Any], has_effects: bool
    ) -> tuple[Any, Any]:
        """The custom call, and the empty block of its function."""
        name = f"{_PREFIX}{self._count}"
        if has_effects:
            self._with_effects[name] = self._count
        self._count += 1

        types = [each.type for each in operands], [each.type for each in results]
        with ir.InsertionPoint(self._home.body):
            function: Any = func.FuncOp(name, ir.FunctionType.get(*types))
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        call = stablehlo.CustomCallOp(
            types[1],
            operands,
            _CALLBACK if has_effects else name,
            has_side_effect=ir.BoolAttr.get(has_effects),
            backend_config=ir.StringAttr.get(name),
        )
        return call.operation, function.add_entry_block()

    def _order_effects(self, block: Any) -> None:
        """XLA keeps no order among ops that do not depend on each other."""
        *ops, end = (op.operation for op in block.operations)
        firsts = {}
        for op in ops:
            targets = (_function_of(inner) for inner in ops_in(op))
            if numbers := [self._with_effects[x] for x in targets if x in self._with_effects]:
                firsts[op] = min(numbers)
        if len(firsts) < 2:
            return

        for effect in sorted(firsts, key=firsts.__getitem__):
            needed = {effect}
            for op in reversed(ops):
                if op in needed:
                    owners = (value.owner for inner in ops_in(op) for value in inner.operands)
                    needed |= {each.operation for each in owners if not isinstance(each, ir.Block)}
            for op in ops:
                if op in needed:
                    op.move_before(end)
            ops = [op for op in ops if op not in needed]
        for op in ops:
            op.move_before(end)


def _outermost(parent: Any, count: int) -> Iterator[Any]:
    """The ops to set aside, in order."""
    for block in (block for region in parent.regions for block in region.blocks):
        for op in (each.operation for each in block.operations):
            if _is_opaque(op) or (
                op.name == "sdy.manual_computation" and manual_count(op) == count
            ):
                yield op
            else:
                yield from _outermost(op, count)


def _place_effect(op: Any, mesh: str) -> None:
    """XLA wants a sharding for each. Without Shardy there is no body, and so only one place."""
    if not _meshes_around(op):
        op.attributes["mhlo.sharding"] = ir.StringAttr.get("{maximal device=0}")
        return
    ranks = [getattr(each.type, "rank", 0) if mesh == _EACH_DEVICE else 0 for each in op.results]
    mesh = mesh if ranks else _FIRST_DEVICE  # As JAX writes it, wherever the op is.
    shardings = ", ".join(f"<{mesh}, [{', '.join(['{}'] * rank)}]>" for rank in ranks or [0])
    op.attributes["sdy.sharding"] = ir.Attribute.parse(f"#sdy.sharding_per_value<[{shardings}]>")
