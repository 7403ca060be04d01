"""The sampling functions, whose results need not have the shape of their input."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any

import numpy as np
from numpy import ndarray

from sketch.errors import FilterError, ValidationError, warn
from sketch.imaging.arrays import as_array, as_place, embedding_of, row_major
from sketch.imaging.filter import Filter
from sketch.imaging.settings import FilterSetting
from sketch.ir.graph import Array, DType, Node, Shape
from sketch.ir.interpolation import Positions
from sketch.locks import no_fork
from sketch.ops.base import Recordable
from sketch.ops.filters import sampling, splines, warps
from sketch.ops.filters.arguments import plain_setting
from sketch.ops.filters.splines import Spline
from sketch.ops.filters.warps import Warp
from sketch.tensor import Tensor
from sketch.tensor_info import parse_dtype, plainest

# These are arrays of numbers, which may also be tensors.
PLACING = ("coordinates", "matrix", "offset", "shift")
_KEYS = frozenset([int, float, str, bool, type(None)])
_KEPT_SPLINES = 256
# An image that is not row-major is read where it lies if a copy would have more elements than so
# many for each result, and so many more, which would take longer than the reads.
_COPIES_FOR_A_RESULT, _COPIES_FOR_A_CALL = 4, 1 << 16
_spline_settings = operator.itemgetter("order", "mode", "cval", "prefilter", "output")


class SplineFilter(Filter):
    """It leaves results of integers to SciPy, which truncates those after each axis."""

    def why_no_kernel(self, given: Mapping[str, Any]) -> str:
        is_whole = _kind_of_result(self.with_defaults(given)) in "biu"
        return super().why_no_kernel(given) or ("no kernel gives integers" if is_whole else "")


_coefficients = Filter(sampling.prefilter)


class Sampler(Filter):
    """On arrays, `warp_of` takes a shape and the settings, and says where the results lie.

    One program then serves all the angles, matrices and factors, since it is passed their table.
    """

    operand_names = ("input", *PLACING)

    def __init__(self, rule: Callable[..., Node], warp_of: Callable[..., Warp] | None) -> None:
        super().__init__(rule)
        self._warp_of = warp_of

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._checked(arguments, keywords, None)

    def by_name(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        given = super().by_name(arguments, keywords)
        output = given.get("output")
        takes_shape = "output_shape" in self._names and given.get("output_shape") is None
        if takes_shape and isinstance(output, ndarray | Tensor):
            given["output_shape"] = output.shape
        return given

    def why_no_kernel(self, given: Mapping[str, Any]) -> str:
        order, shape = given.get("order", 3), given.get("output_shape")
        if isinstance(order, int) and order > 1 and _kind_of_result(given) == "b":
            return "no kernel repeats the rounding errors that decide a bool result"
        if isinstance(shape, Sized) and len(shape) > np.ndim(given["input"]) > 0:
            return "no kernel gives an affine map more axes than its input"
        return super().why_no_kernel(given)

    def _prepared(self, given: dict[str, Any]) -> dict[str, Any]:
        if given.get("grid_mode") and (mode := given.get("mode", "constant")) in (
            "constant",
            "wrap",
        ):
            warn(f"{self.name}: with grid_mode=True, mode='grid-{mode}' is likelier to be right")
        return stacked_operands(given)

    def _on_arrays(self, given: dict[str, Any], output: Any, setting: FilterSetting | None) -> Any:
        settings = self.with_defaults(given)
        for name, value in given.items():
            if type(value) not in _KEYS and name not in self.operand_names:
                settings[name] = plain_setting(name, value)
        try:
            result = self._sampled(as_array("input", settings.pop("input")), output, settings)
        except ValidationError as error:
            raise FilterError(f"{self.name}: {error}") from None
        return result if output is None else output

    def _sampled(self, x: Array, output: Any, settings: dict[str, Any]) -> Any:
        if output is not None:
            settings["output"] = plainest(as_array("output", output).dtype).char
        sampling.check_axes(x.shape)
        spline, fill = _spline_of(x.dtype, *_spline_settings(settings))
        positions: Positions = "given"
        if self._warp_of is None:
            where = _planes_of(settings["coordinates"], x.shape)
            shape, axes = where[0].shape, tuple(range(x.ndim))
        else:
            warp = self._warp_of(x.shape, **settings)
            warp = warp.without_idle_axes(x.shape) if spline.keeps_elements else warp
            shape, axes, positions, *where = warp
        # An affine map to fewer axes is computed with more.
        given = settings.get("output_shape")
        rank = len(shape if given is None else warps.shape_of_result(shape, given))
        wanted = shape[len(shape) - rank :]
        place = None if output is None else as_place(output, wanted)[(None,) * (len(shape) - rank)]
        is_same = shape == x.shape and "zoom" in settings
        if is_same and sampling.is_copy(settings["zoom"], settings["prefilter"]):
            result = np.empty(shape, spline.result) if place is None else place
            result[...] = x
            return result
        image = _prefiltered(x, spline, axes, fill)
        is_sparse = image.size > _COPIES_FOR_A_RESULT * math.prod(shape) + _COPIES_FOR_A_CALL
        within = embedding_of(image) if is_sparse and not image.flags.c_contiguous else None
        inputs = row_major(image) if within is None else within.whole, fill, *where
        result = _programs().sampled(spline, axes, positions, inputs, shape, place, within)
        return result if wanted == shape else result.reshape(wanted)


def _spline_of(dtype: DType, *settings: Any) -> tuple[Spline, Array]:
    """Does as `splines.read_spline`, and remembers the answer for the usual settings."""
    cval = settings[2]
    # The two zeros would be one key.
    is_key = type(cval) in (int, float) and (cval or math.copysign(1, cval) > 0)
    if is_key and _KEYS.issuperset(map(type, settings)):
        return _remembered_spline(dtype, *settings)
    return splines.read_spline(plainest(dtype), *settings)


@functools.lru_cache(_KEPT_SPLINES, typed=True)
def _remembered_spline(dtype: DType, *settings: Any) -> tuple[Spline, Array]:
    return splines.read_spline(plainest(dtype), *settings)


@functools.cache
def _programs() -> Any:
    """Returns the module that plans, whose imports would slow that of the package."""
    with no_fork:
        import sketch.imaging.planned as planned
    return planned


def _prefiltered(x: Array, spline: Spline, axes: tuple[int, ...], fill: Array) -> Array:
    """Does what `splines.prefiltered` records, through a filter, which a small array suits."""
    if not spline.prefilters or not x.size:
        return x
    if spline.margin:
        widths = [(spline.margin * (axis in axes),) * 2 for axis in range(x.ndim)]
        if spline.mode == "nearest":
            x = np.pad(x, widths, "edge")
        else:
            x = np.pad(x, widths, constant_values=splines.margin_fill(fill, plainest(x.dtype)))
    found: Array = _coefficients(row_major(x), axes, spline.order, spline.working, spline.mode)
    return found


def _planes_of(coordinates: Any, source: Shape) -> list[Array]:
    """Returns the coordinates on each axis. A list of arrays is not copied into one."""
    planes = coordinates if type(coordinates) in (list, tuple) else ()
    forms = {type(each) is ndarray and (each.shape, each.dtype) for each in planes}
    if len(forms) == 1 and all(forms):
        sampling.shape_of_points(source, (len(planes), *coordinates[0].shape))
        return [row_major(as_array("coordinates", each)) for each in planes]
    array = as_array("coordinates", coordinates)
    sampling.shape_of_points(source, array.shape)
    return [row_major(each) for each in array]


def stacked_operands(given: dict[str, Any]) -> dict[str, Any]:
    """Makes one tensor of each list of tensors among a call's arguments, and returns those."""
    for name in PLACING:
        if type(given.get(name)) in (list, tuple):
            given[name] = _stacked(given[name])
    return given


def _stacked(items: Sequence[Any]) -> Any:
    """Returns nested lists as one tensor if they hold any, and otherwise as they are."""
    inner = [_stacked(each) if type(each) in (list, tuple) else each for each in items]
    return np.stack(inner) if any(isinstance(each, Recordable) for each in inner) else items


def _kind_of_result(given: Mapping[str, Any]) -> str:
    """Returns NumPy's letter for the kind of the result's type, or "?" if an argument is bad."""
    value = given["input"] if given.get("output") is None else given["output"]
    try:
        if isinstance(value, type | str | np.dtype):
            return parse_dtype(value).kind
        return (value if type(value) is ndarray else np.asarray(value)).dtype.kind
    except (TypeError, ValueError, RuntimeError):
        return "?"
