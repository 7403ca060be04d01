"""The new families at sizes that reach their parts, tiles and tails."""

import pickle
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view as windows
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from tests.fuzz.guards import guarded
from tests.fuzz.machine import runnable_targets
from tests.ops.support import normal
from tests.strict import strict_jit

FIRST, *OTHERS = runnable_targets()
every_target = pytest.mark.parametrize(
    "target", [FIRST, *(pytest.param(each, marks=pytest.mark.slow) for each in OTHERS)]
)


def checked(function, *arrays, rtol=0, **options):
    """The workload, once it has given NumPy's answer between guard pages on 1 and 3 threads."""
    wanted, results = function(*(x.astype(float) if rtol else x for x in arrays)), []
    for threads, at_end in (1, False), (3, True):
        held = [guarded(x.shape, x.dtype, at_end) for x in arrays]
        for place, x in zip(held, arrays, strict=True):
            place[...] = x
        workload = strict_jit(function, threads=threads, **options).workload(*held)
        results.append(workload(*held))
    assert_array_equal(*results)
    if rtol:
        assert_allclose(results[0], wanted, 0, rtol * np.nanmax(abs(wanted)))
    else:
        assert_array_equal(results[0], wanted, strict=True)
    return workload


@every_target
@pytest.mark.parametrize(
    ("shape", "dtype", "function"),
    [
        ((300_001,), "int32", lambda x: (x + 1).cumsum() * 2),
        ((2, 140_003), "float32", lambda x: np.maximum.accumulate(x * 2, 1) - x),
        ((3, 2001), "float64", lambda x: (x * x).cumsum(1) + 1),
        ((2, 37, 4001), "float64", lambda x: (x * x).cumsum(1) + 1),
        ((2, 700), "float32", lambda x: (1 + x / 99).prod(1) + 1),
        ((400_003,), "float32", lambda x: abs(x // 1).argmax()),
        ((3001, 19), "float64", lambda x: (x // 4).argmin(0) + 1),
        ((2001, 3), "float32", lambda x: np.where(x > 9, np.nan, x // 4).argmax(1)),
        ((70, 64), "float32", lambda x: np.sort(x * 2) + 1),
        ((6, 3, 333), "uint8", lambda x: np.median(x + 1, 0) * 2),
        ((41, 53, 3), "uint8", lambda x: x[:, ::-1]),
        ((41, 53, 3), "uint8", lambda x: np.dstack([x[..., 1] // 2, x[..., 0], x.max(2)]) + 7),
        (
            (41, 53),
            "float32",
            lambda x: np.stack([x * 2, -x, x, x + 1], -1) * np.float32([1, 2, 3, 4]),
        ),
    ],
)
def test_one_kernel_gives_numpys_bits(shape, dtype, function, target):
    x = (
        abs(normal(shape) * 9).astype(dtype)
        if dtype == "uint8"
        else (normal(shape) * 9).astype(dtype)
    )
    workload = checked(function, x, target=target)
    # A place is widened to 64 bits in a kernel of its own, where that pays.
    assert len(workload.kernels) == 1 or workload.kernels[-1].ops == ("argmax",)


def test_a_long_float32_scan_does_not_drift():
    x = np.full(20_000_000, 0.1, "float32")
    exact = np.arange(1, len(x) + 1) * float(x[0])
    assert abs(strict_jit(np.cumsum)(x) / exact - 1).max() < 1e-7


def test_a_product_overflows_only_where_numpys_does():
    x = np.tile(np.float32([1e30, 1e-30]), 500)
    checked(lambda x: np.stack([x.prod(), x.cumprod()[-1]]), x)


@every_target
@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("left", "right", "function"),
    [
        ((1, 1101), (1101, 203), np.matmul),
        ((13, 70), (70, 4003), np.matmul),
        ((2, 3, 131), (2, 131, 77), np.matmul),
        ((205, 1103), (1103, 7), np.matmul),
        ((5, 333), (41, 333), lambda a, b: np.maximum((a + 1) @ (b * 2).T, 0)),
        ((90_001, 7), (90_001, 5), lambda a, b: a.T @ b),
        ((13, 9001), (15, 9001), lambda a, b: a @ b.T),
        ((29, 1500), (1500, 1501), np.matmul),
    ],
)
def test_a_skinny_product_packs_nothing(left, right, function, dtype, target):
    a, b = normal(left, dtype), normal(right, dtype, seed=1)
    b[..., -1] *= 100
    workload = checked(function, a, b, rtol=1e-5 if dtype == "float32" else 1e-13, target=target)
    assert len(workload.kernels) == 1 and "read once, as it lies" in workload.explain()
    assert workload.program.arena_bytes < max(a.nbytes, b.nbytes) / 2


@every_target
@pytest.mark.parametrize(
    ("shape", "columns", "function", "kernels"),
    [
        ((301, 12_501), (), lambda a, x: (a @ x) @ a, 1),
        ((20_003, 37), (), lambda a, x: a.T @ (np.tanh(a @ x) - a[:, 0]) + x, 1),
        ((1003, 701), (), lambda a, x: (a * x).max(1) @ (a + 1)[:, ::-1], 1),
        ((1003, 701), (3,), lambda a, x: a.T @ np.tanh(a @ x), 1),
        ((1003, 701), (14,), lambda a, x: np.tanh(a @ x).T @ a, 1),
        ((1003, 701), (), lambda a, x: (r := a @ x) @ a + r[:701], 1),
        ((1003, 701), (), lambda a, x: np.concatenate([r := a @ x, r @ a]), 1),
        # A row's weight is another row's result, so the first product must finish first.
        ((1003, 701), (), lambda a, x: (a @ x)[::-1] @ a, 2),
        ((1003, 701), (), lambda a, x: np.roll(a @ x, -9) @ a, 3),
        ((1003, 701), (), lambda a, x: (a[:-9] @ x)[9:] @ a[:-18], 2),
        ((1003, 701), (), lambda a, x: ((r := a @ x) * r[-1]) @ a, 2),
        ((801, 801), (), lambda a, x: (r := a @ x) @ (a * r), 2),
    ],
)
@pytest.mark.slow
def test_two_products_share_a_pass_over_their_matrix(shape, columns, function, kernels, target):
    a, x = normal(shape, "float64"), normal((shape[1], *columns), "float64", seed=1) / 50
    assert len(checked(function, a, x, rtol=1e-13, target=target).kernels) == kernels


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 2, 1)])
def test_a_transposed_argument_is_read_in_place(order):
    x, v = normal((40, 300, 200)).transpose(order), normal(300 if order[2] == 1 else 40)
    function, out = strict_jit(lambda x, v: x @ v), np.empty(x.shape[:2], "float32")
    assert function(x, v).flags.c_contiguous
    tracemalloc.start()
    function(x, v, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10
    assert_allclose(out, x.astype(float) @ v, atol=1e-3)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: windows(x, (5, 7)).mean((2, 3)),
        lambda x: windows(x, 101, 1)[::2, ::3].max(-1),
        lambda x: np.nanmean(windows(np.where(x > 2, np.nan, x), 9, 0), -1),
        lambda x: windows(np.pad(x, 2, "reflect"), (5, 5)).std((2, 3)),
        lambda x: np.einsum("ijkl,kl", windows(x, (3, 4)), x[:3, :4]),
        lambda x: np.median(windows(x, (3, 3)), (2, 3)),
    ],
)
def test_windows_are_never_copied(function, fuse):
    x = normal((60, 301))
    workload = checked(function, x, rtol=1e-5, fuse=fuse)
    assert not fuse or workload.program.arena_bytes <= 3 * x.nbytes


def test_a_moving_variance_is_as_accurate_as_numpys():
    x = 60_000 + normal(20_000)
    for width in (5, 50, 250, 2000):
        exact = windows(x.astype(float), width).var(1)
        ours = strict_jit(lambda x, width=width: windows(x, width).var(1))(x)
        assert abs(ours - exact).max() <= abs(windows(x, width).var(1) - exact).max()


def test_a_zero_weight_meets_a_nan_as_in_numpy():
    x = np.where(np.arange(99) == 50, np.nan, 1.0)
    checked(lambda x: np.convolve(x, [1, 0, -1], "same"), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.sort(x.cumsum(1))[:, 1:] + x.argmax(1)[:, None] * x.prod(1)[:, None],
        lambda x: (
            np.take_along_axis(x, x.argsort(1), 1)[:, :3] + sk.take(np.arange(4.0), x > 0)[:, :3]
        ),
        lambda x: windows(x, 5, 0).max(-1) + np.median(windows(x, 5, 0), -1),
    ],
)
@pytest.mark.slow
def test_dask_and_pickles(function):
    x = normal((90, 12), "float64")
    whole = strict_jit(function)(x)
    assert_array_equal(
        sk.dask.apply(strict_jit(function), da.from_array(x, (25, 12))).compute(), whole
    )
    assert_array_equal(pickle.loads(pickle.dumps(strict_jit(function).workload(x)))(x), whole)


@pytest.mark.parametrize("function", [np.cumsum, np.argmax, np.sort, lambda x, _: x[(x > 0) * 1]])
def test_dask_names_an_axis_that_must_be_whole(function):
    with pytest.raises(sk.ValidationError, match="rechunk"):
        sk.dask.apply(strict_jit(lambda x: function(x, 0)), da.ones(40, chunks=10))
