"""From a uint8 photograph to a network's input: crop, shrink, normalise, channels first."""

import numpy as np
from skimage import data

import sketch as sk

MEAN = np.array([123.7, 116.3, 103.5], np.float32)
DEVIATION = np.array([58.4, 57.1, 57.4], np.float32)


@sk.jit(layout="HWC")
def preprocess(image, side=224):
    factor = min(image.shape[:2]) // side
    top, left = ((length - side * factor) // 2 for length in image.shape[:2])
    crop = image[top : top + side * factor, left : left + side * factor]
    small = sk.Pool2d("avg", factor)(crop.astype("float32"))
    return ((small - MEAN) / DEVIATION).astype("float16").to_layout("CHW")


photograph = data.astronaut()
result = preprocess(photograph)

small = photograph[32:480, 32:480].reshape(224, 2, 224, 2, 3).mean(axis=(1, 3))
np.testing.assert_allclose(result, ((small - MEAN) / DEVIATION).transpose(2, 0, 1), atol=2e-3)
print(preprocess.workload(photograph).explain())
