"""Splits the turns of a loop: peels off the first or the last, or makes one body of several."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from sketch.control.inlining import Inliner, rows_of
from sketch.control.rewriting import Outcome, with_loops_replaced
from sketch.control.work import ACCESS, COMPILING, work_of
from sketch.ir.graph import Constant, Graph, Loop, Node, Reshape, WritePart, topological_order
from sketch.ir.loops import graph_from, loop_node, loop_of, with_body
from sketch.symbolic import min

# How many turns of an innermost loop a target would plan as one body, if it runs so many times.
TurnsToInline = Callable[[Loop, int], int]


def peeled(whole: Graph, runs: int = 1) -> Graph:
    """Makes loops of one turn, where what that spares the other turns pays for compiling them."""
    return with_loops_replaced(whole, partial(_peeled_loop, runs=runs))


def _peeled_loop(node: Node, runs: int) -> Outcome:
    loop = loop_of(node)
    node = with_body(node, peeled(loop.body, runs * loop.turns))
    first, last = (
        int(work(loop) * runs * (loop.turns - 1) >= COMPILING)
        for work in (_work_for_first_turn, _work_for_last_turn)
    )
    return _in_pieces(node, [(first, 1), (loop.turns - first - last, 1), (last, 1)])


def _work_for_first_turn(loop: Loop) -> int:
    """Counts the copies that keep inputs apart which only the first turn can tell apart."""
    outputs = list(loop.body.outputs.values())
    fed = [outputs[source] for source in loop.sources if isinstance(source, int)]
    pairs = zip(loop.body.inputs.values(), loop.sources, strict=True)
    same = {x for x, source in pairs if source == "same"}
    swapped = {x for x in fed if x not in same and not isinstance(x.primitive, Constant)}
    return 2 * ACCESS * (sum(x.size for x in fed) - sum(x.size for x in swapped))


def _work_for_last_turn(loop: Loop) -> int:
    """Counts the work for the outputs that no later turn reads."""
    outputs = list(loop.body.outputs.values())
    fed = [outputs[source] for source in loop.sources if isinstance(source, int)]
    needed = set(topological_order([*fed, *loop.body.checks]))
    late = [x for x in outputs if x not in fed]
    # An input is handed on for nothing, unless it would otherwise be changed in place.
    changed = {y for x in needed if isinstance(x.primitive, WritePart | Loop) for y in x.operands}
    stores = sum(x.size for x in late if x.operands or x in changed)
    return work_of(x for x in topological_order(late) if x not in needed) + ACCESS * stores


def blocked(whole: Graph, turns_to_inline: TurnsToInline) -> Graph:
    """Gives innermost loops bodies of several turns. Those left over are a loop of their own."""

    def rule(node: Node, runs: int = 1) -> Outcome:
        loop = loop_of(node)
        if any(isinstance(x.primitive, Loop) for x in topological_order(loop.body.roots)):
            body = with_loops_replaced(loop.body, partial(rule, runs=runs * loop.turns))
            return Outcome.of(with_body(node, body))
        count = min(turns_to_inline(loop, runs), loop.turns)
        return _in_pieces(node, [(loop.turns // count, count), (loop.turns % count, 1)])

    return with_loops_replaced(whole, rule)


def _in_pieces(node: Node, pieces: Sequence[tuple[int, int]]) -> Outcome:
    """Makes loops in a row. A piece has its turns, and how many old turns each of those takes."""
    loop, done = loop_of(node), 0
    results: Sequence[Node] = []
    checks: list[Node] = []
    for turns, count in pieces:
        if not turns:
            continue
        operands = list(node.operands)
        for at, source in enumerate(loop.sources):
            if source == "rows":
                operands[at] = rows = rows_of(operands[at], done, turns * count)
                if count > 1:
                    shape = (turns, count, *rows.shape[1:])
                    operands[at] = Node(Reshape(), (rows,), shape, rows.dtype)
            elif done and isinstance(source, int):
                operands[at] = results[source]
        body = loop.body if count == 1 else body_of_turns(loop, count)
        piece = loop_node(Loop(body, turns, loop.sources), operands, node.origin)
        results, more = Outcome.of(piece)
        checks += more
        done += turns * count
    return Outcome(results, checks)


def body_of_turns(loop: Loop, count: int) -> Graph:
    """Returns a body that takes `count` turns, and so many rows of each table."""
    inputs = [
        replace(x, shape=(count, *x.shape)) if source == "rows" else x
        for x, source in zip(loop.body.inputs.values(), loop.sources, strict=True)
    ]
    return graph_from(inputs, *Inliner().turns(replace(loop, turns=count), inputs))
