"""One exception for each status of the C API."""


class Error(Exception):
    """The base of Tegula's exceptions."""


class InputError(Error, ValueError):
    """A model, module, option or argument is unreadable, unsupported or of the wrong type."""


class ResourceError(Error, RuntimeError):
    """Memory, the disk or a device failed, a budget cannot be met, or a CPU feature is missing."""


class InternalError(Error, RuntimeError):
    """A bug in Tegula."""


class CancelledError(Error):
    """A call was stopped by `Module.cancel`."""


def error_for(exit_code: int, message: str) -> Error:
    kinds: dict[int, type[Error]] = {2: InputError, 3: ResourceError, 5: CancelledError}
    return kinds.get(exit_code, InternalError)(message)


for _kind in (Error, InputError, ResourceError, InternalError, CancelledError):
    _kind.__module__ = "tegula"  # As a traceback should name them.
