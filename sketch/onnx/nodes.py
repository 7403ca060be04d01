"""A graph's nodes as the importer takes them: only those that count, and operands first."""

import graphlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import onnx

from sketch.onnx.files import domain_of, subgraphs_of, text
from sketch.onnx.sources import UnreadableModelError


@dataclass(frozen=True)
class OnnxNode:
    """Unlike a NodeProto, it can be renamed without a copy of the weights in its attributes."""

    # Its own, or else that of its first result.
    name: str = field(compare=False)
    # Empty for the standard ops.
    domain: str
    op: str
    overload: str
    # The version of the standard ops in the model or the function that holds it.
    opset: int
    # An empty name stands for one that is left out.
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: tuple[tuple[str, onnx.AttributeProto], ...] = ()
    # What its branches or its body take from around it: their name for each, and the graph's.
    captures: tuple[tuple[str, str], ...] = ()
    # The functions that it lies within, and the attributes of the innermost.
    callers: tuple[Hashable, ...] = field(default=(), compare=False)
    bound: Mapping[str, onnx.AttributeProto] | None = field(default=None, compare=False)

    @property
    def qualified_op(self) -> str:
        """Its key in the table of lowerings."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    def reads(self) -> Iterator[str]:
        yield from filter(None, self.inputs)
        yield from (name for _, name in self.captures)


def read_node(proto: onnx.NodeProto, opset: int) -> OnnxNode:
    outputs = tuple(map(text, proto.output))
    return OnnxNode(
        text(proto.name) or next(filter(None, outputs), ""),
        domain_of(proto),
        text(proto.op_type),
        text(proto.overload),
        opset,
        tuple(map(text, proto.input)),
        outputs,
        tuple((text(each.name), each) for each in proto.attribute),
        tuple({(x, x): None for graph in subgraphs_of(proto.attribute) for x in _taken_by(graph)}),
    )


def _taken_by(graph: onnx.GraphProto) -> Iterator[str]:
    """The names that a subgraph uses and does not give."""
    nodes = [read_node(each, 0) for each in graph.node]
    own = {text(each.name) for each in (*graph.input, *graph.initializer)}
    own.update(name for node in nodes for name in node.outputs)
    used = [
        *(name for node in nodes for name in node.reads()),
        *(text(x.name) for x in graph.output),
    ]
    return (name for name in used if name and name not in own)


def needed_in_order(nodes: Sequence[OnnxNode], results: Iterable[str]) -> list[OnnxNode]:
    """The nodes that `results` need. Graph editors leave others behind, and leave all unsorted."""
    producers = defaultdict(list)
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            producers[name].append(index)

    def producer(name: str) -> int:
        first, *others = producers[name]
        if any(nodes[index] != nodes[first] for index in others):
            raise name_clash(name)
        if nodes[first].outputs.count(name) > 1:
            raise name_clash(name)
        return first

    needs: dict[int, list[int]] = {}
    waiting = [producer(name) for name in results if name in producers]
    while waiting:
        if (index := waiting.pop()) not in needs:
            needs[index] = [producer(name) for name in nodes[index].reads() if name in producers]
            waiting += needs[index]
    if all(max(earlier, default=-1) < index for index, earlier in needs.items()):
        return [nodes[index] for index in sorted(needs)]
    try:
        order = graphlib.TopologicalSorter(dict(sorted(needs.items()))).static_order()
        return [nodes[index] for index in order]
    except graphlib.CycleError as error:
        name = nodes[error.args[1][0]].name
        raise UnreadableModelError(f"node {name!r} depends on its own result") from None


def name_clash(name: str) -> UnreadableModelError:
    return UnreadableModelError(
        f"the model gives two values the name {name!r}; each must have its own"
    )
