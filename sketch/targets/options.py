"""What a program for a CPU is planned from: a graph, and the options of `compile`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from sketch.cpu.machine import Target
from sketch.ir.graph import Graph
from sketch.native import host
from sketch.native.executable import checked_threads
from sketch.tensor_info import TensorInfo

Infos = Mapping[str, TensorInfo]
# Given some lengths, it returns the graph for those, with the infos of its inputs and its outputs.
Recorder = Callable[[Sequence[int]], tuple[Graph, Infos, Infos]]


class PlanOptions(NamedTuple):
    """All that a program depends on besides its graph."""

    target: Target
    threads: int
    fuse: bool
    dynamic: bool
    tune: bool = False

    @staticmethod
    def of(
        dynamic: bool,
        threads: int | None = None,
        fuse: bool = True,
        tune: bool = False,
        target: str | None = None,
    ) -> PlanOptions:
        """Returns the options of `compile`, with the defaults of this machine filled in."""
        count = host.default_threads() if threads is None else checked_threads(threads)
        return PlanOptions(host.resolve_target(target), count, fuse, dynamic, tune)


def options_if_cached(given: Mapping[str, Any], dynamic: bool) -> PlanOptions | None:
    """Returns the options for the cache, or None if `compile`'s name a target that it lacks."""
    if given["target"] == "opencl":
        return None
    options = PlanOptions.of(dynamic, *(given[x] for x in ("threads", "fuse", "tune", "target")))
    return options if host.can_run(options.target) else None
