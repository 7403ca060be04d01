import contextlib
import io
import re

import numpy as np
import pytest

import sketch as sk
from tests.jit.programs import tester
from tests.jit.programs.calling import on_copies
from tests.jit.programs.writer import BREAK_KINDS, Writer
from tests.seeds import HEADING, sample


@sample(range(8), slow=range(8, 36))
def test_a_random_function_agrees_with_plain_python(seeds):
    tester.run(seeds)


@pytest.mark.parametrize("mode", ["recorded", "compiled"])
@sample(range(100, 104), slow=range(104, 140))
def test_so_does_one_whose_arrays_count_as_large(seeds, mode):
    tester.run(seeds, mode=mode)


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
    tester.run(range(20))


@pytest.mark.parametrize(
    "caller", [runs_twice, gives_arrays_for_scalars, raises_another_error, prints_nothing]
)
def test_a_wrong_jit_is_reported_with_the_seed_and_the_source(monkeypatch, capsys, caller):
    replace_jit(monkeypatch, caller)
    with pytest.raises(AssertionError) as caught:
        tester.run(range(300))
    seed = int(re.search(r"tests.jit.programs --seed (\d+)", caught.value.__notes__[-1])[1])
    assert Writer(seed).program().source.strip() in capsys.readouterr().out.split(HEADING)[-1]
