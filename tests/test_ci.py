"""What .ci/run keeps of an earlier run's cache, and which Python it takes for the newest."""

import shutil
import subprocess
import sys

import pytest

from tests.scripts import REPOSITORY

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CI runs on Linux")

KERNELS = {"builds/kernel.so", "builds/kernel.o"}
DRIVERS = {"pocl/program.bc"}
OTHERS = {"plans/plan.json", "builds/trial.accepted", "records/tuned"}


def shell(commands, folder, **options):
    script = f"set -euo pipefail; source .ci/cache.sh; source .ci/environments.sh; {commands}"
    command = [shutil.which("bash"), "-c", script, "bash", folder]
    return subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("ending", "kept"),
    [
        ('seal_cache "$1"', KERNELS | DRIVERS),
        ("true", KERNELS),
        ('seal_cache "$1"; echo damage >>"$1/pocl/program.bc"', KERNELS),
        ('seal_cache "$1"; echo another >"$1/recipe"', set()),
    ],
    ids=["passed", "failed", "damaged", "built another way"],
)
def test_what_the_next_run_keeps(tmp_path, ending, kept):
    shell('prepare_cache "$1"', tmp_path, check=True)
    names = KERNELS | DRIVERS | OTHERS
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    shell(f'{ending}; prepare_cache "$1"', tmp_path, check=True)
    assert {name for name in names if (tmp_path / name).exists()} == kept


@pytest.mark.parametrize(
    ("minors", "with_wheels", "tried", "status"),
    [
        ([9, 12, 100], [12, 100], [100], 0),
        ([9, 12, 100], [12], [100, 12], 0),
        ([9, 12], [], [12], 1),
        ([9, 11], [9, 11], [], 0),
    ],
)
def test_the_newest_python_on_the_path(tmp_path, minors, with_wheels, tried, status):
    for tool in "grep", "sort":
        (tmp_path / tool).symlink_to(shutil.which(tool))
    for name, minor in {"python3": 11, **{f"python3.{each}": each for each in minors}}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {minor}\n")
        (tmp_path / name).chmod(0o700)
    install = f'install_from_wheels() {{ "$2"; [[ "{with_wheels}" = *"$("$2")"* ]]; }}'
    done = shell(f'{install}; install_newest "$1"', tmp_path, env={"PATH": str(tmp_path)})
    assert (list(map(int, done.stdout.split())), done.returncode) == (tried, status)
