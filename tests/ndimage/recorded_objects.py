"""Repeats each call that SciPy's own tests make for labels, floods, distances and measurements.

Calls that SciPy refuses are repeated too, and ours must refuse them with the same class of error.
"""

import argparse
import collections
import functools
import inspect
import pickle
import sys
import warnings
from unittest import mock

import scipy.ndimage

from sketch import ndimage
from sketch.imaging import borrowed, calls, filter, measurements
from tests.ndimage.judging_objects import FLOODS, NAMES, SCIPYS, expected, judge, outcome
from tests.ndimage.recorded import sample
from tests.ndimage.sampling import described
from tests.ndimage.suites import findings_of, hand_back

_SUITES = "test_measurements", "test_morphology"
_calls = {}


def _recording(name):
    @functools.wraps(SCIPYS[name])
    def record(*arguments, **keywords):
        given = inspect.signature(SCIPYS[name]).bind(*arguments, **keywords).arguments
        # `tests.ndimage.recorded` has the calls with a count of iterations.
        iterations = given.get("iterations", 1)
        if name not in FLOODS[2:] or (isinstance(iterations, int) and iterations < 1):
            _calls[pickle.dumps((name, given))] = None
        return SCIPYS[name](*arguments, **keywords)

    return record


def pytest_collection_finish():
    # No sooner: SciPy's tests look the functions themselves up while they are imported.
    for name in NAMES:
        setattr(scipy.ndimage, name, _recording(name))


def pytest_unconfigure():
    hand_back(list(_calls))


def record():
    """Returns the name and the arguments of each distinct call."""
    found = list(map(pickle.loads, findings_of(__spec__.name, _SUITES)))
    missing = set(NAMES) - {name for name, _ in found}
    assert missing <= {"binary_opening", "binary_closing"}, "SciPy's tests did not all run"
    return found


def _or_error(function, *arguments):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except Exception as error:
        return error


def verdict(call):
    """Returns "right", "SciPy's", "both raise", "wrong" or "refused", with the reason."""
    name, given = call
    borrowing = mock.Mock(wraps=borrowed.scipys)
    with (
        mock.patch.object(calls, "scipys", borrowing),
        mock.patch.object(filter, "scipys", borrowing),
        mock.patch.object(measurements, "scipys", borrowing),
    ):
        result = _or_error(outcome, getattr(ndimage, name), given)
    if isinstance(wanted := _or_error(expected, name, given), Exception):
        kind = "both raise" if isinstance(result, type(wanted)) else "wrong"
        return kind, f"{result!r} for {wanted!r}"
    if isinstance(result, Exception):
        return "refused", repr(result)
    try:
        judge(name, given, result, wanted)
    except AssertionError as error:
        return "wrong", str(error)
    return ("SciPy's", borrowing.call_args_list[0].args[1]) if borrowing.called else ("right", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10**9, help="a sample; by default, all")
    counts, borrowed_for = collections.Counter(), collections.Counter()
    for call in sample(record(), parser.parse_args().count):
        kind, reason = verdict(call)
        counts[kind] += 1
        if kind == "SciPy's":
            borrowed_for[reason] += 1
        elif kind in ("wrong", "refused"):
            print(f"{kind}: {described(*call)} {reason}", flush=True)
    print(dict(borrowed_for))
    print(f"{counts.total()} calls: {dict(counts)}")
    sys.exit(counts["wrong"] + counts["refused"] > 0)
