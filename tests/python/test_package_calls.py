"""Calls through the Python package: arrays in and out, buffers, donation, state and threads."""

import array
import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tegula
from harness import RAW_TYPES

X = np.arange(6, dtype=np.float32).reshape(2, 3)

COUNTER = """
ml_program.global private mutable @count(dense<0> : tensor<i32>) : tensor<i32>
func.func @main(%step: tensor<i32>) -> tensor<i32> {
  %0 = ml_program.global_load @count : tensor<i32>
  %1 = stablehlo.add %0, %step : tensor<i32>
  ml_program.global_store @count = %1 : tensor<i32>
  return %1 : tensor<i32>
}
"""


class OnlyDlpack:
    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


def run_python(code, *arguments):
    """Runs a script that can import the package, and gives what it printed."""
    environment = os.environ | {"PYTHONPATH": str(Path(tegula.__file__).parents[1])}
    forks = "-Wignore:This process:DeprecationWarning"  # Some fork with threads, on purpose.
    command = [sys.executable, forks, "-c", code, *map(str, arguments)]
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")
    return ended.stdout


@pytest.fixture(scope="module")
def double():
    return tegula.compile(lambda x: x + x, X, dynamic={"x": ("rows",)}, threads=1)


@pytest.fixture(scope="module")
def update():
    return tegula.compile(lambda x, y: x + y[::-1], X, X, donate="x", threads=1)


@pytest.fixture(scope="module")
def numbers():
    examples = (np.bool_(True), np.int8(1), np.uint32(1), np.float16(1), np.complex64(1))
    return tegula.compile(lambda b, i, u, f, c: (b, i, u, f, c), *examples, threads=1)


def unaligned(x):
    memory = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    memory[...] = x
    return memory


@pytest.mark.parametrize(
    "convert",
    [
        jnp.asarray,
        np.asfortranarray,
        unaligned,
        OnlyDlpack,
        memoryview,
        np.ndarray.tolist,
        lambda x: x.astype(">f4"),
        lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
        lambda x: x.view(np.recarray),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: memoryview(array.array("f", x.ravel())).cast("B").cast("f", x.shape),
    ],
)
def test_takes_any_kind_of_array(double, convert):
    for _ in range(2):  # The second call may take a shortcut.
        result = double(convert(X))
        assert type(result) is np.ndarray
        assert_array_equal(result, 2 * X, strict=True)


def test_dense_arrays_are_not_copied():
    for dtype in (np.float32, ml_dtypes.bfloat16):
        on_device = jnp.ones((64, 64), dtype)
        for value in (on_device, OnlyDlpack(on_device)):
            taken = tegula._arrays.as_argument(value, np.dtype(dtype), "x")
            assert taken.dtype == dtype
            assert taken.ctypes.data == on_device.unsafe_buffer_pointer()


def test_every_element_type_makes_the_trip():
    names = RAW_TYPES | {"bool": "i1", "float16": "f16", "float32": "f32", "float64": "f64"}
    names |= {f"{u}int{bits}": f"{u}i{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
    names |= {"complex64": "complex<f32>", "complex128": "complex<f64>"}
    types = [f"tensor<2x{name}>" for name in names.values()]
    values = [f"%{index}" for index in range(len(types))]
    module = tegula.compile(
        f"func.func @main({', '.join(map(': '.join, zip(values, types, strict=True)))})"
        f" -> ({', '.join(types)}) {{\n return {', '.join(values)} : {', '.join(types)} }}"
    )

    arrays = [np.array([1, -2]).astype(getattr(ml_dtypes, name, name)) for name in names]
    for result, given in zip(module(*arrays), arrays, strict=True):
        assert (result.dtype, result.tobytes()) == (given.dtype, given.tobytes())


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (X.astype(np.float64), r"argument 0 \(x\): expected \?x3xf32, got 2x3xf64"),
        (X.T, r"expected \?x3xf32, got 3x2xf32"),
        (np.array(["a"]), "x: expected an array of numbers"),
        ("text", "x: expected an array, got str"),
        (None, "x: expected an array, got NoneType"),
        ([[1, 2, 3], [4]], "x: .*inhomogeneous"),
    ],
)
def test_refuses_other_types_and_shapes(double, value, message):
    with pytest.raises(tegula.InputError, match=message):
        double(value)


def test_numbers_take_the_type_that_they_fit(numbers):
    results = numbers(True, -128, 2**32 - 1, 3, 0.5)
    assert [result.item() for result in results] == [True, -128, 2**32 - 1, 3, 0.5]


@pytest.mark.parametrize(
    ("position", "value"),
    [(0, 1), (1, 128), (1, 1.0), (2, -1), (2, 2**70), (3, 1e6), (3, 1j), (3, np.float64(1))],
)
def test_numbers_are_never_narrowed(numbers, position, value):
    arguments = [True, 1, 1, 1, 1]
    arguments[position] = value
    with pytest.raises(tegula.InputError):
        numbers(*arguments)


def test_results_outlive_later_calls_and_the_module(double):
    module, large = double.clone(threads=1), np.ones((100_000, 3), np.float32)
    first, second = module(large), module(2 * large)
    address = second.ctypes.data
    del second
    third = module(3 * large)
    assert third.ctypes.data == address

    del module
    gc.collect()
    assert_array_equal(first, 2 * large)
    assert_array_equal(third, 6 * large)


def test_calls_leak_no_references(double):
    x, out = X.copy(), X.copy()
    before = [sys.getrefcount(each) for each in (x, out, x.dtype)]
    for _ in range(10):
        double(x)
        double(x=x, out=out)
        with pytest.raises(tegula.InputError):
            double(x, out=x)
    gc.collect()
    assert [sys.getrefcount(each) for each in (x, out, x.dtype)] == before


def test_writes_into_the_callers_arrays():
    module = tegula.compile(lambda x: {"sum": x.sum(), "both": (x + 1, x - 1)}, X, threads=1)
    total, lower = np.empty((), np.float32), np.empty_like(X)
    result = module(X, out={"sum": total, "both": (None, lower)})
    assert result["sum"] is total and result["both"][1] is lower
    assert total == 15
    assert_array_equal(result["both"], (X + 1, X - 1))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (np.empty((2, 3), np.int32), "out: expected float32, got int32"),
        (np.empty((3, 2), np.float32), r"out: expected the shape \(None, 3\), got \(3, 2\)"),
        (np.empty((3, 3), np.float32), r"out: expected the shape \(2, 3\), got \(3, 3\)"),
        (np.empty((1, 3), np.float32), "needs 24 bytes"),
        (np.empty((3, 2), np.float32).T, "contiguous"),
        (np.frombuffer(X.tobytes(), np.float32).reshape(2, 3), "can be written to"),
        (X.tolist(), "expected an array"),
        (X, "overlaps argument 0"),
    ],
)
def test_refuses_a_bad_destination(double, out, message):
    with pytest.raises(tegula.InputError, match=message):
        double(X, out=out)


def test_a_donated_array_is_updated_in_place(update):
    x = X.copy()
    assert update(x, X) is x
    assert_array_equal(x, X + X[::-1])


def test_a_donated_array_is_only_read_where_it_must_be(update):
    immutable, shared, kept, out = jnp.asarray(X), X.copy(), X.copy(), X.copy()
    for result in (update(immutable, X), update(shared, shared), update(kept, X, out=out)):
        assert_array_equal(result, X + X[::-1])
    for argument in (immutable, shared, kept):
        assert_array_equal(argument, X)


def test_threads_share_a_modules_state_and_a_clone_has_its_own():
    counter = tegula.compile(COUNTER, threads=1)
    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(lambda _: int(counter(1)), range(2000)))
    assert sorted(counts) == list(range(1, 2001))
    assert (counter.clone()(5), counter(0)) == (5, 2000)


def test_threads_get_their_own_results(double):
    def check(rows):
        x = np.full((rows, 3), rows, np.float32)
        return all(np.array_equal(double(x), 2 * x) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(check, [1, 7, 10_000, 11_000] * 2))


@pytest.fixture(scope="module")
def slow():
    def spin(count):
        return jax.lax.fori_loop(0, count, lambda _, x: jnp.sin(x), jnp.ones(64))

    return tegula.compile(spin, 1, threads=2)


def test_a_call_releases_the_gil(slow):
    # With so long an interval, this thread goes on only if the other gives up the GIL by itself.
    interval, count, is_done = sys.getswitchinterval(), np.array(10**5, np.int32), []
    is_seen = False

    def call_until_seen():
        deadline = time.monotonic() + 20
        while not is_seen and time.monotonic() < deadline:
            slow(count)
        is_done.append(True)

    sys.setswitchinterval(1000)
    try:
        thread = threading.Thread(target=call_until_seen)
        thread.start()
        was_done, is_seen = bool(is_done), True
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert not was_done


def test_modules_share_their_threads(slow, tmp_path):
    slow.save(tmp_path / "slow.tgm")
    script = """
import os, sys, time, tegula
def count_threads():
    return len(os.listdir("/proc/self/task"))

tegula.load(sys.argv[1], threads=1)(1)
alone = count_threads()
for threads in (None, 4):
    modules, counts = [], set()
    for _ in range(20):
        modules.append(tegula.load(sys.argv[1], threads=threads))
        modules[-1](1)
        counts.add(count_threads() - alone)
    del modules
    while count_threads() > alone:  # Linux lists a thread for a moment after it is joined.
        time.sleep(0.001)
    print(len(counts))
print(*counts)
"""
    assert run_python(script, tmp_path / "slow.tgm").split() == ["1", "1", "3"]


def test_survives_a_fork_and_an_exit_during_a_call(slow, tmp_path, monkeypatch):
    # From 3.12 on, Python warns of any fork beside threads.
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:This process:DeprecationWarning")
    slow.save(tmp_path / "slow.tgm")
    script = """
import os, sys, threading, tegula
module = tegula.load(sys.argv[1], threads=2)
expected = module(3)
if os.fork() == 0:
    is_right = (module(3) == expected).all()
    del module
    os._exit(0 if is_right else 1)
print(os.wait()[1])

def call_forever():
    while True:
        module(100)
threading.Thread(target=call_forever, daemon=True).start()
"""
    assert run_python(script, tmp_path / "slow.tgm") == "0\n"


def test_survives_an_exit_while_an_argument_is_converted(double, tmp_path):
    double.save(tmp_path / "double.tgm")
    script = """
import sys, threading, time, tegula
module = tegula.load(sys.argv[1])
is_converting = threading.Event()

class Slow:
    def __array__(self, dtype=None, copy=None):
        is_converting.set()
        while True:
            time.sleep(0.001)

class Lingering:
    def __del__(self, sleep=time.sleep):
        sleep(0.2)

sys.lingering = Lingering()
threading.Thread(target=module, args=[Slow()], daemon=True).start()
print(is_converting.wait(60))
"""
    assert run_python(script, tmp_path / "double.tgm") == "True\n"


def test_loading_and_running_import_no_framework(double, tmp_path):
    double.save(tmp_path / "double.tgm")
    script = """
import sys, tegula
print(tegula.load(sys.argv[1])(x=[[1, 2, 3]]), {"jax", "torch", "onnx"} & set(sys.modules))
"""
    assert run_python(script, tmp_path / "double.tgm") == "[[2. 4. 6.]] set()\n"
