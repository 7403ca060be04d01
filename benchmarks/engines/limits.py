"""The two limits, timed like any engine: the read-and-write floor and the FMA peak."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any

import cffi

from benchmarks.engines import Form
from benchmarks.row import Row
from benchmarks.settings import THREADS

_FFI = cffi.FFI()
_FFI.cdef("void read_and_write(int, void **, const size_t *, void *, size_t, size_t, int);")
_FFI.cdef("void multiply_add(size_t, float, int);")
# How much a thread moves before it turns to the next array. The best depends on the cache level.
_STEP_BYTES = (1 << 11, 1 << 14, 1 << 30)


@cache
def _library(target: str | None) -> Any:
    flags = ["-mavx2", "-mfma"] if target == "avx2" else ["-march=native"]
    flags += ["-O2", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/limits.so"
        compiler = shlex.split(os.environ.get("CC", "cc"))
        source = Path(__file__).with_suffix(".c")
        subprocess.run([*compiler, *flags, str(source), "-o", path], check=True)
        return _FFI.dlopen(path)


def forms(engine: str, row: Row, target: str | None) -> list[Form]:
    library = _library(target)
    if engine == "peak":
        return [Form(partial(library.multiply_add, row.multiply_adds, 0.5, THREADS))]
    inputs, out = [*row.arrays(), *row.constants().values()], row.empty_result()
    pointers = [_FFI.from_buffer(array) for array in inputs]
    sizes = [array.nbytes for array in inputs]
    arguments = (len(inputs), pointers, sizes, _FFI.from_buffer(out), out.nbytes)
    per_thread = (sum(sizes) + out.nbytes) // THREADS
    return [
        Form(partial(library.read_and_write, *arguments, per_thread // step + 1, THREADS))
        for step in _STEP_BYTES
    ]
