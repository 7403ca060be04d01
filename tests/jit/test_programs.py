import contextlib
import io

import numpy as np
import pytest

import sketch as sk
from tests.jit.programs import check
from tests.jit.programs.calling import on_copies
from tests.jit.programs.checking import failure
from tests.jit.programs.writer import BREAK_KINDS, Writer


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 8)) for seed in range(36)]
)
def test_a_random_function_agrees_with_plain_python(seed):
    check(seed)


@pytest.mark.parametrize("mode", ["recorded", "compiled"])
@pytest.mark.parametrize(
    "seed",
    [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 104)) for seed in range(100, 140)],
)
def test_so_does_one_whose_arrays_count_as_large(seed, mode):
    check(seed, mode)


def test_the_seeds_hold_every_kind_of_statement_and_some_hold_no_break():
    kinds = [Writer(seed).program().kinds for seed in range(60)]
    assert set().union(*kinds) == {"array_statement", *BREAK_KINDS}
    assert 5 <= kinds.count({"array_statement"}) <= 20


def faithful(function, *arguments):
    return function(*arguments)


def runs_twice(function, *arguments):
    with contextlib.suppress(Exception):
        function(*arguments)
    return function(*arguments)


def gives_arrays_for_scalars(function, *arguments):
    result = function(*arguments)
    return result and tuple(np.asarray(v) if isinstance(v, np.generic) else v for v in result)


def raises_another_error(function, *arguments):
    try:
        return function(*arguments)
    except Exception as error:
        raise RuntimeError from error


def prints_nothing(function, *arguments):
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments)


def replace_jit(monkeypatch, caller):
    def jit(function, inplace, threads):
        return lambda *arguments: caller(on_copies(function, inplace), *arguments)

    monkeypatch.setattr(sk, "jit", jit)


def test_plain_python_agrees_with_itself(monkeypatch):
    replace_jit(monkeypatch, faithful)
    for seed in range(20):
        check(seed)


@pytest.mark.parametrize(
    "caller", [runs_twice, gives_arrays_for_scalars, raises_another_error, prints_nothing]
)
def test_a_wrong_jit_is_reported_with_the_seed_and_the_source(monkeypatch, caller):
    replace_jit(monkeypatch, caller)
    seed = next(seed for seed in range(300) if failure(seed))
    assert f"seed {seed}," in failure(seed)
    assert Writer(seed).program().source.strip() in failure(seed)
