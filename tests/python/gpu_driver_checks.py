"""For test_gpu_drivers.py, which runs `python gpu_driver_checks.py CHECK MODULE [WORD...]`.

Each needs a process of its own, since a driver is found by LD_LIBRARY_PATH and reads its settings
once. Unless it says otherwise, the module is of `lambda state, x: (state + 2 * x, -x.sum(1))`, on
nx8xf32, with the state donated.
"""

import ctypes
import gc
import os
import sys
import threading
import types

import numpy as np
import pytest

import tegula

X = np.arange(40 * 8, dtype=np.float32).reshape(40, 8)


def check_call(module, x=X):
    total, sums = module(np.ones_like(x), x)
    np.testing.assert_array_equal(total, 1 + 2 * x)
    np.testing.assert_array_equal(sums, -x.sum(1))


def cuda(name, *arguments):
    return getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments)


def enter_context():
    context = ctypes.c_void_p()
    assert cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0) == 0
    assert cuda("cuCtxPushCurrent_v2", context) == 0


def current_device():
    index = ctypes.c_int()
    return None if cuda("cuCtxGetDevice", ctypes.byref(index)) else index.value


def on_another_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def decode(path, steps):
    """The module is test_gpu_drivers.py's `step`. Its past grows, and its cache does not."""
    module = tegula.load(path)
    expected = np.zeros((64, 8), np.float32)
    cache = module.to_device(expected)
    for position in range(int(steps)):
        past = np.tile(X, (40, 1))[: 1100 + 11 * position] % 7
        cache, doubled, mark = module(cache, np.int32(position), past)
        expected[position] = past.max(0) + position
        np.testing.assert_array_equal(doubled, np.concatenate([2 * past, np.ones_like(past)]))
        assert np.asarray(mark) == len(past)
    np.testing.assert_array_equal(cache, expected)


def neighbours(path):
    """Another library waits for the whole context, or captures a graph, in the meantime."""
    module = tegula.load(path)
    is_done = threading.Event()

    def keep_waiting():
        enter_context()
        while not is_done.wait(1e-4):
            assert cuda("cuCtxSynchronize") == 0

    (waiter := threading.Thread(target=keep_waiting)).start()
    try:
        for _ in range(4):
            check_call(module)
    finally:
        is_done.set()
        waiter.join()

    def outcome_of_capture(meanwhile):
        stream, graph = ctypes.c_void_p(), ctypes.c_void_p()
        assert cuda("cuStreamCreate", ctypes.byref(stream), 1) == 0
        assert cuda("cuStreamBeginCapture_v2", stream, 0) == 0
        on_another_thread(meanwhile)
        return cuda("cuStreamEndCapture", stream, ctypes.byref(graph))

    def intrude(*call):
        return lambda: (enter_context(), cuda(*call))

    assert current_device() is None
    enter_context()
    assert outcome_of_capture(lambda: [check_call(tegula.load(path)) for _ in range(3)]) == 0
    # The emulator does have both rules.
    assert outcome_of_capture(intrude("cuCtxSynchronize")) == 901
    assert outcome_of_capture(intrude("cuStreamSynchronize", None)) == 901


class Node(ctypes.Structure):
    _fields_ = (
        ("function", ctypes.c_void_p),
        ("sizes_and_shared_bytes", ctypes.c_uint * 7),
        ("parameters", ctypes.POINTER(ctypes.c_void_p)),
        ("extra", ctypes.c_void_p),
    )


def careless_host(_):
    """The emulator punishes what the runtime must not do."""

    def make(name, *arguments):
        handle = ctypes.c_void_p()
        assert cuda(name, ctypes.byref(handle), *arguments) == 0
        return handle

    assert cuda("cuInit", 0) == 0
    enter_context()
    size, word = ctypes.c_size_t(8), ctypes.c_uint64(1)
    memory = make("cuMemAlloc_v2", size)

    def read():
        cuda("cuMemcpyDtoHAsync_v2", ctypes.byref(got := ctypes.c_uint64()), memory, size, None)
        assert got.value == 0
        assert cuda("cuStreamSynchronize", None) == 0
        return got.value

    cuda("cuMemcpyHtoDAsync_v2", memory, ctypes.byref(word), size, None)
    word.value = 2
    assert read() == 2

    text = b""".entry put(.param .u64 to, .param .u64 what) {
        ld.param.b64 %to, [to]; ld.param.b64 %x, [what]; st.global.b64 [%to], %x; ret; }"""
    put = make("cuModuleGetFunction", make("cuModuleLoadDataEx", text, 0, None, None), b"put")
    pointers = (ctypes.c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(word))
    launch = ctypes.byref(Node(put, (1, 1, 1, 1, 1, 1, 0), pointers))
    for dependency_count, last in ((1, 4), (0, 3)):
        graph, word.value = make("cuGraphCreate", 0), 3
        first = make("cuGraphAddKernelNode", graph, None, ctypes.c_size_t(0), launch)
        word.value, count = 4, ctypes.c_size_t(dependency_count)
        make("cuGraphAddKernelNode", graph, ctypes.byref(first), count, launch)
        instance = make("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        assert cuda("cuGraphLaunch", instance, None) == 0
        assert cuda("cuGraphExecKernelNodeSetParams", instance, first, launch) == 0
        assert read() == last
        cuda("cuGraphDestroy", graph)
        assert cuda("cuGraphExecKernelNodeSetParams", instance, first, launch) != 0


def in_child(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def forks(path, device):
    """The module also has code for the CPU."""
    in_child(lambda: check_call(tegula.load(path, device=device)))
    held = [module := tegula.load(path, device=device), module.to_device(X)]
    check_call(module)
    del module

    def use_what_was_inherited():
        for use in (
            lambda: check_call(held[0]),
            lambda: check_call(held[0].clone()),
            lambda: held[0](held[1], X),
            lambda: held[0].to_device(X),
            lambda: np.asarray(held[1]),
            lambda: tegula.load(path, device=device),
        ):
            with pytest.raises(tegula.ResourceError, match="forked after"):
                use()
        held.clear()
        gc.collect()
        check_call(fallen_back := tegula.load(path))
        assert fallen_back.device == "cpu"

    in_child(use_what_was_inherited)
    check_call(held[0])
    np.testing.assert_array_equal(held[1], X)


def fork_after_another_library(path):
    assert cuda("cuInit", 0) == 0

    def load():
        with pytest.raises(tegula.ResourceError, match="forked after"):
            tegula.load(path, device="cuda")

    in_child(load)


def lost(path):
    module = tegula.load(path)
    stale = module.to_device(X)
    check_call(module)
    for use in (lambda: check_call(module), lambda: check_call(module), lambda: np.asarray(stale)):
        with pytest.raises(tegula.ResourceError, match="vulkan:0: the device was lost"):
            use()

    check_call(reopened := tegula.load(path))
    with pytest.raises(tegula.InputError, match="one that was lost"):
        reopened(X.copy(), stale)
    with pytest.raises(tegula.InputError, match="one that was lost"):
        reopened(X.copy(), X, out=(stale, None))
    check_call(reopened)


class Header(ctypes.Structure):
    """`DLManagedTensorVersioned`, as far as these checks change it."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("rank_and_type", ctypes.c_int32 * 2),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


def header_of(capsule):
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    pointer = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return Header.from_address(pointer)


def foreign(array, export=None, *, shape=(), **fields):
    """Another library's view of the array."""

    def export_with_fields(**options):
        header = header_of(capsule := array.__dlpack__(**options))
        for name, value in fields.items():
            setattr(header, name, value)
        for axis, size in enumerate(shape):
            header.shape[axis] = size
        return capsule

    return types.SimpleNamespace(
        __dlpack__=export or export_with_fields, __dlpack_device__=array.__dlpack_device__
    )


def exports(path):
    module = tegula.load(path)
    array = module.to_device(X)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu"), X)
    np.testing.assert_array_equal(np.from_dlpack(array, device="cpu", copy=True), X)
    for options in ({"dl_device": (1, 0), "copy": False}, {"dl_device": (2, 5)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)
    with pytest.raises(ValueError, match="no streams"):
        array.__dlpack__(dl_device=(1, 0), stream=1)
    if not module.device.startswith("cuda"):
        return

    for version in (None, (0, 8)):
        assert '"dltensor"' in repr(array.__dlpack__(max_version=version))
    for stream in (None, -1, 1, 2, 0x7F00_0000):
        array.__dlpack__(stream=stream, dl_device=array.__dlpack_device__(), copy=False)
    for stream in (0, -2, "default"):
        with pytest.raises(ValueError, match="stream"):
            array.__dlpack__(stream=stream)

    capsules = [array.__dlpack__(max_version=(1, 3), copy=copy) for copy in (None, False, True)]
    shared, also_shared, copied = map(header_of, capsules)
    assert (list(shared.version), list(shared.device)) == ([1, 0], [2, 0])
    assert (shared.shape[:2], shared.strides[:2]) == ([40, 8], [8, 1])
    assert (shared.flags, copied.flags) == (0, 2)
    assert shared.data == also_shared.data != copied.data
    module(array, X)
    del array
    views = [foreign(module.to_device(X), lambda own=own, **_: own) for own in capsules[1:]]
    np.testing.assert_array_equal(module(*views)[0], 3 * X + 2 * X)


def imports(path):
    """There are two devices."""
    module = tegula.load(path, device="cuda:1")
    array, seen = module.to_device(X), []

    def old_export(stream=None):
        seen.append((stream, current_device()))
        return array.__dlpack__(stream=stream)

    enter_context()
    np.testing.assert_array_equal(module(X.copy(), foreign(array, old_export))[0], 3 * X)
    assert (seen, current_device()) == ([(1, 1)], 0)

    flagged = foreign(array, old_export)
    flagged.__cuda_array_interface__ = {"data": (0, True)}
    on_host = X.copy()
    on_host.flags.writeable = False
    for kept in (
        foreign(array, flags=1),
        foreign(array, flags=2),
        flagged,
        on_host,
        foreign(on_host),
    ):
        with pytest.raises(tegula.InputError, match="can be written to"):
            module(X.copy(), X, out=(kept, None))
        np.testing.assert_array_equal(module(kept, X)[0], 3 * X)
    with pytest.raises(tegula.InputError, match="DLPack 1"):
        module(X.copy(), foreign(array, version=(2, 0)))
    with pytest.raises(tegula.InputError, match="another device"):
        module(X.copy(), foreign(array, device=(2, 0)))

    # The class stands for JAX's, whose capsules are of the old form and whose arrays never change.
    sys.modules["jax"] = types.SimpleNamespace(Array=types.SimpleNamespace)
    with pytest.raises(tegula.InputError, match="can be written to"):
        module(X.copy(), X, out=(foreign(array, old_export), None))
    del sys.modules["jax"]
    np.testing.assert_array_equal([array, on_host], [X, X])

    # Slices that start at any element, and leave their neighbours alone.
    for start in (1, 2, 3, 4):
        target = module.to_device(np.full_like(X, -1))
        given, out = (foreign(x, shape=[33], offset=4 * start) for x in (array, target))
        module(X[:33].copy(), given, out=(out, None))
        expected = np.full(X.size, -1, np.float32)
        expected[start:][: 33 * 8] = X.ravel()[: 33 * 8] + 2 * X.ravel()[start:][: 33 * 8]
        np.testing.assert_array_equal(np.asarray(target).ravel(), expected)


globals()[sys.argv[1]](*sys.argv[2:])
