"""Where the outputs of a resized axis lie among its inputs, and how they weigh those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Sampling:
    axis: int


def narrowed(sampling: Sampling, length: int, outputs: range) -> tuple[Sampling, range]:
    """The inputs that `outputs` read of an axis of `length`, and the sampling between the two."""
    raise NotImplementedError


def rules(
    samplings: Sequence[Sampling], source: Sequence[int], shape: Sequence[int], dtype: object
) -> Iterator[tuple[bool, str]]:
    """For the verifier."""
    raise NotImplementedError
