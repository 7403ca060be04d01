"""An image pyramid over a chunked Dask array. The halos and strides are worked out for you."""

import dask
import dask.array as da
import numpy as np
from skimage import data

import sketch as sk


@sk.jit(layout="HWC")
def pyramid(image, levels=3):
    shrink = sk.Pool2d("avg", size=3, stride=2, pad=1)
    results = [shrink(image.astype("float32"))]
    while len(results) < levels:
        results.append(shrink(results[-1]))
    return results


photograph = data.hubble_deep_field()  # (872, 1000, 3) uint8
chunked = da.from_array(photograph, chunks=((301, 571), 500, 3))
lazy = sk.dask.apply(pyramid, chunked)

for level, result, whole in zip(lazy, dask.compute(*lazy), pyramid(photograph), strict=True):
    np.testing.assert_allclose(result, whole, rtol=1e-5)
    print(f"{level.shape} in chunks {level.chunks} equals the whole array's")
