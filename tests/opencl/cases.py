"""Small programs that reach every path of the OpenCL kernels, each with its answer.

`python -m tests.opencl.cases` checks them all on the default device, as under Oclgrind.
"""

import sys
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

import sketch as sk
from tests import reference
from tests.compiler import primitives
from tests.ndimage.support import disk, image
from tests.ops.support import normal, record


class Case(NamedTuple):
    arrays: list[Any]
    function: Any
    # Words that `explain()` must have.
    method: str
    # What computes the answer, where `function` cannot be called on NumPy's arrays.
    expected: Any = None
    layout: str | None = None

    def compiled(self):
        sketch = record(lambda *xs: [self.function(*xs)], *self.arrays, layout=self.layout)
        workload = sketch.compile(target="opencl")
        assert self.method in " ".join(workload.explain().split())
        return workload

    def check(self, actual):
        wide = [x.astype("f8") if x.dtype == "f4" else x for x in self.arrays]
        wanted = np.asarray((self.expected or self.function)(*wide))
        error = 2e-5 * np.abs(wanted).max() if actual.dtype.kind == "f" else 0
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=error)


def pool(shape, layout, method, kind, size, **window):
    def expected(x):
        return reference.pool(x, layout, kind, size, **window)

    op = getattr(sk, f"Pool{len(shape) - 2}d")(kind, size, **window)
    return Case([normal(shape)], op, method, expected, layout)


def conv(shape, layout, weights, method="registers", transposed=False, **window):
    op = getattr(sk, f"Conv{'Transpose' * transposed}{len(shape) - 2}d")(**window)
    plain, weights = reference.conv_transpose if transposed else reference.conv, normal(weights)
    functions = (lambda x: op(x, weights)), (lambda x: plain(x, layout, weights, **window))
    return Case([normal(shape)], functions[0], method, functions[1], layout)


def filtered(array, program, method="local memory"):
    return Case([array], lambda x: program(sk.ndimage, x), method, lambda x: program(ndimage, x))


def heat(start):
    u = start
    for _ in range(3):
        inner = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u = np.concatenate([u[:1], np.concatenate([u[1:-1, :1], inner, u[1:-1, -1:]], 1), u[-1:]])
    return u


def life(x):
    return sum(np.roll(x, (down, across), (0, 1)) for down in (-1, 1) for across in (0, 2)) * x


SCALES = normal((3,))
CASES = {
    "transpose": Case([normal((2, 35, 41))], lambda x: x.transpose(0, 2, 1) + 1, "transposing"),
    "shifted slices": Case([normal((30, 70))], lambda x: x[2:, 1:] - x[:-2, :-1], "local memory"),
    "more arrays than arguments": Case(
        [normal((5,), seed=n) for n in range(70)], lambda *xs: sum(xs[1:], xs[0]), "one pass"
    ),
    "pool of planes": pool((1, 3, 37, 70), "NCHW", "3 passes", "max", 3, stride=2, pad=1),
    "pool of pixels": pool((1, 21, 40, 3), "NHWC", "local", "avg", 4, stride=3, pad=2),
    "pool of channels": pool((1, 12, 11, 21), "NHWC", "local", "avg", 3, stride=1, pad=1),
    "long pool": pool((1, 1, 900), "NCW", "local memory", "avg", 300, stride=1, pad=100),
    "sparse pool": pool((1, 5, 40, 40), "NCHW", "tap by tap", "max", 2, stride=9, dilation=6),
    "sparse average": pool(
        (1, 40, 40, 8), "NHWC", "tap by tap", "avg", 2, stride=9, dilation=6, pad=3
    ),
    "average with its padding": pool(
        (1, 2, 10, 21),
        "NCHW",
        "local",
        "avg",
        3,
        stride=2,
        pad=1,
        rounding="ceil",
        exclude_padding=False,
    ),
    "rows": Case([normal((19, 150))], lambda x: x.argmax(1) + x.sum(1), "work-group reduction"),
    "columns in parts": Case([normal((2100, 5))], lambda x: x.sum(0), "work-group reduction"),
    "scan in parts": Case([image((2, 1500), "int64") >> 30], lambda x: x.cumsum(1), "running"),
    "sort": Case([normal((9, 7, 5))], lambda x: np.sort(x, 1), "sorting network"),
    "convolution of planes": conv((2, 3, 13, 15), "NCHW", (10, 3, 3, 3), stride=2, pad=1),
    "convolution of channels": conv((1, 6, 7, 52), "NHWC", (18, 26, 2, 2), pad=1, groups=2),
    "transpose of planes": conv((1, 4, 5, 6), "NCHW", (4, 3, 3, 3), transposed=True, stride=2),
    "depthwise": conv((1, 9, 10, 6), "NHWC", (6, 1, 3, 3), "local", pad=1, groups=6),
    "long product": Case(
        [normal((9, 2500)), normal((17, 2500))], lambda x, y: x @ y.T, "registers"
    ),
    "chained borders": filtered(
        normal((40, 70)),
        lambda ndi, x: ndi.uniform_filter(ndi.sobel(x, mode="mirror") * x, 4, mode="nearest"),
    ),
    "pixels with a constant border": filtered(
        normal((20, 30, 3)),
        lambda ndi, x: ndi.gaussian_filter(x * SCALES, (1, 1, 0), mode="constant"),
    ),
    "large footprint": filtered(normal((20, 24)), lambda ndi, x: ndi.correlate(x, disk(5) * 0.3)),
    "large rank": filtered(image((12, 20), "int8"), lambda ndi, x: ndi.median_filter(x, 8)),
    "assignments": Case([normal((30, 80), "f8")], heat, "local memory"),
    "rolls": Case([image((20, 40), "uint8")], lambda x: life(life(x)), "local memory"),
}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        CASES[name].check(CASES[name].compiled()(*CASES[name].arrays))
    for case in () if sys.argv[1:] else (primitives.SMALL | primitives.LARGE).values():
        case.check(case.compiled("opencl")(*case.arrays))
