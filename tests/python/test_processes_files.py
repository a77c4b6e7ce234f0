"""`mpiexec tegula run` and its kin: whole arrays in files, and a shard in each process."""

import json
import os
import subprocess

import ml_dtypes
import numpy as np
import pytest

import processes
from harness import TEGULA, compile_program, input_flag, tegula
from shard_programs import Cut, identity, peak_bytes, program, run

X = np.arange(24, dtype="float32").reshape(4, 6)
MIB = 1 << 20

# Adds the rank to each shard, so a result shows which process had which part.
ADD_RANK = """
    %id = stablehlo.partition_id : tensor<ui32>
    %rank = stablehlo.convert %id : (tensor<ui32>) -> tensor<f32>
    %ranks = stablehlo.broadcast_in_dim %rank, dims = [] : (tensor<f32>) -> tensor<4x3xf32>
    %r0 = stablehlo.add %a0, %ranks : tensor<4x3xf32>
    %r1 = "stablehlo.all_gather"(%a0) {all_gather_dim = 1, use_global_device_ids,
        replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}
        : (tensor<4x3xf32>) -> tensor<4x6xf32>"""
RANKED = X + np.repeat([0, 1], 3).astype("float32")


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranked")
    np.save(folder / "x.npy", X)
    cut = Cut(X, (1, 2))
    return compile_program(folder, program(2, [cut], [cut, Cut(X)], ADD_RANK)).path


@pytest.fixture
def x_flag(module):
    return f"--input=@{module.parent}/x.npy"


def errors_of(process):
    return [line for line in process.stderr.splitlines() if line.startswith("tegula: ")]


def test_each_process_takes_its_shard(tmp_path, module, x_flag):
    process = run(2, module, x_flag, "--output=@y.npy", "--output=@z.bin", cwd=tmp_path)
    assert process.stdout == ""
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), RANKED)
    assert (tmp_path / "z.bin").read_bytes() == X.tobytes()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["y.npy", "z.bin"]


def test_every_layout_and_type_comes_back_whole(tmp_path, rng):
    def numbers(shape, dtype):
        return rng.integers(0, 100, shape).astype(dtype)

    cuts = [
        Cut(numbers((8, 3), "float32"), (4, 1)),
        Cut(numbers((3, 4), "int8"), (1, 4)),
        Cut(numbers((6, 5, 10), "float64"), (2, 1, 2)),
        Cut(numbers((3, 6, 5), "complex128"), (1, 2, 1)),
        Cut(numbers((2, 2), "uint16"), (2, 2)),
        Cut(numbers((5, 4), "int32") > 50, (1, 2)),
        Cut(numbers((0, 4), "float32"), (1, 2)),
        Cut(numbers((4, 0), "float32"), (4, 1)),
        Cut(numbers((), "int64")),
        Cut(numbers((10, 6), "float16"), (2, 2), dynamic=True),
        # Several windows, whose ends fall inside runs.
        Cut(rng.normal(size=(1202, 2002)).astype("float32"), (2, 2)),
    ]
    saved = [cut.whole for cut in cuts]
    for parts in [(2, 1, 2), (1, 1, 4), (4, 1, 1)]:
        cuts += [Cut(numbers((4, 3, 8), "float32"), parts)] * 2
        saved += [np.asfortranarray(cuts[-1].whole), cuts[-1].whole.astype(">f4")]
    with open(tmp_path / "in.npy", "wb") as file:
        for array in saved:
            np.save(file, array)
    raw = Cut(numbers((3, 8), ml_dtypes.bfloat16), (1, 4))

    module = compile_program(tmp_path, identity(4, [*cuts, raw])).path
    flags = ["--input=*in.npy", input_flag(raw.whole, tmp_path / "raw")]
    flags += ["--output=+out.npy"] * len(cuts) + ["--output=@out.bin"]
    run(4, module, *flags, cwd=tmp_path)
    with open(tmp_path / "out.npy", "rb") as file:
        for cut in cuts:
            np.testing.assert_array_equal(np.load(file), cut.whole, strict=True)
    assert (tmp_path / "out.bin").read_bytes() == raw.whole.tobytes()


def test_results_are_printed_once_and_whole(module):
    written = "--input=4x6xf32=" + ",".join(map(str, range(24)))
    lines = run(2, module, written).stdout.splitlines()
    assert lines == [
        "result[0]: 4x6xf32=[0 1 2 4 5 6][6 7 8 10 11 12][12 13 14 16 17 18][18 19 20 22 23 24]",
        "result[1]: 4x6xf32=[0 1 2 3 4 5][6 7 8 9 10 11][12 13 14 15 16 17][18 19 20 21 22 23]",
    ]
    splat = run(2, module, "--input=4x6xf32=7", "--output=-", "--output=", "--print-statistics")
    assert splat.stdout == "result[0]: 4x6xf32=" + "[7 7 7 8 8 8]" * 4 + "\n"
    assert splat.stderr.count("peak: ") == 1


def test_expected_outputs_are_whole(tmp_path, module, x_flag):
    def expect(array, **options):
        np.save(tmp_path / "want.npy", array)
        wanted = [f"--expected-output=@{path}" for path in (tmp_path / "want.npy", x_flag[9:])]
        return run(2, module, x_flag, "--output=", "--output=", *wanted, **options)

    expect(RANKED)
    wrong = RANKED.copy()
    wrong[1, 4] = wrong[2, 0] = wrong[3, 5] = -1
    assert errors_of(expect(wrong, exit_code=1)) == [
        "tegula: error: result 0: at [1, 4] expected -1, got 11 (3 of 24 differ)"
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--input=4x3xf32", "argument 0: expected 4x6xf32, got 4x3xf32"),
        ("--input=@-", "standard input reaches only one of several processes; give them a file"),
    ],
)
def test_a_shared_failure_is_told_once(module, flag, message):
    assert errors_of(run(2, module, flag, exit_code=2)) == [f"tegula: error: {message}"]


def test_a_file_that_one_process_lacks_ends_all(tmp_path, module, x_flag):
    command = [TEGULA, "run", module, "--output=@y.npy", "--output="]
    process = processes.run_each(
        [*command, x_flag], [*command, "--input=@absent.npy"], exit_code=2, cwd=tmp_path
    )
    (error,) = errors_of(process)
    assert "rank 1: argument 0, of type 4x6xf32: cannot read absent.npy" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("second", "code"), [("absent/z.npy", 2), ("/dev/full", 3)])
def test_an_unwritable_output_leaves_the_others_as_they_were(
    tmp_path, module, x_flag, second, code
):
    (tmp_path / "y.npy").write_text("earlier")
    flags = [x_flag, "--output=@y.npy", f"--output=@{second}"]
    (error,) = errors_of(run(2, module, *flags, exit_code=code, cwd=tmp_path))
    assert f"rank 0: cannot write {second}" in error
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_dynamic_sizes_must_be_even_and_the_same(tmp_path):
    module = compile_program(tmp_path, identity(2, [Cut(X, (2, 1), dynamic=True)])).path
    (error,) = errors_of(run(2, module, "--input=5x6xf32", exit_code=2))
    assert "dimension 0 has the size 5, which cannot be cut into 2 equal parts" in error

    commands = [[TEGULA, "run", module, f"--input={rows}x6xf32"] for rows in (4, 6)]
    (error,) = errors_of(processes.run_each(*commands, exit_code=2))
    assert "argument 0: rank 1 has 3x6xf32, but rank 0 has 2x6xf32" in error


def test_replicas_take_a_stack_or_one_array_and_a_model_is_compiled_first(tmp_path):
    (tmp_path / "model.mlir").write_text("""
    module attributes {mhlo.num_replicas = 2 : i32} {
      func.func @main(%x: tensor<3xi32> {tf.aliasing_output = 0 : i32}, %y: tensor<3xi32>)
          -> tensor<3xi32> {
        %sum = stablehlo.add %x, %y : tensor<3xi32>
        return %sum : tensor<3xi32>
      }
    }""")
    np.save(tmp_path / "x.npy", np.arange(6, dtype="int32").reshape(2, 3))
    before = (tmp_path / "x.npy").read_bytes()
    process = run(2, "model.mlir", "--input=@x.npy", "--input=3xi32=10,20,30", cwd=tmp_path)
    assert process.stdout == "result[0]: 2x3xi32=[10 21 32][13 24 35]\n"
    assert (tmp_path / "x.npy").read_bytes() == before


def test_no_process_holds_a_whole_input_or_result(tmp_path):
    """Of 64 MiB each, a process holds a quarter of the input and a quarter of the result."""
    cut = Cut(np.ones((4096, 4096), "float32"), (1, 4), dynamic=True)
    module = compile_program(tmp_path, identity(4, [cut])).path
    np.save(tmp_path / "x.npy", cut.whole)
    output = f"--output=@{tmp_path}/y.npy"
    idle = peak_bytes(4, module, "--input=1x4096xf32", output)
    for value in [f"@{tmp_path}/x.npy", "4096x4096xf32=1"]:
        assert peak_bytes(4, module, f"--input={value}", output) - idle < (32 + 24) * MIB
        assert (tmp_path / "y.npy").stat().st_size > 64 * MIB
    for name in ["x.npy", "y.npy"]:
        (tmp_path / name).unlink()


def test_bench_reports_once(tmp_path, module, x_flag):
    flags = [x_flag, "--seconds=0.05", "--json", f"--trace={tmp_path}/trace.json"]
    report = json.loads(processes.run(2, TEGULA, "bench", module, *flags).stdout)
    assert report["processes"] == 2
    assert report["runs"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())


def test_inspect_shows_shards_and_exchanges(module):
    text = tegula("inspect", module).stdout
    assert "for 2 processes" in text
    assert "argument 0: 4x6xf32, in shards of 4x3xf32" in text
    assert "gather_0: 1 group of 2, pieces of 48 bytes" in text

    described = json.loads(tegula("inspect", module, "--json").stdout)
    (function,) = described["functions"]
    (exchange,) = function["exchanges"]
    assert described["processes"] == 2
    assert "parameters" not in described["variants"][0]
    assert function["arguments"][0]["sharding"] == {
        "whole_type": "4x6xf32",
        "parts": [1, 2],
        "held": [0, 1],
        "stacked": False,
    }
    assert (exchange["kind"], exchange["sent_bytes"], exchange["in_loop"]) == ("gather", 48, False)


def test_inspect_tells_loops_and_dynamic_sizes(tmp_path):
    body = """
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %n, %r0 = stablehlo.while(%i = %zero, %x = %a0) : tensor<i32>, tensor<?x6xf32> cond {
          %more = stablehlo.compare LT, %i, %a1 : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %one = stablehlo.constant dense<1> : tensor<i32>
          %next = stablehlo.add %i, %one : tensor<i32>
          %y = "stablehlo.collective_permute"(%x) {
              source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>,
              channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>}
              : (tensor<?x6xf32>) -> tensor<?x6xf32>
          stablehlo.return %next, %y : tensor<i32>, tensor<?x6xf32>
        }"""
    cut = Cut(X, (2, 1), dynamic=True)
    module = compile_program(tmp_path, program(2, [cut, Cut(np.int32(0))], [cut], body)).path
    text = tegula("inspect", module).stdout
    assert "permute_0, in a loop: 2 groups of 2, pieces of a dynamic size" in text


@pytest.mark.parametrize("name", ["iree-run-module", "iree-benchmark-module"])
def test_irees_commands_refuse(module, x_flag, name):
    command = [TEGULA.parent / "iree" / name, f"--module={module}", "--function=main", x_flag]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode != 0
    assert "run it with `mpiexec -n 2 tegula run`" in process.stderr


def test_a_module_that_one_process_lacks_ends_all(tmp_path, module, x_flag):
    commands = [[TEGULA, "run", path, x_flag] for path in (module, tmp_path / "absent.tgm")]
    (error,) = errors_of(processes.run_each(*commands, exit_code=2, timeout=30))
    assert "rank 1: cannot read" in error


def test_another_number_of_processes_is_refused(module, x_flag):
    (error,) = errors_of(run(3, module, x_flag, exit_code=2))
    assert "is for 2 processes" in error


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.long), 1])
def test_a_death_while_results_are_written_leaves_no_output(tmp_path, victim):
    """The second result goes to a pipe. When its first byte is there, the first is all written."""
    cut = Cut(np.zeros((4096, 1024), "float32"), (1, 2))
    module = compile_program(tmp_path, identity(2, [cut, cut])).path
    folder = tmp_path / "outputs"
    folder.mkdir()
    os.mkfifo(tmp_path / "pipe")

    flags = ["--input=4096x1024xf32"] * 2 + [f"--output=@{folder}/y.npy", "--output=@pipe"]
    commands = [[TEGULA, "run", module, *flags] for _ in range(2)]
    script = '{ head -c 1 && kill -9 $$ && cat; } < pipe > /dev/null 2>&1 & exec "$@"'
    commands[victim][:0] = ["sh", "-c", script, "sh"]
    process = processes.run_each(*commands, exit_code=None, timeout=30, cwd=tmp_path)
    assert process.returncode != 0
    assert f"rank {victim}" in process.stderr
    assert not list(folder.iterdir())


def test_a_death_is_named_though_mpi_aborts_another_process_first(tmp_path):
    """UCX does so when it reads the memory of one that is dying."""
    cut = Cut(np.zeros((4096, 1024), "float32"), (1, 2))
    module = compile_program(tmp_path, identity(2, [cut])).path
    os.mkfifo(tmp_path / "pipe")

    command = [TEGULA, "run", module, "--input=4096x1024xf32", "--output=@pipe"]
    deaths = "kill -ABRT $(cat first) && sleep 0.1 && kill -9 $$"
    scripts = "echo $$ > first;", f"{{ head -c 1 && {deaths}; }} < pipe > /dev/null 2>&1 &"
    commands = [["sh", "-c", script + ' exec "$@"', "sh", *command] for script in scripts]
    process = processes.run_each(*commands, exit_code=None, timeout=30, cwd=tmp_path)
    assert process.returncode != 0
    assert "rank 1" in process.stderr
    assert "bug in Tegula" not in process.stderr
    assert "rank 0" not in process.stderr


@pytest.mark.parametrize("victim", [pytest.param(0, marks=pytest.mark.long), 1])
def test_an_abort_in_python_is_blamed_only_if_no_other_has_died(tmp_path, victim):
    module = compile_program(tmp_path, identity(2, [Cut(np.zeros(2, "float32"), (2,))])).path
    script = f"""
        import os, resource, signal, sys, time, tegula
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        module = tegula.load(sys.argv[1])
        if module.rank == 0:
            os.abort()
        time.sleep({0.1 if victim else 60})
        os.kill(os.getpid(), signal.SIGKILL)
    """
    process = processes.run_python(2, script, module, exit_code=None, timeout=30)
    assert process.returncode != 0
    assert f"rank {victim}" in process.stderr
    assert f"rank {1 - victim}" not in process.stderr


def test_a_child_of_a_wrapper_does_not_hide_a_death(tmp_path):
    """It has inherited the socket by whose end MPICH's launcher would learn of it."""
    cut = Cut(np.zeros((4096, 1024), "float32"), (1, 2))
    module = compile_program(tmp_path, identity(2, [cut])).path
    os.mkfifo(tmp_path / "pipe")

    command = [TEGULA, "run", module, "--input=4096x1024xf32", "--output=@pipe"]
    script = '{ head -c 1 && kill -9 $$ && sleep 100; } < pipe > /dev/null 2>&1 & exec "$@"'
    wrapped = ["sh", "-c", script, "sh", *command]
    process = processes.run_each(command, wrapped, exit_code=None, timeout=30, cwd=tmp_path)
    assert process.returncode != 0
    assert "rank 1" in process.stderr
