"""What this machine offers the fuzzer."""

import os
import shlex
import subprocess

import numpy as np

import sketch as sk


def runnable_targets():
    sketch = sk.WorkloadSketch()
    sketch.output(sketch.input(1, "float32") + 1)
    targets = []
    for target in ("avx512", "avx2", "neon"):
        try:
            sketch.compile(target=target)(np.zeros(1, np.float32))
        except sk.SketchError:
            continue
        targets.append(target)
    return [*targets, "generic"]


def sanitizer_environment():
    """Variables under which Python runs sanitized kernels, or None without gcc's runtime."""
    compiler = os.environ.get("CC") or "gcc"
    try:
        runtime = subprocess.check_output(
            [*shlex.split(compiler), "-print-file-name=libasan.so"], text=True
        ).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
    if not os.path.isabs(runtime):
        return None
    flags = "-fsanitize=address,undefined -fno-sanitize-recover=all"
    return {
        # The compiler itself should not run under the preloaded runtime.
        "CC": f"env -u LD_PRELOAD {compiler} {flags}",
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0",
    }
