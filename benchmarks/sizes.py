"""What a new size or number costs, and how soon and in what memory a model has a result.

Each measure runs in a process of its own, whose cache starts empty.
"""

from __future__ import annotations

import argparse
import copy
import itertools
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.published import PUBLISHED
from benchmarks.settings import CACHE, THREADS, environment
from benchmarks.worker import resident_bytes

Call = Callable[[], object]
_START_UPS = 7


def _photos(seed: int) -> Iterator[Any]:
    random = np.random.default_rng(seed)
    for height, width in random.integers((600, 800), (1600, 2400), (40, 2)):
        yield random.integers(0, 256, (height, width, 3), "uint8")


def _calls(name: str, seed: int) -> Iterable[partial[object]]:
    import sketch as sk

    def sharpen(photo: Any) -> Any:
        x = photo.astype("float32")
        blurred = sk.ndimage.gaussian_filter(x, (1.5, 1.5, 0))
        return np.clip(np.rint(2 * x - blurred), 0, 255).astype("uint8")

    def thumbnail(photo: Any) -> Any:
        small = sk.Pool2d("avg", 3, stride=2, pad=1)(photo.astype("float32") / 255)
        return small - small.mean(axis=(0, 1))

    def scores(x: Any, bias: Any) -> Any:
        z = np.maximum(x * 2 + bias, 0)
        z = z - z.mean(axis=1, keepdims=True)
        return np.tanh(z / (np.abs(z).max() + 1)).sum(axis=0)

    random = np.random.default_rng(seed)
    if name.startswith("planes"):
        shapes, jitted = random.integers(256, 512, (200, 2)).tolist(), sk.jit(scores)
        planes = (random.random(shape, "float32") for shape in shapes)
        if name == "planes, jit of ten ops":
            return (partial(jitted, x, x[0].copy()) for x in planes)
        # Large arrays first, so that the setting has its planned kernel.
        planes = itertools.chain([np.ones((600, 600), "float32")] * 2, planes)
        return (partial(sk.ndimage.gaussian_filter, x, 2) for x in planes)
    if name == "floats":
        x = random.random((480, 640), "float32")
        curve = sk.jit(lambda x, gain: np.clip(x * gain + 0.1, 0, 1) ** 2)
        return (partial(curve, x, float(gain)) for gain in random.uniform(0.5, 2, 40))
    if name == "ocr-read":
        model, widths = sk.onnx.load(PUBLISHED[name].path), range(160, 1100)
        lines = (random.random((1, 3, 48, n), "float32") for n in random.choice(widths, 20, False))
        return (partial(model, line) for line in lines)
    functions: dict[str, Callable[[Any], object]] = {
        "photos, jit of a filter": sk.jit(sharpen),
        "photos, jit of a pool": sk.jit(thumbnail, layout="HWC"),
        "photos, gaussian_filter": partial(sk.ndimage.gaussian_filter, sigma=(2, 2, 0)),
    }
    return (partial(functions[name], photo) for photo in _photos(seed))


def _seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _varying(name: str, seed: int) -> str:
    libraries, compiling, extra, peaks = 0, 0, [], []
    for call in _calls(name, seed):
        # Copying the arrays before each call leaves them in the same caches for both.
        first, again = (
            _seconds(partial(call.func, *copy.deepcopy(call.args), **call.keywords))
            for _ in range(2)
        )
        extra.append(first - again)
        before, libraries = libraries, len([*Path(os.environ["SKETCH_CACHE_DIR"]).glob("*/*.so")])
        compiling += libraries > before
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    median, mean = (each(extra[1:]) * 1e3 for each in (statistics.median, statistics.mean))
    line = f"{compiling} of {len(extra)} calls compile; a new one costs {median:.3f} ms more"
    line += f" in the median, and {mean:.3g} ms in the mean"
    return line + f"; peak memory {peaks[-1] / peaks[0]:.2f}x the first's" * (name in PUBLISHED)


def _first_result(name: str, engine: str, path: str) -> tuple[float, int]:
    """The seconds until it, and the peak resident bytes after two more calls."""
    arrays = PUBLISHED[name].arrays()
    start = time.perf_counter()
    if engine == "sketch":
        import sketch as sk

        call: Call = partial(sk.onnx.load(path), *arrays)
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = onnxruntime.InferenceSession(path, options)
        names = (each.name for each in session.get_inputs())
        call = partial(session.run, None, dict(zip(names, arrays, strict=True)))
    call()
    seconds = time.perf_counter() - start
    call()
    call()
    return seconds, resident_bytes("VmHWM")


def _in_process(cache: str, *task: object) -> Any:
    settings = environment("sketch") | {"SKETCH_CACHE_DIR": cache}
    # As pip would have, the first process writes .pyc files.
    settings |= {"PYTHONPYCACHEPREFIX": str(CACHE / "pyc"), "PYTHONDONTWRITEBYTECODE": ""}
    if task[0] != "varying" or task[1] in PUBLISHED:
        # Memory and start-up are measured with the allocator that users have.
        del settings["MALLOC_MMAP_MAX_"], settings["MALLOC_TRIM_THRESHOLD_"]
    command = [sys.executable, "-m", "benchmarks.sizes", "--worker", json.dumps(task)]
    return json.loads(subprocess.check_output(command, env=settings))


def _start_ups() -> None:
    ratios = []
    for name, model in PUBLISHED.items():
        with tempfile.TemporaryDirectory() as cache:
            timed = partial(_in_process, cache, "first_result", name)
            engines, path = ("sketch", "onnxruntime"), str(model.path)
            first, *rounds = ([timed(x, path) for x in engines] for _ in range(1 + _START_UPS))
        (ours, warm), (theirs, peak) = np.median(rounds, axis=0)
        ratios.append(ours / theirs)
        print(
            f"{name:26}{ours:.2f} s, ONNX Runtime {theirs:.2f} s: {ratios[-1]:.2f}x; of its peak "
            f"{peak / 1e6:.0f} MB, {first[0][1] / peak:.2f}x compiling and {warm / peak:.2f}x warm"
        )
    print(f"median {statistics.median(ratios):.2f}x ONNX Runtime's time")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.sizes", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help="some of photos, planes, floats, ocr-read and start-up"
    )
    parser.add_argument("--seed", type=int, default=0, help="draws the sizes and numbers")
    parser.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        workers: dict[str, Any] = {"varying": _varying, "first_result": _first_result}
        return print(json.dumps(workers[options.worker[0]](*options.worker[1:])))
    photos = (f"photos, {way}" for way in ("jit of a filter", "jit of a pool", "gaussian_filter"))
    planes = (f"planes, {way}" for way in ("jit of ten ops", "gaussian_filter"))
    for name in (*photos, *planes, "floats", "ocr-read", "start-up"):
        if options.parts and name.partition(",")[0] not in options.parts:
            continue
        if name == "start-up":
            _start_ups()
            continue
        with tempfile.TemporaryDirectory() as cache:
            print(f"{name:26}{_in_process(cache, 'varying', name, options.seed)}", flush=True)


if __name__ == "__main__":
    main()
