"""Short runs of the fuzzer, and proof that it notices faults."""

import subprocess
import sys
from pathlib import Path

import pytest

import sketch as sk
from tests.fuzz.check import check_graph
from tests.fuzz.generate import random_graph
from tests.fuzz.machine import sanitizer_environment


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def fuzz(graphs, *arguments):
    run = python("-m", "tests.fuzz", "--graphs", graphs, "--jobs", 1, *arguments)
    assert run.returncode == 0 and ": 0 failed" in run.stdout, run.stdout + run.stderr


def test_every_target():
    fuzz(36)


@pytest.mark.slow
def test_under_sanitizers():
    if sanitizer_environment() is None:
        pytest.skip("needs gcc's libasan")
    fuzz(18, "--seed", 100, "--sanitize")


@pytest.mark.parametrize("spoiled", [False, True], ids=["unfused", "fused"])
def test_one_wrong_element_is_noticed(monkeypatch, spoiled):
    real_compile = sk.WorkloadSketch.compile

    def faulty_compile(sketch, *, fuse, target):
        workload = real_compile(sketch, fuse=fuse, target=target)

        def call(*arrays, out):
            workload(*arrays, out=out)
            if fuse == spoiled:
                (out[-1] if isinstance(out, tuple) else out).flat[-1] += 1

        return call

    monkeypatch.setattr(sk.WorkloadSketch, "compile", faulty_compile)
    with pytest.raises(AssertionError, match="at 1 of"):
        check_graph(random_graph(0, "epe"))


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_guard_pages_fault(at_end, offset):
    run = python(
        "-c",
        "import ctypes, resource; from tests.fuzz.guards import guarded;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"a = guarded(5, 'uint8', {at_end}); ctypes.string_at(a.ctypes.data + {offset}, 1)",
    )
    assert run.returncode < 0
