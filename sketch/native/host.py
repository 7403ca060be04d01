"""What this CPU is, and which target suits it."""

import contextlib
import dataclasses
import functools
import importlib
import itertools
import platform
import subprocess
import sys

from sketch.cpu.machine import OPTIONAL_FEATURES, TARGETS, Target
from sketch.errors import CompileError, ValidationError
from sketch.locks import no_fork
from sketch.native.compiler import find_compiler
from sketch.native.threads import default_threads

__all__ = [
    "can_run", "cpu_description", "cpu_features", "cpu_name", "default_threads", "resolve_target",
]  # fmt: skip

_ARCHITECTURE_ALIASES = {"amd64": "x86_64", "arm64": "aarch64"}
# The model and the instruction sets, as Linux names them on x86-64 and on AArch64.
_TELLING_FACTS = "model name", "flags", "CPU implementer", "CPU part", "Features"


def resolve_target(name: str | None) -> Target:
    """The named target, whether or not it runs here, or else the best that does."""
    if name is None:
        return _best_target()
    if not isinstance(name, str) or name.lower() not in TARGETS:
        raise ValidationError(
            f"compile: target {name!r} is unknown; use one of {', '.join(map(repr, TARGETS))}, "
            "or None for the best that this machine supports"
        )
    return _with_optional_features(TARGETS[name.lower()])


def can_run(target: Target) -> bool:
    return target.architecture in (None, architecture()) and cpu_features() >= set(target.features)


def architecture() -> str:
    machine = platform.machine().lower()
    return _ARCHITECTURE_ALIASES.get(machine, machine)


@functools.cache
def cpu_features() -> frozenset[str]:
    """What the CPU has and the system has enabled, spelled as in the compiler's -m flags."""
    # NumPy has already asked the CPU itself, on every system, which /proc/cpuinfo does not do
    # under an emulator.
    found = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return frozenset("fma" if name == "FMA3" else name.lower() for name in found if found[name])


def cpu_name() -> str:
    return _cpu_facts().get("model name", architecture())


def cpu_description() -> tuple[str, ...]:
    """Tells apart CPUs that run different instructions, in the same words under any NumPy."""
    facts = _cpu_facts()
    # Where the system says nothing of its CPU, no other machine is taken to be alike.
    return tuple(facts[name] for name in _TELLING_FACTS if name in facts) or (platform.node(),)


@functools.cache
def _cpu_facts() -> dict[str, str]:
    """What the system says of the first CPU, under the names of /proc/cpuinfo."""
    try:
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            with no_fork:
                return {"model name": subprocess.check_output(command, text=True).strip()}
        with open("/proc/cpuinfo", errors="replace") as lines:
            fields = [line.partition(":") for line in itertools.takewhile(str.strip, lines)]
    except (OSError, subprocess.CalledProcessError):
        return {}
    return {name.strip(): value.strip() for name, _, value in fields}


def _with_optional_features(target: Target) -> Target:
    found = (each for each in OPTIONAL_FEATURES.get(target.name, ()) if each in cpu_features())
    return dataclasses.replace(target, features=(*target.features, *found))


def _best_target() -> Target:
    runnable = [_with_optional_features(each) for each in TARGETS.values() if can_run(each)]
    # A missing or broken compiler is reported by the build, which has a source file to show.
    with contextlib.suppress(CompileError):
        if not find_compiler(on_trust=True).accepts(runnable[0].flags):
            compiler = find_compiler()
            return next(each for each in runnable if compiler.accepts(each.flags))
    return runnable[0]
