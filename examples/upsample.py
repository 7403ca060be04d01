"""Double a photograph's size with a depthwise transposed convolution, uint8 in and out."""

import numpy as np
from skimage import data, transform

import sketch as sk

TAPS = np.array([1, 3, 3, 1], np.float32) / 4
BILINEAR = np.tile(np.outer(TAPS, TAPS), (3, 1, 1, 1))  # (channels, 1, 4, 4)


@sk.jit(layout="HWC")
def upsample(image):
    large = sk.ConvTranspose2d(stride=2, pad=1, groups=3)(image.astype("float32"), BILINEAR)
    return np.rint(large).astype("uint8")


photograph = data.chelsea()
result = upsample(photograph)

# Both fade to black at the border.
expected = transform.rescale(
    photograph, 2, order=1, mode="constant", preserve_range=True, channel_axis=-1
)
np.testing.assert_allclose(result, expected, atol=0.501)
print(upsample.workload(photograph).explain())
