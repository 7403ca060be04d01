"""Times each kernel's legal schedules, and keeps the winners in the cache."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Protocol, TypeVar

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
from sketch.symbolic import estimate
from sketch.tensor_info import TensorInfo

RECORD_VERSION = 1

# A schedule has to beat the default by more than timing noise.
_MARGIN = 0.97
_TURNS = 5
_SECONDS_A_TIMING = 0.01

# A frozen dataclass, whose fields a record holds.
Choice = TypeVar("Choice", bound=Any)


class Timed(Protocol):
    program: Any

    def time_steps(self, *arrays: Any, repeats: int) -> list[float]: ...


def scheduled_kernels(
    plan: Plan[AnyKernel], target: Target, threads: int, dynamic: bool = False
) -> list[GeneratedKernel]:
    """Each kernel with its recorded schedule, or else the default."""
    generated, is_tuned = [], bool(cache.records())
    for kernel in plan.kernels:
        made = generate_kernel(kernel, target, threads, Schedule(), dynamic)
        key = is_tuned and record_key(kernel, target, threads, dynamic)
        if key and (recorded := parse_record(cache.read_record(key))) in made.schedules[1:]:
            made = generate_kernel(kernel, target, threads, recorded, dynamic)
        generated.append(made)
    return generated


def tuned_kernels(
    plan: Plan[AnyKernel],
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

    def with_schedules(schedules: Mapping[int, Schedule]) -> list[GeneratedKernel]:
        kernels = list(current)
        for index, schedule in schedules.items():
            kernels[index] = generate_kernel(
                plan.kernels[index], target, threads, schedule, dynamic
            )
        return kernels

    def trial(schedules: Mapping[int, Schedule]) -> Executable:
        return Executable(program_of(with_schedules(schedules)), threads)

    return with_schedules(winners(keys, untried, Schedule(), trial))


def winners(
    keys: Sequence[str],
    untried: Mapping[int, Sequence[Choice]],
    usual: Choice,
    trial: Callable[[Mapping[int, Choice]], Timed],
) -> dict[int, Choice]:
    """Records the best choice for some kernels. `trial` is the program with some choices made."""
    default = trial({})
    arrays = [_sample(info) for info in default.program.inputs.values()]
    seconds = sum(default.time_steps(*arrays, repeats=2))
    repeats = max(2, min(200, int(_SECONDS_A_TIMING / max(seconds, 1e-7))))
    best = {keys[index]: (_MARGIN, usual) for index in untried}
    rounds = max(map(len, untried.values()))
    with Progress("tuning", rounds + 1) as progress:
        for turn in range(rounds):
            tried = {index: each[turn] for index, each in untried.items() if turn < len(each)}
            ratios = _ratios(trial(tried), default, arrays, repeats)
            for index, choice in tried.items():
                if ratios[index] < best[keys[index]][0]:
                    best[keys[index]] = ratios[index], choice
            progress.advance()
        # The best of many timings is often a lucky one, so a winner has to win again.
        again = trial({index: best[keys[index]][1] for index in untried})
        ratios = _ratios(again, default, arrays, repeats)
    found = {keys[i]: best[keys[i]][1] if ratios[i] < _MARGIN else usual for i in untried}
    for key, choice in found.items():
        record = {"version": RECORD_VERSION, "schedule": asdict(choice)}
        cache.write_record(key, json.dumps(record).encode())
    return {index: found[keys[index]] for index in untried}


def record_key(kernel: AnyKernel, target: Target, threads: int, dynamic: bool = False) -> str:
    """Made of what a kernel does, not of its C, so that a record outlives changes to templates."""
    if isinstance(kernel, Pipeline):
        stages = [outlined("pipeline", kernel.origins, kernel.loads + kernel.stores)]
    else:
        stages = list(map(_outline, kernel.stages))
    setting = target.name, host.cpu_name(), threads, *["dynamic"] * dynamic
    return cache.content_key(json.dumps([stages, *setting], default=estimate))


def _outline(stage: Stage) -> list[object]:
    # Version 1 calls a line buffer a sliding stage.
    is_line_buffer = not stage.anchors and stage.stores[0].buffer.space == "local"
    ops = stage.before + stage.anchor_ops + stage.after
    return outlined("sliding" if is_line_buffer else stage.algorithm, ops, stage.accesses)


def outlined(method: str, ops: Sequence[Origin], accesses: Sequence[Access]) -> list[object]:
    views = [[x.dtype.name, [[a.length, a.stride] for a in x.view.axes]] for x in accesses]
    return [method, [[op.name, op.detail] for op in ops], views]


def parse_record(data: bytes | None, kind: Callable[..., Any] = Schedule) -> Any:
    try:
        record = json.loads(data or b"")
        return kind(**record["schedule"]) if record["version"] == RECORD_VERSION else None
    except (ValueError, TypeError, KeyError):
        return None


def _ratios(trial: Timed, default: Timed, arrays: Sequence[Any], repeats: int) -> list[float]:
    """Each step's time over the default's. Taking turns cancels the machine's drift."""
    times = np.array([x.time_steps(*arrays, repeats=repeats) for x in [trial, default] * _TURNS])
    ratios = times[::2] / np.maximum(times[1::2], 1e-9)
    return [float(ratio) for ratio in np.median(ratios, axis=0)]


def _sample(info: TensorInfo) -> Array:
    values = np.random.default_rng(0).uniform(0.5, 2, 4099).astype(info.dtype)
    return np.resize(values, info.shape)
