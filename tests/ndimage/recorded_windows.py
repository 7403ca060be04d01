"""Repeats each call that SciPy's own tests make to `generic_filter` and `vectorized_filter`.

Callbacks do not pickle, so this is a plugin that makes our call beside SciPy's, in those tests.
"""

import collections
import copy
import functools
import inspect
import os
import sys
import warnings

import numpy as np
import scipy.ndimage

from sketch import ndimage
from sketch.imaging.windows import filters
from tests.ndimage.suites import findings_of, hand_back

_NAMES = "generic_filter", "vectorized_filter"
_SUITES = "test_filters", "test_c_api"
_scipys = {name: getattr(scipy.ndimage, name) for name in _NAMES}
_verdicts = []


def _outcome(function, given):
    copies = {key: x if callable(x) or key == "function" else copy.deepcopy(x) for key, x in given}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return function(**copies)
    except Exception as error:
        return error


def _verdict(name, given):
    """Returns "right", "SciPy's", "both raise", "wrong" or "refused", with the reason."""
    reasons = []
    filters.scipys = lambda name, reason: reasons.append(reason) or _scipys[name]
    wanted, result = (_outcome(x, given) for x in (_scipys[name], getattr(ndimage, name)))
    if isinstance(wanted, Exception):
        return "both raise" if isinstance(result, type(wanted)) else "wrong", repr(wanted)
    if isinstance(result, Exception):
        return "refused", repr(result)
    tolerance = 100 * np.finfo(wanted.dtype).eps if wanted.dtype.kind in "fc" else 0
    try:
        np.testing.assert_allclose(result, wanted, tolerance, tolerance, strict=True)
    except AssertionError as error:
        return "wrong", str(error)
    return ("SciPy's", reasons[0]) if reasons else ("right", "")


def _comparing(name):
    @functools.wraps(_scipys[name])
    def compare(*arguments, **keywords):
        given = inspect.signature(_scipys[name]).bind(*arguments, **keywords).arguments
        _verdicts.append([*_verdict(name, given.items()), name, os.environ["PYTEST_CURRENT_TEST"]])
        return _scipys[name](*arguments, **keywords)

    return compare


def pytest_collection_finish():
    # No sooner: SciPy's tests look the functions themselves up while they are imported.
    for name in _NAMES:
        setattr(scipy.ndimage, name, _comparing(name))


def pytest_unconfigure():
    hand_back(_verdicts)


def verdicts():
    """Returns the verdict, its reason, the function's name and SciPy's test for each call."""
    found = findings_of(__spec__.name, _SUITES)
    assert {name for _, _, name, _ in found} == set(_NAMES), "SciPy's tests did not all run"
    return found


if __name__ == "__main__":
    found = verdicts()
    failures = [each for each in found if each[0] in ("wrong", "refused")]
    for kind, reason, _, test in failures:
        print(f"{kind}: {test}: {reason}")
    print(dict(collections.Counter(reason for kind, reason, *_ in found if kind == "SciPy's")))
    print(dict(collections.Counter(kind for kind, *_ in found)))
    sys.exit(bool(failures))
