"""Reductions of `x[mask]`, which take all of `x` and leave out what the mask does."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sketch import ops
from sketch.errors import UnsupportedCall, ValidationError
from sketch.numpy_api import ordering
from sketch.numpy_api.table import Translation, required
from sketch.ops.attributes import plain, several_axes
from sketch.protocols import TRANSLATIONS


def _with_where(function: Any) -> Translation:
    translation = TRANSLATIONS[function]
    return lambda a, mask, axes, **options: translation(a, axes, where=mask, **options)


def _extreme(function: Any, is_highest: bool) -> Translation:
    def translation(a: Any, mask: Any, axes: tuple[int, ...], initial: Any = None) -> Any:
        if initial is not None:
            return function(a, axes, initial=initial, where=mask)
        result = function(a, axes, initial=_limits(a.dtype)[not is_highest], where=mask)
        rule = "the mask picks no element, so there is no extreme; pass initial="
        return required(result, mask.any(), function.__name__, rule)

    return translation


def _limits(dtype: np.dtype[Any]) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


_max, _min = _extreme(np.max, is_highest=True), _extreme(np.min, is_highest=False)


def _ptp(a: Any, mask: Any, axes: tuple[int, ...]) -> Any:
    return _max(a, mask, axes) - _min(a, mask, axes)


def _count_nonzero(a: Any, mask: Any, axes: tuple[int, ...]) -> Any:
    return np.count_nonzero(a.astype(bool) & mask, axes)


def _median(a: Any, mask: Any, axes: tuple[int, ...]) -> Any:
    return ordering.masked_median(a, _of_all(a, mask, axes))


def _quantile(function: Any) -> Translation:
    def translation(
        a: Any, mask: Any, axes: tuple[int, ...], q: Any, method: str = "linear"
    ) -> Any:
        return ordering.masked_quantile(function, a, _of_all(a, mask, axes), q, method)

    return translation


def _of_all(a: Any, mask: Any, axes: tuple[int, ...]) -> Any:
    if len(axes) < a.ndim:
        raise ValidationError("an order of x[mask] must take all its axes; pick a column first")
    return ops.broadcast_to(mask, a.shape)


# Each takes the elements, a mask that broadcasts to them, their axes, and NumPy's other arguments.
REDUCTIONS: dict[Any, Translation] = {
    **{x: _with_where(x) for x in (np.sum, np.prod, np.mean, np.var, np.std, np.any, np.all)},
    **{x: _quantile(x) for x in (np.quantile, np.percentile)},
    np.max: _max,
    np.amax: _max,
    np.min: _min,
    np.amin: _min,
    np.ptp: _ptp,
    np.count_nonzero: _count_nonzero,
    np.median: _median,
}
_OPTIONS = frozenset(["axis", "correction", "ddof", "dtype", "initial", "method", "q"])


def reduced(
    function: Any,
    elements: Any,
    mask: Any,
    first: int,
    arguments: Sequence[Any],
    options: Mapping[str, Any],
) -> Any:
    """Returns `function(picked, *arguments, **options)` for what a mask picks from the elements.

    The mask's axes are those of the elements from the `first` on.
    """
    signature, name = inspect.signature(TRANSLATIONS[function]), function.__name__
    _, *given = signature.bind(elements, *arguments, **options).arguments.items()
    named = {key: each for key, each in given if each is not signature.parameters[key].default}
    if others := named.keys() - _OPTIONS:
        raise UnsupportedCall(f"{name}: {min(others)}= is not supported on x[mask]; leave it out")
    spare = mask.ndim - 1
    axes = several_axes(plain(named.pop("axis", None)), elements.ndim - spare)
    if first not in axes or not elements.size:
        raise ValidationError(
            f"{name}: x must not be empty, and the axes must include that of x[mask] whose length "
            "depends on the data; reduce x before the mask picks from it"
        )
    axes = (
        *(x + spare * (x > first) for x in axes if x != first),
        *range(first, first + mask.ndim),
    )
    mask = ops.reshape(mask, mask.shape + (1,) * (elements.ndim - first - mask.ndim))
    return REDUCTIONS[function](elements, mask, tuple(sorted(axes)), **named)
