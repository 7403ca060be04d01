"""What a jit function keeps is bounded in bytes, and is let go without a word at exit."""

import gc
import io
import pickle
import tracemalloc
import weakref

import dask.array as da
import numpy as np
import onnx.parser
import pytest
from PIL import Image

import sketch as sk
from sketch.ir.contents import Contents
from sketch.targets import budget
from tests.jit.support import X, assert_same, counting
from tests.scripts import run_python

MIB = 1 << 20
# An array of this shape in float64 takes half a MiB.
IMAGE = np.ones((256, 256))


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(budget, "FIRST_LIMIT", 2 * MIB)


def growth_over(call, steps):
    """The bytes that stay allocated. Cycles count too, since they may be collected much later."""
    call(0), call(1)
    gc.disable()
    tracemalloc.start()
    try:
        for step in range(2, 2 + steps):
            call(step)
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()


class Frame:
    def __init__(self, step):
        self.gain, self.spare = 2.0, {"pixels": IMAGE * step}


def unused(x, step):
    x * (IMAGE * step)
    return x + 1


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x, step: x * (IMAGE + step), int),
        (lambda x, step: x[:8] @ (IMAGE + step), int),
        (unused, int),
        (lambda x, frame: x * frame.gain, Frame),
        (lambda x, text: x * len(text), lambda step: str(step % 10) * (MIB // 2) + f"{step:03}"),
        (lambda x, f: x * f(), lambda step: lambda table=IMAGE + step: table.ndim),
    ],
    ids=["computed", "packed", "unused", "in an object", "text", "in a function"],
)
def test_new_signatures_do_not_pile_up(function, argument):
    f = sk.jit(function)
    assert growth_over(lambda step: f(IMAGE, argument(step)), 24) < 5 * MIB


def test_nor_do_tables_of_indices():
    f = sk.jit(lambda x, step: x.ravel()[np.arange(10_000) * 3 % (10_007 + step)])
    assert growth_over(lambda step: f(IMAGE, step), 16) < 5 * MIB


def test_nor_do_captured_arrays_that_were_replaced():
    state = {}
    f = sk.jit(lambda x, step: x + state["table"][0, 0])

    def call(step):
        state["table"] = IMAGE * step
        assert f(IMAGE, step)[0, 0] == 1 + step

    assert growth_over(call, 24) < 5 * MIB


def test_nor_do_the_workloads_of_dasks_blocks(monkeypatch):
    monkeypatch.setattr(budget, "shared_cache", budget.WorkloadCache(128))
    x = da.ones((16, 256), chunks=(8, -1))

    def call(step):
        product = sk.dask.apply(lambda x: x @ (IMAGE + step), x)
        assert (product.compute(scheduler="synchronous") == 256 * (1 + step)).all()
        # Dask's graphs are cycles.
        gc.collect(1)

    assert growth_over(call, 24) < 6 * MIB


@pytest.mark.parametrize(
    "source",
    [lambda: Image.new("L", (9, 9)), lambda: io.BytesIO(bytes(MIB)), lambda: [0.5] * 30_000],
)
def test_nor_do_arguments_whose_size_does_not_show(source):
    scaled, kept = sk.jit(lambda x, frame: x * frame.gain), weakref.WeakSet()
    for step in range(12):
        kept.add(frame := Frame(step))
        frame.spare = source()
        scaled(X, frame)
    gc.collect()
    assert len(kept) <= 4


def test_nor_do_the_plans_of_filters(monkeypatch):
    monkeypatch.setattr(budget, "shared_cache", budget.WorkloadCache(64))
    weights = np.random.default_rng(0).random((120, 120))

    def call(step):
        assert sk.ndimage.correlate(IMAGE[:9], weights + step)[0, 0] > 120 * 120 * step
        # A pipeline's passes refer to each other.
        gc.collect(1)

    assert growth_over(call, 30) < 7 * MIB


def test_nor_do_the_shapes_of_a_loaded_model():
    text = """<ir_version: 9, opset_import: ["" : 19]> g (double[n] x) => (double[n] y) {
        zero = Constant<value = double {0}>()
        one = Constant<value = double {1}>()
        shape = Shape(x)
        length = Cast<to = 11>(shape)
        stop = Squeeze(length)
        places = Range(zero, stop, one)
        roots = Sqrt(places)
        y = Mul(x, roots)
    }"""
    model, x = sk.onnx.load(onnx.parser.parse_model(text)), np.ones(70_000)

    def call(step):
        assert model(x[step:])[9] == 3
        gc.collect(1)

    assert growth_over(call, 24) < 6 * MIB


def test_signatures_share_weights_that_are_larger_than_the_budget():
    weights = np.ones((256, 2048))
    # Reading a length gives each shape a trace of its own.
    f, traces = counting(lambda x: x[: len(x)] @ weights, dynamic=True)
    assert growth_over(lambda step: f(IMAGE[: 20 + step]), 6) < MIB
    traces.clear()
    for rows in range(20, 28):
        assert (f(IMAGE[:rows]) == 256).all()
    assert not traces
    weights[0] = 2
    assert [f(IMAGE[:rows])[0, 0] for rows in (20, 21)] == [257, 257]


def scaled_by_a_table(**settings):
    return counting(lambda x, step: x * (IMAGE + step), **settings)


def traces_in_each_round(f, traces):
    counts = []
    for _ in range(4):
        traces.clear()
        assert [f(IMAGE, step)[0, 0] for step in range(6)] == list(range(1, 7))
        counts.append(len(traces))
    return counts


def test_the_budget_grows_for_signatures_that_come_back():
    first, second, *later = traces_in_each_round(*scaled_by_a_table())
    assert first == 6 and second > 0 and later == [0, 0]


def test_it_grows_only_so_far(monkeypatch):
    monkeypatch.setattr(budget, "HIGHEST_LIMIT", 3 * MIB)
    assert traces_in_each_round(*scaled_by_a_table()) == [6] * 4


@pytest.mark.parametrize(("limit", "later"), [(0, 6), (20 * MIB, 0)])
def test_a_limit_that_is_given_stays(limit, later):
    f, traces = scaled_by_a_table(cache_bytes=limit)
    assert traces_in_each_round(f, traces) == [6, later, later, later]
    traces.clear()
    f(IMAGE, 5)
    assert not traces
    assert pickle.loads(pickle.dumps(f))._entries.budget.limit == limit


def test_a_limit_is_a_count_of_bytes():
    with pytest.raises(sk.ValidationError, match="cache_bytes=-1 must be an integer"):
        sk.jit(abs, cache_bytes=-1)


def test_a_new_array_is_read_once_however_many_look_like_it(monkeypatch):
    def dotted(x, step):
        dot = np.zeros_like(IMAGE)
        dot[0, 1 + step] = 1
        return x * dot

    f, read, sha256 = sk.jit(dotted, cache_bytes=100 * MIB), [], Contents._sha256
    monkeypatch.setattr(Contents, "_sha256", staticmethod(lambda x: read.append(1) or sha256(x)))
    counts = []
    for step in range(12):
        read.clear()
        assert f(IMAGE, step).argmax() == 1 + step
        counts.append(len(read))
    assert 0 < counts[-1] <= counts[2]


def test_small_traces_are_seldom_tallied(monkeypatch):
    tallies, f = [], sk.jit(lambda x, gain: x * gain, cache_bytes=64 * MIB, cache_size=1000)
    monkeypatch.setattr(budget.Tally, "admits", lambda *_: tallies.append(1) or True)
    for step in range(100):
        f(X, step + 0.5)
    assert not tallies


def test_traces_without_their_code_are_never_dropped():
    f = sk.jit(lambda x, step: x + (IMAGE + step)[:, :6] @ X, cache_bytes=100 * MIB)
    wanted = [f(IMAGE, step) for step in range(3)]
    restore, (description,) = f.__reduce__()
    settings = description["settings"] | {"cache_bytes": 0}
    restored = restore(description | {"function": None, "settings": settings})
    assert_same([restored(IMAGE, step) for step in range(3)], wanted)


AT_EXIT = """
import builtins, os, sys, numpy as np, sketch as sk
first = np.random.default_rng(0).random((70, 400), "float32")
# It differs only where a sample of the elements does not look.
second = first.copy()
second[0, 1] = 5
functions = [sk.jit(lambda x, w=w: x @ w + w[:4].sum(0), dynamic=True) for w in (first, second)]
for f in functions:
    f(np.ones((50, 70), "float32")), f(np.ones((60, 70), "float32"))
"""


@pytest.mark.parametrize(
    "keeper",
    ["", "builtins.kept = functions; os.kept = dict(sys.modules)", "functions.append(functions)"],
    ids=["globals", "outliving the modules", "cycle"],
)
def test_nothing_is_printed_at_exit(keeper, tmp_path):
    script = f"import os; os.dup2(1, 2)\n{AT_EXIT}{keeper}"
    assert run_python("-X", "dev", "-c", script, folder=tmp_path) == ""
