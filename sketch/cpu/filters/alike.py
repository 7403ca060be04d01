"""Finds the parts of a pass whose formulas differ only in where they read, and so share C."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sketch.cpu.filters.bands import Band, BandTerm, Tap
from sketch.cpu.filters.frame import RowFrame
from sketch.cpu.filters.parts import PassPart, RowSource
from sketch.cpu.filters.sums import QuickSum, Weight
from sketch.ir.stages import Apply, Number


class PartFormula(NamedTuple):
    """A part with its formula, as one of a group of alike parts."""

    part: PassPart
    band: Band
    # The band's taps, ordered so that tap i has the same role in each formula of the group.
    taps: list[Tap]


def alike_parts(
    parts: Sequence[PassPart], bands: Sequence[Band], frame: RowFrame
) -> list[list[PartFormula]]:
    """Returns the parts in groups that can share their C, each with its largest part first."""
    groups: dict[Hashable, list[PartFormula]] = {}
    for part, band in zip(parts, bands, strict=True):
        places = _in_order_of_use(band)
        terms = [band.terms[index] for index in places]
        key = *(_key(x, places, frame) for x in terms), *(places[x] for x in band.results[0])
        taps = [term for term in terms if isinstance(term, Tap)]
        groups.setdefault(key, []).append(PartFormula(part, band, taps))
    return [sorted(group, key=lambda each: -each.part.size) for group in groups.values()]


def is_strided(source: RowSource, frame: RowFrame) -> bool:
    """Returns whether it is an array of contiguous rows that an offset and strides can locate."""
    access = source.access
    if access is None or source.borders.axes or not frame.is_contiguous(access):
        return False
    return not any(axis.table for axis in access.view.axes)


def _in_order_of_use(band: Band) -> dict[int, int]:
    """Returns a number for each term, in the order that a walk from the results meets them.

    The band's own order follows the offsets of its taps. This one does not.
    """
    places: dict[int, int] = {}
    waiting = list(band.results[0])
    while waiting:
        if (index := waiting.pop()) not in places:
            places[index] = len(places)
            if isinstance(term := band.terms[index], Apply):
                waiting += term.operands
    return places


def _key(term: BandTerm, places: dict[int, int], frame: RowFrame) -> Hashable:
    """Returns what must be equal in two terms for one line of C to serve both."""
    if isinstance(term, Apply):
        stencil = term.stencil if isinstance(term, QuickSum) else None
        return term.function, term.dtype, stencil, *(places[x] for x in term.operands)
    if isinstance(term, Number):
        return term, isinstance(term, Weight)
    access = term.source.access
    if access and is_strided(term.source, frame):
        return access.buffer, access.dtype
    # Only a contiguous row can be moved along by moving its address.
    return term.source, term.offset[frame.x] if access and not frame.is_contiguous(access) else 0
