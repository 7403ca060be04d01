"""An extension module gives the Workload's results with only numpy and cffi."""

import os
import pickle
import platform
import shutil
import subprocess
import sys
import sysconfig
import textwrap

import numpy as np
import pytest

from sketch.errors import CompileError, ValidationError
from sketch.resources import resource_folder
from sketch.shipping.extension import build_extension
from tests.handmade import floats, pipeline, pipeline_results, reversed_plus, reverser
from tests.native.shipped import AWKWARD_NAMES, assert_same, sample_inputs, small_network
from tests.scripts import REPOSITORY


def run_alone(script, folder, given=None, prefix=()):
    """Runs with no compiler and no sketch. The script reads `given` and sets `result`."""
    prelude = "import pickle, sys; sys.modules['sketch'] = sys.modules['jinja2'] = None\n"
    prelude += "given = pickle.load(sys.stdin.buffer)\n"
    script = f"{prelude}{textwrap.dedent(script)}\npickle.dump(result, sys.stdout.buffer)"
    finished = subprocess.run(
        [*prefix, sys.executable, "-c", script],
        cwd=folder,
        env={"PATH": str(folder), "SKETCH_NUM_THREADS": "3"},
        input=pickle.dumps(given),
        capture_output=True,
    )
    assert finished.returncode == 0, finished.stderr.decode()
    return pickle.loads(finished.stdout)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extension") / "a 'new' $folder é"
    path = build_extension(pipeline(names=AWKWARD_NAMES), folder, "adder")
    assert os.listdir(folder) == [path.name] == ["adder" + sysconfig.get_config_var("EXT_SUFFIX")]
    return folder


def test_building_writes_nothing_into_the_package(built):
    assert not list(resource_folder("runtime").glob("*.o"))


def test_every_form_of_call(built):
    a, b = floats((8, 1024)), floats((8, 1024), 1)
    script = """
        import adder, numpy as np
        a, b = given
        named = adder.run(dict(zip(adder.inputs, given)))
        awkward = adder.run(np.asfortranarray(a), b.astype(">f4"))
        result = list(adder.inputs) + list(named), [
            adder.run(a, b), list(named.values()), awkward, adder.run(a, b, out=(b, a))
        ]
    """
    names, results = run_alone(script, built, (a, b))
    assert tuple(names) == AWKWARD_NAMES
    for result in results:
        np.testing.assert_array_equal(result, pipeline_results(a, b))


def test_arguments_are_checked(built):
    script = """
        import adder
        a, result = given, []
        for arrays, out in ([a], None), ([a, a.T], None), ([a, a > 0], None), ([a, a], (a, a)):
            try:
                adder.run(*arrays, out=out)
            except adder.ValidationError as error:
                assert isinstance(error, ValueError)
                result.append(str(error))
    """
    messages = run_alone(script, built, floats((8, 1024)))
    for message, part in zip(messages, ["takes 2", "has shape", "is bool", "overlap"], strict=True):
        assert part in message


@pytest.mark.parametrize("order", ["adder, sketch", "sketch, adder"])
def test_it_and_an_installed_sketch_leave_each_other_alone(built, order):
    script = f"""
        del sys.modules["sketch"]
        sys.path.insert(0, given)
        import {order}
        assert sys.modules["sketch.errors"].ValidationError is sketch.ValidationError
        try:
            adder.run()
        except ValueError as error:
            assert not isinstance(error, sketch.SketchError)
            result = type(pickle.loads(pickle.dumps(error))) is adder.ValidationError
    """
    assert run_alone(script, built, str(REPOSITORY))


@pytest.mark.slow
def test_a_network_carries_its_weights(tmp_path):
    run = small_network().compile()
    run.build_extension(tmp_path, name="network")
    inputs = sample_inputs(run)
    assert_same(
        run_alone("import network; result = network.run(given)", tmp_path, inputs), run(inputs)
    )


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["clang", "ziglang"])
def test_other_compilers_and_building_again(tmp_path, monkeypatch, compiler):
    if compiler == "ziglang":
        pytest.importorskip("ziglang")
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    elif shutil.which("clang"):
        monkeypatch.setenv("CC", "clang -g")
    else:
        pytest.skip("needs clang")
    for addend in 1, 2:
        build_extension(reverser(addend=addend), tmp_path, "model")
        result = run_alone("import model; result = model.run(given)", tmp_path, floats())
        np.testing.assert_array_equal(result, reversed_plus(floats(), addend))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates an older x86")
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_a_cpu_without_the_target_is_refused(tmp_path):
    build_extension(reverser(target="avx512"), tmp_path, "model")
    script = """
        try:
            import model
        except ImportError as error:
            result = str(error)
    """
    emulator = [shutil.which("qemu-x86_64"), "-cpu", "Haswell"]
    assert "built for target avx512" in run_alone(script, tmp_path, prefix=emulator)


@pytest.mark.parametrize("name", ["a.b", "../up", "class", "math", "numpy", ""])
def test_bad_names(tmp_path, name):
    with pytest.raises(ValidationError, match="build_extension: name"):
        build_extension(reverser(), tmp_path, name)


def test_another_architecture_is_refused(tmp_path):
    target = "neon" if platform.machine() == "x86_64" else "avx2"
    with pytest.raises(ValidationError, match="use export_c"):
        build_extension(reverser(target=target), tmp_path, "model")


def test_missing_headers_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_path", lambda name: str(tmp_path))
    with pytest.raises(CompileError, match="python3-dev"):
        build_extension(reverser(), tmp_path, "model")


def test_a_failure_under_cffi_is_a_compile_error(tmp_path, wrap_compiler):
    wrap_compiler('case "$*" in *model.c*) echo "out of order" >&2; exit 1;; esac')
    with pytest.raises(CompileError, match="out of order"):
        build_extension(reverser(), tmp_path / "new", "model")
    assert os.listdir(tmp_path / "new") == []
