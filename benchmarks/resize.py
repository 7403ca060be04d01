"""sk.resize against cv2.resize: `python -m benchmarks.resize [--seed N]`.

Both get the same threads and write to an array that they are given. OpenCV takes the planes of
channels-first data one call at a time.
"""

import argparse
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

import sketch as sk

FLAGS = {"linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC, "area": cv2.INTER_AREA}
# Its 8-bit weights have 11 bits, and its float positions are float32.
TOLERANCES = {"uint8": 1, "float32": 2e-3}
ROUNDS, ROUND_SECONDS = 5, 0.012


class Case(NamedTuple):
    dtype: str
    layout: str
    channels: int
    source: tuple[int, int]
    size: tuple[int, int]
    mode: str

    def shape(self, size: tuple[int, int]) -> tuple[int, ...]:
        lengths = {"H": size[0], "W": size[1], "C": self.channels}
        return tuple(lengths[axis] for axis in self.layout)

    def __str__(self) -> str:
        sizes = " to ".join(f"{width}x{height}" for height, width in (self.source, self.size))
        return f"{self.dtype} {self.layout}, {self.channels} | {sizes} | {self.mode}"


def cases(seed: int) -> Iterator[Case]:
    """Seed 0 has the usual sizes. Any other draws sizes and ratios."""
    rng = np.random.default_rng(seed)
    main = [("uint8", "HWC", 3), ("float32", "HW", 1)]
    others = [("uint8", "HW", 1), ("uint8", "HWC", 4), ("float32", "HWC", 3), ("uint8", "CHW", 3)]
    usual = [((1080, 1920), (2160, 3840)), ((480, 640), (701, 935)), ((1080, 1920), (540, 960)),
             ((1080, 1920), (720, 1280)), ((1080, 1920), (224, 224))]  # fmt: skip
    fewer = [((540, 960), (1080, 1920)), ((1080, 1920), (540, 960)), ((1080, 1920), (400, 711))]
    groups = [(main, usual), (others, fewer)]
    groups += [([("float32", "HWC", 64)], [((64, 64), (128, 128)), ((128, 128), (48, 48))])]
    for kinds, sizes in groups:
        for kind, (source, size) in itertools.product(kinds, sizes):
            if seed:
                ratio = math.sqrt(math.prod(size) / math.prod(source)) ** rng.uniform(0.6, 1.2)
                height, width = (int(n * rng.uniform(0.5, 1.2)) for n in source)
                source, size = (height, width), (round(height * ratio), round(width * ratio))
            # OpenCV shrinks at most four channels by area.
            modes = [m for m in FLAGS if m != "area" or kind[2] <= 4 or size > source]
            yield from (Case(*kind, source, size, mode) for mode in modes)


def contenders(case: Case, threads: int) -> list[Callable[[], object]]:
    """Ours and OpenCV's, once their results are seen to agree."""
    x = np.random.default_rng(0).random(case.shape(case.source), np.float32)
    x = (x * 256).astype("uint8") if case.dtype == "uint8" else x
    ours, theirs = (np.zeros(case.shape(case.size), x.dtype) for _ in range(2))
    sketch = sk.WorkloadSketch()
    sketch.output(sk.resize(sketch.input(x.shape, x.dtype, case.layout), case.size, case.mode))
    workload = sketch.compile(threads=threads)
    planes = list(zip(x, theirs, strict=True)) if case.layout == "CHW" else [(x, theirs)]

    def opencv() -> None:
        for source, result in planes:
            cv2.resize(source, case.size[::-1], result, interpolation=FLAGS[case.mode])

    calls = [lambda: workload(x, out=ours), opencv]
    for call in calls:
        call()
    errors = np.abs(ours.astype("float32") - theirs)
    for axis, n, m in zip("HW", case.source, case.size, strict=True):
        if case.mode == "area" and m > n:
            # Where an output starts right on an input, OpenCV may round down to the one before.
            starts = np.arange(m)
            is_sound = np.floor(starts * (1 / (m / n))) == starts * n // m
            errors = errors.compress(is_sound, case.layout.index(axis))
    if not errors.max() <= TOLERANCES[case.dtype]:
        raise SystemExit(f"{case}: the results differ by {errors.max()}")
    return calls


def seconds(calls: list[Callable[[], object]]) -> list[float]:
    """Each one's best median, of rounds that take turns."""
    best = [math.inf] * len(calls)
    for _, (index, call) in itertools.product(range(ROUNDS), enumerate(calls)):
        # The other's threads spin for a while before they sleep.
        time.sleep(0.003)
        call()
        times: list[float] = []
        while sum(times) < ROUND_SECONDS or len(times) < 3:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        best[index] = min(best[index], statistics.median(times))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="other than 0, draws other sizes")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--only", default="", help="rows that contain this text")
    parser.add_argument("--check", action="store_true", help="compile and compare; time nothing")
    options = parser.parse_args()
    cv2.setNumThreads(options.threads)
    print("| Type, layout, channels | Size | Mode | sketch, ms | cv2, ms | cv2 / sketch |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for case in (case for case in cases(options.seed) if options.only in str(case)):
        calls = contenders(case, options.threads)
        if not options.check:
            ours, theirs = seconds(calls)
            ratios.append(theirs / ours)
            print(f"| {case} | {ours * 1e3:.3f} | {theirs * 1e3:.3f} | {ratios[-1]:.2f} |")
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"\nGeometric mean of {len(ratios)} rows: {mean:.2f}. Least: {min(ratios):.2f}.")


if __name__ == "__main__":
    main()
