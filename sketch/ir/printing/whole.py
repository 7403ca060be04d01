"""Writes the anchors that go through all of their input before any result is known."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from sketch.ir import graph
from sketch.ir.graph import Shape
from sketch.ir.index import Index
from sketch.ir.printing.listing import (
    CHOICE,
    Listing,
    Reader,
    Text,
    applied,
    index_text,
    number_text,
)
from sketch.ir.stages import Stage


def ahead_of_loops(
    listing: Listing, stage: Stage, inputs: Sequence[Reader], others: Sequence[Reader]
) -> list[Reader]:
    """Adds what comes ahead of the loops over a stage's results, if its anchors are of this kind.

    It returns the way to each anchor's results, or else nothing. `others` read `stage.weights`.
    """
    match stage.anchors[0] if stage.anchors else None:
        case graph.Scatter():
            return _scattered(listing, stage, inputs, others[0])
        case graph.Compress():
            return _compressed(listing, stage, inputs, others[0])
        case graph.Select(bins=bins) if bins:
            return [_sorted_by_bin(listing, stage, inputs[0], others[0], bins)]
        case graph.Label() | graph.Flood() | graph.Distance() as anchor:
            return [_of_whole_array(listing, stage, anchor, [*inputs, *others])]
    return []


def clamped_rank(listing: Listing, stage: Stage, at: Sequence[Index], last: object) -> str:
    """Returns the rank that a `Select` picks at a position."""
    assert stage.table is not None
    return f"clip({listing.element(stage.table, at).code}, 0, {last})"


def _element(name: str, at: Sequence[Index]) -> Text:
    return Text(f"{name}[{', '.join(map(index_text, at))}]")


def _of_row(name: str, at: Sequence[Index]) -> Text:
    return _element(name, at[-1:])


def _row(listing: Listing, stem: str, length: int, start: np.generic) -> str:
    """Adds a row that holds `start` at every place. Returns its name."""
    name = listing.name(stem)
    listing.add(0, f'{name} = full({length}, {number_text(start).code}, "{start.dtype}")')
    return name


def _scattered(
    listing: Listing, stage: Stage, inputs: Sequence[Reader], places: Reader
) -> list[Reader]:
    names = [
        _row(listing, f"{x.combine}_table", stage.shape[-1], graph.identity(x.combine, dtype))
        for x, dtype in zip(stage.anchors, stage.sum_dtypes, strict=True)
    ]
    at, depth = listing.open_loops(stage.prologue.shape)
    listing.add(depth, f"{(place := listing.name('place'))} = ", places(at))
    listing.add(depth, f"if 0 <= {place} < {stage.shape[-1]}:")
    for name, anchor, read, x in zip(names, stage.anchors, inputs, stage.sum_dtypes, strict=True):
        held = Text(f"{name}[{place}]")
        combined = applied(graph.COMBINING[anchor.combine], [held, read(at)], x, x)
        listing.add(depth + 1, f"{held.code} = ", combined)
    return [partial(_of_row, name) for name in names]


def _compressed(
    listing: Listing, stage: Stage, inputs: Sequence[Reader], mask: Reader
) -> list[Reader]:
    names = [_row(listing, "kept", stage.shape[-1], x.type(0)) for x in stage.prologue.dtypes]
    listing.add(0, f"{(count := listing.name('count'))} = 0")
    at, depth = listing.open_loops(stage.prologue.shape)
    listing.add(depth, f"{(is_kept := listing.name('is_kept'))} = ", mask(at))
    listing.add(depth, f"if {is_kept} and {count} < {stage.shape[-1]}:")
    for name, read in zip(names, inputs, strict=True):
        listing.add(depth + 1, f"{name}[{count}] = ", read(at))
    listing.add(depth + 1, f"{count} += 1")
    return [partial(_of_row, name) for name in names]


def _sorted_by_bin(
    listing: Listing, stage: Stage, keys: Reader, bin_of: Reader, bins: int
) -> Reader:
    (length,), name = stage.prologue.shape, listing.name("ordered")
    at = [listing.position(0, length)]
    own = bin_of(at)
    clauses = f"for {at[0]} in range({length}) if {own.beside(CHOICE + 2)} in range({bins})"
    listing.add(0, f"{name} = ", Text(f"sorted(({own.code}, {keys(at).code}) {clauses})"))
    listing.add(0, f"{name} = {name} or [(0, {stage.sum_dtypes[0]}(0))]")
    return lambda at: Text(f"{name}[{clamped_rank(listing, stage, at, f'len({name}) - 1')}][1]")


def _of_whole_array(
    listing: Listing, stage: Stage, anchor: graph.WholeArray, operands: Sequence[Reader]
) -> Reader:
    stems = ["passable", "is_seed"] if isinstance(anchor, graph.Flood) else ["is_set"]
    arguments = [_filled(listing, *each, stage.shape) for each in zip(stems, operands, strict=True)]
    if isinstance(anchor, graph.Distance):
        function = "nearest_false" if anchor.finds else "squared_distances"
        arguments.append(f"spacings={anchor.spacings}")
    else:
        function = "number_sets" if isinstance(anchor, graph.Label) else "reached"
        offsets = np.array(anchor.neighbours, int).reshape(-1, len(anchor.axes))
        arguments.append(f"neighbours={listing.table('offsets', offsets)}")
    if isinstance(anchor, graph.Flood) and anchor.from_outside:
        arguments.append("from_outside=True")
    name = listing.name(type(anchor).__name__.lower())
    listing.add(0, f"{name} = ", Text(f"{function}({', '.join(arguments)})"))
    if stage.count is not None:
        place = listing.element(stage.count, [0] * len(stage.count.view.axes))
        listing.add(0, f"{place.code} = {name}.max()")
    return partial(_element, name)


def _filled(listing: Listing, stem: str, read: Reader, shape: Shape) -> str:
    """Adds the loops that compute a whole array of bools. Returns its name."""
    listing.add(0, f'{(name := listing.name(stem))} = empty({shape}, "bool")')
    at, depth = listing.open_loops(shape)
    listing.add(depth, f"{_element(name, at).code} = ", read(at))
    return name
