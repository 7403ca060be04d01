"""Runs Python as a user would: in a new process, in a scratch folder."""

import os
import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent


def run_python(*arguments, folder, stdin=b""):
    """What it printed. It must succeed."""
    finished = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(REPOSITORY), "PYTHONUTF8": "1"},
        input=stdin,
        capture_output=True,
    )
    assert finished.returncode == 0, (finished.stdout + finished.stderr).decode(errors="replace")
    return finished.stdout.decode()


def keep_drivers_caches_in(folder):
    """And out of the home folder. PoCL has one of its own, and Oclgrind needs none."""
    os.environ["POCL_CACHE_DIR"] = os.path.join(folder, "pocl")
    os.environ["PYOPENCL_NO_CACHE"] = "1"


@contextmanager
def files_limited_to(size):
    """As under a quota: a write past `size` bytes of any file fails."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
