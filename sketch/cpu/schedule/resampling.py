"""Schedules resizing."""

from sketch.cpu.schedule.base import Setting, StageSchedule
from sketch.ir.stages import Stage


def schedule_resampling(stage: Stage, setting: Setting) -> StageSchedule:
    raise NotImplementedError
