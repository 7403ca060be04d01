"""Compares random labels, floods, distances and measurements with SciPy, on arrays and in a sketch.

The sketch has ops on both sides of the call, and runs between guard pages. It must give the same
bits on any number of threads.
"""

import math
import warnings

import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
from tests.drawing import TYPES, Surrounded, in_some_layout, numbers, pick, random_shape, turned
from tests.ndimage.judging_objects import (
    FLOODS,
    MEASUREMENTS,
    NAMES,
    PLACES,
    expected,
    judge,
    outcome,
)
from tests.ndimage.sampling import described
from tests.seeds import Option, RandomTester

# The seeds go round these. A function whose kernel is its own comes up more often.
ROUND = [*NAMES, *["label", "distance_transform_edt"] * 3, "binary_propagation", "median"]
_INTEGERS = [name for name in TYPES if "int" in name]
# Up to this size, SciPy can repeat a whole step until nothing changes.
_BRUTE_FORCE = 20_000


def _mask(rng, shape):
    form = pick(rng, ["blobs"] * 3 + ["noise"] * 3 + ["sparse"] * 3 + ["comb", "comb", "constant"])
    if form == "blobs":
        field = scipy.ndimage.uniform_filter(rng.random(shape), pick(rng, [3, 6, 15]))
        return field > np.quantile(field, rng.uniform(0.2, 0.8))
    if form == "noise":
        return rng.random(shape) < pick(rng, [0.1, 0.3, 0.41, 0.5, 0.59, 0.7, 0.9])
    mask = np.zeros(shape, bool)
    if form == "sparse":
        mask.flat[rng.integers(mask.size, size=pick(rng, [1, 2, 5, 40]))] = True
    elif form == "comb":
        # Teeth that are joined at alternate ends make one long path, across every strip.
        axes = rng.permutation(len(shape))
        teeth = np.atleast_2d(mask.transpose(axes))
        teeth[::2], teeth[1::4, 0], teeth[3::4, -1] = True, True, True
    return ~mask if rng.random() < (0.3 if form == "comb" else 0.65) else mask


def _with_values(rng, mask):
    """Returns an array of some type that is nonzero just under the mask."""
    dtype = np.dtype(pick(rng, ["bool"] * 8 + TYPES))
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values, zeros = [1, -0.25, np.nan, -np.inf, tiny], [0.0, -0.0]
    else:
        values, zeros = [1] if dtype.kind == "b" else [1, np.iinfo(dtype).max // 2 + 1], [0]
    values, zeros = (rng.choice(np.array(x, dtype), mask.shape) for x in (values, zeros))
    return np.where(mask, values, zeros)


def _place(rng, shape, dtype):
    return in_some_layout(rng, np.ones(shape, dtype))


def _label(rng, shape):
    given = {"input": _with_values(rng, _mask(rng, shape))}
    if (form := rng.integers(4)) == 1:
        connectivity = rng.integers(1, len(shape) + 1)
        given["structure"] = scipy.ndimage.generate_binary_structure(len(shape), connectivity)
    elif form > 1:
        taps = rng.random((3,) * len(shape)) < pick(rng, [0.05, 0.2, 0.4])
        given["structure"] = pick(rng, [np.asarray, np.ndarray.tolist])(taps | np.flip(taps))
    if (form := rng.integers(5)) == 0:
        given["output"] = pick(rng, [name for name in TYPES if name not in ("bool", "float16")])
    elif form < 3:
        # SciPy starts again in another order if a type is too narrow for its provisional labels.
        place = _place(rng, shape, pick(rng, ["int32", "uint32", "int64", "float32", "float64"]))
        given["output"] = place if place.dtype.isnative else np.ones(shape, "uint16")
    return given


def _find_objects(rng, shape):
    given = {"input": _labels(rng, shape, pick(rng, ["int32"] * 4 + _INTEGERS), spread=False)}
    if rng.random() < 0.5:
        given["max_label"] = pick(rng, [-1, 1, 7, 300, np.int16(5000)])
    return given


def _distances(rng, shape):
    given, rank = {"input": _with_values(rng, _mask(rng, shape))}, len(shape)
    samplings = [
        rng.integers(1, 5, rank).tolist(), tuple(rng.integers(1, 9, rank) / 4),
        rng.integers(1, 5, rank) / 10, rng.uniform(0.2, 5, rank), 10 ** rng.uniform(-3, 3, rank),
        pick(rng, [2, 0.1, 0.7, 1.5]),
    ]  # fmt: skip
    if rng.random() < 0.6:
        given["sampling"] = pick(rng, samplings)
    if rng.random() < 0.5:
        given |= {"return_indices": True, "return_distances": rng.random() < 0.7}
        if rng.random() < 0.3:
            given["indices"] = _place(rng, (rank, *shape), "int32")
    if given.get("return_distances", True) and rng.random() < 0.2:
        given["distances"] = _place(rng, shape, "float64")
    return given


def _flood(rng, name, shape):
    given, axes = {"input": _with_values(rng, _mask(rng, shape))}, range(len(shape))
    if rng.random() < 0.25:
        count = rng.integers(1, len(shape) + 1)
        given["axes"] = axes = tuple(sorted(rng.permutation(len(shape))[:count].tolist()))
    if (form := rng.integers(5)) == 1:
        given["structure"] = np.ones((3,) * len(axes), bool)
    elif form > 1:
        lengths = [1, 2, 3, 3, 3] + [4, 5, 7] * (len(axes) < 3) + [70, 131] * (len(axes) < 2)
        size = [pick(rng, lengths) for _ in axes]
        # SciPy's own flood writes outside an array that is shorter than the structure.
        if name in FLOODS[:2] or math.prod(shape) > _BRUTE_FORCE:
            size = [min(n, shape[axis]) for n, axis in zip(size, axes, strict=True)]
        elif any(n > shape[axis] for n, axis in zip(size, axes, strict=True)):
            given["brute_force"] = True
        taps = rng.random(size) < min(pick(rng, [0.2, 0.5, 0.8]), 12 / math.prod(size))
        origin = [int(rng.integers(-(n // 2), (n + 1) // 2)) * (form == 4) for n in size]
        taps[tuple(n // 2 + at for n, at in zip(size, origin, strict=True))] = True
        given |= {"structure": taps, "origin": origin}
    if name != "binary_fill_holes":
        given["border_value"] = int(rng.random() < (0.3 if name in FLOODS[:3] else 0.7))
        if rng.random() < 0.9:
            given["mask"] = _mask(rng, shape).astype(pick(rng, ["bool", "bool", "uint8", "int32"]))
    if name in FLOODS[2:]:
        given["iterations"] = pick(rng, [0, -1])
    if rng.random() < 0.25:
        given["output"] = _place(rng, shape, pick(rng, ["bool", "bool", "uint8", "float32"]))
    return given


def _labels(rng, shape, dtype, spread):
    """Returns objects, or else noise. With `spread` they may be any numbers of their type."""
    if rng.random() < 0.6:
        labels = scipy.ndimage.label(_mask(rng, shape))[0] % 20_000
    else:
        labels = rng.integers(pick(rng, [2, 5, 100, 5000]), size=shape)
    if dtype == "bool":
        return labels % 2 == 1
    labels = labels - pick(rng, [0, 0, 0, 3]) * (dtype[0] != "u")
    if spread and "float" in dtype:
        labels = np.where(rng.random(shape) < 0.05, pick(rng, [np.nan, np.inf, 1.5, 1e4]), labels)
    elif spread and dtype[-2:] in ("32", "64"):
        top = int(np.iinfo(dtype).max)
        labels = labels.astype(dtype) * pick(rng, [1, 1, top // 20_001])
        labels += pick(rng, [0, top - 20_000, top // 4]) if labels.max() < 20_000 else 0
    return labels.astype(dtype)


def _index(rng, labels):
    present = np.unique(labels[np.isfinite(labels)])
    present = present if present.size else np.ones(1, labels.dtype)
    some = rng.choice(present, pick(rng, [1, 2, 6, 50]))
    if labels.dtype.kind == "f" and rng.random() < 0.9:
        some = np.trunc(some).astype(pick(rng, ["int64", labels.dtype]))
    first, count = int(present[0]) + pick(rng, [0, 0, 1]), pick(rng, [1, 3, 40, len(present) + 2])
    first = min(first, 2**62 - 2)
    wide = some.astype("int64") if labels.dtype.kind != "f" and int(some.max()) < 2**63 else some
    forms = [
        None, some[0], some[0].item(), some[0].item(), some, some.tolist(), tuple(some.tolist()),
        range(first, first + count), range(1, count + 1), np.arange(first, first + count),
        range(first + count, first - 3, -2), np.r_[wide, np.array([0, 77, 10**4], wide.dtype)],
        np.stack([wide, wide[::-1], wide]), np.zeros(0, int), np.arange(1, count + 1),
    ]  # fmt: skip
    return pick(rng, forms)


def _measurement(rng, name, shape):
    dtype = pick(rng, ["float32", "float64", "uint8"] * 2 + TYPES)
    given = {"input": numbers(rng, shape, dtype, is_tame=name not in ("minimum", "maximum"))}
    if rng.random() < 0.08:
        return given
    if rng.random() < 0.1:
        shape = tuple(pick(rng, [n, n, 1]) for n in shape[rng.integers(len(shape)) :])
    labels = _labels(rng, shape, pick(rng, ["int32"] * 6 + TYPES), spread=rng.random() < 0.6)
    return given | {"labels": labels, "index": _index(rng, labels)}


def draw(seed, name=None):
    """Returns the name of a function, and its arguments by name."""
    rng, name = np.random.default_rng([seed, 29]), name or ROUND[seed % len(ROUND)]
    shape = random_shape(rng, pick(rng, [1, 2, 2, 2, 2, 3, 3, 4]), 200_000 * (rng.random() < 0.35))
    others = {"label": _label, "find_objects": _find_objects, "distance_transform_edt": _distances}
    if name in others:
        given = others[name](rng, shape)
    else:
        given = (_measurement if name in MEASUREMENTS else _flood)(rng, name, shape)
    return name, given | {key: in_some_layout(rng, given[key]) for key in _operands(given)}


def _operands(given):
    return [key for key in ("input", "labels", "mask") if key in given]


def _as_scipys(name, results):
    """Returns the arrays of a sketch in the form that a call on arrays gives."""
    if name == "label":
        return results[0], int(results[1])
    if name == "find_objects":
        boxes = results[0].transpose(2, 1, 0).tolist()
        return [tuple(slice(*x) for x in box) if box[0][1] else None for box in boxes]
    results = [each[()] for each in results]
    for at in {"extrema": [2, 3], "center_of_mass": [0]}.get(name, [0] * ("position" in name)):
        points = results[at]
        if points.ndim > 2 and name == "center_of_mass":
            results[at] = [tuple(each) for each in points.transpose(1, 0, 2)]
        elif points.ndim > 1:
            results[at] = [tuple(each) for each in points.reshape(-1, points.shape[-1])]
        else:
            results[at] = tuple(points)
    return tuple(results) if len(results) > 1 else results[0]


def _check_in_a_sketch(rng, name, given, target):
    given = {key: value for key, value in given.items() if key not in PLACES}
    # A tensor has only this machine's byte order.
    given["input"] = given["input"].astype(given["input"].dtype.name)
    if name == "find_objects" and given.get("max_label", 0) < 1:
        given["max_label"] = max(int(given["input"].max()), 1)
    around = Surrounded(rng)
    tensors = {key: around.input(given[key]) for key in _operands(given)}
    try:
        recorded = getattr(sk.ndimage, name)(**given | tensors)
    except sk.ValidationError as error:
        # Only SciPy takes a label that is no whole number, or is 2**62 or more in size.
        index = np.array(given.get("index", 0), float)
        assert "for SciPy to do it" in str(error)
        assert ((index % 1 != 0) | (np.abs(index) >= 2**62)).any(), error
        return
    results = around.results(recorded if isinstance(recorded, tuple) else [recorded], target)
    judge(name, given, (_as_scipys(name, results),))


def _under_jit(function, given):
    """Returns the function under jit, where its operands are yet to be computed."""
    keys = _operands(given)

    def called(**given):
        def body(*operands):
            return function(**given | dict(zip(keys, map(turned, operands), strict=True)))

        return sk.jit(body)(*(turned(given[key]) for key in keys))

    return called


def check_call(seed, target=None, function=None):
    name, given = draw(seed, function)
    print(described(name, given))
    ours = getattr(sk.ndimage, name)
    try:
        wanted = expected(name, given)
    except (RuntimeError, ValueError) as error:
        assert "bit-depth" in str(error) or "zero-size" in str(error), error
        # The output's type is too narrow, or no element has the one label.
        print(f"SciPy raises {error!r}")
        with pytest.raises(type(error)):
            outcome(ours, given)
        return
    except IndexError:
        # SciPy looks for an element that equals a NaN.
        assert np.isnan(given["input"]).any() and ("position" in name or name == "extrema")
        return
    with warnings.catch_warnings(action="ignore"):
        if target is None:
            judge(name, given, outcome(ours, given), wanted)
        if target is None and given["input"].dtype.isnative and seed // len(ROUND) % 2:
            judge(name, given, outcome(_under_jit(ours, given), given), wanted)
        _check_in_a_sketch(np.random.default_rng(seed), name, given, target)


_OPTIONS = {"function": Option("the only one to call", NAMES)}
tester = RandomTester("tests.ndimage.objects", check_call, 10 * len(ROUND), _OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
