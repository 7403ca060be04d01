"""Each path of the kernels against a reference, on PoCL and under Oclgrind's checks."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import sketch as sk
from benchmarks import traffic
from tests.compiler import primitives
from tests.fuzz.__main__ import OCLGRIND
from tests.fuzz.test_fuzzer import fuzz
from tests.opencl.cases import CASES
from tests.opencl.support import SMALL_GROUPS, require_driver, with_work_groups
from tests.ops.support import normal, run, run_all
from tests.scripts import REPOSITORY
from tests.simd import values

QUICK = ["pool of planes", "rows", "convolution of planes"]
slow = pytest.mark.slow
simulated = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Oclgrind")


@pytest.fixture(autouse=True)
def driver():
    require_driver()


@pytest.mark.parametrize("name", [x if x in QUICK else pytest.param(x, marks=slow) for x in CASES])
def test_matches_the_reference(name):
    case = CASES[name]
    case.check(case.compiled()(*case.arrays))


@slow
@pytest.mark.parametrize("name", [*QUICK, "columns in parts", "long product", "chained borders"])
def test_neither_work_groups_nor_long_indices_change_a_bit(name, monkeypatch):
    case = CASES[name]
    expected = case.compiled()(*case.arrays)
    monkeypatch.setattr("sketch.opencl.code.LONG_INDEX", 0)
    workload = case.compiled()
    assert "-DINDEX=long" in workload.source
    assert with_work_groups(workload, SMALL_GROUPS)(*case.arrays).tobytes() == expected.tobytes()


@slow
@pytest.mark.parametrize("name", [*primitives.SMALL, *primitives.LARGE])
def test_scatters_and_ranks_mean_what_the_interpreter_says(name):
    case = (primitives.SMALL | primitives.LARGE)[name]
    workload = case.compiled("opencl")
    case.check(workload(*case.arrays))
    case.check(with_work_groups(workload, SMALL_GROUPS)(*case.arrays))


@pytest.mark.parametrize("name", primitives.ONLY_FOR_CPUS)
def test_what_needs_a_whole_array_is_refused_by_name(name):
    with pytest.raises(sk.ValidationError, match=r"^step: .* compile for a CPU"):
        primitives.ONLY_FOR_CPUS[name].compiled("opencl")


@slow
def test_a_long_product_with_many_results_does_not_drift():
    x, y = np.full((130, 40_000), 0.7, "f4"), np.full((40_000, 130), 1.1, "f4")
    exact = 40_000 * float(x[0, 0]) * float(y[0, 0])
    np.testing.assert_allclose(run(np.matmul, x, y, target="opencl"), exact, rtol=2e-5)


@slow
def test_positions_past_32_bits():
    x = normal((70_000,))
    result = run(lambda x: np.broadcast_to(x, (70_000, 70_000))[-3:].max(1), x, target="opencl")
    assert result.tolist() == [x.max()] * 3
    ones = np.ones(70_000, "uint8")
    assert run(lambda x: (x[:, None] & x).sum(), ones, target="opencl") == 70_000**2


# From the OpenCL C specification. Sigmoid is an exponential, a sum and a quotient.
ULP_BOUNDS = {"cbrt": 2, "log1p": 2, "tan": 5, "tanh": 5, "arctan": 5, "arctanh": 5, "arctan2": 6}
ULP_BOUNDS |= {"erf": 16, "power": 16, "sigmoid": 7}


@slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_transcendentals_keep_opencls_bounds(dtype):
    # Shuffled, so that ordinary values lie beside zeros, infinities and huge ones.
    x, y = np.random.default_rng(0).permutation(values.operands(np.dtype(dtype)), axis=1)
    functions = values.TRANSCENDENTALS | values.BINARY

    def operands(name, *both):
        return both[: 1 + (name in values.BINARY)]

    def every_one(*both):
        return [getattr(sk, name)(*operands(name, *both)) for name in functions]

    for name, actual in zip(functions, run_all(every_one, x, y, target="opencl"), strict=True):
        with np.errstate(all="ignore"):
            exact = functions[name](*map(values.widened, operands(name, x, y)))
        worst = values.ulp_errors(actual, exact).max()
        assert worst <= values.allowed(ULP_BOUNDS.get(name, 4), x.dtype), name


@slow
def test_fuzzed_graphs():
    fuzz(8, "--target", "opencl")


def under_oclgrind(*arguments):
    """Runs Python with these arguments under Oclgrind, and returns its complaints."""
    command = ["oclgrind", "--data-races", *OCLGRIND["tight"], sys.executable]
    finished = subprocess.run(
        [*command, "-W", "ignore", *arguments], cwd=REPOSITORY, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return finished.stderr


@slow
@simulated
def test_no_race_and_no_access_out_of_bounds_on_a_small_device():
    assert under_oclgrind("-m", "tests.opencl.cases") == ""


@slow
@simulated
def test_a_missing_barrier_would_be_noticed():
    script = """
from sketch.opencl import devices
from tests.opencl.cases import CASES
whole = devices.headers() + "\\n#undef SYNCHRONIZE\\n#define SYNCHRONIZE\\n"
devices.headers = lambda: whole
CASES["shifted slices"].compiled()(*CASES["shifted slices"].arrays)
"""
    assert "data race" in under_oclgrind("-c", script)


@slow
@simulated
@pytest.mark.parametrize("label", ["poolformer/NHWC", "edges"])
def test_a_window_loads_its_input_about_once(label):
    counted = traffic.measure(next(row for row in traffic.small_rows() if row.label == label))
    assert (counted.kernels, counted.stores) == (1, 1) and 1 <= counted.loads < 1.5
