"""The structural similarity of two photographs, checked against scikit-image."""

import numpy as np
from skimage import color, data, metrics

import sketch as sk


@sk.jit(layout="HW")
def ssim_map(x, y, size=7):
    mean = sk.Pool2d("avg", size, stride=1)
    mx, my = mean(x), mean(y)
    unbiased = size**2 / (size**2 - 1)
    # These cancel in float32, but for values up to 1 what is lost is far below c2.
    variances = (mean(x * x) - mx * mx + mean(y * y) - my * my) * unbiased
    covariance = (mean(x * y) - mx * my) * unbiased
    c1, c2 = 0.01**2, 0.03**2
    return (
        (2 * mx * my + c1) * (2 * covariance + c2) / ((mx * mx + my * my + c1) * (variances + c2))
    )


left, right = (color.rgb2gray(view).astype(np.float32) for view in data.stereo_motorcycle()[:2])
ours = ssim_map(left, right).mean()
theirs = metrics.structural_similarity(left, right, data_range=1)
np.testing.assert_allclose(ours, theirs, atol=1e-4)
kernels = len(ssim_map.workload(left, right).kernels)
print(f"SSIM {ours:.4f} in {kernels} kernel; scikit-image gives {theirs:.4f}")
