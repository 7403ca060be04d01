"""Builds a vector from lanes of others, with two-source shuffles."""

from __future__ import annotations

from collections.abc import Sequence

# The C name of a vector, and a lane of it.
Lane = tuple[str, int]


def shuffle_expression(lanes: Sequence[Lane], macro: str = "SHUFFLE") -> str:
    count = len(lanes)
    first, *others = dict.fromkeys(name for name, _ in lanes)
    if not others and all(lane == index for index, (_, lane) in enumerate(lanes)):
        return first
    text = first
    indices = [lane if name == first else index for index, (name, lane) in enumerate(lanes)]
    for other in others or [""]:
        for index, (name, lane) in enumerate(lanes):
            if name == other:
                indices[index] = count + lane
        text = f"{macro}({text}, {other or first}, {', '.join(map(str, indices))})"
        indices = list(range(count))
    return text
