"""Moves wrapped borders back to the arrays that they come of.

Such a border reads the other end of its axis, which no tile has. An array has both ends.
"""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

from sketch.ir.graph import Map, Node, Origin, Pad, Slice, Stencil, topological_order
from sketch.ir.stages import Pipeline
from sketch.ops.builder import replaced

# A border moves through at most so many nodes in a row.
_DEEPEST = 64


def plain_nodes(pipeline: Pipeline) -> set[Node]:
    """Those that can be computed anywhere from arrays alone."""
    plain = set(pipeline.leaves)
    for node in pipeline.nodes:
        if isinstance(node.primitive, Map | Slice) and plain.issuperset(node.operands):
            plain.add(node)
    return plain


def with_wraps_at_arrays(pipeline: Pipeline) -> Pipeline:
    primitives = ((node, node.primitive) for node in pipeline.nodes)
    pads = {node: x for node, x in primitives if isinstance(x, Pad) and x.mode == "wrap"}
    if not pads:
        return pipeline
    mover, new = _Mover(pads, plain_nodes(pipeline)), {leaf: leaf for leaf in pipeline.leaves}
    for node in pipeline.nodes:
        new[node] = node.with_operands(tuple(new[x] for x in node.operands))
        if node in pads:
            new[node] = mover.moved(new[node].operands[0], pads[node])
    results = {new[node]: place for node, place in pipeline.results.items()}
    if len(results) < len(pipeline.results):
        return pipeline
    nodes = tuple(node for node in topological_order(results) if node.operands)
    return replace(pipeline, nodes=nodes, results=results)


class _Mover:
    """An array gets one border that is wide enough for all, and each Pad is a slice of that."""

    def __init__(self, pads: Mapping[Node, Pad], plain: Collection[Node]) -> None:
        self._arrays, self._widest = set(plain), dict[int, tuple[Pad, Origin]]()
        for node, pad in pads.items():
            other, _ = self._widest.get(pad.axis, (pad, None))
            both = replace(pad, begin=max(pad.begin, other.begin), end=max(pad.end, other.end))
            self._widest[pad.axis] = both, node.origin
        # Each array with its border, and where the array lies in that.
        self._cores: dict[Node, tuple[range, ...]] = {}
        self._bordered = functools.cache(self._with_border)
        self._through = functools.cache(self._wrapped)

    def moved(self, node: Node, pad: Pad) -> Node:
        """Where the border cannot pass, a kernel has to end, and its result is an array too."""
        if (found := self._through(node, pad, 0)) is None:
            self._arrays.add(node)
            found = self._wrapped(node, pad, 0)
        assert found is not None
        return found

    def _wrapped(self, node: Node, pad: Pad, depth: int) -> Node | None:
        """None where the border cannot pass."""
        axis, primitive = pad.axis, node.primitive
        shape = replaced(node.shape, axis, pad.begin + node.shape[axis] + pad.end)
        if node in self._arrays:
            whole = self._bordered(node)
            starts = tuple(core.start for core in self._cores[whole])
            node, primitive = replace(node, operands=(whole,)), Slice(starts, (1,) * len(shape))
        if isinstance(primitive, Slice) and (cores := self._cores.get(node.operands[0])):
            start = primitive.starts[axis]
            if cores[axis] == range(start, start + node.shape[axis]):
                wider = replace(
                    primitive, starts=replaced(primitive.starts, axis, start - pad.begin)
                )
                return Node(wider, node.operands, shape, node.dtype, node.origin)
        read = node.operands[: 1 if isinstance(primitive, Stencil) else None]
        passes = isinstance(primitive, Map | Slice | Stencil) and depth < _DEEPEST
        if not passes or any(x.shape[axis] != node.shape[axis] for x in read):
            return None
        moved = [x for x in (self._through(x, pad, depth + 1) for x in read) if x]
        if len(moved) < len(read):
            return None
        return Node(
            primitive, (*moved, *node.operands[len(read) :]), shape, node.dtype, node.origin
        )

    def _with_border(self, node: Node) -> Node:
        core = list(map(range, node.shape))
        for axis, (pad, origin) in self._widest.items():
            core[axis] = range(pad.begin, pad.begin + node.shape[axis])
            shape = replaced(node.shape, axis, core[axis].stop + pad.end)
            node = Node(pad, (node,), shape, node.dtype, origin)
        self._cores[node] = tuple(core)
        return node
