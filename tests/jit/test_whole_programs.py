"""The benchmark's whole programs at their small sizes, with their peers and their summary."""

import copy
import importlib.util

import pytest

import sketch as sk
from benchmarks.whole import reporting, sets
from benchmarks.whole.checking import check
from benchmarks.whole.measuring import PEERS, Timing, installed, measure
from benchmarks.whole.stencil import programs as stencils

PACKAGES = {sets.PACKAGES[name]: sets.programs(name) for name in sets.present()}
PACKAGES["benchmarks.whole.stencil"] = stencils.PROGRAMS
PROGRAMS = [program for programs in PACKAGES.values() for program in programs]
PEER_VERSIONS = [
    pytest.param(package, program, peer, id=f"{program.name}-{peer}")
    for package, programs in PACKAGES.items()
    for program in programs
    for peer in (["numba"] if programs is stencils.PROGRAMS else PEERS)
    if program.is_array_program
]


@pytest.mark.slow
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)
def test_it_gives_plain_pythons_result(program):
    arguments, jitted = program.arguments(**program.small), sk.jit(program.function)
    wanted = program.function(*copy.deepcopy(arguments))
    for _ in range(2):
        check(jitted(*arguments), wanted)


@pytest.mark.slow
@pytest.mark.parametrize(("package", "program", "peer"), PEER_VERSIONS)
def test_a_peer_gives_numpys_result(package, program, peer):
    """The runner checks every call, in processes that keep the peers' threads out of this one."""
    if not importlib.util.find_spec(peer):
        pytest.skip(f"{peer} is not installed")
    assert measure(program, program.small, package, [peer])[peer]


def test_a_peer_that_is_not_installed_is_skipped_with_a_line(monkeypatch, capsys):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "jax")
    assert installed(["jit", "jax", "numba"]) == ["jit", "numba"]
    assert "jax, which is not installed" in capsys.readouterr().out


def test_the_summary_sets_jit_against_numpy_and_the_faster_peer():
    def timings(numpys, first, later, **peers):
        others = {peer: seconds and Timing(9, seconds) for peer, seconds in peers.items()}
        return {"numpy": Timing(numpys, numpys), "jit": Timing(first, later), **others}

    results = {
        "long": timings(8, 2, 1, jax=2, numba=3),
        "short": timings(1, 4.5, 0.5, jax=5, numba=4),
        "scalar": timings(6, 6, 12),
        "broken": timings(2, 1, 0.5, jax=1, numba=None),
    }
    assert reporting.summary(results, ["long", "short", "broken"], ["jit", *PEERS]) == [
        "Failed, and left out of the figures that need them: broken",
        "First calls over twice NumPy's time plus 2 s: short",
        "First calls against NumPy, where it takes over 5 s: 2.00x in geometric mean over 2",
        "Lowest later call against NumPy: 0.50x, in scalar",
        "Later calls against NumPy: 2.38x in geometric mean over 4",
        "Later calls of array programs against NumPy: 4.00x in geometric mean over 3",
        "Later calls of array programs against the faster peer: 4.00x in geometric mean over 2",
    ]
