"""Compares random calls of the sampling functions with SciPy, on arrays and in a sketch.

The sketch has ops on both sides of the call, and runs between guard pages.
"""

import warnings

import numpy as np
import scipy.ndimage

import sketch as sk
from tests.fuzz.guards import guarded
from tests.seeds import RandomTester

NAMES = [
    "zoom", "shift", "rotate", "affine_transform", "map_coordinates", "spline_filter",
    "spline_filter1d",
]  # fmt: skip
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "wrap", "grid-wrap"]
_TYPES = ["uint8"] * 3 + ["float32"] * 3 + ["float64"] * 2
_TYPES += ["bool", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64", "float16"]


def _image(rng, shape, dtype):
    if dtype == "bool":
        return rng.random(shape) < 0.7
    if dtype.startswith("float"):
        return (rng.standard_normal(shape) * 100).astype(dtype)
    limits = np.iinfo(dtype)
    low, high = (max(limits.min, -(2**31)), min(limits.max, 2**32 - 1))
    return rng.integers(low, high if rng.random() < 0.7 else 100, shape, dtype, endpoint=True)


def _numbers(rng, shape, scale):
    """Half of the time they are multiples of a simple fraction, which gives ties."""
    numbers = rng.uniform(-scale, scale, shape)
    unit = rng.choice([1, 2, 4, 6, 10])
    return np.round(numbers * unit) / unit if rng.random() < 0.5 else numbers


def _shape(rng, rank):
    longest = {1: 3000, 2: 90, 3: 24}.get(rank, 7)
    shape = [rng.integers(1, longest if rng.random() < 0.85 else 5) for _ in range(rank)]
    if rank > 1 and rng.random() < 0.7:
        shape[-1] = rng.integers(20, 100)
    if rank == 3 and rng.random() < 0.6:
        shape = [rng.integers(4, 60), rng.integers(20, 70), rng.choice([1, 2, 3, 3, 4, 5, 21])]
    return tuple(map(int, shape))


def _placing(rng, name, shape):
    """Returns the arguments that say where the results lie."""
    rank = len(shape)
    is_idle = (rng.random(rank) < 0.2) | ((np.arange(rank) == 2) & (rng.random() < 0.7))
    if name == "zoom":
        factors = np.abs(_numbers(rng, rank, 3 if rank < 4 else 1.5)) * rng.choice([1, 1, 0.2])
        factors = np.where(is_idle, 1, np.maximum(factors, 0.6 / np.array(shape)))
        return {"zoom": factors.tolist(), "grid_mode": bool(rng.random() < 0.4)}
    if name == "shift":
        return {"shift": np.where(is_idle, 0, _numbers(rng, rank, rng.choice([1, 5, 200])))}
    if name == "rotate":
        angle = rng.choice([15 * rng.integers(-30, 30), rng.uniform(-400, 400)])
        axes = (1, 0) if rng.random() < 0.6 else rng.permutation(rank)[:2].tolist()
        return {"angle": float(angle), "axes": axes, "reshape": bool(rng.random() < 0.5)}
    result = _shape(rng, rank) if rng.random() < 0.4 else shape
    if name == "map_coordinates":
        result = _shape(rng, rng.integers(1, 4)) if rng.random() < 0.3 else result
        lengths = np.reshape(shape, (-1,) + (1,) * len(result)) - 1
        points = lengths // 2 + _numbers(rng, (rank, *result), 1) * rng.choice([1, 3, 9, 300])
        points = np.clip(points, 0, lengths) if rng.random() < 0.4 else points
        return {
            "coordinates": points.astype(rng.choice(["float32", "float64", "float64", "int32"]))
        }
    matrix = np.eye(rank) + _numbers(rng, (rank, rank), rng.choice([0.1, 0.6, 3]))
    matrix = np.where(is_idle | is_idle[:, None], np.eye(rank), matrix)
    offset = np.where(is_idle, 0, _numbers(rng, rank, rng.choice([2, 30])))
    form = rng.choice(["square", "square", "diagonal", "homogeneous", "narrow"])
    if form == "diagonal":
        matrix = np.where(np.diag(matrix), np.diag(matrix), 0.5)
    elif form == "homogeneous":
        matrix = np.r_[np.c_[matrix, offset], np.eye(rank + 1)[rank:]][: rank + rng.integers(2)]
    elif form == "narrow" and rank > 1:
        matrix, result = matrix[:, 1:], result[1:]
    return {"matrix": matrix, "offset": offset, "output_shape": result}


def draw(seed):
    """Returns the name of a function, and its arguments by name."""
    rng = np.random.default_rng([seed, 28])
    name = NAMES[seed % 5 if seed % 13 else 5 + seed % 2]
    shape = _shape(rng, rng.choice([2, 2, 2, 3, 3, 4] + [1] * (name != "rotate")))
    given = {"input": _image(rng, shape, str(rng.choice(_TYPES))), "mode": str(rng.choice(MODES))}
    if name.startswith("spline"):
        given |= {"order": int(rng.integers(2, 6)), "output": rng.choice(["float32", "float64"])}
        return name, given | ({"axis": int(rng.integers(len(shape)))} if name[-1] == "d" else {})
    given |= _placing(rng, name, shape)
    given["order"] = int(rng.choice([0, 0, 1, 1, 1, 2, 3, 3, 4, 5][: 8 if shape[3:] else None]))
    given["cval"] = float(rng.choice([0, 0, 1, 7, 100.5]))
    given["prefilter"] = bool(rng.random() < 0.8)
    if rng.random() < 0.25:
        given["output"] = str(rng.choice(_TYPES))
    if given.get("output", given["input"].dtype) == "bool":
        given["order"] = min(given["order"], 1)
    return name, given


def _coefficients(x, axes, order):
    """SciPy's prefilter is inexact in mode "reflect" on a short axis, so this one repeats that."""
    for axis in axes:
        widths = [(100 * (each == axis),) * 2 for each in range(x.ndim)]
        padded = np.pad(x, widths, "symmetric")
        x = scipy.ndimage.spline_filter1d(padded, order, axis).take(
            range(100, 100 + x.shape[axis]), axis
        )
    return x


def by_scipy(name, given, output=None):
    """Returns SciPy's result, less its known faults. It has no float16, so that is float32."""
    given = dict(given)
    x, order = np.asarray(given["input"]), given.get("order", 3)
    default = "float64" if name.startswith("spline") else x.dtype
    wanted = output or given.get("output", default)
    wanted = getattr(wanted, "dtype", wanted) if isinstance(wanted, np.ndarray) else wanted
    wanted = (x.dtype if wanted is None else np.dtype(wanted)).newbyteorder("=")
    if isinstance(given.get("output"), np.ndarray) and name == "affine_transform":
        given["output_shape"] = given.get("output_shape") or given["output"].shape
    given["input"] = x = x.astype("float32") if x.dtype == np.float16 else x
    given["output"] = "float32" if wanted == np.float16 else wanted
    is_reflected = given.get("mode") in ("reflect", "grid-mirror")
    is_reflected |= name.startswith("spline") and given.get("mode") == "nearest"
    is_copy = name == "zoom" and np.all(np.equal(given["zoom"], 1)) and given.get("prefilter", 1)
    if is_reflected and order > 1 and given.get("prefilter", True) and not is_copy:
        axes = {"rotate": given.get("axes", (1, 0)), "spline_filter1d": [given.get("axis", -1)]}
        axes = [axis % x.ndim for axis in axes.get(name, range(x.ndim))]
        given |= {"input": _coefficients(x, axes, order), "prefilter": False}
        if name.startswith("spline"):
            return given["input"].astype(wanted)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = getattr(scipy.ndimage, name)(**given)
        if name == "zoom" and not given.pop("grid_mode", False) and not is_copy and result.size:
            # SciPy's last position may lie just past the end.
            pairs = zip(x.shape, result.shape, strict=True)
            lines = [np.minimum(np.arange(m) * ((n - 1) / max(m - 1, 1)), n - 1) for n, m in pairs]
            del given["zoom"]
            points = np.meshgrid(*lines, indexing="ij")
            result = scipy.ndimage.map_coordinates(coordinates=points, **given)
        return result.astype(wanted)


def judge(name, given, result):
    """Raises an AssertionError unless the result is what docs/sampling.md promises."""
    wanted, order = by_scipy(name, given), given.get("order", 3)
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    is_exact = order == 0 or (order == 1 and wanted.dtype.kind != "f")
    if is_exact and (order == 0 or np.asarray(given["input"]).dtype.kind != "f"):
        return np.testing.assert_array_equal(result, wanted, strict=True)
    numbers = np.r_[np.ravel(given["input"]), given.get("cval", 0)].astype(float)
    largest = np.abs(numbers[np.isfinite(numbers)]).max(initial=0)
    # The coefficients may be so many times the samples.
    largest *= [1, 1, 2, 3, 5, 8][order] ** np.ndim(given["input"]) if "spline" in name else 1
    if wanted.dtype.kind == "f":
        bound = largest * {2: 1e-5, 4: 1e-5, 8: 1e-11}[wanted.itemsize]
        rounding = 2e-3 * (wanted.itemsize == 2)
        return np.testing.assert_allclose(result, wanted, rounding, bound)
    real = by_scipy(name, given, "float64")
    may_differ = np.abs(np.abs(real) % 1 - 0.5 * (wanted.dtype != bool)) <= 1e-11 * largest
    if wanted.dtype == bool:
        may_differ |= np.abs(real) % 1 >= 1 - 1e-11 * largest
    bound = may_differ + np.floor(1e-11 * largest)
    assert np.all(np.abs(result.astype(float) - wanted) <= bound), "an integer is off"


def described(name, given):
    def shown(x):
        return f"{x.dtype}{list(x.shape)}" if np.size(x) > 20 and hasattr(x, "dtype") else repr(x)

    return f"{name}({', '.join(f'{key}={shown(value)}' for key, value in given.items())})"


def check_call(seed, target=None):
    name, given = draw(seed)
    print(described(name, given))
    function, rng = getattr(sk.ndimage, name), np.random.default_rng(seed)
    s, arrays, tensors = sk.WorkloadSketch(), [], {}
    for key in "input", "coordinates", "matrix", "offset", "shift":
        if key in given and (key in ("input", "coordinates") or rng.random() < 0.3):
            arrays.append(given[key])
            tensors[key] = s.input(given[key].shape, given[key].dtype)
    # The input is read backward, transposed or through an op, none of which changes its values.
    x, way = tensors["input"], rng.integers(5)
    if way == 0:
        arrays[0], tensors["input"] = arrays[0][..., ::-1], x[..., ::-1]
    elif way == 1:
        tensors["input"] = np.maximum(x, x.dtype.type(arrays[0].min()))
    elif way == 2:
        s = sk.WorkloadSketch()
        arrays[0] = np.ascontiguousarray(arrays[0].T)
        tensors = {key: s.input(x.shape, x.dtype) for key, x in zip(tensors, arrays, strict=True)}
        tensors["input"] = tensors["input"].T
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", sk.SketchWarning)
        recorded = function(**given | tensors)
        on_arrays = function(**given) if target is None else None
    s.output(
        np.where(recorded == recorded, recorded, 0).astype(recorded.dtype) if way else recorded
    )
    result = s.compile(target=target)(*(_guarded(each, seed % 3 > 0) for each in arrays))
    judge(name, given, result)
    if on_arrays is not None:
        judge(name, given, on_arrays)
        if len(arrays) == 1 + ("coordinates" in given):
            np.testing.assert_array_equal(on_arrays, result, strict=True)


def _guarded(array, at_end):
    copy = guarded(array.shape, array.dtype, at_end)
    copy[...] = array
    return copy


tester = RandomTester("tests.ndimage.sampling", check_call, 300)


if __name__ == "__main__":
    tester.main(__doc__)
