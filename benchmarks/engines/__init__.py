"""Each engine turns a row or a model into calls to time. It is imported only in its own process."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from benchmarks.filters.rows import FilterRow
from benchmarks.models import Model
from benchmarks.programs.rows import ProgramRow
from benchmarks.row import Array, Row
from benchmarks.settings import DEVICE, OPTIONS, OURS

Case = Row | Model | FilterRow | ProgramRow

_MODULES = {
    **dict.fromkeys(OURS, "ours"),
    "torch": "pytorch",
    "compile": "pytorch",
    "onnxruntime": "ort",
    "openvino": "vino",
    "floor": "limits",
    "peak": "limits",
}

_FILTER_MODULES = {
    **dict.fromkeys((*OURS, "scipy"), "with_ndimage"),
    "opencv": "with_opencv",
    "halide": "with_halide",
    "numba": "with_numba",
    "compile": "with_torch",
}


@dataclass(frozen=True)
class Form:
    """One way in which an engine can do the work. The quickest of its forms is the one timed."""

    call: Callable[[], Any]
    # Turns what `call` returned into an array in the row's layout, without copying.
    result: Callable[[Any], Array] | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def empty_results(case: Case) -> list[Array]:
    return case.empty_results() if isinstance(case, Model) else [case.empty_result()]


def our_options(engine: str, target: str | None) -> dict[str, Any]:
    device = {"device": os.environ[DEVICE]} if DEVICE in os.environ else {}
    return {"target": target, **device, **OPTIONS[engine]}


def our_form(run: Callable[..., Any], workload: Any, case: Case) -> Form:
    """`run` calls `workload`, with results that are allocated already."""
    arrays, outs, facts = case.arrays(), empty_results(case), {"kernels": len(workload.kernels)}
    if workload.target == "opencl":
        on_device = importlib.import_module(f"{__name__}.on_device")
        return replace(on_device.our_form(run, arrays, outs), facts=facts)
    call = partial(run, *arrays, out=tuple(outs) if outs[1:] else outs[0])
    return Form(call, lambda _: outs[0], facts)


def load(engine: str) -> Callable[[Case, str | None], list[Form]]:
    """Imports an engine, and returns its function from a case and a target to its forms."""
    module = (
        importlib.import_module(f"{__name__}.{_MODULES[engine]}") if engine in _MODULES else None
    )

    def forms(case: Case, target: str | None) -> list[Form]:
        chosen: Any = module
        if isinstance(case, FilterRow) and engine in _FILTER_MODULES:
            chosen = importlib.import_module(f"benchmarks.filters.{_FILTER_MODULES[engine]}")
        if isinstance(case, ProgramRow) and engine != "floor":
            name = "with_numba" if engine == "numba" else "with_numpy"
            chosen = importlib.import_module(f"benchmarks.programs.{name}")
        if target == "opencl" and engine in ("cupy", "floor", "peak"):
            chosen = importlib.import_module(f"{__name__}.on_device")
        return list(chosen.forms(engine, case, target))

    return forms
