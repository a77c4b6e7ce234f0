"""The public surface is what tests/compat/surface.txt records. docs/development.md has the rules.

Each function here describes a part of today's surface, as lines that stay true while it only grows.
"""

import inspect
import json
import re
import subprocess

import pytest

import tegula as package
from harness import ROOT, TEGULA, tegula

HEADER = ROOT / "runtime/api/tegula.h"
MODULE = ROOT / "tests/compat/v1/parameters/x86-64-v2.tgm"


def output_of(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def c_layouts(declarations):
    """Yields a format for printf, and the expression that completes it."""
    for declaration in declarations:
        name, members = declaration["name"], declaration.get("inner", [])
        fields = [member for member in members if member["kind"] == "FieldDecl"]
        may_grow = fields and fields[0]["name"] == "struct_size"
        if fields and not may_grow:
            yield f"struct {name}: %zu bytes", f"sizeof({name})"
        for field in fields:
            offset = f"offsetof({name}, {field['name']})"
            yield f"field {name}.{field['name']}: {field['type']['qualType']} at %zu", offset
            if may_grow:
                end = f"{offset} + sizeof(({name}){{0}}.{field['name']})"
                yield f"struct {name}: at least %zu bytes", end
        for member in members:
            if member["kind"] == "EnumConstantDecl":
                yield f"constant {member['name']} = %d", member["name"]
    yield "constant TEGULA_DYNAMIC_SIZE = %d", "TEGULA_DYNAMIC_SIZE"


def describe_c(folder):
    tree = json.loads(output_of("clang-22", "-Xclang", "-ast-dump=json", "-fsyntax-only", HEADER))
    declarations = [node for node in tree["inner"] if node.get("name", "").startswith("tegula_")]
    for node in declarations:
        if node["kind"] in ("FunctionDecl", "TypedefDecl"):
            kind = "function" if node["kind"] == "FunctionDecl" else "type"
            yield f"{kind} {node['name']}: {node['type']['qualType']}"

    prints = "".join(f'printf("{text}\\n", {value});' for text, value in c_layouts(declarations))
    program = f'#include "{HEADER}"\n#include <stdio.h>\nint main(void) {{ {prints} }}'
    output_of("clang-22", "-xc", "-", "-o", folder / "layouts", input=program)
    yield from output_of(folder / "layouts").splitlines()

    library = ROOT / "build/lib/libtegula.so"
    for symbol in output_of("llvm-nm-22", "--dynamic", "--defined-only", "-j", library).split():
        yield f"symbol {symbol}"


def describe_function(name, function):
    yield f"{name}()"
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        shown = str(parameter.replace(annotation=parameter.empty))
        place = {
            parameter.POSITIONAL_ONLY: f" only at {position}",
            parameter.POSITIONAL_OR_KEYWORD: f" at {position}",
        }
        if parameter.name != "self":
            yield f"{name}({shown}){place.get(parameter.kind, '')}"


def describe_python(_):
    protocols = {"__call__", "__getitem__", "__array__", "__dlpack__", "__dlpack_device__"}
    yield f"__version__: {type(package.__version__).__name__}"
    for name in package.__all__:
        value = getattr(package, name)
        if not inspect.isclass(value):
            yield from describe_function(name, value)
            continue

        yield f"class {name}"
        for base in value.__mro__[1:-1]:
            if base.__module__ == "builtins" or base is package.Error:
                yield f"class {name}: {base.__name__}"
        for member in {*vars(value), *inspect.get_annotations(value)}:
            if member.startswith("_") and member not in protocols:
                continue
            if inspect.isfunction(getattr(value, member, None)):
                yield from describe_function(f"{name}.{member}", getattr(value, member))
            else:
                yield f"{name}.{member}"


def flags_in(text):
    """Those that start a line of help, with their other spellings."""
    starts = re.findall(r"^ +(-[\w-]+(?:, ?-[\w-]+)*)", text, re.MULTILINE)
    return re.findall(r"-[\w-]+", " ".join(starts))


def describe_flags(_):
    for command in ("compile", "run", "bench", "inspect", "verify", "opt"):
        text, _, _steps = tegula(command, "--help").stdout.partition("Steps, which run")
        yield from (f"tegula {command} {flag}" for flag in flags_in(text))
    yield from (f"tegula {flag}" for flag in flags_in(tegula("--help").stdout))
    for tool in (TEGULA.parent / "iree").iterdir():
        yield from (f"{tool.name} {flag}" for flag in flags_in(output_of(tool, "--help")))


def paths_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from paths_in(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from paths_in(item, f"{path}.{key}")


def describe_json(_):
    for path in MODULE.parents[1].glob("*/x86-64-v2.tgm"):
        yield from paths_in(json.loads(tegula("inspect", path, "--json").stdout), "inspect")
    call = [f"--parameters={MODULE.with_name('parameters.safetensors')}", "--input=7x24xf32"]
    timed = tegula("bench", MODULE, *call, "--seconds=0.05", "--profile", "--json")
    yield from paths_in(json.loads(timed.stdout), "bench")


PARTS = {"c": describe_c, "python": describe_python, "flag": describe_flags, "json": describe_json}


@pytest.mark.parametrize("part", PARTS)
def test_surface_is_as_recorded(tmp_path, part):
    lines = (ROOT / "tests/compat/surface.txt").read_text().splitlines()
    recorded = {line for line in lines if line.startswith(f"{part} ")}
    current = {f"{part} {line}" for line in PARTS[part](tmp_path)}

    gone, new = sorted(recorded - current), sorted(current - recorded)
    assert not gone, "\n".join(["A release promised these:", *gone])
    assert not new, "\n".join(["To promise these, add them to surface.txt:", *new])
