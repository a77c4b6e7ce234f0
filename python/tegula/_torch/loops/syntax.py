"""Rewrites a function that loops over a dynamic size, so that it calls turns.py."""

import ast
import copy
from typing import Any

from tegula._torch.loops.turns import Plan
from tegula._torch.rewriting.sources import names_in, parsed, redirect

_JOINS = {"stack", "cat", "concat", "concatenate"}
_LEAVING = ast.Break, ast.Continue, ast.Return, ast.Yield, ast.YieldFrom, ast.Await

PRELUDE = "from tegula._torch.loops import sequences as _sequences, turns as _turns"
_TEMPLATE = """
{loop} = _turns.Loop(SEQUENCE, _turns.{plan!r})
for TARGET in {loop}.unrolled:
    BODY
if {loop}.remains:
    for {loop}.turn in {loop}.turns():
        with {loop}.turn as {loop}.item:
            ASSIGN
            TARGET = {loop}.item
            BODY
    ASSIGN
"""
# A variable that the loop has no value for is left unbound, so that to read it is an error.
_ASSIGNMENT = """
{name} = {loop}.values.get({name!r})
if {name!r} not in {loop}.values:
    del {name}
"""


def _is_temporary(name: str, loop: ast.For) -> bool:
    if name in names_in([loop.target]):
        return True
    first = next(statement for statement in loop.body if name in names_in([statement]))
    return isinstance(first, ast.Assign) and name not in names_in([first], ast.Load)


def _receiver(node: ast.AST) -> tuple[str, str]:
    """Of `x.method(...)`, `x[...] = ...` and `x += ...`, the name and the method."""
    match node:
        case ast.Call(ast.Attribute(ast.Name(name) | ast.Subscript(ast.Name(name)), method)):
            return name, method
        case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.AugAssign(ast.Name(name)):
            return name, "write_"
    return "", ""


def _joined_list(node: ast.AST) -> str:
    match node:
        case ast.Call(ast.Attribute(_, function) | ast.Name(function), [ast.Name(name), *_]):
            return name if function in _JOINS else ""
    return ""


def _is_only_collected(name: str, function: ast.AST) -> bool:
    """Whether nothing could tell that one element of this list stands for many."""
    balance = 0
    for node in ast.walk(function):
        match node:
            case ast.Name(found) | ast.arg(found) if found == name:
                balance += 1
            case ast.Assign([ast.Name(found)], ast.List()) if found == name:
                balance -= 1
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)):
                pairs = zip(targets, values, strict=False)
                balance -= sum(
                    names_in([x]) == [name] and isinstance(y, ast.List) for x, y in pairs
                )
            case ast.AnnAssign(ast.Name(found), _, ast.List()) if found == name:
                balance -= 1
            case ast.Call() if _receiver(node) == (name, "append") or _joined_list(node) == name:
                balance -= 1
    return balance == 0


def _plan(loop: ast.For, function: ast.AST, *, peels: bool) -> Plan:
    nodes = [node for statement in loop.body for node in ast.walk(statement)]
    updated = {id(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    stores = [node for node in nodes if isinstance(node, ast.Name) and id(node) not in updated]
    assigned = names_in([loop.target, *stores], ast.Store)
    temporary = [name for name in assigned if _is_temporary(name, loop)]
    uses = [use for use in dict.fromkeys(map(_receiver, nodes)) if use[0] not in assigned]
    return Plan(
        mentioned=names_in(loop.body),
        carried=[name for name in assigned if name not in temporary],
        temporary=temporary,
        written=list(dict.fromkeys(name for name, method in uses if method.endswith("_"))),
        lists=[n for n, method in uses if method == "append" and _is_only_collected(n, function)],
        peels=peels,
    )


class _Filling(ast.NodeTransformer):
    """Puts copies of the parts in the places of their names."""

    def __init__(self, **parts: Any) -> None:
        self._parts = parts

    def visit_Name(self, node: ast.Name) -> Any:
        return copy.deepcopy(self._parts.get(node.id, node))

    def visit_Expr(self, node: ast.Expr) -> Any:
        return self.visit(node.value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: ast.FunctionDef, lines: frozenset[int], *, peels: bool) -> None:
        loops = [x for x in ast.walk(function) if isinstance(x, ast.For) and x.lineno in lines]
        self._plans = {loop: _plan(loop, function, peels=peels) for loop in loops}
        self._lists = {name for plan in self._plans.values() for name in plan.lists}

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        if _joined_list(node) in self._lists:
            redirect(node, "_turns.join")
        return node

    def visit_For(self, node: ast.For) -> Any:
        self.generic_visit(node)
        if not (plan := self._plans.get(node)):
            return node
        for call in [each for each in ast.walk(node.iter) if isinstance(each, ast.Call)]:
            redirect(call, "_sequences.call")

        loop = f"_loop{node.lineno}"
        names = *plan.carried, *plan.temporary
        assign = parsed("".join(_ASSIGNMENT.format(name=n, loop=loop) for n in names), node.iter)
        filling = _Filling(SEQUENCE=node.iter, TARGET=node.target, BODY=node.body, ASSIGN=assign)
        return list(map(filling.visit, parsed(_TEMPLATE.format(loop=loop, plan=plan), node.iter)))


def loop_at(function: ast.FunctionDef, line: int) -> ast.For | None:
    """The statement with that line in its head, if each of its turns runs to its end."""
    nodes = list(ast.walk(function))
    if any(isinstance(node, ast.Global | ast.Nonlocal) for node in nodes):
        return None
    for node in nodes:
        if isinstance(node, ast.For) and node.lineno <= line <= (node.iter.end_lineno or 0):
            is_left = node.orelse or any(isinstance(each, _LEAVING) for each in ast.walk(node))
            return None if is_left else node
    return None


def rewrite(function: ast.FunctionDef, lines: frozenset[int], *, peels: bool) -> None:
    """`lines` are those of some statements that `loop_at` has found."""
    _Rewriter(function, lines, peels=peels).visit(function)
