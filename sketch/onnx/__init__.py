"""Reads ONNX models. That needs the `onnx` package, which is imported only when one is read."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, Any

from sketch.locks import no_fork
from sketch.onnx.extra import require_onnx

if TYPE_CHECKING:
    from sketch.onnx.inputs import Shapes
    from sketch.onnx.loaded import LoadedModel
    from sketch.onnx.sources import Source
    from sketch.recording import WorkloadSketch

__all__ = ["from_onnx", "load"]


def load(
    model_or_path: Source,
    shapes: Shapes | None = None,
    *,
    dynamic: bool | None = None,
    cache_size: int = 64,
    threads: int | None = None,
    fuse: bool = True,
    tune: bool = False,
    target: str | None = None,
    device: Any = None,
) -> LoadedModel:
    """Returns an ONNX model as a `LoadedModel`, to call at any shape that the model allows.

    model_or_path: a path, an `onnx.ModelProto`, a file's bytes or an open binary file.
    shapes: input shapes by name, at which to check the model now. Calls may still have others.
    dynamic: whether kernels take their lengths at run time, so that new shapes reuse them.
        With None they do so from the second shape on.
    cache_size: how many shapes stay ready to run.

    The other options are those of `WorkloadSketch.compile`. The first call compiles the model.
    """
    require_onnx()
    with no_fork:
        from sketch.onnx.loaded import LoadedModel
        from sketch.onnx.sources import ModelFiles

    options: dict[str, Any] = {"threads": threads, "fuse": fuse, "tune": tune, "target": target}
    options["device"] = device
    model = LoadedModel(
        ModelFiles(model_or_path), dynamic=dynamic, cache_size=cache_size, **options
    )
    model.check(shapes)
    return model


def from_onnx(model_or_path: Source, shapes: Shapes | None = None) -> WorkloadSketch:
    """Returns an ONNX model as a `WorkloadSketch`, at one shape for each input.

    model_or_path: a path, an `onnx.ModelProto`, a file's bytes or an open binary file.
    shapes: input shapes by name, which fix the lengths that the model leaves open. They may also
        change a fixed batch length, if the graph keeps the samples apart.

    It is also `sketch.from_onnx`. Inputs and outputs keep the model's names and order. A model with
    unsupported parts raises one ValidationError that lists them all.
    """
    require_onnx()
    from sketch.onnx.examples import with_example
    from sketch.onnx.files import parse
    from sketch.onnx.importing import import_model
    from sketch.onnx.outline import ModelOutline
    from sketch.onnx.sources import ModelFiles

    outline = ModelOutline(parse(ModelFiles(model_or_path)))
    importer = import_model(outline, shapes, evaluates=True)
    importer.verdicts = with_example(outline, importer.shapes.given, importer.verdicts)
    return importer.finished_sketch()


def __getattr__(name: str) -> ModuleType:
    if name == "backend":
        return importlib.import_module("sketch.onnx.backend")
    raise AttributeError(f"module 'sketch.onnx' has no attribute {name!r}")
