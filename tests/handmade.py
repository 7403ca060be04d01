"""Small programs written by hand, which test the native layer apart from the compiler."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

from sketch.cpu.machine import TARGETS
from sketch.cpu.program import KernelCode, Phase, Program, Slot, Step
from sketch.native.calling import aligned_empty
from sketch.tensor_info import TensorInfo

ROOT = Path(__file__).resolve().parent.parent
SHAPE = (4, 16)


def kernel(name, body, tasks=1, scratch_bytes=0, preamble=""):
    source = (
        f"#include <stdint.h>\n{preamble}\n"
        f"void {name}(void *const *buffers, void *scratch, int64_t task) {{\n{body}\n}}\n"
    )
    return KernelCode(name, source, (Phase(name, tasks),), scratch_bytes)


def one_step(code, inputs, outputs, target="generic"):
    """`inputs` and `outputs` map names to (shape, dtype)."""
    slots = [Slot("input", i) for i in range(len(inputs))]
    slots += [Slot("output", i) for i in range(len(outputs))]
    inputs, outputs = ({k: TensorInfo(*v) for k, v in each.items()} for each in (inputs, outputs))
    return Program(TARGETS[target], inputs, outputs, (), 0, (Step(code, tuple(slots)),))


def reverser(shape=SHAPE, tasks=4, addend=1, target="generic"):
    """y is x backwards plus `addend`, which comes out wrong if done in place."""
    size = int(np.prod(shape))
    body = f"""
        const float *x = buffers[0];
        float *y = buffers[1];
        for (int64_t i = task * {size} / {tasks}; i < (task + 1) * {size} / {tasks}; i++)
            y[i] = x[{size} - 1 - i] + {addend};"""
    form = (shape, "float32")
    return one_step(kernel("reverse", body, tasks), {"x": form}, {"y": form}, target)


def reversed_plus(x, addend=1):
    return np.flip(np.asarray(x)) + np.float32(addend)


def pipeline(rows=8, columns=1024, names=("a", "b", "total", "twice"), target="generic"):
    """total = a + b + WEIGHTS and twice = total + total, by way of scratch memory and the arena."""
    body = f"""
        const float *p = buffers[0], *q = buffers[1];
        float *sum = buffers[2];
        volatile float *row = scratch;
        for (int i = 0; i < {columns}; i++) row[i] = p[task * {columns} + i];
        for (int i = 0; i < {columns}; i++) sum[task * {columns} + i] = row[i] + q[task * {columns} + i];
    """  # noqa: E501
    add = kernel("add_rows", body, rows, 4 * columns)
    info = TensorInfo((rows, columns), "float32")
    weights = aligned_empty(info.shape, info.dtype)
    weights[...] = np.arange(rows * columns).reshape(info.shape)
    partial, total = Slot("arena", 64), Slot("output", 0)
    steps = (
        Step(add, (Slot("input", 0), Slot("input", 1), partial)),
        Step(add, (partial, Slot("constant", 1), total)),
        Step(add, (total, total, Slot("output", 1))),
    )
    unused = aligned_empty((3,), np.dtype("uint8"))
    unused[...] = 7
    inputs, outputs = dict.fromkeys(names[:2], info), dict.fromkeys(names[2:], info)
    return Program(TARGETS[target], inputs, outputs, (unused, weights), 64 + weights.nbytes, steps)


def pipeline_results(a, b):
    total = a + b + np.arange(a.size, dtype="float32").reshape(a.shape)
    return total, total + total


def rendezvous(threads):
    """Ends only once `threads` threads are inside it. Each notes itself, its scratch memory,
    whether it rounds upward, and on Linux its CPU."""
    body = f"""
        uint64_t *row = (uint64_t *)buffers[0] + 4 * task;
        #ifdef __linux__
        int sched_getcpu(void);
        row[3] = sched_getcpu();
        #endif
        static int arrivals;
        int round = __atomic_fetch_add(&arrivals, 1, __ATOMIC_SEQ_CST) / {threads};
        while (__atomic_load_n(&arrivals, __ATOMIC_SEQ_CST) / {threads} == round) usleep(100);
        volatile float one = 1, tiny = 1e-20f;
        row[0] = (uintptr_t)pthread_self(), row[1] = (uintptr_t)scratch, row[2] = one + tiny > 1;"""
    code = kernel("meet", body, threads, 100, "#include <pthread.h>\n#include <unistd.h>")
    return one_step(code, {}, {"notes": ((threads, 4), "uint64")})


def floats(shape=SHAPE, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype="float32")


PRELUDE = """
import os, sys, threading, time
import numpy as np
from sketch.native.executable import Executable
from tests.handmade import *

def check(run, addend=1):
    x = floats(run.inputs["x"].shape)
    assert np.array_equal(run(x), reversed_plus(x, addend))
"""


def start_python(script, prefix=(), **environment):
    """A new process that has this module's names; a variable set to None is unset."""
    merged = os.environ | {"PYTHONPATH": ROOT, "OPENBLAS_NUM_THREADS": 1} | environment
    return subprocess.Popen(
        [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(script)],
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def output_of(process):
    try:
        output = process.communicate(timeout=600)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def run_python(script, prefix=(), **environment):
    return output_of(start_python(script, prefix, **environment))
