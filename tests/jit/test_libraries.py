"""Libraries that know nothing of tensors give under `jit` what they give in plain Python."""

import ast
import copy
import functools
import importlib.util
import inspect
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import (
    cluster,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    spatial,
    special,
    stats,
)
from skimage import (
    color,
    exposure,
    feature,
    filters,
    measure,
    metrics,
    morphology,
    restoration,
    segmentation,
    transform,
)

import sketch as sk

pytestmark = pytest.mark.slow


def prepared(x):
    """Returns values in [0, 1]. No step rounds, so a library gets the same bits either way."""
    return np.clip(x * 1.25 - 0.125, 0, 1) * 0.5 + np.abs(x) * 0.5


def used(result):
    """Returns the result with a further step taken on each array of numbers in it."""
    if isinstance(result, np.ndarray) and result.dtype.kind in "biufc":
        return result, result * 2 + 1
    if type(result) in (tuple, list):
        return [used(item) for item in result]
    return result


def assert_alike(got, wanted):
    """Structure, types and dtypes must be equal, and floats must agree nearly to the last bits."""
    assert type(got) is type(wanted)
    if isinstance(wanted, np.ndarray | np.generic | float | complex):
        assert_close(np.asarray(got), np.asarray(wanted))
    elif isinstance(wanted, dict):
        assert_alike(list(got.items()), list(wanted.items()))
    elif isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_alike(*pair)
    elif sparse.issparse(wanted):
        assert_close(got.toarray(), wanted.toarray())
    else:
        assert got == wanted


def assert_close(got, wanted):
    if wanted.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, wanted, strict=True)
        return
    tolerance = 1e-10 if np.finfo(wanted.dtype).bits == 64 else 1e-5
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    np.testing.assert_allclose(got, wanted, tolerance, tolerance * largest / 10, strict=True)


def assert_like_python(function, x, *arguments, **keywords):
    """The second call must agree too, since it may reuse what the first has recorded."""
    compiled = sk.jit(function)
    for data in (x, flipped(x)):
        given = data.copy()
        with warnings.catch_warnings(action="ignore"):
            warnings.simplefilter("error", sk.SketchWarning)
            wanted = function(data.copy(), *copy.deepcopy(arguments), **copy.deepcopy(keywords))
            got = compiled(given, *copy.deepcopy(arguments), **copy.deepcopy(keywords))
        assert_alike(settled(got), settled(wanted))
        np.testing.assert_array_equal(given, data, strict=True)


def settled(result):
    """Returns an iterator's items as a list, and anything else as it is."""
    return [type(result), *result] if inspect.isgenerator(result) or type(result) is zip else result


def flipped(x):
    if isinstance(x, pd.Series):
        return pd.Series(x.to_numpy()[::-1].copy(), x.index)
    return x[::-1].copy()


@functools.cache
def noise(*shape):
    """Returns multiples of 2⁻¹⁶ in [0, 1)."""
    return np.random.default_rng(0).integers(2**16, size=shape) / 2**16


@functools.cache
def picture(*channels):
    """Returns smooth blobs under a little noise, as multiples of 2⁻¹² in [0, 1]."""
    grain = noise(300, 400, *channels)
    blobs = ndimage.gaussian_filter(grain, 5, axes=(0, 1))
    blobs = (blobs - blobs.min()) / np.ptp(blobs)
    return np.round((0.95 * blobs + 0.05 * grain) * 2**12) / 2**12


INPUTS = {
    "series": lambda: noise(100_000),
    "matrix": lambda: noise(300, 400),
    "points": lambda: noise(2000, 3),
    "image": picture,
    "image32": lambda: picture().astype("float32"),
    "photo": lambda: picture(3),
}


def square(x):
    return x[:, :300] + 20 * np.eye(300)


def with_nans(x):
    return np.where(x > 0.8, np.nan, x)


def as_bytes(x):
    return (x * 255).astype("uint8")


def labels_of(x):
    return ndimage.label(x > 0.6)[0]


def grid_of(x):
    return np.arange(len(x), dtype=float)


def fitted_line(x):
    t = np.arange(x.size) / 2**17
    y = x + 3 * t
    return optimize.least_squares(
        lambda p: p[0] * t + p[1] - y, [1.0, 0.0], lambda p: np.stack([t, np.ones_like(t)], 1)
    ).x


def minimum_of_a_bowl(x):
    centre = x[:20] * 4
    found = optimize.minimize(
        lambda p: ((p - centre) ** 2).sum(), np.zeros(20), jac=lambda p: 2 * (p - centre)
    )
    return found.x, found.success


def root_with_a_count_of_calls(x):
    calls = np.zeros(1)

    def excess(level):
        calls[0] += 1
        return np.maximum(x - level, 0).max() - 0.25

    return optimize.bisect(excess, 0, 1, xtol=2**-20), calls


def decay(x):
    rates = x[:500] + 1
    return integrate.solve_ivp(lambda t, y: -rates * y, (0, 1), x[500:1000], t_eval=[0.5, 1]).y


def solved_by_an_operator(x):
    diagonal = x + 4

    def product(v):
        result = diagonal * v
        result[1:] -= v[:-1]
        result[:-1] -= v[1:]
        return result

    operator = sparse.linalg.LinearOperator((x.size, x.size), product, dtype=float)
    return sparse.linalg.cg(operator, x, rtol=1e-13)


def factored_in_place(x):
    matrix = np.asfortranarray(square(x))
    before = matrix + 1
    linalg.lu_factor(matrix, overwrite_a=True)
    return before, matrix


def filtered_into_scratch(x):
    output = np.empty(x.shape)
    ndimage.uniform_filter(x, 5, output=output)
    return output - x


def filtered_into_a_view(x):
    before = x * 2
    ndimage.maximum_filter1d(before[::2], 7, output=x[1::2])
    return before, x


def flooded_in_place(x):
    mask = (x > 0.5).astype("uint8")
    before = mask + 1
    segmentation.flood_fill(mask, (150, 200), 7, in_place=True)
    return before, mask


CALLS = {
    "series": {
        "stats.describe": lambda x: stats.describe(x),
        "stats.zscore": lambda x: stats.zscore(x),
        "stats.rankdata": lambda x: stats.rankdata(x),
        "stats.mode": lambda x: stats.mode(np.floor(x * 10)),
        "stats.skew with NaN": lambda x: stats.skew(with_nans(x * x), nan_policy="omit"),
        "stats.linregress": lambda x: stats.linregress(x[1:], x[1:] + 40 * x[:-1])[:3],
        "stats.ttest_ind": lambda x: tuple(stats.ttest_ind(x[:50_000], x[50_000:] + 2**-7)),
        "stats.spearmanr": lambda x: stats.spearmanr(x[1:], x[1:] + x[:-1]).statistic,
        "stats.norm.cdf": lambda x: stats.norm.cdf(x, loc=x[0], scale=x.max()),
        "stats.gaussian_kde": lambda x: stats.gaussian_kde(x[:5000])(x[-50:]),
        "stats.binned_statistic": lambda x: stats.binned_statistic(x, x * x, bins=12),
        "signal.sosfiltfilt": lambda x: signal.sosfiltfilt(signal.butter(4, 0.1, output="sos"), x),
        "signal.lfilter": lambda x: signal.lfilter(x[:5], [1, -0.5], x),
        "signal.fftconvolve": lambda x: signal.fftconvolve(x, x[:301], "same"),
        "signal.welch": lambda x: signal.welch(x, nperseg=512),
        "signal.find_peaks": lambda x: signal.find_peaks(x, height=x.max() - 0.125, distance=5),
        "signal.hilbert": lambda x: signal.hilbert(x),
        "signal.savgol_filter": lambda x: signal.savgol_filter(x, 11, 3),
        "signal.resample_poly": lambda x: signal.resample_poly(x, 2, 3),
        "signal.detrend": lambda x: signal.detrend(x),
        "fft.rfft and back": lambda x: fft.irfft(fft.rfft(x) * (fft.rfftfreq(x.size) < 0.1)),
        "special.erf": lambda x: special.erf(x),
        "special.gammaln with out": lambda x: (special.gammaln(x + 3, out=x), x),
        "special.xlogy": lambda x: special.xlogy(x, x[::-1] + 1),
        "interpolate.CubicSpline": lambda x: interpolate.CubicSpline(grid_of(x), x)(x * 1000),
        "interpolate.pchip": lambda x: interpolate.PchipInterpolator(grid_of(x), x)(x * 1000),
        "optimize.least_squares": fitted_line,
        "optimize.minimize": minimum_of_a_bowl,
        "optimize.bisect": root_with_a_count_of_calls,
        "integrate.quad": lambda x: integrate.quad(lambda t: (x * t * t).sum(), 0, x.max())[0],
        "integrate.solve_ivp": decay,
        "integrate.simpson": lambda x: integrate.simpson(x, dx=0.5),
        "integrate.cumulative_trapezoid": lambda x: integrate.cumulative_trapezoid(x, initial=0),
        "sparse.linalg.cg": solved_by_an_operator,
        "sparse.linalg.spsolve": lambda x: sparse.linalg.spsolve(
            sparse.diags_array([x + 2, x[1:]], offsets=[0, 1], format="csc"), x
        ),
    },
    "matrix": {
        "stats.entropy": lambda x: stats.entropy(x, axis=1),
        "fft.fft2": lambda x: fft.fftshift(fft.fft2(x)),
        "fft.dctn": lambda x: fft.dctn(x.T, norm="ortho"),
        "linalg.solve": lambda x: linalg.solve(square(x), x[:, -1]),
        "linalg.svdvals": lambda x: linalg.svdvals(x),
        "linalg.cholesky": lambda x: linalg.cholesky(square(x) + square(x).T),
        "linalg.lstsq": lambda x: linalg.lstsq(x[:, :20], x[:, -1]),
        "linalg.expm": lambda x: linalg.expm(x[:50, :50] / 64),
        "linalg.lu_factor in place": factored_in_place,
        "special.logsumexp": lambda x: special.logsumexp(x * 30, axis=0),
        "special.softmax": lambda x: special.softmax(x, axis=1),
        "optimize.linear_sum_assignment": lambda x: optimize.linear_sum_assignment(x),
        "sparse.csr_array": lambda x: sparse.csr_array(x * (x > 0.9)),
        "sparse product": lambda x: sparse.csr_array(x * (x > 0.9)) @ x[0],
        "sparse product from the right": lambda x: x.T @ sparse.csr_array(x * (x > 0.9)),
        "sparse.csgraph": lambda x: sparse.csgraph.connected_components(x[:, :300] > 0.998),
    },
    "points": {
        "spatial.cdist": lambda x: spatial.distance.cdist(x[:300], x[-400:]),
        "spatial.KDTree": lambda x: spatial.KDTree(x).query(x[:500] * 0.5, 3),
        "spatial.ConvexHull": lambda x: x[spatial.ConvexHull(x).vertices],
        "spatial.Rotation": lambda x: spatial.transform.Rotation.from_rotvec(x[0]).apply(x),
        "interpolate.griddata": lambda x: interpolate.griddata(x[:, :2], x[:, 2], x[:99, 1:]),
        "cluster.kmeans2": lambda x: cluster.vq.kmeans2(x, x[:4], minit="matrix"),
        "cluster.linkage": lambda x: cluster.hierarchy.fcluster(
            cluster.hierarchy.linkage(x[:400], "ward"), 5, "maxclust"
        ),
    },
    "image": {
        "signal.convolve2d": lambda x: signal.convolve2d(x, x[:3, :5], "same", "symm"),
        "interpolate.interpn": lambda x: interpolate.interpn(
            (grid_of(x), grid_of(x.T)), x, x.reshape(-1, 2) * 299
        ),
        "ndimage.gaussian_filter": lambda x: ndimage.gaussian_filter(x, 2),
        "ndimage.gaussian_filter with NaN": lambda x: ndimage.gaussian_filter(with_nans(x), 1),
        "ndimage.uniform_filter with NaN": lambda x: ndimage.uniform_filter(with_nans(x), 3),
        "ndimage.maximum_filter with NaN": lambda x: ndimage.maximum_filter(with_nans(x), 3),
        "ndimage.median_filter with NaN": lambda x: ndimage.median_filter(with_nans(x), 3),
        "ndimage.correlate of bytes": lambda x: ndimage.correlate(as_bytes(x), [[1, -2, 1]]),
        "ndimage.generic_filter": lambda x: ndimage.generic_filter(x[:30, :40], np.ptp, 3),
        "ndimage output in scratch": filtered_into_scratch,
        "ndimage output in a view": filtered_into_a_view,
        "ndimage.label": lambda x: ndimage.label(x > 0.6),
        "ndimage.find_objects": lambda x: ndimage.find_objects(labels_of(x)),
        "ndimage.center_of_mass": lambda x: ndimage.center_of_mass(x, labels_of(x), [1, 2, 3]),
        "ndimage.sum_labels": lambda x: ndimage.sum_labels(x, labels_of(x), np.arange(1, 9)),
        "ndimage.binary_fill_holes": lambda x: ndimage.binary_fill_holes(x > 0.5),
        "ndimage.zoom": lambda x: ndimage.zoom(x, 1.5),
        "ndimage.rotate": lambda x: ndimage.rotate(x, 20, order=1),
        "ndimage.map_coordinates": lambda x: ndimage.map_coordinates(x, [x * 299, x[::-1] * 399]),
        "ndimage.distance_transform_edt": lambda x: ndimage.distance_transform_edt(x > 0.4),
        "ndimage.distance_transform_cdt": lambda x: ndimage.distance_transform_cdt(x > 0.4),
        "filters.sobel": lambda x: filters.sobel(x),
        "filters.threshold_otsu": lambda x: x > filters.threshold_otsu(x),
        "filters.threshold_sauvola": lambda x: filters.threshold_sauvola(x, 15),
        "filters.rank.median": lambda x: filters.rank.median(as_bytes(x), morphology.disk(2)),
        "morphology.opening": lambda x: morphology.opening(x, morphology.disk(2)),
        "morphology.skeletonize": lambda x: morphology.skeletonize(x > 0.55),
        "morphology.reconstruction": lambda x: morphology.reconstruction(x - 0.125, x),
        "measure.label": lambda x: measure.label(x > 0.6, return_num=True),
        "measure.regionprops_table": lambda x: measure.regionprops_table(
            labels_of(x), x, ["area", "centroid", "intensity_mean"]
        ),
        "measure.find_contours": lambda x: measure.find_contours(x, 0.75)[:5],
        "measure.block_reduce": lambda x: measure.block_reduce(x, 7, np.max),
        "transform.resize": lambda x: transform.resize(x, (120, 170)),
        "transform.integral_image": lambda x: transform.integral_image(as_bytes(x)),
        "exposure.equalize_hist": lambda x: exposure.equalize_hist(x),
        "exposure.equalize_adapthist": lambda x: exposure.equalize_adapthist(x),
        "exposure.rescale_intensity": lambda x: exposure.rescale_intensity(x, (x[0].min(), 0.75)),
        "feature.canny": lambda x: feature.canny(x, 2),
        "feature.peak_local_max": lambda x: feature.peak_local_max(x, 10),
        "feature.match_template": lambda x: feature.match_template(x, x[40:70, 50:90]),
        "segmentation.watershed": lambda x: segmentation.watershed(-x, labels_of(x)),
        "segmentation.find_boundaries": lambda x: segmentation.find_boundaries(labels_of(x)),
        "segmentation.flood_fill in place": flooded_in_place,
        "metrics.structural_similarity": lambda x: metrics.structural_similarity(
            x, x * x, data_range=1, full=True
        ),
        "metrics.peak_signal_noise_ratio": lambda x: metrics.peak_signal_noise_ratio(x, x * x),
        "restoration.denoise_tv_chambolle": lambda x: restoration.denoise_tv_chambolle(
            x, max_num_iter=10
        ),
        "restoration.richardson_lucy": lambda x: restoration.richardson_lucy(
            x, np.full((4, 4), 1 / 16), 3
        ),
    },
    "image32": {
        "fft.rfft2": lambda x: fft.rfft2(x),
        "ndimage.sobel": lambda x: np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)),
        "filters.gaussian": lambda x: filters.gaussian(x, 1.5),
        "transform.rotate": lambda x: transform.rotate(x, 30),
    },
    "photo": {
        "color.rgb2gray": lambda x: color.rgb2gray(x),
        "color.rgb2lab": lambda x: color.rgb2lab(x),
        "color.rgb2hsv": lambda x: color.rgb2hsv(as_bytes(x)),
        "exposure.match_histograms": lambda x: exposure.match_histograms(x, x * x, channel_axis=-1),
        "feature.hog": lambda x: feature.hog(x, pixels_per_cell=(32, 32), channel_axis=-1),
        "segmentation.slic": lambda x: segmentation.slic(x, 30, max_num_iter=3),
    },
}


@pytest.mark.parametrize(
    ("data", "call"),
    [pytest.param(data, call, id=name) for data in CALLS for name, call in CALLS[data].items()],
)
def test_a_library_call_agrees_with_plain_python(data, call):
    def function(x):
        return used(call(prepared(x)))

    assert_like_python(function, INPUTS[data]())


# These are the parameters of the functions that `ComprehensiveFCParameters` does not list.
UNLISTED = {
    "_aggregate_on_chunks": [{"f_agg": "max", "chunk_len": 7}, {"f_agg": "var", "chunk_len": 50}],
    "_estimate_friedrich_coefficients": [{"m": 3, "r": 30}],
    "_get_length_sequences_where": [{}],
    "_into_subchunks": [{"subchunk_length": 4}, {"subchunk_length": 3, "every_n": 2}],
    "_roll": [{"shift": 3}, {"shift": -2}],
    "matrix_profile": [{"threshold": 0.98, "feature": "min"}],
}


def calculator_names():
    """Returns the names of the functions of tsfresh that take an array.

    They are read from its source, since importing it would slow the collection of every test run.
    """
    package = importlib.util.find_spec("tsfresh")
    if package is None:
        return ["tsfresh is missing"]
    path = Path(package.origin).parent / "feature_extraction" / "feature_calculators.py"
    return [
        node.name
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.FunctionDef) and node.args.args[0].arg in ("x", "a")
    ]


def keywords_of(name, calculator):
    """Returns the keywords of up to three calls, from the start, middle and end of the list."""
    from tsfresh.feature_extraction import ComprehensiveFCParameters

    listed = (UNLISTED | dict(ComprehensiveFCParameters()))[name] or [{}]
    few = [listed[n] for n in sorted({0, len(listed) // 2, len(listed) - 1})]
    return [{"param": few}] if getattr(calculator, "fctype", None) == "combiner" else few


@pytest.mark.parametrize("way", ["decorated", "called inside"])
@pytest.mark.parametrize("name", calculator_names())
def test_a_tsfresh_calculator_agrees_with_plain_python(name, way):
    tsfresh = pytest.importorskip("tsfresh")
    if name == "matrix_profile":
        pytest.importorskip("matrixprofile")
    calculator = getattr(tsfresh.feature_extraction.feature_calculators, name)
    # The steps of a quarter give the repeated values that several calculators look for.
    x = np.round(noise(600) * 24 + np.arange(600) % 50 / 5) / 4 - 3
    if name == "_get_length_sequences_where":
        x = np.floor(noise(600) * 2)
    times = pd.date_range("2020-01-01", periods=len(x), freq="h")
    needs_times = getattr(calculator, "index_type", None) is pd.DatetimeIndex

    def inside(x, **keywords):
        computed = np.abs(x - 1) * 2 - x - 1
        if needs_times:
            computed = pd.Series(computed, times)
        return used(settled(calculator(computed, **keywords)))

    if needs_times and way == "decorated":
        x = pd.Series(x, times)
    for keywords in keywords_of(name, calculator):
        assert_like_python(calculator if way == "decorated" else inside, x, **keywords)


@pytest.mark.parametrize("depth", [4096, 5000])
@pytest.mark.parametrize("is_turned", [False, True])
def test_a_deep_product_is_summed_in_pieces(depth, is_turned):
    rng = np.random.default_rng(depth)
    left, right = (rng.integers(-9, 9, (depth, width)).astype("float32") for width in (33, 45))
    function = sk.jit((lambda a, b: a.T @ b) if is_turned else np.matmul, strict=True)
    given = left if is_turned else left.T.copy(), right
    np.testing.assert_array_equal(function(*given), left.T @ right, strict=True)
    assert len(function.workload(*given).kernels) > 1
