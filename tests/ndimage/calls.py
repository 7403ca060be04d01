"""Random calls of every filter, over ranks, types, modes, origins and axes, against SciPy."""

import inspect
import math
import random

import numpy as np
import scipy.ndimage

import sketch as sk
from sketch.imaging import functions
from sketch.imaging.filter import BinaryFilter, Filter
from tests.fuzz.graphs import TYPES
from tests.fuzz.guards import guarded
from tests.ndimage.both_ways import both_ways, check_general
from tests.ndimage.judging import WEIGHTED, check, described, scipys
from tests.seeds import RandomTester

NAMES = [
    name for name in functions.__all__ if type(vars(functions)[name]) in (Filter, BinaryFilter)
]
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
_LENGTHS = [1, 2, 3, 4, 5, 9, 16, 17, 31, 40, 67, 130, 300, 1100, 2500]


def random_image(rng, numbers, shape, dtype, is_tame):
    """SciPy sums in float64, so tame integers are those whose sums it holds exactly."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(numbers.random(shape) < rng.choice([0.1, 0.5, 0.9]))
    if dtype.kind == "f":
        return np.asarray(numbers.standard_normal(shape) * rng.choice([1, 50]), dtype)
    top = min(
        np.iinfo(dtype).max,
        rng.choice([9, 5000 if is_tame else 2**50, 2**50 * (not is_tame)]) or 200,
    )
    x = np.asarray(numbers.integers(-top * (dtype.kind == "i"), top, shape, dtype, endpoint=True))
    # In a flat part, a mean lies right beside a whole number.
    x[: len(x) // 2 * rng.randint(0, 1)] = x.flat[0]
    return x


def with_oddities(rng, x):
    """Returns a copy with flat parts, and with a few of one or two kinds of awkward element."""
    x = x.copy()
    if x.dtype.kind == "f":
        info = np.finfo(x.dtype)
        kinds = [np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, info.max, -info.max, info.max / 3]
        kinds += [info.smallest_subnormal, -info.smallest_subnormal, info.tiny, 0.1, 0.0, -0.0]
    else:
        kinds = [0, 1] if x.dtype == bool else [0, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max]
    for value in rng.sample(kinds, rng.randint(1, 2)) if x.size else ():
        first = rng.randrange(x.size)
        x.flat[first : first + rng.choice([1, 3, x.size])] = value
        x.flat[rng.choices(range(x.size), k=x.size // rng.choice([2, 50, 5000]))] = value
    return x


def random_call(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    name = NAMES[seed % len(NAMES)]
    parameters = inspect.signature(getattr(scipy.ndimage, name)).parameters
    shape = rng.choices(_LENGTHS, k=rng.choice([1, 2, 2, 2, 3, 3, 4]))
    while math.prod(shape) > 30_000:
        shape[shape.index(max(shape))] //= 2
    dtype = rng.choice([*TYPES, "uint8", "uint8", "float32", "float32"])
    if dtype in ("bool", "float16") and name.startswith("morph"):
        dtype = "int16"
    given = {"input": random_image(rng, numbers, shape, dtype, name in WEIGHTED)}

    axes = list(range(len(shape)))
    if "axis" in parameters:
        given["axis"] = rng.randrange(-len(shape), len(shape))
        axes = axes if name in ("sobel", "prewitt") else [given["axis"]]
    elif rng.random() < 0.4:
        axes = sorted(rng.sample(axes, rng.randint(1, len(shape))))
        given["axes"] = tuple(axis - len(shape) * rng.randint(0, 1) for axis in axes)

    def each_axis(draw):
        is_single = name.endswith("1d") or rng.random() < 0.3
        return draw() if is_single else tuple(draw() for _ in axes)

    most = rng.choice([3, 5, 5, [0, 120, 23, 7, 4][len(axes)]])
    # SciPy's own borders go wrong under a window several times as long as the image.
    size = [rng.randint(1, min(most, 2 * shape[axis] + 1)) for axis in axes]
    is_separable = name in WEIGHTED and "weights" not in parameters
    if "sigma" in parameters:
        given["sigma"] = rng.choice([0.5, 1, 2.3, most / 8])
        if "order" in parameters:
            given["sigma"] = each_axis(lambda: rng.choice([0.5, 1, 2.3, most / 8]))
            given["order"] = each_axis(lambda: rng.choice([0, 0, 0, 1, 2, 3]))
        # SciPy rounds a negative number that has wrapped in uint64, and cannot multiply bools.
        if dtype in ("uint64", "bool") and ("order" not in given or np.any(given["order"])):
            given["output"] = "int64"
        given |= rng.choice([{}, {"truncate": 2.5}, {"radius": rng.randint(0, 6)}])
    elif "weights" in parameters:
        whole = numbers.integers(-3, 4, size)
        bell = math.prod(np.ix_(*(numbers.random(n) + 0.1 for n in size)))
        fractions = [numbers.standard_normal(size), bell / bell.sum(), np.full(size, 1 / bell.size)]
        given["weights"] = rng.choice([whole, whole, *fractions])
    elif "size" in parameters and ("footprint" not in parameters or rng.random() < 0.4):
        given["size"] = size[0] if name.endswith("1d") else tuple(size)
        is_separable = (
            name.startswith(("m", "grey", "white", "black", "uniform")) and name != "median_filter"
        )
    elif "origin" in parameters:
        footprint = numbers.random(size) < rng.choice([0.3, 0.7, 0.97])
        # Along a signal, SciPy's ranks take no notice of a footprint's gaps.
        footprint |= len(shape) == 1 and name in (
            "median_filter",
            "rank_filter",
            "percentile_filter",
        )
        footprint.flat[rng.randrange(footprint.size)] = True
        given["structure" if name.startswith("binary") else "footprint"] = footprint
        is_raised = "structure" in parameters and "footprint" in parameters and rng.random() < 0.3
        if is_raised and dtype not in ("bool", "float16", "uint32", "uint64"):
            given["structure"] = numbers.integers(-9, 10, size) / rng.choice([1, 1, 4])
    if "origin" in parameters and rng.random() < 0.5:
        origins = tuple(rng.randint(-(n // 2), (n - 1) // 2) for n in size)
        is_signal = name.endswith("1d") or len(shape) == 1
        given["origin"] = origins[0] if is_signal else origins
    if "mode" in parameters:
        given["mode"] = each_axis(lambda: rng.choice(MODES)) if is_separable else rng.choice(MODES)
        given["cval"] = rng.choice(
            [0, 1, 1 if dtype == "bool" else 7, 2.5 * dtype.startswith("float")]
        )
    taps = np.count_nonzero(given["footprint"]) if "footprint" in given else math.prod(size)
    if "rank" in parameters:
        given["rank"] = rng.randrange(-taps, taps)
    if "percentile" in parameters:
        given["percentile"] = rng.choice([0, 100, -20, rng.uniform(0, 100), rng.uniform(0, 100)])
    if "iterations" in parameters:
        given |= {"iterations": rng.choice([1, 1, 2, 3]), "border_value": rng.randint(0, 1)}
        # SciPy's quicker way to iterate reads outside a structure that is larger than the image.
        given |= {"brute_force": True, "mask": rng.choice([None, numbers.random(shape) < 0.8])}
    elif rng.random() < 0.25 and "output" not in given and dtype != "bool":
        given["output"] = rng.choice(
            ["float32", "float64", *["int32", "uint8"] * (name in WEIGHTED)]
        )
    return name, given


def check_call(seed, target=None):
    """On arrays for the default target, and otherwise in a sketch, between guard pages.

    Wherever the general kernel takes the call, it must give the planned kernel's bits.
    """
    name, given = random_call(seed)
    x, function = given["input"], getattr(sk.ndimage, name)
    print(described(name, given))
    wanted = scipys(name, given)
    if target is None:
        swapped, strided = x.astype(x.dtype.newbyteorder()), x.repeat(2, -1)[..., ::2]
        forms = [x, np.asfortranarray(x), swapped, strided]
        with both_ways():
            check(name, given, function(**given | {"input": forms[seed // 7 % 4]}), wanted)
            function(**given | {"input": with_oddities(random.Random(seed), x)})
        return
    s = sk.WorkloadSketch()
    s.output(function(**given | {"input": s.input(x.shape, x.dtype)}))
    workload = s.compile(target=target, threads=3)
    for at_end in (True, False):
        argument, out = guarded(x.shape, x.dtype, at_end), guarded(x.shape, wanted.dtype, at_end)
        argument[...] = x
        check(name, given, workload(argument, out=out), wanted)
        if target != "opencl":
            check_general(name, given | {"input": argument}, out, target)


tester = RandomTester("tests.ndimage.calls", check_call, 300, seeds_per_target=len(NAMES))


if __name__ == "__main__":
    tester.main(__doc__)
