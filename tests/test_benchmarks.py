import importlib.util
import json
import sys

import numpy as np
import pytest

from benchmarks import reference, results, rows
from tests.scripts import run_python


def test_a_seed_always_draws_the_same_rows_and_another_seed_others():
    first, again, other = ([row.description for row in rows.all_rows(n)] for n in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("wrong", [np.nan, 1.001])
def test_one_wrong_element_fails_the_check(wrong):
    with pytest.raises(ValueError, match="wrong result"):
        reference.check(np.array([1, wrong], "float32"), np.ones(2), "float32")


def test_a_group_is_the_geometric_mean_against_each_rows_fastest_peer():
    records = [
        {"label": "a", "times": {"sketch": 10, "torch": 90, "openvino": 80, "floor": 1}},
        {"label": "b", "times": {"sketch": 10, "torch": 5, "openvino": 80}},
        {"label": "failed", "times": {"torch": 5}},
    ]
    wanted = "2.00x over 2 of 3 rows (lowest 0.50x, b) against the fastest peer"
    assert results.summary(records, None) == wanted


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limits need OpenMP")
def test_a_row_is_checked_timed_saved_and_tabulated(tmp_path):
    options = "--engines sketch --rows depthwise/NHWC --rounds 1 --json saved.json"
    run_python("-m", "benchmarks", *options.split(), folder=tmp_path)
    (record,) = json.loads((tmp_path / "saved.json").read_text())["records"]
    assert (set(record["times"]), record["kernels"]) == ({"sketch", "floor", "peak"}, 1)
    table = run_python("-m", "benchmarks", "report", "saved.json", folder=tmp_path)
    assert "| depthwise/NHWC | 1x144x56x56" in table


def needs(*modules):
    missing = not all(map(importlib.util.find_spec, modules))
    return pytest.mark.skipif(missing, reason="needs the bench extra")


@pytest.mark.slow
@needs("cc3d", "cv2", "diplib", "edt", "fill_voids", "numba")
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--only noise", "Distances: geometric mean of 2 rows"),
        ("--only uint16 --seed 1", "Measurements: geometric mean of 6 rows"),
        ("--only fill --scaling", "| fill 3-D pores |"),
    ],
)
def test_objects_are_checked_and_timed(options, wanted, tmp_path):
    arguments = "-m", "benchmarks.objects", "--size", "0.01", *options.split()
    assert wanted in run_python(*arguments, folder=tmp_path)


@pytest.mark.slow
@needs("cv2")
@pytest.mark.parametrize("options", ["--only cells --jit-alone", "--only surface --first-calls"])
def test_a_job_is_checked_and_timed(options, tmp_path):
    printed = run_python(
        "-m", "benchmarks.jobs", "--size", "0.02", *options.split(), folder=tmp_path
    )
    assert "Import and jit: geometric mean of 1 rows" in printed
