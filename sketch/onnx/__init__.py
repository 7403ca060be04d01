"""Reads ONNX models into sketches. The onnx package is not needed until one is read."""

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
    """A callable that takes arrays as a Workload does, at any shape that the model allows.

    shapes: to check the model at, as `from_onnx` would. Calls may still have others.
    dynamic: whether kernels take their lengths at run time; by default, from the second shape.
    cache_size: how many shapes stay ready to run.
    The other options are those of `WorkloadSketch.compile`.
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
    """A sketch of an ONNX model, whose inputs and outputs keep the model's names and order.

    `shapes` maps input names to shapes, and fixes the lengths that the model leaves open.
    It may change a batch length that the model fixes, if the graph keeps the samples apart.
    A model with unsupported parts raises one ValidationError that lists them all.
    """
    require_onnx()
    from sketch.onnx.examples import with_example
    from sketch.onnx.files import parse
    from sketch.onnx.importing import import_model
    from sketch.onnx.outline import Outline
    from sketch.onnx.sources import ModelFiles

    outline = Outline(parse(ModelFiles(model_or_path)))
    importer = import_model(outline, shapes, evaluates=True)
    importer.verdicts = with_example(outline, importer.shapes.given, importer.verdicts)
    return importer.finished_sketch()


def __getattr__(name: str) -> ModuleType:
    if name == "backend":
        return importlib.import_module("sketch.onnx.backend")
    raise AttributeError(f"module 'sketch.onnx' has no attribute {name!r}")
