"""What each process does in test_processes_runtime.py: `python process_checks.py MODULE CHECK...`.

It calls the C API through ctypes, and imports little, since many of these are started.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading
import time
from array import array
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path

API = ctypes.CDLL(str(Path(__file__).resolve().parents[2] / "build/lib/libtegula.so"))
API.tegula_last_error.restype = c_char_p
I32, BAD_INPUT, RESOURCE_FAILED, CANCELLED = 6, 2, 3, 5


def program(count):
    """The text of the module. `pairs` works within ranks 0 and 1, 2 and 3, and so on."""
    everyone = f"dense<{[list(range(count))]}> : tensor<1x{count}xi64>"
    backwards = f"dense<{[list(range(count))[::-1]]}> : tensor<1x{count}xi64>"
    pairs = [[rank, rank + 1] for rank in range(0, count, 2)]
    pairs = f"dense<{pairs}> : tensor<{count // 2}x2xi64>" if count % 2 == 0 else everyone
    one, some, each = "tensor<i32>", "tensor<?xi32>", f"tensor<{count}xi32>"

    def gather(value):
        return f""""stablehlo.all_gather"({value}) {{all_gather_dim = 0,
            replica_groups = {everyone}}} : ({some}) -> {some}"""

    def permute(value, kind, *links):
        return f""""stablehlo.collective_permute"({value}) {{source_target_pairs =
            dense<{list(links)}> : tensor<{len(links)}x2xi64>}} : ({kind}) -> {kind}"""

    def repeat(name, body):
        return f"""func.func @{name}(%n: {one}, %x: {one}) -> {one} {{
          %zero = stablehlo.constant dense<0> : {one}
          %one = stablehlo.constant dense<1> : {one}
          %loop:2 = stablehlo.while(%i = %zero, %y = %x) : {one}, {one} cond {{
            %more = stablehlo.compare NE, %i, %n : ({one}, {one}) -> tensor<i1>
            stablehlo.return %more : tensor<i1>
          }} do {{
            %next = stablehlo.add %i, %one : {one}
            %z = {body}
            stablehlo.return %next, %z : {one}, {one}
          }}
          return %loop#1 : {one}
        }}"""

    pair_sum = f""""stablehlo.all_reduce"(%y) ({{
        ^bb0(%a: {one}, %b: {one}):
          %sum = stablehlo.add %a, %b : {one}
          stablehlo.return %sum : {one}
        }}) {{replica_groups = {pairs}}} : ({one}) -> {one}"""
    hook = "stablehlo.custom_call @hook"
    return f"""module attributes {{mhlo.num_replicas = {count} : i32}} {{
      ml_program.global private mutable @calls(dense<0> : {one}) : {one}
      func.func @gather(%x: {some}) -> {some} {{
        %all = {gather("%x")}
        return %all : {some}
      }}
      func.func @hooked(%x: {some}) -> ({some}, {one}) {{
        %one = stablehlo.constant dense<1> : {one}
        %before = ml_program.global_load @calls : {one}
        %after = stablehlo.add %before, %one : {one}
        ml_program.global_store @calls = %after : {one}
        %first = {gather("%x")}
        %same = {hook}(%first) {{has_side_effect = true, output_operand_aliases = [
          #stablehlo.output_operand_alias<output_tuple_indices = [], operand_index = 0,
                                          operand_tuple_indices = []>]}} : ({some}) -> {some}
        %second = {gather("%same")}
        return %second, %after : {some}, {one}
      }}
      func.func @kinds(%x: {each}) -> ({each}, {each}, {each}) {{
        %mixed = "stablehlo.all_to_all"(%x) {{split_dimension = 0, concat_dimension = 0,
          split_count = {count}, replica_groups = {backwards}}} : ({each}) -> {each}
        %spread = "stablehlo.collective_broadcast"(%x)
          {{replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>}} : ({each}) -> {each}
        %moved = {permute("%x", each, [0, 1], *([[2, 2]] if count > 2 else []))}
        return %mixed, %spread, %moved : {each}, {each}, {each}
      }}
      func.func @choose(%way: {one}, %x: {one}) -> {one} {{
        %y = "stablehlo.case"(%way) ({{
          %moved = {permute("%x", one, [0, 1])}
          stablehlo.return %moved : {one}
        }}, {{
          %moved = {permute("%x", one, [1, 0])}
          stablehlo.return %moved : {one}
        }}, {{
          %twice = stablehlo.add %x, %x : {one}
          %moved = {permute("%twice", one, [0, 1])}
          stablehlo.return %moved : {one}
        }}, {{
          stablehlo.return %x : {one}
        }}) : ({one}) -> {one}
        return %y : {one}
      }}
      func.func @overlapped(%x: {some}, %y: {one}) -> {some} {{
        %moved = {permute("%x", some, [1, 0])}
        %z = {hook}(%y) {{has_side_effect = true}} : ({one}) -> {one}
        %w = {hook}(%moved, %z) {{has_side_effect = true}} : ({some}, {one}) -> {one}
        return %moved : {some}
      }}
      func.func @draw() -> tensor<4xi32> {{
        %least = stablehlo.constant dense<0> : {one}
        %most = stablehlo.constant dense<1000000000> : {one}
        %shape = stablehlo.constant dense<4> : tensor<1xi64>
        %drawn = stablehlo.rng %least, %most, %shape, distribution = UNIFORM
          : ({one}, {one}, tensor<1xi64>) -> tensor<4xi32>
        return %drawn : tensor<4xi32>
      }}
      {repeat("pairs", pair_sum)}
      {repeat("alone", f"{hook}(%y) {{has_side_effect = true}} : ({one}) -> {one}")}
    }}"""


class Tensor(ctypes.Structure):
    _fields_ = (
        ("element_type", c_int32),
        ("rank", c_int32),
        ("shape", POINTER(c_int64)),
        ("data", c_void_p),
    )


class Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("unused", c_size_t * 7),
        ("communicator", c_void_p),
        ("is_own_module", c_bool),
    )


class CallError(Exception):
    pass


def check(status):
    if status:
        raise CallError(status, API.tegula_last_error().decode())


@contextlib.contextmanager
def fails(status, *texts):
    try:
        yield
    except CallError as failure:
        code, message = failure.args
        assert code == status, failure
        assert all(text in message for text in texts), failure
    else:
        raise AssertionError(f"it did not fail with {texts}")


REFUSAL = ctypes.create_string_buffer(b"not today")
hooks = []


@ctypes.CFUNCTYPE(c_void_p, c_void_p, c_void_p)
def hook(context, call):
    """Runs the next of `hooks`, which fails the call by returning True."""
    return ctypes.addressof(REFUSAL) if hooks and hooks.pop(0)() is True else None


def load(path=None, communicator=None, is_own=False):
    options = Options(ctypes.sizeof(Options), is_own_module=is_own)
    if communicator is not None:
        options.communicator = sys.modules["mpi4py.MPI"]._addressof(communicator)
    module = c_void_p()
    check(API.tegula_module_load_file(str(path or MODULE).encode(), byref(options), byref(module)))
    return module


class Session:
    def __init__(self, module=None):
        self.module, self.handle = module or load(), c_void_p()
        self.rank = API.tegula_module_rank(self.module)
        self.count = API.tegula_module_process_count(self.module)
        check(API.tegula_session_create(self.module, None, byref(self.handle)))

    def describe(self, name, *arguments):
        """An argument is a number, or a sequence of them. It gives the results as Tensors."""
        function = c_size_t()
        check(API.tegula_module_find_function(self.module, name.encode(), byref(function)))
        tensors, kept = (Tensor * len(arguments))(), []
        for index, value in enumerate(arguments):
            rank = 0 if isinstance(value, int) else 1
            numbers = value if isinstance(value, array) else array("i", value if rank else [value])
            kept.append(numbers)
            tensors[index] = Tensor(
                I32, rank, (c_int64 * 1)(len(numbers)), numbers.buffer_info()[0]
            )
        results = (Tensor * {"hooked": 2, "kinds": 3}.get(name, 1))()
        sizes = c_size_t(len(tensors)), c_size_t(len(results))
        check(
            API.tegula_session_call(
                self.handle, function, tensors, sizes[0], None, results, sizes[1]
            )
        )
        return results

    def __call__(self, name, *arguments):
        values = []
        for tensor in self.describe(name, *arguments):
            numbers = array(
                "i", ctypes.string_at(tensor.data, 4 * tensor.shape[0] if tensor.rank else 4)
            )
            values.append(numbers.tolist() if tensor.rank else numbers[0])
        return values[0] if len(values) == 1 else values

    def check_works(self, size=3):
        expected = [rank for rank in range(self.count) for _ in range(size)]
        assert self("gather", [self.rank] * size) == expected

    def cancel_soon(self):
        def keep_trying():
            time.sleep(0.05)
            while not API.tegula_session_cancel(self.handle):
                time.sleep(0.01)

        threading.Thread(target=keep_trying).start()


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


# Large enough that no MPI sends it before the receiver asks.
LARGE = 100_000


def exchanges():
    session = Session()
    rank, count = session.rank, session.count
    for size in (0, 1, 7, LARGE):
        session.check_works(size)

    def row(rank):
        return [100 * rank + index + 1 for index in range(count)]

    mixed, spread, moved = session("kinds", row(rank))
    assert mixed == [row(source)[count - 1 - rank] for source in reversed(range(count))]
    assert spread == (row(1) if rank < 2 else [0] * count)
    assert moved == {1: row(0), 2: row(2)}.get(rank, [0] * count)

    # Groups that have nothing to do with each other need not keep step.
    if count % 2 == 0:
        assert session("pairs", 2 + rank // 2, 1) == 2 ** (2 + rank // 2)

    own, everyone = c_int32(rank), (c_int32 * count)()
    check(API.tegula_module_gather(session.module, byref(own), c_size_t(4), everyone))
    assert list(everyone) == list(range(count))


def seeds():
    session = Session()

    def draws():
        numbers = session("gather", session("draw"))
        return {tuple(numbers[start : start + 4]) for start in range(0, len(numbers), 4)}

    assert len(draws()) == session.count
    API.tegula_session_seed(session.handle, c_uint64(7))
    assert len(draws()) == 1


def bad_inputs():
    session = Session()
    last = session.count - 1
    is_odd = session.rank == last
    for size in (1, LARGE):
        with fails(BAD_INPUT, f"rank {last}: ", "expected ?xi32"):
            session("gather", 5 if is_odd else [0] * size)
        session.check_works()
        with fails(BAD_INPUT, f"rank {last}: it called function hooked, but rank 0 called gather"):
            session("hooked" if is_odd else "gather", [0] * size)
        session.check_works(LARGE)

    for sizes in ((3, 4), (4, 3), (0, 1), (1, LARGE), (LARGE, 1), (LARGE, LARGE + 1)):
        with fails(BAD_INPUT, "rank ", "must have the same shapes"):
            session("gather", [0] * sizes[is_odd])
        session.check_works()

    with fails(BAD_INPUT, f"rank {last}: no such luck"):
        if is_odd:
            check(API.tegula_session_refuse(session.handle, b"no such luck"))
        session("gather", [0])
    with fails(BAD_INPUT, "rank ", "must have the same shapes"):
        room = (c_int64 * (session.count + 1))()
        check(
            API.tegula_module_gather(session.module, byref(c_int64()), c_size_t(4 + is_odd), room)
        )
    Session(session.module).check_works()


def rollback():
    session = Session()
    assert session("hooked", [1])[1] == 1
    for size in (1, LARGE):
        if session.rank == 1:
            hooks.append(lambda: True)
        with fails(BAD_INPUT, "rank 1: ", "not today"):
            session("hooked", [1] * size)
    assert session("hooked", [1]) == [[1] * session.count**2, 2]


def stopping():
    """A process is stopped wherever it is: `alone` makes no exchange, and -1 rounds never end."""
    session = Session()
    if session.rank == 1:
        hooks.append(lambda: True)
    with fails(BAD_INPUT, "rank 1: ", "not today"):
        session("alone", -1, 0)

    for function, rounds in (("pairs", -1), ("alone", -1), ("alone", -(session.rank != 1))):
        if session.rank == 1:
            session.cancel_soon()
        with fails(CANCELLED, "rank 1: the call was cancelled"):
            session(function, rounds, 0)
        session.check_works()


def other_paths():
    session = Session()
    # In turn: a message that nobody sends, one that nobody asks for, that of another exchange, two
    # that nobody asks for, and each waiting for the other.
    for ways in ((3, 0), (0, 3), (0, 2), (0, 1), (1, 0)):
        with fails(BAD_INPUT, "rank ", "different paths"):
            session("choose", (*ways, 3, 3)[session.rank], 5)
        assert session("choose", 0, 5 + session.rank) == (5 if session.rank == 1 else 0)
    with fails(BAD_INPUT, "rank ", "different paths"):
        session("pairs", 2 + (session.rank == 1), 1)
    session.check_works()


def destroyed_session():
    session, other = Session(), Session()
    if session.rank == 1:
        API.tegula_session_destroy(session.handle)
    else:
        for _ in range(2):
            with fails(RESOURCE_FAILED, "rank 1: it has destroyed its session"):
                session("gather", [0] * LARGE)
    other.check_works()


def many_sessions():
    """More than MPICH has communicators for, unless they are freed."""
    module = load()
    for _ in range(1100):
        API.tegula_session_destroy(Session(module).handle)


def threads():
    module = load()
    done = []

    def work(session, size):
        for _ in range(30):
            session.check_works(size)
        done.append(size)

    workers = [threading.Thread(target=work, args=(Session(module), size)) for size in (1, 2, 9000)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert len(done) == 3


def fork():
    session = Session()
    child = os.fork()
    if child == 0:
        with fails(BAD_INPUT, "forked child"):
            session("gather", [0])
        with fails(BAD_INPUT, "forked child"):
            load()
        API.tegula_session_destroy(session.handle)
        ctypes.CDLL(None).exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    session.check_works(LARGE)


def callers_communicator():
    """With twice as many processes as the module is for."""
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    half = world.Split(world.rank % 2, -world.rank)
    session = Session(load(communicator=half))
    assert session.rank == half.rank
    members = half.allgather(world.rank)
    half.Free()
    assert session("gather", [world.rank]) == members

    with fails(BAD_INPUT, f"the module is for 2 processes, but the communicator has {world.size}"):
        load(communicator=world)
    with fails(BAD_INPUT, "mpiexec -n 2"):
        load()
    with fails(BAD_INPUT, "MPI_COMM_NULL"):
        load(communicator=MPI.COMM_NULL)
    with fails(BAD_INPUT, "rank 1: ", "absent.tgm"):
        load("absent.tgm" if world.rank == 1 else None, world)

    MPI.Finalize()
    with fails(BAD_INPUT, "MPI has been finalized"):
        session("gather", [0])
    API.tegula_session_destroy(session.handle)


def start_mpi(level):
    import mpi4py

    mpi4py.rc.thread_level = level
    from mpi4py import MPI

    assert MPI.Query_thread() == getattr(MPI, f"THREAD_{level.upper()}")


def serialized():
    start_mpi("serialized")


def funneled():
    start_mpi("funneled")
    session, failures = Session(), []

    def work():
        with fails(BAD_INPUT, "main thread only"):
            session("gather", [0])
        failures.append(True)

    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
    assert failures
    session.check_works()


def other_modules():
    """Beside the module are the same for another target, and one with other groups."""
    rank = Session().rank
    with fails(BAD_INPUT, "rank 1: it has another module than rank 0"):
        load(MODULE.with_name("vmvx.tgm") if rank == 1 else None)
    Session(load(MODULE.with_name("vmvx.tgm") if rank == 1 else None, is_own=True)).check_works()
    with fails(BAD_INPUT, "rank 0: its exchange all_to_all_", "than that of rank 1"):
        load(MODULE.with_name("regrouped.tgm") if rank == 1 else None, is_own=True)


def other_session():
    """Each waits in a session that the other is not in. The first to give up exits."""
    sessions = [Session(), Session()]
    sessions[sessions[0].rank]("gather", [0] * LARGE)


def unanswered():
    """Rank 1 is elsewhere until rank 0 has given up."""
    session = Session()
    sign = MODULE.with_name(f"gave-up-{os.getppid()}")
    if session.rank == 0:
        session.cancel_soon()
        with fails(CANCELLED, "rank 1 did not answer"):
            session("gather", [0] * LARGE)
        sign.touch()
        with fails(RESOURCE_FAILED, "cannot be used again"):
            session("gather", [0])
    else:
        wait_for(sign)
        with fails(CANCELLED, "rank 0: "):
            session("gather", [0] * LARGE)
    Session(session.module).check_works()


def progress():
    """Rank 1 is busy until rank 0 has all that it sends, which is more than a socket holds."""
    session = Session()
    sign = MODULE.with_name(f"arrived-{os.getppid()}")
    hooks.extend([list, sign.touch] if session.rank == 0 else [lambda: wait_for(sign)])
    session.describe("overlapped", array("i", [1]) * 2**23, 0)


def huge_piece():
    session = Session()
    size = 2**29 + 3
    numbers = array("i", [session.rank + 1]) * size
    numbers[-1] = -session.rank
    (result,) = session.describe("gather", numbers)
    assert result.shape[0] == 2 * size
    got = ctypes.cast(result.data, POINTER(c_int32))
    for rank in range(2):
        assert {got[rank * size + index] for index in range(0, size - 1, 4099)} == {rank + 1}
        assert got[rank * size + size - 1] == -rank


def threads_by_default(expected):
    """Only workers are added with a session."""
    module = load()
    before = len(os.listdir("/proc/self/task"))
    Session(module)
    assert len(os.listdir("/proc/self/task")) - before + 1 == int(expected)


def uses(library):
    Session().check_works()
    assert library in Path("/proc/self/maps").read_text()


def for_ever():
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    session = Session()
    MODULE.with_name(f"running-{session.rank}").touch()
    session("pairs", -1, 0)


def end_rank_1(how, when):
    """The others are in a call, or asleep, when it ends."""
    ends = {
        "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
        "crash": lambda: ctypes.string_at(0),
        "vanish": lambda: os._exit(9),
        "return": sys.exit,
        "fail": lambda: sys.exit(7),
    }
    session = Session()
    if session.rank == 1 and when == "inside":
        hooks.append(ends[how])
    elif session.rank == 1:
        ends[how]()
    elif when == "asleep":
        time.sleep(100)
    session("hooked", [0] * LARGE)


if __name__ == "__main__":
    MODULE = Path(sys.argv[1])
    check(API.tegula_register_host_function(b"hook", hook, None))
    for words in sys.argv[2:]:
        name, *arguments = words.split(":")
        try:
            globals()[name](*arguments)
        except CallError as failure:
            os.write(2, f"{failure.args[1]}\n".encode())
            sys.exit(failure.args[0])
    os.write(1, b"passed\n")
