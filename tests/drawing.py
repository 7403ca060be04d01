"""Random arrays for the testers of kernels that take a whole array, and a sketch to try them in."""

import math

import numpy as np

import sketch as sk
from tests.fuzz.guards import guarded

TYPES = [
    "bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16",
    "float32", "float64",
]  # fmt: skip
THREADS = 1, 2, 3, 7
_LENGTHS = [1, 1, 2, 3, 5, 9, 17, 31, 63, 64, 65, 127, 128, 129, 191, 193, 256, 257, 511, 1025]
_SMALL = 40_000


def pick(rng, choices):
    """Returns one of the choices as it is. `rng.choice` would make an array of them."""
    return choices[rng.integers(len(choices))]


def random_shape(rng, rank, least=0):
    """Returns lengths that are often 1 or near a multiple of 64, with over `least` elements."""
    shape = [pick(rng, _LENGTHS) for _ in range(rank)]
    while math.prod(shape) > max(_SMALL, 2 * least):
        shape[rng.integers(rank)] = pick(rng, _LENGTHS[:11])
    while math.prod(shape) <= least:
        axis = rng.integers(rank)
        shape[axis] = 2 * shape[axis] + pick(rng, [-1, 0, 0, 1])
    return tuple(shape)


def numbers(rng, shape, dtype, is_tame=True):
    """Returns noise, or few values, or values in order. Tame floats have no sum that overflows."""
    dtype = np.dtype(dtype)
    form = pick(rng, ["noise", "noise", "noise", "close", "few", "few", "sorted", "constant"])
    if dtype.kind == "b":
        x = rng.random(shape) < rng.random()
    elif dtype.kind == "f":
        x = rng.standard_normal(shape) * 10 ** rng.uniform(-2, 2) + pick(rng, [0, 0, 100])
        x = 1 + rng.random(shape) * np.finfo(dtype).eps * 1000 if form == "close" else x
        x = x.astype(dtype)
    else:
        low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        low, high = (
            pick(rng, [(low, low + 99), (high - 99, high)]) if form == "close" else (low, high)
        )
        x = rng.integers(low, high, shape, dtype, endpoint=True)
        x = x % 100 if form != "close" and rng.random() < 0.3 else x
    if form in ("few", "constant"):
        x = rng.choice(x.ravel()[: 1 if form == "constant" else pick(rng, [2, 3, 20])], shape)
    elif form == "sorted":
        x = np.sort(x, None)[:: pick(rng, [1, -1])].reshape(shape).copy()
    if dtype.kind == "f" and rng.random() < 0.4:
        limits = np.finfo(dtype)
        odd = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, limits.smallest_subnormal]
        odd += [] if is_tame else [limits.min, limits.max]
        count = pick(rng, [1, 3, x.size // 100 + 1, x.size // 2 + 1, 3 * x.size])
        odd = rng.choice(np.array(odd, dtype), pick(rng, [1, 2, 5]))
        x.flat[rng.integers(x.size, size=count)] = rng.choice(odd, count)
    return x


def in_some_layout(rng, x):
    """Returns an array with the same elements, which may lie in another order or be unaligned."""
    order, axis = rng.permutation(x.ndim), rng.integers(x.ndim)
    forms = [
        *[lambda: x] * 5,
        lambda: x.copy("F"),
        lambda: x.astype(x.dtype.newbyteorder()),
        lambda: x.repeat(2, -1)[..., ::2],
        lambda: np.flip(np.flip(x, axis).copy(), axis),
        lambda: x.transpose(order).copy().transpose(np.argsort(order)),
        lambda: np.frombuffer(bytearray(1) + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ]
    return pick(rng, forms)()


def turned(x):
    """Applies an op that undoes itself, exactly."""
    return np.negative(x) if x.dtype.kind == "f" else np.invert(x)


class Surrounded:
    """A sketch in which ops that change no value come before and after those under test."""

    def __init__(self, rng):
        self._rng, self._sketch, self._arrays = rng, sk.WorkloadSketch(), []

    def input(self, array):
        """Returns a tensor with the array's elements."""
        way = pick(self._rng, [lambda x: x, turned, turned, np.flip, np.transpose])
        stored = guarded(way(array).shape, array.dtype.name, self._rng.random() < 0.7)
        stored[...] = way(array)
        self._arrays.append(stored)
        return way(self._sketch.input(stored.shape, stored.dtype))

    def results(self, tensors, target):
        """Returns the tensors' elements, whose bits must not depend on the number of threads."""
        way = pick(self._rng, [lambda x: x, turned, turned])
        for tensor in tensors:
            self._sketch.output(way(tensor))
        runs = [self._sketch.compile(target=target, threads=n)(*self._arrays) for n in THREADS]
        first, *others = [run if isinstance(run, tuple) else (run,) for run in runs]
        for threads, other in zip(THREADS[1:], others, strict=True):
            for pair in zip(first, other, strict=True):
                assert pair[0].tobytes() == pair[1].tobytes(), f"{threads} threads give other bits"
        return [np.asarray(way(each)) for each in first]
