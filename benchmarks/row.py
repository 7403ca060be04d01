"""One line of a results table: a formula in one layout and type, and its arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.formula import Expr, Shape

Array = NDArray[Any]


def aligned_empty(shape: Shape, dtype: Any) -> Array:
    """Starts on a cache line, as the peers' own tensors do."""
    nbytes = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.empty(nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + nbytes].view(dtype).reshape(shape)


def _draw(rng: np.random.Generator, shape: Shape, dtype: str, bounds: tuple[float, float]) -> Array:
    array = aligned_empty(shape, dtype)
    if dtype == "uint8":
        array[...] = rng.integers(0, 256, shape, np.uint8)
        return array
    values = array if dtype == "float32" else np.empty(shape, np.float32)
    rng.random(dtype=np.float32, out=values)
    values *= bounds[1] - bounds[0]
    np.add(values, bounds[0], out=array, casting="same_kind")
    return array


@dataclass(frozen=True)
class Row:
    group: str
    name: str
    layout: str
    dtype: str
    result: Expr

    @property
    def label(self) -> str:
        return f"{self.name}/{self.layout}"

    @property
    def channels_last(self) -> bool:
        return self.layout.endswith("C")

    @property
    def result_dtype(self) -> str:
        return "float32" if self.dtype == "uint8" else self.dtype

    @property
    def inputs(self) -> list[Expr]:
        return [node for node in self.result.nodes() if node.op == "input"]

    @property
    def multiply_adds(self) -> int:
        return sum(node.multiply_adds for node in self.result.nodes())

    @property
    def description(self) -> str:
        """The first input and each window, such as "1x64x112x112, max k3 s2 p1"."""
        parts = ["x".join(map(str, self.inputs[0].shape))]
        if self.dtype != "float32":
            parts[0] += f" {self.dtype}"
        for node in self.result.nodes():
            window = node.geometry
            text = f"{node.op} k{window.size} s{window.stride} p{window.pad}"
            if node.multiply_adds:
                groups = f" in {window.groups} groups" if window.groups > 1 else ""
                parts.append(f"{text} to {node.shape[1]}{groups}")
            elif node.op in ("max", "avg"):
                parts.append(text)
        return ", ".join(dict.fromkeys(parts))

    def laid_out(self, shape: Shape) -> Shape:
        """A channels-first shape, of a tensor or a per-channel constant, in this row's layout."""
        if not self.channels_last:
            return shape
        axis = len(shape) - self.result.rank - 1
        return (*shape[:axis], *shape[axis + 1 :], shape[axis])

    def arrays(self) -> list[Array]:
        """The inputs, which are the same in every process."""
        rng = np.random.default_rng(0)
        return [_draw(rng, self.laid_out(x.shape), self.dtype, x.bounds) for x in self.inputs]

    def constants(self, channels_first: bool = False) -> dict[Expr, Array]:
        rng = np.random.default_rng(1)
        arrays = {}
        for node in self.result.nodes():
            if node.op in ("weights", "per_channel"):
                moves = node.op == "per_channel" and not channels_first
                shape = self.laid_out(node.shape) if moves else node.shape
                arrays[node] = _draw(rng, shape, self.result_dtype, node.bounds)
        return arrays

    def empty_result(self) -> Array:
        return aligned_empty(self.laid_out(self.result.shape), self.result_dtype)
