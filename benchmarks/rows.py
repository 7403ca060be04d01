"""The two sets of rows: the main one, and a second drawn from a seed."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import Any

from benchmarks import kinds
from benchmarks.formula import Expr, Shape, global_avg, pool
from benchmarks.row import Row

GROUPS = ("pool", "fused", "deconv", "conv")
BOTH = "NCHW NHWC"

# Name, channels-first shape, layouts (then a type, if not float32), kind, the kind's arguments.
Line = tuple[str, Shape, str, Callable[..., Expr], *tuple[Any, ...]]

MAIN: dict[str, list[Line]] = {
    "pool": [
        ("stem-max", (1, 64, 112, 112), BOTH, pool, "max", 3, 2, 1),
        ("vgg-max", (8, 128, 112, 112), BOTH, pool, "max", 2, 2),
        ("inception-avg", (1, 288, 35, 35), BOTH, pool, "avg", 3, 1, 1),
        ("spp-max", (1, 512, 19, 19), BOTH, pool, "max", 13, 1, 6),
        ("global-avg", (32, 2048, 7, 7), BOTH, global_avg),
        ("volume-avg", (1, 32, 32, 64, 64), "NCDHW", pool, "avg", 2, 2),
        ("half-avg", (8, 64, 112, 112), "NHWC:float16", pool, "avg", 3, 2, 1),
    ],
    "fused": [
        ("bn-relu-max", (8, 64, 112, 112), BOTH, kinds.bn_relu_max, 3, 2, 1),
        ("avg-add-min", (4, 64, 112, 112), BOTH, kinds.avg_add_min, 3, 2, 1),
        ("half-avg-add-min", (4, 64, 112, 112), "NHWC:float16", kinds.avg_add_min, 3, 2, 1),
        ("preprocess", (1, 3, 1080, 1920), "NHWC:uint8", kinds.preprocess, 2),
        ("gem", (8, 2048, 14, 14), BOTH, kinds.gem),
        ("poolformer", (4, 128, 28, 28), BOTH, kinds.poolformer, 3),
        ("peaks", (1, 80, 128, 128), "NCHW", kinds.peaks, 3),
        ("ssim", (1, 1, 1080, 1920), "NCHW", kinds.ssim, 7),
        ("gated", (4, 64, 56, 56), "NHWC", kinds.gated),
    ],
    "deconv": [
        ("dcgan-up", (1, 256, 16, 16), BOTH, kinds.deconv_relu, 128, 4, 2, 1),
        ("unet-up", (1, 128, 64, 64), BOTH, kinds.deconv_relu, 64, 2, 2),
        ("grouped-up", (1, 128, 32, 32), BOTH, kinds.deconv_relu, 128, 3, 2, 1, 8),
        ("depthwise-up", (1, 64, 64, 64), BOTH, kinds.deconv_relu, 64, 4, 2, 1, 64),
        ("vocoder-up", (1, 256, 256), "NCW", kinds.deconv_relu, 128, 16, 8, 4),
    ],
    "conv": [
        ("conv-relu-max", (1, 64, 56, 56), BOTH, kinds.conv_relu_max, 64),
        ("stem-conv", (1, 3, 224, 224), BOTH, kinds.conv_relu, 64, 7, 2, 3),
        ("pointwise-residual", (1, 64, 56, 56), BOTH, kinds.pointwise_residual, 256),
        ("depthwise", (1, 144, 56, 56), BOTH, kinds.conv_relu, 144, 3, 1, 1, 144),
    ],
}


def second(seed: int) -> dict[str, list[Line]]:
    """The same kinds of work, on odd sizes and channel counts that do not fill whole vectors."""
    rng = random.Random(seed)

    def odd(low: int, high: int) -> int:
        return rng.randrange(low | 1, high + 1, 2)

    def ragged(low: int, high: int) -> int:
        return rng.choice([count for count in range(low, high + 1) if count % 16])

    def shape(batch: int, channels: int, side: int, rank: int = 2) -> Shape:
        """Within a quarter of the channels and sides given."""
        count = channels if channels <= 4 else ragged(channels * 3 // 4, channels * 5 // 4)
        return (batch, count, *(odd(side * 3 // 4, side * 5 // 4) for _ in range(rank)))

    def sides(channels: int, side: int) -> Shape:
        return (1, channels, *shape(1, 1, side)[2:])

    def strided() -> tuple[int, int, int]:
        return rng.choice([(3, 2, 0), (3, 2, 1), (4, 2, 1), (5, 2, 2), (5, 3, 2)])

    def centred(*sizes: int) -> tuple[int, int, int]:
        size = rng.choice(sizes)
        return size, 1, size // 2

    def tiled() -> tuple[int, int]:
        size = rng.choice([2, 3, 4])
        return size, size

    def up() -> tuple[int, int, int]:
        return rng.choice([(3, 2, 1), (4, 2, 1), (5, 2, 2)])

    conv, deconv = kinds.conv_relu, kinds.deconv_relu
    deep, wide, narrow = ragged(50, 90), ragged(100, 200), ragged(70, 130)
    grouped = 32 * rng.choice([4, 6, 8])
    return {
        "pool": [
            ("strided-max", shape(1, 64, 112), BOTH, pool, "max", *strided()),
            ("tiled-max", shape(6, 128, 100), BOTH, pool, "max", *tiled()),
            ("smooth-avg", shape(1, 288, 35), BOTH, pool, "avg", *centred(3, 5)),
            ("wide-max", shape(1, 512, 21), BOTH, pool, "max", *centred(7, 9, 11)),
            ("global-avg", shape(24, 1500, 9), BOTH, global_avg),
            ("volume-avg", shape(1, 24, 48, 3), "NCDHW", pool, "avg", *tiled()),
            ("signal-max", shape(4, 32, 16000, 1), "NCW", pool, "max", *strided()),
            ("half-avg", shape(8, 64, 100), "NCHW:float16", pool, "avg", *strided()),
        ],
        "fused": [
            ("bn-relu-max", shape(6, 64, 112), BOTH, kinds.bn_relu_max, *strided()),
            ("avg-add-min", shape(4, 64, 112), BOTH, kinds.avg_add_min, *strided()),
            ("half-avg-add-min", shape(4, 64, 112), "NCHW:float16", kinds.avg_add_min, *strided()),
            ("preprocess", shape(1, 3, 1300), "NHWC:uint8", kinds.preprocess, tiled()[0]),
            ("gem", shape(8, 1500, 15), BOTH, kinds.gem),
            ("poolformer", shape(4, 128, 29), BOTH, kinds.poolformer, odd(3, 5)),
            ("peaks", shape(1, 80, 128), "NCHW", kinds.peaks, odd(3, 5)),
            ("ssim", shape(1, 1, 1300), "NCHW", kinds.ssim, rng.choice([5, 9, 11])),
            ("gated", shape(4, 64, 56), "NHWC", kinds.gated),
            ("signal-bn-relu-max", shape(8, 48, 8000, 1), "NCW", kinds.bn_relu_max, *strided()),
        ],
        "deconv": [
            ("dense-up", shape(1, 200, 19), BOTH, deconv, narrow, *up()),
            ("rgb-up", shape(1, 64, 64), BOTH, deconv, 3, *up()),
            ("grouped-up", sides(grouped, 31), BOTH, deconv, grouped, *up(), 32),
            ("depthwise-up", sides(deep, 61), BOTH, deconv, deep, *up(), deep),
            ("signal-up", shape(1, 200, 300, 1), "NCW", deconv, narrow, 8, 4, 2),
            ("volume-up", shape(1, 56, 15, 3), "NCDHW", deconv, ragged(20, 40), 2, 2),
        ],
        "conv": [
            ("conv-relu-max", shape(1, 64, 56), BOTH, kinds.conv_relu_max, deep),
            ("stem-conv", shape(1, 3, 224), BOTH, conv, ragged(30, 70), 5, 2, 2),
            ("pointwise-residual", shape(1, 64, 50), BOTH, kinds.pointwise_residual, wide),
            ("depthwise-5x5", sides(wide, 41), BOTH, conv, wide, 5, 1, 2, wide),
            ("depthwise-strided", sides(narrow, 91), "NHWC", conv, narrow, 3, 2, 1, narrow),
            ("grouped-conv", sides(grouped, 41), "NCHW", conv, grouped, 3, 1, 1, 32),
            ("to-rgb", shape(1, 48, 128), "NHWC", conv, 3, 3, 1, 1),
            ("volume-conv", shape(1, 24, 21, 3), "NCDHW", conv, ragged(20, 40), 3, 1, 1),
        ],
    }


def expand(group: str, line: Line) -> list[Row]:
    """A row for each layout of a line."""
    name, shape, form, kind, *arguments = line
    layouts, _, dtype = form.partition(":")
    result = kind(Expr("input", shape), *arguments)
    return [Row(group, name, layout, dtype or "float32", result) for layout in layouts.split()]


def all_rows(seed: int | None = None) -> list[Row]:
    """The main set, or the second set that `seed` draws."""
    table = MAIN if seed is None else second(seed)
    return [row for group, lines in table.items() for line in lines for row in expand(group, line)]


def find(label: str, seed: int | None = None) -> Row:
    """The row with a label such as "stem-max/NHWC"."""
    rows = {row.label: row for row in all_rows(seed)}
    if label not in rows:
        raise KeyError(f"no row {label!r}; the rows are {', '.join(rows)}")
    return rows[label]
