"""out=, arrays that mean more than their elements, and NumPy's protocols."""

import collections
import numbers
import operator
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import sketch as sk
from tests.jit.support import GRID, X, assert_like_python, assert_same

Pair = collections.namedtuple("Pair", "high low")
SQUARE = GRID[:, :4].copy()


@pytest.fixture(autouse=True)
def unexpected_warnings_fail():
    with warnings.catch_warnings():
        warnings.simplefilter("error", sk.SketchWarning)
        yield


def test_out_dicts_go_by_key_at_any_depth():
    f = sk.jit(lambda x: [{"high": x + 1, "n": 2, "low": x - 1}, Pair(x + 2, x - 2)])
    out = [{name: np.zeros_like(X) for name in ("low", "high")} for _ in range(2)]
    first, second = f(X, out=out)
    assert first["low"] is out[0]["low"] and second.high is out[1]["high"]
    assert_same([each for part in out for each in part.values()], [X - 1, X + 1, X - 2, X + 2])


def test_out_may_have_the_names_of_the_outputs():
    out = {"b": np.zeros_like(X), "a.p": np.zeros_like(X)}
    sk.jit(lambda x: {"a": {"p": x + 1}, "b": x * 3})(X, out=out)
    assert_same([*out.values()], [X * 3, X + 1])


def test_a_functions_own_out_is_an_argument_like_any_other():
    def f(x, out=None):
        return np.add(x, 1, out=out)

    out = np.zeros_like(X)
    with pytest.warns(sk.SketchWarning, match="'out'.*inplace=True"):
        sk.jit(f)(X, out=out)
    assert sk.jit(f, inplace=True)(X, out=out) is out
    assert_same(out, X + 1)


def test_out_with_other_keys_is_refused_before_anything_is_written():
    out = {"low": np.zeros_like(X), "top": np.zeros_like(X)}
    with pytest.raises(sk.ValidationError, match="'high' is missing, 'top' is unknown"):
        sk.jit(lambda x: {"high": x + 1, "low": x - 1})(X, out=out)
    assert not out["low"].any()


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_is_right_refused_or_reported():
    m = np.matrix(SQUARE)
    assert_like_python(lambda a: (np.multiply(a + 1, a) * 2 - a @ a.T, a.sum()), m)
    for product in (lambda a: a * a, lambda a: (a + 1).T ** 2, lambda a: operator.imul(+a, SQUARE)):
        f = sk.jit(product)
        f(SQUARE)
        with pytest.raises(sk.ValidationError, match="matrix product"):
            f(m)
    for captured in (lambda a: a * m, lambda a: m * a):
        with pytest.raises(sk.ValidationError, match="matrix product"):
            sk.jit(captured)(SQUARE)
    with pytest.warns(sk.SketchWarning, match="two axes"):
        sk.jit(lambda a: a - a.max(1))(m)


def test_labelled_arrays_are_quiet_only_where_labels_cannot_matter():
    a, s = xr.DataArray(SQUARE, dims=("y", "x")), pd.Series(X)
    difference = sk.jit(lambda p, q: np.abs(p * 2 - q))
    frame, row = pd.DataFrame(SQUARE, columns=[*"abcd"]), pd.Series(X[:4], [*"abcd"])
    for p, q in [(a, a), (a, a[0]), (a, SQUARE), (s, s), (frame, row)]:
        assert_same(difference(p, q), np.abs(p * 2 - q))
    shifted = [a.assign_coords(x=np.arange(4) + step) for step in (0, 1)]
    for p, q in [(a, a.T), (a, a[:, 0]), shifted, (s, s[::-1]), (frame, row[::-1])]:
        with pytest.warns(sk.SketchWarning, match="different labels.*to_numpy"):
            difference(p, q)
    for function, argument in [
        (lambda p: p - p.T, a),
        (lambda p: (p + 1).mean(), a),
        (lambda p: p[1:] - p[:-1], s),
        (lambda p: p.std(), s),
        (lambda p: p - s, s),
        (lambda p: 1 // p, s.astype(int)),
    ]:
        with pytest.warns(sk.SketchWarning, match="label"):
            sk.jit(function)(argument)


def test_a_masked_array_reports_what_it_would_mask():
    whole = np.ma.array(X)
    assert_same(sk.jit(lambda x: x * x)(whole), X * X)
    for function in (lambda x: x / x, lambda x: x * 2):
        with pytest.warns(sk.SketchWarning, match="masks invalid"):
            sk.jit(function)(whole)
    with pytest.raises(sk.ValidationError, match="masked elements"):
        sk.jit(lambda x: x * 2)(da.ma.masked_greater(da.from_array(X), 3))


def test_a_frame_of_several_types_is_reported_and_a_dataset_refused():
    with pytest.warns(sk.SketchWarning, match="several types"):
        sk.jit(lambda x: x + 1)(pd.DataFrame({"a": [1], "b": [0.5]}))
    with pytest.raises(sk.ValidationError, match="not one array"):
        sk.jit(lambda x: x + 1)(xr.Dataset({"a": ("x", X)}))


@pytest.mark.slow
def test_torchs_own_methods_and_promotion_are_reported():
    t = pytest.importorskip("torch").from_numpy(SQUARE)
    assert_same(sk.jit(lambda x: x.T * 2 - x.max())(t), SQUARE.T * 2 - SQUARE.max())
    for function, argument in [
        (lambda x: (x + 1).std(), t),
        (lambda x: x.transpose(0, 1), t),
        (lambda x: x / 2, t.int()),
    ]:
        with pytest.warns(sk.SketchWarning, match="torch"):
            sk.jit(function)(argument)


def test_a_tensor_passes_for_an_array_or_a_scalar():
    def f(x):
        total = x.sum()
        answers = [isinstance(x, np.ndarray), isinstance(x, np.generic), np.isscalar(x),
                   np.isscalar(total), isinstance(total, np.float32),
                   isinstance(total, np.ndarray), isinstance(total, numbers.Real)]  # fmt: skip
        return x[0] * np.array(answers)

    assert_like_python(f, X)


def test_a_branch_for_arrays_that_cannot_be_traced_is_refused():
    def f(x):
        return np.array([max(each, 3) for each in x]) if isinstance(x, np.ndarray) else x.clip(3)

    with pytest.raises(sk.ValidationError, match="no truth value"):
        sk.jit(f)(X)
    assert_same(sk.jit(lambda x: x + isinstance(x, sk.Tensor))(X), X + 1)


def test_a_list_that_holds_itself_is_refused():
    parts = [X]
    parts.append(parts)
    with pytest.raises(sk.ValidationError, match="holds itself"):
        sk.jit(lambda parts: parts[0] + 1)(parts)


def test_a_captured_dask_array_may_stand_on_either_side():
    lazy = da.from_array(X, chunks=4)
    assert_like_python(lambda x: lazy * x - x / lazy, X)


def test_a_dask_argument_is_computed_once_a_call():
    reads = []
    lazy = da.from_array(X, chunks=6).map_blocks(lambda b: (reads.append(1), b)[1], meta=X[:0])
    f = sk.jit(lambda parts: {"y": parts[0] + 1})
    for count in (1, 2):
        assert_same(f([lazy], out={"y": np.empty_like(X)})["y"], X + 1)
        assert len(reads) == count


class OptsOut:
    __array_ufunc__ = None

    def __rmul__(self, other):
        return other * 1000

    def __gt__(self, other):
        return other < 3


class Outranks:
    __array_priority__ = 10

    def __rmatmul__(self, other):
        return other[::-1]


class Doubled(np.lib.mixins.NDArrayOperatorsMixin):
    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        return ufunc(*[2 if each is self else each for each in inputs], **options)

    def __array_function__(self, function, types, arguments, options):
        return function(*[2 if each is self else each for each in arguments], **options)


class DoubledWithElements(Doubled):
    def __array__(self, dtype=None, copy=None):
        return np.ones(6)


def test_other_types_have_their_say():
    def f(x):
        results = [x * OptsOut(), x < OptsOut(), x @ Outranks()]
        for two in (Doubled(), DoubledWithElements()):
            results += [x - two, two - x, np.maximum(x, two), np.where(x > 3, x, two), x == two]
        return results

    assert_like_python(f, X)


def test_a_type_that_cannot_take_a_tensor_counts_as_its_elements_with_a_warning():
    class Wrapper(DoubledWithElements):
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return ufunc(*map(np.asarray, inputs), **options)

    with pytest.warns(sk.SketchWarning, match="Wrapper has rules of its own"):
        assert_same(sk.jit(lambda x: x + Wrapper())(X), X + np.ones(6))


def test_keywords_that_numpy_programs_use():
    def f(x, n):
        return [x.var(dtype="float64"), np.std(x, 0, "float64", None, 1), np.round(x * 7, -1),
                n.round(-1), np.sum(x, out=None), np.full_like(x, x[2]), np.copy(x, order="C"),
                x * x.itemsize]  # fmt: skip

    assert_like_python(f, X, np.uint8([4, 15, 25, 254, 255]))


@pytest.mark.parametrize(
    ("misuse", "also", "words"),
    [
        (lambda x: x.tolist(), AttributeError, "Tensor.tolist is not supported"),
        (lambda x: x.var(unbiased=True), TypeError, "Tensor.var: .*'unbiased'"),
        (lambda x: x.sum(dim=1), TypeError, "Tensor.sum: .*'dim'"),
        (lambda x: x.astype("i4", casting="safe"), TypeError, "astype: casting='safe'"),
        (lambda x: x.reshape(6, copy=False), ValueError, "copy=False"),
        (lambda x: x.swapaxes(0), TypeError, "Tensor.swapaxes: missing"),
        (lambda x: np.cov(x, fweights=x), TypeError, "numpy.cov: .*'fweights'"),
        (lambda x: np.einsum("i", x, order="C"), TypeError, "'order'"),
        (lambda x: np.concatenate([x], out=x), TypeError, "concatenate: out="),
        (lambda x: setattr(x, "shape", (2, 3)), AttributeError, "reshape"),
        (lambda x: round(x[0]), TypeError, "np.round"),
        (lambda x: [1, 2][x[0]], TypeError, "Python integer"),
        (lambda x: f"{x[0]:.2f}", ValueError, "no elements"),
        (lambda x: 1 in x, ValueError, r"\.any\(\)"),
    ],
)
def test_an_unsupported_method_or_keyword_is_a_validation_error(misuse, also, words):
    with pytest.raises(sk.ValidationError, match=words) as refusal:
        sk.jit(misuse)(X)
    assert isinstance(refusal.value, also)
