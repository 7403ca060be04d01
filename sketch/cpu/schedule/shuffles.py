"""Builds a vector from lanes of others, with two-source shuffles."""

from collections.abc import Sequence
from typing import NamedTuple

# The C name of a vector, and a lane of it.
Lane = tuple[str, int]


class Shuffle(NamedTuple):
    """A chain of two-source shuffles that starts from the vector `first`.

    Each of `others` is the next vector's name, and the lanes to pick from the result so far and it.
    """

    first: str
    others: tuple[tuple[str, tuple[int, ...]], ...]


def shuffle_of(lanes: Sequence[Lane]) -> Shuffle:
    """Returns the shuffles that build a vector of these `lanes`."""
    count = len(lanes)
    first, *others = dict.fromkeys(name for name, _ in lanes)
    indices = [lane if name == first else index for index, (name, lane) in enumerate(lanes)]
    if not others:
        is_in_place = indices == list(range(count))
        return Shuffle(first, () if is_in_place else ((first, tuple(indices)),))
    steps = []
    for other in others:
        pairs = zip(lanes, indices, strict=True)
        steps.append((other, tuple(count + lane if n == other else i for (n, lane), i in pairs)))
        indices = list(range(count))
    return Shuffle(first, tuple(steps))
