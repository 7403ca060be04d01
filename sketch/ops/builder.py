"""What ops compute on, and the builder that turns them into primitives."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from sketch.errors import NumberOutOfRange, ValidationError
from sketch.ir import graph
from sketch.ir.graph import Array, DType, Node, Origin, Shape
from sketch.ir.scalars import SCALARS
from sketch.symbolic import count_of, is_symbolic, range_of
from sketch.tensor_info import TYPES, TensorInfo, brief, check_elements, plainest

BOOL, FLOAT16, FLOAT32, FLOAT64 = (TYPES[n] for n in ("bool", "float16", "float32", "float64"))
# A float32 sum of more terms than this, one after another, could drift past the promised 1e-5.
LONGEST_FLOAT32_RUN = 256


@dataclass(frozen=True, eq=False)
class Value:
    """An operand or a result of an op."""

    node: Node
    layout: str | None = None
    # A Python number is weak: it takes its type from the other operands.
    number: int | float | None = None
    # Written as a list or a number, so the user never chose its type.
    untyped: bool = False

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def ndim(self) -> int:
        return len(self.node.shape)

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def info(self) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype, self.layout)

    @property
    def known(self) -> Array | None:
        """The elements, if this is a constant."""
        primitive = self.node.primitive
        return primitive.value if isinstance(primitive, graph.Constant) else None


def constant(array: Array, dtype: DType | None = None) -> Node:
    """Takes `array` over: nobody may write to it afterwards."""
    array = np.asarray(array, dtype)
    array.flags.writeable = False
    return Node(graph.Constant(array), (), array.shape, plainest(array.dtype))


def scalar(number: float, dtype: DType) -> Node:
    """A Python number in the computing type, converted as NumPy converts it."""
    if is_symbolic(number) and _is_bound_exactly(number, dtype):
        return Node(graph.DerivedNumber(-1 - cast(Any, number).register, number), (), (), dtype)
    try:
        with np.errstate(all="ignore"):
            return constant(np.array(number, dtype))
    except (OverflowError, ValueError) as error:
        raise (NumberOutOfRange if isinstance(error, OverflowError) else ValidationError)(
            f"the number {brief(number)} does not fit {dtype}; "
            "cast the tensor to a wider type first"
        ) from None


def _is_bound_exactly(number: float, dtype: DType) -> bool:
    """Returns whether binding a shape converts a symbolic number to `dtype` as NumPy would."""
    if dtype.kind in "iu" and isinstance(number, int):
        return bool(np.iinfo(dtype).min <= number <= min(np.iinfo(dtype).max, 2**63 - 1))
    return dtype in (FLOAT32, FLOAT64) and abs(number) < 2**53


def index_type(count: int) -> DType:
    """The narrowest that the kernels count to `count` in. Narrow lanes are more lanes."""
    return TYPES["int32" if count < 2**31 else "int64"]


def along(array: Array, axis: int, rank: int) -> Node:
    """A constant that varies along one axis of a tensor of `rank`."""
    return constant(array.reshape((-1,) + (1,) * (rank - axis - 1)))


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if length != 1 and result[axis] not in (1, length):
                raise ValidationError(
                    f"shapes {' and '.join(map(str, shapes))} do not broadcast; aligned at the "
                    "right, lengths must match or be 1, so add axes with x[..., None] or reshape"
                )
            if length != 1:
                result[axis] = length
    return tuple(result)


def replaced(items: Sequence[int], axis: int, item: int) -> Shape:
    return (*items[:axis], item, *items[axis + 1 :])


def pieces_along(x: Node, axis: int) -> Iterator[tuple[Node, range]]:
    """The pieces that `x` is joined from on `axis`, or else itself, and where each lies."""
    start = 0
    for piece in x.operands if x.primitive == graph.Concatenate(axis) else [x]:
        yield piece, range_of(start, start := start + piece.shape[axis])


def _inner_source(x: Node, ranges: list[range]) -> tuple[Node, list[range]] | None:
    """The operand of `x` that holds all of `ranges`, and where it holds them."""
    match x.primitive:
        case graph.Slice(starts, steps):
            return x.operands[0], [
                range_of(start + each.start * step, start + each.stop * step, each.step * step)
                for each, start, step in zip(ranges, starts, steps, strict=True)
            ]
        case graph.Concatenate(axis):
            wanted = ranges[axis]
            for piece, span in pieces_along(x, axis):
                if wanted[0] in span and wanted[-1] in span:
                    inside = range_of(
                        wanted.start - span.start, wanted.stop - span.start, wanted.step
                    )
                    return piece, [*ranges[:axis], inside, *ranges[axis + 1 :]]
    return None


class Builder:
    """Makes the nodes of one op. Nodes that would change nothing are left out."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.facts: dict[str, object] = {}
        # The nodes that can fail a call.
        self.checks: list[Node] = []

    def describe(self, detail: str, **facts: object) -> None:
        """`detail` is shown in plans, and `facts` are the attributes that profiles judge."""
        self.origin = replace(self.origin, detail=detail)
        self.facts = facts

    def node(
        self,
        primitive: graph.Primitive,
        operands: Sequence[Node],
        shape: Sequence[int],
        dtype: DType | None = None,
    ) -> Node:
        check_elements(tuple(shape))
        dtype = operands[0].dtype if dtype is None else dtype
        return Node(primitive, tuple(operands), tuple(shape), dtype, self.origin)

    def map(self, function: str, *operands: Node | float) -> Node:
        """Numbers take the type of the last operand that is a node."""
        dtype = [each.dtype for each in operands if isinstance(each, Node)][-1]
        nodes = [each if isinstance(each, Node) else scalar(each, dtype) for each in operands]
        shape = broadcast_shapes(*(node.shape for node in nodes))
        return self.node(graph.Map(function), nodes, shape, SCALARS[function].result_type(dtype))

    def cast(self, x: Node, dtype: DType) -> Node:
        """A float that an integer type cannot hold saturates, and NaN gives 0."""
        return x if x.dtype == dtype else self.node(graph.Map("cast"), [x], x.shape, dtype)

    def astype(self, x: Node, dtype: DType) -> Node:
        """NumPy's cast: a float that an integer type cannot hold wraps, as in `scalars.astype`."""
        if x.dtype.kind == "f" and dtype.kind in "iu":
            return self.node(graph.Map("wrapping_cast"), [x], x.shape, dtype)
        return self.cast(x, dtype)

    def reinterpret(self, x: Node, dtype: DType) -> Node:
        return x if x.dtype == dtype else self.node(graph.Map("reinterpret"), [x], x.shape, dtype)

    def check(self, x: Node, holds: Node, message: str, error: str = "ValueError") -> Node:
        """`x`, where `holds` is true. Anywhere else the call fails, and this is 0 meanwhile.

        `error` is a key of `errors.DATA_ERRORS`. If `x` holds integers, "{value}" in the message
        stands for an element at which the check fails.
        """
        shown = scalar(0, TYPES["int32"])
        if x.dtype.kind in "iu" and "{value}" in message:
            shown = self.cast(x, shown.dtype if np.can_cast(x.dtype, "int32") else TYPES["int64"])
        return self.map("where", self._failing("check", f"{error} {message}", holds, shown), x, 0)

    def within(self, index: Node, length: int) -> Node:
        """The index counted from the front of an axis. One that is out of range fails the call."""
        failure = (
            f"IndexError {self.origin.name}: index {{value}} is out of range for an axis of length "
            "{length}; indices run from -{length} to {last}, so clip them first, or use take with "
            'mode="clip" or "wrap"'
        )
        return self._failing("within", failure, index, scalar(length, index.dtype))

    def _failing(self, function: str, failure: str, first: Node, second: Node) -> Node:
        shape = broadcast_shapes(first.shape, second.shape)
        self.checks.append(self.node(graph.Map(function, failure), [first, second], shape))
        return self.checks[-1]

    def places(self, shape: Shape, axes: Sequence[int], dtype: DType) -> Node:
        """The number of each element of `shape`, counting through `axes` alone."""
        lengths = [length if axis in axes else 1 for axis, length in enumerate(shape)]
        counted = self.node(graph.Count(), [], [math.prod(lengths)], dtype)
        return self.broadcast(self.reshape(counted, lengths), shape)

    def convert(self, x: Value, dtype: DType) -> Node:
        return self.astype(x.node, dtype) if x.number is None else scalar(x.number, dtype)

    def widen(self, x: Node) -> Node:
        """float16 is too coarse to carry the steps of a longer computation."""
        return self.cast(x, FLOAT32) if x.dtype == FLOAT16 else x

    def reduce(self, combine: graph.Combine, x: Node, axes: Sequence[int]) -> Node:
        shape = [1 if axis in axes else length for axis, length in enumerate(x.shape)]
        return self.node(graph.Reduce(combine, tuple(sorted(axes))), [x], shape) if axes else x

    def reshape(self, x: Node, shape: Sequence[int]) -> Node:
        return x if tuple(shape) == x.shape else self.node(graph.Reshape(), [x], shape)

    def broadcast(self, x: Node, shape: Sequence[int]) -> Node:
        return x if tuple(shape) == x.shape else self.node(graph.Broadcast(), [x], shape)

    def transpose(self, x: Node, permutation: Sequence[int]) -> Node:
        if list(permutation) == sorted(permutation):
            return x
        shape = [x.shape[axis] for axis in permutation]
        return self.node(graph.Transpose(tuple(permutation)), [x], shape)

    def slice(self, x: Node, ranges: Sequence[range]) -> Node:
        """Reads from where the elements were made, so that a loop of assignments stays linear."""
        ranges = list(ranges)
        while all(ranges) and (inner := _inner_source(x, ranges)):
            x, ranges = inner
        if ranges == [range_of(length) for length in x.shape]:
            return x
        starts = tuple(each.start for each in ranges)
        steps = tuple(each.step if count_of(each) > 1 else 1 for each in ranges)
        return self.node(graph.Slice(starts, steps), [x], [count_of(each) for each in ranges])

    def take(self, x: Node, axis: int, indices: Array) -> Node:
        if len(indices) == x.shape[axis] and np.array_equal(indices, np.arange(len(indices))):
            return x
        shape = replaced(x.shape, axis, len(indices))
        return self.node(graph.Take(axis, tuple(indices.tolist())), [x], shape)

    def gather(self, table: Node, axes: Sequence[int], indices: Sequence[Node]) -> Node:
        """`indices` have the table's rank, and are in range."""
        rest = tuple(1 if axis in axes else length for axis, length in enumerate(table.shape))
        shape = broadcast_shapes(rest, *(index.shape for index in indices))
        return self.node(graph.Gather(tuple(axes)), [table, *indices], shape)

    def scatter(self, combine: graph.Combine, values: Node, places: Node, length: int) -> Node:
        """Returns the table of a `Scatter`, with one axis. The two operands broadcast."""
        places = self.cast(places, np.promote_types(places.dtype, index_type(length + 1)))
        return self._moved(functools.partial(graph.Scatter, combine), values, places, length)

    def compress(self, values: Node, mask: Node, count: int) -> Node:
        """Returns the `count` values at which `mask` is true. The two operands broadcast."""
        return self._moved(graph.Compress, values, mask, count)

    def _moved(
        self, anchor: Callable[[Shape], graph.Moving], values: Node, guide: Node, length: int
    ) -> Node:
        shape = broadcast_shapes(values.shape, guide.shape, (1,))
        operands = [self.broadcast(each, shape) for each in (values, guide)]
        row = self.node(anchor(tuple(range(len(shape)))), operands, [*[1] * len(shape[1:]), length])
        return self.reshape(row, [length])

    def pad(
        self, x: Node, axis: int, begin: int, end: int, mode: graph.Border, fill: Any = 0
    ) -> Node:
        filled = np.asarray(fill, x.dtype).tobytes() if mode == "constant" else b""
        shape = replaced(x.shape, axis, begin + x.shape[axis] + end)
        border = graph.Pad(axis, begin, end, mode, filled)
        return self.node(border, [x], shape) if begin or end else x

    def stencil(
        self, combine: Any, x: Node, footprint: Array, weights: Any = None, **fields: Any
    ) -> Node:
        """`weights` are those of the footprint's taps, or else a node of its shape.

        `fields` are the other fields of the `Stencil`.
        """
        operands = [x, weights] if isinstance(weights, Node) else [x]
        dtype = x.dtype if fields.get("summation", "any") == "any" else FLOAT64
        known = np.asarray(() if weights is None or operands[1:] else weights, dtype)
        if footprint.size == 1 and weights is None:
            return x
        mask = footprint.astype(bool).tobytes()
        shape = [n - size + 1 for n, size in zip(x.shape, footprint.shape, strict=True)]
        stencil = graph.Stencil(combine, footprint.shape, mask, known.tobytes(), **fields)
        is_truncated = stencil.summation == "truncated"
        return self.node(stencil, operands, shape, TYPES["int32"] if is_truncated else None)

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        parts = [part for part in parts if part.shape[axis]] or parts[:1]
        shape = replaced(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
        return parts[0] if len(parts) == 1 else self.node(graph.Concatenate(axis), parts, shape)
