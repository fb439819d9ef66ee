"""ATen's elementwise operations as CUDA expressions.

Indexes are int64, which is slow on a GPU. So each integer carries the range of its values, and is
computed in 32 bits wherever that gives the same result. Floats of 16 bits are computed in 32, as
under `torch.compile`, and rounded only by a conversion.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch

Range = tuple[int, int]  # both ends included

_INT32: Range = (-(2**31), 2**31 - 1)
_INT64: Range = (-(2**63), 2**63 - 1)
_EXACT_IN_FLOAT: Range = (256 - 2**24, 2**24 - 256)  # with room for key.offset


@dataclass(frozen=True)
class Value:
    text: str
    type: str  # bool, int, i64, float or double
    range: Range = _INT64
    # If it is the key, or minus the key, plus other terms: its value at key.base, and that sign.
    base: tuple[str, str] | None = None
    as_float: str | None = None  # the same number, without converting an integer for each score

    def cast(self, to: str) -> str:
        if to == "float" and self.as_float:
            return self.as_float
        return self.text if to == self.type else f"{to}({self.text})"


SCORE = Value("score.value()", "float")


def holds(outer: Range, inner: Range) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def key_value(limits: Range) -> Value:
    return _with_base(Value("key.index", "int", limits), "key.base", "+")


def _with_base(value: Value, base: str, sign: str) -> Value:
    if not holds(_EXACT_IN_FLOAT, value.range):
        return value
    return replace(value, base=(base, sign), as_float=f"(float({base}) {sign} float(key.offset))")


def _following_the_key(name: str, operands: list[Value], result: Value) -> Value:
    """A position's bias takes one addition for each score, in the place of a slow conversion."""
    if result.type != "int" or any(each.type != "int" for each in operands):
        return result
    first, last = operands[0], operands[-1]
    if name == "abs" and first.as_float:
        return replace(result, as_float=f"fabs({first.as_float})")
    if name not in ("add", "sub"):
        return result
    symbol = "+" if name == "add" else "-"
    if first.base:
        return _with_base(result, f"({first.base[0]} {symbol} {last.text})", first.base[1])
    if last.base:
        sign = "+" if symbol == last.base[1] else "-"
        return _with_base(result, f"({first.text} {symbol} {last.base[0]})", sign)
    return result


def integer_type(*ranges: Range) -> str:
    return "int" if all(holds(_INT32, each) for each in ranges) else "i64"


def float_type(dtype: torch.dtype) -> str:
    return "double" if dtype == torch.float64 else "float"


def range_of(dtype: torch.dtype) -> Range:
    return (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)


HALVES = {torch.bfloat16: "Half::bf16", torch.float16: "Half::fp16"}
STORED_AS = {
    torch.bool: "u8",
    torch.uint8: "u8",
    torch.int8: "signed char",
    torch.int16: "short",
    torch.int32: "int",
    torch.int64: "i64",
    torch.bfloat16: "u16",
    torch.float16: "u16",
    torch.float32: "float",
    torch.float64: "double",
}


def converted(value: Value, dtype: torch.dtype) -> Value:
    """To the type that holds `dtype`. An integer that does not fit wraps around."""
    if dtype.is_floating_point:
        return Value(value.cast(float_type(dtype)), float_type(dtype))
    if dtype == torch.bool:
        return Value(value.cast("bool"), "bool", (0, 1))
    limits = range_of(dtype)
    if value.type not in ("float", "double") and holds(limits, value.range):
        kind = integer_type(value.range)
        return value if kind == value.type else Value(value.cast(kind), kind, value.range)
    kind = integer_type(limits)
    return Value(f"{kind}(static_cast<{STORED_AS[dtype]}>({value.cast('i64')}))", kind, limits)


_LIBRARY = (
    "acos acosh asin asinh atan atanh ceil cos cosh erf erfc exp exp2 expm1 floor log log10 log1p "
    "log2 rsqrt sin sinh sqrt tan trunc"
)
_ANY_NUMBER = {
    "maximum": "greatest({0}, {1})",
    "minimum": "least({0}, {1})",
    "sign": "({0} > 0) - ({0} < 0)",
}
_FLOATS = {
    **_ANY_NUMBER,
    **{name: name + "({0})" for name in _LIBRARY.split()},
    **{name: name + "({0}, {1})" for name in ("atan2", "copysign", "fmod", "hypot", "pow")},
    "abs": "fabs({0})",
    "add": "{0} + {1}",
    "div": "{0} / {1}",
    "floor_divide": "float_floor_quotient({0}, {1})",
    "mul": "{0} * {1}",
    "neg": "-{0}",
    "reciprocal": "1 / {0}",
    "remainder": "with_sign_of(fmod({0}, {1}), {1})",
    "round": "rint({0})",
    "sigmoid": "1 / (1 + exp(-{0}))",
    "sub": "{0} - {1}",
    "tanh": "hyperbolic_tangent({0})",
    "trunc_divide": "trunc({0} / {1})",
}


def _at_corners(function: Callable[..., int]) -> Callable[..., Range]:
    def bounds(*ranges: Range) -> Range:
        values = [function(*corner) for corner in itertools.product(*ranges)]
        return min(values), max(values)

    return bounds


def _magnitude(a: Range) -> int:
    return max(-a[0], a[1])


def _quotient(a: Range, b: Range) -> Range:
    if a[0] >= 0 and b[0] > 0:
        return a[0] // b[1], a[1] // b[0]
    return -_magnitude(a), _magnitude(a)


def _remainder(a: Range, b: Range) -> Range:
    # The least number over -1 overflows, and so takes the whole operation to 64 bits.
    return (0, b[1]) if b[0] > 0 else (-_magnitude(b), max(_magnitude(a), _magnitude(b)))


def _bits(*ranges: Range) -> Range:
    limit = 1 << max(max(~low, high, 0).bit_length() for low, high in ranges)
    return -limit if any(low < 0 for low, _ in ranges) else 0, limit - 1


# Each has its expression, and its result's range. Signed overflow is undefined in C++, so those
# that can overflow are unsigned.
_INTEGERS: dict[str, tuple[str, Callable[..., Range]]] = {
    **{name: ("{0}", lambda a: a) for name in ("ceil", "floor", "round", "trunc")},
    "abs": ("{0} < 0 ? -{u}({0}) : {u}({0})", lambda a: (0, _magnitude(a))),
    "add": ("{u}({0}) + {u}({1})", _at_corners(int.__add__)),
    "bitwise_and": ("{0} & {1}", _bits),
    "bitwise_left_shift": ("shifted_left({0}, {1})", lambda *_: _INT64),
    "bitwise_not": ("~{0}", _at_corners(int.__invert__)),
    "bitwise_or": ("{0} | {1}", _bits),
    "bitwise_right_shift": ("shifted_right({0}, {1})", lambda a, _: _bits(a)),
    "bitwise_xor": ("{0} ^ {1}", _bits),
    "floor_divide": ("floor_quotient({0}, {1})", _quotient),
    "fmod": ("{0} % {1}", lambda a, _: (min(a[0], 0), _magnitude(a))),
    "maximum": (_ANY_NUMBER["maximum"], _at_corners(max)),
    "minimum": (_ANY_NUMBER["minimum"], _at_corners(min)),
    "mul": ("{u}({0}) * {u}({1})", _at_corners(int.__mul__)),
    "neg": ("-{u}({0})", _at_corners(int.__neg__)),
    "pow": ("integer_power({0}, {1})", lambda *_: _INT64),
    "remainder": ("with_sign_of({0} % {1}, {1})", _remainder),
    "sign": (_ANY_NUMBER["sign"], lambda _: (-1, 1)),
    "sub": ("{u}({0}) - {u}({1})", _at_corners(int.__sub__)),
    "trunc_divide": ("{0} / {1}", _quotient),
}
# With no negative operand, division needs no mending, and a power of 2 is a shift.
_NATURALS = {"floor_divide": "{u}({0}) / {u}({1})", "remainder": "{u}({0}) % {u}({1})"}

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {
    "logical_and": "{0} && {1}",
    "logical_not": "!{0}",
    "logical_or": "{0} || {1}",
    "logical_xor": "{0} != {1}",
}
_OF_BOOLS = {"bitwise_and": " & ", "bitwise_or": " | ", "bitwise_xor": " != "}
_TESTS = {"isnan": "{0} != {0}", "isinf": "isinf({0})"}

NAMES = frozenset((*_FLOATS, *_INTEGERS, *COMPARISONS, *_LOGIC, *_TESTS, "where"))


def _common_type(dtype: torch.dtype, *values: Value) -> str:
    if dtype.is_floating_point:
        return float_type(dtype)
    return integer_type(*(value.range for value in values))


def _integer_operation(name: str, operands: list[Value]) -> Value:
    form, bounds = _INTEGERS[name]
    ranges = [operand.range for operand in operands]
    if all(low >= 0 for low, _ in ranges):
        form = _NATURALS.get(name, form)
    result = bounds(*ranges)
    if not holds(_INT64, result):
        result = _INT64
    kind = integer_type(result, *ranges)
    text = form.format(*(each.cast(kind) for each in operands), u="u32" if kind == "int" else "u64")
    return _following_the_key(name, operands, Value(f"{kind}({text})", kind, result))


def apply(name: str, operands: list[Value], dtype: torch.dtype) -> Value:
    """`dtype` is the result's, or for a comparison the operands' common one."""
    if dtype == torch.bool and name == "bitwise_not":
        name = "logical_not"
    if name in _OF_BOOLS and all(each.type == "bool" for each in operands):
        return Value(
            f"bool({_OF_BOOLS[name].join(each.text for each in operands)})", "bool", (0, 1)
        )
    if name in _LOGIC:
        return Value(_LOGIC[name].format(*(each.cast("bool") for each in operands)), "bool", (0, 1))
    if name in _TESTS:
        (operand,) = operands
        is_float = operand.type in ("float", "double")
        return Value(_TESTS[name].format(operand.text) if is_float else "false", "bool", (0, 1))
    if not dtype.is_floating_point:
        # PyTorch wraps each operand to the common type first: beside a uint8, -1 is 255.
        operands = [each if each.type == "bool" else converted(each, dtype) for each in operands]
    if name in COMPARISONS:
        a, b = (each.cast(_common_type(dtype, *operands)) for each in operands)
        return Value(f"{a} {COMPARISONS[name]} {b}", "bool", (0, 1))
    if name == "where":
        condition, *choices = operands
        kind = _common_type(dtype, *choices)
        lows, highs = zip(*(each.range for each in choices), strict=True)
        a, b = (each.cast(kind) for each in choices)
        chosen = Value(f"({condition.text} ? {a} : {b})", kind, (min(lows), max(highs)))
        return converted(chosen, dtype)
    if dtype.is_floating_point:
        kind = float_type(dtype)
        texts = [each.cast(kind) for each in operands]
        if name == "mul" and texts[0] == SCORE.text and texts[1].startswith("arguments.scalars"):
            return Value(f"score.times({texts[1]})", kind)
        return Value(_FLOATS[name].format(*texts), kind)
    return converted(_integer_operation(name, operands), dtype)


def literal(number: int) -> Value:
    return Value(f"({number:d})" if number < 0 else f"{number:d}", "int", (number, number))
