"""How long a user waits: for a first result from empty caches, and for a call on a tiny tensor."""

from __future__ import annotations

import math
import tempfile
import time
from collections.abc import Iterator, Sequence

from benchmarks import kinds
from benchmarks.engines import Case
from benchmarks.harness import Harness, Record
from benchmarks.models import MODELS, Model
from benchmarks.rows import all_rows, expand, find
from benchmarks.settings import CACHE
from benchmarks.worker import EngineError, Worker

TINY = expand("tiny-call", ("tiny", (1, 4, 4, 4), "NCHW", kinds.bn_relu_max, 2, 2, 0))[0]

# sketch's time is the best of this many processes. torch.compile takes so long that it gets one.
_ROUNDS = {"first-result": 15, "cold-compile": 3}
# The first round writes .pyc files, as pip would have, whichever ones a checkout has or may write.
_AS_INSTALLED = {"PYTHONPYCACHEPREFIX": str(CACHE / "pyc"), "PYTHONDONTWRITEBYTECODE": ""}


def _cold_time(engine: str, case: Case, target: str | None, with_import: bool) -> float:
    """In µs, in a new process whose caches and temporary folder are empty."""
    with tempfile.TemporaryDirectory() as folder:
        caches = {
            name: f"{folder}/{name}" for name in ("SKETCH_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        }
        bytecode = {} if engine == "compile" else _AS_INSTALLED
        # Inductor keeps its precompiled headers in the temporary folder.
        with Worker(engine, target, TMPDIR=folder, **caches, **bytecode) as worker:
            worker.ask("start_up" if with_import else "load")
            start = time.perf_counter()
            worker.ask("prepare", case)
            return (time.perf_counter() - start) * 1e6


def cases() -> list[tuple[str, Case]]:
    compiled: list[Case] = [row for row in all_rows() if row.multiply_adds]
    compiled += [model for model in MODELS if model.label == "resnet50"]
    return [
        ("tiny-call", TINY),
        ("first-result", find("avg-add-min/NHWC")),
        *(("cold-compile", case) for case in compiled),
    ]


def measure(
    chosen: Sequence[tuple[str, Case]], engines: Sequence[str], target: str | None
) -> Iterator[Record]:
    for group, case in chosen:
        if case is TINY:
            callers = [
                engine for engine in engines if engine in ("sketch", "before", "onnxruntime")
            ]
            with Harness(callers, target, rounds=10) as harness:
                record = harness.measure(case)
            yield record
            continue
        if isinstance(case, Model):
            case.expected()
        times: dict[str, float] = {}
        errors: dict[str, str] = {}
        turns = [engine for engine in engines if engine in ("sketch", "before")] * _ROUNDS[group]
        for engine in [*turns, *(engine for engine in engines if engine == "compile")]:
            if engine in errors:
                continue
            try:
                taken = _cold_time(engine, case, target, group == "first-result")
                times[engine] = min(times.get(engine, math.inf), taken)
            except EngineError as error:
                errors[engine] = str(error)
                times.pop(engine, None)
        record = {"group": group, "label": case.label, "work": case.description}
        yield record | {"times": times, "errors": errors}
