"""What the benchmarks of objects and of whole jobs share: options, sizes, turns and summaries."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.resize import seconds
from benchmarks.sampling import Call, _once
from benchmarks.settings import environment

Shape = tuple[int, ...]
# A call that takes longer than this many seconds is made only once in a round.
LONG = 0.025


class Sizes(NamedTuple):
    """The shapes of the inputs, and the seed of their contents."""

    plane: Shape
    volume: Shape
    seed: int

    def times(self, factor: float) -> Sizes:
        """Returns shapes with `factor` times as many elements."""
        plane, volume = (
            tuple(max(round(side * factor ** (1 / len(shape))), 8) for side in shape)
            for shape in (self.plane, self.volume)
        )
        return Sizes(plane, volume, self.seed)


def parser_of(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m {module}", description=description)
    parser.add_argument("--only", default="", help="rows that contain this text")
    parser.add_argument("--seed", type=int, default=0, help="other than 0, draws other sizes")
    parser.add_argument("--size", type=float, default=1, help="multiplies the number of elements")
    return parser


def sizes_of(options: argparse.Namespace) -> Sizes:
    plane, volume = [2000, 2000], [100, 200, 200]
    if options.seed:
        rng = np.random.default_rng(options.seed)
        plane = rng.integers(1400, 2600, 2).tolist()
        volume = rng.integers((70, 140, 140), (140, 260, 260)).tolist()
    return Sizes(tuple(plane), tuple(volume), options.seed).times(options.size)


def run_again(module: str, *arguments: str) -> int:
    """Runs a module with the benchmarks' environment and an empty cache, and returns its status."""
    with tempfile.TemporaryDirectory() as cache:
        settings = environment("numpy") | {"SKETCH_CACHE_DIR": cache}
        return subprocess.call([sys.executable, "-m", module, *arguments], env=settings)


def settle(module: str) -> None:
    """Hands the command to a process with the benchmarks' environment, unless this one has it."""
    if not {"MALLOC_MMAP_MAX_", "SKETCH_CACHE_DIR"} <= os.environ.keys():
        sys.exit(run_again(module, *sys.argv[1:]))


def in_turns(calls: Sequence[Call], longest: float, rounds: int = 3) -> list[float]:
    """Returns each call's seconds, given roughly those of the slowest."""
    if longest < LONG:
        return seconds(list(calls))
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, taken in zip(calls, times, strict=True):
            # The last engine's threads spin for a while before they sleep.
            time.sleep(0.01)
            taken.append(_once(call)[1])
            while sum(taken) < LONG * rounds and taken[-1] < LONG:
                taken.append(_once(call)[1])
    return [min(taken) for taken in times]


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_head(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)


def milliseconds(taken: float) -> str:
    return f"{1e3 * taken:.0f}" if taken >= 0.1 else f"{1e3 * taken:.3g}"


def summary(ratios: dict[str, float]) -> str:
    mean, least = statistics.geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    return f"geometric mean of {len(ratios)} rows {mean:.2f}; least {ratios[least]:.2f} ({least})."
