import array
import collections
import copy
import dataclasses
import pickle
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
from tests import reference
from tests.jit.support import counting
from tests.scripts import REPOSITORY, run_python

X = np.arange(-3, 5, dtype="float32")
IMAGE = np.random.default_rng(0).standard_normal((1, 6, 6, 3), "float32")
SCALE = 2.0


@sk.jit(layout="NHWC")
def brightest(x, size=2):
    """The largest of each window."""
    return sk.Pool2d("max", size)(x)


def scaled(x):
    return x * SCALE


def test_numpy_functions_record_ops():
    def plain(x, y):
        return np.where(x > 0, np.clip(x * y, -1, 1), np.tanh(y)) - np.mean(x)

    assert_allclose(sk.jit(plain)(X, X[::-1]), plain(X, X[::-1]), rtol=1e-6)


def test_a_function_without_a_kernel_is_numpys_or_is_named():
    assert_array_equal(sk.jit(lambda x: np.unique(x // 2))(X), np.unique(X // 2), strict=True)
    with pytest.raises(sk.ValidationError, match=r"numpy\.unique is not supported"):
        sk.jit(lambda x: np.unique(x), strict=True)(X)


def test_it_looks_like_the_function():
    assert (brightest.__name__, brightest.__doc__) == ("brightest", "The largest of each window.")
    assert "brightest" in repr(brightest)


def test_one_trace_for_each_signature():
    f, traces = counting(scaled, dynamic=False)
    for x in [X, X[:4], X + 1, X.astype("float64"), X[4:], X]:
        assert_array_equal(f(x), x * 2, strict=True)
    assert len(traces) == 3


def test_the_least_recently_used_signature_goes():
    f, traces = counting(scaled, cache_size=2, dynamic=False)
    for length in [8, 4, 8, 2, 8]:
        f(X[:length])
    assert len(traces) == 3
    f(X[:4])
    assert len(traces) == 4


def test_threads_that_arrive_together_compile_once():
    f = sk.jit(scaled)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(f, [X + n for n in range(16)]))
    assert_array_equal(results, [(X + n) * 2 for n in range(16)])
    assert f._entries.graphs.count == 1


def test_a_changed_argument_gives_the_new_result():
    f, x = sk.jit(lambda x, k: x * k), np.arange(1, 5, dtype="int32")
    for k in [2, 3, 2, 2.0, 0.0, -0.0, np.float32(2)]:
        result, wanted = f(x, k), x * k
        assert (result.dtype, result.tobytes()) == (wanted.dtype, wanted.tobytes())
    assert_array_equal(f(x, k=3), x * 3)


def test_nan_is_one_signature_and_a_0d_array_is_an_input():
    f, traces = counting(lambda x, k: x * k)
    assert np.isnan([f(X, float("nan")), f(X, float("nan"))]).all()
    for k in (2, 3):
        assert_array_equal(f(X, np.array(k, "float32")), X * k)
    assert len(traces) == 2


def test_a_changed_global_gives_the_new_result(monkeypatch):
    direct, through_helper = sk.jit(scaled), sk.jit(lambda x: next(scaled(x) for _ in "."))
    for scale in (2.0, 3.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_array_equal([direct(X), through_helper(X)], [X * scale] * 2)


def test_a_changed_closure_cell_gives_the_new_result_and_an_equal_one_no_trace():
    f, traces = counting(lambda x: x * scale)
    for text in ("2", "3", "3"):
        scale = float(text)
        assert_array_equal(f(X), X * scale)
    assert len(traces) == 2


class Slotted:
    __slots__ = ("scale",)


class DictWithAttributes(dict):
    __setattr__ = dict.__setitem__

    def __getattr__(self, name):
        return self.get(name)


class Inheriting:
    scale = 2.0

    @property
    def factor(self):
        return self.scale


@pytest.mark.parametrize(
    ("holder", "read"),
    [
        (types.SimpleNamespace(), lambda holder: holder.scale),
        (types.ModuleType("settings"), lambda holder: holder.scale),
        (type("Settings", (), {}), lambda holder: holder.scale),
        (DictWithAttributes(), lambda holder: holder.scale),
        (Slotted(), lambda holder: holder.scale),
        (Inheriting(), lambda holder: holder.factor),
    ],
)
def test_a_changed_attribute_gives_the_new_result(holder, read):
    captured, passed = sk.jit(lambda x: x * read(holder)), sk.jit(lambda x, h: x * read(h))
    for scale in (2.0, 3.0):
        if scale != getattr(holder, "scale", None):
            holder.scale = scale
        assert_array_equal([captured(X), passed(X, holder)], [X * scale] * 2)


def test_changed_containers_and_captured_arrays_give_the_new_result():
    settings, weights = {"scales": [2.0]}, np.ones(16, "float32")
    strided = weights[::2]
    f = sk.jit(lambda x: x * settings["scales"][-1] * strided)
    assert_array_equal(f(X), X * 2)
    settings["scales"].append(3.0)
    assert_array_equal(f(X), X * 3)
    settings["scales"].pop()
    weights[:] = 5
    assert_array_equal(f(X), X * 10)


def test_a_method_sees_its_instance_and_ignores_what_it_does_not_read():
    @dataclasses.dataclass(eq=False)
    class Layer:
        weights: np.ndarray
        calls: int = 0

        @sk.jit
        def forward(self, x):
            return x * self.weights

    one, other = Layer(X.copy()), Layer(-X)
    assert_array_equal([one.forward(X), other.forward(X)], [X * X, -X * X])
    workload = one.forward.workload(X)
    one.calls += 1
    assert one.forward.workload(X) is workload
    one.weights += 1
    assert_array_equal(one.forward(X), X * (X + 1))


def test_an_op_can_be_an_argument():
    f, traces = counting(lambda x, op: op(x), layout="NHWC")
    for size in ([2, 2], [3, 3], [2, 2]):
        wanted = reference.pool(IMAGE, "NHWC", "max", size)
        assert_array_equal(f(IMAGE, sk.Pool2d("max", size)), wanted)
    assert len(traces) == 2


@pytest.mark.parametrize("layout", ["nhwc", ("NHWC", None), ["NHWC"], {"x": "NHWC"}])
def test_layouts_by_rank_position_or_name(layout):
    f = sk.jit(lambda x, bias: sk.Pool2d("max", 2)(x + bias), layout=layout)
    assert f.workload(IMAGE, bias=X[:3]).inputs == {
        "x": sk.TensorInfo(IMAGE.shape, "float32", "NHWC"),
        "bias": sk.TensorInfo((3,), "float32"),
    }
    assert_array_equal(f(bias=X[:3], x=IMAGE), reference.pool(IMAGE + X[:3], "NHWC", "max", 2))


def test_workload_takes_descriptions_and_is_the_one_that_runs():
    workload = brightest.workload(sk.TensorInfo(IMAGE.shape, "float32"))
    assert workload is brightest.workload(IMAGE)
    assert [kernel.ops for kernel in workload.kernels] == [("Pool2d",)]
    assert_array_equal(workload(IMAGE), brightest(IMAGE))


def test_nested_arguments_and_results_keep_their_form():
    Pair = collections.namedtuple("Pair", "low high")

    @sk.jit
    def f(parts, *, extra):
        total = parts[0] + parts[1] + extra["bias"]
        return {"pair": Pair(total, -total), "count": len(parts), "same": [parts[0]]}

    result = f([X, X], extra={"bias": X})
    assert result["count"] == 2
    assert_array_equal([result["pair"].high, *result["same"]], [-3 * X, X])
    workload = f.workload([X, X], extra={"bias": X})
    assert list(workload.inputs) == ["parts.0", "parts.1", "extra.bias"]
    assert list(workload.outputs) == ["pair.0", "pair.1", "same.0"]


def test_out_has_the_form_of_the_result():
    first, second = np.empty_like(X), np.empty_like(X)
    assert sk.jit(scaled)(X, out=first) is first
    result = sk.jit(lambda x: [x * 2.0])(X + 1, out=[second])
    assert result[0] is second
    assert_array_equal([first, second], [X * 2, (X + 1) * 2])
    assert_array_equal(sk.jit(lambda out: out * 2.0)(out=X), X * 2)


def test_buffers_dlpack_and_odd_arrays_are_arrays():
    class Foreign:
        __dlpack_device__ = X.__dlpack_device__

        def __dlpack__(self, **options):
            return X.__dlpack__(**options)

    f = sk.jit(scaled)
    for x in [memoryview(X), array.array("f", X), Foreign(), X.astype(">f4"), X[::-1].copy()[::-1]]:
        assert_array_equal(f(x), X * 2, strict=True)


@pytest.mark.slow
def test_torch_tensors_as_argument_out_and_captured_value():
    torch = pytest.importorskip("torch")
    weights, out = torch.ones(8), torch.empty(8)
    f = sk.jit(lambda x: x * weights)
    for scale in (1, 2):
        weights *= scale
        assert f(torch.from_numpy(X), out=out) is out
        assert_array_equal(out.numpy(), X * scale)


def test_one_jit_function_inside_another_fuses():
    f = sk.jit(lambda x: brightest(sk.relu(x)) + 1)
    assert_array_equal(f(IMAGE), reference.pool(np.maximum(IMAGE, 0), "NHWC", "max", 2) + 1)
    assert len(f.workload(IMAGE).kernels) == 1
    assert len(sk.jit(f, fuse=False).workload(IMAGE).kernels) == 3


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: sk.jit("NHWC"), "is not a function"),
        (lambda: sk.jit(scaled, layout="NHCW"), "is not a layout"),
        (lambda: sk.jit(scaled, layout=4), "is not a layout"),
        (lambda: sk.jit(scaled, layout={"y": "HW"}), "no parameter"),
        (lambda: sk.jit(scaled, layout=("HW", "HW")), "2 entries"),
        (lambda: sk.jit(scaled, cache_size=0), "cache_size"),
        (lambda: sk.jit(scaled, strict="yes"), "strict"),
        (lambda: sk.jit(scaled)(sk.TensorInfo(3, "float32")), "workload"),
        (lambda: sk.jit(scaled, threads="many"), "threads"),
        (lambda: sk.jit(scaled, layout=["HW"])(X), "argument 'x'.*names 2 axes"),
        (lambda: sk.jit(scaled, strict=True)(X + 1j), "argument `x` is complex64"),
        (lambda: sk.jit(scaled).workload(3), "holds no tensor"),
        (lambda: sk.jit(lambda x: None).workload(X), "holds no tensor"),
        (lambda: sk.jit(lambda x: iter(x)).workload(X), "return tensors"),
        (lambda: sk.jit(lambda x: x if x[0] > 0 else -x).workload(X), "where"),
        (lambda: sk.jit(np.tanh, profile="acl")(X.astype("float64")), "acl"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(sk.ValidationError, match=message):
        mistake()


def run_elsewhere(jitted, code, folder):
    """Runs `code` in a new process, with the pickle on its standard input and `X` as here."""
    start = "import pickle, sys, numpy as np; X = np.arange(-3, 5, dtype='float32')\n"
    return run_python("-c", start + code, folder=folder, stdin=pickle.dumps(jitted))


def test_a_decorated_function_pickles_with_its_settings():
    wanted = brightest(IMAGE)
    data = pickle.dumps(brightest)
    assert b"\x7fELF" not in data
    assert b"sketch.ir" not in data
    assert_array_equal(pickle.loads(data)(IMAGE), wanted)
    assert_array_equal(pickle.loads(data)(IMAGE, 3), reference.pool(IMAGE, "NHWC", "max", 3))


def test_a_closure_traces_new_signatures_in_another_process(tmp_path):
    scale = 3.0
    f = sk.jit(lambda x: x * scale)
    assert run_elsewhere(f, "print(pickle.load(sys.stdin.buffer)(X)[0])", tmp_path) == "-9.0\n"


def test_traces_run_where_the_code_cannot_follow(tmp_path):
    f = sk.jit(lambda x, k: (x * k,))
    f(X, 2.0)
    code = """
sys.modules["cloudpickle"] = sys.modules["cloudpickle.cloudpickle"] = None
f = pickle.load(sys.stdin.buffer)
print(pickle.loads(pickle.dumps(f))(X, 2.0)[0][0])
try:
    f(X, 3.0)
except ValueError as error:
    print(error)
"""
    assert run_elsewhere(f, code, tmp_path).startswith("-6.0\njit: ")


def test_a_newer_format_is_refused():
    restore, (description,) = brightest.__reduce__()
    with pytest.raises(sk.SketchError, match="format version 99"):
        restore({**description, "format": 99})


def test_a_stored_pickle_of_version_1_opens():
    stored = pickle.loads((REPOSITORY / "tests" / "data" / "jit_v1.pickle").read_bytes())
    assert_array_equal(stored(IMAGE), reference.pool(IMAGE, "NHWC", "max", 2))
    assert_array_equal(stored(IMAGE, 3), reference.pool(IMAGE, "NHWC", "max", 3))


def stored_resize():
    return pickle.loads((REPOSITORY / "tests" / "data" / "jit_resize_v1.pickle").read_bytes())


def test_version_1_keeps_the_lengths_of_its_stored_traces_alone():
    stored, traced = stored_resize(), np.ones(100, "float32")
    unused = pickle.loads(pickle.dumps(stored))
    assert [len(stored(x)) for x in (traced, np.ones(100), np.ones(200), traced)] == [
        28,
        29,
        58,
        28,
    ]
    for twin in (unused, pickle.loads(pickle.dumps(stored)), copy.deepcopy(stored)):
        assert [len(twin(x)) for x in (traced, np.ones(200))] == [28, 58]
    assert len(sk.jit(stored.__wrapped__, layout="W")(traced)) == 29


def test_a_stored_trace_gives_way_when_what_the_function_reads_changes():
    stored, x = stored_resize(), np.ones(100, "float32")
    assert len(stored(x)) == 28
    stored.__wrapped__.keywords["scales"] = 0.5
    assert len(stored(x)) == 50


def test_a_stored_pickle_of_version_2_opens():
    with pytest.warns(sk.SketchWarning, match="without its Python code"):
        stored = pickle.loads((REPOSITORY / "tests" / "data" / "jit_v2.pickle").read_bytes())
    u = np.ones(4, "float32")
    assert stored(u) is None
    assert u.tolist() == [1, 2, 2, 2]
