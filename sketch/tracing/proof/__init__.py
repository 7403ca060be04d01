"""Proof that a function would record the same graph again, so that its trace may be reused."""

from sketch.tracing.proof.guards import Guard
from sketch.tracing.proof.search import (
    Argument,
    Doubt,
    TooCostly,
    Wrapper,
    guard_for,
    guard_for_turn,
)

__all__ = ["Argument", "Doubt", "Guard", "TooCostly", "Wrapper", "guard_for", "guard_for_turn"]
