"""The filter rows, and a second set of other sizes and settings."""

from __future__ import annotations

import inspect
import random
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from benchmarks.filters import programs
from benchmarks.formula import Shape
from benchmarks.row import Array, aligned_empty

# The peers besides SciPy that can do each program's work.
_PEERS = {
    "gaussian": ("opencv", "halide", "compile"),
    "unsharp": ("opencv", "halide", "compile"),
    "edges": ("opencv", "halide", "numba", "compile"),
    "harris": ("opencv", "halide", "numba", "compile"),
    "guided": ("opencv", "halide", "compile"),
    "tophat": ("opencv", "halide"),
    "median": ("opencv", "halide"),
    "heat": ("halide", "numba", "compile"),
}
# A peer may extend only its input, so its results this near an edge are not checked.
_UNCHECKED_PIXELS = 32


@dataclass(frozen=True)
class FilterRow:
    label: str
    kind: str
    shape: Shape
    dtype: str = "float32"
    settings: dict[str, Any] = field(default_factory=dict)
    group = "filters"

    @property
    def description(self) -> str:
        settings = (f"{name} {value}" for name, value in self.settings.items())
        return ", ".join([f"{'x'.join(map(str, self.shape))} {self.dtype}", *settings])

    @property
    def result_dtype(self) -> str:
        return "float32" if self.kind == "gaussian" else self.dtype

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 3 and self.shape[2] > 4

    @property
    def peers(self) -> list[str]:
        # OpenCV has no volumes, and a Halide median is a network, which is for small windows.
        unable = {"opencv"} if self.is_volume else set()
        unable |= {"halide"} if self.kind == "median" and self.settings["size"] > 7 else set()
        return [peer for peer in ("scipy", *_PEERS[self.kind]) if peer not in unable]

    def program(self, ndi: Any, numpy: Any = np) -> Any:
        return partial(getattr(programs, self.kind), ndi, numpy, **self.settings)

    def arrays(self) -> list[Array]:
        parameters = inspect.signature(getattr(programs, self.kind)).parameters.values()
        count = sum(each.kind != each.KEYWORD_ONLY for each in parameters) - 2
        rng, arrays = np.random.default_rng(0), []
        for _ in range(count):
            arrays.append(aligned_empty(self.shape, self.dtype))
            top = 1 if self.dtype.startswith("float") else np.iinfo(self.dtype).max + 1
            arrays[-1][...] = rng.random(self.shape) * top
        return arrays

    def constants(self) -> dict[Any, Array]:
        return {}

    def empty_result(self) -> Array:
        return aligned_empty(self.shape, self.result_dtype)

    def expected(self) -> Array:
        from scipy import ndimage

        result: Array = self.program(ndimage)(*self.arrays())
        return result

    def check(self, result: Array, wanted: Array, is_peer: bool) -> None:
        inside = (
            (slice(_UNCHECKED_PIXELS, -_UNCHECKED_PIXELS),)
            * 2
            * (self.kind in ("harris", "tophat") and is_peer)
        )
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"the result is {result.dtype}{result.shape}")
        error = np.abs(result[inside].astype(float) - wanted[inside]).max()
        # Rounding to 8 bits can go either way at a half.
        allowed = (
            1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else self.kind == "unsharp"
        )
        if not error <= allowed:
            raise ValueError(f"the result is off by {error:g}")


def filter_rows(seed: int | None = None) -> list[FilterRow]:
    if seed is not None:
        return _second(random.Random(seed))
    grey, rgb = (1080, 1920), (1080, 1920, 3)
    return [
        FilterRow("gaussian", "gaussian", grey, settings={"sigma": 2}),
        FilterRow("gaussian-volume", "gaussian", (64, 256, 256), "uint16", {"sigma": 1.5}),
        FilterRow("unsharp", "unsharp", rgb, "uint8", {"sigma": 1.5}),
        FilterRow("edges", "edges", grey),
        FilterRow("harris", "harris", grey, settings={"size": 3}),
        FilterRow("guided", "guided", grey, settings={"size": 9}),
        FilterRow("tophat-square", "tophat", grey, "uint8", {"size": 15}),
        FilterRow("tophat-disk", "tophat", grey, "uint8", {"radius": 5}),
        FilterRow("median-3", "median", rgb, "uint8", {"size": 3}),
        FilterRow("median-5", "median", grey, settings={"size": 5}),
        FilterRow("heat", "heat", (2048, 2048), "float64", {"steps": 4}),
    ]


def _second(rng: random.Random) -> list[FilterRow]:
    def image(*channels: int) -> Shape:
        return (rng.randint(500, 1700), rng.randint(700, 2600), *channels)

    def pick(*values: Any) -> Any:
        return rng.choice(values)

    volume = (rng.randint(40, 110), rng.randint(120, 330), rng.randint(120, 330))
    return [
        FilterRow("gaussian", "gaussian", image(), settings={"sigma": pick(0.8, 1.3, 3, 4.5)}),
        FilterRow(
            "gaussian-volume",
            "gaussian",
            volume,
            pick("uint8", "int16", "float32"),
            {"sigma": pick(1, 2)},
        ),
        FilterRow("unsharp", "unsharp", image(pick(3, 4)), "uint8", {"sigma": pick(1, 2, 2.5)}),
        FilterRow("edges", "edges", image(), pick("float32", "float64")),
        FilterRow("harris", "harris", image(), settings={"size": pick(5, 7)}),
        FilterRow("guided", "guided", image(), settings={"size": pick(5, 13, 17)}),
        FilterRow(
            "tophat-square",
            "tophat",
            image(),
            pick("uint8", "uint16", "float32"),
            {"size": pick(7, 11, 21, 31)},
        ),
        FilterRow(
            "tophat-disk", "tophat", image(), pick("uint8", "uint16"), {"radius": pick(3, 4, 7, 9)}
        ),
        FilterRow(
            "median-3",
            "median",
            image(*pick((), (4,))),
            pick("uint8", "uint16", "float32"),
            {"size": 3},
        ),
        FilterRow(
            "median-5", "median", image(*pick((), (3,))), pick("uint8", "uint16"), {"size": 5}
        ),
        FilterRow("median-large", "median", image(), "uint8", {"size": pick(7, 9, 15, 21, 31)}),
        FilterRow("heat", "heat", image(), pick("float32", "float64"), {"steps": pick(2, 3, 6)}),
    ]
