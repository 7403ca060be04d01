"""Compares a program's result under `jit` or a peer with plain Python's."""

from typing import Any

import numpy as np


def check(got: Any, wanted: Any, where: str = "the result") -> None:
    """Raises a ValueError unless the two have the same types, and differ only by rounding."""
    if type(got) is not type(wanted):
        raise ValueError(f"{where} is a {type(got).__name__}, and not a {type(wanted).__name__}")
    if isinstance(wanted, dict | list | tuple):
        if len(got) != len(wanted):
            raise ValueError(f"{where} has {len(got)} items, and not {len(wanted)}")
        for key in wanted if isinstance(wanted, dict) else range(len(wanted)):
            check(got[key], wanted[key], f"{where}[{key!r}]")
        return
    got, wanted = np.asarray(got), np.asarray(wanted)
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        raise ValueError(f"{where} is {got.dtype}{got.shape}, and not {wanted.dtype}{wanted.shape}")
    if wanted.dtype.kind not in "fc":
        if not np.array_equal(got, wanted):
            raise ValueError(f"{where} has other elements")
        return
    share = 1e-3 if np.finfo(wanted.dtype).bits == 32 else 1e-6
    error = np.abs(got - wanted).max(initial=0)
    if not error <= share * np.abs(wanted).max(initial=0):
        raise ValueError(f"{where} is off by {error:g}")
