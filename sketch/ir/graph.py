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

from sketch.ir.interpolation import Extension, InterpolatedAxis, Positions, Rounding
from sketch.ir.printable import Printable
from sketch.ir.sampling import Sampling

Shape = tuple[int, ...]
DType = np.dtype[Any]
Array = NDArray[Any]
Combine = Literal["sum", "max", "min", "product"]
# The scalar function with which each `Combine` takes in another element.
COMBINING = {"sum": "add", "max": "maximum", "min": "minimum", "product": "multiply"}
# The modes have the names that `numpy.pad` gives them. SciPy calls "symmetric" "reflect".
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
    """Argument number `index` of the graph."""

    index: int


@dataclass(frozen=True)
class PassedNumber(Input):
    """An input of one element that is never a NaN. It is planned as a constant number would be."""


@dataclass(frozen=True)
class DerivedNumber(PassedNumber):
    """A symbolic number, such as the count of a mean, which is set when a shape is bound.

    It is no argument of the graph. Its `index` is negative, and only tells it from the others.
    """

    number: float = field(compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class Constant:
    """A fixed array. `value` is in native byte order, has any strides, and is never written."""

    value: Array


@dataclass(frozen=True)
class Count:
    """The integers from `start` up, like `arange`. Kernels compute them and never store them."""

    start: int = 0


@dataclass(frozen=True)
class Map:
    """Applies a function of `scalars.SCALARS` to each element. Operands broadcast as in NumPy."""

    function: str
    # For a function that can fail the call: its message, in the form of `errors.error_of_check`.
    failure: str = ""


@dataclass(frozen=True)
class Gather:
    """Reads a table at computed indices. Its operands are (table, *indices), all of one rank.

    Each index operand says where to read on one of the table's `axes`. On the other axes, the table
    and the indices broadcast together. No index is out of range, because the Map "within" has
    checked each.
    """

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Sliding:
    """A window that slides along one axis, as part of a `Window` or a `Contraction`.

    Tap j of output o reads the input at o * stride + j * dilation - pad_begin.
    """

    axis: int
    size: int
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0

    @property
    def span(self) -> int:
        """The distance from the first tap to the last, both included."""
        return (self.size - 1) * self.dilation + 1


@dataclass(frozen=True)
class Adaptive:
    """The windows of an adaptive pool along one axis.

    With n inputs and m outputs, output o covers the inputs from floor(o * n / m) up to but not
    including ceil((o + 1) * n / m).
    """

    axis: int


@dataclass(frozen=True)
class Window:
    """Pools: combines the elements of each window, leaving out the padding.

    The node's shape gives the number of outputs on each axis. A window with no element gives the
    identity of `combine`. `divisor` makes a sum a mean: "real" divides by the number of elements,
    and "padded" also counts the taps that lie in the declared padding. A mean of nothing is 0. A
    float16 sum adds tap by tap in row-major order, and divides in float16.
    """

    combine: Combine
    axes: tuple[Sliding, ...] | tuple[Adaptive, ...]
    divisor: Literal["real", "padded"] | None = None


@dataclass(frozen=True)
class Reduce:
    """Combines the elements along `axes`, which keep length 1. Floats are multiplied in order."""

    combine: Combine
    axes: tuple[int, ...]
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Find:
    """Finds where the maximum or the minimum along `axes` is, like `argmax`.

    Its operands are (x, places), and the places ascend along `axes`. It gives the place of the
    first NaN of x, or else that of the first extreme.
    """

    combine: Literal["max", "min"]
    axes: tuple[int, ...]
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Scan:
    """Gives running results along one axis, like `cumsum`.

    If `in_order`, the elements are combined strictly one after another, which gives NumPy's bits.
    """

    combine: Combine
    axes: tuple[int]
    in_order: bool = False
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Sort:
    """Sorts along one axis, or with a `rank` keeps just that element of the sort over all `axes`.

    One NaN among the elements makes all of their results NaN. It takes at most `LONGEST` elements.
    """

    axes: tuple[int, ...]
    rank: int | None = None
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None
    LONGEST: ClassVar = 64


@dataclass(frozen=True)
class Select:
    """Picks the int32 or int64 keys of given ranks from lists of any length along one axis.

    Its operands are (keys, ranks), and the ranks have the node's shape. A rank that is out of range
    is clamped. A single list may also have some `bins`. Its operands are then (keys, the bin of
    each, ranks), and it is in order of bin first. A key whose bin is out of range is left out, and
    if all are, the result is 0.
    """

    axes: tuple[int]
    bins: int = 0
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Scatter:
    """Combines values at computed places of a table, in any order that is fixed by the data.

    Its operands are (values, places), of one shape, and `axes` are all of theirs. The table lies
    along the node's last axis, and the others have length 1. A value whose place is outside the
    table is dropped. A place that gets none holds the identity of `combine`.
    """

    combine: Combine
    axes: tuple[int, ...]
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Compress:
    """Gives the values at which a mask is true, in row-major order, like `x[mask]`.

    Its operands are (values, mask), and its shape is as a `Scatter`'s. Values that do not fit it
    are dropped, and zeros fill what is left over.
    """

    axes: tuple[int, ...]
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Label:
    """Numbers the connected sets of true elements from 1 up, in row-major order, and the rest 0.

    Two elements touch if one lies at any of the offsets in `neighbours` from the other.
    """

    axes: tuple[int, ...]
    neighbours: tuple[Shape, ...]
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Flood:
    """Gives the elements that are reached from some seeds. Its operands are (passable, seeds).

    Every seed is reached, and so is a passable element if any of its `neighbours` is. Those are
    offsets from it. With `from_outside`, all that lies outside the array counts as reached.
    """

    axes: tuple[int, ...]
    neighbours: tuple[Shape, ...]
    from_outside: bool = False
    combine: ClassVar[Combine] = "max"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Distance:
    """Gives each element's squared distance to the nearest false one, or infinity if none is.

    It has two or more axes, each shorter than `LONGEST`, on which elements are `spacings` apart.
    The squares are float64, and are added from the first axis on. If it `finds`, it gives that
    element's row-major place instead, or -1. Of equally near ones, it takes the first on the last
    axis, then on the one before, and so on. Where squares are rounded, that may decide instead.
    """

    axes: tuple[int, ...]
    spacings: tuple[float, ...]
    finds: bool = False
    combine: ClassVar[Combine] = "min"
    divisor: ClassVar[None] = None
    LONGEST: ClassVar = 2**29


@dataclass(frozen=True)
class Resample:
    """Resizes: each output is a weighted sum of the inputs around its position on `axes`."""

    axes: tuple[Sampling, ...]
    combine: ClassVar[Combine] = "sum"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Interpolate:
    """Reads an image at fractional positions along `axes`, through a B-spline of an `order`.

    Its operands are (image, fill, *where), and the fill is one element. For `positions` that are
    "given", `where` has a coordinate for each axis, which broadcasts to the node's shape. Otherwise
    it is one table of float64. Order 0 takes the nearest element, with halves going up, and may be
    of any type. A tap of weight zero is still read. With `is_keys`, the four taps of order 3 have
    the weights of Keys's cubic kernel.

    A NaN position gives the fill. In the two modes that only extend taps, "nearest" and
    "grid-constant", it and the infinities give NaN instead, and at order 0 a NaN lies far ahead.
    """

    axes: tuple[InterpolatedAxis, ...]
    order: int
    mode: Extension
    positions: Positions
    rounding: Rounding = "none"
    is_keys: bool = False
    combine: ClassVar[Combine] = "sum"
    divisor: ClassVar[None] = None


@dataclass(frozen=True)
class Contraction:
    """Convolves x with weights, without a bias. A matrix product is one with a single tap.

    Its operands are (x, weights), and the weights are (groups, outputs per group, inputs per group,
    *taps). The axes of x that are neither `channel_axis` nor in `axes` are the batch. The weights
    may be led by the batch's shape, and then differ for each item.

    When `transposed`, inputs and outputs swap roles in `Sliding`. Pads may be negative, and
    `pad_end` is ignored, since the node's shape gives the outputs. 8-bit integers with int8 weights
    give int32, which wraps, and their padding holds `fill`.
    """

    channel_axis: int
    axes: tuple[Sliding, ...]
    transposed: bool = False
    fill: int = 0
    combine: ClassVar[Combine] = "sum"
    divisor: ClassVar[None] = None

    def is_depthwise(self, weights: Shape) -> bool:
        """Returns whether weights of this shape have no batch, and one channel in each group."""
        return weights[1 : -len(self.axes)] == (1, 1)


class SumSteps(NamedTuple):
    """A `SumOrder`, spelled out for one stencil.

    The sum starts with tap number `lead`, if there is one, and goes on with the first `terms` taps.
    """

    lead: int | None
    terms: int
    # The mirror image of each of those is first added to it (1), subtracted (-1) or left (0).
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
    """Filters: combines the taps of a footprint, wherever that lies wholly inside the operand.

    A sum multiplies each tap by its weight, and a max or a min adds the weight to it. "rank" gives
    the tap that is number `rank` in sorted order. A NaN spreads through all four.

    A sum may take its weights from a second operand that has the footprint's shape. It then leaves
    out the taps whose weight is zero, unless `keeps_zeros` is set.
    """

    combine: Combine | Literal["rank"]
    size: Shape
    # The footprint, as the bytes of a bool array of shape `size`; and the weights of its taps.
    mask: bytes = field(repr=False)
    weights: bytes = field(default=b"", repr=False)
    rank: int = 0
    keeps_zeros: bool = False
    summation: Summation = "any"
    order: SumOrder = "forward"
    # For a "truncated" sum: a bound on the magnitude of the taps.
    largest: int = 0

    def weights_for(self, dtype: DType) -> Array:
        """Returns the weights: in the node's `dtype` if `summation` is "any", else in float64."""
        return np.frombuffer(self.weights, dtype if self.summation == "any" else np.float64)

    @property
    def steps(self) -> SumSteps:
        """The order in which its sum takes the taps."""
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
    """Adds a border to one axis. For a "constant" border, `fill` is the bytes of its value."""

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
    """Axis i of the result is axis `permutation[i]` of the operand."""

    permutation: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    """Index i of each axis reads the operand at start + i * step. Steps may be negative."""

    starts: tuple[int, ...]
    steps: tuple[int, ...]


@dataclass(frozen=True)
class Take:
    """Index i of `axis` reads the operand at `indices[i]`."""

    axis: int
    indices: tuple[int, ...]


@dataclass(frozen=True)
class Unfold:
    """Gives each sliding window on `axis`: index i there and j on a new last axis read i + j."""

    axis: int


@dataclass(frozen=True)
class Concatenate:
    """Joins its operands along `axis`. An assignment to a slice is made of these."""

    axis: int


@dataclass(frozen=True)
class ReadPart:
    """Reads the box of x that has the node's shape and its first corner at `starts`.

    Its operands are x and an int64 number for each None in `starts`. Such a start is known only at
    run time, and is clamped so that the box fits.
    """

    starts: tuple[int | None, ...]


@dataclass(frozen=True)
class WritePart:
    """Gives x with a box replaced by `part`. Its operands are (x, part, *starts).

    The box is the one that a `ReadPart` with the same starts would read.
    """

    starts: tuple[int | None, ...]


# What a turn gets for one input of a loop's body. With a number, the input is *carried*: the first
# turn gets the operand, and each later one that output of the turn before. With "same", every turn
# gets the operand. With "rows", turn k gets operand[k].
Source = int | Literal["same", "rows"]


@dataclass(frozen=True, eq=False)
class Loop:
    """Runs the graph `body` for one or more `turns`.

    Each input of the body has an operand, and a `Source` that says what each turn gets for it. The
    node has no elements of its own: a `LoopResult` reads it. Loops compare by structure.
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
    """Gives output `index` of the last turn of the `Loop` that is its operand."""

    index: int


# Any result of these may depend on any element. Their `axes` are all, and their operands are bool.
WholeArray = Label | Flood | Distance
# A second operand says where each element of the first goes.
Moving = Scatter | Compress
# These read the whole length of each of their axes for a result.
AlongAxes = Reduce | Find | Scan | Sort | Select | Moving | WholeArray
# A kernel's loops are built around one of these.
Anchor = Window | Contraction | Resample | Interpolate | AlongAxes
Elementwise = Map | Gather
# These only rearrange elements, so they become the strides of a load or a store.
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
    # The name of the ONNX node that it belongs to. It is a user's text, and never goes into C.
    label: str = field(default="", compare=False)
    # The file and the line of the user's program at which `jit` first met it.
    line: tuple[str, int] | None = field(default=None, compare=False)


NO_ORIGIN = Origin(-1, "")


# A node is never changed. The class is not frozen: that makes it three times as slow to build.
@dataclass(eq=False, slots=True, weakref_slot=True)
class Node(Printable):
    """One array in a graph: a primitive applied to earlier nodes. Nodes compare by identity."""

    primitive: Primitive
    operands: tuple[Node, ...] = field(repr=False)
    shape: Shape
    dtype: DType
    origin: Origin = NO_ORIGIN
    size: int = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.size = math.prod(self.shape)

    def with_operands(self, operands: tuple[Node, ...]) -> Node:
        """Returns the same step on other operands, or this node if it has them already."""
        if operands == self.operands:
            return self
        return Node(self.primitive, operands, self.shape, self.dtype, self.origin)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Graph(Printable):
    """A program, as its inputs and outputs by name in the order of a call. Outputs may repeat."""

    inputs: Mapping[str, Node]
    outputs: Mapping[str, Node]
    # The Maps and Loops that can fail a call. Each has to run, even if no output needs it.
    checks: tuple[Node, ...] = ()

    @property
    def roots(self) -> list[Node]:
        """The nodes that a call has to compute: the outputs, and then the checks."""
        return [*self.outputs.values(), *self.checks]

    def with_inputs(self, inputs: Mapping[str, Node], replacements: Mapping[Node, Node]) -> Graph:
        """Returns the graph with some nodes replaced by ones that are made of new `inputs`."""
        roots, count = rebuilt(self.roots, stand_in=replacements.get), len(self.outputs)
        return Graph(inputs, dict(zip(self.outputs, roots, strict=False)), tuple(roots[count:]))


def topological_order(
    roots: Iterable[Node], operands_of: Callable[[Node], Iterable[Node]] = attrgetter("operands")
) -> list[Node]:
    """Returns every node that `roots` need, each after its operands.

    `operands_of` can end the search at a node, or order its operands. There is no recursion, since
    chains can be long.
    """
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


def rebuilt(
    roots: Sequence[Node],
    rewrite: Callable[[Node, Node], Node] = lambda old, new: new,
    stand_in: Callable[[Node], Node | None] = lambda node: None,
) -> list[Node]:
    """Returns `roots` with every node behind them rewritten, operands first.

    `rewrite` is given a node, and the same step on operands that are rewritten already. It returns
    the replacement. A node that has a `stand_in` is replaced by that, and not looked behind.
    """
    new: dict[Node, Node] = {}

    def operands_of(node: Node) -> Sequence[Node]:
        if other := stand_in(node):
            new[node] = other
        return () if other else node.operands

    for node in topological_order(roots, operands_of):
        if node not in new:
            new[node] = rewrite(node, node.with_operands(tuple([new[x] for x in node.operands])))
    return [new[root] for root in roots]


def can_fail(node: Node) -> bool:
    """Returns whether computing the node can make the call raise an error."""
    if isinstance(node.primitive, Map):
        return bool(node.primitive.failure)
    return isinstance(node.primitive, Loop) and bool(node.primitive.body.checks)


def has_table(primitive: Primitive) -> bool:
    """Returns whether the last operand of an anchor is a table, which has to lie in memory."""
    is_placed = isinstance(primitive, Interpolate) and primitive.positions != "given"
    return is_placed or isinstance(primitive, Select)


def identity(combine: Combine, dtype: DType) -> np.generic:
    """Returns the value that `combine` starts from, which is its result for no elements."""
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    value: np.generic = dtype.type({"sum": 0, "product": 1, "max": low, "min": high}[combine])
    return value


def is_number(node: Node) -> bool:
    """Returns whether the node is a single constant, or a number that the call passes."""
    return node.size == 1 and isinstance(node.primitive, Constant | PassedNumber)


def is_view_of_windows(node: Node) -> bool:
    """Returns whether the node is an `Unfold`, or an index map of one."""
    while isinstance(node.primitive, IndexMap):
        if isinstance(node.primitive, Unfold):
            return True
        (node,) = node.operands
    return False


def behind_views(node: Node) -> Node:
    """Returns the node whose elements this one rearranges, or this one if it is no index map."""
    while isinstance(node.primitive, IndexMap):
        (node,) = node.operands
    return node
