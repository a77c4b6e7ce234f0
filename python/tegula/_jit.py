"""`tegula.jit`: compiles a JAX function for each kind of call, when it first sees one."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, overload

from tegula._cache import compile_cached
from tegula._compile import Dynamic, export_all
from tegula._program import Argument, Example

AnyFunction = Callable[..., Any]
Positions = int | Sequence[int] | None
Names = str | Iterable[str] | None


@overload
def jit(function: AnyFunction, /, **options: Any) -> AnyFunction: ...
@overload
def jit(**options: Any) -> Callable[[AnyFunction], AnyFunction]: ...


def jit(
    function: AnyFunction | None = None,
    /,
    *,
    static_argnums: Positions = None,
    static_argnames: Names = None,
    donate_argnums: Positions = None,
    donate_argnames: Names = None,
    dynamic: Dynamic | None = None,
    host_functions: Mapping[str, AnyFunction] | None = None,
    **options: Any,
) -> AnyFunction:
    """Like `jax.jit`, with the keywords of `tegula.compile`. Modules are also cached on disk.

    Calls that differ only in the dimensions that `dynamic` names share a module. A sharded function
    takes and gives whole arrays, in each of its processes.
    """
    marking: dict[str, Any] = {
        "static_argnums": static_argnums,
        "static_argnames": static_argnames,
        "donate_argnums": donate_argnums,
        "donate_argnames": donate_argnames,
    }
    if function is None:
        return functools.partial(
            jit, dynamic=dynamic, host_functions=host_functions, **marking, **options
        )
    if options.get("parameters"):
        raise TypeError("jit takes no parameters, because its calls give every argument")

    from tegula._jax import calls, marks

    marked = marks.resolve(function, **marking)
    by_call, by_program = calls.new_table(), calls.new_table()
    lock = threading.RLock()

    def compile_for(args: Any, kwargs: Any, static: Mapping[Argument, Any]) -> AnyFunction:
        """The module gets None for each static argument, and the function the very object."""

        @functools.wraps(function, updated=())
        def bound(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = calls.replace_arguments(args, kwargs, static)
            return function(*args, **kwargs)

        call = (marks.with_marks(bound, marked), args, kwargs)
        example = Example(args, kwargs, dynamic or {})
        key = calls.program_key(bound, example), calls.static_key(static)
        with lock:
            known: dict[Hashable, AnyFunction] = by_program()
            if key not in known:
                largest = options.get("max_input_shape")
                exported = export_all({None: call}, dynamic, largest, (), host_functions)
                module = compile_cached(exported[None], **options)
                known[key] = module["main"] if module.process_count == 1 else module.whole
            return known[key]

    @functools.wraps(function)
    def compiled(*given: Any, **keywords: Any) -> Any:
        args, kwargs, static, static_key = given, keywords, {}, None
        if marked.static:
            static = calls.static_arguments(marked.static, args, kwargs)
            static_key = calls.static_key(static)
            args, kwargs = calls.replace_arguments(args, kwargs, dict.fromkeys(static))

        if (call_key := calls.call_key(args, kwargs)) is None:
            return function(*given, **keywords)  # It becomes a part of its caller's program.
        key = call_key, static_key
        found = by_call().get(key) or by_call().setdefault(key, compile_for(args, kwargs, static))
        return found(*args, **kwargs)

    return marks.with_marks(compiled, marked)
