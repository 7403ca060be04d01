"""The disk cache: reuse, damage, sharing, awkward folders and size."""

import gc
import os
import shlex
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

from sketch.cpu.machine import TARGETS
from sketch.errors import ValidationError
from sketch.native import building, cache, host
from sketch.native.compiler import find_compiler
from sketch.native.executable import Executable, kernel_unit
from sketch.resources import resource_folder
from tests.handmade import floats, output_of, reversed_plus, reverser, run_python, start_python


def compile_and_check(addend=1):
    run = Executable(reverser(addend=addend), 2)
    np.testing.assert_array_equal(run(floats()), reversed_plus(floats(), addend))
    return run


def libraries(folder):
    return set(folder.rglob("*.so"))


def test_a_kernel_is_compiled_once(folder, compilations):
    codes = [reverser(addend=addend).steps[0].code for addend in (2, 3, 2)]
    building.build([kernel_unit(code, TARGETS["generic"]) for code in codes])
    assert compilations() == 2
    for addend in 2, 3, 2:
        compile_and_check(addend)
    assert compilations() == 2


def test_the_key_covers_all_that_changes_a_library(folder, compilations, monkeypatch):
    def upgrade_compiler():
        with open(os.environ["CC"], "a") as script:
            script.write("# newer\n")

    changes = [
        lambda: None,
        upgrade_compiler,
        lambda: monkeypatch.setenv("CC", shlex.join([os.environ["CC"], "-DOTHER"])),
        lambda: monkeypatch.setattr("sketch.native.executable.C_FLAGS", ("-O1",)),
        lambda: monkeypatch.setattr(host, "_cpu_facts", lambda: {"flags": "sse2"}),
        lambda: monkeypatch.setattr(host, "_cpu_facts", lambda: {"flags": "sse2 avx"}),
        lambda: monkeypatch.setattr(building, "architecture", lambda: "another"),
    ]
    for count, change in enumerate(changes, 1):
        change()
        compile_and_check()
        assert compilations() == count


def test_numpys_list_of_features_is_no_part_of_the_key(folder, compilations, monkeypatch):
    compile_and_check()
    listed = np._core._multiarray_umath.__cpu_features__
    monkeypatch.setitem(listed, "NAMED_BY_A_LATER_RELEASE", True)
    host.cpu_features.cache_clear()
    try:
        assert "named_by_a_later_release" in host.cpu_features()
        compile_and_check()
    finally:
        host.cpu_features.cache_clear()
    assert compilations() == 1


@pytest.fixture
def edit_header(tmp_path, monkeypatch):
    """A function that adds a line to a file in a copy of the runtime, which builds then use."""
    copy = shutil.copytree(resource_folder("runtime"), tmp_path / "runtime")
    monkeypatch.setattr(building, "resource_folder", lambda _: copy)

    def forget():
        building._header.cache_clear()
        building.name_in_cache.cache_clear()

    def edit(name):
        with open(copy / name, "a") as header:
            header.write("/* edited */\n")
        forget()

    yield edit
    forget()


def test_the_key_covers_just_the_headers_that_the_compiler_reads(edit_header):
    runtime = resource_folder("runtime")
    source = '#define LANE_BITS 64\n#include "simd_generic.h"\n  # include <vector_math.h>\n'
    listing = [*find_compiler().command, f"-I{runtime}", "-E", "-x", "c", "-"]
    output = subprocess.run(listing, input=source, capture_output=True, text=True).stdout
    names = [path.name for path in runtime.glob("*.[ch]")]
    read = {name for name in names if f'/{name}"' in output}
    assert {"simd_types.h", "math_powers.h"} < read < set(names)

    def changes_the_key(name):
        before = building.name_in_cache(building.Unit(source, ()), "")
        edit_header(name)
        return building.name_in_cache(building.Unit(source, ()), "") != before

    assert set(filter(changes_the_key, names)) == read


@pytest.mark.parametrize(
    "damage",
    [
        lambda path, other: path.write_bytes(b""),
        lambda path, other: os.truncate(path, path.stat().st_size // 2),
        lambda path, other: path.write_bytes(path.read_bytes().replace(b"reverse", b"reverze")),
        lambda path, other: path.write_bytes(b"not a library" * 100),
        lambda path, other: shutil.copy(other, path),
        lambda path, other: path.chmod(0o666),
        lambda path, other: (path.unlink(), os.mkfifo(path)),
    ],
    ids=["empty", "truncated", "altered", "text", "another entry", "open to others", "pipe"],
)
def test_damaged_entries_are_rebuilt(folder, compilations, damage):
    compile_and_check(2)
    before = libraries(folder)
    loaded = compile_and_check(3)
    (entry,) = libraries(folder) - before
    damage(entry, min(before))
    np.testing.assert_array_equal(loaded(floats()), reversed_plus(floats(), 3))
    del loaded
    gc.collect()
    compile_and_check(3)
    compile_and_check(3)
    assert compilations() == 3


def test_another_users_cache_is_neither_read_nor_written(folder, compilations, monkeypatch):
    compile_and_check(2)
    stranger = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: stranger)
    with pytest.warns(RuntimeWarning, match="another user.*SKETCH_CACHE_DIR"):
        compile_and_check(2)
    assert compilations() == 2


def test_the_folder_is_private(folder):
    before = os.umask(0)
    try:
        compile_and_check()
        (folder / "builds").chmod(0o777)
        compile_and_check(2)
        cache.write_record("key", b"data")
    finally:
        os.umask(before)
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_many_processes_on_a_cold_cache(folder):
    script = "for addend in 1, 2: check(Executable(reverser(addend=addend), 2), addend)"
    processes = [start_python(script) for _ in range(6)]
    assert [output_of(process) for process in processes] == [""] * 6
    suffixes = [path.suffix for path in (folder / "builds").iterdir()]
    assert [suffix for suffix in suffixes if suffix != ".accepted"] == [".so"] * 3


def test_awkward_paths(tmp_path):
    awkward = tmp_path / "a b 'c' \"d\" $e; %s é 图"
    awkward.mkdir()
    script = "check(Executable(reverser(), 2))"
    assert run_python(script, SKETCH_CACHE_DIR=awkward / "cache", TMPDIR=awkward) == ""
    assert len(libraries(awkward / "cache")) == 2
    assert os.listdir(awkward) == ["cache"]


def test_a_folder_that_cannot_be_made_is_done_without(folder):
    folder.write_text("a file")
    with pytest.warns(RuntimeWarning, match="SKETCH_CACHE_DIR"):
        compile_and_check()
    assert cache.cache_usage() == cache.clear_cache() == (0, 0)
    assert folder.read_text() == "a file"


@pytest.mark.parametrize(
    ("cache_options", "temporary_options", "expected"),
    [
        ("ro", "rw", "RuntimeWarning: sketch cannot save"),
        ("size=4k", "rw", "RuntimeWarning: sketch cannot save"),
        ("noexec", "rw", ""),
        ("rw", "noexec", ""),
        ("noexec", "noexec", "set TMPDIR or SKETCH_CACHE_DIR"),
        # Every compiler is tried, and zig first builds its own runtime.
        pytest.param("rw", "size=8k", "set TMPDIR", marks=pytest.mark.slow),
    ],
)
def test_restricted_file_systems(tmp_path, cache_options, temporary_options, expected):
    mounts = []
    for name, options in ("cache", cache_options), ("temporary", temporary_options):
        (tmp_path / name).mkdir()
        mounts.append(
            shlex.join(["mount", "-t", "tmpfs", "-o", options, "x", f"{tmp_path}/{name}"])
        )
    prefix = ["unshare", "-rm", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs a private mount namespace")
    script = """
        from sketch.errors import CompileError
        try:
            check(Executable(reverser(), 2))
        except CompileError as error:
            print("refused:", error)
    """
    folders = {"SKETCH_CACHE_DIR": tmp_path / "cache", "TMPDIR": tmp_path / "temporary"}
    output = run_python(script, prefix, **folders)
    assert expected in output if expected else output == ""
    assert ("refused:" in output) == ("TMPDIR" in expected)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_compile_leaves_no_entry(folder, tmp_path, wrap_compiler, interruption):
    temporary, started = tmp_path / "temporary", tmp_path / "started"
    temporary.mkdir()
    # Until `started` is removed, this compiler writes half a library and hangs.
    wrap_compiler(f"""
        if [ -n "$HANG" ]; then
            while [ "$1" != -o ]; do shift; done
            echo half > "$2"
            echo $$ >> '{started}'
            while [ -e '{started}' ]; do sleep 0.05; done
            exit 1
        fi""")
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        check(Executable(reverser(), 2))
    """
    # Finding the real compiler may have noted that it works.
    cache.clear_cache()
    process = start_python(script, TMPDIR=temporary, HANG=1)
    try:
        while not (started.exists() and started.read_text()) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(interruption)
        output = process.communicate(timeout=600)[0]
        if interruption == signal.SIGINT:
            assert "KeyboardInterrupt" in output
            assert os.listdir(temporary) == []
            with pytest.raises(ProcessLookupError):
                os.kill(int(started.read_text().split()[0]), 0)
    finally:
        started.unlink()
    assert cache.cache_usage() == (0, 0)
    compile_and_check()


def test_size_is_bounded_and_what_was_used_least_recently_goes(folder, monkeypatch):
    monkeypatch.setenv("SKETCH_CACHE_MAX_MB", "1")
    cache.write_record("tuned", b"winner")
    names = [cache.content_key(index) + ".so" for index in range(200)]
    for age, name in enumerate(names):
        cache.write_build(name, bytes(20_000))
        os.utime(folder / "builds" / name, (age, age))
        assert cache.read_build(names[0]) is not None
        assert cache.cache_usage().bytes <= 2**20
    assert cache.read_build(names[1]) is None
    assert all(cache.read_build(name) for name in names[-30:])
    assert cache.read_record("tuned") == b"winner"


def test_a_limit_of_nothing_still_runs(folder, monkeypatch):
    monkeypatch.setenv("SKETCH_CACHE_MAX_MB", "0")
    compile_and_check()
    assert cache.cache_usage() == (0, 0)


@pytest.mark.parametrize("junk", ["big", "-1", "nan", "inf"])
def test_a_bad_limit(monkeypatch, junk):
    monkeypatch.setenv("SKETCH_CACHE_MAX_MB", junk)
    with pytest.raises(ValidationError, match="SKETCH_CACHE_MAX_MB"):
        cache.cache_limit()


def test_records(folder):
    key = "../any/text \0 é"
    assert cache.read_record(key) is None
    for data in b"first", b"", b"third":
        cache.write_record(key, data)
        assert cache.read_record(key) == data
    (path,) = (folder / "records").iterdir()
    os.truncate(path, 10)
    assert cache.read_record(key) is None


def test_clearing_spares_other_files_and_loaded_workloads(folder):
    run = compile_and_check()
    cache.write_record("key", b"data")
    others = [folder / "notes.txt", folder / "builds" / "mine.so"]
    for path in others:
        path.write_text("mine")
    usage = cache.cache_usage()
    assert usage.files >= 2
    assert cache.clear_cache() == usage
    assert sorted(path for path in folder.rglob("*") if path.is_file()) == sorted(others)
    np.testing.assert_array_equal(run(floats()), reversed_plus(floats()))


def test_where_the_folder_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("SKETCH_CACHE_DIR", "~/mine")
    assert cache.cache_folder() == tmp_path / "mine"
    monkeypatch.delenv("SKETCH_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache.cache_folder() == tmp_path / "xdg" / "workload-sketch"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache.cache_folder().is_relative_to(tmp_path)
