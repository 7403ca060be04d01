"""Reads the arguments of the two filters, whose rules differ, into one form."""

import functools
import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sketch.errors import ValidationError
from sketch.imaging.arrays import as_place
from sketch.imaging.windows.formula import Callback, NoFormula, WindowForm
from sketch.imaging.windows.lifting import MOST_ELEMENTS
from sketch.ir.graph import Array, DType, Shape
from sketch.ops.attributes import integer, plain, refusal, several_axes, spread
from sketch.ops.base import Recordable
from sketch.ops.builder import FLOAT64
from sketch.ops.filters import arguments as read
from sketch.tensor_info import MAX_RANK, TYPES, plainest

_KERNEL_TYPES = frozenset(TYPES.values())
# `vectorized_filter` takes "grid-mirror" for "mirror", unlike SciPy's other filters.
_VECTORIZED_MODES = {"grid-mirror": "mirror", "valid": "nearest"}
_KEPT_WINDOWS = 256


class WindowCall(NamedTuple):
    """A call whose arguments are good. `size` and `origin` have an item for each axis."""

    input: Any
    callback: Callback
    form: WindowForm
    size: Shape
    origin: tuple[int, ...]
    mode: str
    cval: float
    # The array or the tensor to fill.
    place: Any
    # The shapes in which the callback would get the windows, less the windows' own axes.
    batches: tuple[Shape, ...] = ()
    # In mode "valid", the results whose windows lie inside the input.
    inside: tuple[slice, ...] | None = None


def read_generic(given: Mapping[str, Any]) -> WindowCall:
    """Reads a call of `generic_filter`. It raises a ValidationError, or NoFormula."""
    x, function = _input(given["input"]), given["function"]
    axes = several_axes(_setting(given["axes"]), x.ndim, "axes")
    if given["footprint"] is not None:
        footprint = read.read_array("footprint", given["footprint"]) != 0
    elif given["size"] is not None:
        footprint = np.ones(_box(given["size"], len(axes)), bool)
    else:
        raise ValidationError("the window is missing; pass size= or footprint=")
    size = read.full_shape("footprint", footprint.shape, axes, x.ndim)
    origin = tuple(read.array_origins(_setting(given["origin"]), axes, x.ndim))
    mode, cval = given["mode"], given["cval"]
    cval = read.number("cval", plain(cval) if isinstance(cval, np.generic | np.ndarray) else cval)
    border = read.WindowPlacement.of(size, origin, [mode], cval).modes[0]
    # SciPy's own kind of callback, a LowLevelCallable, is a tuple or a capsule.
    if not callable(function):
        if isinstance(function, tuple) or type(function).__name__ == "PyCapsule":
            raise NoFormula("the function is compiled code")
        raise refusal("function", function, "a function of one window")
    extra, keywords = given["extra_arguments"], given["extra_keywords"]
    if not isinstance(extra, tuple):
        raise refusal("extra_arguments", extra, "a tuple")
    if not isinstance(keywords, dict | None):
        raise refusal("extra_keywords", keywords, "a dict")
    output, place = given["output"], None
    if output is None or isinstance(output, type | np.dtype | str):
        dtype = x.dtype if output is None else _type(output)
    else:
        dtype = (place := _place(output, x, None)).dtype
        if type(x) is np.ndarray and np.may_share_memory(x, place):
            raise NoFormula("output overlaps the input, so later windows see earlier results")
    source, cval = plainest(x.dtype), float(cval) if border == "constant" else 0.0
    if cval and float(read.converted(cval, source)) != cval:
        source = FLOAT64
    taps = _taps(footprint.tobytes(), size, tuple(range(x.ndim)))
    form = WindowForm((len(taps),), taps, source, _kernel_type(dtype), None)
    callback = Callback(function, extra, keywords or {})
    return WindowCall(x, callback, form, size, origin, mode, cval, place)


def read_vectorized(given: Mapping[str, Any]) -> WindowCall:
    """Reads a call of `vectorized_filter`. It raises a ValidationError, or NoFormula."""
    x, function, mode = _input(given["input"]), given["function"], given["mode"]
    if not callable(function):
        raise refusal("function", function, "a function that takes axis=")
    if (given["size"] is None) == (given["footprint"] is None):
        raise ValidationError("pass either size= or footprint=, and not both")
    axes = several_axes(_setting(given["axes"]), x.ndim, "axes")
    if not axes or not math.prod(x.shape):
        raise NoFormula("there is no window")
    is_box = given["footprint"] is None
    if is_box:
        footprint = np.ones(_box(given["size"], len(axes)), bool)
    else:
        footprint = read.read_array("footprint", given["footprint"]) != 0
        read.full_shape("footprint", footprint.shape, axes, x.ndim)
    size = tuple(read.on_axes("size", footprint.shape, axes, x.ndim, 1))
    origin = 0 if given["origin"] is None else _setting(given["origin"])
    origin = tuple(read.on_axes("origin", origin, axes, x.ndim, 0))
    is_valid = isinstance(mode, str) and mode == "valid"
    mode = _VECTORIZED_MODES.get(mode, mode) if isinstance(mode, str) else mode
    border = read.WindowPlacement.of(size, origin, [mode], 0).modes[0]
    if given["cval"] is not None and border != "constant":
        raise ValidationError("cval= goes only with mode='constant'; leave it out")
    shape, inside = x.shape, None
    if is_valid:
        shape = tuple(n - taps + 1 for n, taps in zip(x.shape, size, strict=True))
        if any(origin) or min(shape) < 1:
            raise ValidationError(
                f"mode='valid' needs origin 0 and a window that fits the shape {x.shape}, but has "
                f"origin {origin} and a window of {size}; use another mode"
            )
        inside = tuple(slice(k // 2, k // 2 + n) for k, n in zip(size, shape, strict=True))
    cval = 0 if given["cval"] is None else _fill(given["cval"], plainest(x.dtype))
    order = (*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    batch = tuple(shape[axis] for axis in order)
    batches = _batches(batch, footprint.size * x.dtype.itemsize, given["batch_memory"])
    place = None if given["output"] is None else _place(given["output"], x, shape)
    taps = _taps(footprint.tobytes(), size, order)
    form = WindowForm(
        footprint.shape if is_box else (len(taps),),
        taps,
        plainest(x.dtype),
        None if place is None else _kernel_type(place.dtype),
        x.ndim,
    )
    callback = Callback(function, (), {"axis": tuple(range(-len(axes), 0)) if is_box else -1})
    return WindowCall(x, callback, form, size, origin, mode, cval, place, batches, inside)


def _input(value: Any) -> Any:
    x: Any = value if isinstance(value, Recordable) else np.asarray(value)
    _kernel_type(x.dtype)
    if not 0 < x.ndim <= MAX_RANK:
        raise NoFormula(f"the input has {x.ndim} axes")
    return x


def _kernel_type(dtype: DType) -> DType:
    if dtype.kind not in "biuf" or plainest(dtype) not in _KERNEL_TYPES:
        raise NoFormula(f"no kernel takes {dtype}")
    return plainest(dtype)


def _type(output: Any) -> DType:
    try:
        dtype: DType = np.dtype(output)
    except TypeError:
        raise refusal("output", output, "a type, or an array to fill") from None
    return dtype


def _setting(value: Any) -> Any:
    """Returns a number or a collection of numbers in built-in types."""
    return value if value is None or type(value) is int else read.plain_setting("size", value)


def _box(size: Any, rank: int) -> Shape:
    box = tuple(integer("size", n, 1) for n in spread("size", _setting(size), rank))
    if math.prod(box) > MOST_ELEMENTS:
        raise NoFormula(f"the window has over {MOST_ELEMENTS} elements")
    return box


@functools.lru_cache(_KEPT_WINDOWS)
def _taps(footprint: bytes, size: Shape, order: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the taps of a footprint whose axes are in that order."""
    if not any(footprint) or len(footprint) > MOST_ELEMENTS:
        raise NoFormula(f"the window has no element, or spans over {MOST_ELEMENTS}")
    places = np.arange(len(footprint)).reshape(size).transpose(order).ravel()
    return tuple(places[np.frombuffer(footprint, bool)].tolist())


def _place(output: Any, x: Any, shape: Shape | None) -> Any:
    """Returns what is to take the result, whose shape is the input's unless one is given."""
    shape = x.shape if shape is None else shape
    if isinstance(x, Recordable) or isinstance(output, Recordable):
        if not isinstance(output, Recordable) or getattr(output, "shape", None) != shape:
            raise ValidationError(
                f"while recording, an array as output= must be a tensor of shape {shape}; make one "
                "with np.empty_like, or use the result"
            )
        return output
    if isinstance(output, type | np.dtype | str):
        raise refusal("output", output, "an array to fill; for a type, use the result's astype")
    if type(output) is not np.ndarray:
        raise NoFormula(f"output is a {type(output).__name__}")
    _kernel_type(output.dtype)
    return as_place(output, shape)


def _fill(cval: Any, dtype: DType) -> Any:
    """Returns the number that `np.pad` makes of `cval` in an array of that type."""
    value: Array = np.asarray(cval)
    if value.dtype.kind not in "iufc":
        raise refusal("cval", cval, "a number")
    if value.ndim or value.dtype.kind == "c":
        raise NoFormula("cval is not one real number")
    try:
        return np.pad(np.zeros(1, dtype), 1, constant_values=value[()])[0].item()
    except OverflowError as error:
        raise NoFormula(str(error)) from None
    except ValueError:
        raise refusal("cval", cval, f"a number that {dtype} can hold") from None


def _batches(batch: Shape, window_bytes: int, memory: Any) -> tuple[Shape, ...]:
    """Returns the shapes of the pieces into which SciPy cuts the first axis, to fit `memory`."""
    memory = plain(memory)
    if isinstance(memory, bool) or not isinstance(memory, numbers.Real) or not float(memory) > 0:
        raise refusal("batch_memory", memory, "a positive number of bytes")
    row = math.prod(batch[1:]) * window_bytes
    if float(memory) < row:
        raise refusal("batch_memory", memory, f"at least {row}, the bytes of one row of windows")
    rows = int(min(float(memory), row * batch[0])) // row
    return tuple((n, *batch[1:]) for n in (rows, batch[0] % rows) if n)
