"""Numbers that keep their value.

A JSON number is an `int`, or a `float` if the float's shortest spelling has the same value. Any other is a
`Decimal`. That always has a fraction and no trailing zeros, so one value has one spelling, and one hash.
"""

import math
from decimal import MAX_PREC, Context, Decimal
from typing import Any, Self, TypeGuard

import msgspec

Number = int | float | Decimal

# Sums in this context are never rounded. A division would not end.
UNROUNDED = Context(prec=MAX_PREC)
# As many as Python reads in an integer. It bounds the work of checking a number, and of writing it out.
MAX_DIGITS = 4300
_MIN_EXPONENT = -1000

# Five times quicker than `repr`.
_shortest = msgspec.json.Encoder().encode


def read_number(text: str) -> Number:
    """The number that text such as `1.5` or `2e3` spells. Raises `ValueError`."""
    nearest = float(text)
    # A float gives back any 15 digits, except at the ends of its range.
    if (len(text) < 16 and 1e-300 < abs(nearest) < 1e300) or text == "0.0":
        return nearest
    if not math.isfinite(nearest):
        raise ValueError("Number out of range")
    shortest = _shortest(nearest).decode()
    if shortest == text:
        return nearest
    exact = UNROUNDED.create_decimal(text.strip()) if len(text) <= MAX_DIGITS else None
    if exact == Decimal(shortest) and (nearest or not float(text.lower().partition("e")[0])):
        return nearest
    if not exact or exact.adjusted() < _MIN_EXPONENT:
        raise ValueError("Number out of range")
    return int(exact) if exact == exact.to_integral_value() else exact.normalize(UNROUNDED)


def is_number(value: Any) -> TypeGuard[Number]:
    return isinstance(value, Number) and not isinstance(value, bool)


def json_type(value: Any) -> type:
    """Its type, where `float` stands for any number that is not an `int`."""
    return float if isinstance(value, Decimal) else type(value)


def as_decimal(number: Number) -> Decimal:
    """The value as it was written. Compare and add through this: Python takes 0.1 for its binary value."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def positional(number: Number) -> str:
    """Every digit, with no exponent."""
    return format(as_decimal(number), "f")


def fits_double(number: Number) -> bool:
    """Whether a system that holds it as a 64-bit float gives the same number back."""
    return isinstance(number, float) or as_decimal(float(exact := Decimal(number))) == exact


class ExactNumber(float):
    """A number with more digits than a float holds. It prints, and is sent, with all of them.

    In arithmetic it is the nearest float. Calculate with `decimal` to keep every digit.
    """

    __slots__ = ("decimal",)
    decimal: Decimal

    def __new__(cls, digits: str | Decimal) -> Self:
        number = super().__new__(cls, digits)
        if not math.isfinite(number):
            raise ValueError(f"{digits} is not a finite number that JSON can hold.")
        number.decimal = Decimal(str(digits))
        return number

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.decimal,)

    def __repr__(self) -> str:
        return str(self.decimal)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ExactNumber | Decimal):
            return self.decimal == (other.decimal if isinstance(other, ExactNumber) else other)
        return float(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__
