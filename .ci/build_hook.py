"""Fills sketch/precompiled/ for a wheel or an editable install, so that a first run is quick."""

import subprocess
import sys

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PRECOMPILE = """
import shutil
from sketch.emit.rendering import ENVIRONMENT
from sketch.resources import PRECOMPILED

shutil.rmtree(PRECOMPILED, ignore_errors=True)
import sketch.native.loading  # Declares the runner to cffi.
for name in ENVIRONMENT.list_templates(["j2"]):
    # The report has an environment of its own.
    if not name.startswith("report/"):
        ENVIRONMENT.get_template(name)
"""


class Precompile(BuildHookInterface):
    def initialize(self, version, build_data):
        script = f"import sys; sys.path.insert(0, {self.root!r})\n{PRECOMPILE}"
        subprocess.run([sys.executable, "-B", "-c", script], check=True)
