"""Sequences and optionals, also where the running program decides what they hold."""

import numpy as np
import pytest

from harness import tegula
from onnx_harness import check, failure, parse, refusal, save

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "last": np.int64(-1), "yes": np.bool_(True)}
AXES = {"first": np.int64([0]), "second": np.int64([1])}


@pytest.fixture
def normal(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


def model(text, **weights):
    return parse(text, **NUMBERS, **AXES, **weights)


def test_a_list_of_known_length_leaves_no_trace(tmp_path, normal):
    listed = model("""main (float[n, 2] x, float[3] v) => (float[?, ?] y, float[?] w, int64 count) {
        negated = Neg(x)
        pair = SequenceConstruct(x, v)
        three = SequenceInsert(pair, negated, last)
        w = SequenceAt(three, last)
        count = SequenceLength(three)
        two = SequenceErase(three)
        y = ConcatFromSequence <axis = -1> (two)
    }""")
    check(tmp_path, listed, [normal(4, 2), normal(3)], [normal(0, 2), normal(3)])
    graph = tegula("compile", save(tmp_path, listed), "--compile-to=graph", "-o", "-").stdout
    assert "insert_slice" not in graph
    assert "tensor<?x4xf32>" in graph


GROWING = """
    empty = SequenceEmpty()
    grown = Loop(count, yes, empty) <body = b (int64 i, bool c, old) => (bool on, new) {
        on = Identity(c)
        end = Unsqueeze(i, first)
        part = Slice(x, first, end, first)
        new = SequenceInsert(old, part)
    }>"""


def test_a_loop_collects_tensors_of_different_sizes(tmp_path, normal):
    collecting = model(f"""main (int64 count, int64 k, float[n, 3] x)
            => (float[?, 3] all, float[?, 3] picked, int64 length) {{ {GROWING}
        all = ConcatFromSequence <axis = 0> (grown)
        picked = SequenceAt(grown, k)
        length = SequenceLength(grown)
    }}""")
    calls = [(1, 0), (5, 3), (40, -2)]
    module = check(tmp_path, collecting, *([*np.int64(call), normal(30, 3)] for call in calls))
    assert "the sequence is empty" in failure(module, [*np.int64([0, 0]), normal(2, 3)])
    assert "position -3 is out of range for a sequence of 2" in failure(
        module, [*np.int64([2, -3]), normal(2, 3)]
    )

    # The first parts are empty, so their launches are skipped and leave their buffers unwritten.
    flags = module.input_flags([*np.int64([5, 3]), normal(9, 3)])
    assert "no fault" in tegula("verify", tmp_path / "model.onnx", *flags).stdout


def test_positions_that_come_from_data(tmp_path, normal):
    editing = model("""main (int64 i, int64 j, float[a] x, float[b] y, float[2] z)
            => (float[?] picked, float[?] all) {
        three = SequenceConstruct(x, y, z)
        picked = SequenceAt(three, j)
        negated = Neg(picked)
        four = SequenceInsert(three, negated, i)
        left = SequenceErase(four, j)
        all = ConcatFromSequence <axis = 0> (left)
    }""")
    pairs = [(0, 0), (3, 1), (-1, 2), (-3, -1), (2, -3)]
    check(tmp_path, editing, *([*np.int64(ij), normal(5), normal(1), normal(2)] for ij in pairs))


def test_a_queue_in_a_loop_and_a_branch(tmp_path, normal):
    """The body reads a sequence that is empty when it is first built."""
    queue = model(
        """main (float[t, 4] x) => (float[4, ?] kept) {
        rows = SplitToSequence <keepdims = 0> (x)
        count = SequenceLength(rows)
        empty = SequenceEmpty()
        queue = Loop(count, yes, empty) <body = b (int64 i, bool c, old) => (bool on, new) {
            on = Identity(c)
            row = SequenceAt(rows, i)
            length = SequenceLength(old)
            isFull = Greater(length, most)
            new = If(isFull) <
                then_branch = t () => (s) {
                    oldest = SequenceAt(old, zero)
                    sum = Add(oldest, row)
                    rest = SequenceErase(old, zero)
                    s = SequenceInsert(rest, sum)
                }, else_branch = e () => (s) { s = SequenceInsert(old, row) }>
        }>
        kept = ConcatFromSequence <axis = 1, new_axis = 1> (queue)
    }""",
        most=np.int64(2),
    )
    check(tmp_path, queue, *([normal(length, 4)] for length in (1, 3, 50)))


@pytest.mark.parametrize("width", ["n", "7", "600"])
@pytest.mark.parametrize("lengths", ["int64", "int64[k]", "int64[3]"])
def test_splitting_and_mapping(tmp_path, normal, width, lengths):
    mapping = model(f"""main (float[2, {width}] x, {lengths} lengths, float scale)
            => (float[2, ?] y, float[?] sums) {{
        parts = SplitToSequence <axis = -1> (x, lengths)
        scaled, totals = SequenceMap(parts, scale) <
                body = b (float[2, ?] part, float by) => (float[2, ?] out, float total) {{
            largest = ReduceMax(part)
            shifted = Sub(part, largest)
            out = Mul(shifted, by)
            total = ReduceSum <keepdims = 0> (out)
        }}>
        y = ConcatFromSequence <axis = 1> (scaled)
        sums = ConcatFromSequence <axis = 0, new_axis = 1> (totals)
    }}""")
    size = 7 if width == "n" else int(width)
    given = np.int64(2 if lengths == "int64" else [1, size - 3, 2])
    module = check(tmp_path, mapping, [normal(2, size), given, np.float32(3)])
    assert "SplitToSequence: the length" in failure(
        module, [normal(2, size), given - 2 * (given == 2), np.float32(3)]
    )


def test_unbinding_as_pytorch_writes_it(tmp_path, normal):
    unbinding = model("""main (float[n, 3] x) => (float[3] y) {
        rows = SplitToSequence <keepdims = 0> (x, one)
        y = SequenceAt(rows, last)
    }""")
    check(tmp_path, unbinding, [normal(4, 3)])


@pytest.mark.parametrize("size", [5, 300])
def test_cuts_that_are_changed(tmp_path, normal, size):
    changing = model(
        f"""main (float[{size}, 2] x, int64 i) => (float[?, 2] y) {{
        parts = SplitToSequence(x)
        fewer = SequenceErase(parts, i)
        more = SequenceInsert(fewer, x, one)
        y = ConcatFromSequence <axis = 0> (more)
    }}"""
    )
    check(tmp_path, changing, [normal(size, 2), np.int64(2)])


@pytest.mark.parametrize(
    ("kind", "wrap", "unwrap"),
    [
        ("float[?]", "Identity(x)", "Identity(got)"),
        ("seq(float[?])", "SequenceConstruct(x, x)", "ConcatFromSequence <axis = 0> (got)"),
    ],
)
def test_an_optional_that_a_loop_may_fill(tmp_path, normal, kind, wrap, unwrap):
    maybe = f"optional({kind})"
    filling = model(f"""main (int64 count, bool insists, float[n] x) => (bool has, float[?] y) {{
        none = Optional <type = {kind}> ()
        maybe = Loop(count, yes, none) <
                body = b (int64 i, bool c, {maybe} old) => (bool on, {maybe} new) {{
            on = Identity(c)
            isSecond = Equal(i, one)
            new = If(isSecond) <
                then_branch = t () => ({maybe} o) {{ value = {wrap}  o = Optional(value) }},
                else_branch = e () => ({maybe} o) {{ o = Identity(old) }}>
        }}>
        has = OptionalHasElement(maybe)
        reads = Or(has, insists)
        y = If(reads) <
            then_branch = t () => (float[?] z) {{ got = OptionalGetElement(maybe)  z = {unwrap} }},
            else_branch = e () => (float[?] z) {{ z = Neg(x) }}>
    }}""")
    calls = [[np.int64(count), np.bool_(False), normal(3)] for count in (1, 2, 4)]
    module = check(tmp_path, filling, *calls)
    assert "the optional is empty" in failure(module, [np.int64(1), np.bool_(True), normal(3)])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("s = SequenceConstruct(x, m)  y = SequenceAt(s, i)", "tensors of different ranks"),
        ("s = SequenceConstruct(x)  y = Neg(s)", "expected a tensor, got a sequence"),
        ("y = SequenceAt(x, i)", "expected a sequence, got a tensor"),
        ("y = SequenceConstruct(x)", "as an output of the model, got a sequence"),
        ("s = SequenceEmpty()  y = SequenceAt(s, i)", "the sequence is empty"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, one)", "position 1 is out of range"),
        ("s = SequenceEmpty()  t = SequenceInsert(s, i)  y = SequenceAt(t, i)", "cannot take"),
        (
            """e = SequenceEmpty()  s = Loop(i, yes, e) <body = b (n, c, old) => (on, new) {
                on = Identity(c)  z = Reshape(x, second)  new = SequenceInsert(old, z) }>
            y = SequenceAt(s, zero)""",
            "found unable to run: Reshape: cannot reshape 2 elements to 1",
        ),
        (
            """c = Equal(i, one)  y = If(c) <then_branch = t () => (z) { z = Neg(x) },
                else_branch = e () => (z) { z = SequenceConstruct(x) }>""",
            "a tensor on one path and a sequence on another",
        ),
    ],
)
def test_refusals(tmp_path, body, message):
    text = f"main (float[2] x, float[2, 2] m, int64 i) => (float[?] y) {{ {body} }}"
    assert message in refusal(tmp_path, model(text))
