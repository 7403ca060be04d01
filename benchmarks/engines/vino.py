"""OpenVINO in float32, sharing memory with the inputs and the output."""

from __future__ import annotations

import sys
from functools import partial

from benchmarks.engines import Case, Form, empty_results
from benchmarks.engines.onnx_models import serialized
from benchmarks.row import Array
from benchmarks.settings import THREADS

# OpenVINO reports usage unless this import fails.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

_CORE = openvino.Core()
_CONFIG = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": THREADS,
    "PERFORMANCE_HINT": "LATENCY",
    "NUM_STREAMS": 1,
}


def _form(model: bytes, arrays: list[Array], outs: list[Array]) -> Form:
    request = _CORE.compile_model(_CORE.read_model(model), "CPU", _CONFIG).create_infer_request()
    for index, array in enumerate(arrays):
        request.set_input_tensor(index, openvino.Tensor(array, shared_memory=array.ndim > 0))
    for index, out in enumerate(outs):
        request.set_output_tensor(index, openvino.Tensor(out, shared_memory=True))
    # The request does not keep the arrays alive, so the closure holds them.
    return Form(partial(request.infer, share_outputs=True), lambda _: (outs[0], outs, arrays)[0])


def forms(engine: str, case: Case, target: str | None) -> list[Form]:
    arrays = case.arrays()
    return [_form(model, arrays, empty_results(case)) for model in serialized(case)]
