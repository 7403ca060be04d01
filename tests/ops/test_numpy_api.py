"""Tensors follow NumPy: in their types, their indexing and the functions that work on them."""

import itertools
import operator

import numpy as np
import pytest

import sketch as sk
from tests.fuzz.graphs import TYPES
from tests.ops.support import assert_like_numpy, normal, run_all

UFUNCS = [name for name in sk.__all__ if isinstance(getattr(np, name, None), np.ufunc)]
NUMBERS = [
    True,
    1,
    -1,
    300,
    2**63,
    2**70,
    0.5,
    1e300,
    np.float32(2),
    np.int8(2),
    np.array(2.0),
    [1],
]
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor",
             "lshift", "rshift", "lt", "le", "eq", "ne", "gt", "ge"]  # fmt: skip


def assert_same_type(on_tensors, on_arrays, *operands):
    """Operands that name a type become a tensor, or an array, of it."""
    sketch = sk.WorkloadSketch()
    tensors = [sketch.input(1, each) if isinstance(each, str) else each for each in operands]
    arrays = [np.ones(1, each) if isinstance(each, str) else each for each in operands]
    try:
        with np.errstate(all="ignore"):
            expected = on_arrays(*arrays).dtype
    except (TypeError, ValueError, OverflowError):
        with pytest.raises(sk.ValidationError):
            on_tensors(*tensors)
    else:
        assert on_tensors(*tensors).dtype == expected, operands


@pytest.mark.parametrize("name", UFUNCS)
def test_types_of_ufunc(name):
    ufunc = getattr(np, name)
    for types in itertools.product(TYPES, repeat=ufunc.nin):
        assert_same_type(ufunc, ufunc, *types)


@pytest.mark.parametrize("name", OPERATORS)
def test_types_of_operator_with_numbers(name):
    function = getattr(operator, name)
    for dtype, number in itertools.product(TYPES, [2, *NUMBERS]):
        # In NumPy 2.0, ** by a typed 2 takes a shortcut that forgets to promote.
        is_typed_power = name == "pow" and hasattr(number, "dtype")
        assert_same_type(function, np.power if is_typed_power else function, dtype, number)
        assert_same_type(function, function, number, dtype)


def test_types_of_functions():
    for first, second in itertools.product(TYPES, [*TYPES, 1, 0.5, True]):
        assert_same_type(sk.where, np.where, "bool", first, second)
        assert_same_type(sk.clip, np.clip, first, second, None)
    for name, dtype in itertools.product(["sum", "mean", "max", "min", "var", "any"], TYPES):
        assert_same_type(getattr(np, name), getattr(np, name), dtype)


def test_integers_compare_exactly(outputs_of):
    signed = np.array([-(2**63), -1, 0, 2**63 - 1, 2**53 + 1])
    unsigned = np.array([2**63, 2**64 - 1, 0, 2**63, 2**53], "uint64")
    comparisons = [getattr(operator, name) for name in OPERATORS[-6:]]

    def compare(a, b):
        pairs = [(a, b), (b, a), (b, -1), (2**63, a), (a.astype("int8"), 300), (-(2**70), a)]
        return [holds(*pair) for holds in comparisons for pair in pairs]

    assert_like_numpy(compare, signed, unsigned, outputs_of=outputs_of)


def test_arithmetic_on_masks():
    a, b = np.array([0, 0, 1, 1], bool), np.array([0, 1, 0, 1], bool)
    assert_like_numpy(lambda a, b: [a + b, a * b, abs(a), ~a, a ^ b, a**2, a / b, a @ b], a, b)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_simple_powers_give_numpys_bits(dtype):
    x = np.concatenate([normal(60, dtype), np.array([np.inf, -np.inf, np.nan, 0], dtype)])
    assert_like_numpy(lambda x: [x**2, x**0.5, x**-1, x**1, x**0], x)


def test_clip_ignores_a_bound_beyond_the_type():
    x = np.array([0, 7, 255], "uint8")
    # NumPy 2.0 refuses such bounds, so it cannot give the answers, and has no `min=`.
    low = {"a_min": 3, "a_max": None} if np.__version__.startswith("2.0.") else {"min": 3}
    results = run_all(lambda x: [np.clip(x, -5, 300), x.clip(-5, 9), np.clip(x, **low)], x)
    np.testing.assert_array_equal(results, np.uint8([x, [0, 7, 9], [3, 7, 255]]), strict=True)


KEYS = [
    1, -1, (1, 2, 3), (..., 0), (None, ..., None), slice(None, None, -1), slice(5, 1), (),
    (slice(None), slice(3, 0, -2), slice(-100, 100, 3)), (0, None, slice(1, None)), [2, 0, -1],
    (..., np.array([[0, 1], [4, 4]])), (1, slice(None), [0, 2]), (slice(None), 1, [0, 2]),
    (np.array([True, False, True]),), (slice(None), []), (np.int64(1), slice(np.int8(1), None)),
    (slice(None), 1, ..., [0, 2]), (0, None, [1, 1]), slice(None, None, -(10**30)),
]  # fmt: skip


def test_indexing(outputs_of):
    x = np.arange(60).reshape(3, 4, 5)
    assert_like_numpy(lambda x: [x[key] for key in KEYS], x, outputs_of=outputs_of)


def test_rearranging_functions(outputs_of):
    def rearrange(x):
        return [
            x.T, x.mT, x.reshape(4, -1), x.reshape((5, 12), order="F"), x.transpose(1, 0, 2),
            x.ravel(), x[:, :1].squeeze(), np.expand_dims(x, (0, -1)), np.swapaxes(x, 0, 1),
            np.moveaxis(x, (0, 1), (-1, 0)), np.flip(x, (0, 2)), np.stack([x, x + 1], -1),
            np.concatenate([x, x[0].astype("int8")], None), np.take(x, 7), np.take(x, [1, 0], 1),
            np.broadcast_to(x[:, :1], (2, 3, 4, 5)), np.zeros_like(x), np.full_like(x, 2.5), *x,
            *np.split(x, 2, 1), *np.split(x, [1, -1], -1), np.astype(x, np.result_type(x, "f8")),
        ]  # fmt: skip

    assert_like_numpy(rearrange, normal((3, 4, 5)), outputs_of=outputs_of)


def test_computing_functions(outputs_of):
    def compute(x):
        return [
            np.var(x, 1), x.std(ddof=1), np.any(x > 2, 0), (x > -2).all(1), np.round(x, 2),
            np.add.reduce(x), np.dot(x, x.T), np.isfinite(x / x[0]), np.isinf(1 / (x - x[0])),
            *divmod(x, 0.75), np.amax(x, axis=0, keepdims=True), x.sum(dtype="float64"),
        ]  # fmt: skip

    assert_like_numpy(compute, normal((6, 20)), rtol=1e-5, outputs_of=outputs_of)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_pad(mode):
    options = {"constant_values": ((1, 2), (3, 4))} if mode == "constant" else {}

    def pad(short, long):
        return [np.pad(x, ((5, 1), (2, 9)), mode, **options) for x in (short, long)]

    assert_like_numpy(pad, normal((3, 4)), normal((1, 70_000)))
