"""Random pipelines whose values have different types and borders, and are read more than once.

Planning one needs no compiler, so thousands can be tried. `--run` also compares them with SciPy.
"""

import random

import numpy as np

import sketch as sk
from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.tuning import Schedule
from sketch.opencl import generating, planning
from sketch.recording import graph_of
from tests.ndimage.calls import MODES
from tests.ndimage.programs import check_program, defined
from tests.seeds import Option, RandomTester

_TYPES = ["bool", "uint8", "int8", "uint16", "int32", "int64", "float32", "float64"]
_SHAPES = [(37, 41), (100, 120), (9, 900), (40, 90, 3), (3000,), (12, 20, 70), (5, 3)]


def _step(rng, shape, is_exact):
    """Returns an expression of `a` and `b`, which are of any types and hold 0 to 100."""
    size = tuple(rng.choice([1, 3, 3, 4, 5]) if n > 4 else 1 for n in shape)
    border = f"mode={rng.choice([*MODES, 'constant', 'constant'])!r}, cval={rng.randint(0, 1)}"
    extreme, kind = rng.choice(["minimum", "maximum"]), rng.choice(_TYPES)
    cleaning = rng.choice(["erosion", "dilation", "opening", "closing"])
    sigma = tuple(rng.choice([0.6, 1, 1, 11]) * (n > 12) for n in shape)
    whole, narrow = rng.choice(_TYPES[1:6]), f"a.astype({rng.choice(_TYPES[1:4])!r})"
    widths = [(rng.randint(0, 2), 2) for _ in shape]
    inner = ", ".join(f"1:{n + 1}" for n in shape)
    smoothed = "a" if not is_exact and rng.random() < 0.7 else narrow
    return rng.choice([
        f"ndi.median_filter(a, {size}, {border})",
        f"ndi.{extreme}_filter(a, {size}, {border})",
        f"ndi.{extreme}_filter(a, {size}, {border}, output=np.dtype({kind!r})) > b",
        f"ndi.binary_{cleaning}(a > {rng.randint(0, 60)}, border_value={rng.randint(0, 1)})",
        f"np.where(ndi.binary_{cleaning}(a > {rng.randint(0, 60)}), a, 0)",
        f"np.where(ndi.{extreme}_filter(a > b, {size}, {border}), a, b)",
        f"ndi.correlate(a, np.ones({size}), 'int32', {border}) % 101",
        f"ndi.gaussian_filter({smoothed}, {sigma}, {border})",
        f"ndi.uniform_filter({smoothed}, {size}, {border})",
        f"ndi.uniform_filter({smoothed}, {tuple(19 if n > 19 else 1 for n in shape)}, {border})",
        f"ndi.convolve({smoothed}, np.full({size}, 1 / {np.prod(size)}), {border})",
        f"abs(ndi.sobel(a, output='int32', {border})) % 101",
        f"np.pad(a, {widths}, constant_values=1)[{inner}] * (b > 30)",
        f"np.{extreme}(a, b)",
        f"np.{extreme}(np.roll(a, 1, {rng.randrange(len(shape))}), b.astype({whole!r}))",
        f"a.astype({kind!r})",
        "a > b",
    ])  # fmt: skip


def random_program(seed, is_exact=True):
    """Returns a program's text and its arguments. If it `is_exact`, no float is rounded."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape, names = rng.choice(_SHAPES), ["x0", "x1"]
    lines = ["def program(ndi, x0, x1):"]
    for _ in range(rng.randint(2, 6)):
        a, b = names[-1] if rng.random() < 0.6 else rng.choice(names), rng.choice(names)
        names.append(f"x{len(names)}")
        lines.append(f"    a, b = {a}, {b}; {names[-1]} = {_step(rng, shape, is_exact)}")
    results = [names[-1], *rng.sample(names[2:], rng.choice([0, 1, 2]))]
    lines.append(f"    return ({', '.join(results)},)")
    kinds = _TYPES + ["float16"] * (not is_exact)
    arrays = [numbers.integers(0, 100, shape).astype(rng.choice(kinds)) for _ in range(2)]
    return "\n".join(lines), arrays


def check_plan(seed, target=None):
    """Plans a program and writes its kernels. The seed picks the target, if none is given."""
    text, arrays = random_program(seed, is_exact=False)
    program, names = defined(text, arrays), [*TARGETS, "opencl"]
    sketch, target = sk.WorkloadSketch(), target or names[seed % len(names)]
    print(target)
    for result in program(sk.ndimage, *(sketch.input(x.shape, x.dtype) for x in arrays)):
        sketch.output(result)
    if target == "opencl":
        kernels = planning.make_plan(graph_of(sketch)).kernels
        sources = [x.source for each in kernels for x in generating.generate_kernel(each).launches]
    else:
        kernels, machine = make_plan(graph_of(sketch), TARGETS[target]).kernels, TARGETS[target]
        sources = [generate_kernel(x, machine, 2, Schedule()).code.source for x in kernels]
    assert sources and all(sources)


def check(seed, target=None, run=False):
    if run:
        check_program(seed, target, random_program)
    else:
        check_plan(seed, target)


OPTIONS = {"run": Option("compile exact programs, and compare their results with SciPy's")}
tester = RandomTester("tests.ndimage.mixed", check, 300, OPTIONS)


if __name__ == "__main__":
    tester.main(__doc__)
