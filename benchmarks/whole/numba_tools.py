"""This module has the decorators and helpers that the Numba versions share.

A function with `prange` loops is decorated with `parallel`, and holds nothing else that Numba would
spread over threads. Inner loops count from zero and add their offsets, because an index that may be
negative keeps a loop from being vectorised.
"""

import os
from typing import Any

import numba
import numpy as np

from benchmarks.whole.measuring import NUMBA_SERIAL

# NumPy's error model spares each division a test, which would keep loops from being vectorised.
serial: Any = numba.njit(error_model="numpy")
parallel: Any = numba.njit(error_model="numpy", parallel=os.environ.get(NUMBA_SERIAL) != "1")
inlined: Any = numba.njit(error_model="numpy", inline="always")


@serial
def largest(values: np.ndarray) -> float:
    """Return the largest of a row of non-negative doubles.

    They are in the order of their bits, and only a maximum of integers is vectorised.
    """
    bits, best = values.view(np.int64), 0
    for i in range(len(bits)):
        best = max(best, bits[i])
    return np.int64(best).view(np.float64)


@serial
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the product of two rows from BLAS, since a loop would add one element at a time."""
    return np.dot(left, right)


@serial
def wrap_border(plane: np.ndarray) -> None:
    """Fill a border of one cell from the opposite side of the plane."""
    for y in range(1, plane.shape[0] - 1):
        plane[y, 0], plane[y, -1] = plane[y, -2], plane[y, 1]
    for x in range(plane.shape[1]):
        plane[0, x], plane[-1, x] = plane[-2, x], plane[1, x]


@serial
def repeat_border(plane: np.ndarray) -> None:
    """Fill a border of one cell from the nearest cells of the plane."""
    for y in range(1, plane.shape[0] - 1):
        plane[y, 0], plane[y, -1] = plane[y, 1], plane[y, -2]
    for x in range(plane.shape[1]):
        plane[0, x], plane[-1, x] = plane[1, x], plane[-2, x]


@inlined
def around(plane: np.ndarray, y: int, x: int) -> float:
    """Return the sum of the four neighbours of `plane[y + 1, x + 1]`."""
    return plane[y + 2, x + 1] + plane[y, x + 1] + plane[y + 1, x + 2] + plane[y + 1, x]
