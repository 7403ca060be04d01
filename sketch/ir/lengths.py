"""Splits a graph into its lengths and the rest, so that other sizes can share its plan."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np

from sketch.ir import graph
from sketch.ir.contents import Contents
from sketch.ir.graph import Constant, DType, Graph, Loop, Node, Shape, topological_order
from sketch.ir.interpolation import InterpolatedAxis
from sketch.resources import content_key
from sketch.symbolic import FEW, UNGUARDED, Derivation, is_symbolic, min, pinned, plain_if_fixed

# A constant of this size is compared, and not read into a digest.
_LARGE_BYTES = 4096
_SHORT_ROLL = 8
# The fields of primitives that are places along an axis, and so tend to follow its length.
_PLACES: Mapping[type, str] = {
    graph.Slice: "starts",
    graph.ReadPart: "starts",
    graph.WritePart: "starts",
    graph.Count: "start",
    graph.Select: "bins",
}


class Skeleton:
    """A graph less its `lengths`, which are its distinct lengths and places in order of appearance.

    Graphs with equal `key`s differ in those alone, and have the same ones equal to each other. A
    length that some constant also has stays in the key. If `vary` is false, every length does.
    """

    def __init__(self, whole: Graph, vary: bool) -> None:
        self._whole, self._vary = whole, vary
        self._large: list[Contents] = []
        self._positions: dict[int, int] = {}
        constants = (x for x in _all_nodes(whole) if type(x.primitive) is Constant) if vary else ()
        self._fixed = {length for node in constants for length in node.shape}
        self._digest = content_key(self._described(whole))
        self.lengths = list(self._positions)
        # It is a string if it can stand for the graph in another process.
        self.key: Hashable = (self._digest, *self._large) if self._large else self._digest

    def key_with(self, derivation: Derivation) -> Hashable:
        """Returns the key of a graph that has just been recorded on a derivation's numbers."""
        digest = content_key(self._digest, derivation.instructions)
        return (digest, *self._large) if self._large else digest

    def at(self, lengths: Sequence[int]) -> Graph:
        """Returns the graph with other lengths."""
        others = dict(zip(self.lengths, lengths, strict=True))
        return _with_lengths(self._whole, lambda x: others.get(x, x)) if others else self._whole

    def _length(self, length: Any) -> object:
        if not self._vary or length is None or length <= FEW or length in self._fixed:
            return length
        return [self._positions.setdefault(int(length), len(self._positions))]

    def _described(self, whole: Graph) -> object:
        nodes = topological_order([*whole.inputs.values(), *whole.roots])
        places = {node: at for at, node in enumerate(nodes)}
        # The planner keeps ops in their order, and unfused it keeps them apart.
        serials = {x: at for at, x in enumerate(sorted({node.origin.serial for node in nodes}))}
        steps = [
            (
                self._primitive(node.primitive),
                [places[x] for x in node.operands],
                [self._length(x) for x in node.shape],
                node.dtype.str,
                serials[node.origin.serial],
                node.origin.name,
            )
            for node in nodes
        ]
        ends = [[places[x] for x in side.values()] for side in (whole.inputs, whole.outputs)]
        return steps, ends, [places[x] for x in whole.checks]

    def _primitive(self, primitive: Any) -> object:
        if (kind := type(primitive)) is Constant:
            if is_large := primitive.value.nbytes >= _LARGE_BYTES:
                self._large.append(Contents(primitive.value))
            # The order of its axes in memory may decide how it is read.
            return primitive.value.strides, is_large or primitive.value.tobytes()
        if kind is Loop:
            return self._described(primitive.body), primitive.turns, primitive.sources
        return kind.__name__, *vars(_with_places(primitive, self._length)).values()


def is_long_roll(primitive: object) -> TypeGuard[graph.Pad]:
    """Returns whether it is the border that `numpy.roll` makes, for more than a stencil's shift."""
    if not isinstance(primitive, graph.Pad) or primitive.mode != "wrap":
        return False
    return (
        min(primitive.begin, primitive.end) == 0 and primitive.begin + primitive.end > _SHORT_ROLL
    )


def _all_nodes(whole: Graph) -> Iterator[Node]:
    for node in topological_order(whole.roots):
        yield node
        if type(node.primitive) is Loop:
            yield from _all_nodes(node.primitive.body)


def _with_places(primitive: Any, changed: Callable[[Any], Any]) -> Any:
    if is_long_roll(primitive):
        return dataclasses.replace(
            primitive, begin=changed(primitive.begin), end=changed(primitive.end)
        )
    if isinstance(primitive, graph.Interpolate):
        axes = (
            InterpolatedAxis(x.axis, *map(changed, (x.start, x.after, x.first)))
            for x in primitive.axes
        )
        return dataclasses.replace(primitive, axes=tuple(axes))
    if (name := _PLACES.get(type(primitive))) is None:
        return primitive
    old = getattr(primitive, name)
    new = tuple(map(changed, old)) if isinstance(old, tuple) else changed(old)
    return dataclasses.replace(primitive, **{name: new})


def _rebuilt(whole: Graph, rewrite: Callable[[Node], tuple[Any, Shape]]) -> Graph:
    """Returns the graph with the primitive and the shape that `rewrite` gives for each node."""

    def new_node(old: Node, new: Node) -> Node:
        primitive, shape = rewrite(old)
        return Node(primitive, new.operands, shape, old.dtype, old.origin)

    nodes = iter(graph.rebuilt([*whole.inputs.values(), *whole.roots], new_node))
    inputs, outputs = ({name: next(nodes) for name in x} for x in (whole.inputs, whole.outputs))
    return Graph(inputs, outputs, tuple(nodes))


def _with_lengths(whole: Graph, changed: Callable[[Any], Any]) -> Graph:
    def rewrite(node: Node) -> tuple[Any, Shape]:
        primitive = _with_places(node.primitive, changed)
        if type(primitive) is Loop:
            primitive = dataclasses.replace(primitive, body=_with_lengths(primitive.body, changed))
        return primitive, tuple(map(changed, node.shape))

    return _rebuilt(whole, rewrite)


def with_plain_where_known(whole: Graph) -> Graph:
    """Returns a symbolic graph with plain pads, and plain lengths wherever those are known.

    A symbolic number does not hash as the plain one that it equals, so a dict would miss that.
    Comparing the shapes here also guards that those which differ go on differing.
    """
    if any(UNGUARDED in getattr(x.primitive, "failure", "") for x in _all_nodes(whole)):
        raise ValueError("the message of a check has a symbolic number")
    nodes = topological_order([*whole.inputs.values(), *whole.roots])
    shapes = {node.shape: tuple(map(plain_if_fixed, node.shape)) for node in nodes}
    plain = [shape for shape in shapes.values() if not any(map(is_symbolic, shape))]
    known = {old: next((x for x in plain if x == new), new) for old, new in shapes.items()}
    return _rebuilt(whole, lambda node: (_with_plain_pads(node.primitive), known[node.shape]))


def _with_plain_pads(primitive: Any) -> Any:
    if isinstance(primitive, graph.Sliding):
        pads = {name: pinned(getattr(primitive, name)) for name in ("pad_begin", "pad_end")}
        return dataclasses.replace(primitive, **pads)
    if isinstance(primitive, graph.Window | graph.Contraction):
        return dataclasses.replace(primitive, axes=tuple(map(_with_plain_pads, primitive.axes)))
    return primitive


def is_same_graph(symbolic: Graph, plain: Graph) -> bool:
    """Returns whether a graph of symbolic lengths has the steps of the one for their plain values.

    Ops are written for plain numbers, and may take a symbolic one another way, as by its type.
    """
    ours, theirs = ([*x.inputs.values(), *x.roots] for x in (symbolic, plain))
    nodes, others = topological_order(ours), topological_order(theirs)
    if len(nodes) != len(others):
        return False
    twin = dict(zip(nodes, others, strict=True))
    return [twin[x] for x in ours] == theirs and all(
        (x.shape, x.dtype, x.origin.name) == (other.shape, other.dtype, other.origin.name)
        and tuple(twin[operand] for operand in x.operands) == other.operands
        and _is_same_step(x.primitive, other.primitive, x.dtype)
        for x, other in twin.items()
    )


def _is_same_step(symbolic: object, plain: object, dtype: DType) -> bool:
    if not isinstance(plain, Constant):
        return symbolic == plain
    if isinstance(symbolic, graph.DerivedNumber):
        return np.array(symbolic.number, dtype).tobytes() == plain.value.tobytes()
    return isinstance(symbolic, Constant) and Contents(symbolic.value) == Contents(plain.value)
