"""Repeats each call that the installed SciPy's own tests make to the sampling functions."""

import copy
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import sketch as sk
from tests.ndimage import recorded
from tests.ndimage.sampling import NAMES, described, judge


def record():
    return recorded.record(NAMES, ["test_interpolation", "test_splines", "test_datatypes"])


def check(call):
    name, given, scipys = call
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = np.asarray(getattr(sk.ndimage, name)(**copy.deepcopy(given)))
    if not (result.dtype == scipys.dtype and np.array_equal(result, scipys, equal_nan=True)):
        judge(name, given, result.astype(result.dtype.newbyteorder("=")))


def _complaint(call):
    try:
        check(call)
    except Exception:
        return f"{described(*call[:2])}\n{traceback.format_exc(-1)}"
    return ""


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        complaints = list(pool.map(_complaint, record(), chunksize=40))
    print(*filter(None, complaints), sep="\n")
    print(f"{len(complaints)} calls: {sum(map(bool, complaints))} refused or wrong")
    raise SystemExit(any(complaints))
