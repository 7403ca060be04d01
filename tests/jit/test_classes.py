"""A new shape is bound to the plan of its class, and gives the bits of a plan of its own."""

import importlib
import pickle
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from sketch.native import cache
from sketch.targets import compiling
from tests.jit.support import counting
from tests.scripts import run_python

WEIGHTS = np.random.default_rng(1).random((40, 24), "float32")
GAINS = {"now": 2.0}


def image(*shape):
    return np.random.default_rng(shape).random(shape, "float32")


def scores(x):
    z = np.maximum(x * 2 + x[0], 0)
    z = (z - z.mean(axis=1, keepdims=True)) / z.std()
    return np.tanh(z[1:, ::2]).sum(axis=0), z.max()


@pytest.fixture
def planned(monkeypatch, builds):
    """A list that grows with each class that is planned, starting from an empty cache."""
    made, original = [], compiling.image_for
    monkeypatch.setattr(compiling, "image_for", lambda *x: made.append(x[0]) or original(*x))
    return made


def test_most_new_shapes_neither_run_the_function_nor_plan(planned):
    f, runs = counting(scores)
    results = [f(image(rows, 395)) for rows in range(370, 390)]
    # The first shape is fixed. Each class takes a run, and two more on symbolic lengths.
    assert len(planned) <= 4 and len(runs) == 1 + 3 * (len(planned) - 1)
    fresh = sk.jit(scores, dynamic=False)(image(389, 395))
    for got, want in zip(results[-1], fresh, strict=True):
        assert type(got) is type(want) and got.tobytes() == want.tobytes()


def test_a_batch_of_any_size_meets_the_same_weights(planned):
    f, runs = counting(lambda x: np.maximum(x @ WEIGHTS, 0))
    f(image(70, 40)), f(image(71, 40))
    runs.clear()
    np.testing.assert_allclose(f(x := image(90, 40)), np.maximum(x @ WEIGHTS, 0), rtol=1e-5)
    assert not runs
    with pytest.raises(ValueError, match="matmul"):
        f(image(90, 41))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * {13: 3.0}.get(x.shape[0], 2.0),
        lambda x: x * (3 if str(len(x)) == "13" else 2),
        lambda x: x + np.size(x),
        lambda x: x + np.shape(x)[0],
        lambda x: x + np.zeros_like(x).nbytes,
        lambda x: sum(row for row in x),
        lambda x: np.concatenate(np.array_split(x, 2)[::-1]),
        lambda x: x[:12] * 2,
        lambda x: x[-12:].cumsum(axis=0),
    ],
)
def test_a_function_that_depends_on_a_length_follows_it(function):
    f = sk.jit(function)
    for rows in (9, 10, 11, 12, 13, 14, 3):
        x = np.arange(rows * 8.0).reshape(rows, 8)
        assert_array_equal(f(x), function(x), strict=True)


def test_a_class_stands_on_the_proof_of_its_function(monkeypatch):
    f = sk.jit(lambda x: x * GAINS["now"])
    for rows in (9, 10, 11):
        f(image(rows, 8))
    monkeypatch.setitem(GAINS, "now", 5.0)
    for rows in (11, 12):
        assert_array_equal(f(x := image(rows, 8)), x * 5)


def test_other_arrays_and_bad_calls_go_the_usual_way():
    f = sk.jit(lambda x: sk.ndimage.maximum_filter(x, 3))
    for rows in (9, 10, 11):
        f(image(rows, 8))
    x = image(11, 8)
    out = np.empty_like(x)
    assert f(x, out=out) is out
    result = f(np.asfortranarray(x))
    assert result.flags.f_contiguous
    assert_array_equal(result, out)
    with pytest.raises(sk.ValidationError, match="shape"):
        f(image(12, 8), out=out)
    assert "float32[13, 8]" in f.explain(image(13, 8))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: np.roll(x, n, 1) - x,
        lambda x, n: np.roll(x, (n, -n - 30), (0, 1)) * x,
        lambda x, n: x[:, n : n + 90] * 2,
    ],
)
def test_a_new_shift_or_bound_is_not_planned(function, planned, builds):
    f, x = sk.jit(function), image(80, 300)
    for n in range(21, 29):
        assert_array_equal(f(x, n), function(x, n))
    assert len(planned) == 2 and len(builds) <= 2


@pytest.mark.slow
def test_a_second_process_finds_the_plans_of_every_front_door(tmp_path, monkeypatch):
    script = """
import sys, dask.array as da, numpy as np, sketch as sk
if sys.argv[1] == "second":
    sys.modules["sketch.targets.compiling"] = None
f, more = sk.jit(lambda x: (x - x.mean()) * 2), 3 * (sys.argv[1] == "second")
for shape in [(50, 60), (51 + more, 62)]:
    assert not f(np.ones(shape)).any()
for _ in range(4):
    assert (sk.ndimage.maximum_filter(np.ones((600 + more, 700), "float32"), 3) == 1).all()
chunks = da.ones((90, 80 + more), chunks=(30, -1))
assert (sk.dask.apply(lambda x: x + 1, chunks).compute(scheduler="synchronous") == 2).all()
"""
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path))
    for which in ("first", "second"):
        run_python("-c", script, which, folder=tmp_path)


def test_a_pickle_runs_the_shapes_that_a_class_has_served(tmp_path, monkeypatch):
    (tmp_path / "passing_by.py").write_text("def centred(x):\n    return x - x.mean()\n")
    monkeypatch.syspath_prepend(tmp_path)
    f = sk.jit(importlib.import_module("passing_by").centred)
    results = [f(image(rows, 8)) for rows in (100, 101, 102, 103)]
    assert "4 signature(s)" in repr(f)
    stored = pickle.dumps(f)
    monkeypatch.setitem(sys.modules, "passing_by", None)
    assert_array_equal(pickle.loads(stored)(image(103, 8)), results[-1])


def test_a_users_large_array_is_not_written_to_the_cache(builds):
    order, weights = np.random.default_rng(0).permutation(3000), image(40, 40)
    sk.jit(lambda x: x[order] * 2)(image(3000))
    sk.ndimage.correlate(image(50, 50), weights.tolist())
    assert not [*cache.cache_folder().glob("*/*.bin"), *cache.cache_folder().glob("plans/*")]


def test_inspecting_a_shape_keeps_its_class(planned):
    weights = image(40, 64)
    f = sk.jit(lambda x: x @ weights)
    f(image(70, 40)), f(image(71, 40))
    f.workload(image(71, 40)).explain()
    f(image(72, 40))
    assert len(planned) == 2


def test_a_loop_of_time_steps_is_planned_for_a_class(planned):
    def relaxed(u):
        for _ in range(40):
            u = np.tanh(u) * 0.5 + u[::-1] * 0.25
        return u

    f = sk.jit(relaxed, dynamic=True)
    for rows in (301, 303, 305):
        np.testing.assert_allclose(f(x := image(rows, 200)), relaxed(x), rtol=1e-4)
    assert len(planned) == 1


def test_views_and_either_side_of_a_comparison_are_bound():
    f, runs = counting(lambda x, y: x * x + y)
    whole, random = image(100, 100, 3), np.random.default_rng(0)
    for turn, (rows, columns) in enumerate(random.integers(20, 99, (120, 2))):
        if turn == 60:
            runs.clear()
        x = whole[:rows, :columns]
        assert_array_equal(f(x, x[..., :1]), x * x + x[..., :1], strict=True)
    # A class takes three runs, and there may yet be one for square crops.
    assert len(runs) <= 9
