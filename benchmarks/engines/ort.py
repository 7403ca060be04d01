"""ONNX Runtime, with inputs and output bound once."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from benchmarks.engines import Case, Form, empty_results
from benchmarks.engines.onnx_models import serialized
from benchmarks.row import Array
from benchmarks.settings import THREADS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def session_of(model: bytes | str) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _form(model: bytes, arrays: list[Array], outs: list[Array]) -> Form:
    session = session_of(model)
    binding = session.io_binding()
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = [wrap(array) for array in (*arrays, *outs)]
    for described, value in zip(session.get_inputs(), values, strict=False):
        binding.bind_ortvalue_input(described.name, value)
    for described, value in zip(session.get_outputs(), values[len(arrays) :], strict=True):
        binding.bind_ortvalue_output(described.name, value)
    # The binding does not keep the arrays alive, so the closure holds them.
    return Form(
        partial(session.run_with_iobinding, binding), lambda _: (outs[0], outs, arrays, values)[0]
    )


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    arrays = case.arrays()
    return [_form(model, arrays, empty_results(case)) for model in serialized(case)]
