"""Finds the parts of a pass whose formulas differ only in where they read, and so share C."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from sketch.cpu.filters.bands import Band, QuickSum, Tap, Term
from sketch.cpu.filters.frame import Frame
from sketch.cpu.filters.parts import Part, Source
from sketch.ir.stages import Apply, Number


class Member(NamedTuple):
    part: Part
    band: Band
    # In an order that the members of a group have in common.
    taps: list[Tap]


def alike_parts(parts: Sequence[Part], bands: Sequence[Band], frame: Frame) -> list[list[Member]]:
    """Returns the parts in groups, each with its largest first."""
    groups: dict[Hashable, list[Member]] = {}
    for part, band in zip(parts, bands, strict=True):
        places = _in_order_of_use(band)
        terms = [band.terms[index] for index in places]
        key = *(_key(x, places, frame) for x in terms), *(places[x] for x in band.results[0])
        taps = [term for term in terms if isinstance(term, Tap)]
        groups.setdefault(key, []).append(Member(part, band, taps))
    return [sorted(group, key=lambda each: -each.part.size) for group in groups.values()]


def is_strided(source: Source, frame: Frame) -> bool:
    """Returns whether an offset and strides say where its contiguous rows lie."""
    access = source.access
    if access is None or source.borders.edges or not frame.is_contiguous(access):
        return False
    return not any(axis.table for axis in access.view.axes)


def _in_order_of_use(band: Band) -> dict[int, int]:
    """Numbers the terms as a walk from the results meets them, which no offset can change."""
    places: dict[int, int] = {}
    waiting = list(band.results[0])
    while waiting:
        if (index := waiting.pop()) not in places:
            places[index], term = len(places), band.terms[index]
            waiting += term.operands if isinstance(term, Apply) else ()
    return places


def _key(term: Term, places: dict[int, int], frame: Frame) -> Hashable:
    if isinstance(term, Apply):
        stencil = term.stencil if isinstance(term, QuickSum) else None
        return term.function, term.dtype, stencil, *(places[x] for x in term.operands)
    if not isinstance(term, Tap):
        passed = term.passed.index if isinstance(term, Number) and term.passed else None
        return isinstance(term, Number), term.dtype, term.value.tobytes(), passed
    access = term.source.access
    if access and is_strided(term.source, frame):
        return access.buffer, access.dtype
    # Only a contiguous row can be moved along by moving its address.
    return term.source, term.offset[frame.x] if access and not frame.is_contiguous(access) else 0
