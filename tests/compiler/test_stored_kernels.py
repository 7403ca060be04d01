"""Kernels, schedules and profiles that the first release pickled still open."""

import pickle

import pytest

from sketch.cpu.schedule.tuning import Schedule
from sketch.inspection.explain import Flow, Kernel
from sketch.inspection.profile import Profile
from tests.scripts import REPOSITORY, run_python

STORED = (REPOSITORY / "tests" / "data" / "inspection_v1.pickle").read_bytes()


def test_they_become_the_present_classes():
    stored = pickle.loads(STORED)
    (kernel,), profile = stored["kernels"], stored["profile"]
    assert type(kernel) is Kernel and type(profile) is Profile
    assert (kernel.ops, kernel.bytes_moved) == (("Pool1d", "relu"), 48)
    assert kernel._reads == (Flow("input", 0, "float32[8]"),)
    assert kernel._origins[0].detail == "max 2, stride 2"
    assert stored["schedule"] == kernel.schedules[-1] == Schedule(prefetch=1)
    assert kernel.name in str(profile)
    again = pickle.dumps(stored)
    assert pickle.loads(again) == stored
    assert b"views" not in again


@pytest.mark.parametrize("load", ["loads", "_loads"], ids=["in C", "in Python"])
def test_they_open_before_sketch_is_imported(load, tmp_path):
    script = f"import pickle, sys; print(pickle.{load}(sys.stdin.buffer.read())['schedule'])"
    assert run_python("-c", script, folder=tmp_path, stdin=STORED).strip() == "prefetch=1"


def test_the_old_names_import_nothing_until_a_pickle_asks(tmp_path):
    script = """
import sys, sketch
assert not any(hasattr(sys.modules["sketch.views.explain"], name) for name in ("__file__", "sin"))
print([name for name in sys.modules if name.startswith(("sketch.cpu.", "sketch.inspection"))])
"""
    assert run_python("-c", script, folder=tmp_path).strip() == "['sketch.cpu.machine']"
