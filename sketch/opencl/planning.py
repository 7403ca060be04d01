"""Runs the planning passes for OpenCL, without knowing the device: stages, then kernels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sketch.ir.graph import Graph
from sketch.ir.log import Log, no_log
from sketch.ir.stages import Apply, Pipeline, Plan, StageKernel
from sketch.opencl.storing import GpuCostModel
from sketch.opencl.tiles.kernels import TileKernel, tile_kernels
from sketch.opencl.tiles.of_pipelines import passes_of_pipeline
from sketch.opencl.tiles.of_stages import passes_of_stage
from sketch.opencl.tiles.passes import TilePass
from sketch.plan.endings import endings_of
from sketch.plan.partition import Segment, partition
from sketch.plan.planner import plan_stages, unfused_bytes, with_repeats
from sketch.plan.reasons import CHECKED

DeviceKernel = StageKernel | TileKernel
# So many kernels that differ only in their offsets take those at run time, and are built once.
_REPEATS = 3


def make_plan(
    graph: Graph, fuse: bool = True, has_float64: bool = True, log: Log = no_log
) -> Plan[DeviceKernel]:
    """Returns the kernels that compute a straight graph.

    Without float64, means of narrow integers are summed in float32, and may be off by one.
    """
    kernels: list[DeviceKernel] = []
    log("partition", parts := partition(graph, np.dtype("uint8"), fuse, log=log))
    for part in parts:
        if isinstance(part, Pipeline):
            kept = {store.buffer for store in part.stores}
            own = tile_kernels(passes_of_pipeline(part, has_float64), kept, part.reason)
            kernels += (replace(each, work=(part,), is_part=len(own) > 1) for each in own)
        else:
            kernels += _of_segment(part, fuse, log)
    log("planning", plan := Plan(with_repeats(kernels, _REPEATS), unfused_bytes(graph)))
    return plan


def _of_segment(segment: Segment, fuse: bool, log: Log) -> Iterator[DeviceKernel]:
    """Yields a segment's kernels. Windows that read only each other share one, tile by tile."""
    log("fusion", stages := plan_stages(segment.outputs, fuse, GpuCostModel()))
    pairs = zip(stages, endings_of(stages, fuse), strict=True)
    alone = [segment.placed(StageKernel((stage,), ending.reason)) for stage, ending in pairs]
    passes = [passes_of_stage(kernel.stages[0]) for kernel in alone]
    chain: list[TilePass] = []
    for at, kernel in enumerate(alone):
        chain += passes[at]
        reason = kernel.reason or _reason_against_tiles(kernel, alone[at + 1], passes[at : at + 2])
        if not reason:
            continue
        if chain:
            yield from tile_kernels(chain, {store.buffer for store in kernel.stores}, reason)
        else:
            yield StageKernel(kernel.stages, reason)
        chain = []


def _reason_against_tiles(
    producer: StageKernel, consumer: StageKernel, passes: Sequence[Sequence[TilePass]]
) -> str:
    """Returns why `consumer` cannot take the tiles of `producer` as they are made, or ""."""
    stage = consumer.stages[0]
    name = next((op.name for op in stage.anchor_ops + stage.after), "the next kernel")
    if not (passes[1] or stage.anchors):
        return f"{name} reads its result at other positions, or with another shape"
    if not passes[1]:
        return f"{name} does not take its result a tile at a time"
    if not passes[0]:
        return f"it does not make its result in tiles with halos, as {name} would read it"
    steps = (term for term in producer.stages[0].epilogue.terms if isinstance(term, Apply))
    return CHECKED if any(step.failure for step in steps) else ""
