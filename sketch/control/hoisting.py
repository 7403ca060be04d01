"""Moves work that is the same in every turn ahead of its loop, where that saves time."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from sketch.control.rewriting import Outcome, with_loops_replaced
from sketch.control.work import ACCESS, work_of
from sketch.ir import graph
from sketch.ir.graph import Constant, Control, Graph, IndexMap, Node, topological_order
from sketch.ir.loops import graph_from, loop_node, loop_of
from sketch.plan.folding import fold
from sketch.symbolic import max, min

# So much arithmetic on an element hides behind the loads, and storing it would only take cache.
_FREE_WORK = 1
# Less than this, over all turns, is not worth compiling another kernel.
_LEAST_SAVING = 1 << 18


def hoisted(whole: Graph, runs: int = 1) -> Graph:
    """`runs` is how often the graph itself runs in a call."""
    return with_loops_replaced(whole, partial(_hoisted_loop, runs=runs))


def _hoisted_loop(node: Node, runs: int) -> Outcome:
    loop = loop_of(node)
    body = hoisted(loop.body, runs * loop.turns)
    inputs = list(body.inputs.values())
    given = zip(inputs, node.operands, loop.sources, strict=True)
    same = {x: operand for x, operand, source in given if source == "same"}
    chosen = _worth_hoisting(body, set(inputs).difference(same), runs * (loop.turns - 1))
    moved = set(topological_order(chosen))
    checks = [x for x in body.checks if x in moved]
    outside = graph.rebuilt([*chosen, *checks], stand_in=same.get)
    left = [x for x in body.checks if x not in moved]
    body = graph_from([*inputs, *chosen], list(body.outputs.values()), left)
    sources: list[graph.Source] = ["same"] * len(chosen)
    loop = replace(loop, body=body, sources=(*loop.sources, *sources))
    outcome = Outcome.of(loop_node(loop, [*node.operands, *outside[: len(chosen)]], node.origin))
    return Outcome(outcome.results, [*outside[len(chosen) :], *outcome.checks])


def _worth_hoisting(body: Graph, changing: Collection[Node], turns_saved: int) -> list[Node]:
    nodes, varying = topological_order(body.roots), set(changing)
    for node in nodes:
        if not varying.isdisjoint(node.operands):
            varying.add(node)
    work = _work_with_operands([x for x in nodes if x not in varying])
    # What a part or an inner loop reads has to be stored in any case.
    stored = {x for y in varying if isinstance(y.primitive, Control) for x in y.operands}
    # The planner multiplies such bytes as integers, which gives other bits than their floats do.
    products = (x for x in varying if isinstance(x.primitive, graph.Contraction))
    dequantized = {x for y in products for x in y.operands if _is_made_of_bytes(x)}
    chosen: list[Node] = []

    def operands_to_try(node: Node) -> Sequence[Node]:
        if node in varying or not node.operands:
            return node.operands
        if isinstance(node.primitive, graph.Reshape):
            return node.operands
        if isinstance(node.primitive, graph.Loop) or node in dequantized:
            return ()
        saving = 0 if isinstance(node.primitive, IndexMap) else work[node]
        saving -= (ACCESS + _FREE_WORK) * node.size
        is_own_step = isinstance(node.primitive, graph.Anchor | Control)
        if node in stored or is_own_step or saving * turns_saved >= _LEAST_SAVING:
            chosen.append(node)
            return ()
        return node.operands

    topological_order(body.roots, operands_to_try)
    return chosen


def _is_made_of_bytes(node: Node) -> bool:
    made = topological_order(
        [node], lambda x: x.operands if isinstance(x.primitive, graph.Map | IndexMap) else ()
    )
    return any(x.dtype.char in "bB" for x in made)


def _work_with_operands(nodes: Sequence[Node]) -> dict[Node, int]:
    """Returns the work of computing each node from memory. What the planner folds is one load."""
    work: dict[Node, int] = {}
    folded: dict[Node, Node] = {}
    for node in nodes:
        value = fold(node.with_operands(tuple([folded.get(x, x) for x in node.operands])))
        if value is not None:
            folded[node] = Node(Constant(value), (), node.shape, node.dtype)
        if node in folded or not node.operands:
            work[node] = 0 if isinstance(node.primitive, graph.Count) else ACCESS * node.size
        elif isinstance(node.primitive, IndexMap):
            (x,) = node.operands
            work[node] = work[x] * min(node.size, x.size) // max(x.size, 1)
        else:
            work[node] = work_of([node]) + sum(work[x] for x in set(node.operands))
    return work
