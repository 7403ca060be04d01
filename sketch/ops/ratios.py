"""Reads a float as the fraction that its writer meant: 0.7 is 7/10."""

import math
import re
from fractions import Fraction
from typing import Any

import numpy as np

from sketch.ops.attributes import real, refusal

# Enough digits for any float64.
_SPELLED = re.compile(r"-?[0-9]{1,400}/[1-9][0-9]{0,399}")


def simplest_fraction(number: np.floating[Any]) -> Fraction:
    """Of the fractions that round to `number` in its own type, that of the least denominator."""
    exact = Fraction(float(number))
    if exact.denominator == 1:
        return exact
    ends = np.array([-np.inf, np.inf], number.dtype)
    low, high = ((exact + Fraction(each)) / 2 for each in np.nextafter(number, ends).tolist())
    # The continued fraction that both ends share, closed by the first whole number between them.
    shared = []
    while math.ceil(low) > high:
        shared.append(whole := math.floor(low))
        low, high = 1 / (high - whole), 1 / (low - whole)
    result = Fraction(math.ceil(low))
    for whole in reversed(shared):
        result = whole + 1 / result
    return result


def spelled(fraction: Fraction) -> str:
    """As an attribute that `ratio` reads back exactly, and that pickles as plain data."""
    return f"{fraction.numerator}/{fraction.denominator}"


def ratio(name: str, value: object, length: int) -> Fraction:
    """An attribute that multiplies `length`: a number, or a string such as "7/10"."""
    if isinstance(value, str):
        if not _SPELLED.fullmatch(value):
            raise refusal(name, value, 'a finite number, or a fraction such as "7/10"')
        return Fraction(value)
    number = real(name, value)
    # Attributes lose their NumPy type, so a float32 is known only by its value. But 5001 / 16384
    # has such a value too, and of a length of 16384 it means just what it says.
    if (Fraction(number) * length).denominator == 1:
        return Fraction(number)
    with np.errstate(all="ignore"):
        narrow = np.float32(number)
        return simplest_fraction(narrow if float(narrow) == number else np.float64(number))
