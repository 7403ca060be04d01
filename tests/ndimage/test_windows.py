"""`generic_filter` and `vectorized_filter` against SciPy's: results, fallbacks and front doors."""

import collections
import contextlib
import copy
import functools
import itertools
import pickle
import random
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
from sketch import ndimage as ndi
from sketch.errors import FilterError
from sketch.imaging import settings
from sketch.imaging.windows import filters, op
from sketch.tracing.interception import window_filters
from tests.ndimage import recorded_windows
from tests.scripts import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.random.default_rng(0).random((20, 30))
X[3, 4] = X[10:14, 10:14] = np.nan
BYTES = np.random.default_rng(0).integers(0, 256, (20, 30), "uint8")
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
WEIGHTS = np.random.default_rng(1).integers(-8, 9, 200) / 4
MODES = ["reflect", "constant", "nearest", "mirror", "wrap"]
MODES += ["grid-mirror", "grid-constant", "grid-wrap"]
TYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "float32", "float64"]


@pytest.fixture(autouse=True)
def kernels():
    """Takes the place of the folder's fixture, since these filters have no general kernel."""


@contextlib.contextmanager
def without_scipy(compiling=False):
    """Fails a call that goes to SciPy. `compiling` has even a small array take a kernel."""

    def refuse(name, reason):
        pytest.fail(f"{name} went to SciPy: {reason}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filters, "scipys", refuse)
        patch.setattr(window_filters, "scipys", refuse)
        if compiling:
            patch.setattr(op, "_MOST_WORK_AT_ONCE", 0)
        else:
            settings.setting_of.cache_clear()
        yield


def same(result, wanted):
    np.testing.assert_array_equal(result, wanted, strict=True)


def close(result, wanted):
    if wanted.dtype.kind != "f":
        return same(result, wanted)
    tolerance = 2000 * np.finfo(wanted.dtype).eps
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(result, wanted, tolerance, tolerance * scale, strict=True)


def trimmed_mean(v):
    v.sort()
    return v[len(v) // 4 : len(v) - len(v) // 4].mean()


def through_an_alias(v):
    alias = v
    alias -= v[0]
    return np.abs(v).max()


def by_a_loop(v):
    total = 0.0
    for each in v:
        total = total / 2 + each
    return total


# Each of these gives SciPy's very bits.
GENERIC = [
    np.nanmedian, np.median, np.mean, np.std, np.var, np.ptp, np.nanmax, np.nanmin, np.sum,
    np.nanmean, np.nanstd, np.argmax, np.any, np.count_nonzero, trimmed_mean, through_an_alias,
    by_a_loop, functools.partial(np.percentile, q=30), lambda v: np.nanpercentile(v, 80),
    lambda v: v.max() - v.min(), lambda v: (v > v[len(v) // 2]).sum(), lambda v: v[-1],
    lambda v: (v > v.mean()).mean(), lambda v: np.median(np.abs(v - np.median(v))),
    lambda v: np.cumsum(v)[::-2].max(), lambda v: v[v.argmin() - 1],
    lambda v: np.argsort(v, stable=True)[0],
    lambda v: np.array([v[0], v[-1]]).prod(), lambda v: np.diff(np.pad(v, 1)).min(),
]  # fmt: skip
VECTORIZED = [
    np.nanmedian, np.median, np.mean, np.std, np.max, np.nanmin, np.sum, np.nanmean, np.all,
    lambda v, axis: np.ptp(v * 1, axis), lambda v, axis: np.percentile(v * 1.0, 70, axis),
    lambda v, axis: (v == v.max(axis, keepdims=True)).sum(axis),
    lambda v, axis: v.reshape(*v.shape[: v.ndim - np.size(axis)], -1).argmax(-1),
]  # fmt: skip


def random_call(seed):
    """Returns a filter's name and its arguments."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    name, rank = rng.choice(["generic_filter", "vectorized_filter"]), rng.randint(1, 4)
    shape = [rng.choice([1, 2, 3, 5, 8, 19, 40][: 9 - 3 * rank // 2]) for _ in range(rank)]
    dtype = np.dtype(rng.choice(TYPES))
    if dtype.kind == "f":
        x = (numbers.standard_normal(shape) * 50).astype(dtype)
        x[numbers.random(shape) < rng.choice([0, 0.1, 0.7])] = np.nan
    else:
        x = numbers.integers(-100 * (dtype.kind == "i"), rng.choice([2, 120]), shape).astype(dtype)
    x = rng.choice([x, x, np.asfortranarray(x), x[::-1], x.astype(dtype.newbyteorder())])
    given, axes = {"input": x, "mode": rng.choice(MODES)}, range(rank)
    if rng.random() < 0.4:
        axes = given["axes"] = [a - rank * rng.randint(0, 1) for a in rng.sample(axes, rank)]
        del axes[rng.randint(1, rank) :]
    size = [rng.randint(1, [9, 5, 3, 2][len(axes) - 1]) for _ in axes]
    # SciPy's own borders go wrong beside an axis that is much shorter than the window.
    size = [min(n, 2 * min(shape) + 1) for n in size]
    if rng.random() < 0.5:
        given["size"] = size
    else:
        given["footprint"] = numbers.random(size) < 0.6
        given["footprint"].flat[rng.randrange(np.prod(size))] = True
    is_sorted = name == "vectorized_filter" or "axes" not in given or len(axes) == 1
    if rng.random() < 0.5 and is_sorted:
        given["origin"] = [rng.randint(-(n // 2), (n - 1) // 2) for n in size]
    if "constant" in given["mode"]:
        given["cval"] = rng.choice([0, 1, 7.5, *[np.nan] * (dtype.kind == "f")])
    if name == "generic_filter":
        given["function"] = rng.choice(GENERIC)
        given["output"] = rng.choice([None, None, "float64", np.float32, np.zeros(shape, "int32")])
        return name, given
    given["function"] = rng.choice(VECTORIZED)
    fits = all(n <= shape[axis] for n, axis in zip(size, axes, strict=True))
    if fits and given.keys().isdisjoint(["origin", "cval"]) and rng.random() < 0.4:
        given["mode"] = "valid"
    elif rng.random() < 0.3:
        given["output"] = np.zeros(shape, "float32")
    return name, given


def check_random_call(seed, compiling):
    name, given = random_call(seed)
    wanted = getattr(scipy.ndimage, name)(**copy.deepcopy(given))
    with without_scipy(compiling):
        result = getattr(ndi, name)(**given)
    if isinstance(given.get("output"), np.ndarray):
        assert result is given["output"]
    wanted = wanted.astype(wanted.dtype.newbyteorder("="))
    if name == "generic_filter":
        same(result, wanted)
    else:
        close(result, wanted)


@pytest.mark.parametrize("seed", range(200))
def test_a_random_call_on_a_small_array(seed):
    check_random_call(seed, compiling=False)


@pytest.mark.parametrize(
    "seed", [*range(16), *(pytest.param(n, marks=pytest.mark.slow) for n in range(16, 250))]
)
def test_a_random_call_in_a_kernel(seed):
    check_random_call(seed, compiling=True)


@pytest.mark.slow
def test_many_random_calls_on_small_arrays():
    for seed in range(200, 4000):
        check_random_call(seed, compiling=False)


@pytest.mark.slow
def test_the_calls_of_scipys_own_tests():
    verdicts = recorded_windows.verdicts()
    assert not [each for each in verdicts if each[0] in ("wrong", "refused")]


@pytest.mark.parametrize("function", [np.mean, np.std, np.nanmean])
@pytest.mark.parametrize("size", [3, 5, 11])
def test_a_truncated_result_is_scipys_on_flat_areas_too(function, size):
    image = np.repeat(np.repeat(BYTES[:3, :3], 12, 0), 12, 1) * 0.1
    wanted = scipy.ndimage.generic_filter(image * 10, function, size, output="int16")
    with without_scipy():
        same(ndi.generic_filter(image * 10, function, size, output="int16"), wanted)


@pytest.mark.parametrize("output", [*TYPES, "uint32", "uint64"])
def test_a_result_that_does_not_fit_is_stored_as_in_scipy(output):
    given = {"function": lambda v: (v[0] - v[1]) * 300.7, "size": 2, "output": np.dtype(output)}
    with without_scipy():
        same(ndi.generic_filter(BYTES, **given), scipy.ndimage.generic_filter(BYTES, **given))


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda v: (v**3).sum(),
        lambda v: v.mean() ** 1.5,
        lambda v: np.exp(np.log(v + 1).mean()),
        lambda v: np.linalg.norm(v / 3) * 3,
        lambda v: np.sum(v / 9, where=v > 0),
        lambda v: (v.reshape(3, 3).T / 9).sum(),
        lambda v: np.einsum("i->", v / 9),
        lambda v: np.average(v, weights=np.full(9, 0.1)),
        lambda v: np.interp(v[0], [0, 255], [0, 255]),
        lambda v: np.polyval([0.1, 0.3, 0.6], v[0]) / v[0],
        lambda v: np.round(v.mean() / 10, 1) * 10,
    ],
)
def test_no_difference_in_rounding_reaches_a_whole_number(function):
    flat = np.arange(1, 256, dtype="int32").repeat(3)[None].repeat(3, 0)
    same(ndi.generic_filter(flat, function, 3), scipy.ndimage.generic_filter(flat, function, 3))


def test_a_product_is_truncated_only_where_it_is_exact():
    def weighted(v, weights):
        return v @ weights

    flat = np.repeat(BYTES[:4], 4, 0).repeat(4, 1)
    for weights, context in (WEIGHTS[:9], without_scipy), (np.ones(9) / 9, contextlib.nullcontext):
        given = {"size": 3, "extra_arguments": (weights,), "output": "int32"}
        with context():
            result = ndi.generic_filter(flat, weighted, **given)
        same(result, scipy.ndimage.generic_filter(flat, weighted, **given))


def test_extra_keywords_reach_the_function():
    for q in 10, 55.5:
        given = {"footprint": CROSS, "extra_keywords": {"q": q}}
        with without_scipy():
            result = ndi.generic_filter(X, np.nanpercentile, **given)
        same(result, scipy.ndimage.generic_filter(X, np.nanpercentile, **given))


GAIN = 1.0


@pytest.mark.parametrize("wrap", [lambda f: f, sk.jit], ids=["plain", "jit"])
def test_a_change_to_what_the_function_captures_gives_the_new_answer(wrap, monkeypatch):
    weights, table, offset = WEIGHTS[:9].copy(), {"power": 1}, 0

    def function(v):
        return (v * weights).sum() * GAIN + v[0] ** table["power"] + offset

    filtered = wrap(lambda x: ndi.generic_filter(x, function, 3, output=float))
    changes = [
        lambda: None,
        lambda: weights.fill(2),
        lambda: table.update(power=2),
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
    ]
    for change, offset in itertools.product(changes, (0, 5)):  # noqa: B007
        change()
        with without_scipy():
            result = filtered(BYTES)
        same(result, scipy.ndimage.generic_filter(BYTES, function, 3, output=float))


def test_a_lambda_that_is_made_anew_is_recorded_once_for_each_value(monkeypatch):
    from sketch.tracing import callbacks

    recordings, record = [], callbacks._formula
    monkeypatch.setattr(callbacks, "_formula", lambda *x: recordings.append(x) or record(*x))
    for rank, rows in itertools.product((1, 7), (5, 9, 20)):
        result = ndi.generic_filter(BYTES[:rows], lambda v, rank=rank: np.sort(v)[rank], 3)
        same(result, scipy.ndimage.rank_filter(BYTES[:rows], rank, 3))
    assert len(recordings) == 2


def with_effects():
    """Returns functions by name, and a function that gives all the state that they change."""
    seen, table, unique, counts = [], collections.defaultdict(int), set(), np.zeros(3)
    calls, rng, ticks, last = 0, np.random.default_rng(0), itertools.count(), [None]

    def counting(v):
        nonlocal calls
        calls += 1
        return v[0]

    def tallying(v):
        table["calls"] += 1
        return v[0]

    def storing(v):
        last[0] = v.max()
        return v[0]

    def adding_in_place(v):
        counts[0] += 1
        return v[0]

    class Counter:
        def __call__(self, v):
            table["calls"] = table["calls"] + 1
            return v[0]

    functions = {
        "append": lambda v: seen.append(v.sum()) or v[0],
        "nonlocal": counting,
        "dict": tallying,
        "item": storing,
        "set": lambda v: unique.add(len(unique)) or v[0],
        "array": adding_in_place,
        "out": lambda v: v[0] + np.add(counts, 1, counts)[0],
        "method": lambda v: v[0] + table.setdefault(len(table), 1),
        "object": Counter(),
        "random": lambda v: v[0] + rng.random(),
        "iterator": lambda v: v[0] + next(ticks),
        "print": lambda v: print("once") or v[0],
        "sort key": lambda v: v[sorted([0], key=lambda n: unique.add(len(unique)))[0]],
        "map": lambda v: v[len(list(map(unique.add, [len(unique)])))],
    }
    return functions, lambda: (
        seen,
        table,
        unique,
        [*counts],
        calls,
        rng.random(),
        next(ticks),
        last,
    )


@pytest.mark.parametrize("wrap", [lambda f: f, sk.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("kind", with_effects()[0])
def test_effects_happen_as_in_scipy(kind, wrap, capsys):
    def outcome(module, wrap):
        functions, state = with_effects()
        function = functions[kind]
        filtered = wrap(lambda x: module.generic_filter(x + 1, function, 3))
        results = [filtered(X[:3, :4]).tolist() for _ in range(3)]
        return results, state(), capsys.readouterr().out

    assert outcome(ndi, wrap) == outcome(scipy.ndimage, lambda f: f)


def caught(v):
    try:
        return float(v[0])
    except Exception:
        return v[1]


@pytest.mark.parametrize(
    "call",
    [
        lambda n, x: n.generic_filter(x, lambda v: v[0] if v[1] > 0.5 else v[2], 3),
        lambda n, x: n.generic_filter(x, lambda v: len(np.unique(v)), 3),
        lambda n, x: n.generic_filter(x, lambda v: v[v > 0.5].sum(), 3),
        lambda n, x: n.generic_filter(x, lambda v: v[0] if type(v) is np.ndarray else v[1], 3),
        lambda n, x: n.generic_filter(x, lambda v: 1, 3),
        lambda n, x: n.generic_filter(x, caught, 3),
        lambda n, x: n.generic_filter(x, lambda v: v[0] * (str(v[0]) == str(v[1])), 3),
        lambda n, x: n.generic_filter(x, lambda v: v[0] * len(f"{v[0]}"), 3),
        lambda n, x: n.generic_filter(x, lambda v: (v > 0.5).astype(float).argsort()[4], 3),
        lambda n, x: n.generic_filter(x, max, 3),
        lambda n, x: n.generic_filter(x, np.median, 9),
        lambda n, x: n.generic_filter(x[:0], np.mean, 3),
        lambda n, x: n.generic_filter(y := x.copy(), np.nanmax, 3, output=y),
        lambda n, x: n.generic_filter((y := x.copy())[1:], np.nanmax, 3, output=y[:-1]),
        lambda n, x: n.vectorized_filter(y := x.copy(), np.nanmax, size=3, output=y),
        lambda n, x: n.vectorized_filter(x * 1j, np.sum, size=3),
        lambda n, x: n.vectorized_filter(x, np.max, size=3, mode="constant", cval=[[1, 2], [3, 4]]),
        lambda n, x: n.vectorized_filter(x, lambda v, axis: v.max(axis) - np.nanmean(v), size=3),
        lambda n, x: n.vectorized_filter(x, lambda v, axis: v.max(axis)[::-1], size=3),
        lambda n, x: n.vectorized_filter(x[:, :20], lambda v, axis: v.max(axis).T, size=3),
        lambda n, x: n.vectorized_filter(x, lambda v, axis: v.max(axis) * len(v), size=3),
        lambda n, x: n.vectorized_filter(x, lambda v, axis: v.max(axis) + X, size=3),
        lambda n, x: n.vectorized_filter(
            x, lambda v, axis: v.max(axis) + sum(1 for _ in v), size=3
        ),
        lambda n, x: n.vectorized_filter(
            x, lambda v, axis: v.max(axis) * v.shape[0], size=3, batch_memory=30 * 72 * 7
        ),
    ],
)
def test_a_call_that_may_have_no_formula_has_scipys_result(call):
    wanted = call(scipy.ndimage, X)
    close(call(ndi, X), wanted)
    close(sk.jit(lambda x: call(ndi, x))(X), wanted)


def test_the_functions_own_error_is_raised():
    with pytest.raises((IndexError, SystemError)):
        ndi.generic_filter(X, lambda v: v[9], 3)
    # SciPy goes on calling the function while that error is set, which Python reports.
    with pytest.raises((ValueError, SystemError)):
        ndi.generic_filter(X, np.nanargmax, 3)
    with pytest.raises(ValueError, match="read-only"):
        ndi.vectorized_filter(X, lambda v, axis: np.negative(v, out=v).max(axis), size=3)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        ndi.generic_filter(X, lambda v: 1 / (v[0] - v[0]), 3)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        *itertools.product(
            ["generic_filter", "vectorized_filter"],
            [
                {"size": None},
                {"size": (3, 3, 3)},
                {"size": 0},
                {"size": 2.5},
                {"size": None, "footprint": [1, 1]},
                {"origin": 2},
                {"origin": 0.5},
                {"mode": "round"},
                {"mode": ["wrap", "wrap"]},
                {"axes": (0, 0)},
                {"axes": 2},
                {"function": 3},
                {"mode": "constant", "cval": "a"},
                {"output": np.zeros((3, 3))},
            ],
        ),
        ("generic_filter", {"mode": "valid"}),
        ("generic_filter", {"extra_arguments": 3}),
        ("generic_filter", {"extra_keywords": 3}),
        ("vectorized_filter", {"footprint": CROSS}),
        ("vectorized_filter", {"cval": 1}),
        ("vectorized_filter", {"output": float}),
        ("vectorized_filter", {"mode": "valid", "origin": 1}),
        ("vectorized_filter", {"mode": "valid", "size": 21}),
        ("vectorized_filter", {"batch_memory": 0}),
        ("vectorized_filter", {"batch_memory": 100}),
    ],
)
def test_a_bad_argument_is_refused_before_anything_is_written(name, given):
    given = {"function": np.max, "size": 3, "output": (output := np.zeros_like(X))} | given
    with pytest.raises(FilterError, match=f"^ndimage.{name}: ") as ours:
        getattr(ndi, name)(X, **given)
    assert not output.any()
    with pytest.raises(Exception) as theirs:
        getattr(scipy.ndimage, name)(X, **given)
    assert isinstance(ours.value, theirs.type) or theirs.type is AttributeError


def test_a_size_beside_a_footprint_warns_once():
    for function in np.max, max:
        with pytest.warns(UserWarning, match="ignoring size") as warnings:
            ndi.generic_filter(BYTES, function, 3, CROSS)
        assert len(warnings) == 1


def despeckled(module, x):
    ring = np.ones((3, 3))
    ring[1, 1] = 0
    weights = np.arange(8.0)
    y = module.generic_filter(x * 2, lambda v: np.nanmedian(v * weights), footprint=ring)
    return module.vectorized_filter(y, np.ptp, size=(2, 3), mode="valid") + 1


def test_under_jit_it_fuses_with_what_is_around_it():
    jitted = sk.jit(functools.partial(despeckled, ndi), strict=True)
    for x in X, X[:17], X[1:, 3:]:
        same(jitted(x), despeckled(scipy.ndimage, x))
    assert len(jitted.workload(X).kernels) == 1


def test_scipys_own_functions_stay_right_under_jit():
    same(sk.jit(functools.partial(despeckled, scipy.ndimage))(X), despeckled(scipy.ndimage, X))


def test_under_jit_settings_may_be_arguments_and_output_a_tensor():
    def function(module, x, q, cval, footprint):
        out = np.zeros_like(x, "float32")
        module.generic_filter(x, np.percentile, None, footprint, out, "constant", cval, 0, (q,))
        return out

    jitted = sk.jit(functools.partial(function, ndi))
    for footprint in CROSS, ((1, 1),):
        for q, cval in (10.0, 0.5), (20.5, 0.25), (75.5, 1.5), (90.25, 1.5):
            with without_scipy():
                result = jitted(X, q, cval, footprint)
            same(result, function(scipy.ndimage, X, q, cval, footprint))


def test_under_jit_it_may_be_in_a_long_loop():
    def smoothed(module, x):
        for _ in range(40):
            x = module.generic_filter(x, lambda v: (v[0] + v[2]) / 2, (1, 3))
        return x

    same(sk.jit(functools.partial(smoothed, ndi))(BYTES), smoothed(scipy.ndimage, BYTES))


def sketch_of_filters():
    s = sk.WorkloadSketch()
    y = ndi.generic_filter(s.input(X.shape, X.dtype), lambda v: np.nanmedian(v) - v[0], 3)
    s.output(ndi.vectorized_filter(y, np.nanmax, footprint=CROSS, mode="wrap"))
    y = scipy.ndimage.generic_filter(X, lambda v: np.nanmedian(v) - v[0], 3)
    return s, scipy.ndimage.vectorized_filter(y, np.nanmax, footprint=CROSS, mode="wrap")


def test_a_sketch_pickles_and_exports_without_the_function(tmp_path):
    s, wanted = sketch_of_filters()
    workload = pickle.loads(pickle.dumps(s.compile()))
    same(workload(X), wanted)
    workload.export_c(tmp_path / "filters")
    assert list(tmp_path.rglob("*.c"))


def test_opencl_gives_the_same():
    pytest.importorskip("pyopencl")
    s, wanted = sketch_of_filters()
    same(s.compile(target="opencl")(X), wanted)


def test_one_graph_says_why_a_function_has_no_kernel():
    x = sk.WorkloadSketch().input(X.shape, X.dtype)
    with pytest.raises(FilterError, match=r"does not record.*only SciPy"):
        ndi.generic_filter(x, max, 3)
    with pytest.raises(FilterError, match=r"does not record.*only SciPy"):
        sk.jit(lambda x: ndi.generic_filter(x, max, 3), strict=True)(X)


def test_dask_gives_the_whole_arrays_result():
    chunked = pytest.importorskip("dask.array").from_array(X, (10, 15))
    for name, given in [
        ("generic_filter", {"footprint": CROSS, "mode": "wrap"}),
        ("vectorized_filter", {"size": 3, "mode": "valid"}),
    ]:
        result = sk.dask.apply(getattr(ndi, name), chunked, np.nanmedian, **given)
        same(result.compute(), getattr(scipy.ndimage, name)(X, np.nanmedian, **given))


def test_no_window_is_stored():
    x = np.tile(X, (30, 20))
    ndi.generic_filter(x, np.nanmedian, 3)
    tracemalloc.start()
    ndi.generic_filter(x, np.nanmedian, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes
    for size in 3, 7:
        s = sk.WorkloadSketch()
        s.output(ndi.generic_filter(s.input(x.shape, x.dtype), np.nanmedian, size))
        assert len(s.compile().kernels) == 1


def test_a_small_call_needs_neither_scipy_nor_the_compiler():
    program = """
import sys, numpy as np, sketch as sk
assert "sketch.tracing" not in sys.modules
sk.ndimage.generic_filter(np.ones((9, 9)), np.nanmedian, 3)
assert not {"scipy", "sketch.imaging.planned"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=REPOSITORY)
