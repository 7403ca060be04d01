"""Writes the steps of a table for `runtime/general.c`, and chooses the plane for each value.

The Pads around a value become one copy, and each Map or stencil becomes a sweep.

Some bits of a planned kernel follow from its shape or from its compiler: which NaN comes out, and
which of two zeros is the greater. A table therefore has tests that stop the call where those could
show, and also where a planned kernel would redo a sum.
"""

import functools
import operator
import struct
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sketch.cpu.general import operations
from sketch.cpu.general.operations import MAIN_FAMILY, ChunkOperation, Family, NotGeneral
from sketch.cpu.general.recipes import SweepRecipe, recipe_of_map, repeated
from sketch.cpu.program import ALIGNMENT
from sketch.ir import graph
from sketch.ir.graph import DType, Map, Node, Pad, Shape, Slice, Stencil
from sketch.ops.builder import BOOL, FLOAT16

# The most memory that the planes of one call may take.
MOST_BYTES = 64 << 20
# A longer table takes about as long to write as a kernel takes to compile.
_MOST_OPERATIONS = 8192
_CACHED_FOOTPRINTS = 64

# These match the enums of general.c.
MOST_AXES = 4
_OUTPUT, _FIRST_PLANE = 2, 3
_COPY, _SWEEP, _END = range(3)
_BORDERS = "constant", "edge", "wrap", "symmetric", "reflect"

# One number for each of `MOST_AXES` axes.
_Axes = tuple[int, ...]
_ZEROS: _Axes = (0,) * MOST_AXES


class FilterTable(NamedTuple):
    """A filter as the general kernel takes it."""

    packed: bytes
    dtype: DType
    # The families of operations that it needs.
    families: frozenset[Family]
    # The kernel declines any array with more elements, for the memory that it would take.
    most_elements: int


class _PlanePart(NamedTuple):
    """Where a value lies. This is a `struct part` of general.c, with the margins of its plane."""

    plane: int
    width: int
    corner: _Axes
    # The first axis has no margin here, since its length changes no stride.
    grid: _Axes
    # Whether it is known to hold no NaN and no negative zero.
    is_ordered: bool = False

    @property
    def fields(self) -> tuple[int, ...]:
        return self.plane, self.width, *self.corner


def steps_of(
    inputs: Sequence[Node], result: Node, recipes: Mapping[Node, SweepRecipe]
) -> FilterTable:
    """Returns a table that still lacks the numbers of the `recipes`, in topological order."""
    return _StepWriter(inputs, result, recipes).table()


class _StepWriter:
    def __init__(
        self, inputs: Sequence[Node], result: Node, recipes: Mapping[Node, SweepRecipe]
    ) -> None:
        self._inputs, self._result, self._recipe_of = inputs, result, recipes
        self._steps: list[bytes] = []
        self._recipes: list[SweepRecipe] = []
        self._most_slots = self._operations = 0
        self._parts: dict[Node, _PlanePart] = {}
        # For each of the kernel's own planes, how many reads of it are still to come.
        self._reads: dict[int, int] = {}
        # The planes of the step that is being written, which its result may not take.
        self._busy: set[int] = set()

    def table(self) -> FilterTable:
        nodes = graph.topological_order([self._result], _read_by)
        uses = Counter([self._result, *(x for node in nodes for x in _read_by(node))])
        if any(node.dtype == FLOAT16 for node in nodes):
            raise NotGeneral
        for node in nodes:
            if not node.operands and node not in self._inputs:
                # A number is part of its reader's recipe.
                continue
            self._busy.clear()
            self._parts[node] = part = self._computed(node)
            self._count_reads(part, uses[node])
            for operand in _read_by(node):
                self._count_reads(self._parts.get(operand), -1)
        self._write_output()
        planes = max(len(self._reads), 1)
        local_bytes = [
            x.numbers * ALIGNMENT + x.registers * x.register_bytes for x in self._recipes
        ]
        counts = len(self._result.shape), planes, self._most_slots, max(local_bytes, default=0)
        packed = b"".join([_ints(*counts, MOST_BYTES), *self._steps, _ints(_END)])
        families = frozenset([MAIN_FAMILY, *(x.family for x in self._recipes)])
        widest = max(node.dtype.itemsize for node in nodes)
        return FilterTable(packed, self._result.dtype, families, MOST_BYTES // (planes * widest))

    def _count_reads(self, part: _PlanePart | None, more: int) -> None:
        if part and part.plane >= _FIRST_PLANE:
            self._reads[part.plane] += more

    def _computed(self, node: Node) -> _PlanePart:
        """Writes the steps for a node whose operands have theirs, and returns where it lies."""
        match node.primitive:
            case graph.Input():
                part = _PlanePart(self._inputs.index(node), node.dtype.itemsize, _ZEROS, _ZEROS)
                if node.dtype == BOOL:
                    part = self._readable(node, part)
                    self._test(operations.HAS_ODD_BOOL, node, part)
                return part
            case Map():
                return self._mapped(node)
            case Pad():
                source, pads = _behind_pads(node)
                return self._copied(node, self._part_of(source), pads)
            case Slice(starts, steps) if set(steps) == {1}:
                part = self._readable(node.operands[0], self._part_of(node.operands[0]))
                return part._replace(corner=tuple(map(operator.add, part.corner, _axes(starts))))
            case Stencil() as stencil:
                return self._filtered(node, stencil)
        raise NotGeneral

    def _part_of(self, node: Node) -> _PlanePart:
        if node not in self._parts:
            raise NotGeneral
        return self._parts[node]

    def _mapped(self, node: Node) -> _PlanePart:
        recipe, arrays = self._recipe_of[node], [x for x in node.operands if x in self._parts]
        is_complete = len(arrays) + recipe.numbers == len(node.operands)
        if not (arrays and is_complete) or any(x.shape != node.shape for x in arrays):
            raise NotGeneral
        parts = [self._readable(x, self._parts[x]) for x in arrays]
        if len({part.grid for part in parts}) > 1:
            dense = _grid_of(self._margins(node))
            pairs = zip(arrays, parts, strict=True)
            parts = [part if part.grid == dense else self._copied(x, part) for x, part in pairs]
        return self._swept(node, parts, recipe)

    def _filtered(self, node: Node, stencil: Stencil) -> _PlanePart:
        (x,), recipe = node.operands, self._recipe_of[node]
        part, compares = self._readable(x, self._part_of(x)), stencil.combine != "sum"
        if compares and x.dtype.kind == "f" and not part.is_ordered:
            self._test(operations.HAS_NAN_OR_MINUS_ZERO, x, part)
        result = self._swept(node, [part], recipe, _taps(stencil.size, stencil.mask))
        return result._replace(is_ordered=True) if compares else result

    def _write_output(self) -> None:
        # Even an input that is the result goes through a plane, since the output may overlap it.
        node, part = self._result, self._readable(self._result, self._part_of(self._result))
        is_quick_sum = isinstance(node.primitive, Stencil) and node.primitive.summation == "level"
        if node.dtype.kind == "f" and not (part.is_ordered or is_quick_sum):
            self._test(operations.HAS_NAN, node, part)
        self._copied(node, part, into=_OUTPUT)

    def _readable(self, node: Node, part: _PlanePart) -> _PlanePart:
        """Returns a place from which a sweep can read `node`, since that reads past the end."""
        return part if part.plane >= _FIRST_PLANE else self._copied(node, part)

    def _margins(self, node: Node) -> _Axes:
        return _axes(tuple(map(operator.sub, node.shape, self._result.shape)))

    def _free_plane(self) -> int:
        free = (plane for plane, reads in self._reads.items() if not (reads or plane in self._busy))
        plane = next(free, _FIRST_PLANE + len(self._reads))
        self._reads[plane] = 0
        self._busy.add(plane)
        return plane

    def _copied(
        self, node: Node, source: _PlanePart, pads: Sequence[Pad] = (), into: int | None = None
    ) -> _PlanePart:
        """Writes a copy that makes `node` dense, from a source that lacks the `pads`."""
        before, after, borders, fill = [*_ZEROS], [*_ZEROS], [*_ZEROS], bytes(8)
        for pad in pads:
            before[pad.axis], after[pad.axis] = pad.begin, pad.end
            borders[pad.axis] = _BORDERS.index(pad.mode)
            fill = repeated(pad.fill) if pad.fill else fill
        margins, is_ordered = self._margins(node), source.is_ordered and not any(fill)
        plane = self._free_plane() if into is None else into
        result = _PlanePart(plane, source.width, _ZEROS, _grid_of(margins), is_ordered)
        rest = _ints(*source.fields, *before, *after, *borders) + fill
        self._add_step(_COPY, source.grid, margins, result, rest)
        return result

    def _test(self, test: str, node: Node, part: _PlanePart) -> None:
        recipe, _ = recipe_of_map(ChunkOperation(test, node.dtype, node.dtype), (None,))
        self._swept(node, [part], recipe, result=part)

    def _swept(
        self,
        node: Node,
        operands: Sequence[_PlanePart],
        recipe: SweepRecipe,
        taps: bytes = bytes(4 * MOST_AXES),
        result: _PlanePart | None = None,
    ) -> _PlanePart:
        """Writes a sweep over the elements of `node`. Its operands have one grid."""
        grid, count = operands[0].grid, len(taps) // (4 * MOST_AXES)
        result = result or _PlanePart(self._free_plane(), node.dtype.itemsize, _ZEROS, grid)
        sizes = recipe.numbers, recipe.operations, recipe.registers, recipe.register_bytes
        places = (field for part in operands for field in part.fields)
        rest = _ints(len(operands), count, *sizes, recipe.chunk, *places) + taps + recipe.packed
        self._add_step(_SWEEP, grid, self._margins(node), result, rest)
        self._recipes.append(recipe)
        slots = 1 + len(operands) * count + recipe.numbers + recipe.registers
        self._most_slots = max(self._most_slots, slots)
        self._operations += recipe.operations
        if self._operations > _MOST_OPERATIONS:
            raise NotGeneral
        return result

    def _add_step(
        self, kind: int, grid: _Axes, margins: _Axes, result: _PlanePart, rest: bytes
    ) -> None:
        fields = *grid, *margins, *result.fields
        self._steps.append(_ints(kind, 4 * (2 + len(fields)) + len(rest), *fields) + rest)


def _read_by(node: Node) -> Sequence[Node]:
    """Returns the nodes that the steps for `node` read."""
    return [_behind_pads(node)[0]] if isinstance(node.primitive, Pad) else node.operands


def _behind_pads(node: Node) -> tuple[Node, list[Pad]]:
    """Returns the Pads that one copy can make, with their operand: one an axis, with one fill."""
    pads: list[Pad] = []
    while isinstance(pad := node.primitive, Pad):
        if any(x.axis == pad.axis or (x.fill and pad.fill not in (x.fill, b"")) for x in pads):
            break
        pads.append(pad)
        (node,) = node.operands
    return node, pads


def _axes(values: tuple[int, ...]) -> _Axes:
    return values + _ZEROS[len(values) :]


def _grid_of(margins: _Axes) -> _Axes:
    return 0, *margins[1:]


def _ints(*values: int) -> bytes:
    return struct.pack(f"{len(values)}i", *values)


@functools.lru_cache(_CACHED_FOOTPRINTS)
def _taps(size: Shape, mask: bytes) -> bytes:
    """Returns where each tap of a footprint lies, as general.c reads that."""
    footprint = np.frombuffer(mask, bool).reshape(size + (1,) * (MOST_AXES - len(size)))
    return np.argwhere(footprint).astype(np.int32).tobytes()
