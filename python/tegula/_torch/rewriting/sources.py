"""The syntax of a function that is loaded, and new code for it."""

import ast
import linecache
import types
from collections.abc import Iterable


def names_in(nodes: Iterable[ast.AST], context: type = ast.expr_context) -> list[str]:
    found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return list(dict.fromkeys(each.id for each in found if isinstance(each.ctx, context)))


def parsed(text: str, like: ast.AST) -> list[ast.stmt]:
    """In a traceback, all of it has the place of `like`."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, like)
    return tree.body


def compiled(tree: ast.Module, like: types.CodeType) -> types.CodeType | None:
    """The whole file is compiled, so that the function keeps its free variables and its class."""
    pending = [compile(tree, like.co_filename, "exec", dont_inherit=True)]
    while pending:
        code = pending.pop()
        if (code.co_qualname, code.co_firstlineno) == (like.co_qualname, like.co_firstlineno):
            return code
        pending += [each for each in code.co_consts if isinstance(each, types.CodeType)]
    return None


def source_of(code: types.CodeType) -> tuple[ast.Module, ast.FunctionDef] | None:
    """Its file and its definition, unless they are missing or have changed since it was loaded."""
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename)))
        fresh = compiled(tree, code)
    except SyntaxError:
        return None
    facts = "co_code", "co_consts", "co_names", "co_varnames"
    if not fresh or any(getattr(fresh, fact) != getattr(code, fact) for fact in facts):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            if first == code.co_firstlineno:
                return tree, node
    return None


def mentions(code: types.CodeType, line: int, *words: str) -> bool:
    """Whether one of them is near that line. To look costs less than to parse the file."""
    lines = linecache.getlines(code.co_filename)[max(line - 4, 0) : line + 4]
    return any(word in text for text in lines for word in words)


def redirect(call: ast.Call, helper: str) -> None:
    """From `f(x)` to `helper(f, x)`."""
    (statement,) = parsed(helper, call)
    assert isinstance(statement, ast.Expr)
    call.func, call.args = statement.value, [call.func, *call.args]
