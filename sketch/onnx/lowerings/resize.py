"""Resize, and Upsample, which it replaced."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Literal

import numpy as np

from sketch import ops
from sketch.ir.graph import Array
from sketch.onnx.lowerings.precision import cast
from sketch.onnx.table import Context, Flag, Ints, axes_of, lowers, require
from sketch.ops.ratios import simplest_fraction, spelled
from sketch.tensor import Tensor

Mode = Literal["nearest", "linear", "cubic"]
Policy = Literal["stretch", "not_larger", "not_smaller"]

_CROP = "tf_crop_and_resize"


@lowers("Upsample")
def upsample(
    x: Tensor, scales: Array, *, mode: Literal["nearest", "linear"], node: Context
) -> Tensor:
    sizes, factors = _read_scales(scales, x, range(x.ndim), node)
    require(
        node.opset >= 10 or min(factors, default=1) >= 1,
        f"scales {scales} must be 1 or more; shrink with Resize",
    )
    for axis, (size, factor) in enumerate(zip(sizes, factors, strict=True)):
        if factor != 1:
            # Opset 10 let this op shrink, and then it picks the later neighbour.
            rounding = "floor" if factor > 1 else "ceil"
            settings = {"rounding": rounding, "scales": spelled(factor), "axes": [axis]}
            x = _resized(x, [size], mode, "asymmetric", **settings)
    return x


@lowers("Resize")
def resize(
    x: Tensor,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Ints | None = None,
    *,
    mode: Mode,
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    extrapolation_value: float = 0.0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: Policy = "stretch",
    antialias: Flag = 0,
    cubic_coeff_a: float = -0.75,
    exclude_outside: Flag = 0,
    node: Context,
) -> Tensor:
    if node.opset == 10 and roi is not None:
        # That version has no region, so its second input is the scales.
        require(mode != "cubic", 'opset 10 has no mode "cubic"; export with opset 11 or later')
        return upsample(x, roi, mode="nearest" if mode == "nearest" else "linear", node=node)
    axes = axes_of(axes or range(x.ndim), x.ndim)
    lengths = [x.shape[axis] for axis in axes]
    if scales is not None and scales.size:
        require(not sizes, "give scales or sizes, not both")
        sizes, factors = _read_scales(scales, x, axes, node)
    else:
        sizes, factors = _read_sizes(sizes or (), lengths, keep_aspect_ratio_policy)

    coordinates = coordinate_transformation_mode
    regions = [[Fraction(0), Fraction(1)]] * len(axes)
    if coordinates == _CROP and roi is not None and roi.size:
        require(roi.shape == (2 * len(axes),), f"roi must have two numbers for each of {axes}")
        require(np.isfinite(roi).all(), f"roi {roi} must be finite")
        regions = [list(map(simplest_fraction, ends)) for ends in roi.reshape(2, -1).T]
    changed = [i for i in range(len(axes)) if factors[i] != 1 or regions[i] != [0, 1]]
    return _resized(
        x,
        [sizes[i] for i in changed],
        mode,
        coordinates,
        rounding=nearest_mode,
        scales=[spelled(factors[i]) for i in changed],
        axes=[axes[i] for i in changed],
        roi=[list(map(spelled, regions[i])) for i in changed] if coordinates == _CROP else None,
        extrapolation=extrapolation_value,
        antialias=bool(antialias) and mode != "nearest",
        coefficient=cubic_coeff_a if mode == "cubic" else None,
        exclude_outside=bool(exclude_outside),
    )


def _resized(
    x: Tensor, size: list[int], mode: Mode, coordinates: str, **settings: object
) -> Tensor:
    if mode == "nearest" or x.dtype.kind == "f" or x.dtype.itemsize < 8:
        return ops.resize(x, size, mode, coordinates, **settings)
    real = x.astype(np.float64)
    return cast(ops.rint(ops.resize(real, size, mode, coordinates, **settings)), x.dtype)


def _read_scales(
    scales: Array | Sequence[float], x: Tensor, axes: Sequence[int], node: Context
) -> tuple[Ints, list[Fraction]]:
    values = np.asarray(scales, np.float32)
    require(
        values.shape == (len(axes),) and (np.isfinite(values) & (values > 0)).all(),
        f"scales {values} must be {len(axes)} positive numbers",
    )
    pairs = zip(axes, values, strict=True)
    sizes = tuple(node.lengths.of(node.outputs[0], x.shape, axis, scale) for axis, scale in pairs)
    return sizes, list(map(simplest_fraction, values))


def _read_sizes(sizes: Ints, lengths: list[int], policy: Policy) -> tuple[Ints, list[Fraction]]:
    require(len(sizes) == len(lengths), f"it needs {len(lengths)} scales or sizes, not {sizes}")
    factors = [
        Fraction(1) if size == n else Fraction(size, max(n, 1))
        for size, n in zip(sizes, lengths, strict=True)
    ]
    if policy == "stretch" or not factors:
        return sizes, factors
    factor = min(factors) if policy == "not_larger" else max(factors)
    return tuple(math.floor(n * factor + Fraction(1, 2)) for n in lengths), [factor] * len(lengths)
