"""Turns the graph of one filter into the table that `runtime/general.c` follows.

A table has steps, and then the numbers that they use. It holds only how much longer each value is
than the input, so it serves every shape that has elements. Filters that differ only in their
numbers, as those for nearby sigmas do, share the work of writing the steps.
"""

import functools
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from sketch.cpu.general.operations import ChunkOperation, NotGeneral
from sketch.cpu.general.recipes import SweepRecipe, recipe_of_map
from sketch.cpu.general.stencils import expansion_of, recipe_for
from sketch.cpu.general.steps import MOST_AXES, FilterTable, steps_of
from sketch.ir import graph
from sketch.ir.graph import Map, Node, Stencil
from sketch.ir.stages import Number
from sketch.plan.pipelines import Leaves

_CACHED_STEPS = 64


@dataclass(frozen=True)
class _FilterOutline:
    """A filter, which equals any other that has the same steps."""

    key: Hashable
    inputs: Sequence[Node] = field(compare=False)
    result: Node = field(compare=False)
    recipes: dict[Node, SweepRecipe] = field(compare=False)


def table_of(inputs: Sequence[Node], result: Node) -> FilterTable | None:
    """Returns the table for a filter of an input and perhaps a mask, or None if there is none."""
    if not (0 < len(result.shape) <= MOST_AXES and result.size):
        return None
    try:
        return _table(inputs, result)
    except NotGeneral:
        return None


def _table(inputs: Sequence[Node], result: Node) -> FilterTable:
    leaves: Leaves = {}

    def expanded(_: Node, node: Node) -> Node:
        return expansion_of(node, leaves) if isinstance(node.primitive, Stencil) else node

    def number_in(node: Node) -> bytes | None:
        leaf = leaves.get(node) or (graph.is_number(node) and Number.of(node))
        return leaf.value.tobytes() if isinstance(leaf, Number) else None

    (result,) = graph.rebuilt([result], expanded)
    places = {node: place for place, node in enumerate(inputs)}
    key: list[Hashable] = [len(result.shape), *(x.dtype for x in inputs)]
    recipes, numbers = dict[Node, SweepRecipe](), dict[Node, bytes]()
    for node in graph.topological_order([result]):
        if not node.operands:
            continue
        what: Hashable = node.primitive
        if isinstance(what, Stencil):
            recipes[node], numbers[node] = recipe_for(node, result.dtype.kind == "f")
            what = what.combine, what.summation, what.size, what.mask
        elif isinstance(what, Map):
            operation = ChunkOperation(what.function, node.operands[-1].dtype, node.dtype)
            given = tuple(map(number_in, node.operands))
            recipes[node], numbers[node] = recipe_of_map(operation, given)
        margins = tuple(map(operator.sub, node.shape, result.shape))
        key += what, node.dtype, margins, tuple(map(places.get, node.operands)), recipes.get(node)
        places[node] = len(places)
    if result not in places:
        raise NotGeneral
    steps = _steps(_FilterOutline(tuple(key), inputs, result, recipes))
    return steps._replace(packed=b"".join([steps.packed, *numbers.values()]))


@functools.lru_cache(_CACHED_STEPS)
def _steps(outline: _FilterOutline) -> FilterTable:
    return steps_of(outline.inputs, outline.result, outline.recipes)
