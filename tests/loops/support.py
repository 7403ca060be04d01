"""Small loops that several tests share."""

import contextlib
import signal

import numpy as np

import sketch as sk
from sketch.loops import read_part, repeat, write_part


def looped(function, turns, operands, sources, kept=None):
    """A sketch of one loop. An array among `operands` is a constant, and a form is an input."""
    outer, body = sk.WorkloadSketch(), sk.WorkloadSketch()
    given = [outer.constant(x) if isinstance(x, np.ndarray) else outer.input(*x) for x in operands]
    pairs = zip(given, sources, strict=True)
    for output in function(*(body.input(x.shape[s == "rows" :], x.dtype) for x, s in pairs)):
        body.output(output)
    results = repeat(outer, body, turns, given, sources)
    for at in range(len(results)) if kept is None else kept:
        outer.output(results[at])
    return outer


def counting(turns):
    """It adds `turns` to five numbers."""
    return looped(lambda x: [x + 1], turns, [((5,), "float64")], [0])


def recorded_wave(turns=7):
    """A rotation, a table of numbers, and a column that is read and written as a row."""

    def turn(old, u, history, k, dt):
        new = 2 * u - old + dt * u[::-1]
        return u, new, write_part(history, read_part(new, [0, k], (6, 1)).reshape(1, 6), [k, 0])

    grid, tables = ((6, 9), "float64"), [np.arange(turns), np.linspace(0, 1, turns)]
    operands = [grid, grid, ((turns, 6), "float64"), *tables]
    return looped(turn, turns, operands, [0, 1, 2, "rows", "rows"])


def wave_in_numpy(old, u, history):
    history = history.copy()
    for k, dt in enumerate(np.linspace(0, 1, len(history))):
        old, u = u, 2 * u - old + dt * u[::-1]
        history[k] = u[:, min(k, 8)]
    return old, u, history


def wave_arguments(turns=7):
    random = np.random.default_rng(0)
    return random.random((6, 9)), random.random((6, 9)), np.zeros((turns, 6))


def assert_wave(results, turns=7):
    for result, expected in zip(results, wave_in_numpy(*wave_arguments(turns)), strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


@contextlib.contextmanager
def alarms(handler):
    """Calls `handler` every few milliseconds, where Python handles signals."""
    before = signal.signal(signal.SIGVTALRM, lambda *_: handler())
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def raising(error, after=0):
    calls = iter(range(10**9))

    def handler():
        if next(calls) == after:
            raise error

    return handler
