"""Runs SciPy's own tests of `ndimage` under a pytest plugin, and brings back what that found."""

import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.scripts import REPOSITORY

_FINDINGS = "SKETCH_PLUGIN_FINDINGS"


def hand_back(findings):
    """The plugin calls this when the tests have ended."""
    Path(os.environ[_FINDINGS]).write_bytes(pickle.dumps(findings))


def findings_of(plugin, suites, marks="not xslow", **environment):
    """Returns what the module named `plugin` hands back."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "findings.pickle"
        modules = [f"scipy.ndimage.tests.{name}" for name in suites]
        options = ["-q", "-p", plugin, "-p", "no:cacheprovider", "-m", marks]
        subprocess.run(
            [sys.executable, "-m", "pytest", *options, "--pyargs", *modules],
            env={**os.environ, **environment, _FINDINGS: str(path), "PYTHONPATH": str(REPOSITORY)},
            cwd=folder,
            capture_output=True,
        )
        return pickle.loads(path.read_bytes())
