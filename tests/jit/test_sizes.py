"""New sizes and numbers find their kernels compiled, and get the bits that fixed ones give."""

import pickle
import sys

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
import sketch.dask
from tests.scripts import run_python

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((40, 70), "float32")


def photos(count=40):
    random = np.random.default_rng(1)
    sizes = random.integers((200, 300), (500, 700), (count, 2))
    return [random.integers(0, 256, (*size, 3), "uint8") for size in sizes]


def sharpen(photo):
    x = photo.astype("float32")
    blurred = sk.ndimage.gaussian_filter(x, (1.5, 1.5, 0))
    return np.clip(np.rint(2 * x - blurred), 0, 255).astype("uint8")


def thumbnail(photo):
    small = sk.Pool2d("avg", 3, stride=2, pad=1)(photo.astype("float32") / 255)
    return small - small.mean(axis=(0, 1))


@pytest.mark.parametrize("function", [sharpen, thumbnail])
def test_forty_photos_compile_three_times_at_most(function, builds):
    jitted, pictures = sk.jit(function, layout="HWC"), photos()
    results = list(map(jitted, pictures))
    assert len(builds) <= 3
    fixed = sk.jit(function, layout="HWC", dynamic=False)
    assert results[-1].tobytes() == fixed(pictures[-1]).tobytes()


def test_a_planned_filter_compiles_once_for_any_size_and_sigma(builds, monkeypatch):
    monkeypatch.setattr("sketch.imaging.settings.FilterSetting.run", lambda *_: None)
    for index, photo in enumerate(photos()):
        sigma = (1.9 + index / 200,) * 2 + (0,)
        result = sk.ndimage.gaussian_filter(photo, sigma, output="float32")
    assert len(builds) == 1
    expected = scipy.ndimage.gaussian_filter(photo, sigma, output="float32")
    np.testing.assert_allclose(result, expected, atol=1e-3)


@pytest.mark.parametrize(("dynamic", "most"), [(None, 2), (True, 1)])
def test_forty_floats_compile_twice_at_most(dynamic, most, builds):
    def curve(x, gain):
        return np.maximum(x * gain + (1 - gain), gain / 4) / gain

    jitted = sk.jit(curve, dynamic=dynamic)
    for gain in RANDOM.uniform(0.5, 2, 40).tolist():
        assert jitted(X, gain).tobytes() == curve(X, gain).tobytes()
    assert len(builds) <= most


def test_special_numbers_mean_the_same_when_they_are_passed():
    def mixed(x, a):
        return np.minimum(x * a, a) + np.where(x > a, a, -0.0)

    jitted = sk.jit(mixed, dynamic=True)
    with np.errstate(all="ignore"):
        for a in (1.5, 2.5, 0.0, 1.0, np.inf, np.nan, -np.inf, 1e-45, 3.5):
            np.testing.assert_array_equal(jitted(X, a), mixed(X, a))


def test_dynamic_false_compiles_each_size_and_number(builds):
    jitted = sk.jit(lambda x, gain: x * gain, dynamic=False)
    for rows, gain in [(40, 2.5), (39, 2.5), (38, 2.5), (38, 3.5), (38, 4.5)]:
        jitted(X[:rows], gain)
    assert len(builds) == 5


def test_new_weights_of_the_same_shape_compile_nothing(builds):
    image = RANDOM.standard_normal((1, 8, 12, 12), "float32")
    for _ in range(3):
        s = sk.WorkloadSketch()
        weights = RANDOM.standard_normal((8, 8, 1, 1), "float32")
        s.output(sk.Conv2d()(s.input(image.shape, image.dtype, "NCHW"), weights))
        expected = np.einsum("nchw,oc->nohw", image, weights[..., 0, 0])
        np.testing.assert_allclose(s.compile()(image), expected, atol=1e-5)
    assert len(builds) == 1


def test_uneven_chunks_share_their_kernels(builds):
    x = RANDOM.standard_normal((300, 400), "float32")
    chunked = da.from_array(x, ((90, 100, 110), (150, 120, 130)))
    with dask.config.set(scheduler="synchronous"):
        result = sk.dask.apply(sk.jit(lambda x: np.abs(x) * 3), chunked).compute()
    assert len(builds) == 1
    np.testing.assert_array_equal(result, np.abs(x) * 3)


def test_the_option_is_checked_and_pickled():
    with pytest.raises(sk.ValidationError, match="jit: dynamic"):
        sk.jit(np.abs, dynamic="sizes")
    for dynamic in (None, True, False):
        assert pickle.loads(pickle.dumps(sk.jit(thumbnail, dynamic=dynamic))).dynamic is dynamic


def test_what_is_exported_has_its_lengths_in_its_c(tmp_path):
    workload = sk.jit(lambda x: x.sum(axis=1) * 2, dynamic=True).workload(X)
    assert "struct sizes" in workload.source
    exported = workload.export_c(tmp_path)
    assert not any("struct sizes" in path.read_text() for path in exported.glob("*.c"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_sizes_share_their_scratch_memory(tmp_path):
    script = """
import numpy as np, sketch as sk
jitted = sk.jit(lambda x: np.cumsum(x, axis=0).sum(axis=1), dynamic=True)
x, resident = np.ones((2048, 2048), "float32"), []
for rows in range(2048, 2038, -1):
    jitted(x[:rows])
    resident.append(int(open("/proc/self/statm").read().split()[1]) * 4096)
print(jitted.workload(x).program.arena_bytes, resident[-1] - resident[0])
"""
    arena, growth = map(int, run_python("-c", script, folder=tmp_path).split())
    assert growth < 2**24 <= arena
