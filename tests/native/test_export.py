"""Exported C builds with make alone, and gives the Workload's results."""

import dataclasses
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import sketch as sk
from sketch.errors import SketchError, ValidationError
from sketch.shipping.export import export_c
from tests.handmade import floats, pipeline, pipeline_results, reversed_plus, reverser
from tests.native.shipped import (
    AWKWARD_NAMES,
    assert_same,
    byte_products,
    make,
    run_main,
    sample_inputs,
    small_network,
    spread_of_kernels,
)

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="needs make")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export") / "a 'new' $folder é" / "below"
    program = pipeline(names=AWKWARD_NAMES)
    assert export_c(program, str(folder), "adder") == folder
    make(folder)
    return program, folder


def test_names_stay_text_and_the_main_runs_from_anywhere(exported, tmp_path):
    program, folder = exported
    a, b = floats((8, 1024)), floats((8, 1024), 1)
    main = shutil.copy(folder / "adder", tmp_path)
    for options in [], ["-t", "1"], ["-t", "5", "-r", "3"]:
        results = run_main([main, *options], tmp_path, program, {"a": a, "b": b})
        np.testing.assert_array_equal(list(results.values()), pipeline_results(a, b))
    usage = subprocess.check_output([main, "-h"]).decode()
    assert AWKWARD_NAMES[0] in usage
    assert "é 图" in usage
    assert b"us on" in subprocess.check_output([main])


def test_the_main_refuses_bad_files(exported, tmp_path):
    for name, size in ("right", 32768), ("short", 32767), ("long", 32769):
        (tmp_path / name).write_bytes(bytes(size))
    for arguments, message in [
        ("right short y z", "exactly 32768 bytes"),
        ("long right y z", "exactly 32768 bytes"),
        ("right absent y z", "absent: No such file"),
        ("right right no/y z", "no/y: No such file"),
        ("right right y", "usage"),
        ("-t none", "whole number"),
    ]:
        command = [exported[1] / "adder", *arguments.split()]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode in (1, 2)
        assert message in result.stderr
        assert not (tmp_path / "y").exists()


def test_weights_have_a_file_of_their_own(exported):
    program, folder = exported
    assert program.constants[1].tobytes() in (folder / "adder.weights").read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="uses the linker's --wrap")
@needs("cc", "ar")
def test_two_libraries_link_together_and_allocate_nothing_while_running(tmp_path):
    for name, addend in ("one", 1), ("two", 2):
        export_c(reverser(addend=addend), tmp_path / name, name)
        make(tmp_path / name, f"lib{name}.a")
    wrapped = ["malloc", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap"]
    wrapped += ["pthread_create"]
    subprocess.run(
        [
            *(
                "cc",
                "-Wall",
                "-Werror",
                "-I.",
                __file__.replace("test_export.py", "host_program.c"),
            ),
            *("one/libone.a", "two/libtwo.a", "-pthread", "-lm"),
            *(f"-Wl,--wrap={function}" for function in wrapped),
        ],
        cwd=tmp_path,
        check=True,
    )
    assert subprocess.check_output([tmp_path / "a.out"]) == b"right\n"


def test_exporting_again_replaces_only_the_earlier_export(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    export_c(pipeline(), tmp_path, "model")
    make(tmp_path)
    export_c(reverser(), tmp_path, "model")
    make(tmp_path)
    results = run_main([tmp_path / "model"], tmp_path, reverser(), {"x": floats()})
    np.testing.assert_array_equal(results["y"], reversed_plus(floats()))
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert not list(tmp_path.rglob("*add_rows*"))


@pytest.mark.parametrize("file", ["Makefile", "model.c", "model.h", "model.weights", "model"])
def test_a_users_file_is_never_replaced(tmp_path, file):
    (tmp_path / file).write_text("mine")
    with pytest.raises(SketchError, match=f"holds {file}"):
        export_c(reverser(), tmp_path, "model")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(file, "mine")]


@pytest.mark.parametrize("name", ["", "../up", "a b", "1st", "é", "a\n", "clean", "x" * 101, None])
def test_bad_names(tmp_path, name):
    with pytest.raises(ValidationError, match="export_c: name"):
        export_c(reverser(), tmp_path / "new", name)
    assert not (tmp_path / "new").exists()


def test_bad_folders(tmp_path):
    (tmp_path / "file").touch()
    for folder in tmp_path / "file", None, "a\0b":
        with pytest.raises(SketchError, match="folder"):
            export_c(reverser(), folder, "model")


@pytest.mark.parametrize("name", ["stdio", "main"])
def test_a_program_with_no_steps_and_a_name_that_c_uses(tmp_path, name):
    export_c(dataclasses.replace(reverser((0,)), steps=()), tmp_path, name)
    make(tmp_path)
    subprocess.run([tmp_path / name], check=True)


@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param("gcc", marks=needs("gcc")),
        pytest.param("clang", marks=[needs("clang"), pytest.mark.slow]),
    ],
)
def test_a_network_gives_the_workloads_bits(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CC", compiler)
    run = small_network().compile()
    run.export_c(tmp_path, name="network")
    make(tmp_path)
    inputs = sample_inputs(run)
    assert_same(run_main([tmp_path / "network"], tmp_path, run, inputs), run(inputs))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86")
@needs("qemu-x86_64")
def test_the_main_refuses_a_cpu_without_its_target(tmp_path):
    export_c(reverser(target="avx2"), tmp_path, "model")
    make(tmp_path)
    for cpu, status in ("Nehalem", 1), ("Haswell", 0):
        command = ["qemu-x86_64", "-cpu", cpu, tmp_path / "model"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == status
        assert ("built for target avx2" in result.stderr) == bool(status)


@pytest.mark.slow
@needs("aarch64-linux-gnu-gcc", "qemu-aarch64")
@pytest.mark.parametrize(
    ("sketch", "features"),
    [
        (spread_of_kernels, []),
        (small_network, []),
        (byte_products, []),
        (byte_products, ["asimddp"]),
    ],
)
def test_neon_under_emulation(tmp_path, monkeypatch, sketch, features):
    here = sketch().compile()
    monkeypatch.setattr("sketch.native.host.cpu_features", lambda: frozenset(features))
    neon = sketch().compile(target="neon")
    neon.export_c(tmp_path, name="model")
    make(tmp_path, "CC=aarch64-linux-gnu-gcc", "LDFLAGS=-static")
    code = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", tmp_path / "model"])
    assert (b"\tsdot\t" in code) == bool(features)
    inputs = sample_inputs(here)
    results = run_main(["qemu-aarch64", tmp_path / "model", "-t", "3"], tmp_path, neon, inputs)
    for name, expected in here(inputs).items():
        tolerance = 0 if name.startswith("exact") else 1e-4 * np.abs(expected).max()
        np.testing.assert_allclose(results[name], expected, rtol=0, atol=tolerance, err_msg=name)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["avx512", "avx2", "generic"])
@needs("gcc", "clang")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="builds for x86")
def test_every_kind_of_kernel_is_free_of_warnings(tmp_path, monkeypatch, target):
    # Nothing here is run, so the Workload need not compile anything itself.
    monkeypatch.setattr("sketch.native.host.can_run", lambda target: False)
    byte_products(spread_of_kernels()).compile(target=target).export_c(tmp_path, name="model")
    for compiler in "gcc", "clang":
        make(tmp_path, "clean")
        make(tmp_path, f"CC={compiler}")


def test_a_workload_that_only_passes_its_input_on(tmp_path):
    s = sk.WorkloadSketch()
    s.output(s.input((5,), "bool"))
    s.output(s.constant(np.float16(2)))
    run = s.compile()
    make(run.export_c(tmp_path, name="model"))
    inputs = sample_inputs(run)
    assert_same(run_main([tmp_path / "model"], tmp_path, run, inputs), run(inputs))
