"""Cuts a whole array's graph down to what one block of an output needs.

Regions go backward from the output, growing by each window's halo. A window is left with just the
padding that the block really meets, so padding stays at the array's true edges.
"""

import heapq
import math
from collections.abc import Iterable, Sequence

from sketch.ir import graph
from sketch.ir.graph import Node
from sketch.ir.regions import MOST_RUNS, Part, Region, part_of, shape_of
from sketch.ops.builder import replaced


class Whole:
    """What all the blocks of one output look up, so that none has to walk the whole graph."""

    def __init__(self, output: Node) -> None:
        self.order = graph.topological_order([output])
        self.places = {node: place for place, node in enumerate(self.order)}
        primitives = enumerate(node.primitive for node in self.order)
        self.constants = {x: place for place, x in primitives if isinstance(x, graph.Constant)}


class OutputBlock:
    """One region of an output. A node that is needed in places far apart has a part for each."""

    def __init__(self, of: Whole, region: Region) -> None:
        self._output, self._region = of.order[-1], region
        # Consumers first.
        self._parts: list[tuple[Node, Part]] = []
        self._holders: dict[tuple[Node, Region], Part] = {}
        wanted = {self._output: {region}}
        waiting = [-of.places[self._output]]
        while waiting:
            node = of.order[-heapq.heappop(waiting)]
            for cluster in _clusters(wanted[node]):
                part = part_of(node, _hull(cluster))
                self._parts.append((node, part))
                self._holders.update({(node, each): part for each in cluster})
                for operand, needed in part.operands:
                    if operand not in wanted:
                        heapq.heappush(waiting, -of.places[operand])
                    wanted.setdefault(operand, set()).add(needed)

    @property
    def reads(self) -> list[tuple[int, Region]]:
        """For each input of the block, the index of the whole's input, and the region of it."""
        parts = ((part.primitive, part.region) for _, part in reversed(self._parts))
        return [(x.index, region) for x, region in parts if isinstance(x, graph.Input)]

    def graph(self) -> graph.Graph:
        inputs: dict[str, Node] = {}
        built: dict[Part, Node] = {}

        def cropped(node: Node, region: Region) -> Node:
            part = self._holders[node, region]
            if region == part.region:
                return built[part]
            starts = tuple(a.start - b.start for a, b in zip(region, part.region, strict=True))
            crop = graph.Slice(starts, (1,) * len(region))
            return Node(crop, (built[part],), shape_of(region), node.dtype, node.origin)

        for node, part in reversed(self._parts):
            operands = tuple(cropped(*each) for each in part.operands)
            if isinstance(part.primitive, graph.Take) and len(operands) > 1:
                axis = part.primitive.axis
                shape = replaced(operands[0].shape, axis, sum(x.shape[axis] for x in operands))
                joined = Node(graph.Concatenate(axis), operands, shape, node.dtype, node.origin)
                operands = (joined,)
            is_input = isinstance(part.primitive, graph.Input)
            primitive = graph.Input(len(inputs)) if is_input else part.primitive
            built[part] = Node(primitive, operands, shape_of(part.region), node.dtype, node.origin)
            if is_input:
                inputs[f"input{len(inputs)}"] = built[part]
        return graph.Graph(inputs, {"block": cropped(self._output, self._region)})


def _hull(regions: Sequence[Region]) -> Region:
    axes = zip(*regions, strict=True)
    return tuple(range(min(r.start for r in axis), max(r.stop for r in axis)) for axis in axes)


def _clusters(regions: Iterable[Region]) -> list[list[Region]]:
    """Regions share a cluster while they fill at least half of their hull."""
    clusters: list[tuple[Region, int, list[Region]]] = []
    for region in sorted(regions, key=lambda each: [(axis.start, axis.stop) for axis in each]):
        size = math.prod(shape_of(region))
        for index in range(len(clusters))[-MOST_RUNS:]:
            hull, filled, members = clusters[index]
            hull = _hull([hull, region])
            if math.prod(shape_of(hull)) <= 2 * (filled + size):
                members.append(region)
                clusters[index] = hull, filled + size, members
                break
        else:
            clusters.append((region, size, [region]))
    return [members for *_, members in clusters]
