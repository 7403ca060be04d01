"""Templates are parsed once, and what is kept of them is never stale, damaged or a stranger's."""

import os
import shutil
import subprocess
import sys
from importlib.util import MAGIC_NUMBER

import pytest

from sketch import resources
from tests.scripts import REPOSITORY

# Prints how many templates a first call parsed.
COUNT_PARSES = """
import jinja2, numpy as np
parsed, parse = [], jinja2.parser.Parser.parse
jinja2.parser.Parser.parse = lambda parser: parsed.append(parser.name) or parse(parser)
import sketch as sk
assert sk.jit(sk.Pool1d("max", 2), layout="W")(np.arange(6.0)).tolist() == [1, 3, 5]
print(len(parsed))
"""


@pytest.fixture
def checkout(tmp_path):
    """A copy of the product that has never run."""
    for name in "sketch", "templates", "runtime":
        unwanted = shutil.ignore_patterns("precompiled", "__pycache__")
        shutil.copytree(REPOSITORY / name, tmp_path / name, ignore=unwanted)
    return tmp_path


def start(checkout, script):
    environment = os.environ | {"PYTHONPATH": str(checkout), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-W", "error", "-c", script]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=checkout, env=environment, text=True, **pipes)


def run(checkout, script):
    return start(checkout, script).communicate()[0].strip()


def test_only_the_first_processes_parse(checkout):
    first = [start(checkout, COUNT_PARSES) for _ in range(3)]
    assert max(int(process.communicate()[0]) for process in first) > 0
    assert run(checkout, COUNT_PARSES) == "0"
    assert {path.suffix for path in checkout.glob("sketch/precompiled/**/*.*")} == {".code"}


def test_whatever_changes_a_templates_code_is_noticed(checkout):
    def rendered(prelude=""):
        script = "from sketch.emit.rendering import render; print(repr(render('t.j2', x=1)))"
        return run(checkout, prelude + script)

    def edit(path, old, new):
        before = path.stat()
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    template, emit = checkout / "templates/t.j2", checkout / "sketch/emit"
    template.write_text("a{{ x }}\n")
    assert rendered() == r"'a1\n'"
    edit(template, "a", "b")
    assert rendered() == r"'b1\n'"
    edit(emit / "rendering.py", "keep_trailing_newline=True", "keep_trailing_newline=False")
    assert rendered() == "'b1'"

    (emit / "extra.py").write_text(
        "import jinja2.ext\n"
        "class Extra(jinja2.ext.Extension):\n"
        "    def preprocess(self, source, *_): return 'old' + source\n"
    )
    with (emit / "rendering.py").open("a") as module:
        module.write("ENVIRONMENT.add_extension('sketch.emit.extra.Extra')\n")
    assert rendered() == "'oldb1'"
    edit(emit / "extra.py", "old", "new")
    assert rendered() == "'newb1'"

    another_jinja = (
        "import jinja2; jinja2.__version__ = '9'\n"
        "jinja2.Environment._tokenize = lambda self, *_: self.lexer.tokenize('nine')\n"
    )
    assert rendered(another_jinja) == "'nine'"


def test_a_traceback_shows_the_templates_line_after_a_move(checkout, tmp_path_factory):
    (checkout / "templates/t.j2").write_text("fine\n{{ missing }}\n")
    script = "from sketch.emit.rendering import render; render('t.j2')"
    run(checkout, script)
    moved = shutil.copytree(checkout, tmp_path_factory.mktemp("moved") / "copy")
    assert f'{moved / "templates/t.j2"}", line 2' in run(moved, script)


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "PRECOMPILED", tmp_path / "precompiled")
    return tmp_path / "precompiled" / "name.code"


def generates():
    """Whether it had to generate the code, which must be right either way."""
    calls, names = [], {}
    exec(resources.precompiled("name", "key", lambda: calls.append(1) or "x = 'é1'"), names)
    assert names["x"] == "é1"
    return bool(calls)


def give_away(path):
    if os.geteuid():
        pytest.skip("needs root")
    os.chown(path, os.stat(resources.__file__).st_uid + 1, -1)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: os.truncate(path, path.stat().st_size // 2),
        lambda path: path.write_bytes(path.read_bytes().replace(b"1", b"2")),
        lambda path: resources.precompiled("name", "another key", lambda: "x = 2"),
        lambda path: path.chmod(0o646),
        give_away,
        lambda path: (path.unlink(), os.mkfifo(path)),
    ],
    ids=["empty", "truncated", "altered", "stale", "open to others", "a stranger's", "pipe"],
)
def test_a_bad_entry_is_made_again(entry, damage):
    assert [generates(), generates()] == [True, False]
    damage(entry)
    assert [generates(), generates()] == [True, False]


def test_another_pythons_bytecode_is_not_run(entry):
    other = bytes([MAGIC_NUMBER[0] ^ 1]) + MAGIC_NUMBER[1:]
    entry.parent.mkdir()
    resources.replace_file(entry, *resources.with_digest("key", "x = 'é1'\0".encode() + other))
    assert not generates()


def test_a_folder_that_cannot_be_written_is_done_without(entry):
    entry.parent.write_text("a file")
    assert [generates(), generates()] == [True, True]
