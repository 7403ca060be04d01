"""Products with row-by-row stages between them are one kernel, which stores nothing between."""

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.recording import compiled, graph_of


def softmax(x):
    if isinstance(x, sk.Tensor):
        return sk.softmax(x)
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def scores(q, k):
    return q @ k.swapaxes(-1, -2) / 4


def plain(q, k, v):
    return softmax(scores(q, k)) @ v


def by_hand(q, k, v):
    x = scores(q, k)
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers @ v / powers.sum(-1, keepdims=True)


def causal_and_folded(q, k, v):
    x = scores(q, k)
    x = np.where(np.tri(*x.shape[-2:], dtype=bool), x, -np.inf)
    return softmax(x.reshape(-1, *x.shape[-2:])).reshape(x.shape) @ v


def standardised(q, k, v):
    x = scores(q, k)
    return np.tanh((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)) @ v


def with_weights(q, k, v):
    weights = softmax(scores(q, k))
    return weights @ v, weights


def values_made_late(q, k, v):
    return softmax(scores(q, k)) @ (v @ v.swapaxes(-1, -2) @ v / 100)


def down_the_columns(q, k, v):
    return softmax(scores(q, k).swapaxes(-1, -2)).swapaxes(-1, -2) @ v


def with_rows_reversed(q, k, v):
    return softmax(scores(q, k))[..., ::-1, :] @ v


CHAINED = [plain, by_hand, causal_and_folded, standardised, with_weights, values_made_late]
SHAPES = (2, 3, 53, 40), (2, 3, 71, 40), (2, 3, 71, 80)


def recorded(function, shapes=SHAPES):
    s = sk.WorkloadSketch()
    results = function(*(s.input(shape, "float32") for shape in shapes))
    for result in results if isinstance(results, tuple) else [results]:
        s.output(result)
    return s


def arrays_of(shapes):
    return [np.random.default_rng(i).standard_normal(x, "float32") for i, x in enumerate(shapes)]


@pytest.mark.parametrize("function", [*CHAINED, down_the_columns, with_rows_reversed])
def test_against_numpy(function):
    arrays = arrays_of(SHAPES)
    results, expected = recorded(function).compile()(*arrays), function(*map(np.float64, arrays))
    pairs = (
        zip(results, expected, strict=True) if function is with_weights else [(results, expected)]
    )
    for result, wanted in pairs:
        np.testing.assert_allclose(result, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize("function", CHAINED)
@pytest.mark.parametrize(("length", "depth"), [(24, 40), (4000, 40), (500, 8)])
def test_the_scores_are_never_stored(function, length, depth):
    shapes = [(2, 3, length, depth)] * 3
    last = make_plan(graph_of(recorded(function, shapes)), TARGETS["avx2"]).kernels[-1]
    assert last.ops.count("matmul") == 2
    assert {x.buffer.space for stage in last.stages[:-1] for x in stage.stores} <= {
        "local",
        "output",
    }


def test_each_exponential_is_computed_once():
    assert recorded(plain).compile().kernels[0].source.count("exp_f32(") == 1


@pytest.mark.parametrize("depth", [pytest.param(5, marks=pytest.mark.slow), 32])
def test_threads_and_run_time_sizes_change_no_bit(depth):
    shapes = (3, 100, depth), (3, 77, depth), (3, 77, depth)
    s, arrays = recorded(plain, shapes), arrays_of(shapes)
    first = s.compile(threads=1)(*arrays)
    np.testing.assert_array_equal(compiled(s, {"threads": 5}, dynamic=True)(*arrays), first)
