"""Builds and runs C programs on the SIMD layer alone, for any target and compiler."""

import importlib.util
import itertools
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sketch.cpu.machine import C_FLAGS, TARGETS
from sketch.resources import resource_folder

MACHINE = {"arm64": "aarch64", "AMD64": "x86_64"}.get(platform.machine(), platform.machine())
CPU_INFO = Path("/proc/cpuinfo")


def runs_here(target):
    if TARGETS[target].architecture not in (None, MACHINE):
        return False
    flags = CPU_INFO.read_text().split() if CPU_INFO.exists() else []
    return all(feature in flags for feature in TARGETS[target].features)


NATIVE_TARGETS = [target for target in TARGETS if runs_here(target)]


def need(program):
    if shutil.which(program) is None:
        pytest.skip(f"needs {program}")
    return program


def compiler_command(compiler, emulated):
    if compiler == "zig":
        if importlib.util.find_spec("ziglang") is None:
            pytest.skip("needs ziglang")
        return [sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline"]
    if not emulated:
        return [need(compiler)]
    cross_gcc = need("aarch64-linux-gnu-gcc")
    if compiler == "gcc":
        return [cross_gcc, "-static"]
    return [need(compiler), "--target=aarch64-linux-gnu", "-static"]


def build(source, folder, target, lane_bits, compiler="gcc"):
    """Compiles `source` without a warning, and returns the command that runs it."""
    emulated = not runs_here(target)
    if emulated and target != "neon":
        pytest.skip(f"this CPU lacks {target}")
    program = folder / "program"
    runner = [need("qemu-aarch64")] if emulated else []
    command = [
        *compiler_command(compiler, emulated),
        *C_FLAGS,
        *TARGETS[target].flags,
        "-Wall",
        "-Werror",
        f"-I{resource_folder('runtime')}",
        f"-DLANE_BITS={lane_bits}",
        f'-DSIMD_HEADER="{TARGETS[target].header}"',
        str(source),
        "-o",
        str(program),
        "-lm",
    ]
    compiled = subprocess.run(command, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr[:4000]
    return [*runner, str(program)]


def configurations():
    """Compilers, targets and lane widths. A plain run has gcc, with 32 bits on every target."""
    best = NATIVE_TARGETS[0]
    for compiler, targets in (("gcc", TARGETS), ("clang", TARGETS), ("zig", [best])):
        for target, lane_bits in itertools.product(targets, (8, 16, 32, 64)):
            quick = compiler == "gcc" and lane_bits == 32
            yield pytest.param(compiler, target, lane_bits, marks=() if quick else pytest.mark.slow)
