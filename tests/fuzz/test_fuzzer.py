"""Short runs of the fuzzer, and proof that it notices faults."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sketch.targets import workload_of
from tests.fuzz.check import check_graph
from tests.fuzz.generate import random_graph
from tests.fuzz.machine import sanitizer_environment


def python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def fuzz(graphs, *arguments):
    run = python("-m", "tests.fuzz", "--count", graphs, "--jobs", 1, *arguments)
    assert run.returncode == 0 and ": 0 failed" in run.stdout, run.stdout + run.stderr


@pytest.mark.parametrize("graphs", [4, pytest.param(32, marks=pytest.mark.slow)])
def test_every_target(graphs):
    fuzz(graphs, "--seed", graphs)


@pytest.mark.slow
def test_under_sanitizers():
    if sanitizer_environment() is None:
        pytest.skip("needs gcc's libasan")
    fuzz(18, "--seed", 100, "--sanitize")


def spoil(monkeypatch, mode, change):
    def faulty(*arguments, fuse=True, dynamic=False, **options):
        workload = workload_of(*arguments, fuse=fuse, dynamic=dynamic, **options)

        def call(*arrays, out):
            workload(*arrays, out=out)
            if mode == ("dynamic" if dynamic else "fused" if fuse else "unfused"):
                change(out[-1] if isinstance(out, tuple) else out)

        return call

    monkeypatch.setattr("tests.fuzz.check.workload_of", faulty)


@pytest.mark.parametrize("mode", ["unfused", "fused", "dynamic"])
def test_one_wrong_element_is_noticed(monkeypatch, mode):
    spoil(monkeypatch, mode, lambda out: out.put(-1, out.flat[-1] + 1))
    with pytest.raises(AssertionError, match="at 1 of"):
        check_graph(random_graph(0, "epe"))


def is_partly_finite(graph):
    x, *weights, result = (np.isfinite(each.array) for each in graph.entries)
    return all(each.all() for each in weights) and not x.all() and 0.8 < result.mean() < 1


@pytest.mark.parametrize("script", "ctmw")
@pytest.mark.parametrize("fault", ["spreads", "vanishes"])
def test_a_nan_out_of_place_in_a_contraction_is_noticed(monkeypatch, script, fault):
    graph = next(filter(is_partly_finite, (random_graph(seed, script) for seed in range(999))))
    if fault == "spreads":
        spoil(monkeypatch, "unfused", lambda out: out.fill(np.nan))
    else:
        spoil(monkeypatch, "unfused", lambda out: np.nan_to_num(out, copy=False))
    with pytest.raises(AssertionError, match="is not as in NumPy"):
        check_graph(graph)


@pytest.mark.parametrize(("at_end", "offset"), [(True, 5), (False, -1)])
def test_guard_pages_fault(at_end, offset):
    run = python(
        "-c",
        "import ctypes, resource; from tests.fuzz.guards import guarded;"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
        f"a = guarded(5, 'uint8', {at_end}); ctypes.string_at(a.ctypes.data + {offset}, 1)",
    )
    assert run.returncode < 0
