"""The host bytecode computes what `arith` and `scf` say, at every width.

The programs are in the planned form, so nothing folds them. They read their operands and the
expected answers from an argument, and fail a check where they disagree.
"""

import itertools
import operator

import numpy as np
import pytest

from harness import compile_program, tegula


def signed(value, bits):
    return value - (value >> (bits - 1) << bits)


def truncated_quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


SIGNED = {
    "divsi": truncated_quotient,
    "remsi": lambda a, b: a - b * truncated_quotient(a, b),
    "floordivsi": operator.floordiv,
    "ceildivsi": lambda a, b: -(-a // b),
    "minsi": min,
    "maxsi": max,
    **{f"cmpi s{name},": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
UNSIGNED = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divui": operator.floordiv,
    "remui": operator.mod,
    "ceildivui": lambda a, b: -(-a // b),
    "minui": min,
    "maxui": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "cmpi eq,": operator.eq,
    "cmpi ne,": operator.ne,
    **{f"cmpi u{name},": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}


def answers(a, b, bits):
    """Yields (op, the width of its result, its value) for each op that is defined on a and b."""
    t, x, y = f"i{bits}", signed(a, bits), signed(b, bits)
    for table, operands in ((SIGNED, (x, y)), (UNSIGNED, (a, b))):
        for name, function in table.items():
            if b != 0 or not ("div" in name or "rem" in name):
                width = 1 if "cmpi" in name else bits
                yield f"%r = arith.{name} %a, %b : {t}", width, int(function(*operands))
    if b < bits:
        for name, value in (("shli", a << b), ("shrui", a >> b), ("shrsi", x >> b)):
            yield f"%r = arith.{name} %a, %b : {t}", bits, value
    yield f"%low, %r = arith.mului_extended %a, %b : {t}", bits, a * b >> bits
    yield f"%low, %r = arith.mulsi_extended %a, %b : {t}", bits, x * y >> bits
    yield f"%sum, %r = arith.addui_extended %a, %b : {t}, i1", 1, (a + b) >> bits
    if bits < 63:
        yield f"%r = arith.extsi %a : {t} to i63", 63, x
    if bits > 1:
        yield f"%r = arith.trunci %a : {t} to i1", 1, a


def row_checker(op, bits, result_bits):
    """Checks the op against one row (a, b, expected) of the table."""
    return f"""
      %a = tg.load %table[%at_a] : i{bits}
      %b = tg.load %table[%at_b] : i{bits}
      %want = tg.load %table[%at_want] : index
      {op}
      %got = arith.index_castui %r : i{result_bits} to index
      %same = arith.cmpi eq, %got, %want : index
      tg.check %same, "{op}: expected {{0}}, got {{1}}"(%want, %got)
    """


@pytest.mark.parametrize("bits", [1, 4, 8, 16, 32, 48, 64])
def test_integer_arithmetic(tmp_path, rng, bits):
    top = 1 << (bits - 1)
    values = [0, 1, 2, 3, 7, -1, -2, -7, top, top - 1, *map(int, rng.integers(1 << 63, size=3))]
    rows_of = {}
    for a, b in itertools.product({value % (1 << bits) for value in values}, repeat=2):
        for op, width, value in answers(a, b, bits):
            rows_of.setdefault((op, width), []).append((a, b, value % (1 << width)))

    rows, loops = [], []
    for n, ((op, width), own_rows) in enumerate(rows_of.items()):
        loops.append(f"""
          %begin{n} = arith.constant {24 * len(rows)} : index
          %end{n} = arith.constant {24 * (len(rows) + len(own_rows))} : index
          scf.for %at_a = %begin{n} to %end{n} step %row {{
            %at_b = arith.addi %at_a, %word : index
            %at_want = arith.addi %at_b, %word : index
            {row_checker(op, bits, width)}
          }}""")
        rows += own_rows

    program = f"""
      func.func @main(%table: !tg.buffer {{tg.type = tensor<?x3xui64>}}) {{
        %word = arith.constant 8 : index
        %row = arith.constant 24 : index
        {"".join(loops)}
        return
      }}"""
    module = compile_program(tmp_path, program, ["--compile-from=planned"])
    table = np.array(rows, np.uint64)
    module.run([table], like=[])

    table[-1, 2] ^= np.uint64(1)
    assert (
        "expected" in tegula("run", module.path, *module.input_flags([table]), exit_code=2).stderr
    )


@pytest.mark.parametrize(
    ("kind", "bits", "start", "stop", "step"),
    [
        ("", 8, -100, 127, 100),
        ("", 32, 5, -5, 1),
        ("", 64, 2**63 - 10, 2**63 - 1, 7),
        ("unsigned", 8, 100, 250, 60),
    ],
)
def test_counted_loops_that_swap_what_they_carry(tmp_path, kind, bits, start, stop, step):
    a, b = 1, 2
    for i in range(start, stop, step):
        a, b = (b + i % (1 << bits) % 256), a

    t = f"i{bits}"
    program = f"""
      func.func @main() {{
        %start = arith.constant {start} : {t}
        %stop = arith.constant {stop} : {t}
        %step = arith.constant {step} : {t}
        %one = arith.constant 1 : index
        %two = arith.constant 2 : index
        %mask = arith.constant 255 : index
        %r:2 = scf.for {kind} %i = %start to %stop step %step iter_args(%a = %one, %b = %two)
            -> (index, index) : {t} {{
          %wide = arith.index_castui %i : {t} to index
          %byte = arith.andi %wide, %mask : index
          %sum = arith.addi %b, %byte : index
          scf.yield %sum, %a : index, index
        }}
        %false = arith.constant false
        tg.check %false, "ended with {{0}} and {{1}}."(%r#0, %r#1)
        return
      }}"""
    module = compile_program(tmp_path, program, ["--compile-from=planned"])
    assert f"ended with {a} and {b}." in tegula("run", module.path, exit_code=2).stderr
