"""A row's work as a small expression, from which every engine builds its own form.

Shapes here are always channels-first; engines apply the row's layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

Shape = tuple[int, ...]
SPATIAL = ("max", "avg", "global_avg", "conv", "deconv")


@dataclass(frozen=True)
class Geometry:
    """A window that is the same on every spatial axis."""

    size: int
    stride: int = 1
    pad: int = 0
    groups: int = 1

    def windows(self, length: int) -> int:
        return (length + 2 * self.pad - self.size) // self.stride + 1

    def transposed_length(self, length: int) -> int:
        return (length - 1) * self.stride + self.size - 2 * self.pad


def _operator(op: str) -> Callable[[Expr, Expr | float], Expr]:
    return lambda left, right: apply(op, left, right)


@dataclass(frozen=True, eq=False)
class Expr:
    """Leaves are "input", "per_channel" and "weights", drawn uniformly from `bounds`."""

    op: str
    shape: Shape
    operands: tuple[Expr | float, ...] = ()
    geometry: Geometry = Geometry(1)
    bounds: tuple[float, float] = (-2.0, 2.0)

    __add__ = _operator("add")
    __sub__ = _operator("subtract")
    __mul__ = _operator("multiply")
    __truediv__ = _operator("divide")
    __pow__ = _operator("power")

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def multiply_adds(self) -> int:
        """Those of a direct convolution; 0 for any other op."""
        if self.op not in ("conv", "deconv"):
            return 0
        x, weights, _ = self.children
        pixels = self.shape[2:] if self.op == "conv" else x.shape[2:]
        return self.shape[0] * math.prod(pixels) * math.prod(weights.shape)

    @property
    def children(self) -> list[Expr]:
        return [operand for operand in self.operands if isinstance(operand, Expr)]

    def nodes(self) -> list[Expr]:
        """Every distinct part of this expression, operands first."""
        below = [node for child in self.children for node in child.nodes()]
        return list(dict.fromkeys([*below, self]))

    def evaluate(self, leaves: dict[Expr, Any], step: Callable[..., Any]) -> Any:
        """Calls `step(node, *operand_values)` once for each node that is not a leaf."""
        values: dict[Expr | float, Any] = dict(leaves.items())
        for node in self.nodes():
            if node not in values:
                values[node] = step(node, *(values.get(each, each) for each in node.operands))
        return values[self]


def apply(op: str, *operands: Expr | float) -> Expr:
    shapes = [operand.shape for operand in operands if isinstance(operand, Expr)]
    return Expr(op, np.broadcast_shapes(*shapes), operands)


def per_channel(x: Expr, low: float, high: float) -> Expr:
    return Expr("per_channel", (x.shape[1], *[1] * x.rank), bounds=(low, high))


def affine(x: Expr) -> Expr:
    """x*a + b, kept as one op because PyTorch has one."""
    return apply("affine", x, per_channel(x, 0.5, 1.5), per_channel(x, -1, 1))


def pool(x: Expr, kind: str, size: int, stride: int, pad: int = 0) -> Expr:
    geometry = Geometry(size, stride, pad)
    return Expr(kind, (*x.shape[:2], *map(geometry.windows, x.shape[2:])), (x,), geometry)


def global_avg(x: Expr) -> Expr:
    return Expr("global_avg", (*x.shape[:2], *[1] * x.rank), (x,))


def convolve(op: str, x: Expr, channels: int, geometry: Geometry) -> Expr:
    """A "conv" or a "deconv" to `channels`, with bias."""
    if op == "conv":
        leading, length = (channels, x.shape[1] // geometry.groups), geometry.windows
    else:
        leading, length = (x.shape[1], channels // geometry.groups), geometry.transposed_length
    scale = (x.shape[1] // geometry.groups * geometry.size**x.rank) ** -0.5
    weights = Expr("weights", (*leading, *[geometry.size] * x.rank), bounds=(-scale, scale))
    bias = Expr("weights", (channels,), bounds=(-0.5, 0.5))
    shape = (x.shape[0], channels, *map(length, x.shape[2:]))
    return Expr(op, shape, (x, weights, bias), geometry)
