"""Ops that compute each element of the result from the same element of their operands."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import sympy
import torch

from tegula._torch.builder import Operand, Tensor, broadcast_together, compare, elementwise
from tegula._torch.combine import MINIMUM, loop, reduce, widen
from tegula._torch.rules.table import Op, rule
from tegula._torch.spelling import UnsupportedError


def _is_real_float(x: Tensor) -> bool:
    return bool(x.dtype.is_floating_point)


def _rounding(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(name) if _is_real_float(x) else x


def _truncate(x: Tensor) -> Tensor:
    return (x < 0).select(x.apply("ceil"), x.apply("floor")) if _is_real_float(x) else x


def _sign(x: Tensor) -> Tensor:
    """Unlike StableHLO's, it is 0 for NaN."""
    if x.dtype == torch.bool:
        return x
    return x.apply("sign") if x.dtype.is_complex else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _sign_bit(x: Tensor) -> Tensor:
    if not _is_real_float(x):
        return x.to(torch.int64) < 0
    bits = {2: torch.int16, 4: torch.int32}.get(x.dtype.itemsize, torch.int64)
    return x.apply("bitcast_convert", bits) < 0


def _copy_sign(x: Tensor, sign: Tensor) -> Tensor:
    return _sign_bit(sign).select(-x.apply("abs"), x.apply("abs"))


def _power(x: Tensor, exponent: Tensor) -> Tensor:
    return x | ~exponent if x.dtype == torch.bool else x**exponent


def _nonzero_divisor(divisor: Tensor) -> Tensor:
    if not _is_real_float(divisor):
        divisor.builder.require(reduce(divisor.differs(0), MINIMUM), "integer division by zero")
    return divisor


def _floor_divide(x: Tensor, divisor: Tensor) -> Tensor:
    """As in Python, where `floor(x / divisor)` could be one too large."""
    if not _is_real_float(x):
        return x.floor_divide(_nonzero_divisor(divisor))
    remainder = x % divisor
    quotient = (x - remainder) / divisor
    is_over = remainder.differs(0) & ((remainder < 0) ^ (divisor < 0))
    whole = is_over.select(quotient - 1, quotient).apply("round_nearest_even")
    return divisor.equals(0).select(x / divisor, whole)


def _ignoring_nan(choose: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda x, y: x.is_nan().select(y, y.is_nan().select(x, choose(x, y)))


def _hypotenuse(x: Tensor, y: Tensor) -> Tensor:
    return elementwise("complex", x, y, dtype=x.dtype.to_complex()).apply("abs", x.dtype)


def _digamma(x: Tensor) -> Tensor:
    return x.equals(0).select(-1 / x, x.apply("chlo.digamma"))


def _with_poles(x: Tensor, value: Tensor, at_pole: float) -> Tensor:
    """PyTorch's sum of powers of x, x + 1... is infinite at a pole, and NaN at infinity."""
    is_pole = (x <= 0) & x.equals(x.apply("floor"))
    return is_pole.select(at_pole, x.equals(math.inf).select(math.nan, value))


def _zeta(power: Tensor, x: Tensor) -> Tensor:
    value = elementwise("chlo.zeta", power, x)
    value = (power.equals(math.inf) & (x > 1)).select(math.nan, value)
    return (power <= 1).select(value, _with_poles(x, value, math.inf))


def _common_divisor(x: Tensor, y: Tensor) -> Tensor:
    """Euclid's algorithm."""

    def step(x: Tensor, y: Tensor) -> list[Tensor]:
        return [y.equals(0).select(x, y), y.equals(0).select(y, x % y)]

    initial = broadcast_together([each.to(torch.int64).apply("abs") for each in (x, y)])
    return loop(initial, lambda _, y: [~reduce(y.equals(0), MINIMUM)], step)[0]


def _common_multiple(x: Tensor, y: Tensor) -> Tensor:
    """Where it overflows, it wraps as in C, which computes on at least 32 bits."""
    multiple = x.to(torch.int64) / _common_divisor(x, y).at_least(1) * y.to(torch.int64)
    return multiple.to(torch.promote_types(x.dtype, torch.int32)).apply("abs")


# Each takes its operands in the working type of the result. A string is the op of that name.
_FUNCTIONS: dict[str, str | Callable[..., Tensor]] = {
    "acos": "chlo.acos",
    "acosh": "chlo.acosh",
    "asin": "chlo.asin",
    "asinh": "chlo.asinh",
    "atan": "chlo.atan",
    "atan2": "atan2",
    "atanh": "chlo.atanh",
    "bitwise_and.*": "and",
    "bitwise_left_shift.* __lshift__.*": "shift_left",
    "bitwise_not": "not",
    "bitwise_or.*": "or",
    "bitwise_right_shift.* __rshift__.*": lambda x, amount: elementwise(
        "shift_right_arithmetic" if x.dtype.is_signed else "shift_right_logical", x, amount
    ),
    "bitwise_xor.*": "xor",
    "ceil": _rounding("ceil"),
    "copysign.*": _copy_sign,
    "cos": "cosine",
    "cosh": "chlo.cosh",
    "digamma": _digamma,
    "div.Tensor div.Scalar": "divide",
    "erf": "chlo.erf",
    "erfc": "chlo.erfc",
    "erfinv": "chlo.erf_inv",
    "exp": "exponential",
    "exp2": lambda x: elementwise("power", 2, x),
    "expm1": "exponential_minus_one",
    "floor": _rounding("floor"),
    "floor_divide.*": _floor_divide,
    "fmax": _ignoring_nan(Tensor.at_least),
    "fmin": _ignoring_nan(Tensor.at_most),
    "fmod.*": lambda x, divisor: x % _nonzero_divisor(divisor),
    "gcd": _common_divisor,
    "hardsigmoid": lambda x: (x + 3).at_least(0).at_most(6) / 6,
    "hardswish": lambda x: x * (x + 3).at_least(0).at_most(6) / 6,
    "hardtanh": lambda x, least, most: x.at_least(least).at_most(most),
    "hypot": _hypotenuse,
    "lcm": _common_multiple,
    "leaky_relu": lambda x, slope: (x > 0).select(x, x * slope),
    "lgamma": "chlo.lgamma",
    "log": "log",
    "log10": lambda x: _logarithm(x, 10),
    "log1p": "log_plus_one",
    "log2": lambda x: _logarithm(x, 2),
    "logical_and": "and",
    "logical_not": "not",
    "logical_or": "or",
    "logical_xor": "xor",
    "maximum": "maximum",
    "minimum": "minimum",
    "mul.Tensor mul.Scalar": "multiply",
    "neg": "negate",
    "pow.Tensor_Tensor pow.Scalar": _power,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: x.at_least(0),
    "remainder.*": lambda x, divisor: x.modulo(_nonzero_divisor(divisor)),
    "round": _rounding("round_nearest_even"),
    "rsqrt": "rsqrt",
    "sigmoid": "logistic",
    "sign sgn": _sign,
    "silu": lambda x: x * x.apply("logistic"),
    "sin": "sine",
    "sinh": "chlo.sinh",
    "special_i1e": "chlo.bessel_i1e",
    "special_zeta.*": _zeta,
    "sqrt": "sqrt",
    "tan": "tan",
    "tanh": "tanh",
    "trunc": _truncate,
}


def _logarithm(x: Tensor, base: int) -> Tensor:
    """Exact for a power of the base, since programs round such results down."""
    exact = x.to(torch.complex128 if x.dtype.is_complex else torch.float64)
    result = exact.apply("log") / math.log(base)
    if x.dtype != torch.float64:
        return result
    whole = result.apply("round_nearest_even")
    return elementwise("power", base, whole).equals(x).select(whole, result)


def _apply(function: str | Callable[..., Tensor], op: Op, *operands: Operand) -> Tensor:
    tensors = map(op.working, operands)
    return elementwise(function, *tensors) if isinstance(function, str) else function(*tensors)


for _names, _function in _FUNCTIONS.items():
    rule(_names)(functools.partial(_apply, _function))


def promoted_type(operands: Sequence[Operand]) -> torch.dtype:
    """PyTorch's rule: scalars, and then tensors of rank 0, count only if of a higher kind."""

    def stand_in(operand: Operand) -> object:
        if isinstance(operand, Tensor):
            return torch.empty((1,) * min(operand.rank, 1), dtype=operand.dtype, device="meta")
        if isinstance(operand, sympy.Expr):
            return 1 if operand.is_integer else 1.0
        return True if isinstance(operand, sympy.Basic) else operand

    return torch.result_type(*map(stand_in, operands))


def _compare(direction: str, op: Op, *operands: Operand) -> Tensor:
    dtype = promoted_type(operands)
    return compare(direction, *(op.builder.tensor(operand, dtype) for operand in operands))


for _direction in ("EQ", "NE", "LT", "LE", "GT", "GE"):
    rule(f"{_direction.lower()}.*")(functools.partial(_compare, _direction))


def _part(name: str, x: Tensor) -> Tensor:
    return x.apply(name, x.dtype.to_real())


def _is_infinite(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return _is_infinite(_part("real", x)) | _is_infinite(_part("imag", x))
    return widen(x).apply("abs").equals(math.inf) if _is_real_float(x) else x.is_nan()


def _angle(x: Tensor) -> Tensor:
    if x.dtype.is_complex:
        return elementwise("atan2", _part("imag", x), _part("real", x))
    x = x.to(torch.float64)
    return x.is_nan().select(x, (x < 0).to(x.dtype) * math.pi)


# Each takes its operands as they are.
_ON_GIVEN_TYPES: dict[str, Callable[..., Tensor]] = {
    "abs": lambda x: _part("abs", x) if x.dtype.is_signed else x,
    "angle": _angle,
    "complex": lambda x, y: elementwise("complex", x, y, dtype=x.dtype.to_complex()),
    "_conj _conj_physical": lambda x: x.apply("chlo.conj") if x.dtype.is_complex else x,
    "_neg_view": operator.neg,
    "isinf": _is_infinite,
    "isnan": Tensor.is_nan,
    "signbit": _sign_bit,
}

for _names, _function in _ON_GIVEN_TYPES.items():
    rule(_names)(lambda _, *operands, function=_function: function(*operands))


def _scaled(op: Op, operand: Operand, factor: Operand) -> Tensor:
    return op.working(operand) if factor == 1 else op.working(operand) * factor


@rule("add.Tensor add.Scalar")
def _add(op: Op, x: Operand, y: Operand, alpha: Operand) -> Tensor:
    return op.working(x) + _scaled(op, y, alpha)


@rule("sub.Tensor sub.Scalar")
def _subtract(op: Op, x: Operand, y: Operand, alpha: Operand) -> Tensor:
    return op.working(x) - _scaled(op, y, alpha)


@rule("rsub.Tensor rsub.Scalar")
def _subtract_from(op: Op, x: Operand, y: Operand, alpha: Operand) -> Tensor:
    return _subtract(op, y, x, alpha)


@rule("div.Tensor_mode div.Scalar_mode")
def _divide(op: Op, x: Operand, y: Operand, rounding_mode: str | None) -> Tensor:
    dividend, divisor = op.working(x), op.working(y)
    if rounding_mode == "floor":
        return _floor_divide(dividend, divisor)
    if rounding_mode == "trunc":
        return _truncate((dividend / _nonzero_divisor(divisor)).to(op.dtype))
    return dividend / divisor


@rule("pow.Tensor_Scalar")
def _raise(op: Op, x: Tensor, exponent: Operand) -> Tensor:
    x = op.working(x)
    if not (x.dtype.is_floating_point or x.dtype.is_complex):
        op.builder.require(sympy.Ge(exponent * 1, 0), "an integer cannot have a negative power")
    if exponent in (0.5, -0.5):
        return x.apply("sqrt" if exponent == 0.5 else "rsqrt")
    return x * x if exponent == 2 else _power(x, op.working(exponent))


@rule("round.decimals")
def _round(op: Op, x: Tensor, decimals: int) -> Tensor:
    x, scale = op.working(x), 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / scale).apply("round_nearest_even") * scale
    return (x * scale).apply("round_nearest_even") / scale


@rule("gelu")
def _gelu(op: Op, x: Tensor, approximate: str) -> Tensor:
    x = op.working(x)
    if approximate == "tanh":
        inner = math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))
        return x * (0.5 * (1 + inner.apply("tanh")))
    return 0.5 * x * (1 + (x * math.sqrt(0.5)).apply("chlo.erf"))


@rule("clamp clamp.Tensor")
def _clamp(op: Op, x: Tensor, least: "Operand | None", most: "Operand | None") -> Tensor:
    x = op.exact(x) if least is None else op.exact(x).at_least(op.fitting(least))
    return x if most is None else x.at_most(op.fitting(most))


@rule("where.self")
def _where(op: Op, condition: Operand, if_true: Operand, if_false: Operand) -> Tensor:
    return op.builder.tensor(condition, torch.bool).select(op.exact(if_true), op.exact(if_false))


@rule("masked_fill.*")
def _masked_fill(op: Op, x: Tensor, mask: Tensor, value: Operand) -> Tensor:
    return _where(op, mask, op.fitting(value), x)


@rule("polygamma")
def _polygamma(op: Op, order: int, x: Tensor) -> Tensor:
    x = op.working(x)
    if order == 0:
        return _digamma(x)
    if order > 1:
        at_pole = (-1) ** (order + 1) * math.inf
        return _with_poles(x, elementwise("chlo.polygamma", order, x), at_pole)

    # PyTorch reflects with a rounded sine, so that the poles below 0 are large and finite.
    value = elementwise("chlo.polygamma", 1, (x < 0.5).select(1 - x, x))
    sine = (x * math.pi).apply("sine")
    return (x < 0.5).select(math.pi**2 / (sine * sine) - value, value)


@rule("polar")
def _polar(op: Op, radius: Tensor, angle: Tensor) -> Tensor:
    parts = (radius * angle.apply(name) for name in ("cosine", "sine"))
    return elementwise("complex", *parts, dtype=op.dtype)


@rule("nextafter")
def _next_after(op: Op, x: Tensor, towards: Tensor) -> Tensor:
    return elementwise("chlo.next_after", op.exact(x), op.exact(towards))


@rule("frexp.Tensor")
def _fraction_and_exponent(op: Op, x: Tensor) -> list[Tensor]:
    """From the bits of a float64, which is first scaled if it is subnormal."""
    x = x.to(torch.float64)
    is_small = x.apply("abs") < 2.0**-1022
    bits = is_small.select(x * 2.0**64, x).apply("bitcast_convert", torch.int64)
    field = bits & (0x7FF << 52)
    fraction = (bits - field + (1022 << 52)).apply("bitcast_convert", torch.float64)
    exponent = field / 2**52 - 1022 - is_small.to(torch.int64) * 64
    is_plain = x.differs(0) & x.apply("is_finite", torch.bool)
    return [is_plain.select(fraction, x), is_plain.select(exponent, 0)]


@rule("native_dropout")
def _dropout(op: Op, x: Tensor, probability: float, is_training: bool | None) -> list[Tensor]:
    if is_training is not False and probability != 0:
        raise UnsupportedError("dropout is for training; call the module's eval() first")
    return [x, op.builder.full(x.shape, True, torch.bool)]
