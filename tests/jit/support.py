import contextlib
import sys
import warnings
from unittest import mock

import numpy as np

import sketch as sk
from sketch.tracing.running import Run
from sketch.tracing.tape.costs import Costs

X = np.arange(1, 7, dtype="float32")
GRID = np.arange(24, dtype="float32").reshape(4, 6)


def _counted(execute):
    """A count that the function kept itself would be an effect, and so make it run each time."""

    def counted(run, *given):
        getattr(run.subject, "runs", []).append(None)
        execute(run, *given)

    return counted


Run.execute = _counted(Run.execute)


def counting(function, **settings):
    """The jit function, and a list that grows each time that the function itself runs."""
    jitted = sk.jit(function, **settings)
    jitted._subject.runs = []
    return jitted, jitted._subject.runs


@contextlib.contextmanager
def forced(mode):
    """Treats small arrays as large ones: their steps are "recorded", or "compiled" as well."""
    with contextlib.ExitStack() as stack:
        for name, module in list(sys.modules.items()) if mode != "default" else ():
            if name.startswith("sketch.tracing.") and hasattr(module, "SMALL"):
                stack.enter_context(mock.patch.object(module, "SMALL", 0))
        if mode == "compiled":
            stack.enter_context(mock.patch.object(Costs, "objection", lambda *_: None))
        yield


def assert_same(got, wanted):
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(got, np.asarray(wanted), strict=True)


def assert_like_python(function, *arrays, strict=True):
    """The caller's arrays stay as they are, and nothing warns."""
    given = [array.copy() for array in arrays]
    with warnings.catch_warnings():
        warnings.simplefilter("error", sk.SketchWarning)
        got = sk.jit(function, strict=strict)(*given)
    assert_same(given, arrays)
    assert_same(got, function(*given))
