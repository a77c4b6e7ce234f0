"""Rewrites each `if` of a function that only pads or trims tensors, so that it calls pads.py."""

import ast
from collections.abc import Iterator

from tegula._torch.rewriting.sources import names_in, parsed

PRELUDE = "from tegula._torch.rewriting import pads as _pads"

_COMPARISONS = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_ARITHMETIC = (
    ast.Name,
    ast.Constant,
    ast.Attribute,
    ast.Subscript,
    ast.BinOp,
    ast.UnaryOp,
    ast.Tuple,
)


def _is_arithmetic(node: ast.expr) -> bool:
    parts = (each for each in ast.walk(node) if isinstance(each, ast.expr))
    return all(isinstance(each, (*_ARITHMETIC, ast.List)) for each in parts)


def _test(node: ast.expr) -> str:
    """The text of an expression with the same truth."""
    tests = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or) else [node]

    def text(test: ast.expr) -> str:
        match test:
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
                operands = f"{ast.unparse(left)}, {ast.unparse(right)}"
                return f"lambda: _pads.compare({_COMPARISONS[type(op)]!r}, {operands})"
        return f"lambda: {ast.unparse(test)}"

    return f"_pads.either({', '.join(map(text, tests))})"


def _trim(name: str, node: ast.expr, *, is_copied: bool) -> str | None:
    match node:
        case ast.Subscript(ast.Name(source), index) if source == name:
            stops = []
            for item in index.elts if isinstance(index, ast.Tuple) else [index]:
                if not isinstance(item, ast.Slice) or item.lower or item.step:
                    return None
                if item.upper and not _is_arithmetic(item.upper):
                    return None
                stops.append(ast.unparse(item.upper) if item.upper else "None")
            return f"_pads.trim(_needed, {name}, ({', '.join(stops)},), is_copied={is_copied})"
    return None


def _conditional(name: str, node: ast.expr) -> str | None:
    """The text of what a variable is to be, whether or not the `if` is taken."""
    match node:
        case ast.Call(ast.Attribute(_, "pad") | ast.Name("pad"), [ast.Name(source), _, *_]):
            values = [*node.args, *(keyword.value for keyword in node.keywords)]
            if source == name and all(map(_is_arithmetic, values)):
                parts = map(ast.unparse, [node.func, *node.args, *node.keywords])
                return f"_pads.pad(_needed, {', '.join(parts)})"
        case ast.Call(ast.Attribute(view, "contiguous"), [], []):
            return _trim(name, view, is_copied=True)
    return _trim(name, node, is_copied=False)


def _body(statement: ast.If) -> tuple[list[str], set[str]] | None:
    """Its new lines, and the variables that now get a value though it is not taken."""
    lines, amounts = [], set()
    for each in statement.body:
        match each:
            case ast.Assign([ast.Name(name)], value) if text := _conditional(name, value):
                lines.append(f"{name} = {text}")
            case ast.Assign([ast.Name(name)], ast.Tuple() | ast.List() | ast.BinOp() as value):
                if not _is_arithmetic(value) or name in names_in(
                    [*statement.body[: len(lines)], value]
                ):
                    return None
                lines.append(ast.unparse(each))
                amounts.add(name)
            case _:
                return None
    return None if statement.orelse or len(lines) == len(amounts) else (lines, amounts)


def _choice(statement: ast.stmt) -> str | None:
    """The text for an `if` and an `else` that each give one variable an amount."""
    match statement:
        case ast.If(test, [ast.Assign([ast.Name(name)], first)], [ast.Assign([other], second)]):
            parts = [each for value in (test, first, second) for each in ast.walk(value)]
            called = {ast.unparse(each.func) for each in parts if isinstance(each, ast.Call)}
            has_names = any(isinstance(each, ast.NamedExpr) for each in parts)
            is_amount = any(isinstance(each, ast.Mod) for each in parts) and not has_names
            if ast.unparse(other) == name and called <= {"min", "max"} and is_amount:
                amounts = f"lambda: {ast.unparse(first)}, lambda: {ast.unparse(second)}"
                return f"{name} = _pads.choose({_test(test)}, {amounts})"
    return None


def _reads(node: ast.AST, name: str) -> int:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name) and each.id == name)
    return sum(isinstance(each.ctx, ast.Load) for each in found)


def _blocks(function: ast.FunctionDef) -> Iterator[list[ast.stmt]]:
    for node in ast.walk(function):
        for field in ("body", "orelse"):
            if isinstance(block := getattr(node, field, None), list):
                yield block


def rewrite(function: ast.FunctionDef) -> set[int]:
    """Returns the lines at which the rewritten statements asked their questions."""
    statements = (each for each in ast.walk(function) if isinstance(each, ast.If))
    bodies = {each: body for each in statements if (body := _body(each))}

    def is_private(name: str) -> bool:
        owners = (each for each, (_, amounts) in bodies.items() if name in amounts)
        return _reads(function, name) == sum(_reads(x, name) for y in owners for x in y.body)

    chosen = [each for each, (_, amounts) in bodies.items() if all(map(is_private, amounts))]
    lines: set[int] = set()
    for block in list(_blocks(function)):
        for statement in [each for each in chosen if each in block]:
            start, end, test = block.index(statement), block.index(statement) + 1, statement.test
            # The condition may have a name of its own, from the line before.
            match block[start - 1] if start else None:
                case ast.Assign([ast.Name(flag)], value):
                    if ast.unparse(test) == flag and _reads(function, flag) == 1:
                        start, test = start - 1, value
            if any(isinstance(each, ast.NamedExpr) for each in ast.walk(test)):
                continue
            lines.update(range(block[start].lineno, statement.body[0].lineno))
            head = f"if (_needed := {_test(test)}) is not False:"
            block[start:end] = parsed("\n    ".join([head, *bodies[statement][0]]), statement.test)
        for place, each in enumerate(block):
            if isinstance(each, ast.If) and (text := _choice(each)):
                lines.update(range(each.lineno, each.body[0].lineno))
                (block[place],) = parsed(text, each.test)
    return lines
