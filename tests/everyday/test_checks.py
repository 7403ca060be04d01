"""Checks of the data: they fail the call on every path, used or not, and nothing is lost."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from sketch import ndimage, ops
from tests.fuzz.machine import runnable_targets
from tests.opencl.support import require_driver
from tests.ops.support import record
from tests.strict import strict_jit

GOOD = np.arange(1, 41 * 37 + 1, dtype="int32").reshape(41, 37) % 50 + 1


@pytest.fixture(params=[None, "opencl"], ids=["cpu", "opencl"])
def target(request):
    if request.param:
        require_driver()
    return request.param


def positive(x, error="ValueError"):
    return ops.check(x, x > 0, "positive: {value} is not, with {braces} and 100%", error)


def spoiled(place=(-2, -2)):
    bad = GOOD.copy()
    bad[place] = -7
    return bad


def unused(x):
    positive(x)
    return x + 1


def unused_after_a_filter(x):
    positive(ndimage.minimum_filter(x, 3))
    return ndimage.maximum_filter(x, 3)


def pooled(x, **attributes):
    return sk.Pool2d("max", **attributes)(x.with_layout("HW"))


READERS = {
    "whole": lambda x: positive(x) * 2,
    "unused": unused,
    "unused after a filter": unused_after_a_filter,
    "sliced": lambda x: positive(x)[:2] * 2,
    "sliced to nothing": lambda x: positive(x)[:0],
    "left out of a join": lambda x: np.concatenate([x, positive(x)])[:3],
    "searched along one element": lambda x: positive(x)[None].argmax(0),
    "skipped by a pool": lambda x: pooled(positive(x), size=1, stride=4),
    "between filters": lambda x: ndimage.maximum_filter(positive(ndimage.minimum_filter(x, 3)), 3),
    # Padding and spare lanes hold zeros, which must not fail this check.
    "summed and padded": lambda x: [(y := positive(x)).sum(0), pooled(y, size=3, stride=1, pad=1)],
    "after a pool": lambda x: positive(-pooled(-x, size=3, stride=2, pad=1)),
    "in a product": lambda x: [y := positive(x).astype("float32"), y @ y.T],
}


@pytest.mark.parametrize("name", READERS)
def test_a_check_fails_the_call_whatever_reads_it(name, target):
    function = strict_jit(READERS[name], target=target)
    function(GOOD)
    with pytest.raises(ValueError, match=r"^positive: -7 is not, with \{braces\} and 100%\n"):
        function(spoiled())


@pytest.mark.parametrize("target", runnable_targets())
def test_each_class_is_raised(target):
    classes = [ValueError, IndexError, OverflowError, ZeroDivisionError]

    def rows(x):
        return [positive(row, error.__name__) for row, error in zip(x[:4], classes, strict=True)]

    workload = record(rows, GOOD).compile(target=target)
    workload = pickle.loads(pickle.dumps(workload))
    assert_array_equal(workload(GOOD), GOOD[:4])
    for row, error in enumerate(classes):
        with pytest.raises(error) as caught:
            workload(spoiled((row, -1)))
        assert isinstance(caught.value, sk.SketchError)
        assert [isinstance(caught.value, c) for c in classes[1:]].count(True) == (row > 0)


def test_a_bad_message_or_class_is_refused():
    info = sk.TensorInfo(3, "bool")
    assert "null" in sk.is_supported_op(ops.check, info, info, message="a\0b").reason
    assert "'ValueError'" in sk.is_supported_op(ops.check, info, info, "a", error="KeyError").reason


@pytest.mark.parametrize("options", [{}, {"fuse": False}, {"dynamic": True}], ids=str)
def test_an_unused_gather_fails_the_call(options):
    def doubled(x, i, looks_up):
        if looks_up:
            x[i]
        return x * 2

    function, x = strict_jit(doubled, **options), np.arange(4.0)
    assert_array_equal(function(x, np.array([9]), False), x * 2)
    with pytest.raises(IndexError, match="index 9 "):
        function(x, np.array([9]), True)
    assert_array_equal(function(x, np.array([-4]), True), x * 2)


def test_a_check_that_cannot_fail_costs_nothing():
    def function(x):
        sk.take(np.arange(256), x)
        return x.astype("int32") ** (x.astype("int32") % 3)

    workload = strict_jit(function).workload(GOOD.astype("uint8"))
    assert len(workload.kernels) == 1
    assert "a->fault" not in workload.source


@pytest.mark.parametrize("name", ["whole", "unused", "between filters"])
def test_a_failed_call_leaves_out_as_it_was(name, target):
    function = strict_jit(READERS[name], target=target)
    for out in (np.full_like(GOOD, 9), np.full_like(GOOD, 9, order="F")):
        with pytest.raises(ValueError, match="positive"):
            function(spoiled(), out=out)
        assert (out == 9).all()
        assert function(GOOD, out=out) is out
        assert_array_equal(out, function(GOOD))


def test_a_failed_call_leaves_out_on_the_device_as_it_was():
    require_driver()
    from pyopencl.array import to_device

    workload = strict_jit(READERS["whole"], target="opencl").workload(GOOD)
    out = to_device(workload.queue, np.full_like(GOOD, 9))
    with pytest.raises(ValueError, match="positive"):
        workload(spoiled(), out=out)
    assert (out.get() == 9).all()
    assert_array_equal(workload(GOOD, out=out).get(), GOOD * 2)


def test_a_failed_call_changes_no_argument_in_place(target):
    @strict_jit(inplace=True, target=target)
    def update(x, total, copy):
        total += 1
        copy[...] = positive(x)

    total, copy = np.zeros(5), np.zeros_like(GOOD)
    with pytest.raises(ValueError, match="positive"):
        update(spoiled(), total, copy)
    assert not total.any()
    assert not copy.any()


@pytest.mark.parametrize("name", ["whole", "unused", "sliced", "skipped by a pool"])
def test_dask_runs_every_check(name):
    array = pytest.importorskip("dask.array")
    from sketch.dask import apply

    def computed(x):
        return apply(READERS[name], array.from_array(x, (16, -1))).compute(scheduler="sync")

    assert_array_equal(computed(GOOD), strict_jit(READERS[name])(GOOD))
    with pytest.raises(ValueError, match="positive: -7"):
        computed(spoiled())


def test_a_negative_integer_power_fails_unless_it_is_masked_out():
    def masked(x, n):
        assigned = x.copy()
        assigned[n >= 0] = x[n >= 0] ** n[n >= 0]
        return assigned, np.power(x, n, out=x.copy(), where=n >= 0)

    x, n = np.int32([2, 3, 4]), np.int8([3, -2, 0])
    assert_array_equal(strict_jit(masked)(x, n), masked(x, n))
    for function in (lambda x, n: x**n, lambda x, n: 2**n):
        with pytest.raises(ValueError, match="negative power -2"):
            strict_jit(function)(x, n)
