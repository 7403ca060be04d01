"""In-place operators, assignment and out=, with NumPy's aliasing."""

import copy
import operator
import pickle
import warnings

import numpy as np
import pytest

import sketch as sk
from tests.jit.support import GRID, X, assert_like_python, assert_same

CUBE = np.arange(60, dtype="int32").reshape(3, 4, 5)


def test_every_operator_is_seen_through_another_name_and_a_view():
    def f(x):
        seen = []
        for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift",
                     "rshift"):  # fmt: skip
            total = other = x + 1
            tail = total[1:]
            assert getattr(operator, f"i{name}")(total, 2) is other
            seen += [other[0], tail[0]]
        square = whole = x[:, :3, 0] * 1.0
        square @= square
        square /= 4
        return [*seen, whole]

    assert_like_python(f, CUBE)


def test_the_target_keeps_its_type():
    def f(x, small):
        x += np.full(6, 0.1)
        small *= np.int64([100] * 6).astype("int16")
        small[:2] = x[:2] * 2
        small[2] = 7.9
        return x, small

    assert_like_python(f, X, X.astype("int8"))


def test_what_numpy_copies_is_not_shared():
    def f(x):
        copies = [x.copy(), np.copy(x), x.flatten(), x.astype(x.dtype), +x, x[[0, 1]], x[1, 2],
                  x.T.reshape(-1), x[:, ::2].ravel(), x[np.array(1)], copy.copy(x),
                  copy.deepcopy(x), x.clip(None, 99), np.pad(x, 0), np.concatenate([x]),
                  x.sum(()), x.take(0, 0), x[:, [2, 1]].reshape(-1)]  # fmt: skip
        views = [x.astype(x.dtype, copy=False), x.ravel(), x[1, 2, ...], x[:, ::2].reshape(-1),
                 x.T.reshape(-1, order="F"), np.broadcast_to(x, (2, 4, 6)), x.mT, *x,
                 np.moveaxis(x, 0, 1), np.flip(x), x[None].squeeze()]  # fmt: skip
        x += 1
        return [x, np.concatenate([np.ravel(each) for each in copies + views])]

    assert_like_python(f, GRID)


MAKERS = [
    lambda x: x.T * 2,
    lambda x: x.T + x.T.copy(),
    lambda x: x.T + np.ones(x.shape, x.dtype).T,
    lambda x: x.T.astype("int64"),
    lambda x: x.copy("F"),
    lambda x: x.T.max(0),
    lambda x: x[:, [1, 0]],
    lambda x: np.concatenate([x.T, x.T], 1),
    lambda x: np.zeros_like(x.T),
    lambda x: np.pad(x.T, 1),
    lambda x: np.pad(x.T[::2], 1),
]


def test_a_reshape_is_a_view_just_where_numpys_memory_order_allows():
    def f(x):
        made = [make(x) for make in MAKERS for _ in "CF"]
        for array, order in zip(made, "CF" * len(MAKERS), strict=True):
            array.reshape(-1, order=order)[...] = 0
        return np.stack([array.max() for array in made])

    assert_like_python(f, CUBE)


def test_a_scalar_is_rebound_and_a_0d_array_is_changed():
    def f(x, level):
        total = before = x.max()
        total += np.float64(1)
        alias = level
        level += 1
        padded = twin = np.pad(before, 1)
        padded += 1
        return total, before, alias, twin

    assert_like_python(f, X, np.array(2.0))


KEYS = [
    1, (1, 2, 3), (..., 0), (None, ..., None), slice(None, None, -1), slice(5, 1), (),
    (slice(None), slice(3, 0, -2), slice(-100, 100, 3)), (0, None, slice(1, None)), [2, 0, -1],
    (..., np.array([[0, 1], [4, 4]])), (1, slice(None), [0, 2]), (slice(None), 1, [0, 2]),
    np.array([True, False, True]), (slice(None), []), (slice(1, -1),) * 3,
]  # fmt: skip


@pytest.mark.parametrize("keys", [KEYS[:8], KEYS[8:]])
def test_assignment_by_every_kind_of_index(keys):
    def f(x):
        results = [x.copy() for _ in range(3)]
        for key in keys:
            results[0][key] = -x[key]
            results[1][key] = keys.index(key) if type(key) is int else 2.5
            results[2][key] += x[key]
        return results

    assert_like_python(f, CUBE)


def test_assignment_along_an_axis_too_long_for_a_table():
    def f(x):
        x[1::3] = x[2::3] * 2
        x[-1:5:-7] = 0
        x[70_000] = -1
        return x

    assert_like_python(f, np.arange(70_002, dtype="int32"))


def test_a_long_chain_of_views_and_a_recurrence_by_rows():
    def f(x):
        view = x
        for _ in range(1500):
            view = view[:]
        for row in range(1, len(x)):
            x[row] += x[row - 1] * 2
        view[0] = 1
        return view

    assert_like_python(f, GRID)


def test_a_loop_of_assignments_writes_each_element_once():
    def f(x):
        y = np.empty_like(x)
        for row in range(len(x)):
            y[row] = x[row] * 2
        return y

    x = np.ones((40, 100), "float32")
    assert sum(kernel.bytes_moved for kernel in sk.jit(f).workload(x).kernels) <= 2.1 * x.nbytes


def test_assignment_through_masks():
    fixed = GRID % 3 == 0

    def f(x, colour):
        y = x - 10
        y[y < 0] = -y[y < 0]
        mask = y > 5
        y[mask] *= 2
        chosen = y[mask]
        y[mask] = 0
        chosen += x[mask]
        y[mask] = np.where(chosen > 30, np.sqrt(chosen), chosen.clip(0, 20))
        y[fixed] -= 1
        y[:, x[0] > 2] += x[:, :1]
        colour[colour[..., 0] > 20] = [1, 2, 3, 4, 5]
        colour[colour[..., 1] < 9, -1] //= 2
        colour[0, :, colour[1, 0] > 21] = np.arange(4)
        return y, colour

    assert_like_python(f, GRID, CUBE)


def test_out_and_its_kin():
    def f(x):
        y, wide = np.empty_like(x), np.zeros_like(x, "float64", shape=(2, 4, 6))
        assert np.multiply(x, 2, out=y) is y
        np.add(y[1:], y[:-1], y[1:])
        np.divide(1, x, out=wide[0], where=x > 0)
        np.subtract(np.ones(6), 3, out=wide[1])
        np.clip(y, 5, 50, y)
        y.clip(max=40, out=y)
        np.max(x, axis=0, out=y[0])
        whole, part = np.zeros_like(x, "int16"), x.copy()
        np.divmod(x, 4, out=(whole, part), casting="unsafe")
        np.copyto(part, -1, where=x > 20)
        y[-1].fill(3)
        return y, wide, whole, part

    assert_like_python(f, GRID)


@pytest.mark.parametrize(
    ("other", "words"),
    [(0.5, "float64 cannot be stored in uint8"), (np.ones((2, 6), "u1"), "shape")],
)
def test_what_numpy_refuses_raises_as_it_does(other, words):
    def f(x):
        y = x * 2
        y += other
        return y

    x = X.astype("uint8")
    with pytest.raises((TypeError, ValueError)) as numpys:
        f(x)
    with pytest.raises(numpys.type, match=rf"{words}.*write x = x \+ y"):
        sk.jit(f)(x)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda x: x[x > 0], r"x\[mask\] has a length that depends"),
        (lambda x: x[x > 0].cumsum(), "np.where"),
        (lambda x: np.sort(x[x > 0]), "np.where"),
        (lambda x: x + x[x > 0], "cannot be paired"),
        (lambda x: x.__setitem__(x > 0, x[x > 1]), "the same mask"),
        (lambda x: x.__setitem__(x > 0, np.ones(6)), "cannot be paired"),
        (lambda x: x.__setitem__(x[:2] > 0, 1), "cannot index axes"),
        (lambda x: x.__setitem__(slice(2), x), "does not broadcast"),
        (lambda x: x.astype("uint8").__setitem__(0, 300), "does not fit uint8"),
        (lambda x: np.broadcast_to(x, (2, 6))[0].__setitem__(0, 1), "read-only"),
        (lambda x: np.add(x, 1, out=x.astype("int32")), "cannot be stored in int32"),
        (lambda x: np.sum(x[None], 0, out=x.astype("float64")), "cannot be stored"),
        (lambda x: operator.iadd(GRID[0], x), "np.zeros_like"),
        (lambda x: GRID.__setitem__(..., x), "np.zeros_like"),
    ],
)
def test_what_is_not_one_graph_names_the_way_out(misuse, words):
    with pytest.raises(sk.ValidationError, match=words):
        sk.jit(misuse, strict=True)(X)


def test_tensors_of_a_bare_sketch_stay_values():
    s = sk.WorkloadSketch()
    y = alias = s.input(6, "float32") * 2
    y += 1
    s.output(alias)
    s.output(sk.jit(doubled_and_shifted)(alias))
    assert_same(s.compile()(X), (X * 2, doubled_and_shifted(X * 2)))


def doubled_and_shifted(x):
    x *= 2
    x[1:] = x[:-1]
    return x


def relax(u, rate):
    u[1:-1] += rate * (u[2:] + u[:-2])


def test_a_lost_change_to_an_argument_warns_once():
    def f(x):
        relax(x, 1)
        return x.sum()

    compiled, x = sk.jit(f), X.copy()
    with pytest.warns(sk.SketchWarning, match="'x'.*inplace=True") as heard:
        results = [compiled(x), compiled(x[1:]), compiled(x)]
    assert len(heard) == 1
    assert_same([x, results[2]], [X, f(X.copy())])
    with pytest.warns(sk.SketchWarning, match="inplace=True"):
        assert sk.jit(relax)(x, 1) is None


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a.T, lambda a: a[::2, ::-1]])
def test_inplace_writes_the_callers_arrays(view):
    def f(state, extra):
        relax(state["u"], 0.5)
        state["u"].reshape(-1)[0] = -1
        extra *= 2
        return extra + 1, extra

    (u, extra), (wanted_u, wanted_extra) = [(GRID.copy(), X.copy()) for _ in range(2)]
    compiled = sk.jit(f, inplace=True)
    for _ in range(2):
        got, wanted = compiled({"u": view(u)}, extra), f({"u": view(wanted_u)}, wanted_extra)
        assert got[1] is extra
        assert_same([*got, u], [*wanted, wanted_u])
    assert pickle.loads(pickle.dumps(sk.jit(relax, inplace=True)))(u, 1) is None
    relax(wanted_u, 1)
    assert_same(u, wanted_u)


def test_inplace_refuses_what_it_cannot_write_before_writing_anything():
    def f(a, b):
        a += 1
        b += a

    compiled, x, frozen = sk.jit(f, inplace=True), X.copy(), X.copy()
    frozen.flags.writeable = False
    with pytest.raises(sk.ValidationError, match="'b' is changed in place, but is read-only"):
        compiled(x, frozen)
    with pytest.raises(sk.ValidationError, match="shares memory"):
        compiled(x, x[::-1])
    with pytest.raises(sk.ValidationError, match="captures"):
        sk.jit(lambda a: f(a, x + a), inplace=True)(x)
    assert_same(x, X)
    compiled(x[::2], x[1::2])
    assert x.tolist() == [2, 4, 4, 8, 6, 12]


def test_a_jit_function_inside_another_changes_what_it_would_outside():
    on_a_copy, in_place = sk.jit(doubled_and_shifted), sk.jit(doubled_and_shifted, inplace=True)

    def f(x):
        first, second = x + 1, x + 2
        return on_a_copy(first), first, in_place(second[1:]), second

    assert_like_python(f, X)


def test_an_inner_jit_function_neither_shares_a_captured_array_nor_changes_a_scalar():
    weights = X.copy()
    inner = sk.jit(lambda x: (x + 1, weights))

    def f(x):
        shifted, doubled = inner(x)
        doubled *= 2
        return shifted * doubled + sk.jit(lambda s: operator.iadd(s, 1) * s * x)(x.max())

    assert_same([sk.jit(f)(X), weights], [(X + 1) * X * 2 + 42 * X, X])


def test_changes_to_a_list_or_dict_argument_reach_the_caller(compiles):
    def step(state, history):
        state["n"] += 1
        history.append(state["n"])
        return state["x"] * state["n"]

    compiled, state, history = sk.jit(step), {"x": X, "n": 0}, []
    for n in range(1, 6):
        assert_same(compiled(state, history), X * n)
    assert state["x"] is X
    assert history == [1, 2, 3, 4, 5]
    assert len(compiles) == 2


def test_a_tensor_reaches_the_callers_dict_as_an_array():
    def f(x, memo):
        memo["last"] = x + memo.get("last", 0)
        return memo["last"]

    memo, compiled = {}, sk.jit(f)
    assert_same([compiled(X, memo), compiled(X, memo)], [X, X * 2])
    assert type(memo["last"]) is np.ndarray
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(sk.jit(lambda x, m: m.update(y=x * 2) or m)(X, memo)["y"], X * 2)


def test_assignment_pickles_and_runs_over_chunks():
    import dask.array as da

    def f(x):
        x[1:-1, ::2] += x[:-2, 1::2]
        x[x > 20] = 0
        return x

    compiled = sk.jit(f)
    assert_same(pickle.loads(pickle.dumps(compiled.workload(GRID)))(GRID), f(GRID.copy()))
    lazy = da.from_array(GRID, chunks=(3, 4))
    assert_same(sk.dask.apply(compiled, lazy).compute(), f(GRID.copy()))
    with pytest.raises(sk.ValidationError, match="in place"):
        sk.dask.apply(sk.jit(f, inplace=True), lazy)
