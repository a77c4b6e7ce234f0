"""StableHLO's collectives on several processes, bit for bit against their definitions."""

import ml_dtypes
import numpy as np
import pytest

from collective_programs import Groups, Program
from harness import TEGULA, compile_program, tegula
from processes import MPIEXEC

CHANNEL = ", channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>"
GLOBAL = CHANNEL + ", use_global_device_ids"


def check(program, folder, edit=lambda text: text):
    module = compile_program(folder, edit(program.text()))
    module.runtime = (*MPIEXEC, "-n", program.count, TEGULA)
    expected = [result.array for result in program.results]
    actual = module.run([x.array for x in program.arguments], expected)
    for result, got in zip(program.results, actual, strict=True):
        line = next(line for line in program.lines if line.startswith(result.name + " "))
        assert got.shape == result.array.shape, line
        assert got.tobytes() == result.array.tobytes(), line


def numbers(rng, shape, dtype=np.float32):
    values = rng.standard_normal(shape) * 20
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return (values > 0 if dtype is np.bool_ else values).astype(dtype)


def add_every_collective(program, x, groups):
    program.results += [
        program.all_reduce(x, groups, "doubling"),
        program.all_gather(x, groups, 0),
        program.all_gather(x, groups, 2),
        program.reduce_scatter(x, groups, 1, "doubling"),
        program.all_to_all(x, groups, 1, 0),
        program.all_to_all(x, groups, 1, 1),
        program.broadcast(x, groups),
    ]


@pytest.mark.parametrize("count", [2, 3, 4])
def test_every_collective_follows_the_order_of_its_groups(tmp_path, rng, count):
    program = Program(count)
    x = program.argument(numbers(rng, (count, 3, 12, 5)))
    ranks = list(range(count))
    add_every_collective(program, x, Groups([ranks[::-1]]))
    add_every_collective(program, x, Groups([], [ranks]))
    add_every_collective(program, x, Groups([[rank] for rank in ranks]))
    if count == 4:
        add_every_collective(program, x, Groups([[3, 0], [1, 2]]))

    program.results += [
        program.permute(x, Groups([[rank, (rank + 1) % count] for rank in ranks])),
        program.permute(x, Groups([[1, 0]])),
        program.permute(x, Groups([[1, 1]])),
        program.permute(x, Groups([], [])),
        program.broadcast(x, Groups([ranks[:0:-1]])),
        program.all_reduce(x, Groups([ranks[:0:-1], [0]]), "doubling"),
        program.op("replica_id", [], np.uint32(ranks)),
        program.op("partition_id", [], np.zeros(count, np.uint32)),
    ]
    check(program, tmp_path)


def test_groups_list_replicas_partitions_or_ranks(tmp_path, rng):
    program = Program(2, 2)
    x = program.argument(numbers(rng, (4, 2, 4, 3)))
    replicas = Groups([[1, 0]], [[2, 0], [3, 1]])
    partitions = Groups([[1, 0]], [[1, 0], [3, 2]], CHANNEL)
    whole_replicas = Groups([[1, 0]], [[2, 0, 3, 1]], CHANNEL)
    ranks = Groups([[3, 0], [1, 2]], attributes=GLOBAL)

    for groups in (replicas, whole_replicas, ranks):
        program.results += [
            program.all_gather(x, groups, 1),
            program.all_reduce(x, groups, "doubling"),
            program.reduce_scatter(x, groups, 1),
        ]
    for groups in (replicas, partitions):
        program.results += [
            program.all_to_all(x, groups, 1, 2),
            program.broadcast(x, groups),
            program.permute(x, groups),
        ]
    program.results += [
        program.op("replica_id", [], np.uint32([0, 0, 1, 1])),
        program.op("partition_id", [], np.uint32([0, 1, 0, 1])),
    ]
    check(program, tmp_path)


def test_every_type_and_size(tmp_path, rng):
    program, everyone = Program(3), Groups([[2, 0, 1]])
    for dtype in (np.int8, np.int64, np.float16, ml_dtypes.bfloat16, np.float64, np.complex64):
        for shape in ((), (0, 3), (7,), (101, 1009)):
            x = program.argument(numbers(rng, (3, *shape), dtype))
            program.results += [program.all_reduce(x, everyone), program.broadcast(x, everyone)]

    flags = program.argument(numbers(rng, (3, 9), np.bool_))
    narrow = program.argument(numbers(rng, (3, 99_999), np.int8))
    program.results += [
        program.all_reduce(flags, everyone, "or"),
        program.all_reduce(narrow, everyone, "maximum"),
        program.all_reduce(narrow, everyone, "doubling", np.int32),
    ]
    check(program, tmp_path)


def test_sizes_may_be_dynamic(tmp_path, rng):
    program, everyone = Program(3), Groups([[0, 1, 2]])
    x = program.argument(numbers(rng, (3, 21, 6, 1001)))
    add_every_collective(program, x, everyone)
    program.results.append(program.all_to_all(x, everyone, 0, 2))
    odd = program.argument(numbers(rng, (3, 7, 10_001)))
    program.results += [program.all_reduce(odd, everyone), program.permute(odd, Groups([[0, 2]]))]

    def make_dynamic(text):
        for size in (7, 21, 63):
            text = text.replace(f"tensor<{size}x", "tensor<?x")
        return text

    check(program, tmp_path, edit=make_dynamic)


def test_a_root_may_be_chosen_at_run_time(tmp_path, rng):
    program = Program(3)
    x, roots = program.argument(numbers(rng, (3, 5))), program.argument(np.int32([[2]] * 3))
    attributes = Groups([[1, 2, 0]]).spelled() + ", has_dynamic_root"
    program.results.append(
        program.op("collective_broadcast", [x, roots], [x.array[0]] * 3, attributes)
    )
    check(program, tmp_path)


def ragged_program(rng, last_source):
    """Each of three sends each other two runs of rows, some of them empty."""
    program = Program(3)
    lengths = rng.integers(0, 3, (3, 6), np.int32)
    lengths[2, 5] = 2
    sources = rng.integers(0, 6, (3, 6), np.int32)
    sources[2, 5] = last_source
    targets = np.int32([[4 * sender + 2 * (run % 2) for run in range(6)] for sender in range(3)])
    received = lengths.reshape(3, 3, 2).transpose(1, 0, 2).reshape(3, 6)
    rows, output = numbers(rng, (3, 8, 5)), numbers(rng, (3, 13, 5))

    expected = output.copy()
    for (sender, run), length in np.ndenumerate(lengths):
        for row in range(length):
            source = min(sources[sender, run] + row, 7)
            expected[run // 2, targets[sender, run] + row] = rows[sender, source]
    operands = [program.argument(x) for x in (rows, output, sources, lengths, targets, received)]
    attributes = (
        'call_target_name = "ragged_all_to_all", api_version = 4 : i32, '
        f"backend_config = {{{Groups([[0, 1, 2]]).spelled()}}}"
    )
    program.results.append(program.op("custom_call", operands, expected, attributes))
    return program


def test_ragged_runs_of_rows_reach_their_places(tmp_path, rng):
    check(ragged_program(rng, last_source=6), tmp_path)
    with pytest.raises(AssertionError, match=r"(?s)exit code 2.*ragged_all_to_all"):
        check(ragged_program(rng, last_source=7), tmp_path)


@pytest.mark.long
def test_a_large_group_folds_in_order(tmp_path, rng):
    program = Program(9)
    x = program.argument(numbers(rng, (9, 2, 9, 40)))
    add_every_collective(program, x, Groups([list(range(9))[::-1]]))
    program.results.append(program.all_reduce(x, Groups([list(range(9))])))
    check(program, tmp_path)


def random_step(program, rng, values):
    """Integers wrap, so any chain of these is exact."""
    x, y = (values[-1 - min(int(rng.exponential(4)), len(values) - 1)] for _ in range(2))
    order = rng.permutation(program.count).tolist()
    groups = Groups([order])
    match rng.integers(8):
        case 0:
            return program.all_reduce(x, groups, rng.choice(["add", "doubling"]))
        case 1:
            return program.permute(x, Groups([[a, b] for a, b in enumerate(order)]))
        case 2:
            return program.all_gather(program.reduce_scatter(x, groups, 0), groups, 0)
        case 3:
            return program.all_to_all(x, groups, 0, 0)
        case 4:
            return program.op("add", [x, y], x.array + y.array)
        case 5:  # An update in place.
            limits = f"limit_indices = array<i64: 2, {x.array.shape[2]}>"
            attributes = f"start_indices = array<i64: 0, 0>, {limits}, strides = array<i64: 1, 1>"
            rows = program.op("slice", [y], y.array[:, :2], attributes)
            zero = program.op(
                "constant", [], np.int32([0] * len(order)), "value = dense<0> : tensor<i32>"
            )
            updated = np.concatenate([rows.array, x.array[:, 2:]], 1)
            return program.op("dynamic_update_slice", [x, rows, zero, zero], updated)
    return program.op("dot", [x, y], x.array @ y.array)


def test_random_programs_keep_their_meaning_under_overlap(tmp_path, other_seed):
    rng = np.random.default_rng(other_seed)
    count, side = [(3, 132), (2, 12), (4, 132)][other_seed % 3]
    program = Program(count)
    values = [program.argument(numbers(rng, (count, side, side), np.int32)) for _ in range(3)]
    for _ in range(60):
        values.append(random_step(program, rng, values))
    program.results = values[3:][::-5]
    check(program, tmp_path)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (
            lambda p, x: p.all_gather(x, Groups([[0, 0], [2, 3]], [[0, 1], [2, 3]]), 0),
            "0 is listed twice",
        ),
        (lambda p, x: p.all_reduce(x, Groups([[0, 1]])), "process 2 is in no group"),
        (lambda p, x: p.all_reduce(x, Groups([[0, 4]], [[0]])), "mhlo.num_replicas is 4"),
        (lambda p, x: p.broadcast(x, Groups([[0, 1], [2]])), "groups of one size"),
        (lambda p, x: p.permute(x, Groups([[0, 1], [2, 1]])), "1 is listed twice"),
        (lambda p, x: p.permute(x, Groups([[0, 1, 2]], [[0, 1]])), "expected pairs"),
        (lambda p, x: p.reduce_scatter(x, Groups([[0, 1, 2, 3]], [[0, 1], [2, 3]]), 0), "6"),
    ],
)
def test_groups_that_cannot_be_are_refused(tmp_path, write, message):
    program = Program(4)
    program.results.append(write(program, program.argument(np.zeros((4, 6), np.float32))))
    (tmp_path / "program.mlir").write_text(program.text())
    failure = tegula("compile", tmp_path / "program.mlir", "-o", tmp_path / "m.tgm", exit_code=2)
    assert message in failure.stderr.splitlines()[0].partition("error: ")[2]
