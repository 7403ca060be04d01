"""GridSample, by which detectors attend to a few computed points of an image."""

from typing import Literal

from sketch.onnx.table import Context, Flag, lowers, require
from sketch.ops.grids import grid_samples
from sketch.tensor import Tensor

Padding = Literal["zeros", "border", "reflection"]
_EXTENSIONS = {"zeros": "grid-constant", "border": "nearest"}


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
    extension = _EXTENSIONS.get(padding_mode, "mirror" if align_corners else "reflect")
    return grid_samples(x, grid, kind, extension, bool(align_corners))
