"""Random graphs of filters, shifts and assignments under `jit`, against SciPy and NumPy.

They are large enough to be cut into strips, pieces and planes, and every step is exact.
"""

import random

import numpy as np
import scipy.ndimage

import sketch as sk
from tests.fuzz.guards import guarded
from tests.ndimage.calls import MODES
from tests.seeds import RandomTester
from tests.strict import strict_jit

_PAD_MODES = ["constant", "edge", "reflect", "symmetric", "wrap"]
_SHAPES = [
    (37, 41), (150, 700), (9, 9000), (300, 33), (60, 500, 3), (40, 90, 4), (30, 50, 7), (30_000,),
    (20, 70, 300), (40, 300, 600), (2, 3, 40, 50), (7, 8, 9, 40), (3, 1, 100),
]  # fmt: skip


def _step(rng, shape):
    """A line of Python that makes a value of `shape` from `a` and `b`."""
    axes = [axis for axis, n in enumerate(shape) if n > 7 and rng.random() < 0.85] or [
        int(np.argmax(shape))
    ]
    most = rng.choice([3, 3, 4, 5, 7 if len(axes) < 3 else 3])
    size = tuple(rng.randint(1, most) if axis in axes else 1 for axis in range(len(shape)))
    origin = tuple(rng.randint(-(n // 2), (n - 1) // 2) * (rng.random() < 0.3) for n in size)
    mode, extreme = f"mode={rng.choice(MODES)!r}", rng.choice(["minimum_filter", "maximum_filter"])
    border = f"{mode}, cval={rng.randint(0, 2)}, origin={origin[0] if len(shape) == 1 else origin}"
    numbers = np.random.default_rng(rng.getrandbits(32))
    footprint = numbers.random(size) < 0.7
    footprint.flat[0] = True
    long = tuple(
        rng.choice([1, 2, 7, min(n, 19)]) if axis in axes else 1 for axis, n in enumerate(shape)
    )

    def shifted(x, reach):
        starts = [rng.randint(0, reach) if axis in axes else None for axis in range(len(shape))]
        items = (":" if at is None else f"{at}:{at - reach or None}" for at in starts)
        return f"{x}[{', '.join(items)}]"

    def at_edge(first, stop):
        return ", ".join(
            f"{first}:{stop}" if axis == axes[-1] else ":" for axis in range(len(shape))
        )

    widths = [(rng.randint(0, 2),) if axis in axes else () for axis in range(len(shape))]
    widths = [(each[0], 2 - each[0]) if each else (0, 0) for each in widths]
    padding = f"{widths}, {rng.choice(_PAD_MODES)!r}"
    cropped = [(0, 5 * (axis == axes[-1])) for axis in range(len(shape))]
    inner = ", ".join("1:-1" if axis in axes else ":" for axis in range(len(shape)))
    return rng.choice([
        f"v = ndi.correlate(a, {numbers.integers(-2, 3, size).tolist()}, {border})",
        f"v = ndi.{extreme}(a, footprint={footprint.tolist()}, {border})",
        f"v = ndi.{extreme}(a, {long}, {mode})",
        f"v = ndi.median_filter(a, {size}, {border})",
        f"v = ndi.sobel(a, {rng.choice(axes)}, {mode})",
        f"v = a {rng.choice('+-')} b",
        "v = np.where(a > b, a, b + 1)",
        "v = np.maximum(a, (b / 2).astype(a.dtype))",
        f"v = ndi.maximum_filter(a > b, {size}).astype(a.dtype) + a",
        f"v = a - np.roll(b, {rng.randint(-3, 3)}, {rng.choice(axes)})",
        f"p = np.pad(a, {padding}); v = {shifted('p', 2)} - {shifted('p', 2)}",
        f"v = a.copy(); v[{inner}] = {shifted('a', 2)} + {shifted('b', 2)} - {shifted('a', 2)}",
        f"v = a.copy(); v[{inner}] += {shifted('v', 2)} - {shifted('v', 2)}; "
        f"v[{at_edge(0, 1)}] = v[{rng.choice([at_edge(1, 2), at_edge(-2, -1)])}]",
        f"v = np.pad({shifted('a', 2)} + {shifted('a', 2)}, {padding})",
        f"v = np.roll(ndi.{extreme}(a, {size}), {rng.randint(-200, 200)}, {rng.choice(axes)})",
        f"v = np.pad(ndi.{extreme}(a[{at_edge(5, '')}], {size}), {cropped}, 'edge')",
        f"v = a + np.arange({shape[-1]}).astype(a.dtype) % 3",
        f"v = np.flip(a, {rng.randrange(len(shape))}) + b",
        f"v = ndi.{extreme}(a.T, {size[::-1]}, {mode}).T",
        f"v = a - b.max({rng.choice([None, 0, -1])}, keepdims=True)",
    ])  # fmt: skip


def random_program(seed):
    rng = random.Random(seed)
    shape = tuple(n + rng.randint(0, n // 3) * (n > 7) for n in rng.choice(_SHAPES))
    dtype = rng.choice(["uint8", "uint8", "int16", "float32", "float64"])
    lines, names = ["def program(ndi, x0, x1):"], ["x0", "x1"]
    for _ in range(rng.choice([2, 3, 4, 6]) if np.prod(shape) < 10**6 else 2):
        a, b = names[-1] if rng.random() < 0.7 else rng.choice(names), rng.choice(names)
        # Floats stay small whole numbers, so that no order of a sum can show.
        bounded = "np.clip(v, -500, 500)" if dtype[0] == "f" else "v"
        names.append(f"x{len(names)}")
        lines.append(f"    a, b = {a}, {b}; {_step(rng, shape)}; {names[-1]} = {bounded}")
    results = [names[-1], *rng.sample(names[2:], rng.choice([0, 0, 1]))]
    lines.append(f"    return ({', '.join(results)},)")
    numbers = np.random.default_rng(seed)
    return "\n".join(lines), [numbers.integers(0, 100, shape).astype(dtype) for _ in range(2)]


def defined(text, arrays):
    """Prints a program with the types of its arguments, and returns it as a function."""
    print(text, *(f"{x.dtype}{x.shape}" for x in arrays), sep="\n")
    scope = {"np": np}
    exec(text, scope)
    return scope["program"]


def check_program(seed, target=None, draw=random_program):
    text, arrays = draw(seed)
    program = defined(text, arrays)
    wanted = program(scipy.ndimage, *arrays)
    function = strict_jit(lambda *x: program(sk.ndimage, *x), target=target, threads=1 + seed % 5)
    for at_end in (True, False):
        arguments, out = (
            [guarded(x.shape, x.dtype, at_end) for x in xs] for xs in (arrays, wanted)
        )
        for argument, array in zip(arguments, arrays, strict=True):
            argument[...] = array
        function(*arguments, out=tuple(out))
        require_equal(out, wanted)


def require_equal(results, wanted):
    for result, right in zip(results, wanted, strict=True):
        wrong = np.argwhere(result != right)
        assert not len(wrong), f"{len(wrong)} differ, from {wrong[0]} to {wrong[-1]}"


tester = RandomTester("tests.ndimage.programs", check_program, 300)


if __name__ == "__main__":
    tester.main(__doc__)
