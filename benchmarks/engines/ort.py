"""ONNX Runtime, with inputs and output bound once."""

from __future__ import annotations

import os
from functools import partial

from benchmarks.engines import Case, Form
from benchmarks.engines.onnx_models import serialized
from benchmarks.row import Array
from benchmarks.settings import THREADS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def _form(model: bytes, arrays: list[Array], out: Array) -> Form:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    binding = session.io_binding()
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = [wrap(array) for array in (*arrays, out)]
    for described, value in zip(session.get_inputs(), values, strict=False):
        binding.bind_ortvalue_input(described.name, value)
    binding.bind_ortvalue_output(session.get_outputs()[0].name, values[-1])
    # The binding does not keep the arrays alive, so the closure holds them.
    return Form(partial(session.run_with_iobinding, binding), lambda _: (out, arrays, values)[0])


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    arrays = case.arrays()
    return [_form(model, arrays, case.empty_result()) for model in serialized(case)]
