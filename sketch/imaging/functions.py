"""The table of those functions of `scipy.ndimage` that have kernels here."""

from sketch.imaging.filter import BinaryFilter, Filter, Flooding, HoleFilling
from sketch.imaging.measurements import (
    center_of_mass,
    extrema,
    maximum,
    maximum_position,
    mean,
    median,
    minimum,
    minimum_position,
    standard_deviation,
    sum,
    sum_labels,
    variance,
)
from sketch.imaging.objects import distance_transform_edt, find_objects, label
from sketch.imaging.sampler import Sampler, SplineFilter
from sketch.imaging.windows.filters import generic_filter, vectorized_filter
from sketch.ops.filters import morphology, order, sampling, warps, weighted
from sketch.ops.filters.morphology import generate_binary_structure

correlate = Filter(weighted.correlate)
convolve = Filter(weighted.convolve)
correlate1d = Filter(weighted.correlate1d)
convolve1d = Filter(weighted.convolve1d)
gaussian_filter = Filter(weighted.gaussian_filter)
gaussian_filter1d = Filter(weighted.gaussian_filter1d)
uniform_filter = Filter(weighted.uniform_filter)
uniform_filter1d = Filter(weighted.uniform_filter1d)
sobel = Filter(weighted.sobel)
prewitt = Filter(weighted.prewitt)
laplace = Filter(weighted.laplace)
gaussian_laplace = Filter(weighted.gaussian_laplace)
gaussian_gradient_magnitude = Filter(weighted.gaussian_gradient_magnitude)

minimum_filter = Filter(order.minimum_filter)
maximum_filter = Filter(order.maximum_filter)
minimum_filter1d = Filter(order.minimum_filter1d)
maximum_filter1d = Filter(order.maximum_filter1d)
median_filter = Filter(order.median_filter)
rank_filter = Filter(order.rank_filter)
percentile_filter = Filter(order.percentile_filter)

grey_erosion = Filter(morphology.grey_erosion)
grey_dilation = Filter(morphology.grey_dilation)
grey_opening = Filter(morphology.grey_opening)
grey_closing = Filter(morphology.grey_closing)
white_tophat = Filter(morphology.white_tophat)
black_tophat = Filter(morphology.black_tophat)
morphological_gradient = Filter(morphology.morphological_gradient, keeps_type=True)
morphological_laplace = Filter(morphology.morphological_laplace, keeps_type=True)
binary_erosion = BinaryFilter(morphology.binary_erosion)
binary_dilation = BinaryFilter(morphology.binary_dilation)
binary_opening = BinaryFilter(morphology.binary_opening, binary_erosion, binary_dilation)
binary_closing = BinaryFilter(morphology.binary_closing, binary_dilation, binary_erosion)
binary_propagation = Flooding(morphology.binary_propagation)
binary_fill_holes = HoleFilling(morphology.binary_fill_holes)

zoom = Sampler(sampling.zoom, warps.zoomed)
shift = Sampler(sampling.shift, warps.shifted)
rotate = Sampler(sampling.rotate, warps.rotated)
affine_transform = Sampler(sampling.affine_transform, warps.transformed)
map_coordinates = Sampler(sampling.map_coordinates, None)
spline_filter = SplineFilter(sampling.spline_filter)
spline_filter1d = SplineFilter(sampling.spline_filter1d)

__all__ = [
    "affine_transform", "binary_closing", "binary_dilation", "binary_erosion", "binary_fill_holes",
    "binary_opening", "binary_propagation", "black_tophat", "center_of_mass", "convolve",
    "convolve1d", "correlate", "correlate1d", "distance_transform_edt", "extrema", "find_objects",
    "gaussian_filter", "gaussian_filter1d", "gaussian_gradient_magnitude", "gaussian_laplace",
    "generate_binary_structure", "generic_filter", "grey_closing", "grey_dilation", "grey_erosion",
    "grey_opening", "label", "laplace", "map_coordinates", "maximum", "maximum_filter",
    "maximum_filter1d", "maximum_position", "mean", "median", "median_filter", "minimum",
    "minimum_filter", "minimum_filter1d", "minimum_position", "morphological_gradient",
    "morphological_laplace", "percentile_filter", "prewitt", "rank_filter", "rotate", "shift",
    "sobel", "spline_filter", "spline_filter1d", "standard_deviation", "sum", "sum_labels",
    "uniform_filter", "uniform_filter1d", "variance", "vectorized_filter", "white_tophat", "zoom",
]  # fmt: skip
