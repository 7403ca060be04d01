"""Functions of single elements."""

import math
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall
from sketch.numpy_api.filling import copied
from sketch.numpy_api.table import as_array, as_float, ask_numpy, tensors, translates
from sketch.ops.attributes import integer, no_out, plain
from sketch.protocols import stored

_NOT_GIVEN: Any = object()

translates("scipy.special.erf")(ops.erf)
translates("scipy.special.expit")(ops.sigmoid)
translates("scipy.special.expm1")(ops.expm1)
translates("scipy.special.log1p")(ops.log1p)
translates("scipy.special.log_expit")(lambda x: -ops.softplus(-x))
translates("scipy.special.xlogy")(lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)))

translates(np.divmod)(lambda x1, x2: (ops.floor_divide(x1, x2), ops.remainder(x1, x2)))
translates(np.isinf)(lambda x: ops.abs(x) == math.inf)
translates(np.isfinite)(lambda x: ops.abs(x) < math.inf)
translates(np.isposinf)(lambda x: x == math.inf)
translates(np.isneginf)(lambda x: x == -math.inf)
translates("fix")(lambda x: ops.trunc(x))
translates(np.real)(lambda val: val)
translates(np.imag)(lambda val: val.imag)
translates(np.isrealobj)(lambda x: True)
translates(np.iscomplexobj)(lambda x: False)


@translates(np.clip)
def _clip(
    a: Any,
    a_min: Any = _NOT_GIVEN,
    a_max: Any = _NOT_GIVEN,
    out: Any = None,
    *,
    min: Any = _NOT_GIVEN,
    max: Any = _NOT_GIVEN,
) -> Any:
    named = {"a_min": a_min, "a_max": a_max, "min": min, "max": max}
    given = {name: bound for name, bound in named.items() if bound is not _NOT_GIVEN}
    a = as_array(a)
    if given.keys() != {"a_min", "a_max"} or (a_min is None and a_max is None):
        # Which bounds may be left out, and under which names, depends on NumPy's version.
        stand_ins = {name: None if bound is None else 0 for name, bound in given.items()}
        ask_numpy(np.clip, np.zeros(1, a.dtype), **stand_ins)
    low, high = (given.get(name, given.get(f"a_{name}")) for name in ("min", "max"))
    clipped = ops.clip(a, low, high)
    return stored("numpy.clip", clipped, out, "same_kind")


@translates(np.round, np.around)
def _round(a: Any, decimals: int = 0, out: None = None) -> Any:
    no_out(out)
    decimals = integer("decimals", plain(decimals), -308, 308)
    if a.dtype == bool and decimals:
        raise UnsupportedCall("a bool cannot be rounded to decimals; cast it with .astype first")
    # NumPy multiplies ten by ten, which past 1e22 is not the float nearest to the power.
    scale = math.prod([10.0] * abs(decimals))
    if a.dtype.kind in "iu" and decimals >= 0:
        return a._like(a, "K")
    if decimals == 0:
        return ops.rint(a)
    rounded = ops.rint(a * scale) / scale if decimals > 0 else ops.rint(a / scale) * scale
    return a._like(rounded.astype(a.dtype) if a.dtype.kind in "iu" else rounded, "A")


@translates(np.modf)
def _modf(x: Any) -> tuple[Any, Any]:
    x = ops.copysign(x, x) if x.dtype.kind == "f" else ops.rint(x)
    whole = ops.trunc(x)
    return ops.copysign(ops.where(x == whole, 0, x - whole), x), whole


@translates(np.sinc)
def _sinc(x: Any) -> Any:
    angle = math.pi * x
    return np.where(angle == 0, 1, np.sin(angle) / angle)[()]


@translates(np.nan_to_num)
def _nan_to_num(
    x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = x
    if x.dtype.kind == "f":
        most = np.finfo(x.dtype).max
        fills = [(x != x, nan), (x == math.inf, posinf), (x == -math.inf, neginf)]
        for (mask, given), default in zip(fills, (0, most, -most), strict=True):
            fill = copied(default if given is None else given, x.dtype, x)
            fill = ops.broadcast_to(fill, x.shape) if fill.ndim else fill
            result = ops.where(mask, fill, result)
    if copy is False or copy is None:
        return stored("numpy.nan_to_num", result, x, "no")
    return x._like(result, "K")


@translates(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    given = a, b, rtol, atol
    a, b, rtol, atol = (x if isinstance(x, int | float) else as_array(x) for x in given)
    b = as_float(b) if hasattr(b, "dtype") else float(b)
    with np.errstate(invalid="ignore"):
        close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@translates(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return _isclose(a, b, rtol, atol, equal_nan).all()


@translates(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = tensors(a1, a2)
    return a.shape == b.shape and ((a == b) | ((a != a) & (b != b) & bool(equal_nan))).all()


@translates(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    coefficients, x = tensors(p, x)
    result = np.zeros_like(x)
    for coefficient in coefficients:
        result = result * x + coefficient
    return result
