"""Other CPUs than this one: x86-64 levels, AArch64 under qemu, and the portable vmvx."""

import ctypes
import functools
import json
import re
import struct
import subprocess

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from benchmarks.tiles import TILES, analyze
from harness import TEGULA, assert_matches, compile_program, export, flatten, tegula
from machines import ARM, ARM_DOTPROD, ARM_LATEST, HOST, V2, VMVX, emulated_arm, emulated_x86
from programs import PROGRAMS
from programs.reduced import gpt2, resnet50
from test_random_programs import FAMILIES, check, generate

OTHER_MACHINES = [ARM, V2, VMVX]


@functools.cache
def exported(model):
    function, arguments = model()
    return export(function, *arguments), arguments, flatten(jax.jit(function)(*arguments))


def variants_of(module):
    return json.loads(tegula("inspect", module.path, "--json").stdout)["variants"]


def assembly_of(folder, program, target):
    source = folder / "program.mlir"
    source.write_bytes(program)
    flags = [f"--target={target}", "--print-assembly", "-o", folder / "module.tgm"]
    return tegula("compile", source, *flags).stderr


@pytest.mark.parametrize("machine", OTHER_MACHINES, ids=str)
@pytest.mark.parametrize("model", [gpt2, resnet50])
def test_reduced_model(tmp_path, model, machine):
    program, arguments, expected = exported(model)
    assert_matches(machine.compile(tmp_path, program).run(arguments, expected), expected)


@pytest.mark.filterwarnings("ignore:Some donated buffers were not usable")
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "aliasing"])
def test_random_program(tmp_path, family, other_seed):
    with jax.enable_x64(family == "types"):
        program = generate(family, other_seed)
        # Emulation is too slow for the large sizes.
        for machine in [VMVX] if family == "large" else [VMVX, ARM_LATEST]:
            check(tmp_path, program, other_seed, machine)


@pytest.mark.parametrize("machine", [ARM, VMVX], ids=str)
def test_dynamic_sizes(tmp_path, machine):
    program = PROGRAMS["language_model_of_any_length"]
    text = export(program.function, *program.symbolic_types(), route="exported")
    module = machine.compile(tmp_path, text)
    for inputs in program.input_sets():
        expected = flatten(jax.jit(program.function)(*inputs))
        assert_matches(module.run(inputs, expected), expected)


def test_the_avx512_tiles_compiled_for_avx2(tmp_path):
    """The other tests run them natively, where the CPU allows."""
    program, arguments, expected = exported(gpt2)
    flags = ["--target=x86-64-v4", "--compile-to=kernel"]
    kernels = compile_program(tmp_path, program, flags).path.read_text()
    assert "vector<16xf32>" in kernels

    module = compile_program(tmp_path, kernels, ["--target=x86-64-v3", "--compile-from=kernel"])
    assert_matches(module.run(arguments, expected), expected)


@pytest.mark.parametrize(
    ("written_for", "given_to", "complaint"),
    [("vmvx", "x86-64-v3", "needs vmvx"), ("x86-64-v3", "vmvx", "no instruction for 'math.fma'")],
)
def test_kernels_for_another_target_are_refused(tmp_path, written_for, given_to, complaint):
    x = np.ones((32, 32), np.float32)
    flags = [f"--target={written_for}", "--compile-to=kernel"]
    kernels = compile_program(tmp_path, export(jnp.matmul, x, x), flags).path
    flags = [f"--target={given_to}", "--compile-from=kernel", "-o", tmp_path / "refused.tgm"]
    assert complaint in tegula("compile", kernels, *flags, exit_code=2).stderr


@pytest.fixture(scope="module")
def fat_module(tmp_path_factory):
    flags = [f"--target={name}" for name in ("vmvx", "x86-64-v2", "aarch64", "x86-64-v3")]
    return compile_program(tmp_path_factory.mktemp("fat"), exported(gpt2)[0], flags)


def variant_that_runs(module, runtime, **options):
    _, arguments, expected = exported(gpt2)
    output = module.path.parent / "logits.npy"
    flags = [*module.input_flags(arguments), f"--output=@{output}", "--print-statistics"]
    process = subprocess.run(
        [*runtime, "run", module.path, *flags], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    assert_matches([np.load(output)], expected)
    return re.search(r"variant: (\S+)", process.stderr)[1]


def test_each_cpu_takes_its_best_variant(fat_module):
    assert variant_that_runs(fat_module, [TEGULA]) == "x86-64-v3"
    assert variant_that_runs(fat_module, emulated_x86("Nehalem")) == "x86-64-v2"
    assert variant_that_runs(fat_module, emulated_x86("core2duo")) == "vmvx"
    assert variant_that_runs(fat_module, emulated_arm("cortex-a53")) == "aarch64"


@pytest.mark.parametrize("cpu", ["Haswell", "arm"])
def test_vmvx_on_other_cpus(tmp_path, cpu):
    """The runtime has a matmul tile for each."""
    runtime = emulated_arm("cortex-a53") if cpu == "arm" else emulated_x86(cpu)
    assert variant_that_runs(VMVX.compile(tmp_path, exported(gpt2)[0]), runtime) == "vmvx"


def give_up_executable_memory():
    """Makes mprotect(PROT_EXEC) fail in this process from now on, as hardened systems do."""
    load, jump_if_equal, jump_if_set, answer = 0x20, 0x15, 0x45, 0x06
    mprotect, prot_exec, permission_denied, allow = 10, 4, 0x5000D, 0x7FFF0000
    rules = [
        (load, 0, 0, 0),  # The number of the call.
        (jump_if_equal, 0, 3, mprotect),
        (load, 0, 0, 32),  # Its third argument.
        (jump_if_set, 0, 1, prot_exec),
        (answer, 0, 0, permission_denied),
        (answer, 0, 0, allow),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    no_new_privileges, set_seccomp, with_filter = 38, 22, 2
    prctl = ctypes.CDLL(None).prctl
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert (
        prctl(set_seccomp, with_filter, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
    )


@pytest.mark.filterwarnings("ignore:os.fork")
def test_without_executable_memory(tmp_path, fat_module):
    assert variant_that_runs(fat_module, [TEGULA], preexec_fn=give_up_executable_memory) == "vmvx"

    native = compile_program(tmp_path, export(jnp.exp, np.float32(1)))
    command = [TEGULA, "run", native.path, "--input=f32=1"]
    process = subprocess.run(command, capture_output=True, preexec_fn=give_up_executable_memory)
    assert process.returncode == 3
    assert b"needs executable memory" in process.stderr


def test_variants_share_equal_weights(tmp_path, rng):
    weights = rng.standard_normal((256, 1024), np.float32)
    program = export(lambda x: x @ weights, weights.T[:8])
    # These three have vectors of one size, and so one layout.
    flags = ["--target=x86-64-v2", "--target=aarch64", "--target=aarch64+dotprod"]
    module = compile_program(tmp_path, program, flags)
    assert len(variants_of(module)) == 3
    assert module.path.stat().st_size < 1.2 * weights.nbytes


@pytest.mark.parametrize(
    ("target", "cpu", "missing"),
    [
        ("x86-64-v3", "Nehalem", "needs avx, avx2, fma"),
        ("aarch64", "Nehalem", "needs an aarch64 CPU"),
        ("x86-64-v2", "cortex-a53", "needs an x86_64 CPU"),
        ("aarch64+dotprod+i8mm", "cortex-a53", "needs dotprod, i8mm"),
        ("aarch64+dotprod+i8mm", "cortex-a76", "needs i8mm"),
    ],
)
def test_a_missing_feature_is_named(tmp_path, target, cpu, missing):
    module = compile_program(tmp_path, export(jnp.exp, np.float32(1)), [f"--target={target}"])
    runtime = emulated_arm(cpu) if "cortex" in cpu else emulated_x86(cpu)
    process = tegula("run", module.path, "--input=f32=1", exit_code=3, runtime=runtime)
    assert missing in process.stderr


@pytest.mark.parametrize(
    ("target", "required"),
    [
        ("aarch64", []),
        ("aarch64+fp16+sve2+lse+reserve-x18", []),
        ("aarch64+v9a+i8mm", ["dotprod", "i8mm"]),
        ("neoverse-n1", ["dotprod"]),
        ("vmvx", []),
    ],
)
def test_a_variant_requires_only_what_kernels_use(tmp_path, target, required):
    module = compile_program(tmp_path, export(jnp.exp, np.float32(1)), [f"--target={target}"])
    assert variants_of(module)[0]["features"] == required


def test_aarch64_code_leaves_x18_to_android(tmp_path):
    vectors = [np.ones(1000, np.float32)] * 40
    assembly = assembly_of(tmp_path, export(lambda *xs: sum(xs), *vectors), "aarch64")
    used = {int(number) for number in re.findall(r"\b[xw](\d+)\b", assembly)}
    assert set(range(29)) - used == {18}


@pytest.mark.parametrize("tile", TILES, ids=lambda tile: f"{tile.cpu}-{tile.instruction}")
def test_tiles_keep_the_multipliers_busy(tile):
    loops = analyze(tile, TEGULA)
    assert loops
    for loop in loops:
        assert loop.stack_accesses == 0
        assert loop.share_of_limit >= 0.9


def draw(rng, dtype, shape):
    """Every product and sum of these is exact in f32 or i32, and the extremes are among them."""
    if "float" in dtype:
        return rng.integers(-8, 9, shape).astype(jnp.dtype(dtype))
    limits = np.iinfo(dtype)
    values = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
    values.flat[:2] = limits.min, limits.max
    return values


def wide_product(x, y):
    wide = jnp.int32 if jnp.issubdtype(x.dtype, jnp.integer) else jnp.float32
    return x.astype(wide) @ y.astype(wide)


NARROW_PAIRS = [
    ("int8", "int8"),
    ("uint8", "uint8"),
    ("uint8", "int8"),
    ("int8", "uint8"),
    ("bfloat16", "bfloat16"),
    ("float16", "float16"),
]


@pytest.mark.parametrize(
    ("machine", "left", "right"),
    [(machine, *pair) for machine in (HOST, ARM_LATEST) for pair in NARROW_PAIRS]
    + [(ARM_DOTPROD, *pair) for pair in NARROW_PAIRS[:2]]
    + [(VMVX, "uint8", "int8")],
    ids=str,
)
def test_narrow_products_are_exact(tmp_path, rng, machine, left, right):
    """Depths of whole 64-bit words, of whole 32-bit words and of neither, in each layout."""
    x, y = draw(rng, left, (21, 72)), draw(rng, right, (72, 19))

    def products(x, y, x_turned, y_turned):
        return [
            wide_product(x, jnp.asarray(constant)),
            wide_product(x, y_turned.T),
            wide_product(x_turned.T, y),
            wide_product(x[:2], y),
            *(wide_product(x[:, :depth], y[:depth]) for depth in (12, 6, 5)),
        ]

    constant = y
    arguments = [x, y, np.ascontiguousarray(x.T), np.ascontiguousarray(y.T)]
    expected = flatten(jax.jit(products)(*arguments))
    module = machine.compile(tmp_path, export(products, *arguments))
    assert_matches(module.run(arguments, expected), expected, tolerance=0)


@pytest.mark.parametrize("machine", [HOST, ARM_LATEST], ids=str)
@pytest.mark.parametrize("depth", [64, 62])
def test_bfloat16_products_keep_denormals(tmp_path, rng, machine, depth):
    """The instructions for bf16 would give zeros."""
    x, y = draw(rng, "bfloat16", (17, depth)), draw(rng, "bfloat16", (depth, 40))
    module = machine.compile(tmp_path, export(wide_product, x, y))

    for left_scale, right_scale in [(2.0**-70, 2.0**-70), (2.0**-132, 2.0**20), (1, 2.0**-132)]:
        left, right = x.astype(np.float64) * left_scale, y.astype(np.float64) * right_scale
        expected = [(left @ right).astype(np.float32)]
        arguments = [side.astype(ml_dtypes.bfloat16) for side in (left, right)]
        assert_matches(module.run(arguments, expected), expected, tolerance=0)


@pytest.mark.parametrize(
    ("target", "left", "right", "depth", "instruction"),
    [
        ("aarch64+dotprod", "uint8", "uint8", 64, "udot"),
        ("aarch64+i8mm", "uint8", "uint8", 64, "ummla"),
        ("aarch64+i8mm", "int8", "uint8", 64, "usmmla"),
        ("aarch64+i8mm", "uint8", "int8", 60, "sudot"),
        ("aarch64+bf16", "bfloat16", "bfloat16", 62, "bfdot"),
        ("x86-64-v3+avxvnni", "int8", "uint8", 64, "vpdpbusd"),
        ("x86-64-v4+avx512bf16", "bfloat16", "bfloat16", 64, "vdpbf16ps"),
    ],
)
def test_dot_instructions(tmp_path, rng, target, left, right, depth, instruction):
    """benchmarks/tiles.py has the others."""
    x, y = draw(rng, left, (24, depth)), draw(rng, right, (depth, 32))
    assert instruction in assembly_of(tmp_path, export(wide_product, x, y), target)


def test_inspect_shows_bytecode(tmp_path):
    x = np.ones((70, 70), np.float32)
    module = VMVX.compile(tmp_path, export(lambda x: x @ x + 1, x))
    text = tegula("inspect", module.path, "--disassemble").stdout
    assert re.search(
        r"multiply_matrices\.f32 .*add\.64xf32 .*store_masked\.64xi32", text, re.DOTALL
    )


@pytest.mark.parametrize("machine", [V2, VMVX], ids=str)
def test_complex_magnitudes_do_not_depend_on_fused_multiply_adds(tmp_path, rng, machine):
    z = rng.standard_normal((500, 2), np.float32).view(np.complex64)
    program = export(jnp.abs, z)
    expected = compile_program(tmp_path, program, ["--target=x86-64-v3"]).run([z], like=[z.real])
    assert_matches(machine.compile(tmp_path, program).run([z], expected), expected, tolerance=0)


def test_vectors_that_are_longer_than_the_usual_tile(tmp_path, rng):
    """Bytes, and floats with long chains, have more than 64 lanes on vmvx."""

    def program(small, tall):
        return small.T + 1, jnp.cumsum(small, axis=0, dtype=jnp.int8), tall.max(axis=0)

    small = rng.integers(-9, 9, (200, 300), np.int8)
    tall = rng.standard_normal((300, 384), np.float32)
    expected = flatten(jax.jit(program)(small, tall))
    module = VMVX.compile(tmp_path, export(program, small, tall))
    assert_matches(module.run([small, tall], expected), expected, tolerance=0)
