"""Says what to install when the onnx package is missing."""

from importlib.util import find_spec

from sketch.errors import SketchError


def require_onnx() -> None:
    if find_spec("onnx") is None:
        raise SketchError(
            "reading ONNX models needs the onnx extra: pip install 'workload-sketch[onnx]'"
        )
