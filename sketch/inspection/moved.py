"""The classes that the first release's pickles of kernels, schedules and profiles name."""

from dataclasses import fields
from typing import Any

from sketch.cpu.schedule.tuning import Schedule
from sketch.inspection import explain
from sketch.inspection.explain import Details, Flow
from sketch.inspection.profile import KernelProfile, Profile
from sketch.ir.graph import Origin

__all__ = ["Flow", "Kernel", "KernelProfile", "Origin", "Profile", "Schedule"]


class Kernel:
    """Held each of its details in a private field. It becomes an `explain.Kernel` as it loads."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        details = Details(*(state.pop(f"_{each.name}") for each in fields(Details)))
        vars(self).update(state, _details=details)
        self.__class__ = explain.Kernel  # type: ignore[assignment]
