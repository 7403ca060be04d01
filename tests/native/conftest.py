import shlex
import shutil

import pytest

from sketch.native.compiler import find_compiler
from sketch.native.executable import Executable
from tests.handmade import reverser


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache."""
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def wrap_compiler(tmp_path, monkeypatch):
    """Sets CC to a script that runs some lines of shell and then the real compiler."""
    real = shlex.join(find_compiler().command)

    def wrap(lines):
        script = tmp_path / "wrapped cc"
        script.write_text(f'#!{shutil.which("sh")}\n{lines}\nexec {real} "$@"\n')
        script.chmod(0o700)
        monkeypatch.setenv("CC", str(script))
        return script

    return wrap


@pytest.fixture
def compilations(tmp_path, wrap_compiler):
    """A function that counts the runs of the compiler so far."""
    Executable(reverser(), 1)  # Loads the runtime, which is then never counted.
    log = tmp_path / "compilations"
    log.touch()
    wrap_compiler(f"echo >> {shlex.quote(str(log))}")
    return lambda: len(log.read_text())
