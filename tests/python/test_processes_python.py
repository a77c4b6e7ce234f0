"""The Python package's modules for several processes."""

import subprocess
import sys

import numpy as np
import pytest

import processes
import tegula


def model_of(rows):
    """Of a whole `x` cut into rows and a `scale`: `x * scale`, and the sum of its shards."""
    shard, cut = f"tensor<{rows}x3xf32>", '{mhlo.sharding = "{devices=[2,1]<=[2]}"}'
    return f"""
module attributes {{mhlo.num_partitions = 2 : i32, tegula.partitioned}} {{
  func.func @main(%x: {shard} {cut} loc("x"), %scale: tensor<f32> loc("scale"))
      -> ({shard} {cut}, {shard}) {{
    %scaled = chlo.broadcast_multiply %x, %scale : ({shard}, tensor<f32>) -> {shard}
    %sum = "stablehlo.all_reduce"(%x) ({{
    ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.add %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32>
    }}) {{replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>}} : ({shard}) -> {shard}
    return %scaled, %sum : {shard}, {shard}
  }}
}}"""


PRELUDE = """
        import sys, numpy as np, pytest, tegula
        folder = sys.argv[1]
        x = np.load(f"{folder}/x.npy")
        same = np.testing.assert_array_equal
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modules")
    tegula.compile(model_of(2)).save(folder / "static")
    tegula.compile(model_of("?")).save(folder / "dynamic")
    np.save(folder / "x.npy", np.arange(12, dtype=np.float32).reshape(4, 3))
    return folder


def test_one_process_compiles_saves_and_inspects_without_mpi(tmp_path):
    script = """if True:
        import sys, tegula
        tegula.compile(sys.argv[1]).save(sys.argv[2])
        module = tegula.load(sys.argv[2])
        x, scale = module["main"].arguments
        assert (module.process_count, module.functions) == (2, ("main",))
        assert (x.shape, x.whole_shape, scale.sharding) == ((2, 3), (4, 3), None)
        assert x.sharding == tegula.Sharding(parts=(2, 1), held=(0, 1))
        assert module.inspect()["functions"][0]["name"] == "main"
        assert "libmpi" not in open("/proc/self/maps").read()
    """
    subprocess.run([sys.executable, "-c", script, model_of(2), tmp_path / "module"], check=True)


def test_one_process_cannot_call(folder):
    script = "import sys, tegula; tegula.load(sys.argv[1])([[1.0] * 3] * 2, 1.0)"
    ended = processes.finish([sys.executable, "-c", script, folder / "static"], exit_code=None)
    assert ended.returncode != 0
    assert "tegula.InputError" in ended.stderr
    assert "2 processes" in ended.stderr


def test_a_communicator_must_be_mpi4pys(folder):
    with pytest.raises(tegula.InputError, match=r"expected an mpi4py\.MPI\.Intracomm, got int"):
        tegula.load(folder / "static", communicator=0)


def test_with_one_process_a_shard_is_the_whole():
    module, x = tegula.compile(lambda x: x + 1, 1.0), np.float32(2)
    assert (module.process_count, module.rank) == (1, 0)
    assert module.gather(module(module.shard("x", x))) == module.whole(x) == 3


def test_shards_and_wholes(folder):
    script = """
        for name in ("static", "dynamic"):
            module = tegula.load(f"{folder}/{name}", threads=1)
            own = x[2 * module.rank :][:2]
            scaled, total = module(own, 2.0)
            same(scaled, own * 2)
            same(total, x[:2] + x[2:])
            same(module.gather((scaled, None))[0], x * 2)
            same(module.clone(threads=1).whole(x.tolist(), scale=3.0)[0], x * 3)

            mapped = np.load(f"{folder}/x.npy", mmap_mode="r")
            same(module.shard("x", mapped), own)
            assert np.shares_memory(module.shard(0, mapped), mapped)
        same(module.whole(x[:0], 1.0)[0], x[:0])
        with pytest.raises(tegula.InputError, match=r"x: the shape \\(3, 3\\) cannot be cut"):
            module.whole(x[:3], 1.0)
        with pytest.raises(tegula.InputError, match="rank 1: .* of one shape in all processes"):
            module.gather((x[: 1 + module.rank], None))
        with pytest.raises(tegula.InputError, match="rank 1: .* expected a shard"):
            module.gather(("text" if module.rank else own, None))

        # After each refusal the processes are still in step.
        module = tegula.load(f"{folder}/static", threads=1)
        with pytest.raises(tegula.InputError, match="x is a whole array"):
            module(x, 1.0)
        for call, good in [(module, own), (module.whole, x)]:
            with pytest.raises(tegula.InputError, match="x: " if module.rank else "rank 1: x: "):
                call("text" if module.rank else good, 1.0)
        same(module(own, 1.0)[1], x[:2] + x[2:])
    """
    processes.run_python(2, PRELUDE + script, folder)


def test_two_communicators_and_one_cache(folder, tmp_path):
    script = """
        from mpi4py import MPI
        from tegula._cache import compile_cached
        from tegula._program import Program

        team, rank = divmod(MPI.COMM_WORLD.rank, 2)
        half = MPI.COMM_WORLD.Split(team, -rank)
        for module in [
            tegula.load(f"{folder}/static", communicator=half, threads=1),
            tegula.compile(sys.argv[2], communicator=half, threads=1),
            compile_cached(Program(sys.argv[2]), communicator=half, threads=1),
        ]:
            assert module.rank == 1 - rank
            same(module.whole(x + team, 1.0)[1], x[:2] + x[2:] + 2 * team)
    """
    environment = {"TEGULA_CACHE_DIR": tmp_path}
    processes.run_python(4, PRELUDE + script, folder, model_of(2), env=environment)
    assert [path.suffix for path in tmp_path.iterdir()] == [".tgm"]


def test_only_one_process_finds_its_module_in_the_cache(folder, tmp_path):
    script = """
        import os
        from mpi4py import MPI
        from tegula._cache import compile_cached
        from tegula._program import Program

        os.environ["TEGULA_CACHE_DIR"] += f"/{MPI.COMM_WORLD.rank}"
        compile_cached(Program(sys.argv[2]))
        if MPI.COMM_WORLD.rank == 1:
            os.environ["TEGULA_CACHE_DIR"] += "/empty"
        module = compile_cached(Program(sys.argv[2]), communicator=MPI.COMM_WORLD, threads=1)
        same(module.whole(x, 1.0)[1], x[:2] + x[2:])
    """
    environment = {"TEGULA_CACHE_DIR": tmp_path}
    processes.run_python(2, PRELUDE + script, folder, model_of(2), env=environment)


def test_one_of_the_launched_may_compile_alone(tmp_path):
    first = [
        sys.executable,
        "-c",
        "import sys, tegula; tegula.compile(sys.argv[1]).save(sys.argv[2])",
    ]
    processes.run_each([*first, model_of(2), tmp_path / "module"], ["true"])
    assert tegula.load(tmp_path / "module").process_count == 2


@pytest.mark.parametrize("ending", ["raise KeyError", "sys.exit(0)"])
@pytest.mark.parametrize(
    "start", ["", pytest.param("from mpi4py import MPI", marks=pytest.mark.long)]
)
def test_a_process_that_leaves_ends_the_other(folder, start, ending):
    script = f"""
        {start}
        module = tegula.load(f"{{folder}}/static", threads=1)
        if module.rank == 1:
            {ending}
        module(x[:2], 1.0)
    """
    ended = processes.run_python(2, PRELUDE + script, folder, exit_code=None, timeout=60)
    assert ended.returncode != 0
    assert "rank 1" in ended.stderr
