"""Compiles JAX, PyTorch and ONNX models ahead of time, and runs them.

    module = tegula.compile(model, example)
    module.save("model.tgm")
    result = tegula.load("model.tgm")(x)

Loading and running need neither JAX nor PyTorch.
"""

from tegula import _native
from tegula._compile import compile
from tegula._device import DeviceArray
from tegula._errors import CancelledError, Error, InputError, InternalError, ResourceError
from tegula._function import ArrayType, Function
from tegula._host import load_host_library, register_host_function
from tegula._jit import jit
from tegula._module import Module, load
from tegula._sharding import Sharding
from tegula._trees import Record

__version__ = _native.version()

__all__ = [
    "ArrayType",
    "CancelledError",
    "DeviceArray",
    "Error",
    "Function",
    "InputError",
    "InternalError",
    "Module",
    "Record",
    "ResourceError",
    "Sharding",
    "compile",
    "jit",
    "load",
    "load_host_library",
    "register_host_function",
]
