"""A SciPy pipeline on a photograph, with only its import changed, fused and timed beside SciPy."""

import timeit

import numpy as np
import scipy.ndimage
from skimage import data

import sketch as sk
import sketch.ndimage


def outlines(photograph, ndi):
    """The edges of a picture, once its speckles and its uneven lighting are gone."""
    clean = ndi.median_filter(photograph, size=(3, 3, 1))
    level = ndi.white_tophat(clean, size=(25, 25, 1)).astype(np.float32)
    down = ndi.gaussian_filter(level, sigma=(1, 1, 0), order=(1, 0, 0))
    across = ndi.gaussian_filter(level, sigma=(1, 1, 0), order=(0, 1, 0))
    return np.hypot(down, across)


def with_scipy(photograph):
    return outlines(photograph, scipy.ndimage)


@sk.jit
def with_sketch(photograph):
    return outlines(photograph, sketch.ndimage)


def milliseconds(function):
    return 1e3 * min(timeit.repeat(lambda: function(astronaut), number=1, repeat=5))


astronaut = data.astronaut()  # (512, 512, 3) uint8
np.testing.assert_allclose(with_sketch(astronaut), with_scipy(astronaut), atol=1e-3)
ours, theirs = milliseconds(with_sketch), milliseconds(with_scipy)
print(with_sketch.explain(astronaut))
print(f"\nThe same result in {ours:.2f} ms, against SciPy's {theirs:.0f} ms: {theirs / ours:.0f}x")
