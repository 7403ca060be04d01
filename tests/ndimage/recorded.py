"""Records the calls that the installed SciPy's own tests make to the filters, and repeats them."""

import argparse
import collections
import copy
import functools
import os
import pickle
import random
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import scipy.ndimage

import sketch as sk
from tests.ndimage.calls import NAMES
from tests.ndimage.judging import by_name, check, described
from tests.ndimage.suites import findings_of, hand_back

_SUITES = ["test_filters", "test_morphology", "test_datatypes"]
_NAMES = "SKETCH_RECORDED_NAMES"
_calls = {}


def _recording(name, function):
    @functools.wraps(function)
    def record(*arguments, **keywords):
        given = copy.deepcopy(by_name(name, arguments, keywords))
        result = function(*arguments, **keywords)
        values = [np.asarray(given.get(key, 0)) for key in ("input", "weights", "cval")]
        if all(x.dtype.kind in "biuf" and np.isfinite(x).all() for x in values):
            _calls[pickle.dumps((name, given))] = np.array(result)
        return result

    return record


def pytest_collection_finish():
    # No sooner: SciPy's tests look the functions themselves up while they are imported.
    for name in os.environ[_NAMES].split():
        setattr(scipy.ndimage, name, _recording(name, getattr(scipy.ndimage, name)))


def pytest_unconfigure():
    hand_back([(*pickle.loads(call), result) for call, result in _calls.items()])


def record(names=NAMES, suites=_SUITES):
    """The name, the arguments and SciPy's result of each distinct call with real, finite input."""
    calls = findings_of(
        __spec__.name, suites, "not slow and not xslow", **{_NAMES: " ".join(names)}
    )
    assert {name for name, *_ in calls} == set(names), "SciPy's tests did not all run"
    return calls


def verdict(call):
    name, given, wanted = call
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            check(
                name, given, np.asarray(getattr(sk.ndimage, name)(**copy.deepcopy(given))), wanted
            )
    except sk.ValidationError as error:
        return "refused", f"{described(name, given)}: {error}"
    except AssertionError as error:
        return "wrong", f"{described(name, given)}: {error}"
    return "right", ""


def sample(calls, count):
    return random.Random(0).sample(calls, min(count, len(calls)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10**9, help="a sample; by default, all")
    counts = collections.Counter()
    with ProcessPoolExecutor() as pool:
        for kind, text in pool.map(
            verdict, sample(record(), parser.parse_args().count), chunksize=20
        ):
            counts[kind] += 1
            print(f"{kind}: {text}\n" * bool(text), end="", flush=True)
    print(dict(counts))
    sys.exit(counts["wrong"] > 0)
