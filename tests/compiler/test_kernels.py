"""Each path through the templates is right, and no schedule or thread count changes a bit."""

import shutil
import subprocess

import numpy as np
import pytest

from sketch import tuning
from sketch.cpu.machine import C_FLAGS, TARGETS
from sketch.native import host
from sketch.resources import resource_folder
from tests.compiler import primitives
from tests.compiler.cases import CASES

PRIMITIVES = primitives.SMALL | primitives.LARGE | primitives.ONLY_FOR_CPUS


def assert_right(case, workload):
    expected = case.expected()
    finite = expected[np.isfinite(expected)]
    tolerance = 1e-3 if case.dtype == "float16" else 3e-5
    atol = tolerance * np.abs(finite).max() * (expected.dtype.kind == "f")
    np.testing.assert_allclose(workload(case.input()), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("name", CASES)
def test_matches_numpy(name):
    workload = CASES[name].sketch().compile()
    assert len(workload.kernels) == 1
    if workload.target == "avx512":
        assert CASES[name].method in " ".join(workload.explain().split())
    assert_right(CASES[name], workload)


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIMITIVES)
def test_a_primitive_means_what_the_interpreter_says(name):
    case = PRIMITIVES[name]
    case.check(case.compiled()(*case.arrays))


@pytest.mark.slow
@pytest.mark.parametrize(
    "target", [t for t in TARGETS.values() if host.can_run(t)][1:], ids=lambda t: t.name
)
def test_matches_numpy_on_the_other_targets(target):
    for case in CASES.values():
        assert_right(case, case.sketch().compile(target=target.name))


@pytest.mark.parametrize(
    "name",
    [
        "many channels",
        "one large plane",
        "three pools",
        "planar and a pool",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "a long signal and a pool",
                "doubling",
                "winograd and a pool",
                "a long sum",
                "small groups",
            )
        ),
    ],
)
def test_schedules_and_threads_change_no_bit(name, monkeypatch):
    case = CASES[name]
    sketch, x = case.sketch(), case.input()
    default = sketch.compile(threads=1)
    expected = default(x).tobytes()
    assert sketch.compile(threads=5)(x).tobytes() == expected
    schedules = default.kernels[0].schedules[1:]
    assert schedules
    monkeypatch.setattr(tuning.cache, "records", lambda: ["some record"])
    for schedule in schedules:
        monkeypatch.setattr(tuning, "parse_record", lambda data, schedule=schedule: schedule)
        other = sketch.compile(threads=1)
        assert other.kernels[0].schedule == schedule
        assert other(x).tobytes() == expected, schedule


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_builds_without_warnings(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    for name, case in CASES.items():
        workload = case.sketch().compile()
        flags = [*C_FLAGS, *workload.program.target.flags, "-I", resource_folder("runtime")]
        command = [compiler, *flags, "-Wall", "-Werror", "-S", "-x", "c", "-", "-o", "-"]
        done = subprocess.run(
            command, input=workload.kernels[0].source, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{name}: {done.stderr}"
