"""Gives each run of the tests an empty cache of its own, unless SKETCH_TESTS_CACHE names one."""

import os
import shutil
import tempfile

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def pytest_configure(config):
    # xdist workers inherit the folder from the process that started them.
    if hasattr(config, "workerinput"):
        return
    folder = tempfile.mkdtemp(prefix="sketch-tests-")
    os.environ["SKETCH_CACHE_DIR"] = os.environ.get("SKETCH_TESTS_CACHE", folder)
    config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
