"""`tegula compile` of programs for several devices, in each way that they are written."""

import itertools
import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

import processes
import sharded_exports
from harness import HOST_LIBRARY, TEGULA, assert_matches, compile_program, export, tegula

CASES = [
    "adam_step-2x2-serialized-shardy",
    "adam_step-2-artifact-gspmd",
    "control_flow-mixed-artifact-shardy",
    "collectives-mixed-exported-shardy",
    "nested-2x2-artifact-shardy",
    "nested-mixed-exported-gspmd",
    "plain_gradient-2x2-exported-shardy",
    "plain_convolution-2x2-artifact-shardy",
    "plain_ops-mixed-serialized-shardy",
    "constraints-2x2-serialized-shardy",
    "unreduced-2x2-artifact-shardy",
    "symbolic_batch-2x2-artifact-shardy",
]
MORE_CASES = [
    f"{name}-{way}"
    for name in sharded_exports.PROGRAMS
    for way in ["2-exported-shardy", "4-serialized-shardy", "2x2-artifact-gspmd"]
    if not (name == "unreduced" and way.endswith("gspmd"))
]


@pytest.fixture(scope="module")
def exports(request, tmp_path_factory):
    """A folder for each case that is to run."""
    cases = {
        item.callspec.params.get("case")
        for item in request.session.items
        if item.module is request.module and hasattr(item, "callspec")
    }
    folder = tmp_path_factory.mktemp("exports")
    subprocess.run(
        [sys.executable, sharded_exports.__file__, folder, *sorted(filter(None, cases))], check=True
    )
    return folder


def run(count, module, inputs, result_count, *flags):
    outputs = [module.path.parent / f"output_{i}.npy" for i in range(result_count)]
    files = [*module.input_flags(inputs), *[f"--output=@{path}" for path in outputs]]
    processes.run(count, TEGULA, "run", module.path, *files, *flags)
    return [np.load(path) for path in outputs]


def imported(path, *flags):
    return tegula("opt", path, "--import-model", *flags).stdout


def exchanges(path):
    """Each one's kind, and the shape that it sends. A small sum is a gather."""
    return sorted(re.findall(r'tg\.exchange "(\w+)" .*? : tensor<(.*?)>', imported(path)))


def parts_in_signature(path):
    """For each argument and result: into how many parts its dimensions are cut, or None."""
    signature = re.search(r"func\.func.*", imported(path))[0]
    ports = re.split(r"tg\.type", signature)[:-1]
    found = [re.search(r"parts = array<i32: (.*?)>", port) for port in ports]
    return [match and tuple(map(int, match[1].split(","))) for match in found]


def module_of(functions, count=4, attributes=""):
    return f"""module attributes {{mhlo.num_partitions = {count} : i32{attributes}}} {{
      {functions}
    }}"""


def refusal(folder, program, *flags):
    (folder / "program.mlir").write_text(program)
    source, module = folder / "program.mlir", folder / "program.tgm"
    return tegula("compile", source, "-o", module, *flags, exit_code=2).stderr


@pytest.mark.parametrize(
    "case", CASES + [pytest.param(case, marks=pytest.mark.long) for case in MORE_CASES]
)
def test_exports_give_what_jax_does(tmp_path, exports, case):
    arguments, expected = (
        list(np.load(exports / case / f"{name}.npz").values()) for name in ("arguments", "expected")
    )
    module = compile_program(tmp_path, (exports / case / "model").read_bytes())
    count = np.size(sharded_exports.MESHES[case.split("-")[1]])
    assert_matches(run(count, module, arguments, len(expected)), expected)


@pytest.mark.parametrize("case", ["adam_step-2x2-serialized-shardy"])
def test_the_update_stays_sharded_and_only_sums_are_exchanged(exports, case):
    weights = [(1, 2), (2, 1)]
    assert parts_in_signature(exports / case / "model") == [
        *[*weights, *weights, (2, 1)],
        *[None, *weights, *weights],
    ]
    # The two gradients, the network's own sum, and the mean.
    sent = ["3x3xf32", "4x3xf32", "5x3xf32", "f32"]
    assert exchanges(exports / case / "model") == [("gather", shape) for shape in sent]


@pytest.mark.parametrize("case", ["control_flow-mixed-artifact-shardy"])
def test_carried_values_stay_sharded(exports, case):
    assert parts_in_signature(exports / case / "model")[:3] == [(2, 2), (1, 2, 2), (1, 2, 2)]
    assert not [shape for _, shape in exchanges(exports / case / "model") if shape.count("x") > 2]


@pytest.mark.parametrize("case", ["symbolic_batch-2x2-artifact-shardy"])
def test_input_shapes_are_of_the_whole(tmp_path, exports, case):
    model = exports / case / "model"
    arguments, expected = (
        list(np.load(exports / case / f"{name}.npz").values()) for name in ("arguments", "expected")
    )
    assert parts_in_signature(model)[0] == (2, 1)
    module = compile_program(tmp_path, model.read_bytes(), ["--input-shape=x=8x5"])
    assert "4x5xf32" in tegula("inspect", module.path).stdout
    assert_matches(run(4, module, arguments, len(expected)), expected)

    error = tegula("compile", model, "-o", module.path, "--input-shape=x=7x5", exit_code=2).stderr
    assert "a size of 7 cannot be cut into 2 equal parts" in error


def identities(pairs, count, shape="12x12"):
    """Returns each argument, with another sharding."""
    arguments = ", ".join(
        f'%{i}: tensor<{shape}xi32> {{mhlo.sharding = "{text}"}}'
        for i, (text, _) in enumerate(pairs)
    )
    results = ", ".join(f'tensor<{shape}xi32> {{mhlo.sharding = "{text}"}}' for _, text in pairs)
    values = ", ".join(f"%{i}" for i in range(len(pairs)))
    types = ", ".join([f"tensor<{shape}xi32>"] * len(pairs))
    return module_of(
        f"func.func @main({arguments}) -> ({results}) {{ return {values} : {types} }}", count
    )


@pytest.mark.parametrize(
    ("count", "shape"),
    [(4, "12x12"), *[pytest.param(*x, marks=pytest.mark.long) for x in [(6, "12x12"), (4, "?x?")]]],
)
def test_every_sharding_becomes_every_other(tmp_path, rng, count, shape):
    cuts = [(a, b) for a in range(1, 7) for b in range(1, 7) if count % (a * b) == 0]

    def text(rows, columns):
        devices = ",".join(map(str, rng.permutation(count)))
        copies = count // rows // columns
        return f"{{devices=[{rows},{columns},{copies}]{devices} last_tile_dim_replicate}}"

    pairs = [(text(*before), text(*after)) for before, after in itertools.product(cuts, repeat=2)]
    module = compile_program(tmp_path, identities(pairs, count, shape))
    inputs = [rng.integers(1000, size=(12, 12), dtype=np.int32) for _ in pairs]
    assert_matches(run(count, module, inputs, len(inputs)), inputs)


ROWS = "{devices=[4,1]<=[4]}"
HALVES = "{devices=[2,1,2]<=[4] last_tile_dim_replicate}"


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (ROWS, "{devices=[4,1]0,1,2,3}", []),
        (HALVES, "{devices=[2,1,2]1,0,3,2 last_tile_dims={replicated}}", []),
        ("{replicated}", "{devices=[2,2]<=[2,2]T(1,0)}", []),
        (HALVES, ROWS, []),
        (ROWS, "{devices=[4,1]<=[2,2]T(1,0)}", [("permute", "3x12xi32")]),
        (HALVES, "{devices=[4,1]<=[2,2]T(1,0)}", [("permute", "3x12xi32")]),
        (ROWS, "{devices=[1,4]<=[4]}", [("all_to_all", "4x3x3xi32")]),
        (ROWS, HALVES, [("gather", "3x12xi32")]),
    ],
)
def test_resharding_moves_no_more_than_it_must(tmp_path, before, after, expected):
    (tmp_path / "program.mlir").write_text(identities([(before, after)], 4))
    assert exchanges(tmp_path / "program.mlir") == expected


def test_sub_axes_device_ids_and_shardys_collectives(tmp_path):
    program = module_of("""
      sdy.mesh @line = <["x"=4], device_ids=[3, 1, 0, 2]>
      func.func @main(%x: tensor<4x4xi32>
              {sdy.sharding = #sdy.sharding<@line, [{"x":(2)2}, {"x":(1)2}]>})
          -> (tensor<4x4xi32>, tensor<4x2xi32>) {
        %0 = sdy.all_gather [{}, {"x":(1)2}] %x
            out_sharding=<@line, [{"x":(2)2}, {}]> : tensor<4x4xi32>
        %1 = sdy.all_to_all [{"x":(2)2}: 0->1] %0
            out_sharding=<@line, [{}, {"x":(2)2}]> : tensor<4x4xi32>
        %2 = sdy.reshard %1 <mesh<["a"=2, "b"=2]>, [{"b", "a"}p1, {?}]> : tensor<4x4xi32>
        %3:2 = sdy.manual_computation(%2) in_shardings=[<@line, [{"x"}, {}]>]
            out_shardings=[<@line, [{"x"}, {}]>, <@line, [{}, {}], unreduced=max{"x"}>]
            manual_axes={"x"} (%row: tensor<1x4xi32>) {
          %id = stablehlo.partition_id : tensor<ui32>
          %signed = stablehlo.convert %id : (tensor<ui32>) -> tensor<i32>
          %ids = stablehlo.broadcast_in_dim %signed, dims = [] : (tensor<i32>) -> tensor<1x4xi32>
          %marked = stablehlo.add %row, %ids : tensor<1x4xi32>
          %pair = "stablehlo.all_gather"(%row) {all_gather_dim = 0, use_global_device_ids,
              channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>,
              replica_groups = #stablehlo.replica_group_mesh_axes<mesh = @line,
                  axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>}
              : (tensor<1x4xi32>) -> tensor<2x4xi32>
          %turned = stablehlo.transpose %pair, dims = [1, 0] : (tensor<2x4xi32>) -> tensor<4x2xi32>
          sdy.return %marked, %turned : tensor<1x4xi32>, tensor<4x2xi32>
        } : (tensor<4x4xi32>) -> (tensor<4x4xi32>, tensor<4x2xi32>)
        return %3#0, %3#1 : tensor<4x4xi32>, tensor<4x2xi32>
      }""")
    x = np.arange(16, dtype=np.int32).reshape(4, 4) * 7 % 16 * 10
    expected = [x + np.int32([[3], [1], [0], [2]]), np.maximum(x[[0, 2]], x[[1, 3]]).T]
    assert_matches(run(4, compile_program(tmp_path, program), [x], 2), expected)


@pytest.mark.parametrize("quote", [r"\22", r"\\\22"])
def test_shardy_in_the_strings_of_old_exports(tmp_path, quote):
    def strings(**fields):
        pairs = (f'xla.sdy.{name} = "{text}"' for name, text in fields.items())
        return "mhlo.frontend_attributes = {" + ", ".join(pairs).replace("'", quote) + "}"

    rows = "#sdy.sharding_per_value<[<@mesh, [{'a'}]>]>"
    axes = "#sdy<manual_axes{'a'}>"
    edges = [strings(in_shardings=rows, manual_axes=axes), "", strings(out_shardings=rows)]
    if quote != r"\22":  # As in the oldest.
        edges = ["", strings(in_shardings=rows, out_shardings=rows, manual_axes=axes), ""]
    program = module_of(
        f"""
      func.func @main(%x: tensor<4xi32> {{{strings(sharding="#sdy.sharding<@mesh, [{}]>")}}})
          -> tensor<4xi32> {{
        %0 = stablehlo.custom_call @xla.sdy.GlobalToLocalShape(%x)
            {{{edges[0]}}} : (tensor<4xi32>) -> tensor<2xi32>
        %1 = call @xla.sdy.manual_computation_body(%0)
            {{{edges[1]}}} : (tensor<2xi32>) -> tensor<2xi32>
        %2 = stablehlo.custom_call @xla.sdy.LocalToGlobalShape(%1)
            {{{edges[2]}}} : (tensor<2xi32>) -> tensor<4xi32>
        %3 = stablehlo.custom_call @xla.sdy.FuncResultSharding(%2)
            {{{strings(sharding=rows)}}} : (tensor<4xi32>) -> tensor<4xi32>
        return %3 : tensor<4xi32>
      }}
      func.func private @xla.sdy.manual_computation_body(%x: tensor<2xi32>) -> tensor<2xi32> {{
        %0 = stablehlo.reverse %x, dims = [0] : tensor<2xi32>
        return %0 : tensor<2xi32>
      }}""",
        2,
        ", " + strings(meshes="{other = #sdy.mesh<[]>, mesh = #sdy.mesh<['a'=2]>}"),
    )
    module = compile_program(tmp_path, program)
    assert parts_in_signature(tmp_path / "program.mlir") == [None, (2,)]
    assert_matches(run(2, module, [np.int32([0, 1, 2, 3])], 1), [np.int32([1, 0, 3, 2])])


def test_an_abstract_mesh_gives_the_number_of_processes(tmp_path):
    mesh = AbstractMesh((2,), ("x",))
    rows = PartitionSpec("x")

    def function(x, pairs, empty):
        def total(x, pairs, empty):
            return jax.lax.psum(x, "x"), pairs * jax.lax.axis_index("x"), empty

        specs = (PartitionSpec(), rows, rows)
        x, pairs, empty = jax.shard_map(total, mesh=mesh, in_specs=rows, out_specs=specs)(
            x.astype("bfloat16"), pairs, empty
        )
        return x.astype("float32"), pairs.sum(), empty.sum(0)

    arguments = [np.float32([1, 2, 30, 40]), np.complex64([1j, 2j, 3, 4j]), np.int32([[]] * 2).T]
    module = compile_program(tmp_path, export(function, *arguments))
    expected = [np.float32([31, 42]), np.array(3 + 4j, np.complex64), np.int32([0, 0])]
    assert_matches(run(2, module, arguments, 3), expected)


def test_a_mesh_that_is_only_advice_leaves_one_process(tmp_path):
    sharding = NamedSharding(AbstractMesh((2,), ("x",)), PartitionSpec("x"))
    x = np.float32([1, 2])
    program = export(lambda x: jax.lax.with_sharding_constraint(2 * x, sharding), x)
    program = re.sub(rb"num_partitions = \d", b"num_partitions = 1", program)
    assert_matches(compile_program(tmp_path, program).run([x], [x]), [2 * x])


ADD_ID = """
  %id = stablehlo.{0}_id : tensor<ui32>
  %ids = stablehlo.broadcast_in_dim %id, dims = [] : (tensor<ui32>) -> tensor<2xui32>
  %y = stablehlo.add %x, %ids : tensor<2xui32>
"""


@pytest.mark.parametrize("kind", ["replica", "partition"])
def test_without_shardings_each_process_has_an_entry_of_a_stack(tmp_path, kind):
    program = f"""module attributes {{mhlo.num_{kind}s = 2 : i32}} {{
      func.func @main(%x: tensor<2xui32>) -> tensor<2xui32> {{
        {ADD_ID.format(kind)}
        return %y : tensor<2xui32>
      }}
    }}"""
    results = run(2, compile_program(tmp_path, program), [np.uint32([[10, 20], [30, 40]])], 1)
    assert_matches(results, [np.uint32([[10, 20], [31, 41]])])


def test_replicas_of_a_sharded_program(tmp_path):
    program = identities([("{devices=[2,1]1,0}", "{replicated}")], 2)
    program = program.replace("attributes {", "attributes {mhlo.num_replicas = 2 : i32, ")
    x = np.arange(288, dtype=np.int32).reshape(2, 12, 12)
    assert_matches(run(4, compile_program(tmp_path, program), [x], 1), [x])


def test_the_marks_of_xlas_partitioner(tmp_path):
    program = module_of(
        f"""func.func @main(%x: tensor<2xui32>) -> tuple<tensor<2xui32>, tensor<2xui32>> {{
          {ADD_ID.format("partition")}
          %both = stablehlo.tuple %y, %y : tuple<tensor<2xui32>, tensor<2xui32>>
          return %both : tuple<tensor<2xui32>, tensor<2xui32>>
        }}""",
        2,
        """, mhlo.spmd_parameters_shardings = ["{devices=[2]1,0}"],
          mhlo.spmd_output_sharding = "{{devices=[2]<=[2]}, {maximal device=1}}" """,
    )
    results = run(2, compile_program(tmp_path, program), [np.uint32([10, 20, 30, 40])], 2)
    assert_matches(results, [np.uint32([30, 40, 11, 21]), np.uint32([11, 21])])


def test_a_shard_is_not_taken_for_the_whole(tmp_path):
    function = f"""
      func.func @main(%x: tensor<2xui32> {{mhlo.sharding = "{{devices=[2]<=[2]}}"}})
          -> (tensor<2xui32> {{mhlo.sharding = "{{manual}}"}}) {{
        {ADD_ID.format("partition")}
        return %y : tensor<2xui32>
      }}"""
    module = compile_program(tmp_path, module_of(function, 2, ", tegula.partitioned"))
    results = run(2, module, [np.uint32([10, 20, 30, 40])], 1)
    assert_matches(results, [np.uint32([[10, 20], [31, 41]])])
    assert "tegula.partitioned" in refusal(
        tmp_path, module_of(function.replace("manual", "replicated"), 2)
    )


@pytest.mark.parametrize(
    "sharding",
    [
        'mhlo.sharding = "{maximal device=1}"',
        "sdy.sharding = #sdy.sharding_per_value<[<mesh<[], device_ids=[1]>, []>]>",
    ],
)
def test_a_call_on_one_device_is_made_once(tmp_path, sharding):
    program = module_of(
        f"""
      func.func @main(%x: tensor<2xi32> {{mhlo.sharding = "{{devices=[2]<=[2]}}"}},
                      %y: tensor<2xf32>) -> tensor<2xf32> {{
        stablehlo.custom_call @tegula.print(%x)
            {{format = "all is {{0}}", has_side_effect = true, {sharding}}} : (tensor<2xi32>) -> ()
        %0 = stablehlo.custom_call @acme.scale(%y) {{by = 3.0 : f32, {sharding}}}
            : (tensor<2xf32>) -> tensor<2xf32>
        return %0 : tensor<2xf32>
      }}""",
        2,
    )
    module = compile_program(tmp_path, program)
    flags = ["--input=2xi32=5,6", "--input=2xf32=1,2", "--expected-output=2xf32=3,6"]
    flags.append(f"--host-library={HOST_LIBRARY}")
    process = processes.run(2, TEGULA, "run", module.path, *flags)
    assert len(re.findall(r"all is .*5.*6", process.stdout + process.stderr)) == 1
    assert ("broadcast", "2xf32") in exchanges(tmp_path / "program.mlir")


def test_gathering_a_large_argument_is_warned_of_once(tmp_path):
    def warnings(size, axis):
        tensor = f"tensor<{size}x{size}xf32>"
        (tmp_path / "program.mlir").write_text(
            module_of(f"""
          func.func @main(%x: {tensor} {{mhlo.sharding = "{ROWS}"}},
                          %y: {tensor} {{mhlo.sharding = "{ROWS}"}}) -> ({tensor}, {tensor}) {{
            %0 = stablehlo.reverse %x, dims = [{axis}] : {tensor}
            %1 = stablehlo.reverse %y, dims = [{axis}] : {tensor}
            return %0, %1 : {tensor}, {tensor}
          }}""")
        )
        return tegula("opt", tmp_path / "program.mlir", "--import-model").stderr

    assert warnings(4096, 0).count("tegula.compile") == 1
    assert warnings(4096, 1) == warnings(16, 0) == ""


def test_the_models_of_a_module_agree_on_their_processes(tmp_path):
    for count in (2, 4):
        pair = (f"{{devices=[{count},1]<=[{count}]}}",) * 2
        (tmp_path / f"{count}.mlir").write_text(identities([pair], count))
    two, four, module = (tmp_path / name for name in ("2.mlir", "4.mlir", "both.tgm"))
    error = tegula("compile", f"a={two}", f"b={four}", "-o", module, exit_code=2).stderr
    assert "is for 4 processes, and the models before it for 2" in error
    tegula("compile", f"a={two}", f"b={two}", "-o", module, "--donate=0")


@pytest.mark.parametrize(
    ("sharding", "message"),
    [
        ('mhlo.sharding = "{devices=[2,1]<=[2]}"', "it is for 2 devices, and the program for 4"),
        ('mhlo.sharding = "{devices=[4]<=[4]}"', "does not fit a tensor of rank 2"),
        ('mhlo.sharding = "{devices=[4,1]0,1,1,2}"', "each of 4 devices once"),
        ('mhlo.sharding = "{devices=[4,1]<=[2,2]T(0,2)}"', "each dimension once"),
        ('mhlo.sharding = "{maximal device=4}"', "there is no device 4"),
        ('mhlo.sharding = "{devices=[4,"', "expected a number"),
        ("mhlo.sharding = 3", "to be a string"),
        ("sdy.sharding = #sdy.sharding<@other, [{}, {}]>", "no mesh called other"),
        ('sdy.sharding = #sdy.sharding<@mesh, [{"z"}, {}]>', "no axis called z"),
        ('sdy.sharding = #sdy.sharding<@mesh, [{"x"}, {"x":(1)2}]>', "uses an axis twice"),
        ('sdy.sharding = #sdy.sharding<@mesh, [{"x":(0)2}, {}]>', "has no such part"),
        ('sdy.sharding = #sdy.sharding<mesh<["x"=8]>, [{}, {}]>', "its mesh has 8 devices"),
    ],
)
def test_bad_shardings_are_refused(tmp_path, sharding, message):
    program = module_of(f"""
      sdy.mesh @mesh = <["x"=4]>
      func.func @main(%x: tensor<4x4xf32> {{{sharding}}}) -> tensor<4x4xf32> {{
        return %x : tensor<4x4xf32>
      }}""")
    assert message in refusal(tmp_path, program)


@pytest.mark.parametrize(
    ("whole", "shard", "message"),
    [(6, 2, "cannot cut a 'tensor<6xf32>' into equal shards"), (8, 4, "is a 'tensor<2xf32>' here")],
)
def test_a_manual_computation_must_fit_its_shardings(tmp_path, whole, shard, message):
    program = module_of(f"""
      sdy.mesh @mesh = <["x"=4]>
      func.func @main(%x: tensor<{whole}xf32>) {{
        sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"x"}}]>] out_shardings=[]
            manual_axes={{"x"}} (%y: tensor<{shard}xf32>) {{ sdy.return }}
            : (tensor<{whole}xf32>) -> ()
        return
      }}""")
    assert message in refusal(tmp_path, program)
