"""Finding a compiler and a target, and what happens when there is none or it fails."""

import ctypes
import importlib.util
import io
import os
import platform
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.machine import TARGETS
from sketch.errors import CompileError, ValidationError
from sketch.native import building, host, loading, progress
from sketch.native.compiler import find_compiler
from sketch.native.executable import Executable, kernel_unit
from tests.handmade import floats, kernel, one_step, reversed_plus, reverser, run_python

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="is about x86")

EVERY_TARGET = """
    import sketch as sk
    from sketch.native import host
    from sketch.native.compiler import find_compiler
    from sketch.cpu.machine import TARGETS

    x = floats((2, 9, 40, 24)).astype("float16")
    expected = np.maximum(x * 2 + 1, 0)[:, :8].reshape(2, 4, 2, 20, 2, 24).max((2, 4))
    s = sk.WorkloadSketch()
    s.output(sk.Pool2d("max", 2)(sk.relu(s.input(x.shape, x.dtype, "NHWC") * 2 + 1)))
    for name, target in TARGETS.items():
        if host.can_run(target):
            assert np.array_equal(s.compile(target=name)(x), expected), name
    assert len(set(Executable(rendezvous(3), 3)()[:, 0])) == 3
    print(find_compiler())
"""


@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_system_compilers(name):
    if not shutil.which(name):
        pytest.skip(f"needs {name}")
    assert run_python(EVERY_TARGET, CC=f"{name} -Wall -Werror").startswith(f"CC={name}")


@pytest.mark.slow
@pytest.mark.parametrize("stubs", [[], ["cc", "gcc", "clang"]])
def test_ziglang_is_used_when_there_is_no_other(tmp_path, stubs):
    pytest.importorskip("ziglang")
    for name in stubs:
        script(tmp_path / name, "exit 1")
    assert "zig cc" in run_python(EVERY_TARGET, CC=None, PATH=tmp_path)


@pytest.mark.parametrize("name", ["gcc", "clang", pytest.param("zig", marks=pytest.mark.slow)])
def test_a_kernel_can_call_the_libraries_that_it_needs(monkeypatch, name):
    if name == "zig":
        zig = Path(pytest.importorskip("ziglang").__file__).with_name("zig")
        monkeypatch.setenv("CC", shlex.join([str(zig), "cc"]))
    elif shutil.which(name):
        monkeypatch.setenv("CC", name)
    else:
        pytest.skip(f"needs {name}")
    # Wide division is in the compiler's library, memset in libc, and fmod in libm.
    source = """
        #define LANE_BITS 64
        #include "simd_generic.h"
        #include "vector_math.h"
        void calls(i64 *x) {
            x[0] = (__int128)x[0] * x[0] / x[1];
            x[1] = __builtin_fmod(x[1], 7);
            __builtin_memset(x + 3, 0, x[2]);
        }
    """
    (library,) = loading.load([building.Unit(source, ("-O2",), is_kernel=True)])
    x = np.array([2**40, 2**30, 8, -1, -1])
    library._symbols.calls(ctypes.c_void_p(x.ctypes.data))
    assert x.tolist() == [2**50, 2**30 % 7, 8, 0, -1]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="is about GNU ld")
def test_a_plain_kernel_is_linked_to_nothing(monkeypatch):
    monkeypatch.setenv("CC", "gcc")
    (contents,) = building.build([kernel_unit(reverser().steps[0].code, TARGETS["generic"])])
    assert not [name for name in (b"libc.so", b"libm.so", b"__cxa_finalize") if name in contents]


def test_compiling_where_the_system_cannot_wait_for_any_process(folder, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    run = Executable(reverser(addend=43), 1)
    np.testing.assert_array_equal(run(floats()), reversed_plus(floats(), 43))


def script(path, lines):
    path.write_text(f"#!/bin/sh\n{lines}\n")
    path.chmod(0o700)


def test_the_order_of_discovery(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    real = shlex.join(find_compiler().command)
    working = f'PATH={shlex.quote(os.environ["PATH"])} exec {real} "$@"'
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in "clang", "gcc", "cc":
        script(tmp_path / name, working)
        assert find_compiler().command == (str(tmp_path / name),)
    monkeypatch.setenv("CC", "clang -g '-DX=a b'")
    assert find_compiler().command == ("clang", "-g", "-DX=a b")


STUBS = {
    "asks for the tools": "echo 'xcode-select: note: No developer tools were found' >&2; exit 1",
    "does nothing": "exit 0",
    "only preprocesses": 'case "$*" in *-E*|*--version*) exit 0;; esac; exit 1',
}


@pytest.mark.parametrize("stub", STUBS)
def test_a_stub_does_not_hide_a_compiler_that_works(folder, tmp_path, monkeypatch, stub):
    monkeypatch.delenv("CC", raising=False)
    real = shlex.join(find_compiler().command)
    package = tmp_path / "ziglang"
    package.mkdir()
    (package / "__init__.py").touch()
    script(package / "zig", f'shift 2; PATH={shlex.quote(os.environ["PATH"])} exec {real} "$@"')
    monkeypatch.delitem(sys.modules, "ziglang", raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in "cc", "gcc", "clang":
        script(tmp_path / name, f"echo >> '{tmp_path}/runs'; {STUBS[stub]}")
    assert find_compiler().command[0] == str(package / "zig")
    np.testing.assert_array_equal(Executable(reverser(), 1)(floats()), reversed_plus(floats(), 1))
    assert len((tmp_path / "runs").read_text()) == 3

    script(package / "zig", "exit 1")
    monkeypatch.setenv("SKETCH_CACHE_DIR", str(tmp_path / "another"))
    assert f"({tmp_path / 'cc'})" in str(failure())


@pytest.mark.parametrize("stub", [None, *STUBS])
def test_a_compiler_is_tried_out_only_once_it_fails(folder, tmp_path, monkeypatch, stub):
    monkeypatch.delenv("CC", raising=False)
    best = host.resolve_target(None)
    real = shlex.join(find_compiler().command)
    working = f'PATH={shlex.quote(os.environ["PATH"])} exec {real} "$@"'
    log = f"echo \"$@\" >> '{tmp_path}/runs'"
    script(tmp_path / "cc", f"{log}; {STUBS.get(stub, working)}")
    script(tmp_path / "gcc", working)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert host.resolve_target(None) == best
    np.testing.assert_array_equal(Executable(reverser(), 1)(floats()), reversed_plus(floats(), 1))
    assert (tmp_path / "runs").read_text().count("probe.c") == (stub is not None)


def failure(program=None):
    host.resolve_target(None)
    with pytest.raises(CompileError) as caught:
        Executable(program or reverser(), 1)
    return caught.value


def test_no_compiler(folder, tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    error = failure()
    assert "install gcc or clang" in str(error)
    assert "workload-sketch[toolchain]" in str(error)
    assert "reverse" in error.source_path.read_text()


@pytest.mark.parametrize(
    "setting", ["no-such-compiler -O2", "false", "true", "cc 'open", "''", "/"]
)
def test_a_bad_cc_is_named_and_never_replaced(folder, monkeypatch, setting):
    monkeypatch.setenv("CC", setting)
    error = failure()
    assert f"CC={setting}" in str(error)
    assert error.source_path.exists()


def test_a_failure_carries_the_command_the_output_and_the_source(folder, tmp_path):
    Executable(reverser(), 1)
    code = kernel("broken", "undeclared_name++;")
    error = failure(one_step(code, {}, {"y": ((), "int8")}))
    assert error.source_path.read_text() == code.source
    assert "undeclared_name" in error.output
    assert "undeclared_name" in str(error)
    assert str(error.source_path) in error.output
    again = subprocess.run(error.command, cwd=tmp_path, capture_output=True, text=True)
    assert "undeclared_name" in again.stderr


def test_a_crash_of_the_optimiser_is_tried_again_with_less(folder, wrap_compiler):
    Executable(reverser(), 1)
    crash = "echo internal compiler error >&2; exit 1"
    wrap_compiler(f'case "$*" in *-O1|*-E*|*--version*) ;; *-O2*) {crash};; esac')
    run = Executable(reverser(addend=41), 1)
    np.testing.assert_array_equal(run(floats()), reversed_plus(floats(), 41))


def test_a_loop_that_crashes_gcc_12_still_runs():
    x = np.arange(8).reshape(8, 1)
    sketch = sk.WorkloadSketch()
    options = {"mode": "nearest", "coordinates": "align_corners", "rounding": "floor"}
    sketch.output(sk.resize(sketch.input(x.shape, x.dtype, "HW"), (16, 18), **options))
    target = "avx2" if host.can_run(TARGETS["avx2"]) else None
    expected = np.broadcast_to(np.arange(16)[:, None] * 7 // 15, (16, 18))
    np.testing.assert_array_equal(sketch.compile(target=target)(x), expected)


def test_a_compiler_that_cannot_start(folder, tmp_path, monkeypatch):
    (tmp_path / "junk").write_bytes(b"\0junk")
    (tmp_path / "junk").chmod(0o700)
    monkeypatch.setenv("CC", str(tmp_path / "junk"))
    assert "could not be started" in str(failure())


@on_x86
def test_a_compiler_for_another_machine(folder, monkeypatch):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("needs the cross compiler")
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    assert "another machine" in str(failure())


def test_address_sanitizer_in_cc(folder):
    library = subprocess.getoutput("gcc -print-file-name=libasan.so")
    if not os.path.isabs(library):
        pytest.skip("needs gcc's AddressSanitizer")
    program = """
        from sketch.errors import CompileError
        try:
            check(Executable(reverser(), 2))
        except CompileError as error:
            print(error)
    """
    setting = "gcc -fsanitize=address,undefined"
    assert "LD_PRELOAD" in run_python(program, CC=setting)
    assert run_python(program, CC=setting, LD_PRELOAD=library, ASAN_OPTIONS="detect_leaks=0") == ""


def test_targets_by_name():
    assert [host.resolve_target(name).name for name in TARGETS] == list(TARGETS)
    assert host.can_run(host.resolve_target(None))
    assert host.can_run(TARGETS["generic"])
    assert not (host.can_run(TARGETS["avx2"]) and host.can_run(TARGETS["neon"]))
    assert host.cpu_name()
    for junk in "sse", "", 3, ["avx2"]:
        with pytest.raises(ValidationError, match="unknown; use one of 'avx512'"):
            host.resolve_target(junk)


@on_x86
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_features_agree_with_the_kernels():
    listed = set(Path("/proc/cpuinfo").read_text().split())
    for feature in *TARGETS["avx512"].features, "avx512vbmi", "avx512vnni":
        assert (feature in host.cpu_features()) == (feature.replace("vnni", "_vnni") in listed)


@on_x86
def test_the_default_target_suits_the_cpu_and_the_compiler(folder, monkeypatch, wrap_compiler):
    def default_with(features):
        monkeypatch.setattr(host, "cpu_features", lambda: frozenset(features))
        return host.resolve_target(None)

    avx512 = TARGETS["avx512"].features
    assert default_with(["avx2"]).name == "generic"
    assert default_with(avx512[:-1]).name == "avx2"
    assert default_with(avx512) == TARGETS["avx512"]
    assert "-mavx512vbmi" in default_with([*avx512, "avx512vbmi"]).flags
    wrap_compiler('case "$*" in *avx512*) exit 1;; esac')
    assert default_with(avx512).name == "avx2"


@pytest.mark.parametrize(
    ("terminal", "delay", "shown"), [(True, 0, True), (True, 1e9, False), (False, 0, False)]
)
def test_the_progress_bar(folder, monkeypatch, terminal, delay, shown):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "_DELAY_SECONDS", delay)
    Executable(reverser(), 1)
    if shown:
        assert f"compiling [{'#' * 24}]" in stream.getvalue()
        assert stream.getvalue().endswith(" \r")
    else:
        assert stream.getvalue() == ""
