import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sketch as sk
import sketch.dask
from tests import reference

rng = np.random.default_rng(0)
SIGNAL = rng.standard_normal((3, 23), "float32")
IMAGE = rng.standard_normal((2, 21, 18, 3), "float32")
TAPS = rng.standard_normal((3, 3, 4), "float32")
RAMP = np.arange(23, dtype="float32")


@pytest.fixture(autouse=True)
def synchronous():
    with dask.config.set(scheduler="synchronous"):
        yield


def chunked(function, x, chunks, layout=None):
    """The computed result, after checking that every chunk has the shape that was promised."""
    result = sk.dask.apply(sk.jit(function, layout=layout), da.from_array(x, chunks))
    assert result.npartitions > 1
    blocks = dask.compute(*result.blocks.ravel())
    assert [block.shape for block in blocks] == [each.shape for each in result.blocks.ravel()]
    assert {block.dtype for block in blocks} == {result.dtype}
    return result.compute()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "attributes",
    [
        {"kind": "max", "size": 3, "stride": 2, "pad": 1},
        {
            "kind": "avg",
            "size": 4,
            "stride": 3,
            "pad": 2,
            "rounding": "ceil_keep",
            "exclude_padding": False,
        },
        slow({"kind": "avg", "size": 3, "stride": 2, "dilation": 4, "pad": "same_lower"}),
        slow({"kind": "sum", "size": 2, "stride": 1, "pad": 7}),
        slow({"kind": "min", "size": 2, "stride": 5}),
    ],
)
def test_pools_pad_only_at_the_true_edges(attributes):
    result = chunked(sk.Pool1d(**attributes), SIGNAL, (3, (1, 8, 14)), "CW")
    assert_allclose(result, reference.pool(SIGNAL, "CW", **attributes), atol=1e-6)


def test_a_chain_of_windows_with_a_skip():
    def opened(pool, x):
        return (x - pool(pool(x, "min", 3, stride=1, pad=1), "max", 5, stride=1, pad=2))[:, ::2]

    result = chunked(
        lambda x: opened(lambda x, *given, **named: sk.Pool2d(*given, **named)(x), x),
        IMAGE,
        (1, (10, 11), (2, 16), 3),
        "NHWC",
    )
    wanted = opened(lambda x, *given, **named: reference.pool(x, "NHWC", *given, **named), IMAGE)
    assert_array_equal(result, wanted)


@pytest.mark.parametrize(
    ("op", "plain", "attributes"),
    [
        (sk.Conv1d, reference.conv, {"stride": 2, "pad": "same"}),
        (sk.ConvTranspose1d, reference.conv_transpose, {"stride": 2, "pad": 1}),
        slow(sk.Conv1d, reference.conv, {"dilation": 3, "pad": 16}),
        slow(sk.ConvTranspose1d, reference.conv_transpose, {"stride": 6, "output_padding": 9}),
        slow(sk.ConvTranspose1d, reference.conv_transpose, {"stride": 3, "dilation": 2, "pad": 8}),
    ],
)
def test_convolutions(op, plain, attributes):
    result = chunked(lambda x: op(**attributes)(x, TAPS, RAMP[:3]), SIGNAL, (3, (7, 2, 14)), "CW")
    assert_allclose(result, plain(SIGNAL, "CW", TAPS, RAMP[:3], **attributes), atol=1e-5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * RAMP - x.max(axis=0),
        lambda x: x[:, 1:].reshape(3, 11, 2).max(axis=2).T,
        lambda x: np.pad(x, ((0, 0), (2, 3)), constant_values=7),
        slow(lambda x: np.pad(x, ((1, 0), (9, 3)), mode="reflect")),
        slow(lambda x: x[::-1, 20:1:-3]),
        slow(lambda x: np.concatenate([x, -x[:, :5], np.ones((3, 2), "float32")], axis=1)),
        slow(lambda x: x.T.reshape(-1)),
        slow(lambda x: x.T @ TAPS[0]),
        slow(lambda x: x[None] + x[:, None, ::-1]),
        slow(lambda x: x[:0].sum(axis=0) + x),
    ],
)
def test_index_maps_and_constants_that_vary_with_position(function):
    assert_allclose(chunked(function, SIGNAL, (3, (6, 0, 6, 11))), function(SIGNAL), atol=1e-6)


@pytest.mark.slow
def test_resizing_and_even_adaptive_pools():
    resized = chunked(lambda x: sk.resize(x, 37), SIGNAL, (3, 9), "CW")
    assert_allclose(resized, reference.resize(SIGNAL, "CW", (37,)), atol=1e-6)
    pooled = chunked(sk.AdaptivePool2d("max", output_size=(7, 4)), IMAGE, (2, 8, 18, 3), "NHWC")
    assert_array_equal(pooled, reference.adaptive_pool(IMAGE, "NHWC", "max", output_size=(7, 4)))


def test_several_arrays_numbers_and_results():
    def f(x, y, ramp, *, k):
        return {"sum": x + y * k + ramp, "count": 2, "none": x[:, :0]}

    x, y = da.from_array(SIGNAL, (3, 12)), da.from_array(-SIGNAL, (1, 5))
    (result,) = dask.compute(sketch.dask.apply(f, x, y, RAMP, k=3))
    assert_array_equal(result["sum"], SIGNAL + -SIGNAL * 3 + RAMP)
    assert (result["count"], result["none"].shape) == (2, (3, 0))


def test_0d_arguments_and_results():
    x, k = da.from_array(RAMP, -1), np.array(2, "float32")
    assert sk.dask.apply(lambda x, k: (x * k).max(), x, k).compute() == 44


def test_a_block_reads_only_the_chunks_that_its_windows_reach():
    read = []

    def load(block, block_id=None):
        read.append(block_id)
        return block

    x = da.from_array(SIGNAL, (3, 4)).map_blocks(load, meta=SIGNAL[:0])
    for size, reached in [(2, [(0, 2)]), (3, [(0, 2), (0, 3)])]:
        read.clear()
        f = sk.jit(sk.Pool1d("max", size, stride=2), layout="CW")
        sk.dask.apply(f, x).blocks[0, 2].compute()
        assert sorted(read) == reached


def rolled(x):
    return np.take(x, (np.arange(len(x)) - 5) % len(x), axis=0)


def wrapped_twice(x):
    for _ in range(2):
        padded = np.pad(x, ((1, 1), (0, 0)), "wrap")
        x = padded[2:] - padded[:-2] + x
    return x


FAR_APART = {
    "the first row": lambda x: x - x[:1],
    "a mirror": lambda x: x * x[::-1],
    "the halves of a result": lambda x: (y := x * 2)[: len(x) // 2] - y[len(x) // 2 :],
    "a roll": lambda x: x + rolled(x),
    "wrapped edges": wrapped_twice,
    "interleaved halves": lambda x: np.take(x, np.arange(len(x)).reshape(2, -1).T.ravel(), axis=0),
}


def dependencies(function, chunks, layout=None):
    """For each task, how many others it needs."""
    x = da.ones((chunks * 4, 8), chunks=(4, 8))
    lazy = sk.dask.apply(sk.jit(function, layout=layout), x)
    return [len(each) for each in lazy.__dask_graph__().get_all_dependencies().values()]


@pytest.mark.parametrize("name", FAR_APART)
def test_a_block_skips_the_chunks_between_those_that_it_needs(name):
    assert max(dependencies(FAR_APART[name], 100)) <= 12


@pytest.mark.parametrize("name", ["the first row", "a roll", *map(slow, [*FAR_APART][1:])])
def test_blocks_that_read_far_apart_are_right(name):
    x = rng.integers(100, size=(120, 3))
    assert_array_equal(chunked(FAR_APART[name], x, (12, 3)), FAR_APART[name](x))


@pytest.mark.parametrize(
    "window",
    [
        lambda x: sk.Pool1d("max", len(x), stride=1, pad="same")(x),
        lambda x: sk.Pool1d("avg", 3, stride=1, dilation=len(x) // 3, pad="same")(x),
        lambda x: sk.Conv1d(pad="same")(x, np.ones((1, 8, len(x) // 2))),
        lambda x: sk.ConvTranspose1d()(x, np.ones((8, 1, len(x)))),
    ],
)
def test_a_window_over_many_chunks_keeps_the_graph_linear(window):
    assert sum(dependencies(window, 800, "WC")) < 5 * sum(dependencies(window, 200, "WC"))


def test_chunks_joined_under_a_wide_window_give_the_whole_result():
    x, attributes = rng.integers(1000, size=(1, 200)), {"stride": 1, "pad": "same"}
    result = sk.dask.apply(
        sk.jit(sk.Pool1d("max", 801, **attributes), layout="CW"), da.from_array(x, 2)
    )
    assert result.npartitions == 4
    assert_array_equal(result.compute(), reference.pool(x, "CW", "max", 801, **attributes))


def test_a_block_looks_only_at_its_own_pieces_of_a_concatenation(monkeypatch):
    looks, real = [], sk.dask.blocks.part_of
    monkeypatch.setattr(sk.dask.blocks, "part_of", lambda *given: looks.append(1) or real(*given))
    pieces = [da.full(4, index, chunks=2) for index in range(50)]
    lazy = sk.dask.apply(lambda xs: np.concatenate(xs) * 2, pieces)
    assert len(looks) <= 5 * lazy.npartitions
    assert_array_equal(lazy.compute(), np.arange(50).repeat(4) * 2)


def test_different_functions_do_not_share_results():
    x = da.from_array(SIGNAL, (1, 23))
    results = dask.compute(*(sk.dask.apply(lambda x, k: x * k, x, k * RAMP) for k in (1, 2)))
    captured = dask.compute(*(sk.dask.apply(lambda x, k=k: x * (k * RAMP), x) for k in (1, 2)))
    assert_array_equal([results, captured], [[SIGNAL * RAMP, SIGNAL * (2 * RAMP)]] * 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x - x.mean(axis=1, keepdims=True), r"mean \(axis 1\) needs all of axis 1"),
        (sk.softmax, "softmax.* needs all of axis 1.*6 chunks.*rechunk"),
        (sk.Pool1d("avg", "global"), "Pool1d.* needs all of axis 1"),
        (sk.AdaptivePool1d("avg", output_size=5), "uneven sizes"),
        (lambda x: sk.Conv1d()(x, TAPS), "Conv1d.* sums over axis 0"),
        (lambda x: x.reshape(-1), "reshape.* interleaves"),
        (lambda x: x @ RAMP, "matmul"),
    ],
)
def test_what_cannot_be_chunked_is_refused_with_the_reason(function, message):
    with pytest.raises(sk.ValidationError, match=message):
        sk.dask.apply(sk.jit(function, layout="CW"), da.from_array(SIGNAL, (2, 4)))


def _added_at(x, y):
    return sk.ops.scatter([x[0], y, (x > 0) * 3], ("index",), "sum")


WHOLE = {
    "label": lambda x, y: sk.ndimage.label(x > y)[0],
    "binary_propagation": lambda x, y: sk.ndimage.binary_propagation(y > 1, mask=x > -0.5),
    "distance_transform_edt": lambda x, y: sk.ndimage.distance_transform_edt(x > y),
    "maximum": lambda x, y: sk.ndimage.maximum(x, (y * 2).astype("int32"), range(3)),
    "scatter": _added_at,
    "select_ranks": lambda x, y: sk.ops.select_ranks(x, (y * y * 9).astype("int32"), 1),
}


@pytest.mark.parametrize("name", WHOLE)
def test_what_needs_a_whole_axis_takes_each_operand_in_one_chunk(name):
    function, (x, y) = sk.jit(WHOLE[name]), np.random.default_rng(0).standard_normal((2, 6, 80))
    for chunks in [((6, 80), (6, 40)), ((6, 40), (6, 80))]:
        with pytest.raises(sk.ValidationError, match=f"{name}.* 2 chunks.*rechunk"):
            sk.dask.apply(function, *map(da.from_array, (x, y), chunks))
    chunks = (2, 80) if name == "select_ranks" else (6, 80)
    result = sk.dask.apply(function, da.from_array(x, (6, 80)), da.from_array(y, chunks))
    assert result.chunksize[0] == 2 or result.npartitions == 1
    np.testing.assert_array_equal(result.compute(), function(x, y))


def test_unknown_chunk_sizes_are_refused():
    x = da.from_array(RAMP, 5)
    with pytest.raises(sk.ValidationError, match="compute_chunk_sizes"):
        sk.dask.apply(np.tanh, x[x > 3])


@pytest.mark.slow
def test_a_cluster_of_two_processes_gives_the_whole_result():
    from distributed import Client, LocalCluster

    @sk.jit(layout="NHWC")
    def level(x):
        return sk.Pool2d("max", 3, stride=2, pad=1)(sk.Pool2d("avg", 3, stride=1, pad=1)(x * x))

    def wrapped(x):
        return sk.ndimage.gaussian_filter(x, 1, mode="wrap", axes=(1, 2))

    x = da.from_array(IMAGE, (2, (5, 16), (11, 7), 3))
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        result = client.compute(sk.dask.apply(level, x)).result(timeout=120)
        shipped = client.submit(level, IMAGE).result(timeout=120)
        filtered = client.compute(sk.dask.apply(wrapped, x)).result(timeout=120)
    assert_array_equal(filtered, wrapped(IMAGE))
    smooth = reference.pool(IMAGE * IMAGE, "NHWC", "avg", 3, stride=1, pad=1)
    wanted = reference.pool(smooth, "NHWC", "max", 3, stride=2, pad=1)
    assert_allclose([result, shipped], [wanted, wanted], rtol=1e-5)
