"""Ratios and means from measured records, and the JSON files that hold them."""

from __future__ import annotations

import importlib.metadata
import json
import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks.harness import Record
from benchmarks.settings import LIMITS, NOT_HELD_TO_AVX2, PEERS, THREADS

Results = dict[str, Any]


def best(record: Record, engines: Sequence[str]) -> float | None:
    return min((record["times"][name] for name in engines if name in record["times"]), default=None)


def ratio(record: Record, against: Sequence[str] = PEERS) -> float | None:
    """The time of the quickest of `against` over ours."""
    theirs, ours = best(record, against), record["times"].get("sketch")
    return theirs / ours if theirs and ours else None


def limit(record: Record) -> str | None:
    """The name of the limit that binds, which is the slower of the two."""
    return max((n for n in LIMITS if n in record["times"]), key=record["times"].get, default=None)


def _mean_and_lowest(records: Sequence[Record], against: Sequence[str]) -> str | None:
    ratios = {each["label"]: value for each in records if (value := ratio(each, against))}
    if not ratios:
        return None
    lowest = min(ratios, key=ratios.__getitem__)
    mean = statistics.geometric_mean(ratios.values())
    missing = f" over {len(ratios)} of {len(records)} rows" if len(ratios) < len(records) else ""
    return f"{mean:.2f}x{missing} (lowest {ratios[lowest]:.2f}x, {lowest})"


def summary(records: Sequence[Record], target: str | None) -> str:
    """One group's geometric means."""
    rivals: dict[str, Sequence[str]] = {"the fastest peer": PEERS}
    if target == "avx2":
        rivals["the fastest held to AVX2"] = [p for p in PEERS if p not in NOT_HELD_TO_AVX2]
    rivals |= {"fuse=False": ["unfused"], "tune=True": ["tuned"], "the other commit": ["before"]}
    rivals["dynamic=True"] = ["dynamic"]
    means = {name: _mean_and_lowest(records, against) for name, against in rivals.items()}
    return "; ".join(f"{mean} against {name}" for name, mean in means.items() if mean)


def by_group(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups: dict[str, list[Record]] = {}
    for record in records:
        groups.setdefault(record["group"], []).append(record)
    return groups


def with_baseline(record: Record, baseline: Results) -> Record:
    """Adds the saved times of peers that were not run, where the row is the same."""
    for saved in baseline["records"]:
        if all(saved[key] == record[key] for key in ("group", "label", "work")):
            peers = {name: time for name, time in saved["times"].items() if name in PEERS}
            borrowed = sorted(peers.keys() - record["times"].keys())
            return record | {"times": peers | record["times"], "borrowed": borrowed}
    return record


def machine() -> dict[str, Any]:
    cpu = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        names = (line for line in info.read_text().splitlines() if line.startswith("model name"))
        cpu = next(names, f":{cpu}").partition(":")[2].strip()
    versions = {}
    for package in (
        "numpy",
        "torch",
        "onnxruntime",
        "openvino",
        "scipy",
        "opencv-python-headless",
        "halide",
        "numba",
    ):
        for found in importlib.metadata.distributions(name=package):
            versions[package] = found.version
    return {"cpu": cpu, "cores": os.cpu_count(), "threads": THREADS, "versions": versions}


def load(path: Path) -> Results:
    results: Results = json.loads(path.read_text())
    return results
