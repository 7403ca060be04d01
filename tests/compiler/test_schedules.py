"""Schedules are values, and the C that is made of them is fit to read."""

import dataclasses
import functools
import re

import pytest

import sketch as sk
from sketch.cpu.emit.kernel import generate_kernel
from sketch.cpu.machine import TARGETS
from sketch.cpu.planning import make_plan
from sketch.cpu.schedule.kernel import schedule_kernel
from sketch.cpu.schedule.tuning import Schedule
from sketch.resources import resource_folder
from tests.compiler import primitives
from tests.compiler.cases import CASES, Case
from tests.compiler.test_huge_windows import SMALL

AVX512 = TARGETS["avx512"]
IN_FLOAT16 = sk.Pool2d("avg", 3, mixed_precision=False)
ALL_CASES = CASES | {
    "skipped padding": SMALL["a full correlation"],
    "float16 sums": Case((9, 11, 20), "HWC", ((IN_FLOAT16, None),), "tap by tap", "float16"),
}
GRAPHS = {name: lambda x=case: x.sketch()._graph() for name, case in ALL_CASES.items()}
# Only `jit` makes this one, once it has counted the mask.
GRAPHS["a compression"] = lambda: primitives.compress((30, 70), 999).graph
UNREADABLE = {
    "a step that changes nothing": r"[%/*] 1\b(?!\.)|[-+] 0\b(?![.x])",
    "a type whose width varies": r"\blong\b",
    "an array with only a number for a name": r"\b(constant|input|output)\d",
    "a stride with no name": r"a->\w+\[[^\]]*\* \d{3}",
}


@functools.cache
def planned(name):
    (kernel,) = make_plan(GRAPHS[name](), AVX512).kernels
    return kernel


def scheduled(name):
    return schedule_kernel(planned(name), AVX512, 2, Schedule())


@pytest.mark.parametrize("name", GRAPHS)
def test_a_schedule_is_a_frozen_value_that_fits_a_screen(name):
    schedule = scheduled(name)
    assert str(schedule) == str(scheduled(name))
    for stage in schedule.stages:
        with pytest.raises(dataclasses.FrozenInstanceError):
            stage.template = ""
        assert stage.template in str(stage)
        assert len(str(stage)) < 1000 and " at 0x" not in str(stage)


def test_the_cases_reach_every_kernel_template():
    folder = resource_folder("templates")
    texts = {path: path.read_text("utf-8") for path in folder.rglob("*.c.j2")}
    kernels = {path for path, text in texts.items() if "void $compute(" in text}
    reached = {folder / stage.template for name in GRAPHS for stage in scheduled(name).stages}
    assert reached == kernels


@pytest.mark.parametrize("name", GRAPHS)
def test_the_c_is_fit_to_read(name):
    source = generate_kernel(planned(name), AVX512, 2, Schedule()).code.source
    code = re.sub(r"(?s)/\*.*?\*/", "", source)
    for fault, pattern in UNREADABLE.items():
        assert not re.findall(f".*(?:{pattern}).*", code), fault
