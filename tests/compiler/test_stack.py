"""A kernel's stack does not grow with its operands, its siblings or the length of its sums."""

import functools
import operator
import subprocess

import numpy as np
import pytest

import sketch as sk
from sketch.cpu.machine import C_FLAGS
from sketch.native import host
from sketch.native.compiler import find_compiler
from sketch.resources import resource_folder
from tests.handmade import run_python
from tests.ops.support import normal, record

WIDE = {"size": (2, 9), "stride": 1, "dilation": (1, 2), "pad": "same"}
TAPS = normal((64, 1, 3, 17))


def total(values):
    return functools.reduce(operator.add, values)


def slow(name):
    return pytest.param(name, marks=pytest.mark.slow)


# How many inputs, their shape and type, and a function of them.
CASES = {
    "transposes": (16, (70, 70), "uint8", lambda *xs: total(x.T for x in xs[1:]) + xs[0]),
    "row maxima": (8, (70, 100), "uint8", lambda *xs: total(x.max(1) for x in xs)),
    "sibling pools": (
        4,
        (1, 3, 20, 512),
        "float32",
        lambda *xs: total(sk.Pool2d("max", **WIDE)(x.with_layout("NHWC")) for x in xs),
    ),
    "depthwise": (
        1,
        (1, 5, 40, 64),
        "float32",
        lambda x: sk.Conv2d(pad="same", stride=(1, 2), groups=64)(x.with_layout("NHWC"), TAPS),
    ),
}


@pytest.mark.parametrize(
    "name", ["row maxima", "sibling pools", *map(slow, ["transposes", "depthwise"])]
)
def test_frames_are_small_and_results_are_as_unfused(name, tmp_path):
    count, shape, dtype, function = CASES[name]
    arrays = [(abs(normal(shape, seed=seed)) * 50).astype(dtype) for seed in range(count)]
    sketch = record(lambda *xs: [function(*xs)], *arrays)
    run = sketch.compile()
    np.testing.assert_array_equal(run(*arrays), sketch.compile(fuse=False)(*arrays))
    flags = [*C_FLAGS, *host.resolve_target(None).flags, f"-I{resource_folder('runtime')}"]
    for kernel in run.kernels:
        (tmp_path / "kernel.c").write_text(kernel.source)
        command = [*find_compiler().command, *flags, "-fstack-usage", "-c", "kernel.c"]
        subprocess.run(command, cwd=tmp_path, check=True)
        frames = [line.split("\t")[1] for line in (tmp_path / "kernel.su").read_text().splitlines()]
        assert sum(map(int, frames)) < 32 * 1024


@pytest.mark.parametrize(
    "program",
    [
        slow("""
        planes = [np.ones((128, 128), "uint8") for _ in range(40)]
        assert (sk.jit(lambda xs: sum(x.T for x in xs[1:]) + xs[0])(planes) == 40).all()
        """),
        slow("""
        rows = np.ones((1 << 22, 1), "float32")
        sums = sk.jit(lambda a, b: (a + b).sum(0), threads=1)(rows, np.ones(2048, "float32"))
        assert (sums == 1 << 23).all()
        """),
        slow("""
        pieces = [np.full(3, index) for index in range(1000)]
        assert np.array_equal(sk.jit(np.concatenate)(pieces), np.concatenate(pieces))
        """),
    ],
    ids=["transposes", "a deep sum", "1000 inputs"],
)
def test_a_first_call_fits_a_stack_of_128_kib(program):
    assert "passed" in run_python(f"""
        import textwrap
        import sketch as sk
        threading.stack_size(128 << 10)
        program = textwrap.dedent({program!r}) + "print('passed')"
        threading.Thread(target=exec, args=(program, globals())).start()
    """)
