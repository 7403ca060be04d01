"""Zooms, shifts, rotations and warps."""

import pickle
import shutil
import tracemalloc
import warnings

import dask.array as da
import numpy as np
import pytest
import scipy.ndimage
import scipy.special

import sketch as sk
from sketch import ndimage as ndi
from sketch.native import executable
from sketch.ops.filters.warps import cosine_and_sine
from tests.fuzz.__main__ import tester as graph_tester
from tests.fuzz.guards import guarded
from tests.fuzz.machine import runnable_targets
from tests.native.shipped import make, run_main
from tests.ndimage import recorded_sampling, sampling
from tests.ndimage.sampling import MODES, judge
from tests.ndimage.support import TARGETS, image
from tests.seeds import batches, sample
from tests.simd.toolchains import NATIVE_TARGETS
from tests.strict import strict_jit


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


PHOTO = image((60, 90, 3), "uint8")
PLANE = image((70, 100))
TURN = np.array([[0.9, 0.3], [-0.2, 1.1]])


@sample(batches(0, 10, 5), slow=batches(10, 130, 10))
def test_a_random_call(seeds):
    targets = [None, *runnable_targets()]
    sampling.tester.run(seeds, target=targets[seeds[0] // 10 % len(targets)])


@pytest.mark.slow
@pytest.mark.parametrize("script", ["eWe", "iWi", "Wr", "fWp"])
@pytest.mark.parametrize("seed", range(3))
def test_a_random_graph(seed, script):
    graph_tester.run(seed, script=script)


@pytest.mark.slow
def test_a_sample_of_scipys_own_calls():
    calls = recorded_sampling.record()
    assert len(calls) > 1000
    for call in calls[:: len(calls) // 60]:
        recorded_sampling.check(call)


def test_the_sine_and_the_cosine_have_scipys_bits():
    angles = np.r_[np.arange(-800, 800, 7.5), np.random.default_rng(0).normal(0, 300, 200)]
    wanted = np.c_[scipy.special.cosdg(angles), scipy.special.sindg(angles)]
    np.testing.assert_allclose([cosine_and_sine(each) for each in angles], wanted, 3e-16)
    assert cosine_and_sine(90) == (0, 1) and cosine_and_sine(-180) == (-1, 0)


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize(("n", "m"), [(110, 51), (128, 154), (768, 96)])
def test_a_zoom_ends_on_the_last_element(n, m, order):
    assert np.allclose(ndi.zoom(np.full(n, 10.0), m / n, order=order), np.full(m, 10.0), 1e-12)


def test_a_flat_image_keeps_its_level_at_order_one():
    flat = np.full((50, 70), 0.7, "float32")
    for result in ndi.zoom(flat, 1.37, order=1), ndi.rotate(flat, 20, order=1, cval=flat[0, 0]):
        assert (result == flat[0, 0]).all()


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("shift", {"shift": (0.5, 0.5)}),
        ("shift", {"shift": (0.3, -0.2)}),
        ("zoom", {"zoom": 1.5, "grid_mode": True, "mode": "nearest"}),
        ("affine_transform", {"matrix": [[0.5, 0.25], [0, 1]]}),
        ("affine_transform", {"matrix": [[1 / 3, 0.1], [0, 1 / 6]]}),
    ],
)
@pytest.mark.parametrize("dtype, output", [("uint8", None), ("int8", None), ("uint8", "int64")])
def test_halves_are_rounded_as_scipy_rounds_them(name, given, dtype, output):
    x, given = image((40, 64), dtype), given | {"output": output}
    wanted = getattr(scipy.ndimage, name)(x, order=1, **given)
    np.testing.assert_array_equal(getattr(ndi, name)(x, order=1, **given), wanted, strict=True)


@pytest.mark.parametrize("mode", ["grid-wrap", "constant"])
@pytest.mark.parametrize("factor", [0.01, 0.1, 0.3])
def test_a_long_row_is_shrunk_and_wrapped(mode, factor):
    x = image((3, 50_000))
    given = {"input": x, "matrix": [1, 1 / factor], "offset": [0.5, 9e3], "order": 1, "mode": mode}
    judge("affine_transform", given, ndi.affine_transform(**given))


def _wild_points(dtype):
    """Returns each pair of awkward coordinates, in a vector of plain ones."""
    wild = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**32 + 3, 2.0**63, 6e5, 3]
    points = np.full((2, len(wild), len(wild), 19), 2.5, dtype)
    points[0, ..., 7], points[1, ..., 7] = np.meshgrid(wild, wild)
    return points.reshape(2, -1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("mode", ["constant", "reflect", "nearest"])
@pytest.mark.parametrize(("dtype", "order"), [("float32", 1), ("float64", 0)])
def test_wild_coordinates_read_nothing_outside(target, mode, dtype, order):
    points, x = _wild_points(dtype), guarded((32, 32), "float32", at_end=mode == "nearest")
    x[...] = 5
    warp = strict_jit(ndi.map_coordinates, target=target)
    result = warp(x, points, order=order, mode=mode, cval=-1.0)
    is_finite = np.isfinite(points).all(0)
    if mode == "constant":
        np.testing.assert_array_equal(result, np.where((abs(points) < 31).all(0), 5, -1))
    else:
        np.testing.assert_allclose(result[is_finite], 5, 1e-6)
        others = -1 if mode == "reflect" else np.nan if order else 5
        np.testing.assert_array_equal(result[~is_finite], others)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_wild_matrices_read_nothing_outside(mode):
    x = guarded((32, 32), "float32", at_end=True)
    x[...] = 5
    for a, b, c in np.random.default_rng(0).choice(
        [np.nan, np.inf, 1e300, -3e9, 0, 1e-320, 1], (60, 3)
    ):
        for matrix in [[a, b], [0, 1]], [[1, c], [b, a]], [a, b]:
            result = ndi.affine_transform(x, matrix, (c, 2), order=1, mode=mode, cval=5)
            assert np.all(np.isclose(result, 5) | np.isnan(result))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda n, out: n.shift(PLANE, 1, out, order=6), "order=6 must be an integer from 0 to 5"),
        (lambda n, out: n.shift(PLANE, 1, out, mode="edge"), "mode='edge' must be one of"),
        (lambda n, out: n.shift(PLANE, (1, 2, 3), out), "one for each of the 2 axes"),
        (lambda n, out: n.zoom(PLANE, 2, out), r"output has shape \(70, 100\)"),
        (lambda n, out: n.zoom(PLANE, -1), "zoom=-1 must be at least 0"),
        (lambda n, out: n.zoom(np.float64(1), 2), "must have an axis"),
        (lambda n, out: n.rotate(PLANE[0], 5), "a rotation needs two axes"),
        (lambda n, out: n.rotate(PLANE, 5, (0, 2), False, out), "axis=2"),
        (lambda n, out: n.rotate(PLANE, 5, (0,), False, out), "two different axes"),
        (lambda n, out: n.affine_transform(PLANE, np.ones((3, 3)), output=out), "the last row"),
        (lambda n, out: n.affine_transform(PLANE, np.eye(4), output=out), "a row for each"),
        (lambda n, out: n.map_coordinates(PLANE, np.ones((3, 9))), "for each of the input's 2"),
        (lambda n, out: n.map_coordinates(PLANE, np.ones((2, 9), complex)), "not supported"),
        (lambda n, out: n.spline_filter(PLANE, 1, out), "from 2 to 5"),
    ],
)
def test_a_bad_argument_has_scipys_class_and_writes_nothing(call, words):
    with pytest.raises(Exception) as scipys:
        call(scipy.ndimage, np.zeros_like(PLANE))
    out = np.zeros_like(PLANE)
    with pytest.raises(scipys.type, match=rf"ndimage\.\w+: .*{words}"):
        call(ndi, out)
    assert not out.any()


def test_any_array_can_be_read_or_filled():
    wanted = ndi.rotate(PLANE, 10, reshape=False, order=1)
    for x in PLANE.astype(">f4"), np.asfortranarray(PLANE), np.repeat(PLANE, 2, 1)[:, ::2]:
        for out in None, np.empty_like(x), x:
            result = ndi.rotate(x, 10, reshape=False, output=out, order=1)
            assert (out is None or result is out) and np.array_equal(result, wanted)


def test_one_point_is_sampled():
    given = {"input": image((9, 11)), "coordinates": [[2.5], [3.25]], "order": 1}
    judge("map_coordinates", given, ndi.map_coordinates(**given))


@pytest.mark.parametrize("order", [1, 3])
def test_a_warp_is_stored_in_another_order(order):
    def channels_first(x):
        return scipy.ndimage.rotate(x, 15, order=order, reshape=False).transpose(2, 0, 1)

    x = image((30, 41, 3))
    np.testing.assert_allclose(strict_jit(channels_first)(x), channels_first(x), 0, 5e-5)


def test_a_thresholded_float64_image_is_zoomed():
    def grown(x):
        return scipy.ndimage.zoom(x > 0, 2, order=1)

    x = image((40, 50), "float64")
    np.testing.assert_array_equal(strict_jit(grown)(x), grown(x), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda n, x: n.zoom(x, 2),
        lambda n, x: n.shift(x, 0.3, prefilter=False),
        slow(lambda n, x: n.rotate(x, 10, order=5)),
        slow(lambda n, x: n.spline_filter(x, output="float32")),
        slow(lambda n, x: n.shift(x, 2.5, mode="grid-constant", cval=-3e38)),
    ],
)
def test_a_no_data_mark_overflows_nothing(call):
    x, mark = np.ones((100, 100), "float32"), np.finfo("float32").min
    x[50, 50] = x[:30, :40] = mark
    wanted = call(scipy.ndimage, x)
    is_finite = np.isfinite(wanted)
    for result in call(ndi, x), strict_jit(lambda x: call(ndi, x))(x):
        assert not np.isnan(result).any()
        np.testing.assert_allclose(result[is_finite], wanted[is_finite], 0, -1e-5 * mark)


@pytest.mark.parametrize("seed", [0, 1, *map(slow, range(2, 14))])
def test_a_few_samples_of_a_large_view_take_no_copy(seed):
    rng = np.random.default_rng(seed)
    whole = guarded((1200, 1080, 3), ("float32", "uint8")[seed % 2], at_end=seed % 4 < 2)
    whole[...] = image(whole.shape, whole.dtype)
    if seed % 3:
        # It then seems to own its memory, where otherwise it lies within a buffer of bytes.
        whole = np.asarray(memoryview(whole))
    cuts = [slice(*rng.choice([0, 7], 1), rng.choice([None, -4])) for _ in range(2)]
    steps = [slice(None, None, step) for step in rng.choice([1, -1, 2, -2], 2)]
    x = whole[tuple(cuts)][tuple(steps)][..., rng.choice([1, 2, slice(1, 3)])]
    x = x.transpose(rng.permutation(x.ndim))
    points = rng.uniform(-0.1, 1.1, (x.ndim, 90)) * np.reshape(x.shape, (-1, 1))
    factors = [0.07 if length > 3 else 1 for length in x.shape]
    for call in (
        lambda x: ndi.map_coordinates(x, points, order=1, mode="nearest"),
        lambda x: ndi.zoom(x, factors, order=seed // 2 % 2),
    ):
        np.testing.assert_array_equal(call(x), call(x.copy()), strict=True)
        tracemalloc.start()
        call(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < x.nbytes / 4


def test_a_setting_may_be_any_iterable():
    def fitted(x):
        return ndi.zoom(x, (m / n for m, n in zip((12, 20), x.shape, strict=True)), order=0)

    x = image((9, 11))
    wanted = scipy.ndimage.zoom(x, (12 / 9, 20 / 11), order=0)
    np.testing.assert_array_equal(fitted(x), wanted)
    np.testing.assert_array_equal(sk.jit(fitted)(x), wanted)


def test_an_output_of_another_shape_is_refused_under_jit():
    def shifted(x):
        return scipy.ndimage.shift(x[:1], 0.3, output=np.empty_like(x))

    with pytest.raises(RuntimeError, match="output shape"):
        sk.jit(shifted)(image((50, 60), "uint8"))


def test_an_empty_array_is_all_fill():
    assert ndi.zoom(np.ones((0, 4)), 2).shape == (0, 8)
    assert ndi.map_coordinates(PLANE, np.ones((2, 0))).shape == (0,)
    assert ndi.map_coordinates(np.ones((0, 4)), [[1], [2]], cval=3).tolist() == [3]
    with pytest.raises(sk.ValidationError, match="has nothing to repeat"):
        ndi.map_coordinates(np.ones((0, 4)), [[1], [2]], mode="reflect")


def test_a_new_angle_matrix_or_factor_compiles_nothing(monkeypatch):
    def calls(k):
        yield ndi.rotate(PLANE, 15 * k, order=1, cval=k)
        yield ndi.affine_transform(PLANE, TURN + k / 7, k, (40 + k, 90), order=1)
        yield ndi.zoom(PLANE, 0.31 * (k + 1), order=1)
        yield ndi.shift(PLANE, (k, 0.1 * k), order=1)

    list(calls(1))
    sources = set()
    load = executable.load
    monkeypatch.setattr(executable, "load", lambda units: sources.update(units) or load(units))
    for k in range(9):
        list(calls(k))
    assert len(sources) <= 2


@pytest.mark.parametrize(
    "warp",
    [
        lambda x: ndi.rotate(x, 12, order=1),
        lambda x: ndi.zoom(x, (1.4, 0.7, 1), order=1),
    ],
)
def test_normalise_warp_and_clip_is_one_kernel(warp):
    mean = np.float32([120, 110, 100])

    def prepared(photo):
        return np.clip(warp((photo.astype("float32") - mean) / 60), -1, 1)

    assert len(strict_jit(prepared).workload(PHOTO).kernels) == 1
    np.testing.assert_array_equal(strict_jit(prepared)(PHOTO), prepared(PHOTO), strict=True)


def test_an_elastic_warp_stores_no_coordinates():
    def elastic(x, down, across):
        rows, columns = np.arange(70.0)[:, None], np.arange(100.0)
        return ndi.map_coordinates(x, [rows + 4 * down, columns + 4 * across], order=1) * 2

    arrays = PLANE, image(PLANE.shape, seed=1), image(PLANE.shape, seed=2)
    assert len(strict_jit(elastic).workload(*arrays).kernels) == 1
    np.testing.assert_array_equal(strict_jit(elastic)(*arrays), elastic(*arrays), strict=True)


def test_a_matrix_may_be_an_argument():
    warp = strict_jit(lambda x, matrix: ndi.affine_transform(x, matrix, order=1))
    matrix = np.eye(4)
    matrix[:2] = [[0.9, 0.3, 0, 2.5], [-0.2, 1.1, 0, 1]]
    wanted = scipy.ndimage.affine_transform(PHOTO, matrix, order=1)
    np.testing.assert_array_equal(warp(PHOTO, matrix), wanted, strict=True)
    with pytest.raises(ValueError, match="the last row"):
        warp(PHOTO, matrix * 2)


@pytest.mark.parametrize(
    ("function", "x", "is_kernel"),
    [
        (lambda x: scipy.ndimage.rotate(x + 1, 20), PLANE, True),
        (lambda x: scipy.ndimage.rotate(x, 20), PHOTO, True),
        (lambda x: scipy.ndimage.zoom(x, (2, 2, 1), order=0, mode="nearest"), PHOTO, True),
        (lambda x: scipy.ndimage.zoom(x, 51 / 110, order=1), np.ones(110), False),
        (lambda x: scipy.ndimage.shift(x, 0.4, mode="reflect"), PLANE[:3], False),
        (lambda x: scipy.ndimage.zoom(x, 1, "uint8"), np.int8([-5, 3] * 2000), None),
        (lambda x: scipy.ndimage.shift(y := x * 2, 1.5, y, order=1), PLANE, False),
        (lambda x: scipy.ndimage.shift(x, np.uint8([1, 2]), order=1), PLANE, False),
        (lambda x: scipy.ndimage.shift(x, 0.4), np.where(PLANE > 3, np.nan, PLANE), None),
        (lambda x: scipy.ndimage.shift(x, 0.5), np.repeat(np.uint8([0, 255]), 50), None),
    ],
)
def test_scipys_own_functions_give_scipys_results_under_jit(function, x, is_kernel):
    np.testing.assert_allclose(sk.jit(function)(x), function(x), 0, 2e-5, strict=True)
    if is_kernel:
        assert strict_jit(function).workload(x).kernels
    elif is_kernel is not None:
        with pytest.raises(sk.ValidationError, match="SciPy's result differs"):
            strict_jit(function)(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "compiler"),
    [(NATIVE_TARGETS[0], "gcc"), ("generic", "clang"), ("neon", "aarch64-linux-gnu-gcc")],
)
def test_exported_c_is_right_and_free_of_warnings(tmp_path, target, compiler):
    runner, flags = (["qemu-aarch64"], ["LDFLAGS=-static"]) if target == "neon" else ([], [])
    if not all(map(shutil.which, ["make", compiler, *runner])):
        pytest.skip("needs make, the compiler, and for another CPU its emulator")
    points = np.random.default_rng(0).uniform(-3, 45, (2, 70))
    calls = [
        ("zoom", {"input": image((30, 41, 3), "uint8"), "zoom": (1.5, 0.7, 1), "order": 1}),
        ("rotate", {"input": image((30, 41), "uint8"), "angle": 20, "order": 1}),
        ("rotate", {"input": image((9, 21, 7)), "angle": 70, "order": 0, "mode": "mirror"}),
        ("map_coordinates", {"input": image((30, 41), "float64"), "coordinates": points}),
    ]
    s = sk.WorkloadSketch()
    for name, given in calls:
        x = s.input(given["input"].shape, given["input"].dtype)
        s.output(getattr(ndi, name)(**given | {"input": x}))
    workload = s.compile(target=target)
    make(workload.export_c(tmp_path, name="model"), f"CC={compiler}", *flags)
    inputs = dict(zip(workload.inputs, (given["input"] for _, given in calls), strict=True))
    results = run_main([*runner, tmp_path / "model"], tmp_path, workload, inputs)
    for call, result in zip(calls, results.values(), strict=True):
        judge(*call, result)


def test_a_sketch_pickles_and_explains():
    s = sk.WorkloadSketch()
    s.output(ndi.rotate(s.input(PLANE.shape, "float32"), np.float32(33), order=1))
    workload = pickle.loads(pickle.dumps(s)).compile()
    judge("rotate", {"input": PLANE, "angle": np.float32(33), "order": 1}, workload(PLANE))
    assert (
        "a spline at each position" in workload.explain()
        and "spline_taps(affine(" in workload.source
    )


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("rotate", {"angle": 20, "order": 1}),
        pytest.param(
            "rotate", {"angle": 70, "mode": "reflect", "order": 0}, marks=pytest.mark.slow
        ),
        pytest.param("zoom", {"zoom": 1.3, "mode": "nearest"}, marks=pytest.mark.slow),
        pytest.param(
            "shift", {"shift": 30.5, "mode": "grid-wrap", "order": 1}, marks=pytest.mark.slow
        ),
    ],
)
def test_chunks_give_the_whole_arrays_bits(name, given):
    x, function = image((150, 170)), getattr(ndi, name)
    chunked = sk.dask.apply(function, da.from_array(x, chunks=(60, 70)), **given)
    assert chunked.npartitions == 9
    np.testing.assert_array_equal(chunked.compute(), function(x, **given), strict=True)


def test_a_chunk_of_an_affine_map_reads_only_what_lies_near():
    read = set()

    def noting(block, block_id=None):
        read.add(block_id)
        return block

    x = da.ones((400, 400), chunks=50, dtype="float32").map_blocks(noting, meta=PLANE[:0, :0])
    sk.dask.apply(ndi.affine_transform, x, TURN, order=1).blocks[2, 3].compute()
    assert 0 < len(read) <= 6


def test_grid_mode_warns_as_scipy_does():
    with pytest.warns(UserWarning, match="grid-constant"):
        ndi.zoom(PLANE, 2, order=1, grid_mode=True)
    with warnings.catch_warnings(action="error"):
        ndi.zoom(PLANE, 2, order=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda n: n.zoom(PLANE > 0, 1.5),
        lambda n: n.spline_filter(PHOTO, output=np.int32),
        lambda n: n.affine_transform(PLANE[0], [[1, 0.5, 2]], output_shape=(4, 5, 2)),
        lambda n: n.rotate(PLANE * 1j, 10),
    ],
)
def test_scipy_takes_what_has_no_kernel(call):
    np.testing.assert_array_equal(call(ndi), call(scipy.ndimage), strict=True)
