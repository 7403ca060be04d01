"""The product as it was at another commit, to run beside this one."""

from __future__ import annotations

import subprocess
from pathlib import Path

from benchmarks.settings import CACHE, REPOSITORY


def checkout(commit: str) -> Path:
    """A folder with only that commit's product. `python -m` run there imports that `sketch`."""
    git = ["git", "-C", str(REPOSITORY)]
    name = subprocess.check_output(
        [*git, "rev-parse", "--verify", f"{commit}^{{commit}}"], text=True
    )
    folder = CACHE / "commits" / name.strip()
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(
        [*git, "archive", folder.name, "sketch", "templates", "runtime"]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder
