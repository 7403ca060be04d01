"""The filter rows in Halide, by hand schedules with parallel strips and by two autoschedulers.

As is usual there, only the inputs get a border.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import halide
import numpy as np

from benchmarks.engines import Form
from benchmarks.filters.rows import FilterRow
from benchmarks.filters.separable import Separable, weighted_sum
from benchmarks.row import Array
from benchmarks.settings import THREADS

hl: Any = halide
_AUTOSCHEDULERS = ("Adams2019", "Mullapudi2016")
_STRIP_ROWS = 128
_TYPES = {"float32": hl.Float(32), "uint8": hl.UInt(8)}
# By NumPy's axes. Halide's go the other way round.
_AXES = [hl.Var(name) for name in ("axis0", "axis1", "axis2")]


def _operator(function: Callable[[Any, Any], Any]) -> Callable[[Image, Any], Image]:
    def method(self: Image, other: Any) -> Image:
        value = (
            other.value if isinstance(other, Image) else hl.cast(self.value.type(), hl.f32(other))
        )
        return Image(function(self.value, value), self.ndim)

    return method


class Image:
    """An expression of the first `ndim` of `_AXES`, which has an array's arithmetic."""

    def __init__(self, value: Any, ndim: int, function: Any = None) -> None:
        # Adding 0 makes an expression of a call.
        self.value, self.ndim, self.function = value + 0, ndim, function

    __add__, __sub__, __mul__ = map(_operator, (operator.add, operator.sub, operator.mul))
    __truediv__, __rmul__ = _operator(operator.truediv), __mul__

    def astype(self, dtype: Any) -> Image:
        return Image(hl.cast(_TYPES[np.dtype(dtype).name], self.value), self.ndim)

    def at(self, *offsets: int) -> Any:
        shifts = itertools.zip_longest(_AXES[: self.ndim], offsets, fillvalue=0)
        return self.function[tuple(axis + shift for axis, shift in shifts)[::-1]]


class _Pipeline(Separable):
    def __init__(self, row: FilterRow, arrays: Sequence[Array]) -> None:
        self.row, self.axes = row, tuple(_AXES[: len(row.shape)][::-1])
        # Each function that a window reads, and whether it is a cheap first pass.
        self.stages: list[tuple[Any, bool]] = []
        self.inputs = []
        border = "repeat_edge" if row.kind in ("median", "heat", "tophat") else "mirror_image"
        for array in arrays:
            bounds = [(0, length) for length in array.shape[::-1]]
            source = hl.Func()
            source[self.axes] = hl.Buffer(array)[self.axes]
            bordered = getattr(hl.BoundaryConditions, border)(source, bounds)
            self.inputs.append(Image(bordered[self.axes], array.ndim, bordered))
        self._cheap: set[Image] = set()
        numpy = SimpleNamespace(
            clip=self._lifted(hl.clamp), rint=self._lifted(hl.round), sqrt=self._lifted(hl.sqrt)
        )
        result = self._heat() if row.kind == "heat" else row.program(self, numpy)(*self.inputs)
        self.output = hl.Func()
        self.output[self.axes] = result.value

    @staticmethod
    def _lifted(function: Callable[..., Any]) -> Callable[..., Image]:
        return lambda x, *numbers: Image(function(x.value, *numbers), x.ndim)

    def _staged(self, image: Image) -> Image:
        if image.function is None:
            image.function = hl.Func()
            image.function[self.axes] = image.value
            image.value = image.function[self.axes] + 0
            self.stages.append((image.function, image in self._cheap))
        return image

    def _taps(self, image: Image, axis: int, count: int) -> list[Any]:
        return [self._staged(image).at(*[0] * axis, i - count // 2) for i in range(count)]

    def along(self, image: Image, axis: int, weights: Sequence[float]) -> Image:
        taps = [Image(tap, image.ndim) for tap in self._taps(image, axis, len(weights))]
        result: Image = weighted_sum(taps, weights)
        self._cheap.update([result] * (len(weights) == 3))
        return result

    def _extreme(self, image: Image, footprint: Any, pick: Any) -> Image:
        """Columns of each height first, each from the one before, and then along the row."""
        heights, columns, column, known = footprint.sum(0).tolist(), {}, None, 0
        for height in sorted(set(heights)):
            taps = self._taps(image, 0, height)
            taps = (
                [column, *taps[: (height - known) // 2], *taps[(height + known) // 2 :]]
                if known
                else taps
            )
            columns[height] = (
                self._staged(Image(functools.reduce(pick, taps), 2)) if height > 1 else image
            )
            column, known = columns[height].value, height
        taps = [columns[height].at(0, x - len(heights) // 2) for x, height in enumerate(heights)]
        return Image(functools.reduce(pick, taps), 2)

    def white_tophat(self, image: Image, footprint: Any) -> Image:
        opened = self._extreme(self._extreme(image, footprint, hl.min), footprint, hl.max)
        return Image(image.value - opened.value, 2)

    def median_filter(self, image: Image, size: Sequence[int], mode: str) -> Image:
        """Sorts each column once, and then the rows of that, which rules out two corners."""
        side = size[0]
        columns = [Image(each, image.ndim) for each in _sorted(self._taps(image, 0, side))]
        self._cheap.update(columns)
        rows = [_sorted(self._taps(column, 1, side)) for column in columns]
        half = side * side // 2 + 1
        left = [
            rows[i][j]
            for i, j in itertools.product(range(side), repeat=2)
            if (i + 1) * (j + 1) <= half and (side - i) * (side - j) <= half
        ]
        return Image(_sorted(left)[len(left) // 2], image.ndim)

    def _heat(self) -> Image:
        (u,), (height, width), (y, x) = self.inputs, self.row.shape, _AXES[:2]
        for _ in range(self.row.settings["steps"]):
            self._staged(u)
            mean = (u.at(-1, 0) + u.at(1, 0) + u.at(0, -1) + u.at(0, 1)) / 4
            inside = (y > 0) & (y < height - 1) & (x > 0) & (x < width - 1)
            u = Image(hl.select(inside, hl.likely(mean), u.value), 2)
        return u

    def by_hand(self, inlines: bool, stages_input: bool, target: Any) -> None:
        shape, slowest = self.row.shape, _AXES[0]
        lanes = target.natural_vector_size(
            self.output.type() if self.row.kind != "unsharp" else hl.Float(32)
        )
        has_channels = len(shape) == 3 and not self.row.is_volume
        strip, row = hl.Var("strip"), hl.Var("row")

        def vectorised(function: Any) -> Any:
            if has_channels:
                function.bound(self.axes[0], 0, shape[2]).unroll(self.axes[0])
            return function.vectorize(self.axes[has_channels], max(lanes, 32))

        rows = min(_STRIP_ROWS, shape[0] // THREADS)
        vectorised(self.output).split(slowest, strip, row, rows).parallel(strip)
        stages = [function for function, is_cheap in self.stages if not (inlines and is_cheap)]
        for function in stages + [each.function for each in self.inputs] * stages_input:
            vectorised(function.store_at(self.output, strip).compute_at(self.output, row))
            if has_channels:
                function.reorder_storage(self.axes[1], self.axes[0], self.axes[2])
        if has_channels:
            buffer = self.output.output_buffer()
            buffer.dim(0).set_bounds(0, shape[2])
            buffer.dim(1).set_stride(shape[2])


def _sorted(values: Sequence[Any]) -> list[Any]:
    """By Batcher's merge exchange. Halide drops the comparisons that nothing uses."""
    values, top = list(values), 1 << max(len(values) - 1, 1).bit_length() - 1
    for p in (top >> shift for shift in range(top.bit_length())):
        q, r, d = top, 0, p
        while d > 0:
            for i in (i for i in range(len(values) - d) if i & p == r):
                pair = values[i], values[i + d]
                values[i], values[i + d] = hl.min(*pair), hl.max(*pair)
            q, r, d = q // 2, p, q - p
    return values


def _scheduled(row: FilterRow, arrays: Sequence[Array], target: Any) -> Iterator[Any]:
    # With the border inside each of its loads, some kernels take many minutes to compile.
    is_slow = row.dtype == "uint8" or row.kind in ("tophat", "median")
    stagings = [True] if is_slow else [False, True]
    for inlines, stages_input in itertools.product((False, True), stagings):
        each = _Pipeline(row, arrays)
        if not inlines or any(is_cheap for _, is_cheap in each.stages):
            each.by_hand(inlines, stages_input, target)
            yield hl.Pipeline(each.output)
    for name in _AUTOSCHEDULERS:
        hl.load_plugin(str(next(Path(hl.install_dir()).rglob(f"*autoschedule_{name.lower()}.*"))))
        output = _Pipeline(row, arrays).output
        output.set_estimates([(0, length) for length in row.shape[::-1]])
        pipeline = hl.Pipeline(output)
        pipeline.apply_autoscheduler(
            target, hl.AutoschedulerParams(name, {"parallelism": str(THREADS)})
        )
        yield pipeline


def forms(engine: str, row: FilterRow, target: str | None) -> list[Form]:
    host = hl.Target("x86-64-linux-avx2-avx-fma-f16c-sse41") if target else hl.get_host_target()
    arrays, out, found = row.arrays(), row.empty_result(), []
    for pipeline in _scheduled(row, arrays, host):
        call = functools.partial(pipeline.compile_to_callable([], host), hl.Buffer(out))
        # Halide does not keep the arrays alive.
        found.append(Form(call, functools.partial(lambda kept, _: out, arrays)))
    return found
