"""Across a break, memory, errors and effects mean what they mean in plain Python."""

import collections
import contextlib
import copy
import dataclasses
import io
import itertools
import logging
import math
import pickle
import sys
import threading
import tracemalloc
import types
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sketch as sk
from sketch.tracing.tape import lowering, stretches
from tests.jit.support import GRID, X, assert_same, counting, forced

LARGE = np.arange(300_000.0).reshape(500, 600) % 17 - 8


@pytest.fixture(params=["default", "recorded", "compiled"])
def mode(request):
    with forced(request.param), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*changes its argument")
        yield


def assert_identical(got, wanted):
    assert type(got) is type(wanted)
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def assert_in_each_call(function, *calls, **settings):
    jitted = sk.jit(function, **settings)
    for array in calls * 2:
        given = array.copy()
        assert_identical(jitted(given), function(array.copy()))
        assert_same(given, array)


NEEDING_ELEMENTS = {
    "if": lambda x: x * 2 if x.sum() > 0 else -x,
    "max": lambda x: x / max(1.0, x.max()),
    "numbers": lambda x: (int(x.max()), float(x.min()), round(x.max() / 4, 1), math.floor(x[0, 1])),
    "text": lambda x: (f"{x.max():.2f} {x.min()}", str(x[0] + 1), repr(x.sum())),
    "hash": lambda x: (len(set(x[0] // 2)), {23: "top"}.get(x.max())),
    "slice": lambda x: x[: (x[:, 0] > 5).sum()] * 2,
    "shift": lambda x: np.roll(x + 1, x.argmax(), 1),
    "range": lambda x: [x[0] * k for k in range(x.argmax() % 3)],
    "list times a scalar": lambda x: [1, 2] * (x > 20).sum(),
    "comparison with None": lambda x: x * 2 == None,  # noqa: E711
    "mask": lambda x: (
        (x * 2)[x > 3] + 1,
        x[x[:, 0] > 5].shape,
        x[:, x[0] > 2],
        x[x > 3].max(0, initial=0),
    ),
    "no kernel": lambda x: (np.unique(x // 3), np.nonzero(x > 4), (x + 1).tolist(), x.tobytes()),
    "Python's bool": lambda x: (np.array_equal(x * 2, x) is False, np.allclose(x + 0, x)),
    "objects": lambda x: (np.empty(2, object), {(x > 3).sum(): 1}.popitem()),
    "keyword": lambda x: np.percentile(x * 2, 50, method="hazen"),
    "complex": lambda x: (x * 1j + 1).imag * (x + 1),
    "named results": lambda x: np.unique_counts(x // 5),
    "order in memory": lambda x: (x.T * 2).ravel("K") if x.any() else x,
    "attributes": lambda x: ((x.T + 1).strides, x[::2].flags.c_contiguous, (x * 2).flat[3]),
    "copies": lambda x: (copy.deepcopy({"a": x + 1})["a"], pickle.loads(pickle.dumps(x * 2))),
}


@pytest.mark.parametrize("name", NEEDING_ELEMENTS)
def test_numpy_takes_the_step_that_needs_elements(name, mode):
    assert_in_each_call(NEEDING_ELEMENTS[name], GRID, -GRID)


def written_after_a_read(x):
    state = x + 0
    earlier = state + 10
    state[:2] = -50
    return (earlier if state.sum() < 0 else -earlier), state


def views_across_breaks(x):
    base = x * 2
    turned, tail, row = base.reshape(3, 8).T, base[2:], base[x[:, 0].argmax()]
    for _ in range(2):
        if base.max() > 0:
            turned[1] -= 7
        base += 1
        row *= 2
    return base, turned, tail, row


def refilled_buffer(x):
    buffer, products = np.empty(x.shape, x.dtype), []
    for step in range(3):
        buffer[:] = step
        products.append(x * buffer)
    np.random.default_rng(0).random(out=buffer, dtype=x.dtype)
    return *products, x + buffer


def shared_with_a_memoryview(x):
    value = x + 1
    view, earlier = memoryview(value), value * 3
    view[0, 0] = -7
    later = value * 3
    value[1:] += 100
    return earlier, later, view.tolist()


def argument_changed_by_numpy(x):
    earlier = x * 2
    x.partition(2)
    np.add.at(x, ([0, 0], [1, 1]), 1)
    np.nan_to_num(np.lib.stride_tricks.as_strided(x, (2,), (4,)), copy=False)[:] = 9
    return earlier, x + 1


def reshaped_in_place(x):
    y = x + 1
    first = y[0]
    with warnings.catch_warnings(action="ignore"):
        y.shape = (6, 4)
    y[0] = 0
    y.flags.writeable = False
    with contextlib.suppress(ValueError):
        y[1] = 0
    return y, first


@pytest.mark.parametrize(
    "function",
    [written_after_a_read, views_across_breaks, refilled_buffer, shared_with_a_memoryview,
     argument_changed_by_numpy, reshaped_in_place],
)  # fmt: skip
def test_memory_means_what_it_means_in_numpy(function, mode):
    assert_in_each_call(function, GRID, -GRID)


def test_the_function_has_a_copy_of_an_argument_that_something_else_changes(mode):
    shared, outside = GRID.copy(), [None]

    def frames():
        shared[:] = -1
        yield shared

    for change in (
        lambda: shared.fill(-1),
        lambda: next(outside[0]),
        lambda: np.negative(GRID, shared),
    ):

        def f(x, change=change):
            earlier = x + 1
            change()
            return earlier, x * 2

        shared[:], outside[0] = GRID, frames()
        assert_same(sk.jit(f)(shared), [GRID + 1, GRID * 2])


@dataclasses.dataclass
class Result:
    field: object
    parts: dict


def test_it_may_return_anything(mode):
    result = sk.jit(lambda x: Result(x * 2, {"peak": (x.max(), [x[0]]), "kind": int}))(GRID)
    assert_identical([result.field, result.parts["peak"]], [GRID * 2, (GRID.max(), [GRID[0]])])
    given = GRID.copy()
    rows = sk.jit(lambda x: (row + x[0] for row in x * 2))(given)
    given[:] = 0
    assert_same(list(rows), list(GRID * 2 + GRID[0]))
    assert sk.jit(lambda x: None)(X) is None


def test_keys_wrappers_and_errors_hold_arrays_too(mode):
    keyed = sk.jit(lambda x: {x.argmax(): 1})(X)
    wrapped = sk.jit(lambda x: collections.UserDict(y=x * 2))(X)
    assert_identical([*keyed, wrapped["y"]], [X.argmax(), X * 2])

    def f(x):
        if (peak := x.max()) > 0:
            raise KeyError(peak)

    with pytest.raises(KeyError) as caught:
        sk.jit(f)(X)
    assert_identical(caught.value.args, (X.max(),))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.frombuffer(x.tobytes(), x.dtype),
        lambda x: x.byteswap().view(x.dtype.newbyteorder()),
        lambda x: (x[1:].dtype.str, (x + 1).dtype.str, x.astype(x.dtype).tobytes()),
        lambda x: x.copy() if x.any() else x,
    ],
)
def test_an_array_keeps_its_byte_order_where_that_shows(function, mode):
    assert_in_each_call(function, X.astype(">i2"))


def test_an_argument_of_very_many_axes_is_numpys():
    assert_in_each_call(lambda x: x * 2, np.ones((1,) * 20 + (2,)))


def test_an_error_in_the_data_names_its_line():
    def f(x, index):
        return x[index] + 1

    jitted, line = sk.jit(f), f.__code__.co_firstlineno + 1
    for _ in range(2):
        with pytest.raises(IndexError, match=f"test_breaks.py, line {line}"):
            jitted(X, np.int64([9]))


def test_a_whole_reduction_is_a_scalar_and_an_array_with_no_axes_is_not():
    assert_in_each_call(lambda x: x.sum(), X, strict=True)
    assert_in_each_call(lambda x: (x.argmax(), x[0, ...], np.asarray(x[1]), x > 2), X, strict=True)
    out = np.zeros((), "float32")
    assert sk.jit(lambda x: x.sum())(X, out=out) is out and out == 21


def test_a_tensor_has_the_attributes_of_what_it_stands_for():
    def answers(x):
        names = [*dir(np.ndarray), *dir(np.float32), *dir(np.int64), "__name__", "mask"]
        names = [each for each in names if each.startswith("__")] + [
            "is_integer",
            "bit_count",
            "dot",
        ]
        values = x, x.sum(), x.argmax(), x.any()
        kinds = collections.abc.Sized, collections.abc.Iterable, collections.abc.Hashable, float
        return [
            [type(each), np.iterable(each), *(isinstance(each, kind) for kind in kinds)]
            + [hasattr(each, name) for name in names]
            for each in values
        ]

    assert sk.jit(answers, strict=True)(X) == answers(X)


def test_what_is_stored_outside_is_an_array_afterwards(mode):
    owner, history, table = types.SimpleNamespace(), [], {}

    def f(x):
        nonlocal last
        owner.state = last = x * 2
        history.append((owner.state[0], {"peak": x.max()}))
        table["input"] = x
        owner.read = lambda: x + 1
        return owner.state

    last, given = None, GRID.copy()
    result = sk.jit(f)(given)
    given[:] = 0
    assert result is owner.state is last and np.shares_memory(history[0][0], result)
    assert_identical([history[0][1]["peak"], table["input"]], [GRID.max(), GRID])
    assert_identical(owner.read(), GRID + 1)
    assert_identical(sk.jit(lambda x: x + owner.read())(GRID), 2 * GRID + 1)


def test_effects_happen_once_in_each_call(capsys, caplog):
    log, owner = [], types.SimpleNamespace()

    class Noisy:
        @property
        def gain(self):
            log.append("read")
            return 2

    noisy = Noisy()
    for effect in (
        lambda: print("once"),
        lambda: logging.getLogger("effects").warning("once"),
        lambda: log.append("once"),
        lambda: setattr(owner, "seen", True),
        lambda: noisy.gain,
    ):
        f, runs = counting(lambda x, effect=effect: (effect(), x + 1)[1])
        assert_same([f(X) for _ in range(3)], [X + 1] * 3)
        assert len(runs) == 3
    assert (capsys.readouterr().out, len(caplog.records), len(log)) == ("once\n" * 3, 3, 6)
    assert caplog.records[0].filename == "test_breaks.py"


def test_its_own_lists_and_objects_are_no_effect():
    def f(x, index):
        parts, slots, result = [], [None] * 2, Result(x, {})
        for step in range(2):
            parts.append(x[index] * step)
            result.parts[step] = parts[-1]
        if x.ndim > 1:
            print("never")
        slots[0] = parts
        return slots[0], result.parts[1]

    jitted, runs = counting(lambda x: f(x, np.int64([1, 2])))
    assert_same([jitted(X) for _ in range(3)], [f(X, [1, 2])] * 3)
    assert len(runs) == 1


@pytest.mark.parametrize("strict", [False, True])
def test_an_error_in_the_data_reaches_the_handler_around_its_line(strict, mode):
    def f(x, index):
        y = x * 2
        try:
            y[0] = -1
            picked = y[index]
            y[1] = -2
        except IndexError:
            y += 100
            picked = y[:2]
        return y, picked * 2

    jitted = sk.jit(f, strict=strict)
    for index in np.int64([[1, 2], [1, 20], [0, 3]]):
        assert_identical(jitted(X, index), f(X, index))
    assert_same(jitted.workload(X, index)(X, index), f(X, index))


def test_an_error_that_waits_passes_no_effect_and_reaches_no_later_handler(mode):
    log, owner = [], types.SimpleNamespace()

    def f(x, index):
        owner.before = x * 2
        picked = x[index]
        try:
            log.append(float(picked[0]))
        except:  # noqa: E722
            log.append("handler")
        return picked

    for later in (f, lambda x, index: (x[index], log.append("after")), lambda x, i: (x[i], {}[0])):
        with pytest.raises(IndexError):
            sk.jit(later)(X, np.int64([1, 20]))
    assert log == []
    assert_identical(owner.before, X * 2)


def test_an_error_that_waits_draws_nothing_more_from_an_iterator():
    def drawn(x, index, tickets):
        return x[index] + next(tickets)

    def looped(x, index, tickets):
        for _, ticket in zip(range(3), tickets, strict=False):
            x = x[index] + ticket
        return x

    for function, following in [(drawn, 0), (looped, 1)]:
        for tickets in (itertools.count(), (n for n in range(9))):
            with pytest.raises(IndexError):
                sk.jit(function)(X, np.int64([0, 20]), tickets)
            assert next(tickets) == following


def test_floating_point_errors_come_where_they_are_asked_for(mode):
    def raising(x):
        earlier = np.sqrt(x - 3)
        try:
            with np.errstate(invalid="raise"):
                return np.sqrt(x - 2), earlier
        except FloatingPointError:
            return x, earlier

    def warning(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            try:
                return 1 / (x - 2)
            except RuntimeWarning:
                return x

    with np.errstate(invalid="ignore"):
        assert_in_each_call(raising, X, X + 5)
    assert_in_each_call(warning, X, X + 5)
    root = sk.jit(lambda x: np.sqrt(x))
    assert np.isnan(root(-X)).all()
    with np.errstate(all="raise"), pytest.raises(FloatingPointError):
        root(-X)


def smoothed_until_flat(x):
    turns = 0
    while np.abs(x).max() > 1:
        x = np.sin(x) + 0.5 * np.tanh(x) - 0.5 * x * np.exp(-x * x)
        x, turns = x * 0.9, turns + 1
    return x, turns


@pytest.fixture
def validated(monkeypatch):
    """A list that grows with each step that is validated."""
    made, original = [], lowering.StretchLowering.validate
    monkeypatch.setattr(
        lowering.StretchLowering, "validate", lambda *given: made.append(1) or original(*given)
    )
    return made


def test_a_known_step_is_not_validated_and_each_call_gives_the_same_bits(validated):
    for x in (GRID, LARGE[:20], LARGE):
        jitted = sk.jit(smoothed_until_flat)
        first, turns = jitted(x)
        validated.clear()
        assert all(jitted(x)[0].tobytes() == first.tobytes() for _ in range(3))
        assert not validated and turns == smoothed_until_flat(x)[1]
        np.testing.assert_allclose(first, smoothed_until_flat(x)[0], rtol=1e-5)


def test_small_stretches_compile_nothing_and_large_ones_do(compiles):
    sk.jit(smoothed_until_flat)(GRID)
    assert not compiles
    sk.jit(smoothed_until_flat)(LARGE)
    # Up to Python 3.13, a loop's first test comes ahead of the loop, and has a kernel of its own.
    assert len(compiles) == (2 if sys.version_info < (3, 14) else 1)


def test_a_long_loop_keeps_no_turn(compiles):
    def f(x):
        total = np.zeros_like(x)
        for _ in range(600):
            x = x * 0.5 + 1
            total = total + x
        return total

    x = LARGE[:100]
    assert_identical((jitted := sk.jit(f))(x), f(x))
    assert len(compiles) <= 5
    tracemalloc.start()
    try:
        jitted(x)
        assert tracemalloc.get_traced_memory()[1] < 10 * x.nbytes
    finally:
        tracemalloc.stop()


def test_a_float_that_changes_each_turn_is_an_input(validated):
    def f(x):
        x = x.astype("float32")
        for turn in range(30):
            step = float(x.max()) / 50
            x = np.maximum(x - step * x, np.float32(turn) - 40)
            x[0] = step
        return x

    assert_identical((jitted := sk.jit(f))(LARGE), f(LARGE))
    assert len(validated) < 30
    validated.clear()
    assert_identical(jitted(LARGE * 3), f(LARGE * 3))
    assert len(validated) < 20


def test_a_program_that_makes_its_own_arrays_fuses_once_it_has_run_for_a_while(compiles):
    def f(steps):
        x, history = np.linspace(0, 1, 100_000), np.zeros((steps, 100_000))
        for step in range(steps):
            x = (x * 0.5 + 1) * 0.5 - x / 8
            history[step] = x
        return history

    assert_identical(sk.jit(f)(3), f(3))
    assert not compiles
    assert_identical(sk.jit(f)(200), f(200))
    assert len(compiles) == 1


def test_the_known_steps_are_bounded():
    f = sk.jit(lambda x, k: x * k + k if x.any() else x, cache_bytes=50_000)
    with forced("recorded"):
        for k in range(200):
            assert_same(f(X, k + 0.5), X * (k + 0.5) + (k + 0.5))
    assert f._compiler.tree.nbytes < 100_000


def test_threads_share_a_function_that_breaks():
    barrier = threading.Barrier(3, timeout=60)

    def f(x):
        y = x * 2 + 1
        if y.max() > 0:
            barrier.wait()
        return y * 2 - x

    jitted, arrays = sk.jit(f), [LARGE + n for n in range(12)]
    with ThreadPoolExecutor(3) as pool:
        assert_same(list(pool.map(jitted, arrays)), [3 * x + 2 for x in arrays])


def test_the_functions_own_threads_use_its_tensors(mode):
    def f(x):
        y, out = x * 2, np.zeros_like(x)

        def fill(row):
            out[row] = y[row] + y.max()

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fill, range(len(x))))
        return out - 1

    assert_in_each_call(f, GRID)


def test_one_function_that_breaks_calls_another(mode):
    def inner(x):
        x *= 2
        return x if x.max() > 30 else -x

    def outer(call, x):
        y = x + 1
        return call(y), y, call(np.ones(3)), call(np.unique(y))

    got = sk.jit(outer)(sk.jit(inner), GRID)
    assert_identical(got, outer(lambda x: inner(x.copy()), GRID))
    filled = sk.jit(lambda x: sk.jit(np.negative)(x * 2, out=np.empty_like(x)) + 1)
    assert_identical(filled(GRID), 1 - GRID * 2)
    with pytest.raises(sk.ValidationError, match="no truth value"):
        sk.jit(outer)(sk.jit(inner, strict=True), GRID)


def test_inplace_and_out_hold_across_a_break(mode):
    def f(u, untouched):
        u[1:] += u[:-1]
        if u.max() > 0:
            np.random.default_rng(0).shuffle(u)
        u.reshape(-1)[0] = -1
        return u, untouched.sum()

    for view in (lambda a: a, lambda a: a.T, lambda a: a[:, ::2]):
        got, wanted = GRID.copy(), GRID.copy()
        given = view(got)
        assert sk.jit(f, inplace=True)(given, np.broadcast_to(X, (2, 6)))[0] is given
        f(view(wanted), X)
        assert_same(got, wanted)
    out = {"y": np.zeros_like(X)}
    branching = sk.jit(lambda x: {"y": x * 2 if x.any() else x})
    assert branching(X, out=out)["y"] is out["y"]
    assert_same(out["y"], X * 2)
    with pytest.raises(sk.ValidationError, match="out="):
        branching(X, out={"y": np.zeros(6)})


def test_ops_and_layouts_go_on_after_a_break(mode):
    def f(x):
        y = np.abs(x) if x.min() < 0 else x
        turned = np.fft.fftshift(np.fft.fftshift(y)).with_layout("HW")
        return sk.Pool2d("max", 2)(y * 2), sk.Pool2d("min", 2)(turned), sk.roll(y, x.argmax(), 1)

    wanted = GRID[1::2, 1::2] * 2, GRID[::2, ::2], GRID
    assert_same(sk.jit(f, layout="HW")(-GRID), wanted)


def test_a_filter_takes_its_footprint_and_its_output_from_the_arguments(mode):
    def f(x, footprint, output):
        sk.ndimage.median_filter(x * 2, footprint=footprint, output=output)
        return output + 1

    given = LARGE[:20], np.eye(3, dtype=bool), np.zeros((20, 600))
    assert_identical(sk.jit(f)(*given), f(*copy.deepcopy(given)))
    assert not given[2].any()


def test_the_switch_has_numpy_take_every_step(monkeypatch, compiles):
    monkeypatch.setenv("SKETCH_DISABLE_JIT", "1")
    f = sk.jit(lambda x: (np.sin(x * 2).sum(0), 1 / x), strict=True)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        got = f(LARGE)
    assert got[0].tobytes() == np.sin(LARGE * 2).sum(0).tobytes() and not compiles
    pooled = sk.jit(lambda x: sk.Pool2d("max", 2)((x * 2)[:, :4]) + 1, layout="HW")
    assert_same(pooled(GRID), GRID[1::2, 1:4:2] * 2 + 1)


def test_a_function_survives_an_interrupt_of_its_kernels(monkeypatch):
    def f(x):
        y = x * 2 + 1
        with contextlib.suppress(KeyboardInterrupt):
            float(y.max())
        return y

    turns, original = itertools.count(), stretches.Stretch.run_kernels

    def interrupted(*given):
        if not next(turns):
            raise KeyboardInterrupt
        return original(*given)

    monkeypatch.setattr(stretches.Stretch, "run_kernels", interrupted)
    assert_same(sk.jit(f)(LARGE), LARGE * 2 + 1)


def test_a_function_that_breaks_pickles_with_its_code_or_not_at_all():
    jitted = sk.jit(written_after_a_read)
    assert_same(pickle.loads(pickle.dumps(jitted))(GRID), jitted(GRID))
    with pytest.raises(sk.ValidationError, match="no truth value"):
        pickle.loads(pickle.dumps(sk.jit(written_after_a_read, strict=True)))(GRID)
    stream = io.TextIOWrapper(io.BufferedWriter(io.BytesIO()))
    stuck = sk.jit(lambda x: x + 1 if x.ndim == 1 or (stream and x.any()) else x)
    stuck(X), stuck(GRID)
    with pytest.raises(sk.SketchError, match="has a break"):
        pickle.dumps(stuck)
