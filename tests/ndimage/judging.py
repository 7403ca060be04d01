"""Holds a filter's result to SciPy's, within the promises of docs/filters.md."""

import inspect
import warnings

import numpy as np
import scipy.ndimage

WEIGHTED = [
    "correlate", "convolve", "correlate1d", "convolve1d", "gaussian_filter", "gaussian_filter1d",
    "uniform_filter", "uniform_filter1d", "sobel", "prewitt", "laplace", "gaussian_laplace",
    "gaussian_gradient_magnitude",
]  # fmt: skip
_WHOLE_WEIGHTS = ("sobel", "prewitt", "laplace")


def by_name(name, arguments, keywords):
    given = inspect.signature(getattr(scipy.ndimage, name)).bind(*arguments, **keywords).arguments
    return {**given.pop("kwargs", {}), **given}


def scipys(name, given):
    """SciPy has no float16, which we compute in float32."""
    given, x = dict(given), np.asarray(given["input"])
    output = given.get("output")
    is_array = isinstance(output, np.ndarray)
    dtype = np.dtype(x.dtype if output is None else output.dtype if is_array else output)
    if x.dtype == np.float16:
        given["input"] = x.astype(np.float32)
    if is_array:
        given["output"] = np.zeros(output.shape, np.float32 if dtype == np.float16 else dtype)
    elif output is not None or x.dtype == np.float16:
        given["output"] = np.dtype(np.float32 if dtype == np.float16 else dtype)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        result = np.asarray(getattr(scipy.ndimage, name)(**given))
        return result.astype(dtype) if dtype == np.float16 and result.dtype != bool else result


def magnitudes(name, given):
    """The sum of |weight x value| over each window, or a bound on it for a derivative."""
    x = np.abs(np.asarray(given["input"], np.float64))
    given = given | {"input": x, "cval": abs(given.get("cval", 0)), "output": None}
    if "weights" in given:
        return scipys(name, given | {"weights": np.abs(np.asarray(given["weights"], np.float64))})
    if name.startswith(("uniform", "gaussian_filter")) and not np.any(given.get("order", 0)):
        return scipys(name, given)
    sigmas = [each for each in np.ravel(given.get("sigma", 1)) if each > 0]
    order = np.sum(given.get("order", 2)) * x.ndim
    gain = 4.0**x.ndim * max(1, 2 / min(sigmas, default=1)) ** order
    return np.full(x.shape, gain * max(x.max(initial=0), given["cval"]))


def _is_whole(name, given):
    """Whether it is a sum of integers with integer weights."""
    weights = np.asarray(given.get("weights", 1 if name in _WHOLE_WEIGHTS else 0.5), float)
    is_integer = np.asarray(given["input"]).dtype.kind != "f"
    return is_integer and not (weights % 1).any() and not given.get("cval", 0) % 1


def wrong_elements(name, given, result, wanted):
    """A mask of those that break the promise."""
    if name not in WEIGHTED or wanted.dtype.kind != "f":
        return result != wanted
    allowed = (1e-11 if wanted.dtype == np.float64 else 1e-5) * magnitudes(name, given)
    with np.errstate(all="ignore"):
        allowed = allowed + (np.spacing(np.abs(wanted)) if wanted.dtype == np.float16 else 1e-37)
        return ~((np.abs(result - wanted.astype(np.float64)) <= allowed) | (result == wanted))


def check(name, given, result, wanted=None):
    wanted = scipys(name, given) if wanted is None else wanted
    if wanted.dtype == np.asarray(given["input"]).dtype == np.uint64 and _is_whole(name, given):
        # A negative number has wrapped to beyond 2**53, where SciPy is not exact. It is in int64.
        signed = {"input": np.asarray(given["input"]).astype(np.int64), "output": None}
        wanted = scipys(name, given | signed).astype(np.uint64)
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype.newbyteorder("="))
    if (wrong := np.asarray(wrong_elements(name, given, result, wanted))).any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} differ; at {at}: {result[at]}, not {wanted[at]}"
        )


def described(name, given):
    def text(value):
        is_large = isinstance(value, np.ndarray) and value.size > 12
        return f"<{value.dtype}{value.shape}>" if is_large else repr(value)

    return f"{name}({', '.join(f'{key}={text(value)}' for key, value in given.items())})"
