"""Calls that NumPy has no hook for: what fuses, what gets real arrays, and what stays as it was."""

import argparse
import ast
import collections
import contextlib
import dataclasses
import difflib
import functools
import hashlib
import io
import json
import operator
import sys
import traceback
import types
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import scipy.sparse
import scipy.special
import scipy.stats
import xarray as xr

import sketch as sk
from sketch.tracing.interception.loop_code import LoopHooks
from sketch.tracing.interception.rewriting import Hooks, Rewriter
from sketch.tracing.looping.variables import carried_values, values_of
from tests.jit.support import GRID, X, assert_like_python, assert_same, counting

TABLE = np.arange(30.0) ** 2


def filled_by_a_helper(x):
    def fill(into):
        inner = into[1:]
        inner[:, 0] = x[1:] - x[:-1]
        np.multiply(x, 2, out=into[:, 1])

    out = np.zeros((6, 3))
    fill(out)
    out += 1
    return out


class Field:
    def __init__(self, x):
        self.values = np.full((2, *x.shape), 3, x.dtype) * 2
        self.values[0] = np.asarray(x)

    def __getitem__(self, row):
        return np.ascontiguousarray(self.values[row])

    @property
    def swapped(self):
        return np.array([self[row] for row in (1, 0)])

    @contextlib.contextmanager
    def opened(self):
        yield np.asarray(self.swapped)

    def __call__(self):
        with self.opened() as values:
            return values


class Scaled(Field):
    def __call__(self):
        return np.float64(super().__call__())


class Vector:
    def __init__(self, values):
        self.values = values

    def __add__(self, other):
        return (
            Vector(np.sum([self.values, other.values], 0))
            if type(other) is Vector
            else NotImplemented
        )

    def __rmul__(self, gain):
        return Vector(gain * np.asarray(self.values))

    def __neg__(self):
        return Vector(-np.asarray(self.values))

    def __isub__(self, other):
        self.values = np.asarray(self.values) - other
        return self

    def __getitem__(self, key):
        return np.asarray(self.values)[key]


class Shift:
    def __radd__(self, vector):
        return Vector(vector.values + 1)


def with_operators(x):
    vector = -(2 * Vector(x) + Vector(x)) + Shift()
    vector -= x
    vector += vector
    return vector[1:], vector[0]


def accumulated(x):
    total, weights = np.empty(x.shape), np.ones(3)
    total[...] = 0
    weights /= weights.sum()
    for shift, weight in enumerate(weights):
        total += np.roll(x, shift) * float(weight)
    return total


@np.errstate(all="ignore")
@functools.singledispatch
def decorated(x):
    return np.asarray(x) * 2


def from_text(x):
    namespace = {"np": np}
    exec("def f(x): return np.array([x, x])", namespace)
    return namespace["f"](x)


FUSING = {
    "zeros": filled_by_a_helper,
    "objects": lambda x: Scaled(x)(),
    "operators": with_operators,
    "constants": accumulated,
    "asarray": lambda x: (np.asarray(x) is x, np.asarray(x, "int8"), np.array(x, ndmin=2)),
    "lists": lambda x: (np.max([x, 3 - x], 0), np.array([[x[0], 1], [2, x.sum()]]), x * [x[1]]),
    "typed lists": lambda x: (np.array([x[0], 2], "int16"), np.full((2, 6), x), np.int8(x[2] * 99)),
    "type": lambda x: x + (type(x) is np.ndarray) + (type(x[0]) is np.float32),
    "table": lambda x: (TABLE[x.astype(int)], np.take(TABLE, x.argmax()), np.arange(9)[x.argmin()]),
    "namespace": lambda x: (xp := x.__array_namespace__()).mean(xp.asarray(x)) - x,
    "mapped": lambda x: [*map(np.asarray, [x, -x]), functools.reduce(np.append, [x, [1]])],
    "partial": lambda x: functools.partial(np.array, dtype="int32")(x),
    "unbound": lambda x: np.ndarray.sum(x * 2),
    "decorated": decorated,
    "no source": from_text,
    "polynomial": lambda x: np.polynomial.polynomial.polyval(x, [1, 2, 3]),
}


@pytest.mark.parametrize("name", FUSING)
def test_it_needs_no_break(name):
    assert_like_python(FUSING[name], X)


def test_an_array_of_zeros_that_is_filled_is_no_constant_of_the_kernel():
    def slope(x):
        out = np.zeros(x.shape)
        out[1:] = x[1:] - x[:-1]
        return out

    (jitted, runs), x = counting(slope), np.arange(100_000.0) ** 2
    assert_same([jitted(x), jitted(x)], [slope(x)] * 2)
    assert (
        len(runs) == 1 and sum(each.nbytes for each in jitted.workload(x).program.constants) < 999
    )


def read_into(x):
    y = x * 0
    io.BytesIO(X.tobytes()).readinto(y)
    return y + 1


def stored_in_a_frame(x):
    frame = pd.DataFrame(index=range(6))
    frame["a"] = x * 2
    frame.loc[x > 2, "a"] = x.max()
    column = frame["a"]
    column += x
    return frame[x < 5].to_numpy(), (column * x.min() - x).to_numpy(), column.iloc[x.argmax()]


def shuffled(x):
    rows = np.stack([x, -x, x * 2])
    np.random.default_rng(1).shuffle(rows)
    return rows + 1


@dataclasses.dataclass
class Row:
    peak: float


@functools.lru_cache
def cached(level):
    return np.full(2, level)


FOREIGN = {
    "file": read_into,
    "generator": shuffled,
    "pandas": stored_in_a_frame,
    "xarray": lambda x: (xr.DataArray(X, dims="t") - x * 2).data,
    "sparse": lambda x: scipy.sparse.eye(6, format="csr") @ (x * 2),
    "buffer": lambda x: np.frombuffer(hashlib.sha1(x + 1).digest(), "uint8"),
    "json": lambda x: len(json.dumps({"peak": [(x * 1.0).astype(float).max()]})),
    "index tricks": lambda x: np.r_[x * 2, x.max(), 1],
    "iterators": lambda x: [
        pd.Series(values).to_numpy()
        for values in (iter([x.max(), x[1]]), collections.deque([x[0]]), {1: x.min()}.values())
    ],
    "records": lambda x: pd.DataFrame([Row(x.max()), Row(x.min())]).to_numpy(),
    "json of objects": lambda x: len(
        json.dumps({x.sum(dtype=float): Row(x.mean(dtype=float))}, default=vars)
    ),
    "sparse on the right": lambda x: np.asarray(x[None] * 2 + scipy.sparse.csr_array(X[None])),
    "polynomial": lambda x: (x.max() * np.polynomial.Polynomial([1, 2])).coef,
    "time": lambda x: (x.max() * pd.Timedelta(1, "s")).seconds,
    "its own Dask array": lambda x: (da.ones(3) * x.max()).compute(),
    "callback": lambda x: np.apply_along_axis(lambda row: row * x.sum(), 1, GRID),
    "cache": lambda x: cached(x.max()) + 1,
}


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_code_gets_real_arrays(name):
    assert_like_python(FOREIGN[name], X, strict=False)


def test_opencv_gets_real_arrays():
    cv2 = pytest.importorskip("cv2")

    def f(x):
        canvas = np.zeros_like(x)
        cv2.line(canvas, (0, 0), (5, 3), 9)
        return cv2.flip(x * 2, 0) + canvas

    assert_like_python(f, GRID, strict=False)


def test_the_users_frame_makes_each_call():
    def f(x):
        gain = 2  # noqa: F841
        warnings.warn("here", stacklevel=1)
        point = collections.namedtuple("Point", "a")
        return x * pd.eval("gain + 1") * eval("gain"), point.__module__ == __name__

    with pytest.warns(UserWarning, match="here") as heard:
        assert_same(sk.jit(f)(X), [X * 6, True])
    assert heard[0].filename == __file__


def test_a_traceback_shows_the_users_lines():
    def helper(x):
        return np.linalg.inv(np.outer(x, x) * 0)

    with pytest.raises(np.linalg.LinAlgError) as caught:
        sk.jit(lambda x: helper(x + 1))(X)
    lines = [each.line for each in traceback.extract_tb(caught.tb) if each.filename == __file__]
    assert lines[1:] == [
        "sk.jit(lambda x: helper(x + 1))(X)",
        "return np.linalg.inv(np.outer(x, x) * 0)",
    ]


def test_array_api_code_fuses():
    # On smaller arrays, following SciPy's own Python takes longer than kernels save.
    x = np.random.default_rng(0).random((1000, 1000))
    for function in (scipy.stats.skew, scipy.stats.zscore, scipy.special.softmax):
        jitted = sk.jit(lambda x, function=function: function(x))
        np.testing.assert_allclose(jitted(x), function(x), atol=1e-12)
        assert "kernel 1" in jitted.explain(x)


def test_rewritten_code_does_what_the_original_does():
    """Modules of Python's library stand for all that the compiler can make of a program."""
    calls = collections.Counter()

    def hook(name, returned):
        return lambda *given: calls.update([name]) or given[min(returned, len(given) - 1)]

    def loop_hook(name):
        def assigning(loop, *_):
            """Two calls in three assign the variables, and one of those goes on without hooks."""
            calls.update([name])
            loop.watchers[:] = [None] * (calls[name] % 2)
            values = carried_values(sys._getframe(1), loop) if calls[name] % 3 else None
            return None if values is None else (*values, calls[name] % 3 == 2)

        return assigning

    def replaying(loop, *_):
        """It runs no turn. Every third call goes back to the code with hooks."""
        calls.update(["replaying"])
        values = values_of(sys._getframe(1), loop.kept)
        assigned = [(values[name],) if name in values else None for name in loop.kept]
        return *assigned, False, calls["replaying"] % 3 == 0

    returned = {"attribute": 2}
    hooks = Hooks(*(hook(name, returned.get(name, 0)) for name in Hooks._fields))
    rewriter = Rewriter(
        hooks, LoopHooks(hook("entering", 0), *map(loop_hook, ["turning", "leaving"]), replaying)
    )

    def loaded(module, prepare):
        with open(module.__file__, encoding="utf-8") as file:
            code = compile(source := file.read(), module.__file__, "exec")
        twin = types.ModuleType(module.__name__)
        exec(prepare(code), vars(twin))
        return twin, source

    def outcomes(prepare):
        (differ, source), (parser, _) = loaded(difflib, prepare), loaded(argparse, prepare)
        lines, command = source.splitlines()[:150], parser.ArgumentParser("p", exit_on_error=False)
        command.add_argument("--size", type=int, nargs="+", help="a number " * 20)
        with loaded(contextlib, prepare)[0].suppress(parser.ArgumentError):
            command.parse_args(["--size", "x"])
        made = loaded(dataclasses, prepare)[0].make_dataclass("C", ["a", ("b", int, 2)])
        return [
            list(differ.ndiff(lines, [each.upper() for each in lines[::2]])),
            (command.format_help(), vars(command.parse_args(["--size", "1", "2"])), repr(made(1))),
            loaded(ast, prepare)[0].dump(ast.parse(source), indent=1),
        ]

    assert outcomes(rewriter.rewritten) == outcomes(lambda code: code)
    assert calls.keys() >= {*Hooks._fields, *LoopHooks._fields} - {"global_name"}


FILTERS = [
    ("gaussian_filter", {"sigma": 1}),
    ("gaussian_filter", {"sigma": 1, "order": 1}),
    ("uniform_filter", {"size": 3}),
    ("sobel", {}),
    ("correlate1d", {"weights": [1, 0, 1]}),
    ("median_filter", {"size": 3}),
    ("maximum_filter", {"size": 3}),
    ("grey_opening", {"size": 3}),
    ("binary_dilation", {}),
]


@pytest.mark.parametrize(("name", "settings"), FILTERS)
def test_scipys_filters_fuse_and_give_scipys_results_for_any_data(name, settings):
    def f(x):
        return getattr(scipy.ndimage, name)(x * 2, **settings) + 1

    clean = np.random.default_rng(0).random((20, 30), "float32")
    jitted = sk.jit(f, strict=True)
    for odd in (0.5, np.nan, np.inf, 1e30, 0.25):
        x = clean.copy()
        x[5, 7] = odd
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(jitted(x), f(x), rtol=1e-5, atol=1e-5, strict=True)


def test_scipys_order_filters_fuse_on_64_bit_integers_that_it_does_not_round():
    def f(x):
        return scipy.ndimage.maximum_filter(x + 1, 3)

    jitted = sk.jit(f, strict=True)
    for offset in (0, 2**53, -(2**62)):
        assert_same(jitted(x := GRID.astype("int64") + offset), f(x))


def test_floats_that_come_from_bytes_need_no_check():
    def f(photo):
        smooth = scipy.ndimage.uniform_filter(photo.astype("float32") / 255, 3)
        return scipy.ndimage.maximum_filter(np.abs(scipy.ndimage.sobel(smooth)), 3)

    assert len(sk.jit(f).workload(np.zeros((40, 50), "uint8")).kernels) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda n, x: n.uniform_filter(np.append(x[:2] / 5, [1, 1, 1]), 2, int),
        lambda n, x: n.correlate(x, [1e-17]),
        lambda n, x: n.median_filter(x, footprint=[1, 0, 1, 0, 1]),
        lambda n, x: n.median_filter(x[None], (3, 1), axes=(1, 0)),
        lambda n, x: n.maximum_filter(x.astype(int) + 2**53, 3),
        lambda n, x: n.correlate1d(x.astype("int32") + 2**30, [1, 1, 1]),
        lambda n, x: n.gaussian_filter1d(x, 0),
        lambda n, x: n.morphological_gradient(x > 2, 3),
        lambda n, x: n.sobel(x.astype("float16")),
    ],
)
def test_where_scipy_differs_from_the_kernels_its_own_function_runs(call):
    def outcome(function, x):
        try:
            return repr(function(x).tolist())
        except (ArithmeticError, RuntimeError, TypeError) as error:
            return str(error)

    f, x = functools.partial(call, scipy.ndimage), np.float64([1, 9, 2, 7, 3])
    assert outcome(sk.jit(f), x) == outcome(f, x) != outcome(functools.partial(call, sk.ndimage), x)


def test_a_sketch_may_be_built_inside_the_function():
    def f(x):
        s = sk.WorkloadSketch()
        s.output(operator.mul(s.input(6, "float32"), np.ones(6, "float32") * 3))
        return s.compile()(x + 1) - 1

    assert_same(sk.jit(f)(X), X * 3 + 2)
    s = sk.WorkloadSketch()
    a, b = s.input(6, "float32"), s.input(6, "float32")
    s.output(sk.jit(lambda x: b * np.asarray(x) + b)(a))
    assert_same(s.compile()(X, -X), -X * X - X)
