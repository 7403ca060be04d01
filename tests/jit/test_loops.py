"""Loops in jit functions: folded, skipped, run turn by turn, or left to NumPy."""

import functools
import io
import pickle
import re
import sys
import time
import tracemalloc

import numpy as np
import pytest

import sketch as sk
from sketch.tracing.looping import progress, visits
from sketch.tracing.tape.stream import Stream
from tests.jit import random_loops
from tests.jit.support import assert_like_python, assert_same, counting
from tests.loops.support import alarms, raising
from tests.native.shipped import make
from tests.seeds import batches, sample

SERIES = np.random.default_rng(0).standard_normal(300)
PLATE = np.random.default_rng(1).random((400, 400))


def relax(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u


def driven(u, forcing):
    totals = np.zeros(len(forcing))
    for turn, force in enumerate(forcing):
        u = 0.5 * u + force * (turn * 0.125)
        totals[turn] = u.max()
    return u, totals


def nested(u, steps):
    for _ in range(steps):
        for _ in range(40):
            u = 0.5 * (u + np.roll(u, 1))
        u = u * 1.25 - 0.125
    return u


def to_tolerance(u):
    turns, change = 0, np.inf
    while change > 1e-9:
        new = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 1)) + 0.125
        change, u, turns = np.abs(new - u).max(), new, turns + 1
    return u, turns


def substitute(lower):
    x = np.zeros_like(lower[0])
    for i in range(len(lower)):
        x[i] = (1 - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


@pytest.fixture
def on_the_tape(monkeypatch):
    """Treats every loop as one whose turns cannot be replayed."""
    monkeypatch.setattr(visits.Visit, "_can_replay", lambda _: False)


@pytest.mark.parametrize("mode", ["default", "recorded"])
@sample(range(12))
def test_random_loops_agree_with_plain_python(seeds, mode):
    random_loops.tester.run(seeds, mode=mode)


@pytest.mark.parametrize("mode", ["default", "recorded", "compiled"])
@sample(slow=batches(100, 400, 50))
def test_many_random_loops_agree_with_plain_python(seeds, mode):
    random_loops.tester.run(seeds, mode=mode)


@pytest.mark.parametrize("steps", [0, 1, 4, 5, 17, 1000, 1001])
def test_any_count_of_turns_gives_numpys_bits(steps):
    assert_like_python(lambda u: relax(u, steps), SERIES, strict=False)
    assert_like_python(lambda u: nested(u, steps % 100), SERIES)


def test_recording_and_code_do_not_grow_with_the_count(steps_recorded):
    sizes = []
    for steps in (1000, 10**9):
        del steps_recorded[:]
        workload = sk.jit(relax).workload(SERIES, steps)
        sizes.append((len(steps_recorded), re.sub(r"\d[\d,]*", "", workload.source)))
    assert sizes[0] == sizes[1]


def test_a_masked_update_is_recorded_for_a_few_turns_only(steps_recorded):
    def bounce(x):
        for _ in range(500):
            x = x - 0.01
            x[x < 0] = -x[x < 0]
        return x

    assert_like_python(bounce, SERIES)
    assert len(steps_recorded) < 50


def test_numbers_and_places_that_change_each_turn_are_tables():
    jitted, runs = counting(driven)
    for _ in range(2):
        assert_same(jitted(SERIES, SERIES), driven(SERIES, SERIES))
    assert len(runs) == 1
    assert max(each.runs for each in jitted.workload(SERIES, SERIES).kernels) >= 298


def test_nested_loops_stay_nested():
    kernels = sk.jit(nested).workload(SERIES, 1000).kernels
    assert max(each.runs for each in kernels) == 40_000
    assert len(kernels) <= 3


def test_a_loop_to_a_tolerance_is_one_call_a_turn(compiles, on_the_tape):
    jitted = sk.jit(to_tolerance)
    assert_same(jitted(PLATE), wanted := to_tolerance(PLATE))
    assert len(compiles) == 1
    (times,) = re.findall(r"kernels? +(\d+) .*until: bool needs a value", jitted.explain(PLATE))
    assert wanted[1] - 3 <= int(times) <= wanted[1]


def test_a_scalar_that_a_waiting_step_reads_costs_no_second_break(monkeypatch, on_the_tape):
    stretches, run = [], Stream.run
    monkeypatch.setattr(Stream, "run", lambda *given: stretches.append(None) or run(*given))

    def advance(u, remaining):
        while remaining > 0:
            dt = min(0.25 / np.abs(u).max(), remaining)
            u = u + dt * (np.roll(u, 1, 0) - u)
            remaining -= dt
        return u

    jitted = sk.jit(advance)
    assert_same(jitted(PLATE, 8.0), advance(PLATE, 8.0))
    del stretches[:]
    jitted(PLATE, 8.0)
    assert 25 < len(stretches) <= 34


@pytest.mark.parametrize("writes", [False, True])
def test_a_selection_from_an_input_has_kernels_only_for_its_mask(writes):
    def ring_totals(data, radius):
        totals = []
        for ring in range(20):
            if writes:
                data += 1
            totals.append(data[(ring / 20 <= radius) & (radius < (ring + 1) / 20)].cumsum()[-1])
        return totals, data

    jitted = sk.jit(ring_totals)
    assert_same(jitted(PLATE.T, PLATE), ring_totals(PLATE.T.copy(), PLATE))
    assert ("writes: bool[400, 400] output0\n" in jitted.explain(PLATE.T, PLATE)) != writes


def test_slices_that_change_each_turn_compile_nothing(compiles):
    for rows in (20, 200):
        lower = np.tri(rows) + np.eye(rows)
        np.testing.assert_allclose(sk.jit(substitute)(lower), substitute(lower), rtol=1e-12)
    assert not compiles


def test_a_loop_over_elements_is_left_to_numpy_and_then_the_function_is_too(compiles):
    def running_maximum(x):
        best, found = x[0], x.copy()
        for i in range(len(x)):
            if x[i] > best:
                best = x[i]
            found[i] = best
        return found

    (jitted, runs), x = counting(running_maximum), np.tile(SERIES, 20)
    for _ in range(3):
        assert_same(jitted(x), np.maximum.accumulate(x))
    assert (len(runs), len(compiles)) == (1, 0)
    report = jitted.explain(x)
    assert "the loop's steps are too small" in report
    assert "later calls like it are the function itself" in report


def test_a_kernel_that_saves_less_than_the_tape_costs_is_not_compiled(compiles):
    def smoothed_and_normalised(x):
        found = np.zeros(x.shape)
        for i in range(1, 15):
            for j in range(1, 15):
                found[:, i, j] = np.sum(x[:, i - 1 : i + 2, j - 1 : j + 2], axis=(1, 2))
        return np.maximum((found - found.mean(axis=0)) / np.sqrt(found.std(axis=0) + 1), 0) + x

    def twice(x):
        return smoothed_and_normalised(smoothed_and_normalised(x))

    (jitted, runs), x = counting(twice), np.resize(SERIES, (8, 16, 16, 16))
    for _ in range(3):
        assert_same(jitted(x), twice(x))
    assert (len(runs), len(compiles)) == (1, 0)


def test_in_place_the_function_itself_leaves_the_arrays_as_they_were_if_it_raises():
    def accumulate(x, steps):
        for i in range(1, len(x)):
            if x[i - 1] < 1e9:
                x[i] += x[i - 1] + steps[int(x[0])]
        return x

    (jitted, runs), steps = counting(accumulate, inplace=True), np.ones(2)
    for _ in range(3):
        x = np.zeros(3000)
        assert jitted(x, steps) is x
        assert_same(x, np.arange(3000.0))
    assert len(runs) == 1
    x = np.zeros(3000)
    x[-1], steps = np.inf, np.array([-np.inf, 0])
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        jitted(x, steps)
    assert not x[:-1].any()


def test_a_loop_that_is_left_to_numpy_does_not_write_the_callers_array():
    def smooth(x):
        while x[1:].max() - x[:-1].min() > 0.5:
            for i in range(1, len(x)):
                x[i] = x[i - 1] = 0.5 * (x[i] + x[i - 1])
        return x

    assert_like_python(smooth, SERIES[:30], strict=False)


def test_memory_does_not_grow_with_the_turns(on_the_tape):
    def function(x, turns):
        total, state = np.zeros_like(x), x.copy()
        while state[0] < turns:
            state[:-1] += 1
            total = total + state
        return total

    jitted, x, peaks = sk.jit(function), np.zeros(250_000), []
    jitted(x, 30)
    for turns in (30, 300):
        tracemalloc.start()
        assert jitted(x, turns)[0] == turns * (turns + 1) / 2
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 2 * x.nbytes


def test_a_loop_whose_turns_end_in_an_einsum_is_compiled():
    def attract(x):
        energies = []
        for _ in range(30):
            offsets = x[None] - x[:, None]
            x = x + 1e-3 * np.einsum("ij,ijk->ik", 1 / (1 + (offsets**2).sum(2)), offsets)
            energies.append(float((x * x).sum()))
        return x, energies

    jitted, x = sk.jit(attract), PLATE[:, :3].copy()
    for got, wanted in zip(jitted(x), attract(x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-12)
    assert re.search(r"kernels? +2\d ", jitted.explain(x))


def test_the_cache_and_the_threads_change_no_bit():
    def function(u):
        for _ in range(40):
            u = np.sin(u) * 1.5 + 0.125
            if u.mean() > 1e9:
                break
        return u, u.sum()

    jitted = sk.jit(function, threads=1)
    first = jitted(PLATE)
    assert_same([jitted(PLATE), sk.jit(function, threads=3)(PLATE)], [first, first])


def test_a_loop_is_pickled_and_exported_as_a_loop(tmp_path):
    jitted, wanted = sk.jit(relax), relax(SERIES.copy(), 5000)
    workload = jitted.workload(SERIES, 5000)
    stored = pickle.dumps(workload)
    assert len(stored) < 50_000
    assert_same(pickle.loads(stored)(SERIES), wanted)
    assert_same(pickle.loads(pickle.dumps(jitted))(SERIES, 5000), wanted)
    workload.export_c(tmp_path)
    assert re.search(r"for \(.*< (5000|2500)", (tmp_path / "workload.c").read_text())
    make(tmp_path)


def test_a_loop_runs_on_dask_arrays():
    array = pytest.importorskip("dask.array")

    def decay(u):
        for _ in range(40):
            u = u * 0.75 + 0.125
        return u + np.roll(u, 1)

    assert_same(sk.dask.apply(decay, array.from_array(SERIES, 100)).compute(), decay(SERIES))


def test_a_ctrl_c_stops_a_loop_and_leaves_the_function_usable():
    jitted, u = sk.jit(relax, inplace=True), SERIES.copy()
    jitted.workload(u, 10**15)
    with alarms(raising(KeyboardInterrupt, after=2)), pytest.raises(KeyboardInterrupt):
        jitted(u, 10**15)
    assert_same(u, SERIES)
    assert_same(jitted(u, 100), relax(SERIES.copy(), 100))


@pytest.mark.parametrize("size", [100, 1 << 18])
def test_a_handler_gets_a_ctrl_c_inside_the_loop_with_its_variables_in_step(size, monkeypatch):
    def until_stopped(u, steps):
        turn = 0
        try:
            for turn in range(steps):  # noqa: B007
                u = (u + 3) - 2
                # A small array's loop is then left to NumPy.
                if size == 100 and u[0] < 0:
                    break
        except BaseException:
            return u, turn
        return u, None

    monkeypatch.setattr(visits, "MOST_WORK_AHEAD", 1 << 27)
    jitted, u = sk.jit(until_stopped), np.zeros(size)
    assert jitted(u, 2000)[0][0] == 2000
    jitted._bypass.known.clear()
    with alarms(raising(KeyboardInterrupt, after=5)):
        u, turn = jitted(u, 10**12)
    assert 0 < u.min() == u.max() < 10**9
    assert turn is not None


def test_an_effect_does_not_run_ahead_of_a_long_loop():
    saved = {}

    def function(u, steps):
        for _ in range(steps):
            u = u + 1
        saved["u"] = u

    jitted = sk.jit(function)
    jitted(SERIES, 10**6)
    saved.clear()
    with alarms(raising(KeyboardInterrupt, after=5)), pytest.raises(KeyboardInterrupt):
        jitted(SERIES, 10**15)
    assert not saved


def test_an_array_keeps_its_identity_through_a_loop_that_is_left_to_numpy():
    def function(x):
        state = {"u": x * 2}
        current, get = state["u"], functools.partial(np.take, state["u"])
        for i in range(len(x)):
            if current[i] > 1:
                current[i] = get(i)
        return current is state["u"]

    assert sk.jit(function)(np.tile(SERIES, 4)) is True


def _history(x):
    peaks = []
    for _ in range(600):
        x = x * 0.99 + 1
        peaks.append(x.max())
    return peaks


def _rotation(x):
    a, b, c = x, x + 1, x + 2
    for turn in range(400):
        a = b * 0.5 + a * 0.25 + turn
        c, b, a = b, a, c
    return a, b, c


@pytest.mark.parametrize(
    "function",
    [
        _history,
        _rotation,
        lambda x: [(x * turn).max() for turn in range(300)],
        lambda x: sum(x * turn for turn in range(2000)),
    ],
)
def test_turns_that_do_not_fold_are_not_compiled_one_by_one(function):
    x = np.tile(SERIES, 10)
    jitted = sk.jit(function)
    assert_same(jitted(x), function(x))
    assert sum(len(each.workload.kernels) for each in jitted._entries.graphs._kept) <= 4


@pytest.mark.parametrize("step", [lambda u: u * 0.99, np.tanh])
def test_a_small_loop_with_new_numbers_goes_to_numpy_only_where_no_bit_changes(step):
    def function(u, rate):
        for turn in range(1000):
            u = step(u) + rate * turn
        return u

    jitted, runs = counting(function)
    results = [jitted(SERIES, rate) for rate in (1e-4, 2e-4, 3e-4, 4e-4)]
    assert len(runs) == (4 if step is np.tanh else 2)
    assert_same(results[-1], sk.jit(function)(SERIES, 4e-4))


@pytest.mark.parametrize("prints", [False, True])
def test_a_first_call_shows_its_progress_unless_it_prints(prints, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True

    def function(x):
        for turn in range(4):
            x = x + 1
            if prints and not turn:
                print("starting")
            time.sleep(0.03)
        return x

    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "RUN_DELAY_SECONDS", 0.03 if prints else 0)
    monkeypatch.setattr(progress, "TICK_SECONDS", 0.03 if prints else 0.005)
    jitted = sk.jit(function)
    jitted(SERIES)
    shown = stream.getvalue()
    assert bool(re.search(r"function \[#+-*\] [234]/4", shown)) != prints
    assert not shown or shown.endswith(" \r")
    jitted(SERIES)
    assert stream.getvalue() == shown
