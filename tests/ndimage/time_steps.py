"""Random time steps under `jit`, against NumPy: shifts, assignments and stacks of planes.

They are large enough to be cut into strips, pieces and planes, and every step is exact.
"""

import random

import numpy as np

from tests.ndimage.programs import check_program
from tests.seeds import RandomTester

_SHAPES = [
    (17, 19), (37, 41), (130, 300), (9, 9000), (300, 33), (40, 90, 3), (30, 50, 7), (300,),
    (30_000,), (20, 30, 70), (3, 40, 50),
]  # fmt: skip


def _line(rng, shape):
    """Returns a line of Python that makes `v`, of `shape`, from `a` and `b`."""
    axes = [axis for axis, n in enumerate(shape) if n > 7]
    axis, reach = rng.choice(axes), rng.choice([1, 1, 2])

    def key(of_axis):
        return ", ".join(str(of_axis(each)) if each in axes else ":" for each in range(len(shape)))

    def shifted(x):
        starts = [rng.randint(0, 2 * reach) for _ in shape]
        return f"{x}[{key(lambda each: f'{starts[each]}:{starts[each] - 2 * reach or None}')}]"

    def edge(at):
        return key(lambda each: at if each == axis else rest)

    def rolled(x, first=0):
        along = rng.sample(axes, rng.randint(1, len(axes)))
        shifts = [rng.randint(-2, 2) for _ in along]
        return f"np.roll({x}, {shifts}, {[first + each for each in along]})"

    def span(each):
        first = rng.randrange(shape[each] - 1)
        return f"{first}:{rng.randint(first + 1, shape[each])}"

    rest, inner = rng.choice([":", "1:-1"]), key(lambda _: f"{reach}:{-reach}")
    point, box = key(lambda each: rng.randrange(shape[each])), key(span)
    every = key(lambda _: rng.choice([":", "::2", "1::2", "1:-1:2", "2::3"]))
    widths = [(reach, reach) if each in axes else (0, 0) for each in range(len(shape))]
    mode = rng.choice(["constant", "edge", "reflect", "wrap"])
    sweep = f"{shifted('a')} + {shifted('a')} - {shifted('b')}"
    return rng.choice([
        f"v = a.copy(); v[{inner}] = {sweep}",
        f"v = b.copy(); v[{inner}] += {sweep}",
        f"v = np.zeros_like(a); v[{inner}] = {sweep}",
        f"v = a.copy(); v[{inner}] = {sweep}; v[{edge(0)}] = v[{edge(1)}]; v[{edge(-1)}] = 3",
        f"v = a.copy(); v[{edge(0)}] = v[{edge(-2)}]; v[{edge(-1)}] = v[{edge(1)}]",
        f"v = a.copy(); v[{edge(-1)}] = 2 * v[{edge(-2)}] - b[{edge(-3)}]",
        f"v = a.copy(); v[{point}] += b[{point}]",
        f"v = a.copy(); v[{box}] = {rng.choice(['1', f'b[{box}] + v[{box}]'])}",
        f"v = a.copy(); v[{every}] = {rng.choice(['1', f'b[{every}] + v[{every}]'])}",
        f"v = np.zeros_like(a); v[{every}] = b[{every}]; v[{edge('1::2')}] += a[{edge('1::2')}]",
        f"v = {rolled('a')} + {rolled('a')} - {rolled('b')}",
        f"p = np.pad(a, {widths}, {mode!r}); v = {shifted('p')} - {shifted('p')} + b",
        f"v = np.concatenate([np.diff(a, axis={axis}), b.take([0], {axis})], {axis})",
        f"v = a {rng.choice('+-')} b",
        "v = np.where(a > b, a, b + 1)",
        f"s = np.array([a + b, {rolled('a')}, b]); s = {rolled('s', 1)} - s[::-1]; v = s[0] + s[2]",
        f"s = np.stack([{rolled('b')}, a - b]) + a; v = s.{rng.choice(['max', 'min'])}(0)",
        "s = np.array([a * k - b for k in range(6)]); s -= s.max(0); v = s[3] + a",
        f"s[{rng.randrange(2)}] = {rolled('a')} + s[-1]; v = s[0] - b",
        f"s[:, {inner}] -= np.array([{sweep}] * len(s)); v = s[1] + a",
    ])  # fmt: skip


def random_steps(seed):
    rng = random.Random(seed)
    shape = tuple(n + rng.randint(0, n // 3) * (n > 7) for n in rng.choice(_SHAPES))
    dtype = rng.choice(["uint8", "int32", "float32", "float64", "float64"])
    lines = ["def program(ndi, x0, x1):", "    s = np.array([x0, x1])"]
    lines.append(f"    for _ in range({rng.choice([1, 1, 2, 4])}):")
    names = ["x0", "x1"]
    for _ in range(rng.choice([1, 2, 3, 5])):
        a, b = names[-1] if rng.random() < 0.7 else rng.choice(names), rng.choice(names)
        names.append(f"x{len(names)}")
        lines.append(f"        a, b = {a}, {b}; {_line(rng, shape)}; {names[-1]} = v")
    lines.append(f"        x0, x1 = {rng.choice(names)}, {names[-1]}")
    lines.append(
        f"    return (x1, {rng.choice(['', 'x0 + 1', 's', 's, s[1].max(0, keepdims=True)'])})"
    )
    numbers = np.random.default_rng(seed)
    return "\n".join(lines), [numbers.integers(0, 100, shape).astype(dtype) for _ in range(2)]


def check_steps(seed, target=None):
    # NumPy warns where a single byte wraps.
    with np.errstate(over="ignore"):
        check_program(seed, target, random_steps)


tester = RandomTester("tests.ndimage.time_steps", check_steps, 300)


if __name__ == "__main__":
    tester.main(__doc__)
