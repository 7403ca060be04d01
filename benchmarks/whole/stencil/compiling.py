"""Times the tracing, planning and compiling of a stencil's loop, with none of its running."""

import os
import subprocess
import sys
import tempfile
import time

import sketch as sk
from benchmarks.settings import REPOSITORY, THREADS
from benchmarks.whole.stencil.programs import FIVE_POINT


def seconds_to_compile(side: int, steps: int) -> float:
    """Return the time in a new process with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", __name__, str(side), str(steps)]
        environment = os.environ | {"SKETCH_CACHE_DIR": cache}
        return float(subprocess.check_output(command, env=environment, cwd=REPOSITORY))


if __name__ == "__main__":
    arguments = FIVE_POINT.arguments(*map(int, sys.argv[1:]))
    function = sk.jit(FIVE_POINT.function, threads=THREADS)
    start = time.perf_counter()
    function.workload(*arguments)
    print(time.perf_counter() - start)
