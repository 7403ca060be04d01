"""The benchmark's whole programs, unchanged and at their small sizes."""

import copy

import pytest

import sketch as sk
from benchmarks.whole.catalog import PROGRAMS
from benchmarks.whole.checking import check


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_it_gives_plain_pythons_result(program):
    arguments, jitted = program.arguments(**program.small), sk.jit(program.function)
    wanted = program.function(*copy.deepcopy(arguments))
    for _ in range(2):
        check(jitted(*arguments), wanted)
