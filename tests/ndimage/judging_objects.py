"""What the functions on objects must return: SciPy's result, but for the intended differences."""

import copy
import warnings

import numpy as np
import scipy.ndimage

FLOODS = [
    "binary_fill_holes", "binary_propagation", "binary_dilation", "binary_erosion",
    "binary_opening", "binary_closing",
]  # fmt: skip
SUMS = ["sum", "sum_labels", "mean", "variance", "standard_deviation", "center_of_mass"]
POSITIONS = ["minimum_position", "maximum_position"]
MEASUREMENTS = [*SUMS, "median", "minimum", "maximum", *POSITIONS, "extrema"]
NAMES = ["label", "find_objects", "distance_transform_edt", *FLOODS, *MEASUREMENTS]
PLACES = "output", "distances", "indices"
SCIPYS = {name: getattr(scipy.ndimage, name) for name in NAMES}


def _with_own_places(given):
    """Returns the arguments with a copy of each array that is filled, in the same layout."""
    copies = dict(given)
    for key in PLACES:
        if isinstance(place := given.get(key), np.ndarray):
            backward = tuple(slice(None, None, -1 if step < 0 else 1) for step in place.strides)
            copies[key] = copy.copy(place[backward])[backward]
            copies |= {"input": copies[key]} if place is given["input"] else {}
    return copies


def outcome(function, given):
    """Returns the function's result, and then the arrays that it was given to fill."""
    given = _with_own_places(given)
    places = [given[key] for key in PLACES if isinstance(given.get(key), np.ndarray)]
    return function(**given), *places


def _scipys(name, given, **changes):
    with warnings.catch_warnings(action="ignore"):
        return outcome(SCIPYS[name], given | changes)


def _is_by_label(given):
    index = given.get("index")
    return given.get("labels") is not None and index is not None and not np.isscalar(index)


def expected(name, given):
    """Returns the `outcome` that ours must have, or raises SciPy's error."""
    x = np.asarray(given["input"])
    place = given.get("output")
    if name in FLOODS and isinstance(place, np.ndarray) and place.itemsize > 1:
        # After its first step, it writes just one byte of each element.
        results = expected(name, given | {"output": np.zeros(place.shape, bool)})
        return tuple(each if each is None else each.astype(place.dtype) for each in results)
    if isinstance(given.get("indices"), np.ndarray):
        # With no zero to find, it leaves some of what the array held.
        given = given | {"indices": np.zeros_like(given["indices"])}
    if x.dtype.name == "float16" and name not in MEASUREMENTS:
        # SciPy's C has no such type.
        return _scipys(name, given, input=x.astype("float32"))
    if name == "label":
        # It refuses the other byte order.
        return _scipys(name, given, input=x.astype(x.dtype.name))
    if _is_by_label(given) and (labels := np.asarray(given["labels"])).dtype.kind in "iu":
        # It sizes a table in the labels' type, which overflows if they reach the top of that.
        given = given | {"labels": labels.astype("int64") if labels.itemsize < 8 else labels}
    wanted = _scipys(name, given)
    if name in SUMS and x.dtype.kind == "f" and x.dtype.itemsize < 8:
        (exact,) = _scipys(name, given, input=x.astype("float64"))
        with np.errstate(over="ignore"):
            return (exact.astype(wanted[0].dtype) if name.startswith("sum") else exact,)
    if name not in ("median", "extrema", *POSITIONS) or not _is_by_label(given):
        return wanted
    if name == "median":
        (counts,) = _scipys("sum_labels", given, input=np.ones(x.shape))
        return (np.where(counts > 0, wanted[0], np.nan),)
    # No ranks are equal, so they leave nothing to SciPy's unstable sort.
    ranks = np.argsort(np.argsort(x, None, kind="stable")).reshape(x.shape)
    (stable,) = _scipys(name, given, input=ranks)
    return ((*wanted[0][:2], *stable[2:]) if name == "extrema" else stable,)


def _slack(name, given, wanted):
    """Returns how far rounding may move each result, from the sizes of the terms of its sums."""
    if name not in SUMS or np.asarray(wanted).dtype.kind in "iu":
        return 0
    x = np.asarray(given["input"])
    x = x.astype(np.result_type(x, "float64"))
    (sizes,) = _scipys("sum" if name.startswith("sum") else "mean", given, input=np.abs(x))
    with np.errstate(all="ignore"):
        size = np.abs(np.asarray(wanted))
        if name == "center_of_mass":
            cancelled = np.abs(sizes / _scipys("mean", given, input=x)[0]).T
            return 1e-12 * cancelled[..., None] * (size + max(x.shape))
        if name == "variance":
            return 1e-11 * size + (1e-12 * sizes) ** 2
        return 1e-12 * sizes + max(1e-11, np.finfo(size.dtype).eps) * size


def assert_alike(result, wanted, slack=0):
    """Asserts the same Python types throughout, and the same elements to within `slack`."""
    _assert_same_types(result, wanted)
    if np.any(slack):
        result, wanted = np.asarray(result), np.asarray(wanted)
        with np.errstate(all="ignore"):
            is_close = np.isfinite(wanted) & (np.abs(result - wanted) <= slack)
            # All of a centre's mass may cancel, which leaves only rounding to divide by.
            is_close |= np.isinf(slack) & np.isfinite(wanted)
        result = np.where(is_close, wanted, result)
    _assert_same_values(result, wanted)


def _assert_same_types(result, wanted):
    assert type(result) is type(wanted), f"{type(result)} is not {type(wanted)}"
    if isinstance(wanted, np.ndarray):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), (result, wanted)
    elif isinstance(wanted, slice):
        _assert_same_types((result.start, result.stop), (wanted.start, wanted.stop))
    elif isinstance(wanted, tuple | list):
        for pair in zip(result, wanted, strict=True):
            _assert_same_types(*pair)


def _assert_same_values(result, wanted):
    if isinstance(wanted, tuple | list):
        for pair in zip(result, wanted, strict=True):
            _assert_same_values(*pair)
    elif isinstance(wanted, np.ndarray):
        np.testing.assert_array_equal(result, wanted)
    else:
        assert result == wanted or (result != result and wanted != wanted), (result, wanted)


def judge(name, given, result, wanted=None):
    """Raises an AssertionError unless `result` is the right `outcome` of the call."""
    wanted = expected(name, given) if wanted is None else wanted
    assert_alike(result[0], wanted[0], _slack(name, given, wanted[0]))
    assert_alike(result[1:], wanted[1:])
