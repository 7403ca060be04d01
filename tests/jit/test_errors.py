"""A function's handlers get NumPy's errors, and none that is only this package's."""

import contextlib
import gc
import operator
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sketch as sk
from sketch import ndimage
from tests.jit.support import GRID, X, assert_same

doubled = sk.jit(lambda x: x * 2)
branching = sk.jit(lambda x: x if x.sum() > 0 else -x)


def by_class(attempt, x):
    try:
        attempt(x)
    except (ValueError, TypeError, AttributeError, IndexError, RuntimeError):
        return -x
    return x


def bare(attempt, x):
    try:
        attempt(x)
    except:  # noqa: E722
        return -x
    return x


def suppressed(attempt, x):
    with contextlib.suppress(Exception):
        attempt(x)
    return x


def replaced(attempt, x):
    try:
        attempt(x)
    except Exception:
        raise KeyError("something else") from None


def replaced_and_caught(attempt, x):
    with contextlib.suppress(KeyError):
        replaced(attempt, x)
    return x


def in_a_thread(attempt, x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(bare, attempt, x).result()


def in_a_generator(attempt, x):
    return next(bare(attempt, each) for each in [x])


def in_an_inner_function(attempt, x):
    return sk.jit(lambda y: bare(attempt, y))(x)


def finally_returns(attempt, x):
    # From text, since Python 3.14 warns of this when it compiles the file.
    namespace, source = {}, "def f(attempt, x):\n try: attempt(x)\n finally: return x"
    with warnings.catch_warnings(action="ignore"):
        exec(source, namespace)
    return namespace["f"](attempt, x)


HANDLERS = [by_class, bare, suppressed, replaced, replaced_and_caught, in_a_thread, in_a_generator,
            in_an_inner_function, finally_returns]  # fmt: skip

# Each works on GRID in plain Python, or fails only for some elements.
OURS_ALONE = {
    "float": lambda x: float(x.max()),
    "int": lambda x: int(x[0, 1]),
    "truth": lambda x: 1 if x.sum() > 0 else 2,
    "in": lambda x: 3 in x,
    "range": lambda x: range(x.argmax()),
    "format": lambda x: f"{x.mean():.2f}",
    "hash": lambda x: {1: 10}.get(x.max()),
    "round": lambda x: round(x.mean()),
    "asarray": np.asarray,
    "array of rows": lambda x: np.array([x[0], x[1]]),
    "method": lambda x: x.tolist(),
    "function": np.unique,
    "function that rejects most data": lambda x: np.linalg.cholesky(x @ x.T + np.eye(4)),
    "selection": lambda x: x[x > 3].cumsum(),
    "length of a selection": lambda x: len(x[x > 3]),
    "as many values as the mask has": lambda x: operator.setitem(x * 1, x < 3, [1, 2, 3]),
    "computed shape": lambda x: x.reshape(x.argmax() + 1),
    "index of a plain array": lambda x: np.arange(30)[x.argmax()],
    "element of a plain array": lambda x: operator.setitem(np.zeros(2), 0, x.sum()),
    "type": lambda x: x.astype("complex64"),
    "write to a computed row": lambda x: operator.iadd((x * 1)[x[:, 0].argmax()], 1),
    "write to an einsum": lambda x: operator.iadd(np.einsum("ii->i", x[:, :4] * 1), 1),
    "filter into a plain array": lambda x: ndimage.median_filter(x, 3, output=np.empty_like(GRID)),
    "inner jit function": branching,
}

# These need no break, since their calls are intercepted.
FUSED = ("asarray", "array of rows", "index of a plain array", "element of a plain array",
         "filter into a plain array")  # fmt: skip


def assert_raised_again(function, *arrays):
    jitted = sk.jit(function, strict=True)
    for _ in range(2):
        with pytest.raises(sk.SketchError):
            jitted(*arrays)


@pytest.mark.parametrize("name", OURS_ALONE)
def test_no_handler_runs_for_what_has_no_kernel(name):
    attempt = OURS_ALONE[name]
    assert by_class(attempt, GRID) is GRID
    assert_same(sk.jit(lambda x: by_class(attempt, x))(GRID), GRID)
    if name not in FUSED:
        assert_raised_again(lambda x: by_class(attempt, x), GRID)


@pytest.mark.parametrize("handler", HANDLERS)
@pytest.mark.parametrize(
    "attempt", [lambda x: float(x.max()), sk.Pool2d("max", 99)], ids=["float", "op"]
)
def test_no_way_of_swallowing_hides_it(handler, attempt):
    assert_raised_again(lambda x: handler(attempt, x), GRID)


@pytest.mark.parametrize("handler", [x for x in HANDLERS if x is not in_a_thread])
def test_nor_does_a_handler_get_the_error_of_an_op(handler):
    with pytest.raises(sk.ValidationError, match="Pool2d"):
        sk.jit(lambda x: handler(sk.Pool2d("max", 99), x), layout="HW")(GRID)


def test_a_refusal_shows_the_functions_own_line():
    with pytest.raises(sk.ValidationError, match="no elements while") as caught:
        sk.jit(lambda x: by_class(lambda x: float(x.max()), x), strict=True)(X)
    assert "by_class" in [entry.name for entry in caught.traceback]


def test_a_function_inside_a_bare_sketch_is_held_to_the_same():
    x = sk.WorkloadSketch().input(6, "float32")
    with pytest.raises(sk.ValidationError, match="no elements while"):
        sk.jit(lambda x: bare(lambda x: float(x.max()), x))(x)


def test_asking_numpy_writes_to_none_of_the_users_arrays():
    total = np.zeros(6)
    for attempt in (lambda x: operator.iadd(total, x), lambda x: np.copyto(total, x)):
        assert_raised_again(lambda x, attempt=attempt: bare(attempt, x), X)
    assert not total.any()


NUMPYS_TOO = {
    "broadcast": lambda x: x + x.T,
    "reflected": lambda x: np.ones(5) * x,
    "ufunc": lambda x: np.maximum(x, x[:, :2]),
    "axis": lambda x: x.sum(axis=2),
    "axis of a function": lambda x: np.cumsum(x, 5),
    "reshape": lambda x: x.reshape(5, -1),
    "matmul": lambda x: x @ x,
    "join": lambda x: np.concatenate([x, x.T]),
    "empty": lambda x: x[:0].max(),
    "index": lambda x: x[9],
    "too many indices": lambda x: x[0, 0, 0],
    "mask": lambda x: x[x[0] > 0],
    "assignment": lambda x: operator.setitem(x * 1, 0, x[:, 0]),
    "type": lambda x: x << 1,
    "negative mask": lambda x: -(x > 0),
    "overflow": lambda x: x.astype("uint8") + 300,
    "keyword": lambda x: x.sum(colour=1),
    "attribute": lambda x: x.numpy(),
    "length": lambda x: len(x.sum()),
    "truth of many": lambda x: bool(x > 0),
    "float of many": float,
    "+= of a wider type": lambda x: operator.iadd(x.astype("uint8"), 0.5),
    "/= of integers": lambda x: operator.itruediv(x.astype("int32"), 2),
    "+= of a larger shape": lambda x: operator.iadd(x[0] * 1, x),
    "+= on a broadcast": lambda x: operator.iadd(np.broadcast_to(x, (2, 4, 6))[0], 1),
    "@= of another shape": lambda x: operator.imatmul(x * 1, x.T),
    "out=": lambda x: np.add(x, 1, out=x.astype("int32")),
    "filter": lambda x: ndimage.uniform_filter(x, 3, mode="sideways"),
    "filter of a constant": lambda x: ndimage.uniform_filter(GRID, 3, mode="sideways"),
}


# Python itself raises these, and no step is validated for them.
NOT_STEPS = ("attribute", "float of many", "length", "truth of many")


def class_raised(attempt, x):
    try:
        attempt(x)
    except Exception as error:
        return type(error)
    return None


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("name", NUMPYS_TOO)
def test_an_error_of_numpys_is_the_functions_to_catch_with_numpys_class(name, strict):
    attempt, seen = NUMPYS_TOO[name], []
    wanted = class_raised(attempt, GRID)
    assert wanted is not None

    def f(x):
        seen.append(class_raised(attempt, x))
        return -x

    assert_same(sk.jit(f, strict=strict)(GRID), -GRID)
    assert seen == [wanted]


@pytest.mark.parametrize("name", NUMPYS_TOO)
def test_uncaught_it_is_of_numpys_class_and_ours(name):
    attempt = NUMPYS_TOO[name]
    wanted = class_raised(attempt, GRID)
    with pytest.raises(wanted) as caught:
        sk.jit(attempt)(GRID)
    assert isinstance(caught.value, sk.SketchError) or name in NOT_STEPS
    twin = pickle.loads(pickle.dumps(caught.value))
    assert (type(twin), str(twin)) == (type(caught.value), str(caught.value))


def test_a_caller_catches_numpys_error_from_an_inner_function():
    inner = sk.jit(lambda x: x + x.T)
    assert_same(sk.jit(lambda x: by_class(inner, doubled(x)))(GRID), -2 * GRID)


def test_questions_are_not_refusals():
    def f(x):
        pool, s = sk.Pool2d("max", 99), sk.WorkloadSketch()
        assert not sk.is_supported_op(pool, x) and not s.validate_op(pool, x.info)
        assert not s.validate_op(sk.tanh, x)
        assert not hasattr(x, "__name__") and "shape" in dir(x)
        assert not hasattr(x, "toarray") and not np.iterable(x.sum())
        return -x

    assert_same(sk.jit(f)(GRID), -GRID)


def test_the_functions_own_errors_are_left_alone():
    def invalid(x):
        raise sk.ValidationError("of the function's own")

    assert_same(sk.jit(lambda x: by_class(invalid, x))(GRID), -GRID)
    with pytest.raises(ZeroDivisionError):
        sk.jit(lambda x: x * (1 / 0))(X)


def test_caught_errors_keep_nothing_alive():
    made = []

    def f(x):
        made.append(weakref.ref(table := np.ones(5)))
        return by_class(lambda x: x + table, x)

    jitted = sk.jit(f)
    jitted(GRID)
    gc.collect()
    assert made[0]() is None


def test_a_failing_step_gives_its_line_once_however_the_call_is_served():
    def pick(x, at, gain):
        return x[at] * gain

    jitted, x, line = sk.jit(pick), np.arange(4.0), pick.__code__.co_firstlineno + 1
    for gain in (1.5, 1.5, 2.5, 3.5, 4.5):
        with pytest.raises(IndexError) as caught:
            jitted(x, np.array([9]), gain)
        assert caught.value.__notes__ == [f"The step that failed is at {__file__}, line {line}."]
