"""The programs' rows, and a second set of other sizes and settings."""

from __future__ import annotations

import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.formula import Shape
from benchmarks.programs import written
from benchmarks.row import Array, aligned_empty


class Argument(NamedTuple):
    shape: Shape
    dtype: str = "float64"
    low: float = 0
    high: float = 1


@dataclass(frozen=True)
class ProgramRow:
    kind: str
    arguments: tuple[Argument, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    group = "programs"

    @property
    def label(self) -> str:
        return self.kind.replace("_", "-")

    @property
    def description(self) -> str:
        largest = max(self.arguments, key=lambda each: np.prod(each.shape))
        settings = (f"{name} {value}" for name, value in self.settings.items())
        return ", ".join([f"{'x'.join(map(str, largest.shape))} {largest.dtype}", *settings])

    @property
    def peers(self) -> list[str]:
        return ["numpy", "numba", *["compile"] * (self.kind == "haversine")]

    @property
    def program(self) -> Callable[..., Any]:
        return partial(getattr(written, self.kind), **self.settings)

    def arrays(self) -> list[Array]:
        rng, arrays = np.random.default_rng(0), []
        for shape, dtype, low, high in self.arguments:
            arrays.append(aligned_empty(shape, dtype))
            arrays[-1][...] = rng.random(shape, np.float32) * (high - low) + low
        return arrays

    def constants(self) -> dict[Any, Array]:
        return {}

    def expected(self) -> Array:
        result: Array = self.program(*self.arrays())
        return result

    def empty_result(self) -> Array:
        wanted = self.expected()
        return aligned_empty(wanted.shape, wanted.dtype)

    def check(self, result: Array, wanted: Array, is_peer: bool) -> None:
        if (result.shape, result.dtype) != (wanted.shape, wanted.dtype):
            raise ValueError(f"the result is {result.dtype}{result.shape}")
        error = np.abs(result.astype(float) - wanted).max()
        share = {"float32": 1e-4, "float64": 1e-9}.get(wanted.dtype.name, 0)
        if not error <= share * np.abs(wanted).max():
            raise ValueError(f"the result is off by {error:g}")


def program_rows(seed: int | None = None) -> list[ProgramRow]:
    rng = random.Random(seed)

    def about(number: int) -> int:
        return number if seed is None else round(number * rng.uniform(0.6, 1.4))

    def shape(*lengths: int) -> Shape:
        return tuple(map(about, lengths))

    def row(kind: str, *arguments: Argument, **settings: Any) -> ProgramRow:
        return ProgramRow(kind, arguments, settings)

    def single(lengths: Shape, low: float = 0, high: float = 1) -> Argument:
        return Argument(lengths, "float32", low, high)

    plate, air, places = Argument(shape(1024, 1024)), shape(256, 256, 80), shape(2**20)
    latitudes, longitudes = Argument(places, low=-90, high=90), Argument(places, low=-180, high=180)
    tall, wide, image = shape(10_000, 12_500), shape(30_000, 10_000), shape(1080, 1920)
    return [
        row("jacobi_1d", Argument(shape(1_000_000)), steps=2 * about(10)),
        row("poisson_2d", plate, plate, steps=about(20)),
        row("heat_3d", Argument(shape(128, 128, 128)), steps=about(10)),
        row("yee_grid", plate, plate, plate, Argument(shape(10))),
        row("diffusion", Argument((air[0] + 4, air[1] + 4, air[2])), Argument(air)),
        row("haversine", latitudes, longitudes, latitudes, longitudes),
        row("softmax", single(shape(16, 16, 128, 128), -5, 5)),
        row("normal_equations", Argument(tall), Argument(tall[1:])),
        row("skinny_product", single((about(8), wide[0])), single(wide)),
        row("grade", Argument((*image, 3), "uint8", 0, 255.9), single((256,))),
        row("orientation", single(image)),
        row("foreground", single((about(9), *image))),
        row("nearest_colour", single((about(500_000), 3)), single((about(16), 3))),
        row("z_score", Argument(shape(1_000_000)), width=about(32)),
        row("envelope", Argument(shape(2_000_000), low=-1), Argument(shape(63))),
        row("drawdown", Argument(shape(10_000, 252), low=-0.02, high=0.02)),
    ]
