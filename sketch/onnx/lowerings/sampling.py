"""GridSample, by which detectors attend to a few computed points of an image."""

import itertools
from functools import reduce
from typing import Literal

import numpy as np

from sketch import ops
from sketch.onnx.lowerings.precision import cast, widen
from sketch.onnx.table import Context, Flag, lowers, require
from sketch.tensor import Tensor

Padding = Literal["zeros", "border", "reflection"]
_CUBIC = -0.75
_MOST_TAPS = 64


@lowers("GridSample")
def grid_sample(
    x: Tensor,
    grid: Tensor,
    *,
    mode: Literal["linear", "nearest", "cubic", "bilinear", "bicubic"],
    padding_mode: Padding,
    align_corners: Flag,
    node: Context,
) -> Tensor:
    rank, kind = x.ndim - 2, mode.removeprefix("bi")
    name = kind if node.opset >= 20 or kind == "nearest" else f"bi{kind}"
    require(mode == name, f"opset {node.opset} calls mode {mode!r} {name!r}")
    require(
        rank > 0 and grid.ndim == x.ndim and (grid.shape[0], grid.shape[-1]) == (x.shape[0], rank),
        f"a grid of shape {grid.shape} does not give points in {x.shape}",
    )
    require(all(x.shape[2:]), f"shape {x.shape} has no points to sample")
    require(x.dtype.kind == "f" or kind == "nearest", f"{x.dtype} needs mode 'nearest'; add a Cast")
    count = {"nearest": 1, "linear": 2, "cubic": 4}[kind] ** rank
    require(count <= _MOST_TAPS, f"it takes up to {_MOST_TAPS} taps a point, not {count}")
    # The grid names the last axis first. Channels come last, so a tap is a run of memory.
    axes = [
        _taps(widen(grid[..., rank - 1 - axis]), length, kind, padding_mode, align_corners)
        for axis, length in enumerate(x.shape[2:])
    ]
    image = ops.transpose(widen(x), (0, *range(2, x.ndim), 1))
    items, terms = node.counting(x.shape[0], 0, rank + 1), []
    for taps in itertools.product(*axes):
        places, weights, real = zip(*taps, strict=True)
        term = image[(items, *places)]
        if padding_mode == "zeros":
            term = ops.where(reduce(ops.logical_and, real)[..., None], term, term.dtype.type(0))
        weight = cast(reduce(ops.multiply, weights)[..., None], term.dtype)
        terms.append(term if kind == "nearest" else term * weight)
    y = cast(reduce(ops.add, terms), x.dtype)
    return ops.transpose(y, (0, rank + 1, *range(1, rank + 1)))


def _taps(
    share: Tensor, length: int, kind: str, padding: Padding, corners: int
) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Along one axis, each tap's index, its weight, and whether it lies in the image."""

    def inside(at: Tensor) -> Tensor:
        if padding == "reflection" and length > 1:
            low, span = (0, length - 1) if corners else (-0.5, length)
            at = low + span - ops.abs(ops.remainder(at - low, 2 * span) - span)
        return ops.clip(at, 0, length - 1)

    at = (share + 1) / 2 * (length - 1) if corners else ((share + 1) * length - 1) / 2
    at = at if padding == "zeros" or kind == "cubic" else inside(at)
    first = ops.rint(at) if kind == "nearest" else ops.floor(at)
    weights = {0: 1 - (part := at - first), 1: part} if kind != "nearest" else {0: first}
    if kind == "cubic":
        weights = {-1: _far(1 + part), 0: _near(part), 1: _near(1 - part), 2: _far(2 - part)}
    taps = []
    for step, weight in weights.items():
        tap = first + step
        # The clip in integers is for a NaN.
        index = ops.clip(cast(inside(tap), np.int32), 0, length - 1)
        taps.append((index, weight, (tap >= 0) & (tap < length)))
    return taps


def _near(x: Tensor) -> Tensor:
    return ((_CUBIC + 2) * x - (_CUBIC + 3)) * x * x + 1


def _far(x: Tensor) -> Tensor:
    return (((x - 5) * x + 8) * x - 4) * _CUBIC
