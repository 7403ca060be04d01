"""Settles the length of an axis that is resized by a scale, on which tools disagree."""

import math
from fractions import Fraction

import numpy as np

from sketch.ir.graph import Shape
from sketch.onnx.outline import ModelOutline
from sketch.ops.ratios import simplest_fraction

# How far, relatively, a float32 scale and then a product of floats may be from what was meant.
_ROUNDING = Fraction(1, 2**23)


class ScaledLengths:
    """`literal` takes a scale at its float32 value, as ONNX's shape inference does."""

    def __init__(self, outline: ModelOutline, *, literal: bool) -> None:
        # Whether `literal` would change a length that was asked for.
        self.in_doubt = False
        self._outline = outline
        self._literal = literal

    def of(self, result: str, shape: Shape, axis: int, scale: np.float32) -> int:
        """The length of `result` where `axis` of an input of `shape` is scaled."""
        meant, stored = (
            shape[axis] * each for each in (simplest_fraction(scale), Fraction(float(scale)))
        )
        slack = 0 if meant == stored else meant * _ROUNDING
        least, most = math.floor(meant - slack), math.floor(meant + slack)
        # Where lengths are open, one that is rounded up more likely comes from another input size.
        if not self._outline.has_open_inputs():
            most = max(most, math.ceil(meant))
        declared = self._outline.declared_lengths(result, len(shape))[axis]
        # Any other length is stale: the model's inputs were edited after it was declared.
        if isinstance(declared, int) and least <= declared <= most:
            return declared
        self.in_doubt |= math.floor(meant) != math.floor(stored)
        return math.floor(stored if self._literal else meant)
