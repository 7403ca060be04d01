"""Statistics by label, with SciPy's arguments and results."""

from typing import Any

import numpy as np

from sketch import ops
from sketch.imaging.arrays import padded
from sketch.imaging.borrowed import scipys
from sketch.imaging.calls import LeftToSciPy, computed, operand, public, settled
from sketch.ir.graph import Array, DType, Shape
from sketch.ir.scalars import ANY
from sketch.ops.base import OPS, Recordable
from sketch.ops.builder import broadcast_shapes, index_type

# The table has a place for each label from the lowest wanted to the highest, if those are no more
# than the elements, or than this. Otherwise the labels are first numbered afresh.
_SMALL_TABLE = 1 << 16
_LARGEST_LABEL = 2**62
_EXTREMES = "minimum", "maximum"


@public
def sum_labels(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the sum of the elements that have each label in `index`."""
    return _measured(input, labels, index, "sum_labels")[0]


@public
def sum(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns what `sum_labels` does. This is its older name."""
    return _measured(input, labels, index, "sum_labels")[0]


@public
def mean(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the mean of the elements that have each label in `index`."""
    return _measured(input, labels, index, "mean")[0]


@public
def variance(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the variance of the elements that have each label in `index`."""
    return _measured(input, labels, index, "variance")[0]


@public
def standard_deviation(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the standard deviation of the elements that have each label in `index`."""
    return _measured(input, labels, index, "standard_deviation")[0]


@public
def median(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the median of the elements that have each label in `index`, or NaN if none has."""
    try:
        return _measured(input, labels, index, "median")[0]
    except LeftToSciPy as objection:
        x, labels, index = given = [settled(each) for each in (input, labels, index)]
        if (
            any(isinstance(each, Recordable) for each in given)
            or labels is None
            or not np.ndim(index)
        ):
            raise
        medians = scipys("median", str(objection))(*given)
    # For an absent label, SciPy gives the least element of another.
    counts = scipys("sum_labels")(np.ones(np.shape(x)), labels, index)
    return np.where(counts > 0, medians, np.nan) if medians.dtype.kind == "f" else medians


@public
def minimum(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the least of the elements that have each label in `index`."""
    return _measured(input, labels, index, "minimum")[0]


@public
def maximum(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the greatest of the elements that have each label in `index`."""
    return _measured(input, labels, index, "maximum")[0]


@public
def minimum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the indices of the least element that has each label in `index`, as tuples."""
    return _as_tuples(*_measured(input, labels, index, "minimum_position"))


@public
def maximum_position(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the indices of the greatest element that has each label in `index`, as tuples."""
    return _as_tuples(*_measured(input, labels, index, "maximum_position"))


@public
def extrema(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the minimum, the maximum and their two positions for each label in `index`."""
    names = "minimum", "maximum", "minimum_position", "maximum_position"
    least, greatest, *positions = _measured(input, labels, index, *names)
    return least, greatest, *map(_as_tuples, positions)


@public
def center_of_mass(input: Any, labels: Any = None, index: Any = None) -> Any:
    """Returns the mean indices of each label in `index`, weighted by the elements, as tuples."""
    (centres,) = _measured(input, labels, index, "center_of_mass")
    if centres.ndim > 2 and not isinstance(centres := settled(centres), Recordable):
        return [tuple(each) for each in np.moveaxis(centres, -1, 0).T]
    return _as_tuples(centres)


def _as_tuples(points: Any) -> Any:
    """Returns a tuple for one point, or a list of those. While recording, they stay one tensor."""
    if isinstance(points := settled(points), Recordable):
        return points
    if points.ndim == 1:
        return tuple(points)
    return list(zip(*points.reshape(-1, points.shape[-1]).T, strict=True))


def _measured(input: Any, labels: Any, index: Any, *names: str) -> list[Any]:
    """Returns the result of each of the ops `names`, in the shape of `index`."""
    x = operand("input", input)
    if not x.ndim or not x.size:
        raise LeftToSciPy("no kernel takes an input with no axes or no elements")
    operands = [x] if labels is None else [x, labels := operand("labels", labels)]
    if labels is not None and labels.shape != x.shape != broadcast_shapes(x.shape, labels.shape):
        raise LeftToSciPy("no kernel takes an input that is broadcast to its labels")
    if type(x) is np.ndarray and (labels is None or _is_alike(labels, x)):
        operands = [_for_any_shape(each, names) for each in operands]
        x, labels = operands[0], None if labels is None else operands[1]
    if isinstance(index := None if labels is None else settled(index), Recordable):
        return list(_statistics(x, labels, index, None, names))
    if index is not None and not np.isscalar(index):
        tables = zip(names, _by_label(x, labels, index, names), strict=True)
        return [_in_type_of(x, each) if name in _EXTREMES else each for name, each in tables]
    if index is not None:
        operands.append(_one_label(index, labels.dtype))
    padding = (None,) * (4 - len(operands))
    results = computed(_statistics, operands, (), (*padding, names))
    return [each[()] if type(each) is np.ndarray else each for each in results]


def _is_alike(labels: Any, x: Array) -> bool:
    return type(labels) is np.ndarray and labels.shape == x.shape


def _for_any_shape(x: Array, names: tuple[str, ...]) -> Array:
    """Returns a small array in a shape that gives the same results, and shares its kernel more."""
    if x.size > _SMALL_TABLE or any(name.endswith("position") for name in names):
        return x
    # An element of 0 adds no mass, whatever its label.
    return padded(x, 0) if names == ("center_of_mass",) else x.reshape(-1)


def _in_type_of(x: Any, extremes: Any) -> Any:
    """Returns them in the input's byte order, as SciPy does. A tensor has only this machine's."""
    return extremes.astype(x.dtype, copy=False) if type(extremes) is np.ndarray else extremes


def _one_label(index: Any, dtype: DType) -> Array:
    """Returns it as an array, so that all share a plan. A Python number takes the labels' type."""
    label = np.asarray(index)
    if label.dtype not in ANY:
        raise LeftToSciPy(f"no kernel takes the index {index!r}")
    if type(index) in (int, float) and dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.asarray(index, dtype.name)
    is_held = type(index) is int and dtype.kind in "iu" and label.astype(dtype) == index
    return label.astype(dtype.name) if is_held else label


def _by_label(x: Any, labels: Any, index: Any, names: tuple[str, ...]) -> list[Any]:
    is_range = type(index) is range and index.step == 1 and len(index) > 0 and abs(index[0]) < 2**31
    wanted = None if is_range else _whole_numbers(index)
    first, last = (index[0], index[-1]) if wanted is None else _ends(wanted)
    if wanted is not None and last - first >= max(x.size, wanted.size, _SMALL_TABLE):
        distinct, places = np.unique(wanted, return_inverse=True)
        (labels,) = computed(_renumbered, [labels, distinct])
        first, last, wanted = 0, len(distinct) - 1, places.reshape(wanted.shape)
    start = np.asarray(first, index_type(max(-first, last + 1)))
    tables = computed(_statistics, [x, labels, start], [last + 1 - first], (names,))
    if wanted is None or (wanted.shape == (last + 1 - first,) and (np.diff(wanted) == 1).all()):
        return list(tables)
    return [np.take(table, wanted - first, axis=0) for table in tables]


def _whole_numbers(index: Any) -> Array:
    wanted = np.asarray(index)
    if wanted.dtype.kind not in "biuf" or not wanted.ndim:
        raise LeftToSciPy(
            f"no kernel takes an index of type {wanted.dtype} and shape {wanted.shape}"
        )
    is_odd = wanted.dtype.kind == "f" and (np.trunc(wanted) != wanted).any()
    if is_odd or (wanted.size and max(-wanted.min().item(), wanted.max().item()) >= _LARGEST_LABEL):
        raise LeftToSciPy("no kernel takes an index that is huge, or is not a whole number")
    return wanted.astype(np.int64, copy=False)


def _ends(wanted: Array) -> Shape:
    return (int(wanted.min()), int(wanted.max())) if wanted.size else (0, 0)


def _statistics(x: Any, labels: Any, index: Any, count: int | None, names: Any) -> list[Any]:
    ops_: Any = [OPS[f"ndimage.{name}"] for name in names]
    return [op(x, labels, index, count) for op in ops_]


def _renumbered(labels: Any, distinct: Any) -> tuple[Any]:
    """Returns the place of each label among the `distinct` ones, or -1 if it is not there."""
    places = np.searchsorted(distinct, labels)
    return (ops.where(ops.take(distinct, places, mode="clip") == labels, places, -1),)
