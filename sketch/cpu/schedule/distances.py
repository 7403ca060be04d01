"""Schedules the Euclidean distance transform."""

import math
from dataclasses import dataclass

from sketch.cpu import machine
from sketch.cpu.schedule import base
from sketch.cpu.schedule.base import (
    Dimension,
    Job,
    OwnMemory,
    Setting,
    StageSchedule,
    Tables,
    scratch,
)
from sketch.cpu.schedule.components import by_rows
from sketch.cpu.schedule.holes import anchor_holes
from sketch.cpu.schedule.sizes import Form, SizeTable
from sketch.emit.expressions import type_name
from sketch.ir.graph import Distance, DType
from sketch.ir.rounding import ceil_div, round_up
from sketch.ir.stages import Buffer, Stage
from sketch.symbolic import max
from sketch.tensor_info import TYPES

INT32, FLOAT64 = TYPES["int32"], TYPES["float64"]
# The sites of so many planes are the bits of one number, which a float32 has to hold exactly.
_SLAB = 24
# The columns that a thread takes through all the slabs.
_PIECE = 256
# The elements with no site at each end of a line, which searches read into.
_MARGIN = 64
# The words of the C's `struct site`.
_SITE_WORDS = 3
_CYCLES_FOR_AN_AXIS = 3


@dataclass(frozen=True)
class DistancesSchedule(StageSchedule):
    """The schedule of a `Distance`. An item is one plane of the first axis."""

    # The type of the squares: int32 where that is exact, since a vector holds twice as many.
    squares: DType

    @property
    def _anchor(self) -> Distance:
        anchor = self.stage.anchors[0]
        assert isinstance(anchor, Distance)
        return anchor

    @property
    def _count(self) -> int:
        return self.setting.target.vector_bytes // self.squares.itemsize

    @property
    def _pitch(self) -> int:
        return round_up(self.stage.shape[-1], self._count)

    @property
    def _rows(self) -> int:
        return math.prod(self.stage.shape[1:-1])

    @property
    def _slabs(self) -> int:
        return ceil_div(self.stage.shape[0], _SLAB)

    @property
    def _reach(self) -> int:
        return round_up(max(self.stage.shape[1:]), _MARGIN) + _MARGIN

    @property
    def _line(self) -> int:
        return self._reach + _MARGIN

    def phases(self) -> dict[str, Job]:
        columns = self._rows * self._pitch
        return {
            "mark_sites": Job(self._slabs * self._rows, math.prod(self.stage.shape) / 2),
            "carry_sites": Job(ceil_div(columns, _PIECE), self._slabs * columns),
        }

    def form(self, size: SizeTable) -> Form:
        planes, *middle, width = self.stage.shape
        form = size.form(planes=planes, width=width, pitch=self._pitch, reach=self._reach)
        form |= {"rows": size("rows", self._rows, bool(middle)), "line": size("line", self._line)}
        strides = (math.prod(middle[axis + 1 :]) * self._pitch for axis in range(len(middle)))
        form["middle"] = tuple(
            (size(f"length_{axis}", length), size(f"stride_{axis}", stride))
            for axis, (length, stride) in enumerate(zip(middle, strides, strict=True), 1)
        )
        form |= {"slab": _SLAB, "piece": _PIECE, "margin": _MARGIN, "near": machine.NEAR_STEPS}
        form |= {"square_type": type_name(self.squares), "count": self._count}
        return Form(form, finds=self._anchor.finds, own_memory=self._own.form(size))

    def tables(self) -> Tables:
        return {} if self.squares == INT32 else {"spacings": (self._anchor.spacings, FLOAT64)}

    def memory(self) -> dict[str, Buffer]:
        rank, columns = len(self.stage.shape), self._rows * self._pitch
        names = "sites", "above", "below"
        memory = {name: Buffer("arena", INT32, self._slabs * columns) for name in names}
        memory["table"] = Buffer("arena", self.squares, 2 * (rank - 1) * self._reach)
        return memory | self._own.buffers()

    @property
    def _own(self) -> OwnMemory:
        columns = self._rows * self._pitch
        arrays = {"squares_even": scratch(self.squares, columns)}
        if self._anchor.finds:
            arrays["places"] = scratch(self.stage.sum_dtypes[0], columns)
            arrays["envelope"] = scratch(FLOAT64, _SITE_WORDS * self._reach)
        else:
            arrays["lines"] = scratch(self.squares, 2 * self._line)
            arrays["bounds"] = scratch(INT32, self._reach // self._count)
            if len(self.stage.shape) > 2:
                arrays["squares_odd"] = scratch(self.squares, columns)
        return OwnMemory(arrays, self.stage.shape[0], self.setting.threads)


def schedule_distances(stage: Stage, setting: Setting) -> StageSchedule:
    """Returns the schedule of a `Distance`. Either type of square gives the same bits."""
    anchor, shape, position = stage.anchors[0], stage.shape, by_rows(stage.shape)
    assert isinstance(anchor, Distance)
    is_whole = set(anchor.spacings) == {1} and sum((n + 128) * (n + 128) for n in shape) < 2**30
    work = base.stage_work(stage, setting.lanes)
    work += math.prod(shape) * len(shape) * _CYCLES_FOR_AN_AXIS
    holes, dimensions = anchor_holes(stage, position, position), (Dimension("plane", shape[0]),)
    template = f"whole_array/{'places' if anchor.finds else 'distances'}.c.j2"
    squares = INT32 if is_whole and not anchor.finds else FLOAT64
    return DistancesSchedule(stage, setting, template, dimensions, work, holes, (), squares)
