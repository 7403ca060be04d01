"""Chooses how many turns of a loop are planned together, so that they can share the cache."""

from sketch.cpu.machine import Target
from sketch.ir.graph import Loop


def turns_to_inline(loop: Loop, target: Target, threads: int) -> int:
    """Returns how many turns of an innermost loop become one body.

    The loop's constants are in its body, and what is the same in every turn has been hoisted.
    """
    return 1
