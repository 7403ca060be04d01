"""Calls that pass a new float each time."""

import math

import numpy as np
import pytest

import sketch as sk
from tests.jit.support import assert_same, counting

X = np.linspace(-2, 3, 40)
RATES = [0.3, 0.7, 0.11, 0.23, 1.9, -0.6, 0.45]
ODD_RATES = [0.0, -0.0, 1.0, 2.0, 0.5, 4.0, 1025.0, 1027.0, math.inf, math.nan, 1e300, 5e-324]


def _scaled(x, by):
    return by * x


def diffuse(x, dt):
    for _ in range(50):
        x = x + 0.25 * dt * (np.roll(x, 1) - x)
    return x


def fill(x, dt):
    y = x.copy()
    y[3:9] = dt
    y *= -dt
    return y


def with_another_sign(x, dt):
    return x * dt if dt > 0.2 else x * -dt


def by_its_type(x, dt):
    return x * (abs(dt) if isinstance(dt, float) and dt < 0 else dt)


def by_its_exact_type(x, dt):
    return x * (abs(dt) if type(dt) is float and dt < 0 else dt)


def with_a_handler(x, dt):
    try:
        return x * max(dt, 0.1)
    except BaseException:
        return x * dt


def dividing(x, dt):
    try:
        gain = 1 / (dt - 0.11)
    except ZeroDivisionError:
        gain = 3.0
    return x * gain


def with_a_type_error(x, dt):
    try:
        gain = dt if float.is_integer(dt) is False else 2.5
    except TypeError:
        gain = dt
    return x * gain


def counting_time(x, dt):
    t = 0.0
    for _ in range(40):
        t += dt
        x = x * 0.5 + t
    return x


ONLY_IN_STEPS = {
    "operators": lambda x, dt: (x * dt + dt) / dt - (dt - x),
    "arithmetic": lambda x, dt: x * (abs(-dt) / 3 + 2 * dt**2 + dt % 0.125),
    "numpy's scalar": lambda x, dt: np.float64(0.5) * dt * x,
    "functions": lambda x, dt: np.where(x > dt, np.maximum(x, dt), 3 * dt),
    "a helper": lambda x, dt: _scaled(x, dt) + _scaled(x, 7 * dt),
    "a loop": diffuse,
    "a store": fill,
}
OTHERWISE = {
    "a branch": with_another_sign,
    "isinstance": by_its_type,
    "type": by_its_exact_type,
    "a handler": with_a_handler,
    "an error": dividing,
    "a table": counting_time,
    "math": lambda x, dt: x * math.floor(dt),
    "min": lambda x, dt: x * min(dt, 0.1),
    "a constant": lambda x, dt: x * np.minimum(np.zeros(40), dt),
    "numpy on numbers": lambda x, dt: x * np.minimum(dt, 0.1),
    "a list": lambda x, dt: x * np.array([dt, 0.1]).min(),
    "text": lambda x, dt: x * len(f"{dt}"),
    "a key": lambda x, dt: x * {1.9: 5.0}.get(dt, 2.5),
    "truth": lambda x, dt: x * (dt or 3.5),
    "a result": lambda x, dt: (x * dt, dt + 1),
    "identity": lambda x, dt: x * (2.5 if dt is math.inf else dt),
    "id": lambda x, dt: x * (2.5 if id(dt) == id(math.inf) else dt),
    "a handled type": with_a_type_error,
    "a root": lambda x, dt: x * dt**0.5,
}


def outcome(function, *arguments, **keywords):
    with np.errstate(all="ignore"):
        try:
            return function(*arguments, **keywords)
        except (ArithmeticError, ValueError) as error:
            return type(error).__name__


@pytest.mark.parametrize("kind", [float, np.float64, np.float32])
@pytest.mark.parametrize("name", ONLY_IN_STEPS)
def test_a_float_that_reaches_only_steps_needs_no_run_of_the_function(name, kind, compiles):
    function = ONLY_IN_STEPS[name]
    jitted, runs = counting(function)
    for count, rate in enumerate(map(kind, RATES)):
        assert_same(jitted(X, rate), function(X, rate))
        if count == 2:
            del runs[:], compiles[:]
    assert not runs
    assert not compiles


@pytest.mark.parametrize("name", [*ONLY_IN_STEPS, *OTHERWISE])
def test_every_float_gives_pythons_result(name):
    function = (ONLY_IN_STEPS | OTHERWISE)[name]
    jitted = sk.jit(function)
    for rate in RATES + ODD_RATES:
        got, wanted = outcome(jitted, X, rate), outcome(function, X, rate)
        assert_same(got, wanted)
        if type(wanted) is np.ndarray and wanted.dtype.kind == "f" and name != "functions":
            is_zero = wanted == 0
            assert_same(np.signbit(got[is_zero]), np.signbit(wanted[is_zero]))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_float_that_has_not_varied_may_be_tested_and_may_then_vary(inplace):
    def step(x, floor, *, dt, gain):
        x += dt * (x * gain if floor > 0 else x - gain)
        return x

    jitted, runs = counting(step, inplace=inplace)
    for turn, (floor, gain) in enumerate([(1.5, 2.5), (-1.5, 2.5), (1.5, 6.5), (1.5, 2.5)]):
        for count, rate in enumerate(RATES):
            dt = rate + turn / 64
            got, wanted = (f(X.copy(), floor, dt=dt, gain=gain) for f in (jitted, step))
            assert_same(got, wanted)
            if count == 2:
                del runs[:]
        assert not runs


def test_what_the_function_reads_is_still_checked():
    state = {"offset": 1.5}

    def step(x, dt):
        return x * dt + state["offset"]

    jitted = sk.jit(step)
    for state["offset"] in (1.5, 2.5, 1.5):
        for dt in RATES:
            assert_same(jitted(X, dt), step(X, dt))


def test_an_effect_happens_once_in_each_call():
    log = []

    @sk.jit
    def step(x, dt):
        log.append(dt)
        return x * dt

    for dt in RATES:
        step(X, dt)
    assert log == RATES
