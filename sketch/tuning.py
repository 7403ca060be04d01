"""Times each kernel's legal schedules, and keeps the winners in the cache."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

import numpy as np

from sketch.cpu.emit.kernel import GeneratedKernel, generate_kernel
from sketch.cpu.machine import Target
from sketch.cpu.program import Program
from sketch.cpu.schedule.tuning import Schedule
from sketch.ir.graph import Array, Origin
from sketch.ir.stages import Access, AnyKernel, Pipeline, Plan, Stage
from sketch.native import cache, host
from sketch.native.executable import Executable
from sketch.native.progress import Progress
from sketch.tensor_info import TensorInfo

RECORD_VERSION = 1

# A schedule has to beat the default by more than timing noise.
_MARGIN = 0.97
_TURNS = 5
_SECONDS_A_TIMING = 0.01


def scheduled_kernels(
    plan: Plan, target: Target, threads: int, dynamic: bool = False
) -> list[GeneratedKernel]:
    """Each kernel with its recorded schedule, or else the default."""
    generated, is_tuned = [], bool(cache.records())
    for kernel in plan.kernels:
        made = generate_kernel(kernel, target, threads, Schedule(), dynamic)
        key = is_tuned and record_key(kernel, target, threads, dynamic)
        if key and (recorded := parse_record(cache.read_record(key))) in made.schedules[1:]:
            assert recorded
            made = generate_kernel(kernel, target, threads, recorded, dynamic)
        generated.append(made)
    return generated


def tuned_kernels(
    plan: Plan,
    current: Sequence[GeneratedKernel],
    program_of: Callable[[Sequence[GeneratedKernel]], Program],
    target: Target,
    threads: int,
    dynamic: bool,
) -> list[GeneratedKernel]:
    """Times the kernels that have no record yet, inside the whole program that they belong to."""
    keys = [record_key(kernel, target, threads, dynamic) for kernel in plan.kernels]
    records = [parse_record(cache.read_record(key)) for key in keys]
    untried = {i: k.schedules[1:] for i, k in enumerate(current) if records[i] not in k.schedules}
    if not untried:
        return list(current)
    default = Executable(program_of(current), threads)
    arrays = [_sample(info) for info in default.inputs.values()]
    seconds = sum(default.time_steps(*arrays, repeats=2))
    repeats = max(2, min(200, int(_SECONDS_A_TIMING / max(seconds, 1e-7))))

    def with_schedules(schedules: Mapping[int, Schedule]) -> list[GeneratedKernel]:
        kernels = list(current)
        for index, schedule in schedules.items():
            kernels[index] = generate_kernel(
                plan.kernels[index], target, threads, schedule, dynamic
            )
        return kernels

    def ratios_with(schedules: Mapping[int, Schedule]) -> list[float]:
        trial = Executable(program_of(with_schedules(schedules)), threads)
        return _ratios(trial, default, arrays, repeats)

    best = {keys[index]: (_MARGIN, Schedule()) for index in untried}
    rounds = max(map(len, untried.values()))
    with Progress("tuning", rounds + 1) as progress:
        for turn in range(rounds):
            tried = {index: each[turn] for index, each in untried.items() if turn < len(each)}
            ratios = ratios_with(tried)
            for index, schedule in tried.items():
                if ratios[index] < best[keys[index]][0]:
                    best[keys[index]] = ratios[index], schedule
            progress.advance()
        # The best of many timings is often a lucky one, so a winner has to win again.
        ratios = ratios_with({index: best[keys[index]][1] for index in untried})
    winners = {keys[i]: best[keys[i]][1] if ratios[i] < _MARGIN else Schedule() for i in untried}

    for key, schedule in winners.items():
        record = {"version": RECORD_VERSION, "schedule": asdict(schedule)}
        cache.write_record(key, json.dumps(record).encode())
    return with_schedules({index: winners[keys[index]] for index in untried})


def record_key(kernel: AnyKernel, target: Target, threads: int, dynamic: bool = False) -> str:
    """Made of what a kernel does, not of its C, so that a record outlives changes to templates."""
    if isinstance(kernel, Pipeline):
        stages = [_outlined("pipeline", kernel.origins, kernel.loads + kernel.stores)]
    else:
        stages = list(map(_outline, kernel.stages))
    setting = target.name, host.cpu_name(), threads, *["dynamic"] * dynamic
    return cache.content_key(json.dumps([stages, *setting]))


def _outline(stage: Stage) -> list[object]:
    # Version 1 calls a line buffer a sliding stage.
    is_line_buffer = not stage.anchors and stage.stores[0].buffer.space == "local"
    ops = stage.before + stage.anchor_ops + stage.after
    return _outlined("sliding" if is_line_buffer else stage.algorithm, ops, stage.accesses)


def _outlined(method: str, ops: Sequence[Origin], accesses: Sequence[Access]) -> list[object]:
    views = [[x.dtype.name, [[a.length, a.stride] for a in x.view.axes]] for x in accesses]
    return [method, [[op.name, op.detail] for op in ops], views]


def parse_record(data: bytes | None) -> Schedule | None:
    try:
        record = json.loads(data or b"")
        return Schedule(**record["schedule"]) if record["version"] == RECORD_VERSION else None
    except (ValueError, TypeError, KeyError):
        return None


def _ratios(
    trial: Executable, default: Executable, arrays: Sequence[Array], repeats: int
) -> list[float]:
    """Each step's time over the default's. Taking turns cancels the machine's drift."""
    times = np.array([x.time_steps(*arrays, repeats=repeats) for x in [trial, default] * _TURNS])
    ratios = times[::2] / np.maximum(times[1::2], 1e-9)
    return [float(ratio) for ratio in np.median(ratios, axis=0)]


def _sample(info: TensorInfo) -> Array:
    values = np.random.default_rng(0).uniform(0.5, 2, 4099).astype(info.dtype)
    return np.resize(values, info.shape)
