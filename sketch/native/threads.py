"""How many threads to use. Extensions carry a copy, so of this package it imports only errors."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

from sketch.errors import ValidationError

# SK_MAX_THREADS in thread_pool.h.
MAX_THREADS = 1024


def default_threads() -> int:
    setting = os.environ.get("SKETCH_NUM_THREADS", "").strip()
    if not setting:
        return min(usable_cpus(), MAX_THREADS)
    try:
        threads = int(setting)
    except ValueError:
        threads = 0
    if not 1 <= threads <= MAX_THREADS:
        raise ValidationError(
            f"SKETCH_NUM_THREADS={setting!r} is not a whole number from 1 to {MAX_THREADS}; "
            "correct it, or unset it to use every CPU"
        )
    return threads


def usable_cpus(root: Path = Path("/")) -> int:
    """The CPUs that this process may run on, or its cgroups' quota where that is less."""
    affinity = getattr(os, "sched_getaffinity", None)
    cpus = len(affinity(0)) if affinity else os.cpu_count() or 1
    # Rounded down: threads that overdraw a quota are all stopped for the rest of its period.
    return max(1, int(min(cpus, _least_quota(root))))


# Reading the files takes several times as long as binding a shape does.
@functools.cache
def _least_quota(root: Path) -> float:
    return min(map(_quota, _cgroup_folders(root)), default=math.inf)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _cgroup_folders(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors; a container may see only the topmost."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            relative = Path(group.lstrip("/"))
            yield from (mount / folder for folder in (relative, *relative.parents))


def _quota(folder: Path) -> float:
    words = _read(folder / "cpu.max").split() or [
        _read(folder / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")
    ]
    if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
        return int(words[0]) / int(words[1])
    return math.inf
