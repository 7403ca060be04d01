"""`label`, `find_objects` and `distance_transform_edt`, with SciPy's arguments and results."""

import operator
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from sketch import ops
from sketch.errors import ValidationError
from sketch.imaging.arrays import as_place, padded, unpadded
from sketch.imaging.calls import LeftToSciPy, computed, frozen, known, operand, public, settled
from sketch.ir.graph import Array, DType
from sketch.ops.attributes import data_type, plain, refusal
from sketch.ops.base import Recordable
from sketch.ops.filters import measurements, objects
from sketch.ops.filters.arguments import plain_setting, read_array

_USE_RESULT = "leave it out, and use the result"
_PASS_NUMBERS = "pass Python numbers, or let the function capture them"


@public
def label(input: Any, structure: Any = None, output: Any = None) -> Any:
    """Numbers the connected sets of nonzero elements from 1 up, and returns those and their count.

    The numbers follow the row-major order of each set's first element. Given an array as `output`,
    it fills that and returns just the count.
    """
    x, structure = operand("input", input), settled(structure)
    output = known("output", output, "pass a type, and use the result")
    taps = None if structure is None else read_array("structure", structure) != 0
    if not isinstance(output, ndarray):
        labels, count = _labelled(x, taps, None if output is None else data_type(plain(output)))
        return labels, count
    place, x = as_place(output, x.shape), settled(x)
    if isinstance(x, Recordable):
        raise ValidationError("output cannot be an array while recording; pass a type")
    axes = sorted(range(x.ndim), key=lambda axis: axis == _innermost_axis(place))
    taps = taps.transpose(axes) if taps is not None and taps.ndim == x.ndim else taps
    place.transpose(axes)[...], count = _labelled(x.transpose(axes), taps, place.dtype)
    return count


def _innermost_axis(place: Array) -> int:
    """Returns the axis that SciPy numbers along first: where the output's elements lie closest.

    A reversed axis is never the closest, unless it is the first axis, which then always is.
    """
    strides = [stride if stride > 0 else np.inf for stride in place.strides]
    return 0 if place.strides[0] < 0 else int(np.argmin(strides))


def _labelled(x: Any, taps: Any, dtype: DType | None) -> tuple[Any, Any]:
    labels, count = labels_and_count(x, taps)
    is_recorded = isinstance(count := settled(count), Recordable)
    count = count if is_recorded else int(count)
    if dtype is None or dtype == labels.dtype:
        return labels, count
    most = 2 ** (np.finfo(dtype).nmant + 1) if dtype.kind == "f" else 1
    most = min(int(np.iinfo(dtype).max) if dtype.kind in "iu" else most, np.iinfo(labels.dtype).max)
    rule = f"objects, and output={dtype} holds up to {most}; use a wider type, such as int32"
    if is_recorded:
        count = ops.check(count, count <= most, f"ndimage.label: there are {{value}} {rule}")
    elif count > most:
        raise ValidationError(f"there are {count} {rule}")
    return labels.astype(dtype), count


def labels_and_count(x: Any, structure: Any) -> tuple[Any, Any]:
    """Returns the labels, and their count as an array or a tensor, which takes no break."""
    # This comes first, since asking a selection such as `y[mask]` for its shape is a break.
    shape = x.shape
    taps = None if structure is None else read_array("structure", structure) != 0
    if type(x) is not ndarray:
        # A bad structure is refused here, where a handler in a jit function can catch that.
        objects.neighbours_in(taps, x.ndim)
    setting = None if taps is None else (taps.shape, taps.tobytes())
    labels, count = computed(_labels_and_count, [padded(x, 0)], (), (setting,))
    return unpadded(labels, shape), count


def _labels_and_count(x: Any, taps: Any) -> tuple[Any, Any]:
    labels = objects.label(x, taps and np.frombuffer(taps[1], bool).reshape(taps[0]).tolist())
    return labels, ops.max(labels) if x.size else ops.sum(labels, dtype=labels.dtype)


@public
def find_objects(input: Any, max_label: Any = 0) -> Any:
    """Returns for each label from 1 up a tuple of the slices around it, or None if it is absent.

    `max_label` is the last label to look for. The default is the highest that there is.
    """
    x, max_label = operand("input", input), known("max_label", max_label, _PASS_NUMBERS)
    max_label = max_label[()] if isinstance(max_label, ndarray) else max_label
    if x.dtype.kind not in "iu" or not x.ndim or not x.size:
        raise LeftToSciPy(
            "no kernel takes labels that are not integers, or have no axes or elements"
        )
    if not isinstance(max_label, int | np.integer):
        raise refusal("max_label", max_label, "an integer")
    if max_label < 1 and isinstance(max_label := settled(x.max()), Recordable):
        raise ValidationError("max_label must be given while recording, to fix the result's length")
    if max_label < 1:
        return []
    boxes = settled(computed(_boxes, [padded(x, 0)], [operator.index(max_label)])[0])
    if isinstance(boxes, Recordable):
        return boxes
    starts, stops = boxes.tolist()
    found: list[Any] = list(zip(*map(map, [slice] * x.ndim, starts, stops), strict=True))
    for absent in np.flatnonzero(boxes[1, 0] == 0).tolist():
        found[absent] = None
    return found


def _boxes(x: Any, count: int) -> tuple[Any]:
    return (measurements.find_objects(x, count),)


@public
def distance_transform_edt(
    input: Any, sampling: Any = None, return_distances: bool = True, return_indices: bool = False,
    distances: Any = None, indices: Any = None,
) -> Any:  # fmt: skip
    """Returns each element's exact Euclidean distance to the nearest zero.

    sampling: how far apart the elements are, as one number or one for each axis.
    return_indices: whether to return the indices of that zero too, along a new first axis.
    distances, indices: a float64 and an int32 array to fill, in place of returning those.
    """
    x, sampling = operand("input", input), known("sampling", sampling, _PASS_NUMBERS)
    sampling = tuple(sampling) if isinstance(sampling, Iterator) else sampling
    spacings = frozen(plain_setting("sampling", sampling))
    # SciPy does not drop the sign of a spacing, so a negative one leads it to other zeros.
    for spacing in () if spacings is None else np.ravel(spacings).tolist():
        is_number = type(spacing) in (int, float)
        if is_number and not objects.FINEST_SPACING <= spacing <= objects.COARSEST_SPACING:
            raise LeftToSciPy(f"no kernel takes a sampling of {spacing}")
    shape, wanted = x.shape or (1,), []
    distances = known("distances", distances, _USE_RESULT)
    indices = known("indices", indices, _USE_RESULT)
    if _is_wanted("distances", return_distances, distances, shape, "float64"):
        wanted.append((False, distances))
    shape = (len(shape), *shape)
    if _is_wanted("indices", return_indices, indices, shape, "int32"):
        wanted.append((True, indices))
    if not wanted:
        raise ValidationError("there is nothing to return; set return_distances or return_indices")
    if type(x) is not ndarray:
        objects.spacings_of(spacings, x.shape or (1,))
    results = computed(_distances, [padded(x, 1)], (), (spacings, *(finds for finds, _ in wanted)))
    returned = []
    for result, (finds, place) in zip(results, wanted, strict=True):
        result = unpadded(result, x.shape)
        if not isinstance(place, ndarray):
            returned.append(result)
        elif isinstance(result := settled(result), Recordable):
            name = "indices" if finds else "distances"
            raise ValidationError(f"{name} cannot be an array while recording; {_USE_RESULT}")
        else:
            place[...] = result
    return tuple(returned) if len(returned) > 1 else next(iter(returned), None)


def _is_wanted(name: str, is_returned: Any, place: Any, shape: tuple[int, ...], dtype: str) -> bool:
    """Returns whether one of the two results is wanted, and checks the array that is to take it."""
    if isinstance(place, ndarray):
        if not is_returned:
            raise ValidationError(f"{name} is given, so return_{name} must be True")
        if (place.shape, place.dtype.name) != (shape, dtype) or not place.flags.writeable:
            raise ValidationError(
                f"{name} is {place.dtype} of shape {place.shape}; pass a writable {dtype} array of "
                f"shape {shape}, or leave it out"
            )
    return bool(is_returned)


def _distances(x: Any, sampling: Hashable, *finds: bool) -> list[Any]:
    return [objects.distance_transform_edt(x, sampling, each) for each in finds]
