"""Writes what a pipeline computes as functions of a position, and the loops that store them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from sketch.ir.graph import Concatenate, Map, Node, Pad, Slice, Stencil
from sketch.ir.index import Index, called, operand
from sketch.ir.printing.listing import (
    CHOICE,
    Listing,
    Text,
    applied,
    call,
    index_text,
    is_inside,
    name_after,
    number_text,
)
from sketch.ir.stages import Access, Pipeline

# A value that is so many steps from a function or an array becomes a function too.
_DEEPEST_INLINED = 8


def write_pipeline(listing: Listing, pipeline: Pipeline) -> None:
    """Adds a function for each stencil, assignment and shared value, and then the loops."""
    _PipelineWriter(listing, pipeline).write()


class _PipelineWriter:
    def __init__(self, listing: Listing, pipeline: Pipeline) -> None:
        self._listing, self._pipeline = listing, pipeline
        self._functions: dict[Node, str] = {}

    def write(self) -> None:
        pipeline, listing = self._pipeline, self._listing
        uses = Counter([*pipeline.results, *(x for node in pipeline.nodes for x in node.operands)])
        joins = (x for x in pipeline.nodes if isinstance(x.primitive, Concatenate))
        # An assignment to a box is a concatenation within another, which one function covers.
        nested = {main for main in map(_main_piece, joins) if uses[main] == 1}
        depths = dict.fromkeys(pipeline.leaves, 0)
        for node in pipeline.nodes:
            is_view = isinstance(node.primitive, Slice | Pad)
            depths[node] = (not is_view) + max(depths[x] for x in node.operands)
            if isinstance(node.primitive, Concatenate):
                is_function = node not in nested
            elif isinstance(node.primitive, Stencil):
                is_function = uses[node] > 1 or node not in pipeline.results
            else:
                is_function = (uses[node] > 1 and not is_view) or depths[node] > _DEEPEST_INLINED
            if is_function:
                self._define(node)
                depths[node] = 0
        for shape in dict.fromkeys(node.shape for node in pipeline.results):
            at, depth = listing.open_loops(shape)
            for node, store in pipeline.results.items():
                if node.shape == shape:
                    listing.add(
                        depth, f"{listing.element(store, at).code} = ", self._value(node, at)
                    )

    def _define(self, node: Node) -> None:
        name, at = self._listing.open_function(f"{name_after(node.origin, 'value')}_at", node.shape)
        rest = node
        while isinstance(rest.primitive, Concatenate) and rest not in self._functions:
            rest, at = self._return_other_pieces(rest, rest.primitive.axis, at)
        self._listing.add(1, "return ", self._value(rest, at))
        self._functions[node] = name

    def _return_other_pieces(
        self, join: Node, axis: int, at: list[Index]
    ) -> tuple[Node, list[Index]]:
        """Adds a test for each piece but the largest. Returns that one, and the position in it."""
        starts = np.cumsum([0, *(x.shape[axis] for x in join.operands)]).tolist()
        main = join.operands.index(_main_piece(join))

        def within(piece: int) -> list[Index]:
            return [index - starts[piece] * (each == axis) for each, index in enumerate(at)]

        for piece in [*range(main), *reversed(range(main + 1, len(join.operands)))]:
            test = f"< {starts[piece + 1]}" if piece < main else f">= {starts[piece]}"
            value = self._value(join.operands[piece], within(piece))
            self._listing.add(1, f"if {at[axis]} {test}: return ", value)
        return join.operands[main], within(main)

    def _value(self, node: Node, at: Sequence[Index]) -> Text:
        if node in self._functions:
            return call(self._functions[node], node.shape, at)
        if (leaf := self._pipeline.leaves.get(node)) is not None:
            if isinstance(leaf, Access):
                return self._listing.element(leaf, at)
            return self._listing.number(leaf)
        first = node.operands[0]
        match node.primitive:
            case Slice(starts):
                return self._value(first, [x + start for x, start in zip(at, starts, strict=True)])
            case Pad() as pad:
                return self._bordered(first, pad, list(at))
            case Stencil() as stencil:
                return self._stencil(node, stencil, at)
        assert isinstance(node.primitive, Map)
        operands = [self._value(x, at) for x in node.operands]
        return applied(node.primitive.function, operands, node.dtype, node.operands[-1].dtype)

    def _bordered(self, source: Node, pad: Pad, at: list[Index]) -> Text:
        length, place = source.shape[pad.axis], at[pad.axis] - pad.begin
        at[pad.axis] = place
        if is_inside(place, 0, length):
            return self._value(source, at)
        if pad.mode == "constant":
            fill = number_text(np.frombuffer(pad.fill, source.dtype)[0]).code
            value = self._value(source, at).beside(CHOICE + 1)
            return Text(f"{value} if 0 <= {index_text(place)} < {length} else {fill}", CHOICE)
        forms = {
            "edge": f"clip({place}, 0, {length - 1})",
            "wrap": f"({operand(place)} % {length})",
        }
        at[pad.axis] = called(
            forms.get(pad.mode, f"{pad.mode}({place}, {length})"), high=length - 1
        )
        return self._value(source, at)

    def _stencil(self, node: Node, stencil: Stencil, at: Sequence[Index]) -> Text:
        listing, dtype, footprint = self._listing, node.dtype, stencil.footprint
        long = [axis for axis, taps in enumerate(stencil.size) if taps > 1]
        taps: list[Index] = [0] * len(at)
        clauses = []
        for number, axis in enumerate(long):
            taps[axis] = listing.tap(number, stencil.size[axis])
            clauses.append(f"for {taps[axis]} in range({stencil.size[axis]})")
        tap = f"[{', '.join(str(taps[axis]) for axis in long) or '()'}]"
        if not footprint.all():
            clauses.append(f"if {listing.table('footprint', footprint.squeeze())}{tap}")
        value = self._value(node.operands[0], [x + by for x, by in zip(at, taps, strict=True)])
        weights, weight = stencil.weights_for(dtype), None
        if len(node.operands) > 1:
            weight = self._value(node.operands[1], taps)
            if clauses and not stencil.keeps_zeros:
                clauses.append(f"if {weight.code} != 0")
        elif weights.size and (weights == weights[0]).all():
            weight = number_text(weights[0])
        elif weights.size:
            dense = np.zeros(stencil.size, weights.dtype)
            dense[footprint] = weights
            weight = Text(listing.table("weights", dense.squeeze()) + tap)
        if weight:
            function = "multiply" if stencil.combine == "sum" else "add"
            value = applied(function, [weight, value], dtype, dtype)
        values = " ".join([value.code, *clauses]) if clauses else f"[{value.code}]"
        if stencil.combine == "rank":
            return Text(f"sorted({values})[{stencil.rank}]")
        total = f"{stencil.combine}({values})"
        return Text(f"{dtype}({total})" if stencil.summation == "truncated" else total)


def _main_piece(join: Node) -> Node:
    return max(join.operands, key=lambda piece: piece.size)
