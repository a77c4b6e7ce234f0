"""The operations that random programs are made of. Each adds a line or a few to a Builder."""

import math

import jax

from random_program import NoFitError, is_wide_float, kind_of, names_in

NUMBERS = "iufc"
REALS = "iuf"


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def part_of(b, size):
    """A size no larger than the one given, which may be symbolic."""
    return b.randint(min(size, 1), size) if isinstance(size, int) else b.choice([1, size])


# Elementwise


def arithmetic(b):
    x = b.pick(NUMBERS)
    operands = b.sample([x, b.like(x.shape, x.dtype, broadcast=True)], 2)
    b.compute(f"{operands[0]} {b.choice('++-*')} {operands[1]}")


def piecewise(b):
    x = b.pick(REALS)
    y = b.like(x.shape, x.dtype, broadcast=True)
    forms = [f"jnp.maximum({x}, {y})", f"jnp.minimum({y}, {x})", f"jnp.clip({x}, 1, 3)"]
    b.compute(b.choice([*forms, f"abs({x})", f"-{x}", f"{x} * 2 + 1", f"jnp.square({x})"]))


def smooth(b):
    x = b.pick("f")
    if not is_wide_float(x.dtype):
        raise NoFitError
    forms = ["jnp.tanh(_)", "jnp.exp(-abs(_))", "jnp.sin(_)", "jnp.log1p(abs(_))", "_ / 7"]
    forms += ["jax.nn.gelu(_)", "jax.nn.sigmoid(_)", "lax.erf(_)", "lax.rsqrt(_ * _ + 1)"]
    b.compute(b.choice(forms).replace("_", x.name), rounds=True)


def bitwise(b):
    x = b.pick("iu")
    y = b.like(x.shape, x.dtype)
    binary = ["bitwise_and", "bitwise_or", "bitwise_xor", "div", "rem", "shift_left"]
    binary += ["shift_right_logical", "shift_right_arithmetic"]
    unary = ["bitwise_not", "population_count", "clz", "sign"]
    name = b.choice(binary + unary)
    b.compute(f"lax.{name}({x})" if name in unary else f"lax.{name}({x}, {y})")


def compare(b):
    x = b.pick("biuf", exact=True)
    y = b.like(x.shape, x.dtype, exact=True, broadcast=True)
    return b.compute(f"{x} {b.choice(['<', '<=', '==', '!=', '>', '>='])} {y}")


def select(b):
    x = b.pick()
    condition = b.like(x.shape, bool, broadcast=True)
    b.compute(f"jnp.where({condition}, {x}, {b.like(x.shape, x.dtype, broadcast=True)})")


def mask_triangle(b):
    b.compute(f"jnp.{b.choice(['tril', 'triu'])}({b.pick(NUMBERS, rank=2)}, {b.randint(-1, 1)})")


def convert(b):
    x, dtype = b.pick(), b.choice(b.dtypes)
    operand = f"{x}.{b.choice(['real', 'imag'])}" if x.dtype.kind == "c" else x
    if not x.exact and dtype.itemsize > x.dtype.itemsize // (1 + (x.dtype.kind == "c")):
        raise NoFitError  # The result would look more precise than it is.
    b.compute(f"{operand}.astype(jnp.{dtype.name})")


def add_iota(b):
    x = b.pick(REALS, rank=1)
    iota = b.compute(f"lax.broadcasted_iota(jnp.{x.dtype.name}, {x.shape}, {b.axis(x)})")
    b.compute(f"{x} - {iota}")


# Moving elements


def transpose(b):
    x = b.pick(rank=2)
    b.compute(f"{x}.transpose({b.sample(range(x.rank), x.rank)})")


def reshape(b):
    """Regroups the factors of a shape, in their order or in another."""
    x = b.pick()
    factors = []
    for size in x.shape:
        divisors = [d for d in range(2, size) if size % d == 0] if isinstance(size, int) else []
        divisor = b.choice(divisors) if divisors and b.chance(0.6) else None
        factors += [divisor, size // divisor] if divisor else [size]
    if b.chance(0.2):
        b.shuffle(factors)

    shape = []
    for factor in factors:
        if shape and b.chance(0.4):
            shape[-1] *= factor
        else:
            shape.append(factor)
    if b.chance(0.25):
        shape.insert(b.randint(0, len(shape)), 1)
    b.compute(f"{x}.reshape({shape})")


def broadcast(b):
    x = b.pick()
    axis = b.randint(0, x.rank)
    shape = [b.size() if size == 1 else size for size in (*x.shape[:axis], 1, *x.shape[axis:])]
    b.compute(f"lax.broadcast_in_dim({x}, {shape}, {[i for i in range(len(shape)) if i != axis]})")


def static_slice(b):
    x = b.pick(rank=1)

    def cut(size):
        if b.chance(0.4):
            return ":"
        if not isinstance(size, int):
            return b.choice(["1:", ":1", ":-1", "-1:"])
        length = part_of(b, size)
        start = b.randint(0, size - length)
        return f"{start}:{start + length}:{b.choice([1, 1, 1, 2, 3])}"

    b.compute(f"{x}[{', '.join(map(cut, x.shape))}]")


def concatenate(b):
    x = b.pick(rank=1)
    axis = b.axis(x)
    sizes = [b.choice([x.shape[axis], b.size()]) for _ in range(b.choice([1, 1, 2, 3]))]
    parts = [x] + [b.like(replaced(x.shape, axis, size), x.dtype) for size in sizes]
    b.compute(f"jnp.concatenate({b.sample(parts, len(parts))}, {axis})")


def reverse(b):
    x = b.pick(rank=1)
    b.compute(f"lax.rev({x}, {b.sample(range(x.rank), b.randint(1, x.rank))})")


def pad(b):
    x = b.pick(rank=1)
    edges = [0, 0, 0, 1, 3, -1]
    padding = [(b.choice(edges), b.choice(edges), b.choice([0, 0, 0, 1, 2])) for _ in x.shape]
    b.compute(f"lax.pad({x}, {b.like((), x.dtype)}, {padding})")


def starts(b, shape):
    return [
        b.source((), "int32", below=size) if b.chance(0.5) else "jnp.int32(0)" for size in shape
    ]


def dynamic_slice(b):
    x = b.pick(rank=1)
    sizes = [part_of(b, size) for size in x.shape]
    b.compute(f"lax.dynamic_slice({x}, [{', '.join(map(str, starts(b, x.shape)))}], {sizes})")


def update_slice(b):
    x = b.pick(rank=1)
    update = b.like([b.choice([size, part_of(b, size)]) for size in x.shape], x.dtype)
    b.compute(
        f"lax.dynamic_update_slice({x}, {update}, [{', '.join(map(str, starts(b, x.shape)))}])"
    )


def gather(b):
    x = b.pick(rank=1)
    axis = b.axis(x)
    if b.chance(0.6):
        function, shape = "take", b.shape(b.randint(0, 2))
    else:
        function, shape = "take_along_axis", replaced(x.shape, axis, b.size())
    indices = b.source(shape, "int32", below=x.shape[axis])
    b.compute(f"jnp.{function}({x}, {indices}, {axis}, mode='clip')")


def scatter(b):
    x = b.pick(REALS, rank=1)
    axis, count = b.axis(x), b.size()
    indices = b.source([count], "int32", below=x.shape[axis])
    updates = b.like(replaced(x.shape, axis, count), x.dtype)
    b.compute(
        f"{x}.at[{':, ' * axis}{indices}].{b.choice(['add', 'add', 'max', 'min'])}({updates})"
    )


def move_windows(b):
    """Gathers or scatters boxes, at starts along any of the axes."""
    x = b.pick(REALS, rank=1)
    axes = tuple(b.sample(range(x.rank), b.randint(1, x.rank)))
    box, count = tuple(part_of(b, size) for size in x.shape), b.size()
    corners = b.source((count, len(axes)), "int32", below=x.shape[axes[0]])
    numbers = tuple(range(1, x.rank + 1)), (), axes
    if b.chance(0.5):
        numbers = f"lax.GatherDimensionNumbers{numbers}"
        b.compute(f"lax.gather({x}, {corners}, {numbers}, {box}, mode='clip')")
    else:
        updates, numbers = b.like((count, *box), x.dtype), f"lax.ScatterDimensionNumbers{numbers}"
        b.compute(f"lax.scatter_add({x}, {corners}, {updates}, {numbers}, mode='clip')")


def sort(b):
    x = b.pick(REALS, rank=1)
    axis = b.axis(x)
    forms = [f"jnp.sort({x}, {axis})", f"lax.top_k({x}, {part_of(b, x.shape[-1])})[0]"]
    if x.exact:
        forms.append(f"jnp.argsort({x}, {axis}, descending={b.chance(0.5)})")
    b.compute(b.choice(forms))


# Combining elements


def reduce(b):
    x = b.pick("biufc", rank=1)
    axes = tuple(b.sample(range(x.rank), b.randint(1, x.rank) if b.chance(0.3) else 1))
    names = {"b": ["any", "all", "sum"], "c": ["sum"]}.get(
        x.dtype.kind, ["sum", "sum", "max", "min"]
    )
    b.compute(f"{x}.{b.choice(names)}({axes}, keepdims={b.chance(0.5)})")


def arg_extreme(b):
    x = b.pick(REALS, rank=1, exact=True)
    b.compute(f"{x}.{b.choice(['argmax', 'argmin'])}({b.axis(x)})")


def normalize(b):
    """Reductions whose results are spread over their rows again."""
    x = b.pick("f", rank=1)
    axis = b.choice([-1, b.axis(x)])
    over = f"{axis}, keepdims=True"
    if b.chance(0.3) or not is_wide_float(x.dtype):
        b.compute(f"{x} - {x}.max({over})")
        return
    standardize = f"({x} - {x}.mean({over})) * lax.rsqrt({x}.var({over}) + 1)"
    b.compute(b.choice([f"jax.nn.softmax({x}, {axis})", standardize]), rounds=True)


def matmul(b):
    x = b.pick(NUMBERS, rank=1)
    if b.chance(0.5):
        b.compute(f"{x} @ {b.like((x.shape[-1], b.size()), x.dtype)}")
    else:
        b.compute(f"{x} @ {b.like((b.size(), x.shape[-1]), x.dtype)}.T")


def quantized_matmul(b):
    """Narrow weights, widened and scaled for each column or each row."""
    x = b.pick("f", rank=1)
    shape = (x.shape[-1], b.size())
    weights = b.source(shape, b.choice(["int8", "int4", "bfloat16", "float16"]))
    scales = b.source(b.choice([(1, shape[1]), (shape[0], 1)]), x.dtype)
    b.compute(f"{x} @ ({weights}.astype({x}.dtype) * {scales})")


def attend(b):
    query = b.pick("f", rank=2)
    if not is_wide_float(query.dtype):
        raise NoFitError
    length = b.choice([query.shape[-2], b.size()])
    batch = [b.choice([size, size, 1]) for size in query.shape[:-2]]
    keys = b.like((*batch, length, query.shape[-1]), query.dtype)
    values = b.like((*batch, length, b.choice([query.shape[-1], b.size()])), query.dtype)

    scores = b.choice([f"{query} @ {keys}.mT / 64", f"({query} / 64) @ {keys}.mT"])
    shape = (query.shape[-2], length)
    if b.chance(0.4):
        visible = f"jnp.tri(*{shape}, {b.randint(-1, 2)}, dtype=bool)"
        scores = f"jnp.where({visible}, {scores}, {b.choice([-1e9, -3e38])})"
    elif b.chance(0.4):
        scores = f"jnp.where({b.like(shape, bool, broadcast=True)}, {scores}, -1e9)"
    elif b.chance(0.5):
        scores = f"{scores} + {b.like(shape, query.dtype, broadcast=True)}"
    b.compute(f"jax.nn.softmax({scores}) @ {values}", rounds=True)


def contract(b):
    """dot_general, with its batch, summed and free axes anywhere."""
    x = b.pick(NUMBERS)
    shared = b.sample(range(x.rank), b.randint(0, x.rank))
    batch_count = b.randint(0, max(len(shared) - b.chance(0.9), 0))

    rank = len(shared) + b.choice([0, 1, 1, 1, 2])
    places, shape = b.sample(range(rank), len(shared)), list(b.shape(rank))
    for axis, place in zip(shared, places, strict=True):
        shape[place] = x.shape[axis]

    sides = [(x, shared), (b.like(shape, x.dtype), places)]
    (left, left_axes), (right, right_axes) = b.sample(sides, 2)
    summed = (left_axes[batch_count:], right_axes[batch_count:])
    batch = (left_axes[:batch_count], right_axes[:batch_count])
    wide = "float32" if kind_of(x.dtype) == "f" else f"{'u' * (x.dtype.kind == 'u')}int32"
    widen = f", preferred_element_type='{wide}'" if x.dtype.itemsize < 4 and b.chance(0.5) else ""
    b.compute(f"lax.dot_general({left}, {right}, {summed, batch}{widen})")


def convolve(b):
    x = b.pick("f", rank=3)
    spatial = "DHW"[: x.rank - 2]
    layout = b.choice([f"N{spatial}C", f"NC{spatial}"])
    channels = x.shape[layout.index("C")]
    if not isinstance(channels, int) or math.prod(b.concrete(x.shape)) == 0:
        raise NoFitError

    groups = b.choice([1, 1, *(d for d in (2, 3, channels) if channels % d == 0)])
    window = [b.randint(1, 3) for _ in spatial]
    weights = b.source([*window, channels // groups, groups * b.randint(1, 5)], x.dtype)
    strides, spread, dilation = ([b.choice([1, 1, 1, 2]) for _ in spatial] for _ in range(3))
    padding = [(b.randint(0, 2), b.randint(0, 2)) for _ in spatial]
    b.compute(
        f"lax.conv_general_dilated({x}, {weights}, {strides}, {padding}, {spread}, {dilation}, "
        f"{layout, f'{spatial}IO', layout}, {groups})"
    )


def convolution_layer(b):
    """The forms that networks use, which have fast paths. Some of those round."""
    images = [value for value in b.values if value.rank == 4 and value.dtype == "float32"]
    x = images[-1] if images else b.source((b.randint(1, 2), *b.shape(3)), "float32")
    layout = b.choice(["NHWC", "NHWC", "NCHW"])
    channels, size = x.shape[layout.index("C")], b.choice([1, 3, 3, 3, 5])
    if channels == 0:
        raise NoFitError
    groups, features = (channels, channels) if b.chance(0.2) else (1, b.size())

    weights = b.source((size, size, channels // groups, features), x.dtype, constant=0.8)
    scale = 1.5 * size * math.sqrt(channels // groups)
    strides, padding = [b.choice([1, 1, 1, 2])] * 2, b.choice(["SAME", "SAME", "VALID"])
    b.compute(
        f"lax.conv_general_dilated({x}, {weights} / {scale:.0f}, {strides}, {padding!r}, "
        f"None, None, {layout, 'HWIO', layout}, {groups})",
        rounds=True,
    )


def pool(b):
    x = b.pick("f", rank=1)
    window, strides = ([b.choice([1, 1, 2, 3]) for _ in x.shape] for _ in range(2))
    combine = b.choice(["0.0, lax.add", "-jnp.inf, lax.max"])
    b.compute(
        f"lax.reduce_window({x}, {combine}, {window}, {strides}, {b.choice(['SAME', 'VALID'])!r})"
    )


def accumulate(b):
    x = b.pick(REALS, rank=1)
    b.compute(f"lax.{b.choice(['cumsum', 'cummax', 'cummin'])}({x}, {b.axis(x)}, {b.chance(0.3)})")


def fourier(b):
    x = b.pick("fc", rank=1)
    axis = b.axis(x)
    # JAX cannot export a transform of symbolic length.
    if not is_wide_float(x.dtype) or not isinstance(x.shape[axis], int):
        raise NoFitError
    name = b.choice(["fft", "ifft", "irfft" if x.dtype.kind == "c" else "rfft"])
    if name == "rfft" and x.shape[axis] == 0:
        raise NoFitError  # JAX lowers this to an invalid program.
    b.compute(f"jnp.fft.{name}({x}, axis={axis}, norm='ortho')", rounds=True)


def gradient(b):
    """Pulls back through a linear operation, which turns it into its transpose."""
    b.choice([convolve, convolve, contract, gather, static_slice, pad, broadcast, move_windows])(b)
    y = b.values[-1]
    x = b.choice([value for value in b.values if value.name in names_in(y.definition)])
    if not (is_wide_float(x.dtype) and is_wide_float(y.dtype)):
        raise NoFitError
    b.compute(f"jax.vjp(lambda {x}: {y.definition}, {x})[1]({b.like(y.shape, y.dtype)})[0]")


# Control flow


def loop(b):
    """Carried values that swap, pass through or read their own past invite wrong reuse."""
    x = b.pick(NUMBERS, rank=1)
    y, axis = b.like(x.shape, x.dtype), b.axis(x)
    bodies = ["(c[1], c[0])", "(c[0] + c[1], c[0])", "(c[0], c[1] - c[0])", "(c[1], c[1])"]
    bodies += [f"(jnp.flip(c[0], {axis}) + c[1], {x})", f"(jnp.roll(c[0], 1, {axis}), -c[1])"]
    bodies += ["(c[0].at[i].set(c[0][0] + c[1][i]), c[0])", "(c[0].at[i].add(1), c[1] + c[0])"]
    count = b.choice([0, 1, 2, 3, b.source((), "int32", below=2)])
    combine = b.choice(["p", "q", "p - q"])
    b.compute(
        f"(lambda p, q: {combine})(*lax.fori_loop(jnp.int32(0), jnp.int32({count}), "
        f"lambda i, c: {b.choice(bodies)}, ({x}, {y})))"
    )


def scan(b):
    x = b.pick(NUMBERS, rank=1)
    length = x.shape[0]
    if not isinstance(length, int) and jax.core.max_dim(length, 1) != length:
        raise NoFitError  # JAX exports no scan that may or may not be empty.
    first, body = b.like(x.shape[1:], x.dtype), b.choice(["(c + r, c)", "(r, c - r)", "(c, c * r)"])
    b.compute(
        f"lax.scan(lambda c, r: {body}, {first}, {x}, reverse={b.chance(0.3)})[{b.randint(0, 1)}]"
    )


def branch(b):
    x = b.pick(NUMBERS)
    y = b.like(x.shape, x.dtype)
    forms = [f"{x}", f"{y}", f"{x} + {y}", f"jnp.flip({x})", f"jnp.ones_like({x})"]
    cases = ", ".join(f"lambda: {form}" for form in b.sample(forms, b.randint(2, 3)))
    b.compute(f"lax.switch({b.source((), 'int32', below=2)}, [{cases}])")


# Each operation's weight. These are the ones that fusion has to see through.
FUSIBLE = {
    arithmetic: 6,
    piecewise: 2,
    smooth: 2,
    mask_triangle: 1,
    transpose: 4,
    reshape: 5,
    broadcast: 2,
    static_slice: 3,
    concatenate: 2,
    reduce: 3,
    normalize: 3,
    matmul: 3,
    contract: 3,
    quantized_matmul: 1,
    attend: 1,
}

EVERYTHING = {
    **dict.fromkeys(FUSIBLE, 1),
    **dict.fromkeys([bitwise, compare, select, add_iota, reverse, pad, dynamic_slice], 1),
    **dict.fromkeys([update_slice, gather, scatter, sort, arg_extreme, convolve, pool], 1),
    **dict.fromkeys([move_windows, accumulate, fourier, gradient, loop, scan, branch], 1),
    arithmetic: 3,
    convert: 3,
}

CONVOLUTIONS = {
    **dict.fromkeys([convolve, pool, pad, concatenate, transpose, normalize, smooth], 1),
    **dict.fromkeys([arithmetic, piecewise], 3),
    convolution_layer: 8,
}

# Writes in place, among the views and loops that may still need the old contents.
ALIASING = {
    **dict.fromkeys([transpose, reshape, static_slice, concatenate, reverse, dynamic_slice], 1),
    **dict.fromkeys([arithmetic, scatter, scan, branch], 2),
    **dict.fromkeys([update_slice, loop], 4),
}
