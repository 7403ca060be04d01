"""Plans the checks that no output reads, as results that are stored in the arena and left there."""

from dataclasses import replace

from sketch.ir.checks import unread_checks
from sketch.ir.graph import DType, Graph, Node, can_fail, topological_order
from sketch.ir.stages import Access, Buffer, Pipeline
from sketch.plan.partition import Segment, partition
from sketch.plan.quantized import with_integer_products
from sketch.plan.simplify import simplify


def checked_parts(
    graph: Graph, byte: DType, fuse: bool, by_planes: bool = False
) -> list[Segment | Pipeline]:
    """The parts that compute the graph's outputs and run all of its checks, in order."""
    # The planner itself sees to a check of which its readers skip some elements.
    needed = those_that_may_fail(unread_checks(graph, lambda node: True))
    parts = partition(
        with_integer_products([*graph.outputs.values(), *needed], byte), fuse, by_planes
    )
    numbered = enumerate(needed, len(graph.outputs))
    places = {index: Buffer("arena", check.dtype, check.size) for index, check in numbered}
    return [_moved(part, places) for part in parts] if needed else parts


def those_that_may_fail(checks: list[Node]) -> list[Node]:
    """The checks, less those that bounds on their operands prove to pass."""
    pairs = zip(checks, simplify(checks, fuse=False), strict=True)
    return [check for check, simple in pairs if any(map(can_fail, topological_order([simple])))]


def _moved(part: Segment | Pipeline, places: dict[int, Buffer]) -> Segment | Pipeline:
    """The part, with the outputs whose indices are in `places` stored there instead."""

    def moved(buffer: Buffer) -> Buffer:
        return places.get(buffer.index, buffer) if buffer.space == "output" else buffer

    def access(old: Access) -> Access:
        return replace(old, buffer=moved(old.buffer))

    if isinstance(part, Pipeline):
        leaves = {
            node: access(x) if isinstance(x, Access) else x for node, x in part.leaves.items()
        }
        results = {node: access(store) for node, store in part.results.items()}
        return replace(part, leaves=leaves, results=results)
    buffers = {key: moved(buffer) for key, buffer in part.buffers.items()}
    return Segment(part.outputs, buffers or {("output", index): x for index, x in places.items()})
