"""Loops whose turns are replayed: Python that was generated for them calls the kernels."""

import itertools
import re
import signal
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.ndimage

import sketch as sk
from sketch.tracing.replay import replayer
from tests.jit import random_loops
from tests.jit.support import assert_same
from tests.loops.support import alarms, raising
from tests.seeds import batches, sample

PLATE = np.random.default_rng(1).random((150, 150))
LINE = np.random.default_rng(2).random(8000) + 1


@pytest.fixture
def replayed(monkeypatch):
    """The counts of the turns that were replayed in a row."""
    counts, replay = [], replayer.Replayer.replay
    monkeypatch.setattr(
        replayer.Replayer, "replay", lambda *given: counts.append(replay(*given)) or counts[-1]
    )
    return counts


@pytest.fixture
def launches(monkeypatch):
    calls, run = [], replayer._run
    monkeypatch.setattr(replayer, "_run", lambda *given: calls.append(None) or run(*given))
    return calls


@pytest.fixture
def eagerly():
    with random_loops.replaying():
        yield


def to_tolerance(u, tolerance):
    turns, change = 0, np.inf
    while change > tolerance:
        new = 0.495 * (np.roll(u, 1, 0) + np.roll(u, -1, 1)) + 0.125
        change, u, turns = np.abs(new - u).max(), new, turns + 1
    return u, turns, change


def adaptive(u, end):
    t, times = 0.0, []
    while t < end:
        dt = 0.5 / np.abs(u).max()
        if t + dt > end:
            dt = end - t
        u[1:] -= dt * 0.5 * (u[1:] * u[1:] - u[:-1] * u[:-1])
        t += dt
        times.append(t)
    return u, times


class Grid:
    def __init__(self, u):
        self.u, self.v, self.time = u.copy(), np.zeros_like(u), 0

    def step(self):
        self.v[1:] += 0.25 * (self.u[1:] - self.u[:-1])
        self.u[:-1] += 0.25 * (self.v[1:] - self.v[:-1])
        self.time += 1
        self.u[5, 7] += 1 / self.time

    def run(self, steps):
        peaks = []
        for step in range(steps):
            self.step()
            if step % 10 == 9:
                peaks.append(float(np.abs(self.u).max()))
        return peaks


@sample(range(8))
def test_random_replayed_loops_agree_with_plain_python(seeds):
    random_loops.tester.run(seeds, replayed=True)


@sample(slow=batches(100, 250, 30))
def test_many_random_replayed_loops_agree_with_plain_python(seeds, replayed):
    random_loops.tester.run(seeds, replayed=True)
    assert sum(replayed) > 1000


@pytest.mark.parametrize(
    ("function", "arguments"), [(to_tolerance, (PLATE, 1e-9)), (adaptive, (LINE, 900.0))]
)
def test_a_turn_with_a_break_is_one_call_and_is_not_recorded(
    function, arguments, replayed, launches, compiles, steps_recorded
):
    wanted = function(arguments[0].copy(), *arguments[1:])
    assert_same(sk.jit(function)(*arguments), wanted)
    turns = wanted[1] if function is to_tolerance else len(wanted[1])
    assert turns > 1500
    assert 0.6 * turns < sum(replayed) <= len(launches) <= sum(replayed) + 2
    assert len(steps_recorded) < 200
    assert len(compiles) == 1


def test_an_object_that_outlives_the_call_keeps_its_arrays_and_two_routes_serve(replayed):
    plain, grid = Grid(PLATE), Grid(PLATE)
    u, row = grid.u, grid.u[3]
    assert sk.jit(grid.run)(9000) == plain.run(9000)
    assert grid.u is u
    assert_same((u, grid.v, row, grid.time), (plain.u, plain.v, plain.u[3], 9000))
    assert max(replayed) > 2000


@pytest.mark.parametrize("filters", [scipy.ndimage, sk.ndimage])
def test_a_filter_is_a_step_whose_weights_are_checked(filters, eagerly, replayed, launches):
    def diffuse(u, weights):
        for turn in range(100):
            u = u + filters.correlate(u, weights, mode="wrap") / (8 + np.abs(u).max())
            if turn == 50:
                weights[1] *= 0.5
        return u

    weights = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], float)
    got = sk.jit(diffuse, inplace=True)(PLATE[:20, :30].copy(), weights.copy())
    np.testing.assert_allclose(got, diffuse(PLATE[:20, :30], weights), rtol=1e-12)
    assert 85 < sum(replayed) == len(launches)


def test_a_generator_sees_each_turn_as_soon_as_it_has_run(eagerly, replayed):
    def watched(u):
        def is_low(_):
            seen.append(u[0])
            return u[0] < 90

        seen = [float(u[0])]
        for gain in itertools.takewhile(is_low, itertools.count()):
            u += 1 + 0 * gain * u.max()
        return u, seen

    assert_same(sk.jit(watched)(LINE[:50]), watched(LINE[:50].copy()))
    assert sum(replayed) > 80


def test_a_short_loop_is_not_compiled(compiles, replayed):
    assert_same(sk.jit(adaptive)(LINE, 5.0), adaptive(LINE.copy(), 5.0))
    assert not compiles
    assert not replayed


def test_the_same_call_replays_the_same_turns_and_gives_the_same_bits(replayed):
    def cool(u, periods):
        for period in periods:
            left = 40.0
            while left > 0:
                u = u - 0.01 * np.tanh(u - period) + 1e-5 * np.sum(u * u) / u.size
                left -= min(0.5 / np.abs(u).max(), left)
        return u

    jitted, outcomes = sk.jit(cool), []
    for function in (jitted, jitted, jitted, sk.jit(cool, threads=1)):
        del replayed[:]
        outcomes.append((function(PLATE, np.linspace(1, 2, 8)).tobytes(), list(replayed)))
    assert sum(replayed) > 300
    assert outcomes == outcomes[:1] * 4
    wanted = cool(PLATE, np.linspace(1, 2, 8))
    np.testing.assert_allclose(np.frombuffer(outcomes[0][0]), wanted.ravel(), rtol=1e-12)


def test_a_turn_that_fails_its_last_check_leaves_no_trace(eagerly, replayed, capsys):
    def walk(u, table):
        rng, seen = np.random.default_rng(5), {"turns": 0}
        float(u[0])
        for turn in range(100):
            u += rng.random(u.shape)
            table[turn % 7] += u[:3]
            seen["turns"] += 1
            print(turn, end=" ")
            if u.max() > 30:
                break
        return u, table, seen["turns"], rng.random()

    wanted, printed = walk(LINE[:50].copy(), np.zeros((7, 3))), capsys.readouterr().out
    assert_same(sk.jit(walk)(LINE[:50], np.zeros((7, 3))), wanted)
    assert capsys.readouterr().out == printed
    assert sum(replayed) > 30


def test_an_error_in_a_replayed_turn_is_numpys_at_its_line(eagerly, replayed):
    def pick(u, table):
        places, turn = np.zeros(len(u), int), 0
        float(u[0])
        try:
            for turn in range(100):  # noqa: B007
                u *= 0.5
                places += 1
                u += table[places]
        except IndexError as error:
            return u, places, turn, str(error)

    assert_same(sk.jit(pick)(LINE[:50], LINE[:60]), pick(LINE[:50].copy(), LINE[:60]))
    assert sum(replayed) > 40


@pytest.mark.parametrize("alias", [lambda u: u, lambda u: u[::-1], np.copy])
def test_a_route_checks_which_arrays_share_memory(alias, eagerly):
    def mix(u):
        float(u[0])
        for other in [u.copy()] * 20 + [alias(u)] * 20:
            u *= 0.5
            u += other * 0.25
        return u

    assert_same(sk.jit(mix)(LINE[:50]), mix(LINE[:50].copy()))


def test_a_variable_that_is_only_read_after_the_loop_has_its_last_value(eagerly, replayed):
    def last(u):
        float(u[0])
        for turn, gain in enumerate(np.linspace(0.5, 0.9, 61)):
            halved = u * gain
            u = halved + 1
            if turn % 3 == 2 and turn > 30:
                snapshot = u[1:]
        return turn, gain, halved, snapshot

    assert_same(sk.jit(last)(LINE[:50]), last(LINE[:50]))
    assert sum(replayed) > 40


def test_a_number_that_starts_to_vary_is_passed_from_then_on(eagerly, replayed):
    def cool(u):
        gain = 0.5
        for turn in range(200):
            u = u * gain + float(u.max() > 9)
            if turn >= 50:
                gain *= 0.99
        return u

    assert_same(sk.jit(cool)(LINE[:50]), cool(LINE[:50]))
    assert sum(replayed) > 180


def test_a_ctrl_c_finds_variables_arrays_and_lists_in_step(replayed):
    def until_stopped(u):
        turns, seen = 0, []
        try:
            while u.max() < 2e5:
                u += 3
                u -= 2 + 0 * np.roll(u, 1, 0)
                turns += 1
                seen.append(turns)
        except KeyboardInterrupt:
            return u, turns, seen

    def stop_once_replayed():
        if replayer_is_running():
            stop()

    def replayer_is_running():
        return any(each.schedules for each in started)

    started, stop, begin = [], raising(KeyboardInterrupt, after=3), replayer.Replayer.__init__
    with pytest.MonkeyPatch.context() as patch, alarms(stop_once_replayed):
        patch.setattr(replayer.Replayer, "__init__", lambda *x: started.append(x[0]) or begin(*x))
        u, turns, seen = sk.jit(until_stopped)(np.zeros((150, 150)))
    assert u.min() == u.max() == turns == len(seen) == seen[-1] > 100


def test_a_loop_that_cannot_be_followed_goes_back_to_the_tape_and_says_why(compiles):
    def logged(u, log):
        for _ in range(400):
            u = 0.25 * (np.roll(u, 1, 0) + np.roll(u, -1, 1) + np.roll(u, 1, 1) + u)
            log.add(float(u.max()))
        return u

    jitted, plate = sk.jit(logged), np.tile(PLATE, (2, 2))
    assert_same(jitted(plate, set()), logged(plate, set()))
    report = jitted.explain(plate, set())
    assert "not replayed: it uses a set" in report
    assert int(re.findall(r"kernels? +(\d+) .*until: float needs a value", report)[0]) > 390


def test_explain_lists_the_kernels_of_replayed_turns():
    report = sk.jit(to_tolerance).explain(PLATE, 1e-9)
    (times,) = re.findall(r"test_replay.py:\S+ +\d+ kernels? +(\d+) .*a replayed turn", report)
    assert int(times) > 1000


def test_errors_that_are_asked_for_are_not_hidden(replayed):
    def grow(u):
        while u.max() > 0:
            u = u * 1.25 + np.roll(u, 1) * 0.125
        return u

    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        sk.jit(grow)(LINE)
    assert not replayed


def test_memory_does_not_grow_with_the_replayed_turns(eagerly, replayed):
    def leapfrog(u, steps):
        old = u * 0.5
        for _ in range(steps):
            old[1:] += 0.125 * u[:-1]
            old, u = u, old * 0.5 + float(u.max() > 9)
        return u

    jitted, peaks = sk.jit(leapfrog), []
    with warnings.catch_warnings(action="error"):
        for steps in (40, 40, 400):
            tracemalloc.start()
            got = jitted(PLATE, steps)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert_same(got, leapfrog(PLATE.copy(), 400))
    assert replayed[-1] > 390
    assert peaks[2] < peaks[1] + 2 * PLATE.nbytes


def _changed_index(u, turn):
    places = np.arange(3) + turn % 40
    u[places] += 1
    places += 1
    return u


def _changed_mask(u, turn):
    mask = u > 1.9
    u[mask] = 1.0
    mask |= u < 1.2
    return u * 1.03125 + mask / 64


def _written_copy_or_view(u, turn):
    part = np.ascontiguousarray(u[:: max(4 - turn // 10, 1)][:10])
    part *= 0.5
    return u + 1


def _array_as_key(u, turn, count=np.zeros((), int), table=list(range(200))):  # noqa: B006, B008
    count[...] = turn
    count += 1
    return u * 0.5 + table[count]


def _greater_list(u, turn):
    one, other = [turn, 1.0], [30, 2.0]
    max(one, other)[1] += 1
    return u * 0.5 + one[1]


@pytest.mark.parametrize(
    "step",
    [
        _changed_index,
        _changed_mask,
        _written_copy_or_view,
        _array_as_key,
        _greater_list,
        lambda u, turn: u * 0.5 + np.ones(turn + 2).sum(),
        lambda u, turn: u * 0.5 + u[np.arange(50) < 10 + turn // 20][1:].size,
        lambda u, turn: u * 0.5 + np.diff(u, turn // 30)[:2].max(),
        lambda u, turn: u * 0.5 + np.clip(u, turn / 64, [turn / 32] * 50),
    ],
)
def test_a_route_takes_nothing_for_granted_that_changes_later(step, eagerly):
    def loop(u):
        float(u[0])
        for turn in range(60):
            u = step(u, turn)
        return u

    assert_same(sk.jit(loop)(LINE[:50]), loop(LINE[:50].copy()))


@pytest.mark.parametrize(
    "items",
    [
        lambda u: zip(*[iter(range(120))] * 2, strict=True),
        lambda u: dict.fromkeys((n, 1) for n in range(60)),
        lambda u: list(enumerate(range(60))),
        enumerate,
        lambda u: enumerate(np.lib.stride_tricks.sliding_window_view(u, 1)[:, 0]),
    ],
)
def test_any_iterator_gives_each_turn_its_own_item(items, eagerly):
    def loop(u):
        float(u[0])
        for first, second in items(u):
            u += (second - first) / 64 + 0 * np.roll(u, 1)
        return u

    assert_same(sk.jit(loop)(LINE[:50]), loop(LINE[:50].copy()))


def test_a_route_that_reads_a_window_sees_what_another_has_written(eagerly):
    def loop(u):
        total, window = float(u[0]), np.lib.stride_tricks.sliding_window_view(u, 3)
        for turn in range(60):
            if turn % 2:
                u += 1 + 0 * np.roll(u, 1)
            else:
                total += (window * 2).max()
        return total

    assert_same(sk.jit(loop)(LINE[:50]), loop(LINE[:50].copy()))


def test_a_comprehension_after_the_loop_does_not_hide_its_variable(eagerly):
    def loop(u):
        float(u[0])
        for turn in range(60):
            u = u * 0.5 + turn
        return u, [turn * 2 for turn in range(3)], turn

    assert_same(sk.jit(loop)(LINE[:50]), loop(LINE[:50]))


def test_an_error_from_a_signal_handler_is_not_taken_for_a_failed_check(monkeypatch):
    def interrupted(*given):
        signal.raise_signal(signal.SIGVTALRM)

    def time_out(*_):
        raise TimeoutError

    monkeypatch.setattr(replayer, "_run", interrupted)
    before = signal.signal(signal.SIGVTALRM, time_out)
    try:
        with pytest.raises(TimeoutError):
            sk.jit(to_tolerance)(PLATE, 1e-9)
    finally:
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_an_array_keeps_the_order_of_its_axes_in_memory(order, eagerly, replayed, launches):
    def loop(u):
        float(u[0, 0, 0])
        u = u.transpose(order).copy("K")
        for _ in range(40):
            u[1:] += 0.25 * u[:-1] / u.max()
            halved = u * 0.5
        return u, halved, halved.strides

    cube = LINE[:210].reshape(5, 6, 7)
    assert_same(sk.jit(loop)(cube), loop(cube))
    assert 30 < sum(replayed) == len(launches)


def test_a_signal_handler_sees_arrays_that_are_up_to_date(monkeypatch):
    grid, seen, run = Grid(PLATE), [], replayer._run

    def signalled(*given):
        signal.raise_signal(signal.SIGVTALRM)
        return run(*given)

    def count(steps):
        for _ in range(steps):
            grid.v += 1 + 0 * (np.roll(grid.v, 1, 0) + np.roll(grid.v, 1, 1)) / grid.u.max()
            grid.time += 1

    monkeypatch.setattr(replayer, "_run", signalled)
    before = signal.signal(signal.SIGVTALRM, lambda *_: seen.append(grid.time - grid.v[0, 0]))
    try:
        sk.jit(count)(3000)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert len(seen) > 2000
    assert not any(seen)


def test_warnings_that_are_asked_for_half_way_are_given(eagerly, replayed):
    def grow(u):
        float(u[0])
        for turn in range(200):
            u = u * 1e3 + np.roll(u, 1)
            if turn == 50:
                warnings.simplefilter("error")

    with warnings.catch_warnings(), pytest.raises(RuntimeWarning, match="overflow"):
        sk.jit(grow)(LINE[:50])
    assert sum(replayed) > 40


def test_a_write_to_a_read_only_array_raises_at_its_line(eagerly):
    def loop(u):
        count = float(u[0] > 9)
        try:
            for turn in range(60):
                count += 1
                u[:] = u * 0.5
                if turn == 1:
                    u.setflags(write=False)
        except ValueError:
            return u, turn, count

    assert_same(sk.jit(loop)(LINE[:50]), loop(LINE[:50].copy()))


def test_replaying_ends_if_kernels_mostly_run_ahead_of_the_wrong_branch(replayed, launches):
    def wander(u):
        total = 0
        for turn in range(20_000):
            u = 0.25 * (np.roll(u, 1) + np.roll(u, 2) + np.roll(u, 3) + np.roll(u, 4))
            if turn >= 50:
                total += (1, 2, 3, 4, 5, 6)[int(u.max() > 0) * turn % 6]
        return u, total

    jitted = sk.jit(wander)
    assert_same(jitted(LINE[:3000]), wander(LINE[:3000]))
    assert 0 < len(launches) < 5000
    assert "no longer replayed" in jitted.explain(LINE[:3000])


def test_an_inner_loop_with_new_counts_and_numbers_is_compiled_once(replayed, compiles):
    def periods(u, limits):
        for limit in limits:
            count = int(limit * np.abs(u).max()) % 9 + 30
            dt = 0.25 / count
            for step in range(count):
                around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
                u = u + dt * (around - 4 * u) + step * dt / 64
        return u

    limits = list(range(3, 40))
    assert_same(sk.jit(periods)(PLATE, limits), periods(PLATE, limits))
    assert sum(replayed) > 1000
    assert len(compiles) == 1
