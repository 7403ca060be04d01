"""out=, arrays that mean more than their elements, and NumPy's protocols."""

import collections
import copy
import numbers
import operator
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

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


def assert_as_in_python(function, *arguments):
    """The result is of plain Python's class, and the caller's arguments stay as they are."""
    before = copy.deepcopy(arguments)
    got, wanted = sk.jit(function)(*arguments), function(*copy.deepcopy(arguments))
    for new, old in [(got, wanted), *zip(arguments, before, strict=True)]:
        assert type(new) is type(old) and repr(new) == repr(old)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_matrix_keeps_its_own_rules():
    m = np.matrix(SQUARE)
    for function in (
        lambda a: a * a,
        lambda a: (a + 1).T ** 2,
        lambda a: operator.imul(a, SQUARE),
        lambda a: a - a.max(1),
    ):
        assert_as_in_python(function, m)
    for captured in (
        lambda a: (a + 1) * m,
        lambda a: m * (a + 1),
        lambda a: np.asmatrix(a + 1) ** 2,
    ):
        assert_as_in_python(captured, SQUARE)


def test_labelled_arrays_keep_their_own_rules():
    a, s = xr.DataArray(SQUARE, dims=("y", "x")), pd.Series([*X[:5], np.nan])
    frame, row = pd.DataFrame(SQUARE, columns=[*"abcd"]), pd.Series(X[:4], [*"abcd"])
    shifted = [a.assign_coords(x=np.arange(4) + step) for step in (0, 1)]
    for p, q in [(a, a.T), (a, a[:, 0]), shifted, (s, s[::-1]), (frame, row[::-1]), (SQUARE, a)]:
        assert_as_in_python(lambda p, q: np.abs(p * 2 - q), p, q)
    for function, argument in [
        (lambda p: (p + 1).mean("x"), a),
        (lambda p: p[1:] - p[:-1], s),
        (lambda p: p.std(), s),
        (lambda p: operator.iadd(p, 1), s),
        (lambda p: p * 2 - s, X),
        (lambda p: s[::-1] - p * 2, X),
        (lambda p: pd.DataFrame({"a": p * 2, "b": p > 2}).groupby("b").a.sum(), X),
        (lambda p: p + 1, pd.DataFrame({"a": [1], "b": [0.5]})),
        (lambda p: p + 1, xr.Dataset({"a": ("x", X)})),
    ]:
        assert_as_in_python(function, argument)


def test_a_masked_array_keeps_its_mask():
    masked = np.ma.masked_greater(X, 3)
    for function in (lambda x: x / (x - 1), lambda x: x.mean(), lambda x: np.log(x - 2)):
        with np.errstate(all="ignore"):
            assert_as_in_python(function, masked)
    assert_as_in_python(lambda x: np.ma.masked_less(x * 2, 5).mean() + masked * x, X)
    with pytest.raises(sk.ValidationError, match="is a MaskedArray"):
        sk.jit(lambda x: x * 2).workload(masked)


def test_an_image_or_an_array_without_a_kernel_reaches_the_function():
    image = Image.fromarray(GRID.astype("uint8"))
    assert_same(
        sk.jit(lambda i: np.asarray(i.rotate(180)) + i.size[0])(image), (29 - GRID).astype("u1")
    )
    days = np.array(["2020-01-01", "2020-03-01"], "datetime64[D]")
    for array in (X + 1j, X.astype(np.longdouble), days, X.astype(object)):
        assert_as_in_python(lambda x: np.diff(x) * 2, array)
    assert_as_in_python(lambda x: np.char.upper(x), np.array(["a", "bc"]))


def test_ops_and_layouts_take_the_elements_of_a_labelled_array():
    a = xr.DataArray(GRID - 9, dims=("y", "x"))
    assert_same(sk.jit(lambda p: sk.relu(p + 1))(a), np.maximum(GRID - 8, 0))
    pooled = sk.jit(lambda p: sk.Pool2d("max", 2)(p), layout="HW", strict=True)
    assert_same([pooled(a), pooled.workload(a)(a.values)], [GRID[1::2, 1::2] - 9] * 2)


@pytest.mark.slow
def test_torchs_own_methods_raise_and_its_promotion_is_reported():
    t = pytest.importorskip("torch").from_numpy(SQUARE)
    assert_same(sk.jit(lambda x: x.T * 2 - x.max())(t), SQUARE.T * 2 - SQUARE.max())
    for function in (lambda x: (x + 1).std(), lambda x: x.transpose(0, 1), lambda x: x.max(0)):
        with pytest.raises(sk.ValidationError, match="torch"):
            sk.jit(function)(t)
    with pytest.raises(sk.ValidationError, match="torch"):
        sk.jit(lambda x: (x * 2).var() if x.sum() else x)(t)
    assert_same(sk.jit(lambda x: np.asarray(x).max(0))(t), SQUARE.max(0))
    with pytest.warns(sk.SketchWarning, match="torch"):
        sk.jit(lambda x: x / 2)(t.int())


def test_a_tensor_passes_for_an_array_or_a_scalar():
    def f(x):
        total = x.sum()
        answers = [isinstance(x, np.ndarray), isinstance(x, np.generic), np.isscalar(x),
                   np.isscalar(total), isinstance(total, np.float32),
                   isinstance(total, np.ndarray), isinstance(total, numbers.Real)]  # fmt: skip
        return x[0] * np.array(answers)

    assert_like_python(f, X)


def test_the_branch_for_arrays_is_taken():
    def f(x):
        return np.array([max(each, 3) for each in x]) if isinstance(x, np.ndarray) else x

    assert_like_python(f, X, strict=False)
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

    assert_like_python(f, X, strict=False)
    assert_like_python(lambda x: (x * OptsOut(), x - Doubled(), np.maximum(x, Doubled())), X)


def test_a_type_that_converts_its_operands_gets_arrays():
    class Wrapper(DoubledWithElements):
        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            return ufunc(*map(np.asarray, inputs), **options) * 3

    assert_like_python(lambda x: x + Wrapper(), X, strict=False)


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
        (lambda x: setattr(x, "shape", (2, 3)), ValueError, "no elements"),
        (lambda x: round(x[0]), TypeError, "np.round"),
        (lambda x: [1, 2][x.argmin()], TypeError, "Python integer"),
        (lambda x: f"{x[0]:.2f}", ValueError, "no elements"),
        (lambda x: 1 in x, ValueError, r"\.any\(\)"),
    ],
)
def test_under_strict_an_unsupported_method_or_keyword_is_a_validation_error(misuse, also, words):
    with pytest.raises(sk.ValidationError, match=words) as refusal:
        sk.jit(misuse, strict=True)(X)
    assert isinstance(refusal.value, also)


def test_a_labelled_array_with_a_layout_is_converted_once_in_a_call():
    conversions = []

    class Labelled:
        ndim, labels = 2, ("y", "x")

        def __array__(self, dtype=None, copy=None):
            conversions.append(self)
            return np.ones((2, 3), "float32")

    assert sk.jit(lambda x: x + 1, layout="HW")(Labelled()).tolist() == [[2, 2, 2]] * 2
    assert len(conversions) == 1
