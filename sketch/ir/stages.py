"""What planning produces: kernels made of stages, formulas and buffers.

No value here is ever changed. The classes that are built by the thousand are not frozen only
because that would be slow. Print a formula, a stage, a kernel or a plan to see it as loops.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Literal, Self, TypeVar

import numpy as np

from sketch.ir.graph import (
    AlongAxes,
    Anchor,
    Array,
    Compress,
    Constant,
    Contraction,
    DerivedNumber,
    Distance,
    DType,
    Input,
    Interpolate,
    Label,
    Node,
    Origin,
    Select,
    Shape,
    Stencil,
)
from sketch.ir.printable import Printable
from sketch.ir.scalars import SCALARS
from sketch.ir.view import Axis, Order, View, inverse
from sketch.symbolic import is_symbolic, max, min

Algorithm = Literal[
    "elementwise", "reduction", "sliding", "tiled", "ordered", "direct", "planar", "winograd",
    "sparse", "streamed", "scan", "sort", "resampling", "interpolation", "selection", "scatter",
    "compression", "labelling", "flooding", "distances",
]  # fmt: skip
# Up to so many elements, an offset in bytes fits a 32-bit lane with room to spare.
_NARROW_INDICES = 2**28
Space = Literal["input", "output", "constant", "arena", "local", "fault"]


@dataclass(eq=False)
class Buffer:
    """A piece of memory. Buffers compare by identity.

    An "arena" buffer is an intermediate result. A "local" one is too, but only the part that is in
    use exists, in each thread's scratch memory. A failed check is reported in the "fault" buffer.
    """

    space: Space
    dtype: DType
    size: int
    # Which input or output of the call it is.
    index: int = 0
    # A constant's elements. They are to be taken in row-major order, whatever their strides.
    value: Array | None = field(default=None, repr=False)
    # For a packed copy of a constant: equal for the copies that are packed alike from equal ones.
    key: Hashable = field(default=None, repr=False)
    # The shape of the array that it holds, if it holds one, and the order of its axes in memory.
    shape: Shape | None = None
    order: Order | None = None
    # In place of `value`, the elements of a constant of which some are symbolic.
    numbers: tuple[float, ...] = field(default=(), repr=False)

    @staticmethod
    def dense(
        space: Space, shape: Shape, dtype: DType, order: Order | None = None, index: int = 0
    ) -> Buffer:
        """Returns a buffer for one array, whose axes lie in `order` or else row-major."""
        return Buffer(space, dtype, math.prod(shape), index, shape=shape, order=order)

    @staticmethod
    def holding(value: Array) -> Buffer:
        """Returns the buffer of a constant."""
        return Buffer("constant", value.dtype, value.size, value=value, shape=value.shape)

    @staticmethod
    def of_numbers(numbers: Sequence[float], dtype: DType, index: int = 0) -> Buffer:
        """Returns the buffer of a constant whose elements may be symbolic."""
        if not any(map(is_symbolic, numbers)):
            return Buffer.holding(np.array(numbers, dtype))
        return Buffer("constant", dtype, len(numbers), index, numbers=tuple(numbers))

    @staticmethod
    def of_input(node: Node) -> Buffer:
        """Returns the buffer that holds an `Input`."""
        given = node.primitive
        assert isinstance(given, Input)
        if isinstance(given, DerivedNumber):
            return Buffer.of_numbers([given.number], node.dtype, given.index)
        return Buffer.dense("input", node.shape, node.dtype, index=given.index)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def array(self) -> Array:
        """The value of a constant, with its axes as in `shape`."""
        assert self.value is not None
        return self.value.transpose(inverse(self.order)) if self.order else self.value


@dataclass(unsafe_hash=True, slots=True)
class Access:
    """A load or a store: an element of a buffer for each position of a formula."""

    buffer: Buffer
    view: View
    dtype: DType

    @property
    def nbytes(self) -> int:
        """The number of bytes that it touches, counting each element once."""
        return self.view.distinct * self.dtype.itemsize

    def with_buffers(self, moved: Mapping[Buffer, Buffer]) -> Self:
        """Returns the access to the same elements of the buffer that `moved` gives for its own."""
        return replace(self, buffer=moved[self.buffer]) if self.buffer in moved else self


@dataclass(unsafe_hash=True, slots=True)
class Lookup(Access):
    """A load at computed indices, which is what a `Gather` becomes.

    The term at each of `operands` gives the index along the matching one of `axes`.
    """

    operands: tuple[int, ...]
    axes: tuple[Axis, ...]

    @property
    def nbytes(self) -> int:
        reached = self.view.distinct * math.prod(axis.length for axis in self.axes)
        return min(reached, math.prod(self.view.shape)) * self.dtype.itemsize


@dataclass(unsafe_hash=True, slots=True)
class Offsets:
    """The offset that `view` gives for each position, as a value. A `Count` becomes this."""

    view: View
    dtype: DType


@dataclass(eq=False, slots=True)
class Number:
    """A term that has one value at every position."""

    value: np.generic
    # The input that holds it, if each call passes it. `value` then gives only the type.
    passed: Buffer | None = None

    @staticmethod
    def of(node: Node) -> Number:
        """Returns the term for a node of which `is_number` holds."""
        if isinstance(node.primitive, Constant):
            return Number(node.primitive.value.flat[0])
        return Number(node.dtype.type(1), Buffer.of_input(node))

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def _key(self) -> Hashable:
        # NumPy would call 0.0 and -0.0 equal, and 1 and 1.0, but a NaN and itself unequal.
        return self.dtype, self.value.tobytes(), self.passed and self.passed.index

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(unsafe_hash=True, slots=True)
class Result:
    """The result of the stage's anchor number `index`, as a term of the epilogue."""

    index: int
    dtype: DType


@dataclass(unsafe_hash=True, slots=True)
class Apply:
    """A scalar function of the earlier terms at the positions `operands`."""

    function: str
    operands: tuple[int, ...]
    dtype: DType
    origin: Origin
    failure: str = ""


Term = Access | Offsets | Number | Result | Apply


def renumbered(term: Term, new: Callable[[int], int]) -> Term:
    """Returns the term with `new` applied to the position of each of its operands."""
    if isinstance(term, Apply | Lookup):
        return replace(term, operands=tuple(map(new, term.operands)))
    return term


@dataclass(unsafe_hash=True)
class Formula(Printable):
    """An elementwise computation over `shape`, as a list of terms with operands first.

    `results` are positions in `terms`.
    """

    shape: Shape = ()
    terms: tuple[Term, ...] = ()
    results: tuple[int, ...] = ()
    loads: list[Access] = field(init=False, compare=False, repr=False)
    # The width of its widest type. float16 is computed on as float32.
    lane_bits: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        self.loads = [term for term in self.terms if isinstance(term, Access)]
        dtypes = {term.dtype for term in self.terms}
        self.lane_bits = max([32 if x.char == "e" else 8 * x.itemsize for x in dtypes], default=0)

    @property
    def dtypes(self) -> list[DType]:
        """The type of each result."""
        return [self.terms[result].dtype for result in self.results]

    @property
    def cost(self) -> int:
        """The rough number of vector instructions for one position, loads aside."""
        return sum(SCALARS[term.function].cost for term in self.terms if isinstance(term, Apply))

    def with_terms(self, replacement: Callable[[Term], Term]) -> Formula:
        """Returns the formula with each term replaced, at the position that it had."""
        return Formula(self.shape, tuple(map(replacement, self.terms)), self.results)

    def with_buffers(self, moved: Mapping[Buffer, Buffer]) -> Formula:
        """Returns the formula with its loads pointed at the buffers that `moved` gives."""
        return self.with_terms(lambda x: x.with_buffers(moved) if isinstance(x, Access) else x)

    def cone(self, position: int) -> list[Term]:
        """Returns the term at `position`, and all the terms that it depends on."""
        return [self.terms[at] for at in self._needed([position])]

    def pruned(self) -> Formula:
        """Returns the formula without the terms that no result needs."""
        new = {old: at for at, old in enumerate(self._needed(self.results))}
        terms = tuple(renumbered(self.terms[old], new.__getitem__) for old in new)
        return Formula(self.shape, terms, tuple(new[result] for result in self.results))

    def only(self, result: int) -> Formula:
        """Returns the formula for result number `result` alone."""
        return Formula(self.shape, self.terms, (self.results[result],)).pruned()

    def _needed(self, positions: Sequence[int]) -> list[int]:
        """Returns `positions` and those of all the terms that they depend on, in order."""
        needed = set(positions)
        for at in reversed(range(max(positions, default=-1) + 1)):
            if at in needed and isinstance(term := self.terms[at], Apply | Lookup):
                needed.update(term.operands)
        return sorted(needed)

    @property
    def plain_load(self) -> Access | None:
        """The one load, if the formula has no other term, or else None."""
        return self.loads[0] if len(self.terms) == len(self.loads) == 1 else None

    @property
    def is_constant(self) -> bool:
        """Whether it just loads a constant, at plain strides."""
        load = self.plain_load
        return bool(load and load.buffer.space == "constant") and not any(
            axis.table for axis in self.loads[0].view.axes
        )

    @property
    def is_known_finite(self) -> bool:
        """Whether it is sure, before any call, to give no NaN and no infinity."""
        if self.dtypes[0].kind != "f":
            return True
        return self.is_constant and bool(np.isfinite(self.constant).all())

    @property
    def constant(self) -> Array:
        """The values of a formula that `is_constant`, as an array of its shape."""
        load = self.loads[0]
        assert load.buffer.value is not None
        strides = [axis.stride * load.dtype.itemsize for axis in load.view.axes]
        flat = load.buffer.value.ravel()[load.view.offset :]
        return np.lib.stride_tricks.as_strided(flat, self.shape, strides, writeable=False)


NO_FORMULA = Formula()


@dataclass(unsafe_hash=True)
class Stage(Printable):
    """One nest of loops: a prologue, some anchors and an epilogue.

    The prologue is the formula that gives each anchor its input, one result an anchor. Several
    anchors are siblings of one geometry, such as the sum and the maximum of the same windows. The
    epilogue turns their results into the values of `stores`, one result a store. A stage with no
    anchor is just an epilogue.

    A `Find` comes right after the `Reduce` that finds its extreme.
    """

    epilogue: Formula
    stores: tuple[Access, ...]
    # The order in memory of the axes of its `main_formula`, which its loops follow.
    order: Order
    # The ops that it computes, in whole or in part: in the prologue, the anchors and the epilogue.
    before: tuple[Origin, ...] = ()
    anchor_ops: tuple[Origin, ...] = ()
    after: tuple[Origin, ...] = ()
    anchors: tuple[Anchor, ...] = ()
    prologue: Formula = NO_FORMULA
    # The anchor's other operands, such as a contraction's weights or a scatter's places.
    weights: Formula = NO_FORMULA
    # The last operand of an anchor that `has_table`, which lies row-major.
    table: Access | None = None
    # Why its result is stored, if fusion could have gone on.
    reason: str = ""
    # The target chooses this and the next.
    algorithm: Algorithm = "elementwise"
    # Outputs along each side of a Winograd tile.
    winograd_tile: int = 0
    # The terms of a reduction's prologue that are also stored, by position, each with its store.
    kept: tuple[tuple[int, Access], ...] = ()
    # Where a `Label` also stores its highest number, if it does.
    count: Access | None = None

    @property
    def shape(self) -> Shape:
        """The shape of its results."""
        return self.epilogue.shape

    @property
    def formulas(self) -> tuple[Formula, Formula, Formula]:
        return self.prologue, self.weights, self.epilogue

    @property
    def main_formula(self) -> Formula:
        """The prologue, or the epilogue where there is no anchor."""
        return self.prologue if self.anchors else self.epilogue

    def with_main_formula(self, formula: Formula) -> Stage:
        return replace(self, prologue=formula) if self.anchors else replace(self, epilogue=formula)

    @property
    def positions(self) -> int:
        """The number of positions of its largest formula."""
        return max(math.prod(x.shape) for x in self.formulas)

    @property
    def loads(self) -> list[Access]:
        table = [] if self.table is None else [self.table]
        return self.prologue.loads + self.weights.loads + table + self.epilogue.loads

    @property
    def writes(self) -> list[Access]:
        """All that it stores: the prologue's `kept` values, any `count`, and then the results."""
        counts = [] if self.count is None else [self.count]
        return [*(store for _, store in self.kept), *counts, *self.stores]

    @property
    def accesses(self) -> list[Access]:
        return self.loads + self.writes

    @property
    def lane_bits(self) -> int:
        """The width of a lane, which is that of its widest type, or of an index into an image."""
        bits = max(formula.lane_bits for formula in self.formulas)
        if self.anchors and isinstance(self.anchors[0], Distance):
            return 64
        if self.anchors and isinstance(self.anchors[0], Select | Compress):
            return max(bits, 32, 8 * self.table.dtype.itemsize if self.table else 0)
        if not self.interpolates:
            return bits
        shape, axes = self.prologue.shape, self.interpolation.axes
        reaches = [math.prod(shape), *(load.buffer.size for load in self.prologue.loads)]
        reaches += [each.start + shape[each.axis] + each.after for each in axes]
        return max(bits, 32 if max(reaches) < _NARROW_INDICES else 64)

    @property
    def interpolates(self) -> bool:
        return bool(self.anchors) and isinstance(self.anchors[0], Interpolate)

    @property
    def interpolation(self) -> Interpolate:
        """The anchor of a stage that `interpolates`."""
        anchor = self.anchors[0]
        assert isinstance(anchor, Interpolate)
        return anchor

    @property
    def images(self) -> list[Access]:
        """The loads of the prologue that change along the spatial axes, or else its first."""
        loads, spatial = self.prologue.loads, self.spatial
        return [x for x in loads if any(x.view.axes[axis].stride for axis in spatial)] or loads[:1]

    @property
    def spatial(self) -> tuple[int, ...]:
        """The axes that its anchors work along."""
        if not self.anchors:
            return ()
        anchor = self.anchors[0]
        return anchor.axes if isinstance(anchor, AlongAxes) else tuple(a.axis for a in anchor.axes)

    @property
    def inner(self) -> tuple[int, ...]:
        """The axes that lie faster in memory than the spatial ones, as channels do in NHWC."""
        shape = self.prologue.shape
        if self.interpolates:
            # All the channels of a pixel share its position.
            last_axes = [x for x in range(self.spatial[-1] + 1, len(shape)) if shape[x] > 1]
            views = (x.view for x in self.weights.terms if isinstance(x, Access | Offsets))
            varies = any(view.axes[axis].stride for view in views for axis in last_axes)
            return () if varies else tuple(last_axes)
        moving = [axis for axis in self.spatial if shape[axis] > 1] or self.spatial
        last = max(self.order.index(axis) for axis in moving)
        others = [axis for axis in self.order[last:] if axis not in self.spatial]
        if isinstance(anchor := self.anchors[0], Contraction):
            others = [axis for axis in others if axis == anchor.channel_axis]
        return tuple(axis for axis in others if shape[axis] > 1)

    @property
    def outer(self) -> tuple[int, ...]:
        """The axes that are neither spatial nor inner, from the slowest in memory."""
        taken = self.spatial + self.inner
        return tuple(axis for axis in self.order if axis not in taken)

    def with_buffers(self, moved: Mapping[Buffer, Buffer]) -> Stage:
        """Returns the stage with its loads and stores pointed at the buffers that `moved` gives."""
        return replace(
            self,
            prologue=self.prologue.with_buffers(moved),
            weights=self.weights.with_buffers(moved),
            table=self.table and self.table.with_buffers(moved),
            epilogue=self.epilogue.with_buffers(moved),
            stores=tuple(store.with_buffers(moved) for store in self.stores),
            count=self.count and self.count.with_buffers(moved),
            kept=tuple((at, store.with_buffers(moved)) for at, store in self.kept),
        )

    def extent(self, axes: Sequence[int]) -> int:
        """Returns the number of results along `axes`."""
        return math.prod(self.shape[axis] for axis in axes)

    @property
    def multiplies_bytes(self) -> bool:
        """Whether it is a contraction of 8-bit integers."""
        is_product = bool(self.anchors) and isinstance(self.anchors[0], Contraction)
        return is_product and self.prologue.dtypes[0].itemsize == 1

    @property
    def sum_dtypes(self) -> list[DType]:
        """The type that each anchor works in."""
        if self.anchors and isinstance(self.anchors[0], Label | Distance):
            return [term.dtype for term in self.epilogue.terms if isinstance(term, Result)]
        return [np.dtype("int32")] if self.multiplies_bytes else self.prologue.dtypes

    @property
    def multiply_adds(self) -> int:
        """The number that its contraction takes without Winograd's savings, or 0 if it has none."""
        anchor = self.anchors[0] if self.anchors else None
        if not isinstance(anchor, Contraction):
            return 0
        depth = math.prod(self.weights.shape[-len(anchor.axes) - 1 :])
        phases = math.prod(axis.stride for axis in anchor.axes) if anchor.transposed else 1
        return math.prod(self.shape) * depth // phases


class PlannedKernel(Printable):
    """What the planner knows of any kernel: the ops that it does, and what it reads and writes."""

    # Why it ends where it does.
    reason: str
    # Whether other kernels compute the rest of its `work`.
    is_part = False

    @property
    def work(self) -> tuple[Stage | Pipeline, ...]:
        """The stages or the pipeline that it computes."""
        raise NotImplementedError

    @property
    def multiply_adds(self) -> int:
        raise NotImplementedError

    @property
    def origins(self) -> tuple[Origin, ...]:
        """The ops that it computes, in whole or in part, in order."""
        raise NotImplementedError

    @property
    def loads(self) -> list[Access]:
        raise NotImplementedError

    @property
    def stores(self) -> list[Access]:
        raise NotImplementedError

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(origin.name for origin in self.origins)

    @property
    def bytes_moved(self) -> int:
        """The bytes that it reads from memory and writes to it, counting each element once."""
        moved: dict[Buffer, int] = {}
        for access in {*self.loads, *self.stores}:
            if access.buffer.space != "local":
                moved[access.buffer] = moved.get(access.buffer, 0) + access.nbytes
        return sum(min(nbytes, buffer.nbytes) for buffer, nbytes in moved.items())


@dataclass(frozen=True)
class StageKernel(PlannedKernel):
    """Stages that run as one kernel, taking turns on a strip of rows or on an `outer` item."""

    stages: tuple[Stage, ...]
    reason: str
    # Whether other kernels differ from it only in their offsets, as the steps of an unrolled loop
    # do. They then take the offsets at run time, and share their C.
    is_repeated: bool = False

    @property
    def work(self) -> tuple[Stage, ...]:
        return self.stages

    @property
    def origins(self) -> tuple[Origin, ...]:
        parts = (s.before + s.anchor_ops + s.after for s in self.stages)
        return tuple(dict.fromkeys(origin for part in parts for origin in part))

    @property
    def loads(self) -> list[Access]:
        return [load for stage in self.stages for load in stage.loads]

    @property
    def stores(self) -> list[Access]:
        return [store for stage in self.stages for store in stage.writes]

    @property
    def multiply_adds(self) -> int:
        return sum(stage.multiply_adds for stage in self.stages)


@dataclass(frozen=True, eq=False)
class Pipeline(PlannedKernel):
    """Stencils, with the Maps, Pads, Slices and Concatenates around them, as one kernel.

    All its nodes have one rank, its slices have step 1, and its Maps broadcast nothing.
    """

    nodes: tuple[Node, ...]
    # Where each operand that is not among `nodes` comes from.
    leaves: Mapping[Node, Access | Number]
    # The nodes that are stored, each with its place.
    results: Mapping[Node, Access]
    # The order of the axes in memory.
    order: Order
    # Its `origins`, which include the index maps that have become strides.
    done: tuple[Origin, ...]
    reason: str

    @property
    def work(self) -> tuple[Pipeline]:
        return (self,)

    @property
    def origins(self) -> tuple[Origin, ...]:
        return self.done

    @property
    def loads(self) -> list[Access]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf, Access)]

    @property
    def stores(self) -> list[Access]:
        return list(self.results.values())

    @property
    def multiply_adds(self) -> int:
        pairs = ((node.size, node.primitive) for node in self.nodes)
        return sum(n * x.taps for n, x in pairs if isinstance(x, Stencil) and x.combine == "sum")


AnyKernel = StageKernel | Pipeline
Planned = TypeVar("Planned", bound=PlannedKernel, covariant=True)


@dataclass(frozen=True)
class Plan(Printable, Generic[Planned]):
    """The kernels that compute a graph, in the order that they run."""

    kernels: tuple[Planned, ...]
    # What each public op would read and write as a kernel of its own.
    unfused_bytes: dict[Origin, int]

    def bytes_unfused(self, kernel: PlannedKernel) -> int:
        """Returns the bytes that a kernel's ops would move if each were a kernel of its own."""
        return max(kernel.bytes_moved, sum(self.unfused_bytes.get(o, 0) for o in kernel.origins))
