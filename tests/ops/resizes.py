"""Random resizes against the reference: `python -m tests.ops.resizes --count 500`."""

import math
import random
from dataclasses import dataclass

import numpy as np

import sketch as sk
from tests import reference
from tests.fuzz.guards import guarded
from tests.seeds import Option, RandomTester
from tests.strict import strict_jit

COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
               "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"]  # fmt: skip
TYPES = ["float32"] * 4 + ["uint8"] * 3 + ["float64", "float16", "int8", "uint16", "int32"]


@dataclass
class Resize:
    shape: tuple
    dtype: str
    attributes: dict
    # The order of the axes in memory.
    order: tuple | None = None
    # A float64 epilogue halves the lanes.
    widens: bool = False

    def stored(self, seed=0):
        """An input as it lies in memory. Floats have a few infinities and NaNs."""
        rng = np.random.default_rng(seed)
        shape = [self.shape[axis] for axis in self.order or range(len(self.shape))]
        if np.dtype(self.dtype).kind != "f":
            limits = np.iinfo(self.dtype)
            return rng.integers(limits.min, limits.max, shape, self.dtype, endpoint=True)
        x = rng.standard_normal(shape).astype(self.dtype)
        for value in [np.inf, np.nan, -np.inf, -0.0][: x.size // 100]:
            x.flat[rng.choice([0, x.size - 1, *rng.integers(x.size, size=4)])] = value
        return x

    def viewed(self, x):
        return x.transpose(tuple(np.argsort(self.order).tolist())) if self.order else x

    def __call__(self, x):
        result = sk.resize(self.viewed(x), **self.attributes)
        return result.astype("float64") if self.widens else result

    def check(self, stored, result):
        x, dtype = self.viewed(stored), np.dtype(self.dtype)
        exact = reference.resize(x, None, **self.attributes)
        sizes = np.nan_to_num(abs(x.astype("float64")), posinf=0)
        sizes = abs(reference.resize(sizes, None, **self.attributes, weigh=abs))
        is_wide = dtype.itemsize == (8 if dtype.kind == "f" else 4)
        allowed = (1e-14 if is_wide else 2e-6) * sizes
        if dtype.kind != "f":
            exact, allowed = exact.clip(np.iinfo(dtype).min, np.iinfo(dtype).max), allowed + 0.5
        elif dtype == np.float16:
            allowed += sizes * 2.0**-11 + 2.0**-25
        finite = np.isfinite(exact)
        np.testing.assert_array_equal(result[~finite], exact[~finite], str(self))
        excess = abs(result[finite] - exact[finite]) - allowed[finite]
        assert excess.max(initial=0) <= 0, f"{self} is {excess.max()} past its tolerance"


def random_resize(seed):
    pick = random.Random(seed).choice
    shape, sizes = [pick([1, 2, 3])] * pick([0, 1]), {}
    for _ in range(pick([1, 2, 2, 2, 2, 3])):
        n = pick([1, 2, 3, 7, 16, 33, 50, 131, 400, 1100])
        n = min(n, max(2, 8000 // math.prod(shape)))
        m = pick(
            [1, 5, 37, n, n + 1, 2 * n, 3 * n + 1, n // 2, n * 2 // 3, n // 3, n // 7, n // 20]
        )
        sizes[len(shape)] = min(max(m, 1), 600, max(3, 20_000 // math.prod(sizes.values())))
        shape += [n] + [2] * pick([0] * 9 + [1])
    shape += pick([[], [], [3], [3], [4], [2], [7], [19], [2, 3], [48]])
    mode = pick(["linear", "cubic", "area"])
    attributes = {
        "size": list(sizes.values()),
        "axes": list(sizes),
        "mode": mode,
        "coordinates": pick(["half_pixel"] * 4 + COORDINATES),
        "antialias": pick([False, True]),
        "exclude_outside": pick([None, False, True]),
        "coefficient": pick([None, None, -1, -0.6]) if mode == "cubic" else None,
    }
    if attributes["coordinates"] == "tf_crop_and_resize":
        ends = ["0/1", "1/1", "1/4", "7/10", "-1/5", "6/5", "123456789/1000000007"]
        attributes |= {"roi": [(pick(ends), pick(ends)) for _ in sizes], "extrapolation": 7}
    elif pick([0, 0, 0, 1]):
        # Scales need not agree with the sizes, and those of many digits need 64-bit distances.
        changes = [(11, 10), (2, 3), (10**10 + 1, 10**10)]
        pairs = [(m, shape[axis], *pick(changes)) for axis, m in sizes.items()]
        attributes["scales"] = [f"{m * top}/{n * bottom}" for m, n, top, bottom in pairs]
    order = random.Random(seed).sample(range(len(shape)), len(shape))
    return Resize(
        tuple(shape), pick(TYPES), attributes, pick([None] * 3 + [order]), pick([0] * 7 + [1])
    )


def recorded(resizes):
    sketch = sk.WorkloadSketch()
    arrays = [each.stored() for each in resizes]
    for each, x in zip(resizes, arrays, strict=True):
        sketch.output(each(sketch.input(x.shape, x.dtype)))
    return sketch, arrays


def check_between_guards(resizes, **options):
    """One workload has them all, so that they compile side by side."""
    sketch, arrays = recorded(resizes)
    workload, results = sketch.compile(**options), []
    for at_end in (True, False):
        inputs = [guarded(x.shape, x.dtype, at_end) for x in arrays]
        for given, x in zip(inputs, arrays, strict=True):
            given[...] = x
        outputs = [guarded(each.shape, each.dtype, at_end) for each in workload.outputs.values()]
        workload(*inputs, out=outputs if outputs[1:] else outputs[0])
        results.append(outputs)
    for each, x, result, again in zip(resizes, arrays, *results, strict=True):
        each.check(x, result)
        np.testing.assert_array_equal(result, again, str(each))
    return results[0]


def check_in_chunks(each, seed):
    import dask.array as da

    import sketch.dask

    x, function = each.stored(), strict_jit(lambda x: each(x))
    pick = random.Random(seed).choice
    chunks = [pick([n, n, (n + 1) // 2, max(1, n - 1)]) for n in x.shape]
    lazy = sketch.dask.apply(function, da.from_array(x, chunks))
    result, whole = lazy.compute(scheduler="synchronous"), function(x)
    np.testing.assert_array_equal(result, whole, f"{each} in chunks of {chunks}")
    assert (np.signbit(result) == np.signbit(whole))[whole == 0].all()


def check(seed, target=None, dask=False):
    print(resize := random_resize(seed))
    if dask:
        check_in_chunks(resize, seed)
    else:
        check_between_guards([resize], target=target)


OPTIONS = {"dask": Option("compare chunks with the whole instead")}
tester = RandomTester("tests.ops.resizes", check, 100, OPTIONS, targets="all")


if __name__ == "__main__":
    tester.main(__doc__)
