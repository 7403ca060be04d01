import pytest

from tests.jit.programs import check


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 8)) for seed in range(36)]
)
def test_a_random_function_agrees_with_plain_python(seed):
    check(seed)
