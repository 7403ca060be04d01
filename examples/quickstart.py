"""A SciPy pipeline on an image, with only its import changed, fused and timed beside SciPy."""

import timeit

import numpy as np
import scipy.ndimage

import sketch as sk
import sketch.ndimage


def outlines(image, ndi):
    """The edges of a picture, once its speckles and its uneven lighting are gone."""
    clean = ndi.median_filter(image, size=(3, 3, 1))
    level = ndi.white_tophat(clean, size=(25, 25, 1)).astype(np.float32)
    down = ndi.gaussian_filter(level, sigma=(1, 1, 0), order=(1, 0, 0))
    across = ndi.gaussian_filter(level, sigma=(1, 1, 0), order=(0, 1, 0))
    return np.hypot(down, across)


def with_scipy(image):
    return outlines(image, scipy.ndimage)


@sk.jit
def with_sketch(image):
    return outlines(image, sketch.ndimage)


def speckled_tiles():
    """Returns a 512x512 RGB image of coloured tiles, lit from one side and speckled with white."""
    rng = np.random.default_rng(0)
    tiles = rng.uniform(0, 150, (32, 32, 3)).repeat(16, axis=0).repeat(16, axis=1)
    lit = tiles + np.linspace(0, 100, 512)[:, None]
    return np.where(rng.random(lit.shape) < 0.02, 255, lit).astype(np.uint8)


def milliseconds(function):
    return 1e3 * min(timeit.repeat(lambda: function(picture), number=1, repeat=5))


picture = speckled_tiles()
np.testing.assert_allclose(with_sketch(picture), with_scipy(picture), atol=1e-3)
ours, theirs = milliseconds(with_sketch), milliseconds(with_scipy)
print(with_sketch.explain(picture))
print(f"\nThe same result in {ours:.2f} ms, against SciPy's {theirs:.0f} ms: {theirs / ours:.0f}x")
