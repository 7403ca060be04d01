"""NumPy's casts from floats to integers wrap, wherever they are made."""

import pickle
import platform
from pathlib import Path

import numpy as np
import pytest

import sketch as sk
from tests import reference
from tests.strict import strict_jit

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
POWERS = [2.0**n + step for n in (7, 8, 15, 16, 31, 32, 40, 63, 64) for step in (-1, -0.5, 0, 300)]
POWERS += [2.0**54 + 2**31, 2.0**55 - 2**31, 2.0**55 + 2**32, 3e9, 7e9]
EDGES = np.array([0.9, 1.5e19, 1e300, np.inf, np.nan, *POWERS])
EDGES = np.concatenate([EDGES, -EDGES])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="NumPy's casts differ between CPUs")
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_reference_is_numpys_rule(dtype):
    # Past int64, what NumPy gives for the wide unsigned types depends on its compiler.
    x = EDGES[abs(EDGES) < 2**63] if dtype in (np.uint32, np.uint64) else EDGES
    # Its vector loops differ from its scalar ones for uint32.
    one_by_one = [np.array(each).astype(dtype) for each in x]
    np.testing.assert_array_equal(reference.astype(x, dtype), one_by_one)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_kernels_and_folded_constants_follow_the_rule(source):
    x = EDGES.astype(source)
    sketch = sk.WorkloadSketch()
    for tensor in (sketch.input(x.shape, x.dtype), sketch.constant(x)):
        for dtype in INTEGERS:
            sketch.output(tensor.astype(dtype))
    for result, dtype in zip(sketch.compile()(x), INTEGERS * 2, strict=True):
        np.testing.assert_array_equal(result, reference.astype(x, dtype), strict=True)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_the_reciprocal_of_an_integer_zero_is_numpys_on_x86_64(dtype):
    x = np.array([0, 1, 2, -1, -2] * 9).astype(dtype)
    of_zero = {"int32": -(2**31), "int64": -(2**63)}.get(dtype.name, 0)
    expected = np.array([of_zero, 1, 0, -1 if dtype.kind == "i" else 0, 0] * 9, dtype)
    np.testing.assert_array_equal(strict_jit(lambda x: np.reciprocal(x))(x), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64"])
def test_unwrap_wraps_the_steps_that_numpy_wraps(dtype):
    def unwrapped(x):
        return [np.unwrap(x, period=period) for period in (100, 7, np.int16(360))]

    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, 60, dtype)
    x[:7] = 0, limits.min, 0, limits.max, limits.min, limits.max, 0
    for result, expected in zip(strict_jit(unwrapped)(x), unwrapped(x), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_every_implicit_cast_wraps():
    def casts(x):
        assigned, masked, filled, out, copied, put = (np.zeros_like(x, "uint8") for _ in range(6))
        assigned[:] = x
        masked[x != 0] = x[x != 0]
        filled[:] = np.float32([-1.5, 3.9, 300, 1e10])
        np.add(x, 0, out=out, casting="unsafe", where=x != 0)
        np.copyto(copied, x, "unsafe")
        np.add(x, 0, out=put, casting="unsafe")
        rows = x[None]
        return [
            *(assigned, masked, filled, out, copied, put),
            np.astype(x, "uint8"),
            np.full_like(out, x),
            np.add(x, x * 0, dtype="uint8", casting="unsafe"),
            np.concatenate([x], dtype="uint8", casting="unsafe"),
            *(f(rows, 0, "uint8") for f in (np.sum, np.prod, np.maximum.reduce)),
            *(f(rows, 0, "uint8")[0] for f in (np.cumsum, np.cumprod)),
        ]

    results = strict_jit(casts)(np.float32([-1.5, 3.9, 300, 1e10]))
    assert [each.tolist() for each in results] == [[255, 3, 44, 0]] * 15


def test_a_clipped_float_indexes_without_a_check_only_where_nan_gives_zero():
    table, x = np.arange(256.0), np.float32([-3, 7.5, 900, np.nan])

    def looked_up(x, dtype):
        return sk.take(table, np.clip(x, 0, 200).astype(dtype))

    function = strict_jit(looked_up)
    assert function(x, "int16").tolist() == [0, 7, 200, 0]
    assert "within" not in function.workload(x, "int16").source
    for dtype in ("int32", "int64"):
        with pytest.raises(IndexError):
            function(x, dtype)


@pytest.mark.parametrize(("version", "wanted"), [(2, [0, 3, 255, 0]), (3, [255, 3, 44, 0])])
def test_stored_pickles_cast_as_they_were_recorded(version, wanted):
    stored = pickle.loads(
        (Path(__file__).parents[1] / f"data/casts_v{version}.pickle").read_bytes()
    )
    for function in (*stored.values(), *pickle.loads(pickle.dumps(stored)).values()):
        results = function(np.float32([-1.5, 3.9, 300, np.nan]))
        assert [each.tolist() for each in results] == [wanted] * 9


def test_a_stored_function_saturates_for_the_signatures_that_it_had_traced():
    stored = pickle.loads((Path(__file__).parents[1] / "data/jit_casts_v2.pickle").read_bytes())
    x = np.float32([-1.5, 3.9, 300, np.nan])
    for function in (stored, pickle.loads(pickle.dumps(stored))):
        assert function(x).tolist() == [0, 3, 255, 0]
        assert function(x[:3]).tolist() == [255, 3, 44]
