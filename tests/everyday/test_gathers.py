"""Indices that are computed at run time: their errors, their reach, and what they fuse with."""

import pickle
import subprocess
import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import sketch as sk
from sketch.plan.ranges import value_range
from tests.fuzz.graphs import TYPES
from tests.fuzz.guards import guarded
from tests.fuzz.machine import runnable_targets, sanitizer_environment
from tests.ops.support import normal, record, run_all
from tests.scripts import run_python
from tests.strict import strict_jit

TABLE = normal((10, 40))
LOOKUPS = {
    "gather": lambda t, i: t[i],
    "gather 2": lambda t, i: t[i, i % 3],
    "take": lambda t, i: np.take(t[:, 0], i) * 2,
    "take_along_axis": lambda t, i: np.take_along_axis(t, i[:, None], 0),
    "gather in a sum": lambda t, i: t[i].sum(),
    "gather that is sliced": lambda t, i: t[i][:2] + 1,
    "gather in a pool that skips": lambda t, i: sk.Pool1d("max", 1, stride=4)(
        t[i, 0].with_layout("W")
    ),
    "take in a stencil": lambda t, i: np.diff(sk.take(TABLE[:, 0], i)),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_an_index_out_of_range_fails_the_call(name, target=None):
    function, good = strict_jit(LOOKUPS[name], target=target), np.arange(35) % 20 - 10
    before = function(TABLE, good)
    for bad in (10, -11, 2**40, -(2**63)):
        indices = good.copy()
        indices[-2] = bad
        with pytest.raises(
            IndexError, match=rf"^{name.split()[0]}: index {bad} .* length 10"
        ) as error:
            function(TABLE, indices)
        assert isinstance(error.value, sk.SketchError)
    assert_array_equal(function(TABLE, good), before)


@pytest.mark.slow
def test_an_index_out_of_range_is_clean_under_sanitizers(tmp_path, monkeypatch):
    if (environment := sanitizer_environment()) is None:
        pytest.skip("needs gcc's libasan")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    run_python("-c", FAILS_EVERY_LOOKUP, folder=tmp_path)


# The sanitizers see each load only in plain C. Guard pages watch the gather instructions.
FAILS_EVERY_LOOKUP = """
from tests.everyday import test_gathers as gathers
for name in gathers.LOOKUPS:
    gathers.test_an_index_out_of_range_fails_the_call(name, "generic")
"""


def test_tuning_is_not_stopped_by_its_own_indices():
    function = strict_jit(lambda t, i: t[i - 100], tune=True)
    assert_array_equal(function(TABLE, np.arange(100, 110)), TABLE)


def test_a_constant_index_is_refused_while_recording():
    for key in (10, [0, -11], ([0, 1], [0, 40])):
        with pytest.raises(IndexError, match="out of range"):
            strict_jit(lambda t, key=key: t[key])(TABLE)


def test_threads_each_hear_of_their_own_fault():
    function, heard = strict_jit(lambda t, i: t[i]), {}
    function(TABLE[0], np.zeros(200_000, int))

    def call(bad):
        indices = np.zeros(200_000, int)
        indices[-1] = bad
        for _ in range(20):
            try:
                heard.setdefault(bad, set()).add(len(function(TABLE[0], indices)))
            except IndexError as error:
                heard.setdefault(bad, set()).add(int(str(error).split()[2]))

    threads = [threading.Thread(target=call, args=(bad,)) for bad in (0, 50, 60)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert heard == {0: {200_000}, 50: {50}, 60: {60}}


def test_a_failed_call_leaves_its_arguments_in_place():
    @strict_jit(inplace=True)
    def shuffle(x, i):
        x[:] = x[i]

    x = np.arange(4.0)
    with pytest.raises(IndexError):
        shuffle(x, np.array([1, 0, 4, 2]))
    assert x.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("target", runnable_targets())
@pytest.mark.parametrize("index_type", ["int16", pytest.param("int64", marks=pytest.mark.slow)])
def test_nothing_outside_the_table_is_read(target, index_type):
    types = TYPES if index_type == "int64" else [t for t in TYPES if np.dtype(t).itemsize < 8]
    function = strict_jit(lambda tables, i: [t[i] for t in tables], target=target)
    for at_end in (True, False):
        tables = [guarded((67,), dtype, at_end) for dtype in types]
        for table in tables:
            table[...] = np.arange(67) * 37 % 11
        indices = guarded((137,), index_type, at_end)
        indices[...] = np.arange(137) % 134 - 67
        for actual, table in zip(function(tables, indices), tables, strict=True):
            assert_array_equal(actual, table[indices], strict=True)
        for bad in (67, -68, 30_000, -30_000):
            indices[-1] = bad
            with pytest.raises(IndexError):
                function(tables, indices)


def test_a_look_up_table_is_one_kernel_with_no_check():
    curve = np.sqrt(np.arange(256, dtype="float32"))
    image = np.random.default_rng(0).random((37, 50), "float32")

    def toned(x, take):
        return take(curve, (x * 255).astype("uint8")) * 2

    workload = pickle.loads(pickle.dumps(strict_jit(toned).workload(image, sk.take)))
    assert_array_equal(workload(image), toned(image, np.take), strict=True)
    assert [kernel.ops for kernel in workload.kernels] == [("multiply", "Cast", "take", "multiply")]
    assert "within" not in workload.source


def test_bounds_hold_for_random_arithmetic():
    random = np.random.default_rng(0)
    steps = [
        lambda x, k: x + k, lambda x, k: k - x, lambda x, k: x * k, lambda x, k: x % k,
        lambda x, k: x // k, lambda x, k: x & k, lambda x, k: x >> (k % 5), np.minimum, np.maximum,
        lambda x, k: np.where(x > k, k, x), lambda x, k: x[::-1],
        lambda x, k: x.astype(random.choice(["uint8", "int8", "int16", "int32"])),
        lambda x, k: np.clip(np.sqrt(x / 3), k / 7, 90.5).astype(x.dtype),
    ]  # fmt: skip

    def chains(x):
        for _ in range(60):
            y = x
            for step in random.choice(steps, 4):
                y = step(y, int(random.integers(-20 * (y.dtype.kind == "i"), 100)))
            made.append(y)
        return made

    made, x = [], np.arange(256, dtype="uint8")
    results = run_all(chains, x)
    ranges = [value_range(tensor._value.node) for tensor in made]
    assert all(
        low <= y.min() and y.max() <= high for y, (low, high) in zip(results, ranges, strict=True)
    )
    assert sum(high - low < 255 for low, high in ranges) > 20


def test_a_row_at_a_computed_place_is_a_view():
    def function(x):
        row = x[x[:, 0].argmax()]
        x += 1
        return row, x

    assert_array_equal(strict_jit(function)(TABLE)[0], function(TABLE.copy())[0])
    with pytest.raises(sk.ValidationError, match="read-only"):
        strict_jit(lambda x: x[x[:, 0].argmax()].fill(0))(TABLE)


@pytest.mark.slow
def test_exported_c_and_extensions_report_the_fault(tmp_path):
    indices = np.arange(5)
    workload = record(lambda t, i: [t[i]], TABLE, indices).compile()
    folder = workload.export_c(tmp_path / "c", "rows")
    subprocess.run(["make", "-s"], cwd=folder, check=True)
    TABLE.tofile(folder / "table")
    for shift, status in ((5, 0), (6, 1)):
        (indices + shift).tofile(folder / "indices")
        ran = subprocess.run(["./rows", "table", "indices", "out"], cwd=folder, capture_output=True)
        assert (ran.returncode, b"out of range" in ran.stderr) == (status, bool(status))
    assert_array_equal(np.fromfile(folder / "out", "float32"), TABLE[5:].ravel())

    workload.build_extension(tmp_path, "rows_module")
    (tmp_path / "use.py").write_text(USES_EXTENSION)
    run_python(tmp_path / "use.py", folder=tmp_path)


USES_EXTENSION = """
import numpy as np, pytest, rows_module
with pytest.raises(IndexError, match="index 10 ") as error:
    rows_module.run(np.zeros((10, 40), "float32"), np.arange(6, 11))
assert isinstance(error.value, rows_module.SketchError)
"""


@pytest.mark.parametrize("at_end", [False, True])
@pytest.mark.parametrize("types", [("float32", "int32"), ("float64", "int64"), ("int32", "int64")])
def test_indices_that_lie_close_together_read_only_their_table(types, at_end):
    take = strict_jit(lambda t, i: np.take(t, i, mode="clip"), dynamic=True)
    for length in (15, 16, 17, 31, 32, 33, 100):
        table = guarded((length,), types[0], at_end)
        table[:] = np.arange(length) + 1
        # Each run has one lane that lies further and further from the others, to either side.
        runs = np.zeros((length, 41, 16), types[1]) + np.arange(length)[:, None, None]
        runs[:, :, 5] += np.arange(-20, 21)
        indices = runs.astype(types[1]).ravel()
        assert_array_equal(take(table, indices), np.take(table, indices, mode="clip"))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int16"])
@pytest.mark.parametrize("length", [1, 2, 15, 16, 17, 47, 48, 49, 500])
def test_a_search_finds_every_place_in_a_list_of_any_length(length, dtype):
    def both(table, values):
        return np.searchsorted(table, values), np.searchsorted(table, values, "right")

    table, values = np.arange(length) // 2 * 2.0, np.arange(-1.0, length + 2)
    if dtype != "int16":
        table[length - length // 8 :] = np.nan
        values = np.append(values, [np.nan, np.inf, -np.inf])
    given = table.astype(dtype), values.astype(dtype)
    assert_array_equal(strict_jit(both)(*given), both(*given))
