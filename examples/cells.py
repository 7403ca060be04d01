"""Count and measure the cells in a stained section by their nuclei, and outline them in cells.png.

Nuclei that touch count as one, and those under a heavy brown stain are missed.

The picture, of colonic glands, comes with scikit-image. It is from the Center for Microscopy and
Molecular Imaging (CMMI), and has no known copyright restrictions.
"""

import numpy as np
from skimage import color, data, io, measure

import sketch as sk
from sketch import ndimage

# These weigh the absorbance of red, green and blue to give the amount of the nuclei's blue stain.
HAEMATOXYLIN = color.hed_from_rgb[:, 0].astype(np.float32)


@sk.jit
def find_nuclei(photograph, least_area=25):
    absorbance = -np.log((photograph.astype(np.float32) + 1) / 256)
    stain = ndimage.gaussian_filter((absorbance * HAEMATOXYLIN).sum(axis=-1), 1.5)
    # A nucleus is bluer than its surroundings, and is not one of the brown membranes.
    mask = stain > ndimage.uniform_filter(stain, 31) + 0.07
    mask &= photograph[..., 2] > 0.85 * photograph[..., 0]
    mask = ndimage.binary_opening(ndimage.binary_fill_holes(mask))
    labels, _ = ndimage.label(mask)
    large = np.bincount(labels.ravel()) >= least_area
    return stain, *ndimage.label(mask & large[labels])


@sk.jit
def measure_nuclei(stain, labels, index):
    inside = labels > 0
    areas = ndimage.sum_labels(inside, labels, index)
    widths = 2 * ndimage.maximum(ndimage.distance_transform_edt(inside), labels, index)
    centres = np.array(ndimage.center_of_mass(inside, labels, index))
    return areas, widths, ndimage.mean(stain, labels, index), centres


@sk.jit
def outline(photograph, labels):
    edges = ndimage.binary_dilation(labels > 0) & (labels == 0)
    return np.where(edges[..., None], np.uint8([0, 230, 60]), photograph)


photograph = data.immunohistochemistry()
stain, labels, count = find_nuclei(photograph)
areas, widths, stains, centres = measure_nuclei(stain, labels, np.arange(1, count + 1))

np.testing.assert_array_equal(labels, measure.label(labels > 0, connectivity=1))
regions = measure.regionprops(labels, stain)
np.testing.assert_array_equal(areas, [region.area for region in regions])
np.testing.assert_allclose(stains, [region.intensity_mean for region in regions], rtol=1e-4)
np.testing.assert_allclose(centres, [region.centroid for region in regions])

io.imsave("cells.png", outline(photograph, labels))
print(f"{count} nuclei, outlined in cells.png. The largest:")
print("  row  column  area  width  stain")
for at in np.argsort(-areas)[:5]:
    row, column = centres[at]
    print(f"{row:5.0f} {column:7.0f} {areas[at]:5.0f} {widths[at]:6.1f} {stains[at]:6.2f}")
