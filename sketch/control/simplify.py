"""Leaves each loop with the fewest inputs and outputs, and with its constants in its body."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import NamedTuple

from sketch.control.rewriting import Outcome, with_loops_replaced
from sketch.control.rims import read_only_at_rims
from sketch.ir.graph import (
    Constant,
    Graph,
    Input,
    Loop,
    LoopResult,
    Node,
    Source,
    behind_views,
    rebuilt,
    topological_order,
)
from sketch.ir.loops import graph_from, loop_node, loop_of


def simplify_loops(graph: Graph) -> Graph:
    return _pruned(with_loops_replaced(_pruned(graph), _settled))


def _settled(node: Node) -> Outcome:
    """Makes one input of those that are always equal, and puts constants back in the body."""
    loop = loop_of(node)
    inputs, outputs = list(loop.body.inputs.values()), list(loop.body.outputs.values())
    given = list(zip(inputs, node.operands, loop.sources, strict=True))
    # The value outside the loop of each input and output that never changes.
    same = {x: operand for x, operand, source in given if source == "same"}
    same |= {x: x for x in outputs if isinstance(x.primitive, Constant)}
    unchanged = set(read_only_at_rims(loop))
    for x, operand, source in given:
        if isinstance(source, int) and (
            outputs[source] is x or same.get(outputs[source]) is operand or x in unchanged
        ):
            same[x] = operand
    kept: dict[Hashable, tuple[Node, Node, Source]] = {}

    def input_for(like: Node, operand: Node, source: Source) -> Node:
        key = operand, outputs[source] if isinstance(source, int) else source
        made = Node(Input(len(kept)), (), like.shape, like.dtype)
        return kept.setdefault(key, (made, operand, source))[0]

    def inside(operand: Node) -> Node:
        base = behind_views(operand)
        if not base.operands and not isinstance(base.primitive, Input):
            return operand
        # A broadcast is better made in the body than stored.
        passed = base if base.size < operand.size else operand
        return _viewed(operand, passed, input_for(passed, passed, "same"))

    new = {x: inside(same[x]) if x in same else input_for(x, *rest) for x, *rest in given}  # type: ignore[arg-type]
    roots = rebuilt(loop.body.roots, stand_in=new.get)
    body = graph_from([x[0] for x in kept.values()], roots[: len(outputs)], roots[len(outputs) :])
    sources = tuple(x[2] for x in kept.values())
    settled = Loop(with_loops_replaced(body, _settled), loop.turns, sources)
    results, checks = Outcome.of(loop_node(settled, (x[1] for x in kept.values()), node.origin))
    return Outcome([same.get(x, y) for x, y in zip(outputs, results, strict=True)], checks)


def _viewed(view: Node, base: Node, other: Node) -> Node:
    """Returns `other` through the index maps that lead from `base` to `view`."""
    return other if view is base else view.with_operands((_viewed(view.operands[0], base, other),))


class _Pruned(NamedTuple):
    loop: Loop
    # The old number of each input that is left, and the new number of each output.
    inputs: list[int]
    outputs: dict[int, int]


def _pruned(graph: Graph) -> Graph:
    """Drops the inputs and outputs of loops that nothing needs, and the work that only they do."""
    nodes, live = topological_order(graph.roots), set(graph.roots)
    read: dict[Node, set[int]] = defaultdict(set)
    loops: dict[Node, _Pruned] = {}
    for node in filter(live.__contains__, reversed(nodes)):
        if isinstance(node.primitive, Loop):
            loops[node] = _pruned_loop(node.primitive, read[node])
            live.update(node.operands[at] for at in loops[node].inputs)
            continue
        if isinstance(node.primitive, LoopResult):
            read[node.operands[0]].add(node.primitive.index)
        live.update(node.operands)
    new: dict[Node, Node] = {}
    # One node for each result, so that the planner and the runner see that two are equal.
    results: dict[tuple[Node, int], Node] = {}
    for node in filter(live.__contains__, nodes):
        if node in loops:
            operands = (new[node.operands[at]] for at in loops[node].inputs)
            new[node] = loop_node(loops[node].loop, operands, node.origin)
        elif isinstance(node.primitive, LoopResult):
            (old,) = node.operands
            index = loops[old].outputs[node.primitive.index]
            made = replace(node, primitive=LoopResult(index), operands=(new[old],))
            new[node] = results.setdefault((old, index), made)
        else:
            new[node] = node.with_operands(tuple([new[x] for x in node.operands]))
    outputs, checks = ([new[x] for x in side] for side in (graph.outputs.values(), graph.checks))
    return Outcome(outputs, checks).as_graph(graph)


def _pruned_loop(loop: Loop, read: Iterable[int]) -> _Pruned:
    """An output is needed if it is `read` after the loop, or feeds an input that is needed."""
    inputs, outputs = list(loop.body.inputs.values()), list(loop.body.outputs.values())
    needed = set(read)
    while True:
        named = {str(at): outputs[at] for at in sorted(needed)}
        body = _pruned(replace(loop.body, outputs=named))
        reached = set(topological_order(body.roots))
        kept = [at for at, x in enumerate(inputs) if x in reached]
        fed = {source for at in kept if isinstance(source := loop.sources[at], int)}
        if fed <= needed:
            break
        needed |= fed
    distinct = {x: at for at, x in enumerate(dict.fromkeys(body.outputs.values()))}
    numbers = {int(name): distinct[x] for name, x in body.outputs.items()}
    sources = [numbers[x] if isinstance(x := loop.sources[at], int) else x for at in kept]
    body = graph_from([inputs[at] for at in kept], list(distinct), body.checks)
    return _Pruned(Loop(body, loop.turns, tuple(sources)), kept, numbers)
