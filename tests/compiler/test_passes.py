"""Work that shares a pass over memory, and operands that are copied to suit its vectors."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.ops.support import normal, record, run_all


def kernels_of(function, *arrays):
    """Checks the function against NumPy, and against another number of threads."""
    workload = record(function, *arrays).compile(threads=2)
    results = run_all(function, *arrays, threads=2)
    alone = run_all(function, *arrays, threads=1)
    for result, other, expected in zip(results, alone, function(*arrays), strict=True):
        assert_array_equal(result, other)
        assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    return workload.kernels


def descent(x, r, p):
    r = r - 0.25 * p
    return [x + 0.25 * p, r, np.sum(r * r)]


@pytest.mark.parametrize("shape", [(20_011,), (67, 259), (3, 5, 307)])
def test_a_reduction_stores_the_maps_of_its_operands(shape):
    arrays = [normal(shape, "float64", seed) for seed in range(3)]
    (kernel,) = kernels_of(descent, *arrays)
    assert kernel.bytes_moved == 5 * arrays[0].nbytes + 8


@pytest.mark.parametrize("axis", [0, 1])
def test_a_reduction_along_one_axis_stores_its_operand(axis):
    def best(a, b):
        return [total := a + b, a > b, total.max(axis), total.argmax(axis)]

    arrays = normal((301, 259), "float64"), normal((301, 259), "float64", 1)
    assert len(kernels_of(best, *arrays)) <= 2


def test_a_shared_pass_keeps_zeros_of_both_signs_apart():
    def function(x):
        return [x * -0.0, np.copysign(1, x * 0.0).sum()]

    x = abs(normal(9001, "float64"))
    zeros, total = run_all(function, x)
    assert np.signbit(zeros).all() and total == x.size


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [y := x + 1, (y[::-1] * x).sum()],
        lambda x: [y := x + 1, (y.T * x).sum()],
        lambda x: [x / x.sum(), x.sum()],
        lambda x: [y := np.exp(x), x - y.max(), (y * (x - y.max())).sum()],
        lambda x: [x.T + 1, x.sum()],
    ],
)
def test_a_pass_is_not_shared_with_what_reads_it_elsewhere_or_later(function):
    kernels_of(function, normal((300, 300), "float64"))


def forces(position, mass):
    offset = position[None] - position[:, None]
    pull = mass * (np.sum(offset**2, axis=2) + 0.04) ** -1.5
    return [np.einsum("ij,ijk->ik", pull, offset), (pull[..., None] * offset).min(1)]


@pytest.mark.parametrize("channels", [2, 3, 4])
def test_pairwise_sums_store_nothing_for_each_pair(channels):
    position, mass = normal((403, channels), "float64"), normal(403, "float64", 1)
    kernels = kernels_of(lambda *arrays: forces(*arrays)[:1], position, mass)
    assert sum(kernel.bytes_moved for kernel in kernels) < 8 * position.nbytes
    assert "LOAD_STRIDED" not in kernels[-1].source
    kernels_of(forces, position, mass)


@pytest.mark.parametrize("part", [np.s_[::7], np.s_[::-3], [5, 900, 3] * 67])
def test_a_scattered_operand_of_every_row_is_copied_once(part):
    x, column = normal(1401, "float64"), normal((700, 1), "float64", 1)
    copy, outer = kernels_of(lambda x, column: [x[part] * column], x, column)
    assert copy.bytes_moved < 2 * x.nbytes and "GATHER" not in outer.source


def test_a_small_kernel_reads_its_operands_as_they_lie():
    x, column = normal(200, "float64"), normal((20, 1), "float64", 1)
    assert len(kernels_of(lambda x, column: [x[::7] * column], x, column)) == 1
