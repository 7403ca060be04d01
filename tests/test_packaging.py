"""An installed copy carries its templates and runtime, and needs nothing from the checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.scripts import REPOSITORY
from tests.test_docs import script_of
from tests.test_precompiled import COUNT_PARSES

pytestmark = pytest.mark.slow


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *map(str, arguments)]
    subprocess.run([*command, "--quiet", "--no-deps", "--no-build-isolation"], check=True)


def assert_runs_the_readme(requirement, folder):
    site = folder / "site"
    pip("install", "--target", site, requirement)
    assert [path.name for path in site.glob("*/__init__.py")] == ["__init__.py"]
    script = f"import sys; sys.path.insert(0, {str(site)!r})\n{COUNT_PARSES}"
    script += script_of(REPOSITORY / "README.md") + "\nprint(sk.__file__)"
    done = subprocess.run(
        [sys.executable, "-I", "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0] == "0"
    assert "1 kernel" in done.stdout
    assert done.stdout.splitlines()[-1].startswith(str(site))


def test_a_wheel(tmp_path):
    pip("wheel", "--wheel-dir", tmp_path, REPOSITORY)
    (wheel,) = tmp_path.glob("workload_sketch-*.whl")
    assert_runs_the_readme(wheel, tmp_path)


@pytest.mark.skipif(
    not (shutil.which("git") and (REPOSITORY / ".git").exists()), reason="needs a git checkout"
)
def test_a_git_url(tmp_path):
    assert_runs_the_readme(f"git+{REPOSITORY.as_uri()}", tmp_path)
