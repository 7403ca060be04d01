"""Holds the general kernel to the bits of the planned ones."""

import collections
import contextlib

import numpy as np
import pytest

import sketch as sk
from sketch.imaging import general, running, settings
from tests.fuzz.guards import guarded

ANY_WORK = 2**62


def assert_same_bits(result, wanted):
    assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
    ours, theirs = (x.view(f"u{x.itemsize}") for x in (result, wanted))
    if (wrong := ours != theirs).any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{wrong.sum()} of {wrong.size} elements have other bits; at {at} the general kernel "
            f"gives {result[at]!r} and the planned one {wanted[at]!r}"
        )


def memory_order(x):
    return [stride for stride, length in zip(x.strides, x.shape, strict=True) if length > 1]


@contextlib.contextmanager
def both_ways():
    """Has a planned kernel take each call on arrays, and compares the general one with that.

    It gives a counter of the calls that were "compared", and of those that only a "planned" kernel
    could take.
    """
    counts, planned, run = collections.Counter(), running._planned, settings.Orders.run
    filters = {}

    def noting(op, arrays, place, given):
        workload, orders = planned(op, arrays, place, given)
        is_cpu = getattr(workload, "target", None) != "opencl"
        filters[id(orders)] = is_cpu and general.general_filter(op, arrays, given)
        return workload, orders

    def comparing(orders, workload, x, mask, place):
        other = filters.pop(id(orders))
        # The general kernel goes first, since the output may be the input.
        done = other and other.run(x, mask, None if place is None else place.copy("K"), ANY_WORK)
        result = run(orders, workload, x, mask, place)
        counts["compared" if done else "planned"] += 1
        if done:
            assert_same_bits(done[0], result)
            assert place is not None or memory_order(done[0]) == memory_order(result)
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings.FilterSetting, "run", lambda *_: None)
        patch.setattr(running, "_lower", lambda *_: None)
        patch.setattr(running, "_planned", noting)
        patch.setattr(settings.Orders, "run", comparing)
        try:
            yield counts
        finally:
            settings.setting_of.cache_clear()


def check_general(name, given, wanted, target):
    """Compares the general kernel of a target with a planned one's result, beside a guard page."""
    arrays = {key: given[key] for key in ("input", "mask") if given.get(key) is not None}
    rest = {key: value for key, value in given.items() if key not in arrays}
    # Some filters take no notice of a type as `output`, so this names the one that came out.
    rest["output"] = wanted.dtype
    other = general.general_filter(getattr(sk.ndimage, name), arrays, rest, target)
    place = guarded(wanted.shape, wanted.dtype, True)
    if other and other.run(arrays["input"], arrays.get("mask"), place, ANY_WORK):
        assert_same_bits(place, wanted)
