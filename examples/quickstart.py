"""Normalise, pool and clamp a photograph in one kernel, and time it beside NumPy."""

import timeit

import numpy as np
from skimage import data

import sketch as sk

photograph = data.astronaut()  # (512, 512, 3) uint8
mean = np.array([0.485, 0.456, 0.406], np.float32)
deviation = np.array([0.229, 0.224, 0.225], np.float32)

s = sk.WorkloadSketch()
x = s.input(photograph.shape, "uint8", layout="HWC", name="photograph")
normalised = (x.astype("float32") * (1 / 255) - mean) * (1 / deviation)
s.output(sk.clip(sk.Pool2d("avg", size=2)(normalised), -2, 2), name="thumbnail")
run = s.compile()


def with_numpy(image):
    y = (image.astype(np.float32) * (1 / 255) - mean) * (1 / deviation)
    return np.clip((y[::2, ::2] + y[::2, 1::2] + y[1::2, ::2] + y[1::2, 1::2]) * 0.25, -2, 2)


def microseconds(function):
    return 1e6 * min(timeit.repeat(lambda: function(photograph), number=1, repeat=50))


np.testing.assert_allclose(run(photograph), with_numpy(photograph), atol=1e-5)
ours, theirs = microseconds(run), microseconds(with_numpy)
print(run.explain())
print(f"sketch {ours:.0f} µs, NumPy {theirs:.0f} µs: {theirs / ours:.0f}x")
