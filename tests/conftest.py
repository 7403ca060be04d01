"""Gives each run of the tests an empty cache of its own, unless SKETCH_TESTS_CACHE names one."""

import gc
import os
import shutil
import tempfile
import weakref

import pytest

from tests.scripts import keep_drivers_caches_in

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_addoption(parser):
    parser.addoption(
        "--opencl", action="store_true", help="whatever names no target runs through OpenCL"
    )


def pytest_configure(config):
    # xdist workers inherit the folder from the process that started them.
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.mkdtemp(prefix="sketch-tests-")
    os.environ["SKETCH_CACHE_DIR"] = os.environ.get("SKETCH_TESTS_CACHE", folder)
    keep_drivers_caches_in(os.environ["SKETCH_CACHE_DIR"])
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(scope="session", autouse=True)
def default_target(request):
    if not request.config.getoption("opencl"):
        yield
        return
    from tests.opencl.support import opencl_by_default, require_driver

    require_driver()
    with opencl_by_default():
        yield


@pytest.fixture(scope="module", autouse=True)
def small_heap():
    """What earlier modules left alive, such as ONNX's test data, would slow every collection."""
    gc.collect()
    gc.freeze()


def pytest_generate_tests(metafunc):
    if "outputs_of" in metafunc.fixturenames:
        ways = ["interpreted", pytest.param("compiled", marks=pytest.mark.slow)]
        ways = ["compiled"] if metafunc.config.getoption("opencl") else ways
        metafunc.parametrize("outputs_of", ways, indirect=True)


@pytest.fixture
def outputs_of(request):
    """Runs a sketch for a test of what its ops lower to. Only the slow tests compile it too."""
    from tests.ops import support

    return getattr(support, request.param)


@pytest.fixture
def builds(monkeypatch, tmp_path):
    """A list that grows each time that kernels are compiled, starting from an empty cache."""
    from sketch.native import building, loading
    from sketch.targets import budget, plans

    loading.runtime()
    made, original = [], building._compile_all

    def counted(compiler, names):
        made.append(list(names))
        return original(compiler, names)

    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "empty-cache"))
    monkeypatch.setattr(loading, "_loaded", weakref.WeakValueDictionary())
    monkeypatch.setattr(plans, "_classes", weakref.WeakValueDictionary())
    monkeypatch.setattr(budget, "shared_cache", budget.WorkloadCache(256))
    monkeypatch.setattr(building, "_compile_all", counted)
    return made
