"""The primitives that every public op is made of, and the graph that they form.

Primitives carry numbers only: layouts, SAME padding and type promotion are settled by the ops.
This module says what each means, and `verify` says which are legal.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketch.ir.printable import Printable
from sketch.ir.sampling import Sampling

Shape = tuple[int, ...]
DType = np.dtype[Any]
Array = NDArray[Any]
Combine = Literal["sum", "max", "min", "product"]
# The scalar function that takes each one's next term.
COMBINING = {"sum": "add", "max": "maximum", "min": "minimum", "product": "multiply"}
# By the names of `numpy.pad`.
Border = Literal["constant", "edge", "reflect", "symmetric", "wrap"]

# What a Stencil's sum of floats promises:
# - "any": nothing beyond the usual bound on rounding.
# - "level": also that it does not overflow unless its result does, and that a window of equal taps
#   gives their value if the weights add up to 1, and 0 if they cancel.
# - "ordered": the bits of float64 products and sums, taken one by one in its order.
# - "truncated": the whole part of the "ordered" sum, as int32. Its taps are whole float32 numbers.
Summation = Literal["any", "level", "ordered", "truncated"]
# The orders of SciPy's sums. The last two start at the centre, and go on from the ends inwards with
# the sum or the difference of each two mirrored taps, times the weight of the first.
SumOrder = Literal["forward", "last_first", "symmetric", "antisymmetric"]


@dataclass(frozen=True)
class Input:
    index: int


@dataclass(frozen=True)
class PassedNumber(Input):
    """An input of one element, never a NaN, which is planned as a constant of one would be."""


@dataclass(frozen=True, eq=False)
class Constant:
    """`value` is in native byte order, may have any strides, and is never written to."""

    value: Array


@dataclass(frozen=True)
class Count:
    """The integers from `start` up, along its one axis. They are never stored."""

    start: int = 0


@dataclass(frozen=True)
class Map:
    """A function of `scalars.SCALARS`, over operands that broadcast by NumPy's rule."""

    function: str
    # What a function that can fail the call reports, as `errors.error_of_check` reads it.
    failure: str = ""


@dataclass(frozen=True)
class Gather:
    """Of (table, *indices), of one rank: each index says where to read one of the table's `axes`.

    On the other axes all broadcast together. No index is out of range: "within" sees to that.
    """

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Sliding:
    """Output o and tap j meet input o*stride + j*dilation - pad_begin along `axis`."""

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1


@dataclass(frozen=True)
class Adaptive:
    """Output o of m covers inputs floor(o*n/m) up to ceil((o+1)*n/m) along `axis`."""

    axis: int


@dataclass(frozen=True)
class Window:
    """Combines the real elements of each window, starting from the identity of `combine`.

    The node's shape gives the outputs on each axis. A sum is divided by its count of "real"
    elements, or of taps in the "padded" extent, when `divisor` says so; an empty window gives 0.
    A float16 sum adds tap by tap in row-major order and divides in float16.
    """

    combine: Combine
    axes: tuple[Sliding, ...] | tuple[Adaptive, ...]
    divisor: Literal["real", "padded"] | None = None


@dataclass(frozen=True)
class Reduce:
    """Combines along `axes`, which stay at length 1. Floats are multiplied one after another."""

    combine: Combine
    axes: tuple[int, ...]
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Find:
    """Of (x, places), which ascend along `axes`: the first where x is NaN, or else its extreme."""

    combine: Literal["max", "min"]
    axes: tuple[int, ...]
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Scan:
    """Combines each element with all before it on its one axis: one by one, if `in_order`."""

    combine: Combine
    axes: tuple[int]
    in_order: bool = False
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Sort:
    """Sorts along its one axis, or keeps just the element of some `rank` over several.

    One NaN makes all of its results NaN.
    """

    axes: tuple[int, ...]
    rank: int | None = None
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None
    LONGEST: ClassVar = 64


@dataclass(frozen=True)
class Resample:
    """Each output is a weighted sum of the inputs around its position, on each of `axes`."""

    axes: tuple[Sampling, ...]
    combine: ClassVar[Combine] = "sum"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Contraction:
    """A convolution of (x, weights), without bias; matmul is one too.

    Weights are (groups, outputs per group, inputs per group, *taps). Axes of x that are neither
    `channel_axis` nor in `axes` are the batch; the weights may be led by the batch's shape, and
    then differ for each item. When `transposed`, inputs and outputs swap roles in `Sliding`.
    Pads may be negative, and `pad_end` is ignored: the node's shape gives the outputs.
    8-bit integers with int8 weights give int32, which wraps. Their padding holds `fill`.
    """

    channel_axis: int
    axes: tuple[Sliding, ...]
    transposed: bool = False
    fill: int = 0
    combine: ClassVar[Combine] = "sum"
    divisor: ClassVar[None] = None


class SumSteps(NamedTuple):
    """A `SumOrder` in numbers: tap `lead` comes first, if any does, and then the first `terms`."""

    lead: int | None
    terms: int
    # Each of those is first joined by this multiple of the tap that mirrors it.
    sign: int

    def values(self, taps: Sequence[int], apply: Callable[..., int]) -> list[tuple[int, int]]:
        """Returns each value to weigh, in order, and the tap whose weight it takes.

        `taps` are terms of a formula, to which `apply` adds a scalar function of two.
        """
        join = {1: "add", -1: "subtract"}.get(self.sign)
        rest = [apply(join, taps[i], taps[-1 - i]) if join else taps[i] for i in range(self.terms)]
        first = [] if self.lead is None else [(taps[self.lead], self.lead)]
        return [*first, *((value, tap) for tap, value in enumerate(rest))]


@dataclass(frozen=True)
class Stencil:
    """Combines the taps of a footprint, at each place where it fits whole inside the operand.

    A sum multiplies each tap by its weight, and a max or a min adds that. A "rank" is the tap that
    so many others come before. A NaN spreads through all four. A sum may take its weights from
    a second operand of the footprint's shape, and then leaves out the taps whose weight is zero,
    unless it `keeps_zeros`.
    """

    combine: Combine | Literal["rank"]
    size: Shape
    # A bool for each element of `size`, and a weight for each that is true.
    mask: bytes = field(repr=False)
    weights: bytes = field(default=b"", repr=False)
    rank: int = 0
    keeps_zeros: bool = False
    summation: Summation = "any"
    order: SumOrder = "forward"
    # No tap of a "truncated" sum is farther from zero.
    largest: int = 0

    def weights_for(self, dtype: DType) -> Array:
        """Returns the taps' weights. They are of the node's type, or float64 under a promise."""
        return np.frombuffer(self.weights, dtype if self.summation == "any" else np.float64)

    @property
    def steps(self) -> SumSteps:
        if self.order in ("forward", "last_first"):
            leads = self.order == "last_first"
            return SumSteps(self.taps - 1 if leads else None, self.taps - leads, 0)
        centre = self.taps // 2
        sign = 1 if self.order == "symmetric" else -1
        return SumSteps(centre if self.taps % 2 else None, centre, sign)

    @property
    def footprint(self) -> Array:
        return np.frombuffer(self.mask, bool).reshape(self.size)

    @property
    def taps(self) -> int:
        return self.mask.count(1)


@dataclass(frozen=True)
class Pad:
    """The operand with a border on one axis. `fill` is the bytes of a "constant" one's value."""

    axis: int
    begin: int
    end: int
    mode: Border
    fill: bytes = b""


@dataclass(frozen=True)
class Reshape:
    """The operand's elements in row-major order, in the node's shape."""


@dataclass(frozen=True)
class Broadcast:
    """The operand, broadcast to the node's shape."""


@dataclass(frozen=True)
class Transpose:
    permutation: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    """Index i of each axis reads start + i*step. Steps may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Take:
    """Index i of `axis` reads indices[i]."""

    axis: int
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Unfold:
    """Index i of `axis` and j of a new last axis read i + j: every window that fits."""

    axis: int


@dataclass(frozen=True)
class Concatenate:
    axis: int


@dataclass(frozen=True)
class ReadPart:
    """Of (x, *starts): the box of x that has the node's shape and its first corner at `starts`.

    Each None stands for the next operand, an int64 number, which is clamped so that the box fits.
    """

    starts: tuple[int | None, ...]


@dataclass(frozen=True)
class WritePart:
    """Of (x, part, *starts): x, with `part` in place of the box that a `ReadPart` would give."""

    starts: tuple[int | None, ...]


# What a turn gets for one input of a loop's body. With a number, the input is *carried*: the first
# turn gets the operand, and each later one that output of the turn before. With "same", every turn
# gets the operand. With "rows", turn k gets operand[k].
Source = int | Literal["same", "rows"]


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs `body` for one or more `turns`. Each of its inputs has an operand and a source.

    The node has no elements of its own: a `LoopResult` reads it. Loops compare by structure.
    """

    body: Graph = field(repr=False)
    turns: int
    sources: tuple[Source, ...]

    @functools.cached_property
    def _structure(self) -> Hashable:
        nodes = topological_order([*self.body.inputs.values(), *self.body.roots])
        place = {node: at for at, node in enumerate(nodes)}.__getitem__
        steps = [
            (x.primitive, x.shape, x.dtype, x.origin.name, *map(place, x.operands)) for x in nodes
        ]
        roots = tuple(map(place, self.body.roots))
        return self.turns, self.sources, len(self.body.outputs), roots, *steps

    def __hash__(self) -> int:
        return hash(self._structure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and self._structure == other._structure


@dataclass(frozen=True)
class LoopResult:
    """Of a `Loop`: output `index` of its body, as of the last turn."""

    index: int


# These take the whole of each of their axes.
AlongAxes = Reduce | Find | Scan | Sort
Anchor = Window | Contraction | Resample | AlongAxes
Elementwise = Map | Gather
IndexMap = Reshape | Broadcast | Transpose | Slice | Take | Unfold
# No kernel computes these, and the planner never sees them: `sketch.control` cuts a graph there.
Control = ReadPart | WritePart | Loop | LoopResult
Computed = Count | Elementwise | Anchor | Stencil | Pad | IndexMap | Concatenate
Primitive = Input | Constant | Computed | Control


@dataclass(frozen=True, order=True)
class Origin:
    """The recorded public op that a node is part of."""

    # Counts up in recording order, so that two uses of one op stay apart.
    serial: int
    # "Pool2d", "relu"; empty for inputs and constants.
    name: str
    # Its attributes as text, such as "avg 3x3, stride 2, pad 1". Never holds a tensor's name.
    detail: str = field(default="", compare=False)
    # The name of the model's node that it is of. It is a user's text, and never goes into C.
    label: str = field(default="", compare=False)
    # The file and the line of the user's program at which `jit` first met it.
    line: tuple[str, int] | None = field(default=None, compare=False)


NO_ORIGIN = Origin(-1, "")


# Not frozen, which would make each three times as slow to build. None is ever changed.
@dataclass(eq=False, slots=True, weakref_slot=True)
class Node(Printable):
    primitive: Primitive
    operands: tuple[Node, ...] = field(repr=False)
    shape: Shape
    dtype: DType
    origin: Origin = NO_ORIGIN
    size: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    def with_operands(self, operands: tuple[Node, ...]) -> Node:
        """Itself, if they are its own."""
        if operands == self.operands:
            return self
        return Node(self.primitive, operands, self.shape, self.dtype, self.origin)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Graph(Printable):
    """Inputs and outputs by name, in the order of a call. Two outputs may be one node."""

    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    # The Maps and Loops that can fail a call. Each has to run, even if no output needs it.
    checks: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *self.checks]

    def with_inputs(self, inputs: Mapping[str, Node], replacements: Mapping[Node, Node]) -> Graph:
        """The graph with other inputs, from which the `replacements` of some nodes are made."""
        roots, count = with_nodes_replaced(self.roots, replacements), len(self.outputs)
        return Graph(inputs, dict(zip(self.outputs, roots, strict=False)), tuple(roots[count:]))


def topological_order(
    roots: Iterable[Node], operands_of: Callable[[Node], Iterable[Node]] = attrgetter("operands")
) -> list[Node]:
    """Every node that `roots` need, operands first. Iterative, since chains can be long."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        node, waiting = stack[-1]
        for operand in waiting:
            if operand not in seen:
                seen.add(operand)
                stack.append((operand, iter(operands_of(operand))))
                break
        else:
            stack.pop()
            if node is not None:
                order.append(node)
    return order


def with_nodes_replaced(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new, roots = dict(replacements), list(roots)
    for node in topological_order(roots):
        if node not in new:
            new[node] = node.with_operands(tuple([new[operand] for operand in node.operands]))
    return [new[root] for root in roots]


def can_fail(node: Node) -> bool:
    if isinstance(node.primitive, Map):
        return bool(node.primitive.failure)
    return isinstance(node.primitive, Loop) and bool(node.primitive.body.checks)


def is_number(node: Node) -> bool:
    return node.size == 1 and isinstance(node.primitive, Constant | PassedNumber)


def is_view_of_windows(node: Node) -> bool:
    while isinstance(node.primitive, IndexMap):
        if isinstance(node.primitive, Unfold):
            return True
        (node,) = node.operands
    return False


def behind_views(node: Node) -> Node:
    """What is left of it without its index maps."""
    while isinstance(node.primitive, IndexMap):
        (node,) = node.operands
    return node
