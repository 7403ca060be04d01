"""Seeded samples of the comparisons with SciPy. Each module's command line runs more."""

import inspect

import pytest
import scipy.ndimage

import sketch as sk
from sketch.imaging import functions
from tests.fuzz.machine import runnable_targets
from tests.ndimage import calls, mixed, programs, recorded, time_steps
from tests.seeds import batches, sample

ROUND = len(calls.NAMES)


def target_for(turn):
    targets = [None, *runnable_targets()]
    return targets[turn % len(targets)]


@pytest.mark.parametrize("name", functions.__all__)
def test_the_signature_is_scipys(name):
    def outline(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    assert outline(getattr(sk.ndimage, name)) == outline(getattr(scipy.ndimage, name))


@sample([range(ROUND)], slow=batches(ROUND, 9 * ROUND, ROUND))
def test_a_random_call_of_every_function(seeds):
    calls.tester.run(seeds, target=target_for(seeds[0] // ROUND))


@sample(range(3), slow=range(3, 60))
def test_a_random_program(seeds):
    programs.tester.run(seeds, target=target_for(seeds))


@sample(range(6), slow=range(6, 100))
def test_a_random_time_step(seeds):
    time_steps.tester.run(seeds, target=target_for(seeds))


@sample([range(100)], slow=batches(100, 2000, 100))
def test_pipelines_of_mixed_types_are_planned(seeds):
    mixed.tester.run(seeds)


@sample([0], slow=range(1, 24))
def test_a_random_program_of_mixed_types(seeds):
    mixed.tester.run(seeds, target=target_for(seeds), run=True)


@pytest.mark.slow
def test_the_calls_of_scipys_own_tests():
    verdicts = list(map(recorded.verdict, recorded.sample(recorded.record(), 300)))
    assert not [text for kind, text in verdicts if kind == "wrong"]
    assert sum(kind == "right" for kind, _ in verdicts) >= 0.9 * len(verdicts)
