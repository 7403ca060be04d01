"""Arrays that mean more than their elements, and where plain NumPy's rules would differ."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sketch import protocols
from sketch.errors import warn
from sketch.ops.application import Application
from sketch.ops.base import COMPUTED
from sketch.ops.builder import FLOAT64
from sketch.tracing.strides import is_elementwise

_PARTIAL_FUNCTIONS = ("divide", "floor_divide", "remainder", "fmod", "power", "sqrt", "log", "log2",
                      "log10", "tan", "arcsin", "arccos", "arccosh", "arctanh")  # fmt: skip
_NUMPYS_BY_OTHER_NAMES = ("slice", "assign", "gather", "accumulate", "order_statistic")


@dataclass(frozen=True)
class Meaning:
    name: str
    # What the type does that a plain array does not.
    habit: str
    way_out: str
    differs: Callable[[Application], bool]

    def warn(self, subject: str) -> None:
        warn(
            f"jit: {subject} follows plain NumPy's rules, but {self.name} {self.habit}, so the "
            f"answer may differ; {self.way_out}"
        )


def _is_numpys(applied: Application) -> bool:
    return applied.name in _NUMPYS_BY_OTHER_NAMES or applied.name.removeprefix(COMPUTED) in vars(np)


def _uses_labels(applied: Application) -> bool:
    return _is_numpys(applied) and not is_elementwise(applied.name)


def _differs_in_pandas(applied: Application) -> bool:
    if applied.name not in ("floor_divide", "remainder") or applied.result.dtype.kind == "f":
        return _uses_labels(applied)
    # An integer divided by zero is a float there.
    divisor = applied.operands[1]
    return divisor is None or divisor.known is None or not divisor.known.all()


def _promotes_integers(applied: Application) -> bool:
    """NumPy gives float64 for integers where torch gives float32."""
    types = [each.dtype for each in applied.operands if each and each.number is None]
    return applied.name != "Cast" and applied.result.dtype == FLOAT64 and FLOAT64 not in types


def _differs_when_masked(applied: Application) -> bool:
    operands = [each for each in applied.operands if each]
    has_narrow_type = any(each.dtype.itemsize < 8 for each in operands)
    has_number = any(each.number is not None for each in operands)
    return applied.name in _PARTIAL_FUNCTIONS or (has_number and has_narrow_type)


MATRIX = Meaning(
    "an np.matrix",
    "always keeps two axes",
    "pass np.asarray(matrix), and use keepdims=True",
    lambda applied: applied.result.ndim not in (0, 2) and _is_numpys(applied),
)
TORCH = Meaning(
    "a torch tensor",
    "has methods and promotion of its own",
    "use NumPy's functions on tensor.numpy(), and cast integers first",
    _promotes_integers,
)
_MASKED = Meaning(
    "a masked array",
    "masks invalid results, and takes a Python number for 64 bits",
    "pass array.filled(value)",
    _differs_when_masked,
)
_LABELS = "aligns and indexes by label, and skips NaN in reductions"
_LABELLED = {
    "xarray": Meaning("xarray", _LABELS, "align first, and pass .to_numpy()", _uses_labels),
    "pandas": Meaning("pandas", _LABELS, "align first, and pass .to_numpy()", _differs_in_pandas),
}
_OPERATORS = ("__add__", "__sub__", "__mul__", "__truediv__", "__pow__", "__getitem__")


def meaning_of(value: object) -> Meaning | None:
    kind = type(value)
    if kind in (int, float, np.ndarray, np.memmap) or not hasattr(kind, "__array__"):
        return None
    if isinstance(value, np.matrix):
        return MATRIX
    if isinstance(value, np.ndarray) and hasattr(kind, "mask"):
        return _MASKED
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return TORCH
    packages = (str(base.__module__).partition(".")[0] for base in kind.__mro__)
    if labelled := next(filter(None, map(_LABELLED.get, packages)), None):
        return labelled
    has_own_operators = isinstance(value, np.ndarray) and any(
        getattr(kind, name) is not getattr(np.ndarray, name) for name in _OPERATORS
    )
    if has_own_operators or protocols.overrides_ufuncs(value):
        name = f"a {kind.__qualname__}"
        return Meaning(name, "has rules of its own", "pass np.asarray(value)", _is_numpys)
    return None


def is_labelled(meaning: Meaning | None) -> bool:
    return meaning in _LABELLED.values()


def check_columns(value: Any) -> None:
    if is_labelled(meaning_of(value)) and len(set(np.ravel(getattr(value, "dtypes", ())))) > 1:
        warn(
            "jit: the columns of a DataFrame have several types, and are computed in one that "
            "holds them all; pass each column on its own, or convert with .astype first"
        )


def check_alignment(labelled: Sequence[Any]) -> None:
    """Warns unless positions, counted from the last axis, pair the same labels."""
    for one, other in itertools.combinations(labelled, 2):
        pairs = zip(_labels(one)[::-1], _labels(other)[::-1], strict=False)
        for (name, index), (other_name, other_index) in pairs:
            is_same = index is None or other_index is None or index.equals(other_index)
            if (name != other_name or not is_same) and (meaning := meaning_of(one)):
                return meaning.warn("a call on arrays with different labels")


def _labels(array: Any) -> list[tuple[Any, Any]]:
    """The name and the index of each axis."""
    if hasattr(type(array), "dims"):
        indexes = getattr(array, "indexes", {})
        return [(name, indexes.get(name)) for name in array.dims]
    return [(None, index) for index in getattr(array, "axes", [None])]
