"""`tegula.jit`: compiles a JAX function for each kind of call, when it first sees one."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any, overload

from tegula._cache import compile_cached
from tegula._compile import Dynamic, export_all
from tegula._function import Function
from tegula._program import Example

AnyFunction = Callable[..., Any]


@overload
def jit(
    function: AnyFunction, /, *, dynamic: Dynamic | None = None, **options: Any
) -> AnyFunction: ...
@overload
def jit(
    *, dynamic: Dynamic | None = None, **options: Any
) -> Callable[[AnyFunction], AnyFunction]: ...


def jit(
    function: AnyFunction | None = None, /, *, dynamic: Dynamic | None = None, **options: Any
) -> AnyFunction:
    """Like `jax.jit`, with the keywords of `tegula.compile`. Modules are also cached on disk.

    Calls that differ only in the dimensions that `dynamic` names share a module.
    """
    if function is None:
        return functools.partial(jit, dynamic=dynamic, **options)
    if options.get("parameters"):
        raise TypeError("jit takes no parameters, because its calls give every argument")

    from tegula import _jax

    kind_of = _jax.CallKinds(function)
    calls, programs = _jax.new_table(), _jax.new_table()
    lock = threading.RLock()

    def compile_for(args: Any, kwargs: Any) -> Function:
        key = kind_of.program(Example(args, kwargs, dynamic or {}))
        with lock:
            by_program: dict[Hashable, Function] = programs()
            if key not in by_program:
                call = (function, args, kwargs)
                exported = export_all({None: call}, dynamic, options.get("max_input_shape"))
                by_program[key] = compile_cached(exported[None], **options)["main"]
            return by_program[key]

    @functools.wraps(function)
    def compiled(*args: Any, **kwargs: Any) -> Any:
        key = kind_of.call(args, kwargs)
        if key is None:  # JAX is tracing the caller, of whose program this becomes a part.
            return function(*args, **kwargs)
        found = calls().get(key) or calls().setdefault(key, compile_for(args, kwargs))
        return found(*args, **kwargs)

    return compiled
