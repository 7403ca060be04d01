"""Seeded samples of the comparisons with SciPy. Each module's command line runs more."""

import inspect

import pytest
import scipy.ndimage

import sketch as sk
from tests.fuzz.machine import runnable_targets
from tests.ndimage import mixed, recorded
from tests.ndimage.calls import NAMES, check_call
from tests.ndimage.programs import check_program
from tests.ndimage.time_steps import check_steps


def slow(values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def target_for(turn):
    targets = [None, *runnable_targets()]
    return targets[turn % len(targets)]


@pytest.mark.parametrize("name", sk.ndimage.__all__)
def test_the_signature_is_scipys(name):
    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert outline(getattr(sk.ndimage, name)) == outline(getattr(scipy.ndimage, name))


@pytest.mark.parametrize("turn", [0, *slow(range(1, 9))])
def test_a_random_call_of_every_function(turn):
    for seed in range(turn * len(NAMES), (turn + 1) * len(NAMES)):
        check_call(seed, target_for(turn))


@pytest.mark.parametrize("seed", [*range(3), *slow(range(3, 60))])
def test_a_random_program(seed):
    check_program(seed, target_for(seed))


@pytest.mark.parametrize("seed", [*range(6), *slow(range(6, 100))])
def test_a_random_time_step(seed):
    check_steps(seed, target_for(seed))


@pytest.mark.parametrize("first", [0, *slow(range(100, 2000, 100))])
def test_pipelines_of_mixed_types_are_planned(first):
    for seed in range(first, first + 100):
        mixed.check_plan(seed)


@pytest.mark.parametrize("seed", [0, *slow(range(1, 24))])
def test_a_random_program_of_mixed_types(seed):
    mixed.check_results(seed, target_for(seed))


@pytest.mark.slow
def test_the_calls_of_scipys_own_tests():
    verdicts = list(map(recorded.verdict, recorded.sample(recorded.record(), 300)))
    assert not [text for kind, text in verdicts if kind == "wrong"]
    assert sum(kind == "right" for kind, _ in verdicts) >= 0.9 * len(verdicts)
