"""Moves wrapped borders back through a pipeline, to the arrays that it reads.

Such a border repeats the far end of its axis. A tile does not hold that end, but an array does.
So `pad(f(x), "wrap")` becomes `f(pad(x, "wrap"))`, wherever `f` does not read along that axis.
"""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace

from sketch.ir.graph import Map, Node, Origin, Pad, Slice, Stencil
from sketch.ir.stages import Pipeline
from sketch.ops.builder import replaced
from sketch.plan.pipelines import rewritten

# A border moves through at most so many nodes in a row.
_DEEPEST = 64


def plain_nodes(pipeline: Pipeline) -> set[Node]:
    """Returns the leaves, and the nodes that Maps and Slices make of nothing else."""
    plain = set(pipeline.leaves)
    for node in pipeline.nodes:
        if isinstance(node.primitive, Map | Slice) and plain.issuperset(node.operands):
            plain.add(node)
    return plain


def with_wraps_at_arrays(pipeline: Pipeline) -> Pipeline:
    """Returns the pipeline with each wrapped border moved as far back as it can go."""
    primitives = ((node, node.primitive) for node in pipeline.nodes)
    pads = {node: x for node, x in primitives if isinstance(x, Pad) and x.mode == "wrap"}
    if not pads:
        return pipeline
    mover = _WrapMover(pads, plain_nodes(pipeline))

    def rewrite(old: Node, node: Node) -> Node:
        return mover.moved(node.operands[0], pads[old]) if old in pads else node

    new = rewritten(pipeline, rewrite, dict(pipeline.leaves))
    # Two results may have become one node, which could be stored in only one place.
    return new if len(new.results) == len(pipeline.results) else pipeline


class _WrapMover:
    """Gives each array one border that is wide enough for all, and makes each Pad a slice of it."""

    def __init__(self, pads: Mapping[Node, Pad], plain: Collection[Node]) -> None:
        self._arrays, self._widest = set(plain), dict[int, tuple[Pad, Origin]]()
        for node, pad in pads.items():
            other, _ = self._widest.get(pad.axis, (pad, None))
            both = replace(pad, begin=max(pad.begin, other.begin), end=max(pad.end, other.end))
            self._widest[pad.axis] = both, node.origin
        # For each array with its border, where in that the array itself lies.
        self._cores: dict[Node, tuple[range, ...]] = {}
        self._bordered = functools.cache(self._with_border)
        self._through = functools.cache(self._wrapped)

    def moved(self, node: Node, pad: Pad) -> Node:
        """Returns `node` with a wrapped border.

        If the border cannot move back, `node` counts as an array. A kernel will have to end there.
        """
        if (found := self._through(node, pad, 0)) is None:
            self._arrays.add(node)
            found = self._wrapped(node, pad, 0)
        assert found is not None
        return found

    def _wrapped(self, node: Node, pad: Pad, depth: int) -> Node | None:
        """Returns `node` with the border moved back to arrays, or None if it cannot reach them."""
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
        can_move = isinstance(primitive, Map | Slice | Stencil) and depth < _DEEPEST
        if not can_move or any(x.shape[axis] != node.shape[axis] for x in read):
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
